"""The files that `sort` is given: the photos, the files that belong to each, and the rest."""

import collections
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.errors import Argument, InputError, Message
from mucil_jax.files import folders, image_formats, listing
from mucil_jax.files.images import file_image, is_image
from mucil_jax.runtime.disk_list import DiskList


def is_photo(file: Path) -> bool:
    """Tells whether a file is meant as an image, and is of a kind that can be decoded. It may be damaged."""
    if file.suffix.lower() not in image_formats.RAW_SUFFIXES | image_formats.OTHER_SUFFIXES:
        return is_image(file)
    try:
        file_image(file, file.name).looks_whole()
    except InputError:
        return False
    return True


def beginnings(name: str) -> list[str]:
    """Returns what comes before each dot of a name, in lower case and the longest first: `img.jpg`, `img`."""
    parts = folders.composed(name).lower().split(".")
    return [".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)]


def name_beside(companion: Path, photo: Path, copy: Path) -> str:
    """Returns the name that a photo's companion has beside the photo's copy."""
    if copy.stem == photo.stem:
        return companion.name
    if beginnings(photo.name + ".")[bool(photo.suffix)] not in beginnings(companion.name):
        return copy.stem + companion.suffix
    return ".".join([copy.stem, *companion.name.split(".")[photo.stem.count(".") + 1 :]])


def _is_photo_at(path: str) -> bool:
    """The same as `is_photo`, but quick for most photos."""
    return listing.suffix_of(path) in image_formats.DECODED_SUFFIXES or is_photo(listing.path_at(path))


class Inbox:
    """The files at some paths, each once. A folder stands for all that is in it, apart from the folder `out`.

    Paths are kept as text, since there may be millions.

    Attributes:
        photos: Those to be sorted. A raw file with a JPEG of its name is none, but the JPEG's companion.
    """

    def __init__(self, paths: Sequence[Path], out: Path | None) -> None:
        self._out = out and Path(os.path.realpath(out))
        found: list[str] = []
        hidden: Any = DiskList[str]()
        for path in paths:
            found += listing.walk(path, lambda _, names: names, hidden) if path.is_dir() else [str(path)]
        files = self._outside(found)
        inner = (it for path in map(listing.path_at, hidden) for it in (path.rglob("*") if path.is_dir() else [path]))
        hidden = [str(it) for it in sorted(inner) if not it.is_dir()]
        self._hidden = [it for place, it in self._outside(hidden).items() if place not in files]
        self._files = list(files.values())
        # A path that was given, and leads nowhere, is left to be read and to fail.
        self.photos = list(
            listing.without_raw_twins([it for it in self._files if _is_photo_at(it) or not _is_there(it)])
        )
        if not self.photos:
            raise InputError(self._why_empty(paths, len(found) > len(files)))

    def _outside(self, files: Iterable[str]) -> dict[str, str]:
        """Maps each file's absolute path to the path that it was given by."""
        found = {listing.place(file): file for file in files}
        if not (out := self._out):
            return found
        is_inside = functools.cache(lambda parent: Path(os.path.realpath(parent)).is_relative_to(out))
        return {place: file for place, file in found.items() if not is_inside(os.path.dirname(place))}  # noqa: PTH120

    @staticmethod
    def _why_empty(paths: Sequence[Path], has_sorted_files: bool) -> Message:
        if has_sorted_files:
            return Message(
                "There is no photo to sort, apart from those in ", Argument("out"), ". Name another folder there."
            )
        about = [folders.describe(it) if it.is_dir() else f"{it} is no image that can be read." for it in paths[:3]]
        return Message(f"There are no images to sort. {' '.join(about)} Check the path.")

    def companions(self) -> dict[str, list[str]]:
        """Finds the files that are named after a photo and lie beside it, whether they were given or not.

        For `IMG.JPG` those are sidecars such as `IMG.xmp` and `IMG.JPG.json`, its raw file, and a live photo's video.
        """
        by_folder = collections.defaultdict(list)
        for photo in self.photos:
            by_folder[os.path.dirname(photo)].append(photo)  # noqa: PTH120
        found = collections.defaultdict(list)
        for folder, photos in by_folder.items():
            given = {os.path.basename(it): it for it in photos}  # noqa: PTH119
            for owner, name in _owned(listing.path_at(folder)):
                if owner in given:
                    found[given[owner]].append(given[owner].removesuffix(owner) + name)
        return dict(found)

    def rest(self, photos: Collection[str], companions: Iterable[str]) -> dict[str, str]:
        """Says what each file is that is not among the sorted `photos` and their `companions`."""
        unreadable = {it for it in self.photos if it not in photos}
        handled = set(map(listing.place, companions))
        others = (it for it in self._files if it not in photos and listing.place(it) not in handled)
        found = {it: "unreadable photo" if it in unreadable else _kind(listing.path_at(it)) for it in others}
        return found | dict.fromkeys(self._hidden, "hidden or system file")


def _is_there(path: str) -> bool:
    return bool(listing.stamp(path)) or os.path.islink(path)  # noqa: PTH114


def _owned(folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the names (photo, companion) in one folder. A file belongs to the photos that it names most fully."""
    start = str(folder / "_")[:-1]
    names = listing.names_in(folder)[0]
    photos = list(listing.without_raw_twins([it for it in names if _is_photo_at(start + it)]))
    others = sorted(it for it in set(names).difference(photos) if (folder / it).is_file())
    wanted = {it for name in others for it in beginnings(name)}
    by_name = collections.defaultdict(list)
    by_first_word = collections.defaultdict(list)
    for photo in photos if others else ():
        own = beginnings(photo + ".")
        if own[-1] in wanted:
            by_first_word[own[-1]].append(photo)
            for name in own[:2]:
                by_name[name].append(photo)
    for file in others:
        own = beginnings(file)
        owners = next((by_name[name] for name in own if name in by_name), [])
        if not owners and Path(file).suffix.lower() in image_formats.RAW_SUFFIXES:  # Some phones name the two apart.
            owners = [it for it in by_first_word[own[-1]] if file not in listing.without_raw_twins([it, file])]
        yield from ((owner, file) for owner in owners)


def _kind(file: Path) -> str:
    if not file.exists():
        return "broken link"
    if image_formats.has_video_suffix(file.name):
        return "video"
    if file.suffix.lower() in image_formats.RAW_SUFFIXES:
        return "raw file"
    return "unsupported picture" if is_image(file) else "other file"
