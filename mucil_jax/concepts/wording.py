"""Turning a concept into the sentences that a vision-language model reads best, by simple rules for English.

"wing color: blue" becomes "a bird with a blue wing.", and its part "a bird with a wing.". A phrase in another language
goes through unchanged.
"""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

COLOURS = ("black", "white", "grey", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink")

_NEAR_COLOURS = {"gray": "grey", "buff": "brown", "rufous": "brown", "tan": "brown", "olive": "green"}
_SAME_PARTS = {"bill": "beak", "feet": "foot", "teeth": "tooth", "leaves": "leaf", "hooves": "hoof"}


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# They end a phrase without naming a part: "wing colour", "a round shape".
_ASPECTS = _set("color colour colors colours pattern shape length size texture type appearance")
_PREPOSITIONS = _set("on in at of with without for from to under over near by along around through than as that")
_VERBS = _set("is are can made used found covered shaped")
_DETERMINERS = _set("a an the no one two three four five six eight many some several")
_NOUNS_IN_ING = _set("wing ring string spring ceiling building railing clothing lighting icing frosting writing")
_UNCOUNTED = _set(
    "water grass fur hair skin sand snow ice soil bark wood metal plastic glass cloth fabric leather paper stone sky "
    "plumage foliage text wool denim concrete moss mud rust smoke fire food rice cheese meat sauce cream feet teeth"
)
_FILLER = _DETERMINERS | _ASPECTS | _set("of photo picture image looks like is it kind")


class Wording(NamedTuple):
    """A concept, taken apart.

    Attributes:
        phrase: The concept in ordinary word order.
        part: The thing that it describes, such as "wing". It is empty for an action or a place.
        colour: The first of its words that is among `COLOURS`, or empty.
    """

    phrase: str
    part: str
    colour: str


@functools.lru_cache(maxsize=16_384)
def parse(concept: str) -> Wording:
    """Takes a concept apart. It may be a phrase, or `aspect: value` as in CUB."""
    text = re.sub(r"\s*\([^()]*\)", "", concept.lower().replace("_", " ")).strip(" .") or concept
    aspect, _, value = text.partition(": ")
    if value:
        part = " ".join(word for word in aspect.split() if word not in _ASPECTS)
        phrase = _in_word_order(part or aspect, value)
    else:
        phrase = re.sub(r"^(has|have|having|with) ", "", text)
        part = "" if is_predicate(phrase) else _head_noun(phrase)
    colours = (_NEAR_COLOURS.get(word, word) for word in _words(value or phrase))
    return Wording(phrase, part, colour=next((colour for colour in colours if colour in COLOURS), ""))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _in_word_order(part: str, value: str) -> str:
    if stems(part) <= stems(value):
        return value
    return f"{part} {value}" if _PREPOSITIONS.intersection(value.split()) else f"{value} {part}"


def is_predicate(phrase: str) -> bool:
    """Tells whether a phrase follows its subject without "with", as "swimming" and "on a branch" do."""
    first, *rest = _words(phrase) or [""]
    is_action = first.endswith("ing") and first not in _NOUNS_IN_ING and (not rest or rest[0] in _PREPOSITIONS)
    return is_action or first in _PREPOSITIONS or first in _VERBS


def _head_noun(phrase: str) -> str:
    """Returns the last word before any preposition: "stripes" for "black stripes on the back"."""
    words = phrase.split()
    end = next((position for position, word in enumerate(words) if word in _PREPOSITIONS), len(words))
    noun = words[end - 1].strip(",;") if end else ""
    return "" if noun in _ASPECTS else noun


def with_article(phrase: str) -> str:
    """Puts "a" or "an" before a phrase about one countable thing."""
    words = phrase.split()
    noun = _head_noun(phrase) or "".join(words[-1:])
    is_plural = noun.endswith("s") and not noun.endswith("ss")
    if not words or not phrase.isascii() or words[0] in _DETERMINERS or is_plural or noun in _UNCOUNTED:
        return phrase
    return f"an {phrase}" if phrase[0] in "aeiou" else f"a {phrase}"


def subject(text: str) -> str:
    """Returns "a bird" for "Bird.", and for the whole template "a bird with {phrase}."."""
    words = re.sub(r"(\bwith)?\s*\{\w*\}.*", "", text.lower()).split()
    return with_article(" ".join(words).strip(" .,;:!?\"'"))


def sentence(subject: str, phrase: str) -> str:
    """Says a phrase of a subject: "a bird with a forked tail.", or "a bird swimming."."""
    if "bird" in subject:
        phrase = re.sub(r"\bbill(?=s?\b)", "beak", phrase)  # To SigLIP a bill is also a banknote.
    if is_predicate(phrase):
        return f"{subject} {phrase}."
    return f"{subject} with {with_article(phrase)}."


def alone(subject: str, phrase: str) -> str:
    """Words a phrase as `sentence` does, but leaves the subject out: "a forked tail."."""
    return sentence(subject, phrase).removeprefix(f"{subject} ").removeprefix("with ")


@functools.lru_cache(maxsize=16_384)
def stems(text: str) -> frozenset[str]:
    """Returns a text's words in the singular, with one name for each part."""

    def singular(word: str) -> str:
        word = _SAME_PARTS.get(word) or re.sub(r"(?<=ch|sh|ss)es$|(?<=\w\w[^s])s$", "", re.sub(r"ies$", "y", word))
        return _SAME_PARTS.get(word, word)

    return frozenset(map(singular, _words(text.replace("_", " "))))


def part_name(name: str) -> str:
    """Returns the name under which a clicked part is kept. Left and right are one part."""
    return " ".join(word for word in _words(name.replace("_", " ")) if word not in ("left", "right")) or name


def is_filler(phrase: str) -> bool:
    """Tells whether a phrase has only words that name no thing, as "the colour" does."""
    words = set(_words(phrase))
    return bool(words) and words <= _FILLER | _PREPOSITIONS


def named_part(concept: str, parts: Iterable[str]) -> str | None:
    """Returns the one of `parts` that a concept names: best the thing that it describes, and then the longest."""
    described = stems(parse(concept).part)
    words = stems(concept)
    named = [part for part in sorted(parts) if part == part_name(concept) or (stems(part) and stems(part) <= words)]
    return max(named, key=lambda part: (bool(stems(part) & described), len(stems(part))), default=None)


def says_more(concept: str, part: str) -> bool:
    """Tells whether a concept that names a part says more than that and a colour, as "a long wing" does."""
    parsed = parse(concept)
    colour = {word for word in _words(parsed.phrase) if _NEAR_COLOURS.get(word, word) == parsed.colour}
    return bool(stems(parsed.phrase) - stems(part) - colour - _FILLER - {"left", "right"})


def renames(concept: str, class_name: str) -> bool:
    """Tells whether a phrase only says which class it is, as "a duck" and "mallard duck shape" do of "mallard duck"."""
    words = stems(concept) - _FILLER
    name = _words(re.sub(r"^\d+\.", "", class_name).replace("_", " "))
    return bool(name) and (stems(" ".join(name)) <= stems(concept) or words == stems(name[-1]))
