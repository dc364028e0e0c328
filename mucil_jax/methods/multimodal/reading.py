"""Reading a trained multimodal encoder: predictions, attention maps and embeddings. MuCIL and its variants share it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError, listing
from mucil_jax.methods.abilities import Embeddings, HeatMaps, Inputs
from mucil_jax.methods.protocol import Known, Predictor
from mucil_jax.methods.rehearsal import rows_per_device
from mucil_jax.nn.losses import cosine
from mucil_jax.nn.mucil import Mucil, MucilOutputs
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

PyTree = Any

_CONCEPTS_AT_ONCE = 1024


class Constants(NamedTuple):
    concept_anchors: Any
    class_anchors: Any
    matrix: Any

    @classmethod
    def of(cls, known: Known) -> "Constants":
        return cls(known.concept_anchors, known.class_anchors, known.matrix)


def forward(network: Mucil, params: PyTree, constants: Constants, tokens: Array, **more: Any) -> MucilOutputs:
    outputs = network.apply({"params": params}, tokens, constants.concept_anchors, constants.class_anchors, **more)
    assert isinstance(outputs, MucilOutputs)
    return outputs


def initial_params(network: Mucil, seed: int, image_width: int, known: Known) -> PyTree:
    tokens, anchor = np.zeros((1, 2, image_width), np.float16), known.class_anchors[:1]
    return _initialiser(network)(jax.random.key(seed), tokens, anchor, anchor)["params"]


@functools.lru_cache(maxsize=8)
def _initialiser(network: Mucil) -> Callable[..., PyTree]:
    return jax.jit(network.init)


def check_known(known: Known) -> None:
    if not known.concepts:
        raise MucilError("The first experience has no concepts. Put a class that has some first, in data.class_order.")
    _, groups, sizes = np.unique(known.class_anchors.round(4), axis=0, return_inverse=True, return_counts=True)
    for group in np.flatnonzero(sizes > 1):
        names = [name for name, own in zip(known.classes, groups.ravel(), strict=True) if own == group]
        log.warning(
            "The text encoder reads %s alike, so this method cannot tell them apart. Rename them, or use ridge_cbm.",
            listing(names),
        )


def prediction(outputs: MucilOutputs) -> Prediction:
    return Prediction(outputs.class_logits, jax.nn.sigmoid(outputs.concept_logits), outputs.concept_logits)


def _embeddings(outputs: MucilOutputs, anchors: Array) -> tuple[Array, Array]:
    lengths = jnp.linalg.norm(outputs.embeddings, axis=-1, keepdims=True)
    return cosine(outputs.grounded, anchors), outputs.embeddings / jnp.maximum(lengths, 1e-12)


def _in_parts(
    network: Mucil, params: PyTree, constants: Constants, tokens: Array, read: Callable[..., PyTree]
) -> PyTree:
    """Decoupled concepts go through a part at a time, which bounds the memory however many there are.

    `read` takes a part's outputs to a pair: an array to be summed over the parts, and one with concepts on axis 1.
    """
    total = len(constants.concept_anchors)
    parts = -(-total // _CONCEPTS_AT_ONCE)
    if parts == 1 or not network.decoupled:
        return read(forward(network, params, constants, tokens))
    chosen = np.arange(parts * -(-total // parts)).reshape(parts, -1)

    def run(part: Array) -> PyTree:
        return read(forward(network, params, constants, tokens, chosen=part.clip(max=total - 1), weights=part < total))

    summands, pieces = jax.lax.map(run, chosen)
    joined = jnp.moveaxis(pieces, 0, 1).reshape(len(tokens), -1, *pieces.shape[3:])
    return summands.sum(axis=0), joined[:, :total]


@functools.lru_cache(maxsize=8)  # The same function object finds its compiled code again.
def _predict(network: Mucil) -> Callable[[PyTree, Array], Prediction]:
    def predict(shared: tuple[PyTree, Constants], tokens: Array) -> Prediction:
        classes, concepts = _in_parts(network, *shared, tokens, lambda it: (it.class_logits, it.concept_logits))
        return Prediction(classes, jax.nn.sigmoid(concepts), concepts)

    return predict


class MultimodalReader:
    """The parts of a method that only read its model. A subclass sets `network` and `_config`."""

    network: Mucil
    _config: Config

    def _rows(self) -> int:
        return min(rows_per_device(), self._config.train.micro_batch_size or rows_per_device())

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        return parallel.RowMap(_predict(self.network), (model, Constants.of(known)), self._rows())

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[Inputs], HeatMaps]:
        """A concept's row of the attention matrix, over the patches (Figure A8)."""
        config = self.network.config
        for name, index, count in (("block", block, config.depth), ("attention head", head, config.heads)):
            if index is not None and not 0 <= index < count:
                raise MucilError(f"This model has no {name} {index}. They are numbered from 0 to {count - 1}.")
        blocks, heads = (slice(None) if index is None else slice(index, index + 1) for index in (block, head))

        def read(outputs: MucilOutputs) -> tuple[Array, Array]:
            return outputs.class_logits, outputs.attention[:, blocks, heads, :, 1:].mean(axis=(1, 2))

        def maps(shared: tuple[PyTree, Constants], tokens: Array) -> HeatMaps:
            return HeatMaps(_in_parts(self.network, *shared, tokens, read)[1])

        return parallel.RowMap(maps, (model, Constants.of(known)), self._rows())

    def concept_embedder(self, model: PyTree, known: Known) -> Callable[[Inputs], Embeddings]:
        run = parallel.RowMap(
            lambda shared, tokens: _embeddings(forward(self.network, shared[0], shared[1], tokens), shared[1][0]),
            (model, Constants.of(known)),
            self._rows(),
        )

        def embed(tokens: Inputs) -> Embeddings:
            grounding, unit = run(tokens)
            return Embeddings(grounding, np.tensordot(unit, unit, axes=([0, 2], [0, 2])))

        return embed
