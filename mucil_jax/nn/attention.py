"""Attention to several groups of keys, merged exactly as if they were one.

Leading axes broadcast. So a group whose queries and keys have no batch axis is computed once for the whole batch.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mucil_jax.nn.block import Heads, similarities
from mucil_jax.nn.blocked_attention import Part, attend

Weights = Float[Array, "*batch head query key"]
Group = tuple[Heads, Heads, Float[Array, " key"] | None]  # Keys, values, and a bias on the logarithm of each weight.

_LINEAR_EPS = 1e-6


def softmax_attention(queries: Heads, groups: Sequence[Group], known: Sequence[Part] = ()) -> tuple[Heads, Weights]:
    """Computes softmax(q k^T / sqrt(d)) v over all the groups, and also returns the weights on the first group.

    `known` is what these queries get from further groups, if that has been computed already.
    """
    parts = [*(attend(queries, *group) for group in groups), *known]
    log_total = functools.reduce(jnp.logaddexp, (it.log_total for it in parts))
    attended = sum(jnp.exp(it.log_total - log_total) * it.attended for it in parts) if parts[1:] else parts[0].attended
    keys, _, bias = groups[0]
    return jnp.asarray(attended), jnp.exp(similarities(queries, keys) + (0 if bias is None else bias) - log_total)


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
