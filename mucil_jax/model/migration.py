"""Bringing what earlier releases saved into today's form, as it is read. Nothing here writes."""

import ast
import collections
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.config.resolving import flatten, keys, nest
from mucil_jax.errors import InputError
from mucil_jax.files.images import file_image
from mucil_jax.model.model import Model
from mucil_jax.model.records import REPLACED, Claim, Dropped

RUN_FORMAT = 2  # Of a workdir's `run.json` and `results.json`.

_NAME = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_RELABELLED = re.compile(rf"Relabelled (.+) from {_NAME} to {_NAME}\.", re.DOTALL)
_FORGOT = re.compile(r"Forgot (.+)\.", re.DOTALL)
_REMOVED = re.compile(rf"Removed the class {_NAME}, with its .+")


def with_corrections(model: Model, changes: Iterable[Mapping[str, Any]]) -> Model:
    """Notes the relabelled images, the removed classes, and the forgotten images whose files are still there.

    Formats 1 and 2 kept corrections only as sentences in the history.
    """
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


def implied_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns values for the keys that a saved config lacks, where their defaults would be untrue of it."""
    options = config.get("options", {})
    has_plain_mask = config["method"] == "cim" and "threshold" in options and "mask_steps" not in options
    return {"options.mask_steps": 0, "options.area_weight": 0.1} if has_plain_mask else {}


def run_record(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Brings a `run.json` up to date.

    Format 1 has no digests of plug-ins, or digests of another kind, which only tell its runs apart from each other.
    """
    if saved["format_version"] == RUN_FORMAT:
        return dict(saved)
    kept = implied_settings(saved["config"])
    code = dict.fromkeys(("method", "data set", "image encoder", "text encoder"), "unknown")
    code |= {part: f"unknown-{digest[:8]}" for part, digest in saved.get("code", {}).items()}
    config = nest(flatten(saved["config"]) | kept)
    return {"name": None, **saved, "format_version": RUN_FORMAT, "config": config, "kept_settings": kept, "code": code}


def run_results(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Brings a `results.json` up to date. A key that is newer than the run gets its default."""
    results = run_record(saved)
    defaults = json.loads(json.dumps({name: key.default for name, key in keys().items()}))
    return results | {"config": nest(flatten(defaults) | flatten(results["config"]))}


def run_scores(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Brings a `scores.json` up to date. A measure that is newer than the file is None."""
    scores = dict(saved)
    if "unseen" in scores:
        scores["unseen"] = {"auc": None} | scores["unseen"]
    if "concepts" in scores.get("final", {}):
        concepts = dict.fromkeys(("auc", "covering", "five_concept_accuracy")) | scores["final"]["concepts"]
        scores["final"] = scores["final"] | {"concepts": concepts}
    return scores
