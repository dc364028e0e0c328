"""Parsing a file of concepts, photo labels or points once, into a value that says nothing yet of what it means."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mucil_jax.concepts.lists import too_many_pairs
from mucil_jax.errors import InputError
from mucil_jax.files import object_tables, photo_tables, tables
from mucil_jax.files.tables import CellTest, Row
from mucil_jax.runtime import limits


@dataclasses.dataclass(frozen=True)
class Parsed:
    """What a file holds: a tree, or else a table.

    Attributes:
        path: The file.
        text: Its text, unless it is a workbook or Parquet.
        tree: The value of JSON or YAML. A map is a tuple of pairs, so that a repeated key is not lost.
        head: The first rows of a table, by which its layout is told.
        rest: The other rows. They are split as they are taken, so a reader can stop at a limit.
        is_class: Tells whether a cell names one of the classes that the caller wants, if those are known.
    """

    path: Path
    text: str
    tree: Any
    head: list[Row]
    rest: Iterator[Row]
    is_class: CellTest

    @functools.cached_property
    def lines(self) -> list[str]:
        """The text's lines."""
        return re.split(r"\r\n|\r|\n", self.text)


class _Yaml(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Reads every value as text, since "no" and "1.10" are names here; and each map as a tuple of pairs."""

    def construct_mapping(self, node: yaml.Node, deep: bool = False) -> tuple[Any, ...]:
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise yaml.MarkedYAMLError(problem="a key is a list or a map", problem_mark=node.start_mark)
        return tuple(self.construct_pairs(node, deep))


def parse(path: Path, is_expected: CellTest, is_class: CellTest | None = None) -> Parsed:
    """Reads a file in the format that its suffix or its first characters show. A concept file gives `is_class`."""
    found = photo_tables.rows_or_text(path, is_expected)
    text = _unfenced(found) if isinstance(found, str) else ""
    rows = iter([] if isinstance(found, str) else found)
    tree = None
    if text.strip():
        suffix = path.suffix.lower()
        has_yaml_list = re.search(r"^[^\n,;\t\"{]+:(\s+- | +\[)", text[:2000], re.MULTILINE)
        if suffix in (".yaml", ".yml") or (has_yaml_list and suffix not in (".json", ".csv", ".tsv")):
            tree = _yaml_tree(text, path)
        elif object_tables.is_json(text) and (suffix == ".jsonl" or re.match(r"\s*\[", text)):
            if is_class and text.count("{") > limits.CLASS_CONCEPT_PAIRS:
                raise too_many_pairs(path)
            rows = iter(object_tables.json_rows(text, path))
        elif suffix == ".json" or re.match(r'\s*[{\[]\s*["}\]]', text):
            tree = _json_tree(text, path)
        else:
            rows = tables.text_rows(text, path, is_expected)
    head = tables.first_rows(rows)
    if not (tree or head):
        raise InputError(f"{path} is empty. Check the path, and that the file was saved.")
    return Parsed(path, text, tree, head, rows, is_class or (lambda _: False))


def _unfenced(text: str) -> str:
    """Removes the Markdown fence that comes along from a chat. Line numbers stay as they are."""
    fenced = re.fullmatch(r"(\s*)```\w*(.*)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested more than {limits.NESTING} deep, where two levels are enough. Check the path.")


def _json_tree(text: str, path: Path) -> Any:
    try:
        return json.loads(text, object_pairs_hook=tuple, parse_int=float, strict=False)
    except RecursionError as error:
        raise _too_deep(path) from error
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path} is not valid JSON: {error.msg} at {where}. Mend it there.") from error


def _yaml_tree(text: str, path: Path) -> Any:
    """Loads YAML and joins its documents, once its events have shown that it is neither too deep nor too long."""
    depth = 0
    items = [0] * (limits.NESTING + 1)  # At each depth. An item such as `wing color: blue` has two more below it.
    try:
        for event in yaml.parse(text, _Yaml):
            items[depth] += isinstance(event, yaml.NodeEvent)
            if items[depth] > limits.CLASS_CONCEPT_PAIRS * (2 if depth > 2 else 1):
                raise too_many_pairs(path)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise _too_deep(path)
        documents = list(filter(None, yaml.load_all(text, _Yaml)))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"{path} is not valid YAML: {problem}{where}. Indent with spaces, and quote odd text."
        ) from error
    if all(isinstance(document, tuple) for document in documents):
        return tuple(itertools.chain(*documents))
    return documents[0] if len(documents) == 1 else documents
