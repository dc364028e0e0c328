"""What lessons and edits need to know of every record, in arrays that are read without parsing any record."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from mucil_jax.files.names import group_key
from mucil_jax.model.records import Record

Flags = Bool[np.ndarray, " record"]
Numbers = Int[np.ndarray, " record"]

_FLAGS = ("is_corrected", "is_guess", "has_answers", "has_boxes", "has_points", "is_disputed", "is_kept")
_ROW = np.dtype([("digest", "S64"), ("identities", "<i8", 3), ("path", "<i8"), ("group", "<i8"), ("flags", "u1")])
_NO_CLASS = -1
_KEY_DIGITS = 15


def number_of(text: str) -> int:
    """Hashes text to 64 bits. Only "" gives 0."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return (int.from_bytes(digest, signed=True) or 1) if text else 0


def group_number(group: str) -> int:
    """Returns a number that is the same for all spellings of a group's name; 0 for no group."""
    return number_of(group_key(group)) if group else 0


def _row(record: Record) -> tuple[object, ...]:
    flags = (
        any(it.source.kind == "correction" for it in record.classes),
        record.is_guess,
        record.answers,
        record.boxes,
        record.points,
        record.disputes,
        record.is_kept,
    )
    return (
        record.digest,
        [number_of(it) for it in (record.digest, record.features, record.pixels)],
        number_of(record.path),
        group_number(record.group),
        sum(1 << bit for bit, holds in enumerate(flags) if holds),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    """A row for each of some records.

    Attributes:
        rows: Their digests and flags, and the `number_of` their identities, paths and groups.
        classes: The ids of their classes, filled up with -1.
    """

    rows: np.ndarray
    classes: Int[np.ndarray, "record class"]

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        most = max([1, *(len(it.classes) for it in records)])
        classes = [it.class_ids + (_NO_CLASS,) * (most - len(it.classes)) for it in records]
        return cls(np.array(list(map(_row, records)), _ROW), np.array(classes, "<i4").reshape(-1, most))

    @classmethod
    def joined(cls, parts: Sequence["Index"]) -> Self:
        """Puts some indexes one after another."""
        size = sum(len(it.rows) for it in parts)
        rows = np.empty(size, _ROW)
        classes = np.full((size, max([1, *(it.classes.shape[1] for it in parts)])), _NO_CLASS, "<i4")
        start = 0
        for part in parts:
            own = slice(start, start := start + len(part.rows))
            rows[own] = part.rows
            classes[own, : part.classes.shape[1]] = part.classes
        return cls(rows, classes)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.rows[rows], self.classes[rows])

    @property
    def digests(self) -> np.ndarray:
        """As bytes."""
        return self.rows["digest"]

    @functools.cached_property
    def keys(self) -> Numbers:
        """The `key_of` each digest."""
        keys = np.zeros(len(self.rows), np.int64)
        for digits in self.digests.astype(f"S{_KEY_DIGITS}").view(np.uint8).reshape(-1, _KEY_DIGITS).T:
            keys = np.where(digits > 0, 16 * keys + (digits & 15) + 9 * (digits >> 6), keys)
        return keys

    @functools.cached_property
    def by_key(self) -> Numbers:
        """The rows in the order of their keys."""
        return np.argsort(self.keys)

    def rows_of(self, keys: Sequence[int] | np.ndarray) -> Numbers:
        """Returns the row that has each of some keys; -1 if none has."""
        if not len(self.rows):
            return np.full(len(keys), -1)
        rows = self.by_key[np.minimum(np.searchsorted(self.keys, keys, sorter=self.by_key), len(self.rows) - 1)]
        return np.where(self.keys[rows] == keys, rows, -1)

    @property
    def class_ids(self) -> Numbers:
        """Each record's first class; -1 if it has none."""
        return self.classes[:, 0]

    @property
    def groups(self) -> Numbers:
        """The `group_number` of each record's group."""
        return self.rows["group"]

    def _flag(self, name: str) -> Flags:
        return self.rows["flags"] & (1 << _FLAGS.index(name)) > 0

    @property
    def is_corrected(self) -> Flags:
        """Whether a person's correction gave it a class."""
        return self._flag("is_corrected")

    @property
    def is_guess(self) -> Flags:
        return self._flag("is_guess")

    @property
    def has_answers(self) -> Flags:
        return self._flag("has_answers")

    @property
    def has_boxes(self) -> Flags:
        return self._flag("has_boxes")

    @property
    def has_points(self) -> Flags:
        return self._flag("has_points")

    @property
    def is_disputed(self) -> Flags:
        return self._flag("is_disputed")

    @property
    def is_kept(self) -> Flags:
        return self._flag("is_kept")

    def have_twins(self) -> Flags:
        """Tells which rows have an identity that occurs again."""
        numbers = self.rows["identities"]
        in_order = np.sort(numbers, axis=None)
        repeated = set(in_order[1:][in_order[1:] == in_order[:-1]].tolist()) - {0}
        return np.asarray(_is_among(numbers, repeated).any(axis=1))

    def with_identities(self, identities: Iterable[str]) -> dict[str, list[int]]:
        """Returns the rows that have each of some digests, of a file, of pixels or of features; if any has it."""
        return _rows_with(self.rows["identities"], identities)

    def with_paths(self, paths: Iterable[str]) -> dict[str, list[int]]:
        """Returns the rows that have each of some paths, if any has it."""
        return _rows_with(self.rows["path"][:, None], paths)


