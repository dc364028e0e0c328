"""Curves that compare runs: accuracy over the experiences, and against the bytes that a method stores."""

import dataclasses
import io
import itertools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from mucil_jax.benchmark.report import page, tables
from mucil_jax.benchmark.report.comparison import Comparison, Results, Row, comparability_warnings
from mucil_jax.benchmark.report.figures import data_uri
from mucil_jax.errors import InputError
from mucil_jax.evaluation import drawing
from mucil_jax.runtime import storage
from mucil_jax.runtime.wording import printable

PAGE = "comparison.html"

# Okabe and Ito's, without the yellow. There is one marker more, so no two of the first 56 rows look alike.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvPX*"
_LABEL_WIDTH = 44
_NOTE_WIDTH = 80
_PLOT_SIZE = (4.8, 3.8)  # In inches, without the legend.


@dataclasses.dataclass(frozen=True)
class Series:
    """One setting's runs, ready to draw.

    Attributes:
        label: What the legend calls it.
        accuracies: Row s, column t is the accuracy of seed s after experience t; NaN without test images.
        by_image: Whether that is the accuracy on all the images so far. Otherwise each experience weighs the same.
        stored: The mean, over the seeds, of the bytes that are kept for later learning.
        first_run: The results of one of the runs.
    """

    label: str
    accuracies: np.ndarray
    by_image: bool
    stored: float
    first_run: Results

    @property
    def mean(self) -> np.ndarray:
        """The mean over the seeds."""
        return self.accuracies.mean(axis=0)

    @property
    def spread(self) -> np.ndarray:
        """The sample standard deviation over the seeds, or zero for one seed."""
        return self.accuracies.std(axis=0, ddof=min(len(self.accuracies) - 1, 1))


def gather(comparison: Comparison) -> list[Series]:
    """Gathers the runs behind each row of the table.

    If any has a larger first experience, all are scored on the images so far, as papers on that protocol do.
    """
    rows = [row for row in comparison.rows if row.runs]
    by_image = any(row.runs[0]["config"]["first_classes"] for row in rows)
    return [
        Series(
            label=_label(row, rows),
            accuracies=np.array([_curve(results, by_image) for results in row.runs], float),
            by_image=by_image,
            stored=float(np.mean([results["memory_bytes"] for results in row.runs])),
            first_run=row.runs[0],
        )
        for row in rows
    ]


def _label(row: Row, rows: Sequence[Row]) -> str:
    """Names a row by its title if it was given a name of its own, and otherwise also by its settings."""
    has_own_name = bool(row.name) and sum(other.title == row.title for other in rows) == 1
    return textwrap.fill(printable(row.title if has_own_name else f"{row.title} {row.settings}"), _LABEL_WIDTH)


def _curve(results: Results, by_image: bool) -> list[float]:
    """Returns a run's accuracy after each experience."""
    matrix = [np.array(row, float) for row in results["accuracy_matrix"]]
    weights = np.array([it["test_images"] if by_image else 1 for it in results["experiences"]])
    means = [np.ma.average(np.ma.masked_invalid(row), weights=weights[: len(row)]) for row in matrix]
    return [float(np.ma.filled(mean, np.nan)) for mean in means]


def _styles() -> "itertools.cycle[dict[str, Any]]":
    pairs = zip(_COLOURS * len(_MARKERS), _MARKERS * len(_COLOURS), strict=True)
    return itertools.cycle({"color": colour, "marker": marker} for colour, marker in pairs)


def _new_axes(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_PLOT_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 1.03))
    axes.grid(axis="y", alpha=0.25)
    return figure, axes


def _add_legend(figure: Figure, handles: Sequence[Artist], series: Sequence[Series]) -> None:
    """Enlarges the figure for a legend beside the plot, and below it any warning that the runs do not compare."""
    legend = figure.legend(handles, [it.label for it in series], loc="outside right upper")
    box = legend.get_window_extent()
    width = box.width / figure.dpi
    height = max(_PLOT_SIZE[1], box.height / figure.dpi + 0.3)
    if warnings := comparability_warnings([it.first_run for it in series]):
        note = figure.supxlabel(textwrap.fill(" ".join(warnings), _NOTE_WIDTH), fontsize=8)
        height += note.get_window_extent().height / figure.dpi + 0.1
    figure.set_size_inches(_PLOT_SIZE[0] + width, height)


def over_experiences(series: Sequence[Series]) -> Figure:
    """Plots each setting's accuracy after each experience, in a band of one standard deviation."""
    measure = "Accuracy on all images" if series[0].by_image else "Average accuracy of the experiences"
    figure, axes = _new_axes("Experiences learned", f"{measure} so far")
    handles = []
    for it, style in zip(series, _styles(), strict=False):
        steps = np.arange(len(it.mean)) + 1
        axes.fill_between(steps, it.mean - it.spread, it.mean + it.spread, color=style["color"], alpha=0.18, lw=0)
        handles += axes.plot(steps, it.mean, ms=5, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _add_legend(figure, handles, series)
    return figure


def against_bytes(series: Sequence[Series]) -> Figure:
    """Plots each setting's last accuracy against the bytes that it stores, on a log scale that has room for none."""
    measure = "Final accuracy on all images" if series[0].by_image else "Final average accuracy"
    figure, axes = _new_axes("Stored for later learning", measure)
    handles = []
    for it, style in zip(series, _styles(), strict=False):
        axes.errorbar(it.stored, it.mean[-1], it.spread[-1], fmt="none", color=style["color"])
        handles += axes.plot(it.stored, it.mean[-1], ls="none", ms=7, **style)
    sizes = [it.stored for it in series if it.stored] or [1.0]
    decades = [10.0**power for power in range(math.floor(math.log10(min(sizes))), int(math.log10(max(sizes))) + 2)]
    axes.set_xscale("symlog", linthresh=decades[0])
    shows_none = not all(it.stored for it in series)
    axes.set_xticks([0] * shows_none + decades)
    axes.set_xlim((-0.2 if shows_none else 0.9) * decades[0], 1.2 * decades[-1])
    axes.xaxis.set(major_formatter=EngFormatter("B"), minor_formatter=NullFormatter())
    _add_legend(figure, handles, series)
    return figure


def write_curves(comparison: Comparison, folder: Path) -> None:
    """Writes both figures as PDF files, and a page that has them with the table."""
    series = gather(comparison)
    images = {}
    files = {}
    with drawing.style(), mpl.rc_context({"pdf.fonttype": 42}):  # Journals refuse the default, Type 3 fonts.
        for name, draw in (("accuracy_over_experiences", over_experiences), ("accuracy_against_bytes", against_bytes)):
            figure = draw(series)
            images[name] = data_uri(figure)
            stream = io.BytesIO()
            figure.savefig(stream, format="pdf", metadata={"CreationDate": None})
            files[f"{name}.pdf"] = stream.getvalue()
    cells = tables.cells(comparison, str, "±")
    files[PAGE] = page.template(PAGE).render(comparison=comparison, cells=cells, images=images).encode()
    if taken := [name for name in files if (folder / name).is_dir()]:
        raise InputError(f"{folder / taken[0]} is a folder. Move it away, or write to another place.")
    try:
        for name, content in files.items():
            with storage.staged(folder / name) as staging:
                staging.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose a folder that can be written.") from error
