"""Finding photos' XMP sidecars, reading keywords from them or from the photos, and writing guesses to them.

digiKam and darktable name a sidecar `photo.jpg.xmp`. Lightroom names it `photo.xmp`, and has one only for a raw file.
"""

import collections
import contextlib
import functools
import itertools
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import InputError, ResourceError, listing
from mucil_jax.files import folders, text_files, xmp, xmp_keywords
from mucil_jax.files.image_formats import RAW_SUFFIXES, has_image_suffix, has_video_suffix, without_raw_twins
from mucil_jax.files.images import EncodedImage, file_image
from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import Guess, Keyword
from mucil_jax.runtime import storage
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted

# An exported photo tells how it was developed. From a sidecar, those edits would be applied to it once more.
_NOT_COPIED = (
    "http://darktable.sf.net/",
    "http://ns.adobe.com/camera-raw-settings/1.0/",
    "http://ns.adobe.com/xmp/note/",  # It points to more XMP inside the photo.
)
_REPAIR = "Repair it, or move it away."
_FOLDERS_KEPT = 64
_PHOTOS_AT_ONCE = 256


class Keywords(NamedTuple):
    """A photo's keywords from people, and its guessed classes. `sidecar` is None if the former are in the photo."""

    of_people: list[Keyword]
    guessed: list[str]
    sidecar: Path | None


class Sidecars:
    """The sidecars among some files.

    Args:
        files: The photos, and all that lies beside them.
        read: Returns the content of one of the files.
    """

    def __init__(self, files: Iterable[Path], read: Callable[[Path], bytes]) -> None:
        self._read = read
        self._sidecars: dict[Path, Path] = {}  # By its path without ".xmp".
        self._pictures: dict[tuple[Path, str], set[Path]] = collections.defaultdict(set)
        self.shared: set[Path] = set()  # Those that were passed over, since they may be another photo's.
        for file in files:
            if file.suffix.lower() == ".xmp":
                self._sidecars[file.with_suffix("")] = file
            elif has_image_suffix(file.name):
                self._pictures[_stem(file)].add(file)
            if _is_medium(file):
                self._pictures[file.parent, file.name.casefold()].add(file)  # a.jpg.xmp is not that of a.jpg.png.

    @classmethod
    def beside(cls, photos: Iterable[Path]) -> "Sidecars":
        """Lists the folders of some photos on the disk."""
        parents = dict.fromkeys(it.parent for it in photos)
        return cls((file for parent in parents for file in folders.entries(parent)), _read_file)

    def of(self, photo: Path) -> list[Path]:
        """Lists a photo's sidecars. One without the photo's suffix counts only if no other photo has that stem."""
        long = self._sidecars.get(photo)
        short = self._sidecars.get(photo.with_suffix("")) if has_image_suffix(photo.name) else None
        if short and not self._is_alone(photo):
            self.shared.add(short)
            short = None
        return list(filter(None, (long, short)))

    def keywords(self, photo: Path, image: EncodedImage) -> Keywords:
        """Reads a photo's keywords. Those inside it count if nobody has set any in its sidecars, or its raw file's."""
        files = dict.fromkeys([*self.of(photo), *filter(None, map(self._sidecars.get, self._raws(photo)))])
        packets = {file: self.packet(file) for file in files}
        sidecars = [file for file, it in packets.items() if xmp_keywords.has_own_keywords(it)]
        deciding = [packets[file] for file in sidecars] or [_inside(image)]
        guessed = (label for it in (*packets.values(), *deciding) for label in xmp_keywords.guessed(it))
        return Keywords(
            of_people=list(dict.fromkeys(keyword for it in deciding for keyword in xmp_keywords.of_people(it))),
            guessed=list(dict.fromkeys(guessed)),
            sidecar=next(iter(sidecars), None),
        )

    def targets(self, photo: Path) -> list[Path]:
        """Lists the sidecars to write: those that are there, or else a new one; and for a raw file, Lightroom's too."""
        found = self.of(photo) or [photo.with_name(f"{photo.name}.xmp")]
        has_raw = any(it.suffix.lower() != ".dng" for it in self._raws(photo))  # Lightroom writes into a DNG itself.
        if has_raw and self._is_alone(photo) and photo.with_suffix("") not in self._sidecars:
            found.append(photo.with_suffix(".xmp"))
        return found

    def with_guesses(self, photo: Path, image: EncodedImage, guesses: Sequence[Guess]) -> dict[Path, Packet]:
        """Returns what each of a photo's sidecars is to hold.

        A new one starts as a copy of the XMP in the photo, because photo managers ignore that once it has a sidecar.
        """
        return {
            file: xmp_keywords.with_guesses(self.packet(file) if self.has(file) else copy_from(image), guesses)
            for file in self.targets(photo)
        }

    def has(self, file: Path) -> bool:
        """Tells whether a sidecar is there."""
        return file.with_suffix("") in self._sidecars

    def packet(self, file: Path) -> Packet:
        """Parses a sidecar."""
        try:
            return Packet(self._read(file), f"The sidecar {file}")
        except InputError as error:
            raise InputError(error, f" {_REPAIR}") from error

    def passed_over(self) -> set[Path]:
        """Returns the sidecars that were passed over because several photos have their stem."""
        return self.shared - {it for stem, it in self._sidecars.items() if _is_medium(stem)}

    def warn_of_shared(self) -> None:
        """Names those."""
        _warn_of_shared(sorted(self.passed_over()))

    def _raws(self, photo: Path) -> list[Path]:
        return sorted(it for it in self._pictures[_stem(photo)] if it.suffix.lower() in RAW_SUFFIXES)

    def _is_alone(self, photo: Path) -> bool:
        """Tells whether a photo is the only one of its stem. A raw file and its JPEG are one photo."""
        return len(without_raw_twins(self._pictures[_stem(photo)] | {photo})) == 1


