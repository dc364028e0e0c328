"""Keeping a person's corrections when a lesson brings the labels that they corrected.

A record keeps what each of its sources last said, and every label that has been replaced. A lesson's label is *news*,
and is taken, unless its source has said it before, or a new source gives one of those labels and so is an older copy.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mucil_jax.errors import Argument, Call, Fix, ImageName, InputError, Message, joined
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.encode import Identified
from mucil_jax.model import shards
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.labels import Claim, ClassLabel, Source
from mucil_jax.model.records import Dropped, Record
from mucil_jax.runtime.disk_list import in_parts
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted


class _Reason(NamedTuple):
    """Why a label is not taken. `cause` has a place for a count of photos, and their names follow it."""

    cause: str
    fix: Fix


_NAMED = 3
_OVERRULE = Argument("overrule")
_REPLACE = Fix("To replace them, use ", _OVERRULE, ".")
_GUESSED = _Reason("Keeping the labels of {}, which the model's guesses do not replace: ", _REPLACE)
_CORRECTED = _Reason("Keeping your corrections of {}: ", _REPLACE)
_DROPPED = _Reason("Leaving out {} that you had the model forget or remove: ", Fix(_OVERRULE, " learns them."))
_OF_REMOVED_CLASS = _Reason("Leaving out {} of a class that you removed: ", Fix(_OVERRULE, " brings the class back."))


def claim_of(photo: Photo) -> Claim:
    """Returns what a lesson says of a photo."""
    if photo.path and photo.source == photo.place:
        return Claim(label=photo.label, source=Source("folder", photo.source))
    if photo.authority == "corrected":
        return Claim(label=photo.label, source=Source("correction", photo.source))
    return Claim(label=photo.label, source=Source("table" if photo.source else "program", photo.source))


def source_of(photo: Photo) -> Source:
    """Returns where a photo's labels come from."""
    if photo.authority == "listed":
        return claim_of(photo).source
    return Source("guess" if photo.authority == "guessed" else "correction", photo.source)


def relabelled(record: Record, label: ClassLabel, catalog: Catalog) -> Record:
    """Moves a record to another class, and remembers the label that this replaces."""
    replaced = Claim(label=catalog.classes[record.class_id], source=Source("unknown"), is_replaced=True)
    moved = record.with_class(record.class_id, label.class_id, label.source)
    claims = tuple(dict.fromkeys([*record.claims, replaced]))
    return dataclasses.replace(moved, claims=claims, disputes=(), is_kept=False)


def dropped(record: Record, catalog: Catalog, with_class: bool = False) -> Dropped:
    """Returns what is kept of a photo that is taken out of the model."""
    own_names = [name for name, class_id in catalog.all_names().items() if class_id in record.class_ids]
    labels = dict.fromkeys([*own_names, *(claim.label for claim in record.claims)])
    return Dropped(record.identities(), list(labels), with_class)


def without_dropped(
    photos: Sequence[Identified], draft: Draft, overrule: bool
) -> tuple[list[Identified], list[Identified]]:
    """Sets apart the photos that were forgotten or removed, before their features could reach the cache again."""
    judge = Judge(draft, photos, overrule)
    is_admitted = [judge.admits(it.photo, [it.digest, it.pixels]) for it in photos]
    left_out = [it for it, is_in in zip(photos, is_admitted, strict=True) if not is_in]
    return list(itertools.compress(photos, is_admitted)), left_out


def remembered_labels(draft: Draft) -> set[str]:
    """Returns the labels, in their loose form, that corrections may keep from becoming classes."""
    labels = draft.old_records.words("claimed")
    return set(map(names.loose, labels.union(*(it.labels for it in draft.dropped))))


def _has_left(old: Claim) -> bool:
    """Tells whether an image has been taken out of a class folder that is still there."""
    path = user_path(old.source.path)
    return old.source.kind == "folder" and not old.is_replaced and path.parent.is_dir() and not path.exists()


def _said_before(record: Record, claim: Claim) -> list[Claim]:
    """Returns what a claim's source last said of the photo."""
    return [it for it in record.claims if not it.is_replaced and it.source.path == claim.source.path]


def _replaced(claim: Claim) -> Claim:
    return Claim(label=claim.label, source=Source(claim.source.kind), is_replaced=True)


def _is_renamed(old: Claim, new: Claim) -> bool:
    """Tells whether two claims come from one class folder, which has been given another name."""
    before = Path(old.source.path).parts
    after = Path(new.source.path).parts
    if not (old.source.kind == new.source.kind == "folder" and len(before) == len(after)):
        return False
    changed = [depth for depth, (one, other) in enumerate(zip(before, after, strict=True)) if one != other]
    if len(changed) != 1 or changed[0] == len(before) - 1:
        return False
    return not user_path(old.source.path).parents[len(before) - changed[0] - 2].exists()


def _old_names_of_folders(draft: Draft, photos: Sequence[Identified]) -> dict[str, set[str]]:
    """Returns, for each label, the names that its class folder had when learned photos came from it."""
    found: dict[str, set[str]] = collections.defaultdict(set)
    for part in in_parts(photos, shards.MOST_PARSED):
        known = draft.old_records.known(key for it in part for key in (it.digest, it.pixels))
        for photo, digest, pixels in part:
            if record := known.get(digest) or known.get(pixels):
                found[photo.label].update(it.label for it in record.claims if _is_renamed(it, claim_of(photo)))
    return found


