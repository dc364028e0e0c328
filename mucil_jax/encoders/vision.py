"""The vision transformer under ViT, DINOv2, FLAVA and CLIP."""

import dataclasses
import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from mucil_jax.config.schema import Precision
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.protocols import Box
from mucil_jax.encoders.weights import Params, fingerprint
from mucil_jax.nn.block import WEIGHT_INIT, Block, BlockSpec, layer_norm


@dataclasses.dataclass(frozen=True)
class VisionSpec:
    """`clip_style`: no patch bias, and a LayerNorm before the blocks. `projection`: the output width, or 0 for none."""

    block: BlockSpec
    depth: int
    patch: int
    clip_style: bool = False
    projection: int = 0


class VisionTransformer(nn.Module):
    spec: VisionSpec
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, images: Float[Array, "batch side side 3"]) -> Float[Array, "batch token width"]:
        spec, width = self.spec, self.spec.block.width
        batch, grid = len(images), images.shape[1] // spec.patch
        patches = images.reshape(batch, grid, spec.patch, grid, spec.patch * 3).swapaxes(2, 3)
        x = nn.Dense(width, use_bias=not spec.clip_style, name="patches")(patches.reshape(batch, grid * grid, -1))
        cls = jnp.broadcast_to(self.param("cls", WEIGHT_INIT, (width,)), (batch, 1, width))
        x = jnp.concatenate([cls, x], axis=1) + self.param("positions", WEIGHT_INIT, (1 + grid * grid, width))
        if spec.clip_style:
            x = layer_norm(spec.block.eps, "input_norm")(x)
        for index in range(spec.depth):
            x = Block(spec.block, self.precision, name=f"block_{index}")(x)
        x = layer_norm(spec.block.eps, "output_norm")(x)
        return nn.Dense(spec.projection, use_bias=False, name="projection")(x) if spec.projection else x


def param_shapes(spec: VisionSpec, size: int) -> Params:
    """Tracing one block for all saves a noticeable part of a prediction's start."""
    network = VisionTransformer(dataclasses.replace(spec, depth=1))
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, size, size, 3)))["params"]
    return shapes | {f"block_{index}": shapes["block_0"] for index in range(spec.depth)}


def _bicubic_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's bicubic resize (a = -0.75, corners not aligned, no antialiasing), which is not `jax.image`'s."""
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(centres[:, None] - taps)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(taps, 0, old - 1).astype(int)), weights)
    return matrix


def resize_positions(positions: Float[np.ndarray, "old width"], grid: int) -> Float[np.ndarray, "new width"]:
    """Fits a table of position embeddings, CLS first, to a `grid` x `grid` image."""
    old = math.isqrt(len(positions) - 1)
    if old == grid:
        return positions
    matrix, table = _bicubic_matrix(old, grid), positions[1:].reshape(old, old, -1)
    resized = np.einsum("ai,bj,ijw->abw", matrix, matrix, table, optimize=True)
    return np.concatenate([positions[:1], resized.reshape(grid * grid, -1)], dtype=np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainedImageEncoder:
    """An `ImageEncoder`. `stored_positions` is the checkpoint's own table, and `weights` holds all else."""

    spec: VisionSpec
    preprocessing: Preprocessing
    weights: Params
    stored_positions: np.ndarray
    revision: str
    precision: Precision = "float32"

    @functools.cached_property
    def params(self) -> Params:
        grid = self.preprocessing.size // self.spec.patch
        return self.weights | {"positions": resize_positions(self.stored_positions, grid)}

    @functools.cached_property
    def fingerprint(self) -> str:
        # Of the stored table: the resized one may differ in its last bit from one machine to another.
        stored = self.weights | {"positions": self.stored_positions}
        lowered = [] if self.precision == "float32" else [self.precision]
        return fingerprint(stored, dataclasses.asdict(self.spec), dataclasses.asdict(self.preprocessing), *lowered)

    @property
    def token_shape(self) -> tuple[int, int]:
        return 1 + (self.preprocessing.size // self.spec.patch) ** 2, self.spec.projection or self.spec.block.width

    def preprocess(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        return self.preprocessing.pixels(image)

    def view(self, width: int, height: int) -> Box:
        return self.preprocessing.view(width, height)

    def apply(self, params: Params, pixels: UInt8[Array, "batch side side 3"]) -> Float[Array, "batch token width"]:
        network = VisionTransformer(self.spec, self.precision)
        return jnp.asarray(network.apply({"params": params}, self.preprocessing.normalise(pixels)))
