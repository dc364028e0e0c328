"""Carrying out an update of a model that keeps records: learning or fitting again, and then calibrating."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from mucil_jax.concepts.lists import warn_of_twins
from mucil_jax.encoders.features import Features, HeldFeatures
from mucil_jax.errors import InputError, UnsupportedError, listing
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.abilities import ClosedForm, Taught
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.protocol import Examples, State, predict_all
from mucil_jax.model import familiarity, holdout, step
from mucil_jax.model.calibration import HeldOutSet, calibrate, class_statistics
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.components import Components
from mucil_jax.model.model import Archive, Calibration, Model, Tally
from mucil_jax.model.records import Dropped, Record, features_of, photo_concepts_of, pooled_of
from mucil_jax.runtime.progress import log
from mucil_jax.training.monitor import Monitor


class ImageLine(NamedTuple):
    """A sentence about one image, as the words before and after its name."""

    before: str
    path: str
    digest: str
    after: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Update:
    """Describes how a model is to change. Each part of a lesson or an edit returns a new `Update`.

    Attributes:
        old: The model so far; None before the first lesson.
        catalog: The classes and concepts afterwards.
        records: The images from before that stay, under their classes afterwards.
        new_records: The images to learn now.
        images: Those images themselves, by digest.
        dropped: The images that have been taken out of the model, now or before.
        keeps_records: Whether the model keeps its records.
        merged: Maps a merged class's id to its target's id.
        must_unlearn: Whether an image has left the model or its class.
        has_new_groups: Whether an image has been put into another group.
        state: The method's state with what has been prepared for the next fit, such as clicks. If there is one, the
            model is fitted again.
        summary: What has changed, for people; empty if nothing has.
        history: The same without any path, since it is kept for good.
    """

    old: Model | None
    catalog: Catalog = dataclasses.field(default_factory=Catalog)
    records: tuple[Record, ...] = ()
    new_records: tuple[Record, ...] = ()
    images: Mapping[str, ImageSource] = dataclasses.field(default_factory=dict)
    dropped: tuple[Dropped, ...] = ()
    keeps_records: bool = True
    merged: Mapping[int, int] = dataclasses.field(default_factory=dict)
    must_unlearn: bool = False
    has_new_groups: bool = False
    state: State | None = None
    summary: tuple[str, ...] = ()
    history: tuple[str, ...] = ()

    @classmethod
    def of(cls, old: Model | None) -> Self:
        """Returns the update that changes nothing."""
        if old is None:
            return cls(old=None)
        archive = old.archive
        return cls(
            old=old,
            catalog=old.catalog,
            records=archive.records,
            dropped=archive.dropped,
            keeps_records=archive.keeps_records,
        )

    def noting(self, *lines: str) -> Self:
        """Adds lines to the summary."""
        return dataclasses.replace(self, summary=(*self.summary, *lines), history=(*self.history, *lines))

    def noting_images(self, lines: Sequence[ImageLine]) -> Self:
        """Adds lines that name images: by path in the summary, and by the start of the digest in the history."""
        summary = [f"{it.before} {it.path or 'an image'}{it.after}." for it in lines]
        history = [f"{it.before} image {it.digest[:8]}{it.after}." for it in lines]
        return dataclasses.replace(self, summary=(*self.summary, *summary), history=(*self.history, *history))

    @property
    def all_records(self) -> tuple[Record, ...]:
        return self.records + self.new_records

    @property
    def is_all_recorded(self) -> bool:
        """Whether every image that the model has learned has a record."""
        return self.old is None or self.old.archive.is_complete

    def refit_obstacle(self, components: Components) -> str | None:
        """Says why the model cannot be fitted again without its photos; None if it can."""
        if summary_kind(components.method) is None:
            return f"{components.config.method} learns from every patch of a photo, which a model does not keep"
        return None if self.is_all_recorded else "it has no records of all its images"


def apply(update: Update, components: Components) -> Model:
    """Returns the updated model, by the cheapest way that gives the right result."""
    _check_catalog(update.catalog, components)
    old = update.old
    is_closed_form = isinstance(components.method, ClosedForm)
    has_new_lists = old is None or old.catalog.lists != update.catalog.lists
    must_refit = update.must_unlearn or (has_new_lists and not update.new_records and not is_closed_form)
    obstacle = update.refit_obstacle(components)
    if must_refit and obstacle:
        raise UnsupportedError(
            f"This model cannot make that change without its photos: {obstacle}. Learn a new model instead."
        )
    if must_refit or (is_closed_form and has_new_lists):
        labelled = {concept for record in update.all_records for concept in record.concepts}
        if old and not update.is_all_recorded and isinstance(components.method, Taught):
            labelled |= set(old.catalog.concepts).difference(*old.catalog.lists.values())  # It still has the labels.
        update = dataclasses.replace(update, catalog=update.catalog.without_unused_concepts(labelled))
    if has_new_lists:
        warn_of_twins(update.catalog.concepts)

    if old is None or must_refit:
        return _learn(update, components, update.all_records, is_afresh=True)
    if update.new_records:
        return _learn(update, components, update.new_records, is_afresh=False)
    if is_closed_form and (has_new_lists or update.has_new_groups or update.state):
        return _regroup(old, update, components)
    return _rename(old, update, components)


def _check_catalog(catalog: Catalog, components: Components) -> None:
    if not catalog.classes:
        raise InputError("That would leave the model with no class. Delete its folder to start again.")
    if not any(catalog.lists.values()):
        raise InputError("There is not one concept for these classes. List some.")
    bare = [name for class_id, name in catalog.classes.items() if not catalog.lists[class_id]]
    if bare and not components.allows_empty_lists:
        raise InputError(
            f"{components.config.method} needs a concept for every class, and there is none for {listing(bare)}."
        )


def _learn(update: Update, components: Components, records: Sequence[Record], is_afresh: bool) -> Model:
    """Learns `records`, which must be the tail of `update.all_records`, and calibrates the result."""
    start = None if is_afresh else update.old
    examples = examples_of(update, components, records)
    state = update.state
    if is_afresh and update.old and isinstance(components.method, Taught):
        gone = {it.digest for it in update.old.archive.records} - {it.digest for it in update.all_records}
        state = components.method.restarted(state or update.old.state, gone)
    lesson = step.Lesson(catalog=update.catalog, train=examples, is_afresh=is_afresh, state=state)
    model = step.learn(update.old, lesson, components, Monitor("Learning", steps=start.steps if start else 0))

    statistics = start.archive.statistics if start else None
    if start is None or statistics is not None:
        statistics = class_statistics(pooled_of(records), examples.labels, len(update.catalog.classes), statistics)
    model = dataclasses.replace(model, archive=_archive(update, statistics))
    before = start.calibration if start else None
    if isinstance(components.method, ClosedForm):
        return _calibrate_exactly(model, update, components, before)
    return _calibrate_by_trial(model, update, components, lesson, before)


def _rename(old: Model, update: Update, components: Components) -> Model:
    """Carries the model over under new names, paths and groups. The method's state stays as it is."""
    calibration = old.calibration
    if update.has_new_groups:
        calibration = _unscored(calibration, "the images have other groups than when it was last scored")
    known = step.with_anchors(update.catalog, old, components.encoders, {})
    return dataclasses.replace(
        old,
        config=components.config,
        encoders=components.encoders.versions(),
        catalog=update.catalog,
        known=known,
        seconds=0.0,
        calibration=calibration,
        archive=_archive(update, old.archive.statistics),
    )


