"""MuCIL (Agrawal et al., AAAI 2025), as the paper has it.

The paper and its released code disagree in places. docs/methods.md has the points that a config can set. The others:

- The cosine schedule, down to 1e-4, is stepped each epoch in that code, and each batch here.
- That code takes CLIP's image tokens before the last norm and projection, and this after both. The paper does not say.
- A-GEM projects all gradients, as in the paper. That code projects only the transformer's. Its exemplars are drawn
  without replacement, as A-GEM's authors do. That code draws with replacement.
- Accuracy is per image, as in the paper. That code takes the mean over batches.
- Concept lists match classes by name here, and by position there.
- A narrower encoder's projection is trained, as in the paper, and grounding aims at the frozen anchor. In that code it
  stays random under ER and DER++.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.methods import rehearsal
from mucil_jax.methods.multimodal.reading import (
    Constants,
    MultimodalReader,
    check_known,
    forward,
    initial_params,
    shared_work,
)
from mucil_jax.methods.protocol import Experience, Input, State
from mucil_jax.methods.tags import ADAM_SETTINGS, ALL_SCENARIOS, BUFFER_SETTINGS, Tags
from mucil_jax.nn import losses
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.targets import concept_targets
from mucil_jax.training.loop import Task, fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import derpp
from mucil_jax.training.step import Batch, PureObjective, Scalars, masked_mean

PyTree = Any


@dataclasses.dataclass(frozen=True)
class MucilObjective(PureObjective):
    """MuCIL's loss (Eq. 2): class loss + weighted concept loss + grounding, and DER++'s term where it applies."""

    config: rehearsal.LossSettings

    def totals(self, constants: Constants, batch: Batch) -> Scalars:
        """Counts the batch's rows, and its active concepts, whose share weighs the released code's loss."""
        return rehearsal.counts_with_active(self.config, constants.matrix, batch)

    def shared(self, params: PyTree, constants: Constants, batch: Batch) -> PyTree:
        """Does the network's work on the anchors, once for all micro-batches."""
        network = Mucil(self.config.model, precision=self.config.precision)
        return shared_work(network, params, constants, batch.rows["inputs"])

    def losses(
        self, params: PyTree, constants: Constants, batch: Batch, totals: Scalars, shared: PyTree = None
    ) -> Scalars:
        """Returns these rows' share of each term, of their weighted sum `loss`, and of the accuracy."""
        config = self.config
        labels = batch.rows["labels"]
        network = Mucil(config.model, precision=config.precision)
        active = concept_targets(constants.matrix, labels, batch.rows.get("photo_concepts"))
        outputs = forward(network, params, constants, batch.rows["inputs"], shared)
        if config.loss.concept_form == "paper":
            concept = losses.paper_concept_loss(outputs.concept_logits, active)
        else:
            share = totals["active"] / (totals["concept_rows"].clip(1) * active.shape[1])
            concept = losses.code_concept_loss(outputs.concept_logits, active, share)
        mean = functools.partial(masked_mean, mask=batch.mask, total=totals["rows"])
        terms = {
            "class_loss": mean(losses.class_loss(outputs.class_logits, labels)),
            "concept_loss": masked_mean(concept, rehearsal.concept_rows(config, batch), totals["concept_rows"]),
            "grounding_loss": mean(losses.grounding_loss(outputs.grounded, constants.concept_anchors)),
            "distillation_loss": derpp.distillation_loss(outputs.prediction(), batch, totals["replayed"]),
        }
        loss = (
            terms["class_loss"]
            + config.loss.concept_weight * terms["concept_loss"]
            + config.loss.grounding_weight * terms["grounding_loss"]
            + config.replay.distill_weight * terms["distillation_loss"]
        )
        return terms | {"loss": loss, "accuracy": mean(outputs.class_logits.argmax(axis=1) == labels)}


class MucilBase(MultimodalReader):
    """All of MuCIL but its training. Subclass it, and write a `learn` whose `State.model` is the parameters.

    It brings MuCIL's `defaults` and `scenarios`, its `predictor`, its attention maps and its grounding measures.

    Attributes:
        config: The run's settings.
        network: The `Mucil` module that `config.model` describes.
    """

    input: ClassVar[Input] = "tokens"
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    defaults: ClassVar[Mapping[str, Any]] = {
        "loss.concept_weight": 5.0,
        "loss.grounding_weight": 10.0,
        "loss.concept_form": "code",
        "replay.strategy": "er",
        "replay.distill_weight": 1.0,
        "train.epochs": 5,
        "train.batch_size": 48,
        "train.learning_rate": 1e-3,
        "train.final_learning_rate": 1e-4,
        "train.weight_decay": 1e-5,
        "train.clip_norm": 0.0,
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config, Mucil(config.model))
        self.config = config

    def initial_params(self, experience: Experience) -> Any:
        """Draws the network's parameters from the run's seed."""
        check_known(experience.known)
        return initial_params(self.network, self.config.seed, experience.train.input_shape()[1], experience.known)


class MucilMethod(MucilBase):
    """Trains one transformer over image tokens and concept anchors, with exemplars of earlier classes."""

    tags: ClassVar[Tags] = Tags(
        settings=(
            *ADAM_SETTINGS,
            *BUFFER_SETTINGS,
            "model",
            "loss",
            "replay.concepts",
            "replay.distill_weight",
            "train.precision",
        )
    )

    def begin(self, state: State | None, experience: Experience) -> tuple[State, Task]:
        """Returns the state that the gradient loop starts from, and its task."""
        config = self._config
        known = experience.known
        if state:
            check_known(known)
        state = state or State(self.initial_params(experience))
        predictor = functools.partial(self.predictor, known=known)
        constants = Constants.of(known)
        objective = MucilObjective(rehearsal.LossSettings.of(config))
        return state, rehearsal.task(config, experience, objective, constants, state.memory, predictor)

    def learn(self, state: State | None, experience: Experience) -> State:
        """Trains on the experience, and then refills the buffer."""
        state, task = self.begin(state, experience)
        params = fit(state.model, task, self._config.train, experience.monitor)
        buffer = rehearsal.next_buffer(self._config, experience, state.memory, self.predictor(params, experience.known))
        return State(model=params, memory=buffer, exemplars=buffers.count(buffer))

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the floating-point operations for one image in one step."""
        return 3 * self.network.forward_flops(token_shape[0], concepts)
