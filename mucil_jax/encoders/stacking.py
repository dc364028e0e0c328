"""A frozen transformer's blocks, stacked so that one loop runs them all.

XLA then compiles one block in place of twelve. The kernels go from the checkpoint straight into the stack, in the
layout that they have there, which saves transposing them.

It is in float32. bfloat16 is quicker on some CPUs, but changes which concepts a lesson chooses and sees.
"""

from typing import Any

import jax
import numpy as np

from mucil_jax.encoders.weights import Params
from mucil_jax.nn.block import Block, BlockSpec, Mask, Tokens
from mucil_jax.runtime import parallel

STACK = "blocks"


def stacked(params: Params, depth: int) -> Params:
    """Returns the parameters as arrays, with those of `block_0`, `block_1` and so on joined under `STACK`."""

    def stack(*leaves: Any) -> np.ndarray:
        if len(leaves[0].shape) == 1:
            return np.stack(leaves)
        kernels = parallel.aligned((depth, *leaves[0].shape[::-1]), np.dtype(np.float32))
        for index, kernel in enumerate(leaves):
            kernels[index] = np.asarray(kernel).T
        return kernels

    rest = dict(params)
    blocks = [rest.pop(f"block_{index}") for index in range(depth)]
    return jax.tree.map(np.asarray, rest) | {STACK: jax.tree.map(stack, *blocks)}


def through(spec: BlockSpec, stack: Params, x: Tokens, mask: Mask = None) -> Tokens:
    """Runs the blocks of a stack in turn."""

    def turn(x: Tokens, params: Params) -> tuple[Any, None]:
        return Block(spec, parent=None).apply({"params": jax.tree.map(lambda it: it.T, params)}, x, mask), None

    return jax.lax.scan(turn, x, stack)[0]
