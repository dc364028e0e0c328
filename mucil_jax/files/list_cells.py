"""Reading a cell that holds a whole list, as a person or a data frame writes one into a table."""

import ast
import contextlib
import re
import warnings

SEPARATOR = re.compile(r"[\n;|\uff1b\u2022]")
BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")

_BRACKETS = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|array|list)?\((.*)\)", re.DOTALL)
_QUOTED = re.compile(r""" '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" """, re.VERBOSE)
# Between the items there may also be the wrappers that NumPy prints, and missing values.
_BETWEEN = re.compile(r"(?:[,\s)]|np\.str_\(|nan|None|null|NA|<NA>)*")


def items(cell: str) -> list[str] | None:
    """Splits a cell that can only be a list: one in brackets, or with semicolons, bars, bullets or line breaks."""
    found = bracketed(cell)
    if found is None and SEPARATOR.search(cell):
        return [BULLET.sub("", item) for item in SEPARATOR.split(cell)]
    return found


def bracketed(cell: str) -> list[str] | None:
    """Returns the items of `['a', 'b']`, `['a' 'b']`, `c("a", "b")` or `[a, b]`; None if a cell is no such list."""
    brackets = _BRACKETS.fullmatch(cell)
    if brackets is None:
        return None
    inside = brackets[brackets.lastindex or 0]
    items = _QUOTED.findall(inside)
    if items and _BETWEEN.fullmatch(_QUOTED.sub("", inside)):
        return list(map(_unquoted, items))
    is_plain_list = cell[0] == "[" and not re.search(r"[\[\]{}]", inside)
    return [item.strip() for item in inside.split(",") if item.strip()] if is_plain_list else None


def _unquoted(item: str) -> str:
    if "\\" in item:
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            # JSON writes an emoji as two escapes, and may escape a slash.
            return ast.literal_eval(item.replace("\\/", "/")).encode("utf-16", "surrogatepass").decode("utf-16")
    return item[1:-1]
