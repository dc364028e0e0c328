"""A saved model: a checkpoint, and a folder with what was measured and recorded beside it.

A learner's revision is one folder that is never changed:

    revision.json   format version, former class names, the held-out outcome, and lists of its shards and blocks
    checks.json     a checksum of each other JSON file
    checkpoint/     the method's state, with the config, classes and concepts
    familiarity/    what tells an unfamiliar image
    statistics/     the sums that the next revision's familiarity starts from

The records' shards, the blocks of a large model's index, other large arrays and the hashes of dropped images are shared
files, which `revision.json` names.
The method's memory and the statistics are packed: `packing.py` leaves out what the records can give back.

A benchmark keeps `familiarity/`, `statistics/` and `probe.npz` among an experience's scores, and has none of the rest.
"""

import dataclasses
import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.errors import DamagedError
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.model import checkpoints, familiarity, migration, packing
from mucil_jax.model.block import Block
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.looking import SecondLook
from mucil_jax.model.miss_rate import Aside
from mucil_jax.model.model import Archive, Calibration, Doubt, Model, Tally
from mucil_jax.model.records import Dropped
from mucil_jax.model.shards import Records
from mucil_jax.model.stored_index import StoredIndex
from mucil_jax.nn.outputs import Head
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree, save_tree
from mucil_jax.runtime.shared_files import SharedFiles

FORMAT_VERSION = 3
HEADER = "revision.json"
PROBE = "probe.npz"
REVISION_FILES = (HEADER, "checks.json", checkpoints.HEADER, migration.RECORDS_FILE)


def save_revision(folder: Path, model: Model, shared: SharedFiles, earlier: "SavedModel | None" = None) -> None:
    """Writes a model into a new folder and `shared`. Use `storage.staged` to make that atomic.

    `earlier` is the revision that it was made from. What the two have in common is neither read nor written again.
    """
    archive = model.archive
    catalog = model.catalog
    calibration = model.calibration
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "names": {
            "former": catalog.former_names,
            "struck": list(catalog.struck.items()),
            "next_id": {"class": catalog.next_class_id, "concept": catalog.next_concept_id},
        },
        "is_multi_label": catalog.is_multi_label,
        "keeps_records": archive.keeps_records,
        "is_all_recorded": archive.is_complete,
        "shards": archive.records.save(shared),
        "clicked": archive.clicked.save(shared),
        "lessons": model.lessons,
        "second_look": dataclasses.asdict(model.second_look),
        "assessment": {
            "tally": dataclasses.asdict(calibration.tally),
            "aside": calibration.aside and dataclasses.asdict(calibration.aside),
            "scale": calibration.scale,
            "images": calibration.images,
            "sure_from": calibration.sure_from,
            "shifts": calibration.shifts,
            "doubts": calibration.doubts,
        },
    }
    before = earlier.archive if earlier else Archive()
    index = StoredIndex(Records.open(header["shards"], shared), before.blocks or archive.blocks)
    if blocks := index.save(shared, before.records):
        header["blocks"] = blocks
    memory, statistics = _packed(model, earlier)
    checkpoints.save(folder / "checkpoint", model, memory, shared)
    save_familiarity(folder, calibration.familiarity, statistics, shared)
    if archive.dropped:
        header["dropped"] = shared.put(json.dumps(archive.dropped).encode(), ".json")
    storage.write_json(folder / HEADER, header | {"shared": sorted(shared.used)})
    storage.write_json(folder / "checks.json", _checksums(folder))


def shared_names(folder: Path) -> list[str]:
    """Lists the shared files that a revision needs."""
    with storage.damage_errors(folder):
        return _checked_header(folder)["shared"]


def _checked_header(folder: Path) -> dict[str, Any]:
    """Reads `revision.json`, or raises if any JSON file of the revision is not as it was written."""
    header = storage.read_versioned(folder / HEADER, FORMAT_VERSION)
    found = _checksums(folder)
    for name, checksum in storage.read_json(folder / "checks.json").items():
        if found.get(name) != checksum:
            raise DamagedError(f"{folder / name} is missing or damaged. Restore the model from a copy.")
    return migration.revision(header)


def _packed(model: Model, earlier: "SavedModel | None") -> tuple[Any, Any]:
    """Packs the method's memory and the statistics. A model that was not solved again has those of `earlier`."""
    records = model.archive.records
    if earlier and model.state is earlier.model.state:
        if earlier.has_shards and len(records) == len(earlier.archive.records):
            return earlier.packed()
        model = earlier.whole()
    memory = packing.packed(model.state.memory, records, model.state.model)
    return memory, packing.packed(model.statistics and vars(model.statistics), records)


def save_familiarity(
    folder: Path, found: Familiarity | None, statistics: Any, shared: SharedFiles | None = None
) -> None:
    """Writes `familiarity/` and `statistics/` into `folder`. `shared` is as for `save_tree`."""
    save_tree(folder / "familiarity", familiarity.to_tree(found), shared)
    save_tree(folder / "statistics", statistics, shared)


def _load_familiarity(folder: Path) -> Familiarity | None:
    return familiarity.from_tree(migration.familiarity(load_tree(folder / "familiarity")))


def _checksums(folder: Path) -> dict[str, int]:
    """Returns a checksum of each JSON file, whatever its line endings. The arrays have their own."""
    files = sorted(path for path in folder.rglob("[!.]*.json") if path.name != "checks.json")
    return {it.relative_to(folder).as_posix(): storage.checksum(it.read_bytes().replace(b"\r", b"")) for it in files}


