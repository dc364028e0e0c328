"""Files that are named after their contents, so that a model's revisions keep only one copy of what they share."""

import contextlib
import hashlib
import io
import re
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError

import numpy as np

from mucil_jax.errors import DamagedError
from mucil_jax.runtime import storage

_NAME = re.compile(r"[0-9a-f]{32}\.(npy|json|index|usearch)")


def _stem(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


class SharedFile:
    """One such file. Reading it raises `DamagedError` unless it holds what was put there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_checked = False

    def contents(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            if _stem(contents := self.path.read_bytes()) == self.path.stem:
                self._is_checked = True
                return contents
        raise self._damage()

    def _damage(self) -> DamagedError:
        return DamagedError(f"{self.path} is missing or damaged. Restore the model from a copy.")

    def checked_rows(self, rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        """Copies some rows of a NumPy file, given their checksums. The rest of the file is not read."""
        # NumPy's parser of the header raises all of these.
        with contextlib.suppress(FileNotFoundError, ValueError, EOFError, LookupError, SyntaxError, TokenError):
            values = np.asarray(np.load(self.path, mmap_mode="r")[rows])
            if list(map(storage.checksum, values)) == checksums.tolist():
                return values
        raise self._damage()

    def mapped(self) -> np.ndarray:
        """Maps a NumPy file into memory, until the array is dropped. The first call checks the whole file."""
        if not self._is_checked:
            self.contents()
        with storage.damage_errors(self.path):
            return np.load(self.path, mmap_mode="r")


class SharedFiles:
    """A folder of files that never change. It need not exist yet.

    Attributes:
        used: The names of the files that were put or kept through this object.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[str] = set()

    def put(self, contents: bytes, suffix: str) -> str:
        """Returns the name of a file with these contents. It is written only if it is missing or damaged."""
        path = self.folder / f"{_stem(contents)}{suffix}"
        if not (path.is_file() and path.read_bytes() == contents):
            with storage.staged(path) as staging:
                staging.write_bytes(contents)
        self.used.add(path.name)
        return path.name

    def put_array(self, array: np.ndarray) -> str:
        """Returns the name of a NumPy file with this array."""
        np.save(contents := io.BytesIO(), array)
        return self.put(contents.getvalue(), ".npy")

    def keep(self, file: SharedFile) -> str:
        """Notes that a file is still needed, and returns its name. Only one from another folder is read, and copied."""
        if file.path.parent != self.folder:
            return self.put(file.contents(), file.path.suffix)
        self.used.add(file.path.name)
        return file.path.name

    def file(self, name: str) -> SharedFile:
        return SharedFile(self.folder / name)

    def keep_only(self, names: Collection[str]) -> None:
        """Deletes the other files that were put here, and what a kill left half written."""
        storage.remove_staging(self.folder)
        for path in self.folder.glob("*"):
            if _NAME.fullmatch(path.name) and path.name not in names:
                path.unlink()
        with contextlib.suppress(OSError):
            self.folder.rmdir()  # Only if it is empty.
