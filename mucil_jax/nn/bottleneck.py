"""The parts of concept bottleneck models on pooled features (Koh et al., 2020)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Layer = dict[str, Any]


def unit_features(pooled: Float[Any, "*image 2 width"]) -> Float[Any, "*image features"]:
    """CLS and the mean patch token, each at unit length, side by side. It takes NumPy and JAX arrays."""
    unit = pooled / ((pooled * pooled).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5
    return unit.reshape(*pooled.shape[:-2], 2 * pooled.shape[-1])


def linear(layer: Layer, x: Any) -> Any:
    return x @ layer["kernel"] + layer["bias"]


def grown(layer: Layer | None, inputs: int, outputs: int, random: np.random.RandomState) -> Layer:
    """A linear layer of that size which keeps what `layer` has learned. Its old outputs ignore its new inputs."""
    kernel, bias = random.normal(0, 0.01, (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32)
    if layer is not None:
        old_inputs, old_outputs = layer["kernel"].shape
        kernel[:, :old_outputs] = 0
        kernel[:old_inputs, :old_outputs], bias[:old_outputs] = layer["kernel"], layer["bias"]
    return {"kernel": kernel, "bias": bias}


def patch_evidence(
    outputs: Callable[[Float[Array, "2 width"]], Float[Array, " output"]], tokens: Float[Array, "image token width"]
) -> Float[Array, "image output patch"]:
    """Each patch's product with a function's gradient there. Its ReLU is Grad-CAM (Selvaraju et al., 2017)."""

    def one(tokens: Array) -> Array:
        mean = tokens[1:].mean(axis=0)
        gradient = jax.jacrev(lambda mean: outputs(jnp.stack([tokens[0], mean])))(mean)
        return gradient @ tokens[1:].T / (len(tokens) - 1)

    return jax.vmap(one)(tokens.astype(jnp.float32))
