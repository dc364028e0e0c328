"""The error for a mistake that the user can put right."""

import difflib
from collections.abc import Iterable, Sequence


class MucilError(Exception):
    """Its message names the cause and the fix. The command line prints it without a traceback."""


def suggest(word: str, known: Iterable[str], always: bool = False) -> str:
    """Returns " Did you mean ...?" with the nearest known words; or "" when none is near, unless `always`."""
    words = list(known)
    near = difflib.get_close_matches(word, words, n=3) or difflib.get_close_matches(word, words * always, 3, cutoff=0)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def listing(items: Sequence[object], limit: int = 5) -> str:
    """Quotes the first few items and counts the rest, to keep a message short."""
    shown = ", ".join(repr(str(item)) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
