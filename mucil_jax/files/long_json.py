"""Reading a JSON file that is mostly one long list, with an item for each of up to millions of photos."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from mucil_jax.runtime.disk_list import DiskList

_BYTES_AT_ONCE = 2**18
_SPACE = re.compile(r"[ \t\n\r]*")
_CUT_NUMBER = re.compile(r"[.eE+-]*\Z")  # What may be left after a number whose rest has not been read yet.


def load(stream: BinaryIO, key: str) -> Any:
    """Does what `json.load` does. But a list that is the whole value, or is under its `key`, is a `DiskList`."""
    try:
        reader = _Reader(stream)
        tree = dict(reader.fields(key)) if reader.peek() == "{" else reader.long_value()
        if reader.peek():
            raise ValueError("There is more after the end")
    except ValueError:
        stream.seek(0)
        json.load(stream)  # Its error says where in the file the fault is.
        raise
    return tree


class _Reader:
    """Goes through a text, of which it holds only a part."""

    def __init__(self, stream: BinaryIO) -> None:
        start = stream.read(4)
        self._stream = stream
        self._decode = codecs.getincrementaldecoder(json.detect_encoding(start))("surrogatepass").decode
        self._parse = json.JSONDecoder().raw_decode
        self._text = self._decode(start)
        self._at = 0

    def _read_on(self) -> bool:
        """Adds to the text, and tells whether there was any more."""
        data = self._stream.read(max(_BYTES_AT_ONCE, len(self._text) - self._at))
        self._text = self._text[self._at :] + self._decode(data, final=not data)
        self._at = 0
        return bool(data)

    def peek(self) -> str:
        """Returns the next character that is no space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _take(self, wanted: str) -> str:
        if not (found := self.peek()) or found not in wanted:
            raise ValueError(f"Expecting one of {wanted}")
        self._at += 1
        return found

    def _value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._parse(self._text, self._at)
                if not _CUT_NUMBER.match(self._text, end):
                    break
            except ValueError:
                pass
            if not self._read_on():
                value, end = self._parse(self._text, self._at)
                break
        self._at = end
        return value

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Yields at the start of each member of a list or an object, which the caller then reads."""
        self._take(opening)
        last = self._take(closing) if self.peek() == closing else ","
        while last == ",":
            yield
            last = self._take("," + closing)

    def long_value(self) -> Any:
        return DiskList(self._value() for _ in self._members("[", "]")) if self.peek() == "[" else self._value()

    def fields(self, long_key: str) -> Iterator[tuple[str, Any]]:
        for _ in self._members("{", "}"):
            if not isinstance(key := self._value(), str):
                raise ValueError("Expecting a name")
            self._take(":")
            yield key, self.long_value() if key == long_key else self._value()
