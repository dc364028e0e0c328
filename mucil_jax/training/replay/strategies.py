"""What A-GEM and DER++ add to plain experience replay."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mucil_jax.config.schema import ReplayConfig
from mucil_jax.nn.losses import distillation_loss
from mucil_jax.nn.outputs import Prediction
from mucil_jax.training.replay.buffer import Buffer

PyTree = Any


def _dot(a: PyTree, b: PyTree) -> Array:
    return jnp.asarray(sum(jax.tree.leaves(jax.tree.map(lambda x, y: (x * y).sum(), a, b))))


def project(gradient: PyTree, reference: PyTree) -> PyTree:
    """A-GEM (Chaudhry et al., 2019): g - (g.r / r.r) r where g.r < 0, and g otherwise."""
    overlap = _dot(gradient, reference)
    amount = jnp.where(overlap < 0, overlap / jnp.maximum(_dot(reference, reference), 1e-30), 0)
    return jax.tree.map(lambda g, r: g - amount * r, gradient, reference)


def stored_outputs(config: ReplayConfig, inputs: Any, predict: Callable[[Any], Prediction]) -> Buffer:
    """What DER++ keeps with exemplars: today's outputs for them, and how many outputs there are today."""
    if config.strategy not in ("derpp", "derpp_frozen"):
        return {}
    prediction = predict(inputs)
    outputs = {"class_logits": prediction.class_logits}
    if config.strategy == "derpp_frozen" and config.concepts and prediction.concept_scores is not None:
        outputs["concept_scores"] = prediction.concept_scores
    known = {name: np.full(len(values), values.shape[1], np.int32) for name, values in outputs.items()}
    return jax.tree.map(jnp.asarray, {"outputs": outputs, "known": known})


def distillation(prediction: Prediction, rows: Buffer) -> Float[Array, " batch"]:
    """Each row's squared error against the outputs stored with it. A row without any gets zero."""
    errors = jnp.zeros(len(rows["labels"]))
    for name, targets in rows.get("outputs", {}).items():
        errors += distillation_loss(prediction._asdict()[name], targets, rows["known"][name])
    return errors
