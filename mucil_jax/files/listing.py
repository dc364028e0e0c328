"""Listing up to millions of photos. Only their paths are kept, as text, and each photo is made when it is needed."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from mucil_jax.errors import InputError
from mucil_jax.files import folders, image_formats
from mucil_jax.files.image_formats import has_image_suffix, has_video_suffix
from mucil_jax.files.images import is_image
from mucil_jax.files.photos import Photo, Pictures, listed, one_photo
from mucil_jax.runtime import stopping, stores
from mucil_jax.runtime.disk_list import DiskList, are_first, in_order, zeros
from mucil_jax.runtime.storage import absolute, real, user_path

# Chooses, in order, among the names of the files that lie directly in a folder. It is given the start of their paths.
Chooser = Callable[[str, Sequence[str]], Iterable[str]]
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


def walk(folder: Path, choose: Chooser = lambda _, names: names, hidden: DiskList[str] | None = None) -> Iterator[str]:
    """Yields the paths of the chosen files at any depth, in the order of `folders.Tree`.

    Links are followed, except those that lead back up. Hidden files and folders are only added to `hidden`.
    """
    return _walk(folder, choose, hidden, frozenset())


def _walk(folder: Path, choose: Chooser, hidden: DiskList[str] | None, above: frozenset[Path]) -> Iterator[str]:
    stopping.check_cancelled()
    if (resolved := folder.resolve()) in above:
        return
    files, subfolders = names_in(folder, hidden)
    start = str(folder / "_")[:-1]
    chosen = ((it, False) for it in choose(start, files))
    for name, is_folder in heapq.merge(
        chosen, ((it, True) for it in subfolders), key=lambda it: folders.composed(it[0])
    ):
        if is_folder:
            yield from _walk(folder / name, choose, hidden, above | {resolved})
        else:
            yield start + name


def names_in(folder: Path, hidden: DiskList[str] | None = None) -> tuple[Sequence[str], Sequence[str]]:
    """Returns the names of a folder's files and of its subfolders, in order. Hidden paths are added to `hidden`."""
    start = str(folder / "_")[:-1]
    files = DiskList[str]()
    subfolders = DiskList[str]()
    try:
        with contextlib.nullcontext(folder.iterdir()) if stores.is_address(folder) else os.scandir(folder) as entries:
            for entry in entries:
                if not folders.is_hidden(entry.name):
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112  It never raises.
                    (subfolders if is_folder else files).append(entry.name)
                elif hidden is not None:
                    hidden.append(start + entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return DiskList(in_order(files, folders.composed)), DiskList(in_order(subfolders, folders.composed))


def suffix_of(path: str) -> str:
    """Returns a path's end from its last dot, in lower case. A `Path` for each of a million files takes time."""
    return path[path.rfind(".") :].lower()


def raw_twins(paths: Sequence[str]) -> np.ndarray:
    """Tells which of some paths `image_formats.without_raw_twins` would drop."""
    found = zeros(len(paths), bool)
    if any(suffix_of(it) in image_formats.RAW_SUFFIXES for it in paths):
        shots = in_order(
            (tuple(map(str, image_formats.shot(path_at(path)))), suffix in image_formats.RAW_SUFFIXES, at)
            for at, path in enumerate(paths)
            if (suffix := suffix_of(path)) in image_formats.RAW_SUFFIXES or suffix in image_formats.DECODED_SUFFIXES
        )
        developed = None
        for shot, is_raw, at in shots:
            found[at] = is_raw and shot == developed
            developed = developed if is_raw else shot
    return found


def without_raw_twins(paths: Sequence[str]) -> Iterator[str]:
    """Does what `image_formats.without_raw_twins` does, to paths as text."""
    return (path for path, is_twin in zip(paths, raw_twins(paths), strict=True) if not is_twin)


class PhotoList(Sequence[Photo]):
    """Some photos. Of a file only the path is kept, and that on disk if there are many."""

    def __init__(self, items: Iterable[_Item]) -> None:
        self._made: list[Photo] = []
        self._items = DiskList[str | tuple[str, int] | int]()  # A number is a position among `_made`.
        for item in items:
            if isinstance(item, Photo):
                self._items.append(len(self._made))
                self._made.append(item)
            else:
                self._items.append(item)

    def __len__(self) -> int:
        return len(self._items)

    def _item(self, row: int) -> _Item:
        item = self._items[row]
        return self._made[item] if isinstance(item, int) else item

    @overload
    def __getitem__(self, rows: int) -> Photo: ...

    @overload
    def __getitem__(self, rows: slice) -> "PhotoList": ...

    def __getitem__(self, rows: int | slice) -> "Photo | PhotoList":
        if isinstance(rows, slice):
            return self.at(range(len(self))[rows])
        item = self._item(rows)
        if not isinstance(item, tuple):
            return photo_at(item) if isinstance(item, str) else item
        photo = photo_at(item[0])
        return dataclasses.replace(photo, image=dataclasses.replace(photo.image, position=item[1]))  # type: ignore[type-var]

    def path(self, row: int) -> str:
        """Returns a photo's path as it was given, or "" for an image from memory."""
        item = self._item(row)
        return item if isinstance(item, str) else item[0] if isinstance(item, tuple) else item.path

    @property
    def paths(self) -> Sequence[str]:
        """Each photo's `path`, which is read when it is needed."""
        return _Paths(self)

    def at(self, rows: Iterable[int]) -> "PhotoList":
        """Returns some of the photos."""
        return PhotoList(map(self._item, rows))

    def each_once(self) -> "PhotoList":
        """Returns the photos without the later mentions of a file that was given twice."""
        identify = identifier()
        is_first = are_first((identify(path) if path else str(row) for row, path in enumerate(self.paths)), len(self))
        return self if is_first.all() else self.at(itertools.compress(range(len(self)), is_first))


class _Paths(Sequence[str]):
    def __init__(self, photos: PhotoList) -> None:
        self._photos = photos

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, rows: Any) -> Any:
        return list(self._photos[rows].paths) if isinstance(rows, slice) else self._photos.path(rows)


