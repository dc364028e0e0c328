"""Fitting the votes, afresh from the kept photos' summaries. docs/votes.md says how the constants were chosen."""

from typing import NamedTuple

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Float, Int

from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import NO_VOTE, Classifier, View, Weights, log_weights_of, shares_of
from mucil_jax.runtime import stopping

Tokens = Float[np.ndarray, "image token width"]
LogWeights = Float[np.ndarray, "image token+1"]

_PENALTY = 3e-4
_FIRST_STEPS = 20
_STEPS = 40
# The more photos there are for each dimension, the better their spread is known, and the more it is shrunk.
_SHRINKING = 2 / 3
_MOST_SHRINKING = 4.0


class Training(NamedTuple):
    """The photos that the votes are fitted on, and how many classes there are."""

    scene: Scene
    labels: Int[np.ndarray, " image"]
    classes: int

    def select(self, rows: np.ndarray) -> "Training":
        return Training(self.scene.select(rows), self.labels[rows], self.classes)


def fit(training: Training, rules: Rules) -> Classifier:
    """Fits the votes of the regions and of the constant."""
    scene = training.scene
    log_weights = log_weights_of(scene, rules.match(scene.tokens)).astype(np.float32)
    return Classifier(rules, *_fitted(scene.tokens, log_weights, _without(rules.traces), training))


def with_whole(classifier: Classifier, training: Training) -> Classifier:
    """Lets the subject as a whole vote too. It is fitted by itself, as if it were each photo's only region."""
    tokens = training.scene.whole[:, None]
    log_weights = np.tile(np.array([0, NO_VOTE], np.float32), (len(tokens), 1))
    view, weights = _fitted(tokens, log_weights, np.eye(tokens.shape[2], dtype=np.float32), training)
    return classifier._replace(whole_view=view, whole_weights=weights)


def _without(traces: Float[np.ndarray, "trace width"]) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that removes some directions."""
    return (np.eye(traces.shape[1]) - np.linalg.pinv(traces) @ traces).astype(np.float32)


def _fitted(tokens: Tokens, log_weights: LogWeights, matrix: np.ndarray, training: Training) -> tuple[View, Weights]:
    """Fits twice: to find the tokens that vote, and then on a view of them that shrinks what varies in a class."""
    weights = np.exp(log_weights[:, :-1])
    view = View(np.tensordot(weights, tokens, 2) / np.maximum(weights.sum(), 1e-30), matrix)
    features = view.features(tokens)
    first = _weights(features, log_weights, training, _FIRST_STEPS)
    own = first.log_votes(features, log_weights)[np.arange(len(tokens)), :, training.labels]
    view = view._replace(matrix=matrix @ _shrinking(features, shares_of(own[..., None])[:, 0, :-1], training))
    return view, _weights(view.features(tokens), log_weights, training, _STEPS)


def _shrinking(
    features: Tokens, shares: Float[np.ndarray, "image token"], training: Training
) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that partly whitens the voting tokens' spread within their classes."""
    images, _, width = features.shape
    by_class = (training.labels == np.arange(training.classes)[:, None]).astype(np.float32)
    means = by_class @ (shares[:, None] @ features)[:, 0] / np.maximum(by_class @ shares.sum(axis=1), 1e-30)[:, None]
    deviations = ((features - means[training.labels, None]) * (shares[..., None] + 1e-12) ** 0.5).reshape(-1, width)
    variances, axes = np.linalg.eigh((deviations.T @ deviations).astype(np.float64))
    strength = min(_SHRINKING * images / width, _MOST_SHRINKING)
    factors = (1 + strength * np.maximum(variances, 0) / max(variances.mean(), 1e-6)) ** -0.5
    return ((axes * factors) @ axes.T).astype(np.float32)


def _weights(features: Tokens, log_weights: LogWeights, training: Training, steps: int) -> Weights:
    """Minimises the negative log of the right class's probability, with all classes weighed alike, and a penalty."""
    images, _, width = features.shape
    labels = training.labels
    rows = np.arange(images)
    importance = (1 / training.classes / np.bincount(labels)[labels]).astype(np.float32)
    tokens = features.reshape(-1, width)

    def unpacked(flat: np.ndarray) -> Weights:
        table = flat.astype(np.float32).reshape(-1, training.classes)
        return Weights(kernel=table[:-2], nothing=table[-2], bias=table[-1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        stopping.check_cancelled()
        log_votes = unpacked(flat).log_votes(features, log_weights)
        own, log_own = _normalised(log_votes[rows, :, labels])
        votes, log_all = _normalised(log_votes.reshape(images, -1))
        errors = votes.reshape(log_votes.shape)
        errors[rows, :, labels] -= own
        errors *= importance[:, None, None]
        kernel = tokens.T @ errors[:, :-1].reshape(len(tokens), -1)
        gradient = np.vstack([kernel, errors[:, -1].sum(axis=0), errors.sum(axis=(0, 1))])
        total = importance @ (log_all - log_own).astype(np.float64) + _PENALTY * flat @ flat / 2
        return total, gradient.ravel() + _PENALTY * flat

    start = np.zeros((width + 2) * training.classes)
    return unpacked(scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": steps}).x)


def _normalised(logs: Float[np.ndarray, "image vote"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the softmax of each row, and the logarithm of the sum that it was divided by."""
    highest = logs.max(axis=1, keepdims=True)
    values = np.exp(np.maximum(logs - highest, -50))  # Smaller numbers would slow the products that follow.
    sums = values.sum(axis=1, keepdims=True)
    return values / sums, (highest + np.log(sums))[:, 0]
