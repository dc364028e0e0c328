"""Reading the rows of a table as people save it: xlsx, or text with any usual separator. Every cell becomes text."""

import csv
import functools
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
_FIRST_CELLS = 20_000
_FEWEST_FIRST_ROWS = 12
_SAMPLED_CHARACTERS = 100_000
# A last row that only an open quotation mark can swallow. It is not a character, so no text ends in it.
_END_MARKER = "\uffff"
_INVISIBLE = "\ufeff\u200b\x1a"
# Apostrophes may come first, so that a name such as `'=tick` gets one more, and keeps its own on the way back.
_FORMULA = re.compile(r"['\s]*[=+@-]")


class Row(NamedTuple):
    """A table's row and its line number. Once tidied, its cells have no spaces around them and the last is filled."""

    line: int
    cells: Sequence[str]

    def at(self, column: int) -> str:
        """Returns the cell in a column, which is empty past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""


def workbook_rows(data: bytes, path: Path, is_expected: CellTest) -> list[Row]:
    """Reads the visible sheet that has the most expected cells; of several such, the first."""
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > limits.FILE_BYTES:
            raise text_files.too_large(path, limits.FILE_BYTES)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and validation rules.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: list(_tidied(_sheet_rows(sheet, path))) for sheet in visible}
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


def _sheet_rows(sheet: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields a sheet's rows. It counts their cells, because a small file can name cells that lie very far apart."""
    sheet.reset_dimensions()  # Some programs state a wrong size.
    cell_count = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values) + 4  # An empty row has a cost too.
        if cell_count > limits.FILE_BYTES // 4:
            raise text_files.too_large(path, limits.FILE_BYTES)
        if values:
            yield line, [cell_text(value) for value in values]


def cell_text(value: object) -> str:
    """Writes a value as a spreadsheet shows it: a whole number without a point, and None as a blank."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def text_rows(text: str, path: Path, is_expected: CellTest) -> Iterator[Row]:
    """Splits a text at the separator that it states, or else that fits best. The caller can stop at any row."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} is neither text nor an xlsx workbook: line {line} has a zero byte. Save it as CSV.")
    if stated := re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n]|$)', text, re.IGNORECASE):  # Excel's hint
        return _tidied(_split(text[stated.end() :], stated[1], path))
    return _tidied(_split(text, _best_separator(text, path, is_expected), path))


def first_rows(rows: Iterator[Row]) -> list[Row]:
    """Takes enough rows to tell how a table is laid out. For most tables, that is all of them."""
    taken = []
    cell_count = 0
    for row in rows:
        taken.append(row)
        cell_count += len(row.cells)
        if cell_count > _FIRST_CELLS and len(taken) >= _FEWEST_FIRST_ROWS:
            break
    return taken


def _best_separator(text: str, path: Path, is_expected: CellTest) -> str:
    """Picks the separator that gives the most expected cells; then that splits the most rows, and splits them first."""

    def fit(separator: str) -> tuple[int, ...]:
        try:
            rows = first_rows(_tidied(itertools.islice(_split(text, separator, path), _SAMPLED_ROWS)))
        except InputError:
            return (-1,)
        split_rows = sum(len(row.cells) > 1 for row in rows)
        return _count_expected(rows, is_expected), split_rows, separator == "\t", -sum(len(it.at(0)) for it in rows)

    return max((it for it in _SEPARATORS if it in text[:_SAMPLED_CHARACTERS]), key=fit, default=",")


def _split(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number, and its cells as they stand."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.FILE_BYTES))  # One cell may hold a class's whole list.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # A `StringIO` needs four bytes for each character.
    reader = csv.reader(itertools.chain(lines, [_END_MARKER]), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith(_END_MARKER):
                if cells == [_END_MARKER]:
                    return
                raise InputError(f"In {path}, line {line}, a quotation mark is never closed. Close it, or remove it.")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"In {path}, line {line}: {error}. Is a quotation mark left open?") from error


def _stripped(rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """Strips the cells, and drops blank rows and blank cells at a row's end."""
    for line, written in rows:
        cells = list(map(_stripped_cell, written))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


@functools.lru_cache(maxsize=4096)  # It also lets the many equal cells of a table share one string.
def _stripped_cell(cell: str) -> str:
    return _unescaped(cell.strip().strip(_INVISIBLE))


def _tidied(written: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """Strips the cells, and drops blank rows, blank cells at a row's end, and blank columns at the left."""
    rows = _stripped(written)
    top = first_rows(rows)
    margin = min((next(column for column, cell in enumerate(row.cells) if cell) for row in top), default=0)
    rows = itertools.chain(top, rows)
    # A row that starts in the margin, far below the first rows, loses no cell.
    return (row if any(row.cells[:margin]) else Row(row.line, row.cells[margin:]) for row in rows) if margin else rows


def _count_expected(rows: Sequence[Row], is_expected: CellTest) -> int:
    return sum(is_expected(cell) for row in rows[:_SAMPLED_ROWS] for cell in row.cells[:_SAMPLED_COLUMNS] if cell)


def escaped(text: str) -> str:
    """Puts `'` before a CSV cell that a spreadsheet would take for a formula. Reading the table removes it."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
