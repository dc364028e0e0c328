"""Naming the colours in each patch of a photo, from its pixels. It is exported, so it keeps to `runtime/tracing.py`.

The rules follow how English uses its eleven basic colour words. Their borders are soft, so a pixel may be half orange
and half brown. A grey photo has only black, white and grey.

The borders are set from the words' ordinary use, and are tested on 20 shades of the xkcd colour survey. Only the limit
between a tint and a colour was chosen on birds.
"""

import numpy as np
from jaxtyping import Float, Shaped

from mucil_jax.concepts.wording import COLOURS

_SAMPLES = 4  # Along each side of a patch.
# In degrees of hue: where purple turns into red, and that into orange, yellow, green, blue and purple again.
_HUE_BORDERS = ((-45, -20), (8, 20), (36, 46), (60, 76), (165, 190), (250, 275))


def colour_shares(
    pixels: Shaped[np.ndarray, "image height width 3"], side: int
) -> Float[np.ndarray, "image patch colour"]:
    """Returns the share of each of `COLOURS` in each patch of a `side` x `side` grid. Pixels run from 0 to 255."""
    count = side * _SAMPLES
    # The patches' first samples come first, then their second ones, and so on. Those are the quickest to average.
    cells = np.arange(count).reshape(side, _SAMPLES).T.ravel()
    for axis in (1, 2):
        pixels = np.take(pixels, ((cells + 0.5) * pixels.shape[axis] / count).astype(int), axis=axis)
    samples = pixels.astype(np.float32).reshape(-1, _SAMPLES, side, _SAMPLES, side * 3).swapaxes(2, 3)
    channels = samples.reshape(-1, _SAMPLES**2, side * side, 3)
    named = _named(*(channels[..., channel] / 255 for channel in range(3)))
    return np.stack([named[colour].mean(axis=1) for colour in COLOURS], axis=2)


def _named(r: np.ndarray, g: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
    """Returns how well each word fits each pixel, whose channels run from 0 to 1. A pixel's fits sum to 1."""
    value = np.maximum(np.maximum(r, g), b)
    chroma = value - np.minimum(np.minimum(r, g), b)
    saturation = chroma / np.maximum(value, 1e-3)
    lightness = 0.3 * r + 0.59 * g + 0.11 * b
    sixths = np.where(value == r, g - b, np.where(value == g, b - r + 2 * chroma, r - g + 4 * chroma))
    hue = 60 * sixths / np.maximum(chroma, 1e-3)  # From -60 to 300.

    # Light is seldom quite white, so a faint tint is no colour.
    coloured = _ramp(chroma / (0.09 + 0.2 * value), 0.6, 1.4)
    neutral = 1 - coloured
    black = neutral * _ramp(lightness, 0.3, 0.14)
    white = neutral * _ramp(lightness, 0.55, 0.75)

    past = [coloured * _ramp(hue, *border) for border in _HUE_BORDERS]
    reddish, orangish, yellowish, greenish, blue = (past[at] - past[at + 1] for at in range(5))
    magenta = coloured - past[0]

    # Pale red is pink. Dull red and orange are brown, and dull yellow is brown or olive.
    pale_red = reddish * _ramp(lightness, 0.45, 0.65)
    pale_magenta = magenta * _ramp(lightness, 0.4, 0.6)
    dull_red = (reddish - pale_red) * _ramp(saturation, 0.55, 0.35) * _ramp(hue, -10, 5)
    dull_orange = orangish * _ramp(chroma, 0.6, 0.35)
    dull_yellow = yellowish * np.maximum(_ramp(chroma, 0.42, 0.2), _ramp(value, 0.6, 0.45))
    olive = dull_yellow * _ramp(hue, 45, 58)
    return {
        "black": black,
        "white": white,
        "grey": neutral - black - white,
        "brown": dull_red + dull_orange + (dull_yellow - olive),
        "red": reddish - pale_red - dull_red,
        "orange": orangish - dull_orange,
        "yellow": yellowish - dull_yellow,
        "green": greenish + olive,
        "blue": blue,
        "purple": past[-1] + (magenta - pale_magenta),
        "pink": pale_red + pale_magenta,
    }


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Rises or falls in a straight line, from 0 at `zero` to 1 at `one`."""
    return np.clip((values - zero) / (one - zero), 0, 1)
