"""One version of a model, as a folder that is never changed.

revision.json   format version, former class names, the held-out outcome, whether there are records
checks.json     a checksum of each other JSON file
checkpoint/     the method's state, with the config, classes and concepts
familiarity/    what tells an unfamiliar image
statistics/     the sums that the next revision's familiarity starts from
records/        each learned image's digest, path, class, group and pooled features
"""

import copy
import dataclasses
import functools
import zlib
from pathlib import Path
from typing import Any

from mucil_jax.benchmark.scoring import saved_probe
from mucil_jax.benchmark.workdir import Workdir
from mucil_jax.errors import MucilError
from mucil_jax.learner.scores import Tally
from mucil_jax.learner.syllabus import Syllabus
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.model import checkpoints, familiarity
from mucil_jax.model import records as record_files
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.records import Record
from mucil_jax.nn.outputs import Head
from mucil_jax.runtime import storage

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What held-out images showed. Class logits times `scale` are calibrated, on the evidence of `images` of them."""

    tally: Tally
    scale: float = 1.0
    images: int = 0


@dataclasses.dataclass(frozen=True)
class Contents:
    """All that a revision holds.

    Attributes:
        checkpoint: With its memory.
        syllabus: Its classes and concepts.
        records: Empty if it keeps none.
        keeps_records: Whether it records the images to come.
        is_all_recorded: Whether `records` covers every image that it has learned.
        lessons: How many times the method has learned.
        assessment: From held-out images.
        familiarity: None if there were too few of those.
        statistics: For `familiarity`; None if they do not cover every image.
    """

    checkpoint: Checkpoint
    syllabus: Syllabus
    records: list[Record]
    keeps_records: bool
    is_all_recorded: bool
    lessons: int
    assessment: Assessment
    familiarity: Familiarity | None
    statistics: Sums | None


def save(folder: Path, contents: Contents) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "names": contents.syllabus.beyond_checkpoint(),
        "keeps_records": contents.keeps_records,
        "is_all_recorded": contents.is_all_recorded,
        "records": len(contents.records),
        "lessons": contents.lessons,
        "assessment": dataclasses.asdict(contents.assessment),
    }
    with storage.staged(folder) as staging:
        storage.write_json(staging / "revision.json", header)
        checkpoints.save(staging / "checkpoint", contents.checkpoint)
        familiarity.save(staging, contents.familiarity, contents.statistics)
        if contents.records:
            record_files.save(staging / "records", contents.records)
        storage.write_json(staging / "checks.json", _checksums(staging))


def _checksums(folder: Path) -> dict[str, int]:
    """Of the JSON files, whatever their line endings. The arrays have their own."""
    files = sorted(path for path in folder.rglob("[!.]*.json") if path.name != "checks.json")
    return {it.relative_to(folder).as_posix(): zlib.crc32(it.read_bytes().replace(b"\r", b"")) for it in files}


class Revision:
    """A saved revision. What predicting needs is read at once, and the rest when it is asked for.

    Revision 0 is the newest checkpoint of a benchmark's workdir.
    """

    def __init__(self, number: int, folder: Path) -> None:
        self.number, self._folder = number, folder
        self.probe: Head | None = None
        with storage.damage_errors(folder):
            self._header = self._own_header() if number else self._workdir_header()
            self.checkpoint = checkpoints.load(self._checkpoint_folder)
            self.syllabus = Syllabus.of(self.checkpoint, self._header["names"])
            saved = self._header["assessment"]
            self.assessment = Assessment(Tally(**saved["tally"]), float(saved["scale"]), int(saved["images"]))
            self.recorded, self.is_all_recorded = int(self._header["records"]), self._header["is_all_recorded"]
            self.familiarity = familiarity.load(self._beside) if self._has_statistics else None

    def _own_header(self) -> dict[str, Any]:
        self._checkpoint_folder, self._beside, self._has_statistics = self._folder / "checkpoint", self._folder, True
        header, found = storage.read_versioned(self._folder / "revision.json", FORMAT_VERSION), _checksums(self._folder)
        for name, checksum in storage.read_json(self._folder / "checks.json").items():
            if found.get(name) != checksum:
                raise MucilError(f"{self._folder / name} is missing or damaged. Restore the model from a copy.")
        return header

    def _workdir_header(self) -> dict[str, Any]:
        workdir = Workdir(self._folder)
        last = workdir.finished() - 1
        self._checkpoint_folder, self._beside = workdir.checkpoint(last), workdir.scores(last)
        self._has_statistics, self.probe = (self._beside / "familiarity").is_dir(), saved_probe(self._beside)
        tally = Tally("this is a benchmark's model, whose scores are in results.json", [], {})
        return {
            "names": None,
            "keeps_records": True,
            "is_all_recorded": False,
            "records": 0,
            "lessons": last + 1,
            "assessment": dataclasses.asdict(Assessment(tally)),
        }

    @property
    def is_assessed(self) -> bool:
        """Whether enough held-out images back its answers. A benchmark's probabilities are its method's own."""
        return self.familiarity is not None or not self.number

    @functools.cached_property
    def records(self) -> list[Record]:
        with storage.damage_errors(self._folder):
            records = record_files.load(self._folder / "records") if self.recorded else []
            self.syllabus.labels(record.class_id for record in records)
        return records

    def contents(self) -> Contents:
        """A copy that a change may start from."""
        with storage.damage_errors(self._folder):
            return Contents(
                checkpoints.load(self._checkpoint_folder, with_memory=True),
                copy.deepcopy(self.syllabus),
                list(self.records),
                self._header["keeps_records"],
                self.is_all_recorded,
                self._header["lessons"],
                self.assessment,
                self.familiarity,
                familiarity.load_statistics(self._beside) if self._has_statistics else None,
            )
