"""The concepts of a run, numbered, and which classes have which."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

from mucil_jax.errors import listing
from mucil_jax.files import names
from mucil_jax.runtime.progress import log


@dataclasses.dataclass(frozen=True)
class ConceptLists:
    """Each class's concepts, under the class names that their source uses.

    Attributes:
        by_class: Class name to concepts.
        source: Where they came from, for messages.
        vocabulary: Concepts known from the first experience on, in order, even if no class has them.
    """

    by_class: Mapping[str, Sequence[str]]
    source: str = "the data set's concept lists"
    vocabulary: Sequence[str] = ()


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
