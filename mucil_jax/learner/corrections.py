"""Keeping a person's corrections when a lesson brings the labels that they corrected.

A record keeps what each of its sources last said, and every label that has been replaced. A lesson's label is *news*,
and is taken, unless its source has said it before, or a new source gives one of those labels and so is an older copy.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.records import REPLACED, Claim, Dropped, Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_GUESSED = "Keeping the labels of {}, which the model's guesses do not replace: {}. To replace them, use `overrule`."
_CORRECTED = "Keeping your corrections of {}: {}. To replace them, use `overrule`."
_DROPPED = "Leaving out {} that you had the model forget or remove: {}. `overrule` learns them."
_OF_REMOVED_CLASS = "Leaving out {} of a class that you removed: {}. `overrule` brings the class back."


def claim_of(photo: Photo) -> Claim:
    """Returns what a lesson says of a photo."""
    if photo.path and photo.source == photo.place:
        return Claim(photo.source, photo.label, "folder")
    return Claim(photo.source, photo.label, "corrected" if photo.authority == "corrected" else "listed")


def relabelled(record: Record, class_id: int, catalog: Catalog) -> Record:
    """Moves a record to another class, and remembers the label that this replaces."""
    replaced = Claim(REPLACED, catalog.classes[record.class_id])
    return dataclasses.replace(record, class_id=class_id, claims=tuple(dict.fromkeys([*record.claims, replaced])))


def dropped(record: Record, catalog: Catalog, with_class: bool = False) -> Dropped:
    """Returns what is kept of an image that is taken out of the model."""
    own_names = [name for name, class_id in catalog.all_names().items() if class_id == record.class_id]
    labels = dict.fromkeys([*own_names, *(claim.label for claim in record.claims)])
    return Dropped(list(record.identities()), list(labels), with_class)


def remembered_labels(records: Iterable[Record], gone: Iterable[Dropped]) -> set[str]:
    """Returns the labels, in their loose form, that corrections may keep from becoming classes."""
    labels = {claim.label for it in records for claim in it.claims} | {label for it in gone for label in it.labels}
    return set(map(names.loose, labels))


def _has_left(old: Claim) -> bool:
    """Tells whether an image has been taken out of a class folder that is still there."""
    path = Path(old.source)
    return old.kind == "folder" and old.source != REPLACED and path.parent.is_dir() and not path.exists()


def _is_renamed(old: Claim, new: Claim) -> bool:
    """Tells whether two claims come from one class folder, which has been given another name."""
    before = Path(old.source).parts
    after = Path(new.source).parts
    if not (old.kind == new.kind == "folder" and len(before) == len(after)):
        return False
    changed = [depth for depth, (one, other) in enumerate(zip(before, after, strict=True)) if one != other]
    return len(changed) == 1 and changed[0] < len(before) - 1 and not Path(*before[: changed[0] + 1]).exists()


class Judge:
    """Decides which of a lesson's labels are news, and tells the user about the others.

    Args:
        catalog: The model's classes before the lesson.
        gone: The images that had been taken out of the model by then.
        overrule: Whether every label counts as news.
    """

    def __init__(self, catalog: Catalog, gone: Sequence[Dropped], overrule: bool) -> None:
        self._class_ids = {names.loose(name): class_id for name, class_id in catalog.all_names().items()}
        self._gone = dict(enumerate(gone))
        self._position_of = {key: position for position, it in self._gone.items() for key in it.identities}
        self._overrule = overrule
        self._old_names: dict[str, set[str]] = collections.defaultdict(set)
        # A class that release 0.1.0 removed has left no trace of its images, so all that have its name stay out.
        unknown = [it.labels[0] for it in gone if not it.identities and not overrule]
        self._removed = set(map(self._meaning, unknown))
        self._held: dict[str, list[str]] = collections.defaultdict(list)

    def _meaning(self, label: str) -> int | str:
        """Returns something that is equal for two labels of one class: its id, if the model has it."""
        return self._class_ids.get(names.loose(label), names.loose(label))

    def _is_among(self, label: str, others: Iterable[str]) -> bool:
        return self._meaning(label) in map(self._meaning, others)

    def note_renamed_folder(self, record: Record, photo: Photo) -> None:
        """Notes whether a learned photo's class folder has been renamed. This comes before any decision."""
        self._old_names[photo.label].update(it.label for it in record.claims if _is_renamed(it, claim_of(photo)))

    def relabels(self, record: Record, photo: Photo) -> bool:
        """Tells whether a photo's label, which is not that of its record, is to replace it."""
        if self._overrule:
            return True
        if photo.authority == "guessed":
            return self._hold(photo, _GUESSED)
        return self._is_news(record, claim_of(photo)) or self._hold(photo, _CORRECTED)

    def _is_news(self, record: Record, claim: Claim) -> bool:
        if said_before := [it.label for it in record.claims if it.source == claim.source]:
            return not self._is_among(claim.label, said_before)
        if claim.kind == "corrected":
            return not self._is_among(claim.label, [it.label for it in record.claims if it.kind == "corrected"])
        if self._left_folders(record, claim):
            return True
        # The photos of a renamed folder follow it, unless they have been corrected.
        if renamed := [it.label for it in record.claims if _is_renamed(it, claim)]:
            return record.class_id in map(self._meaning, renamed)
        # A record from release 0.1.0 has no claims of folders or tables, but its path shows its class folder.
        folders = Path(record.path).parent.parts if all(it.source == REPLACED for it in record.claims) else ()
        return not self._is_among(claim.label, [*(it.label for it in record.claims), *folders])

    def _left_folders(self, record: Record, claim: Claim) -> list[Claim]:
        """Returns the claims of other classes' folders that the image has since been moved out of."""
        others = [it for it in record.claims if claim.kind == "folder" and not self._is_among(claim.label, [it.label])]
        return list(filter(_has_left, others))

    def noted(self, record: Record, photo: Photo) -> tuple[Claim, ...]:
        """Returns a record's claims once a lesson has given the photo again."""
        claim = claim_of(photo)
        said_before = [it for it in record.claims if it.source == claim.source]
        if photo.authority == "guessed" or self._is_among(claim.label, [it.label for it in said_before]):
            return record.claims
        if self._overrule and not claim.source:  # A correction by hand: the label that it replaces must not be news.
            return (*record.claims, claim)
        renamed = [it for it in record.claims if _is_renamed(it, claim)]
        past = said_before or [*self._left_folders(record, claim), *renamed]
        claims = [it._replace(source=REPLACED) if it in past else it for it in record.claims]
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

    def _hold(self, photo: Photo, message: str) -> bool:
        self._held[message].append(photo.image.name)
        return False

    def report(self) -> None:
        """Says which labels were not taken."""
        for message, held in self._held.items():
            log.warning("%s", message.format(counted(len(held), "image"), listing(held, 3)))


def refuse_former_names(catalog: Catalog, labels: Sequence[str], allowed: Iterable[str] = ()) -> None:
    """Raises if images are to enter a class under a name that it no longer has, unless that name is `allowed`."""
    settled = {names.loose(name) for name in [*catalog.classes.values(), *allowed]}
    for label, class_id in catalog.find(dict.fromkeys(labels)).items():
        if names.loose(label) not in settled:
            raise InputError(
                f"{label!r} is a former name of the class {catalog.classes[class_id]!r}, and is given to "
                f"{counted(labels.count(label), 'image')} that the class does not have. If that class is meant, use "
                "its present name, or learn with `as_renamed`. If another is, free the name first with "
                "`edit(release=...)`."
            )
