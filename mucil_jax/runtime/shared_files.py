"""Files that are named after their contents, so that a model's revisions keep only one copy of what they share."""

import contextlib
import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from mucil_jax.errors import DamagedError
from mucil_jax.runtime import storage

_NAME = re.compile(r"[0-9a-f]{32}\.(npy|json)")


def _stem(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


class SharedFiles:
    """A folder of files that never change. It need not exist yet.

    Attributes:
        used: The names of the files that were put through this object.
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

    def get(self, name: str) -> bytes:
        """Returns a file's contents, or raises if they are not what was put."""
        path = self.folder / name
        with contextlib.suppress(FileNotFoundError):
            if _stem(contents := path.read_bytes()) == path.stem:
                return contents
        raise DamagedError(f"{path} is missing or damaged. Restore the model from a copy.")

    def keep_only(self, names: Collection[str]) -> None:
        """Deletes the other files that were put here, and what a kill left half written."""
        storage.remove_staging(self.folder)
        for path in self.folder.glob("*"):
            if _NAME.fullmatch(path.name) and path.name not in names:
                path.unlink()
        with contextlib.suppress(OSError):
            self.folder.rmdir()  # Only if it is empty.
