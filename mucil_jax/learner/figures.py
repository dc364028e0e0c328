"""Draws the pictures of `explain` and `find`. Call these functions inside `drawing.style()`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mucil_jax.evaluation.drawing import BLUE, ORANGE, decoded, heat_map, heat_map_row, short
from mucil_jax.learner.outputs import Effect, Explanation

_PANEL_INCHES = 1.85
_LINE_INCHES = 0.16
_CHARACTERS_PER_INCH = 16
_NOT_SEEN_NAMED = 6
_OWN_SCALE = "Each map is scaled to its own peak. It shows which patches carry the score, not where the concept is."


class Panel(NamedTuple):
    """A photo as a base64 JPEG, its name, and a map as `heat_map` takes it."""

    jpeg: str
    name: str
    map: Mapping[str, Any]


def explanation(example: Mapping[str, Any], found: Explanation, nearest: Sequence[tuple[str, str]]) -> Figure:
    """Draws heat maps above, the concepts' contributions and the nearest training photos below, and then the caveats.

    Args:
        example: The photo and its heat maps, as `heat_map_row` takes them.
        found: The explanation.
        nearest: The title and base64 JPEG of each of the nearest training photos.
    """
    columns = max(1 + len(example["concepts"]), 5)
    width = _PANEL_INCHES * columns
    notes = [line for note in _notes(found) for line in textwrap.wrap(note, int(width * _CHARACTERS_PER_INCH))]
    heights = (2.3, 2.3, _LINE_INCHES * (len(notes) + 0.5))
    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    top, middle, bottom = figure.subfigures(3, 1, squeeze=False, height_ratios=heights).flat
    heat_map_row(top.subplots(1, columns, squeeze=False)[0], example)
    left, right = middle.subfigures(1, 2, width_ratios=(3, 2 if nearest else 0.01))
    _bars(left.subplots(), found)
    if nearest:
        right.suptitle("Nearest training photos", size=9, y=0.92)
        for axes, (title, jpeg) in zip(right.subplots(1, len(nearest), squeeze=False)[0], nearest, strict=True):
            axes.imshow(decoded(jpeg))
            axes.set_title(textwrap.fill(short(title, 40), 18), size=8)
            axes.set_axis_off()
    bottom.text(0.01, 0.95, "\n".join(notes), size=8, va="top")
    return figure


def _notes(found: Explanation) -> list[str]:
    if found.not_seen is None:
        return [*found.caveats, _OWN_SCALE]
    if not found.not_seen:
        return list(found.caveats)
    named = "; ".join(short(concept, 40) for concept in found.not_seen[:_NOT_SEEN_NAMED])
    more = f"; and {len(found.not_seen) - _NOT_SEEN_NAMED} more" if len(found.not_seen) > _NOT_SEEN_NAMED else ""
    return [f"Typical of {short(next(iter(found.before)), 40)}, but not seen here: {named}{more}.", *found.caveats]


def _bars(axes: Axes, found: Explanation) -> None:
    """Draws each effect's contribution. A bar is hollow where the concept is only typical."""
    shown = [*found.supporting, *found.opposing[::-1]]
    mark = " *" if found.seen is None else " (not seen)"
    colours = [BLUE if effect.contribution > 0 else ORANGE for effect in shown]
    fills = ["white" if effect.only_typical else colour for effect, colour in zip(shown, colours, strict=True)]
    axes.barh(range(len(shown)), [effect.contribution for effect in shown], color=fills, edgecolor=colours)
    axes.set_yticks(range(len(shown)), [_bar_label(it) + (mark if it.only_typical else "") for it in shown], size=8)
    axes.set_ylim(max(len(shown), 4) - 0.4, -0.6)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_xlabel(" over ".join(short(name, 24) for name in found.before) + ", in logits", size=8)


def _bar_label(effect: Effect) -> str:
    """Names the first two concepts of a group, and counts the rest."""
    more = f" and {len(effect.concepts) - 2} more" if len(effect.concepts) > 2 else ""
    return ", ".join(short(concept, 30) for concept in effect.concepts[:2]) + more


def findings(rows: Mapping[str, Sequence[Panel]], left_out: int) -> Figure:
    """Draws a row of photos for each phrase. `left_out` counts the phrases that there is no room for."""
    columns = max(3, *map(len, rows.values()))
    figure = Figure(figsize=(_PANEL_INCHES * columns, 2.35 * len(rows) + 0.3), layout="constrained")
    for part, (phrase, panels) in zip(figure.subfigures(len(rows), 1, squeeze=False).flat, rows.items(), strict=True):
        part.suptitle(short(phrase, 60), size=10, weight="bold", x=0.005, ha="left")
        row = part.subplots(1, columns)
        for axes in row:
            axes.set_axis_off()
        for axes, panel in zip(row, panels, strict=False):
            heat_map(axes, decoded(panel.jpeg), {**panel.map, "name": short(panel.name, 20)})
    more = f" {left_out} more concepts are not drawn." if left_out else ""
    figure.supxlabel(f"The photos where each is best seen.{more}", size=8)
    return figure
