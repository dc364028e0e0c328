"""Finding what is wrong with a concept file, before anything is learned from it."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.concepts.lists import ConceptLists, lists_by_class, refuse_flat
from mucil_jax.files import names

Encode = Callable[[Sequence[str]], Float[np.ndarray, "phrase width"]]

# The cosine from which two phrases count as one concept (Oikarinen et al., 2023).
SAME_CONCEPT_COSINE = 0.9

_ROWS_AT_ONCE = 512
_MAX_PAIRS_PER_CONCEPT = 3


@dataclasses.dataclass(frozen=True)
class Findings:
    """The problems that `check` found in a concept file.

    Attributes:
        lists: The concepts of each class that was checked.
        missing: Classes that the file lacks.
        bare: Classes whose list is empty.
        unused: Names in the file that mean no class.
        alike: Groups of classes that have exactly the same concepts.
        near: Pairs of concepts that may be one, with their cosine; the closest first.
    """

    lists: Mapping[str, Sequence[str]]
    missing: Sequence[str]
    bare: Sequence[str]
    unused: Sequence[str]
    alike: Sequence[Sequence[str]]
    near: Sequence[tuple[str, str, float]]


def unit_embeddings(phrases: Sequence[str], encode: Encode) -> Float[np.ndarray, "phrase width"]:
    """Embeds phrases and scales each vector to length 1, so that dot products are cosines."""
    vectors = encode(phrases)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def check(
    lists: ConceptLists, classes: Sequence[str], learned: Mapping[str, Sequence[str]], encode: Encode
) -> Findings:
    """Looks for missing, empty and identical lists, and for concepts that are nearly the same.

    Args:
        lists: The concept file's lists.
        classes: The classes that need concepts. If there are none, all those in the file are checked.
        learned: The lists that a model has already. The file adds to them.
        encode: Embeds phrases.
    """
    refuse_flat(lists, "the check")
    learned_keys = set(map(names.loose, learned))
    new = {names.plain(name): name for name in classes or lists.by_class if names.loose(name) not in learned_keys}
    wanted = [*learned, *new.values()]
    in_file, unused = lists_by_class(wanted, {}, lists)
    merged = {
        name: list(dict.fromkeys([*learned.get(name, ()), *in_file.get(name, ())]))
        for name in wanted
        if name in in_file or name in learned
    }
    classes_by_list = collections.defaultdict(list)
    for name, concepts in merged.items():
        classes_by_list[frozenset(concepts)].append(name)
    all_concepts = list(dict.fromkeys(concept for concepts in merged.values() for concept in concepts))
    return Findings(
        lists=merged,
        missing=[name for name in wanted if name not in merged],
        bare=classes_by_list.get(frozenset(), []),
        unused=unused,
        alike=[group for group in classes_by_list.values() if len(group) > 1],
        near=_near_duplicates(all_concepts, encode),
    )


def _near_duplicates(concepts: Sequence[str], encode: Encode) -> list[tuple[str, str, float]]:
    """Lists the pairs of concepts that are close in meaning or in spelling, with their cosines; the closest first."""
    if len(concepts) < 2:
        return []
    vectors = unit_embeddings(concepts, encode)
    pairs = {}
    for start in range(0, len(concepts), _ROWS_AT_ONCE):
        cosines = np.triu(vectors[start : start + _ROWS_AT_ONCE] @ vectors[start:].T, 1)
        for row in np.flatnonzero(cosines.max(axis=1) >= SAME_CONCEPT_COSINE):
            for column in np.argsort(-cosines[row])[:_MAX_PAIRS_PER_CONCEPT]:
                if cosines[row, column] >= SAME_CONCEPT_COSINE:
                    pairs[start + int(row), start + int(column)] = float(cosines[row, column])
    first_with_spelling: dict[str, int] = {}
    for number, concept in enumerate(concepts):
        first = first_with_spelling.setdefault(names.loose(concept), number)
        if first != number:
            pairs[first, number] = float(vectors[first] @ vectors[number])
    closest = sorted(pairs, key=lambda pair: -pairs[pair])
    return [(concepts[one], concepts[other], pairs[one, other]) for one, other in closest]
