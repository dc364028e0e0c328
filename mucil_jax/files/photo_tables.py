"""Reading a table whose rows are each about one photo, as far as its headings and its column of photos.

Tables of classes, of concepts in single photos, and of clicks all start here.
"""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, headings, object_tables, splits, tables, text_files
from mucil_jax.files.images import is_image
from mucil_jax.files.locating import PhotoFinder, looks_like_photo
from mucil_jax.files.tables import CellTest, Row

_SAMPLED_ROWS = 30
_SAMPLED_COLUMNS = 50
_NO_HEADING = ("", "Unnamed: 0")

_RowTest = Callable[[Row], bool]


@dataclasses.dataclass(frozen=True)
class PhotoTable:
    """A table of photos.

    Attributes:
        header: The headings. It has no cells if the table has none.
        body: The rows of data.
        path_column: The column that names the photos.
        finder: Finds their files.
    """

    header: Row
    body: Sequence[Row]
    path_column: int
    finder: PhotoFinder

    @property
    def path(self) -> Path:
        """The table's own file."""
        return self.finder.table

    @functools.cached_property
    def other_columns(self) -> list[int]:
        """All columns but that of the photos."""
        width = max(len(row.cells) for row in (self.header, *self.body))
        return [column for column in range(width) if column != self.path_column]

    @functools.cached_property
    def needs_search(self) -> bool:
        """Whether most photos are not where the table says. If only a few are not, they are missing, not elsewhere."""
        cells = [row.at(self.path_column) for row in _spread(self.body)]
        return 2 * sum(self.finder.direct(cell) is not None for cell in cells) < len(cells)

    @functools.cached_property
    def _split_columns(self) -> list[int]:
        return headings.SPLIT.columns(self.header)

    def split(self, row: Row) -> str:
        """Returns the split that a row says it is in, or ""."""
        return next(filter(None, (splits.named_in(row.at(column)) for column in self._split_columns)), "")

    def where(self, row: Row) -> str:
        """Starts a message about a row, whose line is 0 if it is not known."""
        return f"In {self.path}, line {row.line}," if row.line else f"In {self.path},"

    def file(self, row: Row) -> Path:
        """Returns a row's photo; or, if there is no such file, where it should be."""
        cell = row.at(self.path_column)
        if not cell:
            raise InputError(f"{self.where(row)} there is no path. Add it.")
        found = self.finder.search(cell, self.split(row)) if self.needs_search and not self.finder.direct(cell) else []
        if len(found) > 1:
            shown = listing([os.path.relpath(str(path), str(self.path.parent)) for path in found], 3)
            raise InputError(f"{self.where(row)} {cell!r} could be {shown}. Give its folder too, or move the others.")
        return found[0] if found else self.finder.as_written(cell)


