"""Small helpers that put values into words and tables for people."""

import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len

# Describes each head, the part that turns concept scores into a class in an intervention.
HEADS = {"own": "the method's classifier", "probe": "a linear probe", "match": "matching concept lists"}
# Describes the kinds of motif that are no part of a photo.
VOTERS = {"whole": "the subject as a whole", "nothing": "nothing else having been found"}


def printable(text: str) -> str:
    """Puts text on one line and writes out its control characters, so that a name cannot act on a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a table's lines, with each column padded to one width. Wide characters count as two columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines


def counted(count: int, noun: str) -> str:
    """Writes a number with its noun: "1 class", "1,200 copies"."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("s"):
        return f"{count:,} {noun}es"
    if noun.endswith("y"):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}s"


def percent(share: float) -> str:
    """Writes a share to three figures: "0.25%", "61.5%"."""
    return f"{100 * share:.3g}%"


def duration(seconds: float) -> str:
    """Writes a rough duration in the largest unit that fits."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
