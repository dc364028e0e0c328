"""The commands that work on many runs: `mucil sweep`, `fetch` and `report`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mucil_jax.cli.common import OVERRIDES_HELP, Flags, refuse_flags, show, write, write_csv
from mucil_jax.errors import InputError, suggest
from mucil_jax.runtime.storage import user_path

if TYPE_CHECKING:
    from mucil_jax.benchmark.sweeps import Job

_FORMATS = ("table", "markdown", "csv", "latex")


def _comma_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _seeds(text: str) -> list[int]:
    """Parses the value of `--seeds`."""
    if not _comma_list(text) or not all(word.isdecimal() for word in _comma_list(text)):
        raise argparse.ArgumentTypeError("give whole numbers with commas between, such as 0,1,2")
    return [int(word) for word in _comma_list(text)]


def _data_path(text: str) -> tuple[str, str]:
    """Parses a `--data NAME=FOLDER` into (name, folder)."""
    name, has_path, path = text.partition("=")
    if not has_path:
        raise argparse.ArgumentTypeError("give a data set and its folder, such as cub=/data/cub")
    return name, path


def _add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that choose which of a sweep's runs to make, and where."""
    parser.add_argument(
        "--rows", type=_comma_list, default=[], help="only these rows, or starts of rows: mucil-er,labo"
    )
    parser.add_argument(
        "--datasets", type=_comma_list, default=[], help="only these data sets: cifar100,cub,imagenet100"
    )
    parser.add_argument("--seeds", type=_seeds, default=[0, 1, 2], help="default: 0,1,2")
    parser.add_argument("--protocol", metavar="CONFIG", help="run the rows on this config, such as cifar20_cpu")
    parser.add_argument(
        "--data", type=_data_path, action="append", default=[], metavar="NAME=FOLDER", help="a local copy"
    )
    parser.add_argument("--root", type=Path, default=Path("runs", "sweeps"), help="where the workdirs go")


def add_fetch_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil fetch`."""
    parser.description = "Downloads and test-loads all that a config or a sweep needs, for machines with no network."
    parser.epilog = OVERRIDES_HELP
    parser.add_argument("name", help="a config or a sweep, by name or as a Python file")
    _add_selection_arguments(parser)
    parser.set_defaults(command=_fetch)


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil sweep`."""
    parser.description = "Runs every cell of a table, and skips finished runs."
    parser.epilog = OVERRIDES_HELP
    parser.add_argument(
        "name", help="table1 to table5, tableA6 to tableA11, tableM1 to tableM4, or a Python file with get_sweep()"
    )
    _add_selection_arguments(parser)
    parser.add_argument("--list", action="store_true", help="print the unfinished runs' commands, and stop")
    parser.set_defaults(command=_sweep)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil report`."""
    parser.description = "Compares runs: the mean and standard deviation over seeds of each setting."
    parser.add_argument("workdirs", nargs="+", type=Path, metavar="WORKDIR", help="workdirs, or folders above them")
    parser.add_argument("--format", choices=_FORMATS, default="table")
    parser.add_argument("--metrics", type=_comma_list, default=[], help="the columns (default: faa,af,la,ccrf)")
    parser.add_argument("--curves", type=Path, metavar="FOLDER", help="also draw curves there, as a page and as PDFs")
    parser.set_defaults(command=_report)


def _jobs(arguments: argparse.Namespace, flags: Flags) -> "list[Job]":
    """Returns the sweep's runs that the flags select."""
    from mucil_jax.benchmark import sweeps

    selection = sweeps.Selection(
        rows=arguments.rows,
        datasets=arguments.datasets,
        seeds=arguments.seeds,
        protocol=arguments.protocol,
        paths=dict(arguments.data),
    )
    return sweeps.expand(arguments.name, selection, flags, user_path(arguments.root))


def _fetch(arguments: argparse.Namespace, flags: Flags) -> None:
    """Downloads what a config, or every run of a sweep, needs."""
    from mucil_jax.benchmark import sweeps
    from mucil_jax.benchmark.fetching import fetch
    from mucil_jax.config.files import load_config
    from mucil_jax.config.resolving import flatten
    from mucil_jax.methods.registry import resolve_config
    from mucil_jax.runtime.progress import notices

    if sweeps.is_sweep(arguments.name):
        configs = [job.settings for job in _jobs(arguments, flags)]
    elif arguments.rows or arguments.datasets or arguments.protocol or arguments.data:
        raise InputError(f"{arguments.name} is not a sweep. Give it only --config.KEY=VALUE flags.")
    else:
        configs = [resolve_config(flatten(load_config(arguments.name)) | flags)]
    with notices():
        show(f"Ready: {name}" for name in fetch(configs))


def _sweep(arguments: argparse.Namespace, flags: Flags) -> None:
    """Runs a sweep and prints its table, or with `--list` prints the commands that are left."""
    from mucil_jax.benchmark import sweeps
    from mucil_jax.methods.unused_settings import warn_of_unused
    from mucil_jax.runtime import parallel
    from mucil_jax.runtime.progress import notices

    jobs = _jobs(arguments, flags)
    with notices():
        warn_of_unused([(job.settings, job.chosen) for job in jobs])
    if arguments.list:
        left = [job for job in jobs if not job.is_finished()]
        sys.stdout.writelines(job.command() + "\n" for job in left)
        print(f"{len(left)} of {len(jobs)} runs are left.", file=sys.stderr)
        return
    parallel.keep_compiled_code()
    failed = sweeps.run_jobs(jobs)
    finished = [job.workdir for job in jobs if job not in failed]
    if finished:
        _print_comparison(finished, "table", [])
    if failed:
        raise InputError(
            f"{len(failed)} of {len(jobs)} runs failed, for the reasons above. The same command retries them."
        )


def _report(arguments: argparse.Namespace, flags: Flags) -> None:
    refuse_flags(flags)
    _print_comparison(arguments.workdirs, arguments.format, arguments.metrics, arguments.curves)


def _print_comparison(workdirs: Sequence[Path], style: str, metrics: Sequence[str], folder: Path | None = None) -> None:
    """Prints a table that compares the runs, and any warnings on standard error. With a `folder`, it draws them too."""
    from mucil_jax.benchmark.report import comparison, tables

    known = comparison.METRICS
    for name in metrics:
        if name not in known:
            raise InputError(f"Unknown metric {name!r}.{suggest(name, known)} Choose from: {', '.join(known)}.")
    compared = comparison.compare(comparison.read_runs(workdirs), metrics or comparison.USUAL_METRICS)
    for warning in compared.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if folder:
        from mucil_jax.benchmark.report import curves

        curves.write_curves(compared, user_path(folder))
        print(f"The curves are in {folder / curves.PAGE}, and beside it as PDF files.", file=sys.stderr)
    (write_csv if style == "csv" else write)(tables.FORMATS[style](compared))
