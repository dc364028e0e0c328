"""Reading the marks for yes and no in a table: 1 and 0, ticks, crosses and words."""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files.tables import Row
from mucil_jax.runtime.progress import log

_TICKS = frozenset("\u2713\u2714\u2705\u2611\u221a")
_BULLETS = frozenset("\u2022\u25cf")
_DASHES = frozenset("-\u2013\u2014")
_RED_CROSS = "\u274c"
_EMPTY_BOX = "\u2610"
# A spreadsheet writes TRUE and FALSE in its user's language. Were such words not known, they would become concepts.
_YES_WORDS = frozenset({"yes", "y", "true", "t", "present", "ja", "oui", "si", "wahr", "vrai"})
_NO_WORDS = frozenset({"no", "n", "false", "f", "absent", "nein", "non", "falsch", "faux", "falso"})

_YES = _YES_WORDS | _TICKS | _BULLETS | {"1", "v", "*", "+"}
_NO = _NO_WORDS | _DASHES | {"0", "", ".", _RED_CROSS, _EMPTY_BOX}
# Alone, these mean yes. Beside a mark that surely does, they mean no.
_CROSSES = frozenset("x\u00d7\u2715\u2717\u2718")
_CIRCLES = frozenset("o\u25cb\u25ef")
_VALUE = re.compile(r"[-+]?[\d.,]+ ?%?|\W")


@functools.lru_cache(maxsize=256)
def normalised(cell: str) -> str:
    """Gives each mark one spelling: lower case, no emoji selector, and `1` for `1.0` or `1,0e+00`."""
    folded = unicodedata.normalize("NFKC", cell).casefold().removesuffix("\ufe0f")
    return re.sub(r"^([01])([.,]0*)?(e[+-]?0+)?$", r"\1", folded)


def meaning(cell: str) -> bool | None:
    """Tells whether a mark, taken alone, means yes. Returns None for a cell that is not a mark."""
    mark = normalised(cell)
    if mark in _YES or mark in _CROSSES or mark in _CIRCLES:
        return True
    return False if mark in _NO else None


def are_mostly_values(cells: Iterable[str]) -> bool:
    """Tells whether most of the filled cells are marks, numbers or lone symbols, which could hardly be names."""
    counts = collections.Counter(filter(None, cells))
    values = sum(count for cell, count in counts.items() if meaning(cell) is not None or _VALUE.fullmatch(cell))
    return 2 * values > counts.total()


def _meaning_no_among(cells: Iterable[str], path: Path) -> frozenset[str]:
    """Returns the crosses and circles if they mean no in a matrix with these cells. Raises if that is unclear."""
    used = set(map(normalised, set(cells)))
    crosses = used & _CROSSES
    circles = used & _CIRCLES
    surely_yes = used & _YES
    if crosses and (circles or surely_yes == {"1"}):
        both = listing([min(crosses), min(circles or surely_yes)])
        raise InputError(f"{path} has the marks {both}, and either could mean yes. Use 1 and 0, or x and a blank.")
    if surely_yes and (crosses or circles):
        log.warning(
            "Reading %s in %s as no, and %s as yes.", listing([*crosses, *circles]), path, listing([*surely_yes])
        )
    return _CROSSES | _CIRCLES if surely_yes else frozenset()


def reader(
    first_rows: Sequence[Row],
    columns: Container[int],
    path: Path,
    meaning_of: Callable[[str], bool | None] = meaning,
    advice: str = "Use 1 and 0, or x and a blank.",
) -> Callable[[Row, int], bool]:
    """Returns a function that reads a row's mark in a column, as the marks of a table's first rows are meant.

    `meaning_of` may know more marks than `meaning` does, and `advice` ends the error for a cell that it does not know.
    """
    used = {cell for row in first_rows for column, cell in enumerate(row.cells) if column in columns}
    meaning_no = _meaning_no_among(used, path)
    known = {cell: it and normalised(cell) not in meaning_no for cell in used if (it := meaning_of(cell)) is not None}

    def is_yes(row: Row, column: int) -> bool:
        cell = row.at(column)
        if cell not in known:
            said = meaning_of(cell)
            # A tick far below would turn the crosses that have been read as yes into no.
            kinds = {normalised(it) in _YES for it in (cell, *known) if meaning(it)}
            if said is None or (said and len(kinds) > 1):
                problem = "is neither yes nor no" if said is None else "is not the mark that is used further up"
                where = f"In {path}, line {row.line}, column {column + 1},"
                raise InputError(f"{where} {cell[:30]!r} {problem}. {advice}")
            known[cell] = said
        return known[cell]

    return is_yes
