"""Reading a trained multimodal encoder: predictions, attention maps and embeddings. MuCIL and its variants share it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mucil_jax.config.schema import Config
from mucil_jax.errors import Fix, InputError, Setting, listing
from mucil_jax.methods.abilities import Embeddings, HeatMaps
from mucil_jax.methods.protocol import ImageTokens, Known, Predictor
from mucil_jax.nn.mucil import SHARED, Mucil, MucilOutputs
from mucil_jax.nn.outputs import Prediction
from mucil_jax.nn.vectors import cosine
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

PyTree = Any

_CONCEPTS_AT_ONCE = 1024


class Constants(NamedTuple):
    """The arrays of `Known`, as a pytree that can go to the devices."""

    concept_anchors: Any
    class_anchors: Any
    matrix: Any

    @classmethod
    def of(cls, known: Known) -> "Constants":
        return cls(known.concept_anchors, known.class_anchors, known.matrix)


def forward(
    network: Mucil, params: PyTree, constants: Constants, tokens: Array, shared: PyTree = None, **more: Any
) -> MucilOutputs:
    """Runs the network on the known classes and concepts, and reuses any `shared_work`. `more` goes to `Mucil`."""
    variables = {"params": params, **(shared or {})}
    outputs = network.apply(variables, tokens, constants.concept_anchors, constants.class_anchors, **more)
    assert isinstance(outputs, MucilOutputs)
    return outputs


def shared_work(network: Mucil, params: PyTree, constants: Constants, tokens: Array) -> PyTree:
    """Returns the network's work on the anchors, which is the same for all images. `tokens` only give their width."""
    anchors = constants.concept_anchors, constants.class_anchors
    return network.apply({"params": params}, tokens[:1], *anchors, mutable=SHARED)[1]


def initial_params(network: Mucil, seed: int, image_width: int, known: Known) -> PyTree:
    """Draws the parameters. Their shapes depend on the widths alone, so one small example serves."""
    tokens = np.zeros((1, 2, image_width), np.float16)
    anchor = known.class_anchors[:1]
    return _initialiser(network)(jax.random.key(seed), tokens, anchor, anchor)["params"]


@functools.lru_cache(maxsize=8)
def _initialiser(network: Mucil) -> Callable[..., PyTree]:
    return jax.jit(network.init)


def check_known(known: Known) -> None:
    """Refuses to learn without concepts, and warns of classes whose names have the same text embedding."""
    if not known.concepts:
        fix = Fix("Put a class that has some first, in ", Setting("data.class_order"), ".")
        raise InputError("The first experience has no concepts.", fix)
    _, groups, sizes = np.unique(known.class_anchors.round(4), axis=0, return_inverse=True, return_counts=True)
    for group in np.flatnonzero(sizes > 1):
        names = [name for name, own in zip(known.classes, groups.ravel(), strict=True) if own == group]
        log.warning(
            "The text encoder reads %s alike, so this method cannot tell them apart. Rename them, or use ridge_cbm.",
            listing(names),
        )


def _in_parts(
    network: Mucil, params: PyTree, constants: Constants, tokens: Array, read: Callable[..., PyTree]
) -> PyTree:
    """Runs decoupled concepts through the network a part at a time, which bounds the memory however many there are.

    `read` picks two arrays from a part's outputs. The first is summed over the parts, and the second is joined along
    axis 1, which runs over the concepts.
    """
    total = len(constants.concept_anchors)
    parts = math.ceil(total / _CONCEPTS_AT_ONCE)
    if parts == 1 or not network.decoupled:
        return read(forward(network, params, constants, tokens))
    chosen = np.arange(parts * math.ceil(total / parts)).reshape(parts, -1)

    def run(part: Array) -> PyTree:
        return read(forward(network, params, constants, tokens, chosen=part.clip(max=total - 1), weights=part < total))

    summands, pieces = jax.lax.map(run, chosen)
    joined = jnp.moveaxis(pieces, 0, 1).reshape(len(tokens), -1, *pieces.shape[3:])
    return summands.sum(axis=0), joined[:, :total]


@functools.lru_cache(maxsize=8)  # The same function object finds its compiled code again.
def _predict(network: Mucil) -> Callable[[PyTree, Array], Prediction]:
    """Returns the function that predicts with this network."""

    def predict(shared: tuple[PyTree, Constants], tokens: Array) -> Prediction:
        classes, concepts = _in_parts(network, *shared, tokens, lambda it: (it.class_logits, it.concept_logits))
        return Prediction(classes, jax.nn.sigmoid(concepts), concepts)

    return predict


class MultimodalReader:
    """The parts of a method that only read its trained network."""

    def __init__(self, config: Config, network: Mucil) -> None:
        self._config = config
        self.network = network

    def _rows_per_device(self) -> int:
        return min(parallel.rows_per_device(), self._config.train.micro_batch_size or parallel.rows_per_device())

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from images' tokens to their predictions."""
        return parallel.RowMap(_predict(self.network), (model, Constants.of(known)), self._rows_per_device())

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function that gives each concept's attention over the patches (Figure A8).

        `block` and `head` choose an attention map, from 0, and None averages over them.
        """
        blocks = _one_or_all("block", block, self.network.config.depth)
        heads = _one_or_all("attention head", head, self.network.config.heads)

        def read(outputs: MucilOutputs) -> tuple[Array, Array]:
            return outputs.class_logits, outputs.attention[:, blocks, heads, :, 1:].mean(axis=(1, 2))

        def maps(shared: tuple[PyTree, Constants], tokens: Array) -> HeatMaps:
            _, attention = _in_parts(self.network, *shared, tokens, read)
            return HeatMaps(attention)

        return parallel.RowMap(maps, (model, Constants.of(known)), self._rows_per_device())

    def concept_embedder(self, model: PyTree, known: Known) -> Callable[[ImageTokens], Embeddings]:
        """Returns a function that measures how near concept embeddings are to their anchors, and to each other."""

        def on_device(shared: tuple[PyTree, Constants], tokens: Array) -> tuple[Array, Array]:
            params, constants = shared
            outputs = forward(self.network, params, constants, tokens)
            lengths = jnp.linalg.norm(outputs.embeddings, axis=-1, keepdims=True)
            return cosine(outputs.grounded, constants.concept_anchors), outputs.embeddings / jnp.maximum(lengths, 1e-12)

        run = parallel.RowMap(on_device, (model, Constants.of(known)), self._rows_per_device())

        def embed(tokens: ImageTokens) -> Embeddings:
            grounding, unit = run(tokens)
            return Embeddings(grounding, np.tensordot(unit, unit, axes=([0, 2], [0, 2])))

        return embed


def _one_or_all(name: str, index: int | None, count: int) -> slice:
    """Returns the slice that holds only `index`, or everything for None."""
    if index is None:
        return slice(None)
    if not 0 <= index < count:
        raise InputError(f"This model has no {name} {index}. They are numbered from 0 to {count - 1}.")
    return slice(index, index + 1)
