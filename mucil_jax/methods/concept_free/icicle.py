"""ICICLE (Rymarczyk et al., 2023) on frozen patch tokens: part prototypes for each class, and no exemplars.

Unlike the original, it has no augmentation, its prototypes start from their own class's patches, and old logits are
raised on training images, where the authors use test images. Its penalty on drift is 100 times the authors', with which
most old classes are lost here.
"""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.cluster.vq
from jaxtyping import Array, Float, Int

from mucil_jax.config.schema import Config
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.protocol import Examples, Experience, Input, Known, Predictor, State, map_all, predict_all
from mucil_jax.methods.tags import ADAM_SETTINGS, Tags
from mucil_jax.nn import prototypes
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import fit
from mucil_jax.training.step import Batch, Scalars, make_optimizer, masked_mean

PyTree = Any

_OLD_RATE = 1 / 3  # Of the learning rate, for the prototypes of earlier experiences.
_NEAR_PERCENTILE = 90
_IMAGES_TO_CLUSTER = 64  # For each class.


def task_offsets(
    logits: Float[np.ndarray, "image class"], task_of: Int[np.ndarray, " class"], share: float
) -> Float[np.ndarray, " class"]:
    """Returns what to add to each class's logit, so that each older task wins `share` of the newest task's images."""
    best = np.stack([logits[:, task_of == task].max(axis=1) for task in range(task_of[-1] + 1)], axis=1)
    return np.quantile(best[:, -1:] - best, share, axis=0)[task_of].astype(np.float32)


