"""Finding labels of single photos in a table: long, with a row for each label, or wide, with a row for each photo."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from mucil_jax.concepts.parsing import Parsed
from mucil_jax.errors import InputError, listing
from mucil_jax.files import headings, list_cells, marks, names
from mucil_jax.files.image_formats import has_image_suffix
from mucil_jax.files.photo_tables import PhotoTable, photo_table
from mucil_jax.files.tables import Row
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

_UNKNOWN = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown", "unsure", "not visible"})
_MINUS_ONE = ("-1", "-1.0")
_PRESENCE = headings.Headings(frozenset({"present", "is present", "presence", "value", "answer", "seen", "visible"}))
ABSENCE = headings.Headings(frozenset({"absent", "is absent", "absence", "missing", "not present", "not seen"}))
# These are marks only in a column of answers. Elsewhere they may be a concept's values.
_ANSWERS = {
    **dict.fromkeys(("positive", "pos", "seen", "visible"), True),
    **dict.fromkeys(("negative", "neg", "not seen", "not present", "missing"), False),
}
_MOST_WORDS = 50  # A column with more different values is free text.


class Label(NamedTuple):
    """One label as a file writes it, with the row that names its photo."""

    row: Row
    concept: str
    is_present: bool


def is_expected(cell: str) -> bool:
    """Tells whether a cell is a heading or a mark, which shows that the table was split at the right separator."""
    is_heading = any(kind.matches(cell) for kind in (headings.PATH, headings.CONCEPT, _PRESENCE))
    return is_heading or marks.meaning(cell) is not None


def says_presence(heading: str) -> bool:
    """Tells whether a column says that each row's concept is there, or that it is not."""
    return _PRESENCE.matches(heading) or ABSENCE.matches(heading)


def too_many_labels(source: object) -> InputError:
    """Makes the error for too many labels of single photos."""
    return InputError(
        f"{source} has more than the limit of {limits.CONCEPTS:,} concepts or {limits.PHOTO_LABELS:,} labels. "
        "Use fewer."
    )


def table_of(file: Parsed, columns: str = "path, concept and present; or path, and then a concept each") -> PhotoTable:
    """Reads a table of photos to its end, or until it is past a limit. `columns` says which it should have."""
    top = photo_table(file.head, file.path)
    if top is None:
        if file.head and headings.PATH.columns(file.head[-1]):
            raise InputError(f"{file.path} has headings, and no rows below them. Add the rows.")
        raise InputError(f"Cannot tell which column of {file.path} holds the photos. Head the columns {columns}.")
    concept_columns = headings.CONCEPT.columns(top.header)
    width = sum(not _is_bookkeeping(top.header.at(column)) for column in top.other_columns)
    concepts = {row.at(column) for row in top.body for column in concept_columns}
    rows = list(file.head)
    for count, row in enumerate(file.rest, len(top.body) + 1):
        rows.append(row)
        concepts.update(map(row.at, concept_columns))
        if len(concepts) > limits.CONCEPTS or (count * width > limits.PHOTO_LABELS and not concept_columns):
            raise too_many_labels(file.path)
    return photo_table(rows, file.path) or top


def labels(table: PhotoTable) -> Iterable[Label]:
    """Reads the labels from a table in any of the layouts: long, lists or wide."""
    header = table.header
    body = table.body
    others = table.other_columns
    if not header.cells:
        if not 0 < len(others) <= 2 or not _holds_words(body, others[0]):
            raise InputError(
                f"In {table.path}, line {body[0].line} has no headings above it, and is not a path, a concept, and "
                "yes or no. Add a first row that names the columns."
            )
        return _long_labels(table, others[:1], others[1:])
    telling = [column for column in others if not _is_bookkeeping(header.at(column))]
    presence_columns = [column for column in others if says_presence(header.at(column))]
    headed = headings.CONCEPT.columns(header)
    concept_columns = [column for column in headed if _holds_words(body, column)]
    if not headed and telling == presence_columns and any(_holds_words(body, it) for it in telling):
        return _listed_labels(table, telling)
    if not headed and len(presence_columns) == 1 and _PRESENCE.columns(header):  # path, anything, present
        beside = [it for it in telling if it not in presence_columns] or headings.LABEL.columns(header)
        concept_columns = [it for it in beside if len(beside) == 1 and _holds_words(body, it)]
    candidates = [column for column in telling if column not in concept_columns and _filled(body, column)]
    if not concept_columns:
        is_long = len(headed) == 1 and (_PRESENCE.columns(header) or not _filled(body, headed[0]))
        if is_long or all(_PRESENCE.matches(header.at(column)) for column in candidates):
            raise _no_concepts(table, headed or telling)
        return _wide_labels(table, candidates)
    named = [it for it in [*telling, *headings.LABEL.columns(header)] if it not in concept_columns]
    marked = presence_columns or [column for column in named if _holds_answers(body, column)]
    if len(marked) > 1:
        raise InputError(
            f"Cannot tell which of the columns {listing([header.at(column) for column in marked])} in {table.path} "
            "says whether the concept is there. Head that one, and no other, present."
        )
    return _long_labels(table, concept_columns, marked)


