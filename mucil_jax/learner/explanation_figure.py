"""Draws the picture of an explanation. Call `draw` inside `drawing.style()`."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from mucil_jax.evaluation.drawing import BLUE, ORANGE, heat_map_row, short


def draw(
    example: Mapping[str, Any],
    classes: Sequence[str],
    bars: Sequence[tuple[Sequence[str], float]],
    nearest: Sequence[tuple[str, str]],
) -> Figure:
    """Draws heat maps above, and the concepts' contributions and the nearest training photos below.

    Args:
        example: The photo and its heat maps, as `heat_map_row` takes them.
        classes: The predicted class, and then the runner-up if there is one.
        bars: Groups of concepts, each with how much it favours the predicted class, in logits.
        nearest: The title and base64 JPEG of each of the nearest training photos.
    """
    columns = 1 + len(example["concepts"])
    figure = Figure(figsize=(max(1.85 * columns, 9.25), 4.9), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1, 1.15)).flat
    heat_map_row(top.subplots(1, columns, squeeze=False)[0], example)
    left, right = bottom.subfigures(1, 2, width_ratios=(3, 2 if nearest else 0.01))
    axes = left.subplots()
    values = [value for _, value in bars]
    axes.barh(range(len(bars)), values, color=[BLUE if value > 0 else ORANGE for value in values])
    axes.set_yticks(range(len(bars)), [_bar_label(concepts) for concepts, _ in bars], size=8)
    axes.invert_yaxis()
    axes.axvline(0, color="black", lw=0.8)
    axes.set_xlabel(" over ".join(short(name, 24) for name in classes) + ", in logits", size=8)
    if nearest:
        right.suptitle("Nearest training photos", size=9, y=0.9)
        for axes, (title, jpeg) in zip(right.subplots(1, len(nearest), squeeze=False)[0], nearest, strict=True):
            axes.imshow(Image.open(io.BytesIO(base64.b64decode(jpeg))))
            axes.set_title(textwrap.fill(short(title, 40), 18), size=8)
            axes.set_axis_off()
    return figure


def _bar_label(concepts: Sequence[str]) -> str:
    """Names the first two concepts of a group, and counts the rest."""
    more = f" and {len(concepts) - 2} more" if len(concepts) > 2 else ""
    return ", ".join(short(concept, 24) for concept in concepts[:2]) + more
