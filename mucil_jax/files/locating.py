"""Finding the photo that a table's cell names, though the cell may be an id, a web address or a path from elsewhere."""

import base64
import collections
import contextlib
import functools
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files import folders, label_studio, splits
from mucil_jax.files.image_formats import has_image_suffix, without_raw_twins
from mucil_jax.runtime import stores
from mucil_jax.runtime.storage import user_path

_TABLE_FOLDER = re.compile(r".*annotation.*|labels|metadata", re.IGNORECASE)
_ADDRESS = re.compile(r"[a-z][\w+.-]+://|/data/(upload|local-files)/|/storage-data/|/tasks/\d+/\w+/\?", re.IGNORECASE)
_DEEPEST = 6


class _File(NamedTuple):
    """An image near the table. `folders` lead down to it, and are in lower case."""

    path: Path
    folders: tuple[str, ...]
    split: str


def is_address(cell: str) -> bool:
    """Tells whether a cell is a web address, or one of Label Studio's."""
    return bool(_ADDRESS.match(cell))


def written_path(cell: str) -> str:
    """Returns the path in a cell, with forward slashes. Of a web address, that is the part which names the file."""
    if not is_address(cell):
        return cell.replace("\\", "/")
    path, _, query = cell.partition("?")
    fields = dict(urllib.parse.parse_qsl(query.replace("+", "%2B")))
    if "fileuri" in fields:  # Label Studio's address for a file in a bucket.
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(fields["fileuri"]).decode()
    return (fields.get("d") or fields.get("filepath") or urllib.parse.unquote(path)).replace("\\", "/")


def looks_like_photo(cell: str) -> bool:
    """Tells whether a cell ends as an image's name does."""
    return "." in cell and has_image_suffix(written_path(cell))


def _folded(name: str) -> str:
    return folders.composed(name).casefold()


def _stem(name: str) -> str:
    return _folded(name.rpartition(".")[0] if has_image_suffix(name) else name).strip()


def _shared_ending(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((count for count, (first, second) in enumerate(pairs) if first != second), len(pairs))


def _on_disk(cell: str) -> Path:
    """Reads a cell as a path. An address names the copy near the table, as in Label Studio's exports."""
    return Path(cell) if stores.is_address(cell) else user_path(cell)


class PhotoFinder:
    """Finds the photos of one table. It searches in `tree`, which is by default the folder around the table."""

    def __init__(self, table: Path, tree: folders.Tree | None = None) -> None:
        self.table = table
        beside = table.absolute().parent
        self.tree = tree or folders.Tree(beside.parent if _TABLE_FOLDER.fullmatch(beside.name) else table.parent)

    def direct(self, cell: str) -> Path | None:
        """Returns the file at a cell's path, which starts at the table's folder or else at the working one."""
        if stores.is_address(self.table):  # Its photos are in a store too, never on this machine.
            return place if cell and (place := self._in_store(cell)).is_file() else None
        spellings = [_on_disk(cell), Path(cell.replace("\\", "/"))] if cell else []
        places = (start / spelling for start in (self.table.parent, Path()) for spelling in spellings)
        return next(filter(os.path.isfile, places), None)

    def as_written(self, cell: str) -> Path:
        """Returns the file at a cell's path; or, if there is none, where it should be."""
        if stores.is_address(self.table):
            return self._in_store(cell)
        return self.direct(cell) or self.table.parent / _on_disk(cell)

    def _in_store(self, cell: str) -> Path:
        beside = self.table.parent / cell.replace("\\", "/").lstrip("/")
        return user_path(cell) if stores.is_address(cell) else beside.resolve()

    def search(self, cell: str, split: str = "") -> list[Path]:
        """Lists the images near the table that a cell may mean. It may leave out their folders and their extension.

        `split` is that of the cell's row, and by default that in the table's name. Other splits' folders lose.
        """
        path = written_path(cell)
        *wanted, name = [part for part in path.split("/") if part not in ("", ".", "..")] or [""]
        wanted = list(map(_folded, wanted))
        files = self._by_stem.get(_stem(name), [])
        if original := label_studio.name_before_upload(path):
            files = files or self._by_uploaded_stem.get(_stem(original), [])
            name = original
        elif not is_address(cell):
            files = [file for file in files if _folders_agree(file.folders, wanted)]
        files = self._of_split(files, split or splits.named_in(self.table.stem))
        is_label_studios = original or "/local-files/?d=" in cell
        if len(files) != 1 and is_label_studios and os.path.isfile(own := label_studio.own_copy(path)):  # noqa: PTH113
            return [own]

        def rank(file: _File) -> tuple[int, bool, bool]:
            its = folders.composed(file.path.name)
            return _shared_ending(file.folders, wanted), _folded(its) == _folded(name), its == folders.composed(name)

        if len(files) < 2:
            return [file.path for file in files]
        best = max(map(rank, files))
        return list({file.path.resolve(): file.path for file in reversed(files) if rank(file) == best}.values())[::-1]

    def _of_split(self, files: list[_File], split: str) -> list[_File]:
        """Drops other splits' files. A validation or test table that has no folder of its own may use the others."""
        if not split or (split != splits.TRAIN and split not in self._splits):
            return files
        return [file for file in files if file.split in (split, "")]

    @functools.cached_property
    def _splits(self) -> set[str]:
        return {file.split for files in self._by_stem.values() for file in files}

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[_File]]:
        found = collections.defaultdict(list)
        for file in _images_below(self.tree, ()):
            found[_stem(file.path.name)].append(file)
        return found

    @functools.cached_property
    def _by_uploaded_stem(self) -> dict[str, list[_File]]:
        found: dict[str, list[_File]] = collections.defaultdict(list)
        for stem, files in self._by_stem.items():
            found[label_studio.as_uploaded(stem)] += files
        return found


def _folders_agree(own: Sequence[str], wanted: Sequence[str]) -> bool:
    """Tells whether a file's folders end in those of a cell, or the cell's in the file's, apart from `images/`."""
    telling = [[it for it in side if splits.of_folder(it) or not splits.is_storage(it)] for side in (own, wanted)]
    return _shared_ending(*telling) == min(map(len, telling))


def _images_below(tree: folders.Tree, names: tuple[str, ...]) -> Iterator[_File]:
    """Yields the files that are named as images, down to `_DEEPEST`. Folders that cannot be listed are passed over."""
    split = splits.of_folders(reversed(names))
    with contextlib.suppress(InputError, PermissionError):
        named = without_raw_twins(path for path in tree.files if has_image_suffix(path.name))
        yield from (_File(path, names, split) for path in named)
        for inner in tree.entries:
            if isinstance(inner, folders.Tree) and len(names) < _DEEPEST:
                yield from _images_below(inner, (*names, _folded(inner.name)))
