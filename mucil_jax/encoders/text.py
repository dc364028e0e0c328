"""The text transformer under BERT, MiniLM, FLAVA and CLIP."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mucil_jax.encoders.weights import Params, fingerprint
from mucil_jax.errors import MucilError, listing
from mucil_jax.nn.block import WEIGHT_INIT, Block, BlockSpec, layer_norm
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

_PHRASES_PER_DEVICE = 32
_TEXTS_AT_ONCE = 1024
_CHARACTERS_A_TOKEN = 32  # Several times what any text needs.


@dataclasses.dataclass(frozen=True)
class TextSpec:
    """`clip_style`: a causal mask, and no segment or input LayerNorm. `projection`: the output width, or 0 for none."""

    block: BlockSpec
    depth: int
    vocabulary: int
    positions: int
    clip_style: bool = False
    projection: int = 0


@dataclasses.dataclass(frozen=True)
class Pooling:
    """How tokens become one vector, and the most tokens that are read."""

    token: Literal["first", "mean", "last"]
    unit_length: bool
    max_tokens: int


class TextTransformer(nn.Module):
    spec: TextSpec

    @nn.compact
    def __call__(
        self, ids: Int[Array, "batch token"], mask: Bool[Array, "batch token"]
    ) -> Float[Array, "batch token width"]:
        spec, width, length = self.spec, self.spec.block.width, ids.shape[1]
        x = jnp.asarray(self.param("words", WEIGHT_INIT, (spec.vocabulary, width)))[ids]
        x = x + self.param("positions", WEIGHT_INIT, (spec.positions, width))[:length]
        allowed = mask[:, None, None, :]
        if spec.clip_style:
            allowed = allowed & jnp.tri(length, dtype=bool)
        else:
            x = layer_norm(spec.block.eps, "input_norm")(x + self.param("segment", WEIGHT_INIT, (width,)))
        for index in range(spec.depth):
            x = Block(spec.block, name=f"block_{index}")(x, allowed)
        if spec.block.norm == "pre":
            x = layer_norm(spec.block.eps, "output_norm")(x)
        return nn.Dense(spec.projection, use_bias=False, name="projection")(x) if spec.projection else x


def param_shapes(spec: TextSpec) -> Params:
    inputs = np.zeros((1, 1), np.int32), np.ones((1, 1), bool)
    return jax.eval_shape(TextTransformer(spec).init, jax.random.key(0), *inputs)["params"]


@dataclasses.dataclass(frozen=True, eq=False)
class Tokenizer:
    """`transformers` is slow to import, so that waits until there is text to split."""

    files: Sequence[Path]

    @functools.cached_property
    def _loaded(self) -> Any:
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would advise installing PyTorch.
        import transformers

        folder = self.files[0].parent
        try:
            return transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        except Exception as error:  # The Rust tokenizers raise the bare type.
            raise MucilError(f"Cannot load the tokenizer in {folder}: {error}. Download the model again.") from error

    def split(self, texts: Sequence[str], limit: int) -> tuple[list[Int[np.ndarray, " token"]], list[bool]]:
        """Each text's ids, cut to `limit` with its end marker kept, and whether it was cut. "[SEP]" is just text."""
        ids, is_cut = list[np.ndarray](), list[bool]()
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            # A text may be a whole web page, and the tokenizer splits all of it before it cuts.
            part = [text[: limit * _CHARACTERS_A_TOKEN] for text in texts[start : start + _TEXTS_AT_ONCE]]
            split = functools.partial(self._loaded, part, truncation=True, split_special_tokens=True)
            ids += [np.array(row, np.int32) for row in split(max_length=limit)["input_ids"]]
            is_cut += [len(row) > limit for row in split(max_length=limit + 1)["input_ids"]]
        return ids, is_cut

    def pieces(self, ids: Int[np.ndarray, " token"]) -> list[str]:
        return self._loaded.convert_ids_to_tokens(ids.tolist())


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainedTextEncoder:
    """A `TextEncoder`."""

    spec: TextSpec
    pooling: Pooling
    params: Params
    tokenizer: Tokenizer
    revision: str

    @functools.cached_property
    def fingerprint(self) -> str:
        tokenizer = [hashlib.sha256(path.read_bytes()).hexdigest() for path in self.tokenizer.files]
        return fingerprint(self.params, dataclasses.asdict(self.spec), dataclasses.asdict(self.pooling), tokenizer)

    def tokenize(self, phrases: Sequence[str]) -> tuple[Int[np.ndarray, "phrase token"], np.ndarray]:
        """Token ids, padded on the right, and a mask of the real ones."""
        limit = self.pooling.max_tokens
        rows, is_cut = self.tokenizer.split(phrases, limit)
        if cut := [phrase[:40] for phrase, was_cut in zip(phrases, is_cut, strict=True) if was_cut]:
            log.warning("The text encoder reads only the first %d tokens of %s.", limit, listing(cut, 3))
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate(rows)
        return ids, mask

    def encode(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        return parallel.RowMap(self._vectors, self.params, _PHRASES_PER_DEVICE)(self.tokenize(phrases))

    def _vectors(self, params: Params, inputs: tuple[Array, Array]) -> Float[Array, "phrase width"]:
        ids, mask = inputs
        with jax.default_matmul_precision("highest"):
            tokens = jnp.asarray(TextTransformer(self.spec).apply({"params": params}, ids, mask))
        lengths = jnp.maximum(mask.sum(axis=1), 1)
        if self.pooling.token == "mean":
            vectors = (tokens * mask[..., None]).sum(axis=1) / lengths[:, None]
        else:
            vectors = tokens[jnp.arange(len(ids)), lengths - 1 if self.pooling.token == "last" else 0]
        if self.pooling.unit_length:
            vectors /= jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors
