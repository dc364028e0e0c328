"""Rows about single photos of a collection: learned, to review, to label, or sorted."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from mucil_jax.errors import PYTHON, ImageName, Wording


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
