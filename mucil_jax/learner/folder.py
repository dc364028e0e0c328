"""A model's folder: `model.json` names the current revision, and `revisions/` holds it and the one before.

A change writes a whole new revision, and then replaces `model.json` by one rename. Until then the old model stands.
"""

import contextlib
import datetime
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.benchmark.workdir import Workdir
from mucil_jax.errors import MucilError
from mucil_jax.files import folders
from mucil_jax.learner import revision as revisions
from mucil_jax.learner.revision import Contents, Revision
from mucil_jax.runtime import storage

FORMAT_VERSION = 1


class ModelFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.user_path(path).absolute()
        self._file, self._revisions = self.path / "model.json", self.path / "revisions"
        self._open: tuple[object, Revision] | None = None

    def _header(self) -> dict[str, Any]:
        """`current` and `previous` are revision numbers or None. `history` has every change, undone ones too."""
        if self._file.is_file() or self._revisions.exists():
            header = storage.read_versioned(self._file, FORMAT_VERSION)
            with storage.damage_errors(self._file):
                numbers = [header["current"], header["previous"], *(entry["revision"] for entry in header["history"])]
                if any(number is not None and type(number) is not int for number in numbers):
                    raise ValueError("a revision is not a number")
            return header
        header = {"format_version": FORMAT_VERSION, "current": None, "previous": None, "history": []}
        if (self.path / "run.json").exists():
            workdir = Workdir(self.path)
            workdir.record()
            if not workdir.finished():
                raise MucilError(f"The run in {self.path} has not finished an experience yet. Train it first.")
            return header | {"current": 0}
        if self.path.exists() and (not self.path.is_dir() or folders.entries(self.path)):
            raise MucilError(
                f"{self.path} is not a model: it has no model.json. Name a model's folder, or a new or empty one. "
                "In a command, the model comes before the images."
            )
        return header

    def history(self) -> list[dict[str, Any]]:
        return self._header()["history"]

    def current(self) -> Revision | None:
        """As it is on disk now. It is read again only if it has changed."""
        header = self._header()
        if (number := header["current"]) is None:
            return None
        key = header if number else Workdir(self.path).finished()
        if self._open is None or self._open[0] != key:
            self._open = key, Revision(number, self._folder(number) if number else self.path)
        return self._open[1]

    def required(self) -> Revision:
        if (revision := self.current()) is None:
            raise MucilError(f"There is no model in {self.path}. Check the path, or make one with mucil learn.")
        return revision

    def _folder(self, number: int) -> Path:
        return self._revisions / f"{number:04d}"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Every change happens inside this."""
        self._header()
        is_new = not self.path.exists()
        with storage.locked(self.path, "command", "use another model"):
            self._tidy()
            try:
                yield
            finally:
                self._tidy()
                if is_new and self._header()["current"] is None:
                    for path in (self._revisions, self._file, self.path / ".lock"):
                        with contextlib.suppress(OSError):
                            storage.remove(path)
                    with contextlib.suppress(OSError):
                        self.path.rmdir()

    def commit(self, contents: Contents, summary: Sequence[str]) -> None:
        header = self._header()
        number = 1 + max((entry["revision"] for entry in header["history"]), default=0)
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        entry = {"revision": number, "time": now, "summary": list(summary), "undone": False}
        with self._write_errors():
            if not self._file.exists():  # So that revisions without this file can only mean damage.
                storage.write_json(self._file, header)
            revisions.save(self._folder(number), contents)
            changed = {"current": number, "previous": header["current"], "history": [*header["history"], entry]}
            storage.write_json(self._file, header | changed)

    def undo(self) -> int:
        """Goes back to the revision before, and returns the number of the one that it left."""
        header = self._header()
        if (previous := header["previous"]) is None:
            raise MucilError(f"There is nothing to undo in {self.path}: it keeps only the revision before a change.")
        Revision(previous, self._folder(previous) if previous else self.path).contents()  # It must be whole.
        history = [it | {"undone": True} if it["revision"] == header["current"] else it for it in header["history"]]
        with self._write_errors():
            storage.write_json(self._file, header | {"current": previous, "previous": None, "history": history})
        return header["current"]

    @contextlib.contextmanager
    def _write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MucilError(
                f"Cannot write to {self.path}: {error.strerror or error}. The model is as it was. Make room for it."
            ) from error

    def _tidy(self) -> None:
        """Deletes the revisions that are no longer needed, and what a kill left half written."""
        header = self._header()
        kept = {self._folder(header[key]) for key in ("current", "previous") if header[key]}
        if all(
            folder.is_dir() for folder in kept
        ):  # Otherwise it is damaged, and another revision may be all there is.
            for folder in set(self._revisions.glob("[0-9]*")) - kept:
                storage.discard(folder)
        for folder in (self.path, self._revisions):
            storage.remove_staging(folder)
