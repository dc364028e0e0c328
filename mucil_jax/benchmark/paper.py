"""The papers' tables: the settings of each cell, and the figures given for it. M1 to M4 are exemplar masking's."""

import csv
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from mucil_jax.config.files import load_config, shipped_configs
from mucil_jax.config.resolving import OPERATIONAL_KEYS, OPTIONS, FlagText, flatten, keys, resolve
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime.storage import RESOURCES

CONFIGS = {"cifar100": "cifar100", "cub": "cub", "imagenet100": "inet100"} | {
    name: name for name in ("food101", "imagenet_r", "tiny_imagenet")
}

DEVIATIONS = (
    "The concept lists for CIFAR-100 and ImageNet-100 are not the paper's, unless data.concepts names those.",
    "The last epoch is kept. The released code keeps the epoch that does best on the test images.",
    "The paper names neither its CBMs' backbone nor its baselines' settings, so those figures will not match.",
    "For Tables 4, A6 and A9 to A11 the paper gives no protocol; 5 experiences and 2,000 exemplars are assumed.",
    "docs/paper.md lists the smaller differences.",
)

_MASKING_DEVIATIONS = (
    "Exemplar masking's equations are reconstructed, and its generated captions were never released.",
    "docs/image-and-text.md lists what the supplement leaves open, and what is chosen here.",
)

# Classes, and the fewest test and training images, by which a whole data set is told from a sample of it.
_SIZES = {"cifar100": (100, 10_000, 50_000), "cub": (200, 5794, 5994), "imagenet100": (100, 5000, 125_000)} | {
    "food101": (101, 22_000, 67_000),
    "imagenet_r": (200, 5800, 23_000),
    "tiny_imagenet": (200, 10_000, 100_000),
}
_FREE_KEYS = OPERATIONAL_KEYS | {"seed", "data.path", "data.concepts", "data.texts", "data.tfds"}


@dataclasses.dataclass(frozen=True)
class Cell:
    table: str
    row: str
    dataset: str
    settings: Mapping[str, Any]
    quoted: Mapping[str, float]

    @property
    def deviations(self) -> tuple[str, ...]:
        return _MASKING_DEVIATIONS if self.table.startswith("M") else DEVIATIONS


@functools.cache
def cells() -> list[Cell]:
    rows = []
    for name in ("mucil_paper.csv", "masking_paper.csv"):
        with (RESOURCES / name).open(encoding="utf-8", newline="") as stream:
            rows += [{key: text for key, text in row.items() if text} for row in csv.DictReader(stream)]
    return [
        Cell(
            row["table"],
            row["row"],
            row["dataset"],
            {key: FlagText(text) for key, text in row.items() if key in keys() or key.startswith(OPTIONS)},
            {key.removeprefix("quoted."): float(text) for key, text in row.items() if key.startswith("quoted.")},
        )
        for row in rows
    ]


def row_flags(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """What to lay over the config `base` to get a row. A config's training settings are for its own method.

    So for another method they are put back to that method's defaults, unless both tune the same backbone.
    """
    own = str(base.get("method", keys()["method"].default))
    method = str(settings.get("method", own))
    if method == own or METHODS[method].input == METHODS[own].input == "samples":
        return dict(settings)
    defaults = METHODS[method].defaults
    return {key: value for key, value in defaults.items() if base.get(key, value) != value} | dict(settings)


def _protocol(values: Mapping[str, Any]) -> dict[str, Any]:
    resolved = flatten(resolve(values, METHODS[str(values["method"])].defaults))
    unused = {"replay.size"} if resolved.get("replay.strategy") == "none" else set()
    return {k: v for k, v in resolved.items() if k not in _FREE_KEYS | unused and not k.endswith(".revision")}


def quoted_for(results: Mapping[str, Any]) -> list[Cell]:
    """The cells whose protocol is exactly that of these results."""
    values, parts = flatten(results["config"]), results["experiences"]
    dataset = values["data.name"]
    if dataset not in _SIZES or values["method"] not in METHODS or not results["complete"]:
        return []
    classes, test_images, train_images = _SIZES[dataset]
    if len(results["class_order"]) != classes or sum(part["test_images"] for part in parts) < test_images:
        return []
    if sum(part["train_images"] for part in parts) < train_images:
        return []
    base, ours = flatten(load_config(shipped_configs()[CONFIGS[dataset]])), _protocol(values)
    candidates = (cell for cell in cells() if cell.dataset == dataset)
    return [cell for cell in candidates if _protocol(base | row_flags(base, cell.settings)) == ours]
