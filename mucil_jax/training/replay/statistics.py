"""Replay from statistics: a Gaussian for each class's pooled features, all with one covariance (as in SLCA).

The encoder is frozen, so these never go stale. Features are CLS and the mean patch token, side by side.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

Statistics = dict[str, Any]

_SHRINKAGE = 0.5


def updated(
    statistics: Statistics | None,
    pooled: Float[np.ndarray, "image 2 width"],
    labels: Int[np.ndarray, " image"],
    classes: int,
) -> Statistics:
    """Adds images to each class's count and mean, and to the pooled within-class scatter. Order does not matter."""
    x, old = pooled.reshape(len(pooled), -1).astype(np.float64), statistics or {}
    counts, means = np.zeros(classes, np.int64), np.zeros((classes, x.shape[1]))
    scatter = np.zeros((x.shape[1],) * 2) + old.get("scatter", 0)
    if old:
        counts[: len(old["counts"])], means[: len(old["means"])] = old["counts"], old["means"]
    for label in np.unique(labels):
        new = x[labels == label]
        deviations, shift, total = new - new.mean(axis=0), new.mean(axis=0) - means[label], counts[label] + len(new)
        scatter += deviations.T @ deviations + np.outer(shift, shift) * (counts[label] * len(new) / total)
        counts[label], means[label] = total, means[label] + shift * len(new) / total
    return {"counts": counts, "means": means, "scatter": scatter}


def covariance(statistics: Statistics) -> Float[np.ndarray, "features features"]:
    """The within-class covariance, plus half its mean variance in every direction."""
    freedom = statistics["counts"].sum() - np.count_nonzero(statistics["counts"])
    within = statistics["scatter"] / max(freedom, 1)
    # With one image a class there is no spread to measure, so a share of the features' size stands in.
    variance = np.trace(within) / len(within) or 0.1 * np.mean(statistics["means"] ** 2)
    return within + _SHRINKAGE * variance * np.eye(len(within))


def whitening(statistics: Statistics) -> dict[str, np.ndarray]:
    """A `mean` and `matrix` after which CLS varies about equally within a class in all directions, at unit scale.

    It is the symmetric such matrix, which changes least as the statistics grow.
    """
    width = statistics["means"].shape[1] // 2
    within, means = covariance(statistics)[:width, :width], statistics["means"][:, :width]
    values, vectors = np.linalg.eigh(within)
    return {"mean": means.mean(axis=0).astype(np.float32), "matrix": np.float32(vectors / np.sqrt(values) @ vectors.T)}
