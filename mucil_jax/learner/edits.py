"""`edit`: correcting a model's classes, labels and concepts without its photos."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.errors import MucilError, listing, suggest
from mucil_jax.files import photos as own_images
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.learner.fitting import Draft
from mucil_jax.learner.tools import Tools
from mucil_jax.model.records import Index, Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


def release(draft: Draft, names: Iterable[str]) -> None:
    for name in names:
        if not draft.syllabus.release(name):
            raise MucilError(f"{name!r} is not a former name of any class.{suggest(name, draft.syllabus.former)}")
        draft.summary.append(f"Released the former name {name!r}.")


def remove(draft: Draft, classes: Iterable[str]) -> None:
    for number in dict.fromkeys([draft.syllabus.require(name) for name in classes]):
        kept = [record for record in draft.records if record.class_id != number]
        gone = counted(len(draft.records) - len(kept), "image")
        draft.summary.append(f"Removed the class {draft.syllabus.classes[number]!r}, with its {gone}.")
        draft.syllabus.remove(number)
        draft.records, draft.is_unlearned = kept, True


def merge(draft: Draft, pairs: Mapping[str, str]) -> None:
    """A class that is to go into one that does not exist is given that name."""
    syllabus = draft.syllabus
    for name, target in pairs.items():
        number, into = syllabus.require(name), syllabus.find([target]).get(target)
        if into is None and list(pairs.values()).count(target) > 1:
            rename(draft, {name: target})
            continue
        if (into := syllabus.require(target)) == number:
            raise MucilError(f"{name!r} and {target!r} are one class already.")
        draft.summary.append(f"Merged {syllabus.classes[number]!r} into {syllabus.classes[into]!r}.")
        syllabus.merge(number, into)
        draft.merged = {gone: into if own == number else own for gone, own in draft.merged.items()} | {number: into}
        draft.records = [
            dataclasses.replace(it, class_id=into) if it.class_id == number else it for it in draft.records
        ]


def rename(draft: Draft, pairs: Mapping[str, str]) -> None:
    classes = draft.syllabus.classes
    new_names = {number: new for old, new in pairs.items() if classes[number := draft.syllabus.require(old)] != new}
    draft.summary += [f"Renamed {classes[number]!r} to {name!r}." for number, name in new_names.items()]
    draft.syllabus.rename(new_names)


def relabelling(record: Record, old: str, new: str) -> str:
    return f"Relabelled {record.path or 'an image'} from {old!r} to {new!r}."


def relabel(draft: Draft, tools: Tools, pairs: Iterable[tuple[Picture, str]], lists: ConceptLists | None) -> None:
    """The class may be a new one, if `lists` has concepts for it."""
    syllabus, finder = draft.syllabus, _Finder(draft, tools)
    for image, name in pairs:
        position = finder.position(image)
        if not syllabus.find([name]) and lists and _is_listed(name, lists):
            syllabus.add(name)
            draft.summary.append(f"Added the class {name!r}.")
        old, number = draft.records[position], syllabus.require(name)
        syllabus.announce({name: number})
        if number != old.class_id:
            draft.summary.append(relabelling(old, syllabus.classes[old.class_id], syllabus.classes[number]))
            draft.records[position], draft.is_unlearned = dataclasses.replace(old, class_id=number), True


def _is_listed(name: str, lists: ConceptLists) -> bool:
    return name in lists_by_class([name], {}, lists)[0]


def forget(draft: Draft, tools: Tools, images: Iterable[Picture]) -> None:
    finder = _Finder(draft, tools)
    if positions := {finder.position(image) for image in images}:
        draft.summary += [f"Forgot {draft.records[position].path or 'an image'}." for position in sorted(positions)]
        draft.records = [record for position, record in enumerate(draft.records) if position not in positions]
        draft.is_unlearned = True


def remove_emptied_classes(draft: Draft) -> None:
    if draft.is_unlearned and draft.is_all_recorded:
        for number in sorted(set(draft.syllabus.classes) - {it.class_id for it in (*draft.records, *draft.lesson)}):
            draft.summary.append(f"Removed the class {draft.syllabus.classes[number]!r}, which has no images left.")
            draft.syllabus.remove(number)


def replace_concepts(draft: Draft, lists: ConceptLists) -> None:
    """Each class that `lists` names gets just those concepts."""
    syllabus = draft.syllabus
    (found, unused), named = syllabus.listed(lists), lists_by_class(list(syllabus.classes.values()), {}, lists)[0]
    if not found:
        hint = suggest(unused[0], syllabus.classes.values()) if unused else ""
        raise MucilError(f"None of the model's classes is in {lists.source}.{hint}")
    if unused:
        log.info("The model has no class %s, so those lists are not used.", listing(unused))
    for number, concepts in sorted(found.items()):
        had = syllabus.lists[number]
        if syllabus.classes[number] not in named:  # The list may be that of only one of two merged classes.
            log.warning(
                "%r is listed under a former name, so it gains concepts but loses none.", syllabus.classes[number]
            )
            concepts = [*had, *concepts]
        syllabus.set_concepts(number, concepts)
        gained, lost = [it for it in syllabus.lists[number] if it not in had], [it for it in had if it not in concepts]
        for verb, changed in (("now has", gained), ("no longer has", lost)):
            draft.summary += [f"{syllabus.classes[number]!r} {verb} {listing(changed)}."] if changed else []


class _Finder:
    """Finds an image's record by its content; or by its path, if the file is gone."""

    def __init__(self, draft: Draft, tools: Tools) -> None:
        self._draft, self._tools, self._index = draft, tools, Index(draft.records)
        self._by_digest = {record.digest: position for position, record in enumerate(draft.records)}
        self._by_path = collections.defaultdict(list)
        for position, record in enumerate(draft.records):
            self._by_path[record.path].append(position)

    def position(self, image: Picture) -> int:
        if reason := self._draft.why_not_afresh(self._tools):
            raise MucilError(f"This model cannot unlearn an image: {reason}. Learn a new model instead.")
        photo = own_images.one_photo(image)
        if photo.path and not Path(photo.path).is_file():
            candidates = self._by_path[photo.place]
        elif (found := self._by_content(photo)) is not None:
            return found
        elif photo.path and self._by_path[photo.place]:
            raise MucilError(f"{photo.path} is not the image that was learned there. Move it away to mean the old one.")
        else:
            candidates = []
        if len(candidates) > 1:
            raise MucilError(f"The model has learned several images from {photo.place}. Give a copy of the one meant.")
        if not candidates:
            paths = [
                path
                for path, positions in self._by_path.items()
                if positions and Path(path).name == Path(photo.path).name
            ]
            hint = f" It has {listing(paths, 3)}." if paths and photo.path else ""
            raise MucilError(f"The model has not learned {photo.path or 'that image'}.{hint}")
        return candidates[0]

    def _by_content(self, photo: Photo) -> int | None:
        if (digest := photo.image.digest()) in self._by_digest:
            return self._by_digest[digest]
        return self._index.find(Record(digest, "", 0, "", self._tools.store.read("pooled", [photo.image], [digest])[0]))
