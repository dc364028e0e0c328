"""LaBo (Yang et al., 2023): CLIP's scores are the bottleneck, and only a class-concept matrix trains."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.bottlenecks.pooled import PooledReader
from mucil_jax.methods.bottlenecks.shared_space import concept_cosines, require_joint_space
from mucil_jax.methods.protocol import Experience, Known, State
from mucil_jax.methods.tags import ADAM_SETTINGS, ALL_SCENARIOS, BUFFER_SETTINGS, Tags
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Head, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.nn.vectors import unit_length
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any

_CLIP_SCALE = 100.0


def discriminability(class_scores: Float[np.ndarray, "class concept"]) -> Float[np.ndarray, " concept"]:
    """Measures how much each concept says about the class: how far its scores over the classes are from uniform."""
    shares = np.maximum(class_scores.astype(np.float64), 1e-12)
    shares /= shares.sum(axis=0)
    return (shares * np.log(shares * len(shares))).sum(axis=0)


def select_concepts(
    merit: Float[np.ndarray, " concept"], anchors: Float[np.ndarray, "concept width"], count: int
) -> Int[np.ndarray, " chosen"]:
    """Chooses `count` concepts greedily, for their merit and how well they cover the rest (facility location)."""
    unit = unit_length(anchors)
    cosines = unit @ unit.T
    covered = np.zeros(len(unit))
    chosen: list[int] = []
    while len(chosen) < min(count, len(unit)):
        gains = merit + np.maximum(cosines - covered, 0).sum(axis=1)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, cosines[chosen[-1]])
    return np.array(chosen, int)


def _weights(model: PyTree) -> Float[Array, "concept class"]:
    """Returns the classifier's weights: for each class, a softmax over the selected concepts."""
    return _CLIP_SCALE * jax.nn.softmax(model["association"], where=model["selected"]).T


def _forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
    """Returns class logits and concept logits. The latter are cosines, standardised so that an average image has 0."""
    cosines = concept_cosines(pooled, model["anchors"])
    return cosines @ _weights(model), (cosines - model["mean"]) / model["spread"]


class LaboObjective:
    """Cross-entropy alone, because the concepts do not train."""

    def totals(self, constants: PyTree, batch: Batch) -> Array:
        return batch.mask.sum()

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Array) -> Scalars:
        logits, _ = _forward(constants | params, batch.rows["inputs"].astype(jnp.float32))
        return {"loss": masked_mean(class_loss(logits, batch.rows["labels"]), batch.mask, totals)}


class Labo(PooledReader):
    """Selects concepts for each new class, and trains how much each class relies on each selected concept."""

    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    tags: ClassVar[Tags] = Tags(settings=(*ADAM_SETTINGS, *BUFFER_SETTINGS))
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "er",
        "train.epochs": 2000,
        "train.batch_size": 512,
        "train.learning_rate": 1e-5,
        "train.final_learning_rate": 1.0,  # Above any starting rate, which keeps that constant.
        "train.weight_decay": 0.0,
        "train.clip_norm": 0.0,
        "options.concepts_per_class": 50,
        "options.discriminability_weight": 1e4,
    }

    forward = staticmethod(_forward)

    def __init__(self, config: Config) -> None:
        require_joint_space(config)
        rehearsal.require_plain_replay(config)
        if config.options["concepts_per_class"] < 1:
            raise ConfigError(Setting("options.concepts_per_class"), " must be at least 1.")
        self._config = config

    def learn(self, state: State | None, experience: Experience) -> State:
        """Adds the new classes' concepts, trains the class-concept weights, and refills the buffer."""
        config = self._config
        known = experience.known
        buffer = state.memory if state else None
        pooled, labels, photo_concepts, _ = rehearsal.pooled_examples(experience, buffer)
        cosines = concept_cosines(pooled, known.concept_anchors)
        association, selected = self._extended(state.model if state else None, known, cosines, labels)
        mean = cosines.mean(axis=0)
        spread = cosines.std(axis=0) + 1e-8
        model = {"anchors": known.concept_anchors, "selected": selected, "mean": mean, "spread": spread}
        present = concept_targets(known.matrix, labels, photo_concepts)
        model["on"], model["off"] = edit_values((cosines - mean) / spread, present)
        task = rehearsal.task(
            config, experience, LaboObjective(), model, buffer, lambda params: self.predictor(model | params, known)
        )
        trained = model | fit({"association": association}, task, config.train, experience.monitor)
        buffer = rehearsal.next_buffer(config, experience, buffer, self.predictor(trained, known))
        return State(model=trained, memory=buffer, exemplars=buffers.count(buffer))

    def _extended(self, old: PyTree, known: Known, cosines: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the class-concept weights and which concepts are selected, with each new class's choices added."""
        association = np.zeros(known.matrix.shape, np.float32)
        selected = np.zeros(len(known.concepts), bool)
        old_classes, old_concepts = old["association"].shape if old else (0, 0)
        if old:
            association[:old_classes, :old_concepts] = old["association"]
            selected[:old_concepts] = old["selected"]
        options = self._config.options
        class_scores = np.stack([cosines[labels == label].mean(axis=0) for label in np.unique(labels)])
        merit = options["discriminability_weight"] * discriminability(class_scores)
        for label in range(old_classes, len(known.classes)):
            own = np.flatnonzero(known.matrix[label])
            chosen = own[select_concepts(merit[own], known.concept_anchors[own], options["concepts_per_class"])]
            association[label, chosen] = 1
            selected[chosen] = True
        return association, selected

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        """Returns the classifier, rescaled to read the standardised concept logits."""
        weights = model["spread"][:, None] * np.asarray(_weights(model))
        return Head(weights=weights, bias=None, on=model["on"], off=model["off"])
