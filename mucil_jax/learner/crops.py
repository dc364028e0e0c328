"""A motif's examples in the learned photos. A model keeps only their places, so the pixels come from the files."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mucil_jax.encoders.protocols import Box, view_in_file, view_of_size
from mucil_jax.errors import MucilError
from mucil_jax.files.images import EncodedImage
from mucil_jax.files.pixels import full_size
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Crop
from mucil_jax.learner.reading import one_read_by
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.votes.motifs import Example

_CONTEXT = 1.25  # A cutting is this much wider than its box.
_LEAST_SIDE = 0.25  # Of the photo's shorter side.


def in_pixels(box: Sequence[float], view: Box) -> list[float]:
    """Converts a box from shares of what the encoder sees, which is `view`, to pixels of the photo."""
    corner = np.array(view[:2])
    return (np.tile(corner, 2) + np.array(box) * np.tile(view[2:] - corner, 2)).round(1).tolist()


def around(photo: Image.Image, box: Sequence[float]) -> tuple[Image.Image, list[float]]:
    """Cuts out a box with some context, as square as the photo allows. Also returns the box as shares of that."""
    corners = np.reshape(box, (2, 2))
    side = max(_CONTEXT * np.ptp(corners, axis=0).max(), _LEAST_SIDE * min(photo.size))
    size = np.ceil(np.minimum(side, photo.size))
    start = np.clip(corners.mean(axis=0) - size / 2, 0, photo.size - size).round()
    return photo.crop((*start, *(start + size))), ((corners - start) / size).clip(0, 1).ravel().tolist()


def _scale(photo: Image.Image) -> np.ndarray:
    """Returns what takes a box from the pixels of a photo's file to those of the photo as it was loaded."""
    return np.tile(np.divide(photo.size, full_size(photo)), 2)


class Crops:
    """Finds examples among one revision's records."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer

    def of(self, examples: Sequence[Example]) -> list[Crop]:
        """Returns the path and the box of each example whose photo has a record."""
        encoder = self._answerer.store.encoder
        by_key = self._answerer.revision.saved.index.with_keys([it.key for it in examples])
        return [
            Crop(
                path=record.path or None,
                box=in_pixels(it.box, view_of_size(encoder, record.size)),
                digest=record.digest,
            )
            for it in examples
            if (record := by_key.get(it.key)) and record.size
        ]

    def photo(self, crop: Crop, shortest_side: int = 0) -> tuple[Image.Image, list[float]] | None:
        """Loads a crop's photo, with the box in its pixels as loaded. Returns None if the file is gone or changed.

        A large JPEG is read at a smaller scale, if that leaves it a given `shortest_side`.
        """
        if crop.path and Path(crop.path).is_file():
            with contextlib.suppress(MucilError):
                image = one_read_by(self._answerer.config, crop.path).image
                if image.digest() == crop.digest:
                    photo = image.load(shortest_side) if isinstance(image, EncodedImage) else image.load()
                    return photo, (np.array(crop.box) * _scale(photo)).tolist()
        return None

    def mask(self, crop: Crop, photo: Image.Image) -> Image.Image:
        """Encodes a crop's file again, and returns a mask of its region, at the size of `photo` as that was loaded."""
        answerer = self._answerer
        assert crop.path is not None
        assert isinstance(answerer.method, Voting)
        tokens = answerer.tokens([one_read_by(answerer.config, crop.path)])
        ballot = answerer.method.ballot(answerer.model.state.model, tokens)
        view = view_in_file(answerer.store.encoder, photo)
        region = (
            np.abs([np.subtract(in_pixels(it, view), crop.box) for it in ballot.scene.boxes[0]]).sum(axis=1).argmin()
        )
        side = math.isqrt(ballot.spreads.shape[2])
        patches = Image.fromarray(ballot.spreads[0, region].reshape(side, side) > 0).convert("L")
        left, top, right, bottom = (np.array(view) * _scale(photo)).round().astype(int)
        mask = Image.new("L", photo.size)
        mask.paste(patches.resize((max(right - left, 1), max(bottom - top, 1)), Image.Resampling.NEAREST), (left, top))
        return mask
