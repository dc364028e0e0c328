"""A lesson, from top to bottom: which photos it takes, the four steps in `steps/`, and saving.

A voting method's classes need no SigLIP, so its lesson has two stages. The first is saved, and can be used at once.
The second chooses and fits the concepts and names the motifs, and then takes its place as the same revision.
"""

import contextlib
import dataclasses
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from mucil_jax.errors import Call, Fix, Message, ResourceError, UnsupportedError
from mucil_jax.learner import class_lists, corrections, look_trial, pixel_notes, setting_aside
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.reading import readable
from mucil_jax.learner.steps.add import Given, add, refuse_stray_boxes, with_new_classes
from mucil_jax.learner.steps.add_several import without_removed_classes
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.encode import Identified, encode
from mucil_jax.learner.steps.solve import solve
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.votes.unnamed import is_unnamed
from mucil_jax.model import events, shards
from mucil_jax.model.adaptation import Sample
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.model import Model
from mucil_jax.runtime import blas, stopping
from mucil_jax.runtime.disk_list import in_parts
from mucil_jax.runtime.progress import log

_FEW_RECORDS = 128


class Outcome(NamedTuple):
    """What came of a lesson.

    Attributes:
        has_changed: Whether the model has.
        events: What has changed.
        components: Those of the new model. A first lesson may have tuned their encoder.
    """

    has_changed: bool
    events: Sequence[events.Event]
    components: Components


def learn(folder: ModelFolder, draft: Draft, components: Components, given: Given, skip_damaged: bool) -> Outcome:
    """Learns what is given, and saves it as one revision. If it raises, the folder is as it was."""
    if components.encoders.tunes_backbone:
        raise UnsupportedError(
            f"{components.config.method} trains its image encoder, so it learns only as a benchmark, and takes no "
            "lessons. docs/benchmarks.md says how to run one."
        )
    if draft.catalog.is_multi_label:
        given = dataclasses.replace(given, photos=without_removed_classes(draft, given.photos, given.overrule))
    draft = with_new_classes(draft, components, given)  # A class without concepts is refused before the slow work.
    setting_aside.choose(draft, components, given.set_aside, given.miss_rate)  # So is a mistake in these.
    photos = _identified(folder, draft, components, given, skip_damaged)
    boxes = look_trial.checked_boxes(draft, photos, given.boxes)
    refuse_stray_boxes(it.photo for it in photos)
    if draft.old is None and not draft.catalog.is_multi_label:
        draft, components = _adapted(draft, components, photos)
    photos, left_out = corrections.without_dropped(photos, draft, given.overrule)

    records = encode(photos, components, may_cache=draft.keeps_records)
    pixel_notes.forget(folder.path)
    draft = add(draft, components, given, photos, records, left_out)
    del photos, records  # A million take much of the memory that fitting needs.
    draft = setting_aside.choose(draft, components, given.set_aside, given.miss_rate)
    if given.boxes:
        draft = look_trial.with_boxes(draft, boxes, given.boxes.source)
    is_repeated = draft.old is not None and not draft.events
    if is_repeated and not draft.is_unnamed:
        return Outcome(False, (), components)

    with folder.all_or_nothing(), _threads_for(draft):
        if is_repeated:  # Its first stage was saved, and its second was cut short.
            model = dataclasses.replace(draft.whole_old(), config=components.config, archive=draft.archive())
        else:
            model, tried = look_trial.tried(_first_stage(draft, components), draft, components)
            draft = draft.noting(*tried)
            model = model if draft.old else folder.with_unused_ids(model)
            class_lists.warn_of_doubts(model, draft, components, given.lists)
            if draft.old is None and is_unnamed(model.state):
                components.encoders.frozen().prepare_answers()
            stopping.check_cancelled()
            folder.commit(model, draft.events)
        named = _second_stage(model, draft, components) if is_unnamed(model.state) else None
        if named is None:
            return Outcome(not is_repeated, draft.events, components)
        named, chosen = _with_lists(named, draft, components, given)
        class_lists.warn_of_doubts(named, draft, components, given.lists)
        stopping.check_cancelled()
        folder.finish(named, chosen)
    return Outcome(True, [*(draft.events or [events.NamingCompleted()]), *chosen], components)


