"""Joining photos into bursts: the frames that one camera took with no long pause between them."""

import collections
import datetime
import math
import numbers
import os
import sys
from collections.abc import Hashable, Sequence

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import capture_times, spreading
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.photos import Photo

GAP = 60.0  # Seconds. A pause of just this long still joins, since some cameras write only whole minutes.


def checked_gap(gap: float | None) -> float:
    """Returns the longest pause within a burst, in seconds, which is by default `GAP`."""
    if gap is None:
        return GAP
    if isinstance(gap, bool) or not isinstance(gap, numbers.Real) or not 0 <= gap < math.inf:
        raise InputError(Argument("burst_gap"), f" must be a number of seconds, 0 or more, and not {gap!r}.")
    return float(gap)


def captures(photos: Sequence[Photo]) -> list[Capture]:
    """Reads when each photo was taken."""
    return spreading.each("Reading capture times", _capture, photos)


def _capture(photo: Photo) -> Capture:
    return capture_times.of_image(photo.image)


def chains(
    keys: Sequence[Hashable],
    starts: Sequence[datetime.datetime | None],
    gap: float,
    ends: Sequence[datetime.datetime | None] | None = None,
) -> list[list[int]]:
    """Lists the positions of each burst's members, in order of time. Those without a time are in none.

    Args:
        keys: Only members with one key are joined.
        starts: When each was taken.
        gap: The longest pause within a burst, in seconds.
        ends: When each ended, if it lasted, as a video does.
    """
    found: list[list[int]] = []
    latest: dict[Hashable, tuple[list[int], datetime.datetime]] = {}
    for start, row in sorted((start, row) for row, start in enumerate(starts) if start):
        chain, end = latest.get(keys[row], ([], start))
        if not chain or (start - end).total_seconds() > gap:
            found.append(chain := [])
        chain.append(row)
        latest[keys[row]] = chain, max(end, (ends[row] if ends else None) or start)
    return found


def camera_keys(folders: Sequence[str], taken: Sequence[Capture]) -> list[tuple[str, str]]:
    """Tells cameras apart by their folder, and by their tags where one folder holds several cameras' files."""
    cameras: dict[str, set[str]] = collections.defaultdict(set)
    for folder, own in zip(folders, taken, strict=True):
        cameras[folder] |= {own.camera} - {""}
    return [(folder, own.camera * (len(cameras[folder]) > 1)) for folder, own in zip(folders, taken, strict=True)]


def by_time(photos: Sequence[Photo], gap: float = GAP) -> list[str]:
    """Names each photo's burst after its first frame, by folder and capture time. A photo without a time gets ""."""
    taken = captures(photos)
    keys = camera_keys([sys.intern(os.path.dirname(photo.place)) for photo in photos], taken)  # noqa: PTH120
    found = [""] * len(photos)
    for chain in chains(keys, [it.time for it in taken], gap):
        name = photos[chain[0]].place or photos[chain[0]].image.name
        for row in chain:
            found[row] = name
    return found