class Writer:
    """Writes guesses to sidecars, for some photos at a time. It lists each folder only once."""

    def __init__(self) -> None:
        database = Database()
        self._names = database.dict("names")  # By folder and stem.
        self._shared = database.dict("shared")
        self._list_once = functools.lru_cache(_FOLDERS_KEPT)(self._list)
        self._counts = collections.Counter[str]()
        self._leftovers: list[Path] = []

    def _list(self, folder: Path) -> None:
        try:
            with os.scandir(folder) as entries:
                for it in entries:
                    key = _key(folder, os.path.splitext(it.name)[0])  # noqa: PTH122
                    if it.name not in (known := self._names.get(key, [])):
                        self._names[key] = [*known, it.name]
        except OSError as error:
            raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
        self._leftovers += storage.staging_paths(folder)

    def _with_stem(self, folder: Path, stem: str) -> Sequence[str]:
        self._list_once(folder)
        return self._names.get(_key(folder, stem), ())

    def _around(self, photos: Iterable[Path]) -> Sidecars:
        """Finds the files that bear on some photos' sidecars, with the sidecars that were made since the listing."""
        files = set()
        for photo in photos:
            with_stem = functools.partial(self._with_stem, photo.parent)
            alike = with_stem(photo.stem)
            names = {photo.name, photo.stem, f"{photo.stem}.xmp", *alike}
            names |= {it for name in {photo.name, *alike} for it in (f"{name}.xmp", *with_stem(name))}
            files |= {photo.parent / name for name in names}
        return Sidecars(sorted(filter(os.path.lexists, files)), _read_file)

    def check(self, photos: Sequence[str]) -> None:
        """Raises if a sidecar of one of the photos cannot be parsed or written. It changes nothing."""
        first: InputError | None = None
        faulty = Database().dict("faulty")
        with progress("Checking sidecars", len(photos)) as advance:
            for start in range(0, len(photos), _PHOTOS_AT_ONCE):
                some = list(map(Path, photos[start : start + _PHOTOS_AT_ONCE]))
                sidecars = self._around(some)
                for file in dict.fromkeys(it for photo in some for it in sidecars.targets(photo)):
                    try:
                        if sidecars.has(file):
                            sidecars.packet(file)
                    except InputError as error:
                        first = first or error
                        faulty[str(file)] = True
                    else:
                        _require_writable(file)
                advance(len(some))
        if first:
            others = f" The same goes for {listing(itertools.islice(faulty, 1, None))}." if len(faulty) > 1 else ""
            raise InputError(first, f"{others} No sidecar has been changed.")

    def write(self, guesses: Mapping[Path, Sequence[Guess]]) -> None:
        """Writes some photos' guesses. All are staged first, so that an error leaves all as they were."""
        sidecars = self._around(guesses)
        with _write_errors(), contextlib.ExitStack() as staging, progress("Writing sidecars", len(guesses)) as advance:
            for photo, own in guesses.items():
                for file, packet in sidecars.with_guesses(photo, file_image(photo, str(photo)), own).items():
                    state = (
                        "new" if not sidecars.has(file) else "same" if packet.data == _read_file(file) else "changed"
                    )
                    self._counts[state] += 1
                    if state != "same":
                        real = file.resolve()  # A link stays one.
                        _write_like(real, staging.enter_context(storage.staged(real)), packet.data)
                advance(1)
        self._shared.update((str(it), True) for it in sorted(sidecars.passed_over()))

    def report(self) -> None:
        """Says what has been written, and clears the sidecars that a killed run had staged."""
        for file in self._leftovers:
            with contextlib.suppress(OSError), file.open("rb") as stream:
                if re.search(rb"\A\Z|xmpmeta|rdf:RDF", stream.read(4096)):
                    stream.close()
                    file.unlink()
        _warn_of_shared(self._shared)
        counts = self._counts
        log.info("Sidecars: %d new, %d changed and %d up to date.", counts["new"], counts["changed"], counts["same"])


