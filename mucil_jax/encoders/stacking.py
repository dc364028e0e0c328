"""A frozen transformer's blocks, stacked so that one loop runs them all.

XLA then compiles one block in place of twelve. The kernels go from the checkpoint straight into the stack, in the
layout that they have there, which saves transposing them.
"""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mucil_jax.config.schema import Precision
from mucil_jax.encoders.weights import Params
from mucil_jax.nn.block import Block, BlockSpec, Mask, Tokens
from mucil_jax.runtime import parallel

STACK = "blocks"

_LEAST_WIDTH_FOR_BFLOAT16 = 256  # A narrower block spends little of its time in its products.


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    try:
        return b"avx512_bf16" in Path("/proc/cpuinfo").read_bytes()
    except OSError:
        return False


def quickest_precision(spec: BlockSpec) -> Precision:
    """Returns bfloat16 for wide blocks on a CPU that has instructions for it, and otherwise float32."""
    is_quicker = spec.width >= _LEAST_WIDTH_FOR_BFLOAT16 and _cpu_multiplies_bfloat16()
    return "bfloat16" if is_quicker and jax.default_backend() == "cpu" else "float32"


def stacked(params: Params, depth: int, precision: Precision) -> Params:
    """Returns the parameters as arrays, with those of `block_0`, `block_1` and so on joined under `STACK`."""

    def stack(*leaves: Any) -> np.ndarray:
        if len(leaves[0].shape) == 1:
            return np.stack(leaves)
        kernels = parallel.aligned((depth, *leaves[0].shape[::-1]), jnp.dtype(precision))
        for index, kernel in enumerate(leaves):
            kernels[index] = np.asarray(kernel).T
        # To slice an array of bfloat16, XLA widens all of it at each turn of the loop.
        return kernels.view(np.uint16) if precision == "bfloat16" else kernels

    rest = dict(params)
    blocks = [rest.pop(f"block_{index}") for index in range(depth)]
    return jax.tree.map(np.asarray, rest) | {STACK: jax.tree.map(stack, *blocks)}


def through(spec: BlockSpec, stack: Params, x: Tokens, mask: Mask = None) -> Tokens:
    """Runs the blocks of a stack in turn, in the precision that it was made for."""
    precision: Precision = "bfloat16" if stack["query"]["kernel"].dtype == np.uint16 else "float32"

    def restored(leaf: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(leaf, jnp.dtype(precision)).T if leaf.ndim == 2 else leaf

    def turn(x: Tokens, params: Params) -> tuple[Any, None]:
        return Block(spec, precision, parent=None).apply({"params": jax.tree.map(restored, params)}, x, mask), None

    return jax.lax.scan(turn, x, stack)[0]
