"""The base of a user's method that trains its image encoder. examples/finetuned_cbm.py shows it in use."""

import abc
import copy
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.pixels import PixelEncoders
from mucil_jax.encoders.protocols import ImageEncoder
from mucil_jax.methods.protocol import Input, Known, Predictor
from mucil_jax.methods.tags import ALL_SCENARIOS
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.runtime.deferred import jax

_FLOPS_FOR_A_WEIGHT = 6  # For one token: a product and a sum on the way forward, and twice that on the way back.


class PixelsBase(abc.ABC):
    """The base of a method that trains its image encoder. Subclass it, and write `forward` and `learn`.

    Its input is pixels: bytes of shape (row, height, width, 3), resized as the encoder wants them. Exemplars are kept
    in that form too, and are chosen by the pretrained encoder's features, as other methods' are. Put `encoder.params`
    among the parameters that train, and return those as `State.model`. Each checkpoint then holds a whole encoder.

    Its `defaults` are MuCIL's training settings, a joint CBM's `loss.concept_weight`, and
    `options.encoder_learning_rate`, which is for the `learning_rates` of `train_with_replay`.

    A run's workdir answers with the trained encoder. It takes no lessons, and cannot be exported. Unfamiliar images
    are told by the pretrained encoder, whose tokens are also those that a `concept_locator` would get.

    Attributes:
        config: The run's settings.
    """

    input: ClassVar[Input] = "pixels"
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    defaults: ClassVar[Mapping[str, Any]] = {
        "loss.concept_weight": 0.01,
        "options.encoder_learning_rate": 1e-5,
        "replay.strategy": "er",
        "replay.distill_weight": 1.0,
        "train.epochs": 5,
        "train.batch_size": 48,
        "train.learning_rate": 1e-3,
        "train.final_learning_rate": 1e-4,
        "train.weight_decay": 1e-5,
        "train.clip_norm": 5.0,
    }

    def __init__(self, config: Config) -> None:
        self.config = config
        self._encoders = PixelEncoders(config, POOLED)

    @property
    def encoder(self) -> ImageEncoder:
        """The pretrained image encoder. Its `apply` is a JAX function of parameters and pixels, and gives tokens."""
        return self._encoders.tuned_image()

    @abc.abstractmethod
    def forward(self, params: Any, pixels: Any) -> Prediction:
        """Predicts for some images, as a pure JAX function. It must not augment them."""

    def predictor(self, model: Any, known: Known) -> Predictor:
        """Returns `forward`, compiled once, for any number of images."""
        _ = self.encoder  # It must not be loaded while `forward` is being traced.
        rows = 4 if jax.default_backend() == "cpu" else 64
        return parallel.RowMap(self.forward, model, min(rows, self.config.train.micro_batch_size or rows))

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the arithmetic for one image in one step, so that a run which is too slow is warned of."""
        return _FLOPS_FOR_A_WEIGHT * token_shape[0] * sum(leaf.size for leaf in jax.tree.leaves(self.encoder.params))


def sharing(method: PixelsBase, encoders: PixelEncoders) -> Any:
    """Returns the method with the run's own encoders, which are loaded once and checked against a saved model's."""
    method = copy.copy(method)
    method._encoders = encoders
    return method
