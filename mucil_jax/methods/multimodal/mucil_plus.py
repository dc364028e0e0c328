"""MuCIL with three changes: decoupled concepts, sampled concepts and patches, and replay from class statistics."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.methods import rehearsal
from mucil_jax.methods.closed_form import classifier as closed_form
from mucil_jax.methods.multimodal.plus_objective import Options, PlusConstants, PlusObjective
from mucil_jax.methods.multimodal.reading import Constants, MultimodalReader, check_known, initial_params
from mucil_jax.methods.protocol import Experience, Input, State
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.sampling import ConceptTable
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import Task, fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import statistics

PyTree = Any


class MucilPlus(MultimodalReader):
    input: ClassVar[Input] = "tokens"
    takes_bare_classes: ClassVar[Literal[True]] = True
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
        self._config, self._options = config, Options(**config.options)
        self._options.check()
        rehearsal.require_plain_replay(config)
        if self._options.thinning != "none" and config.replay.strategy != "er":
            raise MucilError("options.thinning is for exemplars. Set `replay.strategy=er` too.")
        if config.loss.concept_form == "code":
            raise MucilError("mucil_plus has only the paper's form of the concept loss. Leave loss.concept_form unset.")
        self.network = Mucil(config.model, self._options.decoupled, whitened=self._options.statistics)

    def begin(self, state: State | None, experience: Experience) -> tuple[State, Task]:
        """The trainable parameters and the updated statistics that the gradient loop starts from, and its task."""
        config, options, known, train = self._config, self._options, experience.known, experience.train
        check_known(known)
        memory = dict(state.memory) if state else {}
        params = dict(
            state.model if state else initial_params(self.network, config.seed, train.input_shape()[1], known)
        )
        constants = PlusConstants(Constants.of(known), ConceptTable.of(known.matrix))
        size = len(train)
        if options.statistics:
            constants, memory = self._with_statistics(constants, memory, experience)
            params.pop("whitening")
            size = max(size, options.draws_per_class * len(known.classes))

        def predictor(params: PyTree) -> Any:
            return self.predictor(params | constants.frozen, known)

        task = rehearsal.task(
            config, experience, PlusObjective(config, options, self.network), constants, memory.get("buffer"), predictor
        )
        return State(params, memory), dataclasses.replace(task, size=size, rows=functools.partial(_repeating, train))

    def learn(self, state: State | None, experience: Experience) -> State:
        state, task = self.begin(state, experience)
        model = fit(state.model, task, self._config.train, experience.monitor) | task.constants.frozen
        predictor, thinning = self.predictor(model, experience.known), self._thinning(model, task, experience)
        buffer = rehearsal.next_buffer(self._config, experience, task.buffer, predictor, thinning)
        return State(model, state.memory | {"buffer": buffer}, buffers.count(buffer))

    def _thinning(self, model: PyTree, task: Task, experience: Experience) -> tuple[int, Callable[..., Any]] | None:
        """Exemplars keep CLS and a few patches, in the bytes of `replay.size` whole ones with their labels."""
        (tokens, width), count, kind = (
            experience.train.input_shape(),
            self._options.sampled_patches,
            self._options.thinning,
        )
        if kind == "none" or count >= tokens - 1:
            return None

        def thinned(rows: buffers.Buffer) -> np.ndarray:
            if kind == "random":
                random = np.random.RandomState([self._config.seed, experience.index, 2**16])
                kept = random.rand(len(rows["labels"]), tokens - 1).argsort(axis=1)[:, :count]
            else:
                attended = PlusObjective(self._config, self._options, self.network).attended
                run = parallel.RowMap(lambda shared, it: attended(*shared, *it), (model, task.constants), self._rows())
                kept = run((rows["inputs"], rows["labels"]))
            return np.take_along_axis(rows["inputs"], np.pad(kept + 1, [(0, 0), (1, 0)])[..., None], axis=1)

        return self._config.replay.size * (2 * width * tokens + 4) // (2 * width * (1 + count) + 4), thinned

    def _with_statistics(
        self, constants: PlusConstants, memory: dict[str, Any], experience: Experience
    ) -> tuple[PlusConstants, dict[str, Any]]:
        options, train, classes = self._options, experience.train, len(experience.known.classes)
        kept = statistics.updated(memory.get("statistics"), train.features.pooled(), train.labels, classes)
        root = np.linalg.cholesky(statistics.covariance(kept)).T
        gaussians = {
            "means": kept["means"].astype(np.float32),
            "root": np.float32(options.spread * root),
            "is_current": np.bincount(train.labels, minlength=classes) > 0,
        }
        frozen = {"whitening": statistics.whitening(kept)}
        memory, teacher = memory | {"statistics": kept}, None
        if options.teacher_width:
            taught, memory["teacher"] = closed_form.learn(
                memory.get("teacher"), experience, self._config.seed, options.teacher_width, penalty=0.0, balance=0.5
            )
            teacher = np.float32(taught.projection), np.float32(taught.scale * taught.weights)
        return constants._replace(gaussians=gaussians, teacher=teacher, frozen=frozen), memory

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        options = self._options
        tokens = min(token_shape[0], 1 + (options.sampled_patches or token_shape[0]))
        return 3 * self.network.forward_flops(tokens, min(concepts, options.sampled_concepts or concepts))


def _repeating(train: Any, chosen: np.ndarray) -> dict[str, Any]:
    """An epoch may have more draws than there are new images."""
    return train.rows(chosen % len(train))