def _regroup(old: Model, update: Update, components: Components) -> Model:
    """Solves a closed-form model again, for merged classes or other lists. It needs no records."""
    assert isinstance(components.method, ClosedForm)
    model = _rename(old, update, components)
    labels = update.catalog.labels(update.merged.get(class_id, class_id) for class_id in old.catalog.classes)
    statistics = old.archive.statistics.merged(labels) if old.archive.statistics else None
    state = components.method.regrouped(update.state or old.state, labels, model.known)
    model = dataclasses.replace(model, state=state, archive=_archive(update, statistics))
    if update.records:
        return _calibrate_exactly(model, update, components, old.calibration)
    calibration = _unscored(old.calibration, "the model has changed, and has no records to score again")
    if calibration.familiarity and statistics:
        calibration = dataclasses.replace(
            calibration, familiarity=familiarity.fit(statistics, calibration.familiarity.limit)
        )
    return dataclasses.replace(model, calibration=calibration)


def _unscored(calibration: Calibration, reason: str) -> Calibration:
    return dataclasses.replace(calibration, tally=Tally(reason))


def _archive(update: Update, statistics: Sums | None) -> Archive:
    return Archive(
        records=update.all_records if update.keeps_records else (),
        keeps_records=update.keeps_records,
        is_complete=update.keeps_records and update.is_all_recorded,
        statistics=statistics,
        dropped=update.dropped,
    )


