"""Reading and changing the lists in an XMP packet. A change is spliced in, so all other bytes stay as they were."""

import dataclasses
import re
from collections.abc import Container, Sequence
from typing import NamedTuple, Self
from xml.parsers import expat

from mucil_jax.errors import InputError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_META = "adobe:ns:meta/"
BLANK = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="{_META}">
 <rdf:RDF xmlns:rdf="{_RDF}">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
""".encode()

_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # UTF-32 can start as UTF-16 does.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_PADDED = re.compile(rb"(?:\xef\xbb\xbf)?\s*")
_ATTRIBUTE = rb"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')"""
_START_TAG = re.compile(rb"<[^\s/>]+(?:" + _ATTRIBUTE + rb")*\s*/?>")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Field(NamedTuple):
    """A property that holds a list of texts. `prefix` and `kind` are used only where it has to be made."""

    namespace: str
    prefix: str
    name: str
    kind: str = "Bag"


class _Name(NamedTuple):
    namespace: str
    local: str
    prefix: str  # With its colon.

    @classmethod
    def of(cls, from_expat: str) -> Self:
        parts = from_expat.split("\n")
        namespace, local, *prefix = parts if len(parts) > 1 else ["", *parts]
        return cls(namespace, local, "".join(f"{it}:" for it in prefix))

    def is_rdf(self, *names: str) -> bool:
        return self.namespace == _RDF and self.local in names


@dataclasses.dataclass
class _Element:
    """An element, with its offsets in the UTF-8 text. Its content lies between `opened` and `closing`."""

    name: _Name
    attributes: dict[_Name, str]
    start: int
    opened: int
    closing: int = 0
    end: int = 0
    text: str = ""
    children: "list[_Element]" = dataclasses.field(default_factory=list)

    def holder(self) -> "_Element":
        """Returns the element that holds this one's value. That is another if the value has qualifiers."""
        inner = [own for it in self.children if it.name.is_rdf("Description") for own in it.children]
        return next((it for it in self.children + inner if it.name.is_rdf("value")), self)

    def array(self) -> "_Element | None":
        return next((it for it in self.holder().children if it.name.is_rdf("Bag", "Seq", "Alt")), None)

    def value(self) -> str:
        as_attributes = (
            text for it in (self, *self.children) for name, text in it.attributes.items() if name.is_rdf("value")
        )
        return next(as_attributes, self.holder().text)


_Edit = tuple[int, int, str]  # From where to where, and the text to put there.


