"""Detailed tokens: each patch's token, followed by how much the encoder attends to the patch, and by its colours.

They are one array, so that they are cached and exported as tokens are.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Shaped

from mucil_jax.concepts.wording import COLOURS
from mucil_jax.encoders.colours import colour_shares

DETAILS = 1 + len(COLOURS)  # How much wider a detailed token is.

Detailed = Float[np.ndarray, "image token width+details"]


def detailed(
    attended: Float[np.ndarray, "image token width+1"], pixels: Shaped[np.ndarray, "image height width 3"]
) -> Detailed:
    """Adds the colours of the encoder's input to tokens that end in their attention, all in half precision."""
    colours = colour_shares(pixels, math.isqrt(attended.shape[1] - 1))
    return np.concatenate([attended, np.pad(colours, [(0, 0), (1, 0), (0, 0)]).astype(np.float16)], axis=2)


def plain(tokens: Detailed) -> Float[np.ndarray, "*image token width"]:
    """Returns the tokens without their details."""
    return tokens[..., :-DETAILS]


class Details(NamedTuple):
    """What detailed tokens say of each patch.

    Attributes:
        attention: Its share of the last block's attention from the whole image's token, averaged over the heads.
        colours: The share of its pixels that have each of `COLOURS`.
    """

    attention: Float[np.ndarray, "image patch"]
    colours: Float[np.ndarray, "image patch colour"]

    @classmethod
    def of(cls, tokens: Detailed) -> Self:
        own = tokens[:, 1:, -DETAILS:].astype(np.float32)
        attention = own[..., 0] + 1e-6
        return cls(attention / attention.sum(axis=1, keepdims=True), own[..., 1:])
