"""Finding the class in each row of a table of images: in one column of names, or in a column of marks for each."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mucil_jax.errors import InputError, listing
from mucil_jax.files import headings, label_lists, label_studio, list_cells, marks, names, text_files
from mucil_jax.files.layouts.claims import NoLabelsError
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row
from mucil_jax.runtime.progress import log

ROBOFLOW_TABLE = "_classes.csv"
ROBOFLOW_NO_CLASS = "Unlabeled"
HUGGING_FACE_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
UNCLEAR_COLUMNS = (
    "Cannot tell which columns of {} hold the images and their classes. "
    "Head the columns path, label and, if you like, group."
)

_CHOICE = headings.Headings(frozenset({"choice", "choices", "taxonomy"}))
_PLURALS = ("labels", "classes", "categories", "tags")
_CLASS_NUMBERS = ("class id", "label id", "category id", "classid", "labelid", "categoryid")
_LABEL_IN_SOME_FIELDS = headings.Headings(
    frozenset({"breed", "diagnosis", "dx", "classification", "ground truth", *_CLASS_NUMBERS}), vague=_CLASS_NUMBERS
)


class Classes(NamedTuple):
    """How to read a table's classes."""

    columns: Sequence[int]
    of: Callable[[Row], list[str]]  # Lists a row's classes, which may be none or several.
    may_be_blank: bool  # Whether the table's maker writes rows for images that nobody has labelled.
    is_guess: bool = False  # Whether the headings leave it open that these columns hold classes.


def find_classes(table: PhotoTable) -> Classes:
    """Works out where a table has its classes, or raises `NoLabelsError`."""
    header = table.header
    others = table.other_columns
    if not header.cells:
        if not others or len(others) > (2 if table.path_column == 0 else 1):
            raise NoLabelsError(UNCLEAR_COLUMNS.format(table.path))
        return _named(table, others[0])
    if table.path.name == ROBOFLOW_TABLE and _marked_columns(table, others) == others:
        return _marked(table, others)
    is_label_studio = label_studio.is_export(header.cells)
    if is_label_studio:
        others = _without_task_data(table, [it for it in others if header.at(it) not in label_studio.OWN_COLUMNS])
    for kind in (_CHOICE, headings.LABEL) if is_label_studio else (headings.LABEL,):
        if headed := [column for column in kind.columns(header) if column in others]:
            word = headings.normalised(header.at(headed[0]))
            numbered = [it for it in headed if re.fullmatch(rf"{word}[\W_]*\d*", header.at(it).casefold())]
            if len(numbered) > 1:
                return _numbered(table, numbered)
            return _named(table, headed[0], is_guess=word in kind.vague)
    marked = _marked_columns(table, [it for it in others if not headings.SPLIT.matches(header.at(it))])
    unknown = [column for column in others if not _is_no_class(header.at(column))]
    if len(marked) > 1 and set(unknown) <= set(marked):
        return _marked(table, marked)._replace(is_guess=True)
    if headed := [it for kind in (_CHOICE, _LABEL_IN_SOME_FIELDS) for it in kind.columns(header) if it in others]:
        return _named(table, headed[0])
    is_alone = len(others) == 1
    if is_alone and not header.at(others[0]).strip("0123456789"):  # A data frame's columns, never named.
        return _named(table, others[0])
    guesses = unknown or [it for it in others if is_alone and _sorts_photos(table, it)]
    is_open = is_label_studio or is_alone or not headings.GROUP.columns(header)
    if len(guesses) == 1 and is_open and not _holds_captions(table, guesses[0]):
        log.warning("Reading the column %r of %s as the classes.", header.at(guesses[0]), table.path)
        return _named(table, guesses[0], is_guess=True)
    if is_label_studio and not unknown:
        raise NoLabelsError(f"In {table.path}, no task has a chosen class. Label some with Choices, and export again.")
    raise NoLabelsError(
        f"{table.path} has no label column: its columns are {listing([it for it in header.cells if it], 8)}. "
        "Head the column of classes label."
    )


