"""A table as a list of runs: one of the paper's, or one that a user's Python file describes."""

import dataclasses
import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mucil_jax.benchmark import paper
from mucil_jax.benchmark.running import run
from mucil_jax.config.files import call_file, find_config, load_config
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError, listing, suggest
from mucil_jax.methods.registry import resolve_config
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log, notices

_PAPERS_BUFFER = 500


@dataclasses.dataclass(frozen=True)
class Job:
    """One run. `flags` lie over the config file, and `settings` is what they resolve to."""

    row: str
    config: str
    flags: Mapping[str, Any]
    settings: Config
    workdir: Path

    def is_finished(self) -> bool:
        """False too if the inputs may have changed since. Running it then checks them, and repeats no training."""
        path, data = self.workdir / "results.json", self.settings.data
        if not path.is_file():
            return False
        results, files = storage.read_json(path), map(storage.user_path, (data.concepts, data.texts))
        is_edited = any(file.is_file() and file.stat().st_mtime > path.stat().st_mtime for file in files)
        is_moved = bool(data.path) and results["config"]["data"]["path"] != str(storage.user_path(data.path).absolute())
        return (
            results["complete"]
            and results["config"]["eval"] == vars(self.settings.eval)
            and not (is_edited or is_moved)
        )

    def command(self) -> str:
        flags = [f"--config.{key}={value}" for key, value in self.flags.items()]
        return shlex.join(
            ["python", "-m", "mucil_jax.main", f"--config={self.config}", *flags, f"--workdir={self.workdir}"]
        )


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which of a table's runs to make. Empty `rows` and `datasets` mean all; `paths` maps a data set to its folder."""

    rows: Sequence[str] = ()
    datasets: Sequence[str] = ()
    seeds: Sequence[int] = (0, 1, 2)
    protocol: str | None = None
    paths: Mapping[str, str] = dataclasses.field(default_factory=dict)


def table_names() -> list[str]:
    return list(dict.fromkeys(f"table{cell.table}" for cell in paper.cells()))


def is_sweep(name: str) -> bool:
    """As opposed to a config."""
    path = storage.user_path(name)
    return call_file(path, "get_sweep") is not None if path.is_file() else name.lower().startswith("table")


def _paper_rows(name: str, protocol: str | None) -> list[tuple[str, str, dict[str, Any]]]:
    """(row, config, settings). Under another protocol, buffers shrink in the proportion of its own to the paper's."""
    table = name.upper().removeprefix("TABLE").strip("_- ")
    cells = [cell for cell in paper.cells() if cell.table == table]
    if not cells:
        raise MucilError(f"There is no sweep {name!r}. Give a Python file, or one of: {', '.join(table_names())}.")
    if protocol is None:
        return [(cell.row, paper.CONFIGS[cell.dataset], dict(cell.settings)) for cell in cells]
    size, rows = resolve_config(load_config(protocol)).replay.size, {cell.row: dict(cell.settings) for cell in cells}
    return [
        (row, protocol, it | {key: int(it[key]) * size // _PAPERS_BUFFER for key in it.keys() & {"replay.size"}})
        for row, it in rows.items()
    ]


def _own_rows(path: Path, protocol: str | None) -> list[tuple[str, str, dict[str, Any]]]:
    if protocol:
        raise MucilError(f"{path} is its own protocol. Leave out --protocol, and load that config in its get_config().")
    rows = call_file(path, "get_sweep")
    if not isinstance(rows, Mapping) or not all(isinstance(settings, Mapping) for settings in rows.values()):
        raise MucilError(f"{path} must define get_sweep(), which maps each row's name to a dict of config keys.")
    return [(str(row), str(path), flatten(settings)) for row, settings in rows.items()]


def expand(name: str, selection: Selection, flags: dict[str, Any], root: Path) -> list[Job]:
    """The runs of a sweep. `flags` apply to all of them. Rows that resolve to the same run share a workdir."""
    if "seed" in flags:
        raise MucilError("A sweep sets each run's seed. Choose them with --seeds.")
    path = storage.user_path(name)
    rows = _own_rows(path, selection.protocol) if path.is_file() else _paper_rows(name, selection.protocol)
    bases = {config: flatten(load_config(config)) for config in dict.fromkeys(config for _, config, _ in rows)}
    datasets = [str((bases[config] | settings | flags).get("data.name", "folder")) for _, config, settings in rows]
    _check_known("row", selection.rows, [word for row, *_ in rows for word in _prefixes(row)])
    _check_known("data set", [*selection.datasets, *selection.paths], datasets)
    jobs = {}
    for (row, config, settings), dataset in zip(rows, datasets, strict=True):
        if selection.rows and not set(selection.rows) & set(_prefixes(row)):
            continue
        if selection.datasets and dataset not in selection.datasets:
            continue
        chosen = paper.row_flags(bases[config], settings | flags)
        chosen |= {"data.path": selection.paths[dataset]} if dataset in selection.paths else {}
        for seed in selection.seeds:
            resolved = resolve_config(bases[config] | chosen | {"seed": seed})
            workdir = root / find_config(config).stem / _folder_name(resolved) / f"seed{seed}"
            jobs[workdir] = Job(row, config, chosen | {"seed": seed}, resolved, workdir)
    return list(jobs.values())


def _prefixes(row: str) -> list[str]:
    """`mucil-er-5` is chosen by `mucil`, by `mucil-er`, or by its whole name."""
    parts = row.split("-")
    return ["-".join(parts[: count + 1]) for count in range(len(parts))]


def _check_known(kind: str, wanted: Sequence[str], known: Sequence[str]) -> None:
    for word in wanted:
        if word not in known:
            raise MucilError(
                f"This sweep has no {kind} {word!r}.{suggest(word, set(known))} "
                f"It has {listing(sorted(set(known)), 12)}."
            )


def _folder_name(config: Config) -> str:
    """The method, and a digest of what differs from its defaults; so a key added in a later release changes nothing."""
    defaults = flatten(resolve_config({"method": config.method}))
    free = OPERATIONAL_KEYS | {"seed", "data.path"}
    telling = {key: value for key, value in flatten(config).items() if key not in free and value != defaults.get(key)}
    digest = hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', config.method)}-{digest[:8]}"


def run_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Runs those that are unfinished, one after another. A run that fails does not stop the rest, and is returned."""
    failed = []
    with notices():
        for number, job in enumerate(jobs, 1):
            title = f"Run {number}/{len(jobs)}: {job.row} on {job.settings.data.name}, seed {job.settings.seed}"
            if job.is_finished():
                log.info("%s is finished already.", title)
                continue
            log.info("%s", title)
            try:
                run(job.settings, job.workdir)
            except MucilError as error:
                log.warning("%s failed: %s", title, error)
                failed.append(job)
            jax.clear_caches()  # The next run compiles other programs, and hundreds of them would fill the memory.
    return failed
