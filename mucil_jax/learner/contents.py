"""Listing what a model has records of: its photos, and every label on them."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from mucil_jax.files import label_lists
from mucil_jax.learner.outputs import LearnedPhoto
from mucil_jax.model.folder import Revision
from mucil_jax.model.labels import Source
from mucil_jax.model.records import Record


@dataclasses.dataclass(frozen=True, kw_only=True)
class Label:
    """One thing that a model was told about one image.

    Attributes:
        path: Where the image was last seen; None for an image from memory.
        digest: As in `LearnedPhoto`.
        kind: The image's `class`, a `box` around a thing of that class, a `point` on a part, or a `concept`'s answer.
        name: The class, the part or the concept.
        is_shown: False if the image was said to lack the concept.
        place: A box's left, top, right and bottom, or a point's x and y, in pixels of the upright image; else empty.
        source: Where the label came from. Its `kind` is `folder`, `table`, `program`, `correction`, `guess` or
            `unknown`, and its `path` is the file that gave it, if any.
    """

    path: str | None
    digest: str
    kind: Literal["class", "box", "point", "concept"]
    name: str
    is_shown: bool = True
    place: tuple[float, ...] = ()
    source: Source


class Point(NamedTuple):
    """A click on a part, as `edit(points=...)` takes it."""

    path: str
    part: str
    x: float
    y: float


def photos(revision: Revision) -> list[LearnedPhoto]:
    """Lists the learned images that have records."""
    classes = revision.saved.model.catalog.classes
    records = revision.saved.archive.records
    names = ([classes[class_id] for class_id in record.class_ids] for record in records)
    return [
        LearnedPhoto(path=it.path or None, label=label_lists.joined(own[:1]), digest=it.digest, labels=own)
        for it, own in zip(records, names, strict=True)
    ]


def digests(revision: Revision, pixels: Iterable[str]) -> dict[str, str]:
    """Maps each of some pixel digests to the digest of the record that has those pixels, if one has."""
    return {own: record.digest for own, record in revision.saved.archive.records.known(pixels).items()}


def labels(revision: Revision) -> list[Label]:
    """Lists the labels of the learned images, and then those of the images that were only clicked on."""
    classes = revision.saved.model.catalog.classes

    def of_record(record: Record) -> Iterator[Label]:
        label = functools.partial(Label, path=record.path or None, digest=record.digest)
        for own in record.classes:
            yield label(kind="class", name=classes[own.class_id], source=own.source)
        for box in record.boxes:
            edges = (box.left, box.top, box.right, box.bottom)
            yield label(kind="box", name=classes[box.class_id], place=edges, source=box.source)
        for point in record.points:
            yield label(kind="point", name=point.part, place=(point.x, point.y), source=point.source)
        for answers in record.answers:
            for concept, is_shown in answers.shown.items():
                yield label(kind="concept", name=concept, is_shown=is_shown, source=answers.source)

    archive = revision.saved.archive
    return [label for record in archive.records + archive.clicked for label in of_record(record)]


def points(revision: Revision) -> list[Point]:
    """Lists the clicks on images that have a path."""
    archive = revision.saved.archive
    records = archive.records + archive.clicked
    clicked = records.select(np.flatnonzero(records.index.has_points))
    return [Point(record.path, it.part, it.x, it.y) for record in clicked if record.path for it in record.points]
