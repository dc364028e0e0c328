"""Fitting the votes where a photo may show several classes, or none. docs/votes.md describes it.

The classes do not compete. The sum of a class's votes is the odds that it is present, so its shares stay exact.

Each class has its own log loss, in which the photos with it weigh as much as those without. Calibration fits one scale,
and a shift for each class.
"""

from collections.abc import Sequence

import numpy as np
import scipy  # Its optimize is slow to import, and loads on first use.
from jaxtyping import Bool, Float, Int8

from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import NO_VOTE, Weights, class_logits
from mucil_jax.nn.squashing import sigmoid
from mucil_jax.runtime import stopping

Tokens = Float[np.ndarray, "image token width"]
LogWeights = Float[np.ndarray, "image token+1"]
Marks = Int8[np.ndarray, "image region class"]  # +1 if the class may be there, -1 if it is not, and 0 for unknown.
Boxes = Float[np.ndarray, "box 5"]  # A class, and left, top, right and bottom as shares of what the encoder sees.

_PENALTY = 1e-4
_UNSURE_PENALTY = 1e-3
_ROUGH_PENALTY = 1e-2
_STEPS = 60
_ENOUGH_ABSENT = 20
_CLEARLY_ABSENT = -0.25  # A logit of the rough fit.


def region_marks(scene: Scene, presence: Int8[np.ndarray, "image class"], boxes: Sequence[Boxes]) -> Marks:
    """Gives each region its photo's marks. A class that has boxes is only in the regions whose middles are in those."""
    marks = np.repeat(presence[:, None], scene.areas.shape[1], axis=1)
    middles = (scene.boxes[..., :2] + scene.boxes[..., 2:]) / 2
    for row, own in enumerate(boxes):
        is_inside = ((own[:, None, 1:3] <= middles[row]) & (middles[row] <= own[:, None, 3:])).all(axis=2)
        is_inside &= scene.areas[row] > 0
        for label in np.unique(own[is_inside.any(axis=1), 0]):
            marks[row, ~is_inside[own[:, 0] == label].any(axis=0), int(label)] = -1
    return marks


def fit_weights(features: Tokens, log_weights: LogWeights, marks: Marks) -> Weights:
    """Fits each class to the photos that are known to show it or to lack it.

    A class that came later may have next to no photos that lack it, and would then be found everywhere. Its unknown
    photos stand in for those, if a rough first fit finds that they clearly lack it. That fit's penalty is too high for
    it to learn single photos by heart.
    """
    of_photos = marks.max(axis=1)
    is_absent = of_photos < 0
    stands_in = (of_photos == 0) & (is_absent.sum(axis=0) < _ENOUGH_ABSENT)
    if stands_in.any():
        rough = _minimised(features, log_weights, marks, is_absent | stands_in, np.array([_ROUGH_PENALTY]))
        logits = np.where(stands_in, class_logits(rough.log_votes(features, log_weights)), np.inf)
        stands_in &= logits <= np.maximum(logits.min(axis=0), _CLEARLY_ABSENT)
    penalties = np.where(stands_in.any(axis=0), _UNSURE_PENALTY, _PENALTY)
    return _minimised(features, log_weights, marks, is_absent | stands_in, penalties)


def _minimised(
    features: Tokens,
    log_weights: LogWeights,
    marks: Marks,
    is_absent: Bool[np.ndarray, "image class"],
    penalties: Float[np.ndarray, " #class"],
) -> Weights:
    """Minimises each class's log loss and a penalty. Its photos together weigh as much as those without it."""
    is_present = marks.max(axis=1) > 0
    is_elsewhere = np.pad(is_present[:, None] & (marks < 0), [(0, 0), (0, 1), (0, 0)])
    handicaps = np.where(is_elsewhere, NO_VOTE, 0).astype(np.float32)
    penalties = np.broadcast_to(penalties, (features.shape[2] + 2, marks.shape[2])).ravel()
    classes = is_present.shape[1]
    tokens = features.reshape(-1, features.shape[2])
    importance = sum(it / np.maximum(it.sum(axis=0), 1) for it in (is_present, is_absent))
    importance = (importance / np.maximum(np.sum(importance, axis=0), 1e-30)).astype(np.float32)

    def unpacked(flat: np.ndarray) -> Weights:
        table = flat.astype(np.float32).reshape(-1, classes)
        return Weights(kernel=table[:-2], nothing=table[-2], bias=table[-1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        stopping.check_cancelled()
        log_votes = unpacked(flat).log_votes(features, log_weights) + handicaps
        highest = log_votes.max(axis=1)
        votes = np.exp(np.maximum(log_votes - highest[:, None], -50))  # Smaller numbers would slow the products.
        sums = votes.sum(axis=1)
        logits = highest + np.log(sums)
        errors = votes * (importance * (sigmoid(logits) - is_present) / sums)[:, None]
        kernel = tokens.T @ errors[:, :-1].reshape(len(tokens), -1)
        gradient = np.vstack([kernel, errors[:, -1].sum(axis=0), errors.sum(axis=(0, 1))])
        losses = importance * np.logaddexp(0, np.where(is_present, -logits, logits))
        return losses.sum(dtype=np.float64) + penalties * flat @ flat / 2, gradient.ravel() + penalties * flat

    start = np.zeros((tokens.shape[1] + 2) * classes)
    return unpacked(scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x)
