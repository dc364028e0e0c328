"""Ridge regression to one-hot classes on random ReLU features, from running sums (as in RanPAC and ACIL).

All is NumPy in float64 on the host. That keeps the result equal to one fit on all the data, in any order.
"""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from mucil_jax.nn.bottleneck import unit_features

WIDTH = 4000

Parts = Iterator[tuple[slice, Float[np.ndarray, "row width"]]]

_ROWS_AT_ONCE = 1024
# The penalties to choose from, as multiples of the mean squared length of the random features.
_PENALTIES = np.logspace(-4, 2, 25)


def random_projection(seed: int, features: int, width: int) -> Float[np.ndarray, "features width"]:
    return np.random.RandomState(seed).standard_normal((features, width)).astype(np.float16)


def normalised_chunks(pooled: Float[np.ndarray, "image 2 token_width"]) -> Parts:
    """x, for some rows at a time."""
    for start in range(0, max(len(pooled), 1), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield rows, unit_features(pooled[rows].astype(np.float64))


def random_feature_chunks(
    projection: Float[np.ndarray, "features width"], pooled: Float[np.ndarray, "image 2 token_width"]
) -> Parts:
    """relu(x R), for some rows at a time."""
    matrix = np.asarray(projection, np.float64)
    return ((rows, np.maximum(x @ matrix, 0)) for rows, x in normalised_chunks(pooled))


@dataclasses.dataclass(frozen=True, eq=False)
class Sums:
    """All that is kept of past images: the sum of h h^T, and for each class the sum of h and a count."""

    gram: Float[np.ndarray, "width width"]
    by_class: Float[np.ndarray, "class width"]
    counts: Int[np.ndarray, " class"]

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros((width, width)), np.zeros((0, width)), np.zeros(0, np.int64))

    def added(self, parts: Parts, labels: np.ndarray, classes: int, sign: int = 1) -> Self:
        """With more images, whose features come in `parts`; or, with a `sign` of -1, without them."""
        more, update = (0, classes - len(self.counts)), np.add if sign > 0 else np.subtract
        gram, by_class = self.gram.copy(), np.pad(self.by_class, [more, (0, 0)])
        for rows, features in parts:
            update(gram, features.T @ features, out=gram)
            update(by_class, (labels[rows] == np.arange(classes)[:, None]) @ features, out=by_class)
        return type(self)(gram, by_class, np.pad(self.counts, more) + sign * np.bincount(labels, minlength=classes))

    def merged(self, labels: Int[np.ndarray, " class"]) -> Self:
        """With each class under its entry in `labels`."""
        into = labels == np.arange(labels.max() + 1)[:, None]
        return type(self)(self.gram, into @ self.by_class, into @ self.counts)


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


def held_out(
    sums: Sums, penalty: float, projection: np.ndarray, pooled: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Float[np.ndarray, "image class"]:
    """The class scores that each of these images, which are in `sums`, gets from a fit without all of its group.

    For a group with targets Y, fitted scores F and hat matrix H, they are Y - (I - H)^-1 (Y - F).
    """
    classes, matrix = len(sums.counts), projection.astype(np.float64)
    scores, (factor, weights) = np.empty((len(labels), classes)), _factored(sums, penalty)
    for batch in _batches(groups):
        rows = np.concatenate(batch)
        if len(rows) > len(sums.gram) and len(batch) == 1:  # Fitting again is cheaper.
            _, without = _factored(
                sums.added(random_feature_chunks(matrix, pooled[rows]), labels[rows], classes, -1), penalty
            )
            scores[rows] = np.concatenate([h @ without for _, h in random_feature_chunks(matrix, pooled[rows])])
            continue
        features = np.concatenate([h for _, h in random_feature_chunks(matrix, pooled[rows])])
        whitened = scipy.linalg.solve_triangular(factor, features.T, lower=True, check_finite=False).T
        targets = labels[rows, None] == np.arange(classes)
        residuals, start = targets - features @ weights, 0
        for group in batch:
            own = slice(start, start := start + len(group))
            hat = whitened[own] @ whitened[own].T
            scores[group] = targets[own] - np.linalg.solve(np.eye(len(group)) - hat, residuals[own])
    return scores


def _factored(sums: Sums, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of G + lambda I, and the weights."""
    penalised = np.array(sums.gram, order="F")
    penalised[np.diag_indices_from(penalised)] += penalty
    factor = scipy.linalg.cholesky(penalised, lower=True, overwrite_a=True)
    return factor, scipy.linalg.cho_solve((factor, True), sums.by_class.T)


def _batches(groups: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The rows of each group, a few whole groups at a time."""
    order, size = np.argsort(groups, kind="stable"), 0
    batch: list[np.ndarray] = []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if size and size + len(rows) > _ROWS_AT_ONCE:
            yield batch
            batch, size = [], 0
        batch.append(rows)
        size += len(rows)
    yield batch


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
