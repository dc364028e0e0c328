"""The files that `sort` is given: the photos, the files that belong to each, and the rest."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mucil_jax.errors import Argument, InputError, Message
from mucil_jax.files import folders, image_formats, listing
from mucil_jax.files.images import file_image, is_image
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.disk_list import DiskList, are_first, in_order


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

    What is known of each file lies on disk, since there may be millions.

    Attributes:
        photos: Those to be sorted. A raw file with a JPEG of its name is none, but the JPEG's companion.
    """

    def __init__(self, paths: Sequence[Path], out: Path | None) -> None:
        found = DiskList[str]()
        hidden = DiskList[str]()
        for path in paths:
            found.extend(listing.walk(path, hidden=hidden) if path.is_dir() else [str(path)])
        shown = len(found)
        inner = (it for path in map(listing.path_at, hidden) for it in (path.rglob("*") if path.is_dir() else [path]))
        found.extend(in_order((str(it) for it in inner if not it.is_dir()), key=listing.path_at))
        is_first = are_first(map(listing.place, found), len(found))
        sorted_place = os.path.realpath(out or "")
        is_inside = functools.lru_cache(1024)(lambda it: Path(os.path.realpath(it)).is_relative_to(sorted_place))

        photos = DiskList[str]()
        self._others = DiskList[str]()
        self._hidden = DiskList[str]()
        has_sorted_files = False
        for at, file in itertools.compress(enumerate(found), is_first):
            if out and is_inside(os.path.dirname(listing.place(file))):  # noqa: PTH120
                has_sorted_files |= at < shown
            elif at >= shown:
                self._hidden.append(file)
            else:  # A path that was given, and leads nowhere, is left to be read and to fail.
                (photos if _is_photo_at(file) or not _is_there(file) else self._others).append(file)
        is_twin = listing.raw_twins(photos)
        self._others.extend(itertools.compress(photos, is_twin))
        self.photos = listing.PhotoList(it for it, is_raw in zip(photos, is_twin, strict=True) if not is_raw)
        if not self.photos:
            raise InputError(self._why_empty(paths, has_sorted_files))
        database = Database()
        self._has_companions = database.dict("folders")  # By each folder that has been looked through.
        self._companions = database.dict("companions")  # By a photo's folder and name, their names.
        self._taken = database.dict("taken")

    @staticmethod
    def _why_empty(paths: Sequence[Path], has_sorted_files: bool) -> Message:
        if has_sorted_files:
            return Message(
                "There is no photo to sort, apart from those in ", Argument("out"), ". Name another folder there."
            )
        about = [folders.describe(it) if it.is_dir() else f"{it} is no image that can be read." for it in paths[:3]]
        return Message(f"There are no images to sort. {' '.join(about)} Check the path.")

    def take_companions(self, photo: str) -> list[str]:
        """Returns the files that are named after a photo and lie beside it, given or not. `rest` then leaves them out.

        For `IMG.JPG` those are sidecars such as `IMG.xmp` and `IMG.JPG.json`, its raw file, and a live photo's video.
        """
        folder, own = os.path.split(photo)
        if (has_any := self._has_companions.get(folder)) is None:
            has_any = False
            for owner, name in _owned(listing.path_at(folder)):
                key = f"{folder}/{owner}"
                self._companions[key] = [*self._companions.get(key, ()), name]
                has_any = True
            self._has_companions[folder] = has_any
        names = self._companions.get(f"{folder}/{own}", ()) if has_any else ()
        found = [photo.removesuffix(own) + it for it in names]
        self._taken.update((listing.place(it), True) for it in found)
        return found

    def rest(self, is_sorted: Iterable[bool]) -> Iterator[tuple[str, str]]:
        """Yields each file that is neither a sorted photo nor a companion of one, with what it is."""
        for path, is_done in zip(self.photos.paths, is_sorted, strict=True):
            if not (is_done or listing.place(path) in self._taken):
                yield path, "unreadable photo"
        yield from ((it, _kind(listing.path_at(it))) for it in self._others if listing.place(it) not in self._taken)
        yield from ((it, "hidden or system file") for it in self._hidden)


def _is_there(path: str) -> bool:
    return bool(listing.stamp(path)) or os.path.islink(path)  # noqa: PTH114


def _owned(folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the names (photo, companion) in one folder. A file belongs to the photos that it names most fully."""
    start = str(folder / "_")[:-1]
    photos = DiskList[str]()
    others = DiskList[str]()
    for name in listing.names_in(folder)[0]:
        (photos if _is_photo_at(start + name) else others).append(name)
    is_twin = listing.raw_twins(photos)
    others.extend(itertools.compress(photos, is_twin))
    if not others:
        return
    named = Database().dict("named")  # By what a companion's name may begin with, or by their shot, some photos.
    for photo in (it for it, is_raw in zip(photos, is_twin, strict=True) if not is_raw):
        is_developed = listing.suffix_of(photo) in image_formats.DECODED_SUFFIXES
        for key in [*beginnings(photo + ".")[:2], *[_shot_key(photo)] * is_developed]:
            named[key] = [*named.get(key, ()), photo]
    for file in in_order(it for it in others if (folder / it).is_file()):
        is_raw = listing.suffix_of(file) in image_formats.RAW_SUFFIXES  # Some phones name the two apart.
        owners = next(filter(None, map(named.get, [*beginnings(file), *[_shot_key(file)] * is_raw])), ())
        yield from ((owner, file) for owner in owners)


def _shot_key(name: str) -> str:
    return "/" + image_formats.shot(Path(name))[1]  # No name has a slash.


def _kind(file: Path) -> str:
    if not file.exists():
        return "broken link"
    if image_formats.has_video_suffix(file.name):
        return "video"
    if file.suffix.lower() in image_formats.RAW_SUFFIXES:
        return "raw file"
    return "unsupported picture" if is_image(file) else "other file"
