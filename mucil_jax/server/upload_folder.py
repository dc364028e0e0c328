"""The folder of uploaded photos. Each is kept once, as `ID-NAME`, and the store has the paths that it came under."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mucil_jax.errors import ResourceError
from mucil_jax.files.images import EncodedImage
from mucil_jax.files.sorted_names import safe_name
from mucil_jax.runtime import storage
from mucil_jax.server.photo_files import ID_LENGTH, PhotoFile, file_name, holds, relative, signature_of, taken_of
from mucil_jax.server.store import Store

_UPLOAD = re.compile(rf"([0-9a-f]{{{ID_LENGTH}}})-(.*)", re.DOTALL)


def shown_name(path: str) -> str:
    """Returns the name by which a person knows a photo: its file's, without the id that an upload's starts with."""
    name = file_name(path)
    return upload[2] if (upload := _UPLOAD.fullmatch(name)) else name


class UploadFolder:
    """The uploads. The folder is listed once, and again only when something else than this object has changed it."""

    def __init__(self, path: Path, store: Store) -> None:
        self._path = path
        self._store = store
        self._files: dict[str, PhotoFile] = {}
        self._listed_at: str | None = None
        self._writer = threading.Lock()
        self._is_writing = False

    def version(self) -> str:
        """Returns a text that differs after any upload or deletion."""
        with self._store.lock:
            if self._is_writing:
                return str(self._listed_at)
            changed = self._path.stat().st_mtime_ns if self._path.is_dir() else 0
            return f"{changed}.{self._store.version('uploads')}"

    def files(self) -> Mapping[str, PhotoFile]:
        """Returns the uploads by id."""
        with self._store.lock:
            if (version := self.version()) != self._listed_at:
                with contextlib.ExitStack() as stack:
                    found = stack.enter_context(os.scandir(self._path)) if self._path.is_dir() else ()
                    self._files = self._described(it.name for it in found if it.is_file(follow_symlinks=False))
                self._listed_at = version
            return self._files

    def add(self, images: Sequence[tuple[str, EncodedImage]]) -> None:
        """Keeps images, each given with its id. An image's name is its owner's path for it."""
        with self._changing() as (files, changes):
            kept = self._store.rows("uploads")
            for own, image in images:
                old = changes.get(own) or files.get(own)
                path = Path(old.path) if old else self._path / f"{own}-{safe_name(file_name(image.name))}"
                if not (old and holds(old.path, own, old.signature)):
                    self._write(path, image)
                paths = old.own_paths if old and (own in kept or own in changes) else []
                changes[own] = PhotoFile(
                    id=own,
                    path=str(path),
                    own_paths=list(dict.fromkeys([*paths, relative(image.name)])),
                    signature=signature_of(path),
                    taken=taken_of(image),
                )

    def delete(self, ids: Iterable[str]) -> None:
        """Deletes some uploads and what is known of them, and any that a killed server left half written."""
        with self._changing() as (files, changes):
            try:
                for own in files.keys() & ids:
                    Path(files[own].path).unlink(missing_ok=True)
                    changes[own] = None
                storage.remove_staging(self._path)
            except OSError as error:
                raise ResourceError(f"Cannot delete from {self._path}: {error.strerror}.") from error

    @contextlib.contextmanager
    def _changing(self) -> Iterator[tuple[Mapping[str, PhotoFile], dict[str, PhotoFile | None]]]:
        """Yields the uploads, and a place to note what is done to them. Readers go on with the old list meanwhile."""
        changes: dict[str, PhotoFile | None] = {}
        with self._writer:
            with self._store.lock:
                files = self.files()
                self._is_writing = True
            try:
                yield files, changes
            finally:  # Even if the disk is full, those that did arrive are not left without their paths.
                with self._store.lock:
                    self._is_writing = False
                    self._store.write(uploads={own: it and _row(it) for own, it in changes.items()})
                    self._files = {own: it for own, it in {**files, **changes}.items() if it}
                    self._listed_at = self.version()

    def _write(self, path: Path, image: EncodedImage) -> None:
        try:
            self._store.make_folder()
            with storage.staged(path) as staging:
                staging.write_bytes(image.read())
        except OSError as error:
            cause = f"Cannot keep {image.name} in {self._path}: {error.strerror}."
            raise ResourceError(f"{cause} Make room there.") from error

    def _described(self, names: Iterable[str]) -> dict[str, PhotoFile]:
        kept = self._store.rows("uploads")
        found = {}
        for upload in filter(None, map(_UPLOAD.fullmatch, names)):
            row = kept.get(upload[1], {})
            found[upload[1]] = PhotoFile(
                id=upload[1],
                path=f"{self._path}{os.sep}{upload[0]}",
                own_paths=row.get("paths", [upload[2]]),
                signature=row.get("signature", ""),
                taken=row.get("taken"),
            )
        return found


def _row(file: PhotoFile) -> dict[str, object]:
    return {"paths": file.own_paths, "signature": file.signature, "taken": file.taken}
