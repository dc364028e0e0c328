"""What the rest of the package asks of a frozen encoder."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.


class ImageEncoder(Protocol):
    """Turns an image into tokens: one for the whole image (CLS), then one a patch, row by row on a square grid."""

    @property
    def revision(self) -> str:
        """The version to ask for to get these weights again, or ""."""

    @property
    def fingerprint(self) -> str:
        """A hexadecimal digest of all that decides the tokens: weights and preprocessing. It keys the cache."""

    @property
    def token_shape(self) -> tuple[int, int]:
        """(tokens, width)."""

    @property
    def params(self) -> Any:
        """The pytree of arrays that `apply` takes."""

    def preprocess(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        """Brings an RGB image to the one size that `apply` takes. It is called from several threads."""

    def apply(self, params: Any, pixels: UInt8[Array, "batch height width 3"]) -> Float[Array, "batch token width"]:
        """A pure function, which is compiled, and then run from several threads."""


@runtime_checkable
class Cropping(Protocol):
    """An image encoder that may not see all of an image. Heat maps need to know what it does see."""

    def view(self, width: int, height: int) -> Box: ...


def view(encoder: ImageEncoder, image: Image.Image) -> Box:
    return encoder.view(*image.size) if isinstance(encoder, Cropping) else (0, 0, *image.size)


class TextEncoder(Protocol):
    """Turns a phrase into one vector."""

    @property
    def revision(self) -> str:
        """The version to ask for to get these weights again, or ""."""

    @property
    def fingerprint(self) -> str:
        """A hexadecimal digest of all that decides the vectors: weights, tokenizer and pooling."""

    def encode(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]: ...
