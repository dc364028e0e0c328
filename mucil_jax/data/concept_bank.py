"""The concepts of a run, numbered, and which classes have which."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from mucil_jax.console import log
from mucil_jax.data import names
from mucil_jax.data.dataset import ConceptLists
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


def lists_by_class(
    classes: Sequence[str], aliases: Mapping[str, Sequence[str]], lists: ConceptLists
) -> tuple[dict[str, list[str]], list[str]]:
    """The concepts of each class that `lists` has, under all its spellings there; and the names left over."""
    owners, near = collections.defaultdict(list), collections.defaultdict(list)
    for label in classes:
        owners[names.plain(label)].append(label)
        near[names.loose(label)].append(label)
    joined: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for name, concepts in lists.by_class.items():
        own = owners[names.plain(name)] or near[names.loose(name)]
        joined[own[0] if len(own) == 1 else name].update(dict.fromkeys(concepts))
    keys = names.match(classes, aliases, joined, lists.source)
    used = set(keys.values())
    return {label: list(joined[key]) for label, key in keys.items()}, [name for name in joined if name not in used]


def warn_of_twins(concepts: Collection[str]) -> None:
    spellings = collections.Counter(map(names.loose, concepts))
    if twins := sorted((concept for concept in concepts if spellings[names.loose(concept)] > 1), key=names.loose):
        log.warning("%s differ only in case or punctuation, and count as separate concepts.", listing(twins, 4))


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
            "Every class needs at least one: list them in a file, and name it with --config.data.concepts."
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
