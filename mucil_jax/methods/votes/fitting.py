"""Fitting the votes, afresh from the kept photos' summaries. docs/votes.md says how the constants were chosen."""

from typing import NamedTuple

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import NOTHING, WHOLE, Classifier, View, Voters, Weights, region_weights, shares_of
from mucil_jax.runtime import stopping

_PENALTY = 3e-4
_FIRST_STEPS = 20
_STEPS = 50
_SHRINKING = 1.0


class Training(NamedTuple):
    """The photos that the votes are fitted on, and how many classes there are."""

    scene: Scene
    labels: Int[np.ndarray, " image"]
    classes: int

    def select(self, rows: np.ndarray) -> "Training":
        return Training(self.scene.select(rows), self.labels[rows], self.classes)


def fit(training: Training, rules: Rules, whole_votes: bool) -> Classifier:
    """Fits twice: to find the regions that vote, and then on a view of them that shrinks what varies in a class."""
    scene = training.scene
    is_ignored = rules.match(scene.tokens)
    weights = region_weights(scene, is_ignored)
    mean = np.tensordot(weights, scene.tokens, 2) / max(weights.sum(), 1e-30)
    view = View(mean, _without(rules.traces), scene.whole.mean(axis=0), np.zeros((), np.float32))
    voters = _single(view.voters(scene, is_ignored))
    first = _weights(voters, training, _FIRST_STEPS)
    shares = shares_of(first.log_votes(voters))[np.arange(len(training.labels)), training.labels, :CLUSTERS]
    matrix = view.matrix @ _shrinking(voters.regions, shares, training)
    view = view._replace(matrix=matrix, whole_weight=np.array(whole_votes, np.float32))
    return Classifier(rules, view, _weights(_single(view.voters(scene, is_ignored)), training, _STEPS))


def _single(voters: Voters) -> Voters:
    return Voters(*(values.astype(np.float32, copy=False) for values in voters))


def _without(traces: Float[np.ndarray, "trace width"]) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that removes some directions."""
    return (np.eye(traces.shape[1]) - np.linalg.pinv(traces) @ traces).astype(np.float32)


def _shrinking(
    regions: Float[np.ndarray, "image region width"], shares: Float[np.ndarray, "image region"], training: Training
) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that partly whitens the voting regions' spread within their classes."""
    by_class = (training.labels == np.arange(training.classes)[:, None]).astype(np.float32)
    means = by_class @ (shares[:, None] @ regions)[:, 0] / np.maximum(by_class @ shares.sum(axis=1), 1e-30)[:, None]
    deviations = ((regions - means[training.labels, None]) * shares[..., None] ** 0.5).reshape(shares.size, -1)
    variances, axes = np.linalg.eigh((deviations.T @ deviations).astype(np.float64))
    factors = (1 + _SHRINKING * np.maximum(variances, 0) / max(variances.mean(), 1e-9)) ** -0.5
    return ((axes * factors) @ axes.T).astype(np.float32)


def _weights(voters: Voters, training: Training, steps: int) -> Weights:
    """Minimises the negative log of the right class's probability, with all classes weighed alike, and a penalty."""
    images, _, width = voters.regions.shape
    labels = training.labels
    rows = np.arange(images)
    importance = (1 / training.classes / np.bincount(labels)[labels]).astype(np.float32)
    regions = voters.regions.reshape(-1, width)

    def unpacked(flat: np.ndarray) -> Weights:
        table = flat.astype(np.float32).reshape(-1, training.classes)
        return Weights(regions=table[:width], whole=table[width:-2], nothing=table[-2], bias=table[-1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        stopping.check_cancelled()
        log_votes = unpacked(flat).log_votes(voters)
        own, log_own = _normalised(log_votes[rows, :, labels])
        votes, log_all = _normalised(log_votes.reshape(images, -1))
        errors = votes.reshape(log_votes.shape)
        errors[rows, :, labels] -= own
        errors *= importance[:, None, None]
        gradient = np.vstack(
            [
                regions.T @ errors[:, :CLUSTERS].reshape(len(regions), -1),
                voters.whole.T @ errors[:, WHOLE],
                errors[:, NOTHING].sum(axis=0),
                errors.sum(axis=(0, 1)),
            ]
        )
        total = importance @ (log_all - log_own).astype(np.float64) + _PENALTY * flat @ flat / 2
        return total, gradient.ravel() + _PENALTY * flat

    start = np.zeros((2 * width + 2) * training.classes)
    return unpacked(scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": steps}).x)


def _normalised(logs: Float[np.ndarray, "image vote"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the softmax of each row, and the logarithm of the sum that it was divided by."""
    highest = logs.max(axis=1, keepdims=True)
    values = np.exp(np.maximum(logs - highest, -50))  # Smaller numbers would slow the products that follow.
    sums = values.sum(axis=1, keepdims=True)
    return values / sums, (highest + np.log(sums))[:, 0]
