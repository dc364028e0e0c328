"""Giving photos their bursts as groups, so that a score never tests on one frame after learning the next.

Class folders part a burst's empty frames from its others, so here cameras are told apart by their tags alone. That may
join two cameras' bursts, which cannot flatter a score. A burst's name holds its camera and its times. So its other
frames find it again, in a later lesson or among the photos to be scored.
"""

import collections
import dataclasses
import datetime
import hashlib
import itertools
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from mucil_jax.errors import Argument, Fix, InputError, Message, listing
from mucil_jax.files import bursts, names
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.photos import Photo, one_name_each
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.shards import Records
from mucil_jax.runtime.disk_list import DiskList
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted

# The path of a table of groups or times, or a group for each image.
Groups = str | os.PathLike[str] | Iterable[Any]

_MOMENT = r"\d{4}-\d\d-\d\dT[\d:.]{8,15}"
_NAME = re.compile(rf"burst ({_MOMENT})/({_MOMENT}) of camera ([0-9a-f]{{8}})")
# A run of photos is a sitting, and no burst, if two of these hold: it is long, it is slow, it is nearly all of a class.
# So is a run that has most of the photos, and nearly all of several classes.
_LONG = 20  # Photos.
_SLOW = 5.0  # Seconds between two.
_NEARLY_ALL = 0.8


def table_apart(groups: Groups | None, labels: object) -> tuple[Any, Groups | None]:
    """Returns (a group for each image, a table's path), of which one is None. Beside labels, text is one group."""
    is_table = isinstance(groups, os.PathLike) or (isinstance(groups, str) and labels is None)
    return (None, groups) if is_table else (groups, None)


def with_given(photos: Sequence[Photo], groups: Groups | None) -> tuple[list[Photo], Sequence[Capture]]:
    """Returns the photos with the groups that are given, and when each was taken."""
    given, taken = groups_and_times(photos, groups)
    return [dataclasses.replace(it, group=name or it.group) for it, name in zip(photos, given, strict=True)], taken


def groups_and_times(photos: Sequence[Photo], groups: Groups | None) -> tuple[Sequence[str], Sequence[Capture]]:
    """Returns each photo's given group or "", and when it was taken. A table's time wins over a tag."""
    taken = bursts.captures(photos)
    if isinstance(groups, str | os.PathLike):
        from mucil_jax.files import group_tables  # Answering starts sooner without the readers of tables.

        entries = group_tables.read(user_path(groups), photos)
        times = (Capture(it.time, own.camera) if it.time else own for it, own in zip(entries, taken, strict=True))
        return DiskList(it.group for it in entries), DiskList(times)
    if groups is None:
        return DiskList(itertools.repeat("", len(photos))), taken
    return one_name_each(groups, len(photos), "groups"), taken


def require_times(photos: Sequence[Photo], taken: Sequence[Capture]) -> None:
    """Raises if a photo has neither a group nor a time. One that is damaged is left to be found so when it is read."""
    refuse_without_times([photo for photo, own in zip(photos, taken, strict=True) if not (photo.group or own.time)])


def refuse_without_times(lacking: Sequence[Photo]) -> None:
    """The same, given only the photos that have neither."""
    if any(map(_is_sound, lacking)):
        raise InputError(
            f"Cannot join frames into bursts: the capture time (EXIF DateTimeOriginal) is missing or zeroed in "
            f"{counted(len(lacking), 'image')}: {listing(it.image.name for it in lacking)}.",
            Fix("Use the camera's own files, or give ", Argument("groups"), " a table of path and group or time."),
        )


def _is_sound(photo: Photo) -> bool:
    try:
        photo.image.check()
    except InputError:
        return False
    return True


def kept(new: str, old: str) -> str:
    """Returns the group of a photo that is learned again. A burst does not replace a group that a person has named."""
    return old if not new or (old and _NAME.fullmatch(new) and not _NAME.fullmatch(old)) else new


