"""Lists of concepts by class or by photo, and matching them to a data set's classes."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int8

from mucil_jax.errors import InputError, listing
from mucil_jax.files import names
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

Entry = tuple[str, Sequence[str]]  # A class and some of its concepts. A flat list's class is "".


@dataclasses.dataclass(frozen=True)
class ConceptLists:
    """The concepts of each class, under the class names that their source uses.

    Attributes:
        by_class: Maps each class name to its concepts.
        source: Where they came from, for messages.
        vocabulary: Concepts known from the first experience on, in order, even if no class has them.
        by_photo: Whether single photos show each concept, if the lists were made from such labels.

    Example:
        >>> from mucil_jax import ConceptLists
        >>> lists = ConceptLists({"apple": ["round", "red skin"], "pear": ["green skin"]})
        >>> lists.by_class["pear"]
        ['green skin']
    """

    by_class: Mapping[str, Sequence[str]]
    source: str = "the data set's concept lists"
    vocabulary: Sequence[str] = ()
    by_photo: Mapping[Path, Mapping[str, bool]] = dataclasses.field(default_factory=dict)

    @property
    def is_flat(self) -> bool:
        """Whether this is one list with no classes. Its concepts are then in `vocabulary`."""
        return bool(self.vocabulary) and not self.by_class


@dataclasses.dataclass(frozen=True, eq=False)
class PhotoAnswers:
    """What people said of single photos.

    Attributes:
        photos: The photos' names.
        concepts: The concepts that were asked about.
        labels: +1 for present, -1 for absent and 0 for unknown.
    """

    photos: Sequence[str]
    concepts: Sequence[str]
    labels: Int8[np.ndarray, "photo concept"]

    def table(self, photos: Sequence[str], concepts: Sequence[str]) -> Int8[np.ndarray, "photo concept"]:
        """Returns the labels of these photos for these concepts. What nobody was asked is unknown."""
        row_of = {photo: row for row, photo in enumerate(self.photos)}
        column_of = {concept: column for column, concept in enumerate(self.concepts)}
        rows = np.array([row_of.get(photo, -1) for photo in photos], int)
        columns = np.array([column_of.get(concept, -1) for concept in concepts], int)
        return np.pad(self.labels, (0, 1))[np.ix_(rows, columns)]  # The added last row and column are zeros.


def gathered(entries: Iterable[Entry], source: object) -> dict[str, list[str]]:
    """Joins each class's entries as they come, and raises as soon as they are past a limit."""
    by_class: dict[str, list[str]] = collections.defaultdict(list)
    distinct = {""}
    count = 0
    for name, concepts in entries:
        by_class[name] += concepts
        distinct.update(concepts)
        count += len(concepts)
        if count > limits.CLASS_CONCEPT_PAIRS:
            raise too_many_pairs(source)
        if len(distinct) > limits.CONCEPTS + 1:
            raise InputError(f"{source} has more than the limit of {limits.CONCEPTS:,} concepts. Use fewer.")
    return by_class


def too_many_pairs(source: object) -> InputError:
    """Makes the error for lists that are too long when taken together."""
    return InputError(
        f"{source} lists more than the limit of {limits.CLASS_CONCEPT_PAIRS:,} concepts over all classes. Use fewer."
    )


def refuse_flat(lists: ConceptLists, user: str) -> ConceptLists:
    """Returns `lists`, or raises if they have no classes. `user` names what needs classes, for the message."""
    if lists.is_flat:
        raise InputError(
            f"{lists.source} is one list of concepts with no classes, and {user} needs a list for each class. "
            "Write a class and its concepts on each line."
        )
    return lists


def checked_concept(phrase: str, where: str) -> str:
    """Returns a concept with its spaces tidied, or raises if it is blank or too long. `where` starts the message."""
    if len(phrase) > limits.PHRASE_CHARACTERS:
        raise InputError(
            f"{where} {phrase[:30]!r}... is longer than the limit of {limits.PHRASE_CHARACTERS:,} characters. "
            "A concept is a few words: shorten it."
        )
    if not phrase.strip():
        raise InputError(f"{where} there is no concept. Add it.")
    return names.spaced(phrase)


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
