"""A concept bottleneck solved in closed form. It forgets nothing and stores no images.

Its concept scores are the ridge classifier's class scores times the class-concept matrix. So they say what is typical
of the likely classes, and nothing more about the photo.

The class follows from those scores through the matrix's pseudo-inverse, so it predicts as the ridge classifier does.
"""

import collections
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.errors import ConfigError, Fix, Setting, listing
from mucil_jax.methods.closed_form import classifier as closed_form
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.forward import OneForward, Outputs
from mucil_jax.methods.protocol import Examples, Experience, ImageTokens, Input, Known, State
from mucil_jax.methods.tags import ALL_SCENARIOS, Tags
from mucil_jax.nn.bottleneck import Layer, linear
from mucil_jax.nn.outputs import Head
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime.progress import log

PyTree = Any


def indistinguishable(known: Known) -> list[list[str]]:
    """Returns the groups of classes that have exactly the same concepts."""
    groups = collections.defaultdict(list)
    for name, row in zip(known.classes, known.matrix, strict=True):
        groups[row.tobytes()].append(name)
    return [names for names in groups.values() if len(names) > 1]


def decoder(matrix: Bool[np.ndarray, "class concept"]) -> Layer:
    """Returns the linear map from concept scores back to class scores: the class-concept matrix's pseudo-inverse.

    A constant concept is appended, through which a class with no concepts is found by the absence of all others.
    """
    extended = np.column_stack([matrix, np.ones(len(matrix))])
    inverse = np.linalg.pinv(extended, rcond=1e-10)
    # Where some lists are sums of others, class k comes back as row k of the projector P, and not one-hot. Taking
    # P_kk / 2 off then picks the nearest row. Otherwise P = I, and this is zero.
    nearest = (1 - np.einsum("kc,ck->k", extended, inverse)) / 2
    return {"kernel": inverse[:-1], "bias": inverse[-1] + nearest}


class RidgeCbm(OneForward):
    """A ridge classifier on random features, whose answers pass through the classes' lists of concepts."""

    input: ClassVar[Input] = "pooled"
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    tags: ClassVar[Tags] = Tags(settings=("replay.strategy",), takes_bare_classes=True, restates_class=True)
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "options.width": ridge.WIDTH,
        "options.penalty": 0.0,
        "options.balance": 0.5,
    }

    def __init__(self, config: Config) -> None:
        if config.replay.strategy != "none":
            raise ConfigError(
                "ridge_cbm forgets nothing, and has no use for exemplars.",
                Fix("Set ", Setting("replay.strategy", "none"), "."),
            )
        for option, least in (("width", 1), ("penalty", 0), ("balance", 0)):
            if config.options[option] < least:
                raise ConfigError(Setting(f"options.{option}"), f" must be at least {least}.")
        self._config = config

    def forward(self, model: PyTree, known: Known, features: np.ndarray, tokens: ImageTokens | None = None) -> Outputs:
        """Answers for some images from their pooled features, and with their `tokens` also draws Grad-CAM maps."""
        # A ridge classifier on random features of the first token and the mean patch, each at unit length.
        unit = unit_length(features.astype(np.float64), epsilon=1e-12)
        from_first, from_mean = np.split(model["projection"], 2)
        hidden = unit[:, 0] @ from_first + unit[:, 1] @ from_mean
        outputs = _through_concepts(model, known, np.maximum(hidden, 0) @ model["weights"])
        if tokens is None:
            return outputs

        # Grad-CAM (Selvaraju et al., 2017) multiplies each patch by the scores' gradient with respect to it.
        # The mean patch is scaled to unit length, so only a patch's part across that direction moves the scores.
        gradient = from_mean @ ((hidden > 0)[..., None] * model["weights"])
        patches = tokens[:, 1:].astype(np.float32)
        direction = unit_length(patches.mean(axis=1, keepdims=True), epsilon=1e-12)
        along = (patches * direction).sum(axis=2, keepdims=True)
        across = (patches - along * direction) / np.maximum(along.sum(axis=1, keepdims=True), 1e-6)
        by_concept = across @ gradient @ known.matrix
        by_class = by_concept @ model["classifier"]["kernel"]
        return outputs._replace(maps=np.maximum(by_concept, 0).swapaxes(1, 2), class_maps=by_class.swapaxes(1, 2))

    def learn(self, state: State | None, experience: Experience) -> State:
        """Adds the experience's images to the running sums, and solves again."""
        memory = state.memory if state else None
        classifier, memory = closed_form.learn(memory, experience, self._config.seed, **self._config.options)
        return self._state(classifier, memory, experience.known)

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """Solves again without images, with each old class renumbered to its entry in `labels`."""
        options = self._config.options
        classifier, memory = closed_form.merge(state.memory, labels, options["penalty"], options["balance"])
        return self._state(classifier, memory, known)

    def held_out_logits(self, state: State, known: Known, learned: Examples, groups: np.ndarray) -> np.ndarray:
        """Returns the logits that each learned image would get, had no image of its group been learned."""
        balance = self._config.options["balance"]
        scores = closed_form.held_out(
            state.memory, state.info["penalty"], balance, learned.features.pooled(), learned.labels, groups
        )
        scores -= scores.mean(axis=1, keepdims=True)
        parts = np.array_split(scores, 1 + len(scores) // 1024)
        return np.concatenate([_through_concepts(state.model, known, part).class_logits for part in parts])

    def _state(self, classifier: closed_form.Classifier, memory: dict[str, Any], known: Known) -> State:
        """Builds the model from a fitted classifier, and warns of classes that it cannot tell apart."""
        for names in indistinguishable(known):
            log.warning("%s have the same concepts, so ridge_cbm cannot tell them apart. Add one.", listing(names))
        # Shifting all class scores alike changes no answer. Shifted to add up to 1, they make concept scores into
        # averages over classes.
        weights = classifier.weights - classifier.weights.mean(axis=1, keepdims=True)
        head = {name: classifier.scale * part for name, part in decoder(known.matrix).items()}
        model = {"projection": classifier.projection, "weights": weights.astype(np.float32), "classifier": head}
        return State(model=model, memory=memory, info={"penalty": classifier.penalty})

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        """Returns the map from concept scores to classes, as the head on which concepts are edited."""
        count = len(known.concepts)
        layer = model["classifier"]
        return Head(weights=layer["kernel"], bias=layer["bias"], on=np.ones(count), off=np.zeros(count))


def _through_concepts(model: PyTree, known: Known, class_scores: np.ndarray) -> Outputs:
    """Turns centred class scores into concept scores, and computes the class logits from those alone."""
    scores = (class_scores + 1 / len(known.classes)) @ known.matrix
    # Rounded to single precision, so that classes with the same concepts tie exactly.
    return Outputs(linear(model["classifier"], scores).astype(np.float32), scores.astype(np.float32))
