"""The one way in for labelled photos: the readers look at what was given, and the one that claims it is used."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mucil_jax.errors import Argument, Fix, InputError
from mucil_jax.files import folders, names, splits
from mucil_jax.files.images import is_image
from mucil_jax.files.layouts import (
    camera_traps,
    class_folders,
    coco,
    image_tables,
    keywords,
    selecting,
    unreadable,
    yolo,
)
from mucil_jax.files.layouts.claims import Claim, Given, Labelled, NoLabelsError, NoPhotosError
from mucil_jax.runtime import progress
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import absolute, is_file


def read(given: Given, is_training: bool, layout: str | None = None) -> list[Labelled]:
    """Returns the training photos or the test photos, with their classes. `layout` names the only reader to ask."""
    path = given.path
    if path.is_file() and is_image(path):
        raise InputError(f"{path} is one image, with no class. Give a folder with a folder of images for each class.")
    if path.is_file() and path.suffix.lower() in folders.ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it, and name its folder.")
    declined: list[NoLabelsError] = []
    claims = _claims(given, is_training, layout, declined)
    place_of = {it.layout: it.place for it in claims}
    if len(place_of) > 1:
        ways = " and as ".join(f"{name} ({place})" for name, place in place_of.items())
        fix = Fix("Choose one with ", Argument("layout"), ", or name the file to read.")
        raise InputError(f"{path} can be read as {ways}.", fix)
    causes = [it for it in declined if not isinstance(it, NoPhotosError)]
    if not layout and place_of.keys() <= {"folders"} and (claims or not causes):
        unreadable.refuse(given)
    if not (claims or causes or layout) and given.is_folder:  # Keywords never compete with another layout.
        claims = _asked(keywords.read, given)
    if claims:
        return selecting.wanted_rows(claims, given, is_training)
    if causes or (declined and not given.is_folder):
        raise (causes or declined)[0]
    if layout == "xmp" and given.is_folder:
        raise InputError(
            f"No image in {path} has a keyword, in a sidecar or in itself. {folders.describe(path)} "
            "Have your photo manager save its metadata to the files."
        )
    if layout not in (None, "folders") or not given.is_folder:
        fix = Fix("Check the path, or set another ", Argument("layout"), ".")
        raise InputError(f"{path} does not have the layout {layout or 'yolo'}.", fix)
    by_top_folders = Fix("If its folders are the classes, set ", Argument("layout"), " to top-folders.")
    raise InputError(
        f"There are no class folders with images in {path}, and no table of labels. {folders.describe(path)} "
        "Put each class's images in a folder named after it, or name a table of path and label.",
        by_top_folders if given.tree.holders else "",
    )


def _asked(reader: Callable[..., Claim | None], *arguments: Any) -> list[Claim]:
    """Runs a reader, and keeps its notices back until it is known to be the right one."""
    notices: list[progress.Progress] = []
    with progress.listening(notices.append):
        claim = reader(*arguments)
    return [claim._replace(notices=notices)] if claim and claim.rows else []


def _claims(given: Given, is_training: bool, layout: str | None, declined: list[NoLabelsError]) -> list[Claim]:
    """Collects the readers' claims. Why a table gives no classes is added to `declined`.

    Folders that are named as storage make no claim unless `layout` asks them to, and a claim that has photos of the
    wanted split beats one that has none.
    """

    def ask(name: str, reader: Callable[[Given], Claim | None]) -> list[Claim]:
        return _asked(reader, given) if layout in (None, name) else []

    if layout == "xmp":
        return _asked(keywords.read, given) if given.is_folder else []
    if not given.is_folder and yolo.NAME_LIST.fullmatch(given.path.name):
        return ask("yolo", yolo.read)
    if not given.is_folder:
        return _of_files(given, is_training, layout, declined)
    if layout == "top-folders":
        return _asked(class_folders.read_top, given)
    if by_sort := ask("sorted", class_folders.read_sorted):  # Any annotation there has only come along with a photo.
        return by_sort
    by_files = _surest(ask("yolo", yolo.read) + _of_files(given, is_training, layout, declined))
    by_folders = ask("folders", class_folders.read)
    names_of_folders = list({row.labels[0] for claim in by_folders for row in claim.rows})
    is_vehicle = names_of_folders == ["train"] and all(isinstance(it, NoPhotosError) for it in declined)
    claims = by_files + by_folders if layout or is_vehicle or splits.class_names(names_of_folders) else by_files
    claims = [it for it in claims if selecting.has_wanted(it.rows, is_training)] or claims
    return _settled(claims[:-1], claims[-1]) if len(claims) > 1 and claims[-1].layout == "folders" else claims


def _surest(claims: list[Claim]) -> list[Claim]:
    return [it for it in claims if it.is_sure] or claims


def _of_files(given: Given, is_training: bool, layout: str | None, declined: list[NoLabelsError]) -> list[Claim]:
    """Reads the tables and annotation files of the wanted split, or else those of the next best."""

    tables = [] if layout in ("folders", "sorted", "yolo") else image_tables.candidates(given)

    @functools.cache
    def of_split(split: str) -> list[Claim]:
        found = []
        for file in filter(is_file, tables) if given.is_folder else tables:  # A pipe would wait for ever.
            try:
                found += _asked(_of_file, file, given, layout) if given.split_of(file) == split else []
            except NoLabelsError as error:
                declined.append(error)
        return _surest([it._replace(rows=selecting.with_splits(it.rows, split, given)) for it in found])

    for split in (splits.TRAIN, "", *splits.HELD_OUT) if is_training else (*splits.HELD_OUT, "", splits.TRAIN):
        found = of_split(split)
        # A competition's test table has all the training table's columns but that of the classes.
        if split in splits.HELD_OUT and any(it.headings for it in found):
            learned = frozenset[str]().union(*(it.headings for it in of_split(splits.TRAIN)))
            found = [it for it in found if it.headings & learned or not learned]
        if found:
            return found
    return []


def _of_file(file: Path, given: Given, layout: str | None) -> Claim | None:
    """Gives a file to the readers of single files. A known tool's table can also be read as `table`."""
    for name, reader in (("coco", coco.read), ("camtrap-dp", camera_traps.read_camtrap_dp)):
        if layout in (None, name) and ((claim := reader(file, given)) or layout):
            return claim
    table = image_tables.open_table(file, given)
    name = "table" if layout == "table" else image_tables.maker(table)
    if layout not in (None, name):
        return None
    return camera_traps.read_timelapse(table) if name == "timelapse" else image_tables.read(table, given, name)


