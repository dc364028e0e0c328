"""Reading images from files, archives, bytes and arrays, as a photo viewer would show them."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import Image, ImageFile

from mucil_jax.errors import InputError, MucilError
from mucil_jax.files import image_formats, pixels
from mucil_jax.runtime import limits
from mucil_jax.runtime.budget import Budget

# Threads wait while this many pixels are being decoded, at four bytes each. A larger image is decoded alone.
_DECODED_PIXELS = Budget(25_000_000 * max(2, os.cpu_count() or 2))
# How the files start that may have more than 8 bits: TIFF, Netpbm, JPEG 2000, and a PNG that says 16.
_MAYBE_DEEP = re.compile(rb"II|MM|P[25f]|\0\0\0\x0cjP|\xff\x4f|\x89PNG.{20}\x10", re.DOTALL)
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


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
    """Sets Pillow up, and returns the formats that it can open."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit refuses a 200-megapixel phone's photos. It has no other switch.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)
    # With its usual, smaller blocks, each thread would keep the memory of the largest image that it has decoded.
    Image.core.set_block_size(max(Image.core.get_block_size(), 2**26))
    return [name for name in image_formats.DECODED if name in Image.OPEN]


def has_image_suffix(name: str) -> bool:
    """Tells whether a file name ends as an image's does."""
    return name[name.rfind(".", 1) :].lower() in image_formats.SUFFIXES


def is_image(path: Path) -> bool:
    """Tells whether a file is meant as an image, by its suffix or else by its first bytes.

    That includes pictures that cannot be decoded, such as cameras' raw files, so that they are refused by name.
    """
    if path.suffix.lower() in image_formats.SUFFIXES:
        return True
    try:
        if not path.is_file():  # Reading a pipe would wait for ever.
            return False
        with path.open("rb") as stream:
            if not image_formats.undecoded_kind(stream.read(image_formats.START_BYTES)):
                Image.open(stream, formats=_formats())
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's parsers raise many types on a file of another kind.
        return False
    return True


def without_raw_twins(paths: Iterable[Path]) -> list[Path]:
    """Drops each raw file that has a JPEG or other readable picture of the same name beside it, among `paths`."""
    paths = list(paths)
    developed = {_shot(path) for path in paths if path.suffix.lower() in image_formats.DECODED_SUFFIXES}
    return [it for it in paths if it.suffix.lower() not in image_formats.RAW_SUFFIXES or _shot(it) not in developed]


def _shot(path: Path) -> tuple[Path, str]:
    """Returns what the files of one shot share. Pixel phones end their names in `.RAW-01.COVER` and the like."""
    return path.parent, path.stem.lower().partition(".raw-0")[0]


