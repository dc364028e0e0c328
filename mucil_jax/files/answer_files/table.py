"""Keeping an output file in step with its notes, wherever a run is stopped.

A note is always written before what it describes, so a file can only lack some of what its notes list. One that holds
anything else has been changed by someone, and is never written to.
"""

import abc
import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from mucil_jax.errors import Argument, Fix, InputError, Message, MucilError, ResourceError, Setting, joined
from mucil_jax.files.answer_files.forms import Form, Lines
from mucil_jax.files.answer_files.notes import Entry, Keys, Noted, Notes, Source, folder_name, rows_name
from mucil_jax.files.answer_files.shelf import Shelf, shelf_of
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import checksum

ANOTHER = Fix("Name another file as ", Argument("out"), ", or move this one away.")
_GROWTH = 0.25  # A file that cannot be appended to is written anew when it would grow by this much: five times in all.

# Some files that were answered together, and their rows.
Answered = tuple[Sequence[Source], Sequence[bytes]]


@contextlib.contextmanager
def opened(out: str | os.PathLike[str], form: Form, about: Mapping[str, Any]) -> Iterator["Table"]:
    """Locks an output file, and yields it if it is new or can be gone on with. Or it raises, and changes nothing.

    Args:
        out: The file.
        form: How it is written.
        about: What the answers rest on: the `model`, and arguments and settings by name. They must be as they were.
    """
    with _write_errors(out):
        shelf, name = shelf_of(out)
        inner = shelf.inner(folder_name(name))
    with inner.locked():
        with _write_errors(out):
            kind = _Appended if isinstance(form, Lines) and shelf.folder else _Rewritten
            table = kind(shelf, name, os.fspath(out), Notes(inner, os.fspath(out)), form, dict(about))
            table.open()
        try:
            yield table
        except (MucilError, KeyboardInterrupt):
            with contextlib.suppress(MucilError):  # The next run does it then.
                table.finish()
            raise
        table.finish()


