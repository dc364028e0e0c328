"""Matching class names across folders, concept files and flags, which rarely spell them alike."""

import collections
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mucil_jax.errors import MucilError, listing
from mucil_jax.runtime.progress import log


def tidy(name: str) -> str:
    """A name as a person would write it: `001.Black_footed_Albatross` is `Black footed Albatross`."""
    name = re.sub(r"^\d+\.\s*(?=[^\d\s])", "", unicodedata.normalize("NFC", name))
    return " ".join(name.replace("_", " ").split()) or name


def spaced(text: str) -> str:
    """With single spaces between words, and accents composed."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain(name: str) -> str:
    """Names that share this are one name. They differ in case, underscores, Unicode form or a number in front."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def loose(name: str) -> str:
    """Names that share this are probably one name. A point between digits and a sign at either end still count."""
    return re.sub(r"[\s'\u2019]|(?<=.)-(?=.)|(?<!\d)[.,]|[.,](?!\d)", "", plain(name)) or plain(name)


def refuse_twins(names: Iterable[str], where: object) -> None:
    """Two classes that read as one name could not be told apart in a concept file or a command."""
    first: dict[str, str] = {}
    for name in names:
        if loose(name) in first:
            raise MucilError(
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
    refuse_twins(first.values(), "the labels")
    return spelling


def match(
    classes: Sequence[str], aliases: Mapping[str, Sequence[str]], names: Iterable[str], source: str
) -> dict[str, str]:
    """Maps each class to the one of `names` that means it. A class that none means is left out.

    The exact name wins, then the name up to case, separators and a leading number, then each alias in turn.
    No name serves two classes.
    """
    found: dict[str, str] = {}
    free = set(names)

    def claim(candidates: Mapping[str, str], key: Callable[[str], str]) -> None:
        offered, wanted = collections.defaultdict(list), collections.defaultdict(list)
        for name in sorted(free):
            offered[key(name)].append(name)
        for label, candidate in candidates.items():
            if label not in found and key(candidate) in offered:
                wanted[key(candidate)].append(label)
        for spelling, labels in wanted.items():
            if len(labels) > 1 or len(offered[spelling]) > 1:
                raise MucilError(
                    f"Cannot tell how {listing(offered[spelling])} in {source} and the classes {listing(labels)} "
                    "pair up. Spell each exactly as its class."
                )
            found[labels[0]] = offered[spelling][0]
            free.remove(offered[spelling][0])

    claim({label: label for label in classes}, str)
    claim({label: label for label in classes}, loose)
    for rank in range(max(map(len, aliases.values()), default=0)):
        claim({label: aliases[label][rank] for label in classes if rank < len(aliases.get(label, ()))}, loose)
    return found
