"""A photo's regions: the clusters of its sketch, each with its attention, its place and its colours.

A summary is a sketch with more columns, which hold those three. No picture can be drawn from it.

The attention is the last block's, from CLS. An encoder without CLS gives that from all patches, and a plug-in's weighs
the patches alike.
"""

import functools
import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from mucil_jax.concepts.wording import COLOURS
from mucil_jax.encoders.details import Detailed, Details, plain
from mucil_jax.encoders.kinds import Kind
from mucil_jax.methods.grounded.sketches import SketchArray, cluster, sketch_by
from mucil_jax.runtime import blas

Summaries = Float[np.ndarray, "image row width+17"]

_COLUMNS = 1 + 4 + len(COLOURS)
_WIDENED_AT_ONCE = 16  # Photos, which fit into the processor's cache.
_BOX_REACH = 0.3  # From a region's densest part. The rest of a scattered region stays outside its box.
_BOX_SPREADS = 3**0.5  # An even patch of attention reaches this many standard deviations from its middle.


def spreads(tokens: Detailed) -> Float[np.ndarray, "image region patch"]:
    """Returns how each region's attention is spread over the patches. A region's row sums to 1, unless it is empty."""
    averaging, _ = cluster(plain(tokens)[:, 1:].astype(np.float32))
    return _spreads(averaging, Details.of(tokens).attention)


def _spreads(averaging: np.ndarray, attention: np.ndarray) -> np.ndarray:
    weights = averaging * attention[:, None]
    return weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-30)


@functools.cache
def _grid(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the patches' middles, and two matrices over pairs of patches: a blur, and whether they are in reach."""
    rows, columns = np.divmod(np.arange(side * side), side)
    places = ((np.column_stack([columns, rows]) + 0.5) / side).astype(np.float32)
    distances = np.abs(places[:, None] - places).max(axis=2) / _BOX_REACH
    return places, np.exp(-4 * distances**2), (distances < 1).astype(np.float32)


def boxes_of(spread: Float[np.ndarray, "image region patch"]) -> Float[np.ndarray, "image region 4"]:
    """Returns a box around the densest part of each spread, as shares of the sides of what the encoder sees."""
    side = math.isqrt(spread.shape[-1])
    places, blur, window = _grid(side)
    densities = np.where(spread > 0, spread @ blur, 0)
    densest = (densities.argmax(axis=2, keepdims=True) == np.arange(side * side)).astype(np.float32)
    spread = spread * (densest @ window)
    spread = spread / np.maximum(spread.sum(axis=2, keepdims=True), 1e-30)
    middles = spread @ places
    variances = np.maximum(spread @ places**2 - middles**2, 0) + 1 / (12 * side**2)  # A patch has a width too.
    reach = _BOX_SPREADS * variances**0.5
    return np.clip(np.concatenate([middles - reach, middles + reach], axis=2), 0, 1)


@blas.one_thread()
def summarise(tokens: Detailed) -> Summaries:
    """Returns each photo's summary, in half precision."""
    details = Details.of(tokens)
    own = plain(tokens).astype(np.float32)
    averaging, sizes = cluster(own[:, 1:])
    attention = sizes[..., None] * (averaging @ details.attention[..., None])
    boxes = boxes_of(_spreads(averaging, details.attention))
    columns = np.concatenate([attention, boxes, averaging @ details.colours], axis=2)
    columns = np.pad(columns, [(0, 0), (2, 0), (0, 0)]).astype(np.float16)
    return np.concatenate([sketch_by(own, averaging, sizes), columns], axis=2)


REGIONS = Kind("boxed-regions", summarise, is_detailed=True)


def sketch_in(summaries: Summaries) -> SketchArray:
    return summaries[..., :-_COLUMNS]


def tokens_in(summaries: Summaries) -> Float[np.ndarray, "image region width"]:
    """Returns the regions' tokens as they are stored, without the time that it takes to widen them."""
    return sketch_in(summaries)[:, 2:, :-1]


def widened(tokens: Float[np.ndarray, "image region width"], dtype: type = np.float32) -> np.ndarray:
    """Copies finite tokens into a wider type. Many in half precision go bit by bit, in a third of NumPy's time."""
    is_many = isinstance(tokens, np.ndarray) and len(tokens) >= _WIDENED_AT_ONCE  # An export passes no array.
    if not (is_many and tokens.dtype == np.float16 and dtype == np.float32):
        return tokens.astype(dtype)
    wide = np.empty(tokens.shape, np.float32)
    for start in range(0, len(tokens), _WIDENED_AT_ONCE):
        part = wide[start : start + _WIDENED_AT_ONCE]
        bits = part.view(np.int32)
        bits[:] = tokens[start : start + _WIDENED_AT_ONCE].view(np.int16)
        bits <<= 13  # The 10 bits of the fraction become the first of 23.
        bits &= ~0x70000000  # Of the copies of the sign, only the first stays.
        part *= 2.0**112  # The exponent's offset was 15, and is now 127.
    return wide


def colours_in(summaries: Summaries) -> Float[np.ndarray, "image region colour"]:
    return summaries[:, 2:, -len(COLOURS) :].astype(np.float32)


class Scene(NamedTuple):
    """Some photos' summaries, taken apart. A small or plain photo has empty regions, with no area and no attention.

    Attributes:
        whole: The token for the whole photo.
        tokens: Each region's mean token.
        areas: How much of the photo it covers.
        attention: Its share of the encoder's attention.
        boxes: Its left, top, right and bottom, as shares of the sides of what the encoder sees.
        colours: The share of its pixels that have each of `COLOURS`.
    """

    whole: Float[np.ndarray, "image width"]
    tokens: Float[np.ndarray, "image region width"]
    areas: Float[np.ndarray, "image region"]
    attention: Float[np.ndarray, "image region"]
    boxes: Float[np.ndarray, "image region 4"]
    colours: Float[np.ndarray, "image region colour"]

    @classmethod
    def of(cls, summaries: Summaries, dtype: type = np.float32) -> Self:
        scene = cls.with_stored_tokens(summaries, dtype)
        return scene._replace(tokens=widened(scene.tokens, dtype))

    @classmethod
    def with_stored_tokens(cls, summaries: Summaries, dtype: type = np.float32) -> Self:
        """Leaves the regions' tokens, which are most of a summary, where they are and in half precision."""
        sketches = sketch_in(summaries)
        columns: np.ndarray = summaries[:, 2:, -_COLUMNS:].astype(dtype)
        return cls(
            whole=sketches[:, 0, :-1].astype(dtype),
            tokens=tokens_in(summaries),
            areas=sketches[:, 2:, -1].astype(dtype),
            attention=columns[..., 0],
            boxes=columns[..., 1:5],
            colours=columns[..., 5:],
        )

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in self))
