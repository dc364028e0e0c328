"""EASE (Zhou et al., 2024): an adapter for each task, and class means in every adapter's space. No exemplars."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.special
from jaxtyping import Array, Float, Int

from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.image_text.base import StreamMethod, adamw, class_loss_terms, samples_of
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Experience, Known, Predictor, State
from mucil_jax.methods.tags import LOOP_SETTINGS, Tags
from mucil_jax.nn.outputs import Prediction
from mucil_jax.nn.vectors import cosine, unit_length
from mucil_jax.training.loop import fit
from mucil_jax.training.step import Batch, Scalars

PyTree = Any
Means = Float[np.ndarray, "class space width"]  # A space is the features under one task's adapter.


def completed(old: Means, own: Int[np.ndarray, " class"], new: Means) -> Means:
    """Returns the means of all classes in all spaces, old classes first.

    An old class's images are gone, so its mean in the newest space is a mix of the new classes' means. The weights are
    their likeness to it in its `own` space, which is the one that it was learned in.
    """
    likeness = np.einsum("ow,now->on", unit_length(old[np.arange(len(old)), own]), unit_length(new[:, own]))
    mixed = scipy.special.softmax(likeness, axis=1) @ new[:, -1]
    return np.concatenate([np.concatenate([old, mixed[:, None]], axis=1), new])


def class_scores(features: np.ndarray, means: Means, own: np.ndarray, others_weight: float) -> np.ndarray:
    """Scores each class by the cosine with its mean in its own space, plus a share of the mean cosine in the others."""
    spaces = means.shape[1]
    weights = np.where(own[:, None] == np.arange(spaces), 1, others_weight / max(spaces - 1, 1)).astype(np.float32)
    return np.einsum("isw,csw->ic", unit_length(features), unit_length(means) * weights[..., None], optimize=True)


class Ease(StreamMethod):
    """Trains a new adapter in each experience, and classifies by class means under all the adapters."""

    tags: ClassVar[Tags] = Tags(settings=(*LOOP_SETTINGS, "train.precision", "train.tuning_scale"), has_concepts=False)
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "train.epochs": 20,
        "train.batch_size": 16,
        "train.learning_rate": 1e-3,
        "train.final_learning_rate": 0.0,
        "train.weight_decay": 0.02,
        "train.clip_norm": 0.0,
        "options.rank": 64,
        "options.others_weight": 0.1,
        "options.logit_scale": 16.0,
    }

    def check(self) -> None:
        super().check()
        if self.config.train.keep == "best":
            raise ConfigError(
                "ease can predict only once an experience is over, so it has no ", Setting("train.keep", "best"), "."
            )

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.backbone.apply(frozen, samples, {"blocks": tuned}).features

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        """Returns the cross-entropy of a cosine classifier over this experience's classes alone."""
        tuning = {"blocks": {"adapter": params["adapter"]}}
        precision = self.config.train.precision
        features = self.backbone.apply(constants["frozen"], batch.rows["inputs"], tuning, precision).features
        logits = self.config.options["logit_scale"] * cosine(features[:, None], params["head"])
        return class_loss_terms(logits, (batch.rows["labels"] - constants["first"]).clip(0), batch, totals)

    def learn(self, state: State | None, experience: Experience) -> State:
        """Trains the experience's adapter, and adds its classes' means."""
        spec = self.backbone.spec
        width = spec.block.width
        rank = self.config.options["rank"]
        labels = experience.train.labels
        classes = np.unique(labels)
        random = self.random_state(experience)
        adapter = {
            "down": np.float32(random.uniform(-1, 1, (spec.depth, width, rank)) / width**0.5),
            "up": np.zeros((spec.depth, rank, width), np.float32),
        }
        params = {"adapter": adapter, "head": np.float32(0.02 * random.randn(len(classes), width))}
        task = self.task(experience, {"first": classes[0]}, predicts=False)
        train = self.config.train
        rates = {"head": train.learning_rate, "adapter": train.learning_rate * train.tuning_scale}
        task = dataclasses.replace(task, optimizer=functools.partial(adamw, train, rates))
        adapters = list(state.model["adapters"]) if state else []
        adapters.append(fit(params, task, self.config.train, experience.monitor)["adapter"])
        samples = samples_of(experience)
        features = np.stack([self.map_samples(samples, self.features, {"adapter": each}) for each in adapters], axis=1)
        means = np.stack([features[labels == label].mean(axis=0) for label in classes])
        own = np.full(len(classes), len(adapters) - 1, np.int32)
        if state:
            means = completed(state.model["means"], state.model["own"], means)
            own = np.concatenate([state.model["own"], own])
        return State({"adapters": adapters, "means": means, "own": own})

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from samples to their class logits. It runs the backbone once for each adapter."""
        options = self.config.options
        spaces = [self.mapped(self.features, {"adapter": adapter}) for adapter in model["adapters"]]

        def predict(samples: Samples) -> Prediction:
            features = np.stack([space(samples) for space in spaces], axis=1)
            scores = class_scores(features, model["means"], model["own"], options["others_weight"])
            return Prediction(options["logit_scale"] * scores)

        return predict
