"""One transformer over a text's tokens and an image's patches: ViLT (Kim et al., 2021), and the ways to tune it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from mucil_jax.config.schema import Precision
from mucil_jax.encoders.text import TextSpec, TextTransformer
from mucil_jax.nn.block import Block, BlockSpec, Tokens, attention, attention_weights
from mucil_jax.nn.layers import WEIGHT_INIT, LayerNorm

Tuning = Mapping[str, Any]

TEXT_SCALE = 2.0  # The root mean square of the text model's reading. That of DINOv2's CLS is about the same.
ADAPTER_SCALE = 0.1

_MOST_UNROLLED = 4  # So few blocks compile about as quickly without a loop, and a CPU trains them a quarter faster.


class Samples(NamedTuple):
    """Images with their texts. A place is a token's position in its whole image or text, and -1 marks padding.

    So tokens can be dropped, and the rest keep their positions. A patch's place counts row by row on its `grid`.
    """

    patches: UInt8[Any, "*batch patch pixel"]
    places: Int[Any, "*batch patch"]
    grid: Int[Any, "*batch 2"]
    words: Int[Any, "*batch word"]
    word_places: Int[Any, "*batch word"]


class StreamOutputs(NamedTuple):
    """All that the model computes. `jit` drops the work behind whatever a caller leaves unused.

    Attributes:
        tokens: The last layer's output, in the order: words, the image's CLS, patches, any prompts.
        features: What a classifier reads.
        text: The text model's own reading of the words, which is a part of `features`; zero without such a model.
        attention: Each block's attention map, with a row for each query.
        attention_inputs: The tokens as each block's attention reads them.
    """

    tokens: Float[Array, "batch token width"]
    features: Float[Array, "batch width"]
    text: Float[Array, "batch width"]
    attention: Float[Array, "block batch token token"]
    attention_inputs: Float[Array, "block batch token width"]


@dataclasses.dataclass(frozen=True)
class StreamSpec:
    """The sizes of a single-stream model.

    Attributes:
        block: Those of each block.
        depth: The number of blocks.
        patch: A patch's side, in pixels.
        side: The side of the square table of patch positions.
        vocabulary: The number of words.
        text_positions: The most words in a text.
        is_vilt: False for a model that is joined from a ViT and a text model's word embeddings.
        pooler: Whether the features go through a last dense layer.
        text_tower: A text model that reads the words first, if there is one.
    """

    block: BlockSpec
    depth: int
    patch: int
    side: int
    vocabulary: int
    text_positions: int
    is_vilt: bool
    pooler: bool
    text_tower: TextSpec | None = None


def _modulated(ssf: Tuning, name: str, x: Array) -> Array:
    """Scales and shifts each channel, as SSF does (Lian et al., 2022), if `ssf` has an entry for `name`."""
    return (x * ssf[name]["scale"] + ssf[name]["shift"]).astype(x.dtype) if name in ssf else x


class _TunedBlock(Block):
    """A transformer block with whichever of SSF, an adapter and a nudge its `tuning` holds."""

    tuning: Tuning = dataclasses.field(default_factory=dict)

    def after(self, name: str, x: Tokens) -> Tokens:
        x = _modulated(self.tuning.get("ssf", {}), name, x)
        return x + self.tuning.get("nudge", 0) if name == "attention_norm" else x

    def beside_mlp(self, x: Tokens) -> Tokens:
        adapter = self.tuning.get("adapter")
        if adapter is None:
            return x
        return x + ADAPTER_SCALE * jax.nn.relu(x @ adapter["down"]) @ adapter["up"]


class _Layer(nn.Module):
    """One step of the scan over blocks. Beside the tokens, it returns its attention map and what attention read."""

    spec: BlockSpec
    precision: Precision
    head: int | None

    @nn.compact
    def __call__(
        self, x: Tokens, tuning: Tuning, mask: Bool[Array, "batch token"], bias: Float[Array, "batch word"] | None
    ) -> tuple[Tokens, Any]:
        block = _TunedBlock(self.spec, self.precision, tuning, name="block")
        queries, keys, values = block.project(x)
        prefix = tuning.get("prefix")
        if prefix:
            keys = jnp.concatenate([keys, block.split_heads(prefix["keys"]).astype(keys.dtype)], axis=2)
            values = jnp.concatenate([values, block.split_heads(prefix["values"]).astype(values.dtype)], axis=2)
            mask = jnp.concatenate([mask, prefix["mask"]], axis=1)
        if bias is not None:
            bias = jnp.pad(bias, [(0, 0), (0, mask.shape[1] - bias.shape[1])])[:, None, None]
        weights = attention_weights(queries, keys, mask[:, None, None], bias)[..., : x.shape[1]]
        weights = weights.mean(axis=1) if self.head is None else weights[:, self.head]
        output = block.finish(x, attention(queries, keys, values, mask[:, None, None], bias))
        return output, (weights, block.attention_input(x))


def _patch_positions(table: Float[Array, "side side width"], samples: Samples) -> Float[Array, "batch patch width"]:
    """Returns each patch's position embedding: the table stretched bilinearly to its image's grid, corners aligned."""
    grid = jnp.maximum(samples.grid, 1)[:, None]
    side = len(table)
    cell = jnp.stack(jnp.divmod(samples.places.clip(0), grid[..., 1]), axis=-1)
    centre = cell * (side - 1) / jnp.maximum(grid - 1, 1)
    shares = jax.nn.relu(1 - jnp.abs(centre[..., None] - jnp.arange(side)))
    return jnp.einsum("bpi,bpj,ijw->bpw", shares[:, :, 0], shares[:, :, 1], table, precision="highest")


def _mean_of_unit_size(tokens: Tokens, mask: Bool[Array, "batch token"]) -> Float[Array, "batch width"]:
    """Returns the mean of the tokens in `mask`, scaled to a mean square of 1."""
    total = tokens.sum(axis=1, where=mask[..., None])
    return total * jax.lax.rsqrt((total**2).mean(axis=1, keepdims=True) + 1e-12)


def _as_one_token(is_word: Bool[Array, "batch word"]) -> Float[Array, "batch word"]:
    """Returns the bias on attention that makes all the words weigh as one token, so they cannot drown the patches."""
    return jnp.broadcast_to(-jnp.log(is_word.sum(axis=1, keepdims=True).clip(1)), is_word.shape)


class SingleStream(nn.Module):
    """One transformer over a text's words and an image's patches.

    The blocks' parameters are stacked and scanned over, so a great depth costs no compile time.

    Attributes:
        spec: The sizes.
        precision: Of the blocks' matrix products.
        head: The attention head whose weights are returned; None for the mean of all.
    """

    spec: StreamSpec
    precision: Precision = "float32"
    head: int | None = None

    @nn.compact
    def __call__(self, samples: Samples, tuning: Tuning) -> StreamOutputs:
        """Runs the model on samples whose patches are normalised already.

        `tuning` may hold `ssf` (see `ssf_shapes`) and `prompts` (batch, token, width). Under `blocks`, each with a
        leading axis over the blocks, it may hold `ssf`, an `adapter`, a `prefix` of keys and values with its mask, and
        a `nudge` that is added to what the block's attention reads.
        """
        spec = self.spec
        width = spec.block.width
        ssf = tuning.get("ssf", {})

        def table(name: str, *rows: int) -> Array:
            return jnp.asarray(self.param(name, WEIGHT_INIT, (*rows, width)))

        is_word = samples.word_places >= 0
        text = table("words", spec.vocabulary)[samples.words]
        if spec.text_tower:
            text = TextTransformer(spec.text_tower, name="text_tower")(text, is_word, samples.word_places)
        else:
            text = text + table("segment") + table("text_positions", spec.text_positions)[samples.word_places]
        positions = table("positions", 1 + spec.side**2)
        modalities = table("modalities", 2)
        patches = _modulated(ssf, "patches", nn.Dense(width, name="patches")(samples.patches))
        parts = [
            LayerNorm(spec.block.eps, name="text_norm")(text) + modalities[0],
            jnp.broadcast_to(table("cls") + positions[0] + modalities[1], (len(text), 1, width)),
            patches + _patch_positions(positions[1:].reshape(spec.side, spec.side, width), samples) + modalities[1],
            tuning.get("prompts", jnp.zeros((len(text), 0, width))),
        ]
        cls_mask = jnp.ones((len(text), 1), bool)
        prompt_mask = jnp.ones(parts[-1].shape[:2], bool)
        mask = jnp.concatenate([is_word, cls_mask, samples.places >= 0, prompt_mask], axis=1)
        layers = nn.scan(
            _Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast, nn.broadcast),
            length=spec.depth,
            unroll=spec.depth if spec.depth <= _MOST_UNROLLED else 1,
        )(spec.block, self.precision, self.head, name="layers")
        bias = _as_one_token(is_word) if spec.text_tower else None
        x, (weights, inputs) = layers(jnp.concatenate(parts, axis=1), tuning.get("blocks", {}), mask, bias)
        x = _modulated(ssf, "output_norm", LayerNorm(spec.block.eps, name="output_norm")(x))
        features = x[:, 0 if spec.is_vilt else text.shape[1]]
        read = jnp.zeros_like(features)
        if spec.text_tower:  # Much of a text is lost in blocks that know only images, so it also goes round them.
            has_image = (samples.places >= 0).any(axis=1, keepdims=True)
            read = TEXT_SCALE * _mean_of_unit_size(text, is_word)
            features = features * has_image + read
        features = jnp.tanh(nn.Dense(width, name="pooler")(features)) if spec.pooler else features
        return StreamOutputs(tokens=x, features=features, text=read, attention=weights, attention_inputs=inputs)


def ssf_shapes(spec: StreamSpec) -> dict[str, Any]:
    """Returns the shapes of SSF's scales and shifts.

    SSF acts after each block's two norms and its linear layers, after the patch embedding, and after the last norm.
    """
    width = spec.block.width
    names = ("attention_norm", "query", "key", "value", "attention_out", "mlp_norm", "mlp_out")

    def pair(*shape: int) -> dict[str, jax.ShapeDtypeStruct]:
        return dict.fromkeys(("scale", "shift"), jax.ShapeDtypeStruct(shape, jnp.float32))

    blocks = {name: pair(spec.depth, width) for name in names} | {"mlp_in": pair(spec.depth, spec.block.hidden)}
    return {"ssf": {"patches": pair(width), "output_norm": pair(width)}, "blocks": {"ssf": blocks}}


@functools.cache
def param_shapes(spec: StreamSpec) -> dict[str, Any]:
    """Returns the shapes of the model's parameters, without computing anything."""
    one = jnp.ones((1, 1), int)
    samples = Samples(
        patches=jnp.zeros((1, 1, 3 * spec.patch**2)),
        places=one,
        grid=jnp.ones((1, 2), int),
        words=one,
        word_places=one,
    )
    return jax.eval_shape(SingleStream(spec).init, jax.random.key(0), samples, {})["params"]