@dataclasses.dataclass(frozen=True, slots=True)
class EncodedImage:
    """An `ImageSource` for an image in JPEG, PNG or another file format.

    Attributes:
        name: Identifies the image within its data set.
        place: Tells a user where the image is, in messages.
        read: Returns the encoded bytes.
        path: The file, if the image is all of one. Its bytes then need not be held in memory.
        inferred_levels: Set by `digest` if the image has more than 8 bits, and its range was judged from its values.
    """

    name: str
    place: str
    read: Callable[[], bytes]
    path: Path | None = None
    inferred_levels: pixels.Levels | None = dataclasses.field(default=None, init=False, compare=False)

    def digest(self) -> str:
        with self._named_errors(), self._stream() as stream:
            levels = self._levels(stream) if _MAYBE_DEEP.match(stream.read(25)) else None
            stream.seek(0)
            digest = hashlib.file_digest(stream, "sha256")
        if levels and levels.is_inferred:  # So that features from a reading at another brightness are not used.
            digest.update(f"{levels.black:g} to {levels.white:g}".encode())
            object.__setattr__(self, "inferred_levels", levels)
        return digest.hexdigest()

    def check(self) -> None:
        with self._named_errors(), self._stream() as stream:
            image = self._open(stream)
            image.draft(None, (32, 32))  # A JPEG is still read to its end, at an eighth of the size.
            with _DECODED_PIXELS.holding(image.width * image.height), contextlib.closing(image):
                image.load()

    def looks_whole(self) -> bool:
        """Tells whether this is a JPEG or PNG with its usual ending. It decodes nothing, but checks the header."""
        with self._named_errors(), self._stream() as stream:
            ending = _ENDINGS.get(self._open(stream).format or "")
            return ending is not None and stream.seek(-len(ending), os.SEEK_END) > 0 and stream.read() == ending

    def load(self, shortest_side: int = 0) -> Image.Image:
        """Returns the upright image. A JPEG is decoded at a smaller scale if that leaves it a given `shortest_side`."""
        with self._named_errors(), self._stream() as stream:
            image = self._open(stream)
            stored_size = image.size
            if shortest_side:
                image.draft(None, (shortest_side,) * 2)
            elif image.width * image.height > pixels.HUGE_PIXELS:
                image.draft(None, (pixels.SMALLEST_SIDE,) * 2)
            with _DECODED_PIXELS.holding(image.width * image.height):
                picture = pixels.Decoded(image, lambda: self._open(stream)).upright_rgb(stored_size)
                if picture is not image:
                    image.close()
            return picture

    def pixel_digest(self) -> str:
        """Returns a hexadecimal SHA-256 of the pixels as they are stored, whatever the file's tags say."""
        with self._named_errors(), self._stream() as stream:
            image = self._open(stream)
            with _DECODED_PIXELS.holding(image.width * image.height), contextlib.closing(image):
                return pixels.Decoded(image, lambda: self._open(stream)).digest()

    def _levels(self, stream: BinaryIO) -> pixels.Levels | None:
        image = self._open(stream)
        if not pixels.is_deep(image):
            return None
        with _DECODED_PIXELS.holding(image.width * image.height):
            return pixels.Decoded(image, lambda: self._open(stream)).levels

    def _stream(self) -> io.BufferedReader | io.BytesIO:
        return self.path.open("rb") if self.path and self.path.is_file() else io.BytesIO(self.read())

    def _open(self, stream: BinaryIO) -> ImageFile.ImageFile:
        """Reads the header, and refuses an image with too many pixels before any is decoded."""
        stream.seek(0)
        start = stream.read(image_formats.START_BYTES)
        suffix = Path(self.name).suffix.lower()
        if kind := image_formats.undecoded_kind(start):
            raise self._undecoded(kind)
        try:
            image = Image.open(stream, formats=_formats())
        except Image.UnidentifiedImageError as error:
            if suffix in image_formats.RAW_SUFFIXES:
                raise self._undecoded(image_formats.RAW) from error
            if suffix in image_formats.OTHER_SUFFIXES:
                raise self._undecoded(f"a {suffix} file") from error
            raise
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise pixels.too_large(self.place) from error
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise pixels.too_large(self.place)
        if image.format == "TIFF" and suffix in image_formats.RAW_SUFFIXES - {".cr2"}:
            raise self._undecoded(image_formats.RAW)
        return image

    def _undecoded(self, kind: str) -> InputError:
        return InputError(f"Cannot read the image {self.place}: it is {kind}. Export it as a JPEG, PNG or TIFF.")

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
    return EncodedImage(name, place=str(path), read=path.read_bytes, path=path)


def bytes_image(data: bytes, name: str) -> EncodedImage:
    """Makes an `ImageSource` for the bytes of an image file, which are not decoded until they are needed."""
    return EncodedImage(name, place=f"given as bytes ({name})", read=lambda: data)


def pixel_digest(source: ImageSource) -> str:
    """Returns a hexadecimal SHA-256 of an image's pixels. It stays the same when a photo manager tags the file."""
    return source.pixel_digest() if isinstance(source, EncodedImage) else pixels.Decoded(source.load()).digest()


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
