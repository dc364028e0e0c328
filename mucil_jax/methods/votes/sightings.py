"""A concept is seen wherever it names a reason for the answer, even if its own map misses it.

SigLIP itself has looked at the crops of a named motif, so such a name is surer than a map.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.concepts import wording
from mucil_jax.files import names
from mucil_jax.methods.abilities import Sight
from mucil_jax.methods.grounded.detectors import height_of, squashed
from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.methods.grounded.sketches import CLUSTERS, directions
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes.motifs import Motifs, motifs_in
from mucil_jax.methods.votes.naming import least_colours
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import Ballot, Classifier, LogVotes, class_logits, shares_of

LEAST_SHARE = 0.03  # Of a class's votes, for a reason to be listed.

_HEIGHT = 1.25  # Of the map of such a concept, where 1 is just enough to be seen.


def linked(state: State) -> State:
    """Notes in each part which concept its name is. A concept that a person has taught is left to their teaching."""
    memory = Memory.of(state)
    clicked = {part for _, part in memory.clicks}
    columns = {
        names.loose(concept) or concept: column
        for column, concept in enumerate(memory.concepts)
        if not (memory.kept.marks[:, column].any() or wording.named_part(concept, clicked))
    }
    motifs = Motifs.of(state)
    found = [
        columns.get(names.loose(it.name) or it.name) if it.name and it.kind == "part" else None for it in motifs.all
    ]
    noted = [dataclasses.replace(it, concept=column) for it, column in zip(motifs.all, found, strict=True)]
    return motifs._replace(all=noted).into(state)


def names_any(model: Any, columns: Sequence[int]) -> bool:
    """Tells whether any of some concepts is a motif's name."""
    return not {it.concept for it in motifs_in(model)}.isdisjoint(columns)


def named_shares(
    model: Any, scene: Scene, log_votes: LogVotes, columns: Sequence[int]
) -> Float[np.ndarray, "image concept region"]:
    """Returns each region's share of the likeliest class's votes, under the concept that names its reason.

    It names reasons as `reasons` does, in the NumPy that can be exported. Some of the concepts must be names.
    """
    motifs = motifs_in(model)
    wanted = set(columns)
    labels = {it.label for it in motifs if it.concept in wanted}
    rows = [at for at, it in enumerate(motifs) if it.kind == "part" and it.label in labels]
    parts = [motifs[at] for at in rows]
    is_best = _best(log_votes)
    is_own = is_best @ (np.arange(log_votes.shape[2])[:, None] == [it.label for it in parts]).astype(float)

    cosines = directions(scene.tokens, Classifier.of(model).view.mean) @ model["centres"][rows].T
    is_nearest = np.where(is_own > 0, cosines, -2).argmax(axis=2, keepdims=True) == np.arange(len(parts))
    votes = np.where(is_nearest, (is_best @ shares_of(log_votes))[..., :CLUSTERS].swapaxes(1, 2), 0) * is_own
    shares = votes.sum(axis=1)
    weights = votes / np.maximum(shares, 1e-30)[:, None]
    is_clear = (weights * cosines).sum(axis=1) > np.array([it.reach for it in parts])
    has_colour = (weights.swapaxes(1, 2) @ scene.colours - np.array(list(map(least_colours, parts)))).min(axis=2) >= 0
    named = np.where(((shares >= LEAST_SHARE) & is_clear & has_colour)[:, None], votes, 0)
    concepts = np.array([-1 if it.concept is None else it.concept for it in parts])
    return (named @ (concepts[:, None] == np.asarray(columns)).astype(float)).swapaxes(1, 2)


def are_named(
    model: Any, scene: Scene, log_votes: LogVotes, columns: Sequence[int]
) -> Bool[np.ndarray, "image concept"]:
    """Tells which of some concepts name a reason for the likeliest class. Some of them must be names."""
    return named_shares(model, scene, log_votes, columns).sum(axis=2) > 0


def with_named(sight: Sight, model: Any, ballot: Ballot, columns: Sequence[int]) -> Sight:
    """Adds to the sight of some concepts those that name a reason. Where its map missed one, it gets the reason's."""
    if not names_any(model, columns):
        return sight
    shares = named_shares(model, ballot.scene, ballot.log_votes, columns)
    is_named = shares.sum(axis=2) > 0
    of_best = ballot._replace(leanings=_best(ballot.log_votes) @ ballot.leanings)
    heat = of_best.heat(np.pad(shares, [(0, 0), (0, 0), (0, 2)]))
    heat = (_HEIGHT * heat / np.maximum(height_of(heat), 1e-30)[..., None]).astype(np.float32)
    return Sight(heat=np.where((is_named & ~sight.seen)[..., None], heat, sight.heat), seen=sight.seen | is_named)


def raised(
    scores: Float[np.ndarray, "image concept"], model: Any, scene: Scene, log_votes: LogVotes
) -> Float[np.ndarray, "image concept"]:
    """Gives each concept that names a reason at least the score that goes with being seen."""
    columns = range(scores.shape[1])
    if not names_any(model, columns):
        return scores
    is_named = are_named(model, scene, log_votes, columns)
    return np.where(is_named, np.maximum(scores, squashed(np.array([_HEIGHT / 2]))), scores)


def _best(log_votes: LogVotes) -> Float[np.ndarray, "image 1 class"]:
    """Returns 1 for each photo's likeliest class, and 0 for the others."""
    is_best = class_logits(log_votes).argmax(axis=1, keepdims=True) == np.arange(log_votes.shape[2])
    return is_best.astype(np.float64)[:, None]
