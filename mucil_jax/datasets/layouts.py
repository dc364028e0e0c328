"""Data sets stored as `{train,test or val}/<class>/` folders, and finding a layout under `data.path`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import MucilError, listing
from mucil_jax.files import names
from mucil_jax.files.folders import class_folders, composed, entries, files, subfolders, test_folder, train_folder
from mucil_jax.files.images import ImageSource, file_image, is_image
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

LAYOUT = "train/<class>/ beside test/<class>/ or val/<class>/"


def find_root(path: str, holds_data: Callable[[Path], bool], expected: str) -> Path:
    """The folder that `holds_data`: `path` itself, or the one such folder in it."""
    root = user_path(path)
    if not root.is_dir():
        problem = "is a file, not a folder (unpack an archive first)" if root.exists() else "does not exist"
        raise MucilError(f"data.path {root} {problem}. Set `data.path` to a folder with {expected}.")
    if holds_data(root):
        return root
    found = [folder for folder in subfolders(root) if os.access(folder, os.R_OK | os.X_OK) and holds_data(folder)]
    if len(found) == 1:
        return found[0]
    if found:
        raise MucilError(f"{root} holds several data sets: {listing(found)}. Set `data.path` to one of them.")
    raise MucilError(f"Found no data set in {root}. Set `data.path` to a folder with {expected}.")


def has_class_folders(root: Path) -> bool:
    return train_folder(root) is not None


def read_split(root: Path, folders: Mapping[int, Path]) -> Split:
    """Every image at any depth under each label's folder."""
    images: list[ImageSource] = []
    labels, others = [], []
    for label, folder in sorted(folders.items()):
        for path in files(folder):
            name = composed(path.relative_to(root).as_posix())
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
