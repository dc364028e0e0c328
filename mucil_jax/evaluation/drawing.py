"""The style and the heat-map panels that reports and explanations share."""

import base64
import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from mucil_jax.runtime.wording import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#8a8f98"
DARK = 0.22  # How much of a photo shows where a concept is not.
_BRIGHT = 1.3  # A map that peaks lower than this is drawn dimmer.
_STYLE: Any = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "mucil",
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Applies the project's figure style. Figures must be both drawn and saved inside it."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def short(name: str, width: int) -> str:
    """Makes a name printable, and cuts it to `width` characters."""
    name = printable(name)
    return name if len(name) <= width else name[: width - 1] + "…"


def decoded(jpeg: str) -> np.ndarray:
    """Returns the pixels of a base64 JPEG."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg))))


def heat_map_row(row: Sequence[Axes], example: Mapping[str, Any]) -> None:
    """Draws an image on the first axes, and a concept's heat map over it on each of the others.

    `example` is one of those that `examples.heat_maps` returns.
    """
    picture = decoded(example["jpeg"])
    for axes in row:
        axes.set_axis_off()
    row[0].imshow(picture)
    row[0].set_title(textwrap.fill(short(example["label"], 44), 22), size=9, weight="bold")
    for axes, concept in zip(row[1:], example["concepts"], strict=False):
        heat_map(axes, picture, concept)


def heat_map(axes: Axes, picture: np.ndarray, concept: Mapping[str, Any]) -> None:
    """Draws one concept over a picture, given its `name`, `score` and `heat`, and perhaps whether it is `seen`."""
    heat = np.array(concept["heat"], np.float32).reshape(math.isqrt(len(concept["heat"])), -1)
    axes.imshow(with_heat(picture, heat, concept.get("seen")), extent=(0, 1, 1, 0))
    if concept.get("seen"):
        row, column = np.unravel_index(heat.argmax(), heat.shape)
        ring: dict[str, Any] = {"marker": "o", "ms": 11, "mfc": "none", "mec": "#ffe14d", "mew": 1.4}
        axes.plot((column + 0.5) / len(heat), (row + 0.5) / len(heat), scalex=False, scaley=False, **ring)
    elif "seen" in concept:
        axes.text(0.5, 0.5, "not seen", color="white", ha="center", va="center")
    axes.set_title(textwrap.fill(f"{short(concept['name'], 40)} ({concept['score']:.2f})", 28), size=8)


def with_heat(picture: np.ndarray, heat: np.ndarray, seen: bool | None) -> np.ndarray:
    """Returns a picture's pixels under a grid of heat.

    If it is known whether the concept is `seen`, the heat has a fixed scale. The picture is then lit where the concept
    is, and stays dark if it is not seen. A high map lights only its upper part, since all of it may pass the threshold.
    Any other map is scaled to its own peak.
    """
    smooth = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(picture.shape[1::-1], Image.Resampling.BICUBIC))
    if seen is None:
        colours = mpl.colormaps["inferno"]((smooth - heat.min()) / (np.ptp(heat) or 1), bytes=True)[..., :3]
        return (0.4 * picture.mean(axis=-1, keepdims=True) + 0.6 * colours).astype(np.uint8)
    light = np.clip((smooth / max(heat.max(), _BRIGHT) - 0.6) / 0.3, 0, 1) * seen
    return (picture * (DARK + (1 - DARK) * light[..., None])).astype(np.uint8)
