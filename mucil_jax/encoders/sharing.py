"""Evening out the feature caches of a job's hosts, which may have a common disk, one each, or some of both."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from mucil_jax.encoders.cache import FeatureCache
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.runtime import hosts, stopping, storage

_ROUND_BYTES = 2**27

_Offer = Mapping[str, list[np.ndarray | None]]  # By digest, the image's features of each kind.


def holders(cache: FeatureCache, kind: Kind, digests: Sequence[str]) -> Bool[np.ndarray, "host image"]:
    """Tells, for each host and image, whether that host's cache has it."""
    cache.refresh()
    return np.stack(hosts.gather(np.array([cache.has(kind, digest) for digest in digests], bool)))


def spread(cache: FeatureCache, kind: Kind, digests: Sequence[str], row_bytes: int) -> None:
    """Sends what some caches have to those that lack it. Any host may meet any image in its part of a batch."""
    is_writer = _is_first_on_its_disk(cache)
    held = holders(cache, kind, digests)
    wanted = np.flatnonzero(held.any(axis=0) & ~held.all(axis=0))
    is_mine = held.argmax(axis=0) == hosts.index()
    kinds = list(dict.fromkeys([POOLED, kind]))

    def read(rows: np.ndarray) -> _Offer:
        stopping.check()
        return {digests[row]: [cache.read(it, digests[row]) for it in kinds] for row in rows[is_mine[rows]]}

    def write(offers: list[_Offer]) -> None:
        new = {
            digest: arrays
            for offer in offers
            for digest, arrays in offer.items()
            if not cache.has(kind, digest) and all(array is not None for array in arrays)
        }
        if new and is_writer:
            by_kind = map(np.stack, zip(*new.values(), strict=True))
            cache.write(list(new), dict(zip(kinds, by_kind, strict=True)))

    size = max(_ROUND_BYTES // row_bytes, 1)
    for start in range(0, len(wanted), size):
        offers = hosts.on_each(functools.partial(read, wanted[start : start + size]))
        hosts.together(functools.partial(write, offers))
    cache.refresh()


def _is_first_on_its_disk(cache: FeatureCache) -> bool:
    """Tells whether no earlier host shares this host's cache. Each leaves a mark, and looks for the others' marks."""
    marks = [cache.folder / name for name in hosts.gather(storage.staging_name())]
    own = marks[hosts.index()]

    def leave_mark() -> None:
        with storage.cache_errors():
            cache.folder.mkdir(parents=True, exist_ok=True)
            own.touch()

    hosts.together(leave_mark)
    is_first = not any(mark.exists() for mark in marks[: hosts.index()])
    hosts.gather(None)
    storage.remove(own)
    return is_first
