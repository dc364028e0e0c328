"""Knowing a photo again after it has been moved, renamed or tagged, without reading or decoding a file twice."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files.images import file_image, pixel_digest
from mucil_jax.runtime.progress import in_threads


class Content(NamedTuple):
    """The digests of a photo's file, and of its pixels alone."""

    digest: str
    pixels: str


def digest_of(file: Path) -> str:
    """Returns a hexadecimal SHA-256 of a file."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _stamp(file: Path) -> list[int]:
    facts = file.stat()
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


class Contents:
    """Remembers the digest of each file in a folder for as long as it is unchanged, and each digest's pixels.

    Args:
        folder: Files outside it are read each time, but not decoded again.
        saved: What `as_json` gave.
    """

    def __init__(self, folder: Path, saved: Mapping[str, Any]) -> None:
        self._folder = folder
        self._files: dict[str, tuple[list[int], str]] = dict(saved.get("files", {}))
        self._pixels: dict[str, str] = dict(saved.get("pixels", {}))

    def as_json(self) -> dict[str, Any]:
        return {"files": self._files, "pixels": self._pixels}

    def _key(self, file: Path) -> str:
        """A link goes by its target, so that it is still known when it has been moved and its target is gone."""
        return str(file.readlink()) if file.is_symlink() else file.relative_to(self._folder).as_posix()

    def of(self, file: Path) -> Content | None:
        """Returns a photo's content; or None if it cannot be read, and is no link whose content is remembered."""
        is_inside = file.is_relative_to(self._folder)
        stamp, digest = self._files.get(self._key(file), ([], "")) if is_inside else ([], "")
        try:
            if stamp != (now := _stamp(file)):
                digest = digest_of(file)
                if is_inside:
                    self._files[self._key(file)] = (now, digest)
        except OSError:
            if not (digest and file.is_symlink()):
                return None
        if digest not in self._pixels:
            try:
                self._pixels[digest] = pixel_digest(file_image(file, file.name))
            except InputError:
                self._pixels[digest] = digest
        return Content(digest, self._pixels[digest])

    def of_all(self, files: Iterable[Path], task: str) -> dict[Path, Content]:
        """Returns the content of each photo that can be read. `task` is shown with the progress."""
        files = list(files)
        contents = in_threads(task, self.of, files)
        return {file: content for file, content in zip(files, contents, strict=True) if content}

    def note(self, file: Path, content: Content) -> None:
        """Remembers the content of a file that has just been put in the folder."""
        self._files[self._key(file)] = (_stamp(file), content.digest)

    def keep_only(self, files: Iterable[Path]) -> None:
        """Forgets all other files."""
        keys = set(map(self._key, files))
        self._files = {key: value for key, value in self._files.items() if key in keys}