class Packet:
    """The XMP of one photo. `place` names it in errors.

    Raises:
        InputError: If the data is not XMP.
    """

    def __init__(self, data: bytes, place: object) -> None:
        self.data = data
        self.encoding = _encoding_of(data)
        self._place = place
        try:
            self._utf8 = data.decode(self.encoding).encode()
            self._root = _parsed(self._utf8)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise InputError(f"{place} cannot be parsed as XMP: {error}.") from error
        self._rdf = next((it for it in (self._root, *self._root.children) if it.name.is_rdf("RDF")), None)
        if not self._rdf and self._root.name.namespace != _META:
            raise InputError(f"{place} cannot be parsed as XMP: it is other XML, without rdf:RDF.")
        self._descriptions = self._rdf.children if self._rdf else []

    def values(self, field: Field) -> list[str]:
        """Lists a field's texts. One that is plain text in place of a list counts as a list of one."""
        found = [text for it in self._descriptions for name, text in it.attributes.items() if _is(name, field)]
        for element in self._properties(field):
            array = element.array()
            found += [it.value() for it in (array.children if array else [element])]
        return [it for it in found if it.strip()]

    def changed(self, field: Field, dropped: Container[str], added: Sequence[str]) -> "Packet":
        """Returns the packet with some of a field's texts taken out, and others added. An emptied field is removed."""
        before = self.values(field)
        kept = [it for it in before if it not in dropped or it in added]
        new = [it for it in dict.fromkeys(added) if it not in kept]
        if kept == before and not new:
            return self
        arrays = [array for it in self._properties(field) if (array := it.array())]
        items = [it for array in arrays for it in array.children if it.value().strip()]
        if arrays and len(items) == len(before) and kept + new:
            edits = [self._cut(it) for it in items if it.value() not in kept]
            addition = [self._appended(arrays[0], _items(arrays[0].name.prefix, new))] if new else []
            return self._edited(edits + addition)
        others = self._edited(self._removals(field.namespace, field.name))
        return others._with_list(field, kept + new) if kept + new else others

    def without(self, namespace: str) -> "Packet":
        """Returns the packet without the properties of one namespace."""
        return self._edited(self._removals(namespace))

    def _properties(self, field: Field) -> list[_Element]:
        """Finds a field of the photo itself, and not one inside another property, such as a region or an ingredient."""
        return [it for description in self._descriptions for it in description.children if _is(it.name, field)]

    def _with_list(self, field: Field, values: Sequence[str]) -> "Packet":
        """Adds a field. It declares its own prefix, which the packet may use for something else."""
        parent = next(iter(self._descriptions), self._rdf or self._root)
        name = f"{field.prefix}:{field.name}"
        rdf = "" if parent.name == (_RDF, parent.name.local, "rdf:") else f' xmlns:rdf="{_RDF}"'
        lines = _inside(f"rdf:{field.kind}", "", _items("rdf:", values))
        lines = _inside(name, f' xmlns:{field.prefix}="{field.namespace}"{rdf}', lines)
        if not self._descriptions:
            lines = _inside("rdf:Description", f'{rdf} rdf:about=""', lines)
        if not self._rdf:
            lines = _inside("rdf:RDF", rdf, lines)
        return self._edited([self._appended(parent, lines)])

    def _removals(self, namespace: str, local: str = "") -> list[_Edit]:
        """Returns the edits that remove a namespace's properties, or one of them, in either of their two forms."""

        def is_meant(name: _Name) -> bool:
            return name.namespace == namespace and local in ("", name.local)

        edits = []
        for description in self._descriptions:
            edits += [self._cut(it) for it in description.children if is_meant(it.name)]
            written = {(it.prefix + it.local).encode() for it in description.attributes if is_meant(it)}
            attributes = re.compile(_ATTRIBUTE).finditer(self._utf8, description.start, description.opened)
            edits += [(it.start(), it.end(), "") for it in attributes if it[1] in written]
        return edits

    def _before_space(self, offset: int) -> int:
        while self._utf8[offset - 1 : offset].isspace():
            offset -= 1
        return offset

    def _cut(self, element: _Element) -> _Edit:
        return self._before_space(element.start), element.end, ""

    def _appended(self, parent: _Element, lines: Sequence[str]) -> _Edit:
        """Returns the edit that adds lines at the end of an element, indented and ended as the packet's own are."""
        newline = "\r\n" if b"\r\n" in self._utf8 else "\n"
        indent = self._utf8[self._before_space(parent.start) : parent.start].decode().rpartition("\n")[2]
        text = "".join(f"{newline}{indent} {line}" for line in lines)
        if parent.opened == parent.end:  # It is written as <name/>.
            return parent.end - 2, parent.end, f">{text}{newline}{indent}</{parent.name.prefix}{parent.name.local}>"
        place = self._before_space(parent.closing)
        return place, place, text

    def _edited(self, edits: Sequence[_Edit]) -> "Packet":
        if not edits:
            return self
        utf8 = self._utf8
        for start, end, text in sorted(edits, reverse=True):
            utf8 = utf8[:start] + text.encode() + utf8[end:]
        return Packet(utf8.decode().encode(self.encoding, "xmlcharrefreplace"), self._place)


def _is(name: _Name, field: Field) -> bool:
    return name.namespace == field.namespace and name.local == field.name


def _items(prefix: str, values: Sequence[str]) -> list[str]:
    return [f"<{prefix}li>{it.translate(_ENTITIES)}</{prefix}li>" for it in values]


def _inside(name: str, attributes: str, lines: Sequence[str]) -> list[str]:
    return [f"<{name}{attributes}>", *(f" {line}" for line in lines), f"</{name}>"]


def _encoding_of(data: bytes) -> str:
    """Tells the encoding by the first character, or else by the XML declaration. Decoding keeps a byte order mark."""
    for encoding in _WIDE_ENCODINGS:
        if data.startswith(tuple(it.encode(encoding) for it in "\ufeff< \t\r\n")):
            return encoding
    declared = _DECLARED.match(data)
    # A declaration that reads as ASCII is not in UTF-16, whatever it says.
    return declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else "utf-8"


def _parsed(utf8: bytes) -> _Element:
    """Returns the root element. Space before the XML and zeros after it, which some programs leave, are passed over."""
    skipped = _PADDED.match(utf8).end()  # type: ignore[union-attr]
    parser = expat.ParserCreate("utf-8", namespace_separator="\n")
    parser.namespace_prefixes = parser.buffer_text = True
    path = [_Element(_Name.of("document"), {}, 0, 0)]

    def on_start(name: str, attributes: dict[str, str]) -> None:
        start = skipped + parser.CurrentByteIndex
        opened = _START_TAG.match(utf8, start).end()  # type: ignore[union-attr]
        element = _Element(_Name.of(name), {_Name.of(key): text for key, text in attributes.items()}, start, opened)
        path[-1].children.append(element)
        path.append(element)

    def on_end(_: str) -> None:
        element = path.pop()
        if utf8.endswith(b"/>", 0, element.opened):
            element.closing = element.end = element.opened
        else:
            element.closing = skipped + parser.CurrentByteIndex
            element.end = utf8.index(b">", element.closing) + 1

    def on_text(text: str) -> None:
        path[-1].text += text

    def on_doctype(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, which XMP does not allow")

    parser.StartElementHandler = on_start
    parser.EndElementHandler = on_end
    parser.CharacterDataHandler = on_text
    parser.StartDoctypeDeclHandler = on_doctype
    parser.Parse(utf8[skipped:].rstrip(b"\0 \t\r\n"), True)
    return path[0].children[0]
