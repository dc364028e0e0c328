"""A run's folder: where things are in it, and whether it belongs to this run."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten, nest
from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.model import checkpoints
from mucil_jax.runtime import hosts, storage

FORMAT_VERSION = 1

# These sections only say where inputs are and which to take, and the inputs are compared by content.
_INPUT_SECTIONS = ("data.", "image_encoder.", "text_encoder.")
_OUTPUTS = ("checkpoints", "scores", "results.json", "report.html", "predictions.jsonl")
_PATH_KEYS = ("data.path", "data.concepts", "data.texts", "image_encoder.name", "text_encoder.name")


def defining_settings(config: Config) -> dict[str, Any]:
    return {k: v for k, v in flatten(config).items() if not k.startswith(_INPUT_SECTIONS) and k not in OPERATIONAL_KEYS}


def with_absolute_paths(config: Config) -> dict[str, Any]:
    """So that `--mode=eval` finds the inputs from any working directory."""
    flat = flatten(config)
    paths = {key: storage.user_path(flat[key]) for key in _PATH_KEYS if flat[key]}
    return nest(flat | {key: str(path.absolute()) for key, path in paths.items() if path.exists()})


class Workdir:
    """Only the leading host touches the folder, so the others need not see it."""

    def __init__(self, path: str | Path) -> None:
        self.path = storage.user_path(path)
        self._record = self.path / "run.json"
        self._checkpoints = self.path / "checkpoints"

    def checkpoint(self, experience: int) -> Path:
        return self._checkpoints / f"experience_{experience:02d}"

    def partial(self, experience: int) -> Path:
        """Checkpoints from within that experience, while it is unfinished."""
        return self._checkpoints / f"partial_{experience:02d}"

    def scores(self, experience: int) -> Path:
        return self.path / "scores" / f"experience_{experience:02d}"

    @hosts.leading
    def finished(self) -> int:
        """The number of experiences with a checkpoint."""
        count = len(list(self._checkpoints.glob("experience_*")))
        if gap := next((self.checkpoint(i) for i in range(count) if not self.checkpoint(i).is_dir()), None):
            raise MucilError(f"{gap} is missing. Restore it, or start again in a new --workdir.")
        return count

    @hosts.leading
    def load(self, experience: int, with_memory: bool = False) -> checkpoints.Checkpoint:
        return checkpoints.load(self.checkpoint(experience), with_memory)

    @hosts.leading
    def save(self, experience: int, checkpoint: checkpoints.Checkpoint) -> None:
        checkpoints.save(self.checkpoint(experience), checkpoint)
        self.tidy()

    def record(self) -> dict[str, Any]:
        if not self._record.is_file():
            raise MucilError(f"There is no run in {self.path}. Set --workdir to the folder of a training run.")
        return storage.read_versioned(self._record, FORMAT_VERSION)

    @hosts.leading
    def saved_values(self) -> dict[str, Any]:
        """The run's config by flat key, with the encoders pinned to the revisions that it used."""
        record = self.record()
        pinned = {f"{role}_encoder.revision": encoder["revision"] for role, encoder in record["encoders"].items()}
        checkpoints.saved_config(record["config"], self.path)
        return flatten(record["config"]) | pinned

    @hosts.leading
    def check_settings(self, config: Config) -> None:
        """Refuses a folder that holds something else. This needs no inputs, so it can come first."""
        if self._record.is_file():
            saved = self.record()["config"]
            was = {"method": saved["method"]}
            if saved["method"] == config.method:
                was = defining_settings(checkpoints.saved_config(saved, self.path))
            now = defining_settings(config)
            self._refuse(
                [f"{key} was {was[key]!r} and is now {now.get(key)!r}" for key in was if was[key] != now.get(key)]
            )
        elif self.path.exists() and not self.path.is_dir():
            raise MucilError(f"The workdir {self.path} is a file. Set --workdir to a folder.")
        elif taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
            raise MucilError(
                f"{self.path} holds a {taken[0]} that is not from a run of ours. Choose another --workdir."
            )

    @hosts.leading
    def claim(self, config: Config, content: Mapping[str, str], encoders: Mapping[str, Any]) -> None:
        """Records this run in the folder, after checking that one already there had the same settings and inputs."""
        self.check_settings(config)
        record: dict[str, Any] = self.record() if self._record.is_file() else {"content": {}, "resumed_from": None}
        self._refuse([f"the {name} changed" for name, digest in record["content"].items() if content[name] != digest])
        fresh = {"format_version": FORMAT_VERSION, "config": with_absolute_paths(config), "encoders": encoders}
        storage.write_json(self._record, record | fresh | {"content": content})

    @hosts.leading
    def check_model(self, config: Config, content: Mapping[str, str]) -> None:
        """For scoring, which records nothing, and may use other test images than the run did."""
        self.check_settings(config)
        saved = self.record()["content"]
        self._refuse(
            [f"the {name} changed" for name in saved if name != "test images" and content[name] != saved[name]]
        )

    @hosts.leading
    def note_resume(self, experience: int, step: int) -> None:
        storage.write_json(self._record, self.record() | {"resumed_from": {"experience": experience, "step": step}})

    @hosts.leading
    def tidy(self) -> None:
        """Deletes what the newest checkpoint has made needless, and what a kill left half written."""
        finished = self.finished()
        for experience in range(finished):
            storage.discard(self.partial(experience))
            if experience < finished - 1:
                checkpoints.drop_memory(self.checkpoint(experience))
        for folder in (self.path, self._checkpoints, self.partial(finished), self.path / "scores"):
            storage.remove_staging(folder)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            hosts.leading(stack.enter_context)(storage.locked(self.path, "run", "choose another --workdir"))
            yield

    @contextlib.contextmanager
    def disk_errors(self) -> Iterator[None]:
        """Turns a full disk or quota into a message that names the setting."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise MucilError(
                f"Cannot write to {self.path}: {os.strerror(error.errno or 0)}. The last checkpoint is intact. "
                "Make room there, or move the folder to another disk and set --workdir to it."
            ) from error

    def _refuse(self, differences: list[str]) -> None:
        # A run that stopped before its first checkpoint has nothing to lose.
        has_work = any(self._checkpoints.glob("[ep]*/[!.]*")) or any((self.path / it).exists() for it in _OUTPUTS[1:])
        if differences and has_work:
            raise MucilError(
                f"{self.path} holds a different run: {'; '.join(differences)}. "
                "Put that back to go on with it, or choose another --workdir."
            )
