"""The token cache: immutable, memory-mapped shards that appear by atomic rename.

A shard is a folder with `digests.txt` (one image's digest a line), `pooled.npy` and, if tokens were asked for,
`tokens.npy`; and `checks.json`, with a checksum of each row. A damaged shard is thrown away.
Nothing is ever changed in place, so killed and parallel jobs cannot harm it, on a network disk either.
"""

import contextlib
import functools
import hashlib
import json
import shutil
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import filelock
import numpy as np

from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log

Kind = Literal["tokens", "pooled"]

# Part of the key: tokens are stored in float16, and computed in float32 unless the fingerprint says otherwise.
_PRECISION = "float32-float16"
_ABANDONED_AFTER_SECONDS = 24 * 3600


@functools.lru_cache(maxsize=192)  # Each map holds a file descriptor, and macOS allows 256.
def _mapped(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


@functools.lru_cache(maxsize=1024)
def _checks(shard: Path) -> dict[str, dict[str, int]]:
    path = shard / "checks.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


class TokenCache:
    """One encoder's outputs, by the digest of the image."""

    def __init__(self, fingerprint: str) -> None:
        key = hashlib.sha256(f"{fingerprint} {_PRECISION}".encode()).hexdigest()
        self.folder = storage.cache_dir() / "tokens" / key[:32]
        self._places: dict[Kind, dict[str, tuple[Path, int]]] = {"tokens": {}, "pooled": {}}
        self._seen: set[Path] = set()
        self._checked: set[tuple[Kind, str]] = set()
        self.refresh()

    def refresh(self) -> None:
        """Notices the shards that have appeared since the last look."""
        for shard in sorted(set(self.folder.glob("shard-*")) - self._seen):
            self._seen.add(shard)
            try:
                self._index(shard)
            except (OSError, ValueError, EOFError) as error:
                self._drop(shard, error)

    def _drop(self, shard: Path, cause: object) -> None:
        log.warning("The cache shard %s is damaged (%s). Its images will be encoded again.", shard, cause)
        for kind, places in self._places.items():
            self._places[kind] = {digest: place for digest, place in places.items() if place[0].parent != shard}
        with contextlib.suppress(OSError):  # The cache may be read-only, or another job may have been first.
            storage.discard(shard)

    def _index(self, shard: Path) -> None:
        digests = (shard / "digests.txt").read_text(encoding="ascii").split()
        files = {kind: shard / f"{kind}.npy" for kind in self._places}
        files = {kind: path for kind, path in files.items() if kind == "pooled" or path.exists()}
        if any(len(np.load(path, mmap_mode="r")) != len(digests) for path in files.values()):
            raise ValueError("its files differ in length")
        for kind, path in files.items():
            for row, digest in enumerate(digests):
                self._places[kind].setdefault(digest, (path, row))

    def has(self, kind: Kind, digest: str) -> bool:
        return digest in self._places[kind]

    def read(self, kind: Kind, digest: str) -> np.ndarray | None:
        """None if the cache lacks it, or turns out to be damaged there. A row is checked when it is first read."""
        if not self.has(kind, digest):
            return None
        path, row = self._places[kind][digest]
        try:
            values = _mapped(path)[row]
            if (kind, digest) not in self._checked:
                checks = _checks(path.parent)
                if checks and checks[kind][digest] != storage.checksum(values):
                    raise ValueError("a checksum differs")
                self._checked.add((kind, digest))
        except (OSError, ValueError, EOFError, LookupError) as error:
            self._drop(path.parent, error)
            return None
        return values

    def write(self, digests: Sequence[str], pooled: np.ndarray, tokens: np.ndarray | None) -> None:
        with storage.cache_errors(), storage.staged(self.folder / f"shard-{uuid.uuid4().hex}") as staging:
            staging.mkdir()
            (staging / "digests.txt").write_text("\n".join(digests), encoding="ascii")
            checks = {}
            for kind, values in (("pooled", pooled), ("tokens", tokens)):
                if values is not None:
                    np.save(staging / f"{kind}.npy", values)
                    checks[kind] = dict(zip(digests, map(storage.checksum, values), strict=True))
            (staging / "checks.json").write_text(json.dumps(checks), encoding="ascii")
        self.refresh()

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(path for path in (self.folder, *self.folder.parents) if path.exists())).free

    def lock(self, digests: Sequence[str]) -> filelock.BaseFileLock:
        """A lock that jobs which want the same images share, so that one encodes while the others wait."""
        with storage.cache_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            for staging in self.folder.glob(f"{storage.STAGING_PREFIX}*"):
                with contextlib.suppress(FileNotFoundError):  # Another job has just finished with it.
                    if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        storage.remove(staging)
        key = hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()
        return filelock.FileLock(self.folder / f"lock-{key[:16]}")
