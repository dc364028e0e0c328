"""Runs side by side: one row for each setting, with the mean and spread over its seeds."""

import collections
import dataclasses
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.benchmark import paper
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten, keys
from mucil_jax.errors import MucilError
from mucil_jax.runtime import storage

Results = Mapping[str, Any]

RESULTS_VERSION = 1

# A column's name for `--metrics`, its heading, and its place in results.json.
METRICS = {
    "faa": ("FAA", "faa"),
    "af": ("AF", "af"),
    "aia": ("Avg. incremental", "average_incremental_accuracy"),
    "avg": ("Avg. on seen images", "seen_accuracy.average"),
    "last": ("Last on seen images", "seen_accuracy.last"),
    "exemplars": ("Exemplars", "stored_exemplars"),
    "image_only": ("Image only", "modalities.image_only"),
    "text_only": ("Text only", "modalities.text_only"),
    "la": ("LA", "concepts.la"),
    "ccrf": ("CCRF", "concepts.ccrf"),
    "ap": ("Concept AP", "concepts.average_precision"),
    "unseen_ap": ("Unseen-class AP", "concepts.unseen_average_precision"),
    "unseen_guess": ("Constant guess", "concepts.unseen_constant_guess"),
    "grounding_similarity": ("Grounding", "concepts.grounding_similarity"),
    "similarity_error": ("Similarity error", "concepts.similarity_error"),
    "localisation": ("Pointing", "concepts.localisation.heat_map"),
    "calibration_error": ("Calibration error", "calibration_error"),
    "ncm": ("Class-mean yardstick", "yardsticks.nearest_class_mean"),
    "ridge": ("Ridge yardstick", "yardsticks.ridge"),
}
USUAL_METRICS = ("faa", "af", "la", "ccrf")

# Inputs are compared by content, so these only matter through that.
_UNTELLING_KEYS = OPERATIONAL_KEYS | {"seed", "data.path", "image_encoder.revision", "text_encoder.revision"}
_PATH_KEYS = {"data.concepts", "data.texts", "image_encoder.name", "text_encoder.name"}


@dataclasses.dataclass(frozen=True)
class Figure:
    """`spread` is the sample standard deviation over seeds, and None for one seed."""

    mean: float
    spread: float | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    """`seeds` is None for a row that quotes the paper."""

    method: str
    settings: str
    seeds: int | None
    figures: Sequence[Figure | None]


@dataclasses.dataclass(frozen=True)
class Comparison:
    headings: Sequence[str]
    rows: Sequence[Row]
    warnings: Sequence[str]
    notes: Sequence[str]


def _results_files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif (path / "results.json").is_file():
        yield path / "results.json"
    elif path.is_dir() and not (path / "run.json").is_file():
        for folder in sorted(child for child in path.iterdir() if child.is_dir() and not child.is_symlink()):
            yield from _results_files(folder)


def read_runs(paths: Sequence[Path]) -> dict[Path, Results]:
    """The results in some workdirs, or in any below them."""
    runs: dict[Path, Results] = {}
    for path in paths:
        files = list(_results_files(storage.user_path(path)))
        if not files:
            raise MucilError(f"There is no results.json in or below {path}. Give the workdir of a finished run.")
        runs |= {file.resolve().parent: storage.read_versioned(file, RESULTS_VERSION) for file in files}
    return runs


def _settings(results: Results) -> dict[str, Any]:
    """A key that is newer than the results has its default."""
    values = {name: key.default for name, key in keys().items() if key.default is not None} | flatten(results["config"])
    return {key: value for key, value in values.items() if key not in _UNTELLING_KEYS}


def _identity(results: Results) -> str:
    """Equal for the seeds of one setting. A shuffle depends on the seed, so its outcome is left out."""
    settings, content = _settings(results), dict(results["content"])
    if settings["data.shuffle_classes"] or settings["data.shuffle_concepts"]:
        content = {name: digest for name, digest in content.items() if name.endswith("encoder")}
    else:
        settings = {key: value for key, value in settings.items() if key not in _PATH_KEYS}
    return json.dumps([settings, content], sort_keys=True)


def _protocol(results: Results) -> dict[str, Any]:
    """What must be equal for scores to be compared."""
    config, parts = results["config"], results["experiences"]
    is_shuffled = config["data"]["shuffle_classes"]
    images = [sum(part[key] for part in parts) for key in ("train_images", "test_images")]
    digests = [results["content"][name] for name in ("training images", "test images")]
    return {
        "data": [sorted(results["class_order"]), images, results["scored_on"], None if is_shuffled else digests],
        "number of experiences": len(parts),
        "image encoder": results["content"]["image encoder"],
    }


def _figure(runs: Sequence[Results], place: str) -> Figure | None:
    values: list[Any] = list(runs)
    for key in place.split("."):
        values = [value.get(key) if value else None for value in values]
    if None in values:
        return None
    return Figure(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def _labels(groups: Sequence[Results]) -> list[str]:
    """The settings that tell each group apart. A method's own keys are compared among that method's groups alone."""
    settings = [_settings(results) for results in groups]
    labels = []
    for own in settings:
        shown = []
        for key, value in own.items():
            is_per_method = key.startswith(("train.", "loss.", "options.", "replay.distill"))
            peers = [other for other in settings if not is_per_method or other["method"] == own["method"]]
            counts = collections.Counter(repr(other.get(key)) for other in peers)
            is_usual = 2 * counts[repr(value)] > len(peers)
            if key != "method" and not is_usual:
                shown.append(f"{key}={Path(value).name if key in _PATH_KEYS and Path(value).is_absolute() else value}")
        labels.append(" ".join(shown))
    return labels


def compare(runs: Mapping[Path, Results], metrics: Sequence[str] = USUAL_METRICS) -> Comparison:
    warnings, groups = [], collections.defaultdict[str, dict[int, Results]](dict)
    for path, results in runs.items():
        if not results["complete"]:
            warnings.append(f"{path} is unfinished, and is left out.")
        elif groups[_identity(results)].setdefault(results["config"]["seed"], results) is not results:
            warnings.append(f"{path} repeats another run's settings and seed, and is left out.")
    if not groups:
        raise MucilError("None of these runs is finished. Run them again to finish them.")
    seeds = sorted((list(group.values()) for group in groups.values()), key=lambda it: it[0]["config"]["method"])
    firsts = [group[0] for group in seeds]
    protocols = [_protocol(results) for results in firsts]
    if differing := [name for name in protocols[0] if any(it[name] != protocols[0][name] for it in protocols)]:
        warnings.append(f"These runs follow different protocols ({', '.join(differing)}): compare only like with like.")
    plain = [
        it for it in firsts if not any(it["config"]["data"][f"shuffle_{what}"] for what in ("classes", "concepts"))
    ]
    if not differing and len({it["content"].get("concepts") for it in plain}) > 1:
        warnings.append("These runs use different concept lists.")
    rows, notes = [], dict[str, None]()
    for group, label in zip(seeds, _labels(firsts), strict=True):
        method = group[0]["config"]["method"]
        rows.append(Row(method, label, len(group), [_figure(group, METRICS[name][1]) for name in metrics]))
        for cell in paper.quoted_for(group[0]):
            quoted = [Figure(cell.quoted[name]) if name in cell.quoted else None for name in metrics]
            rows += [Row(method, f"quoted from the paper's Table {cell.table}", None, quoted)] if any(quoted) else []
            notes |= dict.fromkeys(cell.deviations if any(quoted) else ())
    return Comparison([METRICS[name][0] for name in metrics], rows, warnings, tuple(notes))
