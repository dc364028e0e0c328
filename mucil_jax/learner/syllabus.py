"""A model's classes and concepts by name, in a form that can be edited."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.errors import MucilError, listing, suggest
from mucil_jax.files import names
from mucil_jax.methods.protocol import Known
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log


@dataclasses.dataclass
class Syllabus:
    """An id is never used twice, and ids rise in the order of the method's labels and concept numbers.

    Attributes:
        classes: Each class's name, by id.
        lists: Each class's concepts, by id.
        concepts: Each concept's id.
        former: The class that an earlier name now means, so that the folders and files that use it still work.
        next_id: For the next class or concept.
    """

    classes: dict[int, str] = dataclasses.field(default_factory=dict)
    lists: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    concepts: dict[str, int] = dataclasses.field(default_factory=dict)
    former: dict[str, int] = dataclasses.field(default_factory=dict)
    next_id: dict[str, int] = dataclasses.field(default_factory=lambda: {"class": 0, "concept": 0})

    @classmethod
    def of(cls, checkpoint: Checkpoint, saved: Mapping[str, Any] | None) -> Self:
        """`saved` is what `beyond_checkpoint` returned, if the checkpoint came with that."""
        known = checkpoint.known
        classes = dict(zip(checkpoint.class_ids or range(len(known.classes)), known.classes, strict=True))
        lists = {
            number: [known.concepts[column] for column in np.flatnonzero(row)]
            for number, row in zip(classes, known.matrix, strict=True)
        }
        concepts = dict(zip(known.concepts, checkpoint.concept_ids or range(len(known.concepts)), strict=True))
        saved = saved or {"former": {}, "next_id": {"class": len(classes), "concept": len(concepts)}}
        return cls(classes, lists, concepts, dict(saved["former"]), dict(saved["next_id"]))

    def beyond_checkpoint(self) -> dict[str, Any]:
        return {"former": self.former, "next_id": self.next_id}

    def names(self) -> dict[str, int]:
        """The class that each present or former name means."""
        return self.former | {name: number for number, name in self.classes.items()}

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        """The classes that these names mean. A name that means none is left out."""
        exact = self.names()
        loose = {names.loose(name): number for name, number in exact.items()}
        found = {name: exact.get(name, loose.get(names.loose(name))) for name in wanted}
        return {name: number for name, number in found.items() if number is not None}

    def announce(self, ids: Mapping[str, int]) -> None:
        """Says which of these names are read as another."""
        for name, number in ids.items():
            if names.loose(name) != names.loose(self.classes[number]):
                advice = "For a class of its own, free the name first with mucil edit --release."
                log.warning(
                    "Reading %r as %r, which it was renamed or merged to. %s", name, self.classes[number], advice
                )
            elif name != self.classes[number]:
                log.info("Reading %r as the class %r.", name, self.classes[number])

    def release(self, name: str) -> bool:
        """Lets a former name mean no class, and returns whether it was one."""
        before, self.former = self.former, {k: v for k, v in self.former.items() if names.loose(k) != names.loose(name)}
        return before != self.former

    def require(self, name: str) -> int:
        if not (found := self.find([name])):
            raise MucilError(f"The model has no class {name!r}.{suggest(name, self.classes.values())}")
        return found[name]

    def labels(self, ids: Iterable[int]) -> np.ndarray:
        label_of = {number: label for label, number in enumerate(self.classes)}
        return np.array([label_of[number] for number in ids], np.int32)

    def _new_id(self, kind: str) -> int:
        self.next_id[kind] += 1
        return self.next_id[kind] - 1

    def add(self, name: str) -> int:
        number = self._new_id("class")
        self.classes[number], self.lists[number] = _checked(name), []
        return number

    def rename(self, new_names: Mapping[int, str]) -> None:
        for number, name in new_names.items():
            self.former[self.classes[number]] = number
            self.classes[number] = _checked(name)
        taken = {names.loose(name) for name in self.classes.values()}
        self.former = {name: number for name, number in self.former.items() if names.loose(name) not in taken}
        for number, name in new_names.items():
            if any(names.loose(it) == names.loose(name) for other, it in self.classes.items() if other != number):
                raise MucilError(f"There is a class {name!r} already. Merge the two, or choose another name.")

    def remove(self, number: int) -> None:
        del self.classes[number], self.lists[number]
        self.former = {name: own for name, own in self.former.items() if own != number}

    def merge(self, number: int, into: int) -> None:
        self.former |= {name: into for name, own in self.names().items() if own == number}
        self.set_concepts(into, [*self.lists[into], *self.lists[number]])
        self.remove(number)

    def set_concepts(self, number: int, concepts: Sequence[str]) -> None:
        for concept in concepts:
            if concept not in self.concepts:
                self.concepts[concept] = self._new_id("concept")
        if len(self.concepts) > limits.CONCEPTS:
            raise MucilError(f"The model would have more than the limit of {limits.CONCEPTS:,} concepts. Use fewer.")
        self.lists[number] = sorted(set(concepts), key=self.concepts.__getitem__)

    def drop_unused_concepts(self) -> None:
        used = {concept for concepts in self.lists.values() for concept in concepts}
        self.concepts = {concept: number for concept, number in self.concepts.items() if concept in used}

    def listed(self, lists: ConceptLists) -> tuple[dict[int, list[str]], list[str]]:
        """What `lists` gives each class, under any of its names; and the names there that mean no class."""
        meant = self.names()
        by_name, unused = lists_by_class(list(meant), {}, lists)
        found: dict[int, list[str]] = {}
        for name, concepts in by_name.items():
            found.setdefault(meant[name], []).extend(concepts)
        return found, unused

    def check(self, allow_bare: bool, method: str) -> None:
        if not self.classes:
            raise MucilError("That would leave the model with no class. Delete its folder to start again.")
        if not any(self.lists.values()):
            raise MucilError("There is not one concept for these classes. List some.")
        if not allow_bare and (bare := [name for number, name in self.classes.items() if not self.lists[number]]):
            raise MucilError(f"{method} needs a concept for every class, and there is none for {listing(bare)}.")

    def known(self, before: Checkpoint | None, encode: Callable[[Sequence[str]], np.ndarray]) -> Known:
        """A class or concept that `before` had keeps its anchor, even under a new name."""

        def anchors(phrases: Mapping[int, str], ids: Sequence[int] | None, old: Iterable[np.ndarray]) -> np.ndarray:
            rows = dict(zip(ids, old, strict=True) if ids else enumerate(old))
            if new := [number for number in phrases if number not in rows]:
                rows.update(zip(new, encode([phrases[number] for number in new]), strict=True))
            return np.stack([rows[number] for number in phrases])

        column = {concept: position for position, concept in enumerate(self.concepts)}
        matrix = np.zeros((len(self.classes), len(column)), bool)
        for label, number in enumerate(self.classes):
            matrix[label, [column[concept] for concept in self.lists[number]]] = True
        classes = {number: names.tidy(name) for number, name in self.classes.items()}
        concepts = {number: concept for concept, number in self.concepts.items()}
        return Known(
            tuple(self.classes.values()),
            tuple(self.concepts),
            matrix,
            anchors(classes, *((before.class_ids, before.known.class_anchors) if before else (None, ()))),
            anchors(concepts, *((before.concept_ids, before.known.concept_anchors) if before else (None, ()))),
        )


def _checked(name: str) -> str:
    if not 0 < len(names.spaced(name)) <= limits.PHRASE_CHARACTERS:
        raise MucilError(f"A class name must have 1 to {limits.PHRASE_CHARACTERS:,} characters, unlike {name[:30]!r}.")
    return names.spaced(name)
