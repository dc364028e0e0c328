"""Reading a table that gives images their texts, with a file and a text in each row."""

import collections
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import headings, names
from mucil_jax.files.image_formats import has_image_suffix
from mucil_jax.files.photo_tables import PhotoTable, photo_table, read_rows
from mucil_jax.files.tables import Row
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

_SAMPLED_ROWS = 1000


class ImageIndex:
    """A data set's image names, for looking up the files that a table names."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
        for name in images:
            parts = _path_parts(name)
            self._by_stem[parts[-1]][name] = parts

    def folder_names(self) -> set[str]:
        """Returns the names of the folders that the images are in. The classes are among them."""
        paths = (parts for images in self._by_stem.values() for parts in images.values())
        return {names.plain(folder) for parts in paths for folder in parts[:-1]}

    def is_mentioned_in(self, text: str) -> bool:
        """Tells whether a text has one of the images as a cell, as the rows of a table would."""
        cells = re.split(r"[\n\t,;|]", text)
        return any(_is_file(cell) and _path_parts(cell)[-1] in self._by_stem for cell in cells)

    def matches(self, file: str) -> list[str]:
        """Lists the images whose name ends in `file`, or that `file` ends in."""
        wanted = _path_parts(file)
        candidates = self._by_stem.get(wanted[-1], {})
        found = [name for name, parts in candidates.items() if parts[-len(wanted) :] == wanted[-len(parts) :]]
        # Only the extension can still tell several apart.
        return [name for name in found if _extension(name) == _extension(file)] or found


def read_text_table(path: Path, images: Iterable[str]) -> dict[str, str]:
    """Maps image names to their texts in a table. Of several texts for one image, the first counts."""
    index = ImageIndex(images)
    rows = read_rows(path, _is_file_or_heading, limits.TEXT_TABLE_BYTES)
    table = photo_table([Row(row.line, list(map(_without_caption_number, row.cells))) for row in rows], path)
    text_column = _text_column(table, index.folder_names()) if table else None
    if table is None or text_column is None:
        raise InputError(
            f"Cannot tell which columns of {path} hold the images and their texts. Head them file and text."
        )
    texts: dict[str, str] = {}
    unknown = []
    has_repeats = False
    for row in table.body:
        file = row.at(table.path_column)
        cell = row.at(text_column)
        if index.is_mentioned_in(cell.partition("\n")[2]):
            raise InputError(
                f"In {path}, line {row.line}, a quotation mark takes in the rows below. Close or remove it."
            )
        found = index.matches(file)
        if len(found) > 1:
            raise InputError(
                f"In {path}, line {row.line}, {file!r} could be {listing(found, 3)}. Give its folders too."
            )
        if not found:
            unknown.append(file or f"line {row.line}")
        elif text := names.spaced(cell):
            has_repeats |= found[0] in texts
            texts.setdefault(found[0], text)
    if unknown:
        log.warning("Passing over rows of %s that name no image of the data set: %s.", path, listing(unknown, 3))
    if has_repeats:
        log.info("%s gives some images several texts. The first of each is used.", path)
    return texts


def _without_caption_number(cell: str) -> str:
    """Turns `photo.jpg#0`, as Flickr's caption files write it, into `photo.jpg`."""
    return re.sub(r"(?<=\.\w{3})#\d+$|(?<=\.\w{4})#\d+$", "", cell) if "#" in cell else cell


def _is_file(cell: str) -> bool:
    return has_image_suffix(_without_caption_number(cell))


def _is_file_or_heading(cell: str) -> bool:
    return _is_file(cell) or headings.PATH.matches(cell) or headings.TEXT.matches(cell)


def _extension(file: str) -> str:
    return file.rpartition(".")[2].casefold()


def _path_parts(file: str) -> list[str]:
    """Splits a path into its folders and its stem, in lower case. A table may leave out or change the extension."""
    *folders, name = re.split(r"[\\/]+", names.spaced(file).casefold())
    stem = name.rpartition(".")[0] if _is_file(file) else name
    return [*(folder for folder in folders if folder != "."), stem]


def _text_column(table: PhotoTable, classes: set[str]) -> int | None:
    """Returns the column that is headed as texts, or else the only one that holds neither `classes` nor numbers."""
    widths = collections.Counter(len(row.cells) for row in table.body if len(row.cells) > 1)
    width = len(table.header.cells) or max(widths, key=widths.__getitem__, default=1)
    headings.refuse_wide_rows(table.body, width, table.path)
    headed = headings.TEXT.columns(table.header)
    found = [it for it in headed or table.other_columns if not _holds_labels(table.body, it, classes)]
    return (found or headed)[0] if headed or len(found) == 1 else None


def _holds_labels(rows: Sequence[Row], column: int, classes: set[str]) -> bool:
    """Tells whether nearly all of a column's cells are class names or numbers."""
    cells = [row.at(column) for row in rows[:_SAMPLED_ROWS]]
    return sum(cell.isdecimal() or names.plain(cell) in classes for cell in cells) > 0.9 * len(cells)
