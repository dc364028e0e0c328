"""Collecting a user's images, however they are given: class folders, a table, paths, bytes, PIL images or arrays."""

import dataclasses
import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, image_tables, names
from mucil_jax.files.images import (
    ArrayImage,
    ImageSource,
    array_pixels,
    bytes_image,
    file_image,
    is_image,
    pil_pixels,
)
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

# One image as a caller gives it: a path, the bytes of an image file, a PIL image or an array of pixels.
Picture = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray
Pictures = Picture | Iterable[Picture]


@dataclasses.dataclass(frozen=True)
class Photo:
    """One of a user's images, with what they said about it.

    Attributes:
        image: Reads the image.
        path: Its path as it was given. It is empty for an image from memory.
        label: Its class name, or empty if it is unlabelled.
        group: The name of its group of related images, such as a camera burst, or empty if it has none.
    """

    image: ImageSource
    path: str
    label: str = ""
    group: str = ""

    @classmethod
    def of_file(cls, path: Path, label: str = "", group: str = "") -> Self:
        """Makes the photo of an image file, without reading it yet."""
        return cls(image=file_image(path, str(path)), path=str(path), label=label, group=group)

    @property
    def place(self) -> str:
        """The absolute path, or empty for an image from memory."""
        return os.path.abspath(self.path) if self.path else ""  # noqa: PTH100  `resolve` would follow links.


def one_photo(given: Picture, name: str = "the image") -> Photo:
    """Makes the photo of one image. Messages call it `name` if it has no path."""
    if isinstance(given, str | os.PathLike):
        return Photo.of_file(user_path(given))
    if _is_encoded(given):
        return Photo(bytes_image(bytes(given), name), path="")  # type: ignore[arg-type]
    pixels = pil_pixels(given, name) if isinstance(given, Image.Image) else array_pixels(given, name)
    return Photo(ArrayImage(name, pixels), path="")


def _is_encoded(given: object) -> bool:
    """Tells whether something holds the bytes of an image file. A view with several axes holds pixels."""
    return isinstance(given, bytes | bytearray) or (isinstance(given, memoryview) and given.ndim == 1)


def listed(given: Any) -> list[Any]:
    """Turns one image, an array of several, or any iterable of images into a list of images."""
    if isinstance(given, str | os.PathLike | Image.Image) or _is_encoded(given):
        return [given]
    if hasattr(given, "shape") and np.asarray(given).dtype.kind in "buif":
        array = np.asarray(given)
        # Three channels first also count as one image, so that it is refused and not read as three grey ones.
        is_one_image = array.ndim < 3 or (array.ndim == 3 and (array.shape[-1] <= 4 or len(array) == 3))
        return [array] if is_one_image else list(array)
    if not isinstance(given, Iterable):
        raise InputError(f"Images must be paths, bytes, PIL images or arrays, not {type(given).__name__}.")
    return list(given)


def unlabelled(given: Pictures) -> list[Photo]:
    """Collects photos without labels. A folder stands for all the images in it, at any depth."""
    photos = []
    for number, item in enumerate(listed(given)):
        if isinstance(item, str | os.PathLike) and user_path(item).is_dir():
            photos += _all_in_folder(user_path(item))
        else:
            photos.append(one_photo(item, f"image {number}"))
    return photos


def _all_in_folder(folder: Path) -> list[Photo]:
    photos = [Photo.of_file(path) for path in folders.files(folder) if is_image(path)]
    if not photos:
        raise InputError(f"There are no images in {folder}. Check the path.")
    return photos


def labelled(
    given: Pictures, labels: Iterable[Any] | None, groups: Iterable[Any] | None, is_training: bool
) -> list[Photo]:
    """Collects photos with their labels, and gives each class one spelling.

    Args:
        given: The images. Without `labels`, it is the path of a folder of class folders or of a table.
        labels: A class name for each image, or one for them all.
        groups: A group for each image, or one for them all. It needs `labels`.
        is_training: Whether to read a data set's training folder, and not its test folder.
    """
    if labels is not None:
        photos = [one_photo(item, f"image {number}") for number, item in enumerate(listed(given))]
        photos = _with_labels(photos, labels, groups)
    elif isinstance(given, str | os.PathLike) and groups is None:
        photos = _from_folder_or_table(user_path(given), is_training)
    else:
        raise InputError("Give labels with the images; or, alone, the path of a folder of class folders or of a table.")
    if not photos:
        raise InputError("There are no images. Give some.")
    spelling = names.one_spelling(dict.fromkeys(photo.label for photo in photos))
    return [dataclasses.replace(photo, label=spelling[photo.label]) for photo in photos]


def _with_labels(photos: Sequence[Photo], labels: Iterable[Any], groups: Iterable[Any] | None) -> list[Photo]:
    """Gives each photo its label and group. A blank label is an error."""
    label_names = _one_name_each(labels, len(photos), "labels")
    group_names = _one_name_each("" if groups is None else groups, len(photos), "groups")
    if "" in label_names:
        raise InputError(f"Image {label_names.index('')} has no label. Give it one, or leave it out.")
    return [
        dataclasses.replace(photo, label=label, group=group)
        for photo, label, group in zip(photos, label_names, group_names, strict=True)
    ]


def _one_name_each(given: Iterable[Any], count: int, argument: str) -> list[str]:
    """Turns labels or groups into `count` names. A single value stands for all, and None or NaN is blank."""
    values = [given] * count if isinstance(given, str | numbers.Number) else list(given)
    if len(values) != count:
        raise InputError(f"There are {count} images and {len(values)} {argument}. Give one for each image.")
    scalars = (value.item() if hasattr(value, "item") else value for value in values)
    return ["" if names.is_missing(value) else names.spaced(str(value)) for value in scalars]


def _from_folder_or_table(path: Path, is_training: bool) -> list[Photo]:
    """Reads labelled photos from a folder of class folders, a data set's folder, or a table."""
    if path.is_dir():
        return _from_class_folders(_class_folders_root(path, is_training))
    if path.is_file() and is_image(path):
        raise InputError(f"{path} is one image, with no class. Give a folder with a folder of images for each class.")
    return [Photo.of_file(row.path, row.label, row.group) for row in image_tables.read_image_table(path)]


def _class_folders_root(root: Path, is_training: bool) -> Path:
    """Returns the training or test folder if `root` is a data set, with `train/<class>/` in it; or else `root`."""
    train = folders.train_folder(root)
    if train is None or folders.images_directly_in(train):
        return root
    others = [folder for folder in folders.subfolders(root) if folder.name.lower() not in folders.SPLIT_NAMES]
    if any(is_image(path) for folder in others for path in folders.files(folder)):
        log.warning("Reading %s as a class. If it holds class folders, name it in place of %s.", train, root)
        return root
    chosen = train if is_training else folders.test_folder(root)
    if chosen is None:
        raise InputError(f"{root} has a train folder but no test or val folder. Name the folder of class folders.")
    log.info("Reading %s.", chosen)
    return chosen


def _from_class_folders(root: Path) -> list[Photo]:
    """Labels each image with the name of its class folder."""
    images = folders.class_images(root)
    if not any(images.values()):
        raise InputError(f"{root} has no class folders with images. Put each class's images in a folder of its own.")
    if empty := sorted(name for name, paths in images.items() if not paths):
        log.warning("Leaving out %s in %s: there are no images there.", listing(empty), root)
    return [Photo.of_file(path, name) for name, paths in images.items() for path in paths]
