"""`edit(points=...)`: teaching where parts are, from clicks on any photos.

A click's coordinates go into its photo's record. The method keeps what the encoder saw around them.
"""

import collections
import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.concepts import wording
from mucil_jax.concepts.points import read_points
from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.protocols import view_in_file
from mucil_jax.errors import (
    Argument,
    Fix,
    ImageName,
    InputError,
    Setting,
    UnsupportedError,
    listing,
    suggest,
)
from mucil_jax.files.images import pixel_digest, upright_size
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.reading import checked_phrase, one_read_by, readable, source_of_argument
from mucil_jax.methods.abilities import Click, Seeing
from mucil_jax.model import events
from mucil_jax.model.components import Components
from mucil_jax.model.labels import PointLabel
from mucil_jax.model.records import Record, RecordIndex
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

Points = str | os.PathLike[str] | Iterable[tuple[Picture, str, float, float]]


class _Clicked(NamedTuple):
    """One photo with the points on it."""

    photo: Photo
    digest: str
    points: list[PointLabel]


@dataclasses.dataclass(frozen=True)
class Part:
    """A part that can be clicked on: the `name` that it is kept under, and the `concepts` whose maps it replaces."""

    name: str
    concepts: list[str]


def part_in(phrase: str) -> str:
    """Returns the part to offer for clicks on a phrase: "beak" for "a long beak", and all of "spots on the back"."""
    parsed = wording.parse(phrase)
    return parsed.part if parsed.part and parsed.phrase.endswith(parsed.part) else parsed.phrase


def checked_part(given: str, concepts: Iterable[str], clicked: Iterable[str]) -> Part:
    """Says what clicks on a part would change, given the parts that are `clicked` already.

    It raises for a word that only describes, such as "colour" or "purple". Clicks on that would replace the maps of
    concepts about quite different parts.
    """
    name = wording.part_name(checked_phrase(given))
    parts = {name, *clicked}
    served = [concept for concept in concepts if wording.named_part(concept, parts) == name]
    others = [it for it in served if wording.part_name(it) != name and wording.parse(it).part != name]
    if wording.is_filler(name) or (others and name in wording.COLOURS):
        harm = f" Clicks on it would move {listing(others, 3)} to one place." if len(others) > 1 else ""
        raise InputError(f"{name!r} is not a part.{harm} Name the thing that you click on, such as 'wing'.")
    return Part(name, served)


def note(draft: Draft, components: Components, given: Points) -> Draft:
    """Notes clicks for the next fit. They replace earlier ones on the same part of the same photo."""
    method = components.method
    if not isinstance(method, Seeing):
        raise UnsupportedError(
            f"{components.config.method} cannot learn from clicks.",
            Fix("Learn a new model with ", Setting("method", "region_votes"), "."),
        )
    pointed = draft.by_position(np.flatnonzero(draft.at_positions.index.has_points))
    unlearned = {record.digest: record for record in draft.clicked}
    photos = _read(given, components)
    counts = collections.Counter(part for it in photos for part in dict.fromkeys(point.part for point in it.points))
    all_parts = {point.part for it in (*pointed.values(), *unlearned.values()) for point in it.points} | set(counts)
    parts = [checked_part(name, draft.catalog.concepts, all_parts) for name in counts]
    clicks = []
    for clicked in photos:
        record, own = _encoded(clicked, components)
        learned = draft.with_identities(record.identities())
        position = RecordIndex(learned.items()).find(record)
        earlier = next((it for it in unlearned.values() if it.has_view_of(record)), None)
        if earlier is None and position is not None and learned[position].has_view_of(record):
            kept = learned[position].with_points(record.points, record.size)
            draft = draft.amending({position: kept})
        else:
            kept = earlier or record
            kept = dataclasses.replace(kept, path=record.path or kept.path).with_points(record.points, record.size)
            unlearned[kept.digest] = kept
        clicks += [click._replace(digest=kept.digest) for click in own]
    state = draft.state()
    assert state is not None
    _warn_of_slips(parts, draft.catalog.concepts)
    for part in parts:
        draft = draft.noting(events.PartLearned(part=part.name, images=counts[part.name], concepts=part.concepts))
    return dataclasses.replace(
        draft, clicked=Records.of(list(unlearned.values())), prepared=method.with_clicks(state, clicks)
    )


def _read(given: Points, components: Components) -> list[_Clicked]:
    """Reads the `points` argument, and gathers the points on each photo."""
    rows = list(read_points(user_path(given)) if isinstance(given, str | os.PathLike) else given)
    if not rows or any(not isinstance(row, Sequence) or len(row) != 4 for row in rows):
        raise InputError(
            Argument("points"), " must be a file, or a list of (image, concept, x, y) with at least one entry."
        )
    if odd := [it for row in rows for it in row[2:] if not isinstance(it, numbers.Real)]:
        raise InputError(f"A point's x and y must be numbers, not {odd[0]!r}.")
    if all(0 <= it <= 1 for row in rows for it in row[2:]):
        raise InputError("All the points lie within one pixel of the corner. Give x and y in pixels, not as shares.")
    photos = [one_read_by(components.config, row[0]) for row in rows]
    photos, digests = readable(components.encoders.frozen().store, photos, skip_damaged=False, may_skip=False)
    source = source_of_argument(given)
    by_digest: dict[str, _Clicked] = {}
    for digest, photo, (_, part, x, y) in zip(digests, photos, rows, strict=True):
        point = PointLabel(part=wording.part_name(checked_phrase(part)), x=float(x), y=float(y), source=source)
        by_digest.setdefault(digest, _Clicked(photo, digest, [])).points.append(point)
    return list(by_digest.values())


def _encoded(clicked: _Clicked, components: Components) -> tuple[Record, list[Click]]:
    """Checks the points against their photo. Returns its record, and a click for each part as the method takes it."""
    store = components.encoders.frozen().store
    image = clicked.photo.image
    left, top, right, bottom = view_in_file(store.encoder, image.load())
    by_part = collections.defaultdict(list)
    for point in clicked.points:
        if not (math.isfinite(point.x + point.y) and left <= point.x <= right and top <= point.y <= bottom):
            raise InputError(
                f"The point ({point.x:g}, {point.y:g}) for {point.part!r} is outside ",
                ImageName(image.name),
                f", of which the model sees x from {left:g} to {right:g} and y from {top:g} to {bottom:g}. "
                "Give pixels of the upright photo.",
            )
        by_part[point.part].append(((point.x - left) / (right - left), (point.y - top) / (bottom - top)))
    tokens = store.read(store.tokens, [image], [clicked.digest])
    record = Record(
        digest=clicked.digest,
        pixels=pixel_digest(image),
        features=features_digest(store.computed(POOLED, tokens)[0]),
        path=clicked.photo.place,
        size=upright_size(image),
        points=tuple(clicked.points),
    )
    return record, [Click(clicked.digest, tokens[0], part, places) for part, places in by_part.items()]


def _warn_of_slips(parts: Iterable[Part], concepts: Iterable[str]) -> None:
    """Warns of each part that no concept names, if it is spelled nearly as a word of theirs."""
    words = {word for concept in concepts for word in concept.split()}
    for part in parts:
        if not part.concepts and (hint := suggest(part.name, words)):
            log.warning("No concept names %r, so it is a part of its own.%s", part.name, hint)
