"""`learn`: sorting labelled images into new ones, known ones and relabelled ones, and adding classes and concepts."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.errors import InputError, listing
from mucil_jax.files import names
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo
from mucil_jax.learner import corrections, edits
from mucil_jax.learner.reading import readable
from mucil_jax.methods.abilities import Taught
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.model import step
from mucil_jax.model.adaptation import Sample
from mucil_jax.model.catalog import Catalog, checked_name, require_lists
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record, RecordIndex
from mucil_jax.model.updating import ImageLine, Update, examples_of
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted


class _File(NamedTuple):
    """One image of a lesson, with the digests of its file and its pixels."""

    photo: Photo
    digest: str
    pixels: str


class _Given(NamedTuple):
    """One image of a lesson, once it is encoded."""

    record: Record
    photo: Photo


@dataclasses.dataclass
class _Outcome:
    """What became of a lesson's images.

    Attributes:
        fresh: The class id of each that is new to the model.
        relabellings: A line for each that changes its class.
        entering: The labels of both kinds.
        moved: How many have only a new path or group.
        agreed: How many a source now labels as a correction did.
    """

    fresh: list[int] = dataclasses.field(default_factory=list)
    relabellings: list[ImageLine] = dataclasses.field(default_factory=list)
    entering: list[str] = dataclasses.field(default_factory=list)
    moved: int = 0
    agreed: int = 0


def keep_records(update: Update, components: Components, wanted: bool | None) -> Update:
    """Starts or stops keeping records, if that is wanted. A lesson never drops those that there are."""
    if wanted is None or wanted == update.keeps_records:
        return update
    if wanted:
        return dataclasses.replace(update, keeps_records=True).noting("It keeps records from now on.")
    if update.records:
        raise InputError(
            f"This model has records of {counted(len(update.records), 'image')}, and a lesson does not erase them. "
            "Learn with records, or drop them first with `edit(drop_records=True)`, which can be undone."
        )
    return edits.drop_records(update, components)


def plan(
    update: Update,
    components: Components,
    photos: Sequence[Photo],
    lists: ConceptLists | None,
    *,
    skip_damaged: bool,
    overrule: bool,
    as_renamed: Collection[str],
) -> tuple[Update, Components]:
    """Adds a lesson to `update`. Also returns the components, whose encoder a first lesson may have tuned."""
    before = update.catalog
    catalog, class_ids = _with_new_classes(before, photos)
    remembered = corrections.remembered_labels(update.records, update.dropped)
    _require_concepts([it for it in _added(catalog, before) if names.loose(it) not in remembered], lists, components)
    photos, digests = readable(components.encoders.frozen().store, photos, skip_damaged)
    images = [photo.image for photo in photos]
    if update.old is None:
        labels = catalog.labels(class_ids[photo.label] for photo in photos)
        lesson = Sample(images, digests, labels, [photo.group for photo in photos])
        components = components.tuned_on(lesson, uses_cache=update.keeps_records)
        update = update.noting(components.adaptation.describe()) if components.adaptation else update
    update = dataclasses.replace(update, catalog=catalog, images=dict(zip(digests, images, strict=True)))

    judge = corrections.Judge(before, update.dropped, overrule)
    files = _admitted(_identified(update, photos, digests), update.records, judge)
    given = _without_copies(_encoded(components, files, class_ids, update.keeps_records))
    given = [it for it in given if judge.admits(it.photo, it.record.identities())]  # Now by their features too.
    update, outcome = _sort_images(dataclasses.replace(update, dropped=judge.gone), components, given, judge)
    corrections.refuse_former_names(before, outcome.entering, as_renamed)
    judge.report()
    update = _settle_new_classes(update, before, remembered)
    _require_concepts(_added(update.catalog, before), lists, components)
    update = _noting_outcome(update, outcome)
    update = edits.remove_emptied_classes(update)
    if lists and not lists.is_flat:
        return _add_concepts(update, lists, before, overrule), components
    return _choose_concepts(update, components, before, lists.vocabulary if lists else ()), components


def _with_new_classes(catalog: Catalog, photos: Sequence[Photo]) -> tuple[Catalog, dict[str, int]]:
    """Adds a class for each label that means none yet. Also returns the class id of every label."""
    labels = list(dict.fromkeys(photo.label for photo in photos))
    class_ids = catalog.find(labels)
    for label, class_id in class_ids.items():
        if label != catalog.classes[class_id]:
            log.info("Reading %r as the class %r.", label, catalog.classes[class_id])
    new = [label for label in labels if label not in class_ids]
    new_ids = {label: class_id for class_id, label in enumerate(new, catalog.next_class_id)}
    return catalog.with_classes([checked_name(label) for label in new]), class_ids | new_ids


def _added(catalog: Catalog, before: Catalog) -> list[str]:
    return [name for class_id, name in catalog.classes.items() if class_id not in before.classes]


def _require_concepts(new: Sequence[str], lists: ConceptLists | None, components: Components) -> None:
    """Raises unless each new class has a list, or the method can choose one."""
    if lists and not lists.is_flat:
        require_lists(new, lists, allow_empty=components.allows_empty_lists, setting="concepts")
    elif lists and not isinstance(components.method, Taught):
        raise InputError(
            f"There is one list with no classes in {lists.source}, and only grounded_cbm can choose from that. "
            f"For {components.config.method}, list each class's concepts."
        )
    elif new and not isinstance(components.method, Taught):
        raise InputError(
            f"There are no concepts for the new classes {listing(new)}, and {components.config.method} cannot choose "
            "any. List some in a file, and name it with `concepts`."
        )


def _identified(update: Update, photos: Sequence[Photo], digests: Sequence[str]) -> list[_File]:
    """Works out the digest of each photo's pixels, unless its file is known or the model keeps no records."""
    pixels = {record.digest: record.pixels for record in update.records}
    new = {digest: it.image for it, digest in zip(photos, digests, strict=True) if digest not in pixels}
    if update.keeps_records:
        pixels.update(zip(new, in_threads("Comparing images", pixel_digest, list(new.values())), strict=True))
    return [_File(photo, digest, pixels.get(digest, "")) for photo, digest in zip(photos, digests, strict=True)]


