"""`mucil sweep`, `mucil fetch` and `mucil report`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mucil_jax.cli.common import OVERRIDES_HELP, Flags, refuse_flags, show
from mucil_jax.errors import MucilError, suggest
from mucil_jax.runtime.storage import user_path

if TYPE_CHECKING:
    from mucil_jax.benchmark.sweeps import Job

_FORMATS = ("table", "markdown", "csv", "latex")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _seeds(text: str) -> list[int]:
    if not _words(text) or not all(word.isdecimal() for word in _words(text)):
        raise argparse.ArgumentTypeError("give whole numbers with commas between, such as 0,1,2")
    return [int(word) for word in _words(text)]


def _data_path(text: str) -> tuple[str, str]:
    name, has_path, path = text.partition("=")
    if not has_path:
        raise argparse.ArgumentTypeError("give a data set and its folder, such as cub=/data/cub")
    return name, path


def _add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=_words, default=[], help="only these rows, or starts of rows: mucil-er,labo")
    parser.add_argument("--datasets", type=_words, default=[], help="only these data sets: cifar100,cub,imagenet100")
    parser.add_argument("--seeds", type=_seeds, default=[0, 1, 2], help="default: 0,1,2")
    parser.add_argument("--protocol", metavar="CONFIG", help="run the rows on this config, such as cifar20_cpu")
    parser.add_argument(
        "--data", type=_data_path, action="append", default=[], metavar="NAME=FOLDER", help="a local copy"
    )
    parser.add_argument("--root", type=Path, default=Path("runs", "sweeps"), help="where the workdirs go")


def add_fetch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Downloads and test-loads all that a config or a sweep needs, for machines with no network."
    parser.epilog = OVERRIDES_HELP
    parser.add_argument("name", help="a config or a sweep, by name or as a Python file")
    _add_selection_arguments(parser)
    parser.set_defaults(command=_fetch)


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = "Runs every cell of a table, and skips finished runs.", OVERRIDES_HELP
    parser.add_argument(
        "name", help="table1 to table5, tableA6 to tableA11, tableM1 to tableM4, or a Python file with get_sweep()"
    )
    _add_selection_arguments(parser)
    parser.add_argument(
        "--list", action="store_true", help="print the unfinished runs' commands and disk needs, and stop"
    )
    parser.set_defaults(command=_sweep)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Compares runs: the mean and standard deviation over seeds of each setting."
    parser.add_argument("workdirs", nargs="+", type=Path, metavar="WORKDIR", help="workdirs, or folders above them")
    parser.add_argument("--format", choices=_FORMATS, default="table")
    parser.add_argument("--metrics", type=_words, default=[], help="the columns (default: faa,af,la,ccrf)")
    parser.set_defaults(command=_report)


def _jobs(arguments: argparse.Namespace, flags: Flags) -> "list[Job]":
    from mucil_jax.benchmark import sweeps

    selection = sweeps.Selection(
        arguments.rows, arguments.datasets, arguments.seeds, arguments.protocol, dict(arguments.data)
    )
    return sweeps.expand(arguments.name, selection, flags, user_path(arguments.root))


def _fetch(arguments: argparse.Namespace, flags: Flags) -> None:
    from mucil_jax.benchmark import sweeps
    from mucil_jax.benchmark.fetching import fetch
    from mucil_jax.config.files import load_config
    from mucil_jax.config.resolving import flatten
    from mucil_jax.methods.registry import resolve_config
    from mucil_jax.runtime.progress import notices

    if sweeps.is_sweep(arguments.name):
        configs = [job.settings for job in _jobs(arguments, flags)]
    elif arguments.rows or arguments.datasets or arguments.protocol or arguments.data:
        raise MucilError(f"{arguments.name} is not a sweep. Give it only --config.KEY=VALUE flags.")
    else:
        configs = [resolve_config(flatten(load_config(arguments.name)) | flags)]
    with notices():
        show(f"Ready: {name}" for name in fetch(configs))


def _sweep(arguments: argparse.Namespace, flags: Flags) -> None:
    from mucil_jax.benchmark import sweeps
    from mucil_jax.benchmark.disk import disk_needs
    from mucil_jax.runtime import parallel

    jobs = _jobs(arguments, flags)
    if arguments.list:
        left = [job for job in jobs if not job.is_finished()]
        sys.stdout.writelines(job.command() + "\n" for job in left)
        needs = disk_needs([job.settings for job in left])
        disk = (
            f"about {needs[0] / 1e9:.1f} GB of token cache and {needs[1] / 1e9:.1f} GB of workdirs"
            if needs
            else "unknown"
        )
        print(f"{len(left)} of {len(jobs)} runs are left. Disk needs: {disk}.", file=sys.stderr)
        return
    parallel.keep_compiled_code()
    failed = sweeps.run_jobs(jobs)
    if finished := [job.workdir for job in jobs if job not in failed]:
        _print_comparison(finished, "table", [])
    if failed:
        raise MucilError(
            f"{len(failed)} of {len(jobs)} runs failed, for the reasons above. The same command retries them."
        )


def _report(arguments: argparse.Namespace, flags: Flags) -> None:
    refuse_flags(flags)
    _print_comparison(arguments.workdirs, arguments.format, arguments.metrics)


def _print_comparison(workdirs: Sequence[Path], style: str, metrics: Sequence[str]) -> None:
    from mucil_jax.benchmark.report import comparison, tables

    for name in set(metrics) - set(comparison.METRICS):
        known = comparison.METRICS
        raise MucilError(f"Unknown metric {name!r}.{suggest(name, known)} Choose from: {', '.join(known)}.")
    compared = comparison.compare(comparison.read_runs(workdirs), metrics or comparison.USUAL_METRICS)
    for warning in compared.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    sys.stdout.write(tables.FORMATS[style](compared))
