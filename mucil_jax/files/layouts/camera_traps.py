"""The readers `timelapse` and `camtrap-dp`, for the tables that camera-trap software writes."""

import bisect
import collections
import contextlib
import datetime
import re
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import boxes, folders, headings, marks, names, photo_tables
from mucil_jax.files.image_formats import has_image_suffix
from mucil_jax.files.layouts import class_columns
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.files.locating import PhotoFinder, is_address
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row
from mucil_jax.runtime.storage import is_file

_VIDEO = "that are videos or sounds"
_TABLES = (".csv", ".tsv", ".xlsx")

_Record = dict[str, str]


def _records(header: Row, body: Sequence[Row]) -> list[_Record]:
    """Returns each row's cells by their headings in lower case and without spaces or underscores."""
    keys = [cell.casefold().replace(" ", "").replace("_", "") for cell in header.cells]
    rows = ([_tidied(key, cell) for key, cell in zip(keys, row.cells, strict=False)] for row in body)
    return [collections.defaultdict(str, zip(keys, cells, strict=False)) for cells in rows]


def _tidied(key: str, cell: str) -> str:
    """Undoes what R and data frames do to blanks and to ids."""
    if cell in names.MISSING and key != "relativepath":
        return ""
    return cell.removesuffix(".0") if key.endswith("id") else cell


