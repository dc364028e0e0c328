"""Turning a reader's claims into the photos to use: those of the wanted split that are labelled."""

import collections
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import Argument, Fix, InputError, listing
from mucil_jax.files import folders, label_lists, names, splits
from mucil_jax.files.image_formats import has_video_suffix, without_raw_twins
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.files.layouts.class_columns import ROBOFLOW_NO_CLASS
from mucil_jax.files.layouts.class_folders import unnumbered
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_CLASSES_SHOWN = 30
# In these, a photo with no class shows none. In the other tools' files, nobody has looked at it yet.
_EXHAUSTIVE = ("table", "roboflow", "huggingface", "coco", "yolo")


def with_splits(rows: Sequence[Labelled], split: str, given: Given) -> list[Labelled]:
    """Gives each row without a split that of its file, or else that of its photo's folder if all photos have one."""
    by_folder = [splits.of_folders(given.folders_to(row.path)) for row in rows]
    by_folder = by_folder if all(by_folder) else [""] * len(rows)  # Then `train` or `valid` is a class.
    return [row._replace(split=row.split or split or own) for row, own in zip(rows, by_folder, strict=True)]


def has_wanted(rows: Sequence[Labelled], is_training: bool) -> bool:
    """Tells whether there are labelled photos for training, or else for scores."""
    return any(row.labels and (row.split in splits.HELD_OUT) != is_training for row in rows)


def wanted_rows(claims: Sequence[Claim], given: Given, is_training: bool) -> list[Labelled]:
    """Joins one reader's claims, and says what has been read and what is left out."""
    _refuse_rivals(claims)
    every = [row for claim in claims for row in claim.rows]
    for notice in (notice for claim in claims for notice in claim.notices):
        (log.warning if notice.is_warning else log.info)(notice.notice)
    if given.is_folder:
        folders.warn_of_broken_links(given.tree.all_files())
    there = {row.split for row in every if row.labels}
    held_out = [it for it in splits.HELD_OUT if it in there][:1]
    if has_wanted(every, is_training):
        wanted = [splits.TRAIN, ""] if is_training else held_out
    else:
        wanted = [*there, ""]
        if given.is_folder and any(there):
            kinds = ("training", "test") if is_training else ("test or validation", "training")
            log.warning("%s has no labelled %s images, so these are its %s images.", given.path, *kinds)
    rows = [row for row in every if row.split in wanted]
    if given.is_folder and claims[0].layout not in ("folders", "top-folders", "sorted") and not any(there):
        named = {row.path.absolute() for row in rows}
        if unnamed := [it.name for it in given.tree.images if it.absolute() not in named]:
            log.warning("Leaving out %s that no row names: %s.", counted(len(unnamed), "image"), listing(unnamed, 3))
    aside = f" Other splits have {len(every) - len(rows):,} more." * (len(every) > len(rows))
    may_lack_class = given.is_multi_label and claims[0].layout in _EXHAUSTIVE
    rows = _usable(_as_roboflow_means(rows, is_training), given, may_lack_class)
    rows = _joined(rows) if given.is_multi_label else _with_one_class(rows)
    by_photo = {row.path: row.labels if given.is_multi_label else row.labels[:1] for row in rows}
    counts = collections.Counter(label for labels in by_photo.values() for label in labels)
    if bare := sum(not labels for labels in by_photo.values()):
        aside = f" No class is in {bare:,} of them.{aside}"
    shown = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_CLASSES_SHOWN))
    log.info(
        "Reading %s with the layout %s: %s in %s: %s.%s",
        listing([claim.place for claim in claims], 3),
        claims[0].layout,
        counted(len(by_photo), "image"),
        counted(len(counts), "class"),
        shown + " and more" * (len(counts) > _CLASSES_SHOWN),
        aside,
    )
    return rows


def _refuse_rivals(claims: Sequence[Claim]) -> None:
    """Raises if files in one folder say different things, unless they are numbered parts about different photos."""
    for folder in {claim.place.parent for claim in claims}:
        own = {
            frozenset((it.path, *it.labels) for it in claim.rows): claim.place
            for claim in claims
            if claim.place.parent == folder
        }
        if len({unnumbered(file.stem) for file in own.values()}) > 1 or sum(map(len, own)) > len(set().union(*own)):
            raise InputError(
                f"{folder} has several tables of images: {listing([file.name for file in own.values()])}. "
                "Name the one to read, in place of the folder."
            )


