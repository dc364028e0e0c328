"""Two black boxes on the run's own frozen features. Neither forgets, so each is fitted once, on all that was seen."""

import numpy as np

from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.protocol import Examples


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def nearest_class_mean(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Predicts by the cosine with each class's mean unit-length feature."""
    unit = _unit(train)
    means = np.stack([unit[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    return (test @ _unit(means).T).argmax(axis=1)


def random_ridge(train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    """Predicts by ridge regression on a random ReLU projection of the pooled features: RanPAC without adaptation."""
    projection = ridge.random_projection(seed, 2 * train.shape[-1], ridge.WIDTH)
    sums = ridge.Sums.empty(ridge.WIDTH).added(ridge.random_feature_chunks(projection, train), labels, labels.max() + 1)
    weights = ridge.Solution(sums).weights
    return np.concatenate(
        [(features @ weights).argmax(axis=1) for _, features in ridge.random_feature_chunks(projection, test)]
    )


def predictions(train: Examples, test: Examples, seed: int) -> dict[str, np.ndarray]:
    seen, unseen = train.features.pooled(), test.features.pooled()
    return {
        "nearest_class_mean": nearest_class_mean(seen[:, 0], train.labels, unseen[:, 0]),
        "ridge": random_ridge(seen, train.labels, unseen, seed),
    }
