"""Where caches live, private folders, writes that are never half done, and deleting only what this package wrote."""

import contextlib
import json
import os
import re
import shutil
import stat
import sys
import time
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import filelock
import numpy as np
import platformdirs

from mucil_jax.errors import BusyError, DamagedError, NotFoundError, Part, ResourceError, UnsupportedError
from mucil_jax.runtime import stores

T = TypeVar("T")

RESOURCES = Path(__file__).parent.parent / "resources"

_STAGING_NAME = re.compile(r"\.staging-[0-9a-f]{32}")
_LOCK = ".lock"
# What Finder, Explorer, Dolphin and file servers leave in a folder, in lower case.
_FILE_MANAGERS_FILES = frozenset(
    {".ds_store", ".localized", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory"}
)
_FILE_SERVERS_FOLDERS = frozenset({".appledouble", "@eadir", ".@__thumb"})
_PAUSES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.1, 0.2, 0.2, 0.3, 0.5, 0.5, 1.0)  # In seconds; three in all.


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands a leading `~`. `Path.expanduser` would raise for a name such as `~1.jpg`.

    An address such as `s3://bucket/photos` gives a `StorePath`, which can be listed and read, and refuses all else.
    """
    if stores.is_address(path):
        return cast(Path, stores.checked(str(path)))
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | os.PathLike[str]) -> str:
    """Returns an absolute path, or an address in an object store. Links are not followed, as `Path.resolve` would."""
    return str(user_path(path).resolve()) if stores.is_address(path) else os.path.abspath(path)  # noqa: PTH100


def real(path: str | os.PathLike[str]) -> str:
    """The same, with links followed."""
    return absolute(path) if stores.is_address(path) else os.path.realpath(path)


def is_file(path: str | os.PathLike[str]) -> bool:
    """Tells whether a file or an object is there. Unlike `Path.is_file`, it takes a name that is too long."""
    return user_path(path).is_file() if stores.is_address(path) else os.path.isfile(path)  # noqa: PTH113


def exists(path: str | os.PathLike[str]) -> bool:
    """The same, for a folder too."""
    return user_path(path).exists() if stores.is_address(path) else os.path.exists(path)  # noqa: PTH110


def cache_dir() -> Path:
    """Returns the folder for tokens and downloaded data sets: `MUCIL_CACHE_DIR`, or the user's cache folder.

    It holds features of the user's photos, so it is made here, as a private one. One that exists stays as it is.
    """
    chosen = os.environ.get("MUCIL_CACHE_DIR")
    folder = user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("mucil_jax")
    with contextlib.suppress(OSError):  # Whatever then writes there tells of it.
        if not folder.exists():
            make_private(folder)
    return folder


def make_private(folder: Path) -> None:
    """Makes a folder that only its owner can open, or closes an empty one. One that is in use stays as it is."""
    folder.mkdir(0o700, parents=True, exist_ok=True)  # On Windows, Python turns this mode into a list of access rights.
    with contextlib.suppress(OSError):  # Some disks have no permissions, and the folder may be someone else's.
        mode = folder.stat().st_mode
        is_for_everyone = mode & stat.S_ISVTX  # Such as /tmp.
        if stat.S_IMODE(mode) != 0o700 and not is_for_everyone and _holds_only(folder, [_LOCK]):
            folder.chmod(0o700)


@contextlib.contextmanager
def cache_errors() -> Iterator[None]:
    """Turns a full or read-only cache disk into a message that says how to move the cache."""
    try:
        yield
    except OSError as error:
        raise ResourceError(
            f"Cannot write to the cache in {cache_dir()}: {error.strerror or error}. "
            "Make room there, or set MUCIL_CACHE_DIR to another folder."
        ) from error


def staging_name() -> str:
    """Returns a new name for something half written. Its form proves that this package made it."""
    return f".staging-{uuid.uuid4().hex}"


def staging_paths(folder: Path) -> list[Path]:
    """Lists what is being written in `folder`, or was when its writer was killed."""
    # `glob` would hold every name, and a folder may have a million.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        return [folder / it.name for it in entries if _STAGING_NAME.fullmatch(it.name)]
    return []


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields an unused path beside `target`. The file or folder made there becomes `target` by one rename."""
    new_folders = _missing(target.parent)
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.with_name(staging_name())
    try:
        yield staging
        _flush(staging)
        _patiently(lambda: staging.replace(target))
    finally:
        remove(staging)
    for path in (target, *new_folders):
        _sync_folder(path.parent)


def _missing(path: Path) -> list[Path]:
    """Lists those of a path and its parents that do not exist, the deepest first."""
    return [it for it in (path, *path.parents) if not os.path.lexists(it)]


def _patiently(action: Callable[[], T]) -> T:
    """Calls `action`, and again for a few seconds while it is denied.

    Windows and its shares deny a rename while any program has the file open, and an open while it is being renamed.
    """
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def _flush(path: Path) -> None:
    """Forces a file or folder onto the disk. Without this, a power cut can keep the rename and lose the contents."""
    if path.is_symlink():
        return
    if path.is_dir():
        for inner in path.iterdir():
            _flush(inner)
        _sync_folder(path)
    elif path.is_file():
        _sync(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)


