"""The data sets of the exemplar masking paper: UPMC Food-101, ImageNet-R and Tiny-ImageNet."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError
from mucil_jax.files import folders
from mucil_jax.files.images import file_image
from mucil_jax.files.text_files import read_text
from mucil_jax.files.text_tables import read_text_table


def _root(config: DataConfig, expected: str, holds_data: Callable[[Path], bool]) -> Path:
    """Finds the local copy of a data set that cannot be downloaded."""
    if not config.path or config.tfds:
        raise ConfigError(f"{config.name} is read from a local copy.", layouts.set_path_to(f"a folder with {expected}"))
    return layouts.find_root(config.path, holds_data, expected)


def read_text_files(folder: Path, images: Sequence[str], lines: int | None = None) -> dict[str, str]:
    """Maps image names to the texts in `<folder>/<class>/<image>.txt`: all of each file, or its first `lines`."""
    paths = {name: folder.joinpath(*Path(name).with_suffix(".txt").parts[-2:]) for name in images}
    texts = {name: read_text(path).strip() for name, path in paths.items() if path.is_file()}
    return {name: " ".join(" ".join(text.split("\n")[:lines]).split()) for name, text in texts.items()}


def food101(config: DataConfig) -> Dataset:
    """Loads UPMC Food-101 (Wang et al., 2015).

    The texts are the recipe pages' titles in `texts/`, or else the pages themselves in `texts_txt/`.
    """

    def holds_data(root: Path) -> bool:
        return (root / "images").is_dir() and layouts.has_class_folders(root / "images")

    root = _root(config, "images/train/<class>/ and texts/train_titles.csv", holds_data)
    dataset = layouts.read_labelled(root / "images")

    def texts(images: Sequence[str]) -> dict[str, str]:
        tables = {root / "texts" / "train_titles.csv": dataset.train, root / "texts" / "test_titles.csv": dataset.test}
        if not any(path.is_file() for path in tables):
            return read_text_files(root / "texts_txt", images)
        found = (read_text_table(path, [image.name for image in split.images]) for path, split in tables.items())
        return {name: text for table in found for name, text in table.items()}

    return dataclasses.replace(dataset, texts=texts)


def imagenet_r(config: DataConfig) -> Dataset:
    """Loads ImageNet-R (Hendrycks et al., 2021). It has no split, so every fifth image of a class is a test image."""

    def holds_data(root: Path) -> bool:
        has_synsets = any(folder.name[1:].isdecimal() for folder in folders.subfolders(root))
        return has_synsets or layouts.has_class_folders(root)

    root = _root(config, f"a folder for each synset, or {layouts.LAYOUT}", holds_data)
    if layouts.has_class_folders(root):
        return layouts.read_labelled(root)
    classes = list(layouts.class_folders(root))
    whole = layouts.read_classes(root, root, classes)
    return Dataset(classes, *layouts.every_fifth_for_testing(whole))


def tiny_imagenet(config: DataConfig) -> Dataset:
    """Loads Tiny-ImageNet. Its test images have no labels, so the validation images stand in."""
    root = _root(config, "train/<class>/ and val/", layouts.has_class_folders)
    annotations = root / "val" / "val_annotations.txt"
    if not (annotations.is_file() and (root / "val" / "images").is_dir()):
        return layouts.read_labelled(root)
    classes = list(layouts.class_folders(root / "train"))
    label_of = layouts.numbered(classes)
    rows = [line.split()[:2] for line in read_text(annotations).splitlines()]
    rows = [row for row in rows if len(row) == 2 and row[1] in label_of]
    test = Split(
        images=[file_image(root / "val" / "images" / file, f"val/images/{file}") for file, _ in rows],
        labels=np.array([label_of[name] for _, name in rows], np.int32),
    )
    return Dataset(classes, train=layouts.read_classes(root, root / "train", classes), test=test)
