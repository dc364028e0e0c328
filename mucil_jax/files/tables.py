"""Reading the rows of a table as people save it: xlsx, or text with any usual separator. Every cell becomes text."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.errors import InputError, listing
from mucil_jax.files import text_files
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

CellTest = Callable[[str], bool]

_SEPARATORS = "\t;,|:"
_SAMPLED_ROWS = 200
_SAMPLED_COLUMNS = 200
_SAMPLED_CHARACTERS = 100_000
# A last row that only an open quotation mark can swallow. It is not a character, so no text ends in it.
_END_MARKER = "\uffff"
_INVISIBLE = "\ufeff\u200b\x1a"
_FORMULA_STARTS = ("=", "+", "-", "@")


class Row(NamedTuple):
    """A table's row and its line number. Once tidied, its cells have no spaces around them and the last is filled."""

    line: int
    cells: Sequence[str]

    def at(self, column: int) -> str:
        """Returns the cell in a column, which is empty past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""


class _SeparatorScore(NamedTuple):
    """How well a separator splits a text. Each field breaks a tie in those before it, and more is better."""

    expected_cells: int
    split_rows: int = 0
    is_tab: bool = False
    first_cells_shortness: int = 0


def read_rows(path: Path, is_expected: CellTest, limit: int | None = None) -> list[Row]:
    """Reads a table's rows, without the blank ones.

    Args:
        path: An xlsx workbook or a text file.
        is_expected: Tells a cell that the caller looks for, such as a heading. It picks the sheet or the separator.
        limit: The most bytes to accept, if not `limits.FILE_BYTES`.
    """
    data = text_files.read_bytes(path, limit)
    if is_workbook(data):
        return workbook_rows(data, path, is_expected)
    return text_rows(text_files.decode(data, path), path, is_expected)


def is_workbook(data: bytes) -> bool:
    """Tells whether a file starts as Excel's do: as a zip archive, or in the older format."""
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def workbook_rows(data: bytes, path: Path, is_expected: CellTest) -> list[Row]:
    """Reads the visible sheet that has the most expected cells; of several such, the first."""
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > limits.FILE_BYTES:
            raise text_files.too_large(path, limits.FILE_BYTES)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and validation rules.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: _tidied(_sheet_rows(sheet, path)) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # The zip and XML parsers have error types of their own.
        raise InputError(
            f"Cannot read {path} as an xlsx workbook ({error}). Save it as .xlsx, with no password, or as CSV."
        ) from error
    filled = [title for title, rows in sheets.items() if rows]
    if not filled:
        return []
    chosen = max(filled, key=lambda title: _count_expected(sheets[title], is_expected))
    if others := [title for title in filled if title != chosen]:
        log.warning("Reading the sheet %r of %s, and not %s.", chosen, path, listing(others))
    return sheets[chosen]


def _sheet_rows(sheet: Any, path: Path) -> Iterator[Row]:
    """Yields a sheet's rows. It counts their cells, because a small file can name cells that lie very far apart."""
    sheet.reset_dimensions()  # Some programs state a wrong size.
    cell_count = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values) + 4  # An empty row has a cost too.
        if cell_count > limits.FILE_BYTES // 4:
            raise text_files.too_large(path, limits.FILE_BYTES)
        if values:
            yield Row(line, [_cell_text(value) for value in values])


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def text_rows(text: str, path: Path, is_expected: CellTest) -> list[Row]:
    """Splits a text into rows, at the separator that it states or else at the one that fits best."""
    if "\0" in text:
        raise InputError(f"{path} is neither text nor an xlsx workbook. Check the path, or save it as CSV.")
    text = text.lstrip("\ufeff")
    first_line = text[:12].splitlines()[0] if text else ""
    stated = re.match(r'"?sep=(.)"?\s*$', first_line, re.IGNORECASE)  # Excel's hint.
    separator = stated[1] if stated else _best_separator(text, path, is_expected)
    *rows, last = _split(text, separator, path)
    if last.cells != [_END_MARKER]:
        raise InputError(f"In {path}, line {last.line}, a quotation mark is never closed. Close it, or remove it.")
    return _tidied(rows[1:] if stated else rows)


def _best_separator(text: str, path: Path, is_expected: CellTest) -> str:
    """Picks the separator that gives the most expected cells, and then the one that splits the most rows."""

    def score(separator: str) -> _SeparatorScore:
        try:
            rows = _tidied(itertools.islice(_split(text, separator, path), _SAMPLED_ROWS))
        except InputError:
            return _SeparatorScore(expected_cells=-1)
        return _SeparatorScore(
            expected_cells=_count_expected(rows, is_expected),
            split_rows=sum(len(row.cells) > 1 for row in rows),
            is_tab=separator == "\t",
            first_cells_shortness=-sum(len(row.cells[0]) for row in rows),
        )

    used = [separator for separator in _SEPARATORS if separator in text[:_SAMPLED_CHARACTERS]]
    return max(used, key=score, default=",")


def _split(text: str, separator: str, path: Path) -> Iterator[Row]:
    """Yields a text's rows as they stand, and then one with `_END_MARKER`."""
    stream = io.StringIO(f"{text}\n{_END_MARKER}", newline=None)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"In {path}, line {line}: {error}. Is a quotation mark left open?") from error


def _tidied(rows: Iterable[Row]) -> list[Row]:
    """Strips the cells, and drops blank rows, blank cells at a row's end, and blank columns at the left."""
    kept = []
    for row in rows:
        cells = [_unescaped(cell.strip().strip(_INVISIBLE)) for cell in row.cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append(Row(row.line, cells))
    margin = min((next(column for column, cell in enumerate(row.cells) if cell) for row in kept), default=0)
    return [Row(row.line, row.cells[margin:]) for row in kept] if margin else kept


def _count_expected(rows: Sequence[Row], is_expected: CellTest) -> int:
    return sum(is_expected(cell) for row in rows[:_SAMPLED_ROWS] for cell in row.cells[:_SAMPLED_COLUMNS] if cell)


def escaped(text: str) -> str:
    """Puts `'` before a CSV cell that a spreadsheet would take for a formula. Reading the table removes it."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
