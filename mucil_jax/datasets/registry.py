"""The data sets that `data.name` can choose."""

from collections.abc import Callable

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import (
    captioned,
    cifar100,
    cifar100_superclasses,
    cub,
    demo,
    demo_photos,
    domains,
    imagenet100,
    layouts,
    tfds,
)
from mucil_jax.datasets.dataset import Dataset
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.files import folders, splits
from mucil_jax.runtime.registry import Registry
from mucil_jax.runtime.storage import user_path


def _load_folder(config: DataConfig) -> Dataset:
    """Loads a user's own data set, in any layout that `mucil learn` reads, or from TFDS."""
    if config.tfds:
        return tfds.read(config)
    if not config.path:
        raise ConfigError("Set ", Setting("data.path"), f" to a folder with {layouts.LAYOUT}.")
    root = user_path(config.path)
    if not root.is_dir() or any(map(layouts.has_class_folders, folders.subfolders(root))):
        root = layouts.find_root(config.path, layouts.has_class_folders, layouts.LAYOUT)
    # Tables beside `train/<class>/` hold the images' texts or concepts, and must not compete for the classes.
    train = layouts.split_folder(root, splits.TRAIN)
    has_classes = train and splits.class_names([it.name for it in folders.subfolders(train)])
    return layouts.read_labelled(root, layout="folders" if has_classes else None)


DATASETS: Registry[Callable[[DataConfig], Dataset]] = Registry(
    "data set",
    {
        "cifar100": cifar100.load,
        "cifar100_superclasses": cifar100_superclasses.load,
        "cub": cub.load,
        "demo": demo.load,
        "demo_photos": demo_photos.load,
        "domains": domains.load,
        "folder": _load_folder,
        "food101": captioned.food101,
        "imagenet100": imagenet100.load,
        "imagenet_r": captioned.imagenet_r,
        "tiny_imagenet": captioned.tiny_imagenet,
    },
)


def register_dataset(name: str, load: Callable[[DataConfig], Dataset]) -> None:
    """Adds a data set that a config can choose.

    Args:
        name: The value of `data.name` that chooses it. A built-in data set of that name is replaced, with a warning.
        load: Makes the data set from the config's `data` section.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import ArrayImage, Dataset, Split, register_dataset
        >>> def load_shades(config):
        ...     images = [ArrayImage(f"{shade}", np.full((8, 8), shade, np.uint8)) for shade in (0, 255)]
        ...     split = Split(images, labels=np.array([0, 1]))
        ...     return Dataset(["night", "day"], train=split, test=split)
        >>> register_dataset("shades", load_shades)
    """
    DATASETS.register(name, load)
