"""Splitting the cells of a concept table that hold several concepts, such as `warm, reddish`."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mucil_jax.concepts.lists import Entry
from mucil_jax.errors import listing
from mucil_jax.files import list_cells
from mucil_jax.runtime.progress import log

# Not the comma of `1,000`, nor one within brackets.
_COMMA = re.compile(r"(?:(?<!\d),|,(?!\d)|[\uff0c\u3001])(?![^()]{0,100}\))")


def _commas_separate(cells_of: Mapping[str, Sequence[str]], heading: str) -> bool:
    """Tells whether a cell's commas stand between concepts, as they do if most classes have only one cell.

    Otherwise a cell is one concept, unless the cells look like lists all the same: half of them under a `heading` in
    the plural, or all of them under none.
    """
    lead = sum(1 if len(own) == 1 else -1 for own in cells_of.values() if own)
    is_plural = heading.endswith(("s", "list"))
    if lead > 0 or (lead == 0 and is_plural):
        return True
    if heading and not is_plural:
        return False
    are_lists = [len(list_cells.items(cell) or _COMMA.split(cell)) > 1 for own in cells_of.values() for cell in own]
    return sum(are_lists) >= len(are_lists) / (2 if is_plural else 1)


def split_lists(cells_of: Mapping[str, Sequence[str]], heading: str, path: Path) -> Iterator[Entry]:
    """Splits every cell that is a list, and says how commas were read. `heading` is the concepts' own, normalised.

    In a cell with any other separator, a comma is part of its phrase.
    """
    cells = dict.fromkeys(itertools.chain.from_iterable(cells_of.values()))
    split = {cell: items for cell in cells if (items := list_cells.items(cell)) is not None}
    doubtful = [cell for cell in cells if cell not in split and _COMMA.search(cell)]
    at_commas = bool(split or doubtful) and _commas_separate(cells_of, heading)
    if not at_commas and (lists := [cell for cell in split if list_cells.SEPARATOR.search(cell)]):
        log.warning("Reading each of %s in %s as several concepts.", listing(lists, 3), path)
    if doubtful and at_commas:
        split |= {cell: _COMMA.split(cell) for cell in doubtful}
        message = "Reading each of %s in %s as a list, split at its commas. If one is a phrase, end it with ';'."
    else:
        message = "Reading each of %s in %s as one concept, commas and all. If one is a list, put ';' between them."
    if doubtful:
        log.warning(message, listing(doubtful, 3), path)
    return ((name, [it for cell in own for it in split.get(cell, [cell])]) for name, own in cells_of.items())
