"""Reading labels of single photos: which concepts a photo shows, and which it does not. The rest are unknown."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.concepts import cub_labels, label_tables
from mucil_jax.concepts.label_tables import Label
from mucil_jax.concepts.lists import checked_concept
from mucil_jax.concepts.parsing import parse
from mucil_jax.errors import InputError
from mucil_jax.files.locating import PhotoFinder
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_EXAMPLE = '{"photos/a.jpg": {"black cap": true, "hooked bill": false}}'
_ANSWERS = {True: True, False: False, None: None, "true": True, "false": False, "null": None}  # YAML gives text.


def read_photo_concepts(path: Path) -> dict[Path, dict[str, bool]]:
    """Reads a table, a JSON file or CUB's image_attribute_labels.txt, and returns each photo's labels by concept.

    A concept that a photo's labels lack is unknown, and a photo without any is left out. Photos are found as in a table
    of images. Whether they are there is not checked.
    """
    found = _cub_labels(path) if path.name == cub_labels.ANSWERS.name else _file_labels(path)
    concepts = set[str]().union(*found.values())
    log.info("Read %s: labels of %s for %s.", path, counted(len(found), "photo"), counted(len(concepts), "concept"))
    return found


def _cub_labels(path: Path) -> dict[Path, dict[str, bool]]:
    answers = cub_labels.read_answers(path)
    folder = cub_labels.root_around(path) / "images"
    concepts = np.array(answers.concepts, object)
    if not answers.labels.any():
        raise _no_labels(path)
    return {
        folder / photo: dict(zip(concepts[row != 0].tolist(), (row[row != 0] > 0).tolist(), strict=True))
        for photo, row in zip(answers.photos, answers.labels, strict=True)
        if row.any()
    }


def _file_labels(path: Path) -> dict[Path, dict[str, bool]]:
    file = parse(path, label_tables.is_expected)
    if file.head:
        return table_labels(label_tables.table_of(file))
    return _collected(_tree_labels(file.tree, path), PhotoTable(Row(0, []), [], 0, PhotoFinder(path)))


def table_labels(table: PhotoTable) -> dict[Path, dict[str, bool]]:
    """Returns each photo's labels in a table."""
    return _collected(label_tables.labels(table), table)


def _tree_labels(photos: Any, path: Path) -> Iterator[Label]:
    """Reads a map from each photo to a map of its labels."""
    if not isinstance(photos, tuple):
        raise InputError(f"{path} must map each photo's path to its labels, like {_EXAMPLE}.")
    for photo, own in photos:
        if not isinstance(own, tuple) or any(isinstance(it, list | tuple) or it not in _ANSWERS for _, it in own):
            raise InputError(f"In {path}, the labels of {photo!r} must each be true, false or null, like {_EXAMPLE}.")
        row = Row(0, [photo.strip() and photo])
        yield from (Label(row, concept, said) for concept, it in own if (said := _ANSWERS[it]) is not None)


def _collected(labels: Iterable[Label], table: PhotoTable) -> dict[Path, dict[str, bool]]:
    """Gathers labels by photo, however its path is written, and checks them against each other and the limits."""
    found: dict[Path, dict[str, bool]] = {}
    by_cell: dict[str, dict[str, bool]] = {}
    first_spelling: dict[str, Path] = {}
    concepts: dict[str, str] = {}
    for count, (row, written, is_present) in enumerate(labels, 1):
        photo = row.at(table.path_column)
        if photo not in by_cell:
            file = table.file(row)
            by_cell[photo] = found.setdefault(first_spelling.setdefault(os.path.normpath(file.absolute()), file), {})
        if written not in concepts:
            concepts[written] = checked_concept(written, table.where(row))
        if len(concepts) > limits.CONCEPTS or count > limits.PHOTO_LABELS:
            raise label_tables.too_many_labels(table.path)
        if by_cell[photo].setdefault(concepts[written], is_present) != is_present:
            now, before = ("present", "absent") if is_present else ("absent", "present")
            raise InputError(
                f"{table.where(row)} {concepts[written]!r} is {now} in {photo}, and further up it is {before}. "
                "Remove one label."
            )
    if not found:
        raise _no_labels(table.path)
    return found


def _no_labels(path: Path) -> InputError:
    return InputError(f"{path} labels no photo: every answer in it is blank or unknown. Fill in yes or no.")
