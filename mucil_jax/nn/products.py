"""Matrix products, written so that XLA really multiplies in bfloat16 on a CPU, which is twice as fast.

It does so only if the result is in float32 and the left operand is not transposed. Otherwise it widens both operands.
JAX's own gradient of a product breaks both rules, so `layers.py` and `blocked_attention.py` write theirs out.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def product(a: Float[Array, "*batch row sum"], b: Float[Array, "*batch sum column"]) -> Array:
    """Computes `a @ b` in float32, whatever the operands' type."""
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def transposed_product(
    a: Float[Array, "*batch sum row"], b: Float[Array, "*batch sum column"]
) -> tuple[Float[Array, "*batch row column"], Float[Array, "*batch column"]]:
    """Computes `a.mT @ b`, and the sum of `b`'s rows, in float32."""
    if jax.default_backend() != "cpu":
        return product(a.mT, b), b.sum(axis=-2, dtype=jnp.float32)
    # A row of ones gives the sum, and keeps XLA from folding the transposition into the product.
    both = product(jnp.pad(a.mT, [(0, 0)] * (a.ndim - 2) + [(0, 1), (0, 0)], constant_values=1), b)
    return both[..., :-1, :], both[..., -1, :]
