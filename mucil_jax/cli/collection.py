"""The commands for looking after a growing collection of photos: `mucil review`, `sort`, `next` and `serve`."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.cli import printing
from mucil_jax.cli.common import (
    OVERRIDES_HELP,
    Flags,
    add_look_arguments,
    add_model_arguments,
    add_preset_argument,
    looking,
    open_learner,
    show,
    write,
    write_csv,
)
from mucil_jax.runtime.storage import user_path

TOKEN = "MUCIL_TOKEN"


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


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil serve`."""
    parser.description = (
        "Serves a page to teach a model in, and its HTTP API. On Linux and on loopback, your own account is let in. "
        f"Otherwise a token is needed, which is made up and printed. If you set one in {TOKEN}, everyone needs it."
    )
    parser.epilog = OVERRIDES_HELP
    add_model_arguments(parser, "its folder, which may be a new one")
    add_preset_argument(parser)
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="the address to listen on (default: loopback)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    parser.add_argument("--read-only", action="store_true", help="answer, but change nothing and keep no upload")
    parser.add_argument("--uploads", type=Path, metavar="DIR", help="where uploads are kept (default: MODEL-uploads)")
    parser.add_argument("--open", action="store_true", help="open the page in a browser")
    parser.add_argument("--demo", action="store_true", help="start a new model on the package's photos, and open it")
    parser.set_defaults(command=_serve)


def _print(
    rows: Sequence[Any], form: str, as_table: Callable[[Sequence[Any]], list[str]], columns: Sequence[str] = ()
) -> None:
    if form == "table":
        show(as_table(rows))
    elif form == "json":
        write(printing.as_json(rows))
    else:
        write_csv(printing.as_csv(rows, columns))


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
        skip_damaged=arguments.skip_damaged,
        **looking(arguments),
    )
    _print(placements, arguments.format, printing.placements)


def _next(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the photos to label next."""
    found = open_learner(arguments, flags).next(arguments.paths, arguments.count, skip_damaged=arguments.skip_damaged)
    _print(found, arguments.format, printing.suggestions, ("path", "reason"))


def _serve(arguments: argparse.Namespace, flags: Flags) -> None:
    """Serves the model until the process is stopped."""
    from mucil_jax.server import running
    from mucil_jax.server.library import Library

    model = user_path(arguments.model).resolve()
    uploads = user_path(arguments.uploads).absolute() if arguments.uploads else Path(f"{model}-uploads")
    library = Library(open_learner(arguments, flags), model.name, uploads, arguments.read_only)
    with running.listening(arguments.host, arguments.port) as listener:
        if arguments.demo:
            running.start_demo(library)
        token = os.environ.get(TOKEN, "").strip()
        running.serve(library, listener, token, opens_browser=arguments.open or arguments.demo)
