"""Telling an image of a class that was never learned, from the frozen features alone.

Each class is a Gaussian, all with one covariance. An image's strangeness adds two signals, each in units of its spread
on held-out images: its Mahalanobis distance to the nearest class (Lee et al., 2018), which catches what is unlike
everything; and that less its distance under one Gaussian for all classes (Ren et al., 2021), which catches near kin.
"""

import dataclasses
from pathlib import Path

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int

from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.holdout import Labels, Pooled
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree, save_tree

FALSE_ALARMS = 0.05

_SHRINKAGE = 3.0
_FOLDS = 10
_FEWEST_IMAGES = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Limit:
    """An image is strange if its signals, over their `spreads`, add up to more than `threshold`."""

    spreads: Float[np.ndarray, " signal"]
    threshold: float
    images: int


@dataclasses.dataclass(frozen=True, eq=False)
class Familiarity:
    """`means` are whitened. `between` has the directions in which they differ, scaled to give the second signal."""

    centre: Float[np.ndarray, " features"]
    whitening: Float[np.ndarray, "features features"]
    means: Float[np.ndarray, "class features"]
    between: Float[np.ndarray, "features direction"]
    limit: Limit

    def signals(self, pooled: Pooled) -> Float[np.ndarray, "image signal"]:
        parts = []
        for _, features in ridge.normalised_chunks(pooled):
            x = (features - self.centre) @ self.whitening
            gain = (2 * x @ self.means.T - (self.means**2).sum(axis=1)).max(axis=1)
            parts.append(np.column_stack([(x * x).sum(axis=1) - gain, ((x @ self.between) ** 2).sum(axis=1) - gain]))
        return np.concatenate(parts)

    def strangeness(self, pooled: Pooled) -> Float[np.ndarray, " image"]:
        return (self.signals(pooled) / self.limit.spreads).sum(axis=1)

    def is_strange(self, pooled: Pooled) -> Bool[np.ndarray, " image"]:
        return self.strangeness(pooled) > self.limit.threshold


def fit(statistics: ridge.Sums, limit: Limit) -> Familiarity:
    """`statistics` are the sums of the plain features."""
    counts, sums = statistics.counts[statistics.counts > 0], statistics.by_class[statistics.counts > 0]
    means = sums / counts[:, None]
    within = (statistics.gram - sums.T @ means) / max(counts.sum() - len(counts), 1)
    within[np.diag_indices_from(within)] += _SHRINKAGE * max(np.trace(within), 1e-6) / len(within)
    whitening = scipy.linalg.solve_triangular(np.linalg.cholesky(within), np.eye(len(within)), lower=True).T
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

    It is averaged with the limit of `before`, whose images are gone. With too few images there is none.
    """
    folds, unset, parts = _folds(pooled, labels, groups), Limit(np.ones(2), np.inf, 0), []
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        rest = statistics.added(ridge.normalised_chunks(pooled[rows]), labels[rows], len(statistics.counts), sign=-1)
        if len(rows := rows[rest.counts[labels[rows]] > 0]):
            parts.append(fit(rest, unset).signals(pooled[rows]))
    if (count := sum(map(len, parts))) < _FEWEST_IMAGES:
        return before and fit(statistics, before.limit)
    signals, old = np.concatenate(parts), before.limit if before else Limit(np.zeros(2), 0.0, 0)
    share = count / (count + old.images)
    spreads = np.maximum(share * signals.std(axis=0) + (1 - share) * old.spreads, 1e-3)
    # The rank that keeps the rate on new images (as in conformal prediction). Under 19 images, the strangest stands in.
    rank = min(int(np.ceil((count + 1) * (1 - FALSE_ALARMS))), count) - 1
    threshold = share * np.sort((signals / spreads).sum(axis=1))[rank] + (1 - share) * old.threshold
    return fit(statistics, Limit(spreads, float(threshold), count + old.images))


def _folds(pooled: Pooled, labels: Labels, groups: Int[np.ndarray, " image"]) -> Int[np.ndarray, " image"]:
    """Deals each class's groups out in turn, in an order that does not depend on that of the images."""
    order = np.lexsort(np.array([list(map(storage.checksum, pooled)), labels]))
    turn = {group: rank for rank, group in enumerate(dict.fromkeys(groups[order]))}
    return np.array([turn[group] % _FOLDS for group in groups])


def save(folder: Path, familiarity: Familiarity | None, statistics: ridge.Sums | None) -> None:
    """Writes `familiarity/` and `statistics/` into `folder`."""
    save_tree(folder / "familiarity", familiarity and dataclasses.asdict(familiarity))
    save_tree(folder / "statistics", statistics and vars(statistics))


def load(folder: Path) -> Familiarity | None:
    if (saved := load_tree(folder / "familiarity")) is None:
        return None
    limit = saved.pop("limit")
    return Familiarity(**saved, limit=Limit(limit["spreads"], float(limit["threshold"]), int(limit["images"])))


def load_statistics(folder: Path) -> ridge.Sums | None:
    saved = load_tree(folder / "statistics")
    return saved and ridge.Sums(**saved)
