"""Turns a table into a list of runs, and runs them. The table is a paper's, or comes from a user's Python file."""

import contextlib
import dataclasses
import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mucil_jax.benchmark import paper, plugins
from mucil_jax.benchmark.report.comparison import read_results
from mucil_jax.benchmark.running import run_resolved
from mucil_jax.benchmark.workdir import Workdir
from mucil_jax.config.files import call_file, find_config, load_config
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.config.schema import Config
from mucil_jax.errors import (
    Argument,
    ConfigError,
    Fix,
    InputError,
    Message,
    MucilError,
    NotFoundError,
    listing,
    suggest,
)
from mucil_jax.methods.registry import resolve_config
from mucil_jax.methods.unused_settings import chosen_keys
from mucil_jax.runtime import storage
from mucil_jax.runtime.plugin_code import UNKNOWN
from mucil_jax.runtime.progress import log, notices

_PAPER_BUFFER_SIZE = 500


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of a sweep.

    `flags` override the file `config`, and `settings` is the resolved result. `chosen` are the keys that the user set.
    """

    row: str
    config: str
    flags: Mapping[str, Any]
    settings: Config
    workdir: Path
    chosen: frozenset[str] = frozenset()

    def is_finished(self) -> bool:
        """Returns whether the run has complete results, and nothing suggests that its inputs have changed since.

        A wrong False is cheap: running the job again checks its inputs, and repeats no training.
        """
        path = self.workdir / "results.json"
        if not path.is_file():
            return False
        results = read_results(path)
        data = self.settings.data
        files = map(storage.user_path, (data.concepts, data.photo_concepts, data.texts))
        is_edited = any(file.is_file() and file.stat().st_mtime > path.stat().st_mtime for file in files)
        is_moved = bool(data.path) and results["config"]["data"]["path"] != str(storage.user_path(data.path).absolute())
        has_same_measures = results["config"]["eval"] == vars(self.settings.eval)
        has_same_code = not plugins.edited_parts(self.settings, results["code"])
        return results["complete"] and has_same_measures and has_same_code and not is_edited and not is_moved

    def command(self) -> str:
        """Returns the shell command that makes this run."""
        flags = [f"--config.{key}={value}" for key, value in self.flags.items()]
        place = [f"--name={self.row}", f"--workdir={self.workdir}"]
        return shlex.join(["python", "-m", "mucil_jax.main", f"--config={self.config}", *flags, *place])


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which of a table's runs to make. Empty `rows` and `datasets` mean all; `paths` maps a data set to its folder."""

    rows: Sequence[str] = ()
    datasets: Sequence[str] = ()
    seeds: Sequence[int] = (0, 1, 2)
    protocol: str | None = None
    paths: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class _SweepRow:
    """One row of a table on one data set, before seeds are chosen. `settings` override the file `config`."""

    name: str
    config: str
    settings: dict[str, Any]


def table_names() -> list[str]:
    """Returns the names of the papers' sweeps: table1, tableA6 and so on."""
    return list(dict.fromkeys(f"table{cell.table}" for cell in paper.cells()))


def is_sweep(name: str) -> bool:
    """Returns whether `name` means a sweep, and not a config."""
    path = storage.user_path(name)
    if path.is_file():
        return call_file(path, "get_sweep") is not None
    return name.lower().startswith("table")


def _paper_rows(name: str, protocol: str | None) -> list[_SweepRow]:
    """Returns the rows of a paper's table, on the paper's configs or else on the config `protocol`.

    Under `protocol`, buffer sizes are scaled by the ratio of that config's buffer to the paper's.
    """
    table = name.upper().removeprefix("TABLE").strip("_- ")
    cells = [cell for cell in paper.cells() if cell.table == table]
    if not cells:
        raise NotFoundError(f"There is no sweep {name!r}. Give a Python file, or one of: {', '.join(table_names())}.")
    if protocol is None:
        return [_SweepRow(cell.row, paper.CONFIGS[cell.dataset], dict(cell.settings)) for cell in cells]
    buffer_size = resolve_config(load_config(protocol)).replay.size
    settings_by_row = {cell.row: dict(cell.settings) for cell in cells}
    for settings in settings_by_row.values():
        if "replay.size" in settings:
            settings["replay.size"] = int(settings["replay.size"]) * buffer_size // _PAPER_BUFFER_SIZE
    return [_SweepRow(row, protocol, settings) for row, settings in settings_by_row.items()]


def _file_rows(path: Path, protocol: str | None) -> list[_SweepRow]:
    """Returns the rows that a Python file's `get_sweep()` describes."""
    if protocol:
        fix = Fix("Leave out ", Argument("protocol"), ", and load that config in its get_config().")
        raise InputError(f"{path} is its own protocol.", fix)
    rows = call_file(path, "get_sweep")
    if not isinstance(rows, Mapping) or not all(isinstance(settings, Mapping) for settings in rows.values()):
        raise ConfigError(f"{path} must define get_sweep(), which maps each row's name to a dict of config keys.")
    return [_SweepRow(str(row), str(path), flatten(settings)) for row, settings in rows.items()]


