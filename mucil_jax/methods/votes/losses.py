"""What a new rule of what to ignore takes from each class, so that a person can tell whether it hit the right thing."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes import solving
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import Classifier, shares_of


class Losses(NamedTuple):
    """For each class, among the photos that the votes are fitted on.

    Attributes:
        photos: How many it has.
        touched: How many of them lose a region that could vote before.
        shares: Those regions' mean share of its votes.
    """

    photos: Int[np.ndarray, " class"]
    touched: Int[np.ndarray, " class"]
    shares: Float[np.ndarray, " class"]


def losses(fitted: State, before: State, after: State) -> Losses:
    """Compares the rules of two states that wait for their fit. The votes are those of the last one, `fitted`."""
    sample = solving.sample_in(fitted)
    assert sample is not None
    classifier = Classifier.of(fitted.model)
    classes = len(classifier.weights.bias)
    found = Losses(np.zeros(classes, int), np.zeros(classes, int), np.zeros(classes))
    for label in np.unique(sample.labels):
        scene = Scene.of(sample.select(sample.labels == label).sketches)
        was_ignored, is_ignored = (Classifier.of(it.model).rules.match(scene.tokens) for it in (before, after))
        is_lost = is_ignored & ~was_ignored & (scene.areas > 0)
        shares = shares_of(classifier.log_votes(scene))[:, label, :CLUSTERS]
        found.photos[label] = len(is_lost)
        found.touched[label] = is_lost.any(axis=1).sum()
        found.shares[label] = (shares * is_lost).sum(axis=1).mean()
    return found
