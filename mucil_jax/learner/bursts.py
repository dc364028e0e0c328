"""Events: the bursts of photos and the videos that a camera took of one visit. All are found before any answer."""

import dataclasses
import datetime
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import Argument, Fix, InputError, Message, MucilError, listing
from mucil_jax.files import bursts, label_lists, names, videos
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.listing import PhotoList, identifier, place
from mucil_jax.files.photos import Photo
from mucil_jax.learner import burst_groups, joining
from mucil_jax.learner.burst_groups import Groups
from mucil_jax.learner.outputs import Answer, Burst
from mucil_jax.learner.reading import report_damaged
from mucil_jax.model.model import Model
from mucil_jax.runtime.disk_list import DiskList, are_first, in_order, zeros
from mucil_jax.runtime.progress import from_threads, log
from mucil_jax.runtime.wording import counted

_MOST_AT_ONE_TIME = 30  # More frames with one time than a camera takes in a minute's burst.

# Each frame's name and answer. A photo has one frame.
Frames = list[tuple[str, Answer]]


class _File(NamedTuple):
    """A photo, or a video, which has a `clip` or an `error`.

    `name` is its path as it was given, or an upload's name. `place` is its folder, as an absolute path if it has one.
    """

    row: int
    name: str
    place: str
    group: str
    capture: Capture
    is_video: bool
    clip: videos.Clip | None = None
    error: MucilError | None = None

    @property
    def folder(self) -> str:
        return os.path.dirname(self.name)  # noqa: PTH120

    @property
    def start(self) -> datetime.datetime:
        """When it was taken. One without a time comes last."""
        return self.capture.time or datetime.datetime.max

    @property
    def end(self) -> datetime.datetime | None:
        start = self.capture.time
        return start + datetime.timedelta(seconds=self.clip.seconds) if start and self.clip else start


class Events:
    """Which of some files make an event. It reads their capture times, and raises if a photo has none and no group.

    Attributes:
        members: The rows of each event's files, in order of time. The events are by folder, and then by time.
        is_left_out: By row, whether a file is to be no part of its event after all.
    """

    def __init__(
        self, model: Model, photos: PhotoList, gap: float | None, groups: Groups | None, skip_damaged: bool
    ) -> None:
        self._model = model
        self._photos = photos
        self.gap = bursts.checked_gap(gap)
        self.is_left_out = zeros(len(photos), bool)
        self._files = DiskList(_files(photos, groups))  # By row.
        self._is_used = _are_last_mentions(photos)
        self._probe_videos(skip_damaged)
        lacking = (it.row for it in self._used() if not (it.is_video or it.group or it.capture.time))
        burst_groups.refuse_without_times(photos.at(lacking))
        _warn_of_doubtful_times(it for it in self._used() if it.capture.time and not (it.is_video or it.group))
        self._empty = _empty_classes(model)
        self._mixed = bursts.mixed_folders((it.place, it.capture) for it in self._used())
        events = in_order((_order(own), [it.row for it in own]) for own in self._joined(self._used()))
        self.members = DiskList(rows for _, rows in events)

    def _used(self) -> Iterator[_File]:
        return itertools.compress(self._files, self._is_used)

    def rows(self, event: int) -> list[int]:
        """Returns an event's `members`, without those that are left out."""
        return [row for row in self.members[event] if not self.is_left_out[row]]

    def clip(self, row: int) -> videos.Clip | None:
        """Returns what is known of a video; None for a photo."""
        return self._files[row].clip

    def error(self, row: int) -> MucilError | None:
        """Returns why a video cannot be read, if that is so. Each such is an event of its own."""
        return self._files[row].error

    def is_ascii(self) -> bool:
        """Tells whether the names of all the groups are."""
        return all(it.group.isascii() for it in self._used())

    def answers(self, frames: Mapping[int, Frames]) -> list[Burst]:
        """Answers for an event, given the frames of those of its files that could be read. A gap may have split it."""
        events = self._joined(self._files[row] for row in frames)
        return [_event(self._model, own, [frames[it.row] for it in own], self._empty) for own in events]

    def _probe_videos(self, skip_damaged: bool) -> None:
        """Gives each video its clip or its error, or stops using them for want of PyAV."""
        films = DiskList(it for it in self._used() if it.is_video)
        if not films:
            return
        if not videos.can_be_read():
            named = f"{counted(len(films), 'video')}: {listing(it.name for it in films)}"
            if len(films) == np.count_nonzero(self._is_used):
                raise InputError(f"There is nothing here but {named}. {videos.INSTALL}")
            log.warning("Leaving out %s. %s", named, videos.INSTALL)
            for it in films:
                self._is_used[it.row] = False
            return
        clips = DiskList(from_threads("Checking videos", _probed, self._photos.at(it.row for it in films)))
        if not skip_damaged:
            report_damaged((it for it in clips if isinstance(it, MucilError)), skip_damaged)
        probed = map(_with_clip, films, clips)
        self._files = DiskList(next(probed) if it.is_video and self._is_used[it.row] else it for it in self._files)

    def _joined(self, files: Iterable[_File]) -> Iterator[list[_File]]:
        """Yields each event's files in order of time. A named group wins, and a file without a time stands alone."""

        def key(file: _File) -> tuple[str, ...]:
            if file.group:
                return "group", names.group_key(file.group)
            if file.capture.time:
                return "camera", file.place, file.capture.camera * (file.place in self._mixed)
            return "alone", str(file.row)

        ordered = in_order((key(it), it.start, it.row, it) for it in files)
        for (kind, *_), some in itertools.groupby(ordered, lambda it: it[0]):
            own = (it[-1] for it in some)
            yield from bursts.parted(((it.start, it.end, it) for it in own), self.gap) if kind == "camera" else [[*own]]