@dataclasses.dataclass(frozen=True)
class Grouping:
    """How a lesson or an evaluation groups its photos.

    Attributes:
        bursts: True to join all by time, False to join none, and None to join those that look like bursts.
        gap: The longest pause within a burst, in seconds; None for the usual one.
        table: The path of a table of groups or times.
    """

    bursts: bool | None
    gap: float | None
    table: Groups | None

    def apply(self, photos: Sequence[Photo], learned: Records, catalog: Catalog, is_lesson: bool = True) -> list[Photo]:
        """Gives a burst to each photo that has a time and no group. It may be that of some `learned` photos."""
        gap = bursts.checked_gap(self.gap)
        if self.bursts is False and self.gap is not None:
            raise InputError(Argument("burst_gap"), " has no effect without bursts. Leave it out.")
        if self.table is None and (self.bursts is False or all(it.group for it in photos)):
            return list(photos)
        photos, taken = with_given(photos, self.table)
        if self.bursts:
            require_times(photos, taken)
        starts = [None if photo.group else own.time for photo, own in zip(photos, taken, strict=True)]
        if self.bursts is False or not any(starts):
            return photos

        known = [found for name in sorted(learned.words("groups")) if (found := _NAME.fullmatch(name))]
        sizes = collections.Counter(names.loose(it.label) for it in photos)
        given = learned.select(sorted(set().union(*learned.at_paths(it.place for it in photos).values())))
        for class_id, count in (learned.class_counts() - given.class_counts()).items():
            sizes[names.loose(catalog.classes[class_id])] += count
        cameras = [hashlib.sha256(it.camera.encode()).hexdigest()[:8] for it in taken] + [it[3] for it in known]
        ends = starts + [datetime.datetime.fromisoformat(it[2]) for it in known]
        starts += [datetime.datetime.fromisoformat(it[1]) for it in known]

        joined: list[int] = []
        sittings: list[int] = []
        for chain in bursts.chains(cameras, starts, gap, ends):
            rows = [row for row in chain if row < len(photos)]
            times = [time for row in rows if (time := starts[row])]
            old = [known[row - len(photos)][0] for row in chain if row >= len(photos)]
            if not rows:
                continue
            if not (self.bursts or old) and _is_sitting([photos[row].label for row in rows], times, sizes):
                sittings += rows
                continue
            name = (
                old[0] if old else f"burst {times[0].isoformat()}/{times[-1].isoformat()} of camera {cameras[rows[0]]}"
            )
            for row in rows:
                photos[row] = dataclasses.replace(photos[row], group=name)
            joined += rows
        if is_lesson:
            _report([photos[row] for row in joined], [photos[row] for row in sittings])
        return photos


def _is_sitting(labels: Sequence[str], times: Sequence[datetime.datetime], sizes: collections.Counter[str]) -> bool:
    """Tells whether a run of photos is more likely of one subject after another, or from a stopped clock."""
    if len(labels) < 2:
        return False
    is_slow = statistics.median((b - a).total_seconds() for a, b in itertools.pairwise(times)) > _SLOW
    counts = collections.Counter(map(names.loose, labels))
    whole_classes = [name for name, count in counts.items() if count > _NEARLY_ALL * sizes[name]]
    is_whole_set = len(whole_classes) > 1 and 2 * len(labels) > sizes.total()
    return is_whole_set or (len(labels) > _LONG) + is_slow + bool(whole_classes) > 1


def _report(joined: Sequence[Photo], sittings: Sequence[Photo]) -> None:
    if (count := len({it.group for it in joined})) < len(joined):
        log.info("By their capture times, %s are of %s.", counted(len(joined), "image"), counted(count, "burst"))
    if sittings:
        cause = (
            f"{counted(len(sittings), 'image')}, such as {sittings[0].image.name!r}, were taken in long runs, which "
            "are not held out together. If a run is of one subject, the score is too high."
        )
        log.warning(Message(cause, Fix("To hold each run out whole, use ", Argument("bursts"), ".")))
