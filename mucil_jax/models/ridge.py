"""Ridge regression to one-hot classes on random ReLU features, from running sums (as in RanPAC and ACIL).

All is NumPy in float64 on the host. That keeps the result equal to one fit on all the data, in any order.
"""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from mucil_jax.models.bottleneck import unit_features

WIDTH = 4000

_ROWS_AT_ONCE = 2048
# The penalties to choose from, as multiples of the mean squared length of the random features.
_PENALTIES = np.logspace(-4, 2, 25)


def random_projection(seed: int, features: int, width: int) -> Float[np.ndarray, "features width"]:
    return np.random.RandomState(seed).standard_normal((features, width)).astype(np.float16)


def hidden(
    projection: Float[np.ndarray, "features width"], pooled: Float[np.ndarray, "image 2 token_width"]
) -> Iterator[tuple[slice, Float[np.ndarray, "row width"]]]:
    """relu(x R), for some rows at a time."""
    matrix = projection.astype(np.float64)
    for start in range(0, max(len(pooled), 1), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield rows, np.maximum(unit_features(pooled[rows].astype(np.float64)) @ matrix, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Sums:
    """All that is kept of past images: the sum of h h^T, and for each class the sum of h and a count."""

    gram: Float[np.ndarray, "width width"]
    by_class: Float[np.ndarray, "class width"]
    counts: Int[np.ndarray, " class"]

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros((width, width)), np.zeros((0, width)), np.zeros(0, np.int64))

    def added(self, projection: np.ndarray, pooled: np.ndarray, labels: np.ndarray, classes: int) -> Self:
        more = (0, classes - len(self.counts))
        gram, by_class = self.gram.copy(), np.pad(self.by_class, [more, (0, 0)])
        for rows, features in hidden(projection, pooled):
            gram += features.T @ features
            by_class += (labels[rows] == np.arange(classes)[:, None]) @ features
        return type(self)(gram, by_class, np.pad(self.counts, more) + np.bincount(labels, minlength=classes))


class Solution:
    """The ridge fit to `sums`. A penalty of 0 is chosen by generalised cross-validation, which the sums suffice for.

    Attributes:
        penalty: Lambda.
        weights: (G + lambda I)^-1 B.
    """

    def __init__(self, sums: Sums, penalty: float = 0.0) -> None:
        self._values, self._vectors = _spectrum(sums.gram, int(sums.counts.sum()))
        targets = self._vectors.T @ sums.by_class.T
        self.penalty = penalty or _cross_validated(self._values, (targets**2).sum(axis=1), int(sums.counts.sum()))
        self.weights = self._vectors @ (targets / (self._values + self.penalty)[:, None])

    def left_out(self, features: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, "row class"]:
        """The class scores that each of these training images would get from a fit without it."""
        leverage = ((features @ self._vectors) ** 2 @ (1 / (self._values + self.penalty)))[:, None]
        onehot = labels[:, None] == np.arange(self.weights.shape[1])
        return (features @ self.weights - leverage * onehot) / (1 - leverage)


def _spectrum(gram: np.ndarray, images: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues that are not zero, and their eigenvectors."""
    if 0.7 * len(gram) < images:
        values, vectors = scipy.linalg.eigh(gram, driver="evd")
        keep = values > 1e-13 * values[-1]
        return values[keep], vectors[:, keep]
    # With few images, G = L L^T for a thin L, and L^T L is much cheaper to take apart.
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, lower=True)
    thin = np.tril(factor[:, :rank])[np.argsort(pivots)]
    values, small = scipy.linalg.eigh(thin.T @ thin, driver="evd")
    keep = values > 1e-13 * values[-1]
    return values[keep], thin @ (small[:, keep] / np.sqrt(values[keep]))


def _cross_validated(values: np.ndarray, energies: np.ndarray, images: int) -> float:
    """The penalty with the least residual / (1 - degrees of freedom / n)^2. One-hot targets have squared norm n."""
    penalties = _PENALTIES * values.sum() / images
    shrunk = values + penalties[:, None]
    residuals = images - (energies * (shrunk + penalties[:, None]) / shrunk**2).sum(axis=1)
    errors = residuals / (1 - (values / shrunk).sum(axis=1) / images) ** 2
    return float(penalties[errors.argmin()])
