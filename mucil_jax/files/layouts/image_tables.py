"""The readers of tables with a photo and its class in each row: `table`, and those that a known tool has written."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, headings, label_studio, names, photo_tables, splits
from mucil_jax.files.layouts import box_columns, class_columns, guesses
from mucil_jax.files.layouts.claims import Claim, Given, Labelled, NoLabelsError, NoPhotosError
from mucil_jax.files.locating import is_address, looks_like_photo
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row
from mucil_jax.files.text_files import first_bytes
from mucil_jax.runtime.progress import log

_NEXT_COLUMNS = ("path", "reason")  # What `mucil next` prints, for a person to add labels to.
_MAKERS_NAME = re.compile(r"(?i)label|annot|^(observations|project-|_classes|metadata\.(csv|jsonl|parquet))")
_ONLY_LABELS = re.compile(r"(train|test|val|valid)?[_-]?(labels?|annotations?)", re.IGNORECASE)
_LINE = re.compile(rb"(?im)\.(?:jpe?g|png|tiff?|bmp|webp|heic)(?: +[^\s,;]+|[\t,;][^\s,;]+(?: [^\s,;]+){0,2})\r?$")
_START = re.compile(rb"(?is).{0,2000}(label|class|species).{0,2000}\.(jpe?g|png|tif)")


def candidates(given: Given) -> list[Path]:
    """Lists the tables, and the `.txt` files with a photo and a short label on each line."""
    texts = [it for it in given.other_files if it.suffix.lower() == ".txt"] if given.is_folder else []
    lists = [it for it in texts if it.stem.casefold() not in given.stems and len(_LINE.findall(first_bytes(it))) > 1]
    return list(dict.fromkeys(given.tables + lists))


def open_table(file: Path, given: Given) -> PhotoTable:
    """Reads a table as far as its headings. One that is broken is an obstacle only if it was meant to label photos."""
    start = first_bytes(file)
    is_timelapse = file.name.lower().startswith("timelapse") or b"relativepath" in start.lower()
    is_named = splits.named_in(file.stem) or _MAKERS_NAME.search(file.name) or is_timelapse
    is_binary = file.suffix.lower() in (".xlsx", ".parquet")
    is_meant = is_named and (is_timelapse or is_binary or file.stem.lower() in splits.WORDS or given.photos_in(start))
    try:
        if file.suffix.lower() == ".json" and start[:1] not in b"[{":
            raise InputError(f"{file} is not valid JSON: it must start with a bracket. Export or download it again.")
        rows = list(map(_split_at_space, photo_tables.read_rows(file, _is_expected)))
        table = photo_tables.photo_table(rows, file, given.around(file))
    except InputError as error:
        if is_meant or _START.match(start):
            raise
        raise (NoLabelsError if is_named else NoPhotosError)(error) from None
    if table and (table.header.cells or file.suffix.lower() != ".json"):
        return table
    if not rows or any(headings.PATH.columns(it) and len(it.cells) > 1 for it in rows[-1:]):
        kind = InputError if is_meant else NoLabelsError
        raise kind(f"{file} has {'headings, but ' if rows else ''}no rows. Add a row for each image.")
    raise NoPhotosError(class_columns.UNCLEAR_COLUMNS.format(file))


def _split_at_space(row: Row) -> Row:
    """Splits `photos/1.jpg 0`, as Caffe's lists have it."""
    photo, _, label = row.at(0).rpartition(" ")
    is_pair = len(row.cells) == 1 and looks_like_photo(photo.strip())
    return Row(row.line, [photo.strip(), label]) if is_pair else row


def _is_expected(cell: str) -> bool:
    kinds = (headings.PATH, headings.PHOTO_ID, headings.LABEL, headings.GROUP)
    return any(kind.matches(cell) for kind in kinds) or looks_like_photo(cell)


def maker(table: PhotoTable) -> str:
    """Names the reader for a table, by the tool that has written it."""
    cells = table.header.cells
    if table.path.name in class_columns.HUGGING_FACE_TABLES and any(it.endswith("file_name") for it in cells):
        return "huggingface"
    if {"file", "relativepath"} <= {headings.normalised(it).replace(" ", "") for it in cells}:
        return "table" if guesses.is_from_model(table) else "timelapse"
    if label_studio.is_export(cells):
        return "label-studio"
    return "roboflow" if table.path.name == class_columns.ROBOFLOW_TABLE else "table"


