"""What a model keeps of one photo: what tells it from others, its group, and its labels. There are no pixels.

A record's features lie beside it in a shard: see `shard.py`.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int8

from mucil_jax.model.labels import BoxLabel, Claim, ClassLabel, ConceptAnswers, PointLabel, Source

_LABEL_TYPES = {
    "classes": ClassLabel,
    "boxes": BoxLabel,
    "points": PointLabel,
    "answers": ConceptAnswers,
    "claims": Claim,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """One photo.

    Attributes:
        digest: Of its file.
        pixels: A digest of its pixels as they are stored, which tags and EXIF's rotation leave alone; "" if unknown.
        features: A digest of its pooled features, which are the same for the same picture in any file.
        path: Where it was last seen; "" for a photo from memory.
        size: Its upright width and height, if it has boxes, points or regions.
        group: The burst or patient that it belongs to; "" for none.
        classes: The classes that it shows. A photo that was only clicked on has none.
        absent: In a multi-label model, the ids of the classes that it lacks. Any other class is unknown.
        boxes: Where the things of those classes are.
        points: Where parts were clicked.
        answers: Which concepts it shows, by source. No concept is in two of them.
        claims: What each source has said of its class.
        disputes: The classes that other models gave it, by name, where combining found a conflict.
        is_kept: Whether a person has looked at its classes and found them right, so that `review` leaves it out.
    """

    digest: str
    pixels: str = ""
    features: str
    path: str = ""
    size: tuple[int, int] | None = None
    group: str = ""
    classes: tuple[ClassLabel, ...] = ()
    absent: tuple[int, ...] = ()
    boxes: tuple[BoxLabel, ...] = ()
    points: tuple[PointLabel, ...] = ()
    answers: tuple[ConceptAnswers, ...] = ()
    claims: tuple[Claim, ...] = ()
    disputes: tuple[tuple[str, ...], ...] = ()
    is_kept: bool = False

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Makes a record from its fields by name, as `json.dumps(record, default=vars)` writes them."""
        labels: dict[str, Any] = {
            name: tuple(kind(**it | {"source": Source(**it["source"])}) for it in saved[name])
            for name, kind in _LABEL_TYPES.items()
        }
        size = saved["size"] and tuple(saved["size"])
        disputes = tuple(map(tuple, saved.get("disputes", ())))
        return cls(**{**saved, **labels, "size": size, "absent": tuple(saved.get("absent", ())), "disputes": disputes})

    @property
    def class_ids(self) -> tuple[int, ...]:
        """Its classes. Only in a multi-label model may there be several, or none."""
        return tuple(it.class_id for it in self.classes)

    @property
    def class_id(self) -> int:
        """Its class, for code that needs a photo to have exactly one."""
        (only,) = self.classes
        return only.class_id

    @property
    def is_guess(self) -> bool:
        """Whether its class is a model's answer, of which no other source has said anything since."""
        return any(it.source.kind == "guess" for it in self.classes) and len(self.claims) < 2

    @property
    def concepts(self) -> dict[str, bool]:
        """Whether it shows each concept that it has an answer for."""
        return {concept: is_shown for own in self.answers for concept, is_shown in own.shown.items()}

    def identities(self) -> list[str]:
        """Returns keys that two records share if they are of one photo: in the same file, or saved in another way."""
        return [key for key in (self.digest, self.features, self.pixels) if key]

    def has_view_of(self, other: "Record") -> bool:
        """Tells whether a place means the same in both. It does not in a copy that its tags turn on its side."""
        return self.digest == other.digest or self.features == other.features

    def with_class(self, old_id: int, new_id: int, source: Source | None = None) -> Self:
        """Puts one class in place of another, in its boxes too. Without a `source`, the label keeps its own."""
        classes = [
            ClassLabel(class_id=new_id, source=source or it.source) if it.class_id == old_id else it
            for it in self.classes
        ]
        boxes = [dataclasses.replace(it, class_id=new_id) if it.class_id == old_id else it for it in self.boxes]
        return dataclasses.replace(self, classes=tuple(classes), boxes=tuple(boxes))

    def with_points(self, points: Sequence[PointLabel], size: tuple[int, int] | None) -> Self:
        """Adds clicks. They replace the earlier ones on the same parts."""
        parts = {point.part for point in points}
        others = [point for point in self.points if point.part not in parts]
        return dataclasses.replace(self, points=(*others, *points), size=size)

    def with_answers(self, shown: Mapping[str, bool], source: Source) -> Self:
        """Adds answers about concepts. They replace the earlier ones for the same concepts."""
        by_source = {
            own.source: {concept: it for concept, it in own.shown.items() if concept not in shown}
            for own in self.answers
        }
        by_source[source] = {**by_source.get(source, {}), **shown}
        answers = [ConceptAnswers(shown=own, source=its_source) for its_source, own in by_source.items() if own]
        return dataclasses.replace(self, answers=tuple(answers))


class Dropped(NamedTuple):
    """A photo that a person has taken out of the model, and that is not to come back unasked. It has no path.

    Attributes:
        identities: Those of its record, which are hashes.
        labels: The labels that it had, or was given.
        with_class: Whether it went with its whole class.
    """

    identities: Sequence[str]
    labels: Sequence[str]
    with_class: bool = False


class RecordIndex:
    """Finds the position of a photo among some records, which are given with their positions."""

    def __init__(self, records: Iterable[tuple[int, Record]] = ()) -> None:
        self._positions = {key: position for position, record in records for key in record.identities()}

    def find(self, record: Record) -> int | None:
        return next((self._positions[key] for key in record.identities() if key in self._positions), None)

    def add(self, record: Record, position: int) -> None:
        self._positions.update(dict.fromkeys(record.identities(), position))


def photo_concepts_of(records: Sequence[Record], concepts: Sequence[str]) -> Int8[np.ndarray, "image concept"] | None:
    """Returns the records' answers as +1, -1 and 0 for unknown; or None if there are none."""
    if not any(record.answers for record in records):
        return None
    column = {concept: position for position, concept in enumerate(concepts)}
    marks = np.zeros((len(records), len(concepts)), np.int8)
    for row, record in zip(marks, records, strict=True):
        shown = record.concepts
        row[[column[concept] for concept in shown]] = [1 if it else -1 for it in shown.values()]
    return marks
