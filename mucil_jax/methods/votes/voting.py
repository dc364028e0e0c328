"""How a photo's regions vote. This code is what runs, and what is exported.

A photo's *voters* are its regions, then the subject as a whole, and last a constant that stands for "nothing else was
found". One softmax over all pairs of voter and class gives the votes, and a class's probability is the sum of its own.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.details import Detailed, Details, plain
from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import Scene, spreads, summarise
from mucil_jax.nn.squashing import softmax
from mucil_jax.nn.vectors import unit_length

WHOLE = CLUSTERS
NOTHING = CLUSTERS + 1

LogVotes = Float[np.ndarray, "image voter class"]

NO_VOTE = -1e4
_NOTHINGS_WEIGHT = 0.3  # The regions' weights add up to 1.


class View(NamedTuple):
    """Turns tokens into the features that vote: each less a mean, times a matrix, at unit length.

    Attributes:
        mean: The mean of the learned tokens.
        matrix: For regions, it removes the traces of what is ignored.
    """

    mean: Float[np.ndarray, " width"]
    matrix: Float[np.ndarray, "width width"]

    def features(self, tokens: Float[np.ndarray, "image token width"]) -> Float[np.ndarray, "image token width"]:
        is_identity = np.count_nonzero(self.matrix) == len(self.matrix) and (self.matrix.diagonal() == 1).all()
        return unit_length(tokens - self.mean if is_identity else _times(tokens - self.mean, self.matrix))


class Weights(NamedTuple):
    """What each class looks for in a voter's features, what it gets from the constant, and its bias."""

    kernel: Float[np.ndarray, "width class"]
    nothing: Float[np.ndarray, " class"]
    bias: Float[np.ndarray, " class"]

    def log_votes(
        self, features: Float[np.ndarray, "image token width"], log_weights: Float[np.ndarray, "image token+1"]
    ) -> Float[np.ndarray, "image token+1 class"]:
        """Returns the logarithm of each vote, up to a constant for each photo. The constant voter comes last."""
        products = _times(features, self.kernel)
        nothing = np.full_like(products[:, :1], 0) + self.nothing
        return np.concatenate([products, nothing], axis=1) + self.bias + log_weights[..., None]


