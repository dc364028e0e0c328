"""Encoding images, once: what is computed goes into the feature cache, and is read from there afterwards."""

import collections
import contextlib
import functools
import inspect
import itertools
import math
import operator
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import filelock
import numpy as np

from mucil_jax.encoders import cache, checking, sharing
from mucil_jax.encoders.cache import FeatureCache
from mucil_jax.encoders.details import detailed, plain
from mucil_jax.encoders.kinds import DETAILED, POOLED, TOKENS, Kind
from mucil_jax.encoders.protocols import Attending, ImageEncoder, Network, attending, pixels_for
from mucil_jax.errors import MucilError, ResourceError, UnsupportedError
from mucil_jax.files import spreading
from mucil_jax.files.images import ImageSource
from mucil_jax.runtime import cluster, hosts, parallel, stopping, storage
from mucil_jax.runtime.deferred import Array, jax, jnp
from mucil_jax.runtime.progress import log, progress

_SHARD_BYTES = 2**28
_SHARD_SECONDS = 20.0  # The most work that a kill can lose.
_SPARE_BYTES = 2**30
_ROUND_IMAGES = 4096  # A host encodes this many, and then hears whether another has failed or been stopped.
_CACHED_IMAGES_AT_ONCE = 32
_IMAGES_A_WORKER = 64  # At a time. Few, so that a small lesson still reaches many workers.
_IMAGES_READ_AT_ONCE = 512
_RECENT_BYTES = 2**25
# Marks the images that were searched for damage before they were encoded. Those cached by version 0.1.0 were not.
_SOUND = Kind("sound", lambda tokens: np.ones((len(tokens), 1), np.float16))


class Twin(NamedTuple):
    """How a cluster's workers get a store that gives the same features: `make` is copied to each, and called there."""

    make: Callable[[], "FeatureStore"]
    suits_gpus: bool


