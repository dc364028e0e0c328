"""The reader of a flat list of concepts, which has no classes: a phrase on each line, or a JSON or YAML list."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mucil_jax.concepts.lists import Entry
from mucil_jax.concepts.parsing import Parsed
from mucil_jax.files import headings, marks
from mucil_jax.files.list_cells import BULLET
from mucil_jax.files.locating import looks_like_photo
from mucil_jax.files.tables import CellTest, Row

_OTHER_HEADINGS = ("phrase", "phrases", "vocabulary")
_MOST_TITLES = 3


def phrases(value: Any) -> list[str] | None:
    """Returns the items of a JSON or YAML list of text, or None. To YAML, an unquoted `wing color: blue` is a map."""
    if not isinstance(value, list):
        return None
    if set(map(type, value)) == {str}:
        return value
    items = [item[0] if isinstance(item, tuple) and len(item) == 1 else [item] for item in value if item is not None]
    return list(map(": ".join, items)) if all(isinstance(it, str) for parts in items for it in parts) else None


def is_flat(file: Parsed) -> bool:
    """Tells whether a file has a phrase in each row, with or without its number; and is no table of classes."""
    if not file.head:
        return phrases(file.tree) is not None
    heading, rows = _phrase_rows(file.head, file.head)
    body = list(rows)
    if not body or _are_numbered(body, file.is_class):
        return True
    if _names_classes(body, file.is_class) or marks.are_mostly_values(row.cells[-1] for row in body):
        return False
    if looks_like_photo(body[-1].at(0)) or not all(row.at(0) for row in body):
        return False
    is_split = [len(row.cells) > 1 for row in body]
    if not file.text:
        return not any(is_split)
    if heading:  # Under it, `wing color: blue` is a concept. Without one, that is a class and its concept.
        is_split = [len(row.cells) > 1 and bool(re.search("[,;|\t]", file.lines[row.line - 1])) for row in body]
    is_table_below_titles = sum(is_split) > 1 and is_split == sorted(is_split) and any(is_split[: _MOST_TITLES + 1])
    if 2 * sum(is_split) >= len(body) or is_table_below_titles:
        return False
    return not any(file.lines[row.line - 1].rstrip().endswith(":") for row in body)


def entries(file: Parsed) -> Iterator[Entry]:
    """Yields an entry without a class for each phrase. A row that its own comma has split is taken whole."""
    yield "", phrases(file.tree) or []
    first_column = int(_are_numbered(list(_phrase_rows(file.head, file.head)[1]), file.is_class))
    for row in _phrase_rows(file.head, itertools.chain(file.head, file.rest))[1]:
        cells = row.cells[first_column:]
        phrase = file.lines[row.line - 1].strip() if len(cells) > 1 and file.text else ", ".join(cells)
        yield "", [BULLET.sub("", phrase)]


def _phrase_rows(head: Sequence[Row], rows: Iterable[Row]) -> tuple[Row | None, Iterator[Row]]:
    """Finds the list's heading, if it has one; and the rows below it, without comments and columns of notes."""
    top = [row for row in head if not row.cells[0].startswith("#")][: _MOST_TITLES + 1]
    heading = next(filter(_is_heading, top), None)
    end = min(headings.REMARK.columns(heading), default=None) if heading else None
    below = (row for row in rows if not row.cells[0].startswith("#") and not (heading and row.line <= heading.line))
    return heading, (Row(row.line, row.cells[:end]) for row in below)


def _is_heading(row: Row) -> bool:
    """Tells whether a row heads the list. `feature 1` is a concept, though it would head a column of a table."""
    *before, cell = [row.cells[0], *itertools.filterfalse(headings.REMARK.matches, row.cells[1:])]
    is_known = headings.CONCEPT.matches(cell) or cell.casefold() in _OTHER_HEADINGS
    heads_numbers = len(before) == 1 and headings.ROW_NUMBER.matches(before[0]) and "class" not in before[0].casefold()
    return is_known and (heads_numbers or not before) and not re.search(r"\d", cell)


def _are_numbered(rows: Sequence[Row], is_class: CellTest) -> bool:
    """Tells whether each phrase has its own number beside it, as a data frame writes a list. None may name a class."""
    numbers = {row.at(0) for row in rows if len(row.cells) == 2 and row.at(0).isdecimal()}
    if len(numbers) < len(rows) or any(is_class(cell) for row in rows for cell in row.cells):
        return False
    return not marks.are_mostly_values(row.at(1) for row in rows)


def _names_classes(rows: Sequence[Row], is_class: CellTest) -> bool:
    """Tells whether the rows are about classes. A long list may hold a class's name by chance, but not first."""
    if is_class(rows[0].cells[0]) or headings.CLASS.matches(rows[0].cells[0]):
        return True
    if any(is_class(cell) for row in rows if len(row.cells) > 1 for cell in row.cells):
        return True
    if any(is_class(row.cells[0]) and BULLET.match(below.cells[0]) for row, below in itertools.pairwise(rows)):
        return True
    return 2 * sum(is_class(row.cells[0]) for row in rows) >= len(rows)
