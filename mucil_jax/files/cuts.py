"""Windows in a photo, and reading what lies in one from the full-size file."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from mucil_jax.files.images import EncodedImage, ImageSource, upright_size

Window = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels of the upright photo.
Size = tuple[int, int]

LARGE_SIDE = 700  # A photo with no side this long has little to show that the first look misses.
MOST_WINDOWS = 4

_VERY_WIDE = 1.9  # Times its shorter side. A 16:9 frame is not.
_CONTEXT = 1.3  # A window is this much wider than its box.
_LEAST_SIDE = 224
_MOST_AREA = 0.6  # Of the photo. A larger window would show its subject hardly larger.
_SHARP_SIDE = 600  # A JPEG is decoded at a smaller scale, if its window keeps this many pixels.


def is_large(size: Size) -> bool:
    return max(size) >= LARGE_SIDE


def tiles(size: Size) -> list[Window]:
    """Cuts a very wide or very tall photo into about square parts. Any other photo has none."""
    width, height = size
    if max(size) < _VERY_WIDE * min(size):
        return []
    count = min(round(max(size) / min(size)), MOST_WINDOWS)
    edges = [max(size) * at // count for at in range(count + 1)]
    pairs = itertools.pairwise(edges)
    return [(start, 0, end, height) if width > height else (0, start, width, end) for start, end in pairs]


def around(boxes: Sequence[Sequence[float]], size: Size, least: float = 0) -> list[Window]:
    """Returns a window for each of the first small boxes that lie in no earlier window, as square as the photo allows.

    `least` is a window's shortest side as a share of the photo's, for boxes that are only roughly right.
    """
    found: list[Window] = []
    for box in boxes:
        corners = np.reshape(box, (2, 2))
        side = max(_CONTEXT * np.ptp(corners, axis=0).max(), least * min(size), min(_LEAST_SIDE, min(size) / 2))
        sides = np.ceil(np.minimum(side, size))
        start = np.clip(corners.mean(axis=0) - sides / 2, 0, size - sides).round()
        is_shown = any((corners[0] >= it[:2]).all() and (corners[1] <= it[2:]).all() for it in found)
        if sides.prod() <= _MOST_AREA * math.prod(size) and not is_shown:
            left, top, right, bottom = map(int, (*start, *(start + sides)))
            found.append((left, top, right, bottom))
        if len(found) == MOST_WINDOWS:
            break
    return found


@dataclasses.dataclass(frozen=True)
class Cut:
    """An `ImageSource` for what lies in a window of another."""

    image: ImageSource
    window: Window

    @property
    def name(self) -> str:
        return self.image.name

    def digest(self) -> str:
        return hashlib.sha256(f"{self.image.digest()} {self.window}".encode()).hexdigest()

    def check(self) -> None:
        self.image.check()

    def load(self) -> Image.Image:
        size = upright_size(self.image)
        left, top, right, bottom = self.window
        if isinstance(self.image, EncodedImage):
            photo = self.image.load(math.ceil(min(size) * _SHARP_SIDE / min(right - left, bottom - top, *size)))
        else:
            photo = self.image.load()
        edges = np.array(self.window) * np.tile(np.divide(photo.size, size), 2)
        return photo.crop((*np.floor(edges[:2]), *np.minimum(np.ceil(edges[2:]), photo.size)))
