"""The folder that `sort` fills. It only ever adds files, apart from replacing its own links and contact sheets."""

import collections
import contextlib
import filecmp
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, ResourceError
from mucil_jax.files import folders, image_formats, inbox
from mucil_jax.files.contents import Content, Contents, digest_of
from mucil_jax.runtime import storage

MARKER = ".sorted.json"
UNCERTAIN = "uncertain"

_FORMAT_VERSION = 2
_UNNAMED = re.compile(rf"{UNCERTAIN}|new-\d+", re.IGNORECASE)
# Windows keeps these names, whatever suffix follows.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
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
            found[name] = next(it for it in _numbered(stem) if it.casefold() not in taken)
            taken.add(found[name].casefold())
    return {name: found[name] for name in classes}


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem} ({number}){suffix}" for number in itertools.count(2))


def _stem_for(photo: Path) -> str:
    stem = photo.stem.lstrip(".") or "_"
    return stem if len(os.fsencode(stem)) <= _LONGEST_STEM_BYTES else _cut(stem, _LONGEST_STEM_BYTES)


def is_named_after(copy: Path, photo: Path) -> bool:
    """Tells whether a file has a photo's name, or that with a number."""
    stem, own = (folders.composed(it) for it in (_stem_for(photo), copy.stem))
    return bool(re.fullmatch(re.escape(stem) + r"( \(\d+\))?", own))


def _put(source: Path, target: Path, link: bool) -> None:
    """Makes a link, or a copy that has the source's times and replaces what is there."""
    if link:
        target.parent.mkdir(exist_ok=True)
        target.symlink_to(source.absolute())
        return
    with storage.staged(target) as staging:
        shutil.copyfile(source, staging)
        os.utime(staging, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))


