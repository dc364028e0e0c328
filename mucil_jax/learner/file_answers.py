"""Giving each file its answer, for the programs that know files and not events."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mucil_jax.learner.outputs import Answer, Burst

_FRAME = re.compile(r"(.*?)(?:#t=([\d.]+))?", re.DOTALL)


class FileAnswer(NamedTuple):
    """A photo's own answer, or that of the event that a photo or a video is part of.

    Attributes:
        answer: The answer.
        own_labels: The classes that the file gets alone.
        has_boxes: Whether the answer's boxes are in this photo.
        second: For a video, when its class is best seen; or 0, if that is in another file.
    """

    answer: Answer
    own_labels: frozenset[str]
    has_boxes: bool
    second: float = 0.0


def by_file(answers: Iterable[Answer]) -> dict[str, FileAnswer]:
    """Returns the answer for each path. An image from memory has none."""
    found: dict[str, FileAnswer] = {}
    for answer in answers:
        if not isinstance(answer, Burst):
            if answer.path:
                found[answer.path] = FileAnswer(answer, frozenset(it.label for it in answer.labels), has_boxes=True)
            continue
        best, second = _split(answer.best_frame)
        for frame, label in zip(answer.frames, answer.frame_labels, strict=True):
            path = _split(frame)[0]
            labels = found[path].own_labels if path in found else frozenset()
            found[path] = FileAnswer(
                answer, labels | {label}, frame == best == answer.best_frame, second * (path == best)
            )
    return found


def _split(frame: str) -> tuple[str, float]:
    """Returns a frame's file, and its second if that is a video."""
    path, second = _FRAME.fullmatch(frame).groups()  # type: ignore[union-attr]
    return path, float(second or 0)
