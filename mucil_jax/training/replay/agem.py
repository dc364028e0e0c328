"""A-GEM (Chaudhry et al., 2019): exemplars do not join the loss, but a step may not raise the loss on them."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mucil_jax.training.replay.buffer import Buffer, count

PyTree = Any


def draw_reference(buffer: Buffer, key: Array, size: int) -> Int[Array, " size"]:
    """Draws the rows for the exemplars' gradient without replacement, as A-GEM's authors do.

    If `size` exceeds the buffer, all rows come equally often, to within one.

    MuCIL's code draws with replacement. Noise in a loss averages out over steps, but noise in the direction of a
    projection does not, so that forgets more. benchmarks/replay_peer.py has the figures.
    """
    return jnp.resize(jax.random.permutation(key, count(buffer)), (size,))


def project(gradient: PyTree, reference: PyTree) -> PyTree:
    """Removes the part of the gradient g that opposes the exemplars' gradient r: g - (g.r / r.r) r, if g.r < 0."""
    overlap = _dot(gradient, reference)
    amount = jnp.where(overlap < 0, overlap / jnp.maximum(_dot(reference, reference), 1e-30), 0)
    return jax.tree.map(lambda g, r: g - amount * r, gradient, reference)


def _dot(a: PyTree, b: PyTree) -> Array:
    products = jax.tree.map(lambda x, y: (x * y).sum(), a, b)
    return jnp.asarray(sum(jax.tree.leaves(products)))
