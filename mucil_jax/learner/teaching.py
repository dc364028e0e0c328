"""Teaching concepts: reading class lists, labels of single photos and clicks on parts, and noting the last two."""

import collections
import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from mucil_jax.concepts import wording
from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.concepts.photo_labels import read_photo_concepts
from mucil_jax.concepts.points import read_points
from mucil_jax.concepts.reading import given_concepts, read_concept_file
from mucil_jax.encoders.kinds import TOKENS
from mucil_jax.encoders.protocols import view_in_file
from mucil_jax.errors import InputError, NotFoundError, UnsupportedError, listing, suggest
from mucil_jax.files import names
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.learner.edits import RecordFinder, only_in
from mucil_jax.learner.reading import checked_phrase, one_read_by, readable
from mucil_jax.methods.abilities import Click, RestatesClass, Taught
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record
from mucil_jax.model.updating import Update
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted

Concepts = str | os.PathLike[str] | Mapping[str, Sequence[str]] | Sequence[str]
PhotoConcepts = str | os.PathLike[str] | Mapping[Any, Mapping[str, bool]]
Points = str | os.PathLike[str] | Iterable[tuple[Picture, str, float, float]]
PhotoLabels = Sequence[tuple[Photo, Mapping[str, bool]]]
# A `lesson` leaves alone the labels of single photos that a `correction` has changed.
Role = Literal["lesson", "correction"]


def read_lists(
    given: Concepts | None,
    layout: str | None,
    update: Update,
    new_names: Sequence[str] = (),
    photos: Sequence[Photo] = (),
) -> ConceptLists | None:
    """Reads the `concepts` argument. It is expected to name the model's classes, `new_names`, or those of `photos`."""
    if layout and not isinstance(given, str | os.PathLike):
        raise InputError("`concepts_layout` says how a concept file is laid out. Name one with `concepts`.")
    if given is None:
        return None
    if isinstance(given, Mapping | list | tuple):
        return given_concepts(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "`concepts` must be the path of a file, a dict from each class to a list of concepts, or one list."
        )
    classes = [*update.catalog.all_names(), *new_names, *dict.fromkeys(photo.label for photo in photos)]
    class_of = {record.path: update.catalog.classes[record.class_id] for record in update.records}
    class_of |= {photo.place: photo.label for photo in photos}
    return read_concept_file(user_path(given), classes, class_of, layout=layout)


def label_as_listed(update: Update, components: Components, lists: ConceptLists | None, role: Role) -> Update:
    """Notes the labels of single photos that the class lists were made from, as far as the model can use them."""
    if not (lists and lists.by_photo):
        return update
    if isinstance(components.method, RestatesClass):
        log.info("%s learns from those class lists, and not from the single photos.", components.config.method)
        return update
    # The file serves every lesson, so it may well label photos of later ones.
    records = update.new_records if update.refit_obstacle(components) else update.all_records
    learned = {record.path for record in records}
    labels = [(photo, own) for file, own in lists.by_photo.items() if (photo := Photo.of_file(file)).place in learned]
    return label_photos(update, labels, role)


def read_labels(given: PhotoConcepts | None, components: Components) -> PhotoLabels:
    """Reads the `photo_concepts` argument, or raises if the method has no use for it."""
    if given is None:
        return []
    if isinstance(components.method, RestatesClass):
        raise UnsupportedError(
            f"{components.config.method} learns concepts from class lists alone. Leave out `photo_concepts`, or learn "
            "a new model with `method=grounded_cbm`."
        )
    by_photo = read_photo_concepts(user_path(given)) if isinstance(given, str | os.PathLike) else given
    if not isinstance(by_photo, Mapping) or not all(isinstance(own, Mapping) for own in by_photo.values()):
        raise InputError("`photo_concepts` must be a file, or a dict from each image to a dict of concept to bool.")
    labels = []
    for image, own in by_photo.items():
        known = {concept: it for concept, it in own.items() if not names.is_missing(it)}
        if odd := [it for it in known.values() if it not in (True, False)]:
            raise InputError(f"A photo's label for a concept must be True, False or None, not {odd[0]!r}.")
        photo = one_read_by(components.config, image)
        labels.append((photo, {checked_phrase(concept): bool(it) for concept, it in known.items()}))
    return labels


def label_photos(update: Update, labels: PhotoLabels, role: Role) -> Update:
    """Notes which concepts single photos show. A label replaces an earlier one for the same photo and concept."""
    if not labels:
        return update
    records = list(update.all_records)
    catalog = update.catalog
    spelling = {names.loose(concept): concept for concept in catalog.concepts}
    changed = set()
    held = 0
    for position, own in _matched(labels, records):
        spelt = {it: it if it in catalog.concepts else spelling.setdefault(names.loose(it), it) for it in own}
        record = records[position]
        given = {spelt[concept]: it for concept, it in own.items()}
        if role == "lesson":
            held += sum(concept in record.corrected and it != record.concepts[concept] for concept, it in given.items())
            given = {concept: it for concept, it in given.items() if concept not in record.corrected}
        concepts = {**record.concepts, **given}
        if concepts != record.concepts:
            news = [concept for concept, it in given.items() if record.concepts.get(concept) != it]
            corrected = tuple(dict.fromkeys([*record.corrected, *(news if role == "correction" else ())]))
            records[position] = dataclasses.replace(record, concepts=concepts, corrected=corrected)
            changed.add(position)
    if held:
        count = counted(held, "label")
        log.warning("Keeping your corrections of %s of single photos. To replace them, use `overrule`.", count)
    if not changed:
        return update
    catalog = catalog.with_concepts(concept for position in sorted(changed) for concept in records[position].concepts)
    update = update.noting(f"Noted which concepts are in {counted(len(changed), 'photo')}.")
    if new := only_in(catalog.concepts, update.catalog.concepts):
        update = update.noting(f"Added {counted(len(new), 'concept')} that no class lists: {listing(new)}.")
    old = len(update.records)
    return dataclasses.replace(
        update,
        catalog=catalog,
        records=tuple(records[:old]),
        new_records=tuple(records[old:]),
        must_unlearn=update.must_unlearn or min(changed) < old,
    )


