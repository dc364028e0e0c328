"""The text transformer that runs BERT, sentence-transformers, FLAVA, CLIP and SigLIP checkpoints."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mucil_jax.encoders import stacking
from mucil_jax.encoders.fingerprints import file_sha256, fingerprint
from mucil_jax.encoders.tokenizing import SiglipTokenizer, Tokenizer
from mucil_jax.encoders.weights import Params
from mucil_jax.errors import listing
from mucil_jax.nn.block import Block, BlockSpec
from mucil_jax.nn.layers import WEIGHT_INIT, LayerNorm
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

_PHRASES_PER_DEVICE = 32
# A row of padding costs SigLIP as much as a phrase, about 11 GFLOP, so a CPU gets small batches.
_SIGLIP_PHRASES_PER_CPU = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSpec:
    """The architecture of a text transformer. The defaults are BERT's.

    Attributes:
        block: The sizes and variant of each block.
        depth: The number of blocks.
        vocabulary: The number of rows in the word table.
        positions: The most tokens that a text may have.
        causal: Whether a token attends only to itself and earlier tokens.
        segment: Whether a segment embedding is added to every token.
        input_norm: Whether a LayerNorm comes before the blocks.
        projection: The width of a last linear layer, or 0 for none.
        projection_bias: Whether that layer has a bias.
    """

    block: BlockSpec
    depth: int
    vocabulary: int
    positions: int
    causal: bool = False
    segment: bool = True
    input_norm: bool = True
    projection: int = 0
    projection_bias: bool = False

    @property
    def has_bert_embeddings(self) -> bool:
        """Whether a token starts as LayerNorm(word + position + segment)."""
        return self.segment and self.input_norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pooling:
    """How a phrase's tokens become one vector.

    Attributes:
        token: Which token is taken, or "mean" for their mean.
        unit_length: Whether the vector is scaled to length 1.
        max_tokens: The most tokens that are read.
    """

    token: Literal["first", "mean", "last"]
    unit_length: bool
    max_tokens: int


class TextTransformer(nn.Module):
    """Maps word embeddings to output tokens. The caller looks the words up, so their table can stay on disk."""

    spec: TextSpec

    @nn.compact
    def __call__(
        self,
        words: Float[Array, "batch token width"],
        mask: Bool[Array, "batch token"],
        places: Int[Array, "batch token"] | None = None,
    ) -> Float[Array, "batch token output"]:
        """Runs the blocks. `places` are the words' positions, where some words have been dropped."""
        spec = self.spec
        _, length, width = words.shape
        positions = self.param("positions", WEIGHT_INIT, (spec.positions, width))
        x = words + (positions[:length] if places is None else jnp.asarray(positions)[places])
        if spec.segment:
            x = x + self.param("segment", WEIGHT_INIT, (width,))
        if spec.input_norm:
            x = LayerNorm(spec.block.eps, name="input_norm")(x)
        allowed = mask[:, None, None, :]
        if spec.causal:
            allowed = allowed & jnp.tri(length, dtype=bool)
        if self.has_variable("params", stacking.STACK):
            x = stacking.through(spec.block, self.get_variable("params", stacking.STACK), x, allowed)
        else:
            for index in range(spec.depth):
                x = Block(spec.block, name=f"block_{index}")(x, allowed)
        if spec.block.norm == "pre":
            x = LayerNorm(spec.block.eps, name="output_norm")(x)
        if spec.projection:
            x = nn.Dense(spec.projection, use_bias=spec.projection_bias, name="projection")(x)
        return x


@functools.cache
def param_shapes(spec: TextSpec) -> Params:
    """Returns the shapes of the parameters and the word table. It traces one block for all, which is quicker."""
    network = TextTransformer(dataclasses.replace(spec, depth=1))
    words = np.zeros((1, 1, spec.block.width), np.float32)
    shapes = dict(jax.eval_shape(network.init, jax.random.key(0), words, np.ones((1, 1), bool))["params"])
    shapes["words"] = jax.ShapeDtypeStruct((spec.vocabulary, spec.block.width), np.float32)
    return shapes | {f"block_{index}": shapes["block_0"] for index in range(spec.depth)}


def _embed(
    spec: TextSpec, pooling: Pooling, params: Params, inputs: tuple[Array, Array]
) -> Float[Array, "phrase width"]:
    """Maps each phrase's words and mask to one vector. Words are ids if `params` has their table, else embeddings."""
    words, mask = inputs
    if "words" in params:
        words = params["words"][words]
    with jax.default_matmul_precision("highest"):
        tokens = jnp.asarray(TextTransformer(spec).apply({"params": params}, words, mask))
    lengths = jnp.maximum(mask.sum(axis=1), 1)
    if pooling.token == "mean":
        vectors = (tokens * mask[..., None]).sum(axis=1) / lengths[:, None]
    else:
        vectors = tokens[jnp.arange(len(tokens)), lengths - 1 if pooling.token == "last" else 0]
    if pooling.unit_length:
        vectors /= jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


