"""The kinds of features that can be made from an image's tokens, cached, and read back."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.details import DETAILS

Tokens = Float[np.ndarray, "image token width"]


@dataclasses.dataclass(frozen=True)
class Kind:
    """One way to describe an image, as a half-precision array of a fixed shape.

    Attributes:
        name: Names its files in the cache, so another computation needs another name.
        compute: Makes it from half-precision tokens. An image's result must not depend on the other images.
        is_detailed: Whether the tokens that it takes are detailed ones: see `details.py`.
    """

    name: str
    compute: Callable[[Tokens], Float[np.ndarray, "image *shape"]]
    is_detailed: bool = False

    def shape(self, token_shape: tuple[int, int]) -> tuple[int, ...]:
        """Returns the shape for one image that has (tokens, width) of `token_shape`."""
        count, width = token_shape
        return self.compute(np.ones((1, count, width + DETAILS * self.is_detailed), np.float16)).shape[1:]


def pool(tokens: Tokens) -> Float[np.ndarray, "image 2 width"]:
    """Returns each image's first token, which stands for the whole image (CLS), and its mean patch token."""
    return np.stack([tokens[:, 0], tokens[:, 1:].mean(axis=1, dtype=np.float32)], axis=1).astype(np.float16)


TOKENS = Kind("tokens", lambda tokens: tokens)
DETAILED = Kind("detailed", lambda tokens: tokens, is_detailed=True)
# Always cached beside any other kind: duplicates, neighbours and unfamiliar images are found with it.
POOLED = Kind("pooled", pool)
