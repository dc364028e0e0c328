"""Matching class names across folders, concept files and settings, which rarely spell them alike."""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mucil_jax.errors import InputError, listing
from mucil_jax.runtime.progress import log

MISSING = ("NA", "NaN", "nan", "#N/A")  # How R, data frames and spreadsheets write a blank.


def tidy(name: str) -> str:
    """Writes a name as a person would: `001.Black_footed_Albatross` becomes `Black footed Albatross`."""
    name = re.sub(r"^\d+\.\s*(?=[^\d\s])", "", unicodedata.normalize("NFC", name))
    return " ".join(name.replace("_", " ").split()) or name


def spaced(text: str) -> str:
    """Puts single spaces between words, and joins each accent to its letter."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_missing(value: object) -> bool:
    """Tells whether a value is None or NaN, which is how a data frame holds a blank."""
    return value is None or value != value


def plain(name: str) -> str:
    """Returns a key for comparing names that ignores case, underscores, Unicode form and a number in front."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


@functools.lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """Returns a key like `plain` that also ignores spaces and punctuation, so equal keys probably mean one name.

    A point between digits and a sign at either end still count.
    """
    return re.sub(r"[\s'\u2019]|(?<=.)-(?=.)|(?<!\d)[.,]|[.,](?!\d)", "", plain(name)) or plain(name)


def group_key(group: str) -> str:
    """Returns a key for comparing groups. Case and underscores do not count, nor the `.0` that a data frame adds."""
    folded = " ".join(unicodedata.normalize("NFKC", group).casefold().replace("_", " ").split())
    return re.sub(r"^(\d+)\.0$", r"\1", folded) or group


def refuse_duplicates(names: Iterable[str], where: object) -> None:
    """Raises if two classes read as one name, since a concept file or an edit could not tell them apart."""
    first: dict[str, str] = {}
    for name in names:
        if loose(name) in first:
            raise InputError(
                f"{first[loose(name)]!r} and {name!r} in {where} read as one class name. "
                "Put their images together, or give one another name."
            )
        first[loose(name)] = name


def one_spelling(labels: Collection[str]) -> dict[str, str]:
    """Maps each label to the first that differs from it only in case or underscores."""
    first: dict[str, str] = {}
    spelling = {label: first.setdefault(label.casefold().replace("_", " "), label) for label in labels}
    for label in labels:
        if spelling[label] != label:
            log.warning("Reading the label %r as %r.", label, spelling[label])
    refuse_duplicates(first.values(), "the labels")
    return spelling


def match(
    classes: Sequence[str], aliases: Mapping[str, Sequence[str]], names: Iterable[str], source: str
) -> dict[str, str]:
    """Maps each class to the one of `names` that means it. A class without such a name is left out.

    The exact name wins, then the name up to case, separators and a leading number, then each alias in turn.
    No name serves two classes. `source` says where the names are from, for messages.
    """
    found: dict[str, str] = {}
    unclaimed = set(names)

    def claim(candidates: Mapping[str, str], key: Callable[[str], str]) -> None:
        """Gives each unmatched class the unclaimed name that has the same `key` as its candidate spelling."""
        offered = collections.defaultdict(list)
        for name in sorted(unclaimed):
            offered[key(name)].append(name)
        wanted = collections.defaultdict(list)
        for label, candidate in candidates.items():
            if label not in found and key(candidate) in offered:
                wanted[key(candidate)].append(label)
        for spelling, labels in wanted.items():
            if len(labels) > 1 or len(offered[spelling]) > 1:
                raise InputError(
                    f"Cannot tell how {listing(offered[spelling])} in {source} and the classes {listing(labels)} "
                    "pair up. Spell each exactly as its class."
                )
            found[labels[0]] = offered[spelling][0]
            unclaimed.remove(offered[spelling][0])

    claim({label: label for label in classes}, str)
    claim({label: label for label in classes}, loose)
    for rank in range(max(map(len, aliases.values()), default=0)):
        claim({label: aliases[label][rank] for label in classes if rank < len(aliases.get(label, ()))}, loose)
    return found
