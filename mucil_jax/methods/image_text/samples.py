"""Images with their texts, as a single-stream model takes them. Pixels are decoded when their rows are taken."""

import dataclasses
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt8

from mucil_jax.encoders.checking import digests_or_errors, require_readable
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.image_text.backbone import Backbone
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.runtime import parallel

Modality = Literal["both", "image", "text"]

_AT_ONCE = 256


def to_patches(pixels: UInt8[np.ndarray, "height width 3"], side: int) -> UInt8[np.ndarray, "patch pixel"]:
    """Cuts an image into flat patches, row by row."""
    rows = pixels.shape[0] // side
    columns = pixels.shape[1] // side
    return pixels.reshape(rows, side, columns, side * 3).swapaxes(1, 2).reshape(rows * columns, -1)


def to_pixels(patches: UInt8[np.ndarray, "patch pixel"], grid: Int[np.ndarray, " 2"], side: int) -> np.ndarray:
    """Puts patches back together into an image."""
    rows, columns = map(int, grid)
    return patches.reshape(rows, columns, side, side * 3).swapaxes(1, 2).reshape(rows * side, columns * side, 3)


def rows_per_device() -> int:
    """Returns how many samples a device runs at once when it is not training."""
    return 8 if jax.default_backend() == "cpu" else 32


@dataclasses.dataclass(frozen=True, eq=False)
class Captioned:
    """A split of images with text. It stands where `Features` does for other methods.

    Attributes:
        backbone: The model that they are prepared for.
        images: The images.
        digests: Of each image together with its text.
        words: Each text's token ids, from [CLS] to [SEP].
        longest: The length that texts are padded to.
        modality: What `take` leaves in. Without the text, its [CLS] and [SEP] stay.
    """

    backbone: Backbone
    images: Sequence[ImageSource]
    digests: Sequence[str]
    words: Sequence[Int[np.ndarray, " word"]]
    longest: int
    modality: Modality = "both"

    def __len__(self) -> int:
        return len(self.images)

    def select(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Returns only these rows."""
        return dataclasses.replace(
            self,
            images=[self.images[row] for row in rows],
            digests=[self.digests[row] for row in rows],
            words=[self.words[row] for row in rows],
        )

    def blank(self, count: int) -> Samples:
        """Returns samples that are all padding, with room for one patch at least so that no array is empty."""
        patches = 1 if self.modality == "text" else self.backbone.most_patches
        words = min(2, self.longest) if self.modality == "image" else self.longest
        return Samples(
            np.zeros((count, patches, 3 * self.backbone.spec.patch**2), np.uint8),
            np.full((count, patches), -1, np.int32),
            np.zeros((count, 2), np.int32),
            np.zeros((count, words), np.int32),
            np.full((count, words), -1, np.int32),
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> Samples:
        """Decodes these rows into padded samples."""
        samples = self.blank(len(rows))
        side = self.backbone.spec.patch

        def fill(at: int, row: int) -> None:
            words = self.words[row]
            words = words[[0, -1]] if self.modality == "image" and len(words) else words
            samples.words[at, : len(words)] = words
            samples.word_places[at, : len(words)] = np.arange(len(words))
            if self.modality != "text":
                pixels = self.backbone.pixels(self.images[row].load())
                patches = to_patches(pixels, side)
                samples.grid[at] = np.array(pixels.shape[:2]) // side
                samples.patches[at, : len(patches)] = patches
                samples.places[at, : len(patches)] = range(len(patches))

        with ThreadPoolExecutor() as threads:
            list(threads.map(fill, range(len(rows)), rows))
        return samples

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """Computes the untuned model's features, and the mean of its tokens."""

        def pool(params: dict[str, np.ndarray], samples: Samples) -> jax.Array:
            outputs = self.backbone.apply(params, samples, {})
            is_real = jnp.concatenate([samples.word_places, samples.grid[:, :1], samples.places], axis=1) >= 0
            return jnp.stack([outputs.features, outputs.tokens.mean(axis=1, where=is_real[..., None])], axis=1)

        run = parallel.RowMap(pool, self.backbone.params, rows_per_device())
        rows = np.arange(len(self))
        return np.concatenate([run(self.take(part)) for part in np.split(rows, rows[_AT_ONCE::_AT_ONCE])])


def prepare(backbone: Backbone, images: Sequence[ImageSource], texts: Sequence[str]) -> tuple[Captioned, int]:
    """Checks the images and splits the texts. Also returns how many of those were cut short."""
    found = require_readable(digests_or_errors(images, is_known=lambda _: False))
    if backbone.tokenizer is None:
        return Captioned(backbone, images, found, [np.zeros(0, np.int32)] * len(images), longest=1), 0
    words, is_cut = backbone.tokenizer.split(texts, backbone.spec.text_positions)
    if max((row.max() for row in words), default=0) >= backbone.spec.vocabulary:
        fix = Fix("Set ", Setting("text_encoder.name"), " to the model.")
        raise ConfigError("The tokenizer has words that the model lacks.", fix)
    digests = [
        hashlib.sha256(f"{digest} {row.tolist()}".encode()).hexdigest()
        for digest, row in zip(found, words, strict=True)
    ]
    return Captioned(backbone, images, digests, words, max(map(len, words), default=2)), sum(is_cut)
