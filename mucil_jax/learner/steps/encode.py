"""Step 1 of a lesson: from photos to records with features, and no labels yet.

It needs the encoders and nothing else of the model, so a cluster can do it: see `FeatureStore.twin`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.files import spreading
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record
from mucil_jax.model.shard import Column
from mucil_jax.model.shards import Records

_ROWS_A_PART = 2048  # A multiple of a shard's rows.


class Identified(NamedTuple):
    """A photo that can be read, with the digests of its file and of its pixels."""

    photo: Photo
    digest: str
    pixels: str = ""


def encode(photos: Sequence[Identified], components: Components, may_cache: bool) -> Records:
    """Returns a record for each photo, in order.

    Args:
        photos: The photos.
        components: Their encoder, and the method, which may want a summary of each beside its pooled features.
        may_cache: Whether the features go through the cache, so that a kill loses no work. A method that learns from
            every token needs the cache in any case.
    """
    if not photos:
        return Records()
    encoders = components.encoders.frozen()
    images = [it.photo.image for it in photos]
    digests = [it.digest for it in photos]
    summary = summary_kind(components.method)
    if may_cache or summary is None:
        encoders.store.fill(summary or encoders.cached_kind, images, digests)
    kinds: dict[Column, Kind] = {"pooled": POOLED}
    if summary and summary != POOLED:
        kinds["summary"] = summary
    has_regions = isinstance(components.method, Voting)
    sizes = spreading.each("Measuring images", upright_size, images) if has_regions else [None] * len(images)
    measured = zip(photos, sizes, strict=True)

    def records_of(features: list[np.ndarray]) -> Records:
        columns = dict(zip(kinds, features, strict=True))
        records = [
            Record(
                digest=digest,
                pixels=pixels,
                features=features_digest(pooled),
                path=photo.place,
                group=photo.group,
                size=size,
            )
            for pooled, ((photo, digest, pixels), size) in zip(columns["pooled"], measured, strict=False)
        ]
        return Records.of(records, columns)

    return Records.joined(map(records_of, _parts(encoders.store.batches(list(kinds.values()), images, digests))))


def _parts(batches: Iterable[list[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Regroups batches of features into parts of one length, so that shards do not depend on who encoded them."""
    pending = []
    rows = 0
    for batch in batches:
        pending.append(batch)
        rows += len(batch[0])
        while rows >= _ROWS_A_PART:
            joined = [np.concatenate(own) for own in zip(*pending, strict=True)]
            yield [it[:_ROWS_A_PART] for it in joined]
            pending = [[it[_ROWS_A_PART:] for it in joined]]
            rows -= _ROWS_A_PART
    if rows:
        yield [np.concatenate(own) for own in zip(*pending, strict=True)]
