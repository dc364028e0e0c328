"""A user's own images, however they are handed over: class folders, a table, paths, PIL images or arrays."""

import dataclasses
import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from mucil_jax.errors import MucilError, listing
from mucil_jax.files import folders, image_tables, names
from mucil_jax.files.images import ArrayImage, ImageSource, array_pixels, file_image, is_image, picture_pixels
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

Picture = str | os.PathLike[str] | Image.Image | np.ndarray
Pictures = Picture | Iterable[Picture]


@dataclasses.dataclass(frozen=True)
class Photo:
    """`path` is as it was given, and "" for an image from memory. So is `group` where there is none."""

    image: ImageSource
    path: str
    label: str = ""
    group: str = ""

    @classmethod
    def of_file(cls, path: Path, label: str = "", group: str = "") -> Self:
        return cls(file_image(path, str(path)), str(path), label, group)

    @property
    def place(self) -> str:
        """The path from anywhere."""
        return os.path.abspath(self.path) if self.path else ""  # noqa: PTH100  This one leaves links alone.


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def one_photo(given: Picture, name: str = "the image") -> Photo:
    if isinstance(given, str | os.PathLike):
        return Photo.of_file(user_path(given))
    pixels = picture_pixels(given, name) if isinstance(given, Image.Image) else array_pixels(given, name)
    return Photo(ArrayImage(name, pixels), "")


def listed(given: Any) -> list[Any]:
    if isinstance(given, Image.Image) or _is_path(given):
        return [given]
    if hasattr(given, "shape") and np.asarray(given).dtype.kind in "buif":
        array = np.asarray(given)
        is_one = array.ndim < 3 or (array.ndim == 3 and (array.shape[-1] <= 4 or len(array) == 3))
        return [array] if is_one else list(array)
    if not isinstance(given, Iterable):
        raise MucilError(f"Images must be paths, PIL images or arrays, not {type(given).__name__}.")
    return list(given)


def unlabelled(given: Pictures) -> list[Photo]:
    """A folder stands for all the images in it, at any depth."""
    photos = []
    for number, item in enumerate(listed(given)):
        if _is_path(item) and (folder := user_path(item)).is_dir():
            if not (found := [Photo.of_file(path) for path in folders.files(folder) if is_image(path)]):
                raise MucilError(f"There are no images in {folder}. Check the path.")
            photos += found
        else:
            photos.append(one_photo(item, f"image {number}"))
    return photos


def labelled(
    given: Pictures, labels: Iterable[Any] | None, groups: Iterable[Any] | None, is_training: bool
) -> list[Photo]:
    """Without `labels`, `given` is a folder of class folders or a table."""
    if labels is not None:
        photos = _zipped([one_photo(item, f"image {i}") for i, item in enumerate(listed(given))], labels, groups)
    elif not isinstance(given, str | os.PathLike) or groups is not None:
        raise MucilError("Give labels with the images; or, alone, the path of a folder of class folders or of a table.")
    elif (path := user_path(given)).is_dir():
        photos = _in_class_folders(_split(path, is_training))
    elif path.is_file() and is_image(path):
        raise MucilError(f"{path} is one image, with no class. Give a folder with a folder of images for each class.")
    else:
        photos = [Photo.of_file(*row) for row in image_tables.read_image_table(path)]
    if not photos:
        raise MucilError("There are no images. Give some.")
    spelling = names.one_spelling(dict.fromkeys(photo.label for photo in photos))
    return [dataclasses.replace(photo, label=spelling[photo.label]) for photo in photos]


def _zipped(photos: Sequence[Photo], labels: Iterable[Any], groups: Iterable[Any] | None) -> list[Photo]:
    def texts(values: Iterable[Any], kind: str) -> list[str]:
        each = [values] * len(photos) if isinstance(values, str | numbers.Number) else list(values)
        if len(each) != len(photos):
            raise MucilError(f"There are {len(photos)} images and {len(each)} {kind}. Give one for each image.")
        plain = (value.item() if hasattr(value, "item") else value for value in each)
        return ["" if value is None or value != value else names.spaced(str(value)) for value in plain]  # Or NaN.

    classes, owners = texts(labels, "labels"), texts("" if groups is None else groups, "groups")
    if "" in classes:
        raise MucilError(f"Image {classes.index('')} has no label. Give it one, or leave it out.")
    return [Photo(it.image, it.path, label, group) for it, label, group in zip(photos, classes, owners, strict=True)]


def _split(root: Path, is_training: bool) -> Path:
    """A folder with `train/<class>/` in it is a data set, and has no class called `train`."""
    train = folders.train_folder(root)
    if train is None or any(path.is_file() and is_image(path) for path in folders.entries(train)):
        return root
    beside = [folder for folder in folders.subfolders(root) if folder.name.lower() not in folders.SPLITS]
    if any(is_image(path) for folder in beside for path in folders.files(folder)):
        log.warning("Reading %s as a class. If it holds class folders, name it in place of %s.", train, root)
        return root
    if (chosen := train if is_training else folders.test_folder(root)) is None:
        raise MucilError(f"{root} has a train folder but no test or val folder. Name the folder of class folders.")
    log.info("Reading %s.", chosen)
    return chosen


def _in_class_folders(root: Path) -> list[Photo]:
    by_name = folders.class_folders(root)
    photos = [Photo.of_file(path, name) for name, it in by_name.items() for path in folders.files(it) if is_image(path)]
    if not photos:
        raise MucilError(f"{root} has no class folders with images. Put each class's images in a folder of its own.")
    if loose := [path.name for path in folders.entries(root) if path.is_file() and is_image(path)]:
        log.warning("Leaving out %s in %s: an image must be in a class folder.", listing(loose, 3), root)
    if empty := sorted(by_name.keys() - {photo.label for photo in photos}):
        log.warning("Leaving out %s in %s: there are no images there.", listing(empty), root)
    return photos
