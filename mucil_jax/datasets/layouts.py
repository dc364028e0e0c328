"""Finding a data set under `data.path`, and reading one that is stored as folders of images."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError, Fix, Setting, listing
from mucil_jax.files import folders, names, splits
from mucil_jax.files.images import file_image
from mucil_jax.files.layouts import choosing
from mucil_jax.files.layouts.claims import Given
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

LAYOUT = "train/<class>/ beside test/<class>/ or val/<class>/"


def set_path_to(place: str) -> Fix:
    """Advises setting the data set's path to the place that is described."""
    return Fix("Set ", Setting("data.path"), f" to {place}.")


def find_root(path: str, holds_data: Callable[[Path], bool], expected: str) -> Path:
    """Finds a data set's folder: `path` itself, or the one folder in it for which `holds_data` is true.

    `expected` describes the layout, for messages.
    """
    root = user_path(path)
    if not root.is_dir():
        problem = "is a file, not a folder (unpack an archive first)" if root.exists() else "does not exist"
        raise ConfigError(f"{root} {problem}.", set_path_to(f"a folder with {expected}"))
    if holds_data(root):
        return root
    readable = [folder for folder in folders.subfolders(root) if os.access(folder, os.R_OK | os.X_OK)]
    found = list(filter(holds_data, readable))
    if len(found) == 1:
        return found[0]
    if found:
        raise ConfigError(f"{root} holds several data sets: {listing(found)}.", set_path_to("one of them"))
    raise ConfigError(f"Found no data set in {root}.", set_path_to(f"a folder with {expected}"))


def split_folder(root: Path, *wanted: str) -> Path | None:
    """Finds the first of some splits' folders that has class folders. ImageNet's `test`, for one, has none."""
    inside = sorted(folders.subfolders(root), key=lambda it: len(it.name))
    found = (it for split in wanted for it in inside if splits.WORDS.get(it.name.lower()) == split)
    return next(filter(folders.subfolders, found), None)


def has_class_folders(root: Path) -> bool:
    """Tells whether a folder has `train/<class>/` in it."""
    return split_folder(root, splits.TRAIN) is not None


def class_folders(root: Path) -> dict[str, Path]:
    """Maps each class name to its folder in `root`. Two folders that read as one name are an error."""
    found = folders.subfolders(root)
    names.refuse_duplicates([folder.name for folder in found], root)
    return {names.spaced(folder.name) or folder.name: folder for folder in found}


def read_classes(root: Path, folder: Path, classes: Sequence[str], all_classes: Sequence[str] = ()) -> Split:
    """Reads only the folders of `classes` in `folder`. Those of `all_classes` get no warning."""
    found = class_folders(folder)
    return _split(root, list(found), lambda name: folders.Tree(found[name]).images, classes, all_classes)


def _split(
    root: Path,
    found: Sequence[str],
    images_of: Callable[[str], Iterable[Path]],
    classes: Sequence[str],
    known: Sequence[str] = (),
) -> Split:
    """Numbers the images of `classes`, however `found` spells those. Each is named by its path from `root`."""
    name_of = names.match(known or classes, {}, found, str(root))
    if unmatched := sorted(set(found) - set(name_of.values())):
        log.warning("Leaving out %s in %s: no training class has that name.", listing(unmatched), root)
    pairs = [
        (path, label) for label, name in enumerate(classes) if name in name_of for path in images_of(name_of[name])
    ]
    images = [file_image(path, folders.composed(Path(os.path.relpath(path, root)).as_posix())) for path, _ in pairs]
    return Split(images, np.array([label for _, label in pairs], np.int32))


def numbered(classes: Sequence[str]) -> dict[str, int]:
    """Maps each class name to its label, which is its position."""
    return {name: label for label, name in enumerate(classes)}


def read_labelled(root: Path, layout: str | None = "folders") -> Dataset:
    """Reads a data set with the readers that `mucil learn` uses. Its classes are those of its training images."""
    given = Given(root)
    train: dict[str, dict[Path, None]] = {}
    test: dict[str, dict[Path, None]] = {}
    for is_training, paths in ((True, train), (False, test)):
        rows = [it for it in choosing.read(given, is_training, layout) if is_training or it.split in splits.HELD_OUT]
        spelling = names.one_spelling(dict.fromkeys(row.labels[0] for row in rows))
        for row in rows:
            paths.setdefault(spelling[row.labels[0]], {})[row.path] = None
    folder = split_folder(root, splits.TRAIN)
    named = class_folders(folder) if folder else {}
    classes = list(named) if named.keys() >= train.keys() else sorted(train)  # An empty class folder counts too.
    train_split, test_split = (_split(root, list(it), it.__getitem__, classes) for it in (train, test))
    return Dataset(classes, train_split, test_split)


def every_fifth_for_testing(whole: Split) -> tuple[Split, Split]:
    """Cuts images that are sorted by label into those for training, and every fifth of each class for testing."""
    position_in_class = np.arange(len(whole)) - np.searchsorted(whole.labels, whole.labels)
    is_test = position_in_class % 5 == 4
    return whole.select(np.flatnonzero(~is_test)), whole.select(np.flatnonzero(is_test))
