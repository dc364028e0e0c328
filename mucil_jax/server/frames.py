"""Telling which of a server's photos are frames of one burst, so that the page can show those as one."""

import datetime
import itertools
import posixpath
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mucil_jax.files import bursts
from mucil_jax.server.photo_files import PhotoFile

_LONG = 20  # Frames.
_SLOW = 5.0  # Seconds between two.


class Frame(NamedTuple):
    """When a photo was taken, and the id of its burst's first frame, if it is in one."""

    time: str | None = None
    burst: str | None = None


def frames_of(files: Mapping[str, PhotoFile]) -> dict[str, Frame]:
    """Joins photos into bursts, by their owner's folders, their cameras and their times."""
    ids = list(files)
    taken = [it.capture for it in files.values()]
    keys = bursts.camera_keys([posixpath.dirname(it.own_paths[0]) for it in files.values()], taken)
    chains = bursts.chains(keys, [it.time for it in taken], bursts.GAP)
    chains = [chain for chain in chains if _is_burst([time for row in chain if (time := taken[row].time)])]
    first = {row: ids[chain[0]] for chain in chains for row in chain}
    return {
        own: Frame(capture.time.isoformat() if capture.time else None, first.get(row))
        for row, (own, capture) in enumerate(zip(ids, taken, strict=True))
    }


def _is_burst(times: Sequence[datetime.datetime]) -> bool:
    """Tells a burst from a long run of one subject after another, or from a stopped clock. A tile would hide those."""
    if len(times) <= _LONG:
        return len(times) > 1
    pauses = [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times)]
    return any(pauses) and statistics.median(pauses) <= _SLOW
