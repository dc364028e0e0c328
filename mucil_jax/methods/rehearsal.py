"""Training with a replay strategy: the part that all gradient methods share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.methods.protocol import Experience, Predictor, predict_all
from mucil_jax.runtime.progress import log
from mucil_jax.training.loop import Task
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay.strategies import stored_outputs
from mucil_jax.training.step import Batch, Objective

PyTree = Any


def rows_per_device() -> int:
    """For predicting. A CPU is fastest when a batch's activations stay in its caches."""
    return 8 if jax.default_backend() == "cpu" else 64


def concept_rows(config: Config, batch: Batch) -> Array:
    """The rows that count in a concept loss. Without concept replay, exemplars do not."""
    return batch.mask if config.replay.concepts else batch.mask & ~batch.replayed


def row_counts(config: Config, batch: Batch) -> dict[str, Array]:
    """An objective's totals: all real rows, the exemplars among them, and those that count in a concept loss."""
    return {
        "rows": batch.mask.sum(),
        "replayed": (batch.mask & batch.replayed).sum(),
        "concept_rows": concept_rows(config, batch).sum(),
    }


def task(
    config: Config,
    experience: Experience,
    objective: Objective,
    constants: PyTree,
    buffer: buffers.Buffer | None,
    predictor: Callable[[PyTree], Predictor] | None,
) -> Task:
    """The experience's images with the buffer. `predictor` takes parameters, and serves `train.keep=best`."""
    held_out, new_share = experience.validation, len(np.unique(experience.train.labels)) / len(experience.known.classes)

    def accuracy(params: PyTree) -> float:
        assert predictor is not None
        logits = predict_all(predictor(params), held_out.features).class_logits
        return float(np.mean(logits.argmax(axis=1) == held_out.labels))

    return Task(
        objective,
        constants,
        size=len(experience.train),
        rows=experience.train.rows,
        seed=(config.seed, experience.index),
        buffer=buffer,
        agem=config.replay.strategy == "agem",
        score=accuracy if predictor and config.train.keep == "best" and len(held_out) else None,
        replay_share=1 - new_share if config.replay.balanced else 0.5,
    )


class PooledExamples(NamedTuple):
    """The new images and then the exemplars, in memory.

    Attributes:
        pooled: Their pooled features.
        labels: Their classes.
        photo_concepts: Their own concept labels, if any has some.
        weights: These add up to 1. Exemplars have half of that, as they have half of each batch in the gradient loop.
    """

    pooled: np.ndarray
    labels: np.ndarray
    photo_concepts: np.ndarray | None
    weights: np.ndarray


def pooled_examples(experience: Experience, buffer: buffers.Buffer | None) -> PooledExamples:
    """Gathers all that a method on pooled features may learn from in this experience."""
    train = experience.train
    new = {"inputs": train.features.pooled(), "labels": train.labels}
    if train.photo_concepts is not None:
        new["photo_concepts"] = train.photo_concepts
    parts = [new, buffer] if buffer else [new]
    joined = jax.tree.map(np.asarray, buffers.join(*parts))
    counts = [buffers.count(part) for part in parts]
    weights = np.concatenate([np.full(count, 1 / count / len(parts), np.float32) for count in counts])
    return PooledExamples(joined["inputs"], joined["labels"], joined.get("photo_concepts"), weights)


def require_plain_replay(config: Config) -> None:
    if config.replay.strategy not in ("none", "er"):
        raise MucilError(f"{config.method} works with replay.strategy er or none, not {config.replay.strategy}.")


def next_buffer(
    config: Config,
    experience: Experience,
    buffer: buffers.Buffer | None,
    predict: Predictor,
    thinning: tuple[int, Callable[[buffers.Buffer], Any]] | None = None,
) -> buffers.Buffer | None:
    """The buffer after this experience. `predict` is the model that has just learned it.

    `thinning` is how many exemplars then fit the same bytes, and a function from their rows to the inputs to keep.
    """
    replay, train, classes = config.replay, experience.train, len(experience.known.classes)
    if replay.strategy == "none" or not replay.size:
        return None
    size = thinning[0] if thinning else replay.size
    if size < classes:
        log.warning("replay.size is %d, so %d of %d classes keep no exemplar.", replay.size, classes - size, classes)

    def exemplars(chosen: np.ndarray) -> buffers.Buffer:
        rows = train.rows(chosen)
        rows |= {"inputs": thinning[1](rows)} if thinning else {}
        return rows | stored_outputs(replay, rows["inputs"], predict)

    quota = buffers.quotas(size, classes, config.seed)
    buffer = buffers.refill(buffer, quota, train.labels, train.features.pooled()[:, 0], exemplars)
    if buffer and replay.strategy == "derpp_frozen":
        # A frozen copy of this model would only ever see these exemplars, so its outputs can stand in for it.
        buffer |= stored_outputs(replay, np.asarray(buffer["inputs"]), predict)
    return buffer
