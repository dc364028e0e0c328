"""The part of `region_votes` that finds the class: its sample of photos, its votes and its motifs. It needs no SigLIP.

The votes are fitted afresh on the sample, which is the same in whatever order the photos came.
"""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.methods.protocol import Examples, State
from mucil_jax.methods.votes import fitting, grouping, trials
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import Classifier

_LEAST_OF_A_CLASS = 32


def sample_in(state: State | None) -> Photos | None:
    """Returns the photos that the votes are fitted on, with their summaries; None before the first lesson."""
    return Photos(**state.memory["sample"]) if state and state.memory.get("sample") else None


def with_photos(sample: Photos | None, examples: Examples[Any], most: int) -> Photos:
    """Adds examples to the sample, and keeps each class's first ones, so that there are about `most` in all."""
    for new in Photos.in_parts(examples, REGIONS, concepts=0):
        sample = bounded(new.after(sample), most)
    assert sample is not None
    return sample


def bounded(photos: Photos, most: int) -> Photos:
    """Keeps the first photos of each class."""
    count = max(_LEAST_OF_A_CLASS, most // len(np.unique(photos.labels)))
    return photos.select(photos.first_of_each_class(np.ones(len(photos.keys), bool), count))


def solve(state: State | None, sample: Photos, classes: int) -> State:
    """Returns the state with its votes and motifs fitted to `sample`. What is ignored stays so."""
    scene = Scene.of(sample.sketches)
    width = scene.whole.shape[1]
    if not (state and state.model):
        model = {"rules": Rules.none(width)._asdict()}
        memory = {**(state.memory if state else {}), "members": np.zeros((0, 3), np.int64)}
        info = {**(state.info if state else {}), "ignored": [], "fitted_on": ""}
        state = Motifs([], np.zeros((0, width), np.float32), next_id=1).into(State(model, memory, info=info))
    state = dataclasses.replace(state, memory={**state.memory, "sample": sample._asdict()})
    rules = Rules(**state.model["rules"])
    fitted_on = hashlib.sha256(b"".join(it.tobytes() for it in (sample.keys, sample.labels, rules.vectors))).hexdigest()
    if (fitted_on, classes) == (state.info["fitted_on"], len({it.label for it in Motifs.of(state).all})):
        return state

    training = fitting.Training(scene, sample.labels, classes)
    classifier = fitting.fit(training, rules)
    if share := trials.wholes_share(training, rules):
        classifier = fitting.with_whole(classifier, training, share)
    motifs, members = grouping.group(classifier, sample, Motifs.of(state), state.memory["members"])
    model = {**state.model, **classifier.as_model()}
    return motifs.into(State(model, {**state.memory, "members": members}, info={**state.info, "fitted_on": fitted_on}))


def with_rule(state: State, rule: Rules, note: dict[str, Any]) -> State:
    """Adds a rule for the next fit. `note` says for people what it ignores, and joins the list `info["ignored"]`."""
    rules = Classifier.of(state.model).rules.joined(rule)
    info = {**state.info, "ignored": [*state.info["ignored"], note]}
    return dataclasses.replace(state, model={**state.model, "rules": rules._asdict()}, info=info)
