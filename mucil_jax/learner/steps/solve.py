"""Step 3 of a lesson or an edit: from a draft to a model, by the cheapest way that gives the right result."""

import dataclasses
import enum

import numpy as np

from mucil_jax.concepts.lists import warn_of_twins
from mucil_jax.encoders.features import Features
from mucil_jax.encoders.protocols import view_of_size
from mucil_jax.errors import InputError, UnsupportedError, listing
from mucil_jax.learner import sample_scores, samples
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.motif_edits import warn_of_lost_names
from mucil_jax.methods.abilities import ClosedForm, Seeing, Voting
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.protocol import Examples
from mucil_jax.model import presence, step
from mucil_jax.model.calibration import class_statistics
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.components import Components
from mucil_jax.model.model import Model
from mucil_jax.model.records import photo_concepts_of
from mucil_jax.model.shards import RecordedFeatures, Records
from mucil_jax.training.monitor import Monitor


class Way(enum.Enum):
    """How a draft becomes a model, from the most work to the least."""

    AFRESH = "The method starts again, from all the records, or from a sample of them."
    ONWARD = "The method goes on from its state, with the new records."
    REGROUP = "A closed form is solved again from its sums, for merged classes, other lists or clicks."
    CARRY_OVER = (
        "The method's state stays as it is, under new names, paths or groups, or with records outside its sample."
    )


def way_for(draft: Draft, components: Components) -> Way:
    """Works out the way from what the draft changes."""
    if draft.old is None or draft.must_unlearn or _has_new_sample(draft, components):
        return Way.AFRESH
    if draft.added and not _is_fitted_on_part(draft, components):
        return Way.AFRESH if draft.catalog.is_multi_label else Way.ONWARD
    has_new_lists = draft.old.catalog.lists != draft.catalog.lists
    if not isinstance(components.method, ClosedForm):
        return Way.AFRESH if has_new_lists else Way.CARRY_OVER
    return Way.REGROUP if has_new_lists or draft.has_new_groups or draft.awaits_fit else Way.CARRY_OVER


def _has_new_sample(draft: Draft, components: Components) -> bool:
    """Tells whether the method is fitted on only some records, and the draft changes which."""
    if not ((draft.added or draft.amended) and _is_fitted_on_part(draft, components)):
        return False
    before, after = (samples.to_fit(it, components).records.index.keys for it in (draft.old_records, draft.records))
    return bool(draft.merged) or not np.array_equal(before, after)


def _is_fitted_on_part(draft: Draft, components: Components) -> bool:
    both = (draft.old_records, draft.records)
    return draft.is_all_recorded and any(samples.is_chosen_from(it, components) for it in both)


def solve(draft: Draft, components: Components) -> Model:
    """Returns the model that the draft describes. It is not calibrated yet."""
    _check_catalog(draft.catalog, components)
    way = way_for(draft, components)
    if draft.old and way is Way.AFRESH and (obstacle := draft.refit_obstacle(components)):
        raise UnsupportedError(
            f"This model cannot make that change without its photos: {obstacle}. Learn a new model instead."
        )
    catalog = _final_catalog(draft, components, way)
    match way:
        case Way.AFRESH | Way.ONWARD:
            model = _learned(draft, components, catalog, way)
        case Way.REGROUP:
            model = _regrouped(draft, components, catalog)
        case Way.CARRY_OVER:
            assert draft.old is not None
            old = dataclasses.replace(draft.whole_old(), state=draft.named) if draft.named else draft.old
            model = _renamed(old, components, catalog)
    if isinstance(components.method, Voting):
        warn_of_lost_names(draft, model.state)
        if not draft.keeps_records and draft.records.index.groups.any():
            if draft.old and model.state is draft.old.state:  # It was carried over, without its memory.
                model = _renamed(draft.whole_old(), components, catalog)
            model = dataclasses.replace(model, state=sample_scores.with_groups(model.state, draft.records))
    return dataclasses.replace(model, archive=draft.archive(), second_look=draft.second_look)


def _check_catalog(catalog: Catalog, components: Components) -> None:
    if not catalog.classes:
        raise InputError("That would leave the model with no class. Delete its folder to start again.")
    if not any(catalog.lists.values()) and not isinstance(components.method, Voting):
        raise InputError("There is not one concept for these classes. List some.")
    bare = [name for class_id, name in catalog.classes.items() if not catalog.lists[class_id]]
    if bare and not components.allows_empty_lists:
        raise InputError(
            f"{components.config.method} needs a concept for every class, and there is none for {listing(bare)}."
        )


def _final_catalog(draft: Draft, components: Components, way: Way) -> Catalog:
    """Returns the draft's catalog, without the concepts that nothing uses if the method is free to drop them."""
    catalog = draft.catalog
    before = draft.old_catalog
    has_new_lists = before.lists != catalog.lists
    if way is Way.AFRESH or (has_new_lists and isinstance(components.method, ClosedForm)):
        labelled = draft.records.words("concepts")
        if not draft.is_all_recorded and isinstance(components.method, Seeing):
            labelled |= set(before.concepts).difference(*before.lists.values())  # Its memory still has the labels.
        catalog = catalog.without_unused_concepts(labelled)
    if has_new_lists:
        warn_of_twins(catalog.concepts)
    return catalog


