"""The feature cache: immutable, memory-mapped shards that appear by atomic rename.

A shard is a folder with `digests.txt` (one image's digest a line), `pooled.npy`, a `.npy` file for each other kind of
features that was asked for, and `checks.json` (a checksum of each row). A damaged shard is thrown away.
Nothing is ever changed in place, so killed and parallel jobs cannot harm it, on a network disk either.
"""

import contextlib
import functools
import hashlib
import json
import re
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import filelock
import numpy as np

from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log

# Part of the key: tokens are stored in float16, and computed in float32 unless the fingerprint says otherwise.
_PRECISION = "float32-float16"
_ABANDONED_AFTER_SECONDS = 24 * 3600
_SHARD_NAME = re.compile(r"shard-[0-9a-f]{32}")


@functools.lru_cache(maxsize=192)  # Each map holds a file descriptor, and macOS allows 256.
def _mapped(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


@functools.lru_cache(maxsize=1024)
def _checksums(shard: Path) -> dict[str, np.ndarray]:
    """Returns each row's, by kind."""
    digests = (shard / "digests.txt").read_text(encoding="ascii").split()
    saved = json.loads((shard / "checks.json").read_bytes())
    return {kind: np.array([own[it] for it in digests]) for kind, own in saved.items()}


def unmap() -> None:
    """Lets go of the shards' maps. Each page of them that has been read counts as the process's memory."""
    _mapped.cache_clear()


def features_digest(pooled: np.ndarray) -> str:
    """Hashes an image's pooled features, which are the same for the same pixels in any file."""
    return hashlib.sha256(pooled.tobytes()).hexdigest()


def evict(identities: Collection[str]) -> None:
    """Takes images out of every encoder's cache. They are known by their digests, or their `features_digest`."""
    with storage.cache_errors():
        for shard in sorted((storage.cache_dir() / "tokens").glob("*/shard-*")):
            if _SHARD_NAME.fullmatch(shard.name):
                _evict_from(shard, identities)


def _evict_from(shard: Path, identities: Collection[str]) -> None:
    try:
        digests = (shard / "digests.txt").read_text(encoding="ascii").split()
        features = {path.stem: np.load(path) for path in shard.glob(f"{POOLED.name}.npy")}
        files = (key.partition("-")[0] for key in digests)  # What follows says how the image was read.
        rows = zip(files, map(features_digest, features[POOLED.name]), strict=True)
        kept = [row for row, own in enumerate(rows) if not any(key in identities for key in own)]
        if len(kept) == len(digests):
            return
        features = {path.stem: np.load(path)[kept] for path in shard.glob("[!.]*.npy")}
    except (OSError, ValueError, EOFError, LookupError):  # A damaged shard may hold the images too.
        kept = []
    if kept:
        _write_shard(shard.parent, [digests[row] for row in kept], features)
    unmap()  # Windows deletes no file that is mapped.
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(shard.replace(shard.with_name(storage.staging_name())))


def _write_shard(folder: Path, digests: Sequence[str], features: Mapping[str, np.ndarray]) -> None:
    with storage.staged(folder / f"shard-{uuid.uuid4().hex}") as staging:
        staging.mkdir()
        (staging / "digests.txt").write_text("\n".join(digests), encoding="ascii")
        checksums = {}
        for kind, values in features.items():
            np.save(staging / f"{kind}.npy", values)
            checksums[kind] = dict(zip(digests, map(storage.checksum, values), strict=True))
        (staging / "checks.json").write_text(json.dumps(checksums), encoding="ascii")


class FeatureCache:
    """Keeps one encoder's outputs on disk, by kind and by the digest of the image."""

    def __init__(self, fingerprint: str) -> None:
        key = hashlib.sha256(f"{fingerprint} {_PRECISION}".encode()).hexdigest()
        self.folder = storage.cache_dir() / "tokens" / key[:32]
        # By digest, each shard that has the image, as its files by kind, and the image's row there.
        self._places: dict[str, tuple[tuple[dict[str, Path], int], ...]] = {}
        self._shards: set[Path] = set()
        self._checked: dict[Path, np.ndarray] = {}  # By file, whether each row has been.
        self._indexing = threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        """Notices the shards that have appeared or gone since the last look."""
        with self._indexing:
            shards = {path for path in self.folder.glob("shard-*") if _SHARD_NAME.fullmatch(path.name)}
            if gone := self._shards - shards:
                self._forget(gone)
            for shard in sorted(shards - self._shards):
                try:
                    self._index(shard)
                except (OSError, ValueError, EOFError) as error:
                    self._drop(shard, error)
            self._shards = shards

    def _index(self, shard: Path) -> None:
        digests = (shard / "digests.txt").read_text(encoding="ascii").split()
        files = {shard / f"{POOLED.name}.npy", *shard.glob("[!.]*.npy")}
        if any(len(np.load(path, mmap_mode="r")) != len(digests) for path in files):
            raise ValueError("its files differ in length")
        by_kind = {path.stem: path for path in files}
        for row, digest in enumerate(digests):
            self._places[digest] = (*self._places.get(digest, ()), (by_kind, row))

    def _place(self, kind: Kind, digest: str) -> tuple[Path, int] | None:
        for files, row in self._places.get(digest, ()):
            if kind.name in files:
                return files[kind.name], row
        return None

    def _forget(self, shards: set[Path]) -> None:
        with self._indexing:
            gone = {shard / f"{POOLED.name}.npy" for shard in shards}
            self._places = {
                digest: kept
                for digest, places in self._places.items()
                if (kept := tuple(it for it in places if it[0][POOLED.name] not in gone))
            }

    def _drop(self, shard: Path, cause: object) -> None:
        if shard.exists():  # Otherwise it was evicted.
            log.warning("The cache shard %s is damaged (%s). Its images will be encoded again.", shard, cause)
        self._forget({shard})
        with contextlib.suppress(OSError):  # The cache may be read-only, or another job may have been first.
            storage.discard(shard, ["digests.txt", "checks.json", *(path.name for path in shard.glob("*.npy"))])

    def has(self, kind: Kind, digest: str) -> bool:
        return self._place(kind, digest) is not None

    def read(self, kind: Kind, digest: str) -> np.ndarray | None:
        """Returns an image's features; or None if they are missing or damaged. A row is checked at its first read."""
        place = self._place(kind, digest)
        if place is None:
            return None
        path, row = place
        try:
            mapped = _mapped(path)
            values = mapped[row]
            if (is_checked := self._checked.get(path)) is None:
                is_checked = self._checked[path] = np.zeros(len(mapped), bool)
            if not is_checked[row]:
                if _checksums(path.parent)[kind.name][row] != storage.checksum(values):
                    raise ValueError("a checksum differs")
                is_checked[row] = True
        except (OSError, ValueError, EOFError, LookupError) as error:
            self._drop(path.parent, error)
            return None
        return values

    def write(self, digests: Sequence[str], features: Mapping[Kind, np.ndarray]) -> None:
        """Adds a shard. `features` has a row for each digest, and must include the pooled kind."""
        with storage.cache_errors():
            _write_shard(self.folder, digests, {kind.name: values for kind, values in features.items()})
        self.refresh()

    def free_bytes(self) -> int:
        """Returns the room that is left on the cache's disk."""
        return shutil.disk_usage(next(path for path in (self.folder, *self.folder.parents) if path.exists())).free

    def lock(self, digests: Sequence[str]) -> filelock.BaseFileLock:
        """Returns a lock that jobs which want the same images share, so that one encodes while the others wait."""
        with storage.cache_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            for staging in storage.staging_paths(self.folder):
                with contextlib.suppress(FileNotFoundError):  # Another job has just finished with it.
                    if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        storage.remove(staging)
        key = hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()
        return filelock.FileLock(self.folder / f"lock-{key[:16]}")
