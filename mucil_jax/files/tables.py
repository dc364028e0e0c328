"""Tables as people save them: xlsx, or text with any usual separator. Every cell comes back as text."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.errors import MucilError, listing
from mucil_jax.files import text_files
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

Recognises = Callable[[str], bool]

_SEPARATORS = "\t;,|:"
_SAMPLED_ROWS = 200
_END = "\uffff"  # Not a character, so no text ends in it.
_FORMULA_STARTS = ("=", "+", "-", "@")


class Row(NamedTuple):
    """`cells` have no spaces around them, and the last is not empty."""

    line: int
    cells: Sequence[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def workbook_rows(data: bytes, path: Path, recognises: Recognises) -> list[Row]:
    """The visible sheet with the most cells that the caller `recognises`; of several such, the first."""
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > limits.FILE_BYTES:
            raise text_files.too_large(path)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and validation rules.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: rows for sheet in visible if (rows := _sheet_rows(sheet, path))}
    except MucilError:
        raise
    except Exception as error:  # The zip and XML parsers have error types of their own.
        raise MucilError(
            f"Cannot read {path} as an xlsx workbook ({error}). Save it as .xlsx, with no password, or as CSV."
        ) from error
    if not sheets:
        return []
    chosen = max(sheets, key=lambda title: _recognised(sheets[title], recognises))
    if others := [title for title in sheets if title != chosen]:
        log.warning("Reading the sheet %r of %s, and not %s.", chosen, path, listing(others))
    return sheets[chosen]


def _sheet_rows(sheet: Any, path: Path) -> list[Row]:
    def text(value: Any) -> str:
        return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)

    sheet.reset_dimensions()  # Some programs state a wrong size.
    rows, cells = [], 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (cells := cells + len(values) + 4) > limits.FILE_BYTES // 4:  # Far-flung cells take no room in the file.
            raise text_files.too_large(path)
        rows += [(line, list(map(text, values)))] if values else []
    return _tidied(rows)


def text_rows(text: str, path: Path, recognises: Recognises) -> list[Row]:
    """The separator is the one that gives the most cells that the caller `recognises`, and then splits most rows."""
    if "\0" in text:
        raise MucilError(f"{path} is neither text nor an xlsx workbook. Check the path, or save it as CSV.")
    text = text.lstrip("\ufeff")

    def merit(separator: str) -> tuple[int, int, bool, int]:
        try:
            rows = _tidied(itertools.islice(_split(text, separator, path), _SAMPLED_ROWS))
        except MucilError:
            return -1, 0, False, 0
        split = sum(len(row.cells) > 1 for row in rows)
        return _recognised(rows, recognises), split, separator == "\t", -sum(len(row.cells[0]) for row in rows)

    stated = re.match(r'"?sep=(.)"?\s*$', text[:12].splitlines()[0] if text else "", re.IGNORECASE)  # Excel's hint.
    used = [separator for separator in _SEPARATORS if separator in text[:100_000]] or [","]
    rows = list(_split(text, stated[1] if stated else max(used, key=merit), path))
    if rows[-1][1] != [_END]:
        raise MucilError(f"In {path}, line {rows[-1][0]}, a quotation mark is never closed. Close it, or remove it.")
    return _tidied(rows[1 if stated else 0 : -1])


def _split(text: str, separator: str, path: Path) -> Iterable[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(f"{text}\n{_END}", None), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise MucilError(f"In {path}, line {line}: {error}. Is a quotation mark left open?") from error


def _tidied(rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    """Without blank rows, and without blank columns at the left."""
    kept = []
    for line, raw in rows:
        cells = [_unescaped(cell.strip().strip("\ufeff\u200b\x1a")) for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        kept += [Row(line, cells)] if cells else []
    margin = min((next(column for column, cell in enumerate(row.cells) if cell) for row in kept), default=0)
    return [Row(row.line, row.cells[margin:]) for row in kept] if margin else kept


def _recognised(rows: Sequence[Row], recognises: Recognises) -> int:
    return sum(recognises(cell) for row in rows[:_SAMPLED_ROWS] for cell in row.cells[:_SAMPLED_ROWS] if cell)


def read_rows(path: Path, recognises: Recognises, limit: int = 0) -> list[Row]:
    data = text_files.read_bytes(path, limit)
    if is_workbook(data):
        return workbook_rows(data, path, recognises)
    return text_rows(text_files.decode(data, path), path, recognises)


def heading(cell: str) -> str:
    """A column's heading for looking up: `Class_Name (s)` is `class name`."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"\(.*\)", "", cell[:100]).casefold()))


def escaped(text: str) -> str:
    """For a CSV cell, so that a spreadsheet does not take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


CLASS_HEADINGS = frozenset(
    f"{word}{end}"
    for word in ("class", "classes", "label", "labels", "category", "categories", "species", "folder")
    for end in ("", " name", "name", " names", " label")
) | {"name"}
