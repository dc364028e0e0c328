"""Reading images from files, archives, bytes and arrays, as a photo viewer would show them."""

import contextlib
import dataclasses
import functools
import hashlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image

from mucil_jax.errors import InputError, MucilError
from mucil_jax.runtime import limits

# Pillow knows more, but some of those start other programs (EPS) or are not pictures (HDF5).
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
    | {".pbm", ".jp2", ".heic", ".heif"}
)
_HUGE_PIXELS = 50_000_000
_TRANSPOSE_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageSource(Protocol):
    """One image that is read on demand. Any object with these four members will do.

    Its methods may be called from several threads. If the image is bad, they raise an `InputError` that names it.
    `file_image` and `ArrayImage` are ready-made ones.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import ArrayImage, ImageSource
        >>> image: ImageSource = ArrayImage("train/night/0", np.zeros((4, 6), np.uint8))
        >>> image.load().mode
        'RGB'
    """

    @property
    def name(self) -> str:
        """Identifies the image within its data set, wherever that is stored: `train/apple/01.png`."""

    def digest(self) -> str:
        """Returns a hexadecimal SHA-256 of the content."""

    def check(self) -> None:
        """Raises if `load` would, at a lower cost where the format allows."""

    def load(self) -> Image.Image:
        """Returns the upright image in 8-bit RGB."""


@functools.cache
def _formats() -> list[str]:
    """Sets Pillow up, and returns those of `_FORMATS` that it can open."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit refuses a 200-megapixel phone's photos. It has no other switch.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)
    return [name for name in _FORMATS if name in Image.OPEN]


def has_image_suffix(name: str) -> bool:
    """Tells whether a file name ends as an image's does."""
    return PurePath(name).suffix.lower() in _SUFFIXES


def is_image(path: Path) -> bool:
    """Tells whether a file is meant as an image, by its suffix or else by its first bytes."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        Image.open(path, formats=_formats()).close()
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's parsers raise many types on a file of another kind.
        return False
    return True


def to_rgb(image: Image.Image) -> Image.Image:
    """Turns `image` upright, brings deep pixels to 8 bits, and lays transparent parts on white."""
    image = _upright(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Turns an image as its EXIF orientation tag says.

    Pillow's `exif_transpose` also writes the tags back, which fails on the odd ones of some cameras.
    """
    image.load()  # This turns a TIFF already, and drops its tag.
    try:
        turn = _TRANSPOSE_FOR_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Its parser raises many types. A viewer shows such a picture as it is stored.
        return image
    return image if turn is None else image.transpose(turn)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scales deep pixels to 8 bits. Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    pixels = np.nan_to_num(np.asarray(image, np.float64))
    # Only 16-bit modes state their range. For the others, take the smallest usual one that holds the picture.
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((top for top in ranges if pixels.max() <= top), pixels.max())
    return Image.fromarray(np.clip(np.rint(pixels * (255 / white)), 0, 255).astype(np.uint8))


@dataclasses.dataclass(frozen=True, slots=True)
class EncodedImage:
    """An `ImageSource` for an image in JPEG, PNG or another file format.

    Attributes:
        name: Identifies the image within its data set.
        place: Tells a user where the image is, in messages.
        read: Returns the encoded bytes.
    """

    name: str
    place: str
    read: Callable[[], bytes]

    def digest(self) -> str:
        with self._named_errors():
            return hashlib.sha256(self.read()).hexdigest()

    def check(self) -> None:
        with self._named_errors(), self._open() as image:
            image.draft(None, (32, 32))  # A JPEG is still read to its end, at an eighth of the size.
            image.load()

    def load(self) -> Image.Image:
        with self._named_errors(), self._open() as image:
            if image.width * image.height > _HUGE_PIXELS:  # Many are decoded at once, and a JPEG can come smaller.
                image.draft(None, (2048, 2048))
            return to_rgb(image)

    def _open(self) -> Image.Image:
        """Reads the header, and refuses an image with too many pixels before any is decoded."""
        try:
            image = Image.open(io.BytesIO(self.read()), formats=_formats())
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise _too_large(self.place) from error
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise _too_large(self.place)
        return image

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        """Turns a failure to read or decode into an `InputError` that names the image."""
        try:
            yield
        except MucilError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"Cannot read the image {self.place}: {error.strerror}. Check the path.") from error
        except Exception as error:  # Pillow's decoders raise many types on a damaged file.
            cause = "not an image in a known format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(
                f"Cannot read the image {self.place}: {cause}. Replace it with a JPEG or PNG, or remove it."
            ) from error


def _too_large(name: str) -> InputError:
    return InputError(f"The image {name} has more than the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down.")


def pil_pixels(image: Image.Image, name: str) -> np.ndarray:
    """Converts a PIL image to upright 8-bit RGB pixels. Messages call it `name`."""
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise _too_large(name)
    try:
        return array_pixels(np.asarray(to_rgb(image)), name)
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
        raise _too_large(name)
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
    return np.asarray(to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)))


def _white_level(array: np.ndarray) -> int:
    """Returns the value that stands for white in an array of pixels."""
    if array.dtype == np.uint16:
        return 65535
    return 1 if array.dtype.kind in "bf" and array.max() < 1.5 else 255


def file_image(path: Path, name: str) -> EncodedImage:
    """Makes an `ImageSource` for an image file, which is not read until it is needed.

    Args:
        path: The file.
        name: Identifies the image within its data set, wherever that is stored.

    Example:
        >>> from pathlib import Path
        >>> from mucil_jax import file_image
        >>> file_image(Path("fruit/train/apple/01.png"), "train/apple/01.png").name
        'train/apple/01.png'
    """
    return EncodedImage(name, place=str(path), read=path.read_bytes)


def bytes_image(data: bytes, name: str) -> EncodedImage:
    """Makes an `ImageSource` for the bytes of an image file, which are not decoded until they are needed."""
    return EncodedImage(name, place=f"given as bytes ({name})", read=lambda: data)


def read_part(path: Path, offset: int, size: int) -> bytes:
    """Reads `size` bytes from `offset` on, such as one member of an archive."""
    with path.open("rb") as stream:
        stream.seek(offset)
        return stream.read(size)


@dataclasses.dataclass(frozen=True, slots=True)
class ArrayImage:
    """An `ImageSource` for pixels in memory.

    Attributes:
        name: Identifies the image within its data set.
        pixels: 8-bit values, of shape (height, width) or (height, width, 3).

    Example:
        >>> import numpy as np
        >>> from mucil_jax import ArrayImage
        >>> ArrayImage("train/night/0", np.zeros((4, 6, 3), np.uint8)).load().size
        (6, 4)
    """

    name: str
    pixels: np.ndarray

    def digest(self) -> str:
        """Returns a hexadecimal SHA-256 of the shape and the pixels."""
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).hexdigest()

    def check(self) -> None:
        """Does nothing: pixels in memory are always readable."""

    def load(self) -> Image.Image:
        """Returns the pixels as an RGB image."""
        return Image.fromarray(self.pixels).convert("RGB")
