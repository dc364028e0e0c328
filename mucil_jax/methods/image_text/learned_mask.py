"""CIM's mask (Luo et al., 2023): a class activation map through a learned activation, and what it is learned by.

Exemplar masking's supplement does not say how CIM was ported from a ResNet. Here it learns one activation for its
Grad-CAM map after each experience, and `options.mask_steps=0` leaves the map plain.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mucil_jax.nn.bottleneck import Layer, linear
from mucil_jax.nn.losses import class_loss

Activation = Float[Any, " coefficient"]  # Six of the numerator, from x^0 up; and four of the denominator, from x^1 up.

IDENTITY = np.eye(10, dtype=np.float32)[1]
LEARNING_RATE = 0.01
EVIDENCE_WEIGHT = 0.2


def rational(activation: Activation, x: Array) -> Array:
    """Applies a Padé activation unit (Molina et al., 2020): P(x) / (1 + |Q(x)|)."""
    return jnp.polyval(activation[5::-1], x) / (1 + jnp.abs(x * jnp.polyval(activation[:5:-1], x)))


def heat(
    activation: Activation,
    weights: Float[Array, "batch 1 width"],
    tokens: Float[Array, "batch patch width"],
    is_real: Bool[Array, "batch patch"],
) -> Float[Array, "batch patch"]:
    """Returns each image's map, with a peak of 1. With the identity for `activation`, it is Grad-CAM."""
    tokens = jnp.where(is_real[..., None], tokens, 0)
    bounded = tokens / (jnp.abs(tokens).max(axis=(1, 2), keepdims=True) + 1e-12)  # So that no power of it explodes.
    unit = weights / (jnp.abs(weights).max(axis=2, keepdims=True) + 1e-30)
    values = jax.nn.relu((unit * rational(activation, bounded)).sum(axis=-1)) * is_real
    return values / (values.max(axis=1, keepdims=True) + 1e-12)


def look_ahead_loss(
    head: Layer,
    compressed: tuple[Float[Array, "batch width"], Int[Array, " batch"]],
    whole: tuple[Float[Array, "batch width"], Int[Array, " batch"]],
    rate: float,
) -> Float[Array, ""]:
    """Rates a compression by the loss on whole samples, after the classifier has taken a step on compressed ones.

    Each of the two is features with their labels. A share of the compressed samples' own loss is added, which holds
    the mask on what the classifier needs.
    """

    def loss_on(examples: tuple[Array, Array]) -> Callable[[Layer], Array]:
        return lambda head: class_loss(linear(head, examples[0]), examples[1]).mean()

    own, gradient = jax.value_and_grad(loss_on(compressed))(head)
    stepped = jax.tree.map(lambda value, slope: value - rate * slope, head, gradient)
    return loss_on(whole)(stepped) + EVIDENCE_WEIGHT * own
