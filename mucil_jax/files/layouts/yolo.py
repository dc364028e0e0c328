"""The reader `yolo`: a text file for each photo, whose lines start with a class's number, and a list of the names."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mucil_jax.errors import InputError, listing
from mucil_jax.files import boxes, folders, names, splits, text_files
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.runtime.storage import exists

_BOX = re.compile(r"(\d+)(?:\.0*(?:e\+00)?)?(?:[ \t]+-?[\d.,]+(?:[eE][-+]?\d+)?){4,}")
_OUTSIDE = "that are in none of the data set's splits"
NAME_LIST = re.compile(r".*\.(ya?ml|names|labels)|classes\.txt", re.IGNORECASE)


class _Settings(NamedTuple):
    """What a data.yaml or a list of names says."""

    name_of: dict[str, str]  # By the class's number.
    split_of: dict[Path, str]  # By the photo or its folder.
    is_complete: bool = False  # Whether the splits list all the photos to use.
    has_keypoints: bool = False


def starts_with_box(start: bytes) -> bool:
    """Tells whether a file's first line is a box. Whole numbers alone are rather a date or a measurement."""
    box = _BOX.match(start.decode("latin-1"))
    return bool(box and re.search("[.,]", box[0]))


def read(given: Given) -> Claim | None:
    """Reads the label files, which lie beside the photos or in `labels/`. A photo without boxes has no class."""
    texts = {it.with_suffix(""): it for it in given.other_files if it.suffix.lower() == ".txt" and it.is_file()}
    file_of = {it: next(filter(None, map(texts.get, _places(it))), None) for it in given.tree.images if texts}
    starts = (text_files.first_bytes(file) for file in file_of.values() if file)
    has_names = any(NAME_LIST.fullmatch(it.name) for it in given.other_files)
    if not any(starts_with_box(it) or (has_names and _BOX.match(it.decode("latin-1"))) for it in starts):
        return None
    settings = functools.cache(lambda folder: _settings(folder, given))
    rows = []
    for image, file in file_of.items():
        name_of, split_of, is_complete, has_keypoints = settings(file.parent) if file else _Settings({}, {})
        labels = []
        found = []
        for line in filter(None, map(names.spaced, text_files.read_text(file).splitlines()) if file else ()):
            box = _BOX.fullmatch(line)
            if not box or box[1] not in name_of:
                unnamed = "has a class number with no name in 'data.yaml', 'classes.txt' or 'obj.names'"
                cause = unnamed if box else "is no box"
                raise InputError(f"Cannot read {file} as YOLO's labels: {line[:40]!r} {cause}. Export them again.")
            labels.append(names.spaced(name_of[box[1]]))
            found += boxes.drawn(labels[-1], _outline(line.split()[1:], has_keypoints))
        listed = next(filter(None, map(split_of.get, [image.absolute(), *image.absolute().parents])), "")
        split = listed or splits.of_folders(image.relative_to(given.tree.path).parts[:-1])
        is_outside = not listed and split not in splits.HELD_OUT and is_complete
        left_out = _OUTSIDE * is_outside
        rows.append(Labelled(image, labels, file or given.path, split=split, left_out=left_out, boxes=found))
    return Claim("yolo", given.path, rows)


def _outline(values: list[str], has_keypoints: bool) -> list[float]:
    """Reads a centre and a size, which a confidence or keypoints may follow; or else a polygon's or a box's corners."""
    return boxes.corners(values[:4], is_centred=True) if has_keypoints or len(values) < 6 else boxes.numbers(values)


def _found(written: str, starts: Sequence[Path]) -> Path | None:
    """Finds the longest ending of a path that is there. Its beginning is often that on another machine."""
    parts = [it for it in written.strip().replace("\\", "/").split("/") if it not in ("", ".", "..")]
    places = (start.joinpath(*parts[at:]) for at in range(len(parts)) for start in starts)
    return next(filter(exists, places), None)


def _splits(file: Path, settings: dict[str, Any], given: Given) -> dict[Path, str]:
    """Returns the splits of the folders and photos that a data.yaml names, or else that lists such as val.txt do."""
    beside = file.absolute().parent
    root = _found(str(settings.get("path", "")), [beside])
    starts = [*filter(None, [root]), beside, given.tree.path.absolute()]
    split_of: dict[Path, str] = {}
    for key, split in splits.WORDS.items():  # Training comes first, for the same folder may be given twice.
        places = settings.get(key, []) if len(settings) > 1 else [f"{key}.txt"]
        for path in filter(None, (_found(str(it), starts) for it in (places if type(places) is list else [places]))):
            lines = text_files.read_text(path).splitlines() if path.is_file() else []
            photos = filter(None, (_found(line, [path.parent, *starts]) for line in lines))
            split_of = dict.fromkeys(photos if path.is_file() else [path], split) | split_of
    return split_of


def _places(image: Path) -> list[Path]:
    """Lists where a photo's label file may be, without its suffix."""
    parts = image.with_suffix("").parts
    swapped = [
        type(image)(*parts[:at], it, *parts[at + 1 :])
        for at in range(len(parts) - 1)
        if splits.is_storage(parts[at])
        for it in ("labels", "Labels")
    ]
    return [*reversed(swapped), image.parent / "labels" / image.stem, image.with_suffix("")]


def _settings(start: Path, given: Given) -> _Settings:
    """Reads the list of names that is nearest to a folder of label files."""
    for folder in [start.absolute(), *start.absolute().parents][: len(start.relative_to(given.tree.path).parts) + 2]:
        beside = folders.entries(folder)
        lists = [it for it in beside if NAME_LIST.fullmatch(it.name)] if given.is_folder else [given.path]
        found = {file: own for file in lists if (own := _read_list(file)).get("names")}
        if len({tuple(sorted(own["names"].items())) for own in found.values()}) > 1:
            raise InputError(
                f"{listing(list(found))} give the classes different names. Name one in place of the folder."
            )
        if found:
            file, own = max(found.items(), key=lambda item: len(item[1]))
            split_of = _splits(file, own, given)
            is_complete = len(own) > 1 and splits.TRAIN in split_of.values()
            return _Settings(own["names"], split_of, is_complete, has_keypoints="kpt_shape" in own)
    return _Settings({}, {})


def _read_list(file: Path) -> dict[str, Any]:
    """Reads a data.yaml, or a name on each line. In the result, `names` maps numbers to names."""
    text = text_files.read_text(file)
    is_yaml = file.suffix.lower() in (".yaml", ".yml")
    if is_yaml and not re.search(r"\bnames\b", text):  # It is some other program's, and need not even be valid.
        return {}
    try:
        found = yaml.load(text, yaml.BaseLoader) if is_yaml else {"names": text.strip().splitlines()}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from error
    listed = found.get("names") if isinstance(found, dict) else None
    if not isinstance(listed, list | dict):
        return {}
    name_of = listed if isinstance(listed, dict) else {str(number): name for number, name in enumerate(listed)}
    if not all(isinstance(name, str) and name.strip() for name in name_of.values()):
        raise InputError(
            f"In {file}, a class has no name, so the numbers are in doubt. Name it, or remove the blank line."
        )
    return found | {"names": {number: name.strip() for number, name in name_of.items()}}