def _threads_for(draft: Draft) -> contextlib.AbstractContextManager[None]:
    """Fits a small model in one thread. NumPy's and SciPy's idle threads spin, and take the cores from each other."""
    if not draft.is_all_recorded or len(draft.records) > _FEW_RECORDS:
        return contextlib.nullcontext()
    importlib.import_module("scipy.linalg")  # Only a library that is loaded can be limited.
    return blas.one_thread()


def _first_stage(draft: Draft, components: Components) -> Model:
    """Solves and calibrates. For a voting method that leaves the model unnamed, and for any other it is all."""
    if isinstance(components.method, Voting):
        method: Any = components.method.without_teacher()
        components = dataclasses.replace(components, method=method)
    return calibrate(solve(draft, components), draft, components)


def _second_stage(model: Model, draft: Draft, components: Components) -> Model | None:
    """Returns the model with its concepts fitted and its motifs named; or else warns, and returns None."""
    assert isinstance(components.method, Voting)
    log.info("The classes are saved, and can be used already. Naming what they rest on.")
    if draft.old and model.state is draft.old.state:  # It was carried over, without its memory.
        model = dataclasses.replace(model, state=draft.whole_old().state, statistics=draft.whole_old().statistics)
    try:
        if draft.old is None or draft.is_unnamed:  # Otherwise SigLIP is loaded only if it has something new to see.
            _ = components.encoders.frozen().text
        state = components.method.described(model.state, model.known, draft.images)
    except ResourceError as error:
        cause = "The classes are learned, but new concepts are not seen, and new motifs have no names. "
        log.warning(Message(cause, error, Fix("Repeat this ", Call("learn"), " when SigLIP can be downloaded.")))
        return None
    described = dataclasses.replace(model, state=state, encoders=components.encoders.versions())
    return None if is_unnamed(state) else described


def _with_lists(
    model: Model, draft: Draft, components: Components, given: Given
) -> tuple[Model, Sequence[events.Event]]:
    """Lets a voting method choose the concepts of classes that came without, as an edit of the model that it named."""
    if given.lists and not given.lists.is_flat:
        return model, ()
    taught = model.catalog.find({label for it in given.photos for label in it.classes}).values()
    bare = [it for it, own in model.catalog.lists.items() if not own and it in taught]
    wanted = bare if draft.is_unnamed else list(class_lists.new_classes(draft))
    edit = dataclasses.replace(Draft.of(model, lambda: model), images=draft.images)
    edit = class_lists.with_chosen(edit, components, wanted, given.lists.vocabulary if given.lists else ())
    if edit.events:
        model = dataclasses.replace(solve(edit, components), seconds=model.seconds)
    return model, edit.events


def _identified(
    folder: ModelFolder, draft: Draft, components: Components, given: Given, skip_damaged: bool
) -> list[Identified]:
    """Returns the photos that can be read, with the digests by which a model knows them again."""
    photos, digests = readable(components.encoders.frozen().store, given.photos, skip_damaged)
    if not draft.keeps_records:
        return list(map(Identified, photos, digests))
    known = map(draft.old_records.known, in_parts(digests, shards.MOST_PARSED))
    pixels = {digest: record.pixels for part in known for digest, record in part.items()}
    new = {digest: photo.image for photo, digest in zip(photos, digests, strict=True) if digest not in pixels}
    pixels |= pixel_notes.hashed(new, folder.path)
    return [Identified(photo, digest, pixels[digest]) for photo, digest in zip(photos, digests, strict=True)]


def _adapted(draft: Draft, components: Components, photos: Sequence[Identified]) -> tuple[Draft, Components]:
    """Tunes a new model's image encoder on its first photos, if the config asks for that."""
    class_ids = draft.catalog.find({it.photo.label for it in photos})
    sample = Sample(
        images=[it.photo.image for it in photos],
        digests=[it.digest for it in photos],
        labels=draft.catalog.labels(class_ids[it.photo.label] for it in photos),
        groups=[it.photo.group for it in photos],
    )
    components = components.tuned_on(sample, uses_cache=draft.keeps_records)
    if components.adaptation:
        draft = draft.noting(events.EncoderTried(**components.adaptation.figures()))
    return draft, components
