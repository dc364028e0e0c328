"""Taking PIL images and arrays as images, so that they are read as the files that would hold them are."""

import dataclasses
import functools
import io

import numpy as np
from PIL import Image, ImageFile

from mucil_jax.errors import ImageName, InputError
from mucil_jax.files import image_formats, jpeg_damage, pixels
from mucil_jax.files.conversions import NO_SETTINGS, Conversion, ImageSettings
from mucil_jax.files.images import ArrayImage, ImageSource
from mucil_jax.files.levels import Span
from mucil_jax.runtime import limits


@dataclasses.dataclass(frozen=True, slots=True)
class HeldImage:
    """An `ImageSource` for pixels in memory that are yet to be converted: those of more than 8 bits, or not in sRGB.

    Attributes:
        named: What messages call it.
        decoded: The pixels.
        settings: How it is read.
    """

    named: ImageName
    decoded: pixels.Decoded
    settings: ImageSettings = NO_SETTINGS

    @property
    def name(self) -> str:
        return self.named.name

    place = name

    def digest(self) -> str:
        """Identifies the values. Models of version 0.1.0 know an image by its 8 bits, without its profile."""
        if self.decoded.is_deep and not self.settings.is_plain:
            return self.decoded.digest()
        picture = self.decoded.plain().upright_rgb(self.settings.levels(self.span(), self.named))
        return ArrayImage(self.name, np.asarray(picture)).digest()

    def span(self) -> Span | None:
        """Returns what is known of its black and white; None if it has only 8 bits."""
        return self.decoded.span

    def conversion(self) -> Conversion:
        """Says what reading does to its values, or raises if it is refused for its range."""
        levels = self.settings.levels(self.span(), self.named)
        colours = self.decoded.colours
        steps = (str(levels), colours.digest, f"inverted: {self.decoded.is_inverted}")
        return Conversion(steps, self.settings.judged_levels(self.span()), colours.is_damaged)

    def check(self) -> None:
        self.conversion()

    def load(self) -> Image.Image:
        decoded = self.decoded.plain() if self.decoded.is_deep and self.settings.is_plain else self.decoded
        return decoded.upright_rgb(self.settings.levels(self.span(), self.named))


def memory_image(given: object, name: str, position: int | None = None) -> ImageSource:
    """Makes an `ImageSource` for a PIL image, at its current frame, or for an array. Messages call it `name`.

    An array's shape is (height, width) or (height, width, channels). It holds 16-bit numbers, or values from 0 to 255
    or to 1.
    """
    named = ImageName(name, position)
    if isinstance(given, Image.Image):
        return _pil_image(given, named)
    array = _checked_array(given, named)
    if (array.dtype.kind, array.dtype.itemsize) == ("u", 2):
        return HeldImage(named, pixels.Decoded.of_array(array))
    return ArrayImage(name, _eight_bit_pixels(array, named))


def _pil_image(image: Image.Image, name: ImageName) -> ImageSource:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise image_formats.too_large(name)
    try:  # A PIL image may be read from its file only now.
        stream = getattr(image, "fp", None)
        is_jpeg = image.format in image_formats.JPEGS
        data = b""
        if stream and getattr(image, "tile", None) and (pixels.is_deep(image) or is_jpeg):
            stream.seek(0)
            data = stream.read()
        if data and is_jpeg and (damage := jpeg_damage.damage(data, is_cmyk=image.mode == "CMYK")):
            raise InputError("Cannot read ", name, f": it is damaged; {damage}. Replace it, or leave it out.")
        decoded = pixels.Decoded(image, functools.partial(_opened, data, image) if data else None)
        if not (decoded.is_deep or decoded.colours.to_srgb or decoded.colours.is_damaged):
            return ArrayImage(name.name, _checked_array(decoded.upright_rgb(), name))
        decoded.detach()
    except (OSError, ValueError) as error:
        raise InputError("Cannot read ", name, f": {error}.") from error
    return HeldImage(name, decoded)


def _opened(data: bytes, like: Image.Image) -> ImageFile.ImageFile:
    """Opens an image's bytes again, at the same frame."""
    image = Image.open(io.BytesIO(data), formats=[like.format or ""])
    image.seek(like.tell())
    return image


def _checked_array(given: object, name: ImageName) -> np.ndarray:
    """Returns an array of one image's pixels, of shape (height, width, channels)."""
    array = np.asarray(given)
    if array.dtype.kind not in "buif":
        raise InputError(
            "Images must be paths, bytes, PIL images or arrays of numbers, and ", name, f" is {given!r:.60}."
        )
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(
            "The shape of ",
            name,
            f" is {array.shape}. Give (height, width) or (height, width, channels), and several images as a list.",
        )
    if array.shape[0] * array.shape[1] > limits.IMAGE_PIXELS:
        raise image_formats.too_large(name)
    return np.atleast_3d(array)


def _eight_bit_pixels(array: np.ndarray, name: ImageName) -> np.ndarray:
    """Converts a checked array of values from 0 to 255, or to 1, to 8-bit RGB pixels."""
    white = 1 if array.dtype.kind in "bf" and array.max() < 1.5 else 255
    if not (array.min() >= -0.01 * white and array.max() <= 1.01 * white):
        raise InputError(
            "The values of ",
            name,
            f" run from {array.min():.3g} to {array.max():.3g}. Give pixels from 0 to 255, or from 0 to 1, "
            "that are not normalised.",
        )
    if array.dtype != np.uint8:
        array = np.clip(np.rint(array.astype(np.float32) * (255 / white)), 0, 255).astype(np.uint8)
    if array.shape[2:] == (3,):
        return array
    return np.asarray(
        pixels.Decoded(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)).upright_rgb()
    )
