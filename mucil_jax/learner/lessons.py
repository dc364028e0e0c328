"""`learn`: sorting labelled images into new ones, known ones and relabelled ones, and adding classes and concepts."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.errors import MucilError, listing, suggest
from mucil_jax.files.photos import Photo
from mucil_jax.learner import edits
from mucil_jax.learner.fitting import Draft
from mucil_jax.learner.tools import Tools
from mucil_jax.methods.abilities import TakesBareClasses
from mucil_jax.model.records import Index, Record
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted

_ROWS_AT_ONCE = 256


def plan(draft: Draft, tools: Tools, photos: Sequence[Photo], lists: ConceptLists | None, skip_damaged: bool) -> bool:
    """Puts a lesson into `draft`, and returns whether a known image has a new group."""
    syllabus, labels = draft.syllabus, list(dict.fromkeys(photo.label for photo in photos))
    ids, old_classes, old_concepts = syllabus.find(labels), set(syllabus.classes), set(syllabus.concepts)
    syllabus.announce(ids)
    new = [label for label in labels if label not in ids]
    _require_concepts(new, lists, isinstance(tools.method, TakesBareClasses))
    ids |= {label: syllabus.add(label) for label in new}

    photos, digests = tools.readable(photos, skip_damaged)
    pooled = encoded(tools, photos, digests, keep=draft.keeps_records or tools.kind == "tokens")
    given = [
        Record(digest, photo.place, ids[photo.label], photo.group, features)
        for photo, digest, features in zip(photos, digests, pooled, strict=True)
    ]
    draft.images = {digest: photo.image for digest, photo in zip(digests, photos, strict=True)}
    notes, is_regrouped = _sort(draft, tools, _distinct(given, photos))

    taught = {record.class_id for record in (*draft.records, *draft.lesson)}
    for number in set(syllabus.classes) - old_classes - taught:
        log.warning("Leaving out the class %r: it has no image to learn from.", syllabus.classes[number])
        syllabus.remove(number)
    if added := [name for number, name in syllabus.classes.items() if number not in old_classes]:
        draft.summary.append(f"Added {counted(len(added), 'class')}: {listing(added)}.")
    draft.summary += notes
    edits.remove_emptied_classes(draft)
    if lists:
        _add_concepts(draft, lists, old_classes, old_concepts)
    return is_regrouped


def encoded(tools: Tools, photos: Sequence[Photo], digests: Sequence[str], keep: bool) -> np.ndarray:
    """Pooled features. With `keep` they go through the token cache, so that a kill loses none of the work."""
    store, images = tools.store, [photo.image for photo in photos]
    if keep:
        store.fill(tools.kind if tools.config.image_encoder.cache else "pooled", images, digests)
        return store.read("pooled", images, digests)
    parts = []
    with progress("Encoding images", len(images)) as advance:
        for start in range(0, len(images), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            parts.append(store.read("pooled", images[rows], digests[rows]))
            advance(len(parts[-1]))
    return np.concatenate(parts)


def _require_concepts(classes: Sequence[str], lists: ConceptLists | None, allow_bare: bool) -> None:
    if classes and lists is None:
        raise MucilError(
            f"There are no concepts for the new classes {listing(classes)}. List some in a file, and name it with "
            "--concepts. mucil concepts suggest can draft one."
        )
    found, unused = lists_by_class(classes, {}, lists or ConceptLists({}))
    if lists and (bare := [name for name in classes if name not in found or not (allow_bare or found[name])]):
        raise MucilError(f"No concepts for {listing(bare)} in {lists.source}.{suggest(bare[0], unused)} List some.")


def _distinct(given: Sequence[Record], photos: Sequence[Photo]) -> list[Record]:
    """One record for each image. An image that comes under two classes at once cannot be learned as either."""
    index, copies = Index(), collections.defaultdict(list)
    for position, record in enumerate(given):
        first = position if (found := index.find(record)) is None else found
        index.add(record, first)
        copies[first].append(position)
    kept = []
    for first, positions in copies.items():
        if len({given[position].class_id for position in positions}) > 1:
            twins = [f"{photos[position].image.name} ({photos[position].label})" for position in positions]
            log.warning("Leaving out one image that is in several classes: %s.", listing(twins))
        else:
            kept.append(given[first])
    if repeats := sum(len(positions) - 1 for positions in copies.values()):
        log.info("Passing over %s of other images here.", counted(repeats, "copy"))
    return kept


def _sort(draft: Draft, tools: Tools, given: Sequence[Record]) -> tuple[list[str], bool]:
    """New images go into the lesson, and the records of known ones are brought up to date."""
    index, classes, hindrance = Index(draft.records), draft.syllabus.classes, draft.why_not_afresh(tools)
    notes, known, updated, is_regrouped, moved = [], 0, 0, False, set()
    fresh = []
    for record in given:
        if (position := index.find(record)) is None:
            fresh.append(record.class_id)
            draft.lesson.append(record)
            continue
        old = draft.records[position]
        now = dataclasses.replace(old, path=record.path or old.path, group=record.group or old.group)
        if record.class_id != old.class_id:
            notes.append(edits.relabelling(now, classes[old.class_id], classes[record.class_id]))
            now = dataclasses.replace(now, class_id=record.class_id)
            if hindrance:
                moved.add(position)
                draft.lesson.append(dataclasses.replace(now, digest=record.digest))
            draft.is_unlearned = not hindrance
        else:
            known += 1
            updated += (now.path, now.group) != (old.path, old.group)
        is_regrouped |= now.group != old.group
        draft.records[position] = now
    draft.records = [record for position, record in enumerate(draft.records) if position not in moved]
    if moved:
        log.warning("This model learns the new labels, but cannot unlearn the old ones: %s.", hindrance)
    if known:
        log.info("Passing over %s that the model has learned already.", counted(known, "image"))
    if not draft.is_all_recorded:
        log.warning("This model has no records of some images. If any of those is given again, it counts twice.")
    if fresh:
        notes.insert(0, f"Learned {counted(len(fresh), 'image')} of {counted(len(set(fresh)), 'class')}.")
    if updated:
        notes.append(f"Noted a new path or group for {counted(updated, 'image')}.")
    return notes, is_regrouped


def _add_concepts(draft: Draft, lists: ConceptLists, old_classes: set[int], old_concepts: set[str]) -> None:
    """A lesson only adds: a file that lacks a concept does not take it away."""
    syllabus, fuller = draft.syllabus, []
    for number, concepts in sorted(syllabus.listed(lists)[0].items()):
        had = syllabus.lists[number]
        syllabus.set_concepts(number, [*had, *concepts])
        if number in old_classes and (gained := [it for it in syllabus.lists[number] if it not in had]):
            draft.summary.append(f"{syllabus.classes[number]!r} now also has {listing(gained)}.")
        fuller += [syllabus.classes[number]] if set(had) - set(concepts) else []
    if new := [concept for concept in syllabus.concepts if concept not in old_concepts]:
        draft.summary.append(f"Added {counted(len(new), 'concept')}: {listing(new)}.")
    if fuller:
        log.info("%s keep concepts that %s lacks. mucil edit --concepts removes them.", listing(fuller), lists.source)
