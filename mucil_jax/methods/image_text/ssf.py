"""Tuning with exemplars under a budget in bytes: SSF and full fine-tuning. Subclasses store exemplars in less."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from mucil_jax.config.schema import Precision
from mucil_jax.errors import MucilError, listing
from mucil_jax.methods import rehearsal
from mucil_jax.methods.image_text import compression, packing
from mucil_jax.methods.image_text.base import StreamMethod, adamw, class_terms, classify, samples_of
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.samples import Captioned
from mucil_jax.methods.image_text.single_stream import Samples, StreamOutputs, Tuning, ssf_shapes
from mucil_jax.methods.protocol import Experience, State
from mucil_jax.runtime.progress import log
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.step import Batch, Scalars

PyTree = Any

_SELECTIONS = {"herding": buffers.herding, "nearest": buffers.nearest_to_mean}
_AT_ONCE = 8


class Ssf(StreamMethod):
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "er",
        "train.epochs": 30,
        "train.batch_size": 32,
        "train.learning_rate": 1e-3,
        "train.final_learning_rate": 0.0,
        "train.weight_decay": 0.02,
        "train.clip_norm": 0.0,
        "options.selection": "herding",
        "options.swap_text": False,
        "options.backbone_learning_rate": 0.0,
    }

    def check(self) -> None:
        rehearsal.require_plain_replay(self.config)
        if self.config.options["selection"] not in _SELECTIONS:
            raise MucilError(f"options.selection must be {' or '.join(_SELECTIONS)}.")

    @property
    def _tunes_all(self) -> bool:
        return self.config.options["backbone_learning_rate"] > 0

    def frozen(self) -> PyTree:
        return None if self._tunes_all else self.backbone.params

    def outputs(
        self,
        frozen: PyTree,
        tuned: PyTree,
        samples: Samples,
        precision: Precision = "float32",
        head: int | None = None,
        in_blocks: Tuning | None = None,
    ) -> StreamOutputs:
        tuning = tuned.get("tuning", {})
        tuning = tuning | {"blocks": tuning.get("blocks", {}) | (in_blocks or {})}
        return self.backbone.apply(tuned.get("backbone", frozen), samples, tuning, precision, head)

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.outputs(frozen, tuned, samples).features

    def learn(self, state: State | None, experience: Experience) -> State:
        random, state = self.random(experience), state or State({})
        model = state.model or self._initial(random)
        model = model | {"head": self.grown_head(model.get("head"), random, len(experience.known.classes))}
        exemplars, labels = packing.unpack(state.memory)
        task = dataclasses.replace(
            self.task(experience, {"buffer": state.memory}),
            size=len(experience.train) + len(labels),
            rows=functools.partial(self._rows, experience, exemplars, np.array(labels, np.int32)),
            optimizer=self._optimizer,
        )
        model = fit(model, task, self.config.train, experience.monitor)
        if self.config.replay.strategy == "none" or not self.config.replay.budget:
            return State(model)
        budget = state.info.get("budget_bytes", 0)
        for label, allowed, kept in self._chosen(model, experience):
            exemplars, labels, budget = exemplars + kept, labels + [label] * len(kept), budget + allowed
        if bare := [name for label, name in enumerate(experience.known.classes) if label not in set(labels)]:
            log.warning("No exemplar of %s fits replay.budget.", listing(bare))
        return State(model, packing.pack(exemplars, labels), len(labels), {"budget_bytes": budget})

    def _initial(self, random: np.random.RandomState) -> PyTree:
        if self._tunes_all:
            return {"backbone": self.backbone.params}

        def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            return random.normal(path[-1].key == "scale", 0.02 * self.config.train.tuning_scale, leaf.shape).astype(
                np.float32
            )

        return {"tuning": jax.tree.map_with_path(draw, ssf_shapes(self.backbone.spec))}

    def _optimizer(self, steps: int) -> optax.GradientTransformation:
        train, backbone = self.config.train, self.config.options["backbone_learning_rate"]
        tuning = train.learning_rate * train.tuning_scale
        return adamw(train, {"head": train.learning_rate, "tuning": tuning, "backbone": backbone}, steps)

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        samples = self.samples(constants["buffer"], batch)
        features = self.outputs(constants["frozen"], params, samples, self.config.train.precision).features
        return class_terms(classify(params["head"], features), batch.rows["labels"], batch, totals)

    def samples(self, buffer: buffers.Buffer | None, batch: Batch) -> Samples:
        """The batch, with its exemplars read from the buffer on the device."""
        new, is_old = batch.rows["inputs"], batch.rows["exemplar"] >= 0
        if buffer is None:
            return new
        image = text = batch.rows["exemplar"].clip(0)
        if self.config.options["swap_text"]:
            text = packing.classmates(
                buffer, image, jax.vmap(jax.random.uniform)(jax.random.wrap_key_data(batch.seeds))
            )

        def tokens(name: str, places: str, rows: Array, length: int) -> tuple[Array, Array]:
            if name not in buffer["fields"]:
                return new.patches, new.places
            values = packing.read(buffer, name, rows, length)
            if places in buffer["fields"]:
                return values, packing.read(buffer, places, rows, length, padding=-1)
            return values, packing.counting(buffer, name, rows, length)

        old = Samples(
            *tokens("patches", "places", image, new.places.shape[1]),
            packing.read(buffer, "grid", image, 2),
            *tokens("words", "word_places", text, new.words.shape[1]),
        )
        return jax.tree.map(lambda a, b: jnp.where(is_old.reshape(-1, *[1] * (a.ndim - 1)), a, b), old, new)

    def _chosen(self, model: PyTree, experience: Experience) -> Iterator[tuple[int, int, list[Exemplar]]]:
        """Each new class's label, budget and exemplars. The unit is its average image with its longest text."""
        samples, labels = samples_of(experience), experience.train.labels
        features, sizes, notes = self.over(samples, self._survey, model)
        spec, empty = self.backbone.spec, compression.whole(jax.tree.map(lambda leaf: leaf[0], samples.blank(1)))
        for label in np.unique(labels).tolist():
            rows = np.flatnonzero(labels == label)
            order = rows[_SELECTIONS[self.config.options["selection"]](features[rows])]
            unit = 3 * spec.patch**2 * sizes[rows, 0].mean() + empty["words"].itemsize * sizes[rows, 1].max()
            budget = math.ceil(self.config.replay.budget * (packing.cost(empty) + unit))
            yield label, budget, packing.within(budget, self._candidates(model, samples, order, label, notes))

    def _survey(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> tuple[Array, Array, PyTree]:
        features, notes = self.examined(frozen, tuned, samples)
        sizes = [(places >= 0).sum(axis=1) for places in (samples.places, samples.word_places)]
        return features, jnp.stack(sizes, axis=1), notes

    def _candidates(
        self, model: PyTree, samples: Captioned, order: np.ndarray, label: int, notes: PyTree
    ) -> Iterator[Exemplar]:
        for rows in np.array_split(order, -(-len(order) // _AT_ONCE)):
            taken = samples.take(rows)
            found = self.annotated(model, taken, label, jax.tree.map(lambda leaf, rows=rows: leaf[rows], notes))
            for at in range(len(rows)):
                yield self.stored(*jax.tree.map(lambda leaf, at=at: leaf[at], (taken, found)))

    def examined(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> tuple[Array, PyTree]:
        """In one pass over the new samples: their features, and any notes on how to store each."""
        return self.features(frozen, tuned, samples), None

    def annotated(self, model: PyTree, samples: Samples, label: int, notes: PyTree) -> PyTree:
        """Notes that cost too much to take for all samples. It sees only those that may be stored."""
        return notes

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.whole(sample)

    def decoded(self, exemplar: Exemplar) -> np.ndarray | None:
        """The patches of an exemplar whose stored form a device cannot read."""
        return None

    def _rows(
        self, experience: Experience, exemplars: list[Exemplar], labels: np.ndarray, chosen: np.ndarray
    ) -> dict[str, Any]:
        """An epoch runs over the new samples and the exemplars alike. An exemplar's row need hold only its number."""
        samples, numbers = samples_of(experience), (chosen - len(experience.train)).astype(np.int32)
        inputs = samples.blank(len(chosen))
        for whole, new in zip(inputs, samples.take(chosen[numbers < 0]), strict=True):
            whole[numbers < 0] = new
        for at in np.flatnonzero(numbers >= 0):
            if (patches := self.decoded(exemplars[numbers[at]])) is not None:
                inputs.patches[at, : len(patches)], inputs.places[at, : len(patches)] = patches, range(len(patches))
        return {"inputs": inputs, "labels": np.append(experience.train.labels, labels)[chosen], "exemplar": numbers}


class Finetune(Ssf):
    defaults: ClassVar[Mapping[str, Any]] = {**Ssf.defaults, "options.backbone_learning_rate": 1e-5}
