"""Keeping a person's corrections when a lesson brings the labels that they corrected.

A record keeps what each of its sources last said. A source that only says the same again is no news.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.records import Claim, Dropped, Record
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_EDIT = "edit"  # The source of a label that an edit replaced. Other sources are absolute paths, or empty.


def claim_of(photo: Photo) -> Claim:
    """Returns what a lesson says of a photo."""
    return Claim(photo.source, photo.label, is_folder=bool(photo.path) and photo.source == photo.place)


def relabelled(record: Record, class_id: int, catalog: Catalog) -> Record:
    """Moves a record to another class for an edit, and remembers the label that this replaces."""
    replaced = Claim(_EDIT, catalog.classes[record.class_id])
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


class Judge:
    """Decides which of a lesson's labels are news, and tells the user about the others.

    Args:
        catalog: The model's classes before the lesson.
        overrule: Whether every label but a guess counts as news.
    """

    def __init__(self, catalog: Catalog, overrule: bool) -> None:
        self._class_ids = {names.loose(name): class_id for name, class_id in catalog.all_names().items()}
        self._overrule = overrule
        self._held: dict[str, list[str]] = collections.defaultdict(list)

    def _meaning(self, label: str) -> int | str:
        """Returns something that is equal for two labels of one class."""
        return self._class_ids.get(names.loose(label), names.loose(label))

    def _is_among(self, label: str, others: Iterable[str]) -> bool:
        return self._meaning(label) in map(self._meaning, others)

    def _left_folders(self, record: Record, claim: Claim) -> list[Claim]:
        """Returns the claims of other classes' folders that the image has since been moved out of.

        A folder that is gone with the one above it was renamed, deleted or unplugged, and says nothing.
        """
        if not claim.is_folder or claim.source in (it.source for it in record.claims):
            return []
        others = [it for it in record.claims if it.is_folder and not self._is_among(claim.label, [it.label])]
        return [it for it in others if not Path(it.source).exists() and Path(it.source).parent.parent.is_dir()]

    def relabels(self, record: Record, photo: Photo) -> bool:
        """Tells whether a photo's label, which is not that of its record, is to replace it."""
        claim = claim_of(photo)
        said_before = [it.label for it in record.claims if it.source == claim.source]
        if photo.authority == "guessed":
            return self._hold(photo, "Keeping the labels of {}, which the model's guesses do not replace: {}.")
        if self._overrule or self._left_folders(record, claim):
            return True
        if said_before:
            is_news = not self._is_among(claim.label, said_before)
        else:
            # A record from release 0.1.0 has no claims of folders or tables, but its path shows its class folder.
            folders = Path(record.path).parent.parts if all(it.source == _EDIT for it in record.claims) else ()
            known = [*(it.label for it in record.claims), *folders]
            is_news = photo.authority == "corrected" or not self._is_among(claim.label, known)
        return is_news or self._hold(photo, "Keeping your corrections of {}: {}. To replace them, use `overrule`.")

    def noted(self, record: Record, photo: Photo) -> tuple[Claim, ...]:
        """Returns a record's claims once a lesson has given the photo again."""
        claim = claim_of(photo)
        said_before = [it.label for it in record.claims if it.source == claim.source]
        if photo.authority == "guessed" or self._is_among(claim.label, said_before):
            return record.claims
        if self._overrule and not claim.source:  # A correction by hand: the label that it replaces must not be news.
            return (*record.claims, claim)
        left = self._left_folders(record, claim)
        return (*(it for it in record.claims if it.source != claim.source and it not in left), claim)

    def brings_back(self, gone: Dropped, photo: Photo) -> bool:
        """Tells whether an image that was taken out of the model is to be learned again."""
        if photo.authority != "guessed" and (self._overrule or not self._is_among(photo.label, gone.labels)):
            return True
        return self._hold(photo, "Leaving out {} that you had the model forget or remove: {}. `overrule` learns them.")

    def leave_out_with_class(self, photo: Photo) -> None:
        """Notes a new photo that is in the folder of a removed class."""
        self._hold(photo, "Leaving out {} of a class that you removed: {}. `overrule` brings the class back.")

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