def save_probe(folder: Path, probe: Head) -> None:
    np.savez(folder / PROBE, weights=probe.weights, bias=np.asarray(probe.bias), on=probe.on, off=probe.off)


def load_probe(folder: Path) -> Head | None:
    if not (folder / PROBE).is_file():
        return None
    with np.load(folder / PROBE) as arrays:
        return Head(**arrays)


class SavedModel:
    """A model on disk. What answering needs is read at once, and the rest when it is asked for.

    Attributes:
        model: The model without the method's memory, the statistics and the archive.
    """

    def __init__(
        self, model: Model, checkpoint: Path, beside: Path, header: dict[str, Any] | None, shared: SharedFiles
    ) -> None:
        self.model = model
        self._checkpoint = checkpoint
        self._beside = beside
        self._header = header
        self._shared = shared

    @classmethod
    def of_revision(cls, folder: Path, shared: SharedFiles) -> "SavedModel":
        """Opens what `save_revision` wrote."""
        with storage.damage_errors(folder):
            header = _checked_header(folder)
            model = checkpoints.load(folder / "checkpoint", lessons=header["lessons"])
            catalog = dataclasses.replace(
                model.catalog,
                former_names=header["names"]["former"],
                struck={class_id: tuple(own) for class_id, own in header["names"]["struck"]},
                next_class_id=header["names"]["next_id"]["class"],
                next_concept_id=header["names"]["next_id"]["concept"],
                is_multi_label=header.get("is_multi_label", False),
            )
            assessment = header["assessment"]
            detector = _load_familiarity(folder)
            calibration = Calibration(
                tally=Tally(**assessment["tally"]),
                scale=float(assessment["scale"]),
                images=int(assessment["images"]),
                sure_from=assessment.get("sure_from"),
                shifts=assessment.get("shifts"),
                doubts=tuple(Doubt(*it) for it in assessment.get("doubts", ())),
                familiarity=detector,
                is_trusted=detector is not None,
                aside=Aside.from_json(assessment["aside"]) if assessment.get("aside") else None,
            )
            second_look = SecondLook(**header.get("second_look", {}))
        model = dataclasses.replace(model, catalog=catalog, calibration=calibration, second_look=second_look)
        return cls(model, folder / "checkpoint", folder, header, shared)

    @classmethod
    def of_experience(cls, checkpoint: Path, scores: Path, lessons: int) -> "SavedModel":
        """Opens a benchmark's checkpoint, with the calibration among its scores if it has any."""
        model = checkpoints.load(checkpoint, lessons=lessons)
        with storage.damage_errors(scores):
            detector = _load_familiarity(scores) if (scores / "familiarity").is_dir() else None
            calibration = Calibration(familiarity=detector, probe=load_probe(scores))
        return cls(dataclasses.replace(model, calibration=calibration), checkpoint, scores, None, SharedFiles(scores))

    @property
    def has_shards(self) -> bool:
        """Whether it is a revision with records in shards, as they are written today."""
        return self._header is not None and self._header["shards"] is not None

    @property
    def has_corrections(self) -> bool:
        """Whether its format keeps corrections. A benchmark's model has none to keep."""
        return self._header is None or self._header["format_version"] >= 3

    @functools.cached_property
    def archive(self) -> Archive:
        """What the model keeps of its images. A shard is read only when one of its records is asked for."""
        header = self._header
        if header is None:
            return Archive()
        with storage.damage_errors(self._beside):
            if self.has_shards:
                records = Records.open(header["shards"], self._shared)
            else:
                records = migration.records(self._beside, header, self._shared)
            dropped = json.loads(self._shared.file(header["dropped"]).contents()) if "dropped" in header else ()
            return Archive(
                records=records,
                clicked=Records.open(header["clicked"], self._shared),
                keeps_records=header["keeps_records"],
                is_complete=header["is_all_recorded"],
                dropped=tuple(Dropped(*it) for it in dropped),
                blocks=tuple(Block.open(it, self._shared) for it in header.get("blocks", ())),
            )

    @functools.cached_property
    def index(self) -> StoredIndex:
        """Finds a few of its records without reading the others."""
        return StoredIndex(self.archive.records, self.archive.blocks)

    def packed(self) -> tuple[Any, Any]:
        """Reads the method's memory and the statistics as they were saved, which needs no records."""
        has_statistics = self._header is not None or (self._beside / "statistics").is_dir()
        statistics = load_tree(self._beside / "statistics") if has_statistics else None
        return migration.packed(checkpoints.load_memory(self._checkpoint)), migration.packed(statistics)

    def whole(self) -> Model:
        """Reads all of the model, as learning needs it."""
        memory, statistics = self.packed()
        records = self.archive.records
        with storage.damage_errors(self._checkpoint):
            memory = packing.unpacked(memory, records, self.model.state.model)
            sums = Sums(**packing.unpacked(statistics, records)) if statistics else None
        state = dataclasses.replace(self.model.state, memory=memory)
        return dataclasses.replace(self.model, state=state, statistics=sums, archive=self.archive)

    def require_records(self, in_use: Collection[str]) -> None:
        """Raises `DamagedError` if its records cannot be read, apart from the shards that are `in_use`."""
        for shard in self.archive.records.shards:
            if any(it.path.name not in in_use for it in shard.files):
                _ = shard.index, shard.records()

    def require_sound(self, in_use: Collection[str] = ()) -> None:
        """Raises `DamagedError` if any of its files is missing or damaged, apart from the shards' that are `in_use`."""
        self.packed()
        for shard in (self.archive.records + self.archive.clicked).shards:
            for file in shard.files:
                if file.path.name not in in_use:
                    file.contents()
