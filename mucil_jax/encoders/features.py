"""Encoded images: computed once, kept in the token cache, and read back by row."""

import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mucil_jax.encoders import sharing
from mucil_jax.encoders.cache import Kind, TokenCache
from mucil_jax.encoders.protocols import ImageEncoder
from mucil_jax.errors import MucilError
from mucil_jax.files.images import ImageSource
from mucil_jax.runtime import hosts, parallel, stopping, storage
from mucil_jax.runtime.progress import log, progress

T = TypeVar("T")

_SHARD_BYTES = 2**28
_SHARD_SECONDS = 20.0  # The most work that a kill can lose.
_SPARE_BYTES = 2**30
_ROUND_IMAGES = 4096  # A host encodes this many, and then hears whether another has failed or been stopped.


def pool(tokens: Float[np.ndarray, "image token width"]) -> Float[np.ndarray, "image 2 width"]:
    """CLS and the mean patch token."""
    return np.stack([tokens[:, 0], tokens[:, 1:].mean(axis=1, dtype=np.float32)], axis=1).astype(np.float16)


def refuse_damaged(found: Sequence[str | MucilError], *advice: str) -> None:
    if errors := [str(item) for item in found if isinstance(item, MucilError)]:
        more = [f"{len(errors) - 5} more images cannot be read."] if len(errors) > 5 else []
        raise MucilError("\n".join([*errors[:5], *more, *advice]))


def inspect(images: Sequence[ImageSource], is_checked: Callable[[str], bool]) -> list[str | MucilError]:
    """Each image's digest, or why it cannot be read."""

    def look(image: ImageSource) -> str | MucilError:
        try:
            digest = image.digest()
            if not is_checked(digest):
                image.check()
        except MucilError as error:
            return error
        return digest

    with progress("Checking images", len(images)) as advance:
        found = []
        for start in range(0, len(images), 512):
            found += _in_threads(look, images[start : start + 512])
            advance(len(found) - start)
    return found


