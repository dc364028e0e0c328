"""The concepts of a run, numbered, and which classes have which."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from mucil_jax.concepts.lists import ConceptLists, lists_by_class, warn_of_twins
from mucil_jax.errors import MucilError, listing, suggest


@dataclasses.dataclass(frozen=True)
class ConceptBank:
    """Concepts are numbered by first appearance, so those known at any time are a prefix.

    Attributes:
        concepts: Their names.
        matrix: Whether a class has a concept.
        initial: How many are known before any class.
    """

    concepts: tuple[str, ...]
    matrix: Bool[np.ndarray, "class concept"]
    initial: int = 0

    def known(self, classes: int) -> int:
        """The number of concepts known once the first `classes` classes are."""
        used = np.flatnonzero(self.matrix[:classes].any(axis=0))
        return max(self.initial, int(used[-1]) + 1 if len(used) else 0)


def build_bank(
    classes: Sequence[str],
    lists: ConceptLists,
    all_classes: Sequence[str],
    aliases: Mapping[str, Sequence[str]],
    allow_bare: bool = False,
) -> ConceptBank:
    """The bank for `classes`, in that order. Names are matched against `all_classes`, the data set's full list."""
    found, unused = lists_by_class(all_classes, aliases, lists)
    if bare := [label for label in classes if label not in found or not (allow_bare or found[label])]:
        hint = suggest(bare[0], unused)
        raise MucilError(
            f"No concepts for {listing(bare)} in {lists.source}.{hint} "
            "Every class needs at least one: list them in a file, and name it with `data.concepts`."
        )
    own = [found[label] for label in classes]
    concepts = tuple(dict.fromkeys([*lists.vocabulary, *(concept for row in own for concept in row)]))
    if not concepts:
        raise MucilError(f"There is not one concept for these classes in {lists.source}. List some.")
    warn_of_twins(concepts)
    number = {concept: index for index, concept in enumerate(concepts)}
    matrix = np.zeros((len(classes), len(concepts)), bool)
    for label, row in enumerate(own):
        matrix[label, [number[concept] for concept in row]] = True
    return ConceptBank(concepts, matrix, len(set(lists.vocabulary)))


def shuffled_lists(bank: ConceptBank, classes: Sequence[str], seed: int) -> ConceptLists:
    """A control: the same lists, dealt so that no class keeps its own."""
    cycle = np.random.RandomState([seed, 1]).permutation(len(classes))
    by_class = {
        classes[taker]: [bank.concepts[number] for number in np.flatnonzero(bank.matrix[giver])]
        for taker, giver in zip(cycle, np.roll(cycle, 1), strict=True)
    }
    return ConceptLists(by_class, "the shuffled concept lists", bank.concepts[: bank.initial])
