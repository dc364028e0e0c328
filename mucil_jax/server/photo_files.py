"""Knowing a photo's file again: by the id of its content, and without reading it while it stays untouched."""

import dataclasses
import datetime
import functools
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import InputError
from mucil_jax.files import capture_times
from mucil_jax.files.capture_times import Capture
from mucil_jax.files.images import EncodedImage, file_image

ID_LENGTH = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhotoFile:
    """An uploaded photo, or one in the inbox folder.

    Attributes:
        id: The start of its digest.
        path: Where it is on the server's disk.
        own_paths: Where its owner has it, from the dropped folder or the inbox folder down.
        signature: The file's, when it was known to hold this photo; "" if it has not been checked.
        taken: What `taken_of` said of it; None for an upload from before that was kept.
    """

    id: str
    path: str
    own_paths: Sequence[str]
    signature: str = ""
    taken: Sequence[str] | None = None

    @functools.cached_property
    def capture(self) -> Capture:
        """When it was taken, and by which camera."""
        time, camera = self.taken or taken_of(file_image(Path(self.path), self.path))
        return Capture(datetime.datetime.fromisoformat(time) if time else None, camera)


def id_of(digest: str) -> str:
    """Shortens a photo's digest to the id by which the API knows it."""
    return digest[:ID_LENGTH]


def taken_of(image: EncodedImage) -> list[str]:
    """Returns a photo's capture time and camera as text. Either may be ""."""
    capture = capture_times.of_image(image)
    return [capture.time.isoformat() if capture.time else "", capture.camera]


def signature_of(path: str | Path) -> str:
    """Returns a text that differs once a file has been written to or replaced; or "" if there is no such file."""
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return ""
    return f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}" if stat.S_ISREG(found.st_mode) else ""


def holds(path: str, own: str, checked: str = "") -> bool:
    """Tells whether a file holds the photo with an id. It is not read while it has a signature that was `checked`."""
    signature = signature_of(path)
    try:
        return bool(signature) and (signature == checked or _id_at(path, signature) == own)
    except InputError:
        return False


@functools.lru_cache(maxsize=2**17)
def _id_at(path: str, _signature: str) -> str:
    return id_of(file_image(Path(path), path).digest())


def file_name(path: str) -> str:
    """Returns the last part of a path, which may be from Windows or from another system."""
    return re.split(r"[/\\]", path)[-1]


def relative(path: str) -> str:
    """Turns any path that a client sends into one that only leads down, with forward slashes."""
    parts = re.split(r"[/\\]", re.sub(r"^[A-Za-z]:(\\fakepath)?(?=[/\\])", "", path))
    return "/".join(it for it in parts if it not in ("", ".", "..")) or "photo"
