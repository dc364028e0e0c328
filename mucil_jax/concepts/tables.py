"""Concept lists in tables: pairs, a class followed by its concepts, or a matrix; with classes down or across."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import MucilError, listing
from mucil_jax.files.tables import CLASS_HEADINGS, Recognises, Row, heading
from mucil_jax.runtime.progress import log

_CONCEPT_HEADINGS = frozenset(
    f"{word}{end}"
    for word in ("concept", "attribute", "feature", "trait", "characteristic")
    for end in ("", "s", " name", " list")
)

_TITLE_ROWS = 10
_SAMPLED_ROWS = 200
_TOTALS = frozenset({"total", "totals", "sum"})
_REMARKS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_NUMBERINGS = frozenset({"", "id", "class id", "no", "nr", "number", "index", "unnamed"})

_YES = {
    *"1ytv*+\u2022\u25cf\u2713\u2714\u2705\u2611\u221a",
    "yes",
    "true",
    "present",
    "ja",
    "oui",
    "si",
    "wahr",
    "vrai",
}
_NO = {*"0nf-.\u2013\u2014\u274c\u2610", "", "no", "false", "absent", "nein", "non", "falsch", "faux", "falso"}
# Alone, these mean yes. Beside a mark that surely does, they mean no.
_CROSSES = frozenset("x\u00d7\u2715\u2717\u2718")
_CIRCLES = frozenset("o\u25cb\u25ef")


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
    return True if plain in _YES or plain in _CROSSES or plain in _CIRCLES else False if plain in _NO else None


def _is_value(cell: str) -> bool:
    """Whether it belongs in the body of a matrix, and could hardly be a name."""
    return _mark(cell) is not None or bool(re.fullmatch(r"[-+]?[\d.,]+ ?%?|\W", cell))


def _are_values(cells: Iterable[str]) -> bool:
    verdicts = [_is_value(cell) for cell in cells if cell]
    return 2 * sum(verdicts) > len(verdicts)


def entries(rows: Sequence[Row], path: Path, is_class: Recognises) -> list[Entry]:
    """`is_class` knows the classes that are wanted, if any, which settles where they are in the table."""
    if matrix := _matrix_rows(rows, path):
        return list(_matrix(matrix, is_class, path))
    found = _listed(_without_titles(rows, is_class), path, is_class) if rows else []
    concepts = [concept for entry in found[:_SAMPLED_ROWS] for concept in entry.concepts]
    if found and (_are_values(concepts) or not any(any(entry.concepts) for entry in found)):
        raise MucilError(
            f"Cannot find the concepts in {path}, from line {found[0].line} on. Write a class and its concepts on "
            "each line, with commas between; or a matrix with names in its first row and column."
        )
    return found


def _listed(rows: Sequence[Row], path: Path, is_class: Recognises) -> list[Entry]:
    headings, name_column = [heading(cell) for cell in rows[0].cells], _name_column(rows, is_class)
    concept_columns = [column for column, word in enumerate(headings) if word in _CONCEPT_HEADINGS]
    is_headed = headings[name_column:][:1] and headings[name_column] in CLASS_HEADINGS
    if is_headed and concept_columns:
        return _split_lists(list(_under_headings(rows, name_column, concept_columns, path)), path)
    if _wanted(rows[0].cells, is_class) > max(_wanted((row.at(name_column) for row in rows), is_class), 1):
        return [Entry(row.line, name, [row.at(i)]) for i, name in enumerate(rows[0].cells) if name for row in rows[1:]]
    body = rows[1:] if (is_headed or concept_columns) and not is_class(rows[0].at(name_column)) else rows
    if body and all(len(row.cells) == 3 and _plain_mark(row.cells[2]) in ("0", "1") for row in body):
        return [
            Entry(row.line, name, row.cells[1:2] if _mark(row.cells[2]) else []) for row, name in _named(body, 0, path)
        ]
    named = _named(body, name_column, path)
    return _split_lists([Entry(row.line, name, row.cells[name_column + 1 :]) for row, name in named], path)


def _wanted(cells: Iterable[str], is_class: Recognises) -> int:
    return sum(map(is_class, set(cells)))


def _name_column(rows: Sequence[Row], is_class: Recognises) -> int:
    """The one that is headed so; or else the first, unless that only numbers the rows."""

    def merit(column: int) -> tuple[int, bool]:
        cells = [row.at(column) for row in rows[1:]]
        return _wanted(cells, is_class), not all(cell.isdecimal() for cell in cells)

    headed = [column for column, cell in enumerate(rows[0].cells) if heading(cell) in CLASS_HEADINGS]
    if len(headed) > 1 or (headed and (merit(headed[0]) >= merit(0) or is_heading(rows[0].at(0)))):
        return max(headed, key=merit)
    has_names_next = not _are_values(row.at(1) for row in rows[1:])
    return int(merit(0) == (0, False) and len(rows) > 1 and has_names_next)


def _without_titles(rows: Sequence[Row], is_class: Recognises) -> Sequence[Row]:
    for start, row in enumerate(rows[:_TITLE_ROWS]):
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


def _under_headings(rows: Sequence[Row], name_column: int, columns: Sequence[int], path: Path) -> Iterator[Entry]:
    header, body = rows[0], [row for row in rows[1:] if row.cells != rows[0].cells]
    others = [i for i, cell in enumerate(header.cells) if cell and i != name_column and i not in columns]
    flags = [i for i in others if all(_mark(row.at(i)) is not None for row in body) and any(row.at(i) for row in body)]
    present = flags[0] if len(flags) == 1 and heading(header.at(flags[0])) not in _NUMBERINGS else None
    if present is not None:
        log.info("Reading only the rows of %s where %r says yes.", path, header.at(present))
    if ignored := [header.at(column) for column in others if column != present]:
        log.warning("Passing over the columns %s of %s.", listing(ignored), path)
    for row, name in _named(body, name_column, path):
        unheaded = [cell for i, cell in enumerate(row.cells) if i > columns[0] and not header.at(i)]
        has = present is None or _mark(row.at(present))
        yield Entry(row.line, name, [*map(row.at, columns), *unheaded] if has else [])


def _split_lists(found: list[Entry], path: Path) -> list[Entry]:
    """Where each class has just one cell, the cells may be lists. A comma counts only if half of them hold one."""
    cells = [[cell for cell in entry.concepts if cell] for entry in found]
    filled = [cell for row in cells for cell in row]
    if len({entry.name for entry in found}) == len(found) and all(len(row) <= 1 for row in cells):
        for separator in "\n;|,":
            count = sum(separator in cell for cell in filled)
            if count and (separator != "," or 2 * count >= len(filled)):
                log.info("Reading the cells of %s as lists with %r between concepts.", path, separator)
                return [entry._replace(concepts="".join(entry.concepts).split(separator)) for entry in found]
    if doubtful := [cell for cell in filled if ";" in cell or "\n" in cell]:
        log.warning("Reading each of %s in %s as one concept. Give each concept a cell.", listing(doubtful, 2), path)
    return found


def _matrix_rows(rows: Sequence[Row], path: Path) -> Sequence[Row]:
    """If most of the table is marks: its rows from the names above those on. Otherwise none."""
    wide = [(position, _are_values(row.cells[1:])) for position, row in enumerate(rows) if len(row.cells) > 1]
    starts = (start for (start, above), (_, below) in itertools.pairwise(wide[:_SAMPLED_ROWS]) if below and not above)
    start = next(starts, None)
    if not _are_values(
        cell for row in rows[0 if start is None else start + 1 :][:_SAMPLED_ROWS] for cell in row.cells[1:]
    ):
        return []
    if start is None:
        raise MucilError(f"In {path}, line {rows[wide[0][0]].line} holds marks. A matrix needs a first row of names.")
    return rows[start:] if start < _TITLE_ROWS else []


def _marks_for_no(marks: set[str], path: Path) -> frozenset[str]:
    """The crosses or circles among `marks` that mean no."""
    crosses, circles, sure = marks & _CROSSES, marks & _CIRCLES, marks & _YES
    if crosses and (circles or sure == {"1"}):
        both = listing([min(crosses), min(circles or sure)])
        raise MucilError(f"{path} has the marks {both}, and either could mean yes. Use 1 and 0, or x and a blank.")
    if sure and (crosses or circles):
        log.warning("Reading %s in %s as no, and %s as yes.", listing([*crosses, *circles]), path, listing([*sure]))
    return _CROSSES | _CIRCLES if sure else frozenset()


def _matrix(rows: Sequence[Row], is_class: Recognises, path: Path) -> Iterator[Entry]:
    (header, *body), name_column = rows, _name_column(rows, is_class)
    if header.at(0) and max(len(row.cells) for row in body) == len(header.cells) + 1 and not is_heading(header.at(0)):
        header, name_column = Row(header.line, ["", *header.cells]), 0  # R leaves out the corner.
    corner, down = heading(header.at(name_column)), _wanted((row.at(name_column) for row in body), is_class)
    is_across = corner in _CONCEPT_HEADINGS or (corner not in CLASS_HEADINGS and _wanted(header.cells, is_class) > down)

    def is_aside(column: int) -> bool:
        word = heading(header.at(column))
        is_prose = word in _REMARKS and not _are_values(row.at(column) for row in body)
        return is_prose or word in _TOTALS or (column < name_column and word in _NUMBERINGS)

    columns = [i for i in range(max(len(row.cells) for row in rows)) if i != name_column and not is_aside(i)]
    for_no = _marks_for_no({_plain_mark(row.at(column)) for row in body for column in columns}, path)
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
            marked += [header.at(column)] if mark and _plain_mark(cell) not in for_no else []
        if is_across:
            yield from (Entry(row.line, owner, [name]) for owner in marked)
        elif name:
            yield Entry(row.line, name, marked)
    yield from (Entry(header.line, header.at(column), []) for column in columns if is_across and header.at(column))
