"""A page on which text and photos are placed in inches, and which grows to hold them. Use it in `drawing.style()`."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from PIL import Image

from mucil_jax.runtime import storage
from mucil_jax.runtime.wording import printable

INK = "#1d2326"
QUIET = "#5b666c"
LINE = "#dfdfd9"

_MARGIN = 0.3
_DPI = 150
_POINTS = 72
_LEADING = 1.3


class Place(NamedTuple):
    """A rectangle on a sheet, in inches from its top left."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def part(self, box: Sequence[float]) -> "Place":
        """Returns the place of a box, whose left, top, right and bottom are shares of this one's sides."""
        left, top, right, bottom = np.multiply(box, [self.width, self.height] * 2)
        return Place(self.left + left, self.top + top, right - left, bottom - top)


def fitted(size: tuple[int, int], room: Place) -> Place:
    """Returns the largest place in `room` that has the proportions of `size`."""
    width, height = np.multiply(size, min(room.width / size[0], room.height / size[1]))
    return room._replace(width=width, height=height)


class Sheet:
    """Draws on a page of a fixed width. What is drawn later lies on top."""

    def __init__(self, width: float) -> None:
        self.width = width
        self._figure = Figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()

    def text(
        self,
        text: str,
        left: float,
        top: float,
        width: float,
        size: float = 9,
        *,
        bold: bool = False,
        colour: str = INK,
    ) -> float:
        """Writes text, wrapped to a width and never cut. Returns where it ends below."""
        font = FontProperties(size=size, weight="bold" if bold else "normal")
        text = printable(text)
        lines = [text]
        while (widest := max(_inches(line, font) for line in lines)) > width and (longest := max(map(len, lines))) > 1:
            lines = textwrap.wrap(text, max(1, min(longest - 1, int(1.1 * longest * width / widest))))
        for line in lines:
            self._axes.text(left, top + size / _POINTS, line, fontproperties=font, color=colour, zorder=4)
            top += _LEADING * size / _POINTS
        return top

    def tag(self, text: str, left: float, top: float, colour: str, **alignment: Any) -> None:
        """Writes a few white characters on a colour."""
        box = {"facecolor": colour, "edgecolor": "none", "pad": 2}
        self._axes.text(left, top, text, size=8.5, weight="bold", color="white", bbox=box, zorder=5, **alignment)

    def photo(self, photo: Image.Image, place: Place) -> None:
        pixels = photo.resize([max(1, round(_DPI * it)) for it in place[2:]], Image.Resampling.LANCZOS)
        self._axes.imshow(pixels, extent=(place.left, place.right, place.bottom, place.top), interpolation="none")

    def rectangle(self, place: Place, fill: str = "none", edge: str = "none", thickness: float = 1) -> None:
        shape = Rectangle(place[:2], place.width, place.height, facecolor=fill, edgecolor=edge, lw=thickness, zorder=2)
        self._axes.add_patch(shape)

    def ring(self, across: float, down: float) -> None:
        self._axes.plot(across, down, marker="o", ms=11, mfc="none", mec="#ffe14d", mew=1.4)

    def rule(self, top: float) -> None:
        self._axes.plot([0, self.width], [top, top], color=LINE, lw=0.8)

    def save(self, path: Path, height: float) -> None:
        """Saves the page down to `height`, in the format that the file's name gives."""
        self._figure.set_size_inches(self.width + 2 * _MARGIN, height + 2 * _MARGIN)
        self._axes.set(xlim=(-_MARGIN, self.width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN), aspect="auto")
        with storage.staged(path) as staging:
            self._figure.savefig(staging, format=path.suffix.lower()[1:], dpi=_DPI)


def _inches(line: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / _POINTS
