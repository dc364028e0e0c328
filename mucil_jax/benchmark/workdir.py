"""A run's folder while the run works in it: whether it belongs to this run, and saving checkpoints there."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.benchmark import plugins
from mucil_jax.benchmark.inputs import PHOTO_LABELS
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.config.schema import Config
from mucil_jax.encoders.image_settings import settings_of
from mucil_jax.encoders.pair import Versions
from mucil_jax.errors import Argument, ConfigError, Fix, InputError, Message, ResourceError
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.model import checkpoints, migration
from mucil_jax.model.model import Model
from mucil_jax.model.run_folder import RunFolder
from mucil_jax.model.settings import saved_config, with_absolute_paths
from mucil_jax.runtime import hosts, storage
from mucil_jax.runtime.progress import log
from mucil_jax.training import monitor

# Adapters aside, these sections only say where inputs are and which to take, and the inputs are compared by content.
_INPUT_SECTIONS = ("data.", "image_encoder.", "text_encoder.")
_RESULTS = ("scores", "results.json", "report.html", "predictions.jsonl")
_WORKDIR = Argument("workdir")


def defining_settings(config: Config) -> dict[str, Any]:
    """Returns the settings that must stay the same for a run to go on."""
    return {
        key: value
        for key, value in flatten(config).items()
        if key.startswith("image_encoder.adapt") or not (key.startswith(_INPUT_SECTIONS) or key in OPERATIONAL_KEYS)
    }


class Workdir(RunFolder):
    """The folder of a run. Only the leading host touches it, so the others need not see it."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(storage.user_path(path))

    @hosts.leading
    def finished(self) -> int:
        """Counts the experiences that have a checkpoint."""
        return self.count_finished()

    @hosts.leading
    def load(self, experience: int, with_memory: bool = False) -> Model:
        return checkpoints.load(self.checkpoint(experience), with_memory, lessons=experience + 1)

    @hosts.leading
    def save(self, experience: int, model: Model) -> None:
        checkpoints.save(self.checkpoint(experience), model)
        self.tidy()

    @hosts.leading
    def saved_values(self) -> dict[str, Any]:
        """Returns the config of a run with a checkpoint by flat key, with its encoders pinned to their revisions."""
        self.require_finished()
        record = self.record()
        saved_config(record["config"], self.path)  # Its method must be registered.
        pinned = {f"{role}_encoder.revision": encoder["revision"] for role, encoder in record["encoders"].items()}
        return flatten(record["config"]) | pinned

    @hosts.leading
    def kept_settings(self, config: Config) -> dict[str, Any]:
        """Returns the values that this run keeps in place of the config's, as it began before their keys existed."""
        kept = self.record()["kept_settings"] if self.record_file.is_file() and self._has_work() else {}
        wanted = flatten(config)
        changed = {key: value for key, value in kept.items() if wanted.get(key, value) != value}
        for key, value in changed.items():
            log.warning(
                "%s began before %s existed, and keeps it at %s. Start anew to change it.", self.path, key, value
            )
        return changed

    @hosts.leading
    def image_settings(self, config: Config) -> ImageSettings | None:
        """Returns how the run's images have been read, if it has a checkpoint. It refuses a config that differs."""
        finished = self.count_finished() if self.record_file.is_file() else 0
        if not finished:
            return None
        checkpoint = self.checkpoint(finished - 1)
        with storage.damage_errors(checkpoint):
            saved = settings_of(saved_config(checkpoints.read_header(checkpoint)["config"], checkpoint))
        values = zip(saved._fields, saved, settings_of(config), strict=True)
        self._refuse(
            [f"image_encoder.{key} was {was:g} and is now {now:g}" for key, was, now in values if now not in (0, was)]
        )
        return saved

    @hosts.leading
    def check_settings(self, config: Config) -> None:
        """Refuses a folder that holds something else. This needs no inputs, so it can come first."""
        if self.record_file.is_file():
            saved = self.record()["config"]
            was = {"method": saved["method"]}
            if saved["method"] == config.method:
                was = defining_settings(saved_config(saved, self.path))
            now = defining_settings(config)
            changed = [key for key in was if was[key] != now.get(key)]
            self._refuse([f"{key} was {was[key]!r} and is now {now.get(key)!r}" for key in changed])
        elif self.path.exists() and not self.path.is_dir():
            raise InputError(f"The workdir {self.path} is a file.", Fix("Set ", _WORKDIR, " to a folder."))
        elif taken := [name for name in ("checkpoints", "model.json", *_RESULTS) if os.path.lexists(self.path / name)]:
            raise InputError(
                f"{self.path} holds a {taken[0]} that is not from a run of ours.", Fix("Choose another ", _WORKDIR, ".")
            )

    @hosts.leading
    def check_inputs(self, config: Config, content: Mapping[str, str]) -> None:
        """Refuses a folder whose run had other settings, or other digests for any of the inputs in `content`."""
        self.check_settings(config)
        saved = self.record()["content"] if self.record_file.is_file() else {}
        changed = [name for name in saved if content.get(name, saved[name]) != saved[name]]
        if saved and (PHOTO_LABELS in saved) != (PHOTO_LABELS in content):
            changed.append(PHOTO_LABELS)
        self._refuse([f"the {name} changed" for name in changed])

    @hosts.leading
    def check_code(self, config: Config, is_training: bool) -> None:
        """Refuses to train on with a plug-in method that has been edited, and warns of other edits that may matter.

        It comes after `check_inputs`, which judges a data set and an encoder by what they give.
        """
        if not self.record_file.is_file() or not self._has_work():
            return
        saved = self.record()["code"]
        plugins.warn_if_unknown(config, saved, self.path)
        for part in plugins.edited_parts(config, saved):
            if part == "method" and is_training:
                difference = f"the code of the method {config.method!r} changed"
                if part in saved:
                    difference += f" (if no result does, set code_version = {saved[part]!r} in its class)"
                self._refuse([difference])
            elif part == "method":
                log.warning(
                    "The code of %r has changed since it learned the checkpoints in %s.", config.method, self.path
                )
            elif part.endswith("encoder"):
                log.warning(
                    "The %s's code has changed and its fingerprint has not, so this run and the cached tokens are "
                    "taken to hold. If its output has changed, give it a new fingerprint.",
                    part,
                )

    @hosts.leading
    def claim(self, config: Config, content: Mapping[str, str], encoders: Versions) -> None:
        """Records this run in the folder, once it has passed every check."""
        is_resumed = self.record_file.is_file() and self._has_work()
        earlier = self.record() if self.record_file.is_file() else {"resumed_from": None, "name": None}
        record = {
            "format_version": migration.RUN_FORMAT,
            "config": with_absolute_paths(config),
            "kept_settings": earlier["kept_settings"] if is_resumed else {},
            "encoders": encoders,
            "content": content,
            "code": plugins.code_versions(config),
        }
        storage.write_json(self.record_file, earlier | record)
        self.tidy()

    @hosts.leading
    def claim_adapters(self, fingerprint: str) -> None:
        """Records the first experience's adapters, and drops any unfinished training that had others."""
        if self.record().get("adapters") != fingerprint and any(self.partial(0).glob("stage_*")):
            log.warning("The adapters may differ from those that experience 1 began with, so it starts again.")
            storage.discard(self.partial(0), [monitor.SECONDS_FILE])
        storage.write_json(self.record_file, self.record() | {"adapters": fingerprint})

    @hosts.leading
    def set_name(self, name: str) -> None:
        """Records what reports call this run."""
        for file in (self.record_file, self.path / "results.json"):
            if file.is_file() and (saved := storage.read_json(file)).get("name") != name:
                storage.write_json(file, saved | {"name": name})

    @hosts.leading
    def note_resume(self, experience: int, step: int) -> None:
        storage.write_json(self.record_file, self.record() | {"resumed_from": {"experience": experience, "step": step}})

    @hosts.leading
    def tidy(self) -> None:
        """Deletes what the newest checkpoint has made needless, and what a kill left half written."""
        finished = self.count_finished()
        for experience in range(finished):
            storage.discard(self.partial(experience), [monitor.SECONDS_FILE])
            if experience < finished - 1:
                checkpoints.drop_memory(self.checkpoint(experience))
        for folder in (self.path, self.checkpoints, self.partial(finished), *self.path.glob("scores/**/")):
            storage.remove_staging(folder)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out."""
        with contextlib.ExitStack() as stack:
            hosts.leading(stack.enter_context)(storage.locked(self.path, "run", Message("choose another ", _WORKDIR)))
            yield

    @contextlib.contextmanager
    def disk_errors(self) -> Iterator[None]:
        """Turns a full disk or quota into a message that names the setting."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ResourceError(
                f"Cannot write to {self.path}: {os.strerror(error.errno or 0)}. The last checkpoint is intact.",
                Fix("Make room there, or move the folder to another disk and set ", _WORKDIR, " to it."),
            ) from error

    def _has_work(self) -> bool:
        """Tells whether there is anything to lose. A run that stopped before its first checkpoint has nothing."""
        return any(self.checkpoints.glob("[ep]*/[!.]*")) or any((self.path / it).exists() for it in _RESULTS)

    def _refuse(self, differences: list[str]) -> None:
        if differences and self._has_work():
            raise ConfigError(
                f"{self.path} holds a different run: {'; '.join(differences)}.",
                Fix("Put that back to go on with it, or choose another ", _WORKDIR, "."),
            )
