"""How a photo's regions vote. This code is what runs, and what is exported.

A photo's *voters* are its regions, then the subject as a whole, and last a constant that stands for "nothing else was
found". One softmax over all pairs of voter and class gives the votes, and a class's probability is the sum of its own.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.details import Detailed, Details
from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import Scene, spreads, summarise
from mucil_jax.nn.squashing import softmax
from mucil_jax.nn.vectors import unit_length

WHOLE = CLUSTERS
NOTHING = CLUSTERS + 1

LogVotes = Float[np.ndarray, "image voter class"]

_NOTHINGS_WEIGHT = 0.3  # The regions' weights add up to 1.
_NO_VOTE = -1e4


class Voters(NamedTuple):
    """Some photos' voters.

    Attributes:
        regions: Each region's features.
        whole: Those of the subject as a whole.
        log_weights: The logarithm of each voter's weight.
    """

    regions: Float[np.ndarray, "image region width"]
    whole: Float[np.ndarray, "image width"]
    log_weights: Float[np.ndarray, "image voter"]


class View(NamedTuple):
    """Turns a photo's tokens into its voters' features: each less a mean, times a matrix, at unit length.

    Attributes:
        mean: The mean of the regions' tokens.
        matrix: Shrinks the directions in which a class's regions differ, and removes the traces of what is ignored.
        whole_mean: The mean of the tokens for whole photos.
        whole_weight: The weight of the subject as a whole: 1 if it votes, and 0 if not.
    """

    mean: Float[np.ndarray, " width"]
    matrix: Float[np.ndarray, "width width"]
    whole_mean: Float[np.ndarray, " width"]
    whole_weight: Float[np.ndarray, ""]

    def voters(self, scene: Scene, is_ignored: Bool[np.ndarray, "image region"]) -> Voters:
        weights = region_weights(scene, is_ignored)
        # The whole photo's token has seen what is ignored too.
        is_clean = np.where(is_ignored, 1.0, 0.0).max(axis=1, keepdims=True) < 1
        whole = np.where(is_clean, self.whole_weight, 0)
        weights = np.concatenate([weights, whole, np.full_like(whole, _NOTHINGS_WEIGHT)], axis=1)
        width = len(self.mean)
        regions = ((scene.tokens - self.mean).reshape(-1, width) @ self.matrix).reshape(-1, CLUSTERS, width)
        return Voters(
            regions=unit_length(regions),
            whole=unit_length(scene.whole - self.whole_mean),
            log_weights=np.where(weights > 0, np.log(np.maximum(weights, 1e-30)), _NO_VOTE),
        )


def region_weights(scene: Scene, is_ignored: Bool[np.ndarray, "image region"]) -> Float[np.ndarray, "image region"]:
    """Weighs the regions by the square root of their attention, so that a faint small one can still win."""
    weights = np.where(is_ignored, 0, scene.attention**0.5)
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)


class Weights(NamedTuple):
    """What each class looks for in a region and in the whole, what it gets from the constant, and its bias."""

    regions: Float[np.ndarray, "width class"]
    whole: Float[np.ndarray, "width class"]
    nothing: Float[np.ndarray, " class"]
    bias: Float[np.ndarray, " class"]

    def log_votes(self, voters: Voters) -> LogVotes:
        """Returns the logarithm of each vote, up to a constant for each photo."""
        width, classes = self.regions.shape
        regions = (voters.regions.reshape(-1, width) @ self.regions).reshape(-1, CLUSTERS, classes)
        whole = (voters.whole @ self.whole)[:, None]
        nothing = np.full_like(whole, 0) + self.nothing
        return np.concatenate([regions, whole, nothing], axis=1) + self.bias + voters.log_weights[..., None]


class Classifier(NamedTuple):
    """All that the class depends on."""

    rules: Rules
    view: View
    weights: Weights

    @classmethod
    def of(cls, model: dict[str, Any]) -> Self:
        """Reads it from the method's `State.model`."""
        return cls(Rules(**model["rules"]), View(**model["view"]), Weights(**model["weights"]))

    def as_model(self) -> dict[str, Any]:
        return {name: part._asdict() for name, part in self._asdict().items()}

    def log_votes(self, scene: Scene) -> LogVotes:
        return self.weights.log_votes(self.view.voters(scene, self.rules.match(scene.tokens)))


def class_logits(log_votes: LogVotes) -> Float[np.ndarray, "image class"]:
    """Returns the logarithm of the sum of each class's votes."""
    highest = log_votes.max(axis=1)
    return highest + np.log(np.exp(log_votes - highest[:, None]).sum(axis=1))


def shares_of(log_votes: LogVotes) -> Float[np.ndarray, "image class voter"]:
    """Returns each voter's share of each class's votes. Calibrating the probabilities leaves these as they are."""
    return softmax(log_votes.swapaxes(1, 2))


class Ballot(NamedTuple):
    """Some photos' votes, with their places.

    Attributes:
        scene: The regions.
        is_ignored: Whether a rule has taken each region's vote.
        log_votes: As `Weights.log_votes` gives them.
        spreads: How each voter lies over the patches. The whole follows the attention, and the constant is even.
    """

    scene: Scene
    is_ignored: Bool[np.ndarray, "image region"]
    log_votes: LogVotes
    spreads: Float[np.ndarray, "image voter patch"]

    @classmethod
    def of(cls, classifier: Classifier, tokens: Detailed) -> Self:
        scene = Scene.of(summarise(tokens), np.float64)
        return cls(scene, classifier.rules.match(scene.tokens), classifier.log_votes(scene), voters_spreads(tokens))


def voters_spreads(tokens: Detailed) -> Float[np.ndarray, "image voter patch"]:
    """Returns how each voter lies over the patches."""
    attention = Details.of(tokens).attention[:, None]
    return np.concatenate([spreads(tokens), attention, np.full_like(attention, 1 / attention.shape[2])], axis=1)
