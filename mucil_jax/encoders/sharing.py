"""Evening out the token caches of a job's hosts, which may have a common disk, one each, or some of both."""

import uuid
from collections.abc import Sequence

import numpy as np

from mucil_jax.encoders.cache import Kind, TokenCache
from mucil_jax.runtime import hosts, stopping, storage

_ROUND_BYTES = 2**27


def holders(cache: TokenCache, kind: Kind, digests: Sequence[str]) -> np.ndarray:
    """For each host and image, whether that host's cache has it."""
    cache.refresh()
    return np.stack(hosts.gather(np.array([cache.has(kind, digest) for digest in digests], bool)))


def spread(cache: TokenCache, kind: Kind, digests: Sequence[str], row_bytes: int) -> None:
    """Sends what some caches have to those that lack it. Any host may meet any image in its part of a batch."""
    is_writer, held = _is_first_on_its_disk(cache), holders(cache, kind, digests)
    wanted = np.flatnonzero(held.any(axis=0) & ~held.all(axis=0))
    is_mine, size = held.argmax(axis=0) == hosts.index(), max(_ROUND_BYTES // row_bytes, 1)

    def read(rows: np.ndarray) -> dict[str, list[np.ndarray | None]]:
        stopping.check()
        kinds: list[Kind] = ["pooled", "tokens"] if kind == "tokens" else ["pooled"]
        return {digests[row]: [cache.read(it, digests[row]) for it in kinds] for row in rows[is_mine[rows]]}

    def write(offers: list[dict[str, list[np.ndarray | None]]]) -> None:
        new = {
            digest: arrays
            for offer in offers
            for digest, arrays in offer.items()
            if not cache.has(kind, digest) and all(array is not None for array in arrays)
        }
        if new and is_writer:
            pooled, *tokens = map(np.stack, zip(*new.values(), strict=True))
            cache.write(list(new), pooled, tokens[0] if tokens else None)

    for start in range(0, len(wanted), size):
        offers = hosts.on_each(lambda: read(wanted[start : start + size]))  # noqa: B023  It is called at once.
        hosts.together(lambda: write(offers))  # noqa: B023
    cache.refresh()


def _is_first_on_its_disk(cache: TokenCache) -> bool:
    """Each host leaves a mark, and looks for the marks of those before it."""
    marks = [cache.folder / name for name in hosts.gather(f"{storage.STAGING_PREFIX}{uuid.uuid4().hex}")]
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
