"""A folder on the server's own disk whose photos are in the inbox. It is only ever read.

The store has each file's id and signature, so a later start reads only the files that are new or changed.
"""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, text_files
from mucil_jax.files.image_formats import has_image_suffix, has_video_suffix, without_raw_twins
from mucil_jax.files.images import file_image
from mucil_jax.files.xmp import Packet
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted
from mucil_jax.server.photo_files import PhotoFile, id_of, signature_of, taken_of
from mucil_jax.server.store import Store

_FILES_AT_ONCE = 256


class InboxFolder:
    """The photos at any depth of a folder, without hidden files and links that lead out of it.

    Attributes:
        path: The folder, with its own links resolved.
    """

    def __init__(self, path: Path, store: Store) -> None:
        self.path = path.resolve()
        self._store = store
        self._kind = f"folder {str(self.path)!a}"
        self._listed: tuple[str, dict[str, PhotoFile]] = ("", {})

    def version(self) -> str:
        """Returns a text that differs once a scan has found any change."""
        return self._store.version(self._kind)

    def files(self) -> Mapping[str, PhotoFile]:
        """Returns the photos by id, as the last scan found them."""
        with self._store.lock:
            if self._listed[0] != self.version():
                rows = self._store.rows(self._kind)
                paths: dict[str, list[str]] = {}
                for path in sorted(it for it in rows if rows[it]["id"]):
                    paths.setdefault(rows[path]["id"], []).append(path)
                found = {
                    own: PhotoFile(path=f"{self.path}{os.sep}{it[0].replace('/', os.sep)}", own_paths=it, **rows[it[0]])
                    for own, it in paths.items()
                }
                self._listed = (self.version(), found)
            return self._listed[1]

    def sidecar(self, photo: str, own: str) -> Packet | None:
        """Returns `PATH.xmp` for the photo with an id at one of its paths, if that is here. Raises if it is unsound."""
        file = self.path / f"{own}.xmp"
        found = self.files().get(photo)
        if not (found and own in found.own_paths and os.path.lexists(file)):
            return None
        if not (self._is_inside(file) and file.is_file()):
            raise InputError(f"The sidecar {own}.xmp is no file in the folder.")
        return Packet(text_files.read_bytes(file), f"The sidecar {own}.xmp")

    def scan(self) -> None:
        """Brings the list up to date, a few hundred files at a time, and warns of what it leaves out."""
        log.info("Looking for photos in the folder.")
        left_out: dict[str, list[str]] = {}
        signatures = {self._own(it): signature_of(it) for it in self._walk(self.path, left_out)}
        known = self._store.rows(self._kind)
        stale = {path: None for path, row in known.items() if row["signature"] != signatures.get(path)}
        self._store.write(**{self._kind: stale})
        new = [path for path in signatures if path in stale or path not in known]
        with progress("Reading the folder", len(new)) as advance, ThreadPoolExecutor(os.cpu_count()) as threads:
            for start in range(0, len(new), _FILES_AT_ONCE):
                paths = new[start : start + _FILES_AT_ONCE]
                self._store.write(**{self._kind: dict(zip(paths, threads.map(self._row, paths), strict=True))})
                advance(len(paths))
        left_out["that cannot be read"] = [path for path, row in self._store.rows(self._kind).items() if not row["id"]]
        for reason, paths in left_out.items():
            if paths:
                log.warning("Leaving out %s %s: %s.", counted(len(paths), "item"), reason, listing(paths, 3))

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def _own(self, path: Path) -> str:
        return str(path).removeprefix(str(self.path)).replace(os.sep, "/").lstrip("/")

    def _walk(self, folder: Path, left_out: dict[str, list[str]]) -> Iterator[Path]:
        stopping.check_cancelled()
        files = []
        for path in folders.entries(folder):
            reason = ""
            if path.is_symlink() and not self._is_inside(path):
                reason = "whose link leads out of the folder"
            elif path.is_dir():
                try:  # What a link inside the folder leads to is found under its own name.
                    yield from () if path.is_symlink() else self._walk(path, left_out)
                except InputError:
                    reason = "that cannot be listed"
            elif has_video_suffix(path.name):
                reason = "of video, which the page does not sort"
            elif (has_image_suffix(path.name) or not path.suffix) and path.is_file():
                files.append(path)
            if reason:
                left_out.setdefault(reason, []).append(self._own(path))
        yield from without_raw_twins(files)

    def _row(self, own: str) -> dict[str, Any]:
        """Reads a file. One that is no picture gets no id."""
        path = self.path / own
        row = {"id": "", "signature": signature_of(path)}
        image = file_image(path, own)
        try:
            image.looks_whole()  # It raises unless the header is a picture's.
            row |= {"id": id_of(image.digest())}
        except InputError:
            return row
        is_inside = self._is_inside(path)  # It may have been replaced meanwhile.
        return {**row, "taken": taken_of(image)} if is_inside else {**row, "id": ""}
