"""How sure an answer is: its probabilities, and whether it is ok, uncertain or unfamiliar."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.model.holdout import Pooled
from mucil_jax.model.model import Calibration
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.squashing import sigmoid, softmax

SURE = 0.7  # An answer with a lower probability is called uncertain.
_RIGHT = 0.9  # The share of a class's held-out `ok` answers that must be right.
PRESENT = 0.5  # In a multi-label model, a class with this probability is present.
STATUSES: tuple[Literal["ok", "uncertain", "unfamiliar"], ...] = ("ok", "uncertain", "unfamiliar")


class Verdict(NamedTuple):
    """What a model concludes about some images.

    Attributes:
        probabilities: Each class's calibrated probability.
        label: The likeliest class.
        status: A position in `STATUSES`.
        unfamiliarity: Above 0 for an image that is unlike the learned ones; -1 if the model cannot tell.
        set_aside: Whether it is set aside; None if the model sets no class aside.
    """

    probabilities: Float[np.ndarray, "image class"]
    label: Int[np.ndarray, " image"]
    status: Int[np.ndarray, " image"]
    unfamiliarity: Float[np.ndarray, " image"]
    set_aside: Bool[np.ndarray, " image"] | None


def probabilities_of(calibration: Calibration, class_logits: np.ndarray) -> np.ndarray:
    """Calibrates logits, along the last axis. In a multi-label model the classes do not compete."""
    scaled = calibration.scale * class_logits.astype(np.float64)
    return softmax(scaled) if calibration.shifts is None else sigmoid(scaled + np.array(calibration.shifts))


def sure_from(
    probabilities: Float[np.ndarray, "image class"],
    labels: Int[np.ndarray, " image"],
    weights: np.ndarray | float = 1.0,
) -> list[float]:
    """Returns for each class the least probability, from `SURE` up, at which nine of ten held-out answers are right.

    One scale cannot calibrate every class: a model may be too sure of `empty`, and too modest about the animals.
    In a sample, the `weights` say how many images each stands for.
    """
    levels = np.arange(round(100 * SURE), 100) / 100
    found = [SURE] * probabilities.shape[1]
    for label in np.unique(labels):
        given = (probabilities[:, label, None] >= levels) * np.reshape(weights, (-1, 1))
        is_reliable = given[labels == label].sum(axis=0) >= _RIGHT * given.sum(axis=0)
        found[label] = float(min(levels[is_reliable], default=levels[-1]))
    return found


def are_sure(calibration: Calibration, probabilities: Float[np.ndarray, "image class"]) -> Bool[np.ndarray, " image"]:
    """Tells whether each answer is likely enough. With several labels, every class must be clearly there or not."""
    if calibration.shifts is None:
        return (probabilities - np.array(calibration.sure_from or [SURE])).max(axis=1) >= 0
    return np.maximum(probabilities, 1 - probabilities).min(axis=1) >= SURE


def judge(calibration: Calibration, class_logits: Float[np.ndarray, "image class"], pooled: Pooled) -> Verdict:
    """Turns any method's logits into a verdict. It is exported too, so it keeps to what `runtime/tracing.py` allows."""
    probabilities = probabilities_of(calibration, class_logits)
    if familiarity := calibration.familiarity:
        signals = familiarity.signals_of(unit_features(pooled.astype(np.float64)))
        unfamiliarity = signals @ familiarity.limit.factors - familiarity.limit.threshold
    else:
        unfamiliarity = np.full_like(probabilities[:, 0], -1)
    is_sure = are_sure(calibration, probabilities) & calibration.is_trusted
    if_familiar = np.where(is_sure, STATUSES.index("ok"), STATUSES.index("uncertain"))
    set_aside = None
    if aside := calibration.aside:  # An unfamiliar image may show something new, however empty it seems.
        set_aside = (aside.scores(probabilities) > aside.threshold) & (unfamiliarity <= 0)
    return Verdict(
        probabilities=probabilities,
        label=probabilities.argmax(axis=1),
        status=np.where(unfamiliarity > 0, STATUSES.index("unfamiliar"), if_familiar),
        unfamiliarity=unfamiliarity,
        set_aside=set_aside,
    )
