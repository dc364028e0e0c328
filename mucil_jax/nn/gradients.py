"""The choice between gradients that are written out, which are quicker, and those that JAX derives.

A written-out gradient rules out forward mode, as in `jax.jvp` and `jax.hessian`. Users may need that of `Mucil` and of
an encoder, so JAX derives the gradients except while the gradient loop traces a built-in loss.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax

_ARE_WRITTEN_OUT = contextvars.ContextVar("are_written_out", default=False)


@contextlib.contextmanager
def written_out(is_on: bool = True) -> Iterator[None]:
    """Chooses the gradients of what is traced inside. A function that `jit` has traced before keeps its own."""
    token = _ARE_WRITTEN_OUT.set(is_on)
    try:
        yield
    finally:
        _ARE_WRITTEN_OUT.reset(token)


def with_gradient(
    forward: Callable[..., tuple[Any, Any]], backward: Callable[..., tuple[Any, ...]], static: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """Makes a function from the two rules of a `jax.custom_vjp`. `static` are the positions that hold no arrays."""

    def derived(*arguments: Any) -> Any:
        return forward(*arguments)[0]

    written = jax.custom_vjp(derived, nondiff_argnums=static)
    written.defvjp(forward, backward)
    return lambda *arguments: (written if _ARE_WRITTEN_OUT.get() else derived)(*arguments)
