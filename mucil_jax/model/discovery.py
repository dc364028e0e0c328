"""Finding groups of photos that are of no known class, among photos that the model has not learned.

One photo of a close relative of a known class is often not strange enough to be called unfamiliar. But it is much more
like some of the other new photos than like any learned one. A photo's novelty adds that to its strangeness, and a
group is judged by the novelty of all its photos.

Photos of known classes are like each other too, if they share a burst, a day or a camera. So the novelty that such
things explain is measured, in the learned photos and in the new ones, and a group must have more than that.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.holdout import Labels, Pooled
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.vectors import unit_length

UNSURE = -1

# These were chosen on training photos of CUB, CIFAR-100 and five small sets from other fields, with and without some
# classes left out. They would rather split a class over several groups, since merging is easier than splitting.
_STRANGENESS_UNIT = 2.0  # About the spread over photos of known classes.
_APARTNESS_UNIT = 0.125  # Likewise.
_NEAREST = 3
_SAME_SCENE = 0.3  # A new photo that is this much nearer than the learned ones is taken for another shot of one scene.
_NEIGHBOURS = 5
_WORTH_GROUPING = 0.0  # A photo's novelty, with its neighbours'.
_MOST_NOVEL = 3.0  # One very strange photo must not make its neighbours novel.
_SURELY_KNOWN = -1.5  # A photo's own novelty, below which it joins no group.
_NEW = 0.25  # A large group's mean novelty.
_CUT = 1.8  # Groups are joined up to this Ward distance between unit vectors.
_LEAST_TYPICAL = 0.6  # A joiner's cosine with a group, as a share of its members' median.
_FEWEST = 3
_NEAR_SHARE = 1 / 16  # Clumping is judged by this share of a class, whatever its size.
_USUAL_CLUMPING = 0.45  # Photos that were taken independently have less.
_DRIFT_PER_CLUMPING = 0.3  # For the square root of what exceeds that, up to 1.
_DRIFTS_ALLOWED = 3.0  # The most apart photos of known classes have about this many times the median's apartness.
_ONE_SCENE = 15.0  # What a group of identical photos needs beyond `_NEW`, for each unit of drift.
_USUAL_STRANGENESS = -3.0  # About the median of known classes, when nothing has changed.
_FOREIGN = 12.0  # No change of camera or light is taken to explain more strangeness.
_ENOUGH_OF_A_CLASS = 500
_MOST_GROUPED = 8000  # Ward's method needs memory for every pair.
_ROWS_AT_ONCE = 512

Points = Float[np.ndarray, "image features"]


class Learned(NamedTuple):
    """The features and classes of all the photos that the model has learned."""

    pooled: Pooled
    labels: Labels


class Discovery(NamedTuple):
    """What was found among some photos.

    Attributes:
        groups: The rows of each new group, the most typical first. The largest group comes first.
        novelty: Each photo's, averaged with its neighbours', with nothing allowed for drift. Below 0, it is familiar.
    """

    groups: list[Int[np.ndarray, " member"]]
    novelty: Float[np.ndarray, " image"]


def discover(pooled: Pooled, sure: Labels, familiarity: Familiarity, learned: Learned | None) -> Discovery:
    """Groups the novel photos by Ward's method.

    Args:
        pooled: The photos' features.
        sure: Each one's likeliest class, or `UNSURE` if that is not likely enough.
        familiarity: The model's.
        learned: Without it, the photos' strangeness is all there is to go by.
    """
    strangeness = familiarity.strangeness(pooled) - familiarity.limit.threshold
    points = _directions(pooled, familiarity)
    sure = np.where(strangeness < _FOREIGN, sure, UNSURE)
    shift = _in_most_classes(strangeness - _USUAL_STRANGENESS, sure, len(familiarity.means))
    clumping, spread = _clumping_and_spread(learned or Learned(pooled[sure != UNSURE], sure[sure != UNSURE]))
    drift = _DRIFT_PER_CLUMPING * math.sqrt(np.clip(clumping - _USUAL_CLUMPING, 0, 1))
    if learned:
        apartness = _apartness(points, _directions(learned.pooled, familiarity), learned.labels)
        drift = max(drift, _in_most_classes(apartness, sure, len(familiarity.means)))
        own = strangeness / _STRANGENESS_UNIT + apartness / _APARTNESS_UNIT
        unexplained = own - shift / _STRANGENESS_UNIT - _DRIFTS_ALLOWED * drift / _APARTNESS_UNIT
    else:
        own = strangeness + _STRANGENESS_UNIT / 4
        unexplained = own - shift - drift / _APARTNESS_UNIT

    def is_new(members: np.ndarray) -> bool:
        """A small group may be novel by chance, and so may one that is a single scene. They must be more so."""
        sameness = max(1 - _spread(pooled[members]) / spread, 0)
        return unexplained[members].mean() > _NEW + 1 / np.sqrt(len(members)) + _ONE_SCENE * drift * sameness

    to_known = (points @ unit_length(familiarity.means).T).max(axis=1)
    groups = list(filter(is_new, _candidates(unexplained, points, to_known)))
    if groups:
        groups = _with_joiners(groups, points, np.where(unexplained > _SURELY_KNOWN, to_known, np.inf))
    return Discovery(sorted(groups, key=lambda it: (-len(it), it.min())), _with_neighbours(own, points))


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
    for label in np.flatnonzero(np.bincount(learned.labels) > 1):
        rows = np.flatnonzero(learned.labels == label)
        pooled = learned.pooled[np.random.RandomState(0).permutation(rows)[:_ENOUGH_OF_A_CLASS]]
        points = unit_length(unit_features(pooled.astype(np.float32)))
        distances = np.sort(np.concatenate(list(_distances(points, points))), axis=1)[:, 1:]
        near = distances[:, max(round(_NEAR_SHARE * len(points)), 1) - 1]
        clumping += np.log(np.median(distances, axis=1) / near).tolist()
        spreads.append(_spread(pooled))
    return (float(np.median(clumping)), float(np.mean(spreads))) if spreads else (0.0, 1.0)


def _spread(pooled: Pooled) -> float:
    """Returns the variance of two or more photos' features."""
    return max(float(unit_features(pooled.astype(np.float32)).var(axis=0, ddof=1).sum()), 1e-9)


