"""The readers of tables of classes: lists of concepts or a matrix of marks, with the classes down or across."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from mucil_jax.concepts import cell_lists, flat_lists, from_photos, label_tables
from mucil_jax.concepts.lists import Entry, gathered
from mucil_jax.concepts.parsing import Parsed
from mucil_jax.errors import InputError, listing
from mucil_jax.files import headings, marks
from mucil_jax.files.tables import CellTest, Row
from mucil_jax.runtime.progress import log

_MOST_TITLES = 10
_CHECKED_COLUMNS = 50
# What people, spreadsheets, R and pandas write where there is no concept.
_BLANKS = frozenset({"", "-", "\u2013", "\u2014", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "None"})


def is_heading(cell: str) -> bool:
    """Tells whether a cell heads a column of classes or of concepts."""
    return headings.CLASS.matches(cell) or headings.CONCEPT.matches(cell)


def recognises(layout: str, file: Parsed) -> bool:
    """Tells whether a table of classes is in a layout: by its corner, or else by where more of the classes lie."""
    has_columns = any(len(row.cells) > 1 for row in file.head)
    if not has_columns or flat_lists.is_flat(file) or not from_photos.may_be_classes(file):
        return False
    rows = _below_titles(file)
    name_column = _name_column(rows, file.is_class)
    down = sum(map(file.is_class, {row.at(name_column) for row in rows}))
    across = sum(map(file.is_class, set(rows[0].cells)))
    if not _is_matrix(rows, file.is_class):
        # A first row with one class in it starts like any other.
        return {"rows": across <= max(down, 1), "columns": across >= max(down, 2)}.get(layout, False)
    if is_heading(corner := rows[0].at(name_column)):
        return layout == ("matrix" if headings.CLASS.matches(corner) else "matrix-columns")
    return {"matrix": across <= down, "matrix-columns": across >= max(down, 1)}.get(layout, False)


def _is_matrix(rows: Sequence[Row], is_class: CellTest) -> bool:
    """Tells whether most cells are marks, below the first row and apart from the names and notes."""
    header, *body = rows
    name_column = _name_column(rows, is_class)
    columns = set(headings.CONCEPT.columns(header)) - {name_column} or _mark_columns(header, body, name_column)
    return _are_marks(body, {it for it in columns if not _is_aside(header.at(it))} or columns)


def _are_marks(rows: Sequence[Row], columns: Container[int]) -> bool:
    cells = (cell for row in rows for column, cell in enumerate(row.cells) if column in columns)
    return marks.are_mostly_values(cell for cell in cells if cell not in _BLANKS)


def _name_column(rows: Sequence[Row], is_class: CellTest) -> int:
    """Finds the column of names: the one that is headed so; or else the first, unless that numbers the rows."""
    first, *rest = rows

    def fit(column: int) -> tuple[int, bool]:
        """Counts a column's wanted classes, and tells whether it has any words."""
        cells = {row.at(column) for row in rest}
        return sum(map(is_class, cells)), not all(map(str.isdecimal, cells))

    headed = headings.CLASS.columns(first)
    if len(headed) > 1 or (headed and (fit(headed[0]) >= fit(0) or is_heading(first.at(0)))):
        return max(headed, key=fit)
    if not headed and is_class(first.at(0)) and (concepts := headings.CONCEPT.columns(first)) and _are_marks(rest, [0]):
        return concepts[0]
    return int(bool(rest) and not any(fit(0)) and not marks.are_mostly_values(row.at(1) for row in rest))


def _below_titles(file: Parsed) -> Sequence[Row]:
    """Drops the titles and comments above a table. It starts at its headings, above its marks, or at its first list."""
    for position, row in enumerate(file.head[:_MOST_TITLES]):
        if classes := sum(map(file.is_class, set(row.cells))):
            if classes > 1 and not any(any(map(file.is_class, it.cells)) for it in file.head[position + 1 :]):
                return file.head[position:]
            break
        if len(row.cells) > 1 and (headings.CLASS.columns(row) or headings.CONCEPT.matches(row.at(0))):
            return file.head[position:]
    is_data = [file.is_class(it.at(0)) or (len(it.cells) > 1 and not re.match("#.", it.at(0))) for it in file.head]
    rows = file.head[is_data.index(True) if any(is_data) else 0 :]
    # A matrix's headings are the row with the most words above its first yes.
    first_yes = next((at for at, row in enumerate(rows) if at and any(map(marks.meaning, row.cells[1:]))), 1)
    words = [sum(marks.meaning(it) is None for it in row.cells[1:]) for row in rows[: min(first_yes, _MOST_TITLES)]]
    start = max(reversed(range(len(words))), key=words.__getitem__)
    has_classes_above = any(file.is_class(row.at(0)) for row in rows[:start])
    return rows[start:] if not has_classes_above and _is_matrix(rows[start:], file.is_class) else rows


