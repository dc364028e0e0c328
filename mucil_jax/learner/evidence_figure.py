"""Draws an explanation's evidence: each reason's place and share, beside its like in the learned photos."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mucil_jax.files.pixels import full_size
from mucil_jax.learner import figures
from mucil_jax.learner.figures import GAP, WIDTH, Panel
from mucil_jax.learner.outputs import Crop, Evidence, Explanation
from mucil_jax.learner.sheet import INK, LINE, QUIET, Place, Sheet, fitted

Loader = Callable[[Crop], tuple[Image.Image, list[float]] | None]

# Okabe and Ito's colours, darkened where white text needs it.
_COLOURS = ("#0072b2", "#d55e00", "#00865f", "#b3568b")
_PHOTO = 4.0
_CROP = 0.92
_CROP_STEP = _CROP + 0.05
_TEXT_LEFT = _PHOTO + 0.25
_LEARNED_LEFT = WIDTH - 2 * _CROP_STEP - _CROP
_HERE_LEFT = _LEARNED_LEFT - _CROP - 0.2
_RIVALS_REASONS = 2
_DIMMEST = 0.45
_CONTEXT = 1.25  # A crop is this much wider than its box.
_LEAST_CROP = 0.25  # Of the photo's shorter side.


def draw(path: Path, found: Explanation, photo: Image.Image, load: Loader, maps: Sequence[Panel]) -> None:
    """Saves the evidence for the class, then that for the runner-up, and then any `maps`. Call it in `drawing.style()`.

    `load` gives a crop's photo with the box in its pixels, or None if the file is gone.
    """
    sheet = Sheet(WIDTH)
    answer = found.answer
    top = figures.heading(sheet, answer)
    if any(it.examples for it in found.evidence):
        sheet.text("Here", _HERE_LEFT, top - 0.2, _CROP, 8.5, colour=QUIET)
        sheet.text("In learned photos", _LEARNED_LEFT, top - 0.2, 3 * _CROP, 8.5, colour=QUIET)
    top = _section(sheet, found.evidence, photo, load, Place(0, top, _PHOTO, 3.4))
    for caveat in found.caveats:
        top = sheet.text(caveat, 0, top, WIDTH, 9.5)
    if found.runner_up_evidence:
        sheet.rule(top := top + GAP)
        top = sheet.text(f"Runner-up: {answer.runner_up}", 0, top + GAP, WIDTH, 11, bold=True)
        note = f"Probability {answer.runner_up_probability:.2f}. These are shares of its own votes."
        top = sheet.text(note, 0, top, WIDTH, 8.5, colour=QUIET) + GAP / 2
        room = Place(0, top, _PHOTO, 2 * _CROP + GAP)
        top = _section(sheet, found.runner_up_evidence[:_RIVALS_REASONS], photo, load, room)
    if maps:
        sheet.rule(top)
        top = figures.panels(sheet, maps, 0, top + GAP)
    sheet.save(path, top - GAP)


def _section(sheet: Sheet, reasons: Sequence[Evidence], photo: Image.Image, load: Loader, room: Place) -> float:
    """Draws the photo in `room` with the reasons' places, and beside it a row for each. Returns where that ends."""
    place = fitted(photo.size, room)
    sheet.photo(_lit(photo, reasons), place)
    top = room.top
    tags: list[tuple[float, float]] = []
    colours = iter(_COLOURS)
    for reason in reasons:
        colour = next(colours) if reason.kind == "part" else QUIET
        box = np.divide(reason.box, full_size(photo) * 2)
        if reason.kind == "part":
            _mark(sheet, place.part(box), f"{reason.share:.0%}", colour, tags)
        bottom = _words(sheet, reason, top, colour)
        if reason.kind in ("part", "whole"):
            _crop(sheet, photo, (box * (photo.size * 2)).tolist(), Place(_HERE_LEFT, top, _CROP, _CROP), colour)
            _examples(sheet, reason, load, top)
            bottom = max(bottom, top + _CROP)
        top = bottom + GAP
    return max(top, place.bottom + GAP)


def _lit(photo: Image.Image, reasons: Sequence[Evidence]) -> Image.Image:
    """Dims the photo where the reasons have no heat."""
    grid = np.sum([it.heat for it in reasons], axis=0)
    light = np.clip(np.sqrt(grid / grid.max()) / 0.6, 0, 1)
    mask = Image.fromarray((255 * (_DIMMEST + (1 - _DIMMEST) * light)).astype(np.uint8))
    return Image.composite(photo, Image.new(photo.mode, photo.size), mask.resize(photo.size, Image.Resampling.BICUBIC))


def _mark(sheet: Sheet, box: Place, text: str, colour: str, tags: list[tuple[float, float]]) -> None:
    """Outlines a box, and tags it at the top left; or lower, if one of the earlier `tags` is there."""
    sheet.rectangle(box, edge="white", thickness=2.6)
    sheet.rectangle(box, edge=colour, thickness=1.6)
    left = min(box.left + 0.02, _PHOTO - 0.3)
    top = box.top - 0.14 if box.height < 0.6 or box.width < 0.6 else box.top + 0.03
    while any(abs(left - across) < 0.45 and abs(top - down) < 0.17 for across, down in tags):
        top += 0.06
    tags.append((left, top))
    sheet.tag(text, left, top, colour, va="top")


def _words(sheet: Sheet, reason: Evidence, top: float, colour: str) -> float:
    width = (_HERE_LEFT if reason.kind in ("part", "whole") else WIDTH) - _TEXT_LEFT - GAP
    top = sheet.text(f"{reason.share:.0%}", _TEXT_LEFT, top - 0.04, width, 15, bold=True, colour=colour)
    top = sheet.text(reason.title, _TEXT_LEFT, top, width, 10, colour=INK)
    return sheet.text(reason.note, _TEXT_LEFT, top, width, 8, colour=QUIET) if reason.note else top


def _examples(sheet: Sheet, reason: Evidence, load: Loader, top: float) -> None:
    loaded = list(filter(None, map(load, reason.examples)))
    for at, (photo, box) in enumerate(loaded):
        _crop(sheet, photo, box, Place(_LEARNED_LEFT + at * _CROP_STEP, top, _CROP, _CROP), "white")
    if not loaded:
        sheet.rectangle(Place(_LEARNED_LEFT, top, WIDTH - _LEARNED_LEFT, _CROP), edge=LINE)
        sheet.text("Their files are not at hand.", _LEARNED_LEFT + GAP, top + 0.38, 2.6, 8.5, colour=QUIET)


def _crop(sheet: Sheet, photo: Image.Image, box: Sequence[float], room: Place, colour: str) -> None:
    """Draws the part of a photo around a box, as nearly square as the photo allows, and outlines the box."""
    corners = np.reshape(box, (2, 2))
    side = max(_CONTEXT * np.ptp(corners, axis=0).max(), _LEAST_CROP * min(photo.size))
    size = np.ceil(np.minimum(side, photo.size))
    start = np.clip(corners.mean(axis=0) - size / 2, 0, photo.size - size).round()
    window = photo.crop((*start, *(start + size)))
    place = fitted(window.size, room, align=0.5)
    sheet.photo(window, place)
    sheet.rectangle(place.part(((corners - start) / size).clip(0, 1).ravel()), edge=colour, thickness=1)
