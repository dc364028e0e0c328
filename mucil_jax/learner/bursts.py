"""Events: the bursts of photos and the videos that a camera took of one visit. All are found before any answer."""

import collections
import dataclasses
import datetime
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted

_MOST_AT_ONE_TIME = 30  # More frames with one time than a camera takes in a minute's burst.

# Each frame's name and answer. A photo has one frame.
Frames = list[tuple[str, Answer]]


class _File(NamedTuple):
    """A photo, or a video, which has a `clip`. `name` is its path as it was given, or an upload's name."""

    row: int
    name: str
    group: str
    capture: Capture
    is_video: bool
    clip: videos.Clip | None = None

    @property
    def folder(self) -> str:
        return sys.intern(os.path.dirname(self.name))  # noqa: PTH120

    @property
    def end(self) -> datetime.datetime | None:
        start = self.capture.time
        return start + datetime.timedelta(seconds=self.clip.seconds) if start and self.clip else start


class Events:
    """Which of some files make an event. It reads their capture times, and raises if a photo has none and no group.

    Attributes:
        members: The rows of each event's files, in order of time. The events are by folder, and then by time.
        broken: By row, why a video cannot be read. Each such is an event of its own.
    """

    def __init__(
        self, model: Model, photos: PhotoList, gap: float | None, groups: Groups | None, skip_damaged: bool
    ) -> None:
        self._model = model
        self._photos = photos
        self.gap = bursts.checked_gap(gap)
        self.broken: dict[int, MucilError] = {}
        given, taken = burst_groups.groups_and_times(photos, groups)
        each = (
            _File(row, photo.path or photo.image.name, given[row], taken[row], photo.is_video)
            for row, photo in enumerate(photos)
        )
        identify = identifier()
        files = list({identify(it.name) if photos.path(it.row) else it.row: it for it in each}.values())
        files = self._with_clips(files, skip_damaged)
        stills = [it for it in files if not it.is_video]
        burst_groups.refuse_without_times(photos.at(it.row for it in stills if not (it.group or it.capture.time)))
        _warn_of_doubtful_times(stills)
        self._files = {it.row: it for it in files}
        self._empty = _empty_classes(model)
        events = sorted(self._joined(files), key=lambda it: _order(it[0]))
        self.members = [[it.row for it in own] for own in events]

    def clip(self, row: int) -> videos.Clip | None:
        """Returns what is known of a video; None for a photo."""
        return self._files[row].clip

    def is_ascii(self) -> bool:
        """Tells whether the names of all the groups are."""
        return all(it.group.isascii() for it in self._files.values())

    def answers(self, frames: Mapping[int, Frames]) -> list[Burst]:
        """Answers for an event, given the frames of those of its files that could be read. A gap may have split it."""
        events = self._joined([self._files[row] for row in sorted(frames)])
        return [_event(self._model, own, [frames[it.row] for it in own], self._empty) for own in events]

    def _with_clips(self, files: Sequence[_File], skip_damaged: bool) -> list[_File]:
        """Probes the videos, or drops them for want of PyAV."""
        films = [it for it in files if it.is_video]
        if not films:
            return list(files)
        if not videos.can_be_read():
            named = f"{counted(len(films), 'video')}: {listing([it.name for it in films])}"
            if len(films) == len(files):
                raise InputError(f"There is nothing here but {named}. {videos.INSTALL}")
            log.warning("Leaving out %s. %s", named, videos.INSTALL)
            return [it for it in files if not it.is_video]
        rows = [it.row for it in films]
        clips = dict(zip(rows, in_threads("Checking videos", _probed, self._photos.at(rows)), strict=True))
        self.broken = {row: it for row, it in clips.items() if isinstance(it, MucilError)}
        if not skip_damaged:
            report_damaged(list(self.broken.values()), skip_damaged)

        def probed(file: _File) -> _File:
            clip = clips[file.row]
            if isinstance(clip, MucilError):
                return file._replace(group="", capture=Capture())
            return file._replace(clip=clip, capture=file.capture if file.capture.time else Capture(clip.time))

        return [probed(it) if it.is_video else it for it in files]

    def _joined(self, files: Sequence[_File]) -> list[list[_File]]:
        """Lists each event's files in order of time. A named group wins, and a file without a time stands alone."""
        named = collections.defaultdict(list)
        for it in files:
            if it.group:
                named[names.group_key(it.group)].append(it)
        for own in named.values():
            own.sort(key=lambda it: it.capture.time or datetime.datetime.max)
        folders = [sys.intern(place(it.folder)) if self._photos.path(it.row) else it.folder for it in files]
        keys = bursts.camera_keys(folders, [it.capture for it in files])
        starts = [None if it.group else it.capture.time for it in files]
        chains = bursts.chains(keys, starts, self.gap, [it.end for it in files])
        alone = [[it] for it in files if not (it.group or it.capture.time)]
        return [*named.values(), *([files[at] for at in chain] for chain in chains), *alone]


def _order(first: _File) -> tuple[str, datetime.datetime]:
    return first.folder, first.capture.time or datetime.datetime.max


def _probed(video: Photo) -> videos.Clip | MucilError:
    try:
        return videos.probe(video.image)  # type: ignore[arg-type]
    except InputError as error:
        return error


def _warn_of_doubtful_times(stills: Sequence[_File]) -> None:
    timed = [it for it in stills if it.capture.time and not it.group]
    if edited := [it.name for it in timed if it.capture.may_be_edit]:
        log.warning(
            "Taking the time of the last change, which an editor may have set, as the capture time of %s: %s.",
            counted(len(edited), "image"),
            listing(edited, 3),
        )
    for (folder, time), count in collections.Counter((it.folder, it.capture.time) for it in timed).items():
        if count > _MOST_AT_ONE_TIME:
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
