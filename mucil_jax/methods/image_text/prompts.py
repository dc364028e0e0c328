"""Prompts on a frozen backbone, with no exemplars: L2P and DualPrompt (Wang et al., 2022)."""

import abc
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mucil_jax.config.schema import Precision, Scenario
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.image_text.base import StreamMethod, class_loss_terms, samples_of
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Experience, State
from mucil_jax.methods.tags import ADAM_SETTINGS, ALL_BUT_ONLINE, ALL_SCENARIOS, Tags
from mucil_jax.nn.bottleneck import linear
from mucil_jax.nn.vectors import cosine
from mucil_jax.training.loop import fit
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any


class _Prompting(StreamMethod):
    """The base of methods that choose prompts by matching keys with a query: the sample's features without prompts.

    Each sample chooses for itself, because a vote over the batch would give the task away.
    """

    tags: ClassVar[Tags] = Tags(settings=(*ADAM_SETTINGS, "train.precision"), has_concepts=False)
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "train.epochs": 5,
        "train.batch_size": 16,
        "train.learning_rate": 0.03 * 16 / 256,
        "train.final_learning_rate": 1.0,
        "train.weight_decay": 0.0,
        "train.clip_norm": 1.0,
        "options.key_weight": 1.0,
    }

    @abc.abstractmethod
    def grown(self, model: PyTree, random: np.random.RandomState) -> PyTree:
        """Returns the model with the prompts and keys that a new experience needs. It is empty before the first."""

    @abc.abstractmethod
    def prompted(
        self, frozen: PyTree, tuned: PyTree, samples: Samples, queries: Array, training: Precision | None
    ) -> tuple[Array, Array]:
        """Returns the prompted features, and the cosine of each query with the keys that it chose.

        `training` is the precision to train in, and None when predicting.
        """

    def _queries(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.backbone.apply(frozen, samples, {}).features

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.prompted(frozen, tuned, samples, self._queries(frozen, tuned, samples), None)[0]

    def learn(self, state: State | None, experience: Experience) -> State:
        """Grows the prompts and the head, and trains both. The queries never change, so they are computed once."""
        random = self.random_state(experience)
        train = experience.train
        classes = len(experience.known.classes)
        model = self.grown(state.model if state else {}, random)
        model["head"] = self.grown_head(model.get("head"), random, classes)
        queries = self.map_samples(samples_of(experience), self._queries, {})
        task = self.task(experience, {"is_current": np.isin(np.arange(classes), train.labels)})
        task = dataclasses.replace(task, rows=lambda chosen: train.rows(chosen) | {"queries": queries[chosen]})
        return State(fit(model, task, self.config.train, experience.monitor))

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        """Returns the cross-entropy over this experience's classes, less a reward for keys near their queries."""
        rows = batch.rows
        precision = self.config.train.precision
        features, match = self.prompted(constants["frozen"], params, rows["inputs"], rows["queries"], precision)
        logits = jnp.where(constants["is_current"], linear(params["head"], features), -1e4)
        terms = class_loss_terms(logits, rows["labels"], batch, totals)
        match = masked_mean(match, batch.mask, totals["rows"])
        return terms | {"loss": terms["loss"] - self.config.options["key_weight"] * match, "key_match": match}

    def uniform(self, random: np.random.RandomState, *shape: int) -> np.ndarray:
        """Draws vectors of the backbone's width, uniformly from -1 to 1."""
        return random.uniform(-1, 1, (*shape, self.backbone.spec.block.width)).astype(np.float32)


class L2p(_Prompting):
    """Appends to a sample's tokens the prompts, from one pool, whose keys best match its query."""

    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    defaults: ClassVar[Mapping[str, Any]] = {
        **_Prompting.defaults,
        "options.pool": 10,
        "options.length": 10,
        "options.chosen": 4,
    }

    def check(self) -> None:
        super().check()
        options = self.config.options
        if not (options["length"] and 1 <= options["chosen"] <= options["pool"]):
            raise ConfigError(
                Setting("options.length"),
                " and ",
                Setting("options.chosen"),
                " must be at least 1, and the latter at most ",
                Setting("options.pool"),
                ".",
            )

    def grown(self, model: PyTree, random: np.random.RandomState) -> PyTree:
        pool = self.config.options["pool"]
        length = self.config.options["length"]
        return dict(model) or {"prompts": self.uniform(random, pool, length), "keys": self.uniform(random, pool)}

    def prompted(
        self, frozen: PyTree, tuned: PyTree, samples: Samples, queries: Array, training: Precision | None
    ) -> tuple[Array, Array]:
        match, chosen = jax.lax.top_k(cosine(queries[:, None], tuned["keys"]), self.config.options["chosen"])
        prompts = tuned["prompts"][chosen].reshape(len(queries), -1, queries.shape[1])
        if not self.backbone.spec.is_vilt:  # Like its words, prompts are centred on the token of an empty patch.
            prompts = prompts * frozen["text_norm"]["scale"] + frozen["text_norm"]["bias"]
        outputs = self.backbone.apply(frozen, samples, {"prompts": prompts}, training or "float32")
        return outputs.tokens[:, -prompts.shape[1] :].mean(axis=1) + outputs.text, match.sum(axis=1)


class DualPrompt(_Prompting):
    """Adds prefixes to attention's keys and values: shared ones in two blocks, then a task's own in the next three."""

    scenarios: ClassVar[Collection[Scenario]] = ALL_BUT_ONLINE
    defaults: ClassVar[Mapping[str, Any]] = {
        **_Prompting.defaults,
        "options.shared_length": 5,
        "options.expert_length": 10,
    }

    def grown(self, model: PyTree, random: np.random.RandomState) -> PyTree:
        options = self.config.options
        expert = {"prefix": self.uniform(random, 3, 2, options["expert_length"]), "key": self.uniform(random)}
        model = model or {"shared": self.uniform(random, 2, 2, options["shared_length"]), "experts": []}
        return model | {"experts": [*model["experts"], expert]}

    def prompted(
        self, frozen: PyTree, tuned: PyTree, samples: Samples, queries: Array, training: Precision | None
    ) -> tuple[Array, Array]:
        experts = tuned["experts"][-1:] if training else tuned["experts"]
        match = cosine(queries[:, None], jnp.stack([expert["key"] for expert in experts]))
        chosen = jnp.stack([expert["prefix"] for expert in experts])[match.argmax(axis=1)]
        shared = jnp.broadcast_to(tuned["shared"], (len(queries), *tuned["shared"].shape))
        by_block = [*shared.swapaxes(0, 1), *chosen.swapaxes(0, 1)]
        tuning = {"blocks": {"prefix": _stacked_prefixes(by_block, self.backbone.spec.depth)}}
        return self.backbone.apply(frozen, samples, tuning, training or "float32").features, match.max(axis=1)


def _stacked_prefixes(by_block: list[Float[Array, "batch 2 length width"]], depth: int) -> dict[str, Any]:
    """Pads the first blocks' prefixes to one length and to `depth` blocks, with a mask, for the scan over blocks."""
    empty = by_block[0][:, :, :0]
    by_block = (by_block + [empty] * depth)[:depth]
    lengths = np.array([prefix.shape[2] for prefix in by_block])
    longest = lengths.max()
    padded = jnp.stack([jnp.pad(part, [(0, 0), (0, 0), (0, longest - part.shape[2]), (0, 0)]) for part in by_block])
    mask = np.repeat(np.arange(longest) < lengths[:, None, None], len(empty), axis=1)
    return {"keys": padded[:, :, 0], "values": padded[:, :, 1], "mask": mask}