def find_several_classes(table: PhotoTable, known: Collection[str]) -> Classes:
    """The same for a table whose photos may have several classes, or none. `known` are the model's classes.

    A cell that looks like a list is then taken for one. A table of answers has its lists under `labels`.
    """
    header = [cell.casefold() for cell in table.header.cells]
    unknown = [it for it in table.other_columns if not _is_no_class(table.header.at(it))] if header else []
    unknown = [it for it in unknown if not headings.SPLIT.matches(header[it])]
    is_lone_mark = len(unknown) == 1 and not headings.LABEL.matches(header[unknown[0]])
    if "labels" in header and "label" in header:
        classes = _named(table, header.index("labels"))
    elif is_lone_mark and _marked_columns(table, unknown):
        classes = _marked(table, unknown)._replace(is_guess=True)
    else:
        try:
            classes = find_classes(table)
        except NoLabelsError as error:
            raise _not_all_marks(table, unknown) or error from None
    if len(classes.columns) > 1 or (is_lone_mark and _marked_columns(table, unknown)):
        return classes._replace(may_be_blank=True)
    whole = set(map(names.loose, known))
    cells = {row.at(classes.columns[0]) for row in table.body}
    label_lists.refuse_bare_marks([list_cells.bracketed(it) for it in cells if it], str(table.path))
    is_plural = headings.normalised(table.header.at(classes.columns[0])) in _PLURALS
    has_commas = "predicted" not in header and not any(map(list_cells.items, cells))

    def split(row: Row) -> list[str]:
        if names.loose(cell := row.at(classes.columns[0])) in whole:
            return [names.spaced(cell)]
        if is_plural and whole.issuperset(map(names.loose, cell.split())):
            return cell.split()
        return [name for it in classes.of(row) for name in label_lists.in_cell(it, whole, has_commas)]

    return classes._replace(of=split, may_be_blank=True)


def _not_all_marks(table: PhotoTable, columns: Sequence[int]) -> NoLabelsError | None:
    """Returns the error for a table in which only some of the columns that might be classes hold marks."""
    marked = _marked_columns(table, columns)
    others = [it for it in columns if it not in marked]
    cells = ((row, it) for it in others for row in table.body if marks.meaning(row.at(it)) is None)
    if not (marked and (first := next(cells, None))):
        return None
    row, column = first
    return NoLabelsError(
        f"{table.where(row)} {row.at(column)[:30]!r} under {table.header.at(column)!r} is neither yes nor no. Write 1 "
        f"or 0 under each class, and remove any of {listing([table.header.at(it) for it in others])} that is no class."
    )


def _without_task_data(table: PhotoTable, columns: Sequence[int]) -> list[int]:
    """Finds the answer in Label Studio's CSV or JSON-MIN, where a task's own data may have any heading."""
    header = table.header
    unanswered = [row for row in table.body if not row.at(header.cells.index("annotation_id"))]
    if len(unanswered) == len(table.body):  # The full JSON, whose data is set apart.
        return list(columns)
    found = [it for it in columns if not (_is_no_class(header.at(it)) or any(row.at(it) for row in unanswered))]
    found = [it for it in found if _CHOICE.matches(header.at(it))] or found
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which of the columns {listing([header.at(it) for it in found or columns])} in {table.path} "
            "holds the answers, and which came with the tasks. Export the full JSON, or head the answers choice."
        )
    return found


def _is_no_class(heading: str) -> bool:
    kinds = (headings.GROUP, headings.TEXT, headings.CONCEPT, headings.MEASURE)
    return headings.is_bookkeeping(heading) or any(kind.matches(heading) for kind in kinds)


def _sorts_photos(table: PhotoTable, column: int) -> bool:
    """Tells whether a column such as `id` or `author` may hold classes after all, as it may if photos share a value."""
    kinds = (headings.GROUP, headings.SPLIT, headings.TEXT, headings.REMARK, headings.CONCEPT)
    is_other_kind = any(kind.matches(table.header.at(column)) for kind in kinds)
    return not is_other_kind and len({row.at(column) for row in table.body}) < len(table.body)


def _holds_captions(table: PhotoTable, column: int) -> bool:
    """Tells whether each photo has a sentence of its own in a column."""
    sentences = {cell for row in table.body if (cell := row.at(column)).count(" ") > 5 and cell[0] not in "[{"}
    return 2 * len(sentences) > len(table.body)


def _marked_columns(table: PhotoTable, columns: Sequence[int]) -> list[int]:
    """Lists those of the columns that have a heading and hold only marks for yes and no."""

    def holds_marks(column: int) -> bool:
        return all(marks.meaning(cell) is not None for cell in {row.at(column) for row in table.body})

    def is_row_number(column: int) -> bool:
        return column < table.path_column and headings.ROW_NUMBER.matches(table.header.at(column))

    return [it for it in columns if table.header.at(it) and not is_row_number(it) and holds_marks(it)]


def _marked(table: PhotoTable, columns: Sequence[int]) -> Classes:
    """Reads a column of marks for each class."""
    is_yes = marks.reader(table.body, set(columns), table.path)
    name_of = {it: table.header.at(it) for it in columns if table.header.at(it) != ROBOFLOW_NO_CLASS}
    return Classes(columns, lambda row: [name for it, name in name_of.items() if is_yes(row, it)], True)


def _numbered(table: PhotoTable, columns: Sequence[int]) -> Classes:
    """Reads columns such as `label1` and `label2`, which each name a class or else mark one."""
    if _marked_columns(table, columns) == columns:
        return _marked(table, columns)
    each = [_named(table, column) for column in columns]
    return each[0]._replace(columns=columns, of=lambda row: [name for it in each for name in it.of(row)])


