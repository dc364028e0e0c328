"""Combining models, from top to bottom: their records are joined, and fitted as a first lesson's would be."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mucil_jax.errors import Call, Fix, InputError, Message
from mucil_jax.files import label_lists
from mucil_jax.learner import edits, several
from mucil_jax.learner.combining import classes, forgetting, sources, states
from mucil_jax.learner.combining.photos import Pool, as_one
from mucil_jax.learner.combining.sources import Source
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.solve import solve
from mucil_jax.methods.abilities import Voting
from mucil_jax.model import events
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.looking import SecondLook
from mucil_jax.model.miss_rate import Aside
from mucil_jax.model.model import Model
from mucil_jax.model.shards import Records
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

Path = str | os.PathLike[str]

_MOST_CONFLICTS = 1000  # That get an event each. `review` lists them all.


def combine(out: ModelFolder, models: Path | Iterable[Path], given: Mapping[str, Any]) -> Sequence[events.Event]:
    """Saves a new model in `out`, with the settings that are `given`. Returns what happened."""
    named = [models] if isinstance(models, str | os.PathLike) else list(models)
    folders = {os.fspath(it): ModelFolder(it) for it in named}
    if len({it.path.resolve() for it in folders.values()}) < max(len(named), 2):
        raise InputError("Name two or more models to combine, each once.")
    if any(out.path.resolve().is_relative_to(it.path.resolve()) for it in folders.values()):
        raise InputError(f"{out.path} is one of the models, or inside one. Name a new folder for the result.")
    with out.writing():
        if out.current():
            raise InputError(f"There is a model in {out.path} already. The result comes first, and needs a new folder.")
        return _while_read(out, list(folders.items()), [], given)


def _while_read(
    out: ModelFolder, folders: Sequence[tuple[str, ModelFolder]], opened: Sequence[Source], given: Mapping[str, Any]
) -> Sequence[events.Event]:
    """Opens the folders one inside the other, so that it all starts again if someone purges one of them meanwhile."""
    if not folders:
        model, happened = _combined(opened, given)
        stopping.check_cancelled()
        out.commit(model, happened)
        return happened
    (name, folder), *rest = folders
    return folder.read(
        lambda it: _while_read(
            out, rest, [*opened, Source(name, folder.with_archive(it.saved), it.saved, folder)], given
        )
    )


def _combined(models: Sequence[Source], given: Mapping[str, Any]) -> tuple[Model, Sequence[events.Event]]:
    sources.require_alike(models)
    components = Components.of(*sources.settings_and_encoders(models, given))
    models, marks = forgetting.honoured(models)
    pool = Pool(models)
    joint = classes.joined(models, pool.shared_names())
    records = pool.joined(joint)
    if pool.left_out:
        log.warning("Leaving out %s that one of the models was told to forget.", counted(pool.left_out, "image"))
    if not records:
        raise InputError("No image is left: each was forgotten by one of the models.")
    draft = Draft(catalog=joint.catalog, added=records, second_look=_second_look(models))
    counts = records.class_counts()
    for class_id in joint.catalog.classes.keys() - counts.keys():
        log.warning("Leaving out the class %r: it has no image left.", joint.catalog.classes[class_id])
        draft = edits.without_class(draft, class_id)
    labels = {class_id: label for label, class_id in enumerate(draft.catalog.classes)}
    all_ids = [{own: it for own, it in ids.items() if it in labels} for ids in joint.ids]
    draft = _with_clicks(dataclasses.replace(draft, dropped=pool.dropped(records, draft.catalog)), models)
    draft = dataclasses.replace(
        draft, aside=_aside(models, all_ids), prepared=states.joined(models, all_ids, pool, marks, draft, components)
    )
    model = calibrate(solve(draft, components), draft, components)
    if isinstance(components.method, Voting) and draft.prepared:
        states.warn_of_lost_names(draft.prepared, model.state)
    blocks = tuple(block for it in models for block in it.model.archive.blocks)
    model = dataclasses.replace(model, archive=dataclasses.replace(model.archive, blocks=blocks))
    done = events.ModelsCombined(
        names=[os.path.basename(os.path.abspath(it.name)) for it in models],  # noqa: PTH100, PTH119  Links stay.
        images=len(records),
        shared=pool.shared,
        classes=len(draft.catalog.classes),
    )
    return model, [done, *marks.as_events(), *_conflicts(draft)]


def _with_clicks(draft: Draft, models: Sequence[Source]) -> Draft:
    """Adds the photos that were clicked on but not learned. If another model has learned one, its record gets those."""
    gone = {key for it in draft.dropped for key in it.identities}
    by_digest: dict[str, list[Any]] = {}
    for record in (it for source in models for it in source.model.archive.clicked if gone.isdisjoint(it.identities())):
        by_digest.setdefault(record.digest, []).append(record)
    clicked = {digest: as_one(copies, draft.catalog) for digest, copies in by_digest.items()}
    for digest, position in draft.records.find(clicked).items():
        own, learned = clicked.pop(digest), draft.records[position]
        both = dataclasses.replace(learned, points=own.points).with_points(learned.points, own.size)
        draft = draft.amending({position: both})
    return dataclasses.replace(draft, clicked=Records.of(list(clicked.values())))


def _aside(models: Sequence[Source], all_ids: Sequence[Mapping[int, int]]) -> Aside | None:
    """Returns the class to set aside, with the lowest of the miss rates; or None unless the models agree on it."""
    chosen = [
        Aside(class_id=ids[own.class_id], miss_rate=own.miss_rate)
        for source, ids in zip(models, all_ids, strict=True)
        if (own := source.model.calibration.aside) and own.class_id in ids
    ]
    if len({it.class_id for it in chosen}) > 1:
        fix = Fix("Choose one with ", Call("edit", "set_aside"), ".")
        log.warning(Message("The models set different classes aside, so the result sets none aside.", fix))
        return None
    return min(chosen, key=lambda it: it.miss_rate, default=None)


def _second_look(models: Sequence[Source]) -> SecondLook:
    """Returns the first choice that a person has made, and the trials of all. Copies of a model share theirs."""
    looks = [it.model.second_look for it in models]
    trials = {dataclasses.replace(it, choice="auto") for it in looks}
    counted_fields = [it.name for it in dataclasses.fields(SecondLook) if it.name != "choice"]
    sums = {name: sum(getattr(it, name) for it in trials) for name in counted_fields}
    return SecondLook(choice=next((it.choice for it in looks if it.choice != "auto"), "auto"), **sums)


def _conflicts(draft: Draft) -> Iterator[events.LabelsConflict]:
    disputed = np.flatnonzero(draft.records.index.is_disputed)
    if len(disputed):
        cause = f"The models disagree on the labels of {counted(len(disputed), 'image')}."
        log.warning(Message(cause, Fix(Call("review"), " lists those first.")))
    for record in draft.records.take(disputed[:_MOST_CONFLICTS]):
        kept = several.names_of(record.class_ids, draft.catalog)
        other = label_lists.joined(record.disputes[0])
        yield events.LabelsConflict(digest=record.digest, path=record.path or None, kept=kept, other=other)