def read_timelapse(table: PhotoTable) -> Claim:
    """Reads a table that Timelapse has exported. Its photos are never searched for, since their names repeat."""
    records = _records(table.header, table.body)
    keys = list(_records(table.header, [table.header])[0])
    columns = [it for it in keys if it == "label"] or [it for it in keys if headings.normalised(it) == "species"]
    likely = [it for it in keys if re.search("species(name)?$|^(class|category|commonname|scientificname)$", it)]
    likely = [it for it in likely if "species" not in it or not marks.are_mostly_values(own[it] for own in records)]
    if not (columns := columns or likely * (len(likely) == 1)):
        raise InputError(
            f"Cannot tell which column of {table.path} holds the classes: it has {listing(likely or keys, 12)}. "
            "Head that column label."
        )
    paths = [
        Path(own["relativepath"].replace("\\", "/"), own["file"].replace("\\", "/").rpartition("/")[2])
        for own in records
    ]
    beside = table.path.parent
    roots = (beside, beside / records[0]["rootfolder"], table.path.absolute().parent.parent)
    root = max(roots, key=lambda it: sum(is_file(it / path) for path in paths[:: 1 + len(paths) // 100]))
    joined = class_columns.joined_names({own[it] for own in records for it in columns}, "species")
    rows = []
    for row, own, path in zip(table.body, records, paths, strict=True):
        ticked = {key.removeprefix("img") for key, cell in own.items() if marks.meaning(cell)}
        labels = [names.spaced(name) for it in columns for (name,) in joined.get(own[it], [(own[it],)]) if name]
        labels = labels or sorted(ticked & {"empty", "blank"})[:1]
        left_out = "that are marked for deletion" * ("deleteflag" in ticked) if has_image_suffix(path.name) else _VIDEO
        rows.append(Labelled(root / path, labels, table.path, row.line, own["group"], left_out=left_out))
    return Claim("timelapse", table.path, rows)


def read_camtrap_dp(file: Path, given: Given) -> Claim | None:
    """Reads a Camera Trap Data Package. An observation of a photo wins over those of its event, which is its group."""
    if file.stem.lower() not in (("observations",) if given.is_folder else ("observations", "media", "datapackage")):
        return None
    beside = {it.stem.lower(): it for it in [*folders.entries(file.parent)[::-1], file] if it.suffix.lower() in _TABLES}
    if not beside.keys() >= {"media", "observations"}:
        return None
    observations = _read_records(beside["observations"], "observationtype")
    if observations is None:
        return None
    if not (media := _read_records(beside["media"], "filepath")) or not observations:
        raise InputError(f"{beside['media']} or {beside['observations']} lacks its rows or its headings. Export again.")
    source = beside["observations"]
    of_photo = _observations_of(media, observations, source)
    finder = PhotoFinder(source, given.around(source))
    name_counts = collections.Counter(own["filename"] for own in media)
    rows = []
    for own in media:
        path = finder.direct(own["filepath"])
        if not path and name_counts[own["filename"]] == 1 and len(alike := finder.search(own["filename"])) == 1:
            path = alike[0]
        left_out = "that are only on the web" * (not path and is_address(own["filepath"]))
        left_out = left_out if own["filemediatype"].startswith("image") or not own["filemediatype"] else _VIDEO
        seen = [it for it in of_photo[own["mediaid"]] if it["mediaid"]] or of_photo[own["mediaid"]]
        seen = [it for it in seen if it["classificationmethod"] != "machine"] or seen
        named = [it for it in seen if _class_of(it)]
        rows.append(
            Labelled(
                path=path or finder.as_written(own["filename"] if left_out and own["filename"] else own["filepath"]),
                labels=list(map(_class_of, named)),
                source=source,
                group=_event(seen[0]) or own["deploymentid"] if seen else "",
                authority="guessed" if seen and seen[0]["classificationmethod"] == "machine" else "listed",
                left_out=left_out,
                boxes=[box for it in named if it["mediaid"] for box in _boxes(it)],
            )
        )
    return Claim("camtrap-dp", source, rows)


def _class_of(observation: _Record) -> str:
    kind = observation["scientificname"] or observation["observationtype"]
    return "" if kind in ("animal", "unknown", "unclassified") else names.spaced(kind)


def _boxes(observation: _Record) -> list[boxes.Box]:
    """Returns an observation's box, which is written as its top left corner and its size, in fractions of the photo."""
    rectangle = [observation[key] for key in ("bboxx", "bboxy", "bboxwidth", "bboxheight")]
    return boxes.drawn(_class_of(observation), boxes.corners(rectangle))


def _read_records(file: Path, heading: str) -> list[_Record] | None:
    """Reads a table from the row that has a heading. Returns None if none has."""
    rows = photo_tables.read_rows(file, lambda cell: cell.casefold() == heading)
    start = next((at for at, row in enumerate(rows[:30]) if heading in _records(row, [row])[0]), None)
    return None if start is None else _records(*headings.split_header(rows[start:], file))


def _event(record: _Record) -> str:
    return record["eventid"] or record["sequenceid"]  # The latter is its name before version 1.


def _observations_of(media: list[_Record], observations: list[_Record], source: Path) -> dict[str, list[_Record]]:
    """Lists each photo's observations, with those of its event: by the event's id, or else by deployment and time."""

    def moment(record: _Record, key: str) -> tuple[str, datetime.datetime]:
        with contextlib.suppress(ValueError):
            if (time := datetime.datetime.fromisoformat(record[key])).tzinfo:
                return record["deploymentid"], time
        file = f"The table of media beside {source}" if key == "timestamp" else source
        raise InputError(f"{file} has the {key} {record[key]!r}. Write it as 2024-05-01T06:00:00Z.")

    found = collections.defaultdict(list)
    in_event = collections.defaultdict(list)
    for photo in media:
        in_event[_event(photo)].append(photo["mediaid"])
    needs_times = not all(it["mediaid"] for it in observations)
    timeline = sorted((moment(it, "timestamp"), it["mediaid"]) for it in media if needs_times and not _event(it))
    times = [time for time, _ in timeline]
    for own in observations:
        ids = [own["mediaid"]] if own["mediaid"] else in_event[_event(own)] if _event(own) else []
        if not ids and times:
            during = slice(
                bisect.bisect_left(times, moment(own, "eventstart")), bisect.bisect(times, moment(own, "eventend"))
            )
            ids = [photo_id for _, photo_id in timeline[during]]
        for photo_id in ids:
            found[photo_id].append(own)
    return found
