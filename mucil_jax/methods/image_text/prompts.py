"""Prompts on a frozen backbone, with no exemplars: L2P and DualPrompt (Wang et al., 2022)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mucil_jax.config.schema import Precision
from mucil_jax.errors import MucilError
from mucil_jax.methods.image_text.base import StreamMethod, class_terms, classify, samples_of
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Experience, State
from mucil_jax.nn.vectors import cosine
from mucil_jax.training.loop import fit
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any


class _Prompting(StreamMethod):
    """A sample's query is its unprompted feature. Each sample chooses for itself: a vote would give the task away."""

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

    def grown(self, model: PyTree, random: np.random.RandomState) -> PyTree:
        raise NotImplementedError

    def prompted(
        self, frozen: PyTree, tuned: PyTree, samples: Samples, queries: Array, training: Precision | None
    ) -> tuple[Array, Array]:
        """The features, and the cosine of each query with the keys that it chose."""
        raise NotImplementedError

    def _queries(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.backbone.apply(frozen, samples, {}).features

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.prompted(frozen, tuned, samples, self._queries(frozen, tuned, samples), None)[0]

    def learn(self, state: State | None, experience: Experience) -> State:
        random, train, classes = self.random(experience), experience.train, len(experience.known.classes)
        model = self.grown(state.model if state else {}, random)
        model["head"] = self.grown_head(model.get("head"), random, classes)
        queries = self.over(samples_of(experience), self._queries, {})
        task = self.task(experience, {"is_current": np.isin(np.arange(classes), train.labels)})
        task = dataclasses.replace(task, rows=lambda chosen: train.rows(chosen) | {"queries": queries[chosen]})
        return State(fit(model, task, self.config.train, experience.monitor))

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        rows, precision = batch.rows, self.config.train.precision
        features, match = self.prompted(constants["frozen"], params, rows["inputs"], rows["queries"], precision)
        logits = jnp.where(constants["is_current"], classify(params["head"], features), -1e4)
        terms, match = (
            class_terms(logits, rows["labels"], batch, totals),
            masked_mean(match, batch.mask, totals["rows"]),
        )
        return terms | {"loss": terms["loss"] - self.config.options["key_weight"] * match, "key_match": match}

    def uniform(self, random: np.random.RandomState, *shape: int) -> np.ndarray:
        return random.uniform(-1, 1, (*shape, self.backbone.spec.block.width)).astype(np.float32)


class L2p(_Prompting):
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
            raise MucilError(
                "options.length and options.chosen must be at least 1, and the latter at most options.pool."
            )

    def grown(self, model: PyTree, random: np.random.RandomState) -> PyTree:
        pool, length = self.config.options["pool"], self.config.options["length"]
        return dict(model) or {"prompts": self.uniform(random, pool, length), "keys": self.uniform(random, pool)}

    def prompted(
        self, frozen: PyTree, tuned: PyTree, samples: Samples, queries: Array, training: Precision | None
    ) -> tuple[Array, Array]:
        match, chosen = jax.lax.top_k(cosine(queries[:, None], tuned["keys"]), self.config.options["chosen"])
        prompts = tuned["prompts"][chosen].reshape(len(queries), -1, queries.shape[1])
        if not self.backbone.spec.is_vilt:  # As its words do, they vary about an empty patch.
            prompts = prompts * frozen["text_norm"]["scale"] + frozen["text_norm"]["bias"]
        tokens = self.backbone.apply(frozen, samples, {"prompts": prompts}, training or "float32").tokens
        return tokens[:, -prompts.shape[1] :].mean(axis=1), match.sum(axis=1)


class DualPrompt(_Prompting):
    """Prefixes of keys and values: shared ones in the first two blocks, and a task's expert in the next three."""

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
        keys, prefixes = (jnp.stack([expert[name] for expert in experts]) for name in ("key", "prefix"))
        match, depth = cosine(queries[:, None], keys), self.backbone.spec.depth
        shared = jnp.broadcast_to(tuned["shared"], (len(queries), *tuned["shared"].shape))
        by_block = [*shared.swapaxes(0, 1), *prefixes[match.argmax(axis=1)].swapaxes(0, 1)]
        by_block = (by_block + [by_block[0][:, :, :0]] * depth)[:depth]
        lengths = np.array([prefix.shape[2] for prefix in by_block])
        padded = jnp.stack([jnp.pad(it, [(0, 0), (0, 0), (0, lengths.max() - it.shape[2]), (0, 0)]) for it in by_block])
        mask = np.repeat(np.arange(lengths.max()) < lengths[:, None, None], len(queries), axis=1)
        tuning = {"blocks": {"prefix": {"keys": padded[:, :, 0], "values": padded[:, :, 1], "mask": mask}}}
        return self.backbone.apply(frozen, samples, tuning, training or "float32").features, match.max(axis=1)
