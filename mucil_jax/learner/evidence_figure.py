"""Draws an explanation's evidence: each reason's place and share, beside its like in the learned photos."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mucil_jax.files.pixels import full_size
from mucil_jax.learner import figures
from mucil_jax.learner.crops import around
from mucil_jax.learner.figures import GAP, WIDTH, Panel
from mucil_jax.learner.outputs import Crop, Evidence, Explanation
from mucil_jax.learner.sheet import LINE, QUIET, Place, Sheet, fitted
from mucil_jax.runtime.wording import counted

Cutting = tuple[Image.Image, list[float]]  # A picture, and a box in it.
Loader = Callable[[Crop], Cutting | None]

# Okabe and Ito's colours, darkened where white text needs it.
_COLOURS = ("#0072b2", "#d55e00", "#00865f", "#b3568b")
_PHOTO = 4.0
_ROWS_LEFT = _PHOTO + 0.3
_LARGE_CROP = 1.42
_SMALL_CROP = 0.8
_LARGE_SHARE = 0.2  # A reason with this share gets large crops.
_BETWEEN_CROPS = 0.05
_BEFORE_LEARNED = 0.32
_RIVALS_REASONS = 2
_DIMMEST = 0.62


def draw(path: Path, found: Explanation, photo: Image.Image, load: Loader, maps: Sequence[Panel]) -> None:
    """Saves the evidence for the classes present and the runner-up, then any `maps`. Call it in `drawing.style()`.

    `load` gives a crop's photo with the box in its pixels, or None if the file is gone.
    """
    sheet = Sheet(WIDTH)
    answer = found.answer
    top = figures.heading(sheet, answer)
    top = _section(sheet, found.evidence, photo, load, Place(0, top, _PHOTO, 3.6), is_main=True)
    looks = [f"A second look was taken at {counted(len(found.second_look), 'window')}."] if found.second_look else []
    for caveat in [*found.caveats, *looks]:
        top = sheet.text(caveat, 0, top, WIDTH, 9.5)
    others = [(f"Also: {it.label}", it.probability, found.evidence_by_label[it.label]) for it in answer.labels[1:]]
    if found.runner_up_evidence and answer.runner_up not in found.evidence_by_label:
        others.append((f"Runner-up: {answer.runner_up}", answer.runner_up_probability or 0, found.runner_up_evidence))
    for title, probability, reasons in others:
        sheet.rule(top := top + GAP)
        top = sheet.text(title, 0, top + GAP, WIDTH, 11, bold=True)
        note = f"Probability {figures.probability(probability)}. The shares are of its own votes."
        top = sheet.text(note, 0, top, WIDTH, 8.5, colour=QUIET) + GAP / 2
        room = Place(0, top, _PHOTO, 2 * _SMALL_CROP + GAP)
        largest = [it for it in reasons if it.kind != "rest"][:_RIVALS_REASONS]
        top = _section(sheet, largest, photo, load, room, is_main=False)
    if maps:
        sheet.rule(top)
        top = figures.panels(sheet, maps, 0, top + GAP)
    sheet.save(path, top - GAP)


def _section(
    sheet: Sheet, reasons: Sequence[Evidence], photo: Image.Image, load: Loader, room: Place, is_main: bool
) -> float:
    """Draws the photo in `room` with the reasons' places, and beside it a row for each. Returns where that ends."""
    place = fitted(photo.size, room)
    sheet.photo(_lit(photo, reasons), place)
    top = room.top
    tags: list[tuple[float, float]] = []
    colours = iter(_COLOURS)
    is_captioned = not is_main
    for reason in reasons:
        colour = next(colours) if reason.kind == "part" else QUIET
        box = np.divide(reason.box, full_size(photo) * 2)
        if reason.kind == "part":
            _mark(sheet, place, box, f"{reason.share:.0%}", colour, tags)
        if reason.kind in ("nothing", "rest"):
            top = _words(sheet, reason, top, WIDTH, colour) + GAP
            continue

        is_large = is_main and reason.share >= _LARGE_SHARE
        side = _LARGE_CROP if is_large else _SMALL_CROP
        left = WIDTH - 4 * side - 2 * _BETWEEN_CROPS - _BEFORE_LEARNED
        below_words = _words(sheet, reason, top, WIDTH if is_large else left - GAP, colour)
        here = Place(left, below_words + 0.05 if is_large else top, side, side)
        own = around(photo, (box * (photo.size * 2)).tolist()) if reason.kind == "part" else (photo, [0.0, 0, 1, 1])
        top = max(below_words, _crops(sheet, own, reason, load, here, colour))
        if not is_captioned:
            sheet.text("In this photo", here.left, top + 0.02, side + _BEFORE_LEARNED, 8, colour=QUIET)
            top = sheet.text("In learned photos", here.right + _BEFORE_LEARNED, top + 0.02, 3 * side, 8, colour=QUIET)
            is_captioned = True
        top += GAP
    return max(top, place.bottom + GAP)


