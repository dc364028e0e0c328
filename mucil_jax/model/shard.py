"""One shard: some records with their features, which are never changed and stay on disk until they are read.

A saved shard is a JSON file of records, an index file, and a NumPy file for each kind of features, with a row for each
record. The NumPy files are memory-mapped, and only while they are being read, so that a large model needs neither much
memory nor many open files.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from mucil_jax.model.index import Index, IndexFile, Words
from mucil_jax.model.records import Record
from mucil_jax.runtime import storage
from mucil_jax.runtime.shared_files import SharedFile, SharedFiles
from mucil_jax.runtime.spilling import Spilled, SpillFile

# Every learned photo has pooled features. It also has a summary if its method learns from one, such as a sketch.
Column = Literal["pooled", "summary"]


@functools.lru_cache(maxsize=16)  # A million parsed records would take gigabytes.
def _parsed(file: SharedFile) -> list[dict[str, Any]]:
    return json.loads(file.contents())


def _as_json(records: Sequence[Record]) -> bytes:
    return json.dumps(records, default=vars).encode()


def _checksums(values: np.ndarray) -> np.ndarray:
    return np.array(list(map(storage.checksum, values)), np.uint32)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _Stored:
    """A shard as it was made or opened. Each part is in memory, or in a file.

    Attributes:
        size: How many records it has.
        rows: The records.
        columns: Their features.
        index_file: None until it is saved, and if it was saved before shards had one.
    """

    size: int
    rows: tuple[Record, ...] | SharedFile | Spilled
    columns: Mapping[Column, np.ndarray | SharedFile | Spilled]
    index_file: SharedFile | None = None

    def records(self, rows: Iterable[int]) -> list[Record]:
        if isinstance(self.rows, tuple):
            return [self.rows[row] for row in rows]
        saved = _parsed(self.rows) if isinstance(self.rows, SharedFile) else json.loads(self.rows.contents())
        return [Record.from_json(saved[row]) for row in rows]

    @functools.cached_property
    def indexed(self) -> IndexFile:
        if self.index_file:
            return IndexFile.from_bytes(self.index_file.contents())
        records = self.records(range(self.size))
        return IndexFile(Index.of(records), Words.of(records), {})

    def read(self, column: Column, rows: np.ndarray) -> np.ndarray:
        """Returns a copy of some rows of features. With an index file, only those are checked for damage."""
        stored = self.columns[column]
        if isinstance(stored, SharedFile) and self.index_file:
            return stored.checked_rows(rows, self.indexed.checksums[column][rows])
        return np.asarray((stored if isinstance(stored, np.ndarray) else stored.mapped())[rows])

    def checksums(self, column: Column) -> np.ndarray:
        if self.index_file:
            return self.indexed.checksums[column]
        return _checksums(self.read(column, np.arange(self.size)))


@dataclasses.dataclass(frozen=True, eq=False)
class Shard:
    """Some of the rows that were stored together, with other records in place of some.

    Attributes:
        stored: What was stored.
        kept: The rows of that which are left, in order.
        changes: The records that replace stored ones, by their row there.
    """

    stored: _Stored
    kept: np.ndarray
    changes: Mapping[int, Record] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[Record], columns: Mapping[Column, np.ndarray]) -> Self:
        return cls(_Stored(size=len(records), rows=tuple(records), columns=columns), np.arange(len(records)))

    @classmethod
    def open(cls, entry: Mapping[str, Any], shared: SharedFiles) -> Self:
        """Makes the shard that `save` described, without reading it."""
        stored = _Stored(
            size=entry["size"],
            rows=shared.file(entry["records"]),
            columns={column: shared.file(name) for column, name in entry["features"].items()},
            index_file=shared.file(entry["index"]) if "index" in entry else None,
        )
        return cls(stored, np.arange(stored.size))

    @property
    def size(self) -> int:
        return len(self.kept)

    @property
    def columns(self) -> Sequence[Column]:
        """The kinds of features that it has."""
        return list(self.stored.columns)

    @property
    def files(self) -> list[SharedFile]:
        """Those of its parts that are saved."""
        parts = (self.stored.rows, self.stored.index_file, *self.stored.columns.values())
        return [it for it in parts if isinstance(it, SharedFile)]

    @property
    def pooled_name(self) -> str | None:
        """The name of the file that holds just its pooled features, if there is one."""
        file = self.stored.columns.get("pooled")
        return file.path.name if isinstance(file, SharedFile) and self._is_whole else None

    @property
    def _is_whole(self) -> bool:
        return self.size == self.stored.size

    @property
    def _is_as_stored(self) -> bool:
        return self._is_whole and not self.changes

    def records(self, rows: np.ndarray | slice = np.s_[:]) -> list[Record]:
        """Returns some of its records; by default, all."""
        wanted = self.kept[rows].tolist()
        unchanged = [row for row in wanted if row not in self.changes]
        stored = iter(self.stored.records(unchanged) if unchanged else ())
        return [self.changes.get(row) or next(stored) for row in wanted]

    @functools.cached_property
    def index(self) -> Index:
        index = self.stored.indexed.index
        if not self.changes:
            return index if self._is_whole else index.select(self.kept)
        rows = np.arange(self.stored.size)
        rows[list(self.changes)] = self.stored.size + np.arange(len(self.changes))
        return Index.joined([index, Index.of(list(self.changes.values()))]).select(rows[self.kept])

    @property
    def words(self) -> Words:
        return self.stored.indexed.words if self._is_as_stored else Words.of(self.records())

    def read(self, column: Column, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Returns a copy of some records' features; by default, of all."""
        return self.stored.read(column, self.kept[rows])

    def select(self, rows: np.ndarray) -> "Shard":
        """Returns the shard with only some rows, which must be in order. It reads nothing."""
        return dataclasses.replace(self, kept=self.kept[rows])

    def amended(self, changes: Mapping[int, Record | None]) -> "Shard":
        """Returns the shard with other records in some rows. None drops a row."""
        given = {row: record for row, record in changes.items() if record}
        pairs = zip(given.items(), self.records(np.array(list(given), int)), strict=True)
        new = {int(self.kept[row]): record for (row, record), before in pairs if record != before}
        if not new and len(given) == len(changes):
            return self
        kept = np.delete(self.kept, [row for row in changes if row not in given])
        return Shard(self.stored, kept, {**self.changes, **new})

    def spilled(self, file: SpillFile) -> "Shard":
        """Returns the shard with all that it holds in memory moved to a temporary file."""
        stored = self.stored
        columns = {name: file.put(it) if isinstance(it, np.ndarray) else it for name, it in stored.columns.items()}
        if not (self.changes or isinstance(stored.rows, tuple)):
            return Shard(dataclasses.replace(stored, columns=columns), self.kept)
        rows = file.put(_as_json(Shard(stored, np.arange(stored.size), self.changes).records()))
        return Shard(_Stored(size=stored.size, rows=rows, columns=columns), self.kept)

    def save(self, shared: SharedFiles) -> dict[str, Any]:
        """Writes the parts that are not in files yet, and returns the shard's entry in a revision's list."""
        stored = self.stored
        features = {
            column: shared.keep(it)
            if isinstance(it, SharedFile) and self._is_whole
            else shared.put_array(self.read(column))
            for column, it in stored.columns.items()
        }
        if self._is_as_stored and isinstance(stored.rows, SharedFile) and stored.index_file:
            rows = shared.keep(stored.rows)
            index = shared.keep(stored.index_file)
        else:
            checksums: dict[str, np.ndarray] = {it: stored.checksums(it)[self.kept] for it in stored.columns}
            is_spilled = self._is_as_stored and isinstance(stored.rows, Spilled)
            rows = shared.put(stored.rows.contents() if is_spilled else _as_json(self.records()), ".json")  # type: ignore[union-attr]
            index = shared.put(IndexFile(self.index, self.words, checksums).to_bytes(), ".index")
        return {"size": self.size, "records": rows, "index": index, "features": features}
