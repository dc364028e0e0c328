"""Joining photos into bursts: the frames that one camera took with no long pause between them."""

import collections
import datetime
import itertools
import math
import numbers
import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import capture_times, spreading
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.photos import Photo
from mucil_jax.runtime.disk_list import DiskList, in_order

Item = TypeVar("Item")

GAP = 60.0  # Seconds. A pause of just this long still joins, since some cameras write only whole minutes.


def checked_gap(gap: float | None) -> float:
    """Returns the longest pause within a burst, in seconds, which is by default `GAP`."""
    if gap is None:
        return GAP
    if isinstance(gap, bool) or not isinstance(gap, numbers.Real) or not 0 <= gap < math.inf:
        raise InputError(Argument("burst_gap"), f" must be a number of seconds, 0 or more, and not {gap!r}.")
    return float(gap)


def captures(photos: Sequence[Photo]) -> Sequence[Capture]:
    """Reads when each photo was taken."""
    return DiskList(spreading.one_by_one("Reading capture times", _capture, photos))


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
    by_key = collections.defaultdict(list)
    for start, row in sorted((start, row) for row, start in enumerate(starts) if start):
        by_key[keys[row]].append((start, ends[row] if ends else None, row))
    found = (chain for own in by_key.values() for chain in parted(own, gap))
    return sorted(found, key=lambda chain: (starts[chain[0]], chain[0]))


def parted(
    members: Iterable[tuple[datetime.datetime, datetime.datetime | None, Item]], gap: float
) -> Iterator[list[Item]]:
    """Yields one camera's bursts, given the start, any end and the item of each of its files, in order of time."""
    chain: list[Item] = []
    latest = datetime.datetime.min
    for start, end, item in members:
        if chain and (start - latest).total_seconds() > gap:
            yield chain
            chain = []
        chain.append(item)
        latest = max(latest, end or start)
    if chain:
        yield chain


def camera_keys(folders: Sequence[str], taken: Sequence[Capture]) -> list[tuple[str, str]]:
    """Tells cameras apart by their folder, and by their tags where one folder holds several cameras' files."""
    mixed = mixed_folders(zip(folders, taken, strict=True))
    return [(folder, own.camera * (folder in mixed)) for folder, own in zip(folders, taken, strict=True)]


def mixed_folders(files: Iterable[tuple[str, Capture]]) -> set[str]:
    """Returns the folders that hold several cameras' files, given each file's folder and capture."""
    runs = itertools.groupby((folder, own.camera) for folder, own in files if own.camera)
    pairs = itertools.pairwise(in_order(it for it, _ in runs))
    return {folder for (folder, camera), (other, its) in pairs if folder == other and camera != its}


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
