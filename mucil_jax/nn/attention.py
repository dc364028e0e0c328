"""Attention to several groups of keys, merged exactly as if they were one.

Leading axes broadcast. So a group whose queries and keys have no batch axis is computed once for the whole batch.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mucil_jax.nn.block import Heads, similarities

Weights = Float[Array, "*batch head query key"]
Group = tuple[Heads, Heads, Float[Array, " key"] | None]  # Keys, values, and a bias on the logarithm of each weight.

_LINEAR_EPS = 1e-6


def softmax_attention(queries: Heads, groups: Sequence[Group]) -> tuple[Heads, Weights]:
    """Computes softmax(q k^T / sqrt(d)) v over all the groups, and also returns the weights on the first group."""
    peaks = []
    exponentials = []
    for keys, _, bias in groups:
        logits = similarities(queries, keys)
        logits = logits if bias is None else logits + bias
        # A shift cancels in the quotient below, so it needs no gradient.
        peaks.append(jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        exponentials.append(jnp.exp(logits - peaks[-1]))
    highest = functools.reduce(jnp.maximum, peaks)
    shares = [jnp.exp(peak - highest) for peak in peaks]
    total = sum(share * e.sum(axis=-1, keepdims=True) for share, e in zip(shares, exponentials, strict=True))
    sums = [e.astype(values.dtype) @ values for e, (_, values, _) in zip(exponentials, groups, strict=True)]
    attended = sum(share / total * part for share, part in zip(shares, sums, strict=True))
    return jnp.asarray(attended), shares[0] / total * exponentials[0]


def linear_attention(queries: Heads, groups: Sequence[Group]) -> tuple[Heads, Weights]:
    """Computes linear attention over all the groups, and also returns the weights on the first group.

    A weight is in proportion to phi(q) . phi(k), where phi = elu + 1 (Katharopoulos et al., 2020).
    """
    # The sums over keys are too long for bfloat16.
    queries, groups = jax.tree.map(lambda x: x.astype(jnp.float32), (queries, groups))
    queries = jax.nn.elu(queries) + 1
    mapped = [((jax.nn.elu(k) + 1) * (1 if bias is None else jnp.exp(bias)[:, None]), v) for k, v, bias in groups]
    summary = sum(jnp.einsum("...kd,...ke->...de", keys, values) for keys, values in mapped)
    key_sum = sum(keys.sum(axis=-2, keepdims=True) for keys, _ in mapped)
    total = (queries * key_sum).sum(axis=-1, keepdims=True) + _LINEAR_EPS
    first_keys, _ = mapped[0]
    return queries @ summary / total, jnp.einsum("...qd,...kd->...qk", queries, first_keys) / total
