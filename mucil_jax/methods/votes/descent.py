"""Minimising the votes' loss in a few passes over the photos, where L-BFGS with its forty would hold up every lesson.

It is SAGA (Defazio et al., 2014) on fixed batches: each step corrects a batch's gradient by that batch's last one, so
the noise dies away. Nothing is left to chance. A photo's batch follows from its own key, so the result does not depend
on the order of the photos, and one more photo leaves the others where they were.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

Table = Float[np.ndarray, "width+2 class"]  # The kernel's rows, and then the constant's votes and the bias.
Gradient = Callable[[Table, Int[np.ndarray, " row"], Float[np.ndarray, " row"]], Table]

_BATCHES = 64
_FEWEST_PASSES = 4
_MOST_PASSES = 12
_PHOTOS_IN_ALL_PASSES = 20_000
_RATE = 80.0
_RATE_FOR_EACH_PHOTO = 1.6  # Of a batch. In a small one, a single photo would otherwise throw the step off.
_RATE_TIMES_CURVATURE = 0.5  # At 1 the steps overshoot, as on leaves that all lie on one background.
_RATE_OF_BIASES = 0.1  # They see every photo alike, so the loss is far steeper along them.
_MOMENTUM = 0.3


def minimised(
    gradient: Gradient,
    start: Table,
    keys: Int[np.ndarray, " image"],
    importance: Float[np.ndarray, " image"],
    penalty: float,
    curvature: float,
) -> Table:
    """Returns the table that about minimises a weighted loss, plus `penalty` times half its squared length.

    Args:
        gradient: Gives the loss's gradient at a table, over some photos with their weights.
        start: Where to begin.
        keys: A number for each photo, as good as random.
        importance: The photos' weights, which add up to about 1.
        penalty: See above.
        curvature: About how sharply the loss bends along its steepest direction.
    """
    batches = _batches(keys, importance)
    passes = np.clip(_PHOTOS_IN_ALL_PASSES // len(keys), _FEWEST_PASSES, _MOST_PASSES)
    order = np.concatenate([np.random.RandomState(it).permutation(_BATCHES) for it in range(passes)])
    rate = min(_RATE, _RATE_FOR_EACH_PHOTO * len(keys) / _BATCHES, _RATE_TIMES_CURVATURE / max(curvature, 1e-9))
    rates = np.full((len(start), 1), rate, np.float32)
    rates[-2:] *= _RATE_OF_BIASES

    table = start.copy()
    velocity = np.zeros_like(table)
    last = np.zeros((_BATCHES, *table.shape), table.dtype)
    mean = np.zeros_like(table)
    for step, batch in enumerate(order):
        rows, weights = batches[batch]
        own = gradient(table, rows, weights) if len(rows) else last[batch]
        change = own - last[batch]
        velocity = _MOMENTUM * velocity + (own if step < _BATCHES else mean + change) + penalty * table
        table -= (1 - step / len(order)) * rates * velocity
        mean += change / _BATCHES
        last[batch] = own
    return table


def _batches(keys: np.ndarray, importance: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each batch's rows and weights. A weighty photo, of a small class, is spread over several batches."""
    copies = np.clip(np.round(importance * len(keys)), 1, _BATCHES).astype(int)
    rows = np.repeat(np.arange(len(keys)), copies)
    turns = np.arange(len(rows)) - np.repeat(np.cumsum(copies) - copies, copies)
    numbers = (keys[rows] + turns * _BATCHES // copies[rows]) % _BATCHES
    weights = (_BATCHES * importance / copies).astype(np.float32)
    return [(own := rows[numbers == number], weights[own]) for number in range(_BATCHES)]
