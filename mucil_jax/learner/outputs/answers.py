"""The model's answers for images and events, and what it finds in them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

Status = Literal["ok", "uncertain", "unfamiliar"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Presence:
    """One class that is in an image.

    Attributes:
        label: The class.
        probability: As in `Answer.probabilities`.
        box: Where its strongest evidence lies: left, top, right and bottom, in pixels of the upright, uncropped image.
            None unless the method's regions vote.
    """

    label: str
    probability: float
    box: Sequence[float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    """The prediction for one image.

    Attributes:
        path: As it was given; None for an image from memory.
        label: The likeliest class.
        probability: Its probability, if the image is of a known class at all.
        status: `unfamiliar` if the image is unlike the learned ones; else `uncertain` if the probability is low.
        concepts: The scores of up to five of the class's concepts: those that most set it apart from the runner-up.
        runner_up: The next likeliest class; None if the model has only one.
        runner_up_probability: Its probability.
        class_id: Stays the same when the class is renamed.
        revision: Of the model that answered.
        seen: Those of `concepts` that are seen in the image, which come first there. The others are only typical of
            the class. None if the model cannot tell.
        predicted: The label once more. In a table, that shows which rows a person has changed. A multi-label model
            gives all of `labels` here, between bars.
        probabilities: Every class's probability, by name, in the model's order. They sum to 1, unless the model is
            multi-label.
        labels: Every class that is present, the likeliest first. A multi-label model may find none. Any other gives
            `label`, and a second class if it sees strong evidence for one elsewhere in the image.
        set_aside: Whether it is of the class that the model sets aside, surely enough for the chosen miss rate.
    """

    path: str | None
    label: str
    probability: float
    status: Status
    concepts: Mapping[str, float]
    runner_up: str | None
    runner_up_probability: float | None
    class_id: int
    revision: int
    seen: Sequence[str] | None = None
    labels: list[Presence] = dataclasses.field(default_factory=list)
    set_aside: bool = False
    predicted: str = ""
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "predicted", self.predicted or self.label)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Burst(Answer):
    """The answer for one event: a burst of photos, a video, or several that follow each other closely.

    It is the answer for its best frame. But `labels` adds the classes that other frames surely show, each with its
    highest probability, and if frames are sure of different classes, a single-label model's event is `uncertain`.

    Attributes:
        group: Its name as it was given, or else its first file.
        camera: The folder of its first file.
        time: When it starts, on the camera's clock, as in `2024-05-01T06:00:00`; None if no file says so.
        end: When it ends, likewise.
        frames: Their paths, in order of time. A video's have their second too, as in `a.avi#t=1.5`.
        frame_labels: Each frame's own class.
        best_frame: The one of `frames` that shows the class best; or the most doubtful, if all are empty.
        counted_as: The classes for which `count_by_day` counts it: its `label`, or a multi-label model's `labels`.
    """

    group: str
    camera: str
    time: str | None
    end: str | None
    frames: Sequence[str]
    frame_labels: Sequence[str]
    best_frame: str
    counted_as: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Written:
    """What `predict` has written to its `out`.

    Attributes:
        rows: How many are there now, with those of earlier runs.
        new: How many of those this call has written.
        damaged: How many of those that are there stand for a file that could not be read.
    """

    rows: int
    new: int
    damaged: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class DayCount:
    """The events of one class on one day.

    Attributes:
        day: As in `2024-05-01`; None for the events without a time.
        label: The class.
        events: How many started on that day.
        to_check: How many of those are neither `ok` nor set aside.
    """

    day: str | None
    label: str
    events: int
    to_check: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """What the model finds of one concept in one image.

    Attributes:
        path: As it was given; None for an image from memory.
        concept: The concept, or any other phrase.
        score: From 0 to 1. For one of the model's concepts it is the score that feeds the class, so it also rises with
            what is typical of the likely class.
        seen: Whether the concept's map is high enough. That rests on the image alone.
        x: The map's peak, in pixels from the left of the upright, uncropped image. It is given even if not `seen`.
        y: The same from the top.
    """

    path: str | None
    concept: str
    score: float
    seen: bool
    x: float
    y: float
