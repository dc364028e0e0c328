"""The part of `region_votes` that finds the class: its sample of photos, its votes and its motifs. It needs no SigLIP.

The votes are fitted afresh on the sample, which is the same in whatever order the photos came.
"""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from mucil_jax.methods.grounded.memory import Photos, key_of
from mucil_jax.methods.protocol import Examples, State
from mucil_jax.methods.votes import fitting, grouping, presence, trials
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.second_class import usual_votes
from mucil_jax.methods.votes.voting import Classifier

_LEAST_OF_A_CLASS = 32
_ENOUGH_FOR_USUAL_VOTES = 3200


def sample_in(state: State | None) -> Photos | None:
    """Returns the photos that the votes are fitted on, with their summaries; None before the first lesson."""
    return Photos(**state.memory["sample"]) if state and state.memory.get("sample") else None


def marked_in(state: State) -> Photos | None:
    """Returns the photos that a multi-label model is fitted on, with `presence.Marks`; None for any other.

    Its sample, which the motifs come from, then has each of those photos once for each class that it shows.
    """
    return Photos(**state.memory["marked"]) if state.memory.get("marked") else None


def marked_photos(examples: Examples[Any], most: int) -> tuple[Photos, Photos]:
    """Returns the sample and the marked photos of a multi-label model, given all its examples."""
    assert examples.presence is not None
    keys = np.array([key_of(digest) for digest in examples.features.digests], np.int64)
    # Row numbers stand in for the sketches, so that only those of the photos that are kept get read.
    listed = bounded(Photos(keys, examples.labels, np.arange(len(keys)), examples.presence).after(None), most)
    chosen = examples.select(listed.sketches)
    summaries = chosen.features.read(REGIONS)
    marks = presence.region_marks(Scene.of(summaries), listed.marks, chosen.boxes or ())
    rows, labels = np.nonzero(listed.marks > 0)
    sample = Photos(listed.keys[rows], labels.astype(np.int32), summaries[rows], listed.marks[rows, :0])
    return sample, listed._replace(sketches=summaries, marks=marks)


def with_photos(sample: Photos | None, examples: Examples[Any], most: int) -> Photos:
    """Adds examples to the sample, and keeps each class's first ones, so that there are about `most` in all."""
    keys = np.array([key_of(digest) for digest in examples.features.digests], np.int64)
    no_marks = np.zeros((len(keys), 0), np.int8)
    # Row numbers stand in for the sketches, as above.
    listed = bounded(
        Photos(keys, np.asarray(examples.labels, np.int32), np.arange(len(keys)), no_marks).after(None), most
    )
    new = listed._replace(sketches=examples.features.select(listed.sketches).read(REGIONS))
    if sample is None:
        return new
    # Likewise, so that the sample is copied only once.
    old_rows = sample._replace(sketches=np.arange(len(sample.keys)))
    joined = bounded(new._replace(sketches=-1 - np.arange(len(new.keys))).after(old_rows), most)
    is_new = joined.sketches < 0
    sketches = sample.sketches[np.maximum(joined.sketches, 0)]
    sketches[is_new] = new.sketches[-1 - joined.sketches[is_new]]
    return joined._replace(sketches=sketches)


def places_for_a_class(most: int, classes: int) -> int:
    """Returns how many photos of each class a sample of about `most` may have."""
    return max(_LEAST_OF_A_CLASS, most // max(classes, 1))


def bounded(photos: Photos, most: int) -> Photos:
    """Keeps the first photos of each class."""
    count = places_for_a_class(most, len(np.unique(photos.labels)))
    return photos.select(photos.first_of_each_class(np.ones(len(photos.keys), bool), count))


def solve(state: State | None, sample: Photos, classes: int, marked: Photos | None = None) -> State:
    """Returns the state with its votes and motifs fitted to `sample`, or to `marked`. What is ignored stays so."""
    photos = marked or sample
    training = fitting.Training.of(photos, classes)
    width = training.scene.whole.shape[1]
    if not (state and state.model):
        model: dict[str, Any] = {"rules": Rules.none(width)._asdict()}
        memory = {**(state.memory if state else {}), "members": np.zeros((0, 3), np.int64)}
        info = {**(state.info if state else {}), "ignored": [], "fitted_on": ""}
        state = Motifs([], np.zeros((0, width), np.float32), next_id=1).into(State(model, memory, info=info))
    kept = {"sample": sample._asdict()} | ({"marked": marked._asdict()} if marked else {})
    state = dataclasses.replace(state, memory={**state.memory, **kept})
    rules = Rules(**state.model["rules"])
    parts = (photos.keys, photos.labels, photos.marks, rules.vectors)
    fitted_on = hashlib.sha256(b"".join(it.tobytes() for it in parts)).hexdigest()
    if (fitted_on, classes) == (state.info["fitted_on"], len({it.label for it in Motifs.of(state).all})):
        return state

    classifier = fitting.fit(training, rules)
    if share := trials.wholes_share(training, rules):
        classifier = fitting.with_whole(classifier, training, share)
    motifs, members = grouping.group(classifier, sample, Motifs.of(state), state.memory["members"])
    model = {**state.model, **classifier.as_model()}
    if not marked:
        some = sample.select(sample.first_of_each_class(np.ones(len(sample.keys), bool), _judged(sample)))
        model["usual_votes"] = usual_votes(classifier.log_votes(Scene.of(some.sketches)), some.labels)
    return motifs.into(State(model, {**state.memory, "members": members}, info={**state.info, "fitted_on": fitted_on}))


def _judged(sample: Photos) -> int:
    """Returns how many photos of each class are enough to tell its usual votes."""
    is_small = len(sample.keys) <= _ENOUGH_FOR_USUAL_VOTES
    return len(sample.keys) if is_small else places_for_a_class(_ENOUGH_FOR_USUAL_VOTES, len(np.unique(sample.labels)))


def with_rule(state: State, rule: Rules, note: dict[str, Any]) -> State:
    """Adds a rule for the next fit. `note` says for people what it ignores, and joins the list `info["ignored"]`."""
    rules = Classifier.of(state.model).rules.joined(rule)
    info = {**state.info, "ignored": [*state.info["ignored"], note]}
    return dataclasses.replace(state, model={**state.model, "rules": rules._asdict()}, info=info)
