"""DER++ (Buzzega et al., 2020): replay exemplars with their labels, and match the outputs that were stored with them.

    loss = the method's own loss on new images and exemplars + weight * mean over exemplars of (outputs - stored)^2

Exemplars join each batch as in plain experience replay, which gives the first term. `distillation_loss` is the second,
and the weight is `replay.distill_weight`. The paper adds the new images' mean loss to beta times the exemplars', where
this takes one mean over both. So with batches that are half exemplars, beta is 1 and the paper's alpha is twice the
weight. The paper's head has every class's output from the start, and matches them all; a head that grows can match only
those that it had. There are two forms:

- `derpp` stores an exemplar's class logits once, when it enters the buffer.
- `derpp_frozen` matches a frozen copy of the previous experience's model, in its concept scores too.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mucil_jax.config.schema import ReplayConfig
from mucil_jax.nn.outputs import Prediction
from mucil_jax.training.replay.buffer import Buffer
from mucil_jax.training.step import Batch, masked_mean


def stored_outputs(config: ReplayConfig, inputs: Any, predict: Callable[[Any], Prediction]) -> Buffer:
    """Returns the entries to store with new exemplars; none under another strategy.

    They are the model's `outputs`, and how many of each are `known`, because later classes and concepts add more.
    """
    if config.strategy not in ("derpp", "derpp_frozen"):
        return {}
    prediction = predict(inputs)
    outputs = {"class_logits": prediction.class_logits}
    if config.strategy == "derpp_frozen" and config.concepts and prediction.concept_scores is not None:
        outputs["concept_scores"] = prediction.concept_scores
    known = {name: np.full(len(values), values.shape[1], np.int32) for name, values in outputs.items()}
    return jax.tree.map(jnp.asarray, {"outputs": outputs, "known": known})


def refreshed(config: ReplayConfig, buffer: Buffer, predict: Callable[[Any], Prediction]) -> Buffer:
    """Under `derpp_frozen`, replaces every exemplar's stored outputs by those of the model that has just learned.

    A frozen copy of that model would only ever see these exemplars, so its outputs can stand in for it.
    """
    if config.strategy != "derpp_frozen":
        return buffer
    return buffer | stored_outputs(config, np.asarray(buffer["inputs"]), predict)


def distillation_loss(prediction: Prediction, batch: Batch, exemplars: Array) -> Float[Array, ""]:
    """Returns these rows' share of the mean squared error against stored outputs; zero if none are stored.

    Args:
        prediction: The outputs of the model in training, for the rows of `batch`.
        batch: Some rows of a step's batch. Only its exemplars count.
        exemplars: How many exemplars the whole batch has.
    """
    errors = jnp.zeros(len(batch.mask))
    for name, stored in batch.rows.get("outputs", {}).items():
        errors += squared_error(prediction._asdict()[name], stored, batch.rows["known"][name])
    return masked_mean(errors, batch.mask & batch.replayed, exemplars)


def squared_error(
    outputs: Float[Array, "batch output"], stored: Float[Array, "batch old_output"], known: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    """Returns each row's mean squared error over its first `known` outputs: those that existed when it was stored."""
    width = stored.shape[-1]
    errors = jnp.where(jnp.arange(width) < known[:, None], outputs[:, :width] - stored, 0)
    return (errors**2).sum(axis=-1) / jnp.maximum(known, 1)
