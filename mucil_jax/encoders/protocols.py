"""The interfaces of frozen image and text encoders."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from mucil_jax.files.images import EncodedImage, ImageSource
from mucil_jax.files.pixels import full_size
from mucil_jax.runtime.deferred import Array, jnp

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.
Network = Callable[[Any, Any], Any]  # An image encoder's `apply`.


class ImageEncoder(Protocol):
    """Turns an image into tokens: one for the whole image (CLS), then one for each patch of a square grid, row by row.

    Any object with these members is an image encoder; pass a function that builds it to `register_image_encoder`.

    Example:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> from PIL import Image
        >>> class MeanColour:
        ...     revision = ""
        ...     fingerprint = "c0102"
        ...     token_shape = (5, 3)
        ...     params = {}
        ...
        ...     def preprocess(self, image):
        ...         return np.asarray(image.resize((2, 2)))
        ...
        ...     def apply(self, params, pixels):
        ...         patches = pixels.reshape(-1, 4, 3) / 255
        ...         return jnp.concatenate([patches.mean(axis=1, keepdims=True), patches], axis=1)
        >>> encoder = MeanColour()
        >>> pixels = encoder.preprocess(Image.new("RGB", (64, 48), "red"))
        >>> encoder.apply(encoder.params, pixels[None]).shape
        (1, 5, 3)
    """

    @property
    def revision(self) -> str:
        """The version to ask for to get these weights again, or ""."""

    @property
    def fingerprint(self) -> str:
        """A hexadecimal digest of all that decides the tokens: weights and preprocessing. It keys the cache."""

    @property
    def token_shape(self) -> tuple[int, int]:
        """The number of tokens for one image, and the width of each."""

    @property
    def params(self) -> Any:
        """The pytree of arrays that `apply` takes."""

    def preprocess(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        """Brings an RGB image to the one size that `apply` takes. It is called from several threads."""

    def apply(self, params: Any, pixels: UInt8[Array, "batch height width 3"]) -> Float[Array, "batch token width"]:
        """Encodes a batch of preprocessed images. It must be pure: it is compiled, and run from several threads."""


@runtime_checkable
class Cropping(Protocol):
    """An image encoder that may not see all of an image. Heat maps need to know what it does see."""

    def view(self, width: int, height: int) -> Box:
        """Returns the part of a `width` x `height` image that the encoder sees."""


@runtime_checkable
class Attending(Protocol):
    """An image encoder that can tell how much it attends to each patch. Any other is taken to weigh all alike."""

    @property
    def attend(self) -> Network:
        """Like `apply`, but each token has one more number at its end: the attention that it gets, 1 on average."""


@runtime_checkable
class Drafting(Protocol):
    """An image encoder that may have large JPEGs decoded at a smaller scale."""

    @property
    def draft_side(self) -> int:
        """The least side that a JPEG must keep; 0 to decode it whole."""


def pixels_for(encoder: ImageEncoder, image: ImageSource) -> UInt8[np.ndarray, "height width 3"]:
    """Reads an image as an encoder's input. Lessons and answers both do so here, and so see the same pixels."""
    if isinstance(encoder, Drafting) and isinstance(image, EncodedImage):
        return encoder.preprocess(image.load(shortest_side=encoder.draft_side))
    return encoder.preprocess(image.load())


def attending(encoder: ImageEncoder) -> Network:
    """Returns the encoder's `attend`, or else a function that adds the same attention to all its tokens."""
    if isinstance(encoder, Attending):
        return encoder.attend
    return lambda params, pixels: jnp.pad(encoder.apply(params, pixels), [(0, 0), (0, 0), (0, 1)], constant_values=1)


def view(encoder: ImageEncoder, image: Image.Image) -> Box:
    """Returns the part of an image that an encoder sees: all of it, unless the encoder crops."""
    return view_of_size(encoder, image.size)


def view_in_file(encoder: ImageEncoder, image: Image.Image) -> Box:
    """Like `view`, but in the pixels of the photo's file, though a huge photo is scaled down as it is read."""
    return view_of_size(encoder, full_size(image))


def view_of_size(encoder: ImageEncoder, size: tuple[int, int]) -> Box:
    """Like `view`, for an image of this width and height."""
    return encoder.view(*size) if isinstance(encoder, Cropping) else (0, 0, *size)


class TextEncoder(Protocol):
    """Turns a phrase into one vector.

    Any object with these members is a text encoder; pass a function that builds it to `register_text_encoder`.

    Example:
        >>> import numpy as np
        >>> class VowelCounts:
        ...     revision = ""
        ...     fingerprint = "ae10"
        ...
        ...     def encode(self, phrases):
        ...         return np.float32([[phrase.count(vowel) for vowel in "aeiou"] for phrase in phrases])
        >>> VowelCounts().encode(["red beak"]).tolist()
        [[1.0, 2.0, 0.0, 0.0, 0.0]]
    """

    @property
    def revision(self) -> str:
        """The version to ask for to get these weights again, or ""."""

    @property
    def fingerprint(self) -> str:
        """A hexadecimal digest of all that decides the vectors: weights, tokenizer and pooling."""

    def encode(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        """Returns one vector for each phrase."""
