"""Taking PIL images and arrays as images, so that they are read as the files that would hold them are."""

import dataclasses
import functools
import io

import numpy as np
from PIL import Image, ImageFile

from mucil_jax.errors import InputError
from mucil_jax.files import image_formats, jpeg_damage, pixels
from mucil_jax.files.conversions import NO_SETTINGS, Conversion, ImageSettings
from mucil_jax.files.images import ArrayImage, ImageSource
from mucil_jax.files.levels import Span
from mucil_jax.runtime import limits


@dataclasses.dataclass(frozen=True, slots=True)
class HeldImage:
    """An `ImageSource` for pixels in memory that are yet to be converted: those of more than 8 bits, or not in sRGB.

    Attributes:
        name: What messages call it.
        decoded: The pixels.
        settings: How it is read.
    """

    name: str
    decoded: pixels.Decoded
    settings: ImageSettings = NO_SETTINGS

    @property
    def place(self) -> str:
        return self.name

    def digest(self) -> str:
        """Identifies the values. Models of version 0.1.0 know an image by its 8 bits, without its profile."""
        if self.decoded.is_deep and not self.settings.is_plain:
            return self.decoded.digest()
        picture = self.decoded.plain().upright_rgb(self.settings.levels(self.span(), self.name))
        return ArrayImage(self.name, np.asarray(picture)).digest()

    def span(self) -> Span | None:
        """Returns what is known of its black and white; None if it has only 8 bits."""
        return self.decoded.span

    def conversion(self) -> Conversion:
        """Says what reading does to its values, or raises if it is refused for its range."""
        levels = self.settings.levels(self.span(), self.name)
        colours = self.decoded.colours
        steps = (str(levels), colours.digest, f"inverted: {self.decoded.is_inverted}")
        return Conversion(steps, self.settings.judged_levels(self.span()), colours.is_damaged)

    def check(self) -> None:
        self.conversion()

    def load(self) -> Image.Image:
        decoded = self.decoded.plain() if self.decoded.is_deep and self.settings.is_plain else self.decoded
        return decoded.upright_rgb(self.settings.levels(self.span(), self.name))


def memory_image(given: object, name: str) -> ImageSource:
    """Makes an `ImageSource` for a PIL image, at its current frame, or for an array. Messages call it `name`.

    An array's shape is (height, width) or (height, width, channels). It holds 16-bit numbers, or values from 0 to 255
    or to 1.
    """
    if isinstance(given, Image.Image):
        return _pil_image(given, name)
    array = pixels.checked_array(given, name)
    if (array.dtype.kind, array.dtype.itemsize) == ("u", 2):
        return HeldImage(name, pixels.Decoded.of_array(array))
    return ArrayImage(name, pixels.eight_bit_pixels(array, name))


def _pil_image(image: Image.Image, name: str) -> ImageSource:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise pixels.too_large(name)
    try:  # A PIL image may be read from its file only now.
        stream = getattr(image, "fp", None)
        is_jpeg = image.format in image_formats.JPEGS
        data = b""
        if stream and getattr(image, "tile", None) and (pixels.is_deep(image) or is_jpeg):
            stream.seek(0)
            data = stream.read()
        if data and is_jpeg and (damage := jpeg_damage.damage(data, is_cmyk=image.mode == "CMYK")):
            raise InputError(f"Cannot read {name}: it is damaged; {damage}. Replace it, or leave it out.")
        decoded = pixels.Decoded(image, functools.partial(_opened, data, image) if data else None)
        if not (decoded.is_deep or decoded.colours.to_srgb or decoded.colours.is_damaged):
            return ArrayImage(name, pixels.checked_array(decoded.upright_rgb(), name))
        decoded.detach()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {name}: {error}.") from error
    return HeldImage(name, decoded)


def _opened(data: bytes, like: Image.Image) -> ImageFile.ImageFile:
    """Opens an image's bytes again, at the same frame."""
    image = Image.open(io.BytesIO(data), formats=[like.format or ""])
    image.seek(like.tell())
    return image
