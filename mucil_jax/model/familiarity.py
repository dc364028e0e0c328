"""Telling an image of a class that was never learned, from the frozen features alone.

Each class is a Gaussian, all with one covariance. An image's strangeness adds two signals, each in units of its spread
on held-out images: its Mahalanobis distance to the nearest class (Lee et al., 2018), which catches what is unlike
everything; and that less its distance under one Gaussian for all classes (Ren et al., 2021), which catches near kin.
How much each counts is chosen by treating each learned class in turn as unknown.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.holdout import Labels, Pooled
from mucil_jax.runtime import storage

FALSE_ALARMS = 0.05

_SHRINKAGE = 3.0
_FOLDS = 10
_FEWEST_IMAGES = 5
_ENOUGH_GROUPS = 3000  # Held out. They fix the rate of false alarms to within 0.004, so no more folds are needed.
_EVEN = np.ones(2)
_WEIGHTS = np.array([_EVEN, [0.5, 1.5], [0.1, 1.9], [1.5, 0.5]])  # Of the two signals. The first wins a tie.
_FEWEST_CLASSES_TO_WEIGH = 30  # With fewer, the choice is no better than even weights.
_ENOUGH_IMAGES_TO_WEIGH = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Limit:
    """The line between familiar and unfamiliar images.

    Attributes:
        spreads: Each signal's standard deviation on held-out images.
        threshold: An image is unfamiliar if the weighted sum of its signals, each divided by its spread, is more.
        images: How many held-out images that rests on.
        weights: How much each signal counts.
    """

    spreads: Float[np.ndarray, " signal"]
    threshold: float
    images: int
    weights: Float[np.ndarray, " signal"] = dataclasses.field(default_factory=_EVEN.copy)

    @property
    def factors(self) -> Float[np.ndarray, " signal"]:
        """What each signal is multiplied by."""
        return self.weights / self.spreads


@dataclasses.dataclass(frozen=True, eq=False)
class Familiarity:
    """Tells unfamiliar images.

    Attributes:
        centre: The mean of the class means.
        whitening: Maps features so that each class has unit covariance.
        means: The whitened class means.
        between: The directions in which those differ, scaled to give the second signal.
        limit: Where unfamiliar begins.
    """

    centre: Float[np.ndarray, " features"]
    whitening: Float[np.ndarray, "features features"]
    means: Float[np.ndarray, "class features"]
    between: Float[np.ndarray, "features direction"]
    limit: Limit

    def signals_of(self, features: Float[np.ndarray, "image features"]) -> Float[np.ndarray, "image signal"]:
        """Returns each image's distance to the nearest class, and that less its distance to all classes."""
        x = (features - self.centre) @ self.whitening
        gain = (2 * x @ self.means.T - (self.means**2).sum(axis=1)).max(axis=1)
        return np.stack([(x * x).sum(axis=1) - gain, ((x @ self.between) ** 2).sum(axis=1) - gain], axis=1)

    def signals(self, pooled: Pooled) -> Float[np.ndarray, "image signal"]:
        """Returns the signals of any number of images, from their pooled features."""
        return np.concatenate([self.signals_of(features) for _, features in ridge.normalised_chunks(pooled)])

    def strangeness(self, pooled: Pooled) -> Float[np.ndarray, " image"]:
        return self.signals(pooled) @ self.limit.factors

    def is_strange(self, pooled: Pooled) -> Bool[np.ndarray, " image"]:
        return self.strangeness(pooled) > self.limit.threshold


def fit(statistics: ridge.Sums, limit: Limit) -> Familiarity:
    """Fits the Gaussians to the sums of the unit-length features."""
    counts = statistics.counts[statistics.counts > 0]
    sums = statistics.by_class[statistics.counts > 0]
    means = sums / counts[:, None]
    within = (statistics.gram - sums.T @ means) / max(counts.sum() - len(counts), 1)
    within[np.diag_indices_from(within)] += _SHRINKAGE * max(np.trace(within), 1e-6) / len(within)
    whitening = scipy.linalg.solve_triangular(np.linalg.cholesky(within), np.eye(len(within)), lower=True).T
    return _of_means(means, whitening, limit)


def _of_means(means: Float[np.ndarray, "class features"], whitening: np.ndarray, limit: Limit) -> Familiarity:
    whitened = (means - means.mean(axis=0)) @ whitening
    _, sizes, directions = np.linalg.svd(whitened / np.sqrt(len(means)), full_matrices=False)
    between = directions.T * sizes / np.sqrt(1 + sizes**2)
    return Familiarity(means.mean(axis=0), whitening.astype(np.float32), whitened, between, limit)


