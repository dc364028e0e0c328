"""The readers `timelapse` and `camtrap-dp`, for the tables that camera-trap software writes."""

import collections
import datetime
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, headings, marks, names, photo_tables
from mucil_jax.files.images import has_image_suffix
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.files.locating import PhotoFinder, is_address
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row

_MISSING = ("NA", "NaN", "nan")
_VIDEO = "that are videos or sounds"

_Record = dict[str, str]


def _records(header: Row, body: Sequence[Row]) -> list[_Record]:
    """Returns each row's filled cells, by their headings in lower case and without spaces or underscores."""
    keys = [cell.casefold().replace(" ", "").replace("_", "") for cell in header.cells]
    filled = (
        {key: cell for key, cell in zip(keys, row.cells, strict=False) if cell and cell not in _MISSING} for row in body
    )
    return [collections.defaultdict(str, own) for own in filled]


def read_timelapse(table: PhotoTable) -> Claim:
    """Reads a table that Timelapse has exported. Its photos are never searched for, since their names repeat."""
    records = _records(table.header, table.body)
    keys = list(dict.fromkeys(key for own in records for key in own))
    columns = [it for it in keys if it == "label"] or [it for it in keys if headings.normalised(it) == "species"]
    likely = [it for it in keys if re.search("species|^(class|category|commonname|scientificname)$", it)]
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
    root = max(roots, key=lambda it: sum(os.path.isfile(it / path) for path in paths[:: 1 + len(paths) // 100]))  # noqa: PTH113
    rows = []
    for row, own, path in zip(table.body, records, paths, strict=True):
        ticked = {key.removeprefix("img") for key, cell in own.items() if marks.meaning(cell)}
        labels = [names.spaced(own[it]) for it in columns if own[it]] or sorted(ticked & {"empty", "blank"})[:1]
        left_out = "that are marked for deletion" * ("deleteflag" in ticked) if has_image_suffix(path.name) else _VIDEO
        rows.append(Labelled(root / path, labels, table.path, row.line, own["group"], left_out=left_out))
    return Claim("timelapse", table.path, rows)


def read_camtrap_dp(file: Path, given: Given) -> Claim | None:
    """Reads a Camera Trap Data Package. An observation of a photo wins over those of its event, which is its group."""
    if file.stem.lower() not in (("observations",) if given.is_folder else ("observations", "media", "datapackage")):
        return None
    beside = {it.stem.lower(): it for it in [*folders.entries(file.parent), file] if it.suffix in (".csv", file.suffix)}
    if not beside.keys() >= {"media", "observations"}:
        return None
    media, observations = (_read_records(beside[name]) for name in ("media", "observations"))
    if not any(own["observationtype"] for own in observations):
        return None
    source = beside["observations"]
    of_photo = collections.defaultdict(list)
    events = collections.defaultdict(list)
    for own in observations:
        (of_photo[own["mediaid"]] if own["mediaid"] else events[own["deploymentid"]]).append(own)
    finder = PhotoFinder(source, given.around(source))
    name_counts = collections.Counter(own["filename"] for own in media)
    rows = []
    for own in media:
        path = finder.direct(own["filepath"])
        if not path and name_counts[own["filename"]] == 1 and len(alike := finder.search(own["filename"])) == 1:
            path = alike[0]
        left_out = "that are only on the web" * (not path and is_address(own["filepath"]))
        left_out = left_out if own["filemediatype"].startswith("image") or not own["filemediatype"] else _VIDEO
        seen = of_photo[own["mediaid"]] or [
            it for it in events[own["deploymentid"]] if not left_out and _is_during(own, it, source)
        ]
        seen = [it for it in seen if it["classificationmethod"] != "machine"] or seen
        kinds = [it["scientificname"] or it["observationtype"] for it in seen]
        rows.append(
            Labelled(
                path=path or finder.as_written(own["filename"] if left_out and own["filename"] else own["filepath"]),
                labels=[names.spaced(it) for it in kinds if it not in ("", "animal", "unknown", "unclassified")],
                source=source,
                group=(seen[0]["eventid"] or seen[0]["sequenceid"] or own["deploymentid"]) if seen else "",
                authority="guessed" if seen and seen[0]["classificationmethod"] == "machine" else "listed",
                left_out=left_out,
            )
        )
    return Claim("camtrap-dp", source, rows)


def _read_records(file: Path) -> list[_Record]:
    rows = photo_tables.read_rows(file, lambda cell: cell.casefold() == "deploymentid")
    start = next(
        (
            at
            for at, row in enumerate(rows)
            if any("deployment" in it.casefold() for it in row.cells) and len(row.cells) > 2
        ),
        None,
    )
    if start is None:
        return []
    header, body = headings.split_header(rows[start:])
    headings.refuse_wide_rows(body, len(header.cells), file)
    return _records(header, body)


def _is_during(photo: _Record, event: _Record, source: Path) -> bool:
    """Tells whether a photo belongs to an event of its deployment: by an id if both have one, and else by its time."""
    for key in ("eventid", "sequenceid"):
        if photo[key] and event[key]:
            return photo[key] == event[key]
    times = (event["eventstart"], photo["timestamp"], event["eventend"])
    try:
        start, time, end = map(datetime.datetime.fromisoformat, times)
        return start <= time <= end
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Cannot compare the times {listing(times)} in {source} and its media. Write each as 2024-05-01T06:00:00Z."
        ) from error
