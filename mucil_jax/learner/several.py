"""A multi-label model's records: starting them, changing what one says of each class, and the edits that do so.

A record says that a class is present, or that it is absent, or nothing. It says nothing of a class that came later.
"""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from mucil_jax.errors import Argument, Call, Fix, InputError, Setting, UnsupportedError
from mucil_jax.files import label_lists, names
from mucil_jax.learner.draft import Draft
from mucil_jax.methods.abilities import Voting
from mucil_jax.model import events
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.components import Components
from mucil_jax.model.labels import Claim, ClassLabel, Source
from mucil_jax.model.records import Record

BY_HAND = Source("correction")


def allowed(draft: Draft, components: Components) -> Draft:
    """Makes a model multi-label, or raises if it cannot be. Each learned photo lacks all classes but its own."""
    flag = Argument("multi_label")
    if not isinstance(components.method, Voting):
        raise UnsupportedError(
            f"{components.config.method} gives each photo one class, so it cannot learn with ",
            flag,
            ".",
            Fix("Learn a model with ", Setting("method", "region_votes"), ", which keeps records."),
        )
    if not (draft.keeps_records and draft.is_all_recorded):
        raise UnsupportedError("With ", flag, ", a model needs records of all its images, since it is fitted on them.")
    if components.config.image_encoder.adapt and not draft.old:
        raise UnsupportedError(
            Setting("image_encoder.adapt"), " needs one class a photo, so it cannot go with ", flag, "."
        )
    if draft.catalog.is_multi_label:
        return draft
    catalog = dataclasses.replace(draft.catalog, is_multi_label=True)
    for class_id, name in draft.catalog.classes.items():
        if not label_lists.real([name]):  # The folder "no class" was a class until now.
            catalog = catalog.without_class(class_id)
    records = {
        at: with_classes(it, catalog.classes.keys() & it.class_ids, catalog.classes)
        for at, it in draft.by_position().items()
    }
    draft = dataclasses.replace(draft.amending(records), catalog=catalog)
    return draft.noting(events.SeveralLabelsAllowed())


def with_classes(record: Record, present: Iterable[int], known: Iterable[int], source: Source = BY_HAND) -> Record:
    """Returns a record that shows just the `present` classes, and lacks the others that are `known`.

    A class that it showed already keeps its source and its boxes.
    """
    before = {it.class_id: it for it in record.classes}
    classes = {it: before.get(it) or ClassLabel(class_id=it, source=source) for it in present}
    return dataclasses.replace(
        record,
        classes=tuple(classes.values()),
        absent=tuple(sorted(set(known) - classes.keys())),
        boxes=tuple(box for box in record.boxes if box.class_id in classes),
        disputes=record.disputes if classes.keys() == before.keys() else (),
        is_kept=record.is_kept and classes.keys() == before.keys(),
    )


def merged(record: Record, class_id: int, target_id: int) -> Record:
    """Joins two classes. A photo lacks the joined one only if it is known to lack both."""
    lacks_both = {class_id, target_id} <= set(record.absent)
    known = set(record.absent) - ({class_id} if lacks_both else {class_id, target_id})
    moved = record.with_class(class_id, target_id)
    return with_classes(moved, moved.class_ids, known)


def without(record: Record, class_id: int) -> Record:
    """Returns a record that says nothing of one class."""
    return with_classes(record, (it for it in record.class_ids if it != class_id), set(record.absent) - {class_id})


def names_of(class_ids: Collection[int], catalog: Catalog) -> str:
    """Writes a photo's classes as one text, in the model's order."""
    return label_lists.joined(catalog.classes[it] for it in sorted(class_ids))


def relabelling(catalog: Catalog, before: Record, after: Record) -> events.ImageRelabelled:
    """Returns the event of giving a learned photo other classes."""
    old, new = (names_of(it.class_ids, catalog) for it in (before, after))
    return events.ImageRelabelled(digest=after.digest, path=after.path or None, old=old, new=new)


def relabel(draft: Draft, position: int, record: Record, classes: Sequence[str]) -> Draft:
    """Gives the photo at a position just these classes, by hand."""
    catalog = draft.catalog
    now = with_classes(record, map(catalog.require, classes), catalog.classes)
    if set(now.class_ids) != set(record.class_ids):
        draft = draft.noting(relabelling(catalog, record, now))
    elif now.absent != record.absent:
        draft = draft.noting(events.AbsencesNoted(images=1))
    else:
        return draft
    return draft.amending({position: corrected(now)})


def split(given: Sequence[str], catalog: Catalog) -> Sequence[str]:
    """Splits each text such as "rust | miner" for a multi-label model, unless it is one class's name."""
    known = set(map(names.loose, catalog.all_names()))
    return [name for it in given for name in label_lists.in_cell(it, known)] if catalog.is_multi_label else given


def require_one(given: Sequence[str]) -> str:
    """Returns the class that an edit of a single-label model gives a photo, or raises."""
    if len(given) > 1:
        raise InputError(
            f"An image has one class in this model, and cannot be given {label_lists.joined(given)!r}.",
            Fix("Make it multi-label first, with ", Call("learn", "multi_label", "True"), "."),
        )
    return given[0] if given else ""


def corrected(record: Record) -> Record:
    """Notes that a person has set a photo's classes by hand."""
    return dataclasses.replace(record, claims=tuple(dict.fromkeys([*record.claims, Claim(label="", source=BY_HAND)])))
