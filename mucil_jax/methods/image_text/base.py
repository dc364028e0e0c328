"""What all of them share: the backbone, a linear classifier that grows, AdamW's schedule, and running over a split."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import optax
from jaxtyping import Array

from mucil_jax.config.schema import Config, TrainConfig
from mucil_jax.errors import MucilError
from mucil_jax.methods import rehearsal
from mucil_jax.methods.image_text.backbone import Backbone, load_backbone
from mucil_jax.methods.image_text.samples import Captioned, rows_per_device
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Experience, Input, Known, Predictor, map_all
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import progress
from mucil_jax.training.loop import Task
from mucil_jax.training.step import Batch, Objective, Scalars, masked_mean

PyTree = Any

_WARM_UP = 0.1


def adamw(config: TrainConfig, rates: Mapping[str, float], steps: int) -> optax.GradientTransformation:
    """Each part of the model has its own peak rate. That rises for a tenth of the steps, then falls in a line."""

    def part(peak: float) -> optax.GradientTransformation:
        warm = max(round(_WARM_UP * steps), 1)
        rising = optax.linear_schedule(peak / warm, peak, warm - 1)
        falling = optax.linear_schedule(peak, min(config.final_learning_rate, peak), steps - warm + 1)
        return optax.adamw(optax.join_schedules([rising, falling], [warm - 1]), weight_decay=config.weight_decay)

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.partition({name: part(rate) for name, rate in rates.items()}, lambda model: {it: it for it in model}),
    )


def class_terms(logits: Array, labels: Array, batch: Batch, totals: Scalars) -> Scalars:
    mean = functools.partial(masked_mean, mask=batch.mask, total=totals["rows"])
    return {"loss": mean(class_loss(logits, labels)), "accuracy": mean(logits.argmax(axis=1) == labels)}


def classify(head: Mapping[str, Any], features: Any) -> Any:
    return features @ head["kernel"] + head["bias"]


def samples_of(experience: Experience) -> Captioned:
    assert isinstance(experience.train.features, Captioned)
    return experience.train.features


class StreamMethod:
    """A subclass defines `learn` and `features`, and is its own objective, with `losses`."""

    input: ClassVar[Input] = "samples"

    def __init__(self, config: Config) -> None:
        self.config, self._compiled = config, dict[Callable[..., PyTree], Any]()
        if negative := [k for k, v in config.options.items() if k != "deviations" and not isinstance(v, str) and v < 0]:
            raise MucilError(f"options.{negative[0]} cannot be negative.")
        if config.image_encoder.precision != "float32" or config.replay.balanced:
            raise MucilError(f"{config.method} has no use for image_encoder.precision or replay.balanced. Unset them.")
        self.check()

    def check(self) -> None:
        """Raises for settings that it cannot work with."""
        if self.config.replay.strategy != "none":
            raise MucilError(f"{self.config.method} keeps no exemplars. Leave replay.strategy unset.")

    @functools.cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.config)

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        """What the classifier reads. `tuned` is the model without its `head`."""
        raise NotImplementedError

    def totals(self, constants: PyTree, batch: Batch) -> Scalars:
        return {"rows": batch.mask.sum()}

    def mapped(self, function: Callable[..., PyTree], model: PyTree) -> parallel.RowMap:
        """`function(frozen, tuned, rows)` for any number of rows. The head is left out, so it compiles only once."""
        if function not in self._compiled:
            self._compiled[function] = lambda shared, rows: function(*shared, rows)
        tuned = {name: value for name, value in model.items() if name != "head"}
        rows = min(rows_per_device(), self.config.train.micro_batch_size or rows_per_device())
        return parallel.RowMap(self._compiled[function], (self._frozen_on_devices, tuned), rows)

    def frozen(self) -> PyTree:
        return self.backbone.params

    @functools.cached_property
    def _frozen_on_devices(self) -> parallel.OnDevices:
        return parallel.OnDevices(parallel.replicate(self.frozen()))

    def over(self, samples: Captioned, function: Callable[..., PyTree], model: PyTree) -> PyTree:
        with progress("Reading the training images", len(samples)) as advance:
            return map_all(self.mapped(function, model), samples, advance)

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        features = self.mapped(self.features, model)
        return lambda samples: Prediction(classify(model["head"], features(samples)))

    def random(self, experience: Experience) -> np.random.RandomState:
        return np.random.RandomState([self.config.seed, experience.index, 2**16])

    def grown_head(self, head: PyTree, random: np.random.RandomState, classes: int) -> PyTree:
        width = self.backbone.spec.block.width
        head = head or {"kernel": np.zeros((width, 0), np.float32), "bias": np.zeros(0, np.float32)}
        new = classes - len(head["bias"])
        kernel = np.hstack([head["kernel"], np.float32(0.02 * random.randn(width, new))])
        return {"kernel": kernel, "bias": np.pad(head["bias"], (0, new))}

    def task(self, experience: Experience, constants: dict[str, Any], predicts: bool = True) -> Task:
        objective: Objective = self  # type: ignore[assignment]
        predictor = functools.partial(self.predictor, known=experience.known) if predicts else None
        return rehearsal.task(
            self.config, experience, objective, constants | {"frozen": self.frozen()}, None, predictor
        )

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        spec = self.backbone.spec
        return 4.0 * token_shape[0] * spec.depth * spec.block.width * (4 * spec.block.width + 2 * spec.block.hidden)
