"""A comparison as text for a terminal, Markdown, CSV or LaTeX. Names stay text in each, whatever they hold."""

import csv
import io
import re
from collections.abc import Callable

from mucil_jax.benchmark.report.comparison import Comparison, Figure
from mucil_jax.files.tables import escaped
from mucil_jax.runtime.wording import aligned, printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, "[" and "*" would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


def _cells(comparison: Comparison, escape: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    def shown(figure: Figure | None) -> str:
        if figure is None:
            return "-"
        return f"{figure.mean:.3f}" + ("" if figure.spread is None else f" {plus_minus} {figure.spread:.3f}")

    return [["Method", "Settings", "Seeds", *comparison.headings]] + [
        [
            escape(printable(row.method)),
            escape(printable(row.settings)),
            str(row.seeds or "-"),
            *map(shown, row.figures),
        ]
        for row in comparison.rows
    ]


def _notes(comparison: Comparison, line: str) -> list[str]:
    notes = ["Known differences from the paper:", *comparison.notes]
    return ["", *(line.format(note) for note in notes)] if comparison.notes else []


def terminal(comparison: Comparison) -> str:
    return "\n".join(aligned(_cells(comparison, str, "±")) + _notes(comparison, "{}")) + "\n"


def markdown(comparison: Comparison) -> str:
    header, *body = _cells(
        comparison, lambda text: re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text), "±"
    )
    rule = ["---", "---", *["---:"] * (len(header) - 2)]
    return "\n".join([f"| {' | '.join(row)} |" for row in (header, rule, *body)] + _notes(comparison, "{}")) + "\n"


def latex(comparison: Comparison) -> str:
    """It needs the booktabs package."""
    cells = _cells(comparison, lambda text: "".join(_LATEX.get(c, c) for c in text), r"$\pm$")
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    begin = r"\begin{tabular}{ll" + "r" * (len(cells[0]) - 2) + "}"
    lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines + _notes(comparison, "% {}")) + "\n"


def comma_separated(comparison: Comparison) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    headings = [f"{heading}{part}" for heading in comparison.headings for part in ("", " spread")]
    writer.writerow(["Method", "Settings", "Seeds", *headings, "Notes"])
    for row in comparison.rows:
        numbers = [number for it in row.figures for number in ((it.mean, it.spread) if it else (None, None))]
        notes = " ".join(comparison.notes) if row.seeds is None else ""
        writer.writerow([*(escaped(printable(it)) for it in (row.method, row.settings)), row.seeds, *numbers, notes])
    return stream.getvalue()


FORMATS = {"table": terminal, "markdown": markdown, "csv": comma_separated, "latex": latex}
