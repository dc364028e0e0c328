"""A table of images: a path, a label and perhaps a group in each row."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from mucil_jax.console import log
from mucil_jax.data import names
from mucil_jax.data.concept_tables import CLASS_HEADINGS
from mucil_jax.data.images import SUFFIXES
from mucil_jax.data.tables import Row, heading, read_rows
from mucil_jax.errors import MucilError, listing

_HEADINGS = {
    "path": {
        f"{word}{gap}{end}"
        for word in ("file", "image", "img", "photo", "picture")
        for end in ("", "name", "path", "file")
        for gap in ("", " ")
    }
    | {"path"},
    "label": CLASS_HEADINGS | {"target"},
    "group": {f"{word}{end}" for word in ("group", "burst", "sequence", "patient", "subject") for end in ("", " id")},
}
_LAYOUT = "Head the columns path, label and, if you like, group."


def _names_an_image(cell: str) -> bool:
    return PurePath(cell).suffix.lower() in SUFFIXES


def read_image_table(path: Path) -> list[tuple[Path, str, str]]:
    """(file, label, group) for each row. A relative path starts at the table's folder, or else the working one."""
    rows = read_rows(path, lambda cell: any(heading(cell) in words for words in _HEADINGS.values()))
    columns, body = _columns(rows, path)
    found = []
    for row in body:
        file, label = row.at(columns["path"]), names.spaced(row.at(columns["label"]))
        if not (file and label):
            raise MucilError(f"In {path}, line {row.line}, there is no {'label' if file else 'path'}. Add it.")
        group = names.spaced(row.at(columns["group"])) if "group" in columns else ""
        found.append((_located(file, path.parent), label, group))
    return found


def _located(cell: str, folder: Path) -> Path:
    spellings = [Path(cell).expanduser() if cell.startswith("~/") else Path(cell), Path(cell.replace("\\", "/"))]
    places = [start / spelling for start in (folder, Path()) for spelling in spellings]
    return next((place for place in places if place.is_file()), places[0])


def _columns(rows: Sequence[Row], path: Path) -> tuple[dict[str, int], Sequence[Row]]:
    """Where each thing is, and the rows below any titles and headings."""
    for start, row in enumerate(rows):
        if files := [column for column, cell in enumerate(row.cells) if _names_an_image(cell)]:
            if len(row.cells) not in (2, 3) or (len(row.cells) == 3 and files[0]):
                break
            columns = {"path": files[0], "label": 1 - files[0]} | ({"group": 2} if len(row.cells) == 3 else {})
            return columns, rows[start:]
        words = [heading(cell) for cell in row.cells]
        # A column that is headed exactly so beats one with a like heading.
        columns = {
            role: words.index(role) if role in words else next(i for i, word in enumerate(words) if word in known)
            for role, known in _HEADINGS.items()
            if not known.isdisjoint(words)
        }
        if {"path", "label"} <= columns.keys():
            if others := [cell for column, cell in enumerate(row.cells) if cell and column not in columns.values()]:
                log.warning("Passing over the columns %s of %s. A group column is headed group.", listing(others), path)
            if wide := next((it for it in rows[start:] if len(it.cells) > len(row.cells)), None):
                raise MucilError(
                    f"In {path}, line {wide.line} has more cells than there are headings. Put quotation marks around "
                    "a name that holds the separator."
                )
            return columns, [it for it in rows[start + 1 :] if it.cells != row.cells]
    raise MucilError(f"Cannot tell which columns of {path} hold the images and their classes. {_LAYOUT}")
