"""Learning where a part is from a few clicks on it."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.details import plain
from mucil_jax.methods.grounded.bridge import ridge
from mucil_jax.methods.grounded.sketches import CLUSTERS, cluster, directions

# What is kept of the clicks on one part in one photo. A row is a token, its target, and its share of the photo.
Samples = Float[np.ndarray, "sample width+2"]

_RADIUS = 0.08  # As a share of the photo's side.
_NEAR = 24
_PENALTY = 0.012
_SEEN = 0.17  # The height at which the fitted map counts as seen. Its target at a click is 1.


def click_samples(tokens: Float[np.ndarray, "token width+details"], points: Sequence[tuple[float, float]]) -> Samples:
    """Keeps the patches near some clicks, and clusters of all the others. Points are shares of the photo's sides."""
    patches = plain(tokens)[1:].astype(np.float32)
    side = math.isqrt(len(patches))
    rows, columns = np.divmod(np.arange(len(patches)), side)
    centres = (np.column_stack([columns, rows]) + 0.5) / side
    distances = np.linalg.norm(centres[:, None] - np.array(points), axis=-1).min(axis=1)
    targets = np.exp(-((distances / max(_RADIUS, 0.7 / side)) ** 2))
    near, far = np.split(np.argsort(distances, kind="stable"), [min(_NEAR, len(patches) - 1)])
    (averaging,), (sizes,) = cluster(patches[None, far])
    samples = np.zeros((_NEAR + CLUSTERS, patches.shape[1] + 2), np.float16)
    samples[: len(near)] = np.column_stack([patches[near], targets[near], np.full(len(near), 1 / len(patches))])
    samples[_NEAR:] = np.column_stack([averaging @ patches[far], averaging @ targets[far], sizes / len(patches)])
    return samples


def fit_pointer(photos: Sequence[Samples], mean: np.ndarray) -> Float[np.ndarray, " width"]:
    """Returns the vector whose product with a patch is the part's heat there."""
    samples = np.concatenate(photos).astype(np.float32)
    return ridge(directions(samples[:, :-2], mean), samples[:, -2], _PENALTY, samples[:, -1]) / _SEEN
