"""`edit`: correcting a model's classes and photos without the photos themselves. Each function returns a new draft."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.errors import Call, Fix, InputError, UnsupportedError
from mucil_jax.files import label_lists
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.learner import corrections, purging, several
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.locating import RecordFinder, is_at_hand
from mucil_jax.learner.reading import one_read_by
from mucil_jax.methods.abilities import Seeing
from mucil_jax.model import events
from mucil_jax.model.catalog import Catalog, checked_name
from mucil_jax.model.components import Components
from mucil_jax.model.labels import ClassLabel, Source
from mucil_jax.model.records import Dropped, Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


def rename(draft: Draft, new_names: Mapping[str, str]) -> Draft:
    """Gives classes new names."""
    catalog = draft.catalog
    by_id = {catalog.require(old): new for old, new in new_names.items()}
    if catalog.is_multi_label and len(label_lists.real(by_id.values())) < len(by_id):
        raise InputError(f"{label_lists.NO_CLASS!r} stands for a photo that shows none. Choose another name.")
    changed = {class_id: new for class_id, new in by_id.items() if catalog.classes[class_id] != new}
    draft = draft.noting(*(events.ClassRenamed(old=catalog.classes[it], new=new) for it, new in changed.items()))
    return dataclasses.replace(draft, catalog=catalog.renamed(changed))


def release(draft: Draft, former_names: Iterable[str]) -> Draft:
    """Frees former names, so that new classes can take them."""
    for name in former_names:
        draft = dataclasses.replace(draft, catalog=draft.catalog.without_former_name(name))
        draft = draft.noting(events.NameReleased(name=name))
    return draft


def merge(draft: Draft, targets: Mapping[str, str]) -> Draft:
    """Moves each class into its target. If several go into a class that does not exist, the first takes that name."""
    for name, target in targets.items():
        catalog = draft.catalog
        class_id = catalog.require(name)
        if not catalog.find([target]) and list(targets.values()).count(target) > 1:
            draft = rename(draft, {name: target})
            continue
        target_id = catalog.require(target)
        if target_id == class_id:
            raise InputError(f"{name!r} and {target!r} are one class already.")
        merged = {gone: target_id if into == class_id else into for gone, into in draft.merged.items()}
        if catalog.is_multi_label:
            moved = {at: several.merged(it, class_id, target_id) for at, it in draft.by_position().items()}
        else:
            moved = {at: it.with_class(class_id, target_id) for at, it in draft.of_class(class_id).items()}
        draft = draft.amending(moved)
        draft = dataclasses.replace(
            draft, catalog=catalog.merged(class_id, target_id), merged=merged | {class_id: target_id}
        )
        draft = draft.noting(events.ClassMerged(name=catalog.classes[class_id], target=catalog.classes[target_id]))
    return draft


def remove(draft: Draft, components: Components, classes: Iterable[str]) -> Draft:
    """Drops classes with their photos. A photo that shows another class too stays."""
    for class_id in dict.fromkeys([draft.catalog.require(name) for name in classes]):
        own = draft.of_class(class_id)
        gone = {position: record for position, record in own.items() if len(record.classes) == 1}
        draft = _dropping(draft, components, gone, with_class=True)
        if draft.catalog.is_multi_label:  # The photos that stay must not bring it back.
            own_names = [name for name, it in draft.catalog.all_names().items() if it == class_id]
            draft = dataclasses.replace(draft, dropped=(*draft.dropped, Dropped([], own_names, with_class=True)))
        name = draft.catalog.classes[class_id]
        draft = draft.noting(events.ClassRemoved(name=name, images=len(gone), kept=len(own) - len(gone)))
        draft = without_class(draft, class_id)
    return draft


def without_class(draft: Draft, class_id: int) -> Draft:
    """Drops a class from the catalog, and from what the records of a multi-label model say."""
    if draft.catalog.is_multi_label:
        draft = draft.amending({at: several.without(it, class_id) for at, it in draft.by_position().items()})
    return dataclasses.replace(draft, catalog=draft.catalog.without_class(class_id))


def remove_emptied_classes(draft: Draft) -> Draft:
    """Drops the classes whose last photo has been forgotten or relabelled."""
    if not (draft.must_unlearn and draft.is_all_recorded):
        return draft
    for class_id in sorted(draft.catalog.classes.keys() - draft.records.class_counts().keys()):
        draft = draft.noting(events.ClassRemoved(name=draft.catalog.classes[class_id], images=0))
        draft = without_class(draft, class_id)
    return draft


def relabel(
    draft: Draft, components: Components, pairs: Sequence[tuple[Picture, Sequence[str]]], lists: ConceptLists | None
) -> Draft:
    """Moves learned photos to other classes. The class may be a new one, if `lists` has concepts for it.

    In a multi-label model a photo gets all the classes that it is paired with, and lacks every other.
    """
    if not pairs:
        return draft
    own_names = draft.old_catalog.classes.values()  # Those that this edit has just changed are still meant.
    finder = RecordFinder(draft, components)
    changed: dict[int, Record] = {}
    wanted: dict[int, list[str]] = {}
    for image, given in pairs:
        position = finder.position(one_read_by(components.config, image))
        record = changed.get(position, finder.records[position])
        given = several.split(given, draft.catalog)
        for name in given:
            if not draft.catalog.find([name]) and lists and name in lists_by_class([name], {}, lists)[0]:
                draft = dataclasses.replace(draft, catalog=draft.catalog.with_classes([checked_name(name)]))
                draft = draft.noting(events.ClassesAdded(names=[name]))
        if draft.catalog.is_multi_label:
            wanted.setdefault(position, []).extend(given)
            continue
        name = several.require_one(given)
        label = ClassLabel(class_id=draft.catalog.require(name), source=Source("correction"))
        if label.class_id != record.class_id:
            corrections.refuse_former_names(draft.catalog, [name], own_names)
            draft = draft.noting(relabelling(draft.catalog, record, label.class_id))
            changed[position] = corrections.relabelled(record, label, draft.catalog)
    for position, given in wanted.items():
        corrections.refuse_former_names(draft.catalog, given, own_names)
        draft = several.relabel(draft, position, finder.records[position], given)
    return draft.amending(changed)


def relabelling(catalog: Catalog, record: Record, class_id: int) -> events.ImageRelabelled:
    """Returns the event of moving a learned photo to another class."""
    old = catalog.classes[record.class_id]
    return events.ImageRelabelled(
        digest=record.digest, path=record.path or None, old=old, new=catalog.classes[class_id]
    )


def forget(draft: Draft, components: Components, images: Sequence[Picture]) -> Draft:
    """Drops learned photos, and the clicks and the boxes to ignore on any photos."""
    if not images:
        return draft
    finder = RecordFinder(draft, components)
    positions = set()
    for image in images:
        photo = one_read_by(components.config, image)
        unclicked = _forget_clicks(draft, components, photo)
        draft = unclicked or draft
        unboxed = purging.forget_boxes(draft, photo)
        draft = unboxed or draft
        was_marked = unclicked or unboxed
        if finder.is_dropped(photo):
            log.info("The model has forgotten %s already.", photo.image.name)
        elif (
            not was_marked or finder.by_content(photo) is not None or (not is_at_hand(photo) and finder.has_path(photo))
        ):
            positions.add(finder.position(photo))
    gone = finder.records.by_position(sorted(positions))
    forgotten = (events.ImageForgotten(digest=it.digest, path=it.path or None) for it in gone.values())
    return _dropping(draft, components, gone).noting(*forgotten)


def _forget_clicks(draft: Draft, components: Components, photo: Photo) -> Draft | None:
    """Drops the clicks on a photo, which is known by its path if its file is gone. Returns None if there are none."""
    if is_at_hand(photo):
        pixels = pixel_digest(photo.image) if draft.clicked else None  # Its tags may have changed since the click.
        digests = [photo.image.digest(), *(record.digest for record in draft.clicked if record.pixels == pixels)]
    else:
        digests = [record.digest for record in draft.clicked if record.path == photo.place]
    unclicked = _without_clicks(draft, components, digests)
    return unclicked and unclicked.noting(events.ClicksForgotten(digest=digests[0], path=photo.path or None))


def _without_clicks(draft: Draft, components: Components, digests: Collection[str]) -> Draft | None:
    """Takes the clicks on some photos from the method and from `clicked`. Returns None if the method has none."""
    if not (digests and isinstance(components.method, Seeing) and (before := draft.state())):
        return None
    state = before
    for digest in digests:
        state = components.method.without_clicks(state, digest) or state
    gone = dict.fromkeys(position for position, record in enumerate(draft.clicked) if record.digest in digests)
    return None if state is before else dataclasses.replace(draft, prepared=state, clicked=draft.clicked.amended(gone))


def _dropping(draft: Draft, components: Components, gone: Mapping[int, Record], with_class: bool = False) -> Draft:
    """Takes photos out, with the clicks on their copies, and remembers that, so that no lesson brings them back."""
    adaptation = draft.old.adaptation if draft.old else None
    if adaptation and (count := int(adaptation.has_trained_on(it.digest for it in gone.values()).sum())):
        log.warning(
            "The encoder's adapters keep what they learned from %d of the dropped images. "
            "Only a new model is free of that.",
            count,
        )
    identities = {key for record in gone.values() for key in record.identities()}
    copies = [record.digest for record in draft.clicked if not identities.isdisjoint(record.identities())]
    draft = _without_clicks(draft, components, copies) or draft
    dropped = (corrections.dropped(record, draft.catalog, with_class) for record in gone.values())
    return dataclasses.replace(draft.amending(dict.fromkeys(gone)), dropped=(*draft.dropped, *dropped))


def keep_records(draft: Draft, components: Components, wanted: bool | None) -> Draft:
    """Starts or stops keeping records for a lesson, if that is wanted. A lesson never drops those that there are."""
    if wanted is None or wanted == draft.keeps_records:
        return draft
    if wanted:
        return dataclasses.replace(draft, keeps_records=True).noting(events.RecordsSwitched(keeps_records=True))
    if draft.old_records:
        drop = Call("edit", "drop_records", "True")
        raise InputError(
            f"This model has records of {counted(len(draft.old_records), 'image')}, and a lesson does not erase them.",
            Fix("Learn with records, or drop them first with ", drop, ", which can be undone."),
        )
    return drop_records(draft, components)


def drop_records(draft: Draft, components: Components) -> Draft:
    """Drops the model's records, and keeps none from now on."""
    if not draft.keeps_records:
        return draft
    if draft.catalog.is_multi_label:
        raise UnsupportedError("A multi-label model is fitted on its records, so it cannot drop them.")
    if isinstance(components.method, Seeing):
        log.warning("%s still keeps sketches of some photos, without their names.", components.config.method)
    return dataclasses.replace(draft, keeps_records=False).noting(events.RecordsSwitched(keeps_records=False))


def reword(draft: Draft, components: Components) -> Draft:
    """Has the model fitted again if its subject has been changed."""
    about = components.config.options.get("about")
    if draft.old is None or about == draft.old.config.options.get("about"):
        return draft
    return dataclasses.replace(draft, prepared=draft.state()).noting(events.SubjectChanged(about=about or None))
