"""The gradient loop's link to the outside: checkpoints within an experience, and scalars to log."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.runtime import hosts, storage
from mucil_jax.runtime.arrays import load_tree, save_tree
from mucil_jax.runtime.deferred import jax

PyTree = Any

SECONDS_FILE = "seconds.json"


class Monitor:
    """Saves and logs the training of one experience. Each run of the gradient loop in it is a stage.

    Args:
        title: Names the experience in progress bars.
        folder: For checkpoints of unfinished stages; None keeps none.
        steps: Gradient steps in earlier experiences, which is where the logged curves go on from.
        log: Takes a step and its scalars.
    """

    def __init__(
        self,
        title: str = "Training",
        folder: Path | None = None,
        steps: int = 0,
        log: Callable[[int, Mapping[str, float]], None] = lambda step, scalars: None,
    ) -> None:
        self.title = title
        self.steps = steps
        self._folder = folder
        self._log = log
        self._stage = 0
        self._started = time.monotonic() - self._saved_seconds()

    def seconds(self) -> float:
        """Returns the time spent on this experience, including that before the checkpoint it resumed from."""
        return time.monotonic() - self._started

    @hosts.leading
    def _saved_seconds(self) -> float:
        paths = [path / SECONDS_FILE for path in self._saved("*")]
        return storage.read_json(paths[-1]) if paths and paths[-1].is_file() else 0.0

    @hosts.leading
    def saved_step(self) -> int:
        """Returns the step of the newest checkpoint in the latest stage that has one, or 0."""
        saved = self._saved("*")
        return _step_of(saved[-1]) if saved else 0

    def restore(self, like: PyTree) -> tuple[int, PyTree]:
        """Returns the steps done in this stage and its newest checkpoint; or 0 and `like` itself."""
        step, leaves = self._newest()
        return step, jax.tree.unflatten(jax.tree.structure(like), leaves) if step else like

    @hosts.leading
    def _newest(self) -> tuple[int, PyTree]:
        saved = self._saved(f"{self._stage:03d}")
        return (_step_of(saved[-1]), load_tree(saved[-1])) if saved else (0, None)

    @hosts.leading
    def save(self, step: int, tree: PyTree) -> None:
        """Saves a checkpoint of this stage, and deletes its older ones."""
        older = self._saved(f"{self._stage:03d}")
        if self._folder is not None and step not in map(_step_of, older):
            with storage.staged(self._folder / f"stage_{self._stage:03d}_step_{step:010d}") as staging:
                save_tree(staging, jax.tree.leaves(tree), is_plain=True)
                storage.write_json(staging / SECONDS_FILE, self.seconds())
            for path in older:
                storage.discard(path, [SECONDS_FILE])

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        self._log(self.steps + step, scalars)

    def end_stage(self, steps: int) -> None:
        """Starts the next stage, after `steps` steps in this one."""
        self._stage += 1
        self.steps += steps

    def _saved(self, stage: str) -> list[Path]:
        """Lists the checkpoints of the stages that match a glob pattern, the newest last."""
        return sorted(self._folder.glob(f"stage_{stage}_step_{'[0-9]' * 10}")) if self._folder else []


def _step_of(path: Path) -> int:
    return int(path.name.rpartition("_")[2])