class SortedFolder:
    """A folder with a subfolder for each class or group. It need not exist yet.

    Attributes:
        class_of: The class of each subfolder whose name had to differ from it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if os.path.lexists(path) and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder for the sorted photos.")
        self._read_marker()

    def _read_marker(self) -> None:
        saved = storage.read_versioned(self.path / MARKER, _FORMAT_VERSION) if self.is_marked(self.path) else {}
        self.class_of: dict[str, str] = saved.get("classes", {})
        self._sheets: dict[str, str] = saved.get("sheets", {})  # By name, its digest.
        self._coming_sheets: dict[str, str] = saved.get("coming_sheets", {})  # Likewise, while they are written.
        self._guesses: dict[str, str] = saved.get("guesses", {})  # By a photo's pixels, its folders, between slashes.
        self._lacks_guesses = saved.get("format_version") == 1
        self._originals: dict[str, str] = saved.get("originals", {})  # By a photo's pixels, the name that it came with.
        self._contents = Contents(self.path, saved)
        self._names: dict[str, dict[str, list[str]]] = {}  # By subfolder, the names that begin in each way.

    def _write_marker(self) -> None:
        sheets = {"sheets": self._sheets, "coming_sheets": self._coming_sheets}
        photos = {"guesses": self._guesses, "originals": self._originals, **self._contents.as_json()}
        saved = {"format_version": _FORMAT_VERSION, "classes": self.class_of, **sheets, **photos}
        storage.write_json(self.path / MARKER, saved)

    @staticmethod
    def is_marked(path: Path) -> bool:
        """Tells whether `sort` has filled a folder."""
        return (path / MARKER).is_file()

    def is_guess(self, path: Path, class_ids: Mapping[str, int] | None = None) -> bool:
        """Tells whether a photo still lies in the class where `sort` put it, tagged or renamed or not.

        `class_ids` has the model's present and former names, by which a folder may have been renamed within its class.
        A folder in format 1 has no notes, so any of its photos is taken for a guess.
        """
        place = Path(os.path.realpath(path.parent), path.name)
        root = os.path.realpath(self.path)
        if not place.is_relative_to(root):
            return False
        file = self.path / place.relative_to(root)
        if self._lacks_guesses:
            return not is_unnamed(self.subfolder_of(file))
        content = self._contents.of(file)
        if content is None or content.pixels not in self._guesses:
            return False
        places = (*self._guesses[content.pixels].split("/"), folders.composed(self.subfolder_of(file)))
        ids = class_ids or {}
        *then, now = (ids.get(name, name) for name in (self.class_of.get(it, it) for it in places))
        return now in then

    def original_name(self, content: Content) -> str | None:
        """Returns the name of the file that a photo was copied from; None if it never was."""
        return self._originals.get(content.pixels)

    def subfolder_of(self, file: Path) -> str:
        """Returns the name of the subfolder that one of this folder's files is in, at any depth."""
        return file.relative_to(self.path).parts[0]

    def one_in_each_subfolder(self, files: Sequence[Path]) -> list[Path]:
        """Keeps the first of some of this folder's files in each subfolder."""
        first: dict[str, Path] = {}
        return [it for it in files if first.setdefault(self.subfolder_of(it), it) == it]

    def class_folders(self, classes: Iterable[str]) -> dict[str, str]:
        """Gives each class a subfolder's name: the one that it has here already, if any."""
        classes = list(classes)
        names = [it.name for it in folders.subfolders(self.path) if not is_unnamed(it.name)]
        own = {name: name for name in set(names).intersection(classes)}
        return class_folders(classes, own | self.class_of)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Locks the folder, and clears what a killed sort has left in it. All that follows needs this."""
        try:
            with storage.locked(self.path, "sort", "name another folder"):
                self._read_marker()
                for place in [self.path, *folders.subfolders(self.path)]:
                    storage.remove_staging(place)
                    if place != self.path and is_unnamed(place.name) and not any(place.iterdir()):
                        place.rmdir()
                yield
                self._write_marker()
        except OSError as error:
            raise ResourceError(
                f"Cannot sort into {self.path}: {error.strerror} ({error.filename or self.path}). "
                "Put that right and sort again, which goes on from here."
            ) from error

    def contents(self, photos: Iterable[Path]) -> dict[Path, Content]:
        """Returns the content of some photos from elsewhere."""
        photos = list(photos)
        found = self._contents.of_all(photos, "Comparing the photos")
        if missing := [photo for photo in photos if photo not in found]:
            raise InputError(f"{missing[0]} can no longer be read. Sort again once nothing is moving the files.")
        return found

    def copies(self, photos: Mapping[Path, Content]) -> dict[Path, list[Path]]:
        """Finds the files here that have each photo's pixels, wherever someone has moved them. The best is first."""
        files = [it for place in folders.subfolders(self.path) for it in folders.files(place) if inbox.is_photo(it)]
        self._contents.keep_only(files)
        here = self._contents.of_all(files, "Looking at what is sorted already")
        by_pixels = collections.defaultdict(list)
        for file, content in here.items():
            by_pixels[content.pixels].append(file)
            if self._lacks_guesses and not is_unnamed(self.subfolder_of(file)):  # From now on, a move is noticed.
                self._guesses[content.pixels] = folders.composed(self.subfolder_of(file))
        self._lacks_guesses = False

        def rank(file: Path, photo: Path) -> tuple[bool, ...]:
            place = folders.composed(self.subfolder_of(file))
            is_untouched = place in self._guesses.get(here[file].pixels, "").split("/") or is_unnamed(place)
            return here[file] != photos[photo], not is_named_after(file, photo), is_untouched

        return {
            photo: sorted(by_pixels[content.pixels], key=lambda file: rank(file, photo))
            for photo, content in photos.items()
            if content.pixels in by_pixels
        }

    def unused_groups(self) -> Iterator[str]:
        """Yields the names `new-1`, `new-2` and so on that no subfolder has."""
        return (name for it in itertools.count(1) if not os.path.lexists(self.path / (name := f"new-{it}")))

    def mark(self, folder_of: Mapping[str, str], coming: Iterable[tuple[Content, str]]) -> None:
        """Notes each class's subfolder, and the subfolders, between slashes, that each photo is about to be put in."""
        self.class_of |= {folder: name for name, folder in folder_of.items() if folder != name}
        for content, subfolders in coming:
            if is_unnamed(subfolders):
                self._guesses.pop(content.pixels, None)
            else:
                self._guesses[content.pixels] = folders.composed(subfolders)
        self._write_marker()

    def add(self, photo: Path, content: Content, subfolder: str, link: bool, has_companions: bool) -> Path:
        """Copies or links a photo into a subfolder, and returns the copy's path.

        Its name is one by which neither it nor another photo can get the other's companions.
        """
        place = self.path / subfolder
        if subfolder not in self._names:
            self._names[subfolder] = collections.defaultdict(list)
            for file in folders.entries(place) if place.is_dir() else ():
                self._note_name(file)

        def is_free(stem: str) -> bool:
            alike = self._names[subfolder].get(folders.composed(stem).lower(), [])
            are_photos = all(Path(name).suffix.lower() in image_formats.DECODED_SUFFIXES for name in alike)
            return are_photos and not (alike and has_companions) and not os.path.lexists(place / (stem + photo.suffix))

        copy = place / (next(filter(is_free, _numbered(_stem_for(photo)))) + photo.suffix)
        _put(photo, copy, link)
        self._contents.note(copy, content)
        self._originals[content.pixels] = photo.name
        self._note_name(copy)
        return copy

    def _note_name(self, file: Path) -> None:
        if (names := self._names.get(self.subfolder_of(file))) is not None:
            for beginning in inbox.beginnings(file.name):
                names[beginning].append(file.name)

    def add_companion(self, companion: Path, target: Path, link: bool) -> bool:
        """Copies or links a file to `target`, unless something is there. Returns whether that then has its contents."""
        if not os.path.lexists(target):
            _put(companion, target, link)
            self._note_name(target)
            return True
        if not link:
            self.make_real(target, companion)
        return target.is_file() and filecmp.cmp(companion, target)

    def make_real(self, file: Path, original: Path) -> bool:
        """Replaces a link by a copy of its target, or of `original` if that is gone. Returns whether it was a link."""
        if not file.is_symlink():
            return False
        _put(file if file.exists() else original, file, link=False)
        return True

    def add_sheets(self, sheets: Mapping[str, bytes]) -> None:
        """Writes files beside the subfolders. One replaces only a file that was written so, and is unchanged."""
        self._sheets |= {name: it for name, it in self._coming_sheets.items() if self._digest(name) == it}
        names = {self._sheet_name(Path(name), contents): contents for name, contents in sheets.items()}
        self._coming_sheets = {name: hashlib.sha256(contents).hexdigest() for name, contents in names.items()}
        self._write_marker()
        for name, contents in names.items():
            with storage.staged(self.path / name) as staging:
                staging.write_bytes(contents)
        self._sheets |= self._coming_sheets
        self._coming_sheets = {}

    def _digest(self, name: str) -> str | None:
        return digest_of(self.path / name) if (self.path / name).is_file() else None

    def _sheet_name(self, wanted: Path, contents: bytes) -> str:
        """Returns the first name that is free or ours, and removes our other sheets of that name and a number."""
        alike = [name for name in self._sheets if is_named_after(Path(name), wanted) and name.endswith(wanted.suffix)]
        ours = {hashlib.sha256(contents).hexdigest(), *(self._sheets[name] for name in alike)}
        names = _numbered(wanted.stem, wanted.suffix)
        chosen = next(it for it in names if not os.path.lexists(self.path / it) or self._digest(it) in ours)
        for name in alike:
            if name != chosen and self._digest(name) == self._sheets.pop(name):
                (self.path / name).unlink()
        return chosen
