"""A model's folder: `model.json` names the current revision, and `revisions/` holds it and those around it.

A change writes a whole new revision, and then replaces `model.json` by one rename. Until then the old model stands.
Undoing and redoing only replace that file. What revisions have in common is kept once, in `shared/`.
A revision that is still unnamed is in `NNNN-unnamed/`, so that finishing it is one rename of `model.json` too.
Nothing is deleted before a change has been accepted, and then only revisions that are known to be this model's.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from mucil_jax.errors import Call, Fix, InputError, MucilError, NotFoundError, ResourceError, listing
from mucil_jax.files import folders
from mucil_jax.methods.votes import motifs
from mucil_jax.methods.votes.unnamed import is_unnamed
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
# It is empty, unless a reader has been shown that revision's motifs meanwhile.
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
        self._last_history: tuple[bytes, History] | None = None
        self._writer: int | None = None

    def _history(self) -> History:
        """Reads `model.json`. While its bytes are the same, so is the object."""
        if self._file.is_file() or self._revisions.exists():
            return self._saved_history()
        if self._run.record_file.exists():
            self._run.require_finished()
            return History(current=0)
        if self.path.exists() and (not self.path.is_dir() or folders.entries(self.path)):
            raise InputError(
                f"{self.path} is not a model: it has no model.json. Name a model's folder, or a new or empty one. "
                "The model comes before the images."
            )
        return History()

    def _saved_history(self) -> History:
        contents = self._contents()
        if (last := self._last_history) and last[0] == contents:
            return last[1]
        saved = storage.read_versioned(self._file, FORMAT_VERSION)
        with storage.damage_errors(self._file):
            history = History.from_json(saved)
        if contents and contents == self._contents():  # Otherwise a writer came in between.
            self._last_history = contents, history
        return history

    def _contents(self) -> bytes | None:
        with contextlib.suppress(OSError):  # Parsing it names the cause.
            return self._file.read_bytes()
        return None

    def timeline(self) -> History:
        """Returns all that `model.json` says."""
        return self._history()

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
            opened = self._opened = (key, self._open(number, history))
        return opened[1]

    def with_archive(self, saved: SavedModel) -> Model:
        """Returns the current revision's model with its archive, as a change starts from it. It reads no record."""
        archive = saved.archive
        if not saved.has_corrections:
            happened = [event for change in self.history() if not change.undone for event in change.events]
            archive = migration.with_corrections(archive, saved.model.catalog, happened)
        return dataclasses.replace(saved.model, archive=archive)

    def whole(self, saved: SavedModel) -> Model:
        """Reads all of the current revision's model, for a change that gives no undone motif's id to another."""
        model = saved.whole()
        return dataclasses.replace(model, state=motifs.with_ids_from(model.state, self._history().next_motif))

    def with_unused_ids(self, model: Model) -> Model:
        """Returns a first lesson's model, whose motifs have no id that was shown in a first lesson that failed."""
        return dataclasses.replace(model, state=motifs.numbered_from(model.state, self._history().next_motif))

    def read(self, use: Callable[[Revision], T], shows_motifs: bool = False) -> T:
        """Calls `use` with the current revision.

        A writer may delete that revision meanwhile, which looks like damage. Then it is called again with the new one.
        If `use` `shows_motifs`, their ids are never given to others, even if their lesson is then taken back.
        """
        while True:
            before = self._history()
            try:
                revision = self.current()
                if revision is None:
                    fix = Fix("Check the path, or make one with ", Call("learn"), ".")
                    raise NotFoundError(f"There is no model in {self.path}.", fix)
                if shows_motifs and revision.number in before.unfinished:
                    marker = self._folder(revision.number, before) / _UNCOMMITTED
                    with contextlib.suppress(OSError), marker.open("r+b") as stream:
                        stream.write(b"shown")
                    if self._history() != before:
                        continue
                return use(revision)
            except MucilError:
                if self._history() == before:
                    raise

    def _open(self, number: int, history: History) -> Revision:
        if not number:
            return Revision(number, self._run.newest())
        return Revision(number, SavedModel.of_revision(self._folder(number, history), SharedFiles(self._shared)))

    def _folders(self, number: int) -> tuple[Path, Path]:
        """Returns where a revision is once it is finished, and where until then."""
        return self._revisions / f"{number:04d}", self._revisions / f"{number:04d}-unnamed"

    def _folder(self, number: int, history: History) -> Path:
        return self._folders(number)[number in history.unfinished]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Locks other writers out. Whatever changes the folder must be called inside it. It may be nested."""
        if self._writer == threading.get_ident():
            yield
            return
        self._history()
        with storage.locked(self.path, "command", "use another model", is_private=True):
            self._writer = threading.get_ident()
            try:
                yield
            finally:
                self._writer = None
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
            rollback.callback(self._discard_if_uncommitted, number)
            if any(
                isinstance(it, events.ImageForgotten | events.ClicksForgotten | events.ClassRemoved) for it in happened
            ):
                history = history.without_paths()
            if earlier:  # An earlier release noted no score.
                history = history.scored(earlier.model.calibration.tally.accuracy)
            self._save(model, history.after_change(number, happened, is_finished=not is_unnamed(model.state)), earlier)
            rollback.pop_all()

    def finish(self, model: Model, happened: Sequence[events.Event]) -> None:
        """Saves a model in place of the current revision, which is unnamed. If that fails, nothing has changed."""
        history = self._history()
        current = self.current()
        assert current
        assert history.current in history.unfinished
        with self._write_errors():
            self._discard_if_uncommitted(history.current)
            self._save(model, history.after_finishing(happened), current.saved)

    def _save(self, model: Model, history: History, earlier: SavedModel | None) -> None:
        """Writes the current revision of a new history, and then that history."""
        assert history.current is not None
        with storage.staged(self._folder(history.current, history)) as staging:
            saving.save_revision(staging, model, SharedFiles(self._shared), earlier)
            (staging / _UNCOMMITTED).touch()
        history = dataclasses.replace(history, next_motif=max(history.next_motif, motifs.next_id_in(model.state)))
        storage.write_json(self._file, history.scored(model.calibration.tally.accuracy).to_json())

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Takes back a revision that the block has saved, if it raises later. Readers see that revision meanwhile."""
        history = self._history()
        contents = self._file.read_bytes() if self._file.exists() else None
        try:
            yield
        except BaseException:
            now = self._history()
            if now != history:
                with storage.staged(self._file) as staging:
                    staging.write_bytes(contents or json.dumps(history.to_json()).encode())
            if now.current and (now != history or now.current in now.unfinished):
                marker = self._folder(now.current, now) / _UNCOMMITTED
                was_shown = marker.is_file() and marker.stat().st_size > 0
                if was_shown:
                    storage.write_json(self._file, dataclasses.replace(history, next_motif=now.next_motif).to_json())
                self._discard_if_uncommitted(now.current)
                self._tidy(history)
                if not (contents or was_shown):
                    self._unmake()
            raise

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
        # Damage to a shard that both revisions have is no reason to stay at this one.
        self._open(history.current, history).saved.require_sound(self._files_in_use())
        with self._write_errors():
            storage.write_json(self._file, history.to_json())

    def _files_in_use(self) -> set[str]:
        """Names the current revision's shared files; or none, if it is damaged."""
        history = self._history()
        with contextlib.suppress(MucilError):
            return set(saving.shared_names(self._folder(history.current or 0, history)))
        return set()

    def other_revisions(self) -> Iterator[SavedModel]:
        """Opens the revisions that are kept for undoing and redoing, as far as their records can be read."""
        history = self._history()
        in_use = self._files_in_use()
        for number in history.kept[1:]:
            with contextlib.suppress(MucilError):
                saved = self._open(number, history).saved
                saved.require_records(in_use)
                yield saved

    def purge(self) -> None:
        """Deletes every revision but the current one, and the paths in the history. Raises if one has to stay."""
        history = dataclasses.replace(self._history().without_paths(), undo=(), redo=())
        storage.write_json(self._file, history.to_json())
        self._discard_if_uncommitted(1 + max(history.made, default=0))
        self._tidy(history)
        if left := [str(it) for it in self._revision_folders() if it != self._folder(history.current or 0, history)]:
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
            if not (taken := list(filter(os.path.lexists, self._folders(number)))):
                break
            log.warning("Leaving %s alone: model.json does not list it.", taken[0])
        return number

    def _unused_folders(self, number: int, history: History) -> list[Path]:
        return [it for it in self._folders(number) if number not in history.kept or it != self._folder(number, history)]

    def _discard_if_uncommitted(self, number: int) -> None:
        for folder in self._unused_folders(number, self._history()):
            if (folder / _UNCOMMITTED).is_file():
                self._discard(folder)

    def _discard(self, folder: Path) -> None:
        if (folder / saving.HEADER).is_file():
            storage.discard(folder, [*saving.REVISION_FILES, _UNCOMMITTED])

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
            (self._folder(number, history) / _UNCOMMITTED).unlink(missing_ok=True)
        storage.remove_staging(self.path)
        storage.remove_staging(self._revisions)
        if history.current and not self._folder(history.current, history).is_dir():
            return  # Another may be all that is left.
        for number in history.made:
            for folder in self._unused_folders(number, history):
                self._discard(folder)
        # A revision that is missing or damaged may be restored, so its shared files must stay.
        needed = {*self._revision_folders(), *(self._folder(number, history) for number in history.kept if number)}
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