def _as_roboflow_means(rows: list[Labelled], is_training: bool) -> list[Labelled]:
    """In a Roboflow export, takes Unlabeled for no class, and groups a photo's copies, which flatter a score."""
    if not any((folder / "README.roboflow.txt").is_file() for folder in rows[0].path.absolute().parents[:3]):
        return rows
    rows = [row._replace(labels=[it for it in row.labels if it != ROBOFLOW_NO_CLASS]) for row in rows]
    originals = [f"{min(row.labels, default='')}/{row.path.name.partition('.rf.')[0]}" for row in rows]
    copies = collections.Counter(originals)
    return [
        row._replace(group=row.group or original)
        if is_training and copies[original] > 1 and ".rf." in row.path.name
        else row
        for row, original in zip(rows, originals, strict=True)
    ]


def _usable(rows: Sequence[Labelled], given: Given, may_lack_class: bool) -> list[Labelled]:
    """Leaves out and counts the photos that cannot be used."""
    if faulty := [row for row in rows if row.fault]:
        may_be_lists = not (given.is_multi_label or faulty[0].labels)
        fix = Fix("If photos may show several classes or none, use ", Argument("multi_label"), ".")
        raise InputError(faulty[0].fault, fix if may_be_lists else "")
    kept = set(without_raw_twins(row.path for row in rows))
    by_reason = collections.defaultdict(list)
    for row in rows:
        reason = (
            "with no class" if not (row.labels or may_lack_class) else "" if row.path in kept else "with a JPEG twin"
        )
        by_reason[row.left_out or "from a video" * has_video_suffix(row.path.name) or reason].append(row)
    used = by_reason.pop("", [])
    reasons = [
        f"{counted(len(own), 'image')} {reason}: {listing([it.path.name for it in own], 3)}."
        for reason, own in by_reason.items()
    ]
    if not used:
        raise InputError(f"No image of {given.path} can be used. It has {' It has '.join(reasons)}")
    for reason in reasons:
        log.warning("Leaving out %s", reason)
    return used


def _joined(rows: Sequence[Labelled]) -> list[Labelled]:
    """Makes one row of all that name the same file."""
    by_path = collections.defaultdict(list)
    for row in rows:
        by_path[row.path].append(row)
    return [
        own[0]._replace(
            labels=label_lists.real(dict.fromkeys(label for it in own for label in it.labels)),
            boxes=list(dict.fromkeys(box for it in own for box in it.boxes)),
            authority="corrected" if any(it.authority == "corrected" for it in own) else own[0].authority,
        )
        for own in by_path.values()
    ]


def _with_one_class(used: list[Labelled]) -> list[Labelled]:
    """Refuses the photos that have several classes."""
    classes: dict[Path, dict[str, str]] = collections.defaultdict(dict)
    for row in used:
        classes[row.path] |= {names.loose(label): label for label in row.labels}
    if several := [*{row.path: row for row in used if len(classes[row.path]) > 1}.values()]:
        raise _several_classes(several, list(classes[several[0].path].values()))
    return used


def _several_classes(rows: Sequence[Labelled], first_classes: Sequence[str]) -> InputError:
    first, *rest = rows
    name = first.path.relative_to(first.source.parent) if first.path.is_relative_to(first.source.parent) else first.path
    line = f" line {first.line}," * bool(first.line)
    others = ", ".join(f"line {it.line}" if it.line else repr(it.path.name) for it in rest[:10])
    others += f" and {len(rest) - 10:,} more" * (len(rest) > 10)
    return InputError(
        f"In {first.source},{line} {name.as_posix()!r} has several classes: {listing(first_classes)}."
        f"{others and f' So has {others}.'} An image has one class here: keep one, or remove the image. "
        "If a cell holds one name, join its words with underscores.",
        label_lists.ALLOW,
    )
