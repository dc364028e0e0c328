"""Pixels as a method's input, for a method that trains its image encoder."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mucil_jax.encoders.features import Features, RowNumbers
from mucil_jax.encoders.pair import FrozenEncoders
from mucil_jax.encoders.protocols import ImageEncoder, pixels_for
from mucil_jax.files.images import ImageSource

PixelRows = UInt8[np.ndarray, "image height width 3"]


def _shape(encoder: ImageEncoder) -> tuple[int, ...]:
    return encoder.preprocess(Image.new("RGB", (64, 64))).shape


def _decoded(encoder: ImageEncoder, images: Sequence[ImageSource]) -> PixelRows:
    """Reads images at the encoder's size. There may be none, as when a host has no row of a short batch."""
    with ThreadPoolExecutor() as decoders:
        pixels = list(decoders.map(lambda image: pixels_for(encoder, image), images))
    return np.stack(pixels) if pixels else np.zeros((0, *_shape(encoder)), np.uint8)


class Pixels(Features):
    """Images that are decoded when their rows are taken. `pooled` still gives the pretrained encoder's features."""

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape(self.store.encoder)

    def take(self, rows: RowNumbers) -> PixelRows:
        return _decoded(self.store.encoder, [self.images[row] for row in rows])


class PixelEncoders(FrozenEncoders):
    """Gives a method pixels, at the image encoder's size.

    The encoder here stays as it was pretrained; the method trains a copy. Its pooled features choose the exemplars,
    feed the reference classifiers and tell unfamiliar images, just as they do for every other method.
    """

    tunes_backbone: ClassVar[bool] = True

    def read(self, images: Sequence[ImageSource], texts: Mapping[str, str]) -> Pixels:
        return Pixels(self.store, self.kind, images, self.store.digests(images))

    def method_input(self, images: Sequence[ImageSource], features: np.ndarray) -> PixelRows:
        return _decoded(self.image, images)
