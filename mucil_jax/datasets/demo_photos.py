"""The 58 photos of animals and things that ship with the package. `resources/photos/credits.csv` credits them."""

import csv
import dataclasses
import shutil
from pathlib import Path

from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts
from mucil_jax.datasets.dataset import Dataset
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.runtime.storage import RESOURCES

FOLDER = RESOURCES / "photos"

_SECOND_LESSON = ("hammer", "windmill")


def load(config: DataConfig) -> Dataset:
    """Loads the photos and their concepts."""
    if config.path or config.tfds:
        fix = Fix("For yours, set ", Setting("data.name", "folder"), " and ", Setting("data.concepts"), " too.")
        raise ConfigError("The demo has its own photos.", fix)
    return dataclasses.replace(layouts.read_labelled(FOLDER), concepts=lambda: shipped_concepts("demo_photos"))


def export(folder: Path) -> None:
    """Writes the photos as class folders, in two lessons and `new` for testing, with their credits."""
    with (FOLDER / "credits.csv").open(encoding="utf-8", newline="") as stream:
        heading, *rows = csv.reader(stream)
    for row in rows:
        split, label, name = row[0].split("/")
        lesson = "things" if label in _SECOND_LESSON else "animals"
        row[0] = f"{'new' if split == 'test' else lesson}/{label}/{name}"
        (folder / row[0]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(FOLDER / split / label / name, folder / row[0])
    with (folder / "credits.csv").open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([heading, *rows])
