"""Attention as one kernel, which never stores the attention matrix: cuDNN's on a GPU, and Pallas's on a TPU.

What a kernel supports depends on the card, the libraries and the shapes. So each is first tried at the shapes in hand,
and used only if its outputs and gradients agree with plain attention's.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

Heads = Float[Array, "batch head token head_width"]
KeyMask = Bool[Array, "batch key"] | None
Kernel = Callable[[Heads, Heads, Heads, KeyMask], Heads]

_FEWEST_KEYS = 64  # Below this there is little to save.
_TPU_BLOCK = 128
_TOLERANCE = 0.05  # Of the norm. Rounding to bfloat16 gives under 0.01.


def _padded(x: Array, multiple: int, axis: int) -> Array:
    return jnp.pad(x, [(0, -size % multiple * (at == axis)) for at, size in enumerate(x.shape)])


def cudnn(queries: Heads, keys: Heads, values: Heads, mask: KeyMask, implementation: Any = "cudnn") -> Heads:
    count, allowed = queries.shape[2], None
    if mask is not None:  # cuDNN differentiates through a mask only for even lengths.
        queries, keys, values = (_padded(x, 2, axis=2) for x in (queries, keys, values))
        shape = len(queries), 1, queries.shape[2], keys.shape[2]
        allowed = jnp.broadcast_to(_padded(mask, 2, axis=1)[:, None, None], shape)
    queries, keys, values = (x.swapaxes(1, 2) for x in (queries, keys, values))
    attended = jax.nn.dot_product_attention(queries, keys, values, mask=allowed, implementation=implementation)
    return attended.swapaxes(1, 2)[:, :, :count]


def pallas(queries: Heads, keys: Heads, values: Heads, mask: KeyMask) -> Heads:
    from jax.experimental.pallas.ops.tpu import flash_attention

    count, mask = queries.shape[2], jnp.ones((len(keys), keys.shape[2]), bool) if mask is None else mask
    queries, keys, values = (_padded(x, _TPU_BLOCK, axis=2) for x in (queries, keys, values))
    # A query attends to the keys of its own segment, so padding and masked keys go into another.
    segments = flash_attention.SegmentIds(
        jnp.ones((len(queries), queries.shape[2]), jnp.int32), _padded(mask, _TPU_BLOCK, axis=1).astype(jnp.int32)
    )
    scale = queries.shape[-1] ** -0.5
    with jax.default_matmul_precision("default"):  # A higher one is only for float32 operands.
        attended = flash_attention.flash_attention(queries, keys, values, segment_ids=segments, sm_scale=scale)
    return attended[:, :, :count]


KERNELS: dict[str, Kernel] = {"gpu": cudnn, "tpu": pallas}


def kernel_for(queries: Array, keys: int, is_masked: bool) -> Kernel | None:
    """The device's kernel for such queries and that many keys, if it has one that works."""
    kernel = KERNELS.get(jax.default_backend())
    if kernel is None or queries.dtype != jnp.bfloat16 or keys < _FEWEST_KEYS:
        return None
    with ThreadPoolExecutor(1) as thread:  # The caller is being traced, and a new thread is not.
        return kernel if thread.submit(_works, kernel, queries.shape[-3:], keys, is_masked).result() else None


@functools.cache
def _works(kernel: Kernel, shape: tuple[int, ...], keys: int, is_masked: bool) -> bool:
    try:
        problem = (
            f"it is off by {error:.2g}" if not (error := _error(kernel, shape, keys, is_masked)) < _TOLERANCE else ""
        )
    except Exception as failure:  # JAX, XLA and the kernels' libraries all have types of their own for "unsupported".
        problem = str(failure).partition("\n")[0][:160] or type(failure).__name__
    if problem:
        log.info("Using plain attention, because this device's fused kernel does not work here: %s", problem)
    return not problem


def _error(kernel: Kernel, shape: tuple[int, ...], keys: int, is_masked: bool) -> float:
    """The largest relative error among the output and the three gradients."""
    (heads, queries, width), random = shape, np.random.RandomState(0)
    lengths = queries, keys, keys, queries
    inputs = [random.randn(1, 2, heads, length, width).astype(jnp.bfloat16) for length in lengths]
    mask = (random.rand(2, keys) < 0.7) | (np.arange(keys) == 0) if is_masked else None

    def errors(_: None, inputs: list[Array]) -> Array:
        def results(attend: Kernel, dtype: Any) -> list[Array]:
            *operands, cotangent = (x[0].astype(dtype) for x in inputs)
            output, pull = jax.vjp(
                lambda q, k, v: attend(q, k, v, None if mask is None else jnp.asarray(mask)), *operands
            )
            return [x.astype(jnp.float32).ravel() for x in (output, *pull(cotangent))]

        plain = functools.partial(cudnn, implementation="xla")
        pairs = zip(results(kernel, jnp.bfloat16), results(plain, jnp.float32), strict=True)
        return jnp.stack([jnp.linalg.norm(ours - true) / jnp.linalg.norm(true) for ours, true in pairs])[None]

    return float(parallel.RowMap(errors, None, 1)(inputs).max())
