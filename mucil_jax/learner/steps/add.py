"""Step 2 of a lesson: labelling its records, and adding them to the model's.

A photo is new, or known and only brought up to date, or known and relabelled. The classes' concepts follow.
Where a lesson lists none, a method whose classes need them chooses them here, which loads its text encoder.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.errors import InputError, Message, listing
from mucil_jax.files import label_lists, names
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner import burst_groups, class_lists, corrections, edits, photo_answers
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.given_boxes import GivenBoxes
from mucil_jax.learner.steps import add_several
from mucil_jax.learner.steps.encode import Identified
from mucil_jax.learner.steps.entries import Entries, Entry, Known, PassedOver
from mucil_jax.model import events
from mucil_jax.model.catalog import checked_name
from mucil_jax.model.components import Components
from mucil_jax.model.labels import BoxLabel, ClassLabel
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


@dataclasses.dataclass(frozen=True, kw_only=True)
class Given:
    """What a person gives in one lesson.

    Attributes:
        photos: With their labels.
        lists: The classes' concepts, or one list to choose from; None leaves the choice to the method.
        answers: Which concepts single photos show.
        overrule: Whether the lesson may undo earlier corrections.
        as_renamed: Former names under which photos may enter their renamed or merged classes.
        set_aside: The class to set aside, or "" for none; None leaves that as it is.
        miss_rate: Its miss rate; None likewise.
        boxes: Where the photos' subjects are, apart from the boxes that come with their labels.
    """

    photos: Sequence[Photo]
    lists: ConceptLists | None
    answers: photo_answers.Answers
    overrule: bool
    as_renamed: Collection[str]
    set_aside: str | None = None
    miss_rate: float | None = None
    boxes: GivenBoxes | None = None


def refuse_stray_boxes(photos: Iterable[Photo]) -> None:
    """Raises if an annotation's box lies outside its photo. One that only juts out a little will be cut to fit."""
    for photo in photos:
        for box in photo.boxes:
            width, height = box.frame or upright_size(photo.image)
            if box.is_outside(width, height):
                raise InputError(
                    f"In {photo.source}, a box around {box.label!r} lies outside {photo.image.name}: it reaches from "
                    f"{box.left:g}, {box.top:g} to {box.right:g}, {box.bottom:g}, and the photo ends at "
                    f"{width:g}, {height:g}. Correct it, or remove it."
                )


def with_new_classes(draft: Draft, components: Components, given: Given) -> Draft:
    """Adds a class for each label that means none yet, or raises if there can be no concepts for one."""
    labels = list(dict.fromkeys(label for photo in given.photos for label in photo.classes))
    if not (labels or draft.catalog.classes):
        raise InputError("None of these images has a class. Give a first lesson some that have one.")
    class_ids = draft.catalog.find(labels)
    for label, class_id in class_ids.items():
        if label != draft.catalog.classes[class_id]:
            log.info("Reading %r as the class %r.", label, draft.catalog.classes[class_id])
    new = [checked_name(label) for label in labels if label not in class_ids]
    remembered = corrections.remembered_labels(draft) if new else set()
    class_lists.require([name for name in new if names.loose(name) not in remembered], given.lists, components)
    return dataclasses.replace(draft, catalog=draft.catalog.with_classes(new))


def add(
    draft: Draft,
    components: Components,
    given: Given,
    photos: Sequence[Identified],
    records: Records,
    left_out: Sequence[Identified],
) -> Draft:
    """Returns the draft with the lesson in it.

    Args:
        draft: What `with_new_classes` returned.
        components: The model's.
        given: The lesson.
        photos: Those of its photos that were encoded.
        records: What `encode` made of them.
        left_out: Its other photos, which the model was told to forget.
    """
    judge = corrections.Judge(draft, [*photos, *left_out], given.overrule)
    for one in left_out:
        judge.admits(one.photo, [one.digest, one.pixels])  # It notes why the photo stays out.
    draft = dataclasses.replace(draft, images={it.digest: it.photo.image for it in photos})
    entries = Entries(photos, records)
    if draft.catalog.is_multi_label:
        draft, news = add_several.with_photos(draft, entries, judge, given.overrule, given.as_renamed)
    else:
        draft, news = _with_photos(draft, components, entries, judge, given.as_renamed)
    draft = _with_earlier_clicks(dataclasses.replace(draft, dropped=judge.gone))
    judge.report()

    draft = _without_empty_new_classes(draft)
    class_lists.require(list(class_lists.new_classes(draft).values()), given.lists, components)
    draft = edits.remove_emptied_classes(draft.noting(*news))
    draft = class_lists.extend(draft, components, given.lists, given.overrule)
    draft = photo_answers.note_listed(draft, components, given.lists, is_correction=given.overrule)
    return photo_answers.note(draft, given.answers, is_correction=given.overrule)


