"""Hashing the pixels of a lesson's photos, which takes a full decoding, so that a killed lesson need not repeat it."""

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path

from mucil_jax.errors import DamagedError
from mucil_jax.files import spreading
from mucil_jax.files.images import ImageSource, pixel_digest
from mucil_jax.runtime import storage
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.progress import progress, without_tasks

_TASK = "Comparing images"
_IMAGES_AT_ONCE = 512  # The most that a kill loses. A smaller lesson notes nothing.


def hashed(images: Mapping[str, ImageSource], model: Path) -> dict[str, str]:
    """Returns the digest of each image's pixels, by that of its file. They stay in the cache until `forget`."""
    if len(images) <= _IMAGES_AT_ONCE:
        return dict(zip(images, spreading.each(_TASK, pixel_digest, list(images.values())), strict=True))
    with storage.cache_errors():
        _file(model).parent.mkdir(exist_ok=True)
        with contextlib.suppress(DamagedError):
            return _noted(images, _file(model))
        forget(model)
        return _noted(images, _file(model))


def _noted(images: Mapping[str, ImageSource], file: Path) -> dict[str, str]:
    with contextlib.closing(Database(file)) as database:
        notes = database.dict("pixels")
        found = {digest: pixels for digest in images if (pixels := notes.get(digest))}
        to_do = [it for it in images if it not in found]
        with progress(_TASK, len(images), len(found)) as advance:
            for start in range(0, len(to_do), _IMAGES_AT_ONCE):
                some = to_do[start : start + _IMAGES_AT_ONCE]
                with without_tasks():
                    new = dict(zip(some, spreading.each(_TASK, pixel_digest, [images[it] for it in some]), strict=True))
                notes.update(new)
                database.save()
                found |= new
                advance(len(some))
    return found


def forget(model: Path) -> None:
    """Deletes a model's notes, if there are any."""
    with contextlib.suppress(OSError):  # The cache may be read-only.
        _file(model).unlink()


def _file(model: Path) -> Path:
    return storage.cache_dir() / "lessons" / f"{hashlib.sha256(bytes(model)).hexdigest()[:32]}.db"
