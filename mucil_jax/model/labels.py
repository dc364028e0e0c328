"""What can be said of one photo: its class, boxes, points and answers about concepts, each with where it came from.

Places are in pixels of the upright, uncropped photo, from its top left corner.
"""

import dataclasses
from collections.abc import Mapping
from typing import Literal

SourceKind = Literal["folder", "table", "program", "correction", "guess", "unknown"]


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a label came from.

    Attributes:
        kind: A class `folder`, a `table` or other file of labels, a `program` that passed it as an argument, a person's
            `correction`, or a model's `guess`. It is `unknown` for a label from a format that kept no sources.
        path: The table, or the photo itself in its class folder; "" if no file gave the label.
    """

    kind: SourceKind
    path: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassLabel:
    """The photo shows this class."""

    class_id: int
    source: Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxLabel:
    """One thing of this class lies within these edges."""

    class_id: int
    left: float
    top: float
    right: float
    bottom: float
    source: Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class PointLabel:
    """A part, such as "wing", is at this point."""

    part: str
    x: float
    y: float
    source: Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptAnswers:
    """Whether the photo shows each of some concepts."""

    shown: Mapping[str, bool]
    source: Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim:
    """The class that one source has given a photo, whether or not the model took it.

    Claims let a lesson tell a new label from an old one that has been corrected since.

    Attributes:
        label: As the source wrote it.
        source: Who said so.
        is_replaced: Whether that source has said otherwise since, or is gone.
    """

    label: str
    source: Source
    is_replaced: bool = False
