"""Step 2 of a multi-label model's lesson: labelling its records, and adding them to the model's.

A new photo lacks each class that it was not given. Of a learned photo, a lesson speaks only about the classes that it
names somewhere, and only what its source has not said before is news. So a later lesson can add one class to old
photos, and an old table undoes no correction.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from mucil_jax.errors import Argument, Fix, Message, listing
from mucil_jax.files import names
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner import burst_groups, corrections, several
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.entries import Entries, Entry, Known, PassedOver
from mucil_jax.model import events
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.labels import BoxLabel, Claim, Source
from mucil_jax.model.records import Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_OVERRULE = Argument("overrule")


def without_removed_classes(draft: Draft, photos: Sequence[Photo], overrule: bool) -> list[Photo]:
    """Takes the classes that a person has removed from a lesson's photos, and drops the photos that had no other."""
    removed = {names.loose(label) for it in draft.dropped if it.with_class and not it.identities for label in it.labels}
    given = dict.fromkeys(label for photo in photos for label in photo.classes)
    held = [it for it in given if names.loose(it) in removed and not (overrule or draft.catalog.find([it]))]
    if held:
        log.warning(
            Message(f"Leaving out {listing(held)}, which you removed.", Fix(_OVERRULE, " brings a class back."))
        )
    left = [it.with_classes([label for label in it.classes if label not in held]) for it in photos]
    return [now for photo, now in zip(photos, left, strict=True) if now.classes or not photo.classes]


def with_photos(
    draft: Draft, entries: Entries, judge: corrections.Judge, overrule: bool, as_renamed: Collection[str]
) -> tuple[Draft, list[events.Event]]:
    """Adds the records of new photos, and brings those of known ones up to date. Also returns what that changed."""
    catalog = draft.catalog
    entries = _joined(entries).admitted(draft, judge)
    named = set(catalog.find({label for it in entries for label in it.photo.classes}).values())
    amended: dict[int, Record | None] = {}
    entering: list[str] = []
    news: list[events.Event] = []
    passed_over = PassedOver()
    held = []
    completed = []

    def decide(entry: Entry, known: Known | None) -> Record | None:
        _, photo, record = entry
        given = catalog.find(photo.classes)
        if known is None:
            record = several.with_classes(record, given.values(), catalog.classes, corrections.source_of(photo))
            entering.extend(given)
            return _with_boxes(_claimed(record, photo, photo.classes), photo, catalog)
        position, before = known
        now = _told(before, photo, named, catalog, overrule)
        now = dataclasses.replace(now, path=record.path or now.path, group=burst_groups.kept(record.group, now.group))
        now = _with_boxes(now, photo, catalog) if now.has_view_of(record) else now
        if now != before:
            amended[position] = now
        entering.extend(label for label, it in given.items() if it in now.class_ids and it not in before.class_ids)
        if set(now.class_ids) != set(given.values()):
            held.append(photo.image.name)
        if set(now.class_ids) != set(before.class_ids):
            news.append(several.relabelling(catalog, before, now))
        else:
            completed.append(now.absent != before.absent)
            passed_over.note(before, now)
        return None

    added = entries.to_learn(draft, decide)
    corrections.refuse_former_names(draft.old_catalog, entering, as_renamed)
    if held:
        cause = (
            f"Keeping earlier labels of {counted(len(held), 'image')}: {listing(held, 3)}. A lesson undoes no "
            "correction, and takes away no class that it names nowhere."
        )
        log.warning(Message(cause, Fix("To replace them, use ", _OVERRULE, ".")))
    if added:
        news.insert(0, events.ImagesLearned(images=len(added), classes=len(added.class_counts())))
    if any(completed):
        news.append(events.AbsencesNoted(images=sum(completed)))
    return dataclasses.replace(draft, added=added).amending(amended), [*news, *passed_over.report()]


