"""The names in a sorted folder: a subfolder's for each class, and a free one for each photo's copy."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from mucil_jax.files import folders, image_formats, inbox, listing

UNCERTAIN = "uncertain"

_UNNAMED = re.compile(rf"{UNCERTAIN}|new-\d+", re.IGNORECASE)
# Windows keeps these names, whatever suffix follows.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_NUMBER = re.compile(r"( \(\d+\))?")
_SUFFIX = re.compile(r"\.[a-z0-9]{1,5}\Z", re.IGNORECASE | re.ASCII)
_LONGEST_NAME_BYTES = 80  # On Windows a whole path has at most 260 characters.
_LONGEST_STEM_BYTES = 200  # Of a photo's own name, to leave room for a number and a sidecar's suffixes.


def is_unnamed(folder: str) -> bool:
    """Tells whether a folder of a sorted one holds photos that have no class yet."""
    return bool(_UNNAMED.fullmatch(folder))


def safe_name(name: str) -> str:
    """Turns any text into a name that a file or folder may have on every system, and that is not hidden.

    A long one is cut, and keeps its suffix.
    """
    suffix = "".join(_SUFFIX.findall(name))
    short = _cut(name.removesuffix(suffix), _LONGEST_NAME_BYTES - len(suffix)) + suffix
    safe = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]\Z', "_", short) or "_"
    return f"_{safe}" if _DEVICE.fullmatch(safe) else safe


def _cut(text: str, most_bytes: int) -> str:
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore")


def class_folders(classes: Iterable[str], existing: Mapping[str, str] | None = None) -> dict[str, str]:
    """Gives each class a folder's name of its own. `existing` has the class of each folder that is taken already."""
    found = {name: folder for folder, name in (existing or {}).items()}
    taken = {folder.casefold() for folder in found.values()}
    classes = sorted(classes, key=lambda it: safe_name(it) != it)
    for name in classes:
        if name not in found:
            stem = safe_name(name) + " (class)" * is_unnamed(name)
            found[name] = next(it for it in numbered(stem) if it.casefold() not in taken)
            taken.add(found[name].casefold())
    return {name: found[name] for name in classes}


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """Yields `a.jpg`, `a (2).jpg`, `a (3).jpg` and so on."""
    return (_with_number(stem, number) + suffix for number in itertools.count(1))


def _with_number(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem} ({number})"


def _stem_for(photo: Path) -> str:
    stem = photo.stem.lstrip(".") or "_"
    return stem if len(os.fsencode(stem)) <= _LONGEST_STEM_BYTES else _cut(stem, _LONGEST_STEM_BYTES)


def is_named_after(copy: Path, photo: Path) -> bool:
    """Tells whether a file has a photo's name, or that with a number."""
    stem, own = (folders.composed(it) for it in (_stem_for(photo), copy.stem))
    return own.startswith(stem) and bool(_NUMBER.fullmatch(own, len(stem)))


class FreeNames:
    """Chooses names in one subfolder by which neither a photo nor another can get the other's companions.

    Args:
        place: The subfolder.
        notes: Where to keep, for the beginning of some names, whether they are all of photos; and for a photo's name,
            the last number that it got. Other subfolders may share it.
    """

    def __init__(self, place: Path, notes: MutableMapping[str, Any]) -> None:
        self._place = place
        self._notes = notes
        for name in itertools.chain(*listing.names_in(place)) if place.is_dir() else ():
            self.note(name)

    def note(self, name: str) -> None:
        """Hears that a file is there."""
        is_photo = listing.suffix_of(name) in image_formats.DECODED_SUFFIXES
        for beginning in inbox.beginnings(name):
            key = f"{self._place.name}/{beginning}"
            self._notes[key] = is_photo and self._notes.get(key, True)

    def path_for(self, photo: Path, has_companions: bool) -> Path:
        """Returns a path with the photo's name, and a number if need be."""
        stem = _stem_for(photo)
        suffix = photo.suffix

        def is_free(number: int) -> bool:
            own = _with_number(stem, number)
            are_photos = self._notes.get(f"{self._place.name}/{folders.composed(own).lower()}")
            may_share = are_photos is None or (are_photos and not has_companions)
            return may_share and not os.path.lexists(self._place / (own + suffix))

        number = 1
        if not is_free(number):  # A thousand cards may each have an IMG_0001.JPG, so no number is tried twice.
            key = f"{self._place.name}/{photo.name}/{has_companions}"
            number = next(filter(is_free, itertools.count(self._notes.get(key, 1) + 1)))
            self._notes[key] = number
        return self._place / (_with_number(stem, number) + suffix)
