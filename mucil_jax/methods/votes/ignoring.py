"""Rules that tell the regions which may not vote, such as a ruler or a date stamp.

A rule stays as it is through every lesson, and holds no pixels. Only a purge makes it again: see `remaking.py`.

A rule is a few averaged vectors: a ridge regression to "inside a box", or the cosine with a motif's centre. Its traces
are the directions in which the shortcut moves the other tokens. They come from encoding the boxed photos again with the
boxes painted over, and from the learned photos that have it against those that do not.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float

from mucil_jax.encoders.details import plain
from mucil_jax.methods.grounded.bridge import ridge
from mucil_jax.methods.grounded.sketches import directions
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.nn.squashing import sigmoid
from mucil_jax.nn.vectors import unit_length

_PENALTY = 0.3
_INSIDE = 0.3
_SLACK = 0.1
_REACHES = (0.3, 0.8)  # The least and the most cosine that a motif's rule may ask for.
_TRACES = 0.02  # How many directions are removed for some boxes, as a share of all.
_STEEPNESS = 4.0  # Of the logistic loss with which a rule is fitted to given regions.
_SMALL_PENALTY = 1e-4
_STEPS = 60


class Boxed(NamedTuple):
    """A photo in which a person has drawn boxes around what is to be ignored.

    Attributes:
        tokens: Its detailed tokens.
        blanked: Those of the same photo with the boxes painted over.
        inside: How much of each patch lies in a box.
        identities: Hashes by which the photo is known again.
    """

    tokens: Float[np.ndarray, "token width+details"]
    blanked: Float[np.ndarray, "token width+details"]
    inside: Float[np.ndarray, " patch"]
    identities: Sequence[str] = ()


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
    """Makes the rule that tells the patches in some boxes from the others."""
    tokens = np.concatenate([plain(it.tokens)[1:] for it in photos], dtype=np.float32)
    inside = np.concatenate([it.inside / max(it.inside.max(), 1e-6) for it in photos], dtype=np.float32)
    patches = directions(tokens, mean)
    traces = np.vstack([unit_length(inside @ patches), _directions_of(changes_in(photos))])
    return _with_usual_trace(Rules(mean[None], ridge(patches, inside, _PENALTY)[None] / _INSIDE, traces), learned)


def changes_in(photos: Sequence[Boxed]) -> Float[np.ndarray, "trace width"]:
    """Returns the main ways in which painting over the boxes moves the other tokens, each as long as it is strong.

    Every token carries some of the whole photo, so this is how the others give away what is in the boxes.
    """
    moves = [(plain(it.tokens).astype(np.float32) - plain(it.blanked))[1:] * (it.inside == 0)[:, None] for it in photos]
    return _strongest(np.concatenate(moves))


def _strongest(moves: Float[np.ndarray, "row width"]) -> Float[np.ndarray, "trace width"]:
    squares, axes = np.linalg.eigh(moves.T.astype(np.float64) @ moves)
    return (axes * np.maximum(squares, 0) ** 0.5).T[::-1][: round(_TRACES * len(axes))].astype(np.float32)


def _directions_of(changes: Float[np.ndarray, "trace width"]) -> Float[np.ndarray, "trace width"]:
    return unit_length(changes[np.linalg.norm(changes, axis=1) > 1e-3])


def rule_for_regions(
    tokens: Float[np.ndarray, "region width"],
    is_ignored: Bool[np.ndarray, " region"],
    changes: Sequence[Float[np.ndarray, "trace width"]],
    mean: np.ndarray,
    learned: Scene,
) -> Rules:
    """Makes the rule that tells some regions from the others. `changes` are those of each boxed photo, if any."""
    regions = directions(tokens, mean)
    signs = np.where(is_ignored, 1, -1)
    weights = np.where(is_ignored, 1 / is_ignored.sum(), 1 / max((~is_ignored).sum(), 1)) ** 0.5
    weights /= weights.sum()

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        margins = _STEEPNESS * signs * (regions @ vector.astype(np.float32) - 1)
        slopes = (-_STEEPNESS * signs * weights * sigmoid(-margins)).astype(np.float32)
        total = weights @ np.logaddexp(0, -margins) + _SMALL_PENALTY * vector @ vector / 2
        return total, slopes @ regions + _SMALL_PENALTY * vector

    start = np.zeros(len(mean))
    vector = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
    moves = _directions_of(_strongest(np.vstack([np.zeros((1, len(mean)), np.float32), *changes])))
    traces = np.vstack([unit_length(regions[is_ignored].sum(axis=0)), moves])
    return _with_usual_trace(Rules(mean[None], vector[None].astype(np.float32), traces), learned)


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
