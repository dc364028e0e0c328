"""Keeping arrays and bytes on disk for as long as they are in use, where they would fill the memory."""

import dataclasses
import os
import tempfile
import threading
import weakref

import numpy as np

from mucil_jax.runtime import storage


class SpillFile:
    """A file without a name in the cache's folder. It is gone once nothing refers to it, or the process is killed."""

    def __init__(self) -> None:
        with storage.cache_errors():
            self._stream = tempfile.TemporaryFile(dir=storage.cache_dir())  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._stream.close)

    def put(self, values: np.ndarray | bytes) -> "Spilled":
        """Appends an array that is not empty, or some bytes."""
        array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else values
        with self._lock, storage.cache_errors():
            start = self._stream.seek(0, os.SEEK_END)
            self._stream.write(array.tobytes())
            self._stream.flush()
        return Spilled(self, start, array.dtype, array.shape)

    def mapped(self, part: "Spilled") -> np.ndarray:
        with self._lock:
            return np.memmap(self._stream, part.dtype, "r", part.start, part.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Spilled:
    """What was put into a `SpillFile`. It is read as a `SharedFile` is."""

    file: SpillFile
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def mapped(self) -> np.ndarray:
        return self.file.mapped(self)

    def contents(self) -> bytes:
        return self.mapped().tobytes()