@contextlib.contextmanager
def _write_errors(out: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResourceError(
            f"Cannot write {out}: {error.strerror or error}. Put that right and repeat this, which goes on from here."
        ) from error


class Table(abc.ABC):
    """An output file, to which rows are added.

    Attributes:
        interrupted: How many of the last entries were added together with some whose rows the file lacks.
    """

    interrupted = 0

    def __init__(self, shelf: Shelf, name: str, shown: str, notes: Notes, form: Form, about: dict[str, Any]) -> None:
        self._shelf = shelf
        self._name = name
        self._shown = shown
        self._notes = notes
        self._form = form
        self._about = about
        self._lost = Keys()  # The entries whose rows were never written whole.
        here = os.getcwd()  # noqa: PTH109
        self._start = [here, here]
        with contextlib.suppress(ValueError):  # On Windows they may be on two drives.
            self._start[1] = os.path.relpath(here, shelf.folder) if shelf.folder else here

    def open(self) -> None:
        """Finds out which of the noted rows the file has."""
        notes = self._notes
        if not self._shelf.size(self._name):
            if len(notes):
                log.info("%s has been moved, deleted or emptied. Starting it afresh.", self._shown)
            notes.clear()
            return
        notes.load()
        if notes.about is None:
            raise InputError(
                f"{self._shown} is there already, and is never overwritten. A run can go on with it only while the "
                f"folder {folder_name(self._name)} lies beside it.",
                ANOTHER,
            )
        if differing := [key for key in self._about | notes.about if self._about.get(key) != notes.about.get(key)]:
            raise InputError(self._shown, _mixing(differing), " The answers would be mixed.", ANOTHER)
        if isinstance(self._form, Lines) and len(heading := notes.last_change["heading"]) > len(self._form.heading):
            self._form = Lines(heading)  # Earlier rows need its byte order mark, even if no new ones do.
        if self._matches(len(notes)):
            return
        was_being_rewritten = "digest" in notes.changes.get(len(notes) - 1, ())
        if not (was_being_rewritten and self._matches(len(notes) - 1)):
            raise self._changed()
        notes.take_back()

    def _changed(self) -> InputError:
        return InputError(f"{self._shown} has been changed since it was written, so it is left as it is.", ANOTHER)

    def entries(self) -> Iterator[Noted]:
        """Yields the entries whose rows are written. It raises if their paths would lead elsewhere from here."""
        with _write_errors(self._shown):
            for noted in self._notes.entries():
                if noted.start and not any(map(str.__eq__, noted.start, self._start)):
                    raise InputError(
                        f"The paths in {self._shown} start at {noted.start[0]}. Repeat this from there.", ANOTHER
                    )
                if noted.key not in self._lost:
                    yield noted

    def drop(self, stale: Keys) -> None:
        """Takes out the rows of some entries, and any that are cut short. It must come before `add`."""
        with _write_errors(self._shown):
            if self._notes.about is not None:
                self._drop(stale)

    def add(self, answered: Sequence[Answered]) -> None:
        """Adds rows, each of which is one line."""
        entries = [Entry(sources, [_mark(it) for it in rows]) for sources, rows in answered]
        is_relative = any(not (os.path.isabs(it.path) or "://" in it.path) for own, _ in answered for it in own)  # noqa: PTH117
        with _write_errors(self._shown):
            if self._notes.about is None:
                self._notes.begin(self._about, self._form.heading)
            self._add(entries, self._start * is_relative, b"".join(it for _, rows in answered for it in rows))

    def finish(self) -> None:  # noqa: B027
        """Brings into the file any rows that are still waiting."""

    def _rewrite(self, end: int, stale: Keys, new: Iterator[bytes]) -> None:
        """Replaces the file, which has the rows of the notes before `end`, by one without some and with others."""
        notes = self._notes
        noted = notes.entries(end=end)
        kept = (it.key not in stale for it in noted for _ in it.entry.rows) if stale else itertools.repeat(True)
        self._require_unchanged()
        with notes.shelf.scratch() as file:
            with contextlib.ExitStack() as stack:
                old = stack.enter_context(self._shelf.open(self._name)) if self._shelf.size(self._name) else None
                self._form.write(file, old, kept, new)
            with file.open("rb") as stream:
                digest = _digest(stream)
            self._require_unchanged()
            notes.add_change(stale, self._form.heading, digest=digest)
            self._shelf.put(self._name, file)

    @abc.abstractmethod
    def _matches(self, end: int) -> bool:
        """Tells whether the file is as the notes before `end` have it, and finds the entries that are lost."""

    @abc.abstractmethod
    def _require_unchanged(self) -> None:
        """Raises if someone else has changed or moved the file during this run."""

    @abc.abstractmethod
    def _drop(self, stale: Keys) -> None: ...

    @abc.abstractmethod
    def _add(self, entries: Sequence[Entry], start: Sequence[str], rows: bytes) -> None: ...


class _Appended(Table):
    """A text file on a disk, which grows."""

    _end = 0  # Of the last entry's rows that it has whole.
    _seen: tuple[int, int] | None = None

    def _state(self) -> tuple[int, int] | None:
        facts = self._path.stat() if self._path.exists() else None
        return (facts.st_size, facts.st_mtime_ns) if facts and facts.st_size else None

    @property
    def _path(self) -> Path:
        assert self._shelf.folder
        return self._shelf.folder / self._name

    def _matches(self, end: int) -> bool:
        self._seen = self._state()
        self._lost = Keys()
        self.interrupted = 0
        heading = self._notes.changes[max(it for it in self._notes.changes if it < end)]["heading"].encode()
        with self._shelf.open(self._name) as stream:
            if not heading.startswith(start := stream.read(len(heading))):
                return False
            is_cut = start != heading
            self._end = 0 if is_cut else len(heading)
            for _, some in itertools.groupby(self._notes.entries(end=end), lambda it: it.key[0]):
                whole = 0
                for key, entry, _ in some:
                    for mark in () if is_cut else entry.rows:
                        line = stream.readline()
                        if _mark(line) != mark:
                            if not self._is_cut(line, mark):
                                return False
                            is_cut = True
                            self.interrupted = whole
                            break
                    if is_cut:
                        self._lost.add(key)
                    else:
                        whole += 1
                        self._end = stream.tell()
            return not stream.read(1)

    def _is_cut(self, line: bytes, mark: Sequence[int]) -> bool:
        """Tells whether a line is the start of the row that has some mark."""
        assert isinstance(self._form, Lines)
        line = line.rstrip(b"\0")  # A power cut can leave zeros.
        if line.endswith(b"\n") or len(line) >= mark[0]:
            return False
        return _mark(line + b"\n") == mark or self._form.may_start_a_row(line)

    def _require_unchanged(self) -> None:
        if self._state() != self._seen:
            raise self._changed()

    def _drop(self, stale: Keys) -> None:
        heading = self._notes.last_change["heading"]
        if self._lost or not self._end:
            self._append(b"" if self._end else heading.encode())
            self._notes.add_change(self._lost, heading)
        if stale or len(self._form.heading) > len(heading):  # A heading may gain a byte order mark.
            self._rewrite(len(self._notes), stale, iter(()))
            self._seen = self._state()
            self._end = self._shelf.size(self._name)

    def _add(self, entries: Sequence[Entry], start: Sequence[str], rows: bytes) -> None:
        self._require_unchanged()
        self._notes.add_entries(entries, start)
        self._append(rows if self._end else self._notes.last_change["heading"].encode() + rows)

    def _append(self, data: bytes) -> None:
        """Writes after the last whole rows. If that fails, the file ends with them again."""
        self._require_unchanged()
        with self._path.open("ab", buffering=0) as stream:
            try:
                stream.truncate(self._end)
                left = memoryview(data)
                while left:
                    left = left[stream.write(left) :]
                os.fsync(stream.fileno())
            except BaseException:
                stream.truncate(self._end)
                raise
        self._end += len(data)
        self._seen = self._state()


class _Rewritten(Table):
    """A Parquet file, or any in an object store. New rows wait beside their notes, until it is written anew."""

    _rows = 0
    _waiting = 0
    _is_sound = False  # As it is before `drop`, during a change, and so after one that has failed.

    def _matches(self, end: int) -> bool:
        last = max(it for it in self._notes.changes if it < end)
        if self._found_digest() != self._notes.changes[last].get("digest"):
            return False
        for number, some in itertools.groupby(self._notes.entries(last, end), lambda it: it.key[0]):
            own = list(some)
            marks = [row for it in own for row in it.entry.rows]
            self._waiting += len(marks)
            if list(map(_mark, self._rows_of(number))) != marks:
                self._lost.update(it.key for it in own)
        return True

    def _found_digest(self) -> str | None:
        if not self._shelf.size(self._name):
            return None
        with self._shelf.open(self._name) as stream:
            return _digest(stream)

    def _rows_of(self, number: int) -> list[bytes]:
        if not self._notes.shelf.size(rows_name(number)):
            return []
        with self._notes.shelf.open(rows_name(number)) as stream:
            return [it + b"\n" for it in stream.read().split(b"\n")[:-1]]

    def _require_unchanged(self) -> None:
        if self._found_digest() != self._notes.last_change.get("digest"):
            raise self._changed()

    def _drop(self, stale: Keys) -> None:
        self._rows = sum(len(it.entry.rows) for it in self._notes.entries(end=max(self._notes.changes) + 1))
        if stale or self._waiting or len(self._form.heading) > len(self._notes.last_change["heading"]):
            self._join(stale | self._lost)

    def _add(self, entries: Sequence[Entry], start: Sequence[str], rows: bytes) -> None:
        self._is_sound = False
        self._notes.shelf.put(rows_name(len(self._notes)), [rows])
        self._notes.add_entries(entries, start)
        self._waiting += sum(len(it.rows) for it in entries)
        self._is_sound = True
        if self._waiting >= _GROWTH * self._rows:
            self._join(Keys())

    def finish(self) -> None:
        if self._waiting and self._is_sound:
            with _write_errors(self._shown):
                self._join(Keys())

    def _join(self, stale: Keys) -> None:
        notes = self._notes
        first = max(notes.changes) + 1

        def waiting() -> Iterator[bytes]:
            for number, some in itertools.groupby(notes.entries(first), lambda it: it.key[0]):
                yield from itertools.compress(
                    self._rows_of(number), (it.key not in stale for it in some for _ in it.entry.rows)
                )

        self._is_sound = False
        self._rewrite(first, stale, waiting())
        self._rows += self._waiting
        self._waiting = 0
        self._is_sound = True
        for name in notes.shelf.names():
            if name[:8].isdecimal() and name == rows_name(int(name[:8])):
                notes.shelf.delete(name)


def _mark(row: bytes) -> list[int]:
    return [len(row), checksum(row)]


def _digest(stream: BinaryIO) -> str:
    digest = hashlib.sha256()
    while data := stream.read(2**20):
        digest.update(data)
    return digest.hexdigest()


def _mixing(differing: Sequence[str]) -> Message:
    """Says what a file was begun with, as the rest of a sentence."""
    if "model" in differing:
        return Message(" has the answers of another model, or of this one before it changed.")
    if arguments := [Setting(it) if "." in it else Argument(it) for it in differing if it != "columns"]:
        return Message(" was begun with another choice of ", joined(" and ", arguments), ".")
    return Message(" was begun by another release, with other columns.")
