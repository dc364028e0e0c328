"""Measuring how novel some photos are, among photos that the model has not learned.

One photo of a close relative of a known class is often not strange enough to be called unfamiliar. But it is much more
like some of the other new photos than like any learned one. A photo's novelty adds that to its strangeness.

Photos of known classes are like each other too, if they share a burst, a day or a camera. So the novelty that such
things explain is measured, in the learned photos and in the new ones, and is taken off.

The features are read a part at a time, and among many photos the nearest are found through an index.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mucil_jax.model import neighbours
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.holdout import Labels, Pooled
from mucil_jax.model.neighbours import Found
from mucil_jax.model.rows import AnyRows, converted, gathered, held, selected
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.vectors import unit_length

UNSURE = -1

# These were chosen on training photos of CUB, CIFAR-100 and five small sets from other fields, with and without some
# classes left out.
_STRANGENESS_UNIT = 2.0  # About the spread over photos of known classes.
_APARTNESS_UNIT = 0.125  # Likewise.
_NEAREST = 3
_SAME_SCENE = 0.3  # A new photo that is this much nearer than the learned ones is taken for another shot of one scene.
_NEIGHBOURS = 5
_MOST_NOVEL = 3.0  # One very strange photo must not make its neighbours novel.
_NEAR_SHARE = 1 / 16  # Clumping is judged by this share of a class, whatever its size.
_USUAL_CLUMPING = 0.45  # Photos that were taken independently have less.
_DRIFT_PER_CLUMPING = 0.3  # For the square root of what exceeds that, up to 1.
_DRIFTS_ALLOWED = 3.0  # The most apart photos of known classes have about this many times the median's apartness.
_USUAL_STRANGENESS = -3.0  # About the median of known classes, when nothing has changed.
_FOREIGN = 12.0  # No change of camera or light is taken to explain more strangeness.
_ENOUGH_OF_A_CLASS = 500
_LOOKED_UP = 64  # How many of a photo's neighbours the index is asked for.
_THINNING = 4
_LEAST_DISTANCE = 1e-6


class Learned(NamedTuple):
    """The features and classes of all the photos that the model has learned."""

    pooled: AnyRows
    labels: Labels


class Novelty(NamedTuple):
    """What is measured of some photos.

    Attributes:
        plain: Each one's novelty, averaged with its neighbours', with nothing taken off. Below 0, it is familiar.
        own: Its own, less what a drift explains.
        shared: That, averaged with its neighbours'.
        to_known: Its cosine with the nearest known class's mean.
        drift: How far apart from the learned photos those of known classes are.
        spread: How much a known class varies.
    """

    plain: Float[np.ndarray, " image"]
    own: Float[np.ndarray, " image"]
    shared: Float[np.ndarray, " image"]
    to_known: Float[np.ndarray, " image"]
    drift: float
    spread: float


class Meter:
    """Measures the novelty of photos, which may come in several rounds. A photo is compared with those of its round.

    Args:
        familiarity: The model's.
        learned: Without it, the photos' strangeness is all there is to go by.
        count: How many photos there will be in all.
    """

    def __init__(self, familiarity: Familiarity, learned: Learned | None, count: int) -> None:
        self._familiarity = familiarity
        self._learned = learned
        if learned:
            self._of_learned = _clumping_and_spread(learned)
            self._search = neighbours.Search(directions(learned.pooled, familiarity), count)

    def measure(self, pooled: AnyRows, sure: Labels) -> Novelty:
        """Measures one round, given each photo's likeliest class, or `UNSURE` if that is not likely enough."""
        familiarity = self._familiarity
        strangeness = gathered(pooled, familiarity.strangeness) - familiarity.limit.threshold
        points = held(directions(pooled, familiarity))
        sure = np.where(strangeness < _FOREIGN, sure, UNSURE)
        shift = _in_most_classes(strangeness - _USUAL_STRANGENESS, sure, len(familiarity.means))
        known = np.flatnonzero(sure != UNSURE)
        clumping, spread = (
            self._of_learned if self._learned else _clumping_and_spread(Learned(selected(pooled, known), sure[known]))
        )
        drift = _DRIFT_PER_CLUMPING * math.sqrt(np.clip(clumping - _USUAL_CLUMPING, 0, 1))
        if self._learned:
            apartness, nearest = _apartness(points, self._search.nearest(points, _NEAREST), self._learned.labels)
            drift = max(drift, _in_most_classes(apartness, sure, len(familiarity.means)))
            own = strangeness / _STRANGENESS_UNIT + apartness / _APARTNESS_UNIT
            unexplained = own - shift / _STRANGENESS_UNIT - _DRIFTS_ALLOWED * drift / _APARTNESS_UNIT
        else:
            nearest = neighbours.nearest(points, points, 1 + _NEIGHBOURS)
            own = strangeness + _STRANGENESS_UNIT / 4
            unexplained = own - shift - drift / _APARTNESS_UNIT
        means = unit_length(familiarity.means)
        return Novelty(
            plain=_with_neighbours(own, nearest),
            own=unexplained,
            shared=_with_neighbours(unexplained, nearest),
            to_known=gathered(points, lambda part: (part @ means.T).max(axis=1)),
            drift=drift,
            spread=spread,
        )