def _candidates(own: np.ndarray, points: Points, to_known: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of each cluster of novel photos, given each photo's own novelty."""
    novelty = _with_neighbours(own, points)
    rows = np.flatnonzero((novelty > _WORTH_GROUPING) & (own > _SURELY_KNOWN))
    rows = np.sort(rows[np.argsort(-novelty[rows], kind="stable")[:_MOST_GROUPED]])
    if len(rows) < _FEWEST:
        return []
    numbers = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(points[rows]), _CUT, "distance")
    clusters = (_without_strays(rows[numbers == number], points, to_known) for number in np.unique(numbers))
    return [members for members in clusters if len(members) >= _FEWEST]


def _without_strays(members: np.ndarray, points: Points, to_known: np.ndarray) -> np.ndarray:
    """Drops the members that are more like a known class's mean than like the mean of the rest of their group."""
    others = unit_length(points[members].sum(axis=0) - points[members])
    return members[(points[members] * others).sum(axis=1) > to_known[members]]


def _with_joiners(groups: list[np.ndarray], points: Points, to_known: np.ndarray) -> list[np.ndarray]:
    """Adds the photos that are more like a group than like any known class, unless they are far from both."""
    cosines = points @ unit_length(np.stack([points[members].sum(axis=0) for members in groups])).T
    may_join = cosines.max(axis=1) > to_known
    may_join[np.concatenate(groups)] = False
    joined = []
    for number, (members, own) in enumerate(zip(groups, cosines.T, strict=True)):
        joins = may_join & (cosines.argmax(axis=1) == number) & (own > _LEAST_TYPICAL * np.median(own[members]))
        rows = np.union1d(members, np.flatnonzero(joins))
        joined.append(rows[np.argsort(-own[rows], kind="stable")])
    return joined


def _directions(pooled: Pooled, familiarity: Familiarity) -> Points:
    """Returns unit vectors in which what varies within the known classes, such as pose, counts less."""
    parts = [(x - familiarity.centre) @ familiarity.whitening for _, x in ridge.normalised_chunks(pooled)]
    return unit_length(np.concatenate(parts)).astype(np.float32)


def _distances(points: Points, others: Points) -> Iterator[Float[np.ndarray, "row other"]]:
    """Yields 1 less the cosines, for some of `points` at a time."""
    for start in range(0, len(points), _ROWS_AT_ONCE):
        yield np.maximum(1 - points[start : start + _ROWS_AT_ONCE] @ others.T, 1e-6)


def _mean_of_least(values: np.ndarray, count: int) -> float:
    return float(np.partition(values, count - 1)[:count].mean() if count < len(values) else values.mean())


def _apartness(points: Points, learned: Points, labels: Labels) -> Float[np.ndarray, " image"]:
    """Returns the log of how much farther each photo is from its nearest learned photos than from its nearest new ones.

    Where the new photos near a class outnumber its learned ones, more of them are taken, or they would be nearer for
    that reason alone.
    """
    found = [
        (_mean_of_least(row, _NEAREST), labels[row.argmin()]) for part in _distances(points, learned) for row in part
    ]
    to_learned, classes = map(np.array, zip(*found, strict=True))
    crowding = np.maximum(np.bincount(classes)[classes] / np.bincount(labels)[classes], 1)
    apartness = np.zeros(len(points))
    for at, row in enumerate(row for part in _distances(points, points) for row in part):
        if len(others := row[row > max(_SAME_SCENE * to_learned[at], 2e-6)]):
            apartness[at] = np.log(to_learned[at] / _mean_of_least(others, round(_NEAREST * crowding[at])))
    return np.maximum(apartness, -_APARTNESS_UNIT)  # Having few others like it does not make a photo familiar.


def _with_neighbours(values: np.ndarray, points: Points) -> np.ndarray:
    """Averages each photo's novelty with its nearest neighbours', each weighted by how alike the two are."""
    values = values.clip(max=_MOST_NOVEL)
    count = min(1 + _NEIGHBOURS, len(points))
    parts = []
    for distances in _distances(points, points):
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        weights = (1 - np.take_along_axis(distances, nearest, axis=1)).clip(1e-6) ** 2
        parts.append((weights * values[nearest]).sum(axis=1) / weights.sum(axis=1))
    return np.concatenate(parts)
