"""The folder that `sort` fills. It only ever adds files, apart from replacing its own links and contact sheets.

Its hidden files are these:

    .sorted.json        marks it, and has its classes' folders and its contact sheets
    .sorted.db          each photo's digests, the name that it came with, and where it was put
    .sorted.answers     the model's verdicts, from which a stopped sort goes on. A finished one deletes it, since it has
                        the photos' features and whole paths, and the folder may be handed on
    .sorted.unfinished  is there while photos are being copied, and says whose verdicts they follow
"""

import collections
import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.errors import Argument, Fix, InputError, MucilError, ResourceError
from mucil_jax.files import folders, inbox, listing
from mucil_jax.files.contents import Content, Contents, digest_of
from mucil_jax.files.sorted_names import FreeNames, class_folders, is_named_after, is_unnamed, numbered
from mucil_jax.runtime import storage, stores
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.disk_list import DiskList
from mucil_jax.runtime.progress import from_threads

MARKER = ".sorted.json"

_FORMAT_VERSION = 3
_INDEX = ".sorted.db"
_ANSWERS = ".sorted.answers"
_UNFINISHED = ".sorted.unfinished"
_TABLES = ("files", "pixels", "guesses", "originals")  # Format 2 has them in the marker.


def _put(source: Path, target: Path, link: bool) -> None:
    """Makes a link, or a copy that has the source's times and replaces what is there."""
    if link:
        target.parent.mkdir(exist_ok=True)
        target.symlink_to(source.absolute())
        return
    with storage.staged(target) as staging:
        if stores.is_address(source):
            staging.write_bytes(source.read_bytes())
        else:
            shutil.copyfile(source, staging)
        os.utime(staging, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))