class Icicle:
    """Adds prototypes for each new class, holds the old ones' maps still, and evens out the tasks afterwards."""

    input: ClassVar[Input] = "tokens"
    tags: ClassVar[Tags] = Tags(settings=ADAM_SETTINGS, has_concepts=False)
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "train.epochs": 21,
        "train.batch_size": 80,
        "train.learning_rate": 3e-3,
        "train.final_learning_rate": 1.0,  # Above any starting rate, which keeps that constant.
        "train.weight_decay": 1e-3,
        "train.clip_norm": 0.0,
        "options.prototypes": 10,
        "options.width": 256,
        "options.cluster_weight": 0.8,
        "options.separation_weight": 0.08,
        "options.drift_weight": 1.0,
        "options.drift_share": 0.97,
        "options.old_share": 0.1,
    }

    def __init__(self, config: Config) -> None:
        options = config.options
        if config.replay.strategy != "none" or config.train.keep == "best":
            fix = Fix("Unset ", Setting("replay.strategy"), " and ", Setting("train.keep"), ".")
            raise ConfigError("icicle keeps no exemplars and its last epoch.", fix)
        if min(options["prototypes"], options["width"]) < 1 or min(options.values()) < 0:
            raise ConfigError(
                Setting("options.prototypes"),
                " and ",
                Setting("options.width"),
                " must be at least 1, and no option below 0.",
            )
        if max(options["drift_share"], options["old_share"]) > 1:
            raise ConfigError(
                Setting("options.drift_share"), " and ", Setting("options.old_share"), " are shares, from 0 to 1."
            )
        self._config = config
        self._embedding = prototypes.PatchEmbedding(options["width"])

    def learn(self, state: State | None, experience: Experience) -> State:
        """Trains for half of the epochs, moves the new prototypes onto real patches, and trains for the rest."""
        train = experience.train
        before = state.model if state else self._untrained(train)
        params = {
            "embedding": before["embedding"],
            "old": before["prototypes"],
            "new": self._clustered(before, experience),
        }
        half = self._config.train.epochs // 2
        params = self._trained(params, before, experience, half) if half else params
        params = params | {"new": self._pushed(params, train)}
        params = self._trained(params, before, experience, self._config.train.epochs - half)
        task_of = np.append(before["task_of"], [experience.index] * len(params["new"])).astype(np.int32)
        model = {
            "embedding": params["embedding"],
            "prototypes": np.concatenate([params["old"], params["new"]]),
            "task_of": task_of,
            "offsets": np.zeros(len(task_of), np.float32),
        }
        logits = np.asarray(predict_all(self.predictor(model, experience.known), train.features).class_logits)
        return State(model | {"offsets": task_offsets(logits, task_of, self._config.options["old_share"])})

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from images' tokens to their class logits."""

        def predict(model: PyTree, tokens: Array) -> Prediction:
            distances = prototypes.distances(self._embed(model["embedding"], tokens), model["prototypes"])
            return Prediction(prototypes.class_logits(distances) + model["offsets"])

        return parallel.RowMap(predict, model, parallel.rows_per_device())

    def totals(self, constants: PyTree, batch: Batch) -> Array:
        return batch.mask.sum()

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Array) -> Scalars:
        """Returns these rows' share of each term, over this experience's classes. `constants` is the earlier model."""
        options = self._config.options
        tokens = batch.rows["inputs"]
        labels = (batch.rows["labels"] - len(params["old"])).clip(0)
        patches = self._embed(params["embedding"], tokens)
        distances = prototypes.distances(patches, params["new"])
        nearest = distances.min(axis=(2, 3))
        is_own = labels[:, None] == jnp.arange(len(params["new"]))
        now = prototypes.similarity(prototypes.distances(patches, params["old"]))
        earlier = prototypes.distances(self._embed(constants["embedding"], tokens), constants["prototypes"])
        mean = functools.partial(masked_mean, mask=batch.mask, total=totals)
        terms = {
            "class_loss": mean(class_loss(prototypes.class_logits(distances), labels)),
            "cluster": mean((nearest * is_own).sum(axis=1)),
            "separation": mean(nearest.min(axis=1, where=~is_own, initial=options["width"])),
            "drift": mean(prototypes.drift(now, prototypes.similarity(earlier), options["drift_share"])),
        }
        loss = (
            terms["class_loss"]
            + options["cluster_weight"] * terms["cluster"]
            - options["separation_weight"] * terms["separation"]
            + options["drift_weight"] * terms["drift"]
        )
        return terms | {"loss": loss}

    def _embed(self, params: PyTree, tokens: Array) -> Array:
        return jnp.asarray(self._embedding.apply({"params": params}, tokens))

    def _untrained(self, train: Examples) -> PyTree:
        """Returns a model with random layers and no classes."""
        options = self._config.options
        tokens = np.zeros((1, *train.input_shape()), np.float16)
        return {
            "embedding": self._embedding.init(jax.random.key(self._config.seed), tokens)["params"],
            "prototypes": np.zeros((0, options["prototypes"], options["width"]), np.float32),
            "task_of": np.zeros(0, np.int32),
        }

    def _clustered(self, before: PyTree, experience: Experience) -> np.ndarray:
        """Starts each new class's prototypes by k-means on its patches, without those farthest from the old ones."""
        train = experience.train
        random = np.random.RandomState([self._config.seed, experience.index, 2**16])
        embed = parallel.RowMap(self._embed, before["embedding"], parallel.rows_per_device())
        old = before["prototypes"].reshape(-1, self._embedding.width)
        count = self._config.options["prototypes"]
        centres = []
        for label in np.unique(train.labels):
            rows = random.permutation(np.flatnonzero(train.labels == label))[:_IMAGES_TO_CLUSTER]
            patches = embed(train.features.take(rows)).reshape(-1, self._embedding.width)
            if len(old):
                # The mean squared distance to the old prototypes, but for a constant.
                remoteness = ((patches - old.mean(axis=0)) ** 2).sum(axis=1)
                patches = patches[remoteness <= np.percentile(remoteness, _NEAR_PERCENTILE)]
            start = np.resize(random.permutation(patches), (count, patches.shape[1]))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "One of the clusters is empty")  # It keeps its patch.
                centres.append(scipy.cluster.vq.kmeans2(patches, start, minit="matrix")[0])
        return np.stack(centres).astype(np.float32)

    def _pushed(self, params: PyTree, train: Examples) -> np.ndarray:
        """Returns, for each new prototype, the nearest training patch of its class."""

        def nearest(params: PyTree, rows: tuple[Array, Array]) -> tuple[Array, Array]:
            tokens, own = rows
            patches = self._embed(params, tokens)
            distances = jax.vmap(prototypes.distances)(patches[:, None], own[:, None])[:, 0, 0]
            return distances.min(axis=-1), jnp.take_along_axis(patches, distances.argmin(axis=-1)[..., None], axis=1)

        run = parallel.RowMap(nearest, params["embedding"], parallel.rows_per_device())
        pushed = []
        for label, own in enumerate(params["new"], len(params["old"])):
            features = train.of_classes(range(label, label + 1)).features
            distances, patches = map_all(lambda it, own=own: run((it, np.tile(own, (len(it), 1, 1)))), features)  # type: ignore[misc]
            pushed.append(patches[distances.argmin(axis=0), np.arange(len(own))])
        return np.stack(pushed)

    def _trained(self, params: PyTree, before: PyTree, experience: Experience, epochs: int) -> PyTree:
        """Runs the gradient loop. Only the layers decay, and the old prototypes move more slowly than the new."""
        train = dataclasses.replace(self._config.train, epochs=epochs)
        new = dataclasses.replace(train, weight_decay=0.0)
        old = dataclasses.replace(new, learning_rate=_OLD_RATE * train.learning_rate)
        parts = {"embedding": train, "new": new, "old": old}

        def optimizer(steps: int) -> optax.GradientTransformation:
            each = {name: make_optimizer(config, steps) for name, config in parts.items()}
            return optax.partition(each, {name: name for name in parts})

        task = rehearsal.task(self._config, experience, self, before, buffer=None, predictor=None)
        return fit(params, dataclasses.replace(task, optimizer=optimizer), train, experience.monitor)