def _matched(labels: PhotoLabels, records: Sequence[Record]) -> list[tuple[int, Mapping[str, bool]]]:
    """Finds each photo's record: by its content, or by its path if the file is gone."""
    by_digest = {record.digest: position for position, record in enumerate(records)}
    by_path = {record.path: position for position, record in enumerate(records)}
    found = []
    unlearned = []
    for photo, own in labels:
        is_gone = photo.path and not user_path(photo.path).is_file()
        position = by_path.get(photo.place) if is_gone else by_digest.get(photo.image.digest())
        if position is None:
            unlearned.append(photo.image.name)
        else:
            found.append((position, own))
    if not found:
        raise NotFoundError(f"`photo_concepts` names no photo that the model has a record of: {listing(unlearned, 3)}.")
    if unlearned:
        log.warning("Passing over the labels of photos that the model has not learned: %s.", listing(unlearned, 3))
    return found


def point(update: Update, components: Components, given: Points) -> Update:
    """Teaches where parts are, from clicks on any photos."""
    method = components.method
    if not isinstance(method, Taught):
        raise UnsupportedError(
            f"{components.config.method} cannot learn from clicks. Learn a new model with `method=grounded_cbm`."
        )
    assert update.old is not None
    state = update.state or update.old.state
    points = read_points(user_path(given)) if isinstance(given, str | os.PathLike) else given
    clicks = _clicks(points, update, components)
    parts = list(dict.fromkeys(click.part for click in clicks))
    served = collections.defaultdict(list)
    for concept in update.catalog.concepts:
        served[wording.named_part(concept, parts)].append(concept)
    if idle := [part for part in parts if part not in served]:
        if len(idle) == len(parts):
            words = {word for concept in update.catalog.concepts for word in concept.split()}
            raise NotFoundError(f"None of the model's concepts names {listing(idle)}.{suggest(idle[0], words)}")
        log.warning("No concept names %s yet. Those clicks are kept for later ones.", listing(idle))
    for part in parts:
        photos = counted(sum(click.part == part for click in clicks), "photo")
        use = f", for {listing(served[part], 3)}" if served[part] else ""
        update = update.noting(f"Learned where {part!r} is from {photos}{use}.")
    return dataclasses.replace(update, state=method.with_clicks(state, clicks))


def _clicks(points: Iterable[tuple[Picture, str, float, float]], update: Update, components: Components) -> list[Click]:
    """Checks the points against their photos, and gathers those on one part of one photo."""
    store = components.encoders.frozen().store
    rows = list(points)
    if not rows or any(not isinstance(row, Sequence) or len(row) != 4 for row in rows):
        raise InputError("`points` must be a file, or a list of (image, concept, x, y) with at least one entry.")
    if odd := [it for row in rows for it in row[2:] if not isinstance(it, numbers.Real)]:
        raise InputError(f"A point's x and y must be numbers, not {odd[0]!r}.")
    photos = [one_read_by(components.config, row[0]) for row in rows]
    photos, digests = readable(store, photos, skip_damaged=False, may_skip=False)
    by_photo = collections.defaultdict(list)
    for digest, photo, (_, part, x, y) in zip(digests, photos, rows, strict=True):
        by_photo[digest].append((photo, wording.part_name(checked_phrase(part)), x, y))
    finder = RecordFinder(update, components)
    clicks = []
    for digest, own in by_photo.items():
        source = own[0][0].image
        image = source.load()
        left, top, right, bottom = view_in_file(store.encoder, image)
        by_part = collections.defaultdict(list)
        for _, part, x, y in own:
            if not (math.isfinite(x + y) and left <= x <= right and top <= y <= bottom):
                raise InputError(
                    f"The point ({x:g}, {y:g}) for {part!r} is outside {source.name}, of which the model sees x from "
                    f"{left:g} to {right:g} and y from {top:g} to {bottom:g}. Give pixels of the upright photo."
                )
            by_part[part].append(((x - left) / (right - left), (y - top) / (bottom - top)))
        (tokens,) = store.read(TOKENS, [source], [digest])
        # Clicks on a copy of a learned photo go when that photo is forgotten.
        position = finder.by_content(own[0][0])
        owner = digest if position is None else update.records[position].digest
        clicks += [Click(owner, tokens, part, places) for part, places in by_part.items()]
    if all(row[2] <= 1 and row[3] <= 1 for row in rows):
        raise InputError("All the points lie within one pixel of the corner. Give x and y in pixels, not as shares.")
    return clicks


def reword(update: Update, components: Components) -> Update:
    """Fits the model again if its subject has been changed."""
    about = components.config.options.get("about")
    if update.old is None or about == update.old.config.options.get("about"):
        return update
    update = dataclasses.replace(update, state=update.state or update.old.state)
    return update.noting(f"The photos are of {about!r}." if about else "The photos' subject is inferred again.")
