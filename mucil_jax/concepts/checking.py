"""What is wrong with a concept file, before anything is learned from it."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.concepts.lists import ConceptLists, lists_by_class
from mucil_jax.files import names

Encode = Callable[[Sequence[str]], Float[np.ndarray, "phrase width"]]

# The cosine from which two phrases count as one concept (Oikarinen et al., 2023).
SAME = 0.9

_ROWS_AT_ONCE = 512


@dataclasses.dataclass(frozen=True)
class Findings:
    """What `check` found.

    Attributes:
        lists: The concepts of each class that was checked.
        missing: Classes that the file lacks.
        bare: Classes whose list is empty.
        unused: Names in the file that mean no class.
        alike: Groups of classes that have just the same concepts.
        near: Pairs of concepts that may be one, with their cosine; the closest first.
    """

    lists: Mapping[str, Sequence[str]]
    missing: Sequence[str]
    bare: Sequence[str]
    unused: Sequence[str]
    alike: Sequence[Sequence[str]]
    near: Sequence[tuple[str, str, float]]


def unit(vectors: Float[np.ndarray, "phrase width"]) -> Float[np.ndarray, "phrase width"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def check(
    lists: ConceptLists, classes: Sequence[str], learned: Mapping[str, Sequence[str]], encode: Encode
) -> Findings:
    """`classes` are those that need concepts; none means all in the file. `learned` is what a model has already."""
    taken = set(map(names.loose, learned))
    new = [name for name in classes or lists.by_class if names.loose(name) not in taken]
    wanted = [*learned, *{names.plain(name): name for name in new}.values()]
    found, unused = lists_by_class(wanted, {}, lists)
    whole = {
        name: list(dict.fromkeys([*learned.get(name, ()), *found.get(name, ())]))
        for name in wanted
        if name in found or name in learned
    }
    by_list = collections.defaultdict(list)
    for name, concepts in whole.items():
        by_list[frozenset(concepts)].append(name)
    return Findings(
        lists=whole,
        missing=[name for name in wanted if name not in whole],
        bare=by_list.get(frozenset(), []),
        unused=unused,
        alike=[group for group in by_list.values() if len(group) > 1],
        near=_near(list(dict.fromkeys(concept for concepts in whole.values() for concept in concepts)), encode),
    )


def _near(concepts: Sequence[str], encode: Encode) -> list[tuple[str, str, float]]:
    if len(concepts) < 2:
        return []
    vectors, pairs = unit(encode(concepts)), {}
    for start in range(0, len(concepts), _ROWS_AT_ONCE):
        cosines = np.triu(vectors[start : start + _ROWS_AT_ONCE] @ vectors[start:].T, 1)
        for row in np.flatnonzero(cosines.max(axis=1) >= SAME):
            for column in np.argsort(-cosines[row])[:3]:
                if cosines[row, column] >= SAME:
                    pairs[start + int(row), start + int(column)] = float(cosines[row, column])
    first: dict[str, int] = {}
    for number, concept in enumerate(concepts):
        if (twin := first.setdefault(names.loose(concept), number)) != number:
            pairs[twin, number] = float(vectors[twin] @ vectors[number])
    closest = sorted(pairs, key=lambda pair: -pairs[pair])
    return [(concepts[one], concepts[other], pairs[one, other]) for one, other in closest]
