"""Working out the corrections of a model in format 1 or 2, which kept them only as sentences in its history."""

import ast
import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.errors import InputError
from mucil_jax.files.images import file_image
from mucil_jax.model.model import Model
from mucil_jax.model.records import REPLACED, Claim, Dropped

_NAME = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_RELABELLED = re.compile(rf"Relabelled (.+) from {_NAME} to {_NAME}\.", re.DOTALL)
_FORGOT = re.compile(r"Forgot (.+)\.", re.DOTALL)
_REMOVED = re.compile(rf"Removed the class {_NAME}, with its .+")


def with_corrections(model: Model, changes: Iterable[Mapping[str, Any]]) -> Model:
    """Notes the relabelled images, the removed classes, and the forgotten images whose files are still there."""
    replaced = collections.defaultdict(list)
    dropped = []
    learned = {record.digest for record in model.archive.records}
    for line in (str(line) for change in changes if not change["undone"] for line in change["summary"]):
        if found := _RELABELLED.fullmatch(line):
            replaced[found[1]].append(Claim(REPLACED, ast.literal_eval(found[2])))
        elif found := _REMOVED.fullmatch(line):
            dropped.append(Dropped([], [ast.literal_eval(found[1])], with_class=True))
        elif (found := _FORGOT.fullmatch(line)) and (path := Path(found[1])).is_absolute():
            with contextlib.suppress(InputError):
                if (digest := file_image(path, path.name).digest()) not in learned:
                    dropped.append(Dropped([digest], list(model.catalog.all_names())))  # Its class is not known.
    records = tuple(dataclasses.replace(it, claims=tuple(replaced[it.path])) for it in model.archive.records)
    return dataclasses.replace(model, archive=dataclasses.replace(model.archive, records=records, dropped=(*dropped,)))
