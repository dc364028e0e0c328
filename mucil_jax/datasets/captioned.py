"""The data sets of the exemplar masking paper: UPMC Food-101, ImageNet-R and Tiny-ImageNet."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import MucilError
from mucil_jax.files import folders
from mucil_jax.files.images import file_image
from mucil_jax.files.text_files import read_text
from mucil_jax.files.text_tables import read_text_table


def _root(config: DataConfig, expected: str, holds_data: Callable[[Path], bool]) -> Path:
    if not config.path or config.tfds:
        raise MucilError(f"{config.name} is read from a local copy. Set `data.path` to a folder with {expected}.")
    return layouts.find_root(config.path, holds_data, expected)


def text_files(folder: Path, images: Sequence[str], first_line: bool) -> dict[str, str]:
    """From `<folder>/<class>/<image>.txt`."""
    paths = {name: folder.joinpath(*Path(name).with_suffix(".txt").parts[-2:]) for name in images}
    texts = {name: read_text(path).strip() for name, path in paths.items() if path.is_file()}
    return {name: " ".join((text.partition("\n")[0] if first_line else text).split()) for name, text in texts.items()}


def food101(config: DataConfig) -> Dataset:
    """Wang et al., 2015. The texts are the recipe pages' titles in `texts/`, or else the pages in `texts_txt/`."""

    def holds_data(root: Path) -> bool:
        return (root / "images").is_dir() and layouts.has_class_folders(root / "images")

    root = _root(config, "images/train/<class>/ and texts/train_titles.csv", holds_data)
    dataset = layouts.read_class_folders(root / "images")

    def texts(images: Sequence[str]) -> dict[str, str]:
        tables = {root / "texts" / f"{name}_titles.csv": getattr(dataset, name) for name in ("train", "test")}
        if not any(path.is_file() for path in tables):
            return text_files(root / "texts_txt", images, first_line=False)
        found = (read_text_table(path, [image.name for image in split.images]) for path, split in tables.items())
        return {name: text for table in found for name, text in table.items()}

    return dataclasses.replace(dataset, texts=texts)


def imagenet_r(config: DataConfig) -> Dataset:
    """Hendrycks et al., 2021. It has no split of its own, so every fifth image of a class is a test image."""

    def holds_data(root: Path) -> bool:
        return layouts.has_class_folders(root) or any(it.name[1:].isdecimal() for it in folders.subfolders(root))

    root = _root(config, f"a folder for each synset, or {layouts.LAYOUT}", holds_data)
    if layouts.has_class_folders(root):
        return layouts.read_class_folders(root)
    classes = folders.class_folders(root)
    images = layouts.read_split(root, dict(enumerate(classes.values())))
    is_test = (np.arange(len(images)) - np.searchsorted(images.labels, images.labels)) % 5 == 4
    return Dataset(list(classes), images.select(np.flatnonzero(~is_test)), images.select(np.flatnonzero(is_test)))


def tiny_imagenet(config: DataConfig) -> Dataset:
    """Its test images have no labels, so the validation images stand in."""
    root = _root(config, "train/<class>/ and val/", layouts.has_class_folders)
    if not (table := root / "val" / "val_annotations.txt").is_file() or not (root / "val" / "images").is_dir():
        return layouts.read_class_folders(root)
    classes = folders.class_folders(root / "train")
    label_of = {name: label for label, name in enumerate(classes)}
    rows = [row for row in map(str.split, read_text(table).splitlines()) if len(row) > 1 and row[1] in label_of]
    images = [file_image(root / "val" / "images" / row[0], f"val/images/{row[0]}") for row in rows]
    test = Split(images, np.array([label_of[row[1]] for row in rows], np.int32))
    return Dataset(list(classes), layouts.read_split(root, dict(enumerate(classes.values()))), test)
