"""Turns one photo's votes into `Evidence`: a few reasons, each with its place in the photo and its like in others."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.protocols import Box
from mucil_jax.learner.crops import Crops, in_pixels
from mucil_jax.learner.outputs import Crop, Evidence
from mucil_jax.methods.votes.looks import Look, looks_like
from mucil_jax.methods.votes.motifs import Motif
from mucil_jax.methods.votes.reasons import Reason
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.sightings import LEAST_SHARE

Grid = Float[np.ndarray, "row column"]

_MOST_REASONS = 4
_CROPS = 3
_IN_BOX = 0.8  # Of a reason's heat.
_MOST_CELLS = 128  # Along a side. An encoder that crops sees little of a panorama.
_CELLS_OF_LOOKS = 64  # Along the longer side of a photo that had a second look.
_WORTH_SAYING = 0.25  # Of the votes.
_SOURCES = {
    "whole": "the subject as a whole, and not on any one part",
    "nothing": "nothing else having been found",
    "background": "what looks like background, or a plain surface",
    "border": "what lies at the photo's border",
    "text": "what looks like text",
}


def evidence(
    reasons: Sequence[Reason], scene: Scene, views: Sequence[Box], size: tuple[int, int], crops: Crops
) -> list[Evidence]:
    """Describes the largest reasons. The others are pooled as the `rest`, or if that is tiny too, join the first.

    Args:
        reasons: All those for one class, the largest first.
        scene: The photo's regions.
        views: What the encoder sees of the photo in each look, in pixels.
        size: The photo's width and height.
        crops: Finds the motifs' examples.
    """
    count = max(1, sum(it.share >= LEAST_SHARE for it in reasons[:_MOST_REASONS]))
    heats = [it.heat for it in reasons[:count]]
    rest = sum((it.heat for it in reasons[count:]), np.zeros_like(heats[0]))
    if rest.sum() >= LEAST_SHARE:
        heats.append(rest)
    else:
        heats[0] = heats[0] + rest

    found = []
    view = views[0] if len(views) == 1 else (0, 0, *size)
    total = np.sum(heats, dtype=np.float64)
    for at, (reason, heat) in enumerate(zip(reasons, heats, strict=False)):
        grids = heat.reshape(len(views), math.isqrt(len(heat) // len(views)), -1) / total
        grid = grids[0] if len(views) == 1 else _in_one_grid(grids, views, size)
        kind = reason.motif.kind if at < count else "rest"
        box = tight_box(grid)
        is_typical = kind == "part" and reason.likeness > reason.motif.reach
        found.append(
            Evidence(
                share=min(float(grid.sum()), 1.0),
                motif=reason.motif.id,
                name=None if kind == "rest" else reason.name,
                box=[0.0, 0.0, *map(float, size)] if kind == "nothing" else in_pixels(box, view),
                heat=over_photo(grid, view, size).tolist(),
                kind=kind,
                is_typical=is_typical,
                looks=_looks(reason, scene, is_typical) if kind == "part" else [],
                examples=_examples(reason.motif, box, crops) if kind in ("part", "whole") else [],
            )
        )
    return sorted(found, key=lambda it: -it.share)


def _looks(reason: Reason, scene: Scene, is_typical: bool) -> list[Look]:
    """Returns what a part looks like. Where it is only loosely like its motif, its own regions decide."""
    if is_typical:
        return looks_like(reason.motif)
    weights = reason.shares[: scene.areas.shape[1]] / reason.share
    own = dataclasses.replace(reason.motif, area=weights @ scene.areas[0], attention=weights @ scene.attention[0])
    return [look for look in looks_like(own) if look == "background"]


def _examples(motif: Motif, box: Sequence[float], crops: Crops) -> list[Crop]:
    """Chooses a few of a motif's examples, of about the size of `box`, and preferably ones whose files are there."""

    def sides(box: Sequence[float]) -> np.ndarray:
        return np.log(np.subtract(box[2:], box[:2]) + 1e-6)

    examples = sorted(motif.examples, key=lambda it: np.abs(sides(it.box) - sides(box)).sum())
    return sorted(crops.of(examples), key=lambda it: not (it.path and Path(it.path).is_file()))[:_CROPS]


def tight_box(grid: Grid) -> list[float]:
    """Returns the smallest box that holds the peak and most of the heat, as shares of the grid's sides."""
    row, column = np.unravel_index(grid.argmax(), grid.shape)
    rows, columns = grid.shape
    sums = np.pad(grid.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0)]) / grid.sum()
    edges = range(column + 1), range(row + 1), range(column + 1, columns + 1), range(row + 1, rows + 1)
    left, top, right, bottom = np.ix_(*edges)
    held = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    costs = np.where(held >= _IN_BOX, (right - left) * (bottom - top) - held / 2, np.inf)  # The heat settles ties.
    best = [own[at] for own, at in zip(edges, np.unravel_index(costs.argmin(), costs.shape), strict=True)]
    return np.divide(best, [columns, rows, columns, rows]).tolist()


def _in_one_grid(grids: Float[np.ndarray, "look row column"], views: Sequence[Box], size: tuple[int, int]) -> Grid:
    """Adds up the heat of several looks in a fine grid over the whole photo."""
    columns, rows = (math.ceil(_CELLS_OF_LOOKS * side / max(size)) for side in size)
    return np.sum([over_photo(*it, size, (rows, columns)) for it in zip(grids, views, strict=True)], axis=0)


def over_photo(grid: Grid, view: Box, size: tuple[int, int], shape: tuple[int, int] = (0, 0)) -> Grid:
    """Moves heat from a grid over `view` to one over the whole photo. By default its cells are about as large."""

    def overlaps(cells: int, start: float, end: float, length: int, count: int) -> Float[np.ndarray, "new old"]:
        old = np.linspace(start, end, cells + 1)
        new = np.linspace(0, length, (count or min(round(cells * length / (end - start)), _MOST_CELLS)) + 1)
        new[[0, -1]] = -np.inf, np.inf
        return np.diff(np.clip((new[:, None] - old[:-1]) / np.diff(old), 0, 1), axis=0)

    left, top, right, bottom = view
    down = overlaps(len(grid), top, bottom, size[1], shape[0])
    return down @ grid @ overlaps(grid.shape[1], left, right, size[0], shape[1]).T


def caveats(found: Sequence[Evidence], has_ignored: bool) -> list[str]:
    """Says where much of the evidence is not a part of the subject, and whether anything was ignored."""
    sentences = []
    for source, words in _SOURCES.items():
        share = sum(it.share for it in found if source in (it.kind, *it.looks))
        if share >= _WORTH_SAYING:
            sentences.append(f"{share:.0%} of the answer rests on {words}.")
    if has_ignored:
        sentences.append("Part of this photo is like something that the model was told to ignore, and had no vote.")
    return sentences
