"""Making the rules for what is ignored again, so that they hold nothing of photos that have been dropped.

An old rule only says which of the remaining regions are ignored. The new one is fitted to those regions.

That is a logistic regression, on learned and boxed photos. So a model keeps each boxed photo's regions, and the
directions in which its boxes moved them.
"""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.grounded.sketches import CLUSTERS, mean_token
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes import ignoring, solving
from mucil_jax.methods.votes.ignoring import Boxed, Rules
from mucil_jax.methods.votes.regions import Scene, sketch_in, summarise

Note = dict[str, Any]

_WEAKER = 0.8  # Of the regions that a rule ignored. A new one that keeps fewer is weaker.


class Remade(NamedTuple):
    """A state whose rules are new, and wait for the next fit.

    Attributes:
        state: That state.
        lost: The notes of the rules that are gone, since no remaining photo shows what they ignored.
        weakened: Those of the rules that ignore fewer regions than before, or have none of their boxed photos left.
    """

    state: State
    lost: Sequence[Note]
    weakened: Sequence[Note]


def with_boxed(state: State, photos: Sequence[Boxed]) -> State:
    """Keeps what is needed of the newest rule's boxed photos: their hashes, their regions, and their `changes`."""
    rows = [np.vstack([Scene.of(summarise(it.tokens[None])).tokens[0], ignoring.changes_in([it])]) for it in photos]
    *notes, newest = state.info["ignored"]
    notes.append(newest | {"boxed": [list(it.identities) for it in photos]})
    return _with(state, notes, [*state.memory.get("boxed", ()), *rows])


def boxed_identities(state: State) -> set[str]:
    """Returns the hashes of the boxed photos that any method's state keeps."""
    return {key for note in state.info.get("ignored", ()) for own in note.get("boxed", ()) for key in own}


def without_boxed(state: State, identities: Collection[str]) -> State:
    """Drops what is kept of some boxed photos. The rules hold their traces until they are `remade`."""
    notes = []
    stays = []
    for note in state.info["ignored"]:
        own = [not any(key in identities for key in it) for it in note.get("boxed", ())]
        notes.append(note | {"boxed": list(itertools.compress(note.get("boxed", ()), own))})
        stays += own
    return _with(state, notes, list(itertools.compress(state.memory.get("boxed", ()), stays)))


def remade(state: State, leaving: Collection[str]) -> Remade:
    """Makes every rule again from the boxed photos and the sample, without the photos whose digests are `leaving`."""
    sample = solving.sample_in(state)
    assert sample is not None
    sketches = sample.sketches[~np.isin(sample.keys, list(map(key_of, leaving)))]
    old = Rules(**state.model["rules"])
    width = old.means.shape[1]
    mean = mean_token(sketch_in(sketches)) if len(sketches) else np.zeros(width, np.float32)
    scene = Scene.of(sketches)
    kept = iter(state.memory.get("boxed", ()))
    rules = Rules.none(width)
    notes, boxed, lost, weakened = [], [], [], []
    for at, note in enumerate(state.info["ignored"]):
        own = [it.astype(np.float32) for it in itertools.islice(kept, len(note.get("boxed", ())))]
        tokens = np.vstack([scene.tokens[scene.areas > 0], *(it[:CLUSTERS] for it in own)])
        tokens = tokens[tokens.any(axis=1)]
        was_ignored = old._replace(means=old.means[[at]], vectors=old.vectors[[at]]).match(tokens[None])[0]
        if not was_ignored.any():
            lost.append(note)
            continue
        rule = ignoring.rule_for_regions(tokens, was_ignored, [it[CLUSTERS:] for it in own], mean, scene)
        if rule.match(tokens[None, was_ignored]).mean() < _WEAKER or (note["photos"] and not own):
            weakened.append(note)
        rules = rules.joined(rule)
        notes.append(note)
        boxed += own
    state = dataclasses.replace(state, model={**state.model, "rules": rules._asdict()})
    return Remade(_with(state, notes, boxed), lost, weakened)


def _with(state: State, notes: Sequence[Note], boxed: Sequence[np.ndarray]) -> State:
    memory = {**state.memory, "boxed": np.array(boxed, np.float16)}
    return dataclasses.replace(state, memory=memory, info={**state.info, "ignored": list(notes)})
