"""Rules that tell the regions which may not vote, such as a ruler or a date stamp.

A rule is made once, and then stays as it is through every lesson. It holds no pixels and names no photo.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.details import plain
from mucil_jax.methods.grounded.bridge import ridge
from mucil_jax.methods.grounded.sketches import directions
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.nn.vectors import unit_length

_PENALTY = 0.3
_INSIDE = 0.3
_SLACK = 0.1
_REACHES = (0.3, 0.8)  # The least and the most cosine that a motif's rule may ask for.
_TRACES = 0.02  # How many directions are removed for some boxes, as a share of all.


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


def rule_for_boxes(photos: Sequence[Boxed], mean: np.ndarray, learned: Scene) -> Rules:
    """Makes the rule that tells the patches in some boxes from the others.

    Every token carries some of the whole photo. Painting over the boxes shows how the other tokens give them away.
    """
    tokens = np.concatenate([plain(it.tokens)[1:] for it in photos], dtype=np.float32)
    blanked = np.concatenate([plain(it.blanked)[1:] for it in photos], dtype=np.float32)
    inside = np.concatenate([it.inside / max(it.inside.max(), 1e-6) for it in photos], dtype=np.float32)
    patches = directions(tokens, mean)
    _, sizes, changes = np.linalg.svd((tokens - blanked) * (inside == 0)[:, None], full_matrices=False)
    changes = changes[sizes > 1e-3][: round(_TRACES * len(mean))]
    traces = np.vstack([unit_length(inside @ patches), changes])
    return _with_usual_trace(Rules(mean[None], ridge(patches, inside, _PENALTY)[None] / _INSIDE, traces), learned)


def rule_for_motif(
    centre: np.ndarray, members: Float[np.ndarray, "member width"], mean: np.ndarray, learned: Scene
) -> Rules:
    """Makes the rule for the regions that are nearly as like a motif's centre as the tokens of its members are."""
    cosines = directions(members, mean) @ centre
    reach = np.clip(np.quantile(np.append(cosines, 1), 0.1) - _SLACK, *_REACHES)
    return _with_usual_trace(Rules(mean[None], centre[None] / reach, centre[None]), learned)


def _with_usual_trace(rule: Rules, learned: Scene) -> Rules:
    """Adds the direction in which the rest of a learned photo differs, on average, if the rule matches a part of it."""
    is_ignored = rule.match(learned.tokens)
    has_it = is_ignored.any(axis=1)
    if has_it.all() or not has_it.any():
        return rule
    weights = learned.areas * ~is_ignored
    rests = (weights[:, None] @ learned.tokens)[:, 0] / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    trace = unit_length(rests[has_it].mean(axis=0) - rests[~has_it].mean(axis=0))
    return rule._replace(traces=np.vstack([rule.traces, trace]))
