"""Data sets stored as `{train,test or val}/<class>/` folders, and finding a layout under `data.path`."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.console import log
from mucil_jax.data import names
from mucil_jax.data.dataset import Dataset, ImageSource, Split
from mucil_jax.data.images import file_image, is_image
from mucil_jax.errors import MucilError, listing
from mucil_jax.storage import user_path

LAYOUT = "train/<class>/ beside test/<class>/ or val/<class>/"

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
    return sorted(found, key=lambda path: _composed(path.name))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents decomposed.


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def class_folders(root: Path) -> dict[str, Path]:
    found = subfolders(root)
    names.refuse_twins([folder.name for folder in found], root)
    return {names.spaced(folder.name) or folder.name: folder for folder in found}


def find_root(path: str, holds_data: Callable[[Path], bool], expected: str) -> Path:
    """The folder that `holds_data`: `path` itself, or the one such folder in it."""
    root = user_path(path)
    if not root.is_dir():
        problem = "is a file, not a folder (unpack an archive first)" if root.exists() else "does not exist"
        raise MucilError(f"data.path {root} {problem}. Set --config.data.path to a folder with {expected}.")
    if holds_data(root):
        return root
    found = [folder for folder in subfolders(root) if os.access(folder, os.R_OK | os.X_OK) and holds_data(folder)]
    if len(found) == 1:
        return found[0]
    if found:
        raise MucilError(f"{root} holds several data sets: {listing(found)}. Set --config.data.path to one of them.")
    raise MucilError(f"Found no data set in {root}. Set --config.data.path to a folder with {expected}.")


def _split_folder(root: Path, choices: Sequence[str]) -> Path | None:
    """A split's folder. One without class folders is passed over: ImageNet's `test` has no labels."""
    by_name = {folder.name.lower(): folder for folder in subfolders(root)}
    return next((by_name[name] for name in choices if name in by_name and subfolders(by_name[name])), None)


def train_folder(root: Path) -> Path | None:
    return _split_folder(root, _TRAIN)


def test_folder(root: Path) -> Path | None:
    return _split_folder(root, _TEST)


def has_class_folders(root: Path) -> bool:
    return train_folder(root) is not None


def files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real not in above:  # A link may lead back up.
        for path in entries(folder):
            yield from files(path, above | {real}) if path.is_dir() else [path]


def read_split(root: Path, folders: Mapping[int, Path]) -> Split:
    """Every image at any depth under each label's folder."""
    images: list[ImageSource] = []
    labels, others = [], []
    for label, folder in sorted(folders.items()):
        for path in files(folder):
            name = _composed(path.relative_to(root).as_posix())
            if is_image(path):
                images.append(file_image(path, name))
                labels.append(label)
            else:
                others.append(name)
    if others:
        log.info("Passing over files that are not images: %s.", listing(others, 3))
    return Split(images, np.array(labels, np.int32))


def read_class_folders(root: Path, keep: Callable[[list[str]], list[str]] = list) -> Dataset:
    """Classes are the training folders, by name; `keep` may choose among them and order them."""
    train, test = train_folder(root), test_folder(root)
    assert train is not None
    train_folders = class_folders(train)
    test_folders = class_folders(test) if test else {}
    paired = names.match(list(train_folders), {}, test_folders, str(test))
    if untaught := sorted(set(test_folders) - set(paired.values())):
        log.warning("Leaving out %s in %s: no training folder has that name.", listing(untaught), test)
    for split in filter(None, (train, test)):
        if loose := [path.name for path in entries(split) if path.is_file() and is_image(path)]:
            log.warning("Leaving out %s in %s: an image must be in a class folder.", listing(loose, 3), split)
    classes = keep(list(train_folders))
    return Dataset(
        classes,
        read_split(root, {label: train_folders[name] for label, name in enumerate(classes)}),
        read_split(root, {label: test_folders[paired[name]] for label, name in enumerate(classes) if name in paired}),
    )
