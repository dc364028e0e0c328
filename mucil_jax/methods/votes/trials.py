"""Scoring the votes on photos that are held out of the fit, and deciding by that whether the whole subject votes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.memory import Photos, key_of
from mucil_jax.methods.grounded.solving import folds_of
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.votes.fitting import Training, fit, with_whole
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits

_FOLDS = 5
_FOLDS_OF_MANY = 3
_MANY = 1000
_CLEARLY = 2.0  # Standard deviations of the gains less the losses, were it chance.


def whole_helps(training: Training, rules: Rules) -> bool:
    """Tells whether held-out photos are clearly better classified if the subject as a whole votes too.

    It never votes once something is ignored, since its token has seen that too.
    """
    if len(rules.vectors):
        return False
    folds = _folds_of_alike(training)
    gains = losses = 0
    for fold in np.unique(folds)[: 1 if len(folds) > 2 * _MANY else None]:
        held = training.select(np.flatnonzero(folds == fold))
        rest = training.select(np.flatnonzero(folds != fold))
        if len(rest.labels):
            classifier = fit(rest, rules)
            before, after = (
                class_logits(it.log_votes(held.scene)).argmax(axis=1) == held.labels
                for it in (classifier, with_whole(classifier, rest))
            )
            gains += int((after & ~before).sum())
            losses += int((before & ~after).sum())
    return gains - losses > _CLEARLY * (gains + losses) ** 0.5


def _folds_of_alike(training: Training) -> Int[np.ndarray, " image"]:
    """Cuts each class into folds along the direction in which it varies most, so that a burst mostly stays in one.

    Otherwise the whole photo's token would gain by knowing a scene again.
    """
    folds = np.zeros(len(training.labels), int)
    for label in np.unique(training.labels):
        rows = np.flatnonzero(training.labels == label)
        tokens = training.scene.whole[rows]
        places = np.linalg.svd(tokens - tokens.mean(axis=0), full_matrices=False)[0][:, 0]
        folds[rows[np.argsort(places * np.sign(places[0]), kind="stable")]] = (
            np.arange(len(rows)) * _FOLDS_OF_MANY // len(rows)
        )
    return folds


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
            refitted = fit(training.select(rest), classifier.rules)
            if classifier.whole_view:
                refitted = with_whole(refitted, training.select(rest))
            parts = Photos.in_parts(learned.select(rows), REGIONS, concepts=0)
            logits[rows] = np.concatenate([class_logits(refitted.log_votes(Scene.of(it.sketches))) for it in parts])
    return logits
