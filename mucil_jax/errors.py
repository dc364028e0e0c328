"""The errors that a user can put right, and the messages that errors and notices carry.

A message names the cause and the fix. It is a row of parts: plain text, which is the same for every reader, and names
such as a `Setting`, which a Python caller, a terminal and the page each know in another form. A `Wording` writes those.

To wrap an error, pass it as a part.
"""

import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class Setting:
    """A key of the config, such as "data.path"; with a `value`, that key set to it."""

    key: str
    value: str | float | None = None

    def assignment(self) -> str:
        """Returns "key=value", or the key alone."""
        return self.key if self.value is None else f"{self.key}={self.value}"


@dataclasses.dataclass(frozen=True)
class Argument:
    """An argument of the present call, by its name in Python."""

    name: str


@dataclasses.dataclass(frozen=True)
class Call:
    """Another call or command, such as "edit"; with an `argument`, that call given it."""

    name: str
    argument: str = ""
    value: str = "..."


@dataclasses.dataclass(frozen=True)
class ImageName:
    """An image's path or other name; and if it is known, its `position` among the call's images, from 0."""

    name: str
    position: int | None = dataclasses.field(default=None, compare=False)


Name = Setting | Argument | Call | ImageName


class Wording:
    """Writes the parts of a message for a Python caller. The command line and the page each have a subclass."""

    def setting(self, setting: Setting) -> str:
        return f"`{setting.assignment()}`"

    def argument(self, argument: Argument) -> str:
        return f"`{argument.name}`"

    def call(self, call: Call) -> str:
        return f"`{call.name}({call.argument}={call.value})`" if call.argument else f"`{call.name}`"

    def image(self, image: ImageName) -> str:
        return image.name

    def fix(self, fix: "Fix") -> str:
        """Writes a whole fix. Other advice may take its place, or "" to leave it out."""
        return fix.worded(self)


PYTHON = Wording()


@dataclasses.dataclass(frozen=True, init=False)
class Message:
    """Words for a person, in parts. `str` writes them for a Python caller.

    A part is text, a name, a `Fix`, or another message or error, whose own parts are kept. Text is never changed, and
    the parts are joined as they are, except that a space sets a fix apart from its neighbours.

    Example:
        >>> message = Message("3 images are damaged.", Fix("To go on, use ", Argument("skip_damaged"), "."))
        >>> str(message)
        '3 images are damaged. To go on, use `skip_damaged`.'
        >>> message.fixes[0].names
        [Argument(name='skip_damaged')]
    """

    parts: "tuple[str | Name | Fix, ...]"

    def __init__(self, *parts: "Part") -> None:
        object.__setattr__(self, "parts", tuple(_flattened(parts)))

    def __str__(self) -> str:
        return self.worded(PYTHON)

    def __bool__(self) -> bool:
        return bool(self.parts)

    @property
    def cause(self) -> "Message":
        """The message without its fixes."""
        return Message(*(Fix() if isinstance(part, Fix) else part for part in self.parts))

    @property
    def fixes(self) -> "list[Fix]":
        return [part for part in self.parts if isinstance(part, Fix) and part]

    @property
    def names(self) -> list[Name]:
        """The settings, arguments, calls and images that it names outside its fixes."""
        return [part for part in self.parts if isinstance(part, Name)]

    def worded(self, wording: Wording) -> str:
        """Writes the message for one kind of reader."""
        text = ""
        follows_fix = False
        for part in self.parts:
            words = _words(part, wording)
            follows_fix = follows_fix or isinstance(part, Fix)
            if follows_fix and text[-1:].strip() and words[:1].strip():
                text += " "
            text += words
            follows_fix = isinstance(part, Fix)
        return text.rstrip() if follows_fix else text

    def to_json(self, wording: Wording = PYTHON) -> dict[str, Any]:
        """Returns the whole `text`, the `cause`, the `names` in it, and the `fixes`, each with its text and names."""
        fixes = [{"text": text, "names": _as_json(fix.names)} for fix in self.fixes if (text := wording.fix(fix))]
        cause = self.cause.worded(wording)
        return {"text": self.worded(wording), "cause": cause, "names": _as_json(self.names), "fixes": fixes}


class Fix(Message):
    """A whole sentence of advice. A reader who cannot use what it names may be given other advice in its place."""


class MucilError(Exception):
    """The base of all errors that the user can put right. Its message names the cause and the fix.

    Attributes:
        message: What `str(error)` says, in parts: `message.fixes` lists the advice that names a setting or an argument.
    """

    def __init__(self, *parts: "Part") -> None:
        self.message = Message(*parts)
        super().__init__(str(self.message))


Part = str | Name | Message | BaseException


def _flattened(parts: Iterable[Part]) -> Iterator[str | Name | Fix]:
    for part in parts:
        if isinstance(part, Name | Fix):
            yield part
        elif isinstance(part, Message):
            yield from part.parts
        elif isinstance(part, MucilError):
            yield from part.message.parts
        elif text := str(part):
            yield text


def _words(part: str | Name | Fix, wording: Wording) -> str:
    match part:
        case Setting():
            return wording.setting(part)
        case Argument():
            return wording.argument(part)
        case Call():
            return wording.call(part)
        case ImageName():
            return wording.image(part)
        case Fix():
            return wording.fix(part) if part else ""
    return part


def _as_json(names: Iterable[Name]) -> list[dict[str, Any]]:
    kinds = {Setting: "setting", Argument: "argument", Call: "call", ImageName: "image"}
    return [{"kind": kinds[type(name)], **dataclasses.asdict(name)} for name in names]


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


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Quotes the first few items and counts the rest, to keep a message short."""
    rest = iter(items)
    shown = ", ".join(repr(str(item)) for item in itertools.islice(rest, limit))
    more = sum(1 for _ in rest)
    return f"{shown} and {more} more" if more else shown


def joined(separator: str, parts: Iterable[Part]) -> Message:
    """Puts a separator between parts, as `str.join` does for text."""
    return Message(*[it for part in parts for it in (separator, part)][1:])
