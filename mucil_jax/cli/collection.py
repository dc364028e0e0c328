"""The commands for looking after a growing collection of photos: `mucil review`, `sort` and `next`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.cli import printing, streams
from mucil_jax.cli.common import (
    Flags,
    add_look_arguments,
    add_model_arguments,
    add_ray_argument,
    looking,
    open_learner,
    show,
    write_csv,
)
from mucil_jax.learner.rows import csv_text


def add_review_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil review`."""
    parser.description = "Lists the learned photos that deserve a look. Correct the CSV's labels, and learn it."
    add_model_arguments(parser)
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.set_defaults(command=_review)


def add_sort_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil sort`."""
    parser.description = "Copies photos into a folder for each class, and groups those of no known class."
    add_model_arguments(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders of them")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="what is there already stays as it is")
    parser.add_argument("--names", type=Path, metavar="FILE", help="candidates for the new groups' names, one a line")
    parser.add_argument("--link", action="store_true", help="make symbolic links in place of copies")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--skip-damaged", action="store_true", help="go on without images that cannot be read")
    add_look_arguments(parser)
    add_ray_argument(parser)
    parser.set_defaults(command=_sort)


def add_next_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil next`."""
    parser.description = "Picks the photos whose labels would teach the model most: varied, and not from one burst."
    add_model_arguments(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders of them")
    parser.add_argument("--count", type=int, default=20, metavar="N", help="how many to pick (default: 20)")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--skip-damaged", action="store_true", help="go on without images that cannot be read")
    parser.set_defaults(command=_next)


def _print(
    rows: Sequence[Any], form: str, as_table: Callable[[Sequence[Any]], list[str]], columns: Sequence[str] = ()
) -> None:
    if form == "table":
        show(as_table(rows))
    elif rows or form == "json":
        streams.print_all(rows, form, columns)
    else:
        write_csv(csv_text([columns]))


def _review(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the photos to review."""
    _print(open_learner(arguments, flags).review(), arguments.format, printing.suspects, printing.REVIEW_COLUMNS)


def _sort(arguments: argparse.Namespace, flags: Flags) -> None:
    """Sorts the photos, and prints where they went."""
    placements = open_learner(arguments, flags).sort(
        arguments.paths,
        arguments.out,
        names=arguments.names,
        link=arguments.link,
        on_disk=True,
        ray=arguments.ray,
        skip_damaged=arguments.skip_damaged,
        **looking(arguments),
    )
    _print(placements, arguments.format, printing.placements)


def _next(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the photos to label next."""
    found = open_learner(arguments, flags).next(arguments.paths, arguments.count, skip_damaged=arguments.skip_damaged)
    _print(found, arguments.format, printing.suggestions, ("path", "reason"))
