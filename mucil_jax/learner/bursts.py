"""Answering for events: the bursts of photos and the videos that a camera took of one visit."""

import collections
import dataclasses
import datetime
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from mucil_jax.encoders.checking import require_readable
from mucil_jax.errors import Argument, Fix, InputError, Message, MucilError, listing
from mucil_jax.files import bursts, label_lists, names, videos
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.photos import Photo
from mucil_jax.learner import burst_groups, joining
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.burst_groups import Groups
from mucil_jax.learner.outputs import Answer, Burst
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted

T = TypeVar("T")

_FRAME_BYTES_AT_ONCE = 2**28
_MOST_AT_ONE_TIME = 30  # More frames with one time than a camera takes in a minute's burst.
_SKIP = Fix("To go on without them, use ", Argument("skip_damaged"), ".")


class _File(NamedTuple):
    """A photo, or a video, which has a `clip`."""

    photo: Photo
    capture: Capture
    clip: videos.Clip | None = None

    @property
    def folder(self) -> str:
        """As it was given. An upload's is that in its name."""
        return os.path.dirname(self.photo.path or self.photo.image.name)  # noqa: PTH120

    @property
    def end(self) -> datetime.datetime | None:
        return self.capture.time and self.capture.time + datetime.timedelta(
            seconds=self.clip.seconds if self.clip else 0
        )


# Each frame's name and answer. A photo has one frame.
_Frames = list[tuple[str, Answer]]


def predict(
    answerer: Answerer, photos: Sequence[Photo], gap: float | None, groups: Groups | None, skip_damaged: bool
) -> list[Burst]:
    """Returns an answer for each event, by folder and then by time."""
    gap = bursts.checked_gap(gap)
    photos, taken = burst_groups.with_given(photos, groups)
    files = list({it.photo.place or row: it for row, it in enumerate(map(_File, photos, taken))}.values())
    files = _with_clips(files, skip_damaged)
    stills = [it for it in files if not it.clip]
    burst_groups.require_times([it.photo for it in stills], [it.capture for it in stills])
    _warn_of_doubtful_times(stills)

    frames = dict(_video_frames(answerer.without_boxes(), files, skip_damaged))
    frames |= dict(_photo_frames(answerer, files, skip_damaged))
    if not frames:
        raise InputError("None of the images and videos can be read.")
    rows = sorted(frames)
    files = [files[row] for row in rows]
    answers = [frames[row] for row in rows]
    empty = _empty_classes(answerer)
    events = [
        _event(answerer, [files[it] for it in members], [answers[it] for it in members], empty)
        for members in _members(files, gap)
    ]
    return sorted(events, key=lambda it: (it.camera, it.time is None, it.time or ""))


def _with_clips(files: Sequence[_File], skip_damaged: bool) -> list[_File]:
    """Probes the videos, and drops those that cannot be read: for want of PyAV, or if `skip_damaged`, when broken."""
    rows = [row for row, it in enumerate(files) if it.photo.is_video]
    if not rows:
        return list(files)
    if not videos.can_be_read():
        named = f"{counted(len(rows), 'video')}: {listing([files[row].photo.image.name for row in rows])}"
        if len(rows) == len(files):
            raise InputError(f"There is nothing here but {named}. {videos.INSTALL}")
        log.warning("Leaving out %s. %s", named, videos.INSTALL)
        return [it for it in files if not it.photo.is_video]
    probed = in_threads("Checking videos", lambda row: _attempt(videos.probe, files[row].photo.image), rows)
    _report([it for it in probed if isinstance(it, MucilError)], skip_damaged)
    clips = dict(zip(rows, probed, strict=True))
    return [
        it._replace(clip=clip, capture=it.capture if it.capture.time else Capture(clip.time)) if clip else it
        for row, it in enumerate(files)
        if not isinstance(clip := clips.get(row), MucilError)
    ]


def _attempt(read: Callable[..., T], *arguments: Any) -> T | MucilError:
    try:
        return read(*arguments)
    except InputError as error:
        return error


def _report(errors: Sequence[MucilError], skip_damaged: bool) -> None:
    if not skip_damaged:
        require_readable(errors, _SKIP)
    for error in errors:
        log.warning(Message(error, " Skipping it."))


def _warn_of_doubtful_times(stills: Sequence[_File]) -> None:
    timed = [it for it in stills if it.capture.time and not it.photo.group]
    if edited := [it.photo.image.name for it in timed if it.capture.may_be_edit]:
        log.warning(
            "Taking the time of the last change, which an editor may have set, as the capture time of %s: %s.",
            counted(len(edited), "image"),
            listing(edited, 3),
        )
    for (folder, time), count in collections.Counter((it.folder, it.capture.time) for it in timed).items():
        if count > _MOST_AT_ONE_TIME:
            cause = f"{count:,} images in {folder or 'one folder'} have the time {time}, and so are one event."
            log.warning(Message(cause, Fix("If the clock had stopped, give ", Argument("groups"), ".")))


