"""Linear probes on concept neurons, and the heads under which interventions are made."""

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Bool, Float, Int, Int8

from mucil_jax.nn.outputs import Head, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.nn.vectors import unit_length

_ITERATIONS = 200
_MATCH_SCALE = 5.0


def fit_probe(
    values: Float[np.ndarray, "image concept"], labels: Int[np.ndarray, " image"], classes: int
) -> tuple[Float[np.ndarray, "concept class"], Float[np.ndarray, " class"]]:
    """Fits a logistic regression, and returns its weights and bias.

    The values are standardised for the fit, and the weights then have a standard normal prior.
    """
    mean = values.mean(axis=0, dtype=np.float64)
    spread = values.std(axis=0, dtype=np.float64)
    spread[spread < 1e-6] = np.inf  # A constant neuron says nothing, and its rounding noise must not be magnified.
    x = np.column_stack([(values - mean) / spread, np.ones(len(values))]).astype(np.float32)
    rows = np.arange(len(labels))
    decay = np.append(np.ones(values.shape[1]), 0)[:, None]  # The bias has none.

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes)
        log_probabilities = scipy.special.log_softmax(x @ weights.astype(np.float32), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, labels] -= 1
        total = (decay * weights**2).sum() / 2 - log_probabilities[rows, labels].sum(dtype=np.float64)
        return total / len(x), (x.T @ errors + decay * weights).ravel() / len(x)

    options = {"maxiter": _ITERATIONS, "gtol": 1e-4}
    found = scipy.optimize.minimize(loss, np.zeros(x.shape[1] * classes), jac=True, method="L-BFGS-B", options=options)
    weights = found.x.reshape(-1, classes)
    kernel = weights[:-1] / spread[:, None]
    return kernel, weights[-1] - mean @ kernel


def linear_accuracy(train: np.ndarray, train_labels: np.ndarray, test: np.ndarray, labels: np.ndarray) -> float | None:
    """Returns LA: the accuracy on `test` of a probe fitted on `train`, among the classes of `train`."""
    if not len(labels):
        return None
    classes, numbered = np.unique(train_labels, return_inverse=True)
    kernel, bias = fit_probe(train, numbered, len(classes))
    return float(np.mean(classes[(test @ kernel + bias).argmax(axis=1)] == labels))


def probe_head(
    values: np.ndarray,
    labels: np.ndarray,
    matrix: Bool[np.ndarray, "class concept"],
    photo_concepts: Int8[np.ndarray, "image concept"] | None = None,
) -> Head:
    """Fits the paper's head: a linear probe on `values`, the concept neurons of the training images."""
    weights, bias = fit_probe(values, labels, len(matrix))
    on, off = edit_values(values, concept_targets(matrix, labels, photo_concepts))
    return Head(weights=weights, bias=bias, on=on, off=off)


def match_head(matrix: Bool[np.ndarray, "class concept"]) -> Head:
    """Builds a head that needs no images. It prefers the class whose list correlates best with the concept scores."""
    centred = matrix - matrix.sum(axis=1, keepdims=True) / max(matrix.shape[1], 1)
    weights = unit_length(centred)
    concepts = matrix.shape[1]
    return Head(
        weights=_MATCH_SCALE * weights.T,
        bias=np.zeros(len(matrix)),
        on=np.ones(concepts),
        off=np.zeros(concepts),
        reads="scores",
    )
