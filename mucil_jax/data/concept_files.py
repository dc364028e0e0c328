"""Reading concept files: JSON that maps each class name to a list of concepts."""

import json
import unicodedata
from pathlib import Path
from typing import Any

import charset_normalizer

from mucil_jax.console import log
from mucil_jax.data.dataset import ConceptLists
from mucil_jax.errors import MucilError

RESOURCES = Path(__file__).parent.parent / "resources"

_EXAMPLE = '{"apple": ["round", "red skin"], "pear": ["green skin"]}'


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept."""


def read_text(path: Path) -> str:
    """Reads a user's text file in whatever encoding it was saved."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise MucilError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a byte-order mark.
    except UnicodeDecodeError:
        pass
    guesses = [name for guess in charset_normalizer.from_bytes(data) for name in guess.could_be_from_charset]
    # Single-byte encodings are hard to tell apart, and this one is by far the most common.
    encoding = "cp1252" if "cp1252" in guesses or not guesses else guesses[0]
    log.warning("%s is not UTF-8; reading it as %s. Save it as UTF-8 if letters come out wrong.", path, encoding)
    return data.decode(encoding, errors="replace")


def read_concept_file(path: Path) -> ConceptLists:
    """A class that is listed twice gets both lists. Spaces are tidied, and blank or repeated concepts dropped."""
    try:
        pairs = json.loads(read_text(path), object_pairs_hook=_Pairs)
    except json.JSONDecodeError as error:
        raise MucilError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            f"A concept file looks like {_EXAMPLE}."
        ) from error
    if not isinstance(pairs, _Pairs):
        raise MucilError(f"{path} must map class names to lists of concepts, like {_EXAMPLE}.")
    by_class: dict[str, list[str]] = {}
    for name, concepts in pairs:
        if type(concepts) is not list or not all(isinstance(concept, str) for concept in concepts):
            raise MucilError(f"In {path}, the concepts of {name!r} must be a list of strings, like {_EXAMPLE}.")
        tidied = (" ".join(unicodedata.normalize("NFC", concept).split()) for concept in concepts)
        by_class[name] = list(dict.fromkeys([*by_class.get(name, []), *filter(None, tidied)]))
    return ConceptLists(by_class, source=str(path))


def shipped_concepts(name: str) -> ConceptLists:
    lists = read_concept_file(RESOURCES / "concepts" / f"{name}.json")
    return ConceptLists(lists.by_class, source=f"the shipped {name} concept lists")
