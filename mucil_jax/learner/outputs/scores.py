"""Scores, and what a change did to the model."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from mucil_jax.model import sentences
from mucil_jax.model.events import Event
from mucil_jax.model.miss_rate import Tradeoff


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recall:
    """How one class did.

    Attributes:
        correct: How many of its images were classified rightly.
        images: How many were scored.
        recall: The share that was right; None without images.
        mistaken_for: How many of the others went to each other class.
        precision: For a multi-label model, the share that was right of the images that were given the class, if any.
        average_precision: Likewise, the area under its curve of precision against recall; None unless
            some of the images show it and some lack it.
    """

    correct: int
    images: int
    recall: float | None
    mistaken_for: Mapping[str, int]
    precision: float | None = None
    average_precision: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetAside:
    """The class that a model sets aside, and what that does to the scored images.

    Attributes:
        label: The class.
        miss_rate: The share of the other classes' images that may be set aside with it, on average.
        threshold: A familiar image is set aside if the class is its likeliest, with a probability above this. None if
            the rate cannot be promised, and then nothing is.
        share: Of the class's own images, the share that is set aside; None if there are none.
        lost: The same for the other classes' images.
        groups: How many held-out groups of those the promise rests on; None if the model has changed without records.
        groups_needed: The fewest that can promise the rate.
        are_groups_given: Whether every learned image has a group. Of the others, only near-duplicates count as one.
        is_held_out: Whether the images are the model's own held-out ones, from which the threshold was worked out.
        curve: What each threshold would do to them, from the lowest up. For any other rate, the model would take the
            first of its held-out points whose `miss_rate` is no higher.
    """

    label: str
    miss_rate: float
    threshold: float | None
    share: float | None
    lost: float | None
    groups: int | None
    groups_needed: int
    are_groups_given: bool
    is_held_out: bool
    curve: Sequence[Tradeoff] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score:
    """Accuracy on images that the model had not learned from.

    Attributes:
        basis: Which images those are, or why there are none, in words.
        images: How many.
        accuracy: The share that was right, in every class if the model is multi-label; None without images.
        mean_recall: The mean over the classes that had images.
        classes: Every class of the model.
        left_out: For each reason why images were not scored, how many.
        revision: Of the model.
        caveats: What a reader should know before trusting the accuracy, in sentences.
        is_multi_label: Whether an image may show several classes.
        mean_average_precision: If so, the mean over the classes that have an `average_precision`.
        set_aside: What setting a class aside does to the images; None if the model sets none aside.
    """

    basis: str
    images: int
    accuracy: float | None
    mean_recall: float | None
    classes: Mapping[str, Recall]
    left_out: Mapping[str, int]
    revision: int
    caveats: Sequence[str] = ()
    is_multi_label: bool = False
    mean_average_precision: float | None = None
    set_aside: SetAside | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Change:
    """What a lesson, an edit, an undo or a redo did.

    Attributes:
        revision: The model's revision afterwards.
        summary: The changes, in sentences for people; empty if nothing changed.
        score: The model's held-out score afterwards.
        to_review: After a lesson, how many images `review` lists. That reads every record, so they are counted only
            when this is first read, in the model as it then is.
        events: The same changes for programs: one for each sentence, with a `kind` and its own fields.
    """

    revision: int
    summary: Sequence[str] = ()
    score: Score
    to_review: int = dataclasses.field(default=0, repr=False, compare=False)
    events: Sequence[Event] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", [sentences.of_event(it) for it in self.events] or list(self.summary))


def counting_later(change: Change, count: Callable[..., int | None]) -> Change:
    """Returns a copy of a change that gets its `to_review` from `count`, when that is first read."""
    change = copy.copy(change)
    del vars(change)["to_review"]
    vars(change)["_count"] = count
    return change


def to_review_if_quick(change: Change) -> int | None:
    """Returns a change's `to_review`, or None if the model is so large that counting would hold up a lesson."""
    return change.to_review if "to_review" in vars(change) else vars(change)["_count"](only_if_quick=True)


class _CountOnFirstRead:
    """Stands in for `Change.to_review` until a change has a value of its own."""

    def __get__(self, change: Change | None, _: type) -> int:
        if change is None:
            return 0
        count: int = vars(change)["_count"]()
        vars(change)["to_review"] = count
        return count


Change.to_review = _CountOnFirstRead()  # type: ignore[assignment]