class Judge:
    """Decides which of a lesson's labels are news, and tells the user about the others.

    Args:
        draft: The model before the lesson's photos are added.
        photos: All those photos. They show which class folders have been renamed.
        overrule: Whether every label counts as news.
    """

    def __init__(self, draft: Draft, photos: Sequence[Identified], overrule: bool) -> None:
        self._class_ids = {names.loose(name): class_id for name, class_id in draft.old_catalog.all_names().items()}
        self._gone = dict(enumerate(draft.dropped))
        self._position_of = {key: position for position, it in self._gone.items() for key in it.identities}
        self._overrule = overrule
        self._old_names = _old_names_of_folders(draft, photos if draft.dropped else ())  # Only `admits` asks.
        # If a removed class's photos are not known, all that have its name stay out.
        unknown = [it.labels[0] for it in draft.dropped if not it.identities and not overrule]
        self._removed = set(map(self._meaning, unknown))
        self._held: dict[_Reason, list[str]] = collections.defaultdict(list)

    def _meaning(self, label: str) -> int | str:
        """Returns something that is equal for two labels of one class: its id, if the model has it."""
        return self._class_ids.get(names.loose(label), names.loose(label))

    def _is_among(self, label: str, others: Iterable[str]) -> bool:
        return self._meaning(label) in map(self._meaning, others)

    def relabels(self, record: Record, photo: Photo) -> bool:
        """Tells whether a photo's label, which is not that of its record, is to replace it."""
        if self._overrule:
            return True
        if photo.authority == "guessed":
            return self._hold(photo, _GUESSED)
        return self._is_news(record, claim_of(photo)) or self._hold(photo, _CORRECTED)

    def _is_news(self, record: Record, claim: Claim) -> bool:
        if said_before := _said_before(record, claim):
            return not self._is_among(claim.label, [it.label for it in said_before])
        if claim.source.kind == "correction":
            return not self._is_among(claim.label, [it.label for it in record.claims if it.source.kind == "correction"])
        if self._left_folders(record, claim):
            return True
        # The photos of a renamed folder follow it, unless they have been corrected.
        if renamed := [it.label for it in record.claims if _is_renamed(it, claim)]:
            return record.class_id in map(self._meaning, renamed)
        # If no source of a record's class is known, its path may show its class folder.
        folders = Path(record.path).parent.parts if all(it.is_replaced for it in record.claims) else ()
        return not self._is_among(claim.label, [*(it.label for it in record.claims), *folders])

    def _left_folders(self, record: Record, claim: Claim) -> list[Claim]:
        """Returns the claims of other classes' folders that the image has since been moved out of."""
        if claim.source.kind != "folder":
            return []
        return [it for it in record.claims if not self._is_among(claim.label, [it.label]) and _has_left(it)]

    def noted(self, record: Record, photo: Photo) -> tuple[Claim, ...]:
        """Returns a record's claims once a lesson has given the photo again."""
        claim = claim_of(photo)
        said_before = _said_before(record, claim)
        if photo.authority == "guessed" or self._is_among(claim.label, [it.label for it in said_before]):
            return record.claims
        if self._overrule and not claim.source.path:  # By hand: the label that this replaces must not be news.
            return (*record.claims, claim)
        renamed = [it for it in record.claims if _is_renamed(it, claim)]
        past = said_before or [*self._left_folders(record, claim), *renamed]
        claims = [_replaced(it) if it in past else it for it in record.claims]
        return tuple(dict.fromkeys([*claims, claim]))

    def admits(self, photo: Photo, identities: Iterable[str]) -> bool:
        """Tells whether a photo may be learned, or is one that was forgotten or removed and has to stay out."""
        position = next((self._position_of[key] for key in identities if key in self._position_of), None)
        if position is None or position not in self._gone:
            return True
        gone = self._gone[position]
        labels = [photo.label, *self._old_names[photo.label]]
        is_news = photo.authority != "guessed" and not any(self._is_among(it, gone.labels) for it in labels)
        if is_news or self._overrule:
            del self._gone[position]
            return True
        if photo.authority != "guessed":
            self._gone[position] = gone._replace(labels=list(dict.fromkeys([*gone.labels, photo.label])))
        if gone.with_class:
            self._removed.add(self._meaning(photo.label))
        return self._hold(photo, _DROPPED)

    def admits_new(self, photo: Photo) -> bool:
        """Tells whether a new photo may be learned, or has come in the folder of a removed class."""
        meaning = self._meaning(photo.label)
        return isinstance(meaning, int) or meaning not in self._removed or self._hold(photo, _OF_REMOVED_CLASS)

    @property
    def gone(self) -> tuple[Dropped, ...]:
        """The images that stay out of the model."""
        return tuple(self._gone.values())

    def _hold(self, photo: Photo, reason: _Reason) -> bool:
        self._held[reason].append(photo.image.name)
        return False

    def report(self) -> None:
        """Says which labels were not taken."""
        for reason, held in self._held.items():
            named = joined(", ", (Message("'", ImageName(it), "'") for it in held[:_NAMED]))
            more = f" and {len(held) - _NAMED} more" if len(held) > _NAMED else ""
            log.warning(Message(reason.cause.format(counted(len(held), "image")), named, f"{more}.", reason.fix))


def refuse_former_names(catalog: Catalog, labels: Sequence[str], allowed: Iterable[str] = ()) -> None:
    """Raises if images are to enter a class under a name that it no longer has, unless that name is `allowed`."""
    settled = {names.loose(name) for name in [*catalog.classes.values(), *allowed]}
    for label, class_id in catalog.find(dict.fromkeys(labels)).items():
        if names.loose(label) not in settled:
            raise InputError(
                f"{label!r} is a former name of the class {catalog.classes[class_id]!r}, and is given to "
                f"{counted(labels.count(label), 'image')} that the class does not have.",
                Fix("If that class is meant, use its present name, or learn with ", Argument("as_renamed"), "."),
                Fix("If another is, free the name first with ", Call("edit", "release"), "."),
            )
