"""A calibrated ridge classifier that learns from running sums: the core of `ridge_cbm`, and `mucil_plus`'s teacher."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Float, Int

from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.protocol import Examples, Experience

_USUAL_SCALE = 10.0
_MOST_AT_ONCE = 65_536  # Images whose features are in memory, and on which the scale is judged.


class Classifier(NamedTuple):
    """A fitted ridge classifier, whose class scores are relu(x @ projection) @ weights.

    Times `scale`, the scores are calibrated logits. `penalty` is the L2 penalty that it was fitted with.
    """

    projection: Float[np.ndarray, "features width"]
    weights: Float[np.ndarray, "width class"]
    scale: float
    penalty: float


class ScaleEvidence(NamedTuple):
    """What held-out images say about the scale that turns class scores into calibrated logits.

    Attributes:
        log_scale_sum: The log of the best scale, times the number of images.
        images: That number.
    """

    log_scale_sum: float = 0.0
    images: int = 0

    @classmethod
    def of(cls, scale: float, images: int) -> "ScaleEvidence":
        """Returns the evidence of `images` images whose best scale is `scale`."""
        return cls(images * np.log(scale), images)

    def plus(self, other: "ScaleEvidence") -> "ScaleEvidence":
        """Pools this evidence with that of other images."""
        return ScaleEvidence(self.log_scale_sum + other.log_scale_sum, int(self.images + other.images))

    def scale(self, default: float) -> float:
        """Returns the geometric mean of the images' best scales, or `default` if there are no images."""
        return float(np.exp(self.log_scale_sum / self.images)) if self.images else default


def learn(
    memory: dict[str, Any] | None, experience: Experience, seed: int, width: int, penalty: float, balance: float
) -> tuple[Classifier, dict[str, Any]]:
    """Adds the experience's images to the sums in `memory`, and returns the fitted classifier with the new memory.

    Args:
        memory: What an earlier call returned, or None.
        experience: The new images, which may be of old classes too.
        seed: For the random projection, which is then kept.
        width: The number of random features.
        penalty: The L2 penalty; 0 chooses it from the sums.
        balance: A class's scores are multiplied by (mean count / its count) ** balance.
    """
    train = experience.train
    inputs = train.features.select(np.zeros(1, int)).pooled().size
    projection = memory["projection"] if memory else ridge.random_projection(seed, inputs, width)
    sums = ridge.Sums(**memory["sums"]) if memory else ridge.Sums.empty(width)
    sums = with_examples(sums, projection, train, len(experience.known.classes))
    some = train.select(np.arange(0, len(train), math.ceil(len(train) / _MOST_AT_ONCE)))
    pooled = some.features.pooled()
    labels = some.labels
    solution = ridge.Solution(sums, penalty)
    boost = class_boost(sums, balance)
    left_out = [
        solution.left_out(features, labels[rows]) for rows, features in ridge.random_feature_chunks(projection, pooled)
    ]
    # Without its one image a class does not exist, so that image says nothing about confidence.
    usable = sums.counts[labels] > 1
    evidence = scale_evidence((np.concatenate(left_out) * boost)[usable], labels[usable])
    if memory:
        evidence = evidence.plus(ScaleEvidence(*memory["calibration"]))
    memory = {"projection": projection, "sums": vars(sums), "calibration": np.array(evidence, np.float64)}
    return _classifier(memory, solution, boost), memory


def with_examples(sums: ridge.Sums, projection: np.ndarray, examples: Examples[Any], classes: int) -> ridge.Sums:
    """Adds examples' random features to the sums, a part at a time."""
    for start in range(0, len(examples), _MOST_AT_ONCE):
        part = examples.select(np.arange(start, min(start + _MOST_AT_ONCE, len(examples))))
        sums = sums.added(ridge.random_feature_chunks(projection, part.features.pooled()), part.labels, classes)
    return sums


def merge(
    memory: dict[str, Any], labels: Int[np.ndarray, " class"], penalty: float, balance: float
) -> tuple[Classifier, dict[str, Any]]:
    """Fits again, with each class renumbered to its entry in `labels`. Classes that share one are merged."""
    sums = ridge.Sums(**memory["sums"]).merged(labels)
    memory = memory | {"sums": vars(sums)}
    return _classifier(memory, ridge.Solution(sums, penalty), class_boost(sums, balance)), memory


def held_out(
    memory: dict[str, Any], penalty: float, balance: float, pooled: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Float[np.ndarray, "image class"]:
    """Returns the class scores of learned images, each from a fit without its group."""
    sums = ridge.Sums(**memory["sums"])
    return ridge.held_out(sums, penalty, memory["projection"], pooled, labels, groups) * class_boost(sums, balance)


def class_boost(sums: ridge.Sums, balance: float) -> Float[np.ndarray, " class"]:
    """Returns the factor for each class's scores that makes up for its having fewer images."""
    return (sums.counts.mean() / np.maximum(sums.counts, 1)) ** balance


def _classifier(memory: dict[str, Any], solution: ridge.Solution, boost: np.ndarray) -> Classifier:
    scale = ScaleEvidence(*memory["calibration"]).scale(default=_USUAL_SCALE)
    return Classifier(
        projection=memory["projection"], weights=solution.weights * boost, scale=scale, penalty=solution.penalty
    )


def scale_evidence(
    scores: Float[np.ndarray, "image class"], labels: Int[np.ndarray, " image"], weights: np.ndarray | float = 1.0
) -> ScaleEvidence:
    """Finds the scale at which these held-out scores make their labels likeliest. `weights` have a mean of 1."""
    count, classes = scores.shape
    if not count or classes < 2:
        return ScaleEvidence()
    doubt = 1 / (count + 2)  # Platt's smoothing: a few images that are all right do not prove certainty.
    targets = np.where(labels[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1)) * np.reshape(
        weights, (-1, 1)
    )

    def loss(log_scale: float) -> float:
        return -(targets * scipy.special.log_softmax(np.exp(log_scale) * scores, axis=1)).sum()

    best = scipy.optimize.minimize_scalar(loss, bounds=(-6, 6), method="bounded").x
    return ScaleEvidence(count * best, count)
