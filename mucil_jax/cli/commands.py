"""The `mucil` command, and the list of its subcommands."""

import argparse
from collections.abc import Sequence

from mucil_jax import __version__
from mucil_jax.cli import (
    answers,
    auditing,
    benchmark,
    captions,
    collection,
    combining,
    concepts,
    learning,
    serving,
    sweeps,
)
from mucil_jax.cli.common import execute


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `mucil` with `arguments`, by default the process's own, and returns the exit status."""
    parser = argparse.ArgumentParser(
        prog="mucil", description="Image classifiers that learn new classes over time.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("learn", "create a model from your images, or teach it more", learning.add_learn_arguments),
        ("predict", "classify images", answers.add_predict_arguments),
        ("explain", "explain one image, and intervene on its concepts", answers.add_explain_arguments),
        ("find", "look for concepts or any phrase in images", answers.add_find_arguments),
        ("evaluate", "score a model, class by class", answers.add_evaluate_arguments),
        ("audit", "show what each class rests on, and find shortcuts", auditing.add_audit_arguments),
        (
            "edit",
            "rename, merge, remove, relabel, teach concepts, ignore a shortcut, or undo",
            learning.add_edit_arguments,
        ),
        ("combine", "make one model of several that were taught apart", combining.add_combine_arguments),
        ("info", "list a model's classes, concepts and revisions", learning.add_info_arguments),
        ("review", "list the learned photos that deserve a look", collection.add_review_arguments),
        ("sort", "sort photos into folders, and find new classes", collection.add_sort_arguments),
        ("next", "pick the photos to label next", collection.add_next_arguments),
        ("serve", "serve a page to teach a model in, and an HTTP API", serving.add_arguments),
        ("export", "write a model as one ONNX file", learning.add_export_arguments),
        ("concepts", "check or draft a concept file", concepts.add_concepts_arguments),
        ("caption", "write a text for each image with a vision model", captions.add_caption_arguments),
        ("demo", "learn from the photos that come with the package", benchmark.add_demo_arguments),
        ("run", "train or score a benchmark, as python -m mucil_jax.main does", benchmark.add_run_arguments),
        ("sweep", "run all the cells of a table", sweeps.add_sweep_arguments),
        ("fetch", "download all that a config or sweep needs", sweeps.add_fetch_arguments),
        ("report", "compare runs over seeds", sweeps.add_report_arguments),
    ):
        add_arguments(commands.add_parser(name, help=summary, allow_abbrev=False))
    return execute(parser, arguments)
