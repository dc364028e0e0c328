"""What a model keeps of each image that it has learned. There are no pixels."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int8

from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.features import HeldFeatures
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.files.images import ImageSource
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree, save_tree
from mucil_jax.runtime.shared_files import SharedFiles

REPLACED = "replaced"  # The source of a claim that nothing makes any longer.

_RECORDS_IN_A_SHARD = 64  # On average.


class Claim(NamedTuple):
    """The label that one source last gave an image, whether or not a correction has replaced it since.

    Attributes:
        source: The path of a table, or of the image itself in a class folder; "" for a program.
        label: As the source wrote it.
        kind: Whether it is a class folder's name, a row in which a person corrected a guess, or any other label.
    """

    source: str
    label: str
    kind: Literal["folder", "corrected", "listed"] = "listed"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """One learned image.

    Attributes:
        digest: Of its file.
        pixels: A digest of its pixels as they are stored, which tags and EXIF's rotation leave alone; "" if unknown.
        path: Where it was last seen; "" for an image from memory.
        class_id: Its class.
        group: The burst or patient that it belongs to; "" for none.
        pooled: Its pooled features.
        summary: The further features that a `Summarising` method learns from.
        concepts: Whether it shows each concept that a person has labelled it for.
        claims: What the sources that it was learned from said its class is.
        corrected: The concepts whose labels an edit has changed.
    """

    digest: str
    pixels: str = ""
    path: str = ""
    class_id: int
    group: str = ""
    pooled: Float[np.ndarray, "2 width"]
    summary: np.ndarray | None = None
    concepts: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    claims: tuple[Claim, ...] = ()
    corrected: tuple[str, ...] = ()

    def identities(self) -> Iterator[str]:
        """Yields keys that two records share if they are of one image: the same file, or the same pixels in another."""
        yield self.digest
        yield features_digest(self.pooled)
        if self.pixels:
            yield self.pixels


class Dropped(NamedTuple):
    """An image that a person has taken out of the model, and that is not to come back unasked. It has no path.

    Attributes:
        identities: Those of its record, which are hashes.
        labels: The labels that it had, or was given.
        with_class: Whether it went with its whole class.
    """

    identities: Sequence[str]
    labels: Sequence[str]
    with_class: bool = False


class RecordIndex:
    """Finds the position of an image among some records."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        self._positions = {key: position for position, record in enumerate(records) for key in record.identities()}

    def find(self, record: Record) -> int | None:
        return next((self._positions[key] for key in record.identities() if key in self._positions), None)

    def add(self, record: Record, position: int) -> None:
        self._positions.update(dict.fromkeys(record.identities(), position))


def pooled_of(records: Sequence[Record]) -> Float[np.ndarray, "image 2 width"]:
    """Stacks the records' pooled features."""
    return np.stack([record.pooled for record in records])


def _summaries_of(records: Sequence[Record]) -> np.ndarray:
    return np.stack([np.asarray(record.summary) for record in records])


def features_of(records: Sequence[Record], kind: Kind, at_hand: Mapping[str, ImageSource]) -> HeldFeatures:
    """Returns the records as the input of a method that learns from `kind`."""
    arrays = {POOLED: pooled_of(records)}
    if kind != POOLED:
        arrays[kind] = _summaries_of(records)
    return HeldFeatures(arrays, kind, [record.digest for record in records], at_hand)


def photo_concepts_of(records: Sequence[Record], concepts: Sequence[str]) -> Int8[np.ndarray, "image concept"] | None:
    """Returns the records' own labels as +1, -1 and 0 for unknown; or None if there are none."""
    if not any(record.concepts for record in records):
        return None
    column = {concept: position for position, concept in enumerate(concepts)}
    marks = np.zeros((len(records), len(concepts)), np.int8)
    for row, record in zip(marks, records, strict=True):
        row[[column[concept] for concept in record.concepts]] = [1 if it else -1 for it in record.concepts.values()]
    return marks


def save_records(folder: Path, records: Sequence[Record], shared: SharedFiles) -> None:
    """Writes the records in shards. A shard that an earlier revision has too takes no more room."""
    shards = list(_shards(records))
    save_tree(folder / "features", list(map(pooled_of, shards)), shared)
    if records[0].summary is not None:
        save_tree(folder / "summaries", list(map(_summaries_of, shards)), shared)
    files = [shared.put(json.dumps(list(map(_row, shard))).encode(), ".json") for shard in shards]
    storage.write_json(folder / "images.json", {"shards": files})


def _shards(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Cuts after records that their digests single out, so that adding or dropping a record changes one shard."""
    start = 0
    for end, record in enumerate(records, 1):
        if end == len(records) or storage.checksum(record.digest.encode()) % _RECORDS_IN_A_SHARD == 0:
            yield records[start:end]
            start = end


def _row(record: Record) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in ("pooled", "summary")}


def load_records(folder: Path, shared: SharedFiles) -> tuple[Record, ...]:
    """Reads what `save_records` wrote. Formats 1 and 2 have no shards, and `images.json` holds the rows itself."""
    rows = storage.read_json(folder / "images.json")
    arrays = [load_tree(folder / "features")]
    if (folder / "summaries").exists():
        arrays.append(load_tree(folder / "summaries"))
    if isinstance(rows, dict):
        rows = [row for name in rows["shards"] for row in json.loads(shared.get(name))]
        arrays = [[values for shard in shards for values in shard] for shards in arrays]
    return tuple(_record(*parts) for parts in zip(rows, *arrays, strict=True))


def _record(row: Mapping[str, Any], pooled: np.ndarray, summary: np.ndarray | None = None) -> Record:
    tuples = {"claims": tuple(Claim(*it) for it in row.get("claims", ())), "corrected": tuple(row.get("corrected", ()))}
    return Record(**{**row, **tuples}, pooled=pooled, summary=summary)
