"""The gradient loop and replay, in the form that a user's own method calls. docs/extending.md shows them in use."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from mucil_jax.config.resolving import flatten
from mucil_jax.config.schema import Config, TrainConfig
from mucil_jax.errors import ConfigError, Setting, listing
from mucil_jax.methods import rehearsal
from mucil_jax.methods.protocol import Experience, Predictor
from mucil_jax.nn.gradients import written_out
from mucil_jax.nn.outputs import Prediction
from mucil_jax.nn.targets import concept_targets
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import derpp
from mucil_jax.training.step import Batch, Scalars, make_optimizer, masked_mean

_LOOP_KEYS = ("epochs", "batch_size", "learning_rate", "final_learning_rate", "weight_decay", "clip_norm")


class TrainingBatch(NamedTuple):
    """Some rows of a step's batch, as a loss is given them. A few may be padding, which the loop leaves out.

    Attributes:
        inputs: The method's input for each row: features in half precision, or pixels as bytes.
        labels: Each row's class.
        concepts: Whether it has each concept: by its own labels if it has any, and otherwise by its class's list.
        concept_weights: Multiply a concept loss by these, so that it follows `replay.concepts`.
        active_share: The share of `concepts` that is true, in the whole batch.
        replayed: Whether the row is an exemplar.
        keys: A random key for each row, which is the same however the batch is split.
    """

    inputs: Any
    labels: Int[Array, " row"]
    concepts: Bool[Array, "row concept"]
    concept_weights: Float[Array, " row"]
    active_share: Float[Array, ""]
    replayed: Bool[Array, " row"]
    keys: Array


Loss = Callable[[Any, TrainingBatch], tuple[Mapping[str, Float[Array, " row"]], Prediction]]


@dataclasses.dataclass(frozen=True)
class _Objective:
    """A user's loss, as the gradient loop needs it. Its constants are the class-concept matrix."""

    config: Config
    loss: Loss
    frozen: tuple[str, ...] = ()  # These parts get no gradient, which would cost time and count in the clipped norm.

    def totals(self, constants: Array, batch: Batch) -> Scalars:
        return rehearsal.counts_with_active(self.config, constants, batch)

    def losses(self, params: Any, constants: Array, batch: Batch, totals: Scalars) -> Scalars:
        labels = batch.rows["labels"]
        counted = totals["concept_rows"].clip(1)
        rows = TrainingBatch(
            inputs=batch.rows["inputs"],
            labels=labels,
            concepts=concept_targets(constants, labels, batch.rows.get("photo_concepts")),
            concept_weights=rehearsal.concept_rows(self.config, batch) * totals["rows"] / counted,
            active_share=totals["active"] / (counted * max(constants.shape[1], 1)),
            replayed=batch.replayed,
            keys=jax.random.wrap_key_data(batch.seeds),
        )
        if self.frozen:
            params = params | {name: jax.lax.stop_gradient(params[name]) for name in self.frozen}
        with written_out(False):  # The loss may use forward mode.
            terms, prediction = self.loss(params, rows)
        if wrong := [name for name, values in terms.items() if jnp.shape(values) != labels.shape]:
            raise ConfigError(f"A loss term needs one value for each row, unlike {listing(wrong)}. Take no mean.")
        means = {name: masked_mean(values, batch.mask, totals["rows"]) for name, values in terms.items()}
        loss = jnp.asarray(sum(means.values()))
        if self.config.replay.strategy.startswith("derpp"):
            means["distillation_loss"] = derpp.distillation_loss(prediction, batch, totals["replayed"])
            loss += self.config.replay.distill_weight * means["distillation_loss"]
        is_right = prediction.class_logits.argmax(axis=1) == labels
        return means | {"loss": loss, "accuracy": masked_mean(is_right, batch.mask, totals["rows"])}


def _require_settings(config: Config, keys: list[str]) -> None:
    """Raises for those of `keys` that neither the config nor the method's defaults have set."""
    if missing := [key for key in keys if key not in flatten(config)]:
        raise ConfigError(f"{config.method} has no value for {listing(missing, len(missing))}. Set its 'defaults'.")


def _check_rates(params: Any, rates: Mapping[str, float]) -> None:
    for name, rate in rates.items():
        if not isinstance(params, dict) or name not in params:
            raise ConfigError(f"There is a learning rate for {name!r}, but the parameters are no dict with that key.")
        if not 0 <= rate < math.inf:
            raise ConfigError(f"The learning rate for {name!r} must be finite and at least 0, not {rate}.")


