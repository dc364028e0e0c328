"""`edit`: correcting a model's classes, labels and concepts without its photos. Each function returns a new update."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.errors import InputError, NotFoundError, UnsupportedError, listing, suggest
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.learner import corrections
from mucil_jax.learner.reading import one_read_by
from mucil_jax.methods.abilities import Taught
from mucil_jax.model.catalog import Catalog, checked_name
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record, RecordIndex
from mucil_jax.model.updating import ImageLine, Update
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


def release(update: Update, former_names: Iterable[str]) -> Update:
    """Frees former names, so that new classes can take them."""
    for name in former_names:
        update = dataclasses.replace(update, catalog=update.catalog.without_former_name(name))
        update = update.noting(f"Released the former name {name!r}.")
    return update


def drop_records(update: Update, components: Components) -> Update:
    """Drops the model's records, and keeps none from now on."""
    if not update.keeps_records:
        return update
    if isinstance(components.method, Taught):
        log.warning("%s still keeps sketches of some photos, without their names.", components.config.method)
    return dataclasses.replace(update, keeps_records=False).noting("It keeps no records.")


def remove(update: Update, classes: Iterable[str]) -> Update:
    """Drops classes with their images."""
    for class_id in dict.fromkeys([update.catalog.require(name) for name in classes]):
        kept = tuple(record for record in update.records if record.class_id != class_id)
        own = [record for record in update.records if record.class_id == class_id]
        update = _dropping(update, own, with_class=True)
        gone = counted(len(own), "image")
        update = update.noting(f"Removed the class {update.catalog.classes[class_id]!r}, with its {gone}.")
        update = dataclasses.replace(
            update, catalog=update.catalog.without_class(class_id), records=kept, must_unlearn=True
        )
    return update


def merge(update: Update, targets: Mapping[str, str]) -> Update:
    """Moves each class into its target. If several go into a class that does not exist, the first takes that name."""
    for name, target in targets.items():
        catalog = update.catalog
        class_id = catalog.require(name)
        if not catalog.find([target]) and list(targets.values()).count(target) > 1:
            update = rename(update, {name: target})
            continue
        target_id = catalog.require(target)
        if target_id == class_id:
            raise InputError(f"{name!r} and {target!r} are one class already.")
        merged = {gone: target_id if into == class_id else into for gone, into in update.merged.items()}
        records = [
            dataclasses.replace(it, class_id=target_id) if it.class_id == class_id else it for it in update.records
        ]
        update = dataclasses.replace(
            update,
            catalog=catalog.merged(class_id, target_id),
            merged=merged | {class_id: target_id},
            records=tuple(records),
        )
        update = update.noting(f"Merged {catalog.classes[class_id]!r} into {catalog.classes[target_id]!r}.")
    return update


def rename(update: Update, new_names: Mapping[str, str]) -> Update:
    """Gives classes new names."""
    catalog = update.catalog
    by_id = {catalog.require(old): new for old, new in new_names.items()}
    changed = {class_id: new for class_id, new in by_id.items() if catalog.classes[class_id] != new}
    update = update.noting(*(f"Renamed {catalog.classes[class_id]!r} to {new!r}." for class_id, new in changed.items()))
    return dataclasses.replace(update, catalog=catalog.renamed(changed))


def relabel(
    update: Update, components: Components, pairs: Iterable[tuple[Picture, str]], lists: ConceptLists | None
) -> Update:
    """Moves learned images to other classes. The class may be a new one, if `lists` has concepts for it."""
    assert update.old is not None
    own_names = update.old.catalog.classes.values()  # Those that this edit has just changed are still meant.
    finder = RecordFinder(update, components)
    records = list(update.records)
    for image, name in pairs:
        position = finder.position(image)
        if not update.catalog.find([name]) and lists and name in lists_by_class([name], {}, lists)[0]:
            update = dataclasses.replace(update, catalog=update.catalog.with_classes([checked_name(name)]))
            update = update.noting(f"Added the class {name!r}.")
        class_id = update.catalog.require(name)
        if class_id != records[position].class_id:
            corrections.refuse_former_names(update.catalog, [name], own_names)
            update = update.noting_images([describe_relabelling(update.catalog, records[position], class_id)])
            update = dataclasses.replace(update, must_unlearn=True)
            records[position] = corrections.relabelled(records[position], class_id, update.catalog)
    return dataclasses.replace(update, records=tuple(records))


def describe_relabelling(catalog: Catalog, record: Record, class_id: int) -> ImageLine:
    """Returns the summary's line for moving a learned image to another class."""
    move = f" from {catalog.classes[record.class_id]!r} to {catalog.classes[class_id]!r}"
    return ImageLine("Relabelled", record.path, record.digest, move)


def forget(update: Update, components: Components, images: Iterable[Picture]) -> Update:
    """Drops learned images, and the clicks on images that were only clicked on."""
    finder = RecordFinder(update, components)
    positions = set()
    for image in images:
        photo = one_read_by(components.config, image)
        without = _without_clicks(update, components, photo)
        update = without or update
        if finder.is_dropped(photo):
            log.info("The model has forgotten %s already.", photo.image.name)
        elif without is None or finder.by_content(photo) is not None:
            positions.add(finder.position(image))
    if not positions:
        return update
    gone = [update.records[position] for position in sorted(positions)]
    update = _dropping(update, gone).noting_images([ImageLine("Forgot", it.path, it.digest) for it in gone])
    kept = tuple(record for position, record in enumerate(update.records) if position not in positions)
    return dataclasses.replace(update, records=kept, must_unlearn=True)


