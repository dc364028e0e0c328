"""Lists of concepts by class, and matching them to a data set's classes."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

from mucil_jax.errors import listing
from mucil_jax.files import names
from mucil_jax.runtime.progress import log


@dataclasses.dataclass(frozen=True)
class ConceptLists:
    """The concepts of each class, under the class names that their source uses.

    Attributes:
        by_class: Maps each class name to its concepts.
        source: Where they came from, for messages.
        vocabulary: Concepts known from the first experience on, in order, even if no class has them.

    Example:
        >>> from mucil_jax import ConceptLists
        >>> lists = ConceptLists({"apple": ["round", "red skin"], "pear": ["green skin"]})
        >>> lists.by_class["pear"]
        ['green skin']
    """

    by_class: Mapping[str, Sequence[str]]
    source: str = "the data set's concept lists"
    vocabulary: Sequence[str] = ()


def lists_by_class(
    classes: Sequence[str], aliases: Mapping[str, Sequence[str]], lists: ConceptLists
) -> tuple[dict[str, list[str]], list[str]]:
    """Looks up each class's concepts, joining the lists of all its spellings.

    Returns:
        The concepts of each class that `lists` has, and the names in `lists` that mean no class.
    """
    by_plain_name = collections.defaultdict(list)
    by_loose_name = collections.defaultdict(list)
    for label in classes:
        by_plain_name[names.plain(label)].append(label)
        by_loose_name[names.loose(label)].append(label)
    joined: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for name, concepts in lists.by_class.items():
        matches = by_plain_name[names.plain(name)] or by_loose_name[names.loose(name)]
        joined[matches[0] if len(matches) == 1 else name].update(dict.fromkeys(concepts))
    keys = names.match(classes, aliases, joined, lists.source)
    used = set(keys.values())
    return {label: list(joined[key]) for label, key in keys.items()}, [name for name in joined if name not in used]


def warn_of_twins(concepts: Collection[str]) -> None:
    """Warns of concepts that differ only in case or punctuation."""
    spellings = collections.Counter(map(names.loose, concepts))
    if twins := sorted((concept for concept in concepts if spellings[names.loose(concept)] > 1), key=names.loose):
        log.warning("%s differ only in case or punctuation, and count as separate concepts.", listing(twins, 4))
