"""Reading concept files: JSON or YAML that maps each class name to a list of concepts, or a table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from mucil_jax.concepts import tables as concept_tables
from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.concepts.tables import Entry
from mucil_jax.errors import MucilError
from mucil_jax.files import names, tables, text_files
from mucil_jax.runtime import limits
from mucil_jax.runtime.storage import RESOURCES

_EXAMPLE = '{"apple": ["round", "red skin"], "pear": ["green skin"]}'
# It reads every value as text: "no" and "1.10" are names here.
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept."""


def read_concept_file(path: Path, classes: Iterable[str] = ()) -> ConceptLists:
    """`classes` are the names that are wanted, if known. They settle a table's layout, and filter nothing."""
    wanted = set(map(names.loose, classes))

    def is_class(cell: str) -> bool:
        return bool(wanted and cell) and len(cell) <= limits.PHRASE_CHARACTERS and names.loose(cell) in wanted

    def recognises(cell: str) -> bool:
        return is_class(cell) or concept_tables.is_heading(cell)

    data, suffix = text_files.read_bytes(path), path.suffix.lower()
    found: Iterable[Entry]
    if tables.is_workbook(data):
        found = concept_tables.entries(tables.workbook_rows(data, path, recognises), path, is_class)
    elif not (text := _unfenced(text_files.decode(data, path).lstrip("\ufeff"))).strip():
        found = []
    elif suffix in (".yaml", ".yml") or (suffix not in (".json", ".csv", ".tsv") and _looks_like_yaml(text)):
        found = _yaml_entries(text, path)
    elif suffix == ".json" or re.match(r'\s*\{\s*"', text):
        found = _json_entries(text, path)
    else:
        found = concept_tables.entries(tables.text_rows(text, path, recognises), path, is_class)
    if not (lists := _collected(found, str(path))).by_class:
        raise MucilError(f"{path} lists no classes. A concept file looks like {_EXAMPLE}, or is a table.")
    return lists


def _unfenced(text: str) -> str:
    """Without the Markdown fence that comes along from a chat. Line numbers stay as they are."""
    fenced = re.fullmatch(r"(\s*)```\w*(.*)```", text.rstrip(), re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def given_concepts(given: Mapping[str, Sequence[str]]) -> ConceptLists:
    """Lists from a program, under the same rules as a file's. None and NaN are blanks."""
    for name, concepts in given.items():
        if isinstance(concepts, str) or not isinstance(concepts, Iterable) or any(type(c) is bytes for c in concepts):
            raise MucilError(f"The concepts of {name!r} must be a list of strings, like {_EXAMPLE}.")
    return _collected(
        (Entry(0, str(name), [str(c) for c in it if c is not None and c == c]) for name, it in given.items()),
        "the given concepts",
    )


def _collected(found: Iterable[Entry], source: str) -> ConceptLists:
    """A class that is listed twice gets both lists. Spaces are tidied, and blank or repeated concepts dropped."""
    by_class: dict[str, dict[str, None]] = {}
    distinct: set[str] = set()
    pairs = 0
    for line, name, concepts in found:
        where = f"In {source}, line {line}," if line else f"In {source},"
        if (pairs := pairs + len(concepts)) > limits.CLASS_CONCEPT_PAIRS:
            raise _too_many_pairs(source)
        if len(longest := max([name, *concepts], key=len)) > limits.PHRASE_CHARACTERS:
            raise MucilError(
                f"{where} {longest[:30]!r}... is longer than the limit of {limits.PHRASE_CHARACTERS:,} characters. "
                "A concept is a few words: shorten it."
            )
        own = dict.fromkeys(filter(None, map(names.spaced, concepts)))
        by_class.setdefault(name.strip(), {}).update(own)
        distinct.update(own)
        if len(distinct) > limits.CONCEPTS:
            raise MucilError(f"{source} has more than the limit of {limits.CONCEPTS:,} concepts. Use fewer.")
    return ConceptLists({name: list(concepts) for name, concepts in by_class.items()}, source)


def _too_many_pairs(source: object) -> MucilError:
    return MucilError(
        f"{source} lists more than the limit of {limits.CLASS_CONCEPT_PAIRS:,} concepts over all classes."
    )


def _too_deep(path: Path) -> MucilError:
    return MucilError(f"{path} is nested more than {limits.NESTING} deep. A concept file looks like {_EXAMPLE}.")


def _not_a_map(path: Path) -> MucilError:
    return MucilError(f"{path} must map class names to lists of concepts, like {_EXAMPLE}.")


def _not_a_list(path: Path, line: int, name: str) -> MucilError:
    where = f"{path}, line {line}" if line else path
    return MucilError(f"In {where}, the concepts of {name!r} must be a list of strings, like {_EXAMPLE}.")


def _json_entries(text: str, path: Path) -> Iterator[Entry]:
    def line_of(name: str) -> int:
        key = re.search(re.escape(json.dumps(name, ensure_ascii=False)) + r"\s*:", text)
        return text.count("\n", 0, key.start()) + 1 if key else 0

    try:
        pairs = json.loads(text, object_pairs_hook=_Pairs, parse_int=float, strict=False)
    except RecursionError as error:
        raise _too_deep(path) from error
    except json.JSONDecodeError as error:
        raise MucilError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            f"A concept file looks like {_EXAMPLE}."
        ) from error
    if not isinstance(pairs, _Pairs):
        raise _not_a_map(path)
    for name, concepts in pairs:
        concepts = [] if concepts is None else concepts
        if type(concepts) is not list or not all(isinstance(concept, str) for concept in concepts):
            raise _not_a_list(path, line_of(name), name)
        is_too_long = any(len(concept) > limits.PHRASE_CHARACTERS for concept in concepts)
        yield Entry(line_of(name) if is_too_long else 0, name, concepts)


def _looks_like_yaml(text: str) -> bool:
    return bool(re.search(r"^[^\n,;\t\"{]+:(\s+- | +\[)", text[:2000], re.MULTILINE))


def _yaml_entries(text: str, path: Path) -> Iterator[Entry]:
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(text, _YAML_LOADER)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING or count > 4 * limits.CLASS_CONCEPT_PAIRS:
                raise _too_deep(path) if depth > limits.NESTING else _too_many_pairs(path)
        documents = [node for node in yaml.compose_all(text, _YAML_LOADER) if node.value]
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise MucilError(
            f"{path} is not valid YAML: {problem}{where}. Indent with spaces, and quote odd text."
        ) from error
    for document in documents:
        if not isinstance(document, yaml.MappingNode):
            raise _not_a_map(path)
        for key, value in document.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _not_a_map(path)
            is_empty = isinstance(value, yaml.ScalarNode) and value.value in ("", "~", "null")
            phrases = list(map(_yaml_phrase, value.value)) if isinstance(value, yaml.SequenceNode) else None
            if not is_empty and (phrases is None or None in phrases):
                raise _not_a_list(path, key.start_mark.line + 1, key.value)
            yield Entry(key.start_mark.line + 1, key.value, list(filter(None, phrases or [])))


def _yaml_phrase(node: yaml.Node) -> str | None:
    """To YAML, an unquoted `wing color: blue` is a map."""
    parts = node.value[0] if isinstance(node, yaml.MappingNode) and len(node.value) == 1 else [node]
    return ": ".join(part.value for part in parts) if all(isinstance(p, yaml.ScalarNode) for p in parts) else None


def shipped_concepts(name: str) -> ConceptLists:
    lists = read_concept_file(RESOURCES / "concepts" / f"{name}.json")
    return ConceptLists(lists.by_class, source=f"the shipped {name} concept lists")