def _digest_of_parts(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


@contextlib.contextmanager
def _saving(database: Database) -> Iterator[Database]:
    """Saves and closes a database, also if the work is stopped."""
    with contextlib.closing(database):
        try:
            yield database
        except BaseException:
            with contextlib.suppress(OSError, MucilError):
                database.save()
            raise
        database.save()


class SortedFolder:
    """A folder with a subfolder for each class or group. It need not exist yet.

    Attributes:
        class_of: The class of each subfolder whose name had to differ from it.
        scratch: While it is being filled, a temporary place for what must be known of each photo.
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
        self._has_index = saved.get("format_version", 0) >= 3 and (self.path / _INDEX).is_file()
        self._lacks_guesses = bool(saved) and not self._has_index and saved["format_version"] != 2
        self._names: dict[str, FreeNames] = {}  # By subfolder.
        self._tables: dict[str, MutableMapping[str, Any]] = {name: saved.get(name, {}) for name in _TABLES}
        if self._has_index:  # What a reader finds out stays in memory.
            index = Database(self.path / _INDEX)
            self._tables = {name: collections.ChainMap({}, index.dict(name)) for name in _TABLES}

    @property
    def _guesses(self) -> MutableMapping[str, str]:
        """By a photo's pixels, its folders, between slashes."""
        return self._tables["guesses"]

    @property
    def _contents(self) -> Contents:
        return Contents(self.path, self._tables["files"], self._tables["pixels"])

    def _write_marker(self) -> None:
        """Saves all that is noted."""
        self._index.save()
        sheets = {"sheets": self._sheets, "coming_sheets": self._coming_sheets}
        storage.write_json(self.path / MARKER, {"format_version": _FORMAT_VERSION, "classes": self.class_of, **sheets})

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
        if not (content and (guess := self._guesses.get(content.pixels))):
            return False
        places = (*guess.split("/"), folders.composed(self.subfolder_of(file)))
        ids = class_ids or {}
        *then, now = (ids.get(name, name) for name in (self.class_of.get(it, it) for it in places))
        return now in then

    def original_name(self, content: Content) -> str | None:
        """Returns the name of the file that a photo was copied from; None if it never was."""
        return self._tables["originals"].get(content.pixels)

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
    def writing(self, fingerprint: str) -> Iterator[None]:
        """Locks the folder, and clears what a killed sort has left in it. All that follows needs this.

        `fingerprint` identifies the model and its arguments. It raises if others have left their copying half done.
        """
        try:
            with storage.locked(self.path, "sort", "name another folder"):
                self._read_marker()
                self._fingerprint = fingerprint
                self._require_same_model()
                for place in [self.path, *folders.subfolders(self.path)]:
                    storage.remove_staging(place)
                    if place != self.path and is_unnamed(place.name):
                        with contextlib.suppress(OSError):
                            place.rmdir()  # Only if it is empty.
                yield
        except OSError as error:
            raise ResourceError(
                f"Cannot sort into {self.path}: {error.strerror} ({error.filename or self.path}). "
                "Put that right and sort again, which goes on from here."
            ) from error

    def _require_same_model(self) -> None:
        note = self.path / _UNFINISHED
        self._was_stopped = note.is_file()
        if self._was_stopped and note.read_bytes() != self._fingerprint.encode():
            raise InputError(
                f"A sort into {self.path} was stopped, and the model or a setting has changed since. The answers "
                f"would be mixed. Finish it as it was begun; or to sort the rest as things are now, delete {note}.",
                Fix("To sort afresh, name another folder as ", Argument("out"), "."),
            )

    @contextlib.contextmanager
    def answers(self) -> Iterator[Database]:
        """Yields where the verdicts are kept. A sort that is refused before it has any leaves nothing."""
        file = self.path / _ANSWERS
        is_new = not file.exists()
        with _saving(Database(file, has_long_values=True)) as database:
            try:
                yield database
            except BaseException:
                if is_new and not database.dict("verdicts"):
                    database.close()
                    file.unlink()
                raise

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """Opens the index for changes, which all that follows needs too."""
        with _saving(Database(self.path / _INDEX)) as self._index:
            old = self._tables
            self._tables = {name: self._index.dict(name) for name in _TABLES}
            for name, table in () if self._has_index else self._tables.items():
                table.clear()
                table.update(old[name])
            del old
            self.scratch = Database()
            self._look_around()
            self._write_marker()
            yield
            self._write_marker()
        (self.path / _UNFINISHED).unlink(missing_ok=True)
        (self.path / _ANSWERS).unlink(missing_ok=True)

    def _look_around(self) -> None:
        """Finds the photos that are here, wherever someone has moved them."""
        places = folders.subfolders(self.path)
        files = DiskList(it for place in places for it in listing.walk(place))
        contents = self._contents
        contents.keep_only(map(Path, files), self.scratch.dict("kept"))
        self._here = self.scratch.dict("here")  # By pixels, the path and the digest of each file that has them.

        def look(path: str) -> Content | None:
            return contents.of(file) if inbox.is_photo(file := Path(path)) else None

        for content, path in zip(from_threads("Looking at what is sorted already", look, files), files, strict=True):
            if content:
                self._here[content.pixels] = [*self._here.get(content.pixels, ()), (path, content.digest)]
                if self._lacks_guesses and not is_unnamed(subfolder := self.subfolder_of(Path(path))):
                    self._guesses[content.pixels] = folders.composed(subfolder)  # From now on, a move is noticed.
        self._lacks_guesses = False

    def compare_on_cluster(self, photos: listing.PhotoList, digests: Iterable[str]) -> None:
        """Has the call's cluster do the decoding that `content` would do here."""
        self._contents.find_pixels(photos, digests)

    def content(self, photo: Path, digest: str) -> Content:
        """Returns the content of a photo from elsewhere, given its digest."""
        if not photo.is_file():
            raise InputError(f"{photo} can no longer be read. Sort again once nothing is moving the files.")
        return Content(digest, self._contents.pixels_of(photo, digest))

    def copies(self, photo: Path, content: Content) -> list[Path]:
        """Lists the files that had a photo's pixels before this sort. The best is first."""

        def rank(file: Path, digest: str) -> tuple[bool, ...]:
            place = folders.composed(self.subfolder_of(file))
            is_untouched = place in self._guesses.get(content.pixels, "").split("/") or is_unnamed(place)
            return digest != content.digest, not is_named_after(file, photo), is_untouched

        found = [(Path(path), digest) for path, digest in self._here.get(content.pixels, ())]
        return [file for file, _ in (sorted(found, key=lambda it: rank(*it)) if len(found) > 1 else found)]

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
        storage.write_text(self.path / _UNFINISHED, self._fingerprint)

    def lacking(self, content: Content, copies: Sequence[Path]) -> list[str]:
        """Returns the subfolders that a photo of several classes had yet to be put in when a sort was stopped."""
        if not self._was_stopped or self.original_name(content):
            return []
        meant = self._guesses.get(content.pixels, "").split("/")
        done = {folders.composed(self.subfolder_of(it)) for it in copies}
        return [it for it in meant if it not in done] if done.issubset(meant) else []

    def add(
        self, photo: Path, content: Content, subfolders: Sequence[str], link: bool, has_companions: bool
    ) -> list[Path]:
        """Copies or links a photo into some subfolders, and returns the copies' paths."""
        copies = [self._add_to(it, photo, content, link, has_companions) for it in subfolders]
        self._tables["originals"][content.pixels] = photo.name
        return copies

    def _add_to(self, subfolder: str, photo: Path, content: Content, link: bool, has_companions: bool) -> Path:
        if subfolder not in self._names:
            self._names[subfolder] = FreeNames(self.path / subfolder, self.scratch.dict("names"))
        copy = self._names[subfolder].path_for(photo, has_companions)
        _put(photo, copy, link)
        self._contents.note(copy, content)
        self._names[subfolder].note(copy.name)
        return copy

    def add_companion(self, companion: Path, target: Path, link: bool) -> bool:
        """Copies or links a file to `target`, unless something is there. Returns whether that then has its contents."""
        if not os.path.lexists(target):
            _put(companion, target, link)
            if names := self._names.get(self.subfolder_of(target)):
                names.note(target.name)
            return True
        if not link:
            self.make_real(target, companion)
        return target.is_file() and digest_of(companion) == digest_of(target)

    def make_real(self, file: Path, original: Path) -> bool:
        """Replaces a link by a copy of its target, or of `original` if that is gone. Returns whether it was a link."""
        if not file.is_symlink():
            return False
        _put(file if file.exists() else original, file, link=False)
        return True

    def add_sheets(self, sheets: Mapping[str, Sequence[bytes]]) -> None:
        """Writes files beside the subfolders, given their parts. One replaces only an unchanged file of ours."""
        self._sheets |= {name: it for name, it in self._coming_sheets.items() if self._digest(name) == it}
        digests = {name: _digest_of_parts(parts) for name, parts in sheets.items()}
        names = {self._sheet_name(Path(name), digest): name for name, digest in digests.items()}
        self._coming_sheets = {name: digests[wanted] for name, wanted in names.items()}
        self._write_marker()
        for name, wanted in names.items():
            with storage.staged(self.path / name) as staging, staging.open("wb") as stream:
                stream.writelines(sheets[wanted])
        self._sheets |= self._coming_sheets
        self._coming_sheets = {}

    def _digest(self, name: str) -> str | None:
        return digest_of(self.path / name) if (self.path / name).is_file() else None

    def _sheet_name(self, wanted: Path, digest: str) -> str:
        """Returns the first name that is free or ours, and removes our other sheets of that name and a number."""
        alike = [name for name in self._sheets if is_named_after(Path(name), wanted) and name.endswith(wanted.suffix)]
        ours = {digest, *(self._sheets[name] for name in alike)}
        names = numbered(wanted.stem, wanted.suffix)
        chosen = next(it for it in names if not os.path.lexists(self.path / it) or self._digest(it) in ours)
        for name in alike:
            if name != chosen and self._digest(name) == self._sheets.pop(name):
                (self.path / name).unlink()
        return chosen
