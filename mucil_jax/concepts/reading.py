"""Reading a concept file: it is parsed once, and given to named readers that each recognise it or decline."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from mucil_jax.concepts import flat_lists, from_photos
from mucil_jax.concepts.lists import ConceptLists, Entry, checked_concept, gathered
from mucil_jax.concepts.parsing import Parsed, parse
from mucil_jax.concepts.tables import columns_entries, is_heading, matrix_entries, recognises, rows_entries
from mucil_jax.errors import Argument, Fix, InputError
from mucil_jax.files import headings, names
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import RESOURCES
from mucil_jax.runtime.wording import counted

_LAYOUT = Argument("concepts_layout")
_GIVEN = "the given concepts"
_EXAMPLE = '{"apple": ["round", "red skin"], "pear": ["green skin"]}'


class Reader(NamedTuple):
    """One layout of concept files: what it is in a few words, whether a file is in it, and how to read such a file."""

    summary: str
    recognises: Callable[[Parsed], bool]
    read: Callable[[Parsed, Mapping[str, str]], ConceptLists]


def read_concept_file(
    path: Path, classes: Iterable[str] = (), class_of: Mapping[str, str] | None = None, layout: str | None = None
) -> ConceptLists:
    """Reads a concept file, and says how. A flat list, which has no classes, comes back as the `vocabulary`.

    Args:
        path: The file.
        classes: The names that are wanted, if those are known. They show where a table's classes are; none is dropped.
        class_of: The classes of photos, by absolute path, for a table that has a row for each photo.
        layout: One of `LAYOUTS`, in place of the reader that recognises the file.
    """
    if layout is not None and layout not in READERS:
        raise InputError(_LAYOUT, f" must be one of {', '.join(READERS)}; not {layout!r}.")
    wanted = set(map(names.loose, classes))

    @lru_cache(maxsize=2**15)
    def is_class(cell: str) -> bool:
        return bool(wanted and cell) and len(cell) <= limits.PHRASE_CHARACTERS and names.loose(cell) in wanted

    file = parse(path, lambda cell: is_class(cell) or is_heading(cell) or headings.PATH.matches(cell), is_class)
    layout = layout or _claimant(file)
    reader = READERS[layout]
    if (file.tree or layout == "mapping") and not reader.recognises(file):  # Only a table can be read in several ways.
        raise InputError(f"{path} cannot be read as {layout} ({reader.summary}).", Fix("Leave out ", _LAYOUT, "."))
    lists = reader.read(file, class_of or {})
    concepts = set(lists.vocabulary).union(*lists.by_class.values())
    if not (lists.by_class or concepts):
        raise InputError(f"{path} has headings, and no concepts below them. Add the rows.")
    sizes = f"{counted(len(lists.by_class), 'class')} and {counted(len(concepts), 'concept')}"
    log.info("Read %s as %s (%s): %s.", path, layout, reader.summary, sizes)
    return lists


def _claimant(file: Parsed) -> str:
    """Returns the name of the one reader that recognises a file."""
    claims = [name for name, reader in READERS.items() if reader.recognises(file)]
    if len(claims) > 1:
        both = " or as ".join(f"{name} ({READERS[name].summary})" for name in claims)
        raise InputError(f"{file.path} could be read as {both}.", Fix("Name the right one in ", _LAYOUT, "."))
    if not claims:
        raise InputError(
            f"Cannot find the concepts in {file.path}. It must map class names to lists of concepts, like {_EXAMPLE}; "
            "or have a class and its concepts on each line, with commas between."
        )
    return claims[0]


def given_concepts(given: Mapping[str, Sequence[str]] | Sequence[str]) -> ConceptLists:
    """Checks and tidies the lists that a program gives, or its one flat list. None and NaN are blanks."""
    if not isinstance(given, Mapping):
        flat = [concept for concept in given if not names.is_missing(concept)]
        is_text = not isinstance(given, str) and all(isinstance(concept, str) for concept in flat)
        if not (is_text and any(concept.strip() for concept in flat)):
            raise InputError('A flat list of concepts must hold one string or more, like ["round", "red skin"].')
        return ConceptLists({}, _GIVEN, _collected([("", flat)], _GIVEN).by_class[""])
    found = []
    for name, concepts in given.items():
        if isinstance(concepts, str) or not isinstance(concepts, Iterable) or any(type(c) is bytes for c in concepts):
            raise InputError(f"The concepts of {name!r} must be a list of strings, like {_EXAMPLE}.")
        found.append((str(name), [str(concept) for concept in concepts if not names.is_missing(concept)]))
    return _collected(found, _GIVEN)


def shipped_concepts(name: str) -> ConceptLists:
    """Reads the lists that ship with the package for a data set."""
    by_class = json.loads((RESOURCES / "concepts" / f"{name}.json").read_bytes())
    return ConceptLists(by_class, source=f"the shipped {name} concept lists")


def _collected(entries: Iterable[Entry], source: object, text: str = "") -> ConceptLists:
    """Makes one tidy list for each class, without blank or repeated concepts. `text` is where the entries are from."""
    by_class = gathered(((names.spaced(name), own) for name, own in entries), source)
    spaced = {it: names.spaced(it) for it in set(by_class).union(*by_class.values())}
    if len(longest := max(spaced, key=len, default="")) > limits.PHRASE_CHARACTERS:
        checked_concept(longest, _where(source, text, re.escape(longest[:100])))
    tidy = {name: list(dict.fromkeys(filter(None, map(spaced.__getitem__, own)))) for name, own in by_class.items()}
    return ConceptLists(tidy, str(source))


def _where(source: object, text: str, pattern: str) -> str:
    """Starts a message about the line of a text that a pattern matches, if one does."""
    found = re.search(pattern, text, re.MULTILINE)
    line = text.count("\n", 0, found.end()) + 1 if found else 0
    return f"In {source}, line {line}," if line else f"In {source},"


def _read_flat(file: Parsed, _class_of: Mapping[str, str]) -> ConceptLists:
    return ConceptLists({}, str(file.path), _collected(flat_lists.entries(file), file.path, file.text).by_class[""])


def _mapping_entries(file: Parsed) -> Iterator[Entry]:
    """Yields an entry for each key of a JSON or YAML map."""
    for name, value in file.tree:
        phrases = [] if value in (None, "", "~", "null") else flat_lists.phrases(value)
        if phrases is None:
            where = _where(file.path, file.text, rf"""(^ *|["']){re.escape(name)}["']? *:""")
            raise InputError(f"{where} the concepts of {name!r} must be a list of strings, like {_EXAMPLE}.")
        yield name, phrases


def _by_class(summary: str, claims: Callable[[Parsed], bool], entries: Callable[[Parsed], Iterable[Entry]]) -> Reader:
    return Reader(summary, claims, lambda file, _: _collected(entries(file), file.path, file.text))


READERS = {
    "mapping": _by_class("JSON or YAML", lambda file: isinstance(file.tree, tuple), _mapping_entries),
    "rows": _by_class("a class and its concepts in each row", partial(recognises, "rows"), rows_entries),
    "columns": _by_class("a class and its concepts in each column", partial(recognises, "columns"), columns_entries),
    "matrix": _by_class("marks, with a row for each class", partial(recognises, "matrix"), matrix_entries),
    "matrix-columns": _by_class(
        "marks, with a column for each class",
        partial(recognises, "matrix-columns"),
        partial(matrix_entries, across=True),
    ),
    "flat": Reader("one list, without classes", flat_lists.is_flat, _read_flat),
    "photos": Reader("each class gets what half of its photos show", from_photos.is_photos, from_photos.read_lists),
}
