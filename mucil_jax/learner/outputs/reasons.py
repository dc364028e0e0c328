"""Explanations: the evidence for a class, the concepts' effects, and the motifs that a class rests on."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from mucil_jax.learner.outputs.answers import Answer, Finding

_KINDS = {"whole": "the subject as a whole", "nothing": "nothing else was found", "rest": "smaller reasons together"}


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
