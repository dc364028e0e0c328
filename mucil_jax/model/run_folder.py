"""Where a benchmark's workdir keeps its models. A learner opens the newest of them as revision 0."""

import re
from pathlib import Path
from typing import Any

from mucil_jax.errors import Argument, DamagedError, Fix, NotFoundError
from mucil_jax.model import migration
from mucil_jax.model.saving import SavedModel
from mucil_jax.runtime import storage


class RunFolder:
    """The paths in a workdir, and what can be read from them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.checkpoints = path / "checkpoints"

    def checkpoint(self, experience: int) -> Path:
        return self.checkpoints / f"experience_{experience:02d}"

    def partial(self, experience: int) -> Path:
        """Returns the folder for checkpoints from within an experience, while it is unfinished."""
        return self.checkpoints / f"partial_{experience:02d}"

    def scores(self, experience: int) -> Path:
        return self.path / "scores" / f"experience_{experience:02d}"

    def record(self) -> dict[str, Any]:
        """Reads `run.json`: the run's config, its encoders, and digests of its inputs."""
        if not self.record_file.is_file():
            raise NotFoundError(
                f"There is no run in {self.path}.",
                Fix("Set ", Argument("workdir"), " to the folder of a training run."),
            )
        with storage.damage_errors(self.record_file):
            return migration.run_record(storage.read_versioned(self.record_file, migration.RUN_FORMAT))

    def count_finished(self) -> int:
        """Counts the experiences that have a checkpoint."""
        count = sum(bool(re.fullmatch(r"experience_\d+", it.name)) for it in self.checkpoints.glob("experience_*"))
        for path in map(self.checkpoint, range(count)):
            if not path.is_dir():
                raise DamagedError(
                    f"{path} is missing.", Fix("Restore it, or start again in a new ", Argument("workdir"), ".")
                )
        return count

    def require_finished(self) -> int:
        """Counts the experiences that have a checkpoint, and raises if none has."""
        self.record()
        count = self.count_finished()
        if not count:
            raise NotFoundError(f"The run in {self.path} has not finished an experience yet. Train it first.")
        return count

    def newest(self) -> SavedModel:
        """Opens the model of the last finished experience."""
        count = self.require_finished()
        return SavedModel.of_experience(self.checkpoint(count - 1), self.scores(count - 1), lessons=count)
