"""Small pictures of a place in a photo, with what lies around it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

SIDE = 144  # Of a picture's longer side, in pixels.
PHOTO_SIDE = 4 * SIDE  # A photo need not be loaded larger: a picture has at least a quarter of its shorter side.

_CONTEXT = 1.6  # A picture's side, over its box's longer one.
_YELLOW = "#ffe14d"


def plain(photo: Image.Image, box: Sequence[float], side: int = SIDE) -> Image.Image:
    """Cuts out a box with its surroundings, as squarely as the photo allows."""
    window, size = _window(photo, box, side)
    return photo.resize(size, Image.Resampling.BICUBIC, window, reducing_gap=2)


def boxed(photo: Image.Image, box: Sequence[float], side: int = SIDE) -> Image.Image:
    """The same, with the box drawn in."""
    window, size = _window(photo, box, side)
    picture = plain(photo, box, side)
    corners = (np.reshape(box, (2, 2)) - window[:2]) * size / np.subtract(window[2:], window[:2])
    left, top, right, bottom = np.clip(corners, 1, np.subtract(size, 2)).round().ravel()
    draw = ImageDraw.Draw(picture)
    draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black")  # So that it shows on yellow too.
    draw.rectangle((left, top, right, bottom), outline=_YELLOW, width=round(2 * side / SIDE))
    return picture


def outlined(photo: Image.Image, box: Sequence[float], mask: Image.Image) -> Image.Image:
    """The same, with a tint on what is white in `mask`, which has the photo's size, and a line around it."""
    window, size = _window(photo, box, SIDE)
    picture = plain(photo, box)
    inside = mask.resize(size, Image.Resampling.NEAREST, window)
    picture = Image.composite(Image.blend(picture, Image.new("RGB", size, _YELLOW), 0.35), picture, inside)
    picture.paste(_YELLOW, mask=ImageChops.subtract(inside.filter(ImageFilter.MaxFilter(3)), inside))
    return picture


def _window(
    photo: Image.Image, box: Sequence[float], side: int
) -> tuple[tuple[float, float, float, float], tuple[int, int]]:
    """Returns the part of the photo that the picture shows, and the picture's size."""
    corners = np.reshape(box, (2, 2))
    sides = np.minimum(max(_CONTEXT * np.ptp(corners, axis=0).max(), min(photo.size) / 4), photo.size)
    left, top = np.clip(corners.mean(axis=0) - sides / 2, 0, photo.size - sides).tolist()
    right, bottom = np.minimum(np.add([left, top], sides), photo.size).tolist()
    width, height = np.maximum(sides * side / sides.max(), 1).round().astype(int).tolist()
    return (left, top, right, bottom), (width, height)
