"""A folder in which files are put whole. An object store can stand in for it, since nothing is renamed or extended."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from mucil_jax.errors import Argument, InputError, Message
from mucil_jax.runtime import storage, store_claims, stores

_WAY_OUT = Message("name another file as ", Argument("out"))


class Shelf:
    """A folder on a disk. Its methods raise `OSError`.

    Attributes:
        folder: Where it is; None for a stand-in that is on no disk. Rows can be appended only to a file on a disk.
    """

    def __init__(self, folder: Path) -> None:
        self.folder: Path | None = folder
        self._folder = folder

    def inner(self, name: str) -> "Shelf":
        """Returns a folder inside this one, which need not exist yet."""
        return Shelf(self._folder / name)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out, and clears what a killed one has left half written."""
        with storage.locked(self._folder, "run", _WAY_OUT, is_private=True):
            storage.remove_staging(self._folder)
            yield

    def names(self) -> list[str]:
        """Lists its files."""
        return [it.name for it in self._folder.iterdir()]

    def size(self, name: str) -> int:
        """Returns a file's bytes, or 0 if it is not there."""
        file = self._folder / name
        return file.stat().st_size if file.exists() else 0

    def open(self, name: str) -> BinaryIO:
        """Opens a file for reading, at any offset."""
        return (self._folder / name).open("rb")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields an unused path on a disk, for a file that is then `put` here or in the folder above."""
        file = self._folder / storage.staging_name()
        try:
            yield file
        finally:
            storage.remove(file)

    def put(self, name: str, contents: Iterable[bytes] | Path) -> None:
        """Makes or replaces a file, whole or not at all, from its parts or from a `scratch`, which may be used up."""
        target = self._folder / name
        if not isinstance(contents, Path):
            with storage.staged(target) as staging, staging.open("wb") as new:
                new.writelines(contents)
            return
        with contextlib.suppress(OSError):  # There may be no old file, and some disks have no permissions.
            shutil.copymode(target, contents)
        with contents.open("r+b") as stream:
            os.fsync(stream.fileno())
        contents.replace(target)

    def delete(self, name: str) -> None:
        """Deletes a file, if it is there."""
        (self._folder / name).unlink(missing_ok=True)


class StoreShelf(Shelf):
    """A folder in an object store. A store that fails raises `ResourceError`."""

    def __init__(self, folder: stores.StorePath) -> None:
        self.folder = None
        self._place = folder

    def inner(self, name: str) -> Shelf:
        return _StoreNotes(self._place / name)

    def names(self) -> list[str]:
        return store_claims.names_in(self._place)

    def size(self, name: str) -> int:
        file = self._place / name
        return file.stat().st_size if file.exists() else 0

    def open(self, name: str) -> BinaryIO:
        return (self._place / name).open_large()

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=storage.cache_dir()) as folder:
            yield Path(folder, "answers")

    def put(self, name: str, contents: Iterable[bytes] | Path) -> None:
        (self._place / name).put(contents if isinstance(contents, Path) else b"".join(contents))

    def delete(self, name: str) -> None:
        (self._place / name).unlink(missing_ok=True)


class _StoreNotes(StoreShelf):
    """A folder of small files in an object store, to which only one run at a time can write."""

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self._claimed = store_claims.ClaimedFolder(self._place, _WAY_OUT)
        yield

    def open(self, name: str) -> BinaryIO:
        return self._claimed.open(name)

    def put(self, name: str, contents: Iterable[bytes] | Path) -> None:
        self._claimed.put(name, contents.read_bytes() if isinstance(contents, Path) else b"".join(contents))

    def delete(self, name: str) -> None:
        self._claimed.delete(name)


def shelf_of(out: str | os.PathLike[str]) -> tuple[Shelf, str]:
    """Returns the folder of an output file, and its name there. A link stands for the file that it leads to."""
    if stores.is_address(out):
        place = stores.checked(str(out)).resolve()
        if len(place.parts) < 3 or place.is_dir():
            raise InputError(f"{out} is a folder. Name a file as ", Argument("out"), ".")
        return StoreShelf(place.parent), place.name
    file = Path(os.path.realpath(storage.user_path(out)))
    if os.path.lexists(file) and not file.is_file():
        raise InputError(f"{out} is there already, and is no file. Name a file as ", Argument("out"), ".")
    return Shelf(file.parent), file.name