def _rows_below(header: Row, rows: Iterable[Row], file: Parsed) -> Iterator[Row]:
    """Yields these first rows and all the others, without the headings, which joining tables may have repeated."""
    return (row for row in itertools.chain(rows, file.rest) if row.cells != header.cells)


def _is_aside(heading: str) -> bool:
    """Tells whether a column is one of notes, sources or the like. `1`, `2` and `3` head concepts."""
    return bool(headings.normalised(heading)) and headings.is_bookkeeping(heading)


def rows_entries(file: Parsed) -> Iterator[Entry]:
    """Reads rows of a class and concepts. A row without a class goes on from the one above, as under a merged cell."""
    rows = _below_titles(file)
    name_column = _name_column(rows, file.is_class)
    header = rows[0] if _is_header(rows[0], name_column, file.is_class) else Row(0, [])
    body = [row for row in rows if row.cells != header.cells]
    width = max(len(row.cells) for row in rows)
    columns = _concept_columns(header, name_column, width)
    presence = _presence_column(file, header, body, columns)
    is_yes = marks.reader(body, presence, file.path)
    is_absence = any(label_tables.ABSENCE.matches(header.at(it)) for it in presence)
    is_concept = [it in columns and it not in presence for it in range(width)]
    used = {name_column, *columns, *presence}
    if ignored := [cell for column, cell in enumerate(header.cells) if cell and column not in used]:
        log.warning("Passing over the columns %s of %s.", listing(ignored), file.path)

    def cell_entries() -> Iterator[Entry]:
        name = ""
        for row in _rows_below(header, body, file):
            if not (name := row.at(name_column) or name):
                raise InputError(f"In {file.path}, line {row.line}, there are concepts but no class. Add its name.")
            is_present = not presence or is_yes(row, presence[0]) != is_absence
            cells = [*itertools.compress(row.cells, is_concept), *row.cells[width:]]
            yield name, [cell for cell in cells if cell not in _BLANKS] if is_present else []

    found = gathered(cell_entries(), file.path)
    titles = list(filter(None, itertools.compress(header.cells, is_concept)))
    if found and not any(found.values()):
        cause = f"the column {listing(titles)} is empty" if titles else "no column beside the classes holds any"
        if any(row.at(it) for row in body for it in columns.difference(presence)):
            cause = "no row is marked as present"
        raise InputError(f"Cannot find the concepts in {file.path}: {cause}. Give each class its concepts.")
    heading = "concept" if len(titles) > 1 else headings.normalised("".join(titles))
    return cell_lists.split_lists(found, heading, file.path)


def _is_header(row: Row, name_column: int, is_class: CellTest) -> bool:
    signs = [headings.CLASS.matches(row.at(name_column)), bool(headings.CONCEPT.columns(row))]
    has_heading = any(signs) or any(map(headings.REMARK.matches, row.cells[1:]))
    return all(signs) or (has_heading and not is_class(row.at(name_column)))


def _concept_columns(header: Row, name_column: int, width: int) -> set[int]:
    """Picks the columns that are headed as concepts; or else those after the classes, without notes and the like."""
    headed = set(headings.CONCEPT.columns(header))
    if headed and headings.CLASS.matches(header.at(name_column)):
        return headed | {it for it in range(min(headed), width) if not header.at(it)}
    columns = {it for it in range(name_column + 1, width) if not _is_aside(header.at(it))}
    not_texts = {it for it in columns if not headings.TEXT.matches(header.at(it))}
    return not_texts if any(map(header.at, not_texts)) else columns  # Alone, descriptions are concepts.


