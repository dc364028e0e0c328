"""A calibrated ridge classifier that learns from running sums: the core of `ridge_cbm`, and `mucil_plus`'s teacher."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Float, Int

from mucil_jax.methods.protocol import Experience
from mucil_jax.models import ridge

_USUAL_SCALE = 10.0


class Classifier(NamedTuple):
    """Class scores are relu(x @ projection) @ weights. Times `scale`, they are calibrated logits."""

    projection: Float[np.ndarray, "features width"]
    weights: Float[np.ndarray, "width class"]
    scale: float
    penalty: float


def learn(
    memory: dict[str, Any] | None, experience: Experience, seed: int, width: int, penalty: float, balance: float
) -> tuple[Classifier, dict[str, Any]]:
    """Adds the experience's images to the sums in `memory`, and solves.

    Args:
        memory: What an earlier call returned, or None.
        experience: Its labels may be old classes too.
        seed: For the random projection, which is then kept.
        width: The number of random features.
        penalty: Lambda; 0 chooses it from the sums.
        balance: A class's scores are multiplied by (mean count / its count) ** balance.
    """
    pooled, labels = experience.train.features.pooled(), experience.train.labels
    projection = memory["projection"] if memory else ridge.random_projection(seed, 2 * pooled.shape[-1], width)
    sums = ridge.Sums(**memory["sums"]) if memory else ridge.Sums.empty(width)
    sums = sums.added(projection, pooled, labels, len(experience.known.classes))
    solution, boost = ridge.Solution(sums, penalty), (sums.counts.mean() / np.maximum(sums.counts, 1)) ** balance
    left_out = [solution.left_out(features, labels[rows]) for rows, features in ridge.hidden(projection, pooled)]
    # Without its one image a class does not exist, so that image says nothing about confidence.
    usable = sums.counts[labels] > 1
    evidence = _scale_evidence((np.concatenate(left_out) * boost)[usable], labels[usable])
    evidence += memory["calibration"] if memory else 0
    scale = float(np.exp(evidence[0] / evidence[1])) if evidence[1] else _USUAL_SCALE
    classifier = Classifier(projection, solution.weights * boost, scale, solution.penalty)
    return classifier, {"projection": projection, "sums": vars(sums), "calibration": evidence}


def _scale_evidence(scores: Float[np.ndarray, "image class"], labels: Int[np.ndarray, " image"]) -> np.ndarray:
    """(n log scale, n) for the scale at which these leave-one-out scores are likeliest. Experiences add these up."""
    count, classes = scores.shape
    if not count or classes < 2:
        return np.zeros(2)
    doubt = 1 / (count + 2)  # Platt's smoothing: a few images that are all right do not prove certainty.
    targets = np.where(labels[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))

    def loss(log_scale: float) -> float:
        return -(targets * scipy.special.log_softmax(np.exp(log_scale) * scores, axis=1)).sum()

    return count * np.array([scipy.optimize.minimize_scalar(loss, bounds=(-2, 6), method="bounded").x, 1])
