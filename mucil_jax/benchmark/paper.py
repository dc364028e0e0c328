"""The papers' tables: the settings of each cell, and the figures that the paper gives for it.

Tables M1 to M4 are from the exemplar masking paper, and the rest from MuCIL's.

Where a paper states no protocol, one is assumed: 5 experiences and 2,000 exemplars for MuCIL's Tables 4, A6 and A9 to
A11, and 10 experiences for Table M1.
"""

import csv
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from mucil_jax.config.files import load_config, shipped_configs
from mucil_jax.config.resolving import OPERATIONAL_KEYS, OPTIONS, FlagText, flatten, keys, resolve
from mucil_jax.methods.inputs import encoders_class
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime.plugin_code import UNKNOWN
from mucil_jax.runtime.storage import RESOURCES

# The shipped config that has the paper's settings for each data set.
CONFIGS = {
    "cifar100": "cifar100",
    "cub": "cub",
    "imagenet100": "inet100",
    "food101": "food101",
    "imagenet_r": "imagenet_r",
    "tiny_imagenet": "tiny_imagenet",
}

DEVIATIONS = (
    "The concept lists for CIFAR-100 and ImageNet-100 are not the paper's, unless the run was given those.",
    "The last epoch is kept. The released code keeps the epoch that does best on the test images.",
    "The paper names neither its CBMs' backbone nor its baselines' settings, so those figures will not match.",
    "For Tables 4, A6 and A9 to A11 the paper gives no protocol; 5 experiences and 2,000 exemplars are assumed.",
    "docs/methods.md lists the smaller differences.",
)

_MASKING_DEVIATIONS = (
    "Exemplar masking's equations are reconstructed, and its generated captions were never released.",
    "docs/image-and-text.md lists what the supplement leaves open, and what is chosen here.",
)


@dataclasses.dataclass(frozen=True)
class _FullSize:
    """The sizes that tell a whole data set from a sample of it."""

    classes: int
    min_test_images: int
    min_train_images: int


_FULL_SIZES = {
    "cifar100": _FullSize(classes=100, min_test_images=10_000, min_train_images=50_000),
    "cub": _FullSize(classes=200, min_test_images=5794, min_train_images=5994),
    "imagenet100": _FullSize(classes=100, min_test_images=5000, min_train_images=125_000),
    "food101": _FullSize(classes=101, min_test_images=22_000, min_train_images=67_000),
    "imagenet_r": _FullSize(classes=200, min_test_images=5800, min_train_images=23_000),
    "tiny_imagenet": _FullSize(classes=200, min_test_images=10_000, min_train_images=100_000),
}
# A run may differ from the paper in these keys and still follow its protocol.
_FREE_KEYS = OPERATIONAL_KEYS | {"seed", "data.path", "data.concepts", "data.texts", "data.tfds"}


@dataclasses.dataclass(frozen=True)
class Cell:
    """One cell of a paper's table: the `settings` that reproduce it, and its `quoted` figures by metric."""

    table: str
    row: str
    dataset: str
    settings: Mapping[str, Any]
    quoted: Mapping[str, float]

    @property
    def deviations(self) -> tuple[str, ...]:
        """The known differences between this code and the cell's paper."""
        return _MASKING_DEVIATIONS if self.table.startswith("M") else DEVIATIONS


@functools.cache
def cells() -> list[Cell]:
    """Returns the cells of all the tables, from the CSV files that ship with the package."""
    rows = []
    for name in ("mucil_paper.csv", "masking_paper.csv"):
        with (RESOURCES / name).open(encoding="utf-8", newline="") as stream:
            rows += [{key: text for key, text in row.items() if text} for row in csv.DictReader(stream)]
    return [
        Cell(
            table=row["table"],
            row=row["row"],
            dataset=row["dataset"],
            settings={key: FlagText(text) for key, text in row.items() if key in keys() or key.startswith(OPTIONS)},
            quoted={key.removeprefix("quoted."): float(text) for key, text in row.items() if key.startswith("quoted.")},
        )
        for row in rows
    ]


def row_flags(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags that turn the config `base` into a row with these `settings`.

    A config's training settings were chosen for its own method. So a row with another method also gets flags that
    restore that method's defaults, unless both methods tune the same backbone.
    """
    base_method = str(base.get("method", keys()["method"].default))
    method = str(settings.get("method", base_method))
    if method == base_method or all(encoders_class(METHODS[it]).tunes_backbone for it in (method, base_method)):
        return dict(settings)
    defaults = dict(METHODS[method].defaults)
    if settings.get("scenario", base.get("scenario")) == "online" and "train.epochs" in defaults:
        defaults["train.epochs"] = 1
    return {key: value for key, value in defaults.items() if base.get(key, value) != value} | dict(settings)


def _protocol(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the resolved settings that a run must share with a cell to be compared with it."""
    resolved = flatten(resolve(values, METHODS[str(values["method"])].defaults))
    unused = {"replay.size"} if resolved.get("replay.strategy") == "none" else set()
    ignored = _FREE_KEYS | unused
    return {key: value for key, value in resolved.items() if key not in ignored and not key.endswith(".revision")}


def _uses_whole_dataset(results: Mapping[str, Any], size: _FullSize) -> bool:
    experiences = results["experiences"]
    return (
        len(results["class_order"]) == size.classes
        and sum(experience["test_images"] for experience in experiences) >= size.min_test_images
        and sum(experience["train_images"] for experience in experiences) >= size.min_train_images
    )


def quoted_for(results: Mapping[str, Any]) -> list[Cell]:
    """Returns the cells whose protocol is exactly that of a run's results."""
    values = flatten(results["config"])
    dataset = values["data.name"]
    is_built_in = results["code"].get("method", UNKNOWN) == UNKNOWN
    is_quoted = is_built_in and any(cell.settings.get("method") == values["method"] for cell in cells())
    if dataset not in _FULL_SIZES or not is_quoted or not results["complete"]:
        return []
    if not _uses_whole_dataset(results, _FULL_SIZES[dataset]):
        return []
    base = flatten(load_config(shipped_configs()[CONFIGS[dataset]]))
    protocol = _protocol(values)
    candidates = (cell for cell in cells() if cell.dataset == dataset)
    return [cell for cell in candidates if _protocol(base | row_flags(base, cell.settings)) == protocol]
