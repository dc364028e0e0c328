"""Data sets stored as `{train,test or val}/<class>/` folders, and finding a layout under `data.path`."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from mucil_jax.errors import MucilError
from mucil_jax.files import names

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")
SPLITS = _TRAIN + _TEST
_CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files and system clutter, in an order that is the same on every system."""
    try:
        found = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER]
    except OSError as error:
        raise MucilError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return sorted(found, key=lambda path: composed(path.name))


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents decomposed.


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def class_folders(root: Path) -> dict[str, Path]:
    found = subfolders(root)
    names.refuse_twins([folder.name for folder in found], root)
    return {names.spaced(folder.name) or folder.name: folder for folder in found}


def _split_folder(root: Path, choices: Sequence[str]) -> Path | None:
    """A split's folder. One without class folders is passed over: ImageNet's `test` has no labels."""
    by_name = {folder.name.lower(): folder for folder in subfolders(root)}
    return next((by_name[name] for name in choices if name in by_name and subfolders(by_name[name])), None)


def train_folder(root: Path) -> Path | None:
    return _split_folder(root, _TRAIN)


def test_folder(root: Path) -> Path | None:
    return _split_folder(root, _TEST)


def files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real not in above:  # A link may lead back up.
        for path in entries(folder):
            yield from files(path, above | {real}) if path.is_dir() else [path]