def read(table: PhotoTable, given: Given, layout: str) -> Claim:
    """Finds each row's file, classes and group."""
    is_named = bool(_ONLY_LABELS.fullmatch(table.path.stem)) and not headings.CONCEPT.columns(table.header)
    try:
        if given.is_multi_label:
            classes = class_columns.find_several_classes(table, given.class_ids())
        else:
            classes = class_columns.find_classes(table)
    except NoLabelsError as error:
        raise InputError(error) if is_named and table.other_columns else error from None
    group_columns = headings.GROUP.columns(table.header) if table.header.cells else table.other_columns[1:]
    group_column = next((it for it in group_columns if it not in (table.path_column, *classes.columns)), None)
    is_from_model = guesses.is_from_model(table)
    class_headings = frozenset(table.header.at(column).casefold() for column in classes.columns)
    if is_from_model and class_headings & {"class_id", "folder", "name"}:
        raise NoLabelsError(f"{table.path} has lost its column label. Put it back.")
    is_from_next = not is_from_model and set(_NEXT_COLUMNS) <= set(table.header.cells)
    rows = []
    for row, found in zip(table.body, located(table, classes.of), strict=True):
        if is_from_next and not any(map(row.at, classes.columns)):
            found = found._replace(left_out="with no label yet")
        elif not (found.labels or classes.may_be_blank or is_from_model or found.split == splits.TEST):
            found = found._replace(fault=f"{table.where(row)} there is no label. Add it.")
        group = "" if group_column is None else names.spaced(row.at(group_column))
        rows.append(found._replace(group=group))
    most = max(len(row.labels) for row in rows)
    if most < 2:
        refuse_if_none_is_there(table)
    if not (most or (given.is_multi_label and not given.is_folder)):
        raise NoLabelsError(f"No row of {table.path} has a label. Give each image its class.")
    if of_boxes := box_columns.columns(table):
        rows = box_columns.with_boxes(rows, table)
    own = label_studio.OWN_COLUMNS if label_studio.is_export(table.header.cells) else _NEXT_COLUMNS * is_from_next
    if is_from_model and given.is_multi_label:
        rows = list(guesses.judged_lists(rows, table, given.class_ids))
    elif is_from_model:
        rows = list(guesses.judged(rows, table, given.class_ids))
    elif own and not is_from_next:
        rows = _without_disputed(rows)
    used = {table.path_column, *classes.columns, group_column, *of_boxes, *headings.SPLIT.columns(table.header)}
    unused = [it for column, it in enumerate(table.header.cells) if it and it not in own and column not in used]
    if unused and not is_from_model:
        log.warning("Passing over the columns %s of %s. A group column is headed group.", listing(unused), table.path)
    is_named = (is_named or table.path.stem.lower() == "train") and (most < 2 or len(classes.columns) == 1)
    is_sure = not is_from_model and (is_named or not classes.is_guess)
    return Claim(layout, table.path, rows, is_sure, class_headings)


def located(table: PhotoTable, classes_of: Callable[[Row], Sequence[str]]) -> Iterator[Labelled]:
    """Yields each row's photo and classes. A search may lead to one file for two photos, if they had one name."""
    first: dict[Path, tuple[str, Sequence[str]]] = {}
    for row in table.body:
        cell = row.at(table.path_column)
        found = Labelled(Path(cell), classes_of(row), table.path, row.line, split=table.split(row))
        try:
            path = table.file(row)
        except InputError as error:
            yield found._replace(fault=str(error))
            continue
        other, labels = first.setdefault(path, (cell, found.labels)) if found.labels else (cell, found.labels)
        fault = f"{table.where(row)} the only file for both {cell!r} and {other!r} is {path}. Give each its own."
        yield found._replace(path=path, fault=fault if other != cell and labels != found.labels else "")


def refuse_if_none_is_there(table: PhotoTable) -> None:
    """Raises unless some photo of a table can be found."""
    cells = [row.at(table.path_column) for row in table.body]
    if not any(map(table.finder.direct, cells)) and not any(map(table.finder.search, cells)):
        first = cells[0]
        fix = "The export holds no images: copy them" if is_address(first) else "Correct the paths, or put the images"
        raise NoLabelsError(
            f"Cannot find any image that {table.path} names, such as {first!r}. "
            f"{folders.describe(table.finder.tree.path)} {fix} into a folder beside it."
        )


def _without_disputed(rows: Sequence[Labelled]) -> list[Labelled]:
    """Keeps one row for each image, and leaves it out unless all who labelled it agree."""
    answers: dict[tuple[Path, str], dict[frozenset[str], Labelled]] = collections.defaultdict(dict)
    for row in sorted(rows, key=lambda it: not it.labels):
        if row.labels or not answers[row.path, row.fault]:
            answers[row.path, row.fault].setdefault(frozenset(row.labels), row)
    reason = "on whose class the annotations disagree"
    return [next(iter(own.values()))._replace(left_out=reason * (len(own) > 1)) for own in answers.values()]
