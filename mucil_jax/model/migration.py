"""Bringing what earlier releases saved into today's form, as it is read. Nothing here writes.

The rest of the package sees only today's forms. A model's folder is written in today's format at its next change.
Formats 1 and 2 of a model, and format 1 of a run, are tested on folders in `tests/fixtures` that those releases saved.
"""

import ast
import collections
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from mucil_jax.config.resolving import flatten, keys, nest
from mucil_jax.encoders.cache import features_digest
from mucil_jax.errors import InputError
from mucil_jax.files.images import file_image
from mucil_jax.methods.grounded.detectors import colours_named
from mucil_jax.methods.grounded.fitting import colours_to_check
from mucil_jax.model import events
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.labels import Claim, ClassLabel, Source, SourceKind
from mucil_jax.model.model import Archive
from mucil_jax.model.records import Dropped, Record
from mucil_jax.model.shard import Column
from mucil_jax.model.shards import Records
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import load_tree
from mucil_jax.runtime.shared_files import SharedFiles

RUN_FORMAT = 2  # Of a workdir's `run.json` and `results.json`.
RECORDS_FILE = "images.json"  # In a revision's `records/`, where it has no shards.

_UNKNOWN = Source("unknown")
_NAME = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_RELABELLED = re.compile(rf"Relabelled (.+) from {_NAME} to {_NAME}\.", re.DOTALL)
_FORGOT = re.compile(r"Forgot (.+)\.", re.DOTALL)
_REMOVED = re.compile(rf"Removed the class {_NAME}, with its .+")
_PATH_IN_LINE = re.compile(
    r"^(Relabelled|Forgot(?: the clicks on)?+) (?!image [0-9a-f]{8}\b).+?((?: from ['\"].+ to ['\"].+)?\.)$", re.DOTALL
)


