"""Compares runs: one row for each setting, with the mean and standard deviation over its seeds."""

import collections
import dataclasses
import json
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.benchmark import paper
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.errors import InputError, NotFoundError
from mucil_jax.model import migration
from mucil_jax.runtime import storage
from mucil_jax.runtime.plugin_code import UNKNOWN

Results = Mapping[str, Any]

# Maps a metric's name to its column heading and its dotted key in results.json.
METRICS = {
    "faa": ("FAA", "faa"),
    "af": ("AF", "af"),
    "aia": ("Avg. incremental", "average_incremental_accuracy"),
    "avg": ("Avg. on seen images", "seen_accuracy.average"),
    "last": ("Last on seen images", "seen_accuracy.last"),
    "anytime": ("Avg. anytime", "anytime_accuracy.average"),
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
    "auc": ("AUC", "concepts.auc.all"),
    "auc_listed": ("AUC, listed", "concepts.auc.listed"),
    "auc_within": ("AUC within a class", "concepts.auc.listed_within_class"),
    "auc_unseen": ("Unseen-class AUC", "concepts.auc.listed_unseen"),
    "covering": ("Covering, score", "concepts.covering.score"),
    "covering_map": ("Covering, map", "concepts.covering.map_height"),
    "seen_plain": ("Seen, plain", "concepts.covering.seen_plain"),
    "seen_covered": ("Seen, head covered", "concepts.covering.seen_head_covered"),
    "five_concepts": ("Five concepts", "concepts.five_concept_accuracy"),
    "calibration_error": ("Calibration error", "calibration_error"),
    "ncm": ("Class-mean yardstick", "yardsticks.nearest_class_mean"),
    "ridge": ("Ridge yardstick", "yardsticks.ridge"),
}
USUAL_METRICS = ("faa", "af", "la", "ccrf")

# These keys do not make a different setting. Data and encoders are compared by their content instead.
_IGNORED_KEYS = OPERATIONAL_KEYS | {"seed", "data.path", "image_encoder.revision", "text_encoder.revision"}
_PATH_KEYS = {"data.concepts", "data.photo_concepts", "data.texts", "image_encoder.name", "text_encoder.name"}


@dataclasses.dataclass(frozen=True)
class Figure:
    """A metric's mean over seeds. `spread` is the sample standard deviation, or None for one seed."""

    mean: float
    spread: float | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    """One setting's figures. `seeds` counts its runs, and is None for a row that quotes the paper.

    `name` is what a sweep or `--name` calls the runs, if anything, and `runs` are their results.
    """

    method: str
    settings: str
    seeds: int | None
    figures: Sequence[Figure | None]
    name: str = ""
    runs: Sequence[Results] = ()

    @property
    def title(self) -> str:
        """The method, with the runs' name if that adds anything."""
        return self.method if self.name in ("", self.method) else f"{self.method} ({self.name})"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A table of runs. `headings` name the metrics, and `notes` list the known differences from a quoted paper."""

    headings: Sequence[str]
    rows: Sequence[Row]
    warnings: Sequence[str]
    notes: Sequence[str]


def _results_files(path: Path) -> Iterator[Path]:
    """Yields each results.json at or below `path`, without looking inside workdirs or following links."""
    if path.is_file():
        yield path
    elif (path / "results.json").is_file():
        yield path / "results.json"
    elif path.is_dir() and not (path / "run.json").is_file():
        for folder in sorted(child for child in path.iterdir() if child.is_dir() and not child.is_symlink()):
            yield from _results_files(folder)


def read_results(file: Path) -> Results:
    """Reads a results.json of any format."""
    with storage.damage_errors(file):
        return migration.run_results(storage.read_versioned(file, migration.RUN_FORMAT))


def read_runs(paths: Sequence[Path]) -> dict[Path, Results]:
    """Reads the results of the workdirs at or below `paths`, keyed by workdir."""
    runs: dict[Path, Results] = {}
    for path in paths:
        files = list(_results_files(storage.user_path(path)))
        if not files:
            raise NotFoundError(f"There is no results.json in or below {path}. Give the workdir of a finished run.")
        runs |= {file.resolve().parent: read_results(file) for file in files}
    return runs


def _settings(results: Results) -> dict[str, Any]:
    """Returns the settings that tell a run from others, by flat key."""
    return {key: value for key, value in flatten(results["config"]).items() if key not in _IGNORED_KEYS}


def _is_shuffled(results: Results) -> bool:
    data = results["config"]["data"]
    return data["shuffle_classes"] or data["shuffle_concepts"]


def _identity(results: Results) -> str:
    """Returns a key that is equal for all the seeds of one setting.

    A shuffle makes the digests of the data depend on the seed, so shuffled runs are identified by their paths instead.
    """
    settings = _settings(results)
    content = dict(results["content"])
    if _is_shuffled(results):
        content = {name: digest for name, digest in content.items() if name.endswith("encoder")}
    else:
        settings = {key: value for key, value in settings.items() if key not in _PATH_KEYS}
    return json.dumps([settings, content], sort_keys=True)


def _protocol(results: Results) -> dict[str, Any]:
    """Returns what two runs must share for their scores to be comparable, by the name that a warning gives it."""
    experiences = results["experiences"]
    shuffles_classes = results["config"]["data"]["shuffle_classes"]
    images = [sum(experience[key] for experience in experiences) for key in ("train_images", "test_images")]
    digests = [results["content"][name] for name in ("training images", "test images")]
    return {
        "data": [sorted(results["class_order"]), images, results["scored_on"], None if shuffles_classes else digests],
        "number of experiences": len(experiences),
        "scenario": [_settings(results)[key] for key in ("scenario", "first_classes")],
        "image encoder": results["content"]["image encoder"],
    }


def _figure(runs: Sequence[Results], dotted_key: str) -> Figure | None:
    """Pools one metric over runs. Returns None if any of them lacks it."""
    values: list[Any] = list(runs)
    for key in dotted_key.split("."):
        values = [value.get(key) if value else None for value in values]
    if None in values:
        return None
    return Figure(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def _labels(groups: Sequence[Results]) -> list[str]:
    """Labels each group of runs with the settings in which it differs from most others.

    A method's own keys are compared among that method's groups alone.
    """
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


def _method_code(results: Results) -> str:
    """Returns the version of the method's code."""
    return results["code"].get("method", "built-in")


