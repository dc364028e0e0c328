"""Reading labels of single photos: which concepts a photo shows, and which it does not. The rest are unknown."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mucil_jax.concepts import cub_labels, photo_tables
from mucil_jax.concepts.lists import checked_concept
from mucil_jax.concepts.photo_tables import Label
from mucil_jax.errors import InputError
from mucil_jax.files import tables, text_files
from mucil_jax.files.image_tables import find_file
from mucil_jax.runtime import limits

_EXAMPLE = '{"photos/a.jpg": {"black cap": true, "hooked bill": false}}'


def read_photo_concepts(path: Path) -> dict[Path, dict[str, bool]]:
    """Reads a table, a JSON file or CUB's image_attribute_labels.txt, and returns each photo's labels by concept.

    A concept that a photo's labels lack is unknown, and a photo without any is left out. A relative path starts at the
    file's folder, or else at the working one. Whether the photo is there is not checked.
    """
    found = _cub_labels(path) if cub_labels.holds_answers(path) else _collected(_file_labels(path), path)
    if not found:
        raise InputError(f"{path} labels no photo. Write rows of path, concept, and yes or no.")
    return found


def _cub_labels(path: Path) -> dict[Path, dict[str, bool]]:
    answers = cub_labels.read_answers(path)
    folder = cub_labels.root_around(path) / "images"
    concepts = np.array(answers.concepts, object)
    return {
        folder / photo: dict(zip(concepts[row != 0].tolist(), (row[row != 0] > 0).tolist(), strict=True))
        for photo, row in zip(answers.photos, answers.labels, strict=True)
        if row.any()
    }


def _file_labels(path: Path) -> Iterable[Label]:
    """Tells a file's format by its content and suffix, and reads its labels."""
    data = text_files.read_bytes(path)
    if tables.is_workbook(data):
        return photo_tables.labels(tables.workbook_rows(data, path, photo_tables.is_expected), path)
    text = text_files.decode(data, path).lstrip("\ufeff")
    if path.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
        return _json_labels(text, path)
    return photo_tables.labels(tables.text_rows(text, path, photo_tables.is_expected), path)


def _json_labels(text: str, path: Path) -> Iterator[Label]:
    """Reads an object of objects. Each becomes a tuple of pairs, so that a repeated key is not lost."""
    try:
        photos = json.loads(text, object_pairs_hook=tuple, parse_int=float, strict=False)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deep. It should look like {_EXAMPLE}.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            f"It should look like {_EXAMPLE}."
        ) from error
    if not isinstance(photos, tuple):
        raise InputError(f"{path} must map each photo's path to its labels, like {_EXAMPLE}.")
    for photo, own in photos:
        if not isinstance(own, tuple) or any(value not in (True, False, None) for _, value in own):
            raise InputError(f"In {path}, the labels of {photo!r} must each be true, false or null, like {_EXAMPLE}.")
        yield from (Label(0, photo, concept, bool(value)) for concept, value in own if value is not None)


def _collected(labels: Iterable[Label], path: Path) -> dict[Path, dict[str, bool]]:
    """Gathers labels by photo, however its path is written, and checks them against each other and the limits."""
    found: dict[Path, dict[str, bool]] = {}
    files: dict[str, Path] = {}
    first_spelling: dict[str, Path] = {}
    concepts: dict[str, str] = {}
    for count, (line, photo, written, is_present) in enumerate(labels, 1):
        where = f"In {path}, line {line}," if line else f"In {path},"
        if photo not in files:
            if not photo.strip():
                raise InputError(f"{where} there is no path. Add it.")
            file = find_file(photo, path.parent)
            files[photo] = first_spelling.setdefault(os.path.normpath(file.absolute()), file)
        if written not in concepts:
            concepts[written] = checked_concept(written, where)
        if len(concepts) > limits.CONCEPTS or count > limits.PHOTO_LABELS:
            raise InputError(
                f"{path} has more than the limit of {limits.CONCEPTS:,} concepts or {limits.PHOTO_LABELS:,} labels. "
                "Use fewer."
            )
        if found.setdefault(files[photo], {}).setdefault(concepts[written], is_present) != is_present:
            now, before = ("present", "absent") if is_present else ("absent", "present")
            raise InputError(
                f"{where} {concepts[written]!r} is {now} in {photo}, and further up it is {before}. Remove one label."
            )
    return found