class FeatureStore:
    """Gets an encoder's outputs for any images, from the cache where it has them.

    `most_rows`, unless 0, limits the images that a device encodes at once.
    """

    def __init__(self, encoder: ImageEncoder, most_rows: int = 0) -> None:
        self.encoder, self._most_rows = encoder, most_rows
        self._cache = TokenCache(encoder.fingerprint)
        self._held: dict[str, np.ndarray] = {}
        self._is_compiled = False

    def survey(self, images: Sequence[ImageSource]) -> list[str]:
        """The images' digests. Those that were never encoded are test-read, and all bad ones are named at once."""
        found = self.inspect(images)
        refuse_damaged(found)
        return [str(digest) for digest in found]

    def inspect(self, images: Sequence[ImageSource]) -> list[str | MucilError]:
        return inspect(images, is_checked=functools.partial(self._cache.has, "pooled"))

    def missing(self, kind: Kind, digests: Sequence[str]) -> int:
        return sum(not self._cache.has(kind, digest) for digest in set(digests))

    def fill(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> None:
        """Encodes what the cache lacks. If the tokens do not fit on the disk, it keeps the pooled features only.

        Hosts share the images that none of them has, and then send each other what they lack.
        """
        if not any(hosts.gather(self.missing(kind, digests))):
            return
        if kind == "tokens" and not self._tokens_fit(digests):
            kind = "pooled"
        by_digest = dict(zip(digests, images, strict=True))
        if hosts.count() == 1:
            self._fill_alone(kind, by_digest)
            return
        unique = list(by_digest)
        nowhere = np.flatnonzero(~sharing.holders(self._cache, kind, unique).any(axis=0))
        for start in range(0, len(nowhere), size := _ROUND_IMAGES * hosts.count()):
            part = nowhere[start : start + size]
            own = [unique[part[at]] for at in hosts.share(len(part))]
            hosts.together(functools.partial(self._fill_alone, kind, {digest: by_digest[digest] for digest in own}))
        count, width = self.encoder.token_shape
        sharing.spread(self._cache, kind, unique, row_bytes=2 * width * (count if kind == "tokens" else 2))

    def _tokens_fit(self, digests: Sequence[str]) -> bool:
        self._cache.refresh()
        own = self.missing("tokens", digests) * int(np.prod(self.encoder.token_shape)) * 2
        for host, (needed, free, folder) in enumerate(
            hosts.gather((own, self._cache.free_bytes(), storage.cache_dir()))
        ):
            if needed and needed + _SPARE_BYTES > free:
                log.warning(
                    "The image tokens need %.1f GB, and %s has %.1f GB free. Images will be encoded each time they "
                    "are used, which is slower. Set MUCIL_CACHE_DIR to a larger disk to avoid that.",
                    *(needed / 1e9, f"{folder} on host {host}" if hosts.count() > 1 else folder, free / 1e9),
                )
                return False
        return True

    def _fill_alone(self, kind: Kind, images: Mapping[str, ImageSource]) -> None:
        if not self.missing(kind, list(images)):
            return
        with _waiting(self._cache.lock(list(images))):
            self._cache.refresh()
            if todo := {digest: image for digest, image in images.items() if not self._cache.has(kind, digest)}:
                self._encode_into_cache(kind, list(todo.values()), list(todo))

    def _encode_into_cache(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> None:
        pooled, tokens = [], []
        saved, done, saved_at = 0, 0, time.monotonic()
        with progress("Encoding images", len(images)) as advance:
            for batch in self._encode(images):
                pooled.append(pool(batch))
                tokens += [batch] if kind == "tokens" else []
                done += len(batch)
                is_due = time.monotonic() - saved_at > _SHARD_SECONDS or len(tokens) * batch.nbytes >= _SHARD_BYTES
                if is_due or done == len(images) or stopping.is_requested():
                    self._cache.write(
                        digests[saved:done], np.concatenate(pooled), np.concatenate(tokens) if tokens else None
                    )
                    pooled, tokens, saved, saved_at = [], [], done, time.monotonic()
                    stopping.check()
                advance(len(batch))

    def read(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> np.ndarray:
        """Half-precision features. What the cache lacks is encoded now, with the same rounding."""
        count, width = self.encoder.token_shape
        values = np.empty((len(images), count if kind == "tokens" else 2, width), np.float16)
        absent, cached = [], [row for row, digest in enumerate(digests) if self._cache.has(kind, digest)]
        for row, digest in enumerate(digests):
            found = self._held.get(digest) if kind == "pooled" else None
            if (found := self._cache.read(kind, digest) if found is None else found) is None:
                absent.append(row)
            else:
                values[row] = found
        if absent:
            tokens = self._encode([images[row] for row in absent])
            values[absent] = np.concatenate([batch if kind == "tokens" else pool(batch) for batch in tokens])
        if damaged := [row for row in cached if not self._cache.has(kind, digests[row])]:
            pooled, whole = (pool(values[damaged]), values[damaged]) if kind == "tokens" else (values[damaged], None)
            with contextlib.suppress(MucilError):  # A cache that cannot be mended is only slower.
                self._cache.write([digests[row] for row in damaged], pooled, whole)
        return values

    def hold(self, digests: Sequence[str], pooled: Float[np.ndarray, "image 2 width"]) -> None:
        """Keeps these pooled features in memory, in place of any held before. Their images are then never read."""
        self._held = dict(zip(digests, pooled, strict=True))

    @functools.cached_property
    def _run(self) -> parallel.RowMap:
        def tokens(params: Any, pixels: Array) -> Array:
            with jax.default_matmul_precision("highest"):  # So that a cache means the same on every device.
                return self.encoder.apply(params, pixels).astype(jnp.float16)

        on_cpu = 4 if self.encoder.token_shape[0] <= 128 else 2  # More is no faster there, and slows a lone image.
        rows = on_cpu if jax.default_backend() == "cpu" else 64
        return parallel.RowMap(tokens, self.encoder.params, min(rows, self._most_rows or rows))

    def _encode(self, images: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yields batches of tokens. The next batch is decoded while the device works."""
        run, size = self._run, self._run.batch_size
        # One batch leaves a CPU's cores idle between its operations, and a second fills the gaps.
        has_room = not self._most_rows or self._most_rows * parallel.device_count() >= 2 * size
        at_once = 2 if jax.default_backend() == "cpu" and has_room else 1

        def encode(pixels: Iterator[np.ndarray]) -> np.ndarray:
            tokens: np.ndarray = run(np.stack(list(pixels)))
            # On the bits, because NumPy's half-precision arithmetic is slow: all exponent bits set is not finite.
            if (tokens.view(np.uint16) & 0x7C00).max() == 0x7C00:
                raise MucilError("The image encoder's output is not finite in half precision. Choose another.")
            return tokens

        pending: collections.deque[Future[np.ndarray]] = collections.deque()
        decoders, encoders = ThreadPoolExecutor(), ThreadPoolExecutor(at_once)
        try:
            for start in range(0, len(images), size):
                pixels = decoders.map(lambda image: self.encoder.preprocess(image.load()), images[start : start + size])
                if self._is_compiled:
                    pending.append(encoders.submit(encode, pixels))
                else:  # Alone, or two threads might each compile it.
                    yield encode(pixels)
                    self._is_compiled = True
                if len(pending) > at_once:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            encoders.shutdown(cancel_futures=True)
            decoders.shutdown(cancel_futures=True)


def _in_threads(function: Callable[[ImageSource], T], images: Sequence[ImageSource]) -> list[T]:
    with ThreadPoolExecutor() as threads:
        return list(threads.map(function, images))


@contextlib.contextmanager
def _waiting(lock: filelock.BaseFileLock) -> Iterator[None]:
    with storage.cache_errors():
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Another job is encoding these images. Waiting for it.")
        while not lock.is_locked:
            stopping.check()
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """The encoded images of a split. They stay on disk until their rows are taken."""

    store: FeatureStore
    kind: Kind
    images: Sequence[ImageSource]
    digests: Sequence[str]

    def __len__(self) -> int:
        return len(self.images)

    @property
    def shape(self) -> tuple[int, int]:
        """Of one row that `take` returns."""
        count, width = self.store.encoder.token_shape
        return (count if self.kind == "tokens" else 2), width

    def select(self, rows: Sequence[int] | np.ndarray) -> Self:
        return dataclasses.replace(
            self, images=[self.images[row] for row in rows], digests=[self.digests[row] for row in rows]
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> Float[np.ndarray, "row token width"]:
        """The method's input in half precision: all tokens, or CLS and the mean patch token."""
        chosen = self.select(rows)
        return self.store.read(self.kind, chosen.images, chosen.digests)

    def tokens(self, rows: Sequence[int] | np.ndarray) -> Float[np.ndarray, "row token width"]:
        """All tokens, even where the method's input is pooled."""
        return dataclasses.replace(self, kind="tokens").take(rows)

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """CLS and the mean patch token of every image, in single precision."""
        return self.store.read("pooled", self.images, self.digests).astype(np.float32)
