"""Softmax attention that keeps no weights for the backward pass, and takes some heads at a time.

The weights of those heads are computed again when the gradient needs them, as in FlashAttention (Dao et al., 2022). On
a CPU they stay in the cache. That is with the written-out gradient, and `gradients.py` says when it is used.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mucil_jax.nn.block import Heads
from mucil_jax.nn.gradients import with_gradient
from mucil_jax.nn.products import product, transposed_product
from mucil_jax.runtime.cluster import cores

_WEIGHTS_FOR_A_CORE = 2**19
# A micro-batch is sized by what the backward pass keeps, so the weights must not grow with it.
_WEIGHTS_FOR_AN_ACCELERATOR = 2**26


class Part(NamedTuple):
    """What some queries get from one group of keys.

    Attributes:
        attended: The weighted mean of the group's values.
        log_total: The logarithm of the sum of its weights before they are normalised, by which parts are merged.
    """

    attended: Heads
    log_total: Float[Array, "*batch head query 1"]


def attend(queries: Heads, keys: Heads, values: Heads, bias: Float[Array, " key"] | None = None) -> Part:
    """Computes softmax(q k^T / sqrt(d) + bias) v. Leading axes broadcast, and `bias` gets no gradient."""
    leading = jnp.broadcast_shapes(queries.shape[:-2], keys.shape[:-2])
    scaled = queries * queries.shape[-1] ** -0.5
    operands = (jnp.broadcast_to(it, leading + it.shape[-2:]) for it in (scaled, keys, values))
    return _attend(*operands, jax.lax.stop_gradient(bias))


def _logits(queries: Heads, keys: Heads, bias: Array | None) -> Array:
    logits = product(queries, keys.mT)
    return logits if bias is None else logits + bias


def _forward(bias: Array | None, queries: Heads, keys: Heads, values: Heads) -> Part:
    logits = _logits(queries, keys, bias)
    peak = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))  # It cancels in both results.
    weights = jnp.exp(logits - peak).astype(values.dtype)
    total = weights.sum(axis=-1, keepdims=True, dtype=jnp.float32)
    return Part(product(weights, values) / total, peak + jnp.log(total))


def _backward(
    bias: Array | None, queries: Heads, keys: Heads, values: Heads, log_total: Array, gradient: Heads, mean: Array
) -> tuple[Heads, Heads, Heads]:
    weights = jnp.exp(_logits(queries, keys, bias) - log_total).astype(values.dtype)
    of_logits = (weights * (product(gradient, values.mT) - mean)).astype(keys.dtype)
    of_keys = transposed_product(queries, of_logits)[0].mT
    of_values = transposed_product(gradient, weights)[0].mT
    return product(of_logits, keys), of_keys, of_values


def _in_blocks(function: Callable[..., Any], queries: Heads, keys: Heads, *others: Array) -> Any:
    """Calls a function on as many heads at a time as fit a CPU's cache, or a small part of an accelerator's memory."""
    leading = queries.shape[:-2]
    heads = math.prod(leading)
    weights = _WEIGHTS_FOR_A_CORE * cores() if jax.default_backend() == "cpu" else _WEIGHTS_FOR_AN_ACCELERATOR
    most = weights // max(queries.shape[-2] * keys.shape[-2], 1)
    if heads <= most:
        return function(queries, keys, *others)
    size = next(it for it in range(max(most, 1), 0, -1) if heads % it == 0)
    blocks = [it.reshape(heads // size, size, *it.shape[-2:]) for it in (queries, keys, *others)]
    results = jax.lax.map(lambda block: function(*block), blocks)
    return jax.tree.map(lambda it: it.reshape(*leading, *it.shape[-2:]), results)


def _attend_and_keep(queries: Heads, keys: Heads, values: Heads, bias: Array | None) -> tuple[Part, Any]:
    part = _in_blocks(functools.partial(_forward, bias), queries, keys, values)
    return part, (queries, keys, values, bias, part)


def _gradients(kept: Any, gradient: Part) -> tuple[Any, ...]:
    queries, keys, values, bias, part = kept
    mean = (gradient.attended * part.attended).sum(axis=-1, keepdims=True) - gradient.log_total
    arrays = queries, keys, values, part.log_total, gradient.attended.astype(values.dtype), mean
    return *(it.astype(values.dtype) for it in _in_blocks(functools.partial(_backward, bias), *arrays)), None


_attend = with_gradient(_attend_and_keep, _gradients)