def _times(tokens: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiplies all the photos' tokens in one product, which NumPy does much faster than one for each photo."""
    return (tokens.reshape(-1, len(matrix)) @ matrix).reshape(-1, tokens.shape[1], matrix.shape[1])


def log_weights_of(scene: Scene, is_ignored: Bool[np.ndarray, "image region"]) -> Float[np.ndarray, "image region+1"]:
    """Weighs the regions and then the constant. The square root of attention lets a faint, small region still win."""
    weights = np.where(is_ignored, 0, scene.attention**0.5)
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    weights = np.concatenate([weights, np.full_like(weights[:, :1], _NOTHINGS_WEIGHT)], axis=1)
    return np.where(weights > 0, np.log(np.maximum(weights, 1e-30)), NO_VOTE)


class Whole(NamedTuple):
    """How the subject as a whole votes. Left to compete it would take every vote, so it has a fixed `share` of all.

    Its `mean` and `matrix` are a `View` that shrinks the directions in which a class's photos differ.
    """

    mean: Float[np.ndarray, " width"]
    matrix: Float[np.ndarray, "width width"]
    kernel: Float[np.ndarray, "width class"]
    bias: Float[np.ndarray, " class"]
    share: Float[np.ndarray, ""]

    def log_votes(self, scene: Scene, others: LogVotes) -> Float[np.ndarray, "image 1 class"]:
        """Splits its share among the classes, given the votes of all the other voters."""
        logits = _times(View(self.mean, self.matrix).features(scene.whole[:, None]), self.kernel) + self.bias
        total = _log_sum(class_logits(others)) + np.log(self.share / (1 - self.share))
        return logits + (total - _log_sum(logits[:, 0]))[:, None, None]


class Classifier(NamedTuple):
    """All that the class depends on.

    Attributes:
        rules: Tell the regions that are ignored.
        view: Gives the regions' features.
        weights: Give the votes of the regions and of the constant.
        whole: Gives the votes of the subject as a whole; None if that does not vote.
    """

    rules: Rules
    view: View
    weights: Weights
    whole: Whole | None = None

    @classmethod
    def of(cls, model: dict[str, Any]) -> Self:
        """Reads it from the method's `State.model`."""
        kinds: list[Any] = [Rules, View, Weights, Whole]
        return cls(*(model[name] and kind(**model[name]) for name, kind in zip(cls._fields, kinds, strict=True)))

    def as_model(self) -> dict[str, Any]:
        return {name: part and part._asdict() for name, part in self._asdict().items()}

    def log_votes(self, scene: Scene) -> LogVotes:
        """Returns the logarithm of each voter's vote for each class, up to a constant for each photo."""
        log_weights = log_weights_of(scene, self.rules.match(scene.tokens))
        others = self.weights.log_votes(self.view.features(scene.tokens), log_weights)
        whole = self.whole.log_votes(scene, others) if self.whole else np.full_like(others[:, :1], NO_VOTE)
        return np.concatenate([others[:, :WHOLE], whole, others[:, WHOLE:]], axis=1)

    def leanings(self, tokens: Detailed) -> Float[np.ndarray, "image class patch"]:
        """Returns how strongly each patch would vote for each class, if it were a region by itself.

        A region's token is the mean of its patches, so those that lean to a class are what makes it vote for that.
        """
        products = _times(self.view.features(plain(tokens)[:, 1:].astype(np.float32)), self.weights.kernel)
        products = np.maximum(products - products.max(axis=1, keepdims=True), -50)
        return (np.exp(products) * Details.of(tokens).attention[..., None] ** 0.5).swapaxes(1, 2)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Returns the logarithm of the sum along the second axis, given the logarithms of the terms."""
    highest = logs.max(axis=1)
    return highest + np.log(np.exp(logs - highest[:, None]).sum(axis=1))


def class_logits(log_votes: LogVotes) -> Float[np.ndarray, "image class"]:
    """Returns the logarithm of the sum of each class's votes."""
    return _log_sum(log_votes)


def shares_of(log_votes: LogVotes) -> Float[np.ndarray, "image class voter"]:
    """Returns each voter's share of each class's votes. Calibrating the probabilities leaves these as they are."""
    return softmax(log_votes.swapaxes(1, 2))


class Ballot(NamedTuple):
    """Some photos' votes, with their places.

    Attributes:
        scene: The regions.
        is_ignored: Whether a rule has taken each region's vote.
        log_votes: As `Classifier.log_votes` gives them.
        spreads: How each voter's attention lies over the patches. The constant lies evenly.
        leanings: As `Classifier.leanings` gives them.
    """

    scene: Scene
    is_ignored: Bool[np.ndarray, "image region"]
    log_votes: LogVotes
    spreads: Float[np.ndarray, "image voter patch"]
    leanings: Float[np.ndarray, "image class patch"]

    @classmethod
    def of(cls, classifier: Classifier, tokens: Detailed, summaries: np.ndarray | None = None) -> Self:
        """Counts the votes. The photos' `summaries` save some work, if they are at hand."""
        scene = Scene.of(summarise(tokens) if summaries is None else summaries, np.float64)
        attention = Details.of(tokens).attention[:, None]
        evenly = np.full_like(attention, 1 / attention.shape[2])
        return cls(
            scene=scene,
            is_ignored=classifier.rules.match(scene.tokens),
            log_votes=classifier.log_votes(scene),
            spreads=np.concatenate([spreads(tokens), attention, evenly], axis=1),
            leanings=classifier.leanings(tokens),
        )

    def heat(self, shares: Float[np.ndarray, "image class voter"]) -> Float[np.ndarray, "image class patch"]:
        """Spreads voters' shares of each class over the patches. A region's goes to those that lean to the class."""
        members = np.where(self.spreads[:, :CLUSTERS] > 0, 1.0, 0.0)
        sums = np.maximum(self.leanings @ members.swapaxes(1, 2), 1e-30)
        in_regions = self.leanings * ((shares[..., :CLUSTERS] / sums) @ members)
        return in_regions + shares[..., CLUSTERS:] @ self.spreads[:, CLUSTERS:]

    def for_class(self, label: int) -> Self:
        """Returns the ballot with just one class's votes."""
        own = slice(label, label + 1)
        return self._replace(log_votes=self.log_votes[..., own], leanings=self.leanings[:, own])
