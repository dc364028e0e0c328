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
    pooled: Float[np.ndarray, "image pooled width"],
    labels: Int[np.ndarray, " image"],
    classes: int,
) -> Statistics:
    """Adds images to each class's count and mean, and to the pooled within-class scatter. Order does not matter."""
    features = pooled.reshape(len(pooled), -1).astype(np.float64)
    size = features.shape[1]
    counts = np.zeros(classes, np.int64)
    means = np.zeros((classes, size))
    scatter = np.zeros((size, size))
    if statistics:
        old_classes = len(statistics["counts"])
        counts[:old_classes] = statistics["counts"]
        means[:old_classes] = statistics["means"]
        scatter += np.asarray(statistics["scatter"])
    for label in np.unique(labels):
        new = features[labels == label]
        deviations = new - new.mean(axis=0)
        shift = new.mean(axis=0) - means[label]
        total = counts[label] + len(new)
        scatter += deviations.T @ deviations + np.outer(shift, shift) * (counts[label] * len(new) / total)
        counts[label] = total
        means[label] += shift * len(new) / total
    return {"counts": counts, "means": means, "scatter": scatter}


def covariance(statistics: Statistics) -> Float[np.ndarray, "features features"]:
    """Returns the within-class covariance, plus half its mean variance in every direction."""
    freedom = statistics["counts"].sum() - np.count_nonzero(statistics["counts"])
    within = statistics["scatter"] / max(freedom, 1)
    # With one image in each class there is no spread to measure, so a share of the features' size stands in.
    variance = np.trace(within) / len(within) or 0.1 * np.mean(statistics["means"] ** 2)
    return within + _SHRINKAGE * variance * np.eye(len(within))


def whitening(statistics: Statistics, width: int) -> dict[str, np.ndarray]:
    """Returns a `mean` and `matrix` that give CLS about unit variance within a class, in all directions.

    CLS is the first `width` features. Of all such matrices this is the symmetric one, which changes least as the
    statistics grow.
    """
    within = covariance(statistics)[:width, :width]
    means = statistics["means"][:, :width]
    values, vectors = np.linalg.eigh(within)
    return {"mean": means.mean(axis=0).astype(np.float32), "matrix": np.float32(vectors / np.sqrt(values) @ vectors.T)}