def _admitted(files: Sequence[_File], records: Sequence[Record], judge: corrections.Judge) -> list[_File]:
    """Leaves out the images that were forgotten or removed, before their features could reach the cache again."""
    known = {key: record for record in records for key in (record.digest, record.pixels) if key}
    for file in files:
        if record := known.get(file.digest) or known.get(file.pixels):
            judge.note_renamed_folder(record, file.photo)
    return [file for file in files if judge.admits(file.photo, [file.digest, file.pixels])]


def _encoded(
    components: Components, files: Sequence[_File], class_ids: Mapping[str, int], keeps_records: bool
) -> list[_Given]:
    """Encodes the photos. They go through the cache, so that a kill loses no work, unless no trace is to be kept."""
    if not files:
        return []
    encoders = components.encoders.frozen()
    images = [file.photo.image for file in files]
    digests = [file.digest for file in files]
    summary = summary_kind(components.method)
    kinds = list(dict.fromkeys([POOLED, summary or POOLED]))
    if keeps_records or summary is None:
        encoders.store.fill(summary or encoders.cached_kind, images, digests)
    features = encoders.store.compute(kinds, images, digests)
    given = []
    for row, (photo, digest, pixels) in enumerate(files):
        record = Record(
            digest=digest,
            pixels=pixels,
            path=photo.place,
            class_id=class_ids[photo.label],
            group=photo.group,
            pooled=features[0][row],
            summary=features[1][row] if len(kinds) > 1 else None,
            claims=(corrections.claim_of(photo),),
        )
        given.append(_Given(record, photo))
    return given


def _without_copies(given: Sequence[_Given]) -> list[_Given]:
    """Keeps one record of each image. An image that comes under two classes at once cannot be learned as either."""
    index = RecordIndex()
    copies = collections.defaultdict(list)
    for position, one in enumerate(given):
        found = index.find(one.record)
        first = position if found is None else found
        index.add(one.record, first)
        copies[first].append(one)
    kept = []
    for all_copies in copies.values():
        own = [it for it in all_copies if it.photo.authority != "guessed"] or all_copies
        if len({it.record.class_id for it in own}) > 1:
            twins = [f"{it.photo.image.name} ({it.photo.label})" for it in own]
            log.warning("Leaving out one image that is in several classes: %s.", listing(twins))
        else:
            kept.append(own[0])
    if len(copies) < len(given):
        log.info("Passing over %s of other images here.", counted(len(given) - len(copies), "copy"))
    return kept


def _sort_images(
    update: Update, components: Components, given: Sequence[_Given], judge: corrections.Judge
) -> tuple[Update, _Outcome]:
    """Makes new images the lesson, and brings the records of known ones up to date."""
    index = RecordIndex(update.records)
    obstacle = update.refit_obstacle(components)
    records = dict(enumerate(update.records))
    to_learn: list[Record] = []
    outcome = _Outcome()
    unchanged = 0
    has_new_groups = False
    for record, photo in given:
        position = index.find(record)
        if position is None:
            if judge.admits_new(photo):
                outcome.fresh.append(record.class_id)
                outcome.entering.append(photo.label)
                to_learn.append(record)
            continue
        old = update.records[position]
        is_relabelled = record.class_id != old.class_id and judge.relabels(old, photo)
        now = dataclasses.replace(
            old, path=record.path or old.path, group=record.group or old.group, claims=judge.noted(old, photo)
        )
        has_new_groups |= now.group != old.group
        if not is_relabelled:
            unchanged += 1
            outcome.moved += (now.path, now.group) != (old.path, old.group)
            outcome.agreed += now.path == old.path and not set(old.claims) <= set(now.claims)
            records[position] = now
            continue
        outcome.relabellings.append(edits.describe_relabelling(update.catalog, now, record.class_id))
        outcome.entering.append(photo.label)
        now = corrections.relabelled(now, record.class_id, update.catalog)
        if obstacle:  # It can only be learned again, under its new label.
            records.pop(position, None)
            to_learn.append(dataclasses.replace(now, digest=record.digest))
        else:
            records[position] = now

    if outcome.relabellings and obstacle:
        log.warning("This model learns the new labels, but cannot unlearn the old ones: %s.", obstacle)
    if unchanged:
        log.info("Passing over %s that the model has learned already.", counted(unchanged, "image"))
    if not update.is_all_recorded:
        log.warning("This model has no records of some images. If any of those is given again, it counts twice.")
    update = dataclasses.replace(
        update,
        records=tuple(records.values()),
        new_records=tuple(to_learn),
        must_unlearn=bool(outcome.relabellings) and not obstacle,
        has_new_groups=has_new_groups,
    )
    return update, outcome


