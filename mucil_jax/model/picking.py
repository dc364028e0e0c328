"""Picking the unlabelled images that would teach a model most: those that it doubts, and that are unlike each other.

An image's worth is the model's doubt about it, times how far it is from the nearest one that is learned or picked.
Time and memory grow in step with the candidates, since no two of them are compared until one is picked.

On training photos of five fields, doubt alone and several ways of adding variety were within 0.015 of each other in
mean recall.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.model import neighbours
from mucil_jax.model.holdout import NEAR, Labels, Pooled
from mucil_jax.model.rows import AnyRows, converted, gathered, parts
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import stopping

Points = Float[np.ndarray, "image width"]

UNFAMILIAR_DOUBT = 0.5  # At the least. A model can be sure of an image whose class it has never met.

_WIDTH = 256
_LEAST_DOUBT = 0.01  # So that the picks vary even where the model is sure of everything.
_REACH = 0.5  # How far an image stands in for others, as a share of the mean squared distance between two.
_LOOKED_UP = 8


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


def nearest_distances(points: Points, others: AnyRows) -> Float[np.ndarray, " image"]:
    """Returns each point's squared distance to the nearest of some others, or infinity if there are none."""
    lengths = _lengths(points)
    if not neighbours.is_exact(len(points), len(others)):
        # The index ranks by cosine. The points are all about as long, so the nearest is among its first few.
        rows, distances = neighbours.nearest(converted(points, unit_length), converted(others, unit_length), _LOOKED_UP)
        own = lengths[:, None]
        theirs = gathered(others, _lengths)[rows]
        return np.maximum((own + theirs - 2 * np.sqrt(own * theirs) * (1 - distances)).min(axis=1), 0)
    found = np.full(len(points), np.inf, np.float32)
    for _, part in parts(others) if len(others) else ():
        rest = _lengths(part) - 2
        for some, distances in neighbours.all_distances(points, part):  # Each is 1 less a product.
            found[some] = np.minimum(found[some], (rest + 2 * distances).min(axis=1))
    return np.maximum(found + lengths, 0)


def picks(
    points: Points,
    doubt: Float[np.ndarray, " image"],
    learned: AnyRows,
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
    by_class = _sums(learned, labels, points.shape[1])
    of_all = by_class.sum(axis=0) + _sums(points, np.zeros(len(points), int), points.shape[1])[0]
    spread = max(_spread(of_all), 1e-6)
    within = [_spread(sums) for sums in by_class if sums[0] > 1]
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


def _sums(points: AnyRows, labels: Labels, width: int) -> Float[np.ndarray, "label sum"]:
    """Returns for each label how many points have it, the sum of their squared lengths, and then their own sum."""
    sums = np.zeros((labels.max(initial=0) + 1, 2 + width))
    for rows, part in parts(points) if len(points) else ():
        for members in neighbours.by_label(labels[rows]):
            own = part[members].astype(np.float64)
            sums[labels[rows][members[0]]] += np.r_[len(own), _lengths(own).sum(), own.sum(axis=0)]
    return sums


def _spread(sums: Float[np.ndarray, " sum"]) -> float:
    """Returns the mean squared distance between two of the points that have these `_sums`."""
    count, squares = sums[:2]
    return float(2 * (squares - sums[2:] @ sums[2:] / count) / max(count - 1, 1))


def _lengths(points: Points) -> Float[np.ndarray, " image"]:
    return np.einsum("ij,ij->i", points, points)
