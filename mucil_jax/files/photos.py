"""Collecting a user's images, however they are given: class folders, a table, paths, bytes, PIL images or arrays."""

import dataclasses
import numbers
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from mucil_jax.errors import Argument, InputError, listing
from mucil_jax.files import label_lists, layouts, names
from mucil_jax.files.boxes import Box
from mucil_jax.files.image_formats import has_video_suffix
from mucil_jax.files.images import EncodedImage, ImageSource, bytes_image, file_image
from mucil_jax.files.layouts.claims import Authority, ClassIds, Given, Labelled
from mucil_jax.files.memory_images import memory_image
from mucil_jax.runtime.storage import absolute, user_path

# One image as a caller gives it: a path, the bytes of an image file, a PIL image or an array of pixels.
# The server gives an upload as an `EncodedImage`, so that messages call it by its file's name.
Picture = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray | EncodedImage
Pictures = Picture | Iterable[Picture]


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    """One of a user's images, with what they said about it.

    Attributes:
        image: Reads the image.
        path: Its path as it was given. It is empty for an image from memory.
        label: Its class name, or empty if it is unlabelled.
        group: The name of its group of related images, such as a camera burst, or empty if it has none.
        source: The absolute path of the file that gave its label: a table, or the photo itself in a class folder.
            It is empty for a label that was passed as an argument.
        authority: Who stands behind its label.
        boxes: The boxes that the same file draws in it.
        further: Its other classes, for a multi-label model.
    """

    image: ImageSource
    path: str
    label: str = ""
    group: str = ""
    source: str = ""
    authority: Authority = "listed"
    boxes: tuple[Box, ...] = ()
    further: tuple[str, ...] = ()

    @classmethod
    def of_file(cls, path: Path, label: str = "", group: str = "", **more: Any) -> Self:
        """Makes the photo of an image file, without reading it yet."""
        return cls(image=file_image(path, str(path)), path=str(path), label=label, group=group, **more)

    @property
    def classes(self) -> tuple[str, ...]:
        """All its class names."""
        return (self.label, *self.further) if self.label else ()

    def with_classes(self, classes: Iterable[str]) -> Self:
        """Returns the photo with just these classes, each once."""
        label, *further = dict.fromkeys(classes) or [""]
        return dataclasses.replace(self, label=label, further=tuple(further))

    @property
    def place(self) -> str:
        """The absolute path, or empty for an image from memory."""
        return absolute(self.path) if self.path else ""

    @property
    def is_video(self) -> bool:
        """Whether it is a file that is named as a video is."""
        return isinstance(self.image, EncodedImage) and has_video_suffix(self.image.name)


def one_photo(given: Picture, position: int | None = None) -> Photo:
    """Makes the photo of one image. Its errors carry its `position` among several, and name it so if it has no path."""
    name = "the image" if position is None else f"image {position}"
    if isinstance(given, str | os.PathLike):
        path = user_path(given)
        return Photo(dataclasses.replace(file_image(path, str(path)), position=position), path=str(path))
    if _is_encoded(given):
        given = bytes_image(bytes(given), name)  # type: ignore[arg-type]
    if isinstance(given, EncodedImage):
        return Photo(dataclasses.replace(given, position=position), path=str(given.path or ""))
    return Photo(memory_image(given, name, position), path="")


def _is_encoded(given: object) -> bool:
    """Tells whether something holds the bytes of an image file. A view with several axes holds pixels."""
    return isinstance(given, bytes | bytearray) or (isinstance(given, memoryview) and given.ndim == 1)


def listed(given: Any) -> list[Any]:
    """Turns one image, an array of several, or any iterable of images into a list of images."""
    if isinstance(given, str | os.PathLike | Image.Image | EncodedImage) or _is_encoded(given):
        return [given]
    if hasattr(given, "shape") and np.asarray(given).dtype.kind in "buif":
        array = np.asarray(given)
        # Three channels first also count as one image, so that it is refused and not read as three grey ones.
        is_one_image = array.ndim < 3 or (array.ndim == 3 and (array.shape[-1] <= 4 or len(array) == 3))
        return [array] if is_one_image else list(array)
    if not isinstance(given, Iterable):
        raise InputError(f"Images must be paths, bytes, PIL images or arrays, not {type(given).__name__}.")
    return list(given)