def _settled(by_files: list[Claim], by_folders: Claim) -> list[Claim]:
    """Decides between files and the folders' names, by the first rule that applies. If both may be right, both stay."""
    first = by_files[0]
    rows = [row for claim in by_files for row in claim.rows if row.labels]
    folder_of = {absolute(row.path): row.labels[0] for row in by_folders.rows}
    pairs = {(folder_of.get(absolute(row.path), ""), it) for row in rows for it in row.labels}
    labels = {names.loose(label) for _, label in pairs}
    pairs = {(folder, label) for folder, label in pairs if folder}
    classes = set(map(names.loose, splits.class_names(list(set(folder_of.values())))))
    covered = {names.loose(folder) for folder, _ in pairs}  # The folders that hold the files' photos.
    cuts_across = not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    agrees = all(label.isdecimal() or names.loose(label) == names.loose(folder) for folder, label in pairs)

    # A table only repeats or numbers the folders.
    if first.layout in ("table", "huggingface") and pairs and agrees and not cuts_across:
        return [by_folders]
    # The folders only say where the photos are kept.
    if (covered and covered.isdisjoint(classes)) or (max(len(classes), len(covered)) < 2 and not labels & classes):
        return by_files
    # Another tool's export wins; but not with boxes around "bird" in gull/ and tern/, or with labels only in gull/.
    if first.is_sure and first.layout != "table":
        if len(classes) > 1 and 1 in (len(labels), len(covered)):
            return [*by_files, by_folders]
        if not agrees:
            log.warning("The classes are those in %s, and not the folders' names.", first.place)
        return [_with_splits_of(by_folders, claim) for claim in by_files]
    # A table of labels sorts the photos in another way, or may do so in rows that cannot be followed.
    if first.is_sure and (cuts_across or (labels - classes and any(row.fault for row in rows))):
        return [*by_files, by_folders]
    log.warning("The classes are the folders' names. To use those in %s, name that table.", first.place)
    return [by_folders]


def _with_splits_of(by_folders: Claim, claim: Claim) -> Claim:
    """Holds out the photos that a list beside the class folders holds out, where a file does not say otherwise."""
    split_of = {absolute(row.path): row.split for row in by_folders.rows}
    rows = [row._replace(split=row.split or split_of.get(absolute(row.path), "")) for row in claim.rows]
    return claim._replace(rows=rows)