def _in_most_classes(values: np.ndarray, sure: Labels, classes: int) -> float:
    """Returns the level, at least 0, that the median photo reaches in most of the known classes, and in two or more.

    A new class raises the values of the few known ones that it is taken for. A new camera raises those of all.
    """
    labels, counts = np.unique(sure[sure != UNSURE], return_counts=True)
    medians = sorted((np.median(values[sure == label]) for label in labels[counts > 1]), reverse=True)
    rank = max(classes // 2, 1)
    return max(float(medians[rank]), 0.0) if rank < len(medians) else 0.0


def _clumping_and_spread(learned: Learned) -> tuple[float, float]:
    """Measures how far the learned classes consist of bursts or sessions, and how much a class varies.

    A photo's clumping is the log of how much nearer it is to the nearest few of its class than to the median one.
    """
    clumping = []
    spreads = []
    for rows in neighbours.by_label(learned.labels):
        if len(rows) < 2:
            continue
        pooled = learned.pooled[np.random.RandomState(0).permutation(rows)[:_ENOUGH_OF_A_CLASS]]
        points = unit_length(unit_features(pooled.astype(np.float32)))
        distances = np.sort(np.maximum(1 - points @ points.T, _LEAST_DISTANCE), axis=1)[:, 1:]
        near = distances[:, max(round(_NEAR_SHARE * len(points)), 1) - 1]
        clumping += np.log(np.median(distances, axis=1) / near).tolist()
        spreads.append(spread_of(pooled))
    return (float(np.median(clumping)), float(np.mean(spreads))) if spreads else (0.0, 1.0)


def spread_of(pooled: Pooled) -> float:
    """Returns the variance of two or more photos' features."""
    return max(float(unit_features(pooled.astype(np.float32)).var(axis=0, ddof=1).sum()), 1e-9)


def directions(pooled: AnyRows, familiarity: Familiarity) -> AnyRows:
    """Stands for unit vectors in which what varies within the known classes, such as pose, counts less."""
    centre = familiarity.centre.astype(np.float32)
    whitening = familiarity.whitening.astype(np.float32)
    return converted(pooled, lambda it: unit_length((unit_features(it.astype(np.float32)) - centre) @ whitening))


def _apartness(points: AnyRows, found: Found, labels: Labels) -> tuple[Float[np.ndarray, " image"], Found]:
    """Returns the log of how much farther each photo is from the learned photos `found` than from its nearest new ones.

    Where the new photos near a class outnumber its learned ones, more of them are taken, or they would be nearer for
    that reason alone. Each photo's nearest new ones, with itself, are found on the way and returned too.
    """
    to_learned = found.distances.clip(_LEAST_DISTANCE, 2).mean(axis=1)
    classes = labels[found.rows[:, 0]]
    crowding = np.maximum(np.bincount(classes)[classes] / np.bincount(labels)[classes], 1)
    floors = np.maximum(_SAME_SCENE * to_learned, 2 * _LEAST_DISTANCE)
    search = _to_new_exactly if neighbours.is_exact(len(points), len(points)) else _to_new_by_index
    to_new, nearest = search(points, floors, np.rint(_NEAREST * crowding).astype(int))
    apartness = np.nan_to_num(np.log(to_learned / to_new))
    return np.maximum(apartness, -_APARTNESS_UNIT), nearest  # Having few others like it does not make a photo familiar.


def _to_new_exactly(points: AnyRows, floors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Found]:
    """Returns each photo's mean distance to its `counts` nearest beyond its floor, or NaN; and its nearest of all."""
    points = gathered(points)
    means = np.full(len(points), np.nan)
    nearest = Found.nothing(len(points), min(1 + _NEIGHBOURS, len(points)))
    for rows, distances in neighbours.all_distances(points, points):
        nearest.improve(rows, neighbours.least(distances, 1 + _NEIGHBOURS))
        for at, own in enumerate(distances, rows.start):
            if count := min(counts[at], len(others := own[own > floors[at]])):
                means[at] = np.partition(others, count - 1)[:count].mean()
    return means, nearest


def _to_new_by_index(points: AnyRows, floors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Found]:
    """Estimates what `_to_new_exactly` returns, in a time that does not grow with the `counts`.

    The index keeps a few shots of each scene, which count for all of them. A photo that needs more neighbours than it
    finds is looked up again in a random quarter of the photos, where a quarter as many reach as far; and so on.
    """
    means = np.full(len(points), np.nan)
    nearest = Found.nothing(len(points), 1 + _NEIGHBOURS)
    order = np.random.RandomState(0).permutation(len(points))
    for level in range(1 + math.ceil(math.log(max(len(points) / _LOOKED_UP, 1), _THINNING))):
        step = _THINNING**level
        sample = np.sort(order[: math.ceil(len(points) / step)])
        is_last = len(sample) <= _LOOKED_UP
        wanted = np.rint((counts + 1) / step - 1).clip(1)  # The n-th nearest of the sample is about n steps out.
        asking = np.flatnonzero(np.isnan(means) & ((wanted < _LOOKED_UP) | is_last | (level == 0)))
        if not len(asking):
            continue
        index, stand_ins = neighbours.Index.of(selected(points, sample), same=floors[sample])
        weights = stand_ins.weights()
        for part, found in index.searches(selected(points, asking), _LOOKED_UP):
            rows = asking[part]
            if not level:
                nearest.improve(rows, found)
                left_out = rows[weights[rows] == 0]  # Each is its own nearest all the same.
                nearest.improve(left_out, Found(left_out[:, None], np.zeros((len(left_out), 1), np.float32)))
            is_beyond = (found.distances > floors[rows, None]) & np.isfinite(found.distances)
            so_far = np.minimum((weights[found.rows] * is_beyond).cumsum(axis=1), wanted[rows, None])
            sums = (np.diff(so_far, prepend=0) * np.where(is_beyond, found.distances, 0)).sum(axis=1)
            is_done = so_far[:, -1] >= (1 if is_last else wanted[rows])
            means[rows[is_done]] = sums[is_done] / so_far[is_done, -1]
    return means, nearest


def _with_neighbours(values: np.ndarray, nearest: Found) -> np.ndarray:
    """Averages each photo's novelty with its nearest neighbours', each weighted by how alike the two are."""
    weights = (1 - nearest.distances.clip(_LEAST_DISTANCE)).clip(1e-6) ** 2
    return (weights * values.clip(max=_MOST_NOVEL)[nearest.rows]).sum(axis=1) / weights.sum(axis=1)