def expand(name: str, selection: Selection, flags: dict[str, Any], root: Path) -> list[Job]:
    """Returns the selected runs of the sweep `name`, with their workdirs under `root`.

    `flags` apply to every run. Rows that resolve to the same settings become one run.
    """
    if "seed" in flags:
        raise ConfigError("A sweep sets each run's seed.", Fix("Choose them with ", Argument("seeds"), "."))
    path = storage.user_path(name)
    rows = _file_rows(path, selection.protocol) if path.is_file() else _paper_rows(name, selection.protocol)
    bases = {config: flatten(load_config(config)) for config in dict.fromkeys(row.config for row in rows)}
    datasets = [str((bases[row.config] | row.settings | flags).get("data.name", "folder")) for row in rows]
    _check_known("row", selection.rows, [prefix for row in rows for prefix in _prefixes(row.name)])
    _check_known("data set", [*selection.datasets, *selection.paths], datasets)
    jobs: dict[Path, Job] = {}
    for row, dataset in zip(rows, datasets, strict=True):
        if selection.rows and set(selection.rows).isdisjoint(_prefixes(row.name)):
            continue
        if selection.datasets and dataset not in selection.datasets:
            continue
        row_flags = paper.row_flags(bases[row.config], row.settings | flags)
        if dataset in selection.paths:
            row_flags["data.path"] = selection.paths[dataset]
        chosen = frozenset([*chosen_keys(bases[row.config]), *flags, *(row.settings if path.is_file() else ())])
        for seed in selection.seeds:
            run_flags = row_flags | {"seed": seed}
            settings = resolve_config(bases[row.config] | run_flags)
            workdir = _workdir(root / find_config(row.config).stem, settings)
            twin = jobs.get(workdir)
            title = f"{twin.row}, {row.name}" if twin and twin.row != row.name else row.name
            jobs[workdir] = Job(title, row.config, run_flags, settings, workdir, chosen)
    return list(jobs.values())


def _workdir(parent: Path, config: Config) -> Path:
    """Returns a run's folder. Once a plug-in method is edited, its runs go beside the old ones, which are kept."""
    usual = parent / _folder_name(config) / f"seed{config.seed}"
    version = plugins.code_versions(config).get("method")
    if not version:
        return usual
    folders = map(Workdir, [usual, *parent.glob(f"{usual.parent.name}-code-*/{usual.name}")])
    begun = sorted((it for it in folders if it.record_file.is_file()), key=lambda it: it.record_file.stat().st_mtime)
    versions = {it.path: it.record()["code"].get("method", "") for it in begun}
    same = [path for path, saved in versions.items() if saved == version]
    unknown = [path for path, saved in versions.items() if saved.startswith(UNKNOWN)]
    beside = parent / f"{usual.parent.name}-code-{_as_file_name(version)}" / usual.name
    return (same or unknown or [beside if begun else usual])[-1]


def _as_file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def _prefixes(row: str) -> list[str]:
    """Returns the names that select a row: for `mucil-er-5`, those are `mucil`, `mucil-er` and `mucil-er-5`."""
    parts = row.split("-")
    return ["-".join(parts[: count + 1]) for count in range(len(parts))]


def _check_known(kind: str, wanted: Sequence[str], known: Sequence[str]) -> None:
    """Raises if a `wanted` row or data set is not in the sweep."""
    for word in wanted:
        if word not in known:
            raise NotFoundError(
                f"This sweep has no {kind} {word!r}.{suggest(word, set(known))} "
                f"It has {listing(sorted(set(known)), 12)}."
            )


def _folder_name(config: Config) -> str:
    """Names a setting's folder by its method and a digest of the values that differ from that method's defaults.

    Leaving the defaults out keeps the name the same when a later release adds a key.
    """
    defaults = flatten(resolve_config({"method": config.method}))
    free = OPERATIONAL_KEYS | {"seed", "data.path"}
    changed = {key: value for key, value in flatten(config).items() if key not in free and value != defaults.get(key)}
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()
    return f"{_as_file_name(config.method)}-{digest[:8]}"


def run_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Runs the unfinished jobs one after another, and returns those that failed. A failure does not stop the rest."""
    failed = []
    compiled_for = None  # The folder of a row's seeds, which share their programs.
    with notices():
        for number, job in enumerate(jobs, 1):
            title = f"Run {number}/{len(jobs)}: {job.row} on {job.settings.data.name}, seed {job.settings.seed}"
            folder = Workdir(job.workdir)
            if job.is_finished():
                log.info("%s is finished already.", title)
                plugins.warn_if_unknown(job.settings, read_results(job.workdir / "results.json")["code"], job.workdir)
                folder.kept_settings(job.settings)  # For its warning.
                with contextlib.suppress(OSError):  # Finished runs may lie on a disk that is read-only.
                    folder.set_name(job.row)
                continue
            log.info("%s", title)
            if "-code-" in job.workdir.parent.name:
                log.info("The code of %r has been edited, so this run is in %s.", job.settings.method, job.workdir)
            if compiled_for not in (None, job.workdir.parent):
                jax.clear_caches()  # This row compiles other programs, and hundreds of them would fill the memory.
            compiled_for = job.workdir.parent
            try:
                run_resolved(job.settings, folder)
                folder.set_name(job.row)
            except MucilError as error:
                log.warning(Message(f"{title} failed: ", error))
                failed.append(job)
    return failed