def _sync_folder(folder: Path) -> None:
    """Forces a folder's list of names onto the disk, where that can be done: not on Windows, nor on some shares."""
    with contextlib.suppress(OSError):
        _sync(folder, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
            import fcntl

            with contextlib.suppress(OSError):  # Shares and some file systems do not offer it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Deletes a file or folder that the caller has just made, if it is there. For older ones, use `discard`."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def discard(folder: Path, file_names: Collection[str] = ()) -> bool:
    """Deletes a folder if this package wrote all that is in it, and returns whether it is gone.

    A kill cannot leave a part of the folder under its own name.

    Args:
        folder: Left alone if it is a link, or holds anything else than the following.
        file_names: The files that may be in it, at any depth, beside saved trees of arrays.
    """
    if not os.path.lexists(folder):
        return True
    if folder.is_symlink() or not _holds_only(folder, {"tree.json", *file_names}):
        return False
    remove(_patiently(lambda: folder.replace(folder.with_name(staging_name()))))
    return True


def _holds_only(folder: Path, file_names: Collection[str]) -> bool:
    if not folder.is_dir():
        return False
    for path in folder.iterdir():
        is_orbax_folder = path.name == "arrays" and (folder / "tree.json").is_file()
        if is_orbax_folder or _STAGING_NAME.fullmatch(path.name) or _is_file_managers(path):
            continue
        is_ours = not path.is_symlink() and _holds_only(path, file_names) if path.is_dir() else path.name in file_names
        if not is_ours:
            return False
    return True


def _is_file_managers(path: Path) -> bool:
    """Tells whether a system made this by itself. On exFAT and shares, macOS keeps NAME's attributes in `._NAME`."""
    if path.is_dir():
        return path.name.lower() in _FILE_SERVERS_FOLDERS
    if not path.name.startswith("._"):
        return path.name.lower() in _FILE_MANAGERS_FILES
    return os.path.lexists(path.parent / path.name[2:]) or _is_apple_double(path)


def _is_apple_double(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x00\x05\x16\x07"


def remove_staging(folder: Path) -> None:
    """Deletes what killed writers left in `folder`. The caller must hold the lock that keeps live ones out."""
    for path in staging_paths(folder):
        remove(path)


def checksum(data: np.ndarray | bytes) -> int:
    """Returns the CRC-32 by which damage is found in saved arrays, saved JSON and the cache."""
    return zlib.crc32(data if isinstance(data, bytes) else np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)


def write_text(path: Path, text: str) -> None:
    """Writes a UTF-8 file, whole or not at all."""
    with staged(path) as staging:
        # A file name that is not valid UTF-8 reaches us as lone surrogates.
        staging.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    """Writes a JSON file, whole or not at all."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Reads a JSON file that this package wrote."""
    try:
        return json.loads(_patiently(lambda: path.read_text(encoding="utf-8")))
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON object with a `format_version` of at most `newest`."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise NotFoundError(f"{path} was not written by mucil_jax: it has no format_version. Check the path.")
    if content["format_version"] > newest:
        raise UnsupportedError(
            f"{path} has format {content['format_version']}, and this release reads up to {newest}. Upgrade mucil_jax."
        )
    return content


@contextlib.contextmanager
def damage_errors(path: Path) -> Iterator[None]:
    """Reports damage when what was read from `path` is valid JSON, but lacks a field or has one of another type."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, FileNotFoundError) as error:
        raise DamagedError(f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy.") from error


@contextlib.contextmanager
def locked(folder: Path, holder: str, way_out: Part, is_private: bool = False) -> Iterator[None]:
    """Keeps other writers out of `folder`, which is made if it is not there.

    The system lifts the lock when its process dies. If the block raises, a lock file and empty folders that were made
    for it are removed again, and a folder that is still empty gets its permissions back.

    Args:
        folder: The folder to lock.
        holder: What to call another writer in a message, such as "run".
        way_out: What a message advises besides waiting.
        is_private: Whether a new or empty folder is closed to other accounts.
    """
    file = folder / _LOCK
    made = _missing(file)
    mode = stat.S_IMODE(folder.stat().st_mode) if os.path.isdir(folder) else None  # noqa: PTH112  It never raises.
    lock = filelock.FileLock(file)
    try:
        if is_private:
            make_private(folder)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise BusyError(f"Another {holder} is using {folder}. Wait for it, or ", way_out, ".") from error
    except OSError as error:
        raise ResourceError(f"Cannot write to {folder}: {error.strerror}. Put that right, or ", way_out, ".") from error
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # A folder that is not empty stays.
            for path in made:
                path.unlink() if path == file else path.rmdir()
            if is_private and mode is not None and _holds_only(folder, [_LOCK]):
                folder.chmod(mode)
        raise
    finally:
        lock.release()
