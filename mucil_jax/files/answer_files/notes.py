"""The notes on an output file: numbered JSON files in a hidden folder, each of which is written once.

The first says what the answers rest on. Each later one either lists some entries, before their rows are written, or
says that some entries are dropped. So the notes tell just what the file must hold, and whether someone has changed it.
"""

import collections
import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from mucil_jax.errors import DamagedError, UnsupportedError
from mucil_jax.files.answer_files.shelf import Shelf

_FORMAT_VERSION = 1
_NAME = re.compile(r"\d{8}\.(json|change|rows)")
_LONGEST_NAME_BYTES = 200
_CHECK_CHARACTERS = 16
# A change starts with the keys that it drops. There may be a million, so they are written and read a few at a time.
_DROPPED = b'{"dropped":['
_SOME_KEYS = re.compile(rb"(?:,?\[\d+,\d+\])+")
_BYTES_AT_ONCE = 2**14

# The number of an entry's note, and its position there.
Key = tuple[int, int]


class Keys:
    """A set of keys, in order. Each takes a bit."""

    def __init__(self) -> None:
        self._bits = collections.defaultdict[int, int](int)

    def add(self, key: Key) -> None:
        self._bits[key[0]] |= 1 << key[1]

    def update(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.add(key)

    def __or__(self, other: "Keys") -> "Keys":
        both = Keys()
        for number, bits in itertools.chain(self._bits.items(), other._bits.items()):
            both._bits[number] |= bits
        return both

    def __contains__(self, key: Key) -> bool:
        return bool(self._bits.get(key[0], 0) >> key[1] & 1)

    def __bool__(self) -> bool:
        return bool(self._bits)

    def __iter__(self) -> Iterator[Key]:
        for number, bits in sorted(self._bits.items()):
            yield from ((number, at) for at in range(bits.bit_length()) if bits >> at & 1)


class Source(NamedTuple):
    """A file that was answered for: its path as given, its `listing.stamp`, and the start of its digest.

    One that could not be read has no digest.
    """

    path: str
    stamp: str
    digest: str


class Entry(NamedTuple):
    """Files that are answered together, such as one photo or a burst, and the length and checksum of each row."""

    sources: Sequence[Source]
    rows: Sequence[Sequence[int]]


class Noted(NamedTuple):
    """An entry, with its key.

    `start` is the working folder from which its paths lead, as an absolute path and as one from the output's folder.
    """

    key: Key
    entry: Entry
    start: Sequence[str]


def folder_name(file: str) -> str:
    """Names the folder for a file's notes."""
    is_short = len(os.fsencode(file)) <= _LONGEST_NAME_BYTES
    return f".{file if is_short else hashlib.sha256(os.fsencode(file)).hexdigest()}.progress"


class Notes:
    """Reads and adds to the notes in a folder, which must be locked.

    Attributes:
        about: What the answers rest on; None if there are no notes.
        changes: By its number, each note that is no list of entries. It has the `Keys` that are `dropped` and the
            file's `heading` from then on; and if the file was written anew, its `digest`.
    """

    def __init__(self, shelf: Shelf, shown: str) -> None:
        self.shelf = shelf
        self._shown = shown
        self._names = sorted(it for it in shelf.names() if _NAME.fullmatch(it) and not it.endswith(".rows"))
        self.about: dict[str, Any] | None = None
        self.changes: dict[int, dict[str, Any]] = {}

    def load(self) -> None:
        """Reads all but the entries."""
        if [int(it[:8]) for it in self._names] != list(range(len(self._names))):
            raise self._damaged("some are missing")
        self.changes = {at: self._read(at) for at, it in enumerate(self._names) if it.endswith(".change")}
        if first := self.changes.get(0):
            if first["format_version"] > _FORMAT_VERSION:
                raise UnsupportedError(f"{self._shown} was begun by a later release. Upgrade mucil_jax.")
            self.about = first["about"]

    def __len__(self) -> int:
        return len(self._names)

    def _read(self, number: int) -> dict[str, Any]:
        with self.shelf.open(self._names[number]) as stream:
            check = stream.readline(_CHECK_CHARACTERS + 1)
            if check != _check(iter(lambda: stream.read(_BYTES_AT_ONCE), b"")):
                raise self._damaged(f"{self._names[number]} is not as it was written")
            stream.seek(len(check))
            return _parsed(stream)

    def _damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"The notes on {self._shown} are damaged: {cause}. Move that file away, to start afresh.")

    def _add(self, suffix: str, text: Callable[[], Iterable[bytes]]) -> None:
        name = f"{len(self):08d}.{suffix}"
        self.shelf.put(name, itertools.chain([_check(text())], text()))
        self._names.append(name)

    def begin(self, about: dict[str, Any], heading: str) -> None:
        """Writes the first note."""
        self.add_change(Keys(), heading, format_version=_FORMAT_VERSION, about=about)
        self.about = about

    def add_entries(self, entries: Sequence[Entry], start: Sequence[str]) -> None:
        text = _json({"start": start, "entries": entries})
        self._add("json", lambda: [text])

    def add_change(self, dropped: Keys, heading: str, **more: Any) -> None:
        rest = {"heading": heading, **more}

        def text() -> Iterator[bytes]:
            yield _DROPPED
            yield from (b"%s[%d,%d]" % (b"," if at else b"", *key) for at, key in enumerate(dropped))
            yield b"]," + _json(rest).removeprefix(b"{")

        self._add("change", text)
        self.changes[len(self) - 1] = {"dropped": dropped, **rest}

    @property
    def last_change(self) -> dict[str, Any]:
        return self.changes[max(self.changes)]

    def entries(self, first: int = 0, end: int | None = None) -> Iterator[Noted]:
        """Yields the entries in a range of notes, in their rows' order, less those that notes before `end` drop."""
        end = len(self) if end is None else end
        dropped = functools.reduce(Keys.__or__, (it["dropped"] for at, it in self.changes.items() if at < end), Keys())
        for number in range(first, end):
            if number not in self.changes:
                note = self._read(number)
                for at, (sources, rows) in enumerate(note["entries"]):
                    if (number, at) not in dropped:
                        yield Noted((number, at), Entry([Source(*it) for it in sources], rows), note["start"])

    def take_back(self) -> None:
        """Deletes the last note."""
        self.shelf.delete(self._names.pop())
        self.changes.pop(len(self), None)

    def clear(self) -> None:
        """Deletes all the notes, and any rows that wait among them."""
        for name in sorted(filter(_NAME.fullmatch, self.shelf.names()), reverse=True):
            self.shelf.delete(name)
        self._names = []


def rows_name(number: int) -> str:
    """Names the file in which the rows of a note wait, if they cannot be appended to the output."""
    return f"{number:08d}.rows"


def _json(note: dict[str, Any]) -> bytes:
    return json.dumps(note, separators=(",", ":")).encode()


def _parsed(stream: BinaryIO) -> dict[str, Any]:
    """Reads a note's JSON. What it drops becomes `Keys`."""
    if (start := stream.read(len(_DROPPED))) != _DROPPED:
        return json.loads(start + stream.read())
    dropped = Keys()
    text = b""
    while some := _SOME_KEYS.match(text := text + stream.read(_BYTES_AT_ONCE)):
        dropped.update(json.loads(b"[%s]" % some[0].lstrip(b",")))
        text = text[some.end() :]
    return json.loads(start + text + stream.read()) | {"dropped": dropped}


def _check(text: Iterable[bytes]) -> bytes:
    """Returns the line that comes before a note's text."""
    digest = hashlib.sha256()
    for part in text:
        digest.update(part)
    return digest.hexdigest()[:_CHECK_CHARACTERS].encode() + b"\n"
