"""Where caches live, and writes that a kill cannot leave half done."""

import contextlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from mucil_jax.errors import MucilError

RESOURCES = Path(__file__).parent.parent / "resources"
STAGING_PREFIX = ".staging-"


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` would raise for a name such as `~1.jpg`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_dir() -> Path:
    """The folder for tokens and downloaded data sets: `MUCIL_CACHE_DIR`, or the user's cache folder."""
    chosen = os.environ.get("MUCIL_CACHE_DIR")
    return user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("mucil_jax")


@contextlib.contextmanager
def cache_errors() -> Iterator[None]:
    """Turns a full or read-only cache disk into a message that says how to move the cache."""
    try:
        yield
    except OSError as error:
        raise MucilError(
            f"Cannot write to the cache in {cache_dir()}: {error.strerror or error}. "
            "Make room there, or set MUCIL_CACHE_DIR to another folder."
        ) from error


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields an unused path beside `target`. The file or folder made there becomes `target` by one rename."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
    try:
        yield staging
        _flush(staging)
        staging.replace(target)
    finally:
        remove(staging)


def _flush(path: Path) -> None:
    """Without this, a power cut can keep the rename and lose the contents."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Deletes a folder so that a kill cannot leave part of it under its own name."""
    if path.exists():
        remove(path.replace(path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")))


def remove_staging(folder: Path) -> None:
    """Deletes what killed writers left in `folder`. The caller must hold the lock that keeps live ones out."""
    for path in folder.glob(f"{STAGING_PREFIX}*"):
        remove(path)


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def write_text(path: Path, text: str) -> None:
    with staged(path) as staging:
        # A file name that is not valid UTF-8 reaches us as lone surrogates.
        staging.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Reads a JSON file that this package wrote."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise MucilError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error


@contextlib.contextmanager
def damage_errors(path: Path) -> Iterator[None]:
    """For taking apart what was read from `path`, which may be valid JSON and still not what was written."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise MucilError(f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy.") from error


@contextlib.contextmanager
def locked(folder: Path, holder: str, way_out: str) -> Iterator[None]:
    """Keeps other writers out of `folder`. The system lifts the lock when its process dies."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise MucilError(f"Another {holder} is using {folder}. Wait for it, or {way_out}.") from error
    except OSError as error:
        raise MucilError(f"Cannot write to {folder}: {error.strerror}. Put that right, or {way_out}.") from error
    try:
        yield
    finally:
        lock.release()


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON object with a `format_version` of at most `newest`."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise MucilError(f"{path} was not written by mucil_jax: it has no format_version. Check the path.")
    if content["format_version"] > newest:
        raise MucilError(
            f"{path} has format {content['format_version']}, and this release reads up to {newest}. Upgrade mucil_jax."
        )
    return content