class FeatureStore:
    """Gets an encoder's outputs for any images, from the cache where it has them.

    Args:
        encoder: The image encoder.
        most_rows: The most images that a device encodes at once; 0 leaves that to the store.
        is_detailed: Whether its `tokens` are detailed ones. Only then can it give a kind that is made from those.

    Attributes:
        twin: If it is set, `fill` and `compute` leave the encoding to the call's cluster.
    """

    twin: Twin | None = None

    def __init__(self, encoder: ImageEncoder, most_rows: int = 0, is_detailed: bool = False) -> None:
        self.encoder = encoder
        self.tokens = DETAILED if is_detailed else TOKENS
        self._most_rows = most_rows
        self._cache = FeatureCache(encoder.fingerprint)
        self._recent: dict[str, np.ndarray] = {}
        self.shape = functools.cache(lambda kind: kind.shape(encoder.token_shape))

    def computed(self, kind: Kind, tokens: np.ndarray) -> np.ndarray:
        """Makes features of any kind from this store's `tokens`."""
        return kind.compute(plain(tokens) if self.tokens.is_detailed and not kind.is_detailed else tokens)

    def digests(self, images: Sequence[ImageSource]) -> list[str]:
        """Returns the images' digests, or raises one error that names all those that cannot be read."""
        return checking.require_readable(self.digests_or_errors(images))

    def digests_or_errors(self, images: Sequence[ImageSource], is_hasty: bool = False) -> list[str | MucilError]:
        """Returns each image's digest, or why it cannot be read. Only images that were never encoded are test-read.

        If `is_hasty`, a file that starts and ends as it should is not test-read either.
        """
        self._cache.refresh()
        return checking.digests_or_errors(
            images,
            is_known=functools.partial(self._cache.has, _SOUND),
            will_be_read=lambda key: is_hasty and not self._cache.has(POOLED, key),
        )

    def missing(self, kind: Kind, keys: Sequence[str]) -> int:
        """Counts the images whose features of this kind are not in the cache, given their `cache_keys`."""
        return sum(not self._cache.has(kind, key) for key in set(keys))

    def fill(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> None:
        """Encodes what the cache lacks. If whole tokens do not fit on the disk, it keeps the pooled features only.

        Hosts share the images that none of them has, and then send each other what they lack.
        """
        keys = cache_keys(images, digests)
        if not any(hosts.gather(self.missing(kind, keys))):
            return
        if kind == self.tokens and not self._tokens_fit(keys):
            kind = POOLED
        by_key = dict(zip(keys, images, strict=True))
        if hosts.count() == 1:
            self._fill_alone(kind, by_key)
            return
        unique = list(by_key)
        nowhere = np.flatnonzero(~sharing.holders(self._cache, kind, unique).any(axis=0))
        size = _ROUND_IMAGES * hosts.count()
        for start in range(0, len(nowhere), size):
            part = nowhere[start : start + size]
            own = [unique[part[at]] for at in hosts.share(len(part))]
            hosts.together(functools.partial(self._fill_alone, kind, {key: by_key[key] for key in own}))
        sharing.spread(self._cache, kind, unique, self._row_bytes(kind))

    def read(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> np.ndarray:
        """Returns half-precision features. What the cache lacks is encoded now, with the same rounding."""
        return self._read(kind, images, cache_keys(images, digests))

    def _read(self, kind: Kind, images: Sequence[ImageSource], keys: Sequence[str]) -> np.ndarray:
        values = np.empty((len(images), *self.shape(kind)), np.float16)
        was_cached = [self._cache.has(kind, key) for key in keys]
        absent = []
        for row, key in enumerate(keys):
            found = self._cache.read(kind, key)
            if found is None and kind == self.tokens:
                found = self._recent.get(key)
            if found is None:
                absent.append(row)
            else:
                values[row] = found
        if absent:
            batches = self._encode([images[row] for row in absent])
            values[absent] = np.concatenate([self.computed(kind, tokens) for tokens in batches])
        damaged = [row for row, key in enumerate(keys) if was_cached[row] and not self._cache.has(kind, key)]
        # Other kinds do not give the pooled rows; `fill` restores those.
        if damaged and kind in (self.tokens, POOLED):
            pooled = values[damaged] if kind == POOLED else self.computed(POOLED, values[damaged])
            with contextlib.suppress(ResourceError):  # A cache that cannot be mended is only slower.
                self._cache.write([keys[row] for row in damaged], {POOLED: pooled, kind: values[damaged]})
        return values

    def read_with_tokens(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> list[np.ndarray]:
        """Returns the tokens, and features of `kind`. Those are computed while the later images are being encoded."""
        keys = cache_keys(images, digests)
        if any(self._cache.has(self.tokens, key) for key in keys):
            batches: Iterable[np.ndarray] = [self._read(self.tokens, images, keys)]
        else:
            batches = self._encode(images)
        parts = [(tokens, self.computed(kind, tokens)) for tokens in batches]
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def compute(self, kinds: Sequence[Kind], images: Sequence[ImageSource], digests: Sequence[str]) -> list[np.ndarray]:
        """Returns several kinds of features from one pass over the images, and leaves nothing in the cache."""
        if not images:
            return [self._read(kind, [], []) for kind in kinds]
        return _joined(self.batches(kinds, images, digests))

    def batches(
        self, kinds: Sequence[Kind], images: Sequence[ImageSource], digests: Sequence[str]
    ) -> Iterator[list[np.ndarray]]:
        """Yields what `compute` returns, for a few images at a time."""
        keys = cache_keys(images, digests)
        if not any(self.missing(kind, keys) for kind in kinds):
            for start in range(0, len(images), _IMAGES_READ_AT_ONCE):
                rows = slice(start, start + _IMAGES_READ_AT_ONCE)
                yield [self._read(kind, images[rows], keys[rows]) for kind in kinds]
                cache.unmap()
            return
        with progress("Encoding images", len(images)) as advance:
            for batch in self._encode_as(kinds, images, keys):
                advance(len(batch[0]))
                yield batch

    def _encode_as(
        self, kinds: Sequence[Kind], images: Sequence[ImageSource], keys: Sequence[str] = ()
    ) -> Iterator[list[np.ndarray]]:
        """Yields batches of features of each kind, from this machine or from the call's cluster.

        Given their `keys`, the detailed tokens of a few images stay in memory until the next such call. The second
        stage of a small lesson reads them again.
        """
        if self.twin and cluster.is_on():
            work = functools.partial(_encode_on_worker, self.twin.make, kinds)
            return spreading.in_parts(work, images, _IMAGES_A_WORKER, self.twin.suits_gpus)
        batches = self._encode(images)
        if keys and self.tokens.is_detailed and len(keys) * self._row_bytes(self.tokens) <= _RECENT_BYTES:
            batches = self._remembering(batches, keys)
        return ([self.computed(kind, tokens) for kind in kinds] for tokens in batches)

    def _remembering(self, batches: Iterable[np.ndarray], keys: Sequence[str]) -> Iterator[np.ndarray]:
        self._recent = {}
        done = 0
        for tokens in batches:
            self._recent.update(zip(keys[done : done + len(tokens)], tokens, strict=True))
            done += len(tokens)
            yield tokens

    def _row_bytes(self, kind: Kind) -> int:
        return 2 * math.prod(self.shape(kind))

    def _tokens_fit(self, keys: Sequence[str]) -> bool:
        self._cache.refresh()
        own = self.missing(self.tokens, keys) * self._row_bytes(self.tokens)
        disks = hosts.gather((own, self._cache.free_bytes(), storage.cache_dir()))
        for host, (needed, free, folder) in enumerate(disks):
            if needed and needed + _SPARE_BYTES > free:
                log.warning(
                    "The image tokens need %.1f GB, and %s has %.1f GB free. Images will be encoded each time they "
                    "are used, which is slower. Set MUCIL_CACHE_DIR to a larger disk to avoid that.",
                    needed / 1e9,
                    f"{folder} on host {host}" if hosts.count() > 1 else folder,
                    free / 1e9,
                )
                return False
        return True

    def _fill_alone(self, kind: Kind, images: Mapping[str, ImageSource]) -> None:
        if not self.missing(kind, list(images)):
            return
        with waiting(self._cache.lock(list(images)), "encoding these images"):
            self._cache.refresh()
            todo = [key for key in images if not self._cache.has(kind, key)]
            with_tokens = [key for key in todo if self._cache.has(self.tokens, key)]
            without = [key for key in todo if not self._cache.has(self.tokens, key)]
            if todo:
                kinds = list(dict.fromkeys([POOLED, _SOUND, kind]))
                cached = ([self.computed(it, own) for it in kinds] for own in self._cached_tokens(images, with_tokens))
                encoded = self._encode_as(kinds, [images[key] for key in without], without)
                self._write_shards(kinds, [*with_tokens, *without], itertools.chain(cached, encoded))

    def _cached_tokens(self, images: Mapping[str, ImageSource], keys: Sequence[str]) -> Iterator[np.ndarray]:
        for start in range(0, len(keys), _CACHED_IMAGES_AT_ONCE):
            part = keys[start : start + _CACHED_IMAGES_AT_ONCE]
            yield self._read(self.tokens, [images[key] for key in part], part)

    def _write_shards(self, kinds: Sequence[Kind], keys: Sequence[str], batches: Iterator[list[np.ndarray]]) -> None:
        """Saves batches of features of each kind, in a shard often enough that a kill loses little."""
        row_bytes = max(map(self._row_bytes, kinds))
        pending = []
        saved = done = 0
        saved_at = time.monotonic()
        with progress("Encoding images", len(keys)) as advance:
            for batch in batches:
                pending.append(batch)
                done += len(batch[0])
                is_full = (done - saved) * row_bytes >= _SHARD_BYTES
                is_due = time.monotonic() - saved_at > _SHARD_SECONDS or stopping.is_requested()
                if is_full or is_due or done == len(keys):
                    self._cache.write(keys[saved:done], dict(zip(kinds, _joined(pending), strict=True)))
                    pending = []
                    saved = done
                    saved_at = time.monotonic()
                    stopping.check()
                advance(len(batch[0]))

    @functools.cached_property
    def _run(self) -> parallel.RowMap:
        network = attending if self.tokens.is_detailed else operator.attrgetter("apply")
        apply = network(self.encoder)
        # A plug-in's function may hold its encoder, and JAX would keep both for ever.
        if not (isinstance(self.encoder, Attending) and inspect.isfunction(apply)):
            store = weakref.proxy(self)
            apply = lambda params, pixels: network(store.encoder)(params, pixels)  # noqa: E731
        on_cpu = 4 if self.encoder.token_shape[0] <= 128 else 2  # More is no faster there, and slows a lone image.
        rows = on_cpu if jax.default_backend() == "cpu" else 64
        return parallel.RowMap(_in_half_precision(apply), self.encoder.params, min(rows, self._most_rows or rows))

    def _encode(self, images: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yields batches of tokens. The next batch is decoded while the device works."""
        if not images:
            return
        run = self._run
        size = run.batch_size
        # One batch leaves a CPU's cores idle between its operations, and a second fills the gaps.
        has_room = not self._most_rows or self._most_rows * parallel.device_count() >= 2 * size
        at_once = 2 if jax.default_backend() == "cpu" and has_room else 1

        def encode(pixels: Iterator[np.ndarray]) -> np.ndarray:
            batch = np.stack(list(pixels))
            tokens = require_finite(run(batch))
            return detailed(tokens, batch) if self.tokens.is_detailed else tokens

        pending: collections.deque[Future[np.ndarray]] = collections.deque()
        decoders = ThreadPoolExecutor()
        encoders = ThreadPoolExecutor(at_once)
        try:
            for start in range(0, len(images), size):
                stopping.check_cancelled()
                pixels = decoders.map(functools.partial(pixels_for, self.encoder), images[start : start + size])
                if run.has_run:
                    pending.append(encoders.submit(encode, pixels))
                else:  # Alone, or two threads might each compile it.
                    yield encode(pixels)
                if len(pending) > at_once:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            encoders.shutdown(cancel_futures=True)
            decoders.shutdown(cancel_futures=True)


def _joined(batches: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def _encode_on_worker(
    make: Callable[[], FeatureStore], kinds: Sequence[Kind], images: Sequence[ImageSource]
) -> list[np.ndarray]:
    return _joined(make()._encode_as(kinds, images))


@functools.cache  # The same function finds its compiled code again.
def _in_half_precision(apply: Network) -> Network:
    def tokens(params: Any, pixels: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # So that a cache means the same on every device.
            return apply(params, pixels).astype(jnp.float16)

    return tokens


def cache_keys(images: Sequence[ImageSource], digests: Sequence[str]) -> list[str]:
    """Returns what each image's features are cached under."""
    return [checking.cache_key(image, digest) for image, digest in zip(images, digests, strict=True)]


def require_finite(tokens: np.ndarray) -> np.ndarray:
    """Returns half-precision tokens, or raises if any is infinite or NaN."""
    # On the bits, because NumPy's half-precision arithmetic is slow: all exponent bits set is not finite.
    if (tokens.view(np.uint16) & 0x7C00).max() == 0x7C00:
        raise UnsupportedError("The image encoder's output is not finite in half precision. Choose another.")
    return tokens


@contextlib.contextmanager
def waiting(lock: filelock.BaseFileLock, work: str) -> Iterator[None]:
    """Holds `lock`. While another job has it for that `work`, the wait can be stopped or cancelled."""
    with storage.cache_errors():
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Another job is %s. Waiting for it.", work)
        while not lock.is_locked:
            stopping.check()
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()
