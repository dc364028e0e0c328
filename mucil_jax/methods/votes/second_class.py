"""Noticing a second class in a photo, for a model that gives each photo one.

The probabilities cannot tell: they are shares, and are split as evenly by two faint signs as by two clear ones. So a
class's strongest vote is compared with those that it gets in the learned photos.

A second class is named if a region votes mostly for it, and both classes' strongest votes are at least 70% of the way
from what is usual in other classes' photos to what is usual in their own, in logarithms.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes.voting import LogVotes
from mucil_jax.nn.squashing import softmax

UsualVotes = Float[np.ndarray, "2 class"]

_STRONG = 0.7  # Of the way from a class's usual vote in other classes' photos to that in its own.


def usual_votes(log_votes: LogVotes, labels: Int[np.ndarray, " image"]) -> UsualVotes:
    """Returns the median of each class's strongest vote: in the photos of other classes, and in its own."""
    strongest = log_votes[:, :CLUSTERS].max(axis=1)
    usual = np.zeros((2, strongest.shape[1]), np.float32)
    for label, votes in enumerate(strongest.T):
        is_own = labels == label
        if is_own.any() and not is_own.all():
            usual[:, label] = np.median(votes[~is_own]), np.median(votes[is_own])
    return usual


def second_class(
    log_votes: Float[np.ndarray, "voter class"], usual: UsualVotes, first: int, may_be: Bool[np.ndarray, " class"]
) -> tuple[int, int] | None:
    """Returns another class and its region, if that votes mostly for it, and both classes' votes are strong."""
    votes = log_votes[:CLUSTERS]
    elsewhere, at_home = usual
    strengths = np.where(at_home > elsewhere, (votes - elsewhere) / np.maximum(at_home - elsewhere, 1e-6), 0)
    others = strengths * (softmax(votes) > 0.5) * may_be * (np.arange(len(may_be)) != first)
    if min(strengths[:, first].max(), others.max()) < _STRONG:
        return None
    region, label = np.unravel_index(others.argmax(), others.shape)
    return int(label), int(region)