def history(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Brings a `model.json` up to date. It once kept a single `previous` revision, and changes only as sentences."""
    if saved["format_version"] >= 3:
        return saved
    changes = [
        {
            "revision": change["revision"],
            "time": change.get("time"),
            "events": [vars(events.Noted(text=str(line))) for line in change.get("summary") or ()],
            "undone": bool(change.get("undone")),
        }
        for change in saved["history"]
    ]
    if saved["format_version"] == 1:
        saved = {**saved, "undo": [] if saved["previous"] is None else [saved["previous"]], "redo": []}
    return {**saved, "history": changes}


def without_path(event: events.Event) -> events.Event:
    """Takes a photo's path out of a sentence from an old history. No other event in a history has one."""
    if isinstance(event, events.Noted):
        return events.Noted(text=_PATH_IN_LINE.sub(r"\1 an image\2", event.text))
    return event


def revision(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Brings a `revision.json` up to date. Its `shards` are None if it keeps its records as `records` reads them."""
    return {"shards": None, "clicked": [], "shared": [], **saved, "names": {"struck": []} | saved["names"]}


def records(folder: Path, header: Mapping[str, Any], shared: SharedFiles) -> Records:
    """Reads the records of a revision that has no shards, into memory. The next change saves them as shards.

    Its `records/` holds a row for each photo, with one class and no sources, and a tree for each kind of features.
    """
    if not header["records"]:
        return Records()
    rows = storage.read_json(folder / "records" / RECORDS_FILE)
    trees: dict[Column, Path] = {"pooled": folder / "records" / "features", "summary": folder / "records" / "summaries"}
    columns = {column: load_tree(path) for column, path in trees.items() if column == "pooled" or path.exists()}
    if isinstance(rows, dict):  # They are in parts, among the shared files.
        rows = [row for name in rows["shards"] for row in json.loads(shared.file(name).contents())]
        columns = {column: np.concatenate(parts) for column, parts in columns.items()}
    return Records.of([_record(row, pooled) for row, pooled in zip(rows, columns["pooled"], strict=True)], columns)


def _record(row: Mapping[str, Any], pooled: np.ndarray) -> Record:
    record = Record(
        digest=row["digest"],
        pixels=row.get("pixels", ""),
        features=features_digest(pooled),
        path=row["path"],
        group=row["group"],
        classes=(ClassLabel(class_id=row["class_id"], source=_UNKNOWN),),
        claims=tuple(_claim(*it) for it in row.get("claims", ())),
    )
    shown = row.get("concepts", {})
    corrected = {concept: shown[concept] for concept in row.get("corrected", ())}
    return record.with_answers(shown, _UNKNOWN).with_answers(corrected, Source("correction"))


def _claim(path: str, label: str, kind: str) -> Claim:
    kinds: dict[str, SourceKind] = {
        "folder": "folder",
        "corrected": "correction",
        "listed": "table" if path else "program",
    }
    is_replaced = path == "replaced"
    return Claim(label=label, source=Source(kinds[kind], "" if is_replaced else path), is_replaced=is_replaced)


def with_corrections(archive: Archive, catalog: Catalog, happened: Iterable[events.Event]) -> Archive:
    """Works out the corrections of a model in format 1 or 2, which kept them only as sentences in its history.

    Those are the relabelled photos, the removed classes, and the forgotten photos whose files are still there.
    """
    replaced = collections.defaultdict(list)
    dropped = []
    learned = {record.digest for record in archive.records}
    for line in (event.text for event in happened if isinstance(event, events.Noted)):
        if found := _RELABELLED.fullmatch(line):
            replaced[found[1]].append(Claim(label=ast.literal_eval(found[2]), source=_UNKNOWN, is_replaced=True))
        elif found := _REMOVED.fullmatch(line):
            dropped.append(Dropped([], [ast.literal_eval(found[1])], with_class=True))
        elif (found := _FORGOT.fullmatch(line)) and (path := Path(found[1])).is_absolute():
            with contextlib.suppress(InputError):
                if (digest := file_image(path, path.name).digest()) not in learned:
                    dropped.append(Dropped([digest], list(catalog.all_names())))  # Its class is not known.
    claimed = {at: dataclasses.replace(it, claims=tuple(replaced[it.path])) for at, it in enumerate(archive.records)}
    return dataclasses.replace(archive, records=archive.records.amended(claimed), dropped=tuple(dropped))


def forgotten_paths(happened: Iterable[events.Event], of_clicks: bool) -> list[str]:
    """Returns the paths that old sentences still have: of the photos that were forgotten, or whose clicks were."""
    start = "the clicks on " * of_clicks
    lines = (event.text for event in happened if isinstance(event, events.Noted))
    named = (found[1] for line in lines if (found := _FORGOT.fullmatch(line)) and found[1].startswith(start))
    paths = (it.removeprefix(start) for it in named)
    return [it for it in paths if PureWindowsPath(it).root]  # That takes a path of any system.


def packed(tree: Any) -> Any:
    """Brings a packed tree up to date. Format 2 kept a large Gram matrix as a square with zeros below its diagonal."""
    if not isinstance(tree, dict):
        return tree
    if (upper := tree.get("packed: upper triangle")) is not None:
        return upper + np.triu(upper, 1).T
    return {key: packed(value) for key, value in tree.items()}


def weights(model: Any, method: str, concepts: Sequence[str], memory: Path) -> Any:
    """Brings a method's weights up to date. The detectors of `grounded_cbm` once had no colours to check."""
    is_grounded = method == "grounded_cbm" and isinstance(model, dict) and "detectors" in model
    if not is_grounded or "colour" in model["detectors"]:
        return model
    colours = colours_named(concepts)
    if colours.any() and memory.is_dir():
        colours = colours_to_check(colours, load_tree(memory, "photos", "marks"))
    return model | {"detectors": model["detectors"] | {"colour": colours}}


def familiarity(tree: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Brings a saved `familiarity/` up to date. One without weights for its two signals weighs them evenly."""
    return tree and {**tree, "limit": {"weights": np.ones(2)} | tree["limit"]}


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Brings a checkpoint's config up to date, by flat key. Without a white level, it reads each image by its own."""
    return {"image_encoder.white_level": -1.0} | _implied_settings(config) | flatten(config)


def has_only_8_bits(archive: Archive) -> bool:
    """Tells whether a model that has no white level may still choose one: it has learned no deeper image."""

    def has_8_bits(path: Path) -> bool:
        if path.suffix.lower() in (".jpg", ".jpeg", ".heic", ".webp"):
            return True
        with contextlib.suppress(InputError):
            return path.is_file() and file_image(path, path.name).span() is None
        return False

    return archive.is_complete and all(has_8_bits(Path(record.path)) for record in archive.records)


def _implied_settings(config: Mapping[str, Any]) -> dict[str, Any]:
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
    kept = _implied_settings(saved["config"])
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
