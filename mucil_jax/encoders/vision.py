"""The vision transformer that runs ViT, DINOv2, FLAVA, CLIP and SigLIP checkpoints."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from mucil_jax.config.schema import EncoderPrecision, Precision
from mucil_jax.encoders import stacking
from mucil_jax.encoders.fingerprints import file_sha256, fingerprint
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.protocols import Box, Network
from mucil_jax.encoders.weights import Params
from mucil_jax.nn.adapter import AdaptedBlock
from mucil_jax.nn.block import Block, BlockSpec, activate, attention, attention_weights, merge_heads, split_heads
from mucil_jax.nn.layers import WEIGHT_INIT, LayerNorm
from mucil_jax.runtime import parallel


@dataclasses.dataclass(frozen=True, kw_only=True)
class VisionSpec:
    """The architecture of a vision transformer. The defaults are ViT's.

    Attributes:
        block: The sizes and variant of each block.
        depth: The number of blocks.
        patch: The side of a patch, in pixels.
        patch_bias: Whether the patch embedding has a bias.
        input_norm: Whether a LayerNorm comes before the blocks.
        pool_type: Where the whole image's token comes from: a CLS token that passes through the blocks, an
            `AttentionPooling` head after them, or the mean patch.
        projection: The width of a last linear layer, or 0 for none.
    """

    block: BlockSpec
    depth: int
    patch: int
    patch_bias: bool = True
    input_norm: bool = False
    pool_type: Literal["cls", "attention", "mean"] = "cls"
    projection: int = 0

    @property
    def is_plain_vit(self) -> bool:
        """Whether it has only ViT's own layers around its blocks."""
        return self == VisionSpec(block=self.block, depth=self.depth, patch=self.patch)


class AttentionPooling(nn.Module):
    """SigLIP's head: a learned query attends to the patches, and a residual feed-forward layer follows.

    The first output token is that pooled embedding. Then comes each patch as the head would embed it if it were the
    only one, which puts the patches in the text space too. Attention to a single patch returns that patch's value.
    """

    spec: BlockSpec

    @nn.compact
    def __call__(self, patches: Float[Array, "batch patch width"]) -> Float[Array, "batch token width"]:
        spec = self.spec
        query = nn.Dense(spec.width, name="query")(self.param("probe", WEIGHT_INIT, (1, 1, spec.width)))
        keys = nn.Dense(spec.width, name="key")(patches)
        values = nn.Dense(spec.width, name="value")(patches)
        pooled = attention(*(split_heads(x, spec.heads) for x in (query, keys, values)))
        x = nn.Dense(spec.width, name="attention_out")(jnp.concatenate([merge_heads(pooled), values], axis=1))
        hidden = nn.Dense(spec.hidden, name="mlp_in")(LayerNorm(spec.eps, name="mlp_norm")(x))
        return x + nn.Dense(spec.width, name="mlp_out")(activate(hidden, spec.activation))


class VisionTransformer(nn.Module):
    """Maps normalised square images to tokens: one for the whole image, and then one for each patch, row by row.

    If it `attends`, each token ends in the attention that it gets in the last block, averaged over the heads: from
    CLS, or from all patches if there is no CLS. That is scaled to 1 on average, which suits half precision.

    If it neither attends nor has adapters, its blocks' parameters may be `stacking.stacked`.
    """

    spec: VisionSpec
    precision: Precision = "float32"
    has_adapters: bool = False
    attends: bool = False

    @nn.compact
    def __call__(self, images: Float[Array, "batch side side 3"]) -> Float[Array, "batch token width"]:
        spec = self.spec
        width = spec.block.width
        batch = len(images)
        grid = images.shape[1] // spec.patch
        patches = images.reshape(batch, grid, spec.patch, grid, spec.patch * 3).swapaxes(2, 3)
        x = nn.Dense(width, use_bias=spec.patch_bias, name="patches")(patches.reshape(batch, grid * grid, -1))
        if spec.pool_type == "cls":
            cls = jnp.broadcast_to(self.param("cls", WEIGHT_INIT, (width,)), (batch, 1, width))
            x = jnp.concatenate([cls, x], axis=1)
        x = x + self.param("positions", WEIGHT_INIT, x.shape[1:])
        if spec.input_norm:
            x = LayerNorm(spec.block.eps, name="input_norm")(x)
        block = AdaptedBlock if self.has_adapters else Block
        if self.has_variable("params", stacking.STACK):
            x = stacking.through(spec.block, self.get_variable("params", stacking.STACK), x)
        else:
            for index in range(spec.depth):
                last_block = block(spec.block, self.precision, name=f"block_{index}")
                last_input = x
                x = last_block(x)
        x = LayerNorm(spec.block.eps, name="output_norm")(x)
        if spec.pool_type == "attention":
            x = AttentionPooling(spec.block, name="head")(x)
        if spec.pool_type == "mean":
            x = jnp.concatenate([x.mean(axis=1, keepdims=True), x], axis=1)
        if spec.projection:
            x = nn.Dense(spec.projection, use_bias=False, name="projection")(x)
        if not self.attends:
            return x
        queries, keys, _ = last_block.project(last_input)
        weights = attention_weights(queries[:, :, :1] if spec.pool_type == "cls" else queries, keys).mean(axis=(1, 2))
        weights = jnp.pad(weights, [(0, 0), (x.shape[1] - weights.shape[1], 0)])
        return jnp.concatenate([x, grid * grid * weights[..., None]], axis=2)


