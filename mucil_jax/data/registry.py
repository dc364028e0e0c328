"""The data sets that `data.name` can choose."""

from collections.abc import Callable

from mucil_jax.config.schema import DataConfig
from mucil_jax.data import captioned, cifar100, cub, demo, folders, imagenet100, tfds
from mucil_jax.data.dataset import Dataset
from mucil_jax.errors import MucilError
from mucil_jax.registry import Registry


def _own(config: DataConfig) -> Dataset:
    if config.tfds:
        return tfds.read(config)
    if not config.path:
        raise MucilError(f"Set --config.data.path to a folder with {folders.LAYOUT}.")
    return folders.read_class_folders(folders.find_root(config.path, folders.has_class_folders, folders.LAYOUT))


DATASETS: Registry[Callable[[DataConfig], Dataset]] = Registry(
    "data set",
    {"cifar100": cifar100.load, "cub": cub.load, "imagenet100": imagenet100.load, "demo": demo.load, "folder": _own}
    | {"food101": captioned.food101, "imagenet_r": captioned.imagenet_r, "tiny_imagenet": captioned.tiny_imagenet},
)


def register_dataset(name: str, load: Callable[[DataConfig], Dataset]) -> None:
    """Makes `data.name=name` call `load` with the config's `data` section."""
    DATASETS.register(name, load)