def _joined(entries: Entries) -> Entries:
    """Keeps one entry for each photo, with the classes of all its copies. A person's copy comes first."""
    instead: dict[int, Photo | None] = {}
    for own in entries.copies():
        own.sort(key=lambda it: it.photo.authority == "guessed")
        first = own[0]
        boxes = tuple(dict.fromkeys(box for it in own if it.record.has_view_of(first.record) for box in it.photo.boxes))
        photo = dataclasses.replace(first.photo, boxes=boxes)
        instead |= dict.fromkeys(it.row for it in own)
        instead[first.row] = photo.with_classes([label for it in own for label in it.photo.classes])
    return entries.changed(instead)


def _speaker(source: Source) -> Source:
    """Returns who a claim is from. All class folders speak as one, since a photo may lie in several."""
    return Source("folder") if source.kind == "folder" else source


def _claimed(record: Record, photo: Photo, labels: Iterable[str]) -> Record:
    """Notes what a photo's source now says. A claim with no label stands for no class."""
    source = _speaker(corrections.claim_of(photo).source)
    others = [it for it in record.claims if _speaker(it.source) != source]
    own = [Claim(label=label, source=source) for label in list(labels) or [""]]
    return dataclasses.replace(record, claims=(*others, *own))


def _told(record: Record, photo: Photo, named: set[int], catalog: Catalog, overrule: bool) -> Record:
    """Returns a learned photo's record once a lesson, which has `named` some classes, has given it again."""
    if photo.authority == "guessed" and not overrule:
        return record
    given = set(catalog.find(photo.classes).values())
    shown = set(record.class_ids)
    scope = set(catalog.classes) if overrule or photo.authority == "corrected" else named
    said: dict[Source, set[int]] = collections.defaultdict(set)
    for claim in record.claims:
        if not claim.is_replaced:
            said[_speaker(claim.source)].update(catalog.find([claim.label]).values())
    speaker = _speaker(corrections.claim_of(photo).source)
    if overrule or (speaker not in said and photo.authority == "corrected"):
        earlier = shown
    elif speaker in said:
        earlier = said[speaker]
    elif given in said.values():  # An older copy of some source.
        earlier = given
    else:  # Beside a correction, it is news only where it differs from what was corrected.
        lessons = [own for source, own in said.items() if source.kind != "correction"]
        earlier = lessons[-1] if 0 < len(lessons) < len(said) else shown
    unknown = scope - shown - set(record.absent)
    present = (shown | (given - earlier) | (given & unknown)) - ((earlier - given) & scope)
    order = [*(it for it in record.class_ids if it in present), *sorted(present - shown)]
    now = several.with_classes(record, order, {*record.absent, *shown, *scope}, corrections.source_of(photo))
    says = given | (said.get(speaker, set()) - scope)
    if overrule and not photo.source:  # By hand: what it replaces must not be news afterwards.
        return several.corrected(now) if present != shown else now
    return now if said.get(speaker) == says else _claimed(now, photo, [catalog.classes[it] for it in sorted(says)])


def _with_boxes(record: Record, photo: Photo, catalog: Catalog) -> Record:
    """Gives a record the boxes that its photo came with, in place of others of their classes. A guess replaces none."""
    class_ids = catalog.find({box.label for box in photo.boxes})
    own = [box for box in photo.boxes if class_ids.get(box.label) in record.class_ids]
    if not own or (record.boxes and photo.authority == "guessed"):
        return record
    size = record.size or upright_size(photo.image)
    source = corrections.source_of(photo)
    boxes = []
    for box in own:
        left, top, right, bottom = box.in_pixels(*size)
        if left < right and top < bottom:
            boxes.append(
                BoxLabel(class_id=class_ids[box.label], left=left, top=top, right=right, bottom=bottom, source=source)
            )
    others = [it for it in record.boxes if it.class_id not in {box.class_id for box in boxes}]
    is_as_before = {dataclasses.replace(it, source=source) for it in record.boxes if it not in others} == set(boxes)
    return record if is_as_before else dataclasses.replace(record, boxes=(*others, *boxes), size=size)