def _no_concepts(table: PhotoTable, columns: Sequence[int]) -> InputError:
    """Makes the error for a table that names no concept, where these columns should have."""
    if empty := [table.header.at(column) for column in columns if not _filled(table.body, column)]:
        return InputError(f"{table.path} labels no photo: the column {listing(empty)} is empty. Fill it in.")
    return InputError(
        f"{table.path} labels no photo: none of its columns {listing(table.header.cells)} names a concept in words. "
        "Write rows of path, concept, and yes or no; or add a column for each concept."
    )


def _is_bookkeeping(heading: str) -> bool:
    """Tells whether a heading is of a column that says which photo a row is, and not what the photo shows."""
    kinds = (headings.LABEL, headings.GROUP, headings.TEXT)
    return headings.is_bookkeeping(heading) or any(kind.matches(heading) for kind in kinds)


def _is_unknown(cell: str) -> bool:
    return marks.normalised(cell) in _UNKNOWN


def _filled(body: Sequence[Row], column: int) -> list[str]:
    return [row.at(column) for row in body if not _is_unknown(row.at(column))]


def _holds_words(body: Sequence[Row], column: int) -> bool:
    """Tells whether a column holds words, and not marks or numbers. Beside `m`, an `f` is a word too."""
    cells = _filled(body, column)
    if all(len(cell) == 1 and cell.isalpha() for cell in cells):
        return any(marks.meaning(cell) is None for cell in cells)
    return not marks.are_mostly_values(cells)


def _meaning(cell: str) -> bool | None:
    return _ANSWERS.get(marks.normalised(cell), marks.meaning(cell))


def _holds_answers(body: Sequence[Row], column: int) -> bool:
    """Tells whether most of a column's cells say yes or no, or all say that they do not know."""
    cells = _filled(body, column)
    answers = sum(_meaning(cell) is not None or cell in _MINUS_ONE for cell in cells)
    return 2 * answers >= len(cells) and any(row.at(column) for row in body)


def _mark_reader(table: PhotoTable, columns: Sequence[int]) -> Callable[[Row, int], bool]:
    """Reads the marks in some columns. -1 is no, unless they have 0 too: data sets disagree on which is unknown."""
    has_zero = any(marks.normalised(row.at(column)) == "0" for column in columns for row in table.body)

    def meaning(cell: str) -> bool | None:
        return False if cell in _MINUS_ONE and not has_zero else _meaning(cell)

    return marks.reader(table.body, set(columns), table.path, meaning, "Use 1 and 0, and ? for unknown.")


def _long_labels(table: PhotoTable, concept_columns: Sequence[int], presence: Sequence[int]) -> Iterator[Label]:
    """Reads rows of a photo and a concept. `presence` lists the column of marks, if there is one."""
    is_yes = _mark_reader(table, presence)
    is_absence = any(ABSENCE.matches(table.header.at(column)) for column in presence)
    for row in table.body:
        # Under a heading, a blank is a question left open.
        has_mark = bool(presence and (table.header.cells or row.at(presence[0])))
        if not (has_mark and _is_unknown(row.at(presence[0]))):
            is_present = not has_mark or is_yes(row, presence[0]) != is_absence
            for concept in [row.at(column) for column in concept_columns if row.at(column)] or [""]:
                yield Label(row, concept, is_present)


def _listed_labels(table: PhotoTable, columns: Sequence[int]) -> Iterator[Label]:
    """Reads rows of a photo, the concepts that are present in it, and those that are absent."""
    for row, column in itertools.product(table.body, columns):
        for concept in [] if _is_unknown(row.at(column)) else _words(row.at(column)):
            yield Label(row, concept, not ABSENCE.matches(table.header.at(column)))


def _wide_labels(table: PhotoTable, columns: Sequence[int]) -> Iterator[Label]:
    """Reads rows of a photo and a cell for each concept."""
    header = table.header
    body = table.body
    marked: list[int] = []
    worded = {}
    passed_over: list[int] = []
    for column in columns:
        if not _holds_words(body, column):
            (marked if _holds_answers(body, column) else passed_over).append(column)
            continue
        cells = _filled(body, column)
        counts = collections.Counter(itertools.chain(*map(_words, cells)))
        spellings = {names.loose(word): word for word, _ in reversed(counts.most_common())}
        if len(spellings) > _MOST_WORDS or all(map(has_image_suffix, cells)):
            passed_over.append(column)
        else:
            worded[column] = dict(sorted(spellings.items()))
    if passed_over:
        shown = listing([header.at(column) for column in passed_over])
        log.warning("Passing over the columns %s of %s, which hold numbers or free text.", shown, table.path)
    if len(body) * (len(marked) + sum(map(len, worded.values()))) > limits.PHOTO_LABELS:
        raise too_many_labels(table.path)
    is_yes = _mark_reader(table, marked)
    concepts = {column: header.at(column).replace("_", " ") for column in sorted([*marked, *worded])}
    for row in body:
        for column, concept in concepts.items():
            cell = row.at(column)
            if _is_unknown(cell):
                continue
            if column in worded:
                said = set(map(names.loose, _words(cell)))
                for key, word in worded[column].items():
                    yield Label(row, f"{concept}: {word}", key in said)
            else:
                yield Label(row, concept, is_yes(row, column))


def _words(cell: str) -> list[str]:
    """Splits a cell that gives several values, such as `black; white`."""
    words = list_cells.items(cell)
    return list(filter(None, (names.spaced(word.replace("_", " ")) for word in ([cell] if words is None else words))))
