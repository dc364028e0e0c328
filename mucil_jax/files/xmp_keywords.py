"""The keywords in a photo's XMP: those that people have set, and the model's guesses, which are marked.

A guess is `mucil guesses|fox (mucil guess)`. Its last part has the mark too, since that is all that is left of it once
a photo manager has flattened the hierarchy. So a keyword without the mark is always a person's.

A guess goes into `dc:subject`. It also joins `lr:hierarchicalSubject`, `digiKam:TagsList` and their like where they are
in use, and starts the first of these unless that would hide a person's flat keywords. `mucil:Guesses` has the classes'
exact names.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mucil_jax.files import names
from mucil_jax.files.xmp import Field, Packet

Keyword = tuple[str, ...]  # Its path in the hierarchy, such as ("Species", "fox").

ROOT = "mucil guesses"
_MARKED = re.compile(rf"(?:{ROOT}[|/])?(.*?)\s*\(mucil guess(?::[^()]*)?\)\s*", re.IGNORECASE | re.DOTALL)

_FLAT = Field("http://purl.org/dc/elements/1.1/", "dc", "subject")
_LIGHTROOM = Field("http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject")
_SEPARATORS = {
    Field("http://www.digikam.org/ns/1.0/", "digiKam", "TagsList", "Seq"): "/",
    Field("http://ns.microsoft.com/photo/1.0/", "MicrosoftPhoto", "LastKeywordXMP"): "/",
    _LIGHTROOM: "|",
    Field("http://ns.iview-multimedia.com/mediapro/1.0/", "mediapro", "CatalogSets"): "|",
}
_OWN = "urn:mucil-jax:xmp/1.0/"
_EXACT_NAMES = Field(_OWN, "mucil", "Guesses", "Seq")
_COPIED = Field(_OWN, "mucil", "KeywordsFromPhoto")
_AUTOMATIC = ("darktable", "_digikam_internal_tags_")

# Photo managers split a keyword at these signs, which would leave a piece of a guess without its mark. So their wide
# forms stand in for them, and pictures for the control characters that XML cannot hold.
_STAND_INS = {ord(it): ord(it) + 0xFEE0 for it in "|/\\,;"} | {code: 0x2400 + code for code in range(32)}
_ORIGINALS = {stand_in: code for code, stand_in in _STAND_INS.items()}
_NOT_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


class Guess(NamedTuple):
    """A class that the model gives a photo, with a `remark` such as "uncertain"."""

    label: str
    remark: str = ""

    def keyword(self) -> str:
        """Returns the marked keyword."""
        remark = f": {self.remark}" if self.remark else ""
        return f"{_as_xml_allows(self.label.translate(_STAND_INS))} (mucil guess{remark})"


def of_people(packet: Packet) -> list[Keyword]:
    """Lists the keywords that people have set, each once, without those that only repeat a part of another's path."""
    paths = [_path(it.split(sign)) for field, sign in _SEPARATORS.items() for it in packet.values(field)]
    parts = {part for path in paths for part in path}
    flat = [_path(re.split(rf"(?<=^{ROOT})[|/]", it)) for it in packet.values(_FLAT)]
    paths += [it for it in flat if it[-1] not in parts]
    above = {path[:depth] for path in paths for depth in range(len(path))}
    return [it for it in dict.fromkeys(paths) if it and it not in above and _is_persons(it)]


def guessed(packet: Packet) -> list[str]:
    """Lists the classes of the guesses."""
    texts = [it.rpartition(sign)[2] for field, sign in _SEPARATORS.items() for it in packet.values(field)]
    texts += packet.values(_FLAT)
    return list(dict.fromkeys(found[1].translate(_ORIGINALS) for it in texts if (found := _MARKED.fullmatch(it))))


def label_of(keyword: Keyword) -> str:
    """Returns the class that a person's keyword names. It may be a guess from which they have taken the mark."""
    return keyword[-1].translate(_ORIGINALS) if keyword[0].casefold() == ROOT else keyword[-1]


def with_guesses(packet: Packet, guesses: Sequence[Guess]) -> Packet:
    """Replaces the earlier guesses. A class that a person has given the photo is not guessed again.

    digiKam and darktable read only the first field that has keywords. So the guesses join each field that holds a
    person's, and start no field that would hide those.
    """
    peoples = of_people(packet)
    confirmed = {names.loose(label_of(it)) for it in peoples}
    guesses = [it for it in guesses if names.loose(it.label) not in confirmed]
    keywords = [it.keyword() for it in guesses]
    for field, sign in _SEPARATORS.items():
        texts = packet.values(field)
        earlier = set(filter(_MARKED.fullmatch, texts))
        is_used = not earlier.issuperset(texts) or (not peoples and bool(texts or field == _LIGHTROOM))
        packet = packet.changed(field, earlier, [f"{ROOT}{sign}{it}" for it in keywords if is_used])
    packet = packet.changed(_FLAT, set(filter(_MARKED.fullmatch, packet.values(_FLAT))), keywords)
    return packet.changed(_EXACT_NAMES, packet.values(_EXACT_NAMES), [_as_xml_allows(it.label) for it in guesses])


def with_labels(packet: Packet, labels: Sequence[str]) -> Packet:
    """Adds classes as a person's keywords, in place of any guesses. They too join each field that is in use."""
    packet = with_guesses(packet, ())
    had = {names.loose(label_of(it)) for it in of_people(packet)}
    labels = [_as_xml_allows(it) for it in labels if names.loose(it) not in had]
    for field, sign in _SEPARATORS.items():
        if packet.values(field):
            packet = packet.changed(field, (), [it for it in labels if sign not in it])
    return packet.changed(_FLAT, (), labels)


def as_copy(packet: Packet) -> Packet:
    """Notes in a photo's own packet, which is to start its sidecar, which keywords have only been copied."""
    return packet.changed(_COPIED, packet.values(_COPIED), _as_texts(of_people(packet)))


def has_own_keywords(sidecar: Packet) -> bool:
    """Tells whether a person has set a sidecar's keywords, or changed those that were copied from the photo."""
    return _as_texts(of_people(sidecar)) != sorted(sidecar.values(_COPIED))


def _as_texts(keywords: Iterable[Keyword]) -> list[str]:
    return sorted({it[-1] for it in keywords})


def _path(parts: Iterable[str]) -> Keyword:
    return tuple(filter(None, map(names.spaced, parts)))


def _is_persons(keyword: Keyword) -> bool:
    is_ours = keyword[-1].casefold() == ROOT or _MARKED.fullmatch(keyword[-1])
    return not is_ours and keyword[0].casefold() not in _AUTOMATIC


def _as_xml_allows(text: str) -> str:
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", text)