def _without_copies(entries: Entries, class_ids: Mapping[str, int]) -> Entries:
    """Keeps one entry for each photo. A photo that comes under two classes at once cannot be learned as either."""
    copies = entries.copies()
    left_out = dict.fromkeys(it.row for own in copies for it in own)
    surplus = len(left_out) - len(copies)
    for all_copies in copies:
        own = [it for it in all_copies if it.photo.authority != "guessed"] or all_copies
        if len({class_ids[it.photo.label] for it in own}) > 1:
            twins = [f"{it.photo.image.name} ({it.photo.label})" for it in own]
            cause = f"Leaving out one image that is in several classes: {listing(twins)}."
            log.warning(Message(cause, label_lists.ALLOW))
        else:
            del left_out[own[0].row]
    if surplus:
        log.info("Passing over %s of other images here.", counted(surplus, "copy"))
    return entries.changed(left_out)


def _with_photos(
    draft: Draft, components: Components, entries: Entries, judge: corrections.Judge, as_renamed: Collection[str]
) -> tuple[Draft, list[events.Event]]:
    """Adds the records of new photos, and brings those of known ones up to date. Also returns what that changed."""
    class_ids = draft.catalog.find({it.photo.label for it in entries.photos})
    obstacle = draft.refit_obstacle(components)
    fresh: list[str] = []  # Their labels.
    relabelled: list[str] = []
    relabellings = []
    amended: dict[int, Record | None] = {}
    passed_over = PassedOver()

    def decide(entry: Entry, known: Known | None) -> Record | None:
        photo = entry.photo
        label = ClassLabel(class_id=class_ids[photo.label], source=corrections.source_of(photo))
        record = dataclasses.replace(entry.record, classes=(label,), claims=(corrections.claim_of(photo),))
        if known is None:
            if not judge.admits_new(photo):
                return None
            fresh.append(photo.label)
            return _with_boxes(record, photo)
        position, before = known
        is_relabelled = record.class_id != before.class_id and judge.relabels(before, photo)
        now = dataclasses.replace(
            before,
            path=record.path or before.path,
            group=burst_groups.kept(record.group, before.group),
            claims=judge.noted(before, photo),
        )
        if is_relabelled:
            relabelled.append(photo.label)
            relabellings.append(edits.relabelling(draft.catalog, now, record.class_id))
            now = corrections.relabelled(now, label, draft.catalog)
        if now.class_id == record.class_id and now.has_view_of(record):
            now = _with_boxes(now, photo)
        if now != before:
            amended[position] = now
        if not is_relabelled:
            passed_over.note(before, now)
        elif obstacle:  # It can only be learned again, under its new label.
            amended[position] = None
            return dataclasses.replace(now, digest=record.digest, features=record.features)
        return None

    added = _without_copies(entries, class_ids).admitted(draft, judge).to_learn(draft, decide)
    corrections.refuse_former_names(draft.old_catalog, [*fresh, *relabelled], as_renamed)
    if relabelled and obstacle:
        log.warning("This model learns the new labels, but cannot unlearn the old ones: %s.", obstacle)
    updates = passed_over.report()
    if not draft.is_all_recorded:
        log.warning("This model has no records of some images. If any of those is given again, it counts twice.")
    learned = events.ImagesLearned(images=len(fresh), classes=len({class_ids[it] for it in fresh}))
    news = [*([learned] if fresh else []), *relabellings, *updates]
    return dataclasses.replace(draft, added=added).amending(amended), news


def _with_boxes(record: Record, photo: Photo) -> Record:
    """Gives a record the boxes that its photo came with, in place of other ones. A guess replaces none."""
    if not photo.boxes or (record.boxes and photo.authority == "guessed"):
        return record
    size = record.size or upright_size(photo.image)
    source = corrections.source_of(photo)
    boxes = tuple(
        BoxLabel(class_id=record.class_id, left=left, top=top, right=right, bottom=bottom, source=source)
        for left, top, right, bottom in (box.in_pixels(*size) for box in photo.boxes if box.label == photo.label)
        if left < right and top < bottom
    )
    is_as_before = [dataclasses.replace(box, source=source) for box in record.boxes] == list(boxes)
    return record if is_as_before or not boxes else dataclasses.replace(record, boxes=boxes, size=size)


def _with_earlier_clicks(draft: Draft) -> Draft:
    """Moves the clicks on photos that are now learned into their new records."""
    clicked = {record.digest: (position, record) for position, record in enumerate(draft.clicked)}
    moved: dict[int, Record | None] = {}
    joined = {}
    for digest, row in draft.added.find(clicked).items() if clicked else ():
        position, earlier = clicked[digest]
        moved[position] = None
        joined[row] = draft.added[row].with_points(earlier.points, earlier.size)
    return dataclasses.replace(draft, added=draft.added.amended(joined), clicked=draft.clicked.amended(moved))


def _without_empty_new_classes(draft: Draft) -> Draft:
    """Drops the new classes that were left without a photo, and notes the others."""
    new = class_lists.new_classes(draft)
    taught = draft.records.class_counts() if new else ()
    empty = [class_id for class_id in new if class_id not in taught]
    remembered = corrections.remembered_labels(draft) if empty else set()
    for class_id in empty:
        if names.loose(new[class_id]) not in remembered:  # Otherwise the user has been told why.
            log.warning("Leaving out the class %r: it has no image to learn from.", new[class_id])
        draft = edits.without_class(draft, class_id)
    added = list(class_lists.new_classes(draft).values())
    return draft.noting(events.ClassesAdded(names=added)) if added else draft