def examples_of(update: Update, components: Components, records: Sequence[Record]) -> Examples:
    """Returns the method's input for some records: from them alone if that is enough, and else from their images."""
    features: Features | HeldFeatures
    if kind := summary_kind(components.method):
        features = features_of(records, kind, update.images)
    else:
        encoders = components.encoders.frozen()
        digests = [record.digest for record in records]
        features = Features(encoders.store, encoders.kind, [update.images[digest] for digest in digests], digests)
    labels = update.catalog.labels(record.class_id for record in records)
    return Examples(features, labels, photo_concepts_of(records, list(update.catalog.concepts)))


def _held_out_set(model: Model, update: Update) -> HeldOutSet:
    records = update.all_records
    return HeldOutSet.of(
        pooled_of(records),
        update.catalog.labels(record.class_id for record in records),
        [record.group for record in records],
        model.archive.statistics,
        old_classes=len(update.old.catalog.classes) if update.old else 0,
        is_adapted_on=model.adaptation.has_trained_on(it.digest for it in records) if model.adaptation else None,
    )


def _calibrate_exactly(model: Model, update: Update, components: Components, before: Calibration | None) -> Model:
    """Scores every image as if its group had been held out, which a closed form gives without learning again."""
    assert isinstance(components.method, ClosedForm)
    log.info("Scoring each image as if it had been held out.")
    images = _held_out_set(model, update)
    learned = examples_of(update, components, update.all_records)
    logits = components.method.held_out_logits(model.state, model.known, learned, images.groups)
    rows = np.flatnonzero(images.can_be_scored)
    which = "all the learned images" if update.is_all_recorded else "the images that are at hand or recorded"
    calibration = calibrate(
        images,
        rows,
        logits[rows],
        catalog=model.catalog,
        basis=f"{which}, each held out in turn with its near-duplicates and its group",
        before=None if update.is_all_recorded else before,
    )
    return dataclasses.replace(model, calibration=calibration)


def _calibrate_by_trial(
    model: Model, update: Update, components: Components, lesson: step.Lesson, before: Calibration | None
) -> Model:
    """Learns the lesson once more without some of its images, only to score on them."""
    images = _held_out_set(model, update)
    first = len(images.labels) - len(lesson.train)
    is_held = holdout.choose(images.groups, images.labels, first)
    is_held &= ~np.isin(images.groups, images.groups[~images.can_be_scored])
    logits = np.zeros((0, len(model.catalog.classes)))
    if is_held.any():
        smaller = dataclasses.replace(lesson, train=lesson.train.select(np.flatnonzero(~is_held[first:])))
        trial = step.learn(update.old, smaller, components, Monitor("Trial, for a score"))
        held = lesson.train.select(np.flatnonzero(is_held[first:]))
        predictor = components.method.predictor(trial.state.model, trial.known)
        logits = np.asarray(predict_all(predictor, held.features).class_logits)
    calibration = calibrate(
        images,
        np.flatnonzero(is_held),
        logits,
        catalog=model.catalog,
        basis="some of the newest images, held out of a trial with their near-duplicates and their groups",
        before=before,
    )
    return dataclasses.replace(model, calibration=calibration)