def _files(photos: PhotoList, groups: Groups | None) -> Iterator[_File]:
    given, taken = burst_groups.groups_and_times(photos, groups)
    place_of = functools.lru_cache(1024)(place)
    for row, (photo, group, capture) in enumerate(zip(photos, given, taken, strict=True)):
        name = photo.path or photo.image.name
        folder = os.path.dirname(name)  # noqa: PTH120
        yield _File(row, name, place_of(folder) if photo.path else folder, group, capture, photo.is_video)


def _are_last_mentions(photos: PhotoList) -> np.ndarray:
    """Tells of each photo whether no later one is the same file."""
    identify = identifier()
    keys = (identify(path) if (path := photos.path(row)) else str(row) for row in reversed(range(len(photos))))
    return are_first(keys, len(photos))[::-1]


def _order(event: Sequence[_File]) -> tuple[str, datetime.datetime, bool, int]:
    first = event[0]
    return first.folder, first.start, not first.group, min(it.row for it in event) if first.group else first.row


def _probed(video: Photo) -> videos.Clip | MucilError:
    try:
        return videos.probe(video.image)  # type: ignore[arg-type]
    except InputError as error:
        return error


def _with_clip(video: _File, clip: videos.Clip | MucilError) -> _File:
    if isinstance(clip, MucilError):
        return video._replace(group="", capture=Capture(), error=clip)
    return video._replace(clip=clip, capture=video.capture if video.capture.time else Capture(clip.time))


def _warn_of_doubtful_times(timed: Iterable[_File]) -> None:
    edited = DiskList[str]()
    moments = DiskList[tuple[str, datetime.datetime]]()
    for it in timed:
        moments.append((it.folder, it.start))
        if it.capture.may_be_edit:
            edited.append(it.name)
    if edited:
        log.warning(
            "Taking the time of the last change, which an editor may have set, as the capture time of %s: %s.",
            counted(len(edited), "image"),
            listing(edited, 3),
        )
    for (folder, time), own in itertools.groupby(in_order(moments)):
        if (count := sum(1 for _ in own)) > _MOST_AT_ONE_TIME:
            cause = f"{count:,} images in {folder or 'one folder'} have the time {time}, and so are one event."
            log.warning(Message(cause, Fix("If the clock had stopped, give ", Argument("groups"), ".")))


def _empty_classes(model: Model) -> set[str]:
    """Returns the classes that mean that nothing is there, and says so if there are none."""
    empty = joining.empty_classes(model.catalog.classes.values(), model.aside_class)
    if not (empty or model.catalog.is_multi_label):
        log.info("The model has no class such as 'empty' or 'blank', so all the frames of an event count alike.")
    return empty


def _event(model: Model, files: Sequence[_File], answers: Sequence[Frames], empty: set[str]) -> Burst:
    frames = [frame for own in answers for frame in own]
    is_multi_label = model.catalog.is_multi_label
    best, answer = joining.joined([it for _, it in frames], empty, is_multi_label)
    class_ids = {name: class_id for class_id, name in model.catalog.classes.items()}
    present = [it.label for it in answer.labels] if is_multi_label else [answer.label]
    start = files[0].capture.time
    end = max(filter(None, (it.end for it in files)), default=None)
    return Burst(
        **vars(dataclasses.replace(answer, class_id=class_ids.get(answer.label, answer.class_id))),
        group=files[0].group or files[0].name,
        camera=files[0].folder,
        time=start.isoformat() if start else None,
        end=end.isoformat() if end else None,
        frames=[name for name, _ in frames],
        frame_labels=[it.predicted for _, it in frames],
        best_frame=frames[best][0],
        counted_as=present or [label_lists.joined([])],
    )
