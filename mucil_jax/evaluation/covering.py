"""The covering test: does a concept of the head fade when the head is covered, and not when another part is?"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8

from mucil_jax.datasets.dataset import Parts
from mucil_jax.encoders.protocols import Box

MOST_PHOTOS = 200
MIN_PHOTOS = 10  # With fewer, a concept has no threshold that drops just a tenth.

_MIN_HEAD_PARTS = 3
_MARGIN = 0.08  # As a share of the photo's side.
_GREY = 128
_HIGHEST_PATCHES = 5

Visible = Mapping[str, Sequence[tuple[float, float]]]  # Where each of a photo's visible parts lies.


def chosen_photos(names: Sequence[str], parts: Parts) -> np.ndarray:
    """Returns the positions of evenly spaced photos in which enough of the head, and the control part, are visible."""

    def is_usable(visible: Visible) -> bool:
        head_parts = sum(bool(visible.get(part)) for part in parts.head)
        return head_parts >= _MIN_HEAD_PARTS and bool(visible.get(parts.control))

    usable = np.flatnonzero([is_usable(parts.points.get(name, {})) for name in names])
    return usable[np.linspace(0, len(usable) - 1, min(len(usable), MOST_PHOTOS)).round().astype(int)]


def head_concepts(concepts: Sequence[str], parts: Parts) -> np.ndarray:
    """Returns the positions of the concepts that describe the head, or a part of it."""
    return np.flatnonzero([parts.of_concept.get(name) in parts.head or name in parts.of_head for name in concepts])


def boxes(visible: Visible, parts: Parts, size: tuple[int, int]) -> tuple[Box, Box]:
    """Returns a box around the head's points, and an equal one centred on the control part. `size` is the photo's."""
    head = np.array([point for part in parts.head for point in visible.get(part, ())])
    margin = _MARGIN * np.array(size)
    low = np.maximum(head.min(axis=0) - margin, 0)
    high = np.minimum(head.max(axis=0) + margin, size)
    shift = np.mean(visible[parts.control], axis=0) - (low + high) / 2
    return (low[0], low[1], high[0], high[1]), (*(low + shift), *(high + shift))


def covered(pixels: UInt8[np.ndarray, "height width 3"], box: Box) -> UInt8[np.ndarray, "height width 3"]:
    """Returns a copy of a photo with a grey box on it. The box may reach past the photo's edges."""
    left, top, right, bottom = (max(round(edge), 0) for edge in box)
    painted = pixels.copy()
    painted[top:bottom, left:right] = _GREY
    return painted


def heights(maps: Float[np.ndarray, "image concept patch"]) -> Float[np.ndarray, "image concept"]:
    """Returns the height of each map, which is the mean of its five highest patches."""
    return np.sort(maps, axis=-1)[..., -_HIGHEST_PATCHES:].mean(axis=-1, dtype=np.float64)


def counted_trials(truth: Bool[np.ndarray, "image concept"]) -> Bool[np.ndarray, "image concept"]:
    """Keeps the true concepts that are true of enough photos to have a threshold."""
    return truth & (truth.sum(axis=0) >= MIN_PHOTOS)


def fallen_share(
    head_covered: Float[np.ndarray, "image concept"],
    control_covered: Float[np.ndarray, "image concept"],
    trials: Bool[np.ndarray, "image concept"],
) -> float | None:
    """Returns the share of the trials whose value, with the head covered, lies below its concept's threshold.

    The threshold is the highest that keeps 90% of the concept's trials with the control part covered. So a value that
    ignores what is covered gives 0.1 at most.
    """
    fallen = 0
    for concept in np.flatnonzero(trials.any(axis=0)):
        rows = trials[:, concept]
        threshold = np.sort(control_covered[rows, concept])[rows.sum() // 10]
        fallen += int((head_covered[rows, concept] < threshold).sum())
    return fallen / int(trials.sum()) if trials.any() else None
