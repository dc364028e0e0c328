"""What the image-and-text methods share: the backbone, a classifier that grows, and AdamW's schedule."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import optax
from jaxtyping import Array

from mucil_jax.config.schema import Config, TrainConfig
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.image_text.backbone import Backbone, load_backbone
from mucil_jax.methods.image_text.samples import Captioned, rows_per_device
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Experience, Input, Known, Predictor, State, map_all
from mucil_jax.nn.bottleneck import linear
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import progress
from mucil_jax.training.loop import Task
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any

_WARM_UP = 0.1


def adamw(config: TrainConfig, rates: Mapping[str, float], steps: int) -> optax.GradientTransformation:
    """Builds AdamW with a peak rate for each top-level part of the model.

    A rate rises for a tenth of the steps, and then falls linearly.
    """

    def part(peak: float) -> optax.GradientTransformation:
        warm = max(round(_WARM_UP * steps), 1)
        rising = optax.linear_schedule(peak / warm, peak, warm - 1)
        falling = optax.linear_schedule(peak, min(config.final_learning_rate, peak), steps - warm + 1)
        return optax.adamw(optax.join_schedules([rising, falling], [warm - 1]), weight_decay=config.weight_decay)

    def part_names(model: PyTree) -> dict[str, str]:
        return {name: name for name in model}

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.partition({name: part(rate) for name, rate in rates.items()}, part_names),
    )


def class_loss_terms(logits: Array, labels: Array, batch: Batch, totals: Scalars) -> Scalars:
    """Returns these rows' share of the batch's cross-entropy, as `loss`, and of its accuracy."""
    mean = functools.partial(masked_mean, mask=batch.mask, total=totals["rows"])
    return {"loss": mean(class_loss(logits, labels)), "accuracy": mean(logits.argmax(axis=1) == labels)}


def samples_of(experience: Experience) -> Captioned:
    """Returns the experience's training images with their texts."""
    assert isinstance(experience.train.features, Captioned)
    return experience.train.features


class StreamMethod(abc.ABC):
    """The base of methods that tune a single-stream backbone. Each is its own objective for the gradient loop."""

    input: ClassVar[Input] = "samples"

    def __init__(self, config: Config) -> None:
        self.config = config
        # The same function object finds its compiled code again.
        self._compiled: dict[Callable[..., PyTree], Any] = {}
        for name, value in config.options.items():
            if name != "deviations" and not isinstance(value, str) and value < 0:
                raise ConfigError(Setting(f"options.{name}"), " cannot be negative.")
        if config.image_encoder.precision != "float32" or config.replay.balanced:
            raise ConfigError(
                f"{config.method} has no use for ",
                Setting("image_encoder.precision"),
                " or ",
                Setting("replay.balanced"),
                ". Unset them.",
            )
        if config.image_encoder.adapt:
            fix = Fix("Unset ", Setting("image_encoder.adapt"), ".")
            raise ConfigError(f"{config.method} tunes the pretrained model itself.", fix)
        if not config.text_encoder.name and config.data.modality != "image":
            fix = Fix("Set ", Setting("data.modality", "image"), " too.")
            raise ConfigError("With no ", Setting("text_encoder.name"), ", no text can be read.", fix)
        self.check()

    def check(self) -> None:
        """Raises `ConfigError` for settings that the method cannot work with."""
        if self.config.replay.strategy != "none":
            fix = Fix("Leave ", Setting("replay.strategy"), " unset.")
            raise ConfigError(f"{self.config.method} keeps no exemplars.", fix)

    @functools.cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.config)

    @abc.abstractmethod
    def learn(self, state: State | None, experience: Experience) -> State:
        """Returns the state after learning `experience`. `state` is None for the first."""

    @abc.abstractmethod
    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        """Computes what the classifier reads. `frozen` is the backbone, and `tuned` the model without its `head`."""

    @abc.abstractmethod
    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        """Returns these rows' share of each term. `loss` is minimised."""

    def totals(self, constants: PyTree, batch: Batch) -> Scalars:
        return {"rows": batch.mask.sum()}

    def mapped(self, function: Callable[..., PyTree], model: PyTree) -> parallel.RowMap:
        """Binds `function(frozen, tuned, rows)` to a model, and spreads any number of rows over the devices.

        The head grows, so it is left out, and the function compiles only once.
        """
        if function not in self._compiled:
            self._compiled[function] = lambda shared, rows: function(*shared, rows)
        tuned = {name: value for name, value in model.items() if name != "head"}
        rows = min(rows_per_device(), self.config.train.micro_batch_size or rows_per_device())
        return parallel.RowMap(self._compiled[function], (self._frozen_on_devices, tuned), rows)

    def frozen(self) -> PyTree:
        """Returns the weights that do not train."""
        return self.backbone.params

    @functools.cached_property
    def _frozen_on_devices(self) -> parallel.OnDevices:
        return parallel.OnDevices(parallel.replicate(self.frozen()))

    def map_samples(self, samples: Captioned, function: Callable[..., PyTree], model: PyTree) -> PyTree:
        """Applies `function(frozen, tuned, rows)` to all the samples, and shows the progress."""
        with progress("Reading the training images", len(samples)) as advance:
            return map_all(self.mapped(function, model), samples, advance)

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from samples to their class logits."""
        features = self.mapped(self.features, model)
        return lambda samples: Prediction(linear(model["head"], features(samples)))

    def random_state(self, experience: Experience) -> np.random.RandomState:
        """Returns the generator for an experience's new parameters. The last number keeps it apart from any epoch's."""
        return np.random.RandomState([self.config.seed, experience.index, 2**16])

    def grown_head(self, head: PyTree, random: np.random.RandomState, classes: int) -> PyTree:
        """Returns the classifier with an output for each of `classes`. `head` is the one so far, or None."""
        width = self.backbone.spec.block.width
        head = head or {"kernel": np.zeros((width, 0), np.float32), "bias": np.zeros(0, np.float32)}
        new = classes - len(head["bias"])
        kernel = np.hstack([head["kernel"], np.float32(0.02 * random.randn(width, new))])
        return {"kernel": kernel, "bias": np.pad(head["bias"], (0, new))}

    def task(self, experience: Experience, constants: dict[str, Any], predicts: bool = True) -> Task:
        """Describes the training for the gradient loop. `predicts` says whether an epoch's model can be scored."""
        predictor = functools.partial(self.predictor, known=experience.known) if predicts else None
        return rehearsal.task(
            self.config, experience, self, constants | {"frozen": self.frozen()}, buffer=None, predictor=predictor
        )

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the floating-point operations for one sample in one step."""
        spec = self.backbone.spec
        return 4.0 * token_shape[0] * spec.depth * spec.block.width * (4 * spec.block.width + 2 * spec.block.hidden)