def _dropping(update: Update, dropped: Sequence[Record], with_class: bool = False) -> Update:
    """Remembers that some images were taken out, so that a lesson does not bring them back."""
    adaptation = update.old.adaptation if update.old else None
    if adaptation and (count := int(adaptation.has_trained_on(it.digest for it in dropped).sum())):
        log.warning(
            "The encoder's adapters keep what they learned from %d of the dropped images. "
            "Only a new model is free of that.",
            count,
        )
    gone = (corrections.dropped(record, update.catalog, with_class) for record in dropped)
    return dataclasses.replace(update, dropped=(*update.dropped, *gone))


def _without_clicks(update: Update, components: Components, photo: Photo) -> Update | None:
    """Drops the clicks on a photo. Returns None if there are none."""
    if not isinstance(components.method, Taught) or not update.old or (photo.path and not Path(photo.path).is_file()):
        return None
    state = components.method.without_clicks(update.state or update.old.state, photo.image.digest())
    if state is None:
        return None
    line = ImageLine("Forgot the clicks on", photo.path, photo.image.digest())
    return dataclasses.replace(update, state=state).noting_images([line])


def remove_emptied_classes(update: Update) -> Update:
    """Drops the classes whose last image has been forgotten or relabelled."""
    if not (update.must_unlearn and update.is_all_recorded):
        return update
    for class_id in sorted(set(update.catalog.classes) - {record.class_id for record in update.all_records}):
        update = update.noting(f"Removed the class {update.catalog.classes[class_id]!r}, which has no images left.")
        update = dataclasses.replace(update, catalog=update.catalog.without_class(class_id))
    return update


def replace_concepts(update: Update, lists: ConceptLists) -> Update:
    """Gives each class that `lists` names just those concepts."""
    if lists.is_flat:
        raise InputError(
            f"There is one list with no classes in {lists.source}. List the concepts of each class that is to change."
        )
    before = update.catalog
    found, unused = before.match_lists(lists)
    if not found:
        hint = suggest(unused[0], before.classes.values()) if unused else ""
        raise NotFoundError(f"None of the model's classes is in {lists.source}.{hint}")
    if unused:
        log.info("The model has no class %s, so those lists are not used.", listing(unused))
    by_present_name, _ = lists_by_class(list(before.classes.values()), {}, lists)
    new_lists = dict(sorted(found.items()))
    for class_id, concepts in new_lists.items():
        name = before.classes[class_id]
        if name not in by_present_name:  # The list may be that of only one of two merged classes.
            log.warning("%r is listed under a former name, so it gains concepts but loses none.", name)
            new_lists[class_id] = [*before.lists[class_id], *concepts]
    after = before.with_lists(new_lists)
    for class_id in new_lists:
        if gained := only_in(after.lists[class_id], before.lists[class_id]):
            update = update.noting(f"{before.classes[class_id]!r} now has {listing(gained)}.")
        if lost := only_in(before.lists[class_id], after.lists[class_id]):
            update = update.noting(f"{before.classes[class_id]!r} no longer has {listing(lost)}.")
            after = after.with_struck(class_id, lost)
    return dataclasses.replace(update, catalog=after)


def only_in(concepts: Iterable[str], others: Iterable[str]) -> Sequence[str]:
    """Returns the concepts that are not among `others`, in order."""
    excluded = set(others)
    return [concept for concept in concepts if concept not in excluded]


class RecordFinder:
    """Finds an image's record by its content; or by its path, if the file is gone."""

    def __init__(self, update: Update, components: Components) -> None:
        self._obstacle = update.refit_obstacle(components)
        self._config = components.config
        self._encoders = components.encoders.frozen()
        self._index = RecordIndex(update.records)
        self._dropped = {key for it in update.dropped for key in it.identities}
        self._by_digest = {record.digest: position for position, record in enumerate(update.records)}
        self._by_path: dict[str, list[int]] = collections.defaultdict(list)
        for position, record in enumerate(update.records):
            self._by_path[record.path].append(position)

    def position(self, image: Picture) -> int:
        if self._obstacle:
            raise UnsupportedError(f"This model cannot unlearn an image: {self._obstacle}. Learn a new model instead.")
        photo = one_read_by(self._config, image)
        at_its_path = self._by_path.get(photo.place, []) if photo.path else []
        if not photo.path or Path(photo.path).is_file():
            position = self.by_content(photo)
            if position is not None:
                return position
            if at_its_path:
                raise InputError(
                    f"{photo.path} is not the image that was learned there. Move it away to mean the old one."
                )
        if len(at_its_path) > 1:
            raise InputError(f"The model has learned several images from {photo.place}. Give a copy of the one meant.")
        if not at_its_path:
            namesakes = [path for path in self._by_path if path and Path(path).name == Path(photo.path).name]
            hint = f" It has {listing(namesakes, 3)}." if namesakes else ""
            raise NotFoundError(f"The model has not learned {photo.path or 'that image'}.{hint}")
        return at_its_path[0]

    def is_dropped(self, photo: Photo) -> bool:
        """Tells whether a photo has been forgotten or removed. One whose file is gone cannot be known again."""
        if not self._dropped or (photo.path and not Path(photo.path).is_file()):
            return False
        digest = photo.image.digest()
        return digest not in self._by_digest and not self._dropped.isdisjoint([digest, pixel_digest(photo.image)])

    def by_content(self, photo: Photo) -> int | None:
        """Returns the position of the record of this photo, or of a copy that was saved in another way."""
        digest = photo.image.digest()
        if digest in self._by_digest:
            return self._by_digest[digest]
        (pooled,) = self._encoders.store.read(POOLED, [photo.image], [digest])
        return self._index.find(Record(digest=digest, pixels=pixel_digest(photo.image), class_id=0, pooled=pooled))
