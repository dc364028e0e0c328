"""What a lesson, an edit, an undo or a redo can do to a model: one small class for each, with no words in it.

`dataclasses.asdict` turns an event into JSON, and `from_json` turns that back. `sentences.py` words them.
An event about one image has its `digest` and its `path`, which is None for an image from memory and in the history.
"""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

SHORT_DIGEST = 8  # Too short to identify an image.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImagesLearned:
    """New images were learned."""

    kind: Literal["images_learned"] = "images_learned"
    images: int
    classes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageRelabelled:
    """A learned image was moved to another class. In a multi-label model, `old` and `new` list classes between bars."""

    kind: Literal["image_relabelled"] = "image_relabelled"
    digest: str
    path: str | None
    old: str
    new: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageForgotten:
    """A learned image was dropped."""

    kind: Literal["image_forgotten"] = "image_forgotten"
    digest: str
    path: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClicksForgotten:
    """The clicks on an image that was never learned were dropped."""

    kind: Literal["clicks_forgotten"] = "clicks_forgotten"
    digest: str
    path: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxesForgotten:
    """What was kept of an image with boxes to ignore was dropped. Their rule stays, until a purge makes it again."""

    kind: Literal["boxes_forgotten"] = "boxes_forgotten"
    digest: str
    path: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelKept:
    """A person has looked at a learned image, and found its label right."""

    kind: Literal["label_kept"] = "label_kept"
    digest: str
    path: str | None
    label: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelsConflict:
    """Models that were combined gave one image two labels. It has the one that was `kept`."""

    kind: Literal["labels_conflict"] = "labels_conflict"
    digest: str
    path: str | None
    kept: str
    other: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelsCombined:
    """The model was made of others. Of its `images`, so many were `shared` by several of them."""

    kind: Literal["models_combined"] = "models_combined"
    names: Sequence[str]
    images: int
    shared: int
    classes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImagesMoved:
    """Learned images came again with another path or group."""

    kind: Literal["images_moved"] = "images_moved"
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorrectionsConfirmed:
    """Images came with the label that they had been corrected to."""

    kind: Literal["corrections_confirmed"] = "corrections_confirmed"
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxesNoted:
    """Learned images came again with boxes that they did not have."""

    kind: Literal["boxes_noted"] = "boxes_noted"
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class AbsencesNoted:
    """Learned images turned out to lack a class that was unknown in them."""

    kind: Literal["absences_noted"] = "absences_noted"
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeveralLabelsAllowed:
    """The model became multi-label."""

    kind: Literal["several_labels_allowed"] = "several_labels_allowed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassesAdded:
    """The model gained classes."""

    kind: Literal["classes_added"] = "classes_added"
    names: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassRemoved:
    """A class was dropped, with its images. It has none if the last was forgotten or relabelled.

    In a multi-label model, the images that show another class too are `kept`.
    """

    kind: Literal["class_removed"] = "class_removed"
    name: str
    images: int
    kept: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassMerged:
    """A class became part of another."""

    kind: Literal["class_merged"] = "class_merged"
    name: str
    target: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassRenamed:
    """A class was given another name."""

    kind: Literal["class_renamed"] = "class_renamed"
    old: str
    new: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class NameReleased:
    """A class's former name was set free."""

    kind: Literal["name_released"] = "name_released"
    name: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptsAdded:
    """The model gained concepts. If they are not `listed` by a class, they came with single images."""

    kind: Literal["concepts_added"] = "concepts_added"
    concepts: Sequence[str]
    listed: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptsChosen:
    """The model chose a new class's list itself."""

    kind: Literal["concepts_chosen"] = "concepts_chosen"
    name: str
    concepts: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptsGained:
    """A class's list gained concepts."""

    kind: Literal["concepts_gained"] = "concepts_gained"
    name: str
    concepts: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptsLost:
    """A class's list lost concepts."""

    kind: Literal["concepts_lost"] = "concepts_lost"
    name: str
    concepts: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConceptsAnswered:
    """The model was told which concepts are in single images."""

    kind: Literal["concepts_answered"] = "concepts_answered"
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartLearned:
    """The model learned where a part is from clicks on `images`. `concepts` are those that name it."""

    kind: Literal["part_learned"] = "part_learned"
    part: str
    images: int
    concepts: Sequence[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotifNamed:
    """A motif of the class `label` was given a person's name; or with None, lost it."""

    kind: Literal["motif_named"] = "motif_named"
    motif: int
    label: str
    name: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotifIgnored:
    """The regions that are like a motif of the class `label` ceased to vote, for any class.

    By class, `images` counts the learned images that lost a region, and `shares` has those regions' share of its votes.
    """

    kind: Literal["motif_ignored"] = "motif_ignored"
    motif: int
    label: str
    name: str | None
    images: Mapping[str, int]
    shares: Mapping[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxesIgnored:
    """The same for the regions that are like what lies in the boxes on `boxed` images."""

    kind: Literal["boxes_ignored"] = "boxes_ignored"
    boxed: int
    images: Mapping[str, int]
    shares: Mapping[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RulesRemade:
    """A purge made so many `rules` for ignoring again, without the dropped images. Others were `lost` with those."""

    kind: Literal["rules_remade"] = "rules_remade"
    rules: int
    lost: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class NamingCompleted:
    """A repeated lesson has fitted the concepts and named the motifs of a revision that was saved without."""

    kind: Literal["naming_completed"] = "naming_completed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubjectChanged:
    """The model was told what its images are of; or with None, to infer that."""

    kind: Literal["subject_changed"] = "subject_changed"
    about: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetAsideChosen:
    """The model was told which class to set aside, and what share of other images it may lose; or with None, none."""

    kind: Literal["set_aside_chosen"] = "set_aside_chosen"
    name: str | None = None
    miss_rate: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordsSwitched:
    """The model began or ceased to keep records."""

    kind: Literal["records_switched"] = "records_switched"
    keeps_records: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderTried:
    """Adapters were tried on the image encoder. The fields are those of `Adaptation.figures`."""

    kind: Literal["encoder_tried"] = "encoder_tried"
    kept: bool
    frozen: float | None
    adapted: float | None
    images: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class SecondLookSet:
    """The second look was forced `on` or `off`, or left to the trials, which is `auto`."""

    kind: Literal["second_look_set"] = "second_look_set"
    choice: Literal["auto", "on", "off"]
    is_on: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class SecondLookTried:
    """The second look was tried on held-out images. The counts are of this lesson and the earlier ones together."""

    kind: Literal["second_look_tried"] = "second_look_tried"
    is_on: bool
    images: int
    right_without: int
    right_with: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxesTried:
    """A second look at their boxes was tried on held-out images of this lesson."""

    kind: Literal["boxes_tried"] = "boxes_tried"
    images: int
    right_without: int
    right_with: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Purged:
    """The other revisions were deleted, and the cached features of dropped images."""

    kind: Literal["purged"] = "purged"
    revisions: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Undone:
    """The change that made a revision was taken back. `events` are that change's."""

    kind: Literal["undone"] = "undone"
    revision: int
    events: "Sequence[Event]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Redone:
    """An undone change was made again. `events` are that change's."""

    kind: Literal["redone"] = "redone"
    revision: int
    events: "Sequence[Event]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noted:
    """A change that an earlier release saved, which is known only by its sentence."""

    kind: Literal["noted"] = "noted"
    text: str


ImageEvent = ImageRelabelled | ImageForgotten | ClicksForgotten | BoxesForgotten | LabelKept | LabelsConflict
Event = (
    ImageEvent
    | ImagesLearned
    | ModelsCombined
    | ImagesMoved
    | CorrectionsConfirmed
    | BoxesNoted
    | AbsencesNoted
    | SeveralLabelsAllowed
    | ClassesAdded
    | ClassRemoved
    | ClassMerged
    | ClassRenamed
    | NameReleased
    | ConceptsAdded
    | ConceptsChosen
    | ConceptsGained
    | ConceptsLost
    | ConceptsAnswered
    | PartLearned
    | MotifNamed
    | MotifIgnored
    | BoxesIgnored
    | RulesRemade
    | NamingCompleted
    | SubjectChanged
    | SetAsideChosen
    | RecordsSwitched
    | EncoderTried
    | SecondLookSet
    | SecondLookTried
    | BoxesTried
    | Purged
    | Undone
    | Redone
    | Noted
)

_KINDS = {it.kind: it for it in typing.get_args(Event)}


def for_history(event: Event) -> Event:
    """Returns an event as it is kept for good: with no path, and only the start of a digest."""
    if isinstance(event, ImageEvent):
        return dataclasses.replace(event, path=None, digest=event.digest[:SHORT_DIGEST])
    return event


def from_json(saved: Mapping[str, Any]) -> Event:
    """Makes an event from its fields. It raises `KeyError` or `TypeError` if they are not an event's."""
    nested = {"events": [from_json(it) for it in saved["events"]]} if "events" in saved else {}
    event: Event = _KINDS[saved["kind"]](**{**saved, **nested})
    return event
