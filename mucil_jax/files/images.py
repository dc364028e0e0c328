"""Reading images from files, archives, bytes and arrays, as a photo viewer would show them."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from mucil_jax.errors import Fix, ImageName, InputError, MucilError, Part, ResourceError, Setting
from mucil_jax.files import image_formats, jpeg_damage, pages, pixels
from mucil_jax.files.colour_spaces import colours_of
from mucil_jax.files.conversions import NO_SETTINGS, Conversion, ImageSettings
from mucil_jax.files.levels import Levels, Span
from mucil_jax.runtime import limits, stores
from mucil_jax.runtime.budget import Budget

# Threads wait while this many pixels are being decoded, at four bytes each. A larger image is decoded alone.
_DECODED_PIXELS = Budget(25_000_000 * max(2, os.cpu_count() or 2))
# How the files start that may have more than 8 bits: TIFF, Netpbm, JPEG 2000, and a PNG that says 16.
_MAYBE_DEEP = re.compile(rb"II|MM|P[256f]|\0\0\0\x0cjP|\xff\x4f|\x89PNG.{20}\x10", re.DOTALL)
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
    with contextlib.suppress(ImportError):  # It comes with the extra `heic`.
        import pillow_heif

        pillow_heif.register_heif_opener()
    # Pillow opens 16 bits with WhiteIsZero in only one of the two byte orders.
    TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit refuses a 200-megapixel phone's photos. It has no other switch.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)
    # With its usual, smaller blocks, each thread would keep the memory of the largest image that it has decoded.
    Image.core.set_block_size(max(Image.core.get_block_size(), 2**26))
    return [name for name in image_formats.DECODED if name in Image.OPEN]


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
            start = stream.read(image_formats.START_BYTES)
            if not (image_formats.undecoded_kind(start) or image_formats.HEIF_START.match(start)):
                Image.open(stream, formats=_formats())
    except Image.DecompressionBombError:
        return True
    except ResourceError:  # An object store is out of reach.
        raise
    except Exception:  # Pillow's parsers raise many types on a file of another kind.
        return False
    return True


@dataclasses.dataclass(frozen=True, slots=True)
class _File:
    """Reads a file. A `Path` would take five times the memory, for each of a million photos."""

    path: str

    def __call__(self) -> bytes:
        return Path(self.path).read_bytes()


@dataclasses.dataclass(frozen=True, slots=True)
class EncodedImage:
    """An `ImageSource` for an image in JPEG, PNG or another file format.

    Attributes:
        name: Identifies the image within its data set.
        place: Tells a user where the image is, in messages.
        read: Returns the encoded bytes.
        settings: How it is read.
        position: Its position among the images that a call was given, which its errors carry.
    """

    name: str
    place: str
    read: Callable[[], bytes]
    settings: ImageSettings = NO_SETTINGS
    position: int | None = None
    # What has taken a decoding to find out. Copies with other settings share it, and `digest` empties it when stale.
    _found: dict[object, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def path(self) -> Path | None:
        """The file on a disk, if the image is all of one. Its bytes then need not be held in memory."""
        return Path(self.read.path) if isinstance(self.read, _File) else None

    def digest(self) -> str:
        """Identifies the file, whatever the settings, and even if its picture is refused."""
        with self._named_errors(), self._stream() as stream:
            digest = hashlib.file_digest(stream, "sha256")
            if self._found.setdefault("digest", digest.digest()) != digest.digest():
                self._found.clear()
                self._found["digest"] = digest.digest()
            levels = self._levels_in_digest(stream)
        if levels and not levels.is_usual:  # Saved models know such a file by this.
            digest.update(f"{levels.black:g} to {levels.white:g}".encode())
        return digest.hexdigest()

    def findings(self) -> dict[object, Any]:
        """Returns what reading it has found out so far."""
        return dict(self._found)

    def adopt(self, findings: dict[object, Any]) -> None:
        """Takes the `findings` of a copy that another process has read, in place of its own."""
        self._found.clear()
        self._found.update(findings)

    def _levels_in_digest(self, stream: BinaryIO) -> Levels | None:
        if not _may_be_deep(stream) or not pixels.is_deep(self._open(stream), is_plain=True):
            return None
        span = self._span(stream, frame=0)
        return span.judged_alone() if span else None

    def may_be_deep(self) -> bool:
        """Tells whether its format allows more than 8 bits. A JPEG in an archive is not read only for that."""
        if not self.path and self._suffix in (".jpg", ".jpeg"):
            return False
        with self._named_errors(), self._stream() as stream:
            return _may_be_deep(stream)

    def span(self) -> Span | None:
        """Returns what is known of its black and white; None if it has only 8 bits."""
        with self._named_errors(), self._stream() as stream:
            return self._span(stream, self._picture(stream).tell()) if _may_be_deep(stream) else None

    def conversion(self) -> Conversion:
        """Says what reading does to its values, or raises if it is refused for its kind, its pages or its range."""
        if self.settings not in self._found:
            with self._named_errors(), self._stream() as stream:
                self._found[self.settings] = self._conversion(stream)
        return self._found[self.settings]

    def _conversion(self, stream: BinaryIO) -> Conversion:
        image = self._picture(stream)
        is_deep = pixels.is_deep(image, self.settings.is_plain)
        span = self._span(stream, image.tell()) if is_deep else None
        levels = self.settings.levels(span, self._named)
        colours = colours_of(image)
        steps = {f"frame {image.tell()}": image.tell(), "transparency": image.has_transparency_data}
        has_unheeded_tags = False
        if span and self.settings.is_plain:
            has_unheeded_tags = bool(colours.to_srgb or span.is_stretched or pixels.is_white_zero(image))
        else:
            steps |= {"colours": bool(colours.to_srgb), str(levels): is_deep}
        taken = tuple(step for step, is_taken in steps.items() if is_taken)
        return Conversion(taken, self.settings.judged_levels(span), colours.is_damaged, has_unheeded_tags)

    def check(self) -> None:
        self.conversion()
        with self._named_errors(), self._stream() as stream:
            image = self._picture(stream)
            with _DECODED_PIXELS.holding(image.width * image.height), contextlib.closing(image):
                if image.format in image_formats.JPEGS:
                    self._require_sound_jpeg(image, stream)
                    image.draft(None, (32, 32))  # It is still read to its end, at an eighth of the size.
                image.load()

    def looks_whole(self) -> bool:
        """Tells whether this is a JPEG or PNG with its usual ending. It decodes nothing, but checks the header."""
        with self._named_errors(), self._stream() as stream:
            ending = _ENDINGS.get(self._open(stream).format or "")
            return ending is not None and stream.seek(-len(ending), os.SEEK_END) > 0 and stream.read() == ending

    def load(self, shortest_side: int = 0) -> Image.Image:
        """Returns the upright image. A JPEG is decoded at a smaller scale if that leaves it a given `shortest_side`."""
        with self._named_errors(), self._stream() as stream:
            image = self._picture(stream)
            stored_size = image.size
            is_huge = image.width * image.height > pixels.HUGE_PIXELS
            if image.format in image_formats.JPEGS and (shortest_side or is_huge):  # A HEIF would give its thumbnail.
                image.draft(None, (shortest_side or pixels.SMALLEST_SIDE,) * 2)
            with _DECODED_PIXELS.holding(image.width * image.height):
                if image.format in image_formats.JPEGS:
                    self._require_sound_jpeg(image, stream)
                decoded = self._decoded(image, stream, self.settings.is_plain)
                picture = decoded.upright_rgb(self.settings.levels(decoded.span, self._named), stored_size)
                if picture is not image:
                    image.close()
            self._found["size", self.settings.page] = pixels.full_size(picture)
            return picture

    def upright_size(self) -> tuple[int, int]:
        """Returns the upright image's full width and height, as `load` found them or else from the file's header."""
        if size := self._found.get(("size", self.settings.page)):
            return size
        with self._named_errors(), self._stream() as stream:
            return pixels.upright_size(self._picture(stream))

    def exif_tags(self) -> dict[int, Any]:
        """Returns the main EXIF tags and the camera's; none if the file or its tags cannot be read."""
        with contextlib.suppress(InputError), self._named_errors(), self._stream() as stream:
            image = self._open(stream)
            exif = Image.Image.getexif(image)  # A PNG's own method decodes it, to look for tags behind the pixels.
            return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        return {}

    def xmp(self) -> bytes:
        """Returns the XMP packet that the file holds, or nothing."""
        with self._named_errors(), self._stream() as stream:
            image = self._open(stream)
            if image.format == "PNG" and "xmp" not in image.info:  # It may follow the pixels.
                image.load()
            packet = image.info.get("xmp") or b""
            return (packet.encode() if isinstance(packet, str) else bytes(packet)).rstrip(b"\0")

    def pixel_digest(self) -> str:
        """Returns a hexadecimal SHA-256 of all its pages' pixels as they are stored, whatever the file's tags say."""
        with self._named_errors(), self._stream() as stream:
            digest = hashlib.sha256()
            image = self._open(stream)
            for frame, (width, height) in pages.listed_frames(image, stream).items():
                if width * height > limits.IMAGE_PIXELS:
                    raise image_formats.too_large(self._named)
                image.seek(frame)
                with _DECODED_PIXELS.holding(width * height):
                    digest.update(self._decoded(image, stream).digest().encode())
            return digest.hexdigest()

    def _require_sound_jpeg(self, image: Image.Image, stream: BinaryIO) -> None:
        if "damage" not in self._found:
            stream.seek(0)
            self._found["damage"] = jpeg_damage.damage(stream.read(), is_cmyk=image.mode == "CMYK")
        if damage := self._found["damage"]:
            raise self._unreadable(f"it is damaged; {damage}. Replace it, or remove it.")
        jpeg_damage.supply_end(image)

    def _decoded(self, image: Image.Image, stream: BinaryIO, is_plain: bool = False) -> pixels.Decoded:
        frame = image.tell()
        return pixels.Decoded(image, lambda: self._open(stream, frame), is_plain)

    def _span(self, stream: BinaryIO, frame: int) -> Span | None:
        if ("span", frame) not in self._found:
            image = self._open(stream, frame)
            with _DECODED_PIXELS.holding(image.width * image.height):
                self._found["span", frame] = self._decoded(image, stream).span if pixels.is_deep(image) else None
        return self._found["span", frame]

    def _stream(self) -> io.BufferedReader | io.BytesIO:
        return path.open("rb") if (path := self.path) and path.is_file() else io.BytesIO(self.read())

    def _picture(self, stream: BinaryIO) -> ImageFile.ImageFile:
        """Opens the file's one picture, or the page that was chosen. It refuses a raw file, and unchosen pages."""
        if image_formats.ends_in_zeros(stream):
            raise self._unreadable("it is damaged, and ends in zeros. Replace it.")
        image = self._open(stream)
        if pages.is_raw(image, stream, self._suffix in image_formats.RAW_SUFFIXES):
            raise self._undecoded(image_formats.RAW)
        sizes = pages.listed_frames(image, stream)
        frame = next(iter(sizes)) if len(sizes) == 1 else self._chosen_frame(stream, sizes)
        return image if frame == image.tell() else self._open(stream, frame)

    def _chosen_frame(self, stream: BinaryIO, sizes: dict[int, tuple[int, int]]) -> int:
        if "only frame" not in self._found:
            largest = max(width * height for width, height in sizes.values())
            if largest > limits.IMAGE_PIXELS:
                raise image_formats.too_large(self._named)
            with _DECODED_PIXELS.holding(2 * largest):
                self._found["only frame"] = pages.only_picture(self._open(stream), sizes)
        if self._found["only frame"] is not None:
            return self._found["only frame"]
        page = self.settings.page
        if not 0 < page <= len(sizes):
            choose = Fix("Choose one, as with ", Setting("image_encoder.page", 1), ".")
            raise self._unreadable(
                f"it has {len(sizes)} pages or frames, numbered 1 to {len(sizes)}, with different pictures. ",
                f"This model reads page {page}." if page else choose,
                " Or save the one that you mean as a file of its own.",
            )
        return list(sizes)[page - 1]

    @property
    def _suffix(self) -> str:
        return (self.path or Path(self.name)).suffix.lower()

    def _open(self, stream: BinaryIO, frame: int | None = None) -> ImageFile.ImageFile:
        """Reads the header, and refuses an image with too many pixels before any is decoded."""
        stream.seek(0)
        start = stream.read(image_formats.START_BYTES)
        try:
            image = Image.open(stream, formats=_formats())
            if frame is not None:
                image.seek(frame)
        except Image.UnidentifiedImageError as error:
            if refusal := self._refusal(start):
                raise refusal from error
            raise
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise image_formats.too_large(self._named) from error
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise image_formats.too_large(self._named)
        return image

    def _refusal(self, start: bytes) -> InputError | None:
        """Says what kind of picture a file is that Pillow cannot open, if its first bytes or its name tell."""
        if kind := image_formats.undecoded_kind(start):
            return self._undecoded(kind)
        if image_formats.HEIF_START.match(start) and "HEIF" not in _formats():
            return self._unreadable('HEIC files need pillow-heif. Install it: pip install "mucil-jax[heic]"')
        if self._suffix in image_formats.VIDEO_SUFFIXES:
            return self._unreadable("it is a video.", image_formats.FOR_VIDEOS)
        if self._suffix in image_formats.RAW_SUFFIXES:
            return self._undecoded(image_formats.RAW)
        return self._undecoded(f"a {self._suffix} file") if self._suffix in image_formats.OTHER_SUFFIXES else None

    @property
    def _named(self) -> ImageName:
        return ImageName(self.place, self.position)

    def _unreadable(self, *cause: Part) -> InputError:
        return image_formats.unreadable(self._named, *cause)

    def _undecoded(self, kind: str) -> InputError:
        return self._unreadable(f"it is {kind}. Export it as a JPEG, PNG or TIFF.")

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        """Turns a failure to read or decode into an `InputError` that names the image."""
        try:
            yield
        except MucilError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise self._unreadable(f"{error.strerror}. Check the path.") from error
        except Exception as error:  # Pillow's decoders raise many types on a damaged file.
            cause = "not an image in a known format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise self._unreadable(f"{cause}. Replace it with a JPEG or PNG, or remove it.") from error


def _may_be_deep(stream: BinaryIO) -> bool:
    stream.seek(0)
    return bool(_MAYBE_DEEP.match(stream.read(25)))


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
    return EncodedImage(name, place=str(path), read=path.read_bytes if stores.is_address(path) else _File(str(path)))


def bytes_image(data: bytes, name: str) -> EncodedImage:
    """Makes an `ImageSource` for the bytes of an image file, which are not decoded until they are needed."""
    return EncodedImage(name, place=f"given as bytes ({name})", read=lambda: data)


def upright_size(source: ImageSource) -> tuple[int, int]:
    """Returns the width and height of an upright image. Of files, only a PNG that was never loaded is decoded."""
    return source.upright_size() if isinstance(source, EncodedImage) else pixels.full_size(source.load())


def pixel_digest(source: ImageSource) -> str:
    """Returns a hexadecimal SHA-256 of an image's pixels. It stays the same when a photo manager tags the file."""
    if isinstance(source, EncodedImage):
        return source.pixel_digest()
    return hashlib.sha256(pixels.Decoded(source.load()).digest().encode()).hexdigest()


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
