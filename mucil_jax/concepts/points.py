"""Reading clicks: where a concept or a part is in a photo."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.concepts.label_tables import table_of
from mucil_jax.concepts.lists import checked_concept
from mucil_jax.concepts.parsing import parse
from mucil_jax.errors import InputError
from mucil_jax.files import headings, marks
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row

_CONCEPT = headings.Headings(
    headings.CONCEPT.words | {"part", "part name", "bodypart", "body part", "keypoint", "phrase", "label", "name"},
    preferred=("concept", "part"),
    vague=("label", "name"),
)
_X = re.compile(r"c?x|left|col(umn)?", re.IGNORECASE)
_Y = re.compile(r"c?y|top|row", re.IGNORECASE)
_VISIBLE = headings.Headings(frozenset({"visible", "is visible", "visibility", "present"}))
_FIX = "Head the columns path, concept, x and y."


class Point(NamedTuple):
    """Where a concept is in a photo, in pixels from the top left corner of the upright, uncropped photo."""

    path: Path
    concept: str
    x: float
    y: float


def read_points(path: Path) -> list[Point]:
    """Reads a table of path, concept, x and y. With headings, the columns may be in any order.

    Photos are found as in a table of images. Whether they are there is not checked.
    """
    table = table_of(parse(path, _is_expected), "path, concept, x and y")
    concept_column, x_column, y_column = _columns(table)
    visibility = _VISIBLE.columns(table.header)
    refuse_thousands([row.at(column) for row in table.body for column in (x_column, y_column)], path)
    points = []
    for row in table.body:
        if any(row.at(column) and marks.meaning(row.at(column)) is False for column in visibility):
            continue
        where = table.where(row)
        x = coordinate(row.at(x_column), "x", where)
        y = coordinate(row.at(y_column), "y", where)
        points.append(Point(table.file(row), checked_concept(row.at(concept_column), where), x, y))
    if not points:
        raise InputError(f"{path} has no points: every row is marked as not visible. Check that column.")
    return points


def _is_expected(cell: str) -> bool:
    """Tells a heading. Numbers do not count, since decimal commas would then speak for the wrong separator."""
    is_axis = _X.fullmatch(cell) or _Y.fullmatch(cell)
    return len(cell) < 20 and bool(is_axis or headings.PATH.matches(cell) or _CONCEPT.matches(cell))


def _axis_columns(header: Row, axis: re.Pattern[str]) -> list[int]:
    """Finds the headings with a word for this axis, such as `x_px` or `row`. Those with a bare letter come first."""
    found = [
        (len(word), len(cell), column)
        for column, cell in enumerate(header.cells)
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", cell)
        if axis.fullmatch(word)
    ]
    return [column for *_, column in sorted(found)]


def _columns(table: PhotoTable) -> Sequence[int]:
    """Finds the columns of the concept, x and y: by their headings, or else by their order."""
    header = table.header
    concept = _CONCEPT.columns(header)
    x, y = (_axis_columns(header, axis) for axis in (_X, _Y))
    if concept and x and y:
        return concept[0], x[0], y[0]
    rest = [column for column in range(4) if column != table.path_column]
    if x and y and len(header.cells) == 4:
        return next(column for column in rest if column not in (x[0], y[0])), x[0], y[0]
    first = header if header.cells else table.body[0]
    if x or y or len(first.cells) != 4:
        raise InputError(f"{table.where(first)} cannot tell which columns hold the concept, x and y. {_FIX}")
    headings.refuse_wide_rows(table.body, 4, table.path)
    return rest


def refuse_thousands(cells: Sequence[str], path: Path) -> None:
    """Raises if a comma or point, as in `1,320`, could stand after the thousands and not before the decimals."""
    commas = [cell for cell in cells if "," in cell]
    doubtful = [cell for cell in cells if re.fullmatch(r"[1-9]\d?[.,]\d{3}([.,]\d*)?", cell)] if commas else []
    if doubtful and (set(commas) <= set(doubtful) or any("." in cell for cell in cells)):
        raise InputError(f"In {path}, {doubtful[0]!r} may have a thousands separator. Write numbers like 1320.5.")


def coordinate(cell: str, axis: str, where: str) -> float:
    try:
        value = float(re.sub(r"^(-?\d*),(\d+)$", r"\1.\2", cell))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(
            f"{where} {axis} is {cell[:30]!r}. Give the pixels from the photo's top left corner, as a number from 0 up."
        )
    return value
