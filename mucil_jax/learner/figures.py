"""Draws concepts' maps, for `find` and `explain`. Call these functions inside `drawing.style()`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from mucil_jax.encoders.protocols import ImageEncoder, view
from mucil_jax.evaluation.drawing import BLUE, DARK, ORANGE, with_heat
from mucil_jax.learner.outputs import Answer, Effect, Explanation
from mucil_jax.learner.sheet import INK, QUIET, Place, Sheet, fitted

WIDTH = 10.4
GAP = 0.12

_COLUMNS = 5
_SIDE = 400  # In pixels, of a panel's photo.
_NAMED = 6
_OWN_SCALE = "Each map is scaled to its own peak. It shows which patches carry the score, not where the concept is."


class Panel(NamedTuple):
    """A photo with a caption, and perhaps a map.

    Attributes:
        photo: All of it.
        caption: Goes below it.
        heat: A map, row by row.
        view: The part of the photo that the map covers: left, top, right and bottom, as shares of its sides.
        seen: As `drawing.with_heat` takes it.
    """

    photo: Image.Image
    caption: str
    heat: np.ndarray | None
    view: Sequence[float]
    seen: bool | None

    @classmethod
    def of(
        cls, photo: Image.Image, caption: str, encoder: ImageEncoder, heat: Any = None, seen: bool | None = None
    ) -> Self:
        """Makes a panel that holds only a small copy of the photo, with a map of what the encoder sees of it."""
        covered = np.divide(view(encoder, photo), photo.size * 2).tolist()
        size = np.ceil(np.multiply(photo.size, _SIDE / max(photo.size))).astype(int).tolist()
        return cls(photo.resize(size), caption, None if heat is None else np.asarray(heat, np.float32), covered, seen)


def panels(sheet: Sheet, shown: Sequence[Panel], left: float, top: float, columns: int = _COLUMNS) -> float:
    """Draws rows of panels, from `left` to the sheet's right edge. Returns where they end below."""
    step = (sheet.width - left + GAP) / columns
    side = step - GAP
    for first in range(0, len(shown), columns):
        row = shown[first : first + columns]
        places = [fitted(it.photo.size, Place(left + at * step, top, side, side)) for at, it in enumerate(row)]
        for panel, place in zip(row, places, strict=True):
            _panel(sheet, panel, place)
            top = max(top, sheet.text(panel.caption, place.left, place.bottom + 0.04, side, 8) + GAP)
    return top


def _panel(sheet: Sheet, panel: Panel, place: Place) -> None:
    """Draws a photo with its map. What the encoder does not see is dark."""
    if panel.heat is None:
        sheet.photo(panel.photo, place)
        return
    pixels = np.asarray(panel.photo)
    size = panel.photo.size
    box = np.array(panel.view)
    left, top = np.floor(box[:2] * size).astype(int).clip(0)
    right, bottom = np.ceil(box[2:] * size).astype(int)
    grid = np.reshape(panel.heat, (math.isqrt(len(panel.heat)), -1))
    shown = (pixels * DARK).astype(np.uint8)
    shown[top:bottom, left:right] = with_heat(pixels[top:bottom, left:right], grid, panel.seen)
    sheet.photo(Image.fromarray(shown), place)
    part = place.part(panel.view)
    if panel.seen:
        row, column = (np.array(np.unravel_index(grid.argmax(), grid.shape)) + 0.5) / len(grid)
        sheet.ring(part.left + column * part.width, part.top + row * part.height)
    elif panel.seen is not None:
        sheet.tag("not seen", part.left + part.width / 2, part.top + part.height / 2, "none", ha="center", va="center")


def probability(value: float) -> str:
    """Writes a probability, without rounding it to certainty."""
    return "under 0.01" if value < 0.005 else "over 0.99" if value >= 0.995 else f"{value:.2f}"