def _answers(answerer: Answerer, photos: Sequence[Photo], skip_damaged: bool) -> Iterator[tuple[Photo, Answer]]:
    for reading in answerer.read(photos, skip_damaged):
        yield from zip(reading.photos, reading.answers, strict=True)


def _photo_frames(answerer: Answerer, files: Sequence[_File], skip_damaged: bool) -> Iterator[tuple[int, _Frames]]:
    """Yields the position and the answer of each photo that can be read."""
    # The group says which file an answer is for, since the damaged ones get none.
    photos = [dataclasses.replace(it.photo, group=str(row)) for row, it in enumerate(files) if not it.clip]
    if skip_damaged and len(photos) < len(files) and all(_attempt(it.image.check) for it in photos):
        _report([error for it in photos if (error := _attempt(it.image.check))], skip_damaged)
    elif photos:
        for photo, answer in _answers(answerer, photos, skip_damaged):
            yield int(photo.group), [(photo.path or photo.image.name, answer)]


def _video_frames(answerer: Answerer, files: Sequence[_File], skip_damaged: bool) -> Iterator[tuple[int, _Frames]]:
    """Yields the position and the frames' answers of each video that can be decoded, some videos at a time."""
    rows = [row for row, it in enumerate(files) if it.clip]
    waiting: list[Photo] = []
    size = 0
    for row in rows:
        stopping.check_cancelled()
        photo, _, clip = files[row]
        sample = _attempt(videos.sampled, photo.image, clip)
        if isinstance(sample, MucilError):
            _report([sample], skip_damaged)
        else:
            waiting += [Photo(frame, path="", group=str(row)) for frame in sample]
            size += sum(len(frame.read()) for frame in sample)
        if waiting and (size > _FRAME_BYTES_AT_ONCE or row == rows[-1]):
            found = collections.defaultdict(list)
            for frame, answer in _answers(answerer, waiting, skip_damaged):
                path = files[int(frame.group)].photo.path or None
                found[int(frame.group)].append((frame.image.name, dataclasses.replace(answer, path=path)))
            yield from found.items()
            waiting = []
            size = 0


def _members(files: Sequence[_File], gap: float) -> list[list[int]]:
    """Lists each event's files in order of time. A named group wins, and a video without a time stands alone."""
    named = collections.defaultdict(list)
    for row, it in enumerate(files):
        if it.photo.group:
            named[names.group_key(it.photo.group)].append(row)
    for rows in named.values():
        rows.sort(key=lambda row: files[row].capture.time or datetime.datetime.max)
    folders = [os.path.dirname(it.photo.place) or it.folder for it in files]  # noqa: PTH120
    keys = bursts.camera_keys(folders, [it.capture for it in files])
    starts = [None if it.photo.group else it.capture.time for it in files]
    alone = [[row] for row, it in enumerate(files) if not (it.photo.group or it.capture.time)]
    return [*named.values(), *bursts.chains(keys, starts, gap, [it.end for it in files]), *alone]


def _empty_classes(answerer: Answerer) -> set[str]:
    """Returns the classes that mean that nothing is there, and says so if there are none."""
    model = answerer.model
    empty = joining.empty_classes(model.catalog.classes.values(), model.aside_class)
    if not (empty or model.catalog.is_multi_label):
        log.info("The model has no class such as 'empty' or 'blank', so all the frames of an event count alike.")
    return empty


def _event(answerer: Answerer, files: Sequence[_File], answers: Sequence[_Frames], empty: set[str]) -> Burst:
    model = answerer.model
    frames = [frame for own in answers for frame in own]
    is_multi_label = model.catalog.is_multi_label
    best, answer = joining.joined([it for _, it in frames], empty, is_multi_label)
    class_ids = {name: class_id for class_id, name in model.catalog.classes.items()}
    present = [it.label for it in answer.labels] if is_multi_label else [answer.label]
    start = files[0].capture.time
    end = max(filter(None, (it.end for it in files)), default=None)
    return Burst(
        **vars(dataclasses.replace(answer, class_id=class_ids.get(answer.label, answer.class_id))),
        group=files[0].photo.group or files[0].photo.path or files[0].photo.image.name,
        camera=files[0].folder,
        time=start.isoformat() if start else None,
        end=end.isoformat() if end else None,
        frames=[name for name, _ in frames],
        frame_labels=[it.predicted for _, it in frames],
        best_frame=frames[best][0],
        counted_as=present or [label_lists.joined([])],
    )
