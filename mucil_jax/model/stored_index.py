"""The index that a large model stores, so that a question about one photo does not read every record.

It is made of blocks (`block.py`), each over some whole shards. The records in no block are compared exactly, and so are
those of a block that cannot be used. A model therefore answers with any part of its index, or with none.

A block is tied to its shards' files of pooled features. Relabelling, merging and renaming leave those alone. Forgetting
a photo replaces one, so that revision drops the block, and with it every trace of the photo.
`benchmarks/stored_index.py` measures the recall.
"""

import collections
import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mucil_jax.errors import DamagedError
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.model import block, neighbours
from mucil_jax.model.block import Block
from mucil_jax.model.records import Record
from mucil_jax.model.rows import selected
from mucil_jax.model.shards import Records
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.shared_files import SharedFiles

LEAST_IN_A_BLOCK = 8192

# These were chosen on CIFAR-100's training photos.
_FROM_A_BLOCK = 128
_COMPARED = 256


class StoredIndex:
    """Some saved records, with those of some blocks that hold for them. It reads nothing until it is asked.

    Attributes:
        blocks: The blocks that hold, each with the numbers of its shards.
    """

    def __init__(self, records: Records, blocks: Iterable[Block] = ()) -> None:
        self._records = records
        self._starts = np.cumsum([0, *(shard.size for shard in records.shards)])
        free = collections.defaultdict(list)
        for number, shard in enumerate(records.shards):
            free[shard.pooled_name].append(number)
        self.blocks: dict[Block, list[int]] = {}
        for own in blocks:
            if all(len(free[name]) >= count for name, count in collections.Counter(own.pooled).items()):
                self.blocks[own] = [free[name].pop(0) for name in own.pooled]

    def nearest(self, pooled: Float[np.ndarray, "2 width"], count: int) -> list[tuple[Record, float]]:
        """Returns the records that are nearest to a photo's features, the nearest first, with their exact distances."""
        query = neighbours.points_of(pooled[None])[:]
        positions = self._candidates(query[0], count)
        points = neighbours.points_of(selected(neighbours.pooled_of(self._records), positions))
        (rows,), (distances,) = neighbours.nearest(query, points, count)
        return list(zip(self._records.take(positions[rows]), distances.tolist(), strict=True))

    def _candidates(self, point: Float[np.ndarray, " width"], count: int) -> np.ndarray:
        """Returns the positions of the best that the blocks find, and of all the records that they do not cover."""
        searched = []
        found = [np.zeros(0, int)]
        bounds = [np.zeros(0)]
        for own, numbers in self.blocks.items():
            stopping.check_cancelled()
            if own.layout != block.layout():
                continue
            try:
                rows, least = own.search(point, max(count, _FROM_A_BLOCK))
            except DamagedError:
                log.warning(
                    "A part of the model's index is missing or damaged, which only costs time. "
                    "Delete %s if it is there, and later lessons make that part again.",
                    own.graph.path,
                )
                continue
            searched.append(own)
            found.append(self._positions(numbers)[rows])
            bounds.append(least)
        best = np.concatenate(found)[np.argsort(np.concatenate(bounds), kind="stable")[: max(count, _COMPARED)]]
        return np.sort(np.concatenate([best, self._positions(self._shards_outside(searched))]))

    def with_keys(self, keys: Sequence[int]) -> dict[int, Record]:
        """Does what `Records.with_keys` does. Only for a key that is not where the blocks say is every shard read."""
        known, positions = self._keys
        records = self._records.take(positions[np.isin(known, keys)])
        found = {key: record for record in records if (key := key_of(record.digest)) in keys}
        missing = [key for key in keys if key not in found]
        return found | self._records.with_keys(missing) if missing else found

    @functools.cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The records' keys as the blocks have them, and their positions."""
        keys = {}
        for own in self.blocks:
            with contextlib.suppress(DamagedError):
                keys[own] = own.read_keys()
        rest = self._shards_outside(keys)
        numbers = [number for own in keys for number in self.blocks[own]]
        return np.concatenate([*keys.values(), self._shards(rest).index.keys]), self._positions([*numbers, *rest])

    def _shards(self, numbers: Iterable[int]) -> Records:
        return Records(self._records.shards[it] for it in numbers)

    def _shards_outside(self, blocks: Iterable[Block]) -> list[int]:
        return sorted(set(range(len(self._records.shards))).difference(*(self.blocks[it] for it in blocks)))

    def _positions(self, numbers: Iterable[int]) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(np.arange(*self._starts[it : it + 2]) for it in numbers)])

    def _to_index(self) -> Iterator[list[int]]:
        """Yields the numbers of the shards for each block that is lacking."""
        numbers: list[int] = []
        size = 0
        for number in self._shards_outside(self.blocks):
            numbers.append(number)
            size += self._records.shards[number].size
            if size >= LEAST_IN_A_BLOCK:
                yield numbers
                numbers = []
                size = 0

    def save(self, shared: SharedFiles, earlier: Records) -> list[dict[str, Any]]:
        """Writes blocks that are lacking, and returns the list of all for a revision.

        The work follows the change: it covers twice the features that `earlier` records did not have, rounded up to
        whole blocks. So a model that lacks much of its index gains it over its next lessons.
        """
        before = {shard.pooled_name for shard in earlier.shards}
        new = sum(shard.size for shard in self._records.shards if shard.pooled_name not in before)
        converted = sum(shard.size for shard in earlier.shards if not shard.pooled_name)  # From an older format.
        most = math.ceil(2 * max(new - converted, 0) / LEAST_IN_A_BLOCK)
        entries = {}
        for own in self.blocks:
            if all(it.path.is_file() for it in own.files.values()) and (not most or own.layout == block.layout()):
                with contextlib.suppress(DamagedError):  # Another model's block is checked as it is copied.
                    entries[own] = own.save(shared)
        if lacking := list(StoredIndex(self._records, entries)._to_index())[:most]:
            parts = list(map(self._shards, lacking))
            with progress("Indexing images", sum(map(len, parts))) as advance:
                for part in parts:
                    stopping.check_cancelled()
                    with contextlib.suppress(DamagedError):  # A change is not refused for features that it never needs.
                        own = Block.of(part, tuple(str(it.pooled_name) for it in part.shards), shared)
                        entries[own] = own.save(shared)
                    advance(len(part))
        return list(entries.values())
