"""Accuracy when each class may use only a few concepts, as many as a person would read in an explanation."""

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Float, Int

CONCEPTS_PER_CLASS = 5

_ITERATIONS = 200
_PENALTY = 1e-3  # On standardised values. It keeps the rounding noise between two equal concepts from being chosen.


def choose_concepts(
    values: Float[np.ndarray, "image concept"], labels: Int[np.ndarray, " image"], classes: int, count: int
) -> Int[np.ndarray, "class chosen"]:
    """Chooses `count` concepts for each class, by greedy forward selection on standardised `values`.

    Each step adds the concept that most lowers the squared error of a regression of "this class or another" on those
    chosen so far. All classes take their steps together.
    """
    size, concepts = values.shape
    each = np.arange(classes)
    # What the chosen concepts leave unexplained: each concept's covariance with the class, and its own variance.
    covariance = ((labels == each[:, None]).astype(values.dtype) @ values).astype(np.float64) / size
    variance = np.tile(np.mean(values**2, axis=0, dtype=np.float64) + _PENALTY, (classes, 1))
    explained: list[np.ndarray] = []  # Rows of each class's Cholesky factor.
    chosen = np.zeros((classes, min(count, concepts)), int)
    for step in range(chosen.shape[1]):
        gain = covariance**2 / np.maximum(variance, _PENALTY)
        gain[each[:, None], chosen[:, :step]] = -1
        chosen[:, step] = best = gain.argmax(axis=1)
        shared = (values[:, best].T @ values).astype(np.float64) / size
        for earlier in explained:
            shared -= earlier[each, best, None] * earlier
        spread = np.sqrt(np.maximum(variance[each, best, None], _PENALTY))
        explained.append(shared / spread)
        covariance -= covariance[each, best, None] / spread * explained[-1]
        variance -= explained[-1] ** 2
    return chosen


def sparse_accuracy(
    train: Float[np.ndarray, "train concept"],
    train_labels: Int[np.ndarray, " train"],
    test: Float[np.ndarray, "test concept"],
    labels: Int[np.ndarray, " test"],
    count: int = CONCEPTS_PER_CLASS,
) -> float:
    """Returns the accuracy on `test` of a softmax regression on `train`, in which each class has `count` weights."""
    classes, numbered = np.unique(train_labels, return_inverse=True)
    mean = train.mean(axis=0, dtype=np.float64)
    spread = train.std(axis=0, dtype=np.float64)
    spread[spread < 1e-6] = np.inf  # A constant neuron says nothing, and its rounding noise must not be magnified.
    train, test = (((values - mean) / spread).astype(np.float32) for values in (train, test))
    chosen = choose_concepts(train, numbered, len(classes), count)
    weights = _fit(_inputs(train, chosen), numbered)
    return float(np.mean(classes[_logits(weights, _inputs(test, chosen)).argmax(axis=0)] == labels))


def _inputs(values: np.ndarray, chosen: np.ndarray) -> Float[np.ndarray, "class weight image"]:
    """Gathers each class's own concepts, and then a row of ones for its bias."""
    with_ones = np.vstack([values.T, np.ones((1, len(values)), np.float32)])
    return with_ones[np.column_stack([chosen, np.full(len(chosen), values.shape[1])])]


def _logits(weights: np.ndarray, inputs: np.ndarray) -> Float[np.ndarray, "class image"]:
    return (weights[:, None].astype(np.float32) @ inputs)[:, 0]


def _fit(inputs: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, "class weight"]:
    """Fits the regression. As in the linear probe, the weights have a standard normal prior, and the bias has none."""
    classes, width, size = inputs.shape
    images = np.arange(size)
    decay = np.append(np.ones(width - 1), 0)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(classes, width)
        logits = _logits(weights, inputs)
        logits -= logits.max(axis=0)
        errors = np.exp(np.maximum(logits, -60))  # Smaller numbers make a processor slow, and change nothing.
        sums = errors.sum(axis=0)
        total = (decay * weights**2).sum() / 2 + (np.log(sums) - logits[labels, images]).sum(dtype=np.float64)
        errors /= sums
        errors[labels, images] -= 1
        return total / size, ((inputs @ errors[..., None])[..., 0] + decay * weights).ravel() / size

    options = {"maxiter": _ITERATIONS, "gtol": 1e-5}
    found = scipy.optimize.minimize(loss, np.zeros(classes * width), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(classes, width)
