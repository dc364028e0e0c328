"""Reading the several classes of one photo, from a table's cell or a program's list; and writing them as text."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from mucil_jax.errors import Argument, Fix, InputError
from mucil_jax.files import list_cells, names

NO_CLASS = "no class"  # As a label or a folder's name, it says that a photo shows none of the classes.
ALLOW = Fix("To learn every class that is in a photo, use ", Argument("multi_label"), ".")

_BETWEEN_KNOWN = "[,+/&]"
_MARKS = (0, 1, "0", "1", "0.0", "1.0")


def joined(classes: Iterable[str]) -> str:
    """Writes classes as one text, which `in_cell` reads back."""
    return " | ".join(classes) or NO_CLASS


def real(labels: Iterable[str]) -> list[str]:
    """Returns the labels that name classes."""
    return [it for it in labels if names.loose(it) != names.loose(NO_CLASS)]


def in_cell(cell: str, known: Collection[str] = (), has_commas: bool = False) -> list[str]:
    """Splits a list in brackets, or with semicolons or bars; or if it `has_commas`, with those.

    A name that is `known`, in its loose form, stays whole. Known names may also have `,`, `+`, `/` or `&` between.
    """
    if names.loose(cell) in known:
        return real(_tidied([cell]))
    found = list_cells.items(cell)
    if found is None and all(names.loose(it) in known for it in re.split(_BETWEEN_KNOWN, cell)):
        found = re.split(_BETWEEN_KNOWN, cell)
    if found is None and has_commas:
        found = re.split(r"(?<!\d),|,(?!\d)", cell) if re.search(r"[^\d\s,]", cell) else cell.split(",")
    return real(_tidied([cell] if found is None else found))


def of_value(value: Any, known: Collection[str] | None = None) -> list[str]:
    """Reads one image's label from a program: a name, several names, or a mapping from each name to yes or no.

    Given the classes that are `known` to a multi-label model, it splits a text such as "rust | miner".
    """
    if known is not None and isinstance(value, str) and value.strip():
        return in_cell(value, set(map(names.loose, known))) or [NO_CLASS]
    if isinstance(value, Mapping):
        return _tidied(name for name, is_shown in value.items() if is_shown and not names.is_missing(is_shown))
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, set | frozenset):
        return sorted(_tidied(value))
    return _tidied(value if isinstance(value, list | tuple) else [value])


def refuse_bare_marks(values: Collection[Any], place: str) -> None:
    """Raises for rows of 0 and 1 with no headings, which would otherwise be read as two classes of those names."""
    rows = [list(it) for it in values if isinstance(it, list | tuple) or np.ndim(it) == 1]
    are_marks = len(rows) == len(values) and all(it in _MARKS for row in rows for it in row)
    if are_marks and len(set(map(len, rows))) == 1 and any(len(set(row)) < len(row) for row in rows):
        raise InputError(
            f"{place} holds rows of 0 and 1, which name no classes. "
            "Give each image a list of names, or put each class's marks under its name.",
        )


def _tidied(values: Iterable[Any]) -> list[str]:
    scalars = (it.item() if hasattr(it, "item") else it for it in values)
    written = (names.spaced(str(it)) for it in scalars if not names.is_missing(it))
    return list(dict.fromkeys(filter(None, written)))
