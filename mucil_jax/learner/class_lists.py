"""The classes' lists of concepts in a lesson or an edit: reading, extending, choosing and replacing them."""

import collections
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.concepts.reading import given_concepts, read_concept_file
from mucil_jax.errors import Argument, Call, Fix, InputError, Message, NotFoundError, listing, suggest
from mucil_jax.files.photos import Photo
from mucil_jax.learner import samples
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.solve import examples_of
from mucil_jax.methods.abilities import Seeing, Voting
from mucil_jax.methods.votes.unnamed import is_unnamed
from mucil_jax.model import events, step
from mucil_jax.model.catalog import require_lists
from mucil_jax.model.components import Components
from mucil_jax.model.model import Model
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

Concepts = str | os.PathLike[str] | Mapping[str, Sequence[str]] | Sequence[str]

_CONCEPTS = Argument("concepts")
_MOST_NAMED = 12


def read(
    given: Concepts | None,
    layout: str | None,
    draft: Draft,
    new_names: Sequence[str] = (),
    photos: Sequence[Photo] = (),
) -> ConceptLists | None:
    """Reads the `concepts` argument. It is expected to name the model's classes, `new_names`, or those of `photos`."""
    if layout and not isinstance(given, str | os.PathLike):
        fix = Fix("Name one with ", _CONCEPTS, ".")
        raise InputError(Argument("concepts_layout"), " says how a concept file is laid out.", fix)
    if given is None:
        return None
    if isinstance(given, Mapping | list | tuple):
        return given_concepts(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            _CONCEPTS, " must be the path of a file, a dict from each class to a list of concepts, or one list."
        )
    classes = [*draft.catalog.all_names(), *new_names, *dict.fromkeys(it for photo in photos for it in photo.classes)]
    return read_concept_file(user_path(given), classes, _ClassesByPath(draft, photos), layout=layout)


class _ClassesByPath(collections.UserDict[str, str]):
    """Each photo's class. It parses every record, so it waits until a file with a row for each photo asks."""

    def __init__(self, draft: Draft, photos: Sequence[Photo]) -> None:
        self._draft = draft
        self._photos = photos

    def __bool__(self) -> bool:
        return bool(self._draft.records or self._photos)

    @functools.cached_property
    def data(self) -> dict[str, str]:  # type: ignore[override]
        classes = self._draft.catalog.classes
        learned = {record.path: classes[it] for record in self._draft.records for it in record.class_ids[:1]}
        return learned | {photo.place: photo.label for photo in self._photos if photo.label}


def new_classes(draft: Draft) -> dict[int, str]:
    """Returns the names of the classes that the old model does not have, by id."""
    old = draft.old_catalog.classes
    return {class_id: name for class_id, name in draft.catalog.classes.items() if class_id not in old}


def require(new: Sequence[str], lists: ConceptLists | None, components: Components) -> None:
    """Raises unless each new class has a list, or the method can choose one."""
    method = components.config.method
    if lists and not lists.is_flat:
        require_lists(new, lists, allow_empty=components.allows_empty_lists, setting=_CONCEPTS)
    elif lists and not isinstance(components.method, Seeing):
        raise InputError(
            f"There is one list with no classes in {lists.source}, and {method} cannot choose from that. "
            "List each class's concepts, or learn a new model with the default method."
        )
    elif new and not isinstance(components.method, Seeing):
        raise InputError(
            f"There are no concepts for the new classes {listing(new)}, and {method} cannot choose any.",
            Fix("List some in a file, and name it with ", _CONCEPTS, "."),
        )


def extend(draft: Draft, components: Components, lists: ConceptLists | None, overrule: bool) -> Draft:
    """Gives the classes a lesson's concepts; or if it has none by class, lets the method choose for the new ones."""
    if lists and not lists.is_flat:
        return _with_more(draft, lists, overrule)
    offered = lists.vocabulary if lists else ()
    new = list(new_classes(draft))
    if offered and not new and not draft.is_unnamed:
        log.warning("There is no new class to choose concepts for, so the list of concepts is not used.")
    if isinstance(components.method, Voting):  # It chooses in the lesson's second stage.
        return draft
    return with_chosen(draft, components, new, offered)