def labelled(
    given: Pictures,
    labels: Iterable[Any] | None,
    groups: Iterable[Any] | None,
    is_training: bool,
    class_ids: ClassIds = dict,
    layout: str | None = None,
    is_multi_label: bool = False,
) -> list[Photo]:
    """Collects photos with their labels, and gives each class and group one spelling.

    Args:
        given: The images. Without `labels`, it is the path of a folder or of a table.
        labels: A class name for each image, or one for them all.
        groups: A group for each image, or one for them all. It needs `labels`.
        is_training: Whether to read a data set's training folder, and not its test folder.
        class_ids: Gives the model's classes, to tell which rows of a table from `predict` have been corrected.
        layout: The reader to use, of `layouts.NAMES`. By default it is the one that recognises the folder or file.
        is_multi_label: Whether an image may have several classes, or none. Its label may then be a list.
    """
    from mucil_jax.files.layouts import choosing  # Answering needs none of the readers, and starts sooner without.

    if layout is not None and layout not in layouts.NAMES:
        raise InputError("There is no ", Argument("layout"), f" {layout!r}. Choose one of {', '.join(layouts.NAMES)}.")
    if layout is not None and labels is not None:
        raise InputError(
            Argument("layout"), " says how a folder or a file gives its labels. Leave it out, or give no labels."
        )
    if labels is not None:
        photos = [one_photo(item, number) for number, item in enumerate(listed(given))]
        photos = _with_labels(photos, labels, groups, class_ids() if is_multi_label else None)
    elif isinstance(given, str | os.PathLike) and groups is None:
        rows = choosing.read(Given(user_path(given), class_ids, is_multi_label), is_training, layout)
        photos = list(map(_photo_of, rows))
    else:
        raise InputError("Give labels with the images; or, alone, the path of a folder of class folders or of a table.")
    if not photos:
        raise InputError("There are no images. Give some.")
    spelling = names.one_spelling(dict.fromkeys(label for photo in photos for label in photo.classes))
    class_of = {names.loose(label): label for label in spelling.values()}
    group_spelling = {names.group_key(photo.group): photo.group for photo in reversed(photos)}
    return [
        dataclasses.replace(
            photo.with_classes(map(spelling.__getitem__, photo.classes)),
            group=group_spelling[names.group_key(photo.group)],
            boxes=tuple(box._replace(label=class_of[names.loose(box.label)]) for box in photo.boxes),
        )
        for photo in photos
    ]


def _photo_of(row: Labelled) -> Photo:
    """Makes the photo of a reader's row. Each class and each box is kept once."""
    classes = {names.loose(label): label for label in reversed(row.labels)}
    boxes = tuple(dict.fromkeys(box for box in row.boxes if names.loose(box.label) in classes))
    source = absolute(row.source)
    photo = Photo.of_file(row.path, group=row.group, source=source, authority=row.authority, boxes=boxes)
    return photo.with_classes(classes[names.loose(label)] for label in row.labels)


def _with_labels(
    photos: Sequence[Photo], labels: Iterable[Any], groups: Iterable[Any] | None, known: Collection[str] | None
) -> list[Photo]:
    """Gives each photo its classes and its group. A blank label is an error, and an empty list means no class.

    `known` are the classes of a multi-label model, and None for any other.
    """
    is_multi_label = known is not None
    if is_multi_label and hasattr(labels, "columns") and hasattr(labels, "to_dict"):  # A data frame of marks.
        labels = labels.to_dict("records")
    values = _one_each(labels, len(photos), "labels")
    label_lists.refuse_bare_marks(values, "The list of labels")
    lists = [label_lists.of_value(it, known) for it in values]
    group_names = one_name_each("" if groups is None else groups, len(photos), "groups")
    for number, (value, own) in enumerate(zip(values, lists, strict=True)):
        if not (own or (is_multi_label and isinstance(value, Collection) and not isinstance(value, str))):
            fix = (
                "Give it one, or an empty list if it shows no class."
                if is_multi_label
                else "Give it one, or leave it out."
            )
            raise InputError(f"Image {number} has no label. {fix}")
        if len(own) > 1 and not is_multi_label:
            raise InputError(f"Image {number} has several classes: {listing(own)}. Give it one.", label_lists.ALLOW)
    return [
        dataclasses.replace(photo.with_classes(label_lists.real(own) if is_multi_label else own), group=group)
        for photo, own, group in zip(photos, lists, group_names, strict=True)
    ]


def _one_each(given: Iterable[Any], count: int, argument: str) -> list[Any]:
    """Turns labels or groups into `count` values. A single value stands for all."""
    values = [given] * count if isinstance(given, str | numbers.Number) else list(given)
    if len(values) != count:
        raise InputError(f"There are {count} images and {len(values)} {argument}. Give one for each image.")
    return values


def one_name_each(given: Iterable[Any], count: int, argument: str) -> list[str]:
    """The same, as names. None or NaN is blank."""
    values = _one_each(given, count, argument)
    scalars = (value.item() if hasattr(value, "item") else value for value in values)
    return ["" if names.is_missing(value) else names.spaced(str(value)) for value in scalars]
