"""Concept bottleneck models (Koh et al., 2020), and ICIAP (Marconato et al., 2022), trained jointly or in sequence."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from mucil_jax.config.schema import Config
from mucil_jax.methods import rehearsal
from mucil_jax.methods.abilities import HeatMaps, Inputs
from mucil_jax.methods.bottlenecks.pooled import PooledReader, refuse_attention_choice
from mucil_jax.methods.protocol import Experience, Known, State
from mucil_jax.nn.bottleneck import grown, linear, unit_features
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Head, Prediction, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay.strategies import distillation
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any

_SHARED_DEFAULTS = {
    "loss.concept_weight": 0.01,
    "replay.strategy": "er",
    "replay.distill_weight": 1.0,
    "train.epochs": 30,
    "train.batch_size": 48,
    "train.learning_rate": 3e-3,
    "train.final_learning_rate": 1e-4,
    "train.weight_decay": 1e-5,
    "train.clip_norm": 5.0,
}


def imbalance_ratios(matrix: Bool[np.ndarray, "class concept"]) -> Float[np.ndarray, " concept"]:
    """For each concept, the classes without it over the classes with it; 1 where either number is zero."""
    having = matrix.sum(axis=0)
    is_mixed = (having > 0) & (having < len(matrix))
    return np.where(is_mixed, (len(matrix) - having) / np.maximum(having, 1), 1).astype(np.float32)


def _forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
    concept_logits = linear(model["concepts"], unit_features(pooled))
    return linear(model["classifier"], concept_logits), concept_logits


@dataclasses.dataclass(frozen=True)
class CbmObjective:
    """`class_weight` x cross-entropy + `concept_weight` x the sum of concept BCEs, each scaled by its imbalance.

    Layers that are among the constants and not among the parameters stay frozen.
    """

    config: Config
    class_weight: float
    concept_weight: float

    def totals(self, constants: PyTree, batch: Batch) -> Scalars:
        return rehearsal.row_counts(self.config, batch)

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        labels, pooled = batch.rows["labels"], batch.rows["inputs"].astype(jnp.float32)
        class_logits, concept_logits = _forward(constants["model"] | params, pooled)
        present = concept_targets(constants["matrix"], labels, batch.rows.get("photo_concepts"))
        bce = optax.sigmoid_binary_cross_entropy(concept_logits, present.astype(jnp.float32))
        errors = distillation(Prediction(class_logits, jax.nn.sigmoid(concept_logits)), batch.rows)
        counted = rehearsal.concept_rows(self.config, batch)
        terms = {
            "class_loss": masked_mean(class_loss(class_logits, labels), batch.mask, totals["rows"]),
            "concept_loss": masked_mean(bce @ constants["ratios"], counted, totals["concept_rows"]),
            "distillation_loss": masked_mean(errors, batch.mask & batch.replayed, totals["replayed"]),
        }
        loss = self.class_weight * terms["class_loss"] + self.concept_weight * terms["concept_loss"]
        return terms | {"loss": loss + self.config.replay.distill_weight * terms["distillation_loss"]}


class CbmJoint(PooledReader):
    """Features to one logit a concept, then a linear classifier on those. Both layers grow with each experience."""

    defaults: ClassVar[Mapping[str, Any]] = _SHARED_DEFAULTS
    is_sequential: ClassVar[bool] = False
    holds_future_concepts: ClassVar[bool] = False

    forward = staticmethod(_forward)

    def __init__(self, config: Config) -> None:
        if self.is_sequential:
            rehearsal.require_plain_replay(config)
        self._config = config

    def learn(self, state: State | None, experience: Experience) -> State:
        config, known, state = self._config, experience.known, state or State({})
        width = experience.concepts_in_all if self.holds_future_concepts else len(known.concepts)
        width = max(width, len(state.model["on"])) if state.model else width
        matrix = np.pad(known.matrix, [(0, 0), (0, width - len(known.concepts))])
        random = np.random.RandomState([config.seed, experience.index])
        model = {
            "concepts": grown(state.model.get("concepts"), math.prod(experience.train.input_shape()), width, random),
            "classifier": grown(state.model.get("classifier"), width, len(known.classes), random),
        }
        train = functools.partial(self._train, experience, state.memory, matrix)
        if self.is_sequential:
            model = train(model, ["concepts"], CbmObjective(config, 0.0, config.loss.concept_weight))
            model = train(model, ["classifier"], CbmObjective(config, 1.0, 0.0))
        else:
            model = train(model, ["concepts", "classifier"], CbmObjective(config, 1.0, config.loss.concept_weight))
        examples = rehearsal.pooled_examples(experience, state.memory)
        present = concept_targets(matrix, examples.labels, examples.photo_concepts)
        model["on"], model["off"] = edit_values(self._concept_logits(model, examples.pooled), present)
        buffer = rehearsal.next_buffer(config, experience, state.memory, self.predictor(model, known))
        return State(model, buffer, buffers.count(buffer))

    def _train(
        self,
        experience: Experience,
        buffer: Any,
        matrix: np.ndarray,
        model: PyTree,
        layers: list[str],
        loss: CbmObjective,
    ) -> PyTree:
        constants = {"model": model, "matrix": matrix, "ratios": imbalance_ratios(matrix)}
        # Until the classifier trains, accuracy cannot tell a good epoch from a bad one.
        predictor = (lambda params: self.predictor(model | params, experience.known)) if loss.class_weight else None
        task = rehearsal.task(self._config, experience, loss, constants, buffer, predictor)
        return model | fit({name: model[name] for name in layers}, task, self._config.train, experience.monitor)

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        count = len(known.concepts)
        return Head(np.asarray(model["classifier"]["kernel"])[:count], None, model["on"][:count], model["off"][:count])

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[Inputs], HeatMaps]:
        refuse_attention_choice(block, head)
        return self._grad_cam(model, known)


class CbmSequential(CbmJoint):
    """Trains the concepts, freezes them, and trains the classifier on their predictions."""

    is_sequential = True


class IciapJoint(CbmJoint):
    """A CBM whose bottleneck holds every concept from the start."""

    holds_future_concepts = True


class IciapSequential(CbmSequential):
    holds_future_concepts = True