@functools.cache
def param_shapes(spec: VisionSpec, size: int) -> Params:
    """Returns the parameters' shapes for `size`-pixel images. It traces one block for all, which is quicker."""
    network = VisionTransformer(dataclasses.replace(spec, depth=1))
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, size, size, 3)))["params"]
    return shapes | {f"block_{index}": shapes["block_0"] for index in range(spec.depth)}


def _bicubic_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Builds PyTorch's bicubic resize (a = -0.75, corners not aligned, no antialiasing). `jax.image`'s differs."""
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(centres[:, None] - taps)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(taps, 0, old - 1).astype(int)), weights)
    return matrix


def resize_positions(
    positions: Float[np.ndarray, "old width"], grid: int, has_cls: bool = True
) -> Float[np.ndarray, "new width"]:
    """Fits a table of position embeddings to an image of `grid` x `grid` patches. A CLS row stays first."""
    cls, table = np.split(positions, [1 if has_cls else 0])
    old = math.isqrt(len(table))
    if old == grid:
        return positions
    matrix = _bicubic_matrix(old, grid)
    resized = np.einsum("ai,bj,ijw->abw", matrix, matrix, table.reshape(old, old, -1), optimize=True)
    return np.concatenate([cls, resized.reshape(grid * grid, -1)], dtype=np.float32)


@functools.cache
def _network(spec: VisionSpec, preprocessing: Preprocessing, precision: Precision, attends: bool) -> Network:
    """Returns one function for all encoders of a shape. JAX never drops a compiled function, so it holds no weights."""

    def apply(params: Params, pixels: UInt8[Array, "batch side side 3"]) -> Float[Array, "batch token width"]:
        has_adapters = "adapter_up" in params.get("block_0", ())
        network = VisionTransformer(spec, precision, has_adapters=has_adapters, attends=attends)
        return jnp.asarray(network.apply({"params": params}, preprocessing.normalise(pixels)))

    return apply


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PretrainedImageEncoder:
    """An `ImageEncoder` loaded from a checkpoint.

    Attributes:
        spec: The architecture.
        preprocessing: How images are resized and normalised.
        weights: All the parameters but the position embeddings. SigLIP's kernels are still on disk.
        stored_positions: The checkpoint's own position embeddings, before they are fitted to the image size.
        revision: The hub commit that it came from; "" for a folder.
        precision: The type of the operands of the blocks' matrix products. Only the graphs of `vision_graph.py`
            compute in `int8`: `apply` then uses float32.
        weight_files: If given, the fingerprint covers these files' digests in place of `weights`, which is quicker.
        own_size: The side to which the checkpoint's own preprocessing brings images, in whole patches.
    """

    spec: VisionSpec
    preprocessing: Preprocessing
    weights: Params
    stored_positions: np.ndarray
    revision: str
    precision: EncoderPrecision = "float32"
    weight_files: Sequence[Path] = ()
    own_size: int = 0

    @functools.cached_property
    def params(self) -> Params:
        return jax.tree.map(np.ascontiguousarray, self._with_positions())

    def _with_positions(self) -> Params:
        grid = self.preprocessing.size // self.spec.patch
        positions = resize_positions(self.stored_positions, grid, has_cls=self.spec.pool_type == "cls")
        return self.weights | {"positions": positions}

    @functools.cached_property
    def fingerprint(self) -> str:
        settings: list[object] = [self.spec, self.preprocessing]
        if self.precision != "float32":
            settings.append(self.precision)
        if self.weight_files:
            return fingerprint({}, *settings, [file_sha256(path) for path in self.weight_files])
        # The resized positions may differ in their last bit from one machine to another, so the stored ones count.
        return fingerprint(self.weights | {"positions": self.stored_positions}, *settings)

    @property
    def token_shape(self) -> tuple[int, int]:
        return 1 + (self.preprocessing.size // self.spec.patch) ** 2, self.spec.projection or self.spec.block.width

    def preprocess(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        return self.preprocessing.pixels(image)

    def view(self, width: int, height: int) -> Box:
        return self.preprocessing.view(width, height)

    @property
    def draft_side(self) -> int:
        return self.preprocessing.draft_side

    @property
    def apply(self) -> Network:
        """The function from `params` and pixels to tokens."""
        return self._network(attends=False)

    @property
    def attend(self) -> Network:
        """The same, with each token's attention at its end."""
        return self._network(attends=True)

    @property
    def _precision_in_jax(self) -> Precision:
        return "float32" if self.precision == "int8" else self.precision

    def _network(self, attends: bool) -> Network:
        return _network(self.spec, self.preprocessing, self._precision_in_jax, attends)


class StackedImageEncoder(PretrainedImageEncoder):
    """The same encoder, quicker to load and to compile. It serves only a `FeatureStore` of plain tokens."""

    @classmethod
    def of(cls, encoder: PretrainedImageEncoder) -> Self:
        return cls(**{field.name: getattr(encoder, field.name) for field in dataclasses.fields(encoder)})

    @property
    def params(self) -> Any:
        """The parameters, read afresh and put on the devices, so that they are in memory only once."""
        return parallel.handed_over(stacking.stacked(self._with_positions(), self.spec.depth))

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint({}, super().fingerprint, stacking.STACK)  # Its rounding may differ.
