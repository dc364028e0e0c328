"""Turning decoded pixels of any mode into an upright 8-bit RGB picture, a strip at a time to save memory."""

import hashlib
import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mucil_jax.errors import InputError
from mucil_jax.runtime import limits

HUGE_PIXELS = 50_000_000  # A larger image is scaled down as it is read,
SMALLEST_SIDE = 2048  # by a whole factor that leaves its sides this long or longer.

_FULL_SIZE = "mucil_full_size"
_STRIP_PIXELS = 1_000_000
# Cameras and microscopes save 8, 10, 12 or 14 bits in a file of 16, and seldom say so.
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_TRANSPOSE_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Box = tuple[int, int, int, int]


class Levels(NamedTuple):
    """The values that stand for black and white in an image of more than 8 bits."""

    black: float
    white: float

    @property
    def is_inferred(self) -> bool:
        """Whether the values were judged from the picture, and are not the usual ones of 16 bits or of floats."""
        return self not in ((0, 1), (0, 65535))

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """Scales values to 8 bits."""
        scaled = (np.nan_to_num(values.astype(np.float64)) - self.black) * (255 / (self.white - self.black))
        return np.clip(np.rint(scaled), 0, 255).astype(np.uint8)


class Decoded:
    """An image's pixels as its file has them.

    Args:
        image: The image, which need not be loaded yet.
        reopen: Opens its file again. Pillow keeps only the high byte of 16-bit colour, and this is for the low one.
    """

    def __init__(self, image: Image.Image, reopen: Callable[[], ImageFile.ImageFile] | None = None) -> None:
        self._image = image
        self._low_bytes: Image.Image | None = None
        has_two_bytes = _has_deep_colour(image)
        image.load()  # This turns a TIFF already, and drops its tag.
        if reopen and has_two_bytes and np.max(image.getextrema()[:3]) < 64:
            self._low_bytes = _low_bytes(reopen())
        self.levels = self._levels() if self._low_bytes or _is_deep_grey(image) else None

    def _strips(self, multiple: int = 1) -> Iterator[Box]:
        width, height = self._image.size
        rows = multiple * max(1, _STRIP_PIXELS // max(1, width * multiple))
        return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))

    def _values(self, box: Box) -> np.ndarray:
        values = np.asarray(self._image.crop(box))
        if self._low_bytes is None:
            return values
        return (values.astype(np.uint16) << 8 | np.asarray(self._low_bytes.crop(box)))[..., :3]

    def digest(self) -> str:
        """Returns a hexadecimal SHA-256 of the size, the palette and the values."""
        digest = hashlib.sha256(repr((self._image.size, self._image.getpalette())).encode())
        for box in self._strips():
            digest.update(self._values(box).tobytes())
        return digest.hexdigest()

    def _levels(self) -> Levels:
        stated = np.max(getattr(self._image, "tag_v2", {}).get(ExifTags.Base.MaxSampleValue, 0))
        return _levels_of(map(self._values, self._strips()), int(stated))

    def _rgb(self, box: Box) -> Image.Image:
        """Converts a strip to 8 bits, and lays its transparent parts on white."""
        strip = self._image.crop(box)
        if self.levels:
            alpha = strip.getchannel("A") if strip.mode == "RGBA" else None
            strip = Image.fromarray(self.levels.to_bytes(self._values(box)))
            if alpha:
                strip.putalpha(alpha)
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        return strip.convert("RGB")

    def upright_rgb(self, stored_size: tuple[int, int] | None = None) -> Image.Image:
        """Returns the picture as a viewer shows it. Given the file's `stored_size`, it scales a huge one down."""
        picture = image = self._image
        is_huge = stored_size and image.width * image.height > HUGE_PIXELS
        factor = max(1, min(image.size) // SMALLEST_SIDE) if is_huge else 1
        if image.mode != "RGB" or image.has_transparency_data or self.levels or factor > 1:
            picture = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
            for box in self._strips(factor):
                picture.paste(self._rgb(box).reduce(factor), (0, box[1] // factor))
        if (turn := _turn(image)) is not None:
            picture = picture.transpose(turn)
        if stored_size and max(stored_size) > max(picture.size):
            picture.info[_FULL_SIZE] = tuple(sorted(stored_size, reverse=picture.width > picture.height))
        return picture


def full_size(picture: Image.Image) -> tuple[int, int]:
    """Returns the width and height of an upright photo, though it may have been scaled down as it was read."""
    return picture.info.get(_FULL_SIZE, picture.size)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Reads an image's EXIF orientation. Pillow's `exif_transpose` also writes the tags back, and fails on odd ones."""
    try:
        return _TRANSPOSE_FOR_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Its parser raises many types. A viewer shows such a picture as it is stored.
        return None


def is_deep(image: Image.Image) -> bool:
    """Tells whether an image that has not been loaded has more than 8 bits in a channel."""
    return _is_deep_grey(image) or _has_deep_colour(image)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _has_deep_colour(image: Image.Image) -> bool:
    return any(_DEEP_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", ()))


def _low_bytes(image: ImageFile.ImageFile) -> Image.Image:
    """Decodes 16-bit colour in the opposite byte order, so that Pillow keeps the low bytes."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(swapped, value))
        return _DEEP_COLOUR.sub(lambda it: it[1] + opposite[it[2]], value) if isinstance(value, str) else value

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[arg-type]
    image.load()
    return image


def _levels_of(parts: Iterator[np.ndarray], stated_white: int = 0) -> Levels:
    """Takes the smallest usual range that holds a picture, unless its file states one that does."""
    lowest = highest = 0.0
    is_float = False
    is_widened = True  # From 8 bits, which repeats each byte. Such a picture is dark because it is meant to be.
    for part in parts:
        is_float = part.dtype.kind == "f"
        values = part[np.isfinite(part)] if is_float else part
        lowest = min(lowest, float(values.min(initial=0)))
        highest = max(highest, float(values.max(initial=0)))
        is_widened = is_widened and not is_float and not (values % 257).any()
    if lowest < -0.05 * highest:  # Signed values, as of a CT scan.
        return Levels(lowest, highest)
    if is_float and highest < 64:
        return Levels(0, max(highest, 1))
    if is_widened and highest <= 65535:
        return Levels(0, 65535)
    if highest <= stated_white < 65535:
        return Levels(0, stated_white)
    return Levels(0, next((white for white in _WHITE_LEVELS if highest <= white), highest))


def too_large(name: str) -> InputError:
    """Makes the error for an image with too many pixels."""
    return InputError(f"The image {name} has more than the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down.")


def pil_pixels(image: Image.Image, name: str) -> np.ndarray:
    """Converts a PIL image to upright 8-bit RGB pixels. Messages call it `name`."""
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise too_large(name)
    try:
        return array_pixels(np.asarray(Decoded(image).upright_rgb()), name)
    except (OSError, ValueError) as error:  # A PIL image is read from its file only now.
        raise InputError(f"Cannot read {name}: {error}.") from error


def array_pixels(given: object, name: str) -> np.ndarray:
    """Converts an array to 8-bit RGB pixels. Messages call it `name`.

    Its shape is (height, width) or (height, width, channels). It holds 16-bit numbers, or values from 0 to 255 or to 1.
    """
    array = np.asarray(given)
    if array.dtype.kind not in "buif":
        raise InputError(f"Images must be paths, bytes, PIL images or arrays of numbers, and {name} is {given!r:.60}.")
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(
            f"The shape of {name} is {array.shape}. Give (height, width) or (height, width, channels), and several "
            "images as a list."
        )
    if array.shape[0] * array.shape[1] > limits.IMAGE_PIXELS:
        raise too_large(name)
    white = _white_level(array)
    if not (array.min() >= -0.01 * white and array.max() <= 1.01 * white):
        raise InputError(
            f"The values of {name} run from {array.min():.3g} to {array.max():.3g}. Give pixels from 0 to 255, or "
            "from 0 to 1, that are not normalised."
        )
    if array.dtype != np.uint8:
        array = np.clip(np.rint(array.astype(np.float32) * (255 / white)), 0, 255).astype(np.uint8)
    if array.shape[2:] == (3,):
        return array
    return np.asarray(Decoded(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)).upright_rgb())


def _white_level(array: np.ndarray) -> int:
    """Returns the value that stands for white in an array of pixels."""
    if array.dtype == np.uint16:
        return int(_levels_of(iter([array])).white)
    return 1 if array.dtype.kind in "bf" and array.max() < 1.5 else 255