def _presence_column(file: Parsed, header: Row, body: Sequence[Row], columns: set[int]) -> list[int]:
    """Lists the column of marks that says whether each row's class has its concept. Marks are never concepts."""
    cells = list(itertools.zip_longest(*(row.cells[:_CHECKED_COLUMNS] for row in body), fillvalue=""))
    valued = [it for it, own in enumerate(cells) if marks.are_mostly_values(set(own) - _BLANKS)]
    marked = [it for it in valued if all(marks.meaning(cell) is not None for cell in cells[it])]
    found = [it for it in valued if label_tables.says_presence(header.at(it))]
    if not found and headings.CONCEPT.columns(header):
        found = [it for it in marked if not (headings.is_bookkeeping(header.at(it)) or is_heading(header.at(it)))]
    elif not header.cells and len(cells) == 3 and 2 in marked and all(cells[2]):  # apple,round,yes
        found = [2]
    stray = [it for it in valued if it in columns and it not in found and sum(map(bool, cells[it])) > 1]
    if unclear := stray or found[1:]:
        raise InputError(
            f"In {file.path}, column {unclear[0] + 1} holds marks or numbers, and not concepts. Head it present if it "
            "says whether each row's concept is there, or notes to pass it over."
        )
    if found:
        log.info("Column %d of %s says which rows count.", found[0] + 1, file.path)
    return found


def columns_entries(file: Parsed) -> Iterator[Entry]:
    """Reads a row of classes, with the concepts of each below it."""
    header, *body = _below_titles(file)
    if _are_marks(body, range(len(header.cells))):
        raise _no_names(file)
    pairs = (pair for row in _rows_below(header, body, file) for pair in zip(header.cells, row.cells, strict=False))
    classes = ((name, "") for name in header.cells if body)
    found = ((name, [] if cell in _BLANKS else [cell]) for name, cell in itertools.chain(classes, pairs) if name)
    return cell_lists.split_lists(gathered(found, file.path), "concept", file.path)


def _no_names(file: Parsed) -> InputError:
    return InputError(f"{file.path} holds marks, and no first column that names their concepts. Add it.")


def _mark_columns(header: Row, body: Sequence[Row], name_column: int) -> set[int]:
    """Picks the columns of a matrix, without those for names, row numbers, totals and remarks."""

    def holds_marks(column: int) -> bool:
        heading = header.at(column)
        is_remark = _is_aside(heading) and not _are_marks(body, [column])
        is_row_number = column < name_column and headings.ROW_NUMBER.matches(heading)
        return not (column == name_column or is_remark or is_row_number or headings.TOTAL.matches(heading))

    return set(filter(holds_marks, range(max(len(row.cells) for row in (header, *body)))))


def matrix_entries(file: Parsed, across: bool = False) -> Iterator[Entry]:
    """Reads a matrix of marks, whose classes run down its side or else `across` its top."""
    header, *body = rows = _below_titles(file)
    if marks.are_mostly_values(header.cells[1:]) and not any(map(file.is_class, header.cells[1:])):
        raise InputError(f"In {file.path}, line {header.line} holds marks. A matrix needs a first row of names.")
    name_column = _name_column(rows, file.is_class)
    width = max(len(row.cells) for row in rows)
    if width == len(header.cells) + 1 and header.at(0) and not is_heading(header.at(0)):  # R leaves out the corner.
        header = Row(header.line, ["", *header.cells])
        name_column = 0
    if across and _are_marks(body, [name_column]):
        raise _no_names(file)
    columns = _mark_columns(header, body, name_column)
    is_yes = marks.reader(body, columns, file.path)
    if across:  # A class without any mark is listed too.
        yield from ((header.at(column), []) for column in sorted(columns) if header.at(column))
    for row in _rows_below(header, body, file):
        if headings.TOTAL.matches(name := row.at(name_column)):
            continue
        marked = [header.at(it) for it in range(len(row.cells)) if (it in columns or it >= width) and is_yes(row, it)]
        if marked and not (name and all(marked)):
            raise InputError(f"In {file.path}, line {row.line}, a mark's row or column has no name. Add it.")
        if across:
            yield from ((class_name, [name]) for class_name in marked)
        elif name:
            yield name, marked
