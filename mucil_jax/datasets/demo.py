"""The 2,000 Fashion-MNIST photos that ship with the package. `scripts/cut_demo_images.py` made the sheets."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError, Fix, InputError, Setting
from mucil_jax.files.images import ArrayImage
from mucil_jax.runtime.storage import RESOURCES

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
SIDE = 28

_SECOND_LESSON = ("sandal", "sneaker", "bag", "ankle boot")


def load(config: DataConfig) -> Dataset:
    """Loads the demo's photos and concepts."""
    if config.path or config.tfds:
        fix = Fix("For yours, set ", Setting("data.name", "folder"), " and ", Setting("data.concepts"), " too.")
        raise ConfigError("The demo has its own photos.", fix)
    return Dataset(CLASSES, _split("train"), _split("test"), concepts=lambda: shipped_concepts("demo"))


def export(folder: Path) -> None:
    """Writes the photos as class folders: two lessons, and the test photos."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    for split in (_split("train"), _split("test")):
        for image in split.images:
            split_name, label, number = image.name.split("/")
            lesson = "shoes_and_bags" if label in _SECOND_LESSON else "clothes"
            class_folder = folder / ("test" if split_name == "test" else lesson) / label
            class_folder.mkdir(parents=True, exist_ok=True)
            image.load().save(class_folder / f"{number}.png")
    shutil.copyfile(RESOURCES / "concepts" / "demo.json", folder / "concepts.json")


def _split(name: str) -> Split:
    """Cuts a split's photos out of its sheet, which has one column for each class."""
    with Image.open(RESOURCES / "demo" / f"{name}.png") as sheet:
        photos = np.asarray(sheet).reshape(-1, SIDE, len(CLASSES), SIDE).transpose(2, 0, 1, 3)
    images = [
        ArrayImage(f"{name}/{label}/{row:03d}", photo)
        for label, column in zip(CLASSES, photos, strict=True)
        for row, photo in enumerate(column)
    ]
    return Split(images, np.repeat(np.arange(len(CLASSES), dtype=np.int32), photos.shape[1]))
