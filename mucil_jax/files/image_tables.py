"""Reading a table of images, with a path, a label and perhaps a group in each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import InputError, listing
from mucil_jax.files import headings, names
from mucil_jax.files.images import has_image_suffix
from mucil_jax.files.tables import Row, read_rows
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path


class ImageRow(NamedTuple):
    """One row of an image table. `group` is empty where the table gives none."""

    path: Path
    label: str
    group: str


class _Columns(NamedTuple):
    """The column that holds each field of an `ImageRow`."""

    path: int
    label: int
    group: int | None = None


class PhotoTable(NamedTuple):
    """A table whose rows are each about one photo. `header` has no cells if the table has no headings."""

    header: Row
    body: Sequence[Row]
    path_column: int


def read_image_table(path: Path) -> list[ImageRow]:
    """Reads a table of images. A relative path in it starts at the table's folder, or else at the working one."""
    columns, body = _layout(read_rows(path, _is_heading), path)
    found = []
    for row in body:
        file = row.at(columns.path)
        label = names.spaced(row.at(columns.label))
        if not (file and label):
            raise InputError(f"In {path}, line {row.line}, there is no {'label' if file else 'path'}. Add it.")
        group = "" if columns.group is None else names.spaced(row.at(columns.group))
        found.append(ImageRow(find_file(file, path.parent), label, group))
    return found


def _is_heading(cell: str) -> bool:
    return any(kind.matches(cell) for kind in (headings.PATH, headings.LABEL, headings.GROUP))


def find_file(cell: str, folder: Path) -> Path:
    """Returns the file that a cell names, perhaps with Windows separators; or, if there is none, where it should be."""
    spellings = [user_path(cell), Path(cell.replace("\\", "/"))]
    places = [start / spelling for start in (folder, Path()) for spelling in spellings]
    return next(filter(_is_file, places), places[0])


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A cell may be too long for a file's name.
        return False


def photo_table(rows: Sequence[Row], path: Path) -> PhotoTable | None:
    """Skips a table's titles, and finds its headings and its column of photos. Returns None if it has no photos."""
    start = headings.find_start(
        rows,
        is_data=lambda row: any(map(has_image_suffix, row.cells)),
        is_header=lambda row, _: len(row.cells) > 1 and bool(headings.PATH.columns(row)),
    )
    if start is None:
        return None
    first = rows[start.position]
    if start.is_header:
        header, body = headings.split_header(rows[start.position :])
        candidates = headings.PATH.columns(header)
    else:
        candidates = [column for column, cell in enumerate(first.cells) if has_image_suffix(cell)]
        if not (start.position and len(rows[start.position - 1].cells) >= len(first.cells) > 1):
            return PhotoTable(Row(0, []), rows[start.position :], candidates[0])
        header, body = headings.split_header(rows[start.position - 1 :])  # Headings that we do not know.
    if not body:
        return None
    headings.refuse_wide_rows(body, len(header.cells), path)

    def merit(column: int) -> tuple[bool, bool]:
        cell = body[0].at(column)
        return _is_file(find_file(cell, path.parent)), has_image_suffix(cell)

    return PhotoTable(header, body, max(candidates, key=merit))


def _layout(rows: Sequence[Row], path: Path) -> tuple[_Columns, Sequence[Row]]:
    """Works out what each column holds, and returns that with the rows of data."""
    start = headings.find_start(
        rows,
        is_data=lambda row: any(map(has_image_suffix, row.cells)),
        is_header=lambda row, _: bool(headings.PATH.columns(row) and headings.LABEL.columns(row)),
    )
    if start is None:
        raise _unclear_columns(path)
    first = rows[start.position]
    if start.is_header:
        return _headed_layout(rows[start.position :], headings.PATH.columns(first)[0], path)
    path_column = next(column for column, cell in enumerate(first.cells) if has_image_suffix(cell))
    width = len(first.cells)
    if start.position and len(rows[start.position - 1].cells) >= width > 1:  # Headings that we do not know.
        return _headed_layout(rows[start.position - 1 :], path_column, path)
    if path_column == 0 and width in (2, 3):
        return _Columns(path=0, label=1, group=2), rows[start.position :]
    if width == 2:
        return _Columns(path=1, label=0), rows[start.position :]
    raise _unclear_columns(path)


def _headed_layout(rows: Sequence[Row], path_column: int, path: Path) -> tuple[_Columns, Sequence[Row]]:
    """Finds the label and group columns by the headings in the first row, and returns them with the rows of data."""
    header, body = headings.split_header(rows)

    def best_column(kind: headings.Headings) -> int | None:
        found = kind.columns(header)
        return found[0] if found and found[0] != path_column else None

    label_column = best_column(headings.LABEL)
    if label_column is None:
        if len(header.cells) > 2:
            raise _unclear_columns(path)
        label_column = 1 - path_column
    columns = _Columns(path=path_column, label=label_column, group=best_column(headings.GROUP))
    if unused := [cell for column, cell in enumerate(header.cells) if cell and column not in columns]:
        log.warning("Passing over the columns %s of %s. A group column is headed group.", listing(unused), path)
    headings.refuse_wide_rows(body, len(header.cells), path)
    return columns, body


def _unclear_columns(path: Path) -> InputError:
    return InputError(
        f"Cannot tell which columns of {path} hold the images and their classes. "
        "Head the columns path, label and, if you like, group."
    )
