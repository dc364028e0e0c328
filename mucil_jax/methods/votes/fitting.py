"""Fitting the votes, afresh from the kept photos' summaries. `__init__.py` says how the constants were chosen.

`model/sampling.py` chooses the photos of a large model. Without records, those with the smallest hashes are kept, and
after a merge the other classes are not filled up again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.methods.votes import descent, presence
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import Scene, widened
from mucil_jax.methods.votes.voting import NO_VOTE, Classifier, View, Weights, Whole, log_weights_of
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import stopping

Tokens = Float[np.ndarray, "image token width"]
LogWeights = Float[np.ndarray, "image token+1"]

_PHOTOS_AT_ONCE = 128
_PENALTY = 3e-4
_STEPS = 40
_MOST_FOR_LBFGS = 60_000  # Photos times classes. A lesson's fits of that many take about 6 s.
_FEWEST_CLASSES_FOR_DESCENT = 20  # With fewer, its steps must be small, and L-BFGS is quick enough.
# The more photos there are for each dimension, the better the whole's spread is known, and the more it is shrunk.
_SHRINKING = 2 / 3
_MOST_SHRINKING = 4.0

_ENOUGH = 50  # With this many distinct photos, a class needs little head start.
_ALIKE = 0.3  # As a share of the mean squared distance between two photos of the median class.
_COMPARED = 300  # Of each class's photos.


class Training(NamedTuple):
    """The photos that the votes are fitted on, and how many classes there are.

    With `marks`, a photo may show several classes, and `labels` only sort the photos into kinds.
    Only a large one has the photos' `keys`. It is fitted by `descent.py`, and so are its parts,
    whose scores must hold for the whole.
    """

    scene: Scene
    labels: Int[np.ndarray, " image"]
    classes: int
    marks: presence.Marks | None = None
    keys: Int[np.ndarray, " image"] | None = None

    @classmethod
    def of(cls, photos: Photos, classes: int, rows: np.ndarray | slice = np.s_[:]) -> "Training":
        """Takes some photos apart, or only some `rows` of them."""
        is_large = len(photos.keys) * classes > _MOST_FOR_LBFGS and classes >= _FEWEST_CLASSES_FOR_DESCENT
        keys = photos.keys[rows] if is_large else None
        photos = photos.select(rows)
        marks = photos.marks if photos.marks.size else None
        return cls(Scene.with_stored_tokens(photos.sketches), photos.labels, classes, marks, keys)

    def select(self, rows: np.ndarray) -> "Training":
        marks = None if self.marks is None else self.marks[rows]
        keys = None if self.keys is None else self.keys[rows]
        return Training(self.scene.select(rows), self.labels[rows], self.classes, marks, keys)


def fit(training: Training, rules: Rules) -> Classifier:
    """Fits the votes of the regions and of the constant.

    Their tokens are not whitened. That would bring out what each carries of the whole photo, so that a region could
    vote for something that lies elsewhere.
    """
    tokens = widened(training.scene.tokens)
    log_weights = log_weights_of(training.scene, rules.match(tokens)).astype(np.float32)
    weights = np.exp(log_weights[:, :-1])
    view = View(np.tensordot(weights, tokens, 2) / np.maximum(weights.sum(), 1e-30), _without(rules.traces))
    features = tokens  # They take the place of our copy.
    for rows in parts_of(len(tokens)):
        features[rows] = view.features(tokens[rows])
    if training.marks is not None:
        return Classifier(rules, view, presence.fit_weights(features, log_weights, training.marks))
    return Classifier(rules, view, _weights(features, log_weights, training))


def parts_of(images: int) -> Iterator[slice]:
    """Cuts photos into parts whose regions fit into the processor's cache."""
    return (slice(start, start + _PHOTOS_AT_ONCE) for start in range(0, images, _PHOTOS_AT_ONCE))


def with_whole(classifier: Classifier, training: Training, share: float) -> Classifier:
    """Gives the subject as a whole a share of the votes. It is fitted as if it were each photo's only region."""
    tokens = training.scene.whole
    mean = tokens.mean(axis=0)
    view = View(mean, _shrinking(unit_length(tokens - mean), training))
    log_weights = np.tile(np.array([0, NO_VOTE], np.float32), (len(tokens), 1))
    weights = _weights(view.features(tokens[:, None]), log_weights, training)
    return classifier._replace(whole=Whole(*view, weights.kernel, weights.bias, np.array(share, np.float32)))


