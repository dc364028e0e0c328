"""Scoring the votes on photos that are held out of the fit, and deciding by that whether the whole subject votes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.memory import Photos, key_of
from mucil_jax.methods.grounded.solving import folds_of
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.votes.fitting import Training, fit
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits

_FOLDS = 5
_FOLDS_OF_MANY = 3
_MANY = 1000


def whole_helps(training: Training, keys: np.ndarray, rules: Rules) -> bool:
    """Tells whether held-out photos are clearly better classified if the subject as a whole votes too."""
    is_held = folds_of(keys, training.labels, np.arange(len(keys)), _FOLDS_OF_MANY) == 1
    if not is_held.any():
        return False
    held = training.select(np.flatnonzero(is_held))
    without, with_whole = (
        class_logits(fit(training.select(np.flatnonzero(~is_held)), rules, votes).log_votes(held.scene)).argmax(axis=1)
        == held.labels
        for votes in (False, True)
    )
    gains = int((with_whole & ~without).sum())
    losses = int((without & ~with_whole).sum())
    return gains - losses > 2 * (gains + losses) ** 0.5


def held_out_logits(
    classifier: Classifier, sample: Photos, learned: Examples[Any], groups: Int[np.ndarray, " image"]
) -> Float[np.ndarray, "image class"]:
    """Scores learned photos by votes that were fitted without their groups, a few groups at a time."""
    training = Training(Scene.of(sample.sketches), sample.labels, len(classifier.weights.bias))
    keys = np.array([key_of(digest) for digest in learned.features.digests], np.int64)
    folds = folds_of(keys, learned.labels, groups, _FOLDS_OF_MANY if len(sample.keys) > _MANY else _FOLDS)
    logits = np.zeros((len(learned), training.classes), np.float32)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        rest = np.flatnonzero(~np.isin(sample.keys, keys[rows]))
        if len(rest):  # Otherwise all the photos are one group, and get no score.
            refitted = fit(training.select(rest), classifier.rules, bool(classifier.view.whole_weight))
            parts = Photos.in_parts(learned.select(rows), REGIONS, concepts=0)
            logits[rows] = np.concatenate([class_logits(refitted.log_votes(Scene.of(it.sketches))) for it in parts])
    return logits
