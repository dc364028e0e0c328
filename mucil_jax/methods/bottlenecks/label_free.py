"""Label-Free CBM (Oikarinen et al., 2023), refitted in each experience on its images and the exemplars."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.methods import rehearsal
from mucil_jax.methods.abilities import HeatMaps, Inputs
from mucil_jax.methods.bottlenecks.pooled import PooledReader, refuse_attention_choice
from mucil_jax.methods.bottlenecks.shared_space import concept_cosines, require_one_model
from mucil_jax.methods.protocol import Experience, Known, State
from mucil_jax.nn.bottleneck import Layer, grown, linear, unit_features
from mucil_jax.nn.losses import class_loss, cosine
from mucil_jax.nn.outputs import Head, edit_values
from mucil_jax.nn.targets import concept_targets
from mucil_jax.training.replay import buffer as buffers

PyTree = Any

_HELD_OUT_ONE_IN = 10
_L1_SHARE = 0.99


def cubed_cosine(a: Float[Array, "image concept"], b: Float[Array, "image concept"]) -> Float[Array, ""]:
    """The mean over concepts of the cosine between two activation patterns, each centred over images and cubed."""
    # Scaled before cubing, which leaves the cosine as it is and keeps small activations from vanishing.
    a, b = (((x - x.mean(axis=0)) / jnp.sqrt(x.var(axis=0) + 1e-12)) ** 3 for x in (a, b))
    return cosine(a.T, b.T).mean()


@functools.partial(jax.jit, static_argnames="steps")
def fit_projection(
    kernel: Array, train: tuple[Array, Array], held_out: tuple[Array, Array], rate: float, steps: int
) -> Array:
    """Adam on (features, CLIP's scores). It keeps the step that does best on the held-out pair."""
    optimizer = optax.adam(rate)

    def step(carry: PyTree, _: None) -> tuple[PyTree, None]:
        kernel, moments, best, best_score = carry
        update, moments = optimizer.update(jax.grad(lambda k: -cubed_cosine(train[0] @ k, train[1]))(kernel), moments)
        kernel = kernel + update
        score = cubed_cosine(held_out[0] @ kernel, held_out[1])
        return (kernel, moments, jnp.where(score > best_score, kernel, best), jnp.maximum(score, best_score)), None

    return jax.lax.scan(step, (kernel, optimizer.init(kernel), kernel, -jnp.inf), length=steps)[0][2]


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
    return jax.lax.scan(step, (zeros, zeros), jnp.arange(steps))[0][0]


class LabelFree(PooledReader):
    """Its concepts imitate CLIP's image-text scores. The concept lists only say which concepts there are."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "er",
        "train.learning_rate": 1e-3,
        "options.projection_steps": 1000,
        "options.head_steps": 2000,
        "options.sparsity": 7e-4,
    }

    def __init__(self, config: Config) -> None:
        require_one_model(config)
        rehearsal.require_plain_replay(config)
        if min(config.options["projection_steps"], config.options["head_steps"]) < 1 or config.options["sparsity"] < 0:
            raise MucilError(
                "options.projection_steps and options.head_steps must be positive, and sparsity 0 or more."
            )
        self._config = config

    @staticmethod
    def forward(model: PyTree, pooled: Array) -> tuple[Array, Array]:
        concept_logits = (unit_features(pooled) @ model["projection"] - model["mean"]) / model["spread"]
        return linear(model["classifier"], concept_logits), concept_logits

    def learn(self, state: State | None, experience: Experience) -> State:
        config, known, buffer = self._config, experience.known, state.memory if state else None
        pooled, labels, photo_concepts, weights = rehearsal.pooled_examples(experience, buffer)
        features, targets = unit_features(pooled), concept_cosines(pooled, known.concept_anchors)
        random = np.random.RandomState([config.seed, experience.index])
        old = {"kernel": state.model["projection"], "bias": 0} if state else None
        held, rest = np.split(random.permutation(len(labels)), [len(labels) // _HELD_OUT_ONE_IN])
        held = held if len(held) > 2 else rest  # Two images always correlate perfectly.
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
        return State(model, buffer, buffers.count(buffer))

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        return Head(np.asarray(model["classifier"]["kernel"]), None, model["on"], model["off"])

    def concept_locator(
        self, model: PyTree, known: Known, block: int | None, head: int | None
    ) -> Callable[[Inputs], HeatMaps]:
        refuse_attention_choice(block, head)
        return self._grad_cam(model, known)
