"""Knowing a photo again after it has been moved, renamed or tagged, without reading or decoding a file twice."""

import hashlib
from collections.abc import Iterable, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files import spreading
from mucil_jax.files.images import file_image, pixel_digest
from mucil_jax.files.listing import PhotoList
from mucil_jax.files.photos import Photo


class Content(NamedTuple):
    """The digests of a photo's file, and of its pixels alone."""

    digest: str
    pixels: str


def digest_of(file: Path) -> str:
    """Returns a hexadecimal SHA-256 of a file."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _pixels_or_blank(photo: Photo) -> str:
    try:
        return pixel_digest(photo.image)
    except InputError:
        return ""


def _stamp(file: Path) -> list[int]:
    facts = file.stat()
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


class Contents:
    """Remembers the digest of each file in a folder for as long as it is unchanged, and each digest's pixels.

    Args:
        folder: The folder.
        files: By a file's path there, its size and times, and its digest.
        pixels: By a file's digest, that of its pixels.
    """

    def __init__(self, folder: Path, files: MutableMapping[str, Any], pixels: MutableMapping[str, str]) -> None:
        self._folder = folder
        self._files = files
        self._pixels = pixels

    def _key(self, file: Path) -> str:
        """A link goes by its target, so that it is still known when it has been moved and its target is gone."""
        return str(file.readlink()) if file.is_symlink() else file.relative_to(self._folder).as_posix()

    def of(self, file: Path) -> Content | None:
        """Returns the content of a photo in the folder; None if it cannot be read, and is no remembered link."""
        key = self._key(file)
        stamp, digest = self._files.get(key, ([], ""))
        try:
            now = _stamp(file)
            found = digest if now == stamp else digest_of(file)
        except OSError:
            return Content(digest, self.pixels_of(file, digest)) if digest and file.is_symlink() else None
        if now != stamp:
            self._files[key] = (now, found)
        return Content(found, self.pixels_of(file, found))

    def pixels_of(self, file: Path, digest: str) -> str:
        """Returns the digest of the pixels of a photo anywhere, given that of its file."""
        if not (pixels := self._pixels.get(digest)):
            try:
                pixels = pixel_digest(file_image(file, file.name))
            except InputError:
                pixels = digest
            self._pixels[digest] = pixels
        return pixels

    def find_pixels(self, photos: PhotoList, digests: Iterable[str]) -> None:
        """Finds `pixels_of` many photos at once, on the call's cluster if it has one."""
        new = {digest: row for row, digest in enumerate(digests) if not self._pixels.get(digest)}
        found = spreading.each("Comparing images", _pixels_or_blank, photos.at(new.values()))
        self._pixels.update(it for it in zip(new, found, strict=True) if it[1])

    def note(self, file: Path, content: Content) -> None:
        """Remembers the content of a file that has just been put in the folder."""
        self._files[self._key(file)] = (_stamp(file), content.digest)

    def keep_only(self, files: Iterable[Path], keys: MutableMapping[str, Any]) -> None:
        """Forgets all other files. `keys` is an empty dict to work in."""
        keys.update((self._key(it), True) for it in files)
        for key in self._files:
            if key not in keys:
                del self._files[key]
