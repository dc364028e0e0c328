"""Step 4 of a lesson or an edit: scoring the model on photos that are held out of it.

That gives its score, the scale of its probabilities, the limit beyond which a photo is unfamiliar, and the threshold
for the class that it sets aside.

A large model is scored on a sample of its records: see `learner/samples.py`.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.learner import sample_scores, samples, setting_aside
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.solve import Way, examples_of, lesson_for, statistics_of, way_for
from mucil_jax.methods.abilities import ClosedForm, Seeing, Voting
from mucil_jax.methods.protocol import Examples, predict_all
from mucil_jax.methods.votes.trials import logits_of
from mucil_jax.model import familiarity, holdout, presence, step
from mucil_jax.model.calibration import HeldOutSet, calibration_from, curve_for
from mucil_jax.model.components import Components
from mucil_jax.model.miss_rate import Aside, Curve
from mucil_jax.model.model import Calibration, Model, Tally
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted
from mucil_jax.training.monitor import Monitor

_MANY = 5000  # Images. With more, the votes need not be fitted without each fold in turn.
_ENOUGH_OF_A_CLASS = 10


class _Scored(NamedTuple):
    """A closed form, and the records that it has learned and is scored on: also as its examples, and in groups."""

    model: Model
    records: Records
    learned: Examples[Any]
    images: HeldOutSet


def calibrate(model: Model, draft: Draft, components: Components) -> Model:
    """Returns the model that `solve` made of the draft, with its calibration."""
    way = way_for(draft, components)
    before = draft.old.calibration if draft.old and way is not Way.AFRESH else None

    @functools.cache
    def scored() -> _Scored:
        whole = draft.whole_old() if way is Way.CARRY_OVER else model  # One that is carried over lacks its memory.
        return _to_score(dataclasses.replace(model, state=whole.state, statistics=whole.statistics), draft, components)

    if way is Way.CARRY_OVER:
        calibration = _carried_over(model, draft)
    elif isinstance(components.method, Voting) and not (draft.records and draft.is_all_recorded):
        calibration = _on_sample(model, draft, components, before)
    elif not draft.records:
        calibration = _without_records(model)
    elif isinstance(components.method, ClosedForm):
        calibration = _exactly(scored(), draft, components, before)
    else:
        calibration = _by_trial(model, draft, components, way, before)
    aside = setting_aside.of_draft(draft, keeps_curve=way is Way.CARRY_OVER and not draft.confirms_guesses)
    if aside and aside.curve is None and draft.is_all_recorded:
        aside = dataclasses.replace(aside, curve=_curve(scored(), calibration, components, aside))
    return dataclasses.replace(model, calibration=dataclasses.replace(calibration, aside=aside))


def _to_score(model: Model, draft: Draft, components: Components) -> _Scored:
    """Returns the model itself; or if it has learned photos beside its sample, a smaller one that has not.

    The others may be near-duplicates of those in the sample, and would flatter the score.
    """
    sample = samples.to_score(draft.records, components)
    learned = examples_of(sample.records, dataclasses.replace(draft, images={}), components, model.catalog)
    method = components.method
    if sample.is_partial and not isinstance(method, Voting):
        state = method.restarted(model.state, ()) if isinstance(method, Seeing) else None
        lesson = step.Lesson(catalog=model.catalog, train=learned, is_afresh=True, state=state)
        model = step.learn(model, lesson, components, Monitor("Trial, for a score"))
    return _Scored(model, sample.records, learned, held_out_set(model, draft, sample))


def _carried_over(model: Model, draft: Draft) -> Calibration:
    """Keeps the calibration of a model whose answers have not changed."""
    if not draft.has_new_groups:
        return model.calibration
    tally = Tally("the images have other groups than when it was last scored")
    return dataclasses.replace(model.calibration, tally=tally)


def _without_records(model: Model) -> Calibration:
    """Keeps the scale and the limit of a model that has nothing to be scored on."""
    found = model.calibration.familiarity
    if found and model.statistics:
        found = familiarity.fit(model.statistics, found.limit)
    tally = Tally("the model has changed, and has no records to score again")
    return dataclasses.replace(model.calibration, tally=tally, familiarity=found)


def _on_sample(model: Model, draft: Draft, components: Components, before: Calibration | None) -> Calibration:
    """Scores a voting model that lacks some records on the photos that its votes are fitted on."""
    assert isinstance(components.method, ClosedForm)
    log.info("Scoring each image as if it had been held out.")
    learned, groups = sample_scores.sample_of(model.state, draft.records)
    is_adapted_on = model.adaptation.has_trained_on(learned.features.digests) if model.adaptation else None
    images = HeldOutSet.of(learned.features.pooled(), learned.labels, groups, None, is_adapted_on=is_adapted_on)
    logits = components.method.held_out_logits(model.state, model.known, learned, images.groups)
    rows = np.flatnonzero(images.can_be_scored)
    basis = "the images that the votes are fitted on, each held out in turn with its near-duplicates and its group"
    calibration = calibration_from(
        images, rows, logits[rows], catalog=model.catalog, basis=basis, before=None, by_class=True
    )
    if draft.records:
        recorded = held_out_set(model, draft, samples.to_score(draft.records, components))
        found = recorded.familiarity(before.familiarity if before else None)
    else:
        found = _without_records(model).familiarity
    return dataclasses.replace(calibration, familiarity=found, is_trusted=found is not None)


def _exactly(scored: _Scored, draft: Draft, components: Components, before: Calibration | None) -> Calibration:
    """Scores every photo as if its group had been held out, which a closed form gives without learning again."""
    assert isinstance(components.method, ClosedForm)
    log.info("Scoring each image as if it had been held out.")
    model, records, learned, images = scored
    if isinstance(components.method, Voting) and len(records) > _MANY and not model.catalog.is_multi_label:
        logits, is_held = _of_enough_folds(scored, components.method)
    else:
        logits = components.method.held_out_logits(model.state, model.known, learned, images.groups)
        is_held = np.ones(len(records), bool)
    rows = np.flatnonzero(images.can_be_scored & is_held)
    which = "all the learned images" if draft.is_all_recorded else "the images that are at hand or recorded"
    if len(records) < len(draft.records):
        which = "a sample of the learned images that is even among the classes"
    elif not is_held.all():
        which = "a part of the learned images"
    basis = f"{which}, each held out in turn with its near-duplicates and its group"
    if model.catalog.is_multi_label:
        return presence.calibration_from(images, records, logits, model.catalog, basis)
    return calibration_from(
        images,
        rows,
        logits[rows],
        catalog=model.catalog,
        basis=basis,
        before=None if draft.is_all_recorded else before,
        by_class=isinstance(components.method, Voting),
    )


def _of_enough_folds(scored: _Scored, method: Voting) -> tuple[np.ndarray, np.ndarray]:
    """Holds out one fold after another, until enough images of all classes have logits. Also marks those images."""
    images = scored.images
    logits = np.zeros((len(images.labels), len(scored.model.catalog.classes)), np.float32)
    is_held = np.zeros(len(logits), bool)
    wanted = np.minimum(np.bincount(images.labels, images.can_be_scored), _ENOUGH_OF_A_CLASS)
    for rows, classifier in method.held_out_classifiers(scored.model.state, scored.learned, images.groups):
        logits[rows] = logits_of(classifier, scored.learned.select(rows))
        is_held[rows] = True
        counts = np.bincount(images.labels, is_held & images.can_be_scored)
        if counts.sum() >= _MANY / 2 and (counts >= wanted).all():
            break
    return logits, is_held


def _curve(scored: _Scored, calibration: Calibration, components: Components, aside: Aside) -> Curve:
    """Works out what each threshold for the class that is set aside would do to held-out photos."""
    method = components.method
    assert isinstance(method, ClosedForm)
    log.info("Working out the threshold for setting aside.")
    model, records, learned, images = scored
    names = records.groups()
    if isinstance(method, Voting) and all(names):  # Otherwise look-alikes may be of one burst, and must stay together.
        logits_without = functools.partial(method.logits_for_new_groups, model.state, learned)
    else:
        logits_without = functools.partial(method.held_out_logits, model.state, model.known, learned)
    if guessed := np.flatnonzero(records.index.is_guess).tolist():
        log.warning(
            "The miss rate does not count %s whose label is a model's unchanged guess. To count those that you have "
            "checked, learn them from your own table or class folders.",
            counted(len(guessed), "image"),
        )
    return curve_for(aside, calibration, images, names, logits_without, guessed)


def _by_trial(model: Model, draft: Draft, components: Components, way: Way, before: Calibration | None) -> Calibration:
    """Learns the lesson once more without some of its photos, only to score on them."""
    lesson = lesson_for(draft, components, model.catalog, way)
    images = held_out_set(model, draft, samples.Sampled(draft.records))
    first = len(images.labels) - len(lesson.train)
    is_held = holdout.choose(images.groups, images.labels, first)
    is_held &= ~np.isin(images.groups, images.groups[~images.can_be_scored])
    logits = np.zeros((0, len(model.catalog.classes)))
    if is_held.any():
        smaller = dataclasses.replace(lesson, train=lesson.train.select(np.flatnonzero(~is_held[first:])))
        trial = step.learn(draft.old, smaller, components, Monitor("Trial, for a score"))
        held = lesson.train.select(np.flatnonzero(is_held[first:]))
        predictor = components.method.predictor(trial.state.model, trial.known)
        logits = np.asarray(predict_all(predictor, held.features).class_logits)
    return calibration_from(
        images,
        np.flatnonzero(is_held),
        logits,
        catalog=model.catalog,
        basis="some of the newest images, held out of a trial with their near-duplicates and their groups",
        before=before,
    )


def held_out_set(model: Model, draft: Draft, sample: samples.Sampled) -> HeldOutSet:
    """Returns some of the draft's records, grouped as they are held out."""
    records = sample.records
    labels = presence.one_label_each(records, model.catalog)
    statistics = model.statistics
    if sample.is_partial and draft.is_all_recorded and not (statistics and statistics.counts.sum() == len(records)):
        statistics = statistics_of(records, labels, model.catalog)
    images = HeldOutSet.of(
        records.pooled(),
        labels,
        records.groups(),
        statistics,
        old_classes=len(draft.old_catalog.classes),
        is_adapted_on=model.adaptation.has_trained_on(records.digests()) if model.adaptation else None,
    )
    return dataclasses.replace(images, weights=sample.weights)