def _named(table: PhotoTable, column: int, is_guess: bool = False) -> Classes:
    """Reads one column of names, or of numbers that a Hugging Face data set's card has names for."""
    is_hugging_face = table.path.name in HUGGING_FACE_TABLES
    name_of = _names_on_card(table.path, table.header.at(column)) if is_hugging_face else {}
    paths_in = {cell: _classes_in(cell) for cell in {row.at(column) for row in table.body}}
    if is_hugging_face and paths_in.keys() == {"-1"}:  # A test split whose labels are kept secret.
        name_of["-1"] = ""
    if all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in paths_in):  # A data frame's whole numbers, beside blanks.
        paths_in = {cell: [(cell.removesuffix(".0"),)] for cell in paths_in}
    if "predicted" not in table.header.cells:  # Or else they are a model's own names.
        name_of = dict.fromkeys(names.MISSING, "") | name_of
        paths_in |= joined_names(paths_in, headings.normalised(table.header.at(column)))
    leaves = collections.Counter(path[-1] for path in {it for own in paths_in.values() for it in own or ()})

    def classes(row: Row) -> list[str]:
        found = paths_in[row.at(column)]
        if found is None:
            raise (NoLabelsError if is_guess else InputError)(
                f"In {table.path}, line {row.line}, {row.at(column)[:40]!r} is not a choice of a class. "
                "Export a project that gives each whole image one class."
            )
        written = (path[-1] if leaves[path[-1]] == 1 else " ".join(path) for path in found)
        return [name for name in (names.spaced(name_of.get(it, it)) for it in written) if name]

    return Classes([column], classes, is_hugging_face or label_studio.is_export(table.header.cells), is_guess)


def joined_names(cells: Collection[str], heading: str) -> dict[str, list[tuple[str, ...]]]:
    """Splits the cells that hold several classes, as the column's other cells and its normalised `heading` show.

    Names have spaces and commas too, so those need more evidence than `;` does: `turkey vulture` is one bird.
    """
    plain = {cell: cell.casefold() for cell in cells if not cell.startswith(("[", "{"))}
    alone = set(plain.values())
    parts = {it: re.split(r"\s*[;|,+/&]\s*" if re.search("[;|,+/&]", it) else r"\s+", it) for it in alone}
    parts = {cell: own for cell, own in parts.items() if len({*own} - {""}) > 1}
    orders = collections.Counter(frozenset(own) for own in set(map(tuple, parts.values())))
    uses = collections.Counter(part for cell in alone for part in set(parts.get(cell, [cell])))
    of_classes = {cell for cell, own in parts.items() if alone.issuperset(own)}
    after_class = sum(own[0] in alone for own in parts.values())
    is_plural = heading in _PLURALS

    def is_joined(cell: str) -> bool:
        own = parts[cell]
        is_shared = any(uses[part] > 1 for part in own)
        if orders[frozenset(own)] > 1 and not re.search("[+/]", cell):  # Gleason 3+4 is not 4+3.
            return True
        if re.search(r"[;|]|,(?![\s\d])", cell):
            return is_plural or is_shared
        if re.search("[,+/&]", cell):
            return cell in of_classes or (is_plural and is_shared and "," in cell)
        if cell in of_classes:
            return is_plural or len(of_classes) > 1 or own[0].isdecimal()
        is_listed = heading == "tags" or all(map(str.isdecimal, own))
        return (is_listed and is_shared) or (is_plural and own[0] in alone and after_class > 1)

    joined = set(filter(is_joined, parts))
    if doubtful := sorted(of_classes - joined):
        log.warning("Reading %s as one class, though each of its words is a class too.", listing(doubtful))
    return {cell: [(it,) for it in parts[key]] for cell, key in plain.items() if key in joined}


def _classes_in(cell: str) -> list[tuple[str, ...]] | None:
    """Reads a name, a list of names, or an answer from Label Studio. `[other]` is a name."""
    if not cell.startswith(("[", "{")):
        return [(cell,)]
    with contextlib.suppress(ValueError, RecursionError):
        return label_studio.chosen(json.loads(cell))
    return [(name,) for name in (cell[1:2] == "'" and list_cells.bracketed(cell)) or [cell]]


def _names_on_card(table: Path, heading: str) -> dict[str, str]:
    """Reads the names of a numbered column from the top of the README.md above a table. -1 stands for no label."""
    for card in (folder / "README.md" for folder in table.absolute().parents[:3]):
        # Whatever else a README holds, it then has no names.
        with contextlib.suppress(InputError, yaml.YAMLError, LookupError, TypeError, AttributeError, StopIteration):
            info: Any = yaml.load(text_files.read_text(card).split("---")[1], yaml.BaseLoader)["dataset_info"]
            features = (info[0] if isinstance(info, list) else info)["features"]
            found = next(it for it in features if it["name"] == heading)["dtype"]["class_label"]["names"]
            pairs = enumerate(found) if isinstance(found, list) else found.items()
            return {"-1": ""} | {str(number): str(name) for number, name in pairs}
    return {}
