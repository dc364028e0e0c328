"""Finding the concepts that a model cannot make use of: those that it never sees, or cannot tell apart."""

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.nn.vectors import unit_length

_NEARLY_SEEN = 0.8  # Lower than for choosing a phrase, so that a warning is seldom unfair.
_HARDLY_EVER = 0.05  # Of a class's photos.
_ALIKE = 0.94  # A cosine.


def unseen(
    detectors: Detectors,
    regions: Regions,
    labels: np.ndarray,
    palettes: Float[np.ndarray, "class colour"],
    listed: Bool[np.ndarray, "class concept"],
) -> Bool[np.ndarray, "class concept"]:
    """Marks those of the `listed` concepts that are hardly ever seen in their class's photos."""
    found = np.zeros_like(listed)
    for label in np.intersect1d(labels, np.flatnonzero(listed.any(axis=1))):
        own = detectors.select(np.flatnonzero(listed[label]))
        seen = (own.heights(regions.select(labels == label)) >= _NEARLY_SEEN).mean(axis=0)
        found[label, listed[label]] = (seen < _HARDLY_EVER) | (own.colour & (palettes[label] == 0)).any(axis=1)
    return found


def twins(detectors: Detectors, columns: np.ndarray) -> list[tuple[int, int]]:
    """Pairs each of some concepts with the first other one that has the same map, check and colour, if there is one."""
    where = unit_length(detectors.where)
    check = unit_length(detectors.check)
    pairs = set()
    for column in columns.tolist():
        is_alike = (where @ where[column] > _ALIKE) & (check @ check[column] > _ALIKE)
        is_alike &= (detectors.colour == detectors.colour[column]).all(axis=1)
        is_alike[column] = False
        pairs |= {(min(column, other), max(column, other)) for other in np.flatnonzero(is_alike)[:1].tolist()}
    return sorted(pairs)