def _noting_outcome(update: Update, outcome: _Outcome) -> Update:
    if fresh := outcome.fresh:
        update = update.noting(f"Learned {counted(len(fresh), 'image')} of {counted(len(set(fresh)), 'class')}.")
    update = update.noting_images(outcome.relabellings)
    if outcome.moved:
        update = update.noting(f"Noted a new path or group for {counted(outcome.moved, 'image')}.")
    if outcome.agreed:
        update = update.noting(f"Noted that {counted(outcome.agreed, 'image')} came with the corrected label.")
    return update


def _settle_new_classes(update: Update, before: Catalog, remembered: Collection[str]) -> Update:
    """Drops the new classes that were left without an image, and notes the others."""
    catalog = update.catalog
    taught = {record.class_id for record in update.all_records}
    for class_id in sorted(set(catalog.classes) - set(before.classes) - taught):
        if names.loose(catalog.classes[class_id]) not in remembered:  # The user has been told why.
            log.warning("Leaving out the class %r: it has no image to learn from.", catalog.classes[class_id])
        catalog = catalog.without_class(class_id)
    if added := _added(catalog, before):
        update = update.noting(f"Added {counted(len(added), 'class')}: {listing(added)}.")
    return dataclasses.replace(update, catalog=catalog)


def _add_concepts(update: Update, lists: ConceptLists, before: Catalog, overrule: bool) -> Update:
    """Adds the concepts in `lists` to their classes. A lesson only adds, so a shorter list takes none away."""
    had = update.catalog.lists
    found = dict(sorted(update.catalog.match_lists(lists)[0].items()))
    for class_id, struck in ({} if overrule else update.catalog.struck).items():
        if held := [it for it in found.get(class_id, ()) if it in struck and it not in had[class_id]]:
            name = update.catalog.classes[class_id]
            log.warning("Leaving out %s, which you took from %r. `overrule` puts that back.", listing(held), name)
            found[class_id] = list(edits.only_in(found[class_id], held))
    catalog = update.catalog.with_lists({class_id: [*had[class_id], *own] for class_id, own in found.items()})
    for class_id in found:
        gained = edits.only_in(catalog.lists[class_id], had[class_id])
        if gained and class_id in before.classes:
            update = update.noting(f"{catalog.classes[class_id]!r} now also has {listing(gained)}.")
    if new := edits.only_in(catalog.concepts, before.concepts):
        update = update.noting(f"Added {counted(len(new), 'concept')}: {listing(new)}.")
    if fuller := [catalog.classes[class_id] for class_id, own in found.items() if set(had[class_id]) - set(own)]:
        log.info("%s keep concepts that %s lacks. `edit(concepts=...)` removes them.", listing(fuller), lists.source)
    return dataclasses.replace(update, catalog=catalog)


def _choose_concepts(update: Update, components: Components, before: Catalog, offered: Sequence[str]) -> Update:
    """Lets the method choose lists for the new classes, from `offered` or else from its own phrases."""
    catalog = update.catalog
    new = [class_id for class_id in catalog.classes if class_id not in before.classes]
    if not new:
        if offered:
            log.warning("There is no new class to choose concepts for, so the list of concepts is not used.")
        return update
    assert isinstance(components.method, Taught)
    start = update.state or (update.old.state if update.old else None)
    records = update.new_records
    if start and update.must_unlearn:
        start = components.method.restarted(start, forgotten=())  # As the update itself will.
        records = update.all_records
    known = step.with_anchors(catalog, update.old, components.encoders, {})
    examples = examples_of(update, components, records)
    lists, state = components.method.choose_concepts(start, examples, known, catalog.labels(new).tolist(), offered)
    for class_id, concepts in zip(new, lists, strict=True):
        update = update.noting(f"Chose for {catalog.classes[class_id]!r}: {'; '.join(concepts)}.")
    log.info("`Learner.classes` gives the lists, and `edit(concepts=...)` takes them back corrected.")
    return dataclasses.replace(update, catalog=catalog.with_lists(dict(zip(new, lists, strict=True))), state=state)
