"""Many records with their features, in shards that are never changed and stay on disk until they are read.

A saved shard is a JSON file of records, and a NumPy file for each kind of features, with a row for each record. A
revision lists its shards. A lesson adds new ones, and an edit replaces only those that it touches. The NumPy files are
memory-mapped, and only while they are being read, so that a large model needs neither much memory nor many open files.
"""

import bisect
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.files.images import ImageSource
from mucil_jax.model.records import Record
from mucil_jax.runtime.shared_files import SharedFile, SharedFiles

# Every learned photo has pooled features. It also has a summary if its method learns from one, such as a sketch.
Column = Literal["pooled", "summary"]
Positions = Sequence[int] | np.ndarray

MOST_IN_A_SHARD = 512


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Shard:
    """Some records with their features. Each part is in memory until it is saved, and in a file afterwards.

    Attributes:
        size: How many records it has.
        rows: The records.
        columns: Their features.
        kept: If records have been dropped since the features were stored, the rows of those that are left.
    """

    size: int
    rows: tuple[Record, ...] | SharedFile
    columns: Mapping[Column, np.ndarray | SharedFile]
    kept: np.ndarray | None = None

    @functools.cached_property
    def records(self) -> tuple[Record, ...]:
        if isinstance(self.rows, SharedFile):
            return tuple(map(Record.from_json, json.loads(self.rows.contents())))
        return self.rows

    def read(self, column: Column, rows: np.ndarray) -> np.ndarray:
        """Returns a copy of some records' features."""
        stored = self.columns[column]
        values = stored.mapped() if isinstance(stored, SharedFile) else stored
        return np.asarray(values[rows if self.kept is None else self.kept[rows]])

    def require_sound(self) -> None:
        """Raises `DamagedError` if one of its files is missing or damaged."""
        for part in (self.rows, *self.columns.values()):
            if isinstance(part, SharedFile):
                part.contents()

    def amended(self, changes: Mapping[int, Record | None]) -> "Shard":
        """Returns the shard with other records in some rows. None drops a row."""
        records = [changes.get(row, record) for row, record in enumerate(self.records)]
        rows = tuple(record for record in records if record)
        kept = self.kept
        if len(rows) < self.size:
            left = np.flatnonzero([record is not None for record in records])
            kept = left if kept is None else kept[left]
        return Shard(size=len(rows), rows=rows, columns=self.columns, kept=kept)

    def save(self, shared: SharedFiles) -> dict[str, Any]:
        """Writes the parts that are not in files yet, and returns the shard's entry in a revision's list."""
        entry: dict[str, Any] = {"size": self.size}
        if isinstance(self.rows, SharedFile):
            entry["records"] = shared.keep(self.rows)
        else:
            entry["records"] = shared.put(json.dumps(self.rows, default=vars).encode(), ".json")
        entry["features"] = {
            column: shared.keep(stored)
            if isinstance(stored, SharedFile) and self.kept is None
            else shared.put_array(self.read(column, np.arange(self.size)))
            for column, stored in self.columns.items()
        }
        return entry

    @classmethod
    def open(cls, entry: Mapping[str, Any], shared: SharedFiles) -> Self:
        """Makes the shard that `save` described, without reading it."""
        columns = {column: shared.file(name) for column, name in entry["features"].items()}
        return cls(size=entry["size"], rows=shared.file(entry["records"]), columns=columns)


class Records(Sequence[Record]):
    """A list of records with their features. It is never changed: `+` and `amended` return a new one."""

    def __init__(self, shards: Iterable[Shard] = ()) -> None:
        self.shards = tuple(shard for shard in shards if shard.size)
        self._starts = [0, *itertools.accumulate(shard.size for shard in self.shards)]

    @classmethod
    def of(cls, records: Sequence[Record], columns: Mapping[Column, np.ndarray] | None = None) -> Self:
        """Cuts records into shards. Each of the `columns` has a row for each record."""
        shards = []
        for start in range(0, len(records), MOST_IN_A_SHARD):
            part = slice(start, start + MOST_IN_A_SHARD)
            own = {column: values[part] for column, values in (columns or {}).items()}
            shards.append(Shard(size=len(records[part]), rows=tuple(records[part]), columns=own))
        return cls(shards)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(shard.records for shard in self.shards)

    def __getitem__(self, position: Any) -> Any:
        """Returns the record at a position. Only its own shard is read."""
        number, row = self._place(range(len(self))[position])
        return self.shards[number].records[row]

    def __add__(self, other: "Records") -> "Records":
        return Records(self.shards + other.shards)

    def _place(self, position: int) -> tuple[int, int]:
        """Returns a record's shard, and its row there."""
        number = bisect.bisect_right(self._starts, position) - 1
        return number, position - self._starts[number]

    def amended(self, changes: Mapping[int, Record | None]) -> "Records":
        """Returns the list with other records at some positions, which keep their features. None drops one."""
        by_shard: dict[int, dict[int, Record | None]] = {}
        for position, record in changes.items():
            number, row = self._place(position)
            if record != self.shards[number].records[row]:
                by_shard.setdefault(number, {})[row] = record
        return Records(it.amended(by_shard[at]) if at in by_shard else it for at, it in enumerate(self.shards))

    def read(self, column: Column, positions: Positions | None = None) -> np.ndarray:
        """Returns the half-precision features of the records at some positions; by default, of all."""
        wanted = np.arange(len(self)) if positions is None else np.asarray(positions, int)
        like = self.shards[0].read(column, wanted[:0])
        values = np.empty((len(wanted), *like.shape[1:]), like.dtype)
        numbers = np.searchsorted(self._starts, wanted, side="right") - 1
        for number in np.unique(numbers):
            rows = np.flatnonzero(numbers == number)
            values[rows] = self.shards[number].read(column, wanted[rows] - self._starts[number])
        return values

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """Returns every record's pooled features."""
        return self.read("pooled")

    def save(self, shared: SharedFiles) -> list[dict[str, Any]]:
        """Writes the shards that are new, and returns the list of all for a revision."""
        return [shard.save(shared) for shard in self.shards]

    @classmethod
    def open(cls, entries: Iterable[Mapping[str, Any]], shared: SharedFiles) -> Self:
        """Makes the list that `save` described, without reading any of it."""
        return cls(Shard.open(entry, shared) for entry in entries)


@dataclasses.dataclass(frozen=True, eq=False)
class RecordedFeatures:
    """Some records as a method's input. It needs neither the photos nor their encoder, and reads rows on demand.

    Attributes:
        records: All the records.
        positions: Those of them that are meant.
        kind: What `take` returns: the pooled kind, or the method's summary.
        at_hand: The photos themselves, by digest, as far as they are at hand.
    """

    records: Records
    positions: np.ndarray
    kind: Kind
    at_hand: Mapping[str, ImageSource]

    def __len__(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def digests(self) -> list[str]:
        return [self.records[position].digest for position in self.positions]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row that `take` returns."""
        return self.take([]).shape[1:]

    def select(self, rows: Positions) -> Self:
        """Returns the features of only these rows."""
        return dataclasses.replace(self, positions=self.positions[np.asarray(rows, int)])

    def read(self, kind: Kind) -> np.ndarray:
        """Returns the pooled features or the summary of every image, in half precision."""
        columns: dict[Kind, Column] = {self.kind: "summary", POOLED: "pooled"}
        return self.records.read(columns[kind], self.positions)

    def take(self, rows: Positions) -> np.ndarray:
        """Returns the method's input for these rows, in half precision."""
        return self.select(rows).read(self.kind)

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """Returns CLS and the mean patch token of every image, in single precision."""
        return self.read(POOLED).astype(np.float32)
