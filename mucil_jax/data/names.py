"""Matching class names across folders, concept files and flags, which rarely spell them alike."""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

from mucil_jax.errors import MucilError, listing


def tidy(name: str) -> str:
    """A name as a person would write it: `001.Black_footed_Albatross` is `Black footed Albatross`."""
    name = re.sub(r"^\d+\.(?=[^\d\s])", "", unicodedata.normalize("NFC", name))
    return " ".join(name.replace("_", " ").split()) or name


def _loose(name: str) -> str:
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return re.sub(r"[\s\-'\u2019.,]", "", folded) or folded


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
    claim({label: label for label in classes}, _loose)
    for rank in range(max(map(len, aliases.values()), default=0)):
        claim({label: aliases[label][rank] for label in classes if rank < len(aliases.get(label, ()))}, _loose)
    return found
