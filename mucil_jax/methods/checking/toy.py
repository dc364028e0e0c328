"""A tiny data set of coloured squares, and encoders for it that need no download."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from PIL import Image

from mucil_jax.encoders.registry import register_image_encoder, register_text_encoder
from mucil_jax.files.images import ArrayImage

ENCODER = "coloured squares"

# Each class's concepts. The same classes list "blue" and "cool", so a class says nothing that tells those two apart.
LISTS: Mapping[str, Sequence[str]] = {
    "red and green": ("red", "green"),
    "red and blue": ("red", "blue", "cool"),
    "green and yellow": ("green", "yellow"),
    "blue and white": ("blue", "cool", "white"),
    "black": ("black",),
}
TWINS = ("blue", "cool")

_COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 40),
    "blue": (30, 40, 220),
    "yellow": (230, 220, 30),
    "white": (235, 235, 235),
    "black": (20, 20, 20),
}
_SIDE = 4  # Squares across an image, each of which is one patch.
_WIDTH = 24
_FREQUENCIES = np.random.RandomState(0).randn(3, _WIDTH).astype(np.float32) / 100


def _colours_in(phrase: str) -> np.ndarray:
    return np.array([_COLOURS[word] for word in phrase.split() if word in _COLOURS], np.float32).reshape(-1, 3)


@functools.cache
def draw(class_name: str, name: str, brightness: float = 1.0) -> ArrayImage:
    """Draws the colours of a class on shuffled squares, with noise. The image's `name` seeds both."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    squares = random.permutation(np.resize(_colours_in(class_name), (_SIDE**2, 3))).reshape(_SIDE, _SIDE, 3)
    pixels = np.clip(brightness * squares + random.normal(0, 15, squares.shape), 0, 255).astype(np.uint8)
    return ArrayImage(name, pixels.repeat(8, axis=0).repeat(8, axis=1))


class _Encoder:
    """Embeds squares and phrases in one space, where a colour's name is near the colour."""

    revision = ""
    fingerprint = "c0105"  # Text vectors are cached under it, so change it with the code.
    code_version = fingerprint
    token_shape = (1 + _SIDE**2, _WIDTH)
    params = _FREQUENCIES

    def __init__(self, config: object) -> None:
        """Takes either encoder's section of the config, and needs nothing from it."""

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX))

    def apply(self, params: Any, pixels: Any) -> Any:
        patches = jnp.sin((pixels.reshape(-1, _SIDE**2, 3) - 128.0) @ params)
        return jnp.concatenate([patches.mean(axis=1, keepdims=True), patches], axis=1)

    def encode(self, phrases: Sequence[str]) -> np.ndarray:
        colours = [np.sin((_colours_in(phrase) - 128) @ _FREQUENCIES).sum(axis=0) for phrase in phrases]
        noise = [np.random.RandomState(zlib.crc32(phrase.encode())).normal(0, 0.1, _WIDTH) for phrase in phrases]
        return np.add(colours, noise, dtype=np.float32)


def register_encoders() -> None:
    """Registers the image encoder and the text encoder, both as `ENCODER`."""
    register_image_encoder(ENCODER, _Encoder)
    register_text_encoder(ENCODER, _Encoder)