def _spread(rows: Sequence[Row]) -> Sequence[Row]:
    """Picks a few rows from all over a table."""
    return rows[:: max(1, len(rows) // _SAMPLED_ROWS)]


def read_rows(path: Path, is_expected: CellTest, limit: int | None = None) -> list[Row]:
    """Reads the rows of a workbook, a text table, a JSON list, JSON Lines or Parquet, without the blank ones.

    `is_expected` tells a cell that the caller looks for, such as a heading, and so picks the sheet or the separator.
    `limit` is the most bytes to accept, if not `limits.FILE_BYTES`.
    """
    found = rows_or_text(path, is_expected, limit)
    if not isinstance(found, str):
        return found
    is_json = object_tables.is_json(found)
    return object_tables.json_rows(found, path) if is_json else list(tables.text_rows(found, path, is_expected))


def rows_or_text(path: Path, is_expected: CellTest, limit: int | None = None) -> list[Row] | str:
    """Returns the rows of a workbook or of Parquet, and the text of any other file."""
    data = text_files.read_bytes(path, limit)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # A zip archive, or Excel's older format.
        return tables.workbook_rows(data, path, is_expected)
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return object_tables.parquet_rows(data, path)
    return text_files.decode(data, path)


def photo_table(rows: Sequence[Row], path: Path, tree: folders.Tree | None = None) -> PhotoTable | None:
    """Skips a table's titles, and finds its headings and its column of photos. Returns None if it has no photos."""
    finder = PhotoFinder(path, tree)

    def is_photo(cell: str) -> bool:
        return looks_like_photo(cell) or ((file := finder.direct(cell)) is not None and is_image(file))

    def is_data(row: Row) -> bool:
        return any(map(is_photo, row.cells[:_SAMPLED_COLUMNS])) or any(map(looks_like_photo, row.cells))

    def has_id(row: Row) -> bool:
        return any(map(finder.search, row.cells[:_SAMPLED_COLUMNS]))

    # A competition's table may give ids, without a folder or an extension.
    start = _start(rows, is_data, _heads_photos) or _start(rows, has_id, _heads_ids)
    if start is None:
        return None
    position, has_header = start
    if not has_header and position and len(rows[position - 1].cells) >= len(rows[position].cells) > 1:
        position -= 1  # Headings that we do not know, or a row whose photo is missing.
        has_header = not _continues_below(rows[position], rows[position + 1 :])
    header, body = headings.split_header(rows[position:], path) if has_header else (Row(0, []), rows[position:])
    if not body:
        return None
    column = _path_column(header, _spread(body), finder)
    for folder in headings.FOLDER.columns(header):  # The photos' folders may have a column of their own.
        joined = [_with_folder(row, column, row.at(folder)) for row in body]
        if any(row.at(folder) and finder.direct(row.at(column)) for row in _spread(joined)):
            return PhotoTable(header, joined, column, finder)
    return PhotoTable(header, body, column, finder)


def _start(rows: Sequence[Row], is_data: _RowTest, is_header: _RowTest) -> tuple[int, bool] | None:
    """Skips titles, and returns the position of the first row of data or of headings, and whether it is headings."""
    for position, (row, below) in enumerate(itertools.pairwise([*rows[:_SAMPLED_ROWS], Row(0, [])])):
        if is_data(row):
            return position, False
        if is_header(row) and (not is_header(below) or is_data(below)):
            return position, True
    return None


def _with_folder(row: Row, column: int, folder: str) -> Row:
    return Row(row.line, [f"{folder}/{it}" if folder and at == column else it for at, it in enumerate(row.cells)])


def _heads_photos(row: Row) -> bool:
    """Tells whether a row has a heading for photos. `IMG_1` is a photo's name, though it reads like one."""
    return len(row.cells) > 1 and any(not re.search(r"\d", row.at(it)) for it in headings.PATH.columns(row))


def _heads_ids(row: Row) -> bool:
    return bool(headings.PHOTO_ID.columns(row) and headings.LABEL.columns(row))


def _continues_below(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether a row is data, as it is if one of its words comes again in the same column. A heading does not."""
    if headings.LABEL.columns(row) or headings.PHOTO_ID.columns(row):
        return False
    words = [(column, cell) for column, cell in enumerate(row.cells[:3]) if re.search(r"[^\W\d]", cell)]
    is_numbered = any(re.search(r"\d", row.at(column)) for column in headings.PATH.columns(row))
    return is_numbered or any(it.at(at) == cell and it.cells != row.cells for it in below for at, cell in words)


def _path_column(header: Row, sample: Sequence[Row], finder: PhotoFinder) -> int:
    """Picks the column whose files are there, else one of image names, else the one that a search finds most of."""
    width = max(len(row.cells) for row in sample)
    cells = [[row.at(column) for row in sample] for column in range(width)]
    headed = [column for column in headings.PATH.columns(header) if column < width]
    named = [column for column in range(width) if any(map(looks_like_photo, cells[column]))]
    candidates = list(dict.fromkeys(headed + named))
    if there := [column for column in candidates if any(map(finder.direct, cells[column]))]:
        return max(there, key=named.__contains__)
    ids = [column for column in headings.PHOTO_ID.columns(header) if column < width]

    def count_files(column: int) -> int:
        return len({file for cell in cells[column] for file in [finder.direct(cell), *finder.search(cell)] if file})

    # A column without a heading is a data frame's row numbers.
    rest = [it for it in range(min(width, _SAMPLED_COLUMNS)) if not header.cells or header.at(it) not in _NO_HEADING]
    if candidates and (not ids or any(map(count_files, candidates))):
        return max(candidates, key=named.__contains__)
    return max(candidates + ids + ([] if candidates else rest), key=count_files, default=0)
