"""A saved model: a checkpoint, and a folder with what was measured and recorded beside it.

A learner's revision is one folder that is never changed:

    revision.json   format version, former class names, the held-out outcome, whether there are records
    checks.json     a checksum of each other JSON file
    checkpoint/     the method's state, with the config, classes and concepts
    familiarity/    what tells an unfamiliar image
    statistics/     the sums that the next revision's familiarity starts from
    records/        each learned image's digest, path, class, group and features

Large arrays, the records' rows and the hashes of dropped images are shared files, which `revision.json` lists.
The method's memory and the statistics are packed: `packing.py` leaves out what the records can give back.

A benchmark keeps `familiarity/`, `statistics/` and `probe.npz` among an experience's scores, and has none of the rest.
"""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.errors import DamagedError
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.model import checkpoints, familiarity, packing
from mucil_jax.model.model import Archive, Calibration, Model, Tally
from mucil_jax.model.records import Dropped, Record, load_records, save_records
from mucil_jax.nn.outputs import Head
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree
from mucil_jax.runtime.shared_files import SharedFiles

# Version 2 has no shared files, and version 1 no packed parts either. They are read in the same way.
FORMAT_VERSION = 3
HEADER = "revision.json"
PROBE = "probe.npz"
REVISION_FILES = (HEADER, "checks.json", checkpoints.HEADER, "images.json")


class Earlier(NamedTuple):
    """The revision that a new one was made from: its folder, and all of its model."""

    folder: Path
    model: Model


def save_revision(folder: Path, model: Model, shared: SharedFiles, earlier: Earlier | None = None) -> None:
    """Writes a whole model into a new folder and `shared`. Use `storage.staged` to make that atomic."""
    catalog = model.catalog
    calibration = model.calibration
    header = {
        "format_version": FORMAT_VERSION,
        "names": {
            "former": catalog.former_names,
            "struck": list(catalog.struck.items()),
            "next_id": {"class": catalog.next_class_id, "concept": catalog.next_concept_id},
        },
        "keeps_records": model.archive.keeps_records,
        "is_all_recorded": model.archive.is_complete,
        "records": len(model.archive.records),
        "lessons": model.lessons,
        "assessment": {
            "tally": dataclasses.asdict(calibration.tally),
            "scale": calibration.scale,
            "images": calibration.images,
        },
    }
    memory, statistics = _packed(model, earlier)
    checkpoints.save(folder / "checkpoint", model, memory, shared)
    familiarity.save(folder, calibration.familiarity, statistics, shared)
    if model.archive.records:
        save_records(folder / "records", model.archive.records, shared)
    if model.archive.dropped:
        header["dropped"] = shared.put(json.dumps(model.archive.dropped).encode(), ".json")
    storage.write_json(folder / HEADER, header | {"shared": sorted(shared.used)})
    storage.write_json(folder / "checks.json", _checksums(folder))


def shared_names(folder: Path) -> list[str]:
    """Lists the shared files that a revision needs."""
    with storage.damage_errors(folder):
        return _checked_header(folder).get("shared", [])


def _checked_header(folder: Path) -> dict[str, Any]:
    """Reads `revision.json`, or raises if any JSON file of the revision is not as it was written."""
    header = storage.read_versioned(folder / HEADER, FORMAT_VERSION)
    found = _checksums(folder)
    for name, checksum in storage.read_json(folder / "checks.json").items():
        if found.get(name) != checksum:
            raise DamagedError(f"{folder / name} is missing or damaged. Restore the model from a copy.")
    return header


def _packed(model: Model, earlier: Earlier | None) -> tuple[Any, Any]:
    """Packs the memory and the statistics. Those that have not changed stay as they were packed, to the last bit."""
    records = model.archive.records
    statistics = model.archive.statistics
    if earlier and model.state is earlier.model.state and statistics is earlier.model.archive.statistics:
        has_same_records = [id(it.pooled) for it in records] == [id(it.pooled) for it in earlier.model.archive.records]
        if has_same_records and storage.read_json(earlier.folder / HEADER)["format_version"] == FORMAT_VERSION:
            return checkpoints.load_memory(earlier.folder / "checkpoint"), load_tree(earlier.folder / "statistics")
    memory = packing.packed(model.state.memory, records, model.state.model)
    return memory, packing.packed(statistics and vars(statistics), records)


def _load_statistics(folder: Path, records: Sequence[Record]) -> Sums | None:
    saved = load_tree(folder / "statistics")
    return Sums(**packing.unpacked(saved, records)) if saved else None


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
        model: The model without the method's memory and without its archive.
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
                struck={class_id: tuple(own) for class_id, own in header["names"].get("struck", ())},
                next_class_id=header["names"]["next_id"]["class"],
                next_concept_id=header["names"]["next_id"]["concept"],
            )
            assessment = header["assessment"]
            detector = familiarity.load(folder)
            calibration = Calibration(
                tally=Tally(**assessment["tally"]),
                scale=float(assessment["scale"]),
                images=int(assessment["images"]),
                familiarity=detector,
                is_trusted=detector is not None,
            )
        model = dataclasses.replace(model, catalog=catalog, calibration=calibration)
        return cls(model, folder / "checkpoint", folder, header, shared)

    @classmethod
    def of_experience(cls, checkpoint: Path, scores: Path, lessons: int) -> "SavedModel":
        """Opens a benchmark's checkpoint, with the calibration among its scores if it has any."""
        model = checkpoints.load(checkpoint, lessons=lessons)
        with storage.damage_errors(scores):
            detector = familiarity.load(scores) if (scores / "familiarity").is_dir() else None
            calibration = Calibration(familiarity=detector, probe=load_probe(scores))
        return cls(dataclasses.replace(model, calibration=calibration), checkpoint, scores, None, SharedFiles(scores))

    @property
    def has_corrections(self) -> bool:
        """Whether its format keeps corrections. A benchmark's model has none to keep."""
        return self._header is None or self._header["format_version"] >= 3

    @functools.cached_property
    def archive(self) -> Archive:
        """What the model keeps of its images."""
        with storage.damage_errors(self._beside):
            if self._header is None:
                has_statistics = (self._beside / "statistics").is_dir()
                return Archive(statistics=_load_statistics(self._beside, ()) if has_statistics else None)
            records = load_records(self._beside / "records", self._shared) if self._header["records"] else ()
            self.model.catalog.labels(record.class_id for record in records)  # Each must be of a known class.
            dropped = json.loads(self._shared.get(self._header["dropped"])) if "dropped" in self._header else ()
            return Archive(
                records=records,
                keeps_records=self._header["keeps_records"],
                is_complete=self._header["is_all_recorded"],
                statistics=_load_statistics(self._beside, records),
                dropped=tuple(Dropped(*it) for it in dropped),
            )

    def whole(self) -> Model:
        """Reads all of the model, as learning and editing need it."""
        memory = checkpoints.load_memory(self._checkpoint)
        with storage.damage_errors(self._checkpoint):
            memory = packing.unpacked(memory, self.archive.records, self.model.state.model)
        state = dataclasses.replace(self.model.state, memory=memory)
        return dataclasses.replace(self.model, state=state, archive=self.archive)