def heading(sheet: Sheet, answer: Answer) -> float:
    """Writes the class and how sure it is, at the top. Returns where that ends below."""
    top = sheet.text(
        answer.label if answer.labels else f"No class. Likeliest: {answer.label}", 0, 0, sheet.width, 18, bold=True
    )
    status = "" if answer.status == "ok" else f", {answer.status}"
    return (
        sheet.text(f"Probability {probability(answer.probability)}{status}", 0, top, sheet.width, 10, colour=QUIET)
        + GAP
    )


def footnotes(sheet: Sheet, notes: Sequence[str], top: float) -> float:
    """Writes some sentences across the sheet. Returns where they end below."""
    for note in notes:
        top = sheet.text(note, 0, top, sheet.width, 8.5, colour=QUIET)
    return top


def explanation(path: Path, found: Explanation, maps: Sequence[Panel], nearest: Sequence[Panel]) -> None:
    """Saves the photo and its maps above, the concepts' contributions and the nearest photos below, and the caveats."""
    sheet = Sheet(WIDTH)
    top = panels(sheet, maps, 0, heading(sheet, found.answer)) + GAP
    bottom = _bars(sheet, found, top, width=0.57 * WIDTH)
    if nearest:
        left = 0.6 * WIDTH + GAP / 2
        top = sheet.text("Nearest training photos", left, top, WIDTH - left, bold=True) + GAP / 2
        bottom = max(bottom, panels(sheet, nearest, left, top, max(3, len(nearest))))
    sheet.save(path, footnotes(sheet, _notes(found), bottom + GAP))


def _notes(found: Explanation) -> list[str]:
    if found.not_seen is None:
        return [*found.caveats, _OWN_SCALE]
    if not found.not_seen:
        return list(found.caveats)
    return [
        f"Typical of {next(iter(found.before))}, but not seen here: {_some(found.not_seen, _NAMED)}.",
        *found.caveats,
    ]


def _bars(sheet: Sheet, found: Explanation, top: float, width: float) -> float:
    """Draws each effect's contribution. A bar is hollow where the concept is only typical."""
    shown: list[Effect] = [*found.supporting, *found.opposing[::-1]]
    if not shown:
        return top
    top = sheet.text(" over ".join(found.before) + ", in logits", 0, top, width, bold=True) + GAP / 2
    values = [0, *(effect.contribution for effect in shown)]
    scale = 0.4 * width / np.ptp(values)
    zero = 0.6 * width - scale * min(values)
    mark = " *" if found.seen is None else " (not seen)"
    start = top
    for effect in shown:
        colour = BLUE if effect.contribution > 0 else ORANGE
        bar = Place(zero, top + 0.02, scale * effect.contribution, 0.12)
        sheet.rectangle(bar, "white" if effect.only_typical else colour, colour)
        sheet.text(f"{effect.contribution:+.2f}", 0.5 * width, top, 0.1 * width, 8, colour=QUIET)
        top = sheet.text(_some(effect.concepts, 2) + mark * effect.only_typical, 0, top, 0.48 * width, 8) + 0.06
    sheet.rectangle(Place(zero, start, 0, top - start), edge=INK, thickness=0.6)
    return top


def _some(concepts: Sequence[str], count: int) -> str:
    """Names the first few concepts, and counts the rest."""
    return "; ".join(concepts[:count]) + (f"; and {len(concepts) - count} more" if len(concepts) > count else "")


def findings(path: Path, rows: Mapping[str, Sequence[Panel]], left_out: int) -> None:
    """Saves a row of photos for each phrase. `left_out` counts the phrases that there is no room for."""
    columns = max(3, *map(len, rows.values()))
    sheet = Sheet(1.85 * columns)
    top = 0.0
    for phrase, row in rows.items():
        top = panels(sheet, row, 0, sheet.text(phrase, 0, top, sheet.width, 11, bold=True) + 0.04, columns)
    more = f" {left_out} more concepts are not drawn." if left_out else ""
    sheet.save(path, footnotes(sheet, [f"The photos where each is best seen.{more}"], top))
