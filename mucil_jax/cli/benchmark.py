"""The commands that run a benchmark: `python -m mucil_jax.main`, `mucil run` and `mucil demo`."""

import argparse
import contextlib
import hashlib
import sys
from pathlib import Path

from mucil_jax.cli.common import OVERRIDES_HELP, Flags, refuse_flags, show
from mucil_jax.config.resolving import OPERATIONAL_KEYS, FlagText, flatten
from mucil_jax.errors import InputError
from mucil_jax.runtime.storage import user_path

_WORKDIR_HELP = "the folder for checkpoints and results; the same one resumes (default: under runs/)"


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil run` and `python -m mucil_jax.main`."""
    parser.description = "Trains or scores a continual-learning benchmark."
    parser.epilog = OVERRIDES_HELP
    parser.add_argument("--config", help="a config file, or the name of a shipped one, such as cifar20_cpu")
    parser.add_argument("--workdir", type=Path, help=_WORKDIR_HELP)
    parser.add_argument("--name", help="what `mucil report` calls this run")
    parser.add_argument("--mode", choices=("train", "eval"), default="train", help="eval scores the saved checkpoints")
    parser.add_argument("--distributed", action="store_true", help="this is one of several processes; see launch/")
    parser.set_defaults(command=_run)


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil demo`."""
    parser.description = (
        "Learns five kinds of animals and things, in two steps, from photos that come with the package. With "
        "--config.KEY flags it learns ten kinds of clothing, which have enough photos to train every method."
    )
    parser.add_argument("--workdir", type=Path, help=_WORKDIR_HELP)
    parser.add_argument("--export", type=Path, metavar="FOLDER", help="only write the photos and their concepts there")
    parser.set_defaults(command=_demo, mode="train", distributed=False, name=None)


def _demo(arguments: argparse.Namespace, flags: Flags) -> None:
    """Runs the demo, or with `--export` only writes its photos and concepts."""
    if not arguments.export:
        arguments.workdir = arguments.workdir or default_workdir("demo", flags)
        arguments.config, flags = _demo_settings(user_path(arguments.workdir), flags)
        _run(arguments, flags)
        return
    from mucil_jax.datasets import demo, demo_photos

    refuse_flags(flags)
    demo.export(user_path(arguments.export))
    demo_photos.export(user_path(arguments.export))
    show(
        [
            f"Wrote the photos animals/, things/ and new/, with credits.csv, into {arguments.export}.",
            "Beside them are small pictures of clothing: clothes/, shoes_and_bags/ and test/, with concepts.json.",
        ]
    )


def _demo_settings(workdir: Path, flags: Flags) -> tuple[str, Flags]:
    """Chooses between the two demos' configs. A run that has begun goes on with its own photos and method."""
    from mucil_jax.model.run_folder import RunFolder

    run = RunFolder(workdir)
    if not run.record_file.is_file():
        return "demo" if flags else "demo_photos", flags
    begun = run.record()["config"]
    if begun["data"]["name"] != "demo_photos":
        return "demo", flags
    return "demo_photos", {"method": FlagText(begun["method"])} | flags


def default_workdir(config: str, flags: Flags) -> Path:
    """Returns `runs/<config>`, followed by a digest of the flags that make it a different run.

    `data.path` is not among those, so a run resumes after its data has moved.
    """
    identifying = sorted((key, str(text)) for key, text in flags.items() if key not in OPERATIONAL_KEYS | {"data.path"})
    suffix = "-" + hashlib.sha256(ascii(identifying).encode()).hexdigest()[:8] if identifying else ""
    return Path("runs", Path(config).stem + suffix)


def _run(arguments: argparse.Namespace, flags: Flags) -> None:
    """Joins the other hosts if there are any, and then trains or scores."""
    from mucil_jax.config.files import shipped_configs

    if not arguments.config and not (arguments.mode == "eval" and arguments.workdir):
        raise InputError(f"Name a config with --config: a Python file, or one of {', '.join(shipped_configs())}.")

    from mucil_jax.runtime import hosts, parallel

    # With several hosts, only host 0 would fill the compile cache. GPU hosts that had to compile would then wait for
    # one that did not.
    if arguments.distributed:
        parallel.explain_damaged_code()  # The user may have named a folder that all hosts see.
    else:
        parallel.keep_compiled_code()
    # Join before the config file runs: it may touch a device, and JAX cannot join other hosts after that.
    with hosts.joined() if arguments.distributed else contextlib.nullcontext():
        _train_or_score(arguments, flags)


def _train_or_score(arguments: argparse.Namespace, flags: Flags) -> None:
    """Runs the benchmark, and prints its main scores on host 0."""
    from mucil_jax.config.files import load_config
    from mucil_jax.runtime import hosts

    values = flatten(load_config(arguments.config)) if arguments.config else {}
    workdir = user_path(arguments.workdir or default_workdir(arguments.config, flags))

    from mucil_jax.benchmark.report.page import number
    from mucil_jax.benchmark.running import run
    from mucil_jax.benchmark.workdir import Workdir

    if arguments.mode == "train" and not hosts.index():
        _warn_of_other_methods_settings(values, flags)
    # A run saves its own settings, so scoring needs the config file only for the plug-ins that it registers.
    results = run(flags if arguments.mode == "eval" else values | flags, workdir, arguments.mode)
    if arguments.name:
        Workdir(workdir).set_name(arguments.name)
    if hosts.index():
        return
    print(f"Final average accuracy (FAA): {number(results['faa'])}")
    print(f"Average forgetting (AF): {number(results['af'])}")
    print(f"Average incremental accuracy: {number(results['average_incremental_accuracy'])}")
    print(f"Results: {(workdir / 'results.json').absolute()}")
    print(f"Report: {(workdir / 'report.html').absolute()}")


def _warn_of_other_methods_settings(values: dict[str, object], flags: Flags) -> None:
    """Warns when a flag changes the method, but the config file's training settings override that method's own."""
    from mucil_jax.benchmark.paper import row_flags

    own = {key: value for key, value in row_flags(values, flags).items() if key != "text_encoder.name"}
    missing = [f"--config.{key}={value}" for key, value in own.items() if key not in flags]
    if missing:
        advice = f"For {flags['method']}'s own, add: {' '.join(missing)}"
        print(f"Warning: The config file's training settings are for another method. {advice}", file=sys.stderr)
