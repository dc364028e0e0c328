"""`mucil combine`."""

import argparse
from pathlib import Path

from mucil_jax.cli import printing
from mucil_jax.cli.common import Flags, add_plugin_argument, open_learner, show


def add_combine_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil combine`."""
    parser.description = "Makes one model of several that were taught apart. They stay as they are."
    parser.add_argument("model", type=Path, metavar="OUT", help="a new folder for the result")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="two or more, the most trusted first")
    add_plugin_argument(parser)
    parser.set_defaults(command=_combine)


def _combine(arguments: argparse.Namespace, flags: Flags) -> None:
    """Saves the result, and prints the conflicts and its score."""
    show(printing.change(open_learner(arguments, flags).combine(arguments.models)))