def _with_more(draft: Draft, lists: ConceptLists, overrule: bool) -> Draft:
    """Adds the concepts in `lists` to their classes. A lesson only adds, so a shorter list takes none away."""
    had = draft.catalog.lists
    found = dict(sorted(draft.catalog.match_lists(lists)[0].items()))
    for class_id, struck in ({} if overrule else draft.catalog.struck).items():
        if held := [it for it in found.get(class_id, ()) if it in struck and it not in had[class_id]]:
            cause = f"Leaving out {listing(held)}, which you took from {draft.catalog.classes[class_id]!r}."
            log.warning(Message(cause, Fix(Argument("overrule"), " puts that back.")))
            found[class_id] = only_in(found[class_id], held)
    catalog = draft.catalog.with_lists({class_id: [*had[class_id], *own] for class_id, own in found.items()})
    for class_id in found:
        gained = only_in(catalog.lists[class_id], had[class_id])
        if gained and class_id in draft.old_catalog.classes:
            draft = draft.noting(events.ConceptsGained(name=catalog.classes[class_id], concepts=gained))
    if new := only_in(catalog.concepts, draft.old_catalog.concepts):
        draft = draft.noting(events.ConceptsAdded(concepts=new))
    if fuller := [catalog.classes[class_id] for class_id, own in found.items() if set(had[class_id]) - set(own)]:
        cause = f"{listing(fuller)} keep concepts that {lists.source} lacks."
        log.info(Message(cause, Fix(Call("edit", "concepts"), " removes them.")))
    return dataclasses.replace(draft, catalog=catalog)


def with_chosen(draft: Draft, components: Components, new: Sequence[int], offered: Sequence[str]) -> Draft:
    """Lets the method choose lists for some classes, by id, from `offered` or else from its own phrases."""
    catalog = draft.catalog
    if not new:
        return draft
    assert isinstance(components.method, Seeing)
    start = draft.state()
    records = draft.new_records
    if start and draft.must_unlearn:
        start = components.method.restarted(start, forgotten=())  # As `solve` will.
        records = samples.to_fit(draft.records, components).records
    known = step.with_anchors(catalog, draft.old, components.encoders, {})
    examples = examples_of(records, draft, components, catalog)
    lists, state = components.method.choose_concepts(start, examples, known, catalog.labels(new).tolist(), offered)
    chosen = {class_id: own for class_id, own in zip(new, lists, strict=True) if own}
    if bare := [catalog.classes[it] for it in new if it not in chosen]:
        log.info("No phrase that the model knows suits %s. A class needs no concepts.", listing(bare))
    draft = draft.noting(*(events.ConceptsChosen(name=catalog.classes[it], concepts=chosen[it]) for it in chosen))
    log.info(
        Message(
            Fix(
                Call("Learner.classes"),
                " gives the lists, and ",
                Call("edit", "concepts"),
                " takes them back corrected.",
            )
        )
    )
    return dataclasses.replace(draft, catalog=catalog.with_lists(chosen), prepared=state)


def warn_of_doubts(model: Model, draft: Draft, components: Components, lists: ConceptLists | None) -> None:
    """Names the phrases that a lesson has given to classes, and that its model cannot see or cannot tell apart."""
    if not lists or lists.is_flat or not isinstance(components.method, Seeing) or is_unnamed(model.state):
        return
    catalog = model.catalog
    had = {} if draft.is_unnamed else draft.old_catalog.lists
    given = {it: only_in(own, had.get(it, ())) for it, own in catalog.match_lists(lists)[0].items()}
    listed = catalog.matrix & [np.isin(model.known.concepts, given.get(it, [])) for it in catalog.classes]
    if not listed.any():
        return
    doubts = components.method.doubts(model.state, listed, draft.images)
    classes = model.known.classes
    concepts = model.known.concepts
    if unseen := [f"{concepts[column]!r} ({classes[label]})" for label, column in np.argwhere(doubts.unseen)]:
        cause = f"The model does not see these in their class's photos: {_some(unseen)}."
        log.warning(Message(cause, Fix("Reword them, or show it some with ", Call("edit", "points"), ".")))
    if twins := [f"{concepts[first]!r} from {concepts[second]!r}" for first, second in doubts.twins]:
        log.warning("The model cannot tell %s. Reword one of each pair.", _some(twins))


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def replace(draft: Draft, lists: ConceptLists) -> Draft:
    """Gives each class that `lists` names just those concepts."""
    if lists.is_flat:
        raise InputError(
            f"There is one list with no classes in {lists.source}. List the concepts of each class that is to change."
        )
    before = draft.catalog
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
        name = before.classes[class_id]
        if gained := only_in(after.lists[class_id], before.lists[class_id]):
            draft = draft.noting(events.ConceptsGained(name=name, concepts=gained))
        if lost := only_in(before.lists[class_id], after.lists[class_id]):
            draft = draft.noting(events.ConceptsLost(name=name, concepts=lost))
            after = after.with_struck(class_id, lost)
    return dataclasses.replace(draft, catalog=after)


def only_in(concepts: Iterable[str], others: Iterable[str]) -> list[str]:
    """Returns the concepts that are not among `others`, in order."""
    excluded = set(others)
    return [concept for concept in concepts if concept not in excluded]
