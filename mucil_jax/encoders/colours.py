"""Naming the colours in each patch of a photo, from its pixels. It is exported, so it keeps to `runtime/tracing.py`."""

import numpy as np
from jaxtyping import Float, Shaped

from mucil_jax.nn.squashing import softmax

_TYPICAL = {
    "black": (20, 20, 20),
    "white": (235, 235, 235),
    "grey": (125, 125, 125),
    "brown": (120, 85, 55),
    "red": (190, 35, 35),
    "orange": (230, 130, 35),
    "yellow": (225, 205, 55),
    "green": (75, 135, 55),
    "blue": (60, 105, 195),
    "purple": (120, 65, 150),
    "pink": (230, 150, 180),
}
COLOURS = tuple(_TYPICAL)

_SAMPLES = 4  # Along each side of a patch.
_SPREAD = 20.0


def colour_shares(
    pixels: Shaped[np.ndarray, "image height width 3"], side: int
) -> Float[np.ndarray, "image patch colour"]:
    """Returns the share of each of `COLOURS` in each patch of a `side` x `side` grid. Pixels run from 0 to 255."""
    count = side * _SAMPLES
    for axis in (1, 2):
        pixels = np.take(pixels, ((np.arange(count) + 0.5) * pixels.shape[axis] / count).astype(int), axis=axis)
    samples = pixels.astype(np.float32).reshape(-1, side, _SAMPLES, side, _SAMPLES * 3).swapaxes(2, 3)
    typical = np.array(list(_TYPICAL.values()), np.float32)
    nearness = samples.reshape(-1, count * count, 3) @ typical.T - (typical**2).sum(axis=1) / 2
    return softmax(nearness / _SPREAD**2).reshape(-1, side * side, _SAMPLES**2, len(COLOURS)).mean(axis=2)