@functools.cache
def _embedder(spec: TextSpec, pooling: Pooling) -> Callable[..., Array]:
    """Returns one function for all encoders of a shape. JAX never drops a compiled function, so it holds no weights."""
    return functools.partial(_embed, spec, pooling)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PretrainedTextEncoder:
    """A `TextEncoder` loaded from a checkpoint.

    Attributes:
        spec: The architecture.
        pooling: How tokens become one vector.
        params: The transformer's parameters, and the word table under "words".
        tokenizer: The checkpoint's tokenizer.
        revision: The hub commit that it came from; "" for a folder.
    """

    spec: TextSpec
    pooling: Pooling
    params: Params
    tokenizer: Tokenizer
    revision: str

    @functools.cached_property
    def fingerprint(self) -> str:
        tokenizer = [hashlib.sha256(path.read_bytes()).hexdigest() for path in self.tokenizer.files]
        return fingerprint(self.params, self.spec, self.pooling, tokenizer)

    def tokenize(self, phrases: Sequence[str]) -> tuple[Int[np.ndarray, "phrase token"], np.ndarray]:
        """Returns token ids, padded on the right, and a mask of the tokens that are read."""
        rows = self._split(phrases)
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate(rows)
        return ids, mask

    def encode(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        """Returns one vector for each phrase."""
        run = parallel.RowMap(_embedder(self.spec, self.pooling), self.params, _PHRASES_PER_DEVICE)
        return run(self.tokenize(phrases))

    def _split(self, phrases: Sequence[str]) -> list[Int[np.ndarray, " token"]]:
        """Returns each phrase's ids, and warns of phrases that are too long."""
        limit = self.pooling.max_tokens
        rows, is_cut = self.tokenizer.split(phrases, limit)
        cut = [phrase[:40] for phrase, was_cut in zip(phrases, is_cut, strict=True) if was_cut]
        if cut:
            log.warning("The text encoder reads only the first %d tokens of %s.", limit, listing(cut, 3))
        return rows


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SiglipTextEncoder(PretrainedTextEncoder):
    """SigLIP's text tower, which pads every phrase to one length, masks nothing, and reads the last position.

    SigLIP 2's word table is half of its checkpoint. So the table stays on disk, and a batch reads only its own rows.
    The kernels are read when the first phrase is encoded.

    Attributes:
        weight_files: The checkpoint's files, whose digests stand for the weights in the fingerprint.
    """

    tokenizer: SiglipTokenizer
    weight_files: Sequence[Path]

    @functools.cached_property
    def fingerprint(self) -> str:
        digests = [file_sha256(path) for path in (*self.weight_files, *self.tokenizer.files)]
        return fingerprint({}, self.spec, self.pooling, digests)

    def tokenize(self, phrases: Sequence[str]) -> tuple[Int[np.ndarray, "phrase token"], np.ndarray]:
        ids = np.full((len(phrases), self.spec.positions), self.tokenizer.padding_id, np.int32)
        for index, row in enumerate(self._split(phrases)):
            ids[index, : len(row)] = row
        return ids, np.ones(ids.shape, bool)

    def encode(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        ids, mask = self.tokenize(phrases)
        vectors = np.empty((len(ids), self.spec.projection), np.float32)
        run = self._compiled

        def encode_from(start: int) -> None:
            batch = slice(start, start + run.batch_size)
            vectors[batch] = run((np.asarray(self.params["words"][ids[batch]], np.float32), mask[batch]))

        starts = list(range(0, len(ids), run.batch_size))
        if starts and not run.has_run:  # Alone, or two threads might each compile it.
            encode_from(starts.pop())
        # One batch leaves a CPU's cores idle between its operations, and a second fills the gaps.
        threads = ThreadPoolExecutor(2 if jax.default_backend() == "cpu" else 1)
        try:
            list(threads.map(encode_from, starts))
        finally:
            threads.shutdown(cancel_futures=True)
        return vectors

    @functools.cached_property
    def _compiled(self) -> parallel.RowMap:
        """The tower on the devices. Every batch has the same shape, so it compiles once for all calls."""
        params = {name: value for name, value in self.params.items() if name != "words"}
        per_device = _SIGLIP_PHRASES_PER_CPU if jax.default_backend() == "cpu" else _PHRASES_PER_DEVICE
        stack = parallel.handed_over(stacking.stacked(params, self.spec.depth))
        return parallel.RowMap(_embedder(self.spec, self.pooling), stack, per_device)
