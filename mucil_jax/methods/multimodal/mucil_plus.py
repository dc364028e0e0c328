"""MuCIL with three changes: decoupled concepts, sampled concepts and patches, and replay from class statistics.

Sampling needs decoupled concepts, or the drawn concepts would reveal the class to each other. Where exemplars are
thinned, new images are thinned alike, or the model could tell them from exemplars.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.closed_form import classifier as closed_form
from mucil_jax.methods.multimodal.plus_objective import Gaussians, PlusConstants, PlusObjective, Teacher
from mucil_jax.methods.multimodal.plus_options import Options
from mucil_jax.methods.multimodal.reading import Constants, MultimodalReader, check_known, initial_params
from mucil_jax.methods.protocol import Examples, Experience, Input, Predictor, Rows, State
from mucil_jax.methods.tags import ADAM_SETTINGS, ALL_BUT_ONLINE, BUFFER_SETTINGS, Tags
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.sampling import ConceptTable
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import Task, fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import statistics

PyTree = Any

_LABEL_BYTES = 4
_VALUE_BYTES = 2  # Tokens are stored in half precision.


class MucilPlus(MultimodalReader):
    """Trains MuCIL's network on a few concepts and patches of each image, and by default needs no exemplars."""

    input: ClassVar[Input] = "tokens"
    scenarios: ClassVar[Collection[Scenario]] = ALL_BUT_ONLINE
    tags: ClassVar[Tags] = Tags(
        settings=(*ADAM_SETTINGS, *BUFFER_SETTINGS, "model", "loss", "replay.concepts", "train.precision"),
        takes_bare_classes=True,
    )
    defaults: ClassVar[Mapping[str, Any]] = {
        "loss.concept_weight": 3.0,
        "loss.grounding_weight": 1.0,
        "replay.strategy": "none",
        "replay.distill_weight": 1.0,
        "train.epochs": 10,
        "train.batch_size": 128,
        "train.learning_rate": 6e-3,
        "train.muon_width": 256,
        "train.final_learning_rate": 1e-5,
        "train.weight_decay": 1e-5,
        "train.clip_norm": 5.0,
    } | {f"options.{name}": value for name, value in vars(Options()).items()}

    def __init__(self, config: Config) -> None:
        options = Options(**config.options)
        options.check()
        rehearsal.require_plain_replay(config)
        if options.thinning != "none" and config.replay.strategy != "er":
            fix = Fix("Set ", Setting("replay.strategy", "er"), " too.")
            raise ConfigError(Setting("options.thinning"), " is for exemplars.", fix)
        if config.loss.concept_form == "code":
            fix = Fix("Leave ", Setting("loss.concept_form"), " unset.")
            raise ConfigError("mucil_plus has only the paper's form of the concept loss.", fix)
        super().__init__(config, Mucil(config.model, decoupled=options.decoupled, whitened=options.statistics))
        self._options = options
        self._objective = PlusObjective(rehearsal.LossSettings.of(config), options, self.network)

    def begin(self, state: State | None, experience: Experience) -> tuple[State, Task]:
        """Returns what the gradient loop starts from: the trainable parameters with updated statistics, and a task."""
        known = experience.known
        train = experience.train
        check_known(known)
        if state:
            params = dict(state.model)
            memory = dict(state.memory)
        else:
            params = dict(initial_params(self.network, self._config.seed, train.input_shape()[1], known))
            memory = {}
        constants = PlusConstants(Constants.of(known), ConceptTable.of(known.matrix))
        size = len(train)
        if self._options.statistics:
            constants, memory = self._with_statistics(constants, memory, experience)
            params.pop("whitening")
            size = max(size, self._options.draws_per_class * len(known.classes))

        def predictor(params: PyTree) -> Predictor:
            return self.predictor(params | constants.frozen, known)

        task = rehearsal.task(self._config, experience, self._objective, constants, memory.get("buffer"), predictor)
        task = dataclasses.replace(task, size=size, rows=functools.partial(_rows_repeating, train))
        return State(model=params, memory=memory), task

    def learn(self, state: State | None, experience: Experience) -> State:
        """Updates the statistics, trains on the experience, and refills the buffer if there is one."""
        state, task = self.begin(state, experience)
        model = fit(state.model, task, self._config.train, experience.monitor) | task.constants.frozen
        predictor = self.predictor(model, experience.known)
        thinning = self._thinning(model, task, experience)
        buffer = rehearsal.next_buffer(self._config, experience, task.buffer, predictor, thinning)
        return State(model=model, memory=state.memory | {"buffer": buffer}, exemplars=buffers.count(buffer))

    def _thinning(self, model: PyTree, task: Task, experience: Experience) -> rehearsal.Thinning | None:
        """Returns how to cut exemplars down to CLS and a few patches, or None if they stay whole."""
        if self._options.thinning == "none":
            return None
        tokens, width = experience.train.input_shape()
        count = self._options.sampled_patches
        if count >= tokens - 1:
            return None

        def attended(shared: tuple[PyTree, PlusConstants], rows: tuple[Any, Any]) -> Any:
            return self._objective.attended(*shared, *rows)

        def thin(rows: buffers.Buffer) -> np.ndarray:
            if self._options.thinning == "random":
                random = np.random.RandomState([self._config.seed, experience.index, 2**16])
                patches = random.rand(len(rows["labels"]), tokens - 1).argsort(axis=1)[:, :count]
            else:
                run = parallel.RowMap(attended, (model, task.constants), self._rows_per_device())
                patches = run((rows["inputs"], rows["labels"]))
            cls_and_patches = np.pad(patches + 1, [(0, 0), (1, 0)])
            return np.take_along_axis(rows["inputs"], cls_and_patches[..., None], axis=1)

        whole_bytes = _VALUE_BYTES * width * tokens + _LABEL_BYTES
        thin_bytes = _VALUE_BYTES * width * (1 + count) + _LABEL_BYTES
        return rehearsal.Thinning(capacity=self._config.replay.size * whole_bytes // thin_bytes, thin=thin)

    def _with_statistics(
        self, constants: PlusConstants, memory: dict[str, Any], experience: Experience
    ) -> tuple[PlusConstants, dict[str, Any]]:
        """Adds the new images to the class statistics and the teacher, and returns updated constants and memory."""
        options = self._options
        train = experience.train
        classes = len(experience.known.classes)
        pooled = train.features.pooled()
        updated = statistics.updated(memory.get("statistics"), pooled, train.labels, classes)
        memory = memory | {"statistics": updated}
        root = np.linalg.cholesky(statistics.covariance(updated)).T
        gaussians = Gaussians(
            means=updated["means"].astype(np.float32),
            root=np.float32(options.spread * root),
            is_current=np.bincount(train.labels, minlength=classes) > 0,
        )
        teacher = None
        if options.teacher_width:
            fitted, memory["teacher"] = closed_form.learn(
                memory.get("teacher"), experience, self._config.seed, options.teacher_width, penalty=0.0, balance=0.5
            )
            teacher = Teacher(np.float32(fitted.projection), np.float32(fitted.scale * fitted.weights))
        frozen = {"whitening": statistics.whitening(updated, width=pooled.shape[-1])}
        return constants._replace(gaussians=gaussians, teacher=teacher, frozen=frozen), memory

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the floating-point operations for one image in one step."""
        options = self._options
        tokens = min(token_shape[0], 1 + (options.sampled_patches or token_shape[0]))
        return 3 * self.network.forward_flops(tokens, min(concepts, options.sampled_concepts or concepts))


def _rows_repeating(train: Examples[Rows], chosen: np.ndarray) -> dict[str, Any]:
    """Reads rows, wrapping round at the end, because an epoch may have more draws than there are new images."""
    return train.rows(chosen % len(train))
