"""Concept lists in tables: pairs, a class followed by its concepts, or a matrix; with classes down or across."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.console import log
from mucil_jax.data.tables import Recognises, Row, heading
from mucil_jax.errors import MucilError, listing

CLASS_HEADINGS = frozenset(
    f"{word}{end}"
    for word in ("class", "classes", "label", "labels", "category", "categories", "species", "folder")
    for end in ("", " name", "name", " names", " label")
) | {"name"}
_CONCEPT_HEADINGS = frozenset(
    f"{word}{end}"
    for word in ("concept", "attribute", "feature", "trait", "characteristic")
    for end in ("", "s", " name", " list")
)

_TOTALS = frozenset({"total", "totals", "sum"})
_ASIDES = _TOTALS | {f"{word}{end}" for word in ("note", "comment", "remark") for end in ("", "s")}
_NUMBERINGS = frozenset({"", "id", "class id", "no", "nr", "number", "index", "unnamed"})

_TICKS = frozenset("\u2713\u2714\u2705\u2611\u221a")
_CROSSES = frozenset("x\u00d7\u2715\u2717\u2718")
_YES = _TICKS | {*"1yt*+\u2022\u25cf", "yes", "true", "present", "ja", "oui", "si", "wahr", "vrai", "verdadero"}
_NO = {*"0nf-.\u2013\u2014\u274c\u2610", "", "no", "false", "absent", "nein", "non", "falsch", "faux", "falso"}


class Entry(NamedTuple):
    """Some of a class's concepts, as they stand in a file. A class may have many entries."""

    line: int
    name: str
    concepts: Sequence[str]


def is_heading(cell: str) -> bool:
    return heading(cell) in CLASS_HEADINGS | _CONCEPT_HEADINGS


@functools.lru_cache(maxsize=256)
def _plain_mark(cell: str) -> str:
    plain = unicodedata.normalize("NFKC", cell).casefold().removesuffix("\ufe0f")
    return re.sub(r"^([01])([.,]0*)?(e[+-]?0+)?$", r"\1", plain)


def _mark(cell: str) -> bool | None:
    plain = _plain_mark(cell)
    return True if plain in _YES or plain in _CROSSES else False if plain in _NO else None


def _is_value(cell: str) -> bool:
    """Whether it belongs in the body of a matrix, and could hardly be a name."""
    return _mark(cell) is not None or bool(re.fullmatch(r"[-+]?[\d.,]+ ?%?", cell))


def entries(rows: Sequence[Row], path: Path, is_class: Recognises) -> list[Entry]:
    """`is_class` knows the classes that are wanted, if any, which settles where they are in the table."""
    rows = _without_titles(rows, is_class)
    if not rows:
        return []
    headings = [heading(cell) for cell in rows[0].cells]
    concept_columns = [column for column, word in enumerate(headings) if word in _CONCEPT_HEADINGS]
    class_columns = [column for column, word in enumerate(headings) if word in CLASS_HEADINGS]
    if class_columns and concept_columns:
        name_column = max(class_columns, key=lambda column: _fit(rows, column, is_class))
        return _split_lists(list(_under_headings(rows, name_column, concept_columns, path)), path)
    body = [cell for row in rows[1:] for cell in row.cells[1:] if cell]
    name_column = max([*class_columns, *range(min(len(headings), 3))], key=lambda column: _fit(rows, column, is_class))
    is_across = sum(map(is_class, rows[0].cells)) > sum(map(is_class, {row.at(name_column) for row in rows}))
    name_column = 0 if is_across else name_column
    if body and 2 * sum(map(_is_value, body)) > len(body):
        return list(_matrix(rows, name_column, is_across or concept_columns == [0], path))
    if is_across:
        return [Entry(row.line, name, [row.at(i)]) for i, name in enumerate(rows[0].cells) if name for row in rows[1:]]
    has_header = (class_columns or concept_columns) and not is_class(rows[0].at(name_column))
    return _split_lists(list(_lists(rows[1:] if has_header else rows, name_column, path)), path)


def _fit(rows: Sequence[Row], column: int, is_class: Recognises) -> tuple[int, bool]:
    """How much a column looks like the classes': wanted names, or else anything but row numbers."""
    cells = [row.at(column) for row in rows]
    return sum(map(is_class, cells)), not all(cell.isdecimal() for cell in cells[1:])


def _without_titles(rows: Sequence[Row], is_class: Recognises) -> Sequence[Row]:
    for start, row in enumerate(rows[:10]):
        words = set(map(heading, row.cells))
        if any(map(is_class, row.cells)):
            break
        if len(row.cells) > 1 and (words & CLASS_HEADINGS or heading(row.cells[0]) in _CONCEPT_HEADINGS):
            return rows[start:]
    for start, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        heads_one_concept = len(row.cells) == 2 and not row.cells[0]
        if (len(filled) > 1 and not filled[0].startswith("#")) or is_class(filled[0]) or heads_one_concept:
            return rows[start:]
    return rows


