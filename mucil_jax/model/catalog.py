"""A model's classes and concepts: their names, their ids, and which classes have which concepts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.errors import Argument, Fix, InputError, NotFoundError, Setting, listing, suggest
from mucil_jax.files import names
from mucil_jax.runtime import limits


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The classes and concepts. It is never changed: each edit returns a new catalog.

    An id stays with its class or concept, and is never used twice. A label, which is what a method sees, is a class's
    position here; it shifts when an earlier class is removed.

    Attributes:
        classes: Each class's name, by id.
        lists: Each class's concepts, by the class's id.
        concepts: Each concept's id, by name.
        former_names: The id of the class that was renamed or merged from each, so that old folders still work.
        struck: The concepts that an edit has taken from each class, by the class's id. A lesson leaves them out.
        next_class_id: For the next new class.
        next_concept_id: For the next new concept.
        is_multi_label: Whether a photo may show several of the classes, or none.
    """

    classes: Mapping[int, str] = dataclasses.field(default_factory=dict)
    lists: Mapping[int, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    concepts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    former_names: Mapping[str, int] = dataclasses.field(default_factory=dict)
    struck: Mapping[int, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    next_class_id: int = 0
    next_concept_id: int = 0
    is_multi_label: bool = False

    @functools.cached_property
    def matrix(self) -> Bool[np.ndarray, "class concept"]:
        """Whether each class has each concept."""
        column = {concept: position for position, concept in enumerate(self.concepts)}
        matrix = np.zeros((len(self.classes), len(column)), bool)
        for label, class_id in enumerate(self.classes):
            matrix[label, [column[concept] for concept in self.lists[class_id]]] = True
        return matrix

    def lists_by_name(self) -> dict[str, list[str]]:
        """Returns each class's concepts, by the class's name."""
        return {name: list(self.lists[class_id]) for class_id, name in self.classes.items()}

    def labels(self, class_ids: Iterable[int]) -> Int[np.ndarray, " item"]:
        """Turns class ids into labels."""
        label_of = {class_id: label for label, class_id in enumerate(self.classes)}
        return np.array([label_of[class_id] for class_id in class_ids], np.int32)

    def all_names(self) -> dict[str, int]:
        """Maps each present or former name to its class's id."""
        return {**self.former_names, **{name: class_id for class_id, name in self.classes.items()}}

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        """Maps names to class ids, overlooking case and punctuation. A name that means no class is left out."""
        exact = self.all_names()
        loose = {names.loose(name): class_id for name, class_id in exact.items()}
        found = {name: exact.get(name, loose.get(names.loose(name))) for name in wanted}
        return {name: class_id for name, class_id in found.items() if class_id is not None}

    def require(self, name: str) -> int:
        """Returns the id of the class that `name` means, or raises."""
        found = self.find([name])
        if not found:
            raise NotFoundError(f"The model has no class {name!r}.{suggest(name, self.classes.values())}")
        return found[name]

    def match_lists(self, lists: ConceptLists) -> tuple[dict[int, list[str]], list[str]]:
        """Returns the concepts that `lists` gives each class, under any of its names; and the names left over."""
        ids = self.all_names()
        by_name, unused = lists_by_class(list(ids), {}, lists)
        found: dict[int, list[str]] = {}
        for name, concepts in by_name.items():
            found.setdefault(ids[name], []).extend(concepts)
        return found, unused

    def with_classes(self, new_names: Sequence[str]) -> Self:
        """Adds classes, with no concepts. Their ids count up from `next_class_id`."""
        added = dict(enumerate(new_names, self.next_class_id))
        return dataclasses.replace(
            self,
            classes={**self.classes, **added},
            lists={**self.lists, **dict.fromkeys(added, ())},
            next_class_id=self.next_class_id + len(added),
        )

    def with_concepts(self, concepts: Iterable[str]) -> Self:
        """Adds those of these concepts that are new, in order, without giving them to any class."""
        new = [concept for concept in dict.fromkeys(concepts) if concept not in self.concepts]
        if len(self.concepts) + len(new) > limits.CONCEPTS:
            raise InputError(f"The model would have more than the limit of {limits.CONCEPTS:,} concepts. Use fewer.")
        ids = dict(zip(new, itertools.count(self.next_concept_id)))
        return dataclasses.replace(
            self, concepts={**self.concepts, **ids}, next_concept_id=self.next_concept_id + len(new)
        )

    def with_lists(self, lists: Mapping[int, Sequence[str]]) -> Self:
        """Replaces the lists of these classes, adding the concepts that are new."""
        grown = self.with_concepts(concept for own in lists.values() for concept in own)
        ordered = {class_id: tuple(sorted(set(own), key=grown.concepts.__getitem__)) for class_id, own in lists.items()}
        return dataclasses.replace(grown, lists={**self.lists, **ordered})

    def with_struck(self, class_id: int, concepts: Iterable[str]) -> Self:
        """Remembers that a person has taken these concepts from a class."""
        own = tuple(dict.fromkeys([*self.struck.get(class_id, ()), *concepts]))
        return dataclasses.replace(self, struck={**self.struck, class_id: own}) if own else self

    def renamed(self, new_names: Mapping[int, str]) -> Self:
        """Gives classes new names, and remembers the old ones. Two classes may swap names."""
        classes = {**self.classes, **{class_id: checked_name(name) for class_id, name in new_names.items()}}
        taken = [names.loose(name) for name in classes.values()]
        for name in new_names.values():
            if taken.count(names.loose(name)) > 1:
                raise InputError(f"There is a class {name!r} already. Merge the two, or choose another name.")
        former = {**self.former_names, **{self.classes[class_id]: class_id for class_id in new_names}}
        former = {name: class_id for name, class_id in former.items() if names.loose(name) not in taken}
        return dataclasses.replace(self, classes=classes, former_names=former)

    def merged(self, class_id: int, target_id: int) -> Self:
        """Moves a class's concepts and names to another class, and drops it."""
        moved = {name: target_id for name, own in self.all_names().items() if own == class_id}
        joined = self.with_lists({target_id: [*self.lists[target_id], *self.lists[class_id]]})
        joined = joined.with_struck(target_id, self.struck.get(class_id, ()))
        return dataclasses.replace(joined, former_names={**self.former_names, **moved}).without_class(class_id)

    def without_class(self, class_id: int) -> Self:
        """Drops a class and its former names. Its concepts stay."""
        return dataclasses.replace(
            self,
            classes={own: name for own, name in self.classes.items() if own != class_id},
            lists={own: concepts for own, concepts in self.lists.items() if own != class_id},
            former_names={name: own for name, own in self.former_names.items() if own != class_id},
            struck={own: concepts for own, concepts in self.struck.items() if own != class_id},
        )

    def without_former_name(self, name: str) -> Self:
        """Lets a former name mean no class, so that a new class can take it."""
        former = {own: it for own, it in self.former_names.items() if names.loose(own) != names.loose(name)}
        if len(former) == len(self.former_names):
            raise NotFoundError(f"{name!r} is not a former name of any class.{suggest(name, self.former_names)}")
        return dataclasses.replace(self, former_names=former)

    def without_unused_concepts(self, labelled: Iterable[str] = ()) -> Self:
        """Drops the concepts that no class has, and no photo is `labelled` for."""
        used = {concept for concepts in self.lists.values() for concept in concepts}.union(labelled)
        return dataclasses.replace(self, concepts={name: own for name, own in self.concepts.items() if name in used})


def checked_name(name: str) -> str:
    """Returns a class name with its spaces tidied, or raises if it is empty or too long."""
    if not 0 < len(names.spaced(name)) <= limits.PHRASE_CHARACTERS:
        raise InputError(f"A class name must have 1 to {limits.PHRASE_CHARACTERS:,} characters, unlike {name[:30]!r}.")
    return names.spaced(name)


def require_lists(
    classes: Sequence[str],
    lists: ConceptLists,
    *,
    allow_empty: bool,
    setting: Setting | Argument,
    aliases: Mapping[str, Sequence[str]] | None = None,
    all_classes: Sequence[str] | None = None,
) -> list[list[str]]:
    """Returns the concepts of each class, or raises if one has none.

    Args:
        classes: The classes that need a list.
        lists: Where to look.
        allow_empty: Whether a class may be listed with no concepts, as a background class is.
        setting: The setting or argument that names a concept file, for the message.
        aliases: Other names under which a class may be listed.
        all_classes: All the classes that the lists may be for, if there are more.
    """
    found, unused = lists_by_class(all_classes or classes, aliases or {}, lists)
    if bare := [name for name in classes if name not in found or not (allow_empty or found[name])]:
        raise InputError(
            f"No concepts for {listing(bare)} in {lists.source}.{suggest(bare[0], unused)}",
            Fix("Every class needs at least one: list them in a file, and name it with ", setting, "."),
        )
    return [found[name] for name in classes]