def calibrate(
    statistics: ridge.Sums,
    pooled: Pooled,
    labels: Labels,
    groups: Int[np.ndarray, " image"],
    before: Familiarity | None,
) -> Familiarity | None:
    """Sets the limit by holding these images, which are in `statistics`, out of it by whole groups.

    It is averaged with the limit of `before`, whose images are gone, and keeps its weights. With too few images there
    is none.
    """
    folds = _folds(pooled, labels, groups)
    unset = Limit(np.ones(2), np.inf, 0)
    parts = []
    as_unknown: list[np.ndarray] = []
    chooses_weights = before is None and np.count_nonzero(statistics.counts) >= _FEWEST_CLASSES_TO_WEIGH
    for fold in np.unique(folds):
        if len(np.unique(groups[folds < fold])) >= _ENOUGH_GROUPS:
            break
        rows = np.flatnonzero(folds == fold)
        rest = statistics.added(ridge.normalised_chunks(pooled[rows]), labels[rows], len(statistics.counts), sign=-1)
        rows = rows[rest.counts[labels[rows]] > 0]
        if len(rows):
            held_out = fit(rest, unset)
            parts.append(held_out.signals(pooled[rows]))
            if chooses_weights and sum(map(len, as_unknown)) < _ENOUGH_IMAGES_TO_WEIGH:
                as_unknown += _signals_as_unknown(held_out, rest, pooled[rows], labels[rows])
    count = sum(map(len, parts))
    if count < _FEWEST_IMAGES:
        return fit(statistics, before.limit) if before else None
    signals = np.concatenate(parts)
    old = before.limit if before else Limit(np.zeros(2), 0.0, 0)
    share = count / (count + old.images)
    spreads = np.maximum(share * signals.std(axis=0) + (1 - share) * old.spreads, 1e-3)
    weights = old.weights
    if as_unknown:
        unknown = np.concatenate(as_unknown)
        weights = max(_WEIGHTS, key=lambda it: np.sum(unknown @ (it / spreads) > _threshold(signals @ (it / spreads))))
    threshold = share * _threshold(signals @ (weights / spreads)) + (1 - share) * old.threshold
    return fit(statistics, Limit(spreads, threshold, count + old.images, weights))


def _threshold(strangeness: Float[np.ndarray, " image"]) -> float:
    """Returns the value that keeps the rate of false alarms on new images, as in conformal prediction.

    Under 19 images, the strangest stands in.
    """
    count = len(strangeness)
    return float(np.sort(strangeness)[min(int(np.ceil((count + 1) * (1 - FALSE_ALARMS))), count) - 1])


def _signals_as_unknown(
    fitted: Familiarity, statistics: ridge.Sums, pooled: Pooled, labels: Labels
) -> list[Float[np.ndarray, "image signal"]]:
    """Returns the signals that held-out images would have if their class, with a tenth of all, were not learned."""
    classes = np.flatnonzero(statistics.counts)
    means = statistics.by_class[classes] / statistics.counts[classes, None]
    turns = np.zeros(len(statistics.counts), int)
    turns[classes[np.argsort(means[:, 0])]] = np.arange(len(classes)) % _FOLDS  # Whatever the classes' order.
    return [
        _of_means(means[turns[classes] != turn], fitted.whitening, fitted.limit).signals(pooled[turns[labels] == turn])
        for turn in np.unique(turns[labels])
        if (turns[classes] != turn).any()
    ]


def _folds(pooled: Pooled, labels: Labels, groups: Int[np.ndarray, " image"]) -> Int[np.ndarray, " image"]:
    """Deals each class's groups out in turn, in an order that depends on neither the images' nor the classes'."""
    checksums = np.array(list(map(storage.checksum, pooled)))
    smallest = {label: checksums[labels == label].min() for label in np.unique(labels)}
    order = np.lexsort(np.array([checksums, [smallest[label] for label in labels]]))
    turn = {group: rank for rank, group in enumerate(dict.fromkeys(groups[order]))}
    return np.array([turn[group] % _FOLDS for group in groups])


def to_tree(familiarity: Familiarity | None) -> dict[str, Any] | None:
    """Returns it as a plain tree of arrays and numbers, for saving."""
    return None if familiarity is None else dataclasses.asdict(familiarity)


def from_tree(tree: Mapping[str, Any] | None) -> Familiarity | None:
    """Builds it from what `to_tree` returned."""
    if tree is None:
        return None
    saved = tree["limit"]
    limit = Limit(
        spreads=saved["spreads"],
        threshold=float(saved["threshold"]),
        images=int(saved["images"]),
        weights=saved["weights"],
    )
    return Familiarity(**{**tree, "limit": limit})
