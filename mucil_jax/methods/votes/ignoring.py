"""Rules that tell the regions which may not vote, such as a ruler or a date stamp.

A rule is made once, and then stays as it is through every lesson. It holds no pixels and names no photo.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.details import Detailed, plain
from mucil_jax.methods.grounded.bridge import ridge
from mucil_jax.methods.grounded.sketches import directions

_PENALTY = 0.3
_INSIDE = 0.4


class Boxed(NamedTuple):
    """A photo in which a person has drawn boxes around what is to be ignored.

    Attributes:
        tokens: Its detailed tokens.
        blanked: Those of the same photo with the boxes painted over.
        inside: How much of each patch lies in a box.
    """

    tokens: Float[np.ndarray, "token width+details"]
    blanked: Float[np.ndarray, "token width+details"]
    inside: Float[np.ndarray, " patch"]


class Rules(NamedTuple):
    """A region is ignored if, for any rule, its token less `means`, at unit length, times `vectors` is above 1.

    Attributes:
        means: The mean token when each rule was made.
        vectors: Points at what each rule ignores.
        traces: The directions in which the ignored things also move the photo's other tokens.
    """

    means: Float[np.ndarray, "rule width"]
    vectors: Float[np.ndarray, "rule width"]
    traces: Float[np.ndarray, "trace width"]

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(*np.zeros((3, 0, width), np.float32))

    def joined(self, other: Self) -> Self:
        return type(self)(*(np.concatenate(pair, dtype=np.float32) for pair in zip(self, other, strict=True)))

    def match(self, tokens: Float[np.ndarray, "image region width"]) -> Bool[np.ndarray, "image region"]:
        """Tells which regions are ignored."""
        found = np.full_like(tokens[..., 0], 0) > 0
        for mean, vector in zip(self.means, self.vectors, strict=True):
            found = found | ((directions(tokens, mean) * vector).sum(axis=2) > 1)
        return found


def rule_for_boxes(photos: Sequence[Boxed], mean: np.ndarray) -> Rules:
    """Makes the rule that tells the patches in some boxes from the others."""
    tokens: Detailed = np.stack([it.tokens for it in photos])
    patches = directions(plain(tokens)[:, 1:], mean).reshape(-1, len(mean))
    vector = ridge(patches, np.concatenate([it.inside for it in photos]).astype(np.float32), _PENALTY)
    return Rules(mean[None], vector[None] / _INSIDE, np.zeros((0, len(mean)), np.float32))


def rule_for_motif(centre: np.ndarray, reach: float, mean: np.ndarray) -> Rules:
    """Makes the rule for the regions whose cosine with a motif's centre is above `reach`."""
    return Rules(mean[None], centre[None] / reach, np.zeros((0, len(mean)), np.float32))
