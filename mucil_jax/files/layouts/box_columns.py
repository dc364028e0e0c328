"""Reading the boxes in a table that has a row for each, with the columns xmin, ymin, xmax and ymax."""

import collections
from collections.abc import Sequence
from pathlib import Path

from mucil_jax.files import boxes, headings
from mucil_jax.files.layouts.claims import Labelled
from mucil_jax.files.photo_tables import PhotoTable

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_SIZE = ("width", "height")


def columns(table: PhotoTable) -> list[int]:
    """Lists the columns of the four edges, and then those of the photo's size if it has them; or else none."""
    keys = [headings.normalised(cell).replace(" ", "") for cell in table.header.cells]
    wanted = next((it for it in (_EDGES + _SIZE, _EDGES) if set(it) <= set(keys)), ())
    return list(map(keys.index, wanted))


def with_boxes(rows: Sequence[Labelled], table: PhotoTable) -> list[Labelled]:
    """Gives each of a table's rows all the boxes of its photo. They are in pixels, unless no number is over 1."""
    used = columns(table)
    edges = [boxes.numbers(map(row.at, used[:4])) for row in table.body]
    sizes = [boxes.numbers(map(row.at, used[4:])) for row in table.body]
    are_fractions = all(max(own) <= 1 for own in edges if own)
    # A width and a height that do not hold their box are the box's own.
    are_photos_sizes = all(
        own[2] <= it[0] and own[3] <= it[1] for own, it in zip(edges, sizes, strict=True) if own and it
    )
    found: dict[Path, list[boxes.Box]] = collections.defaultdict(list)
    for row, own, size in zip(rows, edges, sizes, strict=True):
        in_pixels = (size[0], size[1]) if size and are_photos_sizes else None
        for label in row.labels:
            found[row.path] += boxes.drawn(label, own, boxes.FRACTIONS if are_fractions else in_pixels)
    return [row._replace(boxes=found[row.path]) for row in rows]
