"""Picking the unlabelled images that would teach a model most: those that it doubts, and that are unlike each other.

An image's worth is the model's doubt about it, times how far it is from the nearest one that is learned or picked.
Time and memory grow in step with the candidates, since no two of them are compared until one is picked.

On training photos of five fields, doubt alone and several ways of adding variety were within 0.015 of each other in
mean recall. Picking 100 of 100,000 random points against 10,000 learned ones takes 8 seconds and 200 MB on 2 cores.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.model.holdout import NEAR, Labels, Pooled
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.runtime import stopping

Points = Float[np.ndarray, "image width"]

UNFAMILIAR_DOUBT = 0.5  # At the least. A model can be sure of an image whose class it has never met.

_WIDTH = 256
_LEAST_DOUBT = 0.01  # So that the picks vary even where the model is sure of everything.
_REACH = 0.5  # How far an image stands in for others, as a share of the mean squared distance between two.
_PAIRS_AT_ONCE = 2**22


class Pick(NamedTuple):
    """A candidate's row, and whether its burst, or an image that is nearly the same, is learned or picked already."""

    row: int
    is_repeat: bool


class Placer:
    """Turns pooled features into points with few dimensions, and about the same distances."""

    def __init__(self) -> None:
        self._projection: np.ndarray | None = None

    def __call__(self, pooled: Pooled) -> Points:
        features = unit_features(pooled.astype(np.float32))
        if features.shape[1] <= _WIDTH:
            return features
        if self._projection is None:
            self._projection = np.linalg.qr(np.random.RandomState(0).randn(features.shape[1], _WIDTH))[0]
        return features @ self._projection.astype(np.float32)


def doubts(
    probabilities: Float[np.ndarray, "image class"], is_unfamiliar: Bool[np.ndarray, " image"], is_multi_label: bool
) -> Float[np.ndarray, " image"]:
    """Returns 1 less the lead of the likeliest class; or, where classes do not compete, of the closest yes or no."""
    if is_multi_label:
        leads = np.abs(2 * probabilities - 1).min(axis=1)
    else:
        ranked = np.sort(np.pad(probabilities, [(0, 0), (1, 0)]), axis=1)
        leads = ranked[:, -1] - ranked[:, -2]
    return np.maximum(1 - leads, np.where(is_unfamiliar, UNFAMILIAR_DOUBT, _LEAST_DOUBT))


def nearest_distances(points: Points, others: Points) -> Float[np.ndarray, " image"]:
    """Returns each point's squared distance to the nearest of some others, or infinity if there are none."""
    found = np.full(len(points), np.inf, np.float32)
    lengths = _lengths(others)
    step = max(1, _PAIRS_AT_ONCE // max(len(others), 1))
    for start in range(0, len(points) if len(others) else 0, step):
        stopping.check_cancelled()
        part = points[start : start + step]
        found[start : start + step] = (lengths - 2 * part @ others.T).min(axis=1) + _lengths(part)
    return np.maximum(found, 0)


def picks(
    points: Points,
    doubt: Float[np.ndarray, " image"],
    learned: Points,
    labels: Labels,
    bursts: Int[np.ndarray, " image"],
    is_burst_learned: Bool[np.ndarray, " image"],
) -> Iterator[Pick]:
    """Yields all the candidates, the most useful first.

    No burst gives a second one until each has given one. Within such a round, near-duplicates come last.

    Args:
        points: The candidates, as a `Placer` gives them.
        doubt: What `doubts` gives for each.
        learned: The points of the learned images.
        labels: Their classes.
        bursts: A number that the frames of one burst have in common.
        is_burst_learned: Whether a frame of each candidate's burst is learned.
    """
    if not len(points):
        return
    lengths = _lengths(points)
    spread = max(_spread(points, learned), 1e-6)
    within = [_spread(learned[labels == label]) for label in np.flatnonzero(np.bincount(labels) > 1)]
    near = NEAR * float(np.median(within) if within else spread / 2) + 1e-5
    nearest = nearest_distances(points, learned)
    turns = is_burst_learned.astype(float)
    for _ in range(len(points)):
        stopping.check_cancelled()
        worth = doubt * -np.expm1(-nearest / (_REACH * spread))
        is_new = nearest > near
        row = int(np.where(turns == turns.min(), worth + is_new, -1).argmax())  # No worth is above 1.
        yield Pick(row, is_repeat=bool(turns[row] or not is_new[row]))
        nearest = np.minimum(nearest, np.maximum(lengths + lengths[row] - 2 * (points @ points[row]), 0))
        turns[bursts == bursts[row]] += 1
        turns[row] = np.inf


def _spread(*parts: Points) -> float:
    """Returns the mean squared distance between two of all these points."""
    count = sum(map(len, parts))
    total = np.sum([it.sum(axis=0, dtype=np.float64) for it in parts], axis=0)
    squares = sum(_lengths(it).sum(dtype=np.float64) for it in parts)
    return float(2 * (squares - total @ total / count) / max(count - 1, 1))


def _lengths(points: Points) -> Float[np.ndarray, " image"]:
    return np.einsum("ij,ij->i", points, points)
