"""Step 1 of a lesson: from photos to records with features, and no labels yet.

It needs the encoders and nothing else of the model, so it can run anywhere, on any share of the photos.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record
from mucil_jax.model.shard import Column
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import in_threads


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
    columns = dict(zip(kinds, encoders.store.compute(list(kinds.values()), images, digests), strict=True))
    has_regions = isinstance(components.method, Voting)
    sizes = in_threads("Measuring images", upright_size, images) if has_regions else [None] * len(images)
    records = [
        Record(
            digest=digest,
            pixels=pixels,
            features=features_digest(pooled),
            path=photo.place,
            group=photo.group,
            size=size,
        )
        for (photo, digest, pixels), pooled, size in zip(photos, columns["pooled"], sizes, strict=True)
    ]
    return Records.of(records, columns)
