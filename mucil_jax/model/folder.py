"""A model's folder: `model.json` names the current revision, and `revisions/` holds it and those around it.

A change writes a whole new revision, and then replaces `model.json` by one rename. Until then the old model stands.
Undoing and redoing only replace that file. What revisions have in common is kept once, in `shared/`.
Nothing is deleted before a change has been accepted, and then only revisions that are known to be this model's.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from mucil_jax.errors import Call, Fix, InputError, MucilError, NotFoundError, ResourceError, listing
from mucil_jax.files import folders
from mucil_jax.model import events, migration, saving
from mucil_jax.model.history import FORMAT_VERSION, UNDO_STEPS, Entry, History
from mucil_jax.model.model import Model
from mucil_jax.model.run_folder import RunFolder
from mucil_jax.model.saving import SavedModel
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.shared_files import SharedFiles

T = TypeVar("T")

# This file is in a new revision until `model.json` names it, and so marks one that a kill has left behind.
_UNCOMMITTED = ".uncommitted"


@dataclasses.dataclass(frozen=True)
class Revision:
    """One version of a model. Number 0 is the newest checkpoint of a benchmark's workdir."""

    number: int
    saved: SavedModel


class ModelFolder:
    """Reads and changes the model in a folder, which need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.user_path(path).absolute()
        self._file = self.path / "model.json"
        self._revisions = self.path / "revisions"
        self._shared = self.path / "shared"
        self._run = RunFolder(self.path)
        self._opened: tuple[object, Revision] | None = None

    def _history(self) -> History:
        """Reads `model.json`."""
        if self._file.is_file() or self._revisions.exists():
            saved = storage.read_versioned(self._file, FORMAT_VERSION)
            with storage.damage_errors(self._file):
                return History.from_json(saved)
        if self._run.record_file.exists():
            self._run.require_finished()
            return History(current=0)
        if self.path.exists() and (not self.path.is_dir() or folders.entries(self.path)):
            raise InputError(
                f"{self.path} is not a model: it has no model.json. Name a model's folder, or a new or empty one. "
                "The model comes before the images."
            )
        return History()

    def history(self) -> Sequence[Entry]:
        """Returns every change, undone ones too."""
        return self._history().changes

    def current(self) -> Revision | None:
        """Returns the model as it is on disk, if there is one. Use `read` unless other writers are locked out."""
        history = self._history()
        number = history.current
        if number is None:
            return None
        key = history if number else self._run.count_finished()
        opened = self._opened
        if opened is None or opened[0] != key:
            opened = self._opened = (key, self._open(number))
        return opened[1]

    def with_archive(self, saved: SavedModel) -> Model:
        """Returns the current revision's model with its archive, as a change starts from it. It reads no record."""
        archive = saved.archive
        if not saved.has_corrections:
            happened = [event for change in self.history() if not change.undone for event in change.events]
            archive = migration.with_corrections(archive, saved.model.catalog, happened)
        return dataclasses.replace(saved.model, archive=archive)

    def read(self, use: Callable[[Revision], T]) -> T:
        """Calls `use` with the current revision.

        A writer may delete that revision meanwhile, which looks like damage. Then it is called again with the new one.
        """
        while True:
            before = self._history()
            try:
                revision = self.current()
                if revision is None:
                    fix = Fix("Check the path, or make one with ", Call("learn"), ".")
                    raise NotFoundError(f"There is no model in {self.path}.", fix)
                return use(revision)
            except MucilError:
                if self._history() == before:
                    raise

    def _open(self, number: int) -> Revision:
        if not number:
            return Revision(number, self._run.newest())
        return Revision(number, SavedModel.of_revision(self._folder(number), SharedFiles(self._shared)))

    def _folder(self, number: int) -> Path:
        return self._revisions / f"{number:04d}"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Locks other writers out. Whatever changes the folder must be called inside it."""
        self._history()
        with storage.locked(self.path, "command", "use another model", is_private=True):
            yield
            self._tidy(self._history())  # Also when nothing changed, in case the last writer was killed before this.

    def commit(self, model: Model, happened: Sequence[events.Event]) -> None:
        """Saves a model that was made from the current revision as the next. If that fails, nothing has changed."""
        history = self._history()
        current = self.current()
        earlier = current.saved if current else None
        with self._write_errors(), contextlib.ExitStack() as rollback:
            self._tidy(history)
            number = self._next_number(history)
            if not self._file.exists():  # So that revisions without this file can only mean damage.
                storage.write_json(self._file, history.to_json())
                rollback.callback(self._unmake)
            rollback.callback(self._tidy, history)
            with storage.staged(self._folder(number)) as staging:
                saving.save_revision(staging, model, SharedFiles(self._shared), earlier)
                (staging / _UNCOMMITTED).touch()
            rollback.callback(self._discard_if_uncommitted, number)
            if any(
                isinstance(it, events.ImageForgotten | events.ClicksForgotten | events.ClassRemoved) for it in happened
            ):
                history = history.without_paths()
            storage.write_json(self._file, history.after_change(number, happened).to_json())
            rollback.pop_all()

    def undo(self) -> events.Undone:
        """Goes back one revision."""
        history = self._history()
        if not history.undo or history.current is None:
            raise NotFoundError(
                f"There is nothing to undo in {self.path}. A model keeps its last {UNDO_STEPS} changes, "
                "as far back as its first lesson or a purge."
            )
        self._move(history.after_undo())
        return events.Undone(revision=history.current, events=history.events_of(history.current))

    def redo(self) -> events.Redone:
        """Goes forward one revision."""
        history = self._history()
        if not history.redo:
            raise NotFoundError(f"There is nothing to redo in {self.path}: nothing was undone since its last change.")
        self._move(history.after_redo())
        return events.Redone(revision=history.redo[-1], events=history.events_of(history.redo[-1]))

    def _move(self, history: History) -> None:
        assert history.current is not None
        self._open(history.current).saved.require_sound()
        with self._write_errors():
            storage.write_json(self._file, history.to_json())

    def other_revisions(self) -> Iterator[SavedModel]:
        """Opens the revisions that are kept for undoing and redoing, as far as their records can be read."""
        for number in self._history().kept[1:]:
            with contextlib.suppress(MucilError):
                saved = self._open(number).saved
                list(saved.archive.records)
                yield saved

    def purge(self) -> None:
        """Deletes every revision but the current one, and the paths in the history. Raises if one has to stay."""
        history = dataclasses.replace(self._history().without_paths(), undo=(), redo=())
        storage.write_json(self._file, history.to_json())
        self._discard_if_uncommitted(1 + max(history.made, default=0))
        self._tidy(history)
        if left := [str(it) for it in self._revision_folders() if it != self._folder(history.current or 0)]:
            raise InputError(
                f"The purge is not complete: {listing(left)} may still hold dropped images, and is not only this "
                "model's to delete. Take what is yours from it, delete it, and purge again."
            )
        self._delete_unneeded(history)  # This time a shard that cannot be deleted is an error.
        if stuck := storage.staging_paths(self._revisions):
            raise ResourceError(f"Cannot delete {stuck[0]}.")

    def _revision_folders(self) -> list[Path]:
        """Lists the revisions on disk, whether or not `model.json` knows them."""
        return sorted(header.parent for header in self._revisions.glob(f"[!.]*/{saving.HEADER}"))

    def _next_number(self, history: History) -> int:
        """Returns a number that was never used, and whose folder is free."""
        first = 1 + max(history.made, default=0)
        for number in itertools.count(first):
            self._discard_if_uncommitted(number)
            if not os.path.lexists(self._folder(number)):
                break
            log.warning("Leaving %s alone: model.json does not list it.", self._folder(number))
        return number

    def _discard_if_uncommitted(self, number: int) -> None:
        if (self._folder(number) / _UNCOMMITTED).is_file() and number not in self._history().kept:
            self._discard(number)

    def _discard(self, number: int) -> None:
        if (self._folder(number) / saving.HEADER).is_file():
            storage.discard(self._folder(number), [*saving.REVISION_FILES, _UNCOMMITTED])

    def _unmake(self) -> None:
        """Takes back the `model.json` of a first revision that could not be saved."""
        if self._revisions.is_dir() and not any(self._revisions.iterdir()):
            self._revisions.rmdir()
        if not self._revisions.exists():
            self._file.unlink()

    def _tidy(self, history: History) -> None:
        with contextlib.suppress(OSError, MucilError):  # What cannot be deleted only takes room.
            self._delete_unneeded(history)

    def _delete_unneeded(self, history: History) -> None:
        """Deletes the revisions and shared files that are no longer needed, and what a kill left half written."""
        for number in history.kept:
            (self._folder(number) / _UNCOMMITTED).unlink(missing_ok=True)
        storage.remove_staging(self.path)
        storage.remove_staging(self._revisions)
        if history.current and not self._folder(history.current).is_dir():  # Another may be all that is left.
            return
        for number in set(history.made) - set(history.kept):
            self._discard(number)
        # A revision that is missing or damaged may be restored, so its shared files must stay.
        needed = {*self._revision_folders(), *(self._folder(number) for number in history.kept if number)}
        SharedFiles(self._shared).keep_only({name for folder in needed for name in saving.shared_names(folder)})

    @contextlib.contextmanager
    def _write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_refused = isinstance(error, PermissionError)
            fix = "Check its permissions, and close any program that has it open." if is_refused else "Make room."
            raise ResourceError(
                f"Cannot write to {self.path}: {error.strerror or error}. The model is as it was. {fix}"
            ) from error