def _edited_methods(runs: Iterable[Results]) -> set[str]:
    """Returns the methods that made these runs with more than one version of their code, as far as is known."""
    versions = {(results["config"]["method"], _method_code(results)) for results in runs}
    counts = collections.Counter((method, code.startswith(UNKNOWN)) for method, code in versions if code != UNKNOWN)
    return {method for (method, _), count in counts.items() if count > 1}


def _group_by_setting(runs: Mapping[Path, Results]) -> tuple[list[list[Results]], list[str]]:
    """Groups the runs that differ only in seed. Returns the groups, by method, and a warning for each run left out."""
    warnings = []
    edited = _edited_methods(results for results in runs.values() if results["complete"])
    by_setting: dict[tuple[str, str], dict[int, Results]] = {}
    for path, results in runs.items():
        if not results["complete"]:
            warnings.append(f"{path} is unfinished, and is left out.")
            continue
        code = _method_code(results) if results["config"]["method"] in edited else ""
        by_seed = by_setting.setdefault((_identity(results), code), {})
        seed = results["config"]["seed"]
        if seed in by_seed:
            warnings.append(f"{path} repeats another run's settings and seed, and is left out.")
        else:
            by_seed[seed] = results
    groups = [list(by_seed.values()) for by_seed in by_setting.values()]
    return sorted(groups, key=lambda group: group[0]["config"]["method"]), warnings


def comparability_warnings(runs: Sequence[Results]) -> list[str]:
    """Warns if the runs follow different protocols, or else if they use different concept lists."""
    first, *others = map(_protocol, runs)
    differing = [name for name in first if any(other[name] != first[name] for other in others)]
    if differing:
        return [f"These runs follow different protocols ({', '.join(differing)}): compare only like with like."]
    with_lists = [it for it in runs if it["experiences"][-1]["known_concepts"] and not _is_shuffled(it)]
    if len({results["content"].get("concepts") for results in with_lists}) > 1:
        return ["These runs use different concept lists."]
    return []


def compare(runs: Mapping[Path, Results], metrics: Sequence[str] = USUAL_METRICS) -> Comparison:
    """Builds the table of `metrics`. A row that follows a paper's protocol is followed by the paper's figures."""
    groups, warnings = _group_by_setting(runs)
    if not groups:
        raise InputError("None of these runs is finished. Run them again to finish them.")
    first_runs = [group[0] for group in groups]
    warnings += comparability_warnings(first_runs)
    edited = _edited_methods(first_runs)
    for method in sorted(edited):
        warnings.append(f"The code of {method} was edited between these runs, so each row gives its code's version.")
    rows = []
    notes: list[str] = []
    for group, label in zip(groups, _labels(first_runs), strict=True):
        method = group[0]["config"]["method"]
        figures = [_figure(group, METRICS[name][1]) for name in metrics]
        code = f" code={_method_code(group[0])}" if method in edited else ""
        name = ", ".join(dict.fromkeys(results["name"] for results in group if results["name"]))
        settings = (label + code).strip()
        rows.append(Row(method=method, settings=settings, seeds=len(group), figures=figures, name=name, runs=group))
        for cell in paper.quoted_for(group[0]):
            quoted = [Figure(cell.quoted[name]) if name in cell.quoted else None for name in metrics]
            if any(quoted):
                source = f"quoted from the paper's Table {cell.table}"
                rows.append(Row(method=method, settings=source, seeds=None, figures=quoted))
                notes += cell.deviations
    headings = [METRICS[name][0] for name in metrics]
    return Comparison(headings=headings, rows=rows, warnings=warnings, notes=tuple(dict.fromkeys(notes)))
