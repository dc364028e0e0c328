"""A table that gives images their texts: a file and a text in each row."""

import collections
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import MucilError, listing
from mucil_jax.files import names
from mucil_jax.files.image_tables import PATH_HEADINGS, names_an_image
from mucil_jax.files.tables import Row, heading, read_rows
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

_TEXT_HEADINGS = ("text", "caption", "description", "title", "sentence", "comment", "texts", "captions")


def _unnumbered(cell: str) -> str:
    """Flickr's caption files write `photo.jpg#0`."""
    return re.sub(r"(?<=\.\w{3})#\d+$|(?<=\.\w{4})#\d+$", "", cell)


def _is_file(cell: str) -> bool:
    return names_an_image(_unnumbered(cell))


def _parts(file: str) -> list[str]:
    """Without the extension, which may be left out or changed."""
    parts = re.split(r"[\\/]+", names.spaced(file).casefold())
    return [
        *(part for part in parts[:-1] if part != "."),
        parts[-1].rpartition(".")[0] if _is_file(file) else parts[-1],
    ]


def read_text_table(path: Path, images: Iterable[str]) -> dict[str, str]:
    """The text of each image name that a row's file ends in, or that ends in it. Of several texts, the first counts."""
    by_stem = collections.defaultdict(list)
    for name in images:
        by_stem[_parts(name)[-1]].append((name, _parts(name)))
    headings = {*PATH_HEADINGS, *_TEXT_HEADINGS}
    rows = read_rows(path, lambda cell: _is_file(cell) or heading(cell) in headings, limits.TEXT_TABLE_BYTES)
    classes = {names.plain(part) for found in by_stem.values() for _, parts in found for part in parts[:-1]}
    file_column, text_column, body = _columns(rows, classes, path)
    texts, unknown, repeats = dict[str, str](), [], 0
    for row in body:
        file, text = _unnumbered(row.at(file_column)), names.spaced(row.at(text_column))
        later_lines = row.at(text_column).partition("\n")[2]
        if any(_is_file(cell) and _parts(cell)[-1] in by_stem for cell in re.split(r"[\n\t,;|]", later_lines)):
            raise MucilError(
                f"In {path}, line {row.line}, a quotation mark takes in the rows below. Close or remove it."
            )
        parts = _parts(file)
        found = [name for name, own in by_stem.get(parts[-1], ()) if own[-len(parts) :] == parts[-len(own) :]]
        if len(found) > 1:  # Only the extension can still tell them apart.
            ending = file.rpartition(".")[2].casefold()
            found = [name for name in found if name.rpartition(".")[2].casefold() == ending] or found
        if len(found) > 1:
            raise MucilError(
                f"In {path}, line {row.line}, {file!r} could be {listing(found, 3)}. Give its folders too."
            )
        if not found:
            unknown.append(file or f"line {row.line}")
        elif text:
            repeats += found[0] in texts
            texts.setdefault(found[0], text)
    if unknown:
        log.warning("Passing over rows of %s that name no image of the data set: %s.", path, listing(unknown, 3))
    if repeats:
        log.info("%s gives some images several texts. The first of each is used.", path)
    return texts


def _columns(rows: Sequence[Row], classes: set[str], path: Path) -> tuple[int, int, Sequence[Row]]:
    """The columns of the file and the text, and the rows below any titles and headings."""
    for start, row in enumerate(rows):
        words = [heading(cell) for cell in row.cells]
        files = [at for at, cell in enumerate(row.cells) if _is_file(cell)]
        if files:
            width = collections.Counter(len(it.cells) for it in rows[start:] if len(it.cells) > 1).most_common(1)
            body = _no_wider(rows[start:], width[0][0] if width else 2, path)
            columns = [at for at in range(width[0][0] if width else 0) if at != files[0]]
            columns = [at for at in columns if not _is_label(body, at, classes)]
            if len(columns) == 1:
                return files[0], columns[0], body
            break
        texts = [at for wanted in _TEXT_HEADINGS for at, word in enumerate(words) if word == wanted]
        below = rows[start + 1].cells if start + 1 < len(rows) else ()
        files = [at for at, word in enumerate(words) if word in PATH_HEADINGS]
        files = files or [at for at, cell in enumerate(below) if _is_file(cell)]
        if texts and files and len(words) > 1:
            body = [it for it in rows[start + 1 :] if it.cells != row.cells]
            text = next((at for at in texts if not _is_label(body, at, classes)), texts[0])
            return files[0], text, _no_wider(body, len(words), path)
    raise MucilError(f"Cannot tell which columns of {path} hold the images and their texts. Head them file and text.")


def _is_label(rows: Sequence[Row], column: int, classes: set[str]) -> bool:
    cells = [row.at(column) for row in rows[:1000]]
    return sum(cell.isdecimal() or names.plain(cell) in classes for cell in cells) > 0.9 * len(cells)


def _no_wider(rows: Sequence[Row], width: int, path: Path) -> Sequence[Row]:
    if wide := next((row for row in rows if len(row.cells) > width), None):
        raise MucilError(
            f"In {path}, line {wide.line} has more cells than the table has columns. Put quotation marks around a text "
            "that holds the separator."
        )
    return rows
