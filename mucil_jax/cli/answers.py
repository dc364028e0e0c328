"""The commands that ask a model about images: `mucil predict`, `explain`, `find` and `evaluate`."""

import argparse
import contextlib
import sys
from pathlib import Path

from mucil_jax.cli import bursts, printing, streams
from mucil_jax.cli.common import (
    Flags,
    add_group_arguments,
    add_look_arguments,
    add_model_arguments,
    add_ray_argument,
    burst_options,
    looking,
    open_learner,
    show,
    write,
)
from mucil_jax.errors import InputError
from mucil_jax.files import folders, layouts
from mucil_jax.learner.outputs import Burst
from mucil_jax.learner.rows import suffix_of
from mucil_jax.runtime.progress import without_tasks
from mucil_jax.runtime.storage import user_path

_SKIP_HELP = "go on without images that cannot be read"


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil predict`."""
    parser.description = "Prints each image's class, probability, status and main concepts."
    add_model_arguments(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders of them")
    parser.add_argument("--format", choices=("table", "csv", "json", "timelapse"), help="default: table")
    parser.add_argument(
        "--out", metavar="FILE", help="write a .csv, .jsonl or .parquet file as it goes; repeat to go on after a stop"
    )
    parser.add_argument("--skip-damaged", action="store_true", help=_SKIP_HELP)
    parser.add_argument("--probabilities", action="store_true", help="add every class's probability to the CSV")
    parser.add_argument("--xmp", action="store_true", help="also write each answer as a keyword in an XMP sidecar")
    parser.add_argument("--bursts", action="store_true", help="one answer for each burst of photos, or video")
    add_group_arguments(parser)
    parser.add_argument("--by-day", action="store_true", help="print only the number of such events by day and class")
    add_look_arguments(parser)
    add_ray_argument(parser)
    parser.set_defaults(command=_predict)


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil explain`."""
    parser.description = "Gives the reasons for one image's class, and shows what switching concepts does."
    add_model_arguments(parser)
    parser.add_argument("image", type=Path, metavar="IMAGE")
    for flag, summary in (("on", "set this concept on"), ("off", "set this concept off"), ("map", "draw this concept")):
        parser.add_argument(f"--{flag}", action="append", default=[], metavar="CONCEPT", help=f"{summary}; repeatable")
    parser.add_argument("--head", choices=("own", "probe", "match"), help="what turns concepts into a class")
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="draw it, with heat maps, as PNG, SVG or PDF")
    parser.add_argument("--block", type=int, help="draw only this block's attention, from 0")
    parser.add_argument("--attention-head", type=int, help="draw only this head's attention, from 0")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    add_look_arguments(parser)
    parser.set_defaults(command=_explain)


def add_find_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil find`."""
    parser.description = "Looks for concepts in images, and says whether and where each is seen."
    add_model_arguments(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders of them")
    parser.add_argument(
        "--concept",
        action="append",
        default=[],
        metavar="PHRASE",
        help="any phrase; repeatable (default: all concepts)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="draw the best matches, as PNG, SVG or PDF")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--skip-damaged", action="store_true", help=_SKIP_HELP)
    parser.set_defaults(command=_find)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil evaluate`."""
    parser.description = "Scores a model on labelled images that it has not learned; without any, on held-out ones."
    add_model_arguments(parser)
    parser.add_argument("images", nargs="?", type=Path, metavar="IMAGES", help="class folders, or a table")
    parser.add_argument("--layout", choices=layouts.NAMES, help="how IMAGES is read (default: as it is recognised)")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.add_argument("--skip-damaged", action="store_true", help=_SKIP_HELP)
    parser.add_argument(
        "--bursts",
        action=argparse.BooleanOptionalAction,
        help="leave out the other frames of learned bursts (default: those that have a capture time)",
    )
    add_group_arguments(parser)
    parser.add_argument("--curve", type=Path, metavar="FILE.png", help="draw what is set aside against what is lost")
    add_look_arguments(parser)
    parser.set_defaults(command=_evaluate)


def _predict(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the model's answer for each image, or writes them to `--out`."""
    form = _checked_format(arguments)
    arguments.bursts |= arguments.by_day
    learner = open_learner(arguments, flags)
    options = {
        "skip_damaged": arguments.skip_damaged,
        "xmp": arguments.xmp,
        "ray": arguments.ray,
        **burst_options(arguments),
        **looking(arguments),
    }
    if arguments.out is not None:
        written = learner.predict(arguments.paths, out=arguments.out, probabilities=arguments.probabilities, **options)
        show(printing.written(written, arguments.out))
    elif arguments.by_day:
        days = bursts.Days()
        learner.predict(arguments.paths, out=days, **options)
        days.print(form)
    elif form in ("csv", "json"):
        stream = streams.Stream(form, arguments.probabilities)
        with without_tasks() if sys.stdout.isatty() else contextlib.nullcontext():  # A bar would draw over the rows.
            learner.predict(arguments.paths, out=stream, **options)
        stream.end()
    elif form == "timelapse":
        from mucil_jax.learner.timelapse import Recognitions
        from mucil_jax.model.folder import ModelFolder

        root = folders.common(map(user_path, arguments.paths))
        model = ModelFolder(arguments.model).read(lambda revision: revision.saved.model)
        file = streams.Timelapse(Recognitions(model, root))
        with without_tasks() if sys.stdout.isatty() else contextlib.nullcontext():
            learner.predict(arguments.paths, out=file, **options)
        file.end()
    else:
        answers = streams.Brief()
        learner.predict(arguments.paths, out=answers, **options)
        show(bursts.table(answers) if isinstance(answers[0], Burst) else printing.answers(answers))


def _checked_format(arguments: argparse.Namespace) -> str:
    """Returns the format in which `predict` prints, or raises if its flags are at odds."""
    form = arguments.format or "table"
    if arguments.out is not None:
        named = suffix_of(arguments.out).removeprefix(".").removesuffix("l")
        if arguments.by_day or arguments.format not in (None, named):
            flag = "--by-day" if arguments.by_day else f"--format {form}"
            raise InputError(f"--out has a row for each answer, in the form that its name gives. Leave out {flag}.")
    elif arguments.probabilities and form == "table":
        raise InputError("Every class's probability does not fit in this table. Add --format csv, or --format json.")
    if arguments.by_day and form == "timelapse":
        raise InputError("Timelapse takes an answer for each file. Use --bursts in place of --by-day.")
    return form


def _find(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints a row for each image and concept, and draws the maps if `--out` is given."""
    learner = open_learner(arguments, flags)
    found = learner.find(arguments.paths, arguments.concept, out=arguments.out, skip_damaged=arguments.skip_damaged)
    if arguments.format == "table":
        show(printing.findings(found) + ([f"Picture: {arguments.out}"] if arguments.out else []))
    else:
        streams.print_all(found, arguments.format, ())


def _explain(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the explanation of one image, and draws it if `--out` is given."""
    if not arguments.out and (arguments.map or arguments.block is not None or arguments.attention_head is not None):
        raise InputError("Heat maps go into a file. Name it with --out FILE.png.")
    explanation = open_learner(arguments, flags).explain(
        arguments.image,
        on=arguments.on,
        off=arguments.off,
        head=arguments.head,
        out=arguments.out,
        maps=arguments.map,
        block=arguments.block,
        attention_head=arguments.attention_head,
        **looking(arguments),
    )
    if arguments.format == "json":
        write(printing.as_json(explanation))
    else:
        show(printing.explanation(explanation))
        if arguments.out:
            show([f"Picture: {arguments.out}"])


def _evaluate(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the model's score, with the recall of every class."""
    learner = open_learner(arguments, flags)
    score = learner.evaluate(
        arguments.images,
        layout=arguments.layout,
        curve=arguments.curve,
        skip_damaged=arguments.skip_damaged,
        **looking(arguments),
        **burst_options(arguments),
    )
    if arguments.format == "json":
        write(printing.as_json(score))
    else:
        show(printing.score(score, max_classes=len(score.classes)))
        if arguments.curve:
            show([f"Picture: {arguments.curve}"])
