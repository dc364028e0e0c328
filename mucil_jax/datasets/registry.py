"""The data sets that `data.name` can choose."""

from collections.abc import Callable

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import captioned, cifar100, cub, demo, imagenet100, layouts, tfds
from mucil_jax.datasets.dataset import Dataset
from mucil_jax.errors import MucilError
from mucil_jax.runtime.registry import Registry


def _own(config: DataConfig) -> Dataset:
    if config.tfds:
        return tfds.read(config)
    if not config.path:
        raise MucilError(f"Set `data.path` to a folder with {layouts.LAYOUT}.")
    return layouts.read_class_folders(layouts.find_root(config.path, layouts.has_class_folders, layouts.LAYOUT))


DATASETS: Registry[Callable[[DataConfig], Dataset]] = Registry(
    "data set",
    {"cifar100": cifar100.load, "cub": cub.load, "imagenet100": imagenet100.load, "demo": demo.load, "folder": _own}
    | {"food101": captioned.food101, "imagenet_r": captioned.imagenet_r, "tiny_imagenet": captioned.tiny_imagenet},
)


def register_dataset(name: str, load: Callable[[DataConfig], Dataset]) -> None:
    """Makes `data.name=name` call `load` with the config's `data` section."""
    DATASETS.register(name, load)
