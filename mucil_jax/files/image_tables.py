"""A table of images: a path, a label and perhaps a group in each row."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from mucil_jax.errors import MucilError, listing
from mucil_jax.files import names
from mucil_jax.files.images import SUFFIXES
from mucil_jax.files.tables import CLASS_HEADINGS, Row, heading, read_rows
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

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
PATH_HEADINGS = _HEADINGS["path"]
_LAYOUT = "Head the columns path, label and, if you like, group."


def names_an_image(cell: str) -> bool:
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
    spellings = [user_path(cell), Path(cell.replace("\\", "/"))]
    places = [start / spelling for start in (folder, Path()) for spelling in spellings]
    return next((place for place in places if place.is_file()), places[0])


def _columns(rows: Sequence[Row], path: Path) -> tuple[dict[str, int], Sequence[Row]]:
    """Where each thing is, and the rows below any titles and headings."""
    for start, row in enumerate(rows):
        if files := [column for column, cell in enumerate(row.cells) if names_an_image(cell)]:
            if start and len(rows[start - 1].cells) >= len(row.cells) > 1:
                return _under_headings(rows[start - 1 :], files[0], path)
            if len(row.cells) == 2 or (len(row.cells) == 3 and files[0] == 0):
                return {"path": files[0], "label": 1 - files[0]} | ({} if files[0] else {"group": 2}), rows[start:]
            break
        if {"path", "label"} <= _headed(row).keys():
            return _under_headings(rows[start:], _headed(row)["path"], path)
    raise _unclear(path)


def _unclear(path: Path) -> MucilError:
    return MucilError(f"Cannot tell which columns of {path} hold the images and their classes. {_LAYOUT}")


def _headed(row: Row) -> dict[str, int]:
    """Of several like headings, the plainest wins: `label` before `species`, and that before `name`."""
    words, columns = [heading(cell) for cell in row.cells], {}
    for role, known in _HEADINGS.items():
        if found := [column for column, word in enumerate(words) if word in known]:
            columns[role] = min(found, key=lambda column: (words[column] != role, words[column] == "name"))
    return columns


def _under_headings(rows: Sequence[Row], path_column: int, path: Path) -> tuple[dict[str, int], Sequence[Row]]:
    header = rows[0]
    columns = {role: column for role, column in _headed(header).items() if column != path_column} | {
        "path": path_column
    }
    if "label" not in columns:
        if len(header.cells) > 2:
            raise _unclear(path)
        columns["label"] = 1 - path_column
    if others := [cell for column, cell in enumerate(header.cells) if cell and column not in columns.values()]:
        log.warning("Passing over the columns %s of %s. A group column is headed group.", listing(others), path)
    if wide := next((row for row in rows if len(row.cells) > len(header.cells)), None):
        raise MucilError(
            f"In {path}, line {wide.line} has more cells than there are headings. Put quotation marks around a name "
            "that holds the separator."
        )
    return columns, [row for row in rows[1:] if row.cells != header.cells]
