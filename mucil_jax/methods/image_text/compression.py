"""How one image with its text is stored as an exemplar: whole, masked, as a JPEG, or sharp only inside a box."""

import io

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.samples import to_patches, to_pixels
from mucil_jax.methods.image_text.single_stream import Samples


def whole(sample: Samples) -> dict[str, np.ndarray]:
    return {
        "patches": sample.patches[sample.places >= 0],
        "words": sample.words[sample.word_places >= 0],
        "grid": sample.grid.astype(np.int16),
    }


def masked(sample: Samples, patches: Bool[np.ndarray, " patch"], words: Bool[np.ndarray, " word"]) -> Exemplar:
    """What is kept pays for its positions too."""
    return {
        "patches": sample.patches[patches],
        "places": sample.places[patches].astype(np.int16),
        "words": sample.words[words],
        "word_places": sample.word_places[words].astype(np.int16),
        "grid": sample.grid.astype(np.int16),
    }


def as_jpeg(sample: Samples, side: int, quality: int) -> Exemplar:
    exemplar, stream = whole(sample), io.BytesIO()
    Image.fromarray(to_pixels(exemplar.pop("patches"), sample.grid, side)).save(stream, "JPEG", quality=quality)
    return exemplar | {"jpeg": np.frombuffer(stream.getvalue(), np.uint8)}


def from_jpeg(exemplar: Exemplar, side: int) -> np.ndarray:
    pixels = np.asarray(Image.open(io.BytesIO(exemplar["jpeg"].tobytes())))
    return to_patches(pixels, side)


def _inside(box: np.ndarray, grid: np.ndarray) -> Bool[np.ndarray, " patch"]:
    cells = np.indices(tuple(grid)).reshape(2, -1).T
    return np.asarray(((cells >= box[:2]) & (cells <= box[2:])).all(axis=1))


def _resized(patches: np.ndarray, grid: np.ndarray, side: int, new_side: int) -> np.ndarray:
    image = Image.fromarray(to_pixels(patches, grid, side))
    size, is_smaller = (int(grid[1]) * new_side, int(grid[0]) * new_side), new_side < side
    return to_patches(
        np.asarray(image.resize(size, Image.Resampling.BOX if is_smaller else Image.Resampling.NEAREST)), new_side
    )


def as_box(sample: Samples, heat: Float[np.ndarray, " patch"], side: int, threshold: float) -> Exemplar:
    """Sharp in the box around the patches with at least that share of the peak; at half the resolution outside it."""
    exemplar = whole(sample)
    patches = exemplar.pop("patches")
    heat = heat[: len(patches)]
    cells = np.argwhere((heat >= threshold * heat.max()).reshape(sample.grid))
    box = np.concatenate([cells.min(axis=0), cells.max(axis=0)]).astype(np.int16)
    inside, coarse = _inside(box, sample.grid), _resized(patches, sample.grid, side, -(-side // 2))
    return exemplar | {"box": box, "sharp": patches[inside], "coarse": coarse[~inside]}


def from_box(exemplar: Exemplar, side: int) -> np.ndarray:
    grid, inside = exemplar["grid"], _inside(exemplar["box"], exemplar["grid"])
    coarse = np.zeros((len(inside), exemplar["coarse"].shape[1]), np.uint8)
    coarse[~inside] = exemplar["coarse"]
    patches = _resized(coarse, grid, -(-side // 2), side).copy()
    patches[inside] = exemplar["sharp"]
    return patches
