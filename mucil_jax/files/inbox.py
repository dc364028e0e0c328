"""The files that `sort` is given: the photos, the files that belong to each, and the rest."""

import collections
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from mucil_jax.errors import Argument, InputError, Message
from mucil_jax.files import folders, image_formats
from mucil_jax.files.image_formats import without_raw_twins
from mucil_jax.files.images import file_image, is_image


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


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  `resolve` would follow links.


class Inbox:
    """The files at some paths, each once. A folder stands for all that is in it, apart from the folder `out`.

    Attributes:
        photos: Those to be sorted. A raw file with a JPEG of its name is none, but the JPEG's companion.
    """

    def __init__(self, paths: Sequence[Path], out: Path | None) -> None:
        self._out = out and Path(os.path.realpath(out))
        found = []
        hidden = []
        for path in paths:
            inside = list(folders.files(path)) if path.is_dir() else [path]
            found += inside
            hidden += sorted(it for it in set(path.rglob("*")).difference(inside) if not it.is_dir())
        self._files = self._outside(found)
        self._hidden = [it for place, it in self._outside(hidden).items() if place not in self._files]
        # A path that was given, and leads nowhere, is left to be read and to fail.
        self.photos = without_raw_twins(it for it in self._files.values() if is_photo(it) or not os.path.lexists(it))
        if not self.photos:
            raise InputError(self._why_empty(paths, len(found) > len(self._files)))

    def _outside(self, files: Iterable[Path]) -> dict[Path, Path]:
        """Maps each file's absolute path to the path that it was given by."""
        found = {_absolute(file): file for file in files}
        parents = {place.parent for place in found}
        inside = {it for it in parents if self._out and Path(os.path.realpath(it)).is_relative_to(self._out)}
        return {place: file for place, file in found.items() if place.parent not in inside}

    @staticmethod
    def _why_empty(paths: Sequence[Path], has_sorted_files: bool) -> Message:
        if has_sorted_files:
            return Message(
                "There is no photo to sort, apart from those in ", Argument("out"), ". Name another folder there."
            )
        about = [folders.describe(it) if it.is_dir() else f"{it} is no image that can be read." for it in paths[:3]]
        return Message(f"There are no images to sort. {' '.join(about)} Check the path.")

    def companions(self) -> dict[Path, list[Path]]:
        """Finds the files that are named after each photo and lie beside it, whether they were given or not.

        For `IMG.JPG` those are sidecars such as `IMG.xmp` and `IMG.JPG.json`, its raw file, and a live photo's video.
        """
        found = collections.defaultdict(list)
        given = {_absolute(photo): photo for photo in self.photos}
        for folder in dict.fromkeys(place.parent for place in given):
            for owner, file in _owned([it for it in folders.entries(folder) if it.is_file()]):
                if owner in given:
                    found[given[owner]].append(self._files.get(file, file))
        return {photo: found[photo] for photo in self.photos}

    def rest(self, handled: Collection[Path]) -> dict[Path, str]:
        """Says what each file is that is not among the `handled` ones."""
        photos = set(self.photos)
        others = (file for file in self._files.values() if file not in handled)
        found = {file: "unreadable photo" if file in photos else _kind(file) for file in others}
        return found | dict.fromkeys(self._hidden, "hidden or system file")


def _owned(files: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Yields (photo, companion) for the files of one folder. A file belongs to the photos that it names most fully."""
    photos = without_raw_twins(filter(is_photo, files))
    by_name = collections.defaultdict(list)
    by_first_word = collections.defaultdict(list)
    for photo in photos:
        own = beginnings(photo.name + ".")
        by_first_word[own[-1]].append(photo)
        for name in own[:2]:
            by_name[name].append(photo)
    for file in sorted(set(files).difference(photos)):
        names = beginnings(file.name)
        owners = next((by_name[name] for name in names if name in by_name), [])
        if not owners and file.suffix.lower() in image_formats.RAW_SUFFIXES:  # Some phones name the two differently.
            owners = [it for it in by_first_word[names[-1]] if file not in without_raw_twins([it, file])]
        yield from ((owner, file) for owner in owners)


def _kind(file: Path) -> str:
    if not file.exists():
        return "broken link"
    if image_formats.has_video_suffix(file.name):
        return "video"
    if file.suffix.lower() in image_formats.RAW_SUFFIXES:
        return "raw file"
    return "unsupported picture" if is_image(file) else "other file"