def _rows_with(numbers: Int[np.ndarray, "record column"], texts: Iterable[str]) -> dict[str, list[int]]:
    wanted = {number_of(text): text for text in texts if text} if len(numbers) else {}
    found: dict[str, list[int]] = {}
    is_wanted = _is_among(numbers, wanted)
    for row, number in zip(np.nonzero(is_wanted)[0].tolist(), numbers[is_wanted].tolist(), strict=True):
        found.setdefault(wanted[number], []).append(row)
    return found


def _is_among(numbers: np.ndarray, wanted: Collection[int]) -> np.ndarray:
    """Does what `np.isin` does, without sorting the `numbers`, which may be millions."""
    ordered = np.sort(np.fromiter(wanted, np.int64, len(wanted)))
    if not len(ordered):
        return np.zeros(numbers.shape, bool)
    return ordered[np.searchsorted(ordered[:-1], numbers)] == numbers


class Words(NamedTuple):
    """The distinct texts in some records.

    Attributes:
        groups: The names of their groups.
        claimed: The labels that their sources have given them.
        concepts: The concepts that they have answers for.
    """

    groups: Sequence[str]
    claimed: Sequence[str]
    concepts: Sequence[str]

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        return cls(
            groups=sorted({it.group for it in records} - {""}),
            claimed=sorted({claim.label for it in records for claim in it.claims}),
            concepts=sorted({concept for it in records for concept in it.concepts}),
        )


class IndexFile(NamedTuple):
    """What a shard's index file holds: one line of JSON, and then the arrays' bytes.

    Attributes:
        index: Of the shard's records.
        words: Likewise.
        checksums: Of each row of each kind of features, so that one row can be checked without reading the others.
    """

    index: Index  # type: ignore[assignment]
    words: Words
    checksums: Mapping[str, Numbers]

    def to_bytes(self) -> bytes:
        header = {"shape": self.index.classes.shape, "words": self.words._asdict(), "checked": list(self.checksums)}
        arrays = (self.index.rows, self.index.classes, *(it.astype("<u4") for it in self.checksums.values()))
        return b"".join([json.dumps(header).encode(), b"\n", *(it.tobytes() for it in arrays)])

    @classmethod
    def from_bytes(cls, contents: bytes) -> Self:
        line, _, body = contents.partition(b"\n")
        header = json.loads(line)
        size, most = header["shape"]
        rows = np.frombuffer(body, _ROW, size)
        classes = np.frombuffer(body, "<i4", size * most, rows.nbytes).reshape(size, most)
        checksums = np.frombuffer(body, "<u4", offset=rows.nbytes + classes.nbytes).reshape(-1, size)
        return cls(Index(rows, classes), Words(**header["words"]), dict(zip(header["checked"], checksums, strict=True)))
