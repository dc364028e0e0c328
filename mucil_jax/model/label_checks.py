"""Checking the learned photos' labels against each other, from their pooled features, a part at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import class_boost
from mucil_jax.model import holdout, neighbours
from mucil_jax.model.calibration import class_statistics
from mucil_jax.model.holdout import Labels
from mucil_jax.model.rows import ROWS_AT_ONCE, AnyRows, converted, held, parts, selected
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime.progress import progress

OUTLIER = 2.2  # Times the usual squared distance from a class's mean.

_WIDTH = 1500  # Of the random features. More find no more wrong labels.
_BALANCE = 0.5
_USUALLY_DISPUTED = 0.15  # Up to this share of the labels, every lead counts.
_ALWAYS_SUSPECT = 100
_FEWEST_FOR_OUTLIERS = 5
_LEAST_SPREAD = 0.05  # The usual distance counts as at least this share of the variance of all the photos.

Values = Float[np.ndarray, " image"]


class Checks(NamedTuple):
    """What the other photos say of each one.

    Attributes:
        rivals: Its best other class, with its group held out.
        leads: How far that is ahead of its own class. See `is_mislabelled`.
        twins: The row of its nearest near-duplicate in another class, or -1.
        twin_cosines: The cosine of their features.
        oddness: Its squared distance from the rest of its class, as a multiple of the usual one; 0 in a small class.
    """

    rivals: Labels
    leads: Values
    twins: Int[np.ndarray, " image"]
    twin_cosines: Values
    oddness: Values


def check(pooled: AnyRows, labels: Labels, named_groups: Sequence[str], classes: int) -> Checks:
    """Runs all the checks."""
    pooled = held(pooled)
    statistics = None
    for rows, part in parts(pooled):
        statistics = class_statistics(part, labels[rows], classes, statistics)
    assert statistics
    rivals, leads = _rivals(pooled, labels, holdout.groups(pooled, labels, named_groups, statistics), classes)
    within = holdout.reach(statistics) / 2 / 4  # Half the reach, as a distance between points.
    twins, distances = neighbours.nearest_of_another_class(neighbours.points_of(pooled), labels, within)
    return Checks(
        rivals=rivals,
        leads=leads,
        twins=np.where(np.isfinite(distances), twins, -1)[:, 0],
        twin_cosines=np.minimum(1 - distances[:, 0], 1),
        oddness=_oddness(pooled, labels, statistics),
    )


def is_mislabelled(leads: Values) -> Bool[np.ndarray, " image"]:
    """Tells which photos are probably mislabelled: those whose rival leads, and clearly if many rivals do.

    Where the features tell the classes apart badly, half of the photos may have a leading rival, and most are merely
    hard. A wrong label's rival leads as a right label does, so the bar is taken from the photos that agree with theirs.
    """
    disputed = np.sort(leads[leads > 0])
    margins = -leads[np.isfinite(leads) & (leads <= 0)]
    excess = len(disputed) / max(len(disputed) + len(margins), 1) - _USUALLY_DISPUTED
    if excess <= 0 or len(disputed) <= _ALWAYS_SUSPECT or not len(margins):
        return leads > 0
    bar = np.quantile(margins, excess / (1 - _USUALLY_DISPUTED))
    return leads >= np.clip(bar, disputed[0], disputed[-_ALWAYS_SUSPECT])


def _rivals(pooled: AnyRows, labels: Labels, groups: np.ndarray, classes: int) -> tuple[Labels, Values]:
    """Returns each image's best other class, and its lead over the image's own, with the image's group held out.

    The scores are a ridge classifier's. Its penalty is high, so that it does not bend to the wrong labels.
    """
    units = converted(pooled, lambda it: unit_length(it.astype(np.float32)))
    mean = sum(part.sum(axis=0, dtype=np.float64) for _, part in parts(units)) / len(units)
    centred = converted(units, lambda it: it - mean)  # Or that penalty would drown small differences between photos.
    projection = ridge.random_projection(0, centred[0].size, _WIDTH).astype(np.float64)
    sums = ridge.Sums.empty(_WIDTH)
    rivals = np.zeros(len(labels), int)
    leads = np.zeros(len(labels))
    with progress("Checking labels", 2 * len(labels)) as advance:
        for own, part in parts(centred):
            sums = sums.added(ridge.random_feature_chunks(projection, part), labels[own], classes)
            advance(len(part))
        for rows, scores in _held_out(sums, projection, centred, labels, groups):
            scores *= class_boost(sums, _BALANCE)
            at_own = np.arange(len(rows)), labels[rows]
            own_scores = scores[at_own]
            scores[at_own] = -np.inf
            scores[:, sums.counts == 0] = -np.inf
            rivals[rows] = scores.argmax(axis=1)
            leads[rows] = scores.max(axis=1) - own_scores
            advance(len(rows))
    for rows in neighbours.by_label(labels):
        if np.ptp(groups[rows]) == 0:  # Nothing of this class is left without that group.
            leads[rows] = -np.inf
    return rivals, leads


def _held_out(
    sums: ridge.Sums, projection: np.ndarray, pooled: AnyRows, labels: Labels, groups: np.ndarray
) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "row class"]]]:
    """Yields some rows at a time, with the class scores that each would get from a fit without its group."""
    penalty = max(np.trace(sums.gram) / len(labels), 1e-6)
    is_large = np.bincount(groups)[groups] > ROWS_AT_ONCE
    small = np.flatnonzero(~is_large)
    small = small[np.argsort(groups[small], kind="stable")]
    starts = np.unique(np.searchsorted(groups[small], groups[small[::ROWS_AT_ONCE]]))
    for rows in np.split(small, starts)[1:]:
        yield rows, ridge.held_out(sums, penalty, projection, pooled[rows], labels[rows], groups[rows])
    for group in np.unique(groups[is_large]):  # Such as a camera's empty frames. It may not fit in memory.
        members = np.flatnonzero(groups == group)
        rest = sums
        for own, part in parts(selected(pooled, members)):
            chunks = ridge.random_feature_chunks(projection, part)
            rest = rest.added(chunks, labels[members[own]], len(sums.counts), sign=-1)
        weights = np.linalg.solve(rest.gram + penalty * np.eye(_WIDTH), rest.by_class.T)
        for own, part in parts(selected(pooled, members)):
            yield members[own], ridge.class_scores(projection, weights, part)


def _oddness(pooled: AnyRows, labels: Labels, statistics: ridge.Sums) -> Values:
    """Measures how far each image is from the rest of its class, for that class and for most."""
    counts = statistics.counts[labels]
    can_tell = counts >= _FEWEST_FOR_OUTLIERS
    if not can_tell.any():
        return np.zeros(len(labels))
    means = (statistics.by_class / np.maximum(statistics.counts, 1)[:, None]).astype(np.float32)
    distances = (counts / np.maximum(counts - 1, 1)) ** 2
    for rows, part in parts(pooled):
        distances[rows] *= ((unit_features(part.astype(np.float32)) - means[labels[rows]]) ** 2).sum(axis=1)
    centre = statistics.by_class.sum(axis=0) / len(labels)
    variance = np.trace(statistics.gram) / len(labels) - centre @ centre
    least = max(np.median(distances[can_tell]), _LEAST_SPREAD * variance, 1e-6)
    for members in neighbours.by_label(labels):
        distances[members] /= max(np.median(distances[members]), least)
    return can_tell * distances