def unlabelled(given: Pictures, with_videos: bool = False) -> PhotoList:
    """Collects photos without labels. A folder stands for all the images in it, at any depth; and videos, if asked."""
    items = listed(given)
    has_more_than_sidecars = not all(map(_is_sidecar, items))

    def found() -> Iterator[_Item]:
        for number, item in enumerate(items):
            if not isinstance(item, str | os.PathLike):
                yield one_photo(item, number)
            elif user_path(item).is_dir():
                yield from _all_in_folder(user_path(item), with_videos)
            elif not (has_more_than_sidecars and _is_sidecar(item)):  # A shell's * names those too.
                yield str(user_path(item)), number

    return PhotoList(found())


def _is_sidecar(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and user_path(item).suffix.lower() == ".xmp"


def _all_in_folder(folder: Path, with_videos: bool) -> Iterator[str]:
    videos = DiskList[str]()

    def images(start: str, names: Sequence[str]) -> Iterator[str]:
        found = DiskList[str]()
        folders.warn_of_broken_links(path_at(start + it) for it in names if not has_image_suffix(it))
        for name in names:
            if has_image_suffix(name) or is_image(path_at(start + name)):
                found.append(name)
            elif has_video_suffix(name):
                videos.append(start + name)
        return without_raw_twins(found)

    is_empty = True
    for path in walk(folder, images):
        is_empty = False
        yield path
    ordered = in_order(videos, lambda it: folders.composed(it).split(os.sep))  # noqa: PTH206
    if with_videos:
        yield from ordered
    else:
        folders.warn_of_videos(map(path_at, ordered))
    if is_empty and not (with_videos and videos):
        raise InputError(f"There are no images in {folder}. {folders.describe(folder)} Check the path.")
