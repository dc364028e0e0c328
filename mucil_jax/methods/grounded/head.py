"""The head that computes the class from the concept scores.

A concept counts for the classes that list it, and against the others. So a concept that only the winner lists can never
count against the winner.

It is a softmax regression, fitted on leave-one-out scores.
"""

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Bool, Float, Int

from mucil_jax.nn.bottleneck import Layer
from mucil_jax.runtime import stopping

_ITERATIONS = 50
_BIAS_PENALTY = 0.01
_PRIOR_GAP = 4.0  # In logits, between a class and the one with the most similar list.


def fit_head(
    scores: Float[np.ndarray, "image concept"],
    labels: Int[np.ndarray, " image"],
    matrix: Bool[np.ndarray, "class concept"],
) -> Layer:
    """Fits a softmax regression whose weights have the signs of the lists, with all classes weighed alike.

    Its penalty pulls it towards matching the scores with each list, which is all that there is with few photos.
    """
    classes = len(matrix)
    telling = matrix.any(axis=0) & ~matrix.all(axis=0)
    signs = np.where(matrix[:, telling].T, 1, -1).astype(np.float32)
    mean = scores[:, telling].mean(axis=0)
    centred = (scores[:, telling] - mean).astype(np.float32)
    counts = np.bincount(labels, minlength=classes)
    weights = (len(labels) / classes / counts[labels]).astype(np.float32)
    rows = np.arange(len(labels))

    strength = _PRIOR_GAP / max(_usual_distance(signs), 2)
    prior = np.append(np.full(signs.size, strength), (mean - 0.5) @ (strength * signs))
    penalties = np.append(np.ones(signs.size), np.full(classes, _BIAS_PENALTY))

    def unpacked(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return signs * flat[:-classes].reshape(signs.shape).astype(np.float32), flat[-classes:].astype(np.float32)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        stopping.check_cancelled()
        kernel, bias = unpacked(flat)
        log_probabilities = scipy.special.log_softmax(centred @ kernel + bias, axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, labels] -= 1
        errors *= weights[:, None]
        pull = penalties * (flat - prior)
        total = pull @ (flat - prior) / 2 - (weights * log_probabilities[rows, labels]).sum(dtype=np.float64)
        return total, np.append(signs * (centred.T @ errors), errors.sum(axis=0)) + pull

    bounds = scipy.optimize.Bounds(np.append(np.zeros(signs.size), np.full(classes, -np.inf)), np.inf)
    options = {"maxiter": _ITERATIONS}
    kernel, bias = unpacked(
        scipy.optimize.minimize(loss, prior, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    )
    full = np.zeros(matrix.T.shape, np.float32)
    full[telling] = kernel
    return {"kernel": full, "bias": bias - mean @ kernel}


def _usual_distance(signs: Float[np.ndarray, "concept class"]) -> float:
    """Returns the median, over classes, of the number of concepts in which the most similar list differs."""
    distances = (len(signs) - signs.T @ signs) / 2
    np.fill_diagonal(distances, len(signs))
    return float(np.median(distances.min(axis=1)))
