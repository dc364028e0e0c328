"""Small helpers that put values into words and tables for people."""

import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len

HEADS = {"own": "the method's classifier", "probe": "a linear probe", "match": "matching concept lists"}


def printable(text: str) -> str:
    """Puts text on one line and writes out its control characters, so that a name cannot act on a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a table's lines, with each column padded to one width."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    """Writes a number with its noun: "1 class", "1,200 copies"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    """Writes a rough duration in the largest unit that fits."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