def _optimizer(config: TrainConfig, rates: Mapping[str, float], steps: int) -> optax.GradientTransformation:
    """Builds the usual optimiser at a rate of 1, and multiplies each part's update by that part's own rate."""
    final = config.final_learning_rate / config.learning_rate if config.learning_rate else 0.0
    usual = make_optimizer(dataclasses.replace(config, learning_rate=1.0, final_learning_rate=final), steps)

    def scaled(updates: Any, _: Any) -> Any:
        return {name: optax.tree.scale(rates.get(name, config.learning_rate), it) for name, it in updates.items()}

    return optax.chain(usual, optax.stateless(scaled))


def train_with_replay(
    params: Any,
    loss: Loss,
    experience: Experience,
    config: Config,
    buffer: Any = None,
    predictor: Callable[[Any], Predictor] | None = None,
    learning_rates: Mapping[str, float] | None = None,
) -> Any:
    """Runs the gradient loop on an experience, and returns the trained parameters.

    It follows the config's `train` and `replay` sections, spreads each batch over all devices, logs every term, and
    resumes from its own checkpoints. A method may call it several times in one experience.

    Args:
        params: What trains: any tree of arrays.
        loss: A pure JAX function of the parameters and a `TrainingBatch`. It returns a dict of terms, each with one
            value for each row, and the `Prediction`, which DER++ distils. The sum of the terms' means is minimised.
        experience: The one that `learn` was given.
        config: The one that the method was built with.
        buffer: The exemplars from `refill_buffer`, or None.
        predictor: Builds a predictor from parameters. Only `train.keep=best` needs it.
        learning_rates: Rates for some keys of `params`, which must then be a dict, in place of `train.learning_rate`.
            They decay in proportion to it. A rate of 0 freezes its part.

    Example:
        A linear probe on CLS, which can use any replay strategy:

        >>> import numpy as np
        >>> import mucil_jax
        >>> from mucil_jax import Prediction, State, class_loss, refill_buffer, train_with_replay
        >>> class Probe:
        ...     input = "pooled"
        ...     defaults = mucil_jax.MucilBase.defaults
        ...
        ...     def __init__(self, config):
        ...         self.config = config
        ...
        ...     def predictor(self, model, known):
        ...         return lambda pooled: Prediction(pooled[:, 0] @ model)
        ...
        ...     def learn(self, state, experience):
        ...         def loss(weights, batch):
        ...             prediction = self.predictor(weights, None)(batch.inputs)
        ...             return {"class_loss": class_loss(prediction.class_logits, batch.labels)}, prediction
        ...
        ...         state = state or State(np.zeros((experience.train.features.pooled().shape[2], 0), np.float32))
        ...         grown = np.pad(state.model, [(0, 0), (0, len(experience.known.classes) - state.model.shape[1])])
        ...         weights = train_with_replay(grown, loss, experience, self.config, state.memory)
        ...         predict = self.predictor(weights, None)
        ...         return State(weights, *refill_buffer(state.memory, experience, self.config, predict))
        >>> mucil_jax.register_method("probe", Probe)
    """
    needed = [*(f"train.{key}" for key in _LOOP_KEYS), "replay.strategy"]
    is_distilled = str(config.replay.strategy).startswith("derpp")
    _require_settings(config, [*needed, "replay.distill_weight"] if is_distilled else needed)
    if config.train.keep == "best" and predictor is None:
        raise ConfigError(
            f"{config.method} gives 'train_with_replay' no predictor, so it has no ", Setting("train.keep", "best"), "."
        )
    rates = learning_rates or {}
    _check_rates(params, rates)
    objective = _Objective(config, loss, frozen=tuple(name for name, rate in rates.items() if not rate))
    task = rehearsal.task(config, experience, objective, experience.known.matrix, buffer, predictor)
    if rates:
        task = dataclasses.replace(task, optimizer=functools.partial(_optimizer, config.train, rates))
    return fit(params, task, config.train, experience.monitor)


def refill_buffer(buffer: Any, experience: Experience, config: Config, predict: Predictor) -> tuple[Any, int]:
    """Adds an experience's most typical images to the replay buffer, within `replay.size`.

    Args:
        buffer: The buffer so far, or None.
        experience: The one that has just been learned.
        config: The one that the method was built with.
        predict: The model that has learned it. DER++ stores its outputs.

    Returns:
        The new buffer and its number of exemplars, which are a `State`'s `memory` and `exemplars`. The buffer is None
        if it is empty, and otherwise a dict of device arrays with `inputs` and `labels`.

    Example:
        >>> from mucil_jax import State, refill_buffer
        >>> def finish(self, params, state, experience):
        ...     predict = self.predictor(params, experience.known)
        ...     return State(params, *refill_buffer(state and state.memory, experience, self.config, predict))
    """
    _require_settings(config, ["replay.strategy"])
    buffer = rehearsal.next_buffer(config, experience, buffer, predict)
    return buffer, buffers.count(buffer)
