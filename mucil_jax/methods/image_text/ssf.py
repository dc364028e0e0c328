"""Tuning with exemplars under a budget in bytes: SSF and full fine-tuning. Subclasses store exemplars in less."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from mucil_jax.config.schema import Precision
from mucil_jax.errors import ConfigError, Message, Setting, listing
from mucil_jax.methods import rehearsal
from mucil_jax.methods.image_text import compression, packing
from mucil_jax.methods.image_text.base import StreamMethod, adamw, class_loss_terms, samples_of
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.samples import Captioned
from mucil_jax.methods.image_text.single_stream import Samples, StreamOutputs, Tuning, ssf_shapes
from mucil_jax.methods.protocol import Experience, State
from mucil_jax.methods.tags import LOOP_SETTINGS, Tags
from mucil_jax.nn.bottleneck import linear
from mucil_jax.runtime.progress import log
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.step import Batch, Scalars

PyTree = Any

_SELECTIONS = {"herding": buffers.herding, "nearest": buffers.nearest_to_mean}
_AT_ONCE = 8


class _Survey(NamedTuple):
    """What one pass over the new samples finds.

    Attributes:
        features: By these, exemplars are ranked.
        patches: How many each sample has.
        words: Likewise.
        notes: What `Ssf.examined` says about how to store each.
    """

    features: Any
    patches: Any
    words: Any
    notes: PyTree


class Ssf(StreamMethod):
    """Tunes a scale and a shift after each of the backbone's layers (Lian et al., 2022), and replays whole exemplars.

    A subclass that stores exemplars in fewer bytes overrides `storage_rule`, `examined`, `annotated`, `stored` or
    `decoded`.
    """

    tags: ClassVar[Tags] = Tags(
        settings=(*LOOP_SETTINGS, "train.precision", "train.tuning_scale", "replay.budget"), has_concepts=False
    )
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
            raise ConfigError(Setting("options.selection"), f" must be {' or '.join(_SELECTIONS)}.")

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
        """Runs the backbone as `tuned` changes it. `in_blocks` is more tuning for its blocks."""
        tuning = tuned.get("tuning", {})
        tuning = tuning | {"blocks": tuning.get("blocks", {}) | (in_blocks or {})}
        return self.backbone.apply(tuned.get("backbone", frozen), samples, tuning, precision, head)

    def features(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> Array:
        return self.outputs(frozen, tuned, samples).features

    def learn(self, state: State | None, experience: Experience) -> State:
        """Trains on the new samples and the exemplars, and then adds exemplars of the new classes."""
        random = self.random_state(experience)
        state = state or State({})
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
        rule = self.storage_rule(model, state.info, experience)
        for label, allowed, kept in self._chosen(
            model | {name: np.array(it, np.float32) for name, it in rule.items()}, experience
        ):
            exemplars = exemplars + kept
            labels = labels + [label] * len(kept)
            budget += allowed
        left_out = [name for label, name in enumerate(experience.known.classes) if label not in labels]
        if left_out:
            log.warning(Message(f"No exemplar of {listing(left_out)} fits ", Setting("replay.budget"), "."))
        buffer = packing.pack(exemplars, labels)
        return State(model=model, memory=buffer, exemplars=len(labels), info={"budget_bytes": budget} | rule)

    def _initial(self, random: np.random.RandomState) -> PyTree:
        """Returns what trains, apart from the head: the whole backbone, or scales near 1 and shifts near 0."""
        if self._tunes_all:
            return {"backbone": self.backbone.params}

        def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            mean = 1.0 if path[-1].key == "scale" else 0.0
            return random.normal(mean, 0.02 * self.config.train.tuning_scale, leaf.shape).astype(np.float32)

        return {"tuning": jax.tree.map_with_path(draw, ssf_shapes(self.backbone.spec))}

    def _optimizer(self, steps: int) -> optax.GradientTransformation:
        train = self.config.train
        backbone = self.config.options["backbone_learning_rate"]
        tuning = train.learning_rate * train.tuning_scale
        return adamw(train, {"head": train.learning_rate, "tuning": tuning, "backbone": backbone}, steps)

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Scalars) -> Scalars:
        samples = self.samples(constants["buffer"], batch)
        features = self.outputs(constants["frozen"], params, samples, self.config.train.precision).features
        return class_loss_terms(linear(params["head"], features), batch.rows["labels"], batch, totals)

    def samples(self, buffer: buffers.Buffer | None, batch: Batch) -> Samples:
        """Returns the batch's samples, with its exemplars read from the buffer on the device."""
        new = batch.rows["inputs"]
        if buffer is None:
            return new
        is_old = batch.rows["exemplar"] >= 0
        image = batch.rows["exemplar"].clip(0)
        text = image
        if self.config.options["swap_text"]:
            draws = jax.vmap(jax.random.uniform)(jax.random.wrap_key_data(batch.seeds))
            text = packing.classmates(buffer, image, draws)

        def tokens(name: str, places: str, rows: Array, length: int) -> tuple[Array, Array]:
            if name not in buffer["fields"]:  # Compressed patches, which the host has decoded into the batch.
                return new.patches, new.places
            values = packing.read(buffer, name, rows, length)
            if places in buffer["fields"]:
                return values, packing.read(buffer, places, rows, length, padding=-1)
            return values, packing.positions(buffer, name, rows, length)

        patches, places = tokens("patches", "places", image, new.places.shape[1])
        words, word_places = tokens("words", "word_places", text, new.words.shape[1])
        grid = packing.read(buffer, "grid", image, 2)
        old = Samples(patches=patches, places=places, grid=grid, words=words, word_places=word_places)
        return jax.tree.map(lambda a, b: jnp.where(is_old.reshape(-1, *[1] * (a.ndim - 1)), a, b), old, new)

    def _chosen(self, model: PyTree, experience: Experience) -> Iterator[tuple[int, int, list[Exemplar]]]:
        """Yields each new class's label, its budget in bytes, and the exemplars that fit that.

        `replay.budget` counts samples that have the class's average image and its longest text.
        """
        samples = samples_of(experience)
        labels = experience.train.labels
        survey = self.map_samples(samples, self._survey, model)
        patch_bytes = 3 * self.backbone.spec.patch**2
        empty = compression.whole(jax.tree.map(lambda leaf: leaf[0], samples.blank(1)))
        for label in np.unique(labels).tolist():
            rows = np.flatnonzero(labels == label)
            order = rows[_SELECTIONS[self.config.options["selection"]](survey.features[rows])]
            content = patch_bytes * survey.patches[rows].mean() + empty["words"].itemsize * survey.words[rows].max()
            budget = math.ceil(self.config.replay.budget * (packing.cost(empty) + content))
            yield label, budget, packing.within(budget, self._candidates(model, samples, order, label, survey.notes))

    def _survey(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> _Survey:
        features, notes = self.examined(frozen, tuned, samples)
        patches = (samples.places >= 0).sum(axis=1)
        words = (samples.word_places >= 0).sum(axis=1)
        return _Survey(features=features, patches=patches, words=words, notes=notes)

    def _candidates(
        self, model: PyTree, samples: Captioned, order: np.ndarray, label: int, notes: PyTree
    ) -> Iterator[Exemplar]:
        """Yields a class's samples in `order` as exemplars. They are read a few at a time, as they are asked for."""
        for rows in np.array_split(order, math.ceil(len(order) / _AT_ONCE)):
            taken = samples.take(rows)
            found = self.annotated(model, taken, label, jax.tree.map(lambda leaf, rows=rows: leaf[rows], notes))
            for at in range(len(rows)):
                yield self.stored(*jax.tree.map(lambda leaf, at=at: leaf[at], (taken, found)))

    def storage_rule(self, model: PyTree, info: Mapping[str, Any], experience: Experience) -> dict[str, list[float]]:
        """Learns any numbers that say how to store exemplars. They join the model for that, and are kept in `info`."""
        return {}

    def examined(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> tuple[Array, PyTree]:
        """Returns the samples' features, and any notes on how to store each. It runs once on all the new samples."""
        return self.features(frozen, tuned, samples), None

    def annotated(self, model: PyTree, samples: Samples, label: int, notes: PyTree) -> PyTree:
        """Returns the final notes for samples that may be stored. It suits notes that cost too much to take for all."""
        return notes

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        """Returns one sample in the form that the buffer keeps."""
        return compression.whole(sample)

    def decoded(self, exemplar: Exemplar) -> np.ndarray | None:
        """Returns the patches of an exemplar whose stored form a device cannot read; None if it can."""
        return None

    def _rows(
        self, experience: Experience, exemplars: list[Exemplar], labels: np.ndarray, chosen: np.ndarray
    ) -> dict[str, Any]:
        """Reads a batch's rows, which count the new samples and then the exemplars.

        An exemplar is already on the device, so its row need hold only its number.
        """
        samples = samples_of(experience)
        numbers = (chosen - len(experience.train)).astype(np.int32)  # Negative for a new sample.
        inputs = samples.blank(len(chosen))
        for whole, new in zip(inputs, samples.take(chosen[numbers < 0]), strict=True):
            whole[numbers < 0] = new
        for at in np.flatnonzero(numbers >= 0):
            patches = self.decoded(exemplars[numbers[at]])
            if patches is not None:
                inputs.patches[at, : len(patches)] = patches
                inputs.places[at, : len(patches)] = range(len(patches))
        return {"inputs": inputs, "labels": np.append(experience.train.labels, labels)[chosen], "exemplar": numbers}


class Finetune(Ssf):
    """Trains all of the backbone's weights, in place of scales and shifts."""

    defaults: ClassVar[Mapping[str, Any]] = {**Ssf.defaults, "options.backbone_learning_rate": 1e-5}