def _lit(photo: Image.Image, reasons: Sequence[Evidence]) -> Image.Image:
    """Dims the photo where the reasons have no heat."""
    grid = np.sum([it.heat for it in reasons], axis=0)
    light = np.clip(np.sqrt(grid / grid.max()) / 0.6, 0, 1)
    mask = Image.fromarray((255 * (_DIMMEST + (1 - _DIMMEST) * light)).astype(np.uint8))
    return Image.composite(photo, Image.new(photo.mode, photo.size), mask.resize(photo.size, Image.Resampling.BICUBIC))


def _mark(sheet: Sheet, photo: Place, box: np.ndarray, text: str, colour: str, tags: list[tuple[float, float]]) -> None:
    """Outlines a box in a photo, and tags it at the top left; or lower, if one of the earlier `tags` is there."""
    place = photo.part(box.tolist())
    sheet.rectangle(place, edge="white", thickness=2.6)
    sheet.rectangle(place, edge=colour, thickness=1.8)
    left = max(photo.left, min(place.left, photo.right - 0.42)) + 0.02
    top = max(photo.top + 0.02, place.top - 0.15)
    while any(abs(left - across) < 0.45 and abs(top - down) < 0.17 for across, down in tags):
        top += 0.06
    tags.append((left, top))
    sheet.tag(text, left, top, colour, va="top")


def _words(sheet: Sheet, reason: Evidence, top: float, right: float, colour: str) -> float:
    """Writes a reason's share, with its title and its note beside that. Returns where they end below."""
    sheet.text(f"{reason.share:.0%}", _ROWS_LEFT, top - 0.04, 1, 13, bold=True, colour=colour)
    left = _ROWS_LEFT + 0.68
    top = sheet.text(reason.title, left, top - 0.01, right - left, 11)
    return sheet.text(reason.note, left, top, right - left, 8, colour=QUIET) if reason.note else top


def _crops(sheet: Sheet, own: Cutting, reason: Evidence, load: Loader, here: Place, colour: str) -> float:
    """Draws the photo's `own` crop, and to its right those of the learned photos. Returns where they end below."""
    bottom = _crop(sheet, own, here, colour)
    left = here.right + _BEFORE_LEARNED
    learned = [around(*it) for it in map(load, reason.examples) if it]
    for at, cutting in enumerate(learned):
        room = here._replace(left=left + at * (here.width + _BETWEEN_CROPS))
        bottom = max(bottom, _crop(sheet, cutting, room, "white"))
    if learned:
        return bottom
    room = Place(left, here.top, WIDTH - left, max(bottom - here.top, 0.4))
    sheet.rectangle(room, edge=LINE)
    middle = room.top + room.height / 2
    sheet.text("Their files are not at hand.", left + GAP, middle - 0.08, room.width, 8.5, colour=QUIET)
    return room.bottom


def _crop(sheet: Sheet, cutting: Cutting, room: Place, colour: str) -> float:
    window, box = cutting
    place = fitted(window.size, room)
    sheet.photo(window, place)
    sheet.rectangle(place.part(box), edge=colour, thickness=1.1)
    return place.bottom
