"""Choosing how many rows a device differentiates at once."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mucil_jax.nn.gradients import written_out
from mucil_jax.runtime.cluster import cores
from mucil_jax.training.step import Batch, Objective

PyTree = Any

_CPU_BYTES = 3 * 2**30
_SHARE_OF_ACCELERATOR = 0.7
# XLA asks the system for fresh memory in every step, so a CPU is quickest with few rows at once. But each micro-batch
# reads all the weights and adds a whole gradient to the sum, and must have work for all the cores.
_CPU_BYTES_FOR_A_CORE = 2**26
_CPU_BYTES_FOR_A_PARAMETER = 20


def fitting_micro_batch(objective: Objective, params: PyTree, constants: PyTree, row: PyTree) -> int:
    """Returns the most rows whose activations suit the device. `row` is a batch of one, and nothing is computed.

    It counts all that the backward pass could keep. The compiler keeps less, which leaves room for other arrays.
    """

    @written_out()
    def kept_bytes(count: int) -> int:
        def backward(params: PyTree, constants: PyTree, row: PyTree) -> PyTree:
            rows = jax.tree.map(lambda leaf: jnp.repeat(leaf, count, axis=0), row)
            seeds = jax.random.key_data(jax.random.split(jax.random.key(0), count))
            batch = Batch(rows=rows, mask=jnp.ones(count, bool), replayed=jnp.zeros(count, bool), seeds=seeds)
            totals = objective.totals(constants, batch)
            return jax.vjp(lambda params: objective.losses(params, constants, batch, totals)["loss"], params)[1]

        kept = jax.tree.leaves(jax.eval_shape(backward, params, constants, row))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in kept)

    for_two_rows = kept_bytes(2)
    per_row = max((kept_bytes(4) - for_two_rows) // 2, 1)
    fixed = for_two_rows - 2 * per_row
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if limit:
        return max(int(_SHARE_OF_ACCELERATOR * limit - fixed) // per_row, 1)
    own_cores = cores() / jax.local_device_count()
    quickest = _CPU_BYTES_FOR_A_CORE * own_cores + _CPU_BYTES_FOR_A_PARAMETER * optax.tree.size((params, constants))
    return max(int(min(_CPU_BYTES / jax.local_device_count() - fixed, quickest)) // per_row, 1)
