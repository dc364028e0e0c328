"""Label-Free CBM (Oikarinen et al., 2023), refitted in each experience on its images and the exemplars."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.abilities import HeatMaps
from mucil_jax.methods.bottlenecks.pooled import PooledReader, refuse_attention_choice
from mucil_jax.methods.bottlenecks.shared_space import concept_cosines, require_joint_space
from mucil_jax.methods.protocol import Experience, ImageTokens, Known, State
from mucil_jax.methods.tags import ALL_BUT_ONLINE, Tags
from mucil_jax.nn.bottleneck import Layer, grown, linear, unit_features
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.outputs import Head, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.nn.vectors import cosine
from mucil_jax.training.replay import buffer as buffers

PyTree = Any

_HELD_OUT_ONE_IN = 10
_L1_SHARE = 0.99


def cubed_cosine(a: Float[Array, "image concept"], b: Float[Array, "image concept"]) -> Float[Array, ""]:
    """Returns the mean over concepts of the cosine between two sets of activations, each centred and cubed."""

    def cubed(x: Array) -> Array:
        # Scaled before cubing, which leaves the cosine as it is and keeps small activations from vanishing.
        return ((x - x.mean(axis=0)) / jnp.sqrt(x.var(axis=0) + 1e-12)) ** 3

    return cosine(cubed(a).T, cubed(b).T).mean()


@functools.partial(jax.jit, static_argnames="steps")
def fit_projection(
    kernel: Array, train: tuple[Array, Array], held_out: tuple[Array, Array], rate: float, steps: int
) -> Array:
    """Fits the map from features to concepts with Adam, and returns that of the step that did best on `held_out`.

    `train` and `held_out` are each a pair of features and CLIP's scores for them.
    """
    optimizer = optax.adam(rate)

    def similarity(kernel: Array, features: Array, targets: Array) -> Array:
        return cubed_cosine(features @ kernel, targets)

    def step(carry: PyTree, _: None) -> tuple[PyTree, None]:
        kernel, moments, best, best_score = carry
        gradient = jax.grad(lambda kernel: -similarity(kernel, *train))(kernel)
        update, moments = optimizer.update(gradient, moments)
        kernel = kernel + update
        score = similarity(kernel, *held_out)
        return (kernel, moments, jnp.where(score > best_score, kernel, best), jnp.maximum(score, best_score)), None

    (_, _, best, _), _ = jax.lax.scan(step, (kernel, optimizer.init(kernel), kernel, -jnp.inf), length=steps)
    return best


@functools.partial(jax.jit, static_argnames=("classes", "steps"))
def fit_sparse_head(x: Array, labels: Array, weights: Array, penalty: float, classes: int, steps: int) -> Layer:
    """Minimises weighted cross-entropy + penalty (0.99 |W|_1 + 0.01 |W|^2 / 2) by accelerated proximal descent."""
    padded = jnp.pad(x, [(0, 0), (0, 1)], constant_values=1) * jnp.sqrt(weights)[:, None]
    # The cross-entropy's curvature is at most half the largest eigenvalue of the inputs' second moment.
    rate = 2 / jnp.linalg.eigvalsh(padded.T @ padded)[-1]

    def step(carry: tuple[Layer, Layer], index: Array) -> tuple[tuple[Layer, Layer], None]:
        ahead = jax.tree.map(lambda now, before: now + index / (index + 3) * (now - before), *carry)
        gradient = jax.grad(lambda layer: class_loss(linear(layer, x), labels) @ weights)(ahead)
        moved = jax.tree.map(lambda value, slope: value - rate * slope, ahead, gradient)
        shrunk = jnp.sign(moved["kernel"]) * jax.nn.relu(jnp.abs(moved["kernel"]) - rate * penalty * _L1_SHARE)
        return (moved | {"kernel": shrunk / (1 + rate * penalty * (1 - _L1_SHARE))}, carry[0]), None

    zeros = {"kernel": jnp.zeros((x.shape[1], classes)), "bias": jnp.zeros(classes)}
    (layer, _), _ = jax.lax.scan(step, (zeros, zeros), jnp.arange(steps))
    return layer


class LabelFree(PooledReader):
    """A CBM whose concepts imitate CLIP's image-text scores. The concept lists only say which concepts there are."""

    scenarios: ClassVar[Collection[Scenario]] = ALL_BUT_ONLINE
    tags: ClassVar[Tags] = Tags(settings=("replay.strategy", "replay.size", "train.learning_rate"))
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "er",
        "train.learning_rate": 1e-3,
        "options.projection_steps": 1000,
        "options.head_steps": 2000,
        "options.sparsity": 7e-4,
    }

    def __init__(self, config: Config) -> None:
        require_joint_space(config)
        rehearsal.require_plain_replay(config)
        if min(config.options["projection_steps"], config.options["head_steps"]) < 1 or config.options["sparsity"] < 0:
            raise ConfigError(
                Setting("options.projection_steps"),
                " and ",
                Setting("options.head_steps"),
                " must be positive, and ",
                Setting("options.sparsity"),
                " 0 or more.",
            )
        self._config = config

    @staticmethod
    def forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
        """Returns class logits, and the standardised concept logits that they are computed from."""
        concept_logits = (unit_features(pooled) @ model["projection"] - model["mean"]) / model["spread"]
        return linear(model["classifier"], concept_logits), concept_logits

    def learn(self, state: State | None, experience: Experience) -> State:
        """Fits the concepts to CLIP's scores, then a sparse classifier to the concepts, and refills the buffer."""
        config = self._config
        known = experience.known
        buffer = state.memory if state else None
        pooled, labels, photo_concepts, weights = rehearsal.pooled_examples(experience, buffer)
        features = unit_features(pooled)
        targets = concept_cosines(pooled, known.concept_anchors)
        random = np.random.RandomState([config.seed, experience.index])
        old = {"kernel": state.model["projection"], "bias": 0} if state else None
        held, rest = np.split(random.permutation(len(labels)), [len(labels) // _HELD_OUT_ONE_IN])
        if len(held) <= 2:  # Two images always correlate perfectly.
            held = rest
        projection = fit_projection(
            grown(old, features.shape[1], len(known.concepts), random)["kernel"],
            (features[rest], targets[rest]),
            (features[held], targets[held]),
            config.train.learning_rate,
            config.options["projection_steps"],
        )
        raw = features @ np.asarray(projection)
        model = {"projection": projection, "mean": raw.mean(axis=0), "spread": raw.std(axis=0) + 1e-8}
        values = (raw - model["mean"]) / model["spread"]
        model["classifier"] = fit_sparse_head(
            values, labels, weights, config.options["sparsity"], len(known.classes), config.options["head_steps"]
        )
        model["on"], model["off"] = edit_values(values, concept_targets(known.matrix, labels, photo_concepts))
        buffer = rehearsal.next_buffer(config, experience, buffer, self.predictor(model, known))
        return State(model=model, memory=buffer, exemplars=buffers.count(buffer))

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        """Returns the sparse classifier, as the head on which concepts are edited."""
        return Head(weights=np.asarray(model["classifier"]["kernel"]), bias=None, on=model["on"], off=model["off"])

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function from images' tokens to a Grad-CAM map of each concept."""
        refuse_attention_choice(block, head)
        return self._grad_cam(model, known)
