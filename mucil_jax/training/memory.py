"""Choosing how many rows a device differentiates at once."""

from typing import Any

import jax
import jax.numpy as jnp

from mucil_jax.training.step import Batch, Objective

PyTree = Any

_CPU_BYTES = 3 * 2**30
_SHARE_OF_ACCELERATOR = 0.7


def fitting_micro_batch(objective: Objective, params: PyTree, constants: PyTree, row: PyTree) -> int:
    """The most rows whose activations fit the device. `row` is a batch of one, and nothing is computed.

    It counts all that the backward pass could keep. The compiler keeps less, which leaves room for the rest.
    """

    def kept_bytes(count: int) -> int:
        def backward(params: PyTree, constants: PyTree, row: PyTree) -> PyTree:
            rows = jax.tree.map(lambda leaf: jnp.repeat(leaf, count, axis=0), row)
            seeds = jax.random.key_data(jax.random.split(jax.random.key(0), count))
            batch = Batch(rows, jnp.ones(count, bool), jnp.zeros(count, bool), seeds)
            totals = objective.totals(constants, batch)
            return jax.vjp(lambda params: objective.losses(params, constants, batch, totals)["loss"], params)[1]

        kept = jax.tree.leaves(jax.eval_shape(backward, params, constants, row))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in kept)

    two, four = kept_bytes(2), kept_bytes(4)
    per_row = max((four - two) // 2, 1)
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    budget = _SHARE_OF_ACCELERATOR * limit if limit else _CPU_BYTES / jax.local_device_count()
    return max(int(budget - (two - 2 * per_row)) // per_row, 1)