def head_starts(training: Training) -> Float[np.ndarray, " class"]:
    """Returns what is added to each class's bias, which is the more the fewer distinct photos it has.

    A fit can learn a few photos by heart, however it weighs them. A new photo is then unlike them all, and would go to
    the class that has the most variety. Look-alikes, such as one object in other light, count about as one photo.
    """
    features = unit_length(training.scene.whole)
    of_classes = [features[training.labels == label][:_COMPARED] for label in range(training.classes)]
    distances = [2 - 2 * own @ own.T for own in of_classes]
    reach = _ALIKE * max(np.median([it.mean() for it in distances if len(it) > 1] or [0]), 1e-3)
    distinct = [(1 / np.exp(-((it / reach) ** 2)).sum(axis=1)).sum() for it in distances]
    return np.array([np.log1p(_ENOUGH / it) if it else 0 for it in distinct], np.float32)


def _without(traces: Float[np.ndarray, "trace width"]) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that removes some directions."""
    return (np.eye(traces.shape[1]) - np.linalg.pinv(traces) @ traces).astype(np.float32)


def _shrinking(features: Float[np.ndarray, "image width"], training: Training) -> Float[np.ndarray, "width width"]:
    """Returns the matrix that partly whitens the features' spread within their classes."""
    images, width = features.shape
    by_class = (training.labels == np.arange(training.classes)[:, None]).astype(np.float32)
    deviations = features - (by_class @ features / np.maximum(by_class.sum(axis=1), 1)[:, None])[training.labels]
    variances, axes = np.linalg.eigh((deviations.T @ deviations).astype(np.float64))
    strength = min(_SHRINKING * images / width, _MOST_SHRINKING)
    factors = (1 + strength * np.maximum(variances, 0) / max(variances.mean(), 1e-6)) ** -0.5
    return ((axes * factors) @ axes.T).astype(np.float32)


def _weights(features: Tokens, log_weights: LogWeights, training: Training) -> Weights:
    """Minimises the negative log of the right class's probability, with all classes weighed alike, and a penalty."""
    labels = training.labels
    importance = (1 / training.classes / np.bincount(labels)[labels]).astype(np.float32)
    start = np.zeros((features.shape[2] + 2, training.classes), np.float32)

    def of_all(flat: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = _loss(flat.astype(np.float32).reshape(start.shape), features, log_weights, labels, importance)
        return total + _PENALTY * flat @ flat / 2, gradient.ravel() + _PENALTY * flat

    def of_some(table: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _loss(table, features[rows], log_weights[rows], labels[rows], weights)[1]

    if training.keys is not None:
        some = features[np.argsort(training.keys)[:_COMPARED]].reshape(-1, features.shape[2])
        curvature = float(np.linalg.eigvalsh(some.T @ some / len(some))[-1]) / training.classes
        table = descent.minimised(of_some, start, training.keys, importance, _PENALTY, curvature)
    else:
        flat = start.ravel().astype(np.float64)
        flat = scipy.optimize.minimize(of_all, flat, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
        table = flat.astype(np.float32).reshape(start.shape)
    return Weights(kernel=table[:-2], nothing=table[-2], bias=table[-1] + head_starts(training))


def _loss(
    table: descent.Table, features: Tokens, log_weights: LogWeights, labels: np.ndarray, importance: np.ndarray
) -> tuple[float, descent.Table]:
    """Returns the weighted log loss of some photos, and its gradient."""
    stopping.check_cancelled()
    rows = np.arange(len(labels))
    tokens = features.reshape(-1, features.shape[2])
    log_votes = Weights(kernel=table[:-2], nothing=table[-2], bias=table[-1]).log_votes(features, log_weights)
    own, log_own = _normalised(log_votes[rows, :, labels])
    votes, log_all = _normalised(log_votes.reshape(len(labels), -1))
    errors = votes.reshape(log_votes.shape)
    errors[rows, :, labels] -= own
    errors *= importance[:, None, None]
    kernel = tokens.T @ errors[:, :-1].reshape(len(tokens), -1)
    gradient = np.vstack([kernel, errors[:, -1].sum(axis=0), errors.sum(axis=(0, 1))])
    return importance @ (log_all - log_own).astype(np.float64), gradient


def _normalised(logs: Float[np.ndarray, "image vote"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the softmax of each row, and the logarithm of the sum that it was divided by."""
    highest = logs.max(axis=1, keepdims=True)
    values = np.exp(np.maximum(logs - highest, -50))  # Smaller numbers would slow the products that follow.
    sums = values.sum(axis=1, keepdims=True)
    return values / sums, (highest + np.log(sums))[:, 0]
