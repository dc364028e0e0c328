"""Training adapters in a pretrained image encoder, as RanPAC does on its first task (McDonnell et al., 2023).

Two things are added for images smaller than the encoder's own size. The position embeddings train too. And the encoder
learns to give what it would give at its own size, which for DINOv2 carries over to later classes better than labels do.
"""

import dataclasses
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from mucil_jax.config.schema import Config
from mucil_jax.encoders.protocols import Network
from mucil_jax.encoders.tuned import merged
from mucil_jax.encoders.vision import PretrainedImageEncoder
from mucil_jax.encoders.weights import Params
from mucil_jax.files.images import ImageSource
from mucil_jax.nn.adapter import new_adapter
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.vectors import cosine, unit_length
from mucil_jax.training.loop import Task, fit
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import Batch, PureObjective, Scalars, masked_mean

VERSION = 2  # Trained adapters are cached. Raise this when the same inputs would give others.
BATCH_SIZE = 16

_MOST_EPOCHS = 3
_LEARNING_RATE = 1e-3
_LOGIT_SCALE = 10.0
_SHORTEST_CROP = 0.6  # As a share of each side.


@dataclasses.dataclass(frozen=True)
class _Objective(PureObjective):
    """The cross-entropy of a cosine classifier on the image's first token, and its distance from any target.

    The constants are the frozen weights.
    """

    apply: Network
    distillation: float

    def totals(self, constants: Params, batch: Batch) -> Scalars:
        return {"rows": batch.mask.sum()}

    def losses(self, params: Params, constants: Params, batch: Batch, totals: Scalars) -> Scalars:
        tokens = self.apply(merged(constants, params["tuned"]), batch.rows["inputs"])
        logits = _LOGIT_SCALE * cosine(tokens[:, :1], params["head"])
        loss = class_loss(logits, batch.rows["labels"])
        if "targets" in batch.rows:
            loss += self.distillation * (1 - (unit_length(tokens[:, 0]) * batch.rows["targets"]).sum(axis=1))
        return {"loss": masked_mean(loss, batch.mask, totals["rows"])}


def cropped(image: Image.Image, draws: Float[np.ndarray, "2 2"]) -> Image.Image:
    """Cuts out a part of an image. Of the draws from 0 to 1, the first two give its sides and the others its place."""
    whole = np.array(image.size)
    sides = np.ceil(whole * (_SHORTEST_CROP + (1 - _SHORTEST_CROP) * draws[0]))
    corner = np.rint((whole - sides) * draws[1])
    return image.crop((*corner, *(corner + sides)))


def train(
    encoder: PretrainedImageEncoder,
    images: Sequence[ImageSource],
    labels: Int[np.ndarray, " image"],
    first_tokens: Float[np.ndarray, "image width"],
    targets: Float[np.ndarray, "image width"] | None,
    config: Config,
    monitor: Monitor,
) -> Params:
    """Returns the tuned weights, for `TunedEncoder`.

    Args:
        encoder: The pretrained encoder.
        images: What to train on. Each is drawn up to three times, and cropped and mirrored at random.
        labels: Their classes, numbered from 0 without gaps.
        first_tokens: What the frozen encoder makes of them. The classifier starts from each class's mean.
        targets: What it makes of them at its own size, if that is larger.
        config: Gives the seed, the most steps, the targets' weight, and how a batch is split and saved.
        monitor: Saves unfinished work.
    """
    random = np.random.RandomState(config.seed)
    spec = encoder.spec
    tuned: Params = {f"block_{index}": new_adapter(spec.block.width, random) for index in range(spec.depth)}
    tuned["positions"] = encoder.params["positions"]
    means = (labels == np.arange(labels.max() + 1)[:, None]) @ unit_length(first_tokens)
    params = {"tuned": tuned, "head": unit_length(means).astype(np.float32)}

    steps = min(config.image_encoder.adapt_steps, math.ceil(_MOST_EPOCHS * len(images) / BATCH_SIZE))
    draws = np.resize(random.permutation(len(images)), steps * BATCH_SIZE)
    is_mirrored = random.rand(len(draws)) < 0.5
    crops = random.rand(len(draws), 2, 2)

    def pixels(position: int) -> np.ndarray:
        own = encoder.preprocess(cropped(images[draws[position]].load(), crops[position]))
        return own[:, ::-1] if is_mirrored[position] else own

    def rows(positions: np.ndarray) -> dict[str, np.ndarray]:
        side = encoder.preprocessing.size
        with ThreadPoolExecutor() as decoders:
            inputs = np.array(list(decoders.map(pixels, positions)), np.uint8).reshape(-1, side, side, 3)
        own = {"inputs": inputs, "labels": labels[draws[positions]].astype(np.int32)}
        return own if targets is None else own | {"targets": unit_length(targets[draws[positions]])}

    objective = _Objective(encoder.apply, config.image_encoder.adapt_distillation)
    task = Task(objective, constants=encoder.params, size=len(draws), rows=rows, seed=(config.seed, 0))
    loop = dataclasses.replace(
        config.train,
        epochs=1,
        batch_size=BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        final_learning_rate=0.0,
        weight_decay=0.0,
        clip_norm=0.0,
        muon_width=0,
    )
    return fit(params, task, loop, monitor)["tuned"]