def _named(rows: Sequence[Row], column: int, path: Path) -> Iterator[tuple[Row, str]]:
    """A row without a class goes on from the one above, as under a merged cell."""
    name = ""
    for row in rows:
        if not (name := row.at(column) or name):
            raise MucilError(f"In {path}, line {row.line}, there are concepts but no class. Add its name.")
        yield row, name


def _lists(rows: Sequence[Row], name_column: int, path: Path) -> Iterator[Entry]:
    for row, name in _named(rows, name_column, path):
        after, before = row.cells[name_column + 1 :], row.cells[:name_column]
        yield Entry(row.line, name, [*(cell for cell in before if not cell.isdecimal()), *after])


def _under_headings(rows: Sequence[Row], name_column: int, columns: Sequence[int], path: Path) -> Iterator[Entry]:
    header, body = rows[0], [row for row in rows[1:] if row.cells != rows[0].cells]
    others = [i for i, cell in enumerate(header.cells) if cell and i != name_column and i not in columns]
    flags = [i for i in others if all(_mark(row.at(i)) is not None for row in body) and any(row.at(i) for row in body)]
    # A column of marks says whether the class has that row's concept, but only if its heading says so too.
    present = next((i for i in flags if heading(header.at(i)) in ("present", "has", "value", "active")), None)
    if ignored := [header.at(column) for column in others if column != present]:
        log.warning("Passing over the columns %s of %s.", listing(ignored), path)
    for row, name in _named(body, name_column, path):
        unheaded = [cell for i, cell in enumerate(row.cells) if i > columns[0] and not header.at(i)]
        has = present is None or _mark(row.at(present))
        yield Entry(row.line, name, [*map(row.at, columns), *unheaded] if has else [])


def _split_lists(found: list[Entry], path: Path) -> list[Entry]:
    """Where each class has just one cell, and most such cells hold a separator, they are lists."""
    cells = [[cell for cell in entry.concepts if cell] for entry in found]
    if len({entry.name for entry in found}) < len(found) or any(len(row) > 1 for row in cells):
        return found
    filled = [row[0] for row in cells if row]
    for separator in "\n;|,":
        if 2 * sum(separator in cell for cell in filled) > len(filled):
            log.info("Reading the cells of %s as lists with %r between concepts.", path, separator)
            return [entry._replace(concepts="".join(entry.concepts).split(separator)) for entry in found]
    return found


def _matrix(rows: Sequence[Row], name_column: int, is_across: bool, path: Path) -> Iterator[Entry]:
    header, *body = rows
    if header.at(0) and max(len(row.cells) for row in body) == len(header.cells) + 1 and not is_heading(header.at(0)):
        header, name_column = Row(header.line, ["", *header.cells]), 0  # R leaves out the corner.
    if len(header.cells) > 2 and all(cell and _mark(cell) is not None for cell in header.cells[1:]):
        raise MucilError(f"In {path}, line {header.line} holds marks. A matrix needs a first row of names: add one.")
    columns = [
        column
        for column in range(max(len(row.cells) for row in rows))
        if column != name_column
        and heading(header.at(column)) not in _ASIDES
        and not (column < name_column and heading(header.at(column)) in _NUMBERINGS)
    ]
    marks = {_plain_mark(row.at(column)) for row in body for column in columns}
    crosses_mean_no = bool(marks & _TICKS)
    if crosses_mean_no and marks & _CROSSES:
        log.warning("%s has both ticks and crosses. Reading a cross as no.", path)
    for row in body:
        name, marked = row.at(name_column), []
        if row.cells == header.cells or heading(name) in _TOTALS:
            continue
        for column in columns:
            cell, where = row.at(column), f"In {path}, line {row.line}, column {column + 1}"
            if (mark := _mark(cell)) is None:
                raise MucilError(f"{where}, {cell!r} is neither yes nor no. Use 1 and 0, or x and a blank.")
            if mark and not (header.at(column) and name):
                raise MucilError(f"{where}, there is a mark whose row or column has no name. Add it.")
            marked += [header.at(column)] if mark and not (crosses_mean_no and _plain_mark(cell) in _CROSSES) else []
        if is_across:
            yield from (Entry(row.line, owner, [name]) for owner in marked)
        elif name:
            yield Entry(row.line, name, marked)
    yield from (Entry(header.line, header.at(column), []) for column in columns if is_across and header.at(column))
