"""The errors that a user can put right, and helpers for their messages.

A message names the cause and the fix, and suits a Python caller as well as a terminal. So it writes a setting or an
argument in backticks, as in `data.path` or `skip_damaged`, and the command line shows that as its flag.
"""

import difflib
from collections.abc import Iterable, Sequence


class MucilError(Exception):
    """The base of all errors that the user can put right. Its message names the cause and the fix."""


class InputError(MucilError):
    """An image, table, concept list, name or argument cannot be used as it is."""


class ConfigError(MucilError):
    """A setting is unknown, out of range, or at odds with another setting or with the saved model."""


class NotFoundError(MucilError):
    """There is no such model, run, class, concept or learned image."""


class UnsupportedError(MucilError):
    """This model, method or encoder cannot do what was asked."""


class BusyError(MucilError):
    """Another call or process is changing this folder. The same call may work later."""


class DamagedError(MucilError):
    """A saved model, run or download is incomplete or was altered."""


class ResourceError(MucilError):
    """The machine lacks something that is needed: disk space, memory, a permission, a download or a server."""


class CancelledError(MucilError):
    """The caller cancelled the call, and nothing has changed."""


def suggest(word: str, known: Iterable[str], always: bool = False) -> str:
    """Returns " Did you mean ...?" with the nearest known words; or "" when none is near, unless `always`."""
    words = list(known)
    near = difflib.get_close_matches(word, words)
    if always and not near:
        near = difflib.get_close_matches(word, words, cutoff=0)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def listing(items: Sequence[object], limit: int = 5) -> str:
    """Quotes the first few items and counts the rest, to keep a message short."""
    shown = ", ".join(repr(str(item)) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
