"""A person's answers about which concepts single photos show: reading them, and noting them in the records."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.concepts.photo_labels import read_photo_concepts
from mucil_jax.errors import Argument, Fix, InputError, Message, NotFoundError, Setting, UnsupportedError, listing
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.learner.class_lists import only_in
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.reading import checked_phrase, one_read_by, source_of_argument
from mucil_jax.methods.tags import tags_of
from mucil_jax.model import events
from mucil_jax.model.components import Components
from mucil_jax.model.labels import Source
from mucil_jax.model.records import Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted

PhotoConcepts = str | os.PathLike[str] | Mapping[Any, Mapping[str, bool]]

_ARGUMENT = Argument("photo_concepts")


class Answers(NamedTuple):
    """Whether each of some photos shows some concepts, and who says so."""

    by_photo: Sequence[tuple[Photo, Mapping[str, bool]]]
    source: Source


def read(given: PhotoConcepts | None, components: Components) -> Answers:
    """Reads the `photo_concepts` argument, or raises if the method has no use for it."""
    source = source_of_argument(given)
    if given is None:
        return Answers([], source)
    if tags_of(components.method).restates_class:
        raise UnsupportedError(
            f"{components.config.method} learns concepts from class lists alone.",
            Fix("Leave out ", _ARGUMENT, ", or learn a new model with ", Setting("method", "region_votes"), "."),
        )
    by_photo = read_photo_concepts(user_path(given)) if isinstance(given, str | os.PathLike) else given
    if not isinstance(by_photo, Mapping) or not all(isinstance(own, Mapping) for own in by_photo.values()):
        raise InputError(_ARGUMENT, " must be a file, or a dict from each image to a dict of concept to bool.")
    found = []
    for image, own in by_photo.items():
        known = {concept: it for concept, it in own.items() if not names.is_missing(it)}
        if odd := [it for it in known.values() if it not in (True, False)]:
            raise InputError(f"A photo's label for a concept must be True, False or None, not {odd[0]!r}.")
        photo = one_read_by(components.config, image)
        found.append((photo, {checked_phrase(concept): bool(it) for concept, it in known.items()}))
    return Answers(found, source)


def note_listed(draft: Draft, components: Components, lists: ConceptLists | None, is_correction: bool) -> Draft:
    """Notes the answers that the class lists were made from, as far as the model can use them."""
    if not (lists and lists.by_photo):
        return draft
    if tags_of(components.method).restates_class:
        log.info("%s learns from those class lists, and not from the single photos.", components.config.method)
        return draft
    # The file serves every lesson, so it may well label photos of later ones.
    listed = [(Photo.of_file(file), own) for file, own in lists.by_photo.items()]
    records = draft.new_records if draft.refit_obstacle(components) else draft.records
    learned = records.at_paths(photo.place for photo, _ in listed)
    found = [(photo, own) for photo, own in listed if photo.place in learned]
    return note(draft, Answers(found, source_of_argument(lists.source)), is_correction)


def note(draft: Draft, answers: Answers, is_correction: bool) -> Draft:
    """Notes which concepts single photos show.

    An answer replaces an earlier one for the same photo and concept. Only a correction replaces a correction.
    """
    if not answers.by_photo:
        return draft
    source = dataclasses.replace(answers.source, kind="correction") if is_correction else answers.source
    catalog = draft.catalog
    spelling = {names.loose(concept): concept for concept in catalog.concepts}
    changed: dict[int, Record] = {}
    held = 0
    for position, as_learned, own in _matched(answers, draft):
        spelt = {it: it if it in catalog.concepts else spelling.setdefault(names.loose(it), it) for it in own}
        record = changed.get(position, as_learned)
        before = record.concepts
        differing = {spelt[concept]: it for concept, it in own.items() if before.get(spelt[concept]) != it}
        fixed = set() if is_correction else _corrected(record)
        held += len(differing.keys() & fixed)
        if news := {concept: it for concept, it in differing.items() if concept not in fixed}:
            changed[position] = record.with_answers(news, source)
    if held:
        cause = f"Keeping your corrections of {counted(held, 'label')} of single photos."
        log.warning(Message(cause, Fix("To replace them, use ", Argument("overrule"), ".")))
    if not changed:
        return draft
    catalog = catalog.with_concepts(concept for position in sorted(changed) for concept in changed[position].concepts)
    draft = draft.amending(changed).noting(events.ConceptsAnswered(images=len(changed)))
    if new := only_in(catalog.concepts, draft.catalog.concepts):
        draft = draft.noting(events.ConceptsAdded(concepts=new, listed=False))
    return dataclasses.replace(draft, catalog=catalog)


def _corrected(record: Record) -> set[str]:
    return {concept for own in record.answers if own.source.kind == "correction" for concept in own.shown}


def _matched(answers: Answers, draft: Draft) -> list[tuple[int, Record, Mapping[str, bool]]]:
    """Finds each photo's record and its position: by its content, or by its path if the file is gone."""
    photos = [photo for photo, _ in answers.by_photo]
    digests = ["" if it.path and not user_path(it.path).is_file() else it.image.digest() for it in photos]
    gone = [photo.place for photo, digest in zip(photos, digests, strict=True) if not digest]
    records = draft.with_identities(digests) | draft.at_paths(gone)
    by_digest = {record.digest: position for position, record in records.items()}
    by_path = {record.path: position for position, record in records.items()}
    found = []
    unlearned = []
    for (photo, own), digest in zip(answers.by_photo, digests, strict=True):
        position = by_digest.get(digest) if digest else by_path.get(photo.place)
        if position is None:
            unlearned.append(photo.image.name)
        else:
            found.append((position, records[position], own))
    if not found:
        raise NotFoundError(_ARGUMENT, f" names no photo that the model has a record of: {listing(unlearned, 3)}.")
    if unlearned:
        log.warning("Passing over the labels of photos that the model has not learned: %s.", listing(unlearned, 3))
    return found
