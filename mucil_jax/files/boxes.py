"""A box that an annotation file draws around something in a photo, and where that is in the photo's pixels."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

FRACTIONS = (1.0, 1.0)
_OVERHANG = 0.05  # Of a side. Annotation tools let a box at the border jut out a little.
_MOST_STRETCH = 1.02  # Rounding changes a photo's shape this much when it is scaled down.


class Box(NamedTuple):
    """An upright rectangle around one thing, measured from the photo's top left corner.

    Attributes:
        label: The thing's class.
        frame: The width and height of the whole photo in the units of the four edges. That is `FRACTIONS`, or its size
            in pixels when it was annotated. None means the pixels of the photo as it is.
    """

    label: str
    left: float
    top: float
    right: float
    bottom: float
    frame: tuple[float, float] | None = FRACTIONS

    def in_pixels(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Returns left, top, right and bottom in the upright, uncropped photo of this size, clipped to it.

        The result has no area if the box lies outside the photo, or was drawn on a picture of another shape, such as
        the photo before it was turned or cropped.
        """
        frame_width, frame_height = self.frame or (width, height)
        across = width / frame_width
        down = height / frame_height
        if self.frame != FRACTIONS and max(across, down) > _MOST_STRETCH * min(across, down):
            return 0.0, 0.0, 0.0, 0.0
        left, right = (min(max(x * across, 0.0), float(width)) for x in (self.left, self.right))
        top, bottom = (min(max(y * down, 0.0), float(height)) for y in (self.top, self.bottom))
        return left, top, right, bottom

    def is_outside(self, width: float, height: float) -> bool:
        """Tells whether it reaches far outside a photo, or lies mostly there. The size is in the units of its edges."""
        if max(-self.left / width, -self.top / height, self.right / width - 1, self.bottom / height - 1) > _OVERHANG:
            return True
        across = max(min(self.right, width) - max(self.left, 0), 0)
        down = max(min(self.bottom, height) - max(self.top, 0), 0)
        return 2 * across * down < (self.right - self.left) * (self.bottom - self.top)

    @property
    def is_usable(self) -> bool:
        """Whether it encloses some part of the photo, and is in the units of its frame."""
        width, height = self.frame or (math.inf, math.inf)
        has_area = max(self.left, 0) < min(self.right, width) and max(self.top, 0) < min(self.bottom, height)
        return has_area and not (self.frame == FRACTIONS and max(self.right, self.bottom) >= 2)


def drawn(label: str, outline: Iterable[Any], frame: tuple[float, float] | None = FRACTIONS) -> list[Box]:
    """Returns the box around the points x1, y1, x2, y2 and so on; or none, if they enclose nothing."""
    values = numbers(outline)
    if not values or len(values) % 2:
        return []
    box = Box(label, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), frame)
    return [box] if box.left < box.right and box.top < box.bottom else []


def corners(rectangle: Iterable[Any], is_centred: bool = False, degrees: float = 0) -> list[float]:
    """Turns x, y, width and height into an outline for `drawn`. Anything else gives an empty one.

    Args:
        rectangle: The four numbers.
        is_centred: Whether x and y are those of the centre, and not of the top left corner.
        degrees: How far the rectangle is turned about its centre.
    """
    values = numbers(rectangle)
    if len(values) != 4 or min(values[2:]) <= 0:
        return []
    x, y, width, height = values
    centre_x, centre_y = (x, y) if is_centred else (x + width / 2, y + height / 2)
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    across = (width * cosine + height * sine) / 2
    down = (width * sine + height * cosine) / 2
    return [centre_x - across, centre_y - down, centre_x + across, centre_y + down]


def numbers(given: Any) -> list[float]:
    """Reads a list of finite numbers, which may be text with a decimal comma. Anything else gives an empty list."""
    try:
        values = [float(it.strip(",").replace(",", ".") if isinstance(it, str) else it) for it in given]
    except (TypeError, ValueError, OverflowError):
        return []
    return values if all(map(math.isfinite, values)) and not isinstance(given, str | dict) else []
