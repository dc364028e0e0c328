"""Flax's `Dense` and `LayerNorm`, with the same parameters and results, and gradients that are quicker on a CPU.

XLA is slow at summing over rows, as the gradients of a bias and a scale do. Here those sums are matrix products.
`gradients.py` says when these gradients are used.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mucil_jax.config.schema import Precision
from mucil_jax.nn.gradients import with_gradient
from mucil_jax.nn.products import product, transposed_product

Rows = Float[Array, "*row width"]
Vector = Float[Array, " width"]

WEIGHT_INIT = nn.initializers.normal(0.02)


class Dense(nn.Module):
    """A linear layer. `precision` is that of the product's operands, and of the result."""

    features: int
    precision: Precision = "float32"
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Rows) -> Rows:
        kernel = self.param("kernel", WEIGHT_INIT, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32) if self.use_bias else None
        wide = jax.tree.map(lambda it: jnp.asarray(it, jnp.float32), (x, kernel, bias))
        return _affine(self.precision, *wide)


class LayerNorm(nn.Module):
    """A LayerNorm with a two-pass variance. One pass loses digits on pretrained models' outlier channels."""

    eps: float

    @nn.compact
    def __call__(self, x: Rows) -> Rows:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return _normalised(self.eps, *(jnp.asarray(it, jnp.float32) for it in (x, scale, bias)))


def _sum_of_rows(x: Rows) -> Vector:
    rows = x.reshape(-1, x.shape[-1])
    return product(jnp.ones((2, len(rows)), x.dtype), rows)[0]  # With one row of ones, XLA would make it a sum again.


def _affine_and_kept(precision: Precision, x: Rows, kernel: Array, bias: Vector | None) -> tuple[Rows, Any]:
    x = x.astype(precision)
    kernel = kernel.astype(precision)
    y = product(x, kernel)
    return (y if bias is None else y + bias).astype(precision), (x, kernel, bias)


def _affine_gradients(precision: Precision, kept: Any, gradient: Rows) -> tuple[Rows, Array, Vector | None]:
    x, kernel, bias = kept
    errors = gradient.reshape(-1, gradient.shape[-1])
    of_kernel, of_bias = transposed_product(x.reshape(len(errors), -1), errors)
    return product(gradient, kernel.T), of_kernel, None if bias is None else of_bias


_affine = with_gradient(_affine_and_kept, _affine_gradients, static=(0,))


def _normalised_and_kept(eps: float, x: Rows, scale: Vector, bias: Vector) -> tuple[Rows, Any]:
    mean = x.mean(axis=-1, keepdims=True)
    factor = jax.lax.rsqrt(jnp.square(x - mean).mean(axis=-1, keepdims=True) + eps)
    return (x - mean) * (factor * scale) + bias, (x, mean, factor, scale)


def _normalised_gradients(eps: float, kept: Any, gradient: Rows) -> tuple[Rows, Vector, Vector]:
    x, mean, factor, scale = kept
    unit = (x - mean) * factor
    along = gradient * unit
    shift, stretch = ((it @ scale)[..., None] / len(scale) for it in (gradient, along))
    return factor * (gradient * scale - shift - unit * stretch), _sum_of_rows(along), _sum_of_rows(gradient)


_normalised = with_gradient(_normalised_and_kept, _normalised_gradients, static=(0,))
