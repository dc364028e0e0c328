"""The methods that `method` can choose."""

from mucil_jax.methods.mucil import MucilMethod
from mucil_jax.methods.protocol import Method
from mucil_jax.registry import Registry

METHODS: Registry[type[Method]] = Registry("method", {"mucil": MucilMethod})


def register_method(name: str, method: type[Method]) -> None:
    """Makes `method=name` build `method` with the run's config."""
    METHODS.register(name, method)
