"""`mucil audit`, and how its rows are printed."""

import argparse
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.cli import printing
from mucil_jax.cli.common import Flags, add_model_arguments, open_learner, show, write, write_csv
from mucil_jax.learner.outputs import ClassMotif
from mucil_jax.runtime.wording import VOTERS, aligned, printable

_COLUMNS = ("label", "motif", "name", "share", "kind", "looks", "leads_in", "is_named_by_person")
_EXAMPLE_COLUMNS = ("path", "left", "top", "right", "bottom")


def add_audit_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil audit`."""
    parser.description = "Shows what each class rests on: its motifs, with their shares, names and examples."
    add_model_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="also write one page with crops, to hand on")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.set_defaults(command=_audit)


def _audit(arguments: argparse.Namespace, flags: Flags) -> None:
    """Prints the motifs, and writes the page if that is wanted."""
    rows = open_learner(arguments, flags).audit(arguments.out)
    if arguments.format == "json":
        write(printing.as_json(rows))
    elif arguments.format == "csv":
        write_csv(printing.as_csv(list(map(_with_first_example, rows)), _COLUMNS + _EXAMPLE_COLUMNS))
    else:
        show(_table(rows))
        show([] if arguments.out else ["To see the motifs, add --out audit.html."])
    if arguments.out:
        print(printable(f"Wrote {arguments.out}."), file=sys.stderr)


def _with_first_example(row: ClassMotif) -> object:
    values = next(([it.path, *it.box] for it in row.examples), [None] * len(_EXAMPLE_COLUMNS))
    return types.SimpleNamespace(**vars(row), **dict(zip(_EXAMPLE_COLUMNS, values, strict=True)))


def _table(rows: Sequence[ClassMotif]) -> list[str]:
    cells = [
        [it.label, str(it.motif), f"{it.share:.0%}", it.name or VOTERS.get(it.kind, "-"), ", ".join(it.looks)]
        for it in rows
    ]
    return aligned([["Class", "Motif", "Share", "Name", "Looks like"], *cells])
