"""Listing up to millions of photos. Only their paths are kept, as text, and each photo is made when it is needed."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from mucil_jax.errors import InputError
from mucil_jax.files import folders, image_formats
from mucil_jax.files.image_formats import has_image_suffix, has_video_suffix
from mucil_jax.files.images import is_image
from mucil_jax.files.photos import Photo, Pictures, listed, one_photo
from mucil_jax.runtime import stopping, stores
from mucil_jax.runtime.storage import absolute, real, user_path

# Chooses among the names of the files that lie directly in a folder. The folder is given as the start of their paths.
Chooser = Callable[[str, list[str]], Iterable[str]]
# A file that was found in a folder; a file that was named, with its position among the given images; or any photo.
_Item = str | tuple[str, int] | Photo


def path_at(text: str) -> Path:
    """Turns a listed path back into a `Path`. A `~` in it is a plain name by now."""
    return user_path(text) if stores.is_address(text) else Path(text)


def photo_at(path: str) -> Photo:
    """Makes the photo of a file, without reading it."""
    return Photo.of_file(path_at(path))


def place(path: str) -> str:
    """Returns a file's absolute path. Links are not followed."""
    return absolute(path)


def identifier() -> Callable[[str], str]:
    """Returns a function that gives a file one path, by whichever links its folder is reached."""
    real_folder = functools.lru_cache(1024)(real)

    def identify(path: str) -> str:
        if stores.is_address(path):
            return place(path)
        folder, name = os.path.split(path)
        return real_folder(folder) + os.sep + name

    return identify


def stamp(path: str) -> str:
    """Returns a file's size and times, which change whenever its contents do; or "" if it is not there."""
    try:
        # A `Path` for each of a million files takes time.
        facts = user_path(path).stat() if stores.is_address(path) else os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def walk(folder: Path, choose: Chooser, hidden: list[str] | None = None) -> Iterator[str]:
    """Yields the paths of the chosen files at any depth, in the order of `folders.Tree`.

    Links are followed, except those that lead back up. Hidden files and folders are only added to `hidden`.
    """
    return _walk(folder, choose, [] if hidden is None else hidden, frozenset())


def _walk(folder: Path, choose: Chooser, hidden: list[str], above: frozenset[Path]) -> Iterator[str]:
    stopping.check_cancelled()
    if (resolved := folder.resolve()) in above:
        return
    start = str(folder / "_")[:-1]
    names = []
    subfolders = set()
    try:
        with contextlib.nullcontext(folder.iterdir()) if stores.is_address(folder) else os.scandir(folder) as entries:
            for entry in entries:
                if folders.is_hidden(entry.name):
                    hidden.append(start + entry.name)
                    continue
                names.append(entry.name)
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112  It never raises.
                    subfolders.add(entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    names.sort(key=folders.composed)
    chosen = set(choose(start, [it for it in names if it not in subfolders]))
    for name in names:
        if name in subfolders:
            yield from _walk(folder / name, choose, hidden, above | {resolved})
        elif name in chosen:
            yield start + name


def without_raw_twins(paths: list[str]) -> list[str]:
    """Does what `image_formats.without_raw_twins` does, to paths as text."""
    if not any(it[it.rfind(".") :].lower() in image_formats.RAW_SUFFIXES for it in paths):
        return paths
    return list(map(str, image_formats.without_raw_twins(map(path_at, paths))))


class PhotoList(Sequence[Photo]):
    """Some photos, of which a file takes only the memory of its path."""

    def __init__(self, items: Iterable[_Item]) -> None:
        self._items = list(items)

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, rows: int) -> Photo: ...

    @overload
    def __getitem__(self, rows: slice) -> "PhotoList": ...

    def __getitem__(self, rows: int | slice) -> "Photo | PhotoList":
        if isinstance(rows, slice):
            return PhotoList(self._items[rows])
        item = self._items[rows]
        if not isinstance(item, tuple):
            return photo_at(item) if isinstance(item, str) else item
        photo = photo_at(item[0])
        return dataclasses.replace(photo, image=dataclasses.replace(photo.image, position=item[1]))  # type: ignore[type-var]

    def path(self, row: int) -> str:
        """Returns a photo's path as it was given, or "" for an image from memory."""
        item = self._items[row]
        return item if isinstance(item, str) else item[0] if isinstance(item, tuple) else item.path

    @property
    def paths(self) -> list[str]:
        """Each photo's `path`."""
        return list(map(self.path, range(len(self))))

    def at(self, rows: Iterable[int]) -> "PhotoList":
        """Returns some of the photos."""
        return PhotoList(self._items[row] for row in rows)

    def each_once(self) -> "PhotoList":
        """Returns the photos without the later mentions of a file that was given twice."""
        identify = identifier()

        def key(row: int) -> str | int:
            return identify(path) if (path := self.path(row)) else row

        hashes = np.fromiter(map(hash, map(key, range(len(self)))), np.int64, len(self))  # Far smaller than the keys.
        in_order = np.sort(hashes)
        is_first = ~np.isin(hashes, in_order[1:][in_order[1:] == in_order[:-1]])
        first: dict[str | int, int] = {}
        for row in map(int, np.flatnonzero(~is_first)):
            is_first[row] = first.setdefault(key(row), row) == row
        return self if is_first.all() else self.at(map(int, np.flatnonzero(is_first)))


def unlabelled(given: Pictures, with_videos: bool = False) -> PhotoList:
    """Collects photos without labels. A folder stands for all the images in it, at any depth; and videos, if asked."""
    found: list[_Item] = []
    items = listed(given)
    has_more_than_sidecars = not all(map(_is_sidecar, items))
    for number, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            found.append(one_photo(item, number))
        elif user_path(item).is_dir():
            found += _all_in_folder(user_path(item), with_videos)
        elif not (has_more_than_sidecars and _is_sidecar(item)):  # A shell's * names those too.
            found.append((str(user_path(item)), number))
    return PhotoList(found)


def _is_sidecar(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and user_path(item).suffix.lower() == ".xmp"


def _all_in_folder(folder: Path, with_videos: bool) -> list[str]:
    videos: list[str] = []

    def images(start: str, names: list[str]) -> list[str]:
        others = [it for it in names if not has_image_suffix(it)]
        folders.warn_of_broken_links(path_at(start + it) for it in others)
        rest = {it for it in others if not is_image(path_at(start + it))}
        videos.extend(start + it for it in others if it in rest and has_video_suffix(it))
        return without_raw_twins([it for it in names if it not in rest])

    paths = list(walk(folder, images))
    videos.sort(key=lambda it: folders.composed(it).split(os.sep))  # noqa: PTH206
    if with_videos:
        paths += videos
    else:
        folders.warn_of_videos(map(path_at, videos))
    if not paths:
        raise InputError(f"There are no images in {folder}. {folders.describe(folder)} Check the path.")
    return paths


def names_in(folder: Path) -> list[str]:
    """Returns the names of what `folders.entries` lists, in less memory."""
    try:
        return sorted((it.name for it in folder.iterdir() if not folders.is_hidden(it.name)), key=folders.composed)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
