"""Reading CUB-200-2011's numbered lists, and people's answers on the attributes of each photo (Wah et al., 2011)."""

import io
import os
import re
import warnings
from pathlib import Path

import numpy as np

from mucil_jax.concepts.lists import PhotoAnswers
from mucil_jax.errors import DamagedError, InputError
from mucil_jax.files import text_files
from mucil_jax.runtime import limits

ANSWERS = Path("attributes", "image_attribute_labels.txt")

_NOT_VISIBLE = 1  # The lowest certainty.
_FOUR_NUMBERS = re.compile(rb"\s*(\d{1,9}\s+){3}\d{1,9}(\s|$)")
_FIX = "Each line must start with an image, an attribute, 1 or 0, and a certainty. Unpack CUB again."


def numbered_lines(path: Path) -> dict[int, str]:
    """Reads one of CUB's files of `<id> <value>` lines, in order of id."""
    try:
        rows = [line.split(maxsplit=1) for line in text_files.read_text(path).splitlines() if line.strip()]
        return dict(sorted((int(key), value.strip()) for key, value in rows))
    except ValueError as error:
        raise DamagedError(f"{path} is damaged: each line must be a number and a value. Unpack CUB again.") from error


def attribute_file(root: Path) -> Path | None:
    """Finds attributes.txt. The official archive puts it beside CUB_200_2011, and copies often move it inside."""
    places = (root, root / "attributes", root.resolve().parent)
    return next((place / "attributes.txt" for place in places if (place / "attributes.txt").is_file()), None)


def attribute_phrases(path: Path) -> dict[int, str]:
    """Reads the attributes as phrases, by id: `has_wing_color::blue` becomes `wing color: blue`."""
    return {
        number: name.removeprefix("has_").replace("::", ": ").replace("_", " ")
        for number, name in numbered_lines(path).items()
    }


def root_around(path: Path) -> Path:
    """Returns the folder with images.txt, which is the one above that of the answers."""
    root = Path(os.path.normpath(path.parent / ".."))
    if not (root / "images.txt").is_file():
        raise InputError(f"{path} numbers its images, and {root} has no images.txt. Put it in CUB_200_2011/attributes.")
    return root


def read_answers(path: Path) -> PhotoAnswers:
    """Reads image_attribute_labels.txt. Each photo is named by its path within `images/`.

    An answer of "not visible" is unknown, and so is one that the file lacks.
    """
    if not path.is_file():
        raise InputError(f"Cannot read {path}: No such file. Check the path.")
    root = root_around(path)
    names_file = attribute_file(root)
    if names_file is None:
        raise InputError(f"{path} numbers its attributes, and no attributes.txt is near it. Copy that into {root}.")
    photos = numbered_lines(root / "images.txt")
    phrases = attribute_phrases(names_file)
    if len(photos) * len(phrases) > limits.PHOTO_LABELS:
        raise InputError(f"{path} is for more than the limit of {limits.PHOTO_LABELS:,} labels. Use fewer photos.")
    data = text_files.read_bytes(path, limits.TEXT_TABLE_BYTES)
    photo, attribute, present, certainty = _numbers(data, path).T

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            lines = [number for number, line in enumerate(data.split(b"\n"), 1) if line.strip()]
            raise InputError(f"In {path}, line {lines[is_bad.argmax()]}, {problem}")

    refuse(~np.isin(photo, list(photos)), f"the image is not in {root / 'images.txt'}. Use files from one archive.")
    refuse(~np.isin(attribute, list(phrases)), f"the attribute is not in {names_file}. Use files from one archive.")
    refuse(~np.isin(present, (0, 1)), f"the third number is neither 1 nor 0. {_FIX}")
    cells = np.asarray(np.searchsorted(list(photos), photo) * len(phrases) + np.searchsorted(list(phrases), attribute))
    is_known = certainty != _NOT_VISIBLE
    said = np.where(present == 1, 1, -1).astype(np.int8)
    labels = np.zeros(len(photos) * len(phrases), np.int8)
    labels[cells[is_known]] = said[is_known]
    refuse(is_known & (labels[cells] != said), "the answer is contradicted by another line. Remove one of the two.")
    return PhotoAnswers(list(photos.values()), list(phrases.values()), labels.reshape(len(photos), len(phrases)))


def _numbers(data: bytes, path: Path) -> np.ndarray:
    """Reads the first four numbers of each line. Some lines of the official file have six fields, and not five."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of an empty file.
            numbers = np.loadtxt(io.BytesIO(data), np.int32, comments=None, usecols=range(4), ndmin=2)
    except ValueError as error:
        lines = enumerate(data.split(b"\n"), 1)
        bad = next((number for number, line in lines if line.strip() and not _FOUR_NUMBERS.match(line)), 1)
        raise InputError(f"Cannot read line {bad} of {path}. {_FIX}") from error
    if not len(numbers):
        raise InputError(f"{path} is empty. Unpack CUB again.")
    return numbers
