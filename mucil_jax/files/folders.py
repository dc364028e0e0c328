"""Listing folders of images, without the hidden files and the bins that systems keep in them."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from mucil_jax.errors import InputError, Message, listing
from mucil_jax.files.image_formats import FOR_VIDEOS, has_image_suffix, has_video_suffix, without_raw_twins
from mucil_jax.files.images import is_image
from mucil_jax.runtime import stopping
from mucil_jax.runtime.disk_list import DiskList
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz")
_FILES_COUNTED = 10_000
_SYSTEM_FILES = frozenset(
    {"__macosx", "network trash folder", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"lost+found", "@eadir", "#recycle", "#snapshot", "~snapshot", "@recycle", "@recently-snapshot", "@transcode"}
)


def is_hidden(name: str) -> bool:
    """Tells whether a file or a folder is hidden, or is one that a system keeps for itself."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def entries(folder: Path) -> list[Path]:
    """Lists a folder without its hidden and system files, in an order that is the same on every system."""
    try:
        found = [path for path in folder.iterdir() if not is_hidden(path.name)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return sorted(found, key=lambda path: composed(path.name))


def composed(name: str) -> str:
    """Joins each accent to its letter. macOS stores the two apart in file names."""
    return unicodedata.normalize("NFC", name)


def common(paths: Iterable[Path]) -> Path:
    """Returns the nearest folder that is or holds each of some files and folders. Links are not followed."""
    found = [os.path.abspath(it if it.is_dir() else it.parent) for it in paths]  # noqa: PTH100
    try:
        return Path(os.path.commonpath(found))
    except ValueError as error:
        raise InputError("The photos must be below one folder, and these are on several drives.") from error


def subfolders(folder: Path) -> list[Path]:
    """Lists the folders directly inside a folder."""
    return [path for path in entries(folder) if path.is_dir()]


def files(folder: Path) -> Iterator[Path]:
    """Yields the files at any depth."""
    return Tree(folder).all_files()


class Tree:
    """A folder and all that is below it. Each folder is listed once, when it is first needed.

    Links are followed, except those that lead back up.
    """

    def __init__(self, path: Path, ancestors: frozenset[Path] = frozenset()) -> None:
        self.path = path
        self.name = path.name
        self._ancestors = ancestors

    @functools.cached_property
    def entries(self) -> "list[Tree | Path]":
        """The folders and files directly in it."""
        stopping.check_cancelled()
        way = self._ancestors | {self.path.resolve()}
        found = entries(self.path) if way != self._ancestors else []
        return [Tree(path, way) if path.is_dir() else path for path in found]

    @property
    def files(self) -> list[Path]:
        """The files directly in it."""
        return [it for it in self.entries if not isinstance(it, Tree)]

    @functools.cached_property
    def images(self) -> list[Path]:
        """The images at any depth, without the raw files that have a JPEG twin."""
        own = set(without_raw_twins(filter(is_image, self.files)))
        return [path for it in self.entries for path in (it.images if isinstance(it, Tree) else {it} & own)]

    @functools.cached_property
    def holders(self) -> "list[Tree]":
        """The folders directly in it that hold images."""
        return [it for it in self.entries if isinstance(it, Tree) and it.images]

    def has(self, name: str) -> bool:
        """Tells whether a file, which may be hidden, lies directly in it."""
        return (self.path / name).is_file()

    def all_files(self) -> Iterator[Path]:
        """Yields the files at any depth."""
        for entry in self.entries:
            yield from entry.all_files() if isinstance(entry, Tree) else [entry]


def describe(folder: Path) -> str:
    """Says in a sentence or two what a folder holds, for a message."""
    tree = Tree(folder)
    loose = sum(has_image_suffix(path.name) for path in tree.files)
    parts = [f"{counted(loose, 'image')} directly in it"] if loose else []
    inner = [it for it in tree.entries if isinstance(it, Tree)]
    for own in inner[:4]:
        count = sum(has_image_suffix(path.name) for path in itertools.islice(own.all_files(), _FILES_COUNTED))
        parts.append(f"{own.name}/ with {counted(count, 'image')}{' or more' * (count == _FILES_COUNTED)}")
    if len(inner) > 4:
        parts.append(counted(len(inner) - 4, "more folder"))
    others = [path for path in tree.files if not has_image_suffix(path.name)]
    for kind, is_there in (("broken link", False), ("other file", True)):
        if found := [path.name for path in others if path.exists() == is_there]:
            parts.append(f"{counted(len(found), kind)} ({listing(found)})")
    archives = [path.name for path in others if path.suffix.lower() in ARCHIVES]
    advice = f" Archives are not read: unpack {listing(archives, 2)}." if archives else ""
    return f"{folder if folder.parts else 'The working folder'} holds {'; '.join(parts) or 'nothing'}.{advice}"


def warn_of_videos(paths: Iterable[Path]) -> None:
    """Counts and names the videos among some files, for a command that reads none."""
    if found := DiskList(str(path) for path in paths if has_video_suffix(path.name)):
        log.warning(Message(f"Leaving out {counted(len(found), 'video')}: {listing(found)}.", FOR_VIDEOS))


def warn_of_broken_links(paths: Iterable[Path]) -> None:
    """Names each of the paths that links to nothing. One that is named as an image is left to be read, and to fail."""
    for path in paths:
        if not has_image_suffix(path.name) and path.is_symlink() and not path.exists():
            log.warning("Leaving out %s: it links to %s, which is not there. Is a disk missing?", path, path.readlink())
