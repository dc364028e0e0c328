"""Concept bottleneck models (Koh et al., 2020), and ICIAP (Marconato et al., 2022), trained jointly or in sequence."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.methods import rehearsal
from mucil_jax.methods.abilities import HeatMaps
from mucil_jax.methods.bottlenecks.pooled import PooledReader, refuse_attention_choice
from mucil_jax.methods.protocol import Experience, ImageTokens, Known, State
from mucil_jax.methods.tags import ADAM_SETTINGS, ALL_BUT_ONLINE, ALL_SCENARIOS, BUFFER_SETTINGS, Tags
from mucil_jax.nn.bottleneck import grown, linear, unit_features
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Head, Prediction, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import derpp
from mucil_jax.training.step import Batch, PureObjective, Scalars, masked_mean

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
    """Divides, for each concept, the number of classes without it by the number with it; 1 where either is zero.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import imbalance_ratios
        >>> imbalance_ratios(np.array([[True, True], [False, True], [False, True]])).tolist()
        [2.0, 1.0]
    """
    having = matrix.sum(axis=0)
    is_mixed = (having > 0) & (having < len(matrix))
    return np.where(is_mixed, (len(matrix) - having) / np.maximum(having, 1), 1).astype(np.float32)


def _forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
    """Returns class logits, and the concept logits that they are computed from."""
    concept_logits = linear(model["concepts"], unit_features(pooled))
    return linear(model["classifier"], concept_logits), concept_logits


@dataclasses.dataclass(frozen=True)
class CbmObjective(PureObjective):
    """A CBM's loss: `class_weight` x cross-entropy + `concept_weight` x the concept loss, and DER++'s term.

    The concept loss sums each concept's binary cross-entropy, scaled by its imbalance ratio.

    Layers that are among the constants and not among the parameters stay frozen.
    """

    config: rehearsal.LossSettings
    class_weight: float
    concept_weight: float

    def totals(self, constants: PyTree, batch: Batch) -> Scalars:
        return rehearsal.row_counts(self.config, batch)

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        """Returns these rows' share of each term, and of their weighted sum `loss`."""
        labels = batch.rows["labels"]
        pooled = batch.rows["inputs"].astype(jnp.float32)
        class_logits, concept_logits = _forward(constants["model"] | params, pooled)
        present = concept_targets(constants["matrix"], labels, batch.rows.get("photo_concepts"))
        bce = optax.sigmoid_binary_cross_entropy(concept_logits, present.astype(jnp.float32))
        prediction = Prediction(class_logits, jax.nn.sigmoid(concept_logits))
        counted = rehearsal.concept_rows(self.config, batch)
        terms = {
            "class_loss": masked_mean(class_loss(class_logits, labels), batch.mask, totals["rows"]),
            "concept_loss": masked_mean(bce @ constants["ratios"], counted, totals["concept_rows"]),
            "distillation_loss": derpp.distillation_loss(prediction, batch, totals["replayed"]),
        }
        loss = self.class_weight * terms["class_loss"] + self.concept_weight * terms["concept_loss"]
        return terms | {"loss": loss + self.config.replay.distill_weight * terms["distillation_loss"]}


class CbmJoint(PooledReader):
    """A linear layer from features to concepts, and another from those to classes. Both grow, and train together."""

    defaults: ClassVar[Mapping[str, Any]] = _SHARED_DEFAULTS
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    tags: ClassVar[Tags] = Tags(
        settings=(*ADAM_SETTINGS, *BUFFER_SETTINGS, "loss.concept_weight", "replay.concepts", "replay.distill_weight")
    )
    is_sequential: ClassVar[bool] = False
    holds_future_concepts: ClassVar[bool] = False

    forward = staticmethod(_forward)

    def __init__(self, config: Config) -> None:
        if self.is_sequential:
            rehearsal.require_plain_replay(config)
        self._config = config

    def learn(self, state: State | None, experience: Experience) -> State:
        """Grows both layers, trains them, records the values that interventions use, and refills the buffer."""
        config = self._config
        known = experience.known
        state = state or State({})
        width = experience.concepts_in_all if self.holds_future_concepts else len(known.concepts)
        if state.model:
            width = max(width, len(state.model["on"]))
        matrix = np.pad(known.matrix, [(0, 0), (0, width - len(known.concepts))])
        random = np.random.RandomState([config.seed, experience.index])
        model = {
            "concepts": grown(state.model.get("concepts"), math.prod(experience.train.input_shape()), width, random),
            "classifier": grown(state.model.get("classifier"), width, len(known.classes), random),
        }
        train = functools.partial(self._train, experience, state.memory, matrix)
        weight = config.loss.concept_weight
        settings = rehearsal.LossSettings.of(config)
        if self.is_sequential:
            model = train(model, ["concepts"], CbmObjective(settings, class_weight=0.0, concept_weight=weight))
            model = train(model, ["classifier"], CbmObjective(settings, class_weight=1.0, concept_weight=0.0))
        else:
            model = train(
                model, ["concepts", "classifier"], CbmObjective(settings, class_weight=1.0, concept_weight=weight)
            )
        examples = rehearsal.pooled_examples(experience, state.memory)
        present = concept_targets(matrix, examples.labels, examples.photo_concepts)
        _, concept_logits = jax.jit(_forward)(model, examples.pooled)
        model["on"], model["off"] = edit_values(np.asarray(concept_logits), present)
        buffer = rehearsal.next_buffer(config, experience, state.memory, self.predictor(model, known))
        return State(model=model, memory=buffer, exemplars=buffers.count(buffer))

    def _train(
        self,
        experience: Experience,
        buffer: Any,
        matrix: np.ndarray,
        model: PyTree,
        layers: list[str],
        loss: CbmObjective,
    ) -> PyTree:
        """Returns the model with the named layers trained, and the others as they were."""
        constants = {"model": model, "matrix": matrix, "ratios": imbalance_ratios(matrix)}
        # Until the classifier trains, accuracy cannot tell a good epoch from a bad one.
        predictor = (lambda params: self.predictor(model | params, experience.known)) if loss.class_weight else None
        task = rehearsal.task(self._config, experience, loss, constants, buffer, predictor)
        return model | fit({name: model[name] for name in layers}, task, self._config.train, experience.monitor)

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        """Returns the classifier, as the head on which concepts are edited."""
        count = len(known.concepts)
        weights = np.asarray(model["classifier"]["kernel"])[:count]
        return Head(weights=weights, bias=None, on=model["on"][:count], off=model["off"][:count])

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function from images' tokens to a Grad-CAM map of each concept."""
        refuse_attention_choice(block, head)
        return self._grad_cam(model, known)


class CbmSequential(CbmJoint):
    """Trains the concepts, freezes them, and trains the classifier on their predictions."""

    is_sequential = True
    scenarios: ClassVar[Collection[Scenario]] = ALL_BUT_ONLINE


class IciapJoint(CbmJoint):
    """A CBM whose bottleneck holds every concept from the start."""

    holds_future_concepts = True


class IciapSequential(CbmSequential):
    """A sequential CBM whose bottleneck holds every concept from the start."""

    holds_future_concepts = True