def _learned(draft: Draft, components: Components, catalog: Catalog, way: Way) -> Model:
    """Lets the method learn, and adds the same photos to the statistics."""
    start = draft.whole_old() if way is Way.ONWARD else None
    lesson = lesson_for(draft, components, catalog, way)
    model = step.learn(draft.old, lesson, components, Monitor("Learning", steps=start.steps if start else 0))
    if start and start.statistics is None:
        return model
    records = _to_learn(draft, components, way)
    statistics = statistics_of(records, lesson.train.labels, catalog, start.statistics if start else None)
    return dataclasses.replace(model, statistics=statistics)


def statistics_of(records: Records, labels: np.ndarray, catalog: Catalog, before: Sums | None = None) -> Sums | None:
    """Adds some records to the statistics, a part at a time."""
    classes = labels.max() + 1 if catalog.is_multi_label else len(catalog.classes)
    for rows, pooled in records.pooled_parts():
        before = class_statistics(pooled, labels[rows], classes, before)
    return before


def _to_learn(draft: Draft, components: Components, way: Way) -> Records:
    return draft.new_records if way is Way.ONWARD else samples.to_fit(draft.records, components).records


def lesson_for(draft: Draft, components: Components, catalog: Catalog, way: Way) -> step.Lesson:
    """Returns what the method is to learn, onward or afresh."""
    examples = examples_of(_to_learn(draft, components, way), draft, components, catalog)
    if way is Way.ONWARD:
        return step.Lesson(catalog=catalog, train=examples, state=draft.state())
    state = draft.prepared
    if draft.old and isinstance(components.method, Seeing):
        state = components.method.restarted(state or draft.whole_old().state, draft.leaving)
    return step.Lesson(catalog=catalog, train=examples, is_afresh=True, state=state)


def examples_of(records: Records, draft: Draft, components: Components, catalog: Catalog) -> Examples:
    """Returns the method's input for some records: from them alone if that is enough, and else from their photos."""
    features: Features | RecordedFeatures
    if kind := summary_kind(components.method):
        features = RecordedFeatures(records, np.arange(len(records)), kind, draft.images)
    else:
        encoders = components.encoders.frozen()
        digests = records.digests()
        features = Features(encoders.store, encoders.kind, [draft.images[digest] for digest in digests], digests)
    has_boxes = catalog.is_multi_label and records.index.has_boxes.any()
    return Examples(
        features,
        presence.one_label_each(records, catalog),
        _photo_concepts(records, catalog),
        presence.marks_of(records, catalog) if catalog.is_multi_label else None,
        _boxes_of(records, components, catalog) if has_boxes else None,
    )


def _photo_concepts(records: Records, catalog: Catalog) -> np.ndarray | None:
    """Returns the records' answers, as `Examples` holds them. Only the records that have any are parsed."""
    rows = np.flatnonzero(records.index.has_answers)
    answers = photo_concepts_of(records.select(rows), list(catalog.concepts))
    if answers is None:
        return None
    marks = np.zeros((len(records), len(catalog.concepts)), np.int8)
    marks[rows] = answers
    return marks


def _boxes_of(records: Records, components: Components, catalog: Catalog) -> list[np.ndarray]:
    """Returns each record's boxes, as `Examples` holds them."""
    encoder = components.encoders.frozen().store.encoder
    found = []
    for record in records:
        left, top, right, bottom = view_of_size(encoder, record.size or (1, 1))
        edges = np.reshape([(it.left, it.top, it.right, it.bottom) for it in record.boxes], (-1, 4))
        shares = (edges - [left, top] * 2) / ([right - left, bottom - top] * 2)
        found.append(np.column_stack([catalog.labels(it.class_id for it in record.boxes), shares]))
    return found


def _regrouped(draft: Draft, components: Components, catalog: Catalog) -> Model:
    """Solves a closed form again. It needs no records."""
    assert isinstance(components.method, ClosedForm)
    old = draft.whole_old()
    model = _renamed(old, components, catalog)
    labels = catalog.labels(draft.merged.get(class_id, class_id) for class_id in old.catalog.classes)
    state = components.method.regrouped(draft.prepared or old.state, labels, model.known)
    statistics = old.statistics if catalog.is_multi_label else old.statistics and old.statistics.merged(labels)
    return dataclasses.replace(model, state=state, statistics=statistics)


def _renamed(old: Model, components: Components, catalog: Catalog) -> Model:
    """Returns a model under another catalog, with the same state."""
    return dataclasses.replace(
        old,
        config=components.config,
        known=step.with_anchors(catalog, old, components.encoders, {}),
        encoders=components.encoders.versions(),
        catalog=catalog,
        seconds=0.0,
    )
