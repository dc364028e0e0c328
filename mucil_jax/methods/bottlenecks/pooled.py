"""Reading a model on pooled features: its predictions and Grad-CAM maps. The bottleneck baselines share it."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

from mucil_jax.errors import UnsupportedError
from mucil_jax.methods.abilities import HeatMaps
from mucil_jax.methods.protocol import ImageTokens, Input, Known, Predictor
from mucil_jax.nn.bottleneck import grad_cam
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.runtime.deferred import Array, jax, jnp

PyTree = Any

_ROWS_PER_DEVICE = 256


def refuse_attention_choice(block: int | None, head: int | None) -> None:
    """Refuses a choice of block or attention head, for a method whose heat maps do not come from attention."""
    if (block, head) != (None, None):
        raise UnsupportedError(
            "This method's heat maps do not come from attention, so it has no block or head to choose."
        )


@functools.lru_cache(maxsize=32)  # The same function object finds its compiled code again.
def _predict(forward: Callable[[PyTree, Array], tuple[Array, Array]], concepts: int) -> Callable[..., Prediction]:
    """Returns the function that predicts the classes and the first `concepts` concepts."""

    def predict(model: PyTree, pooled: Array) -> Prediction:
        class_logits, logits = forward(model, pooled.astype(jnp.float32))
        logits = logits[:, :concepts]
        return Prediction(class_logits, jax.nn.sigmoid(logits), logits)

    return predict


class PooledReader(abc.ABC):
    """The parts of a method that only read its model. A subclass defines `forward`."""

    input: ClassVar[Input] = "pooled"

    @staticmethod
    @abc.abstractmethod
    def forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
        """Returns class logits and concept logits. There may be more of the latter than concepts known so far."""

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from images' pooled features to their predictions."""
        return parallel.RowMap(_predict(self.forward, len(known.concepts)), model, _ROWS_PER_DEVICE)

    def _grad_cam(self, model: PyTree, known: Known) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function from images' tokens to a Grad-CAM map of each concept."""

        def maps(model: PyTree, tokens: Array) -> HeatMaps:
            return HeatMaps(grad_cam(lambda pooled: self.forward(model, pooled)[1][: len(known.concepts)], tokens))

        return parallel.RowMap(maps, model, parallel.rows_per_device())
