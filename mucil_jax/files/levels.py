"""Choosing the values that stand for black and white in images of more than 8 bits.

A model that has no level yet judges each image alone.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

# Cameras and microscopes save 8, 10, 12 or 14 bits in a file of 16, and seldom say so.
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_SMALL_FLOAT = 64  # Floats below this are no counts of a sensor.
_OVERSHOOT = 1.01  # Resampling leaves floats a little above white.
_NOISE = 0.05  # Subtracting a background leaves values below black, by up to this share of white.
_FEW_SHADES = 3  # So few values may all be multiples of 257 by chance.


class Levels(NamedTuple):
    """The values that stand for black and white."""

    black: float
    white: float

    @property
    def is_usual(self) -> bool:
        """Whether these are the levels of 16 bits, or of floats."""
        return self in ((0, 1), (0, 65535))

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """Scales values to 8 bits."""
        scaled = (np.nan_to_num(values.astype(np.float64)) - self.black) * (255 / (self.white - self.black))
        return np.clip(np.rint(scaled), 0, 255).astype(np.uint8)


ALL_16_BITS = Levels(0, 65535)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Span:
    """What one image's values and its file say about its levels.

    Attributes:
        lowest: Its lowest value, or 0 if that is lower.
        highest: Its highest value, or 0 if that is higher.
        is_float: Whether the values are floats.
        widened_shades: If it was widened from 8 bits, which repeats each byte, how many shades it has besides black.
        tagged_highest: The TIFF tag `MaxSampleValue`; 0 if there is none.
        stated_white: The white that its file states; 0 if it states none.
        is_stretched: Whether the decoder has stretched the values, so that `stated_white` has become 65535.
    """

    lowest: float = 0
    highest: float
    is_float: bool = False
    widened_shades: int = 0
    tagged_highest: int = 0
    stated_white: int = 0
    is_stretched: bool = False

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> Self:
        """Measures an image's values, a part at a time."""
        lowest = highest = 0.0
        is_float = False
        is_widened = True
        has_shade = np.zeros(256, bool)
        for part in parts:
            is_float = part.dtype.kind == "f"
            values = part[np.isfinite(part)] if is_float else part
            lowest = min(lowest, float(values.min(initial=0)))
            highest = max(highest, float(values.max(initial=0)))
            is_widened = is_widened and not is_float and highest <= 65535 and not (values % 257).any()
            if is_widened:
                has_shade[values.clip(0) // 257] = True
        shades = int(has_shade[1:].sum()) if is_widened else 0
        return cls(lowest=lowest, highest=highest, is_float=is_float, widened_shades=shades)

    def judged_alone(self) -> Levels:
        """Returns the smallest usual range that holds the image, or that of its tag."""
        if self.lowest < -_NOISE * self.highest:  # Signed values, as of a CT scan.
            return Levels(self.lowest, self.highest)
        if self.is_float and self.highest < _SMALL_FLOAT:
            return Levels(0, max(self.highest, 1))
        if self.widened_shades or not self.highest:  # Such a picture is dark because it is meant to be.
            return ALL_16_BITS
        if self.highest <= self.tagged_highest < 65535:
            return Levels(0, self.tagged_highest)
        return Levels(0, next((white for white in _WHITE_LEVELS if self.highest <= white), self.highest))

    def own_levels(self, shared: Levels | None) -> Levels | None:
        """Returns the levels that the image has of itself, whatever others have `shared`; None if it has none."""
        if self.stated_white:
            return ALL_16_BITS if self.is_stretched else Levels(0, self.stated_white)
        if self.widened_shades > (_FEW_SHADES if shared and self.fits(shared) else 0):
            return ALL_16_BITS
        if shared and shared.white >= 255 and self.is_float and self.highest and self.fits(Levels(0, 2)):
            return Levels(0, 1 if self.highest <= _OVERSHOOT else self.highest)
        return None

    def fits(self, levels: Levels) -> bool:
        """Tells whether the values lie between black and white."""
        top = levels.white * (_OVERSHOOT if self.is_float else 1)
        return self.highest <= top and self.lowest >= levels.black - _NOISE * levels.white


def shared_levels(spans: Sequence[Span]) -> Levels:
    """Returns the smallest usual range that holds all of some images."""
    telling = [span for span in spans if not span.widened_shades and (span.highest or span.lowest)]
    if not telling:
        return Levels(0, 1) if all(span.is_float for span in spans) else ALL_16_BITS
    few_shades = [span for span in spans if 0 < span.widened_shades <= _FEW_SHADES]
    highest = max(span.stated_white or span.highest for span in telling + few_shades)
    lowest = min(span.lowest for span in telling)
    black = -_power_of_two(-lowest) if lowest < -_NOISE * highest else 0
    if highest < _SMALL_FLOAT and all(span.is_float for span in telling):
        return Levels(black, _power_of_two(max(highest / _OVERSHOOT, 1)))
    return Levels(black, next((white for white in _WHITE_LEVELS if highest <= white), 0) or _power_of_two(highest))


def _power_of_two(value: float) -> float:
    """Rounds up, which leaves some room for later images."""
    return 2.0 ** math.ceil(math.log2(value))
