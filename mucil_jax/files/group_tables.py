"""Reading a table that gives photos and videos their groups, their capture times, or both."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files import capture_times, headings, names, photo_tables
from mucil_jax.files.headings import Headings
from mucil_jax.files.photos import Photo
from mucil_jax.runtime import storage

_GROUP = Headings(headings.GROUP.words | {"event", "event id", "eventid", "sequenceid", "seq id"}, ("group",))
_TIME = Headings(
    frozenset({"time", "timestamp", "datetime", "date time", "datetimeoriginal", "date captured"}), vague=("time",)
)


class Entry(NamedTuple):
    """What a table says of one file. Either part may be blank."""

    group: str = ""
    time: datetime.datetime | None = None


def read(path: Path, photos: Sequence[Photo]) -> list[Entry]:
    """Returns each photo's entry, which is blank if the table has no row for it. Other files' rows are passed over."""
    rows = photo_tables.read_rows(path, lambda cell: headings.PATH.matches(cell) or _GROUP.matches(cell))
    table = photo_tables.photo_table(rows, path)
    groups = _GROUP.columns(table.header) if table else []
    times = _TIME.columns(table.header) if table else []
    if not (table and (groups or times)):
        raise InputError(f"{path} must have the headings path and group, or path and time, and a row for each file.")
    entries: dict[str, Entry] = {}
    for row in table.body:
        group = _cell(row.cells, groups)
        written = _cell(row.cells, times)
        time = capture_times.parsed(written)
        if written and not time and not group:
            raise InputError(f"{table.where(row)} {written!r} is no date and time. Write it as 2024-05-01 06:00:00.")
        entry = Entry(group, time)
        if entries.setdefault(storage.real(file := table.file(row)), entry) != entry:
            raise InputError(f"{table.where(row)} {file} has another group or time than above. Keep one row.")
    found = [entries.get(storage.real(photo.path)) if photo.path else None for photo in photos]
    if not any(found):
        first = table.body[0].at(table.path_column)
        raise InputError(f"{path} names none of these files. Its paths, such as {first!r}, must start at its folder.")
    return [entry or Entry() for entry in found]


def _cell(cells: Sequence[str], columns: Sequence[int]) -> str:
    """Returns the cell in the first of some columns, or "" if it is blank."""
    cell = cells[columns[0]] if columns and columns[0] < len(cells) else ""
    return "" if cell in names.MISSING else names.spaced(cell)
