"""Turning decoded pixels of any mode into an upright 8-bit sRGB picture, a strip at a time to save memory."""

import copy
import dataclasses
import functools
import hashlib
import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mucil_jax.files.colour_spaces import Colours, colours_of
from mucil_jax.files.levels import ALL_16_BITS, Levels, Span

HUGE_PIXELS = 50_000_000  # A larger image is scaled down as it is read,
SMALLEST_SIDE = 2048  # by a whole factor that leaves its sides this long or longer.

_FULL_SIZE = "mucil_full_size"
_STRIP_PIXELS = 1_000_000
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_DEEP_GREY_WITH_ALPHA = "LA;16B"
_VISIBLE = 32  # A pixel shows if its grey differs by more than this from the background's.
_TRANSPOSE_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TRANSPOSE_FOR_ORIENTATION[orientation] for orientation in (5, 6, 7, 8)]

Box = tuple[int, int, int, int]


class Decoded:
    """An image's pixels as its file has them, with what the file says about them.

    Args:
        image: The image, which should not have been loaded yet.
        reopen: Opens its file again. Pillow keeps only the high byte of 16-bit colour, and this is for the low one.
        is_plain: Whether an image of more than 8 bits is only scaled, as the models of version 0.1.0 have learned it:
            its profile, its transparent colour and the tag WhiteIsZero are then passed over.
    """

    def __init__(
        self, image: Image.Image, reopen: Callable[[], ImageFile.ImageFile] | None = None, is_plain: bool = False
    ) -> None:
        self._image = image
        self.is_deep = is_deep(image, is_plain)
        heeds_tags = not (is_plain and self.is_deep)
        self.colours = colours_of(image) if heeds_tags else Colours()
        self._tags = dict(getattr(image, "tag_v2", {})) if self.is_deep else {}
        self.is_inverted = heeds_tags and self.is_deep and is_white_zero(image)
        self._clear_value = image.info.get("transparency") if self.is_deep and heeds_tags else None
        self._maxval = _maxval(image)
        self._low_bytes: Image.Image | None = None
        if self.is_deep:
            _keep_high_bytes(image)
        image.load()  # This turns a TIFF already, and drops its tag.
        self._turn = _turn(image)
        if reopen and self.is_deep and not _is_deep_grey(image):
            is_dark = np.max(image.getextrema()[:3]) < 64
            self._low_bytes = _low_bytes(reopen()) if is_dark or self._clear_value is not None else None

    @classmethod
    def of_array(cls, values: np.ndarray) -> Self:
        """Takes 16-bit values, of shape (height, width, channels)."""
        if values.shape[2] == 1:
            return cls(Image.fromarray(values[..., 0].astype(np.uint16)))
        values = values[..., [0, 0, 0, 1]] if values.shape[2] == 2 else values
        decoded = cls(Image.fromarray((values >> 8).astype(np.uint8)))
        if values.shape[2] == 4:
            alpha = values[..., 3]
            decoded._image.putalpha(Image.fromarray(Span.of([alpha]).judged_alone().to_bytes(alpha)))
        decoded.is_deep = True
        decoded._low_bytes = Image.fromarray(values[..., :3].astype(np.uint8))
        return decoded

    def detach(self) -> None:
        """Copies the pixels, so that their owner may change or close the image."""
        self._image = self._image.copy()

    def _strips(self, multiple: int = 1) -> Iterator[Box]:
        width, height = self._image.size
        rows = multiple * max(1, _STRIP_PIXELS // max(1, width * multiple))
        return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))

    @property
    def _has_only_high_bytes(self) -> bool:
        return self.is_deep and self._low_bytes is None and not _is_deep_grey(self._image)

    def _values(self, box: Box) -> np.ndarray:
        values = np.asarray(self._image.crop(box))
        if self._has_only_high_bytes:
            return values[..., :3].astype(np.uint16) * 257
        if self._low_bytes is None:
            return values
        return values[..., :3].astype(np.uint16) << 8 | np.asarray(self._low_bytes.crop(box))[..., :3]

    def digest(self) -> str:
        """Returns a hexadecimal SHA-256 of the size, the palette and the values."""
        digest = hashlib.sha256(repr((self._image.size, self._image.getpalette())).encode())
        for box in self._strips():
            digest.update(self._values(box).tobytes())
            if self.is_deep and self._image.mode == "RGBA":
                digest.update(self._image.crop(box).getchannel("A").tobytes())
        return digest.hexdigest()

    @functools.cached_property
    def span(self) -> Span | None:
        """What is known of its black and white; None if it has only 8 bits."""
        if not self.is_deep:
            return None
        tagged = int(np.max(self._tags.get(ExifTags.Base.MaxSampleValue, 0)))
        if self._has_only_high_bytes:
            span = Span(highest=256 * float(np.max(self._image.getextrema()[:3])))
        else:
            span = dataclasses.replace(Span.of(map(self._values, self._strips())), tagged_highest=tagged)
        if 0 < self._maxval < 65535:
            return dataclasses.replace(span, stated_white=self._maxval, is_stretched=True)
        if self.colours.is_named:
            return dataclasses.replace(span, stated_white=65535)
        # Some programs put each picture's own peak in the tag. It is a white level if it is the top of some bits.
        if max(span.highest, 255) <= tagged < 65535 and not tagged & (tagged + 1) and not span.lowest:
            return dataclasses.replace(span, stated_white=tagged)
        is_packed = self._tags.get(ExifTags.Base.BitsPerSample) == (12,)
        return dataclasses.replace(span, stated_white=4095) if is_packed else span

    def _strip(self, box: Box, levels: Levels | None) -> Image.Image:
        """Converts a strip to 8-bit sRGB, as RGB or RGBA."""
        strip = self._image.crop(box)
        alpha = None
        if levels and not (self._has_only_high_bytes and levels == ALL_16_BITS):
            values = self._values(box)
            alpha = strip.getchannel("A") if strip.mode == "RGBA" else None
            if self._clear_value is not None:
                alpha = Image.fromarray(np.atleast_3d(values != self._clear_value).any(axis=2))
            scaled = levels.to_bytes(values)
            strip = Image.fromarray(255 - scaled if self.is_inverted else scaled)
        elif strip.has_transparency_data:
            strip = strip.convert("RGBA")
            alpha = strip.getchannel("A")
        if self.colours.to_srgb:
            strip = self.colours.to_srgb(strip.convert(self.colours.mode))
        strip = strip.convert("RGB")
        if alpha:
            strip.putalpha(alpha)
        return strip

    def _background(self, levels: Levels | None) -> str:
        """Returns the colour for transparent parts: white, unless next to nothing of the picture would show on it."""
        if not self._image.has_transparency_data:
            return "white"
        on_white = on_black = 0
        for box in self._strips():
            strip = self._strip(box, levels)
            on_white += sum(_laid_on("white", strip).convert("L").histogram()[: 255 - _VISIBLE])
            if 100 * on_white >= self._image.width * self._image.height:
                return "white"
            on_black += sum(_laid_on("black", strip).convert("L").histogram()[_VISIBLE + 1 :])
        return "black" if 100 * on_white < on_black else "white"

    def upright_rgb(self, levels: Levels | None = None, stored_size: tuple[int, int] | None = None) -> Image.Image:
        """Returns the picture as a viewer shows it.

        Args:
            levels: Its black and white, if it has more than 8 bits.
            stored_size: The size in its file. Given that, a huge picture is scaled down.
        """
        picture = image = self._image
        is_huge = stored_size and image.width * image.height > HUGE_PIXELS
        factor = max(1, min(image.size) // SMALLEST_SIDE) if is_huge else 1
        if image.mode != "RGB" or image.has_transparency_data or levels or self.colours.to_srgb or factor > 1:
            background = self._background(levels)
            picture = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
            for box in self._strips(factor):
                picture.paste(_laid_on(background, self._strip(box, levels)).reduce(factor), (0, box[1] // factor))
        if self._turn is not None:
            picture = picture.transpose(self._turn)
        if stored_size and max(stored_size) > max(picture.size):
            picture.info[_FULL_SIZE] = stored_size[::-1] if self._turn in _SIDEWAYS else stored_size
        return picture

    def plain(self) -> Self:
        """Returns the same pixels, without the tags that `is_plain` passes over."""
        plain = copy.copy(self)
        plain.colours = Colours()
        plain.is_inverted = False
        plain._clear_value = None
        return plain


def _laid_on(colour: str, strip: Image.Image) -> Image.Image:
    if strip.mode != "RGBA":
        return strip
    return Image.alpha_composite(Image.new("RGBA", strip.size, colour), strip).convert("RGB")


def full_size(picture: Image.Image) -> tuple[int, int]:
    """Returns the width and height of an upright photo, though it may have been scaled down as it was read."""
    return picture.info.get(_FULL_SIZE, picture.size)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Returns the width and height that an opened file's picture has once it is turned upright."""
    is_turned = image.format != "TIFF" and _turn(image) in _SIDEWAYS  # Pillow gives a TIFF's size as turned.
    return (image.height, image.width) if is_turned else image.size


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Reads an image's EXIF orientation. Pillow's `exif_transpose` also writes the tags back, and fails on odd ones."""
    try:
        return _TRANSPOSE_FOR_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Its parser raises many types. A viewer shows such a picture as it is stored.
        return None


def is_deep(image: Image.Image, is_plain: bool = False) -> bool:
    """Tells whether an image that has not been loaded has more than 8 bits in a channel. `Decoded` has `is_plain`."""
    formats = [str(tile.args) for tile in getattr(image, "tile", ())]
    if _is_deep_grey(image) or any(map(_DEEP_COLOUR.search, formats)):
        return True
    return not is_plain and (_DEEP_GREY_WITH_ALPHA in formats or _is_deep_ppm(image))


def is_white_zero(image: Image.Image) -> bool:
    """Tells whether a TIFF says that zero is white. Pillow follows that only up to 8 bits."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _maxval(image: Image.Image) -> int:
    """Returns the white of a Netpbm file if Pillow's own decoder is going to scale by it, and else 0."""
    tiles: list[Any] = getattr(image, "tile", [])
    return tiles[0].args[-1] if tiles and image.mode != "1" and tiles[0].codec_name.startswith("ppm") else 0


def _is_deep_ppm(image: Any) -> bool:
    return image.mode == "RGB" and _maxval(image) == 65535 and image.tile[0].codec_name == "ppm"


def _keep_high_bytes(image: Any) -> None:
    """Has a 16-bit PPM decoded like other 16-bit colour. Its own decoder rounds the low bytes away."""
    if _is_deep_ppm(image):
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]


def _low_bytes(image: ImageFile.ImageFile) -> Image.Image:
    """Decodes 16-bit colour in the opposite byte order, so that Pillow keeps the low bytes."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(swapped, value))
        return _DEEP_COLOUR.sub(lambda it: it[1] + opposite[it[2]], value) if isinstance(value, str) else value

    if image.tile[0].args == _DEEP_GREY_WITH_ALPHA:  # Read as four bytes, of which the second is the grey's low one.
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return image.getchannel(1).convert("RGB")
    _keep_high_bytes(image)
    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[arg-type]
    image.load()
    return image
