"""What a model keeps of each image that it has learned. There are no pixels."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree, save_tree


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """`digest` is of the file. `path` is "" for an image from memory, and `group` is "" for none."""

    digest: str
    path: str
    class_id: int
    group: str
    pooled: Float[np.ndarray, "2 width"]

    def identities(self) -> Iterator[str]:
        """Two records that share one of these are of one image: the same file, or the same pixels in another."""
        yield self.digest
        yield hashlib.sha256(self.pooled.tobytes()).hexdigest()


class Index:
    """Finds the position of an image among some records."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        self._positions = {key: position for position, record in enumerate(records) for key in record.identities()}

    def find(self, record: Record) -> int | None:
        return next((self._positions[key] for key in record.identities() if key in self._positions), None)

    def add(self, record: Record, position: int) -> None:
        self._positions.update(dict.fromkeys(record.identities(), position))


def pooled_of(records: Sequence[Record]) -> Float[np.ndarray, "image 2 width"]:
    return np.stack([record.pooled for record in records])


def save(folder: Path, records: Sequence[Record]) -> None:
    save_tree(folder / "features", pooled_of(records))
    rows = [{key: value for key, value in vars(record).items() if key != "pooled"} for record in records]
    storage.write_json(folder / "images.json", rows)


def load(folder: Path) -> list[Record]:
    rows, features = storage.read_json(folder / "images.json"), load_tree(folder / "features")
    return [Record(**row, pooled=pooled) for row, pooled in zip(rows, features, strict=True)]
