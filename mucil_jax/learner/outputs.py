"""What a `Learner` returns. `dataclasses.asdict` turns each into plain JSON."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from mucil_jax.errors import PYTHON, ImageName, Wording
from mucil_jax.model import sentences
from mucil_jax.model.events import Event
from mucil_jax.model.miss_rate import Tradeoff

Status = Literal["ok", "uncertain", "unfamiliar"]

_KINDS = {"whole": "the subject as a whole", "nothing": "nothing else was found", "rest": "smaller reasons together"}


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Effect:
    """What a concept does to the class; or a group of concepts that the model weighs together.

    Attributes:
        concepts: Their names.
        score: Their mean score: near 1 if present, near 0 if not.
        contribution: How far they move the class's logit ahead of the runner-up's, against their being off.
        only_typical: Whether the score merely follows from the class. For a model that can tell what is seen, it is
            true of each concept that is not seen in this image.
    """

    concepts: Sequence[str]
    score: float
    contribution: float
    only_typical: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Neighbour:
    """A training image that is like the explained one.

    Attributes:
        path: Where it was last seen; None for an image from memory.
        label: Its class.
        similarity: The cosine of the two images' features.
    """

    path: str | None
    label: str
    similarity: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Crop:
    """A place in a learned image.

    Attributes:
        path: Where the image was last seen; None for an image from memory.
        box: Left, top, right and bottom, in pixels of the upright, uncropped image.
        digest: As in `LearnedPhoto`.
    """

    path: str | None
    box: Sequence[float]
    digest: str


def title_of(motif: int, kind: str) -> str:
    """Returns what a reason without a name is called."""
    return _KINDS.get(kind, f"motif {motif}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
    """One reason for a class: the votes of those regions of an image that are most like one motif.

    Attributes:
        share: Of the class's votes.
        motif: The motif's id, as `audit` lists it. For the `rest`, that of the largest among them.
        name: The motif's name; None if it has none, or if that may not be true of these regions.
        box: The smallest that holds the peak and 80% of the heat: left, top, right and bottom, in pixels of the
            upright, uncropped image.
        heat: Rows of a grid over the whole image. They sum to `share`.
        kind: A `part` of the image; the subject as a `whole`; `nothing` else having been found, which has no place;
            or the `rest`, which pools the smaller reasons. If those come to under 3%, they join the largest instead.
        is_typical: Whether it is a part that is clearly like the motif. If not, the motif is merely the nearest.
        looks: Which of `background`, `border` and `text` it looks like. Those may be shortcuts.
        examples: Up to three typical places of the motif in the learned images; first those whose files are there.
        title: What to call it for people: its name, or else what kind of reason it is.
        note: What else they should know of it, in a few words; or "".
    """

    share: float
    motif: int
    name: str | None
    box: Sequence[float]
    heat: Sequence[Sequence[float]] = dataclasses.field(repr=False)
    kind: Literal["part", "whole", "nothing", "rest"]
    is_typical: bool
    looks: Sequence[str]
    examples: Sequence[Crop]
    title: str = ""
    note: str = ""

    def __post_init__(self) -> None:
        notes = [f"motif {self.motif}"] if self.name else []
        if self.looks:
            notes.append(f"looks like {' and '.join(self.looks)}")
        if self.kind == "part" and not self.is_typical:
            notes.append("a loose match")
        object.__setattr__(self, "title", self.name or title_of(self.motif, self.kind))
        object.__setattr__(self, "note", ", ".join(notes))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassMotif:
    """One thing that a class rests on.

    Attributes:
        label: The class.
        motif: The motif's id, for `edit`. It stays the same from lesson to lesson.
        name: What a person has called it; else the phrase that clearly suits it; else None.
        share: Its share of the class's votes, on average over the class's learned images.
        examples: Its most typical places in those. There are none without records.
        kind: A `part` is a group of alike regions. The others are the votes of the subject as a `whole`, and of
            `nothing` else having been found.
        looks: Any of `background`, `border` and `text`: hints that it may be a shortcut.
        leads_in: The share of the class's images in which it is the largest reason.
        is_named_by_person: Whether `name` was given with `edit`.
    """

    label: str
    motif: int
    name: str | None
    share: float
    examples: Sequence[Crop]
    kind: Literal["part", "whole", "nothing"]
    looks: Sequence[str]
    leads_in: float
    is_named_by_person: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptMap:
    """Where a concept is in an image.

    Attributes:
        heat: Rows of a grid over `box`. If the model can tell what is seen, 1 is just enough; else there is no scale.
        box: The part of the image that the grid covers: left, top, right and bottom, as shares of its sides.
        seen: Whether the concept is seen; None if the model cannot tell.
    """

    heat: Sequence[Sequence[float]]
    box: Sequence[float]
    seen: bool | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why an image got its class.

    Attributes:
        answer: The model's own prediction.
        head: What turns concepts into a class for the rest: `own`, `probe` or `match`.
        before: The two likeliest classes under that head, with their probabilities.
        after: The same after the intervention; None without one.
        supporting: What most favours the first of `before` over the second. With `evidence`, those are concepts that
            are seen; or if none of them does, the reasons themselves, each under its `title`.
        opposing: What most favours the second.
        nearest: The most similar training images, if the model keeps records.
        seen: The concepts of the first of `before` that are seen in the image, with their places; and then any that
            name a reason, or are seen and count against it. None if the model cannot tell what is seen.
        not_seen: The concepts that are typical of that class, but not seen here. None likewise.
        caveats: What a reader should know before trusting the rest, in sentences.
        maps: Heat maps by concept, from the same pass as the rest; None unless `with_maps` asks for them. Each is None
            for a method that has no maps.
        evidence: The reasons for the answer's class, the largest first. Their shares sum to 1. Empty unless the
            method's regions vote, as those of `region_votes` do.
        runner_up_evidence: Likewise for the runner-up: shares of its own votes, however few those are.
        second_look: The parts of the image that were looked at again from closer, as boxes. Their regions vote too.
        evidence_by_label: Likewise for each class in `answer.labels`.
    """

    answer: Answer
    head: str
    before: Mapping[str, float]
    after: Mapping[str, float] | None
    supporting: Sequence[Effect]
    opposing: Sequence[Effect]
    nearest: Sequence[Neighbour]
    seen: Sequence[Finding] | None = None
    not_seen: Sequence[str] | None = None
    caveats: Sequence[str] = ()
    maps: Mapping[str, ConceptMap | None] | None = None
    evidence: Sequence[Evidence] = ()
    runner_up_evidence: Sequence[Evidence] = ()
    second_look: Sequence[Sequence[int]] = ()
    evidence_by_label: Mapping[str, Sequence[Evidence]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedPhoto:
    """An image that the model has a record of.

    Attributes:
        path: Where it was last seen; None for an image from memory.
        label: Its class. In a multi-label model, the first of them, or `no class`.
        digest: Of its content, as `file_image(path, name).digest()` gives it.
        labels: All its classes.
    """

    path: str | None
    label: str
    digest: str
    labels: Sequence[str] = dataclasses.field(default=(), compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suspect:
    """A learned image that deserves a look. For a multi-label model, each class here is a list between bars.

    Attributes:
        path: Where it was last seen; None for an image from memory.
        label: Its class.
        suggested: The class that it may belong to; None for an outlier, or the likelier of two near-duplicates.
        reason: Why it is listed, in words.
        digest: As in `LearnedPhoto`.
        learned: Its class once more. In a table, that shows which rows a person has changed.
        kind: The main reason. One that is `mislabelled` can have a `twin` too.
        score: How suspect it is among those of its kind; higher is more so.
        rival: If it is `mislabelled`, the class that the other images would give it. In a `conflict`, the other label.
        twin: A learned image of another class that is nearly the same.
    """

    path: str | None
    label: str
    suggested: str | None
    reason: str = ""
    digest: str
    learned: str = ""
    kind: Literal["mislabelled", "duplicate", "outlier", "conflict"] = "mislabelled"
    score: float = 0.0
    rival: str | None = None
    twin: LearnedPhoto | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", self.reason or self.worded(PYTHON))
        object.__setattr__(self, "learned", self.learned or self.label)

    def worded(self, wording: Wording) -> str:
        """Returns the reason for one kind of reader, whose `wording` writes the twin's path."""
        reasons = []
        if self.kind == "mislabelled":
            reasons.append(f"perhaps mislabelled: without it, the other photos would call it {self.rival!r}")
        if self.kind == "conflict":
            reasons.append(f"a conflict: another of the combined models labelled it {self.rival!r}")
        if self.kind == "outlier":
            reasons.append(f"an outlier: it is unlike the other photos of {self.label!r}")
        if self.twin:
            name = wording.image(ImageName(self.twin.path)) if self.twin.path else "an image"
            reasons.append(f"a near-duplicate: nearly the same as {name}, which is labelled {self.twin.label!r}")
        return "; and ".join(reasons)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suggestion:
    """An image that is worth labelling.

    Attributes:
        path: As it was given.
        reason: Why, in words.
    """

    path: str
    reason: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """Where `sort` puts one image. A multi-label model gives it one for each of its classes, or one in `no class`.

    Attributes:
        path: As it was given.
        folder: The folder's name: a class, `uncertain`, or a group of no known class, such as `new-1`.
        label: The likeliest known class.
        name: For a new group, the candidate that suits it best; None without candidates.
        seen: For a new group, those of the model's concepts that most of its typical images show.
        copy: The path of its copy or link, whose name may have gained a number; None if nothing was written.
        predicted: The label once more. In a table, that shows which rows a person has changed.
    """

    path: str
    folder: str
    label: str
    name: str | None = None
    seen: Sequence[str] = ()
    copy: str | None = None
    predicted: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "predicted", self.predicted or self.label)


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
