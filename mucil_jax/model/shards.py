"""Many records with their features, in shards that stay on disk until they are read.

A revision lists its shards. A lesson adds new ones, and an edit replaces only those that it touches. Their index finds
a photo, a path or a class, so that only the shards which hold those are parsed.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.files.images import ImageSource
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.index import Index
from mucil_jax.model.records import Record
from mucil_jax.model.shard import Column, Shard
from mucil_jax.runtime.shared_files import SharedFiles
from mucil_jax.runtime.spilling import SpillFile

Positions = Sequence[int] | np.ndarray

MOST_IN_A_SHARD = 512
MOST_IN_MEMORY = 4096
MOST_PARSED = 16384  # At a time, by work that goes through the records of a whole lesson.

_MOST_SMALL_SHARDS = 16  # In a row. More are joined, or a thousand small lessons would leave a thousand shards.


class Records(Sequence[Record]):
    """A list of records with their features. It is never changed: `+`, `select` and `amended` return a new one.

    Going through it parses every shard, and so does asking for scattered records one by one. `take` is for those.
    """

    def __init__(self, shards: Iterable[Shard] = ()) -> None:
        self.shards = tuple(shard for shard in shards if shard.size)
        self._starts = np.cumsum([0, *(shard.size for shard in self.shards)])

    @classmethod
    def of(cls, records: Sequence[Record], columns: Mapping[Column, np.ndarray] | None = None) -> Self:
        """Cuts records into shards. Each of the `columns` has a row for each record."""
        parts = (slice(start, start + MOST_IN_A_SHARD) for start in range(0, len(records), MOST_IN_A_SHARD))
        return cls(Shard.of(records[part], {name: it[part] for name, it in (columns or {}).items()}) for part in parts)

    @classmethod
    def joined(cls, parts: Iterable["Records"]) -> Self:
        """Puts lists one after another. Those beyond `MOST_IN_MEMORY` records go to a temporary file as they come."""
        file = functools.cache(SpillFile)
        shards: list[Shard] = []
        count = 0
        for part in parts:
            count += len(part)
            shards += (it.spilled(file()) if count > MOST_IN_MEMORY else it for it in part.shards)
        return cls(shards)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(shard.records() for shard in self.shards)

    def __getitem__(self, position: Any) -> Any:
        """Returns the record at a position. Only its own shard is read."""
        return self.take([range(len(self))[position]])[0]

    def __add__(self, other: "Records") -> "Records":
        return Records(self.shards + other.shards) if self and other else self or other

    def _places(self, positions: Positions) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields each shard's number that has any of some positions, where those are in the list, and its rows."""
        wanted = np.asarray(positions, int)
        numbers = np.searchsorted(self._starts, wanted, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
            yield int(numbers[own[0]]), own, wanted[own] - self._starts[numbers[own[0]]]

    def take(self, positions: Positions) -> list[Record]:
        """Returns the records at some positions. Each shard that has any is parsed once."""
        found: dict[int, Record] = {}
        for number, own, rows in self._places(positions):
            found.update(zip(own.tolist(), self.shards[number].records(rows), strict=True))
        return [found[at] for at in range(len(found))]

    def by_position(self, positions: Positions) -> dict[int, Record]:
        """Returns the same, each under its position."""
        return dict(zip(np.asarray(positions, int).tolist(), self.take(positions), strict=True))

    def select(self, positions: Positions) -> "Records":
        """Returns the list of the records at some positions, which must ascend. It reads nothing."""
        if len(positions) == len(self):
            return self
        return Records(self.shards[number].select(rows) for number, _, rows in self._places(positions))

    def amended(self, changes: Mapping[int, Record | None]) -> "Records":
        """Returns the list with other records at some positions, which keep their features. None drops one."""
        shards = list(self.shards)
        records = list(changes.values())
        for number, own, rows in self._places(list(changes)):
            shards[number] = shards[number].amended(
                {row: records[at] for row, at in zip(rows.tolist(), own.tolist(), strict=True)}
            )
        return Records(shards) if changes else self

    @functools.cached_property
    def index(self) -> Index:  # type: ignore[override]
        return Index.joined([shard.index for shard in self.shards])

    def words(self, kind: Literal["groups", "claimed", "concepts"]) -> set[str]:
        """Returns the distinct texts of one kind that `Words` lists."""
        return {text for shard in self.shards for text in getattr(shard.words, kind)}

    def find(self, identities: Iterable[str]) -> dict[str, int]:
        """Returns the position of the record that has each of some `Record.identities`, if one has it."""
        return {key: rows[-1] for key, rows in self.index.with_identities(identities).items()}

    def known(self, identities: Iterable[str]) -> dict[str, Record]:
        """Returns the record that has each of some `Record.identities`, if one has it."""
        found = self.find(identities)
        return dict(zip(found, self.take(list(found.values())), strict=True))

    def with_keys(self, keys: Sequence[int]) -> dict[int, Record]:
        """Returns the record whose digest has each of some `key_of`, if one has."""
        rows = self.index.rows_of(keys)
        return dict(zip(itertools.compress(keys, rows >= 0), self.take(rows[rows >= 0]), strict=True))

    def at_paths(self, paths: Iterable[str]) -> dict[str, list[int]]:
        """Returns the positions of the records that were last seen at each of some paths, if any was."""
        return self.index.with_paths(paths)

    def of_class(self, class_id: int) -> Int[np.ndarray, " record"]:
        """Returns the positions of the records that show a class."""
        return np.flatnonzero((self.index.classes == class_id).any(axis=1))

    def class_counts(self) -> collections.Counter[int]:
        """Counts the records that show each class, by its id."""
        counts = np.bincount(self.index.classes[self.index.classes >= 0])
        return collections.Counter({class_id: count for class_id, count in enumerate(counts.tolist()) if count})

    def labels(self, catalog: Catalog) -> Int[np.ndarray, " record"]:
        """Returns each record's label, where each has exactly one class."""
        class_ids, rows = np.unique(self.index.class_ids, return_inverse=True)
        return catalog.labels(class_ids.tolist())[rows]

    def digests(self) -> list[str]:
        return self.index.digests.astype(str).tolist()

    def groups(self) -> list[str]:
        """Returns for each record a name that those of its group share, and "" if it has no group."""
        return [str(number) if number else "" for number in self.index.groups.tolist()]

    def read(self, column: Column, positions: Positions | None = None) -> np.ndarray:
        """Returns the half-precision features of the records at some positions; by default, of all."""
        wanted = np.arange(len(self)) if positions is None else np.asarray(positions, int)
        like = self.shards[0].read(column, wanted[:0])
        values = np.empty((len(wanted), *like.shape[1:]), like.dtype)
        for number, own, rows in self._places(wanted):
            values[own] = self.shards[number].read(column, rows)
        return values

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """Returns every record's pooled features. For a whole model, use `pooled_parts`."""
        return self.read("pooled")

    def pooled_parts(self) -> Iterator[tuple[slice, Float[np.ndarray, "image 2 width"]]]:
        """Yields every record's pooled features, a part at a time, with the positions of that part."""
        for start in range(0, len(self), MOST_IN_MEMORY):
            stop = min(start + MOST_IN_MEMORY, len(self))
            yield slice(start, stop), self.read("pooled", np.arange(start, stop))

    def save(self, shared: SharedFiles) -> list[dict[str, Any]]:
        """Writes the shards that are new, and returns the list of all for a revision."""
        return [shard.save(shared) for shard in self._with_small_shards_joined()]

    def _with_small_shards_joined(self) -> Iterator[Shard]:
        for is_small, run in itertools.groupby(self.shards, lambda it: 2 * it.size < MOST_IN_A_SHARD):
            own = Records(run)
            if not (is_small and len(own.shards) > _MOST_SMALL_SHARDS):
                yield from own.shards
                continue
            for start in range(0, len(own), MOST_IN_A_SHARD):
                part = np.arange(start, min(start + MOST_IN_A_SHARD, len(own)))
                yield Shard.of(own.take(part), {it: own.read(it, part) for it in own.shards[0].columns})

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
        return self.records.index.digests[self.positions].astype(str).tolist()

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
