"""Reading a table of boxes that a person has drawn in photos."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.concepts.label_tables import table_of
from mucil_jax.concepts.parsing import parse
from mucil_jax.concepts.points import coordinate, refuse_thousands
from mucil_jax.errors import InputError
from mucil_jax.files import headings
from mucil_jax.files.photo_tables import PhotoTable

_EDGES = ("left", "top", "right", "bottom")
_SPELLINGS = (_EDGES, ("xmin", "ymin", "xmax", "ymax"), ("x0", "y0", "x1", "y1"), ("x1", "y1", "x2", "y2"))
_COLUMNS = "path, left, top, right and bottom"


class DrawnBox(NamedTuple):
    """A box, in pixels from the top left corner of the upright, uncropped photo."""

    path: Path
    left: float
    top: float
    right: float
    bottom: float


def read_boxes(path: Path) -> list[DrawnBox]:
    """Reads a table of path, left, top, right and bottom. With headings, the columns may be in any order.

    Photos are found as in a table of images. Whether they are there is not checked.
    """
    table = table_of(parse(path, _is_expected), _COLUMNS)
    columns = dict(zip(_EDGES, _columns(table), strict=True))
    refuse_thousands([row.at(column) for row in table.body for column in columns.values()], path)
    return [
        DrawnBox(table.file(row), *(coordinate(row.at(at), edge, table.where(row)) for edge, at in columns.items()))
        for row in table.body
    ]


def _key(heading: str) -> str:
    """Reduces a heading such as `Left (px)` or `x_min` to its spelling in `_SPELLINGS`."""
    return re.sub(r"\(.*\)|px$|[\W_]", "", heading[:100].casefold())


def _is_expected(cell: str) -> bool:
    return headings.PATH.matches(cell) or any(_key(cell) in spelling for spelling in _SPELLINGS)


def _columns(table: PhotoTable) -> Sequence[int]:
    """Finds the four edges by their headings; or, in a table that has none, by their order."""
    keys = list(map(_key, table.header.cells))
    if spelling := next((it for it in _SPELLINGS if set(it) <= set(keys)), None):
        return list(map(keys.index, spelling))
    if keys or len(table.other_columns) != len(_EDGES):
        where = table.where(table.header if keys else table.body[0])
        raise InputError(f"{where} cannot tell which columns hold a box's four edges. Head the columns {_COLUMNS}.")
    return table.other_columns