def _key(folder: Path, stem: str) -> str:
    return f"{folder}/{stem.casefold()}"


def _require_writable(file: Path) -> None:
    real = file.resolve()
    if locked := [it for it in (real, real.parent) if os.path.lexists(it) and not os.access(it, os.W_OK)]:
        raise ResourceError(f"Cannot write the sidecar {file}: {locked[0]} is read-only. Change its permissions.")


def _warn_of_shared(files: Collection[Path | str]) -> None:
    if files:
        log.warning(
            "Passing over %s that could belong to several photos: %s. Name each as photo.jpg.xmp.",
            counted(len(files), "sidecar"),
            listing(files, 3),
        )


@contextlib.contextmanager
def _write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f" in {Path(error.filename).parent}" if error.filename else ""
        raise ResourceError(f"Cannot write a sidecar{place}: {error.strerror}. Put that right, and repeat.") from error


def _write_like(old: Path, new: Path, data: bytes) -> None:
    """Writes a file with the owner, permissions and extended attributes of the one that it is to replace, if any."""
    with new.open("xb") as stream:
        if old.exists():
            if hasattr(os, "chown"):
                for owner in (-1, old.stat().st_uid):  # Only root may give a file away, but the group is set first.
                    with contextlib.suppress(OSError):
                        os.chown(new, owner, old.stat().st_gid)
            with contextlib.suppress(OSError):  # Memory cards have no permissions.
                shutil.copystat(old, new)
        stream.write(data)


def _is_medium(file: Path) -> bool:
    return has_image_suffix(file.name) or has_video_suffix(file.name)


def _stem(file: Path) -> tuple[Path, str]:
    return file.parent, file.stem.casefold()


def _read_file(file: Path) -> bytes:
    if not file.is_file():  # A pipe would wait for ever.
        raise InputError(f"The sidecar {file} is not a file, or links to none.")
    return text_files.read_bytes(file)


def _inside(image: EncodedImage) -> Packet:
    """Returns the XMP in a photo. If that cannot be read, it counts as blank: nothing is ever written there."""
    try:
        data = image.xmp()
    except InputError:  # A damaged photo is named when it is decoded.
        data = b""
    try:
        return Packet(data or xmp.BLANK, f"The metadata in {image.place}")
    except InputError as error:
        log.warning("%s Passing over it.", error)
        return Packet(xmp.BLANK, image.place)


def copy_from(image: EncodedImage) -> Packet:
    """Returns what a photo's new sidecar starts as."""
    packet = _inside(image)
    for namespace in _NOT_COPIED:
        packet = packet.without(namespace)
    return xmp_keywords.as_copy(packet)
