"""The reader `xmp`, for which a photo's class is a keyword that a person has given it in a photo manager."""

from collections.abc import Iterable, Sequence

from mucil_jax.errors import listing
from mucil_jax.files import label_lists, names, xmp_keywords
from mucil_jax.files.images import file_image
from mucil_jax.files.layouts import selecting
from mucil_jax.files.layouts.claims import Claim, Given, Labelled
from mucil_jax.files.xmp_keywords import Keyword
from mucil_jax.files.xmp_sidecars import Keywords, Sidecars
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log

_BRANCHES = frozenset({"class", "classes", "label", "labels", "species"})
_UNCONFIRMED = "with only a model's guess (to confirm one, add its class as a keyword)"


def read(given: Given) -> Claim | None:
    """Reads the keywords of all the photos in a folder. It declines if none has any. A guess is never a label."""
    photos = given.tree.images
    sidecars = Sidecars.beside(photos)
    found = []
    for photo in photos:
        stopping.check_cancelled()
        found.append(sidecars.keywords(photo, file_image(photo, str(photo))))
    if not any(it.of_people or it.guessed for it in found) and not sidecars.shared:
        return None
    sidecars.warn_of_shared()
    rows = []
    for photo, own, labels in zip(photos, found, classes(found, given.class_ids(), given.is_multi_label), strict=True):
        source = own.sidecar or photo.parent  # A photo that is its own source counts as labelled by its class folder.
        if len(labels) > 1 and not given.is_multi_label:
            fault = f"{photo} has several keywords: {listing(labels)}. Put its class, and only that, under 'Class'."
            rows.append(Labelled(photo, [], source, fault=fault))
        else:
            rows.append(Labelled(photo, labels, source, left_out=_UNCONFIRMED * bool(own.guessed and not labels)))
    return Claim("xmp", given.path, selecting.with_splits(rows, "", given))


def classes(found: Sequence[Keywords], models_classes: Iterable[str], is_multi_label: bool) -> list[list[str]]:
    """Picks each photo's classes from its keywords, among which are places, people and the like.

    If any photo has a keyword under a branch such as `Species`, the classes are only those, and the known ones: the
    model's and the guessed. Otherwise they are all keywords, but for one that every photo has; and unless it
    `is_multi_label`, one that any photo has beside a known class.
    """
    every = [keyword for it in found for keyword in it.of_people]
    filed = [xmp_keywords.label_of(it) for it in every if _is_under(it, _BRANCHES)]
    confirmed = [xmp_keywords.label_of(it) for it in every if _is_under(it, [xmp_keywords.ROOT])]
    guessed = [label for it in found for label in it.guessed]
    spelling = {
        names.loose(name): name for name in (label_lists.NO_CLASS, *guessed, *confirmed, *filed, *models_classes)
    }
    labels = [{names.loose(name): name for name in map(xmp_keywords.label_of, it.of_people)} for it in found]

    keyed = [set(it) for it in labels if it]
    common = set.intersection(*keyed) if keyed else set()
    if common in keyed:  # Some photo has nothing else.
        common = set()
    if not is_multi_label:  # Or a survey's name would be the class of each photo that has not been labelled yet.
        common.update(*(own for own in keyed if not own.isdisjoint(spelling)))
    picked = []
    for own in labels:
        known = [spelling[key] for key in own if key in spelling]
        new = [name for key, name in own.items() if key not in spelling and key not in common]
        picked.append(known if filed else known + new)

    used = {names.loose(name) for own in picked for name in own}
    if others := sorted({name for own in labels for key, name in own.items() if key not in used}):
        log.warning("Passing over the keywords %s. To make one a class, put it under 'Class'.", listing(others))
    return picked


def _is_under(keyword: Keyword, branches: Iterable[str]) -> bool:
    return not {it.casefold() for it in keyword[:-1]}.isdisjoint(branches)
