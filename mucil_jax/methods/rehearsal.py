"""Training with a replay strategy: the part that all gradient methods share."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array

from mucil_jax.config.schema import Config, LossConfig, ModelConfig, Precision, ReplayConfig
from mucil_jax.errors import ConfigError, Message, Setting
from mucil_jax.methods.protocol import Experience, Predictor, predict_all
from mucil_jax.methods.tags import NEW_CLASSES_ONLY
from mucil_jax.nn.targets import concept_targets
from mucil_jax.runtime.progress import log
from mucil_jax.training.loop import Task
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import derpp
from mucil_jax.training.step import Batch, Objective

PyTree = Any


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """The part of a config that a loss reads. Runs that differ only in the rest, such as the seed, compile once."""

    model: ModelConfig
    loss: LossConfig
    replay: ReplayConfig
    precision: Precision

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.model, config.loss, config.replay, config.train.precision)


def concept_rows(config: Config | LossSettings, batch: Batch) -> Array:
    """Marks the rows that count in a concept loss. Exemplars count only with `replay.concepts`."""
    return batch.mask if config.replay.concepts else batch.mask & ~batch.replayed


def row_counts(config: Config | LossSettings, batch: Batch) -> dict[str, Array]:
    """Counts the rows that are not padding, the exemplars among them, and those that count in a concept loss."""
    return {
        "rows": batch.mask.sum(),
        "replayed": (batch.mask & batch.replayed).sum(),
        "concept_rows": concept_rows(config, batch).sum(),
    }


def counts_with_active(config: Config | LossSettings, matrix: Array, batch: Batch) -> dict[str, Array]:
    """Adds to `row_counts` the number of `active` concepts, in the rows that count in a concept loss."""
    active = concept_targets(matrix, batch.rows["labels"], batch.rows.get("photo_concepts"))
    return row_counts(config, batch) | {"active": (active & concept_rows(config, batch)[:, None]).sum()}


def task(
    config: Config,
    experience: Experience,
    objective: Objective,
    constants: PyTree,
    buffer: buffers.Buffer | None,
    predictor: Callable[[PyTree], Predictor] | None,
) -> Task:
    """Describes, for the gradient loop, training on an experience's images with replay.

    Args:
        config: The run's settings.
        experience: The new images.
        objective: The loss.
        constants: Arrays that the loss needs, and that do not train.
        buffer: The exemplars to replay, if any.
        predictor: Builds a predictor from parameters, so that `train.keep=best` can score each epoch. None if the
            model cannot predict while it trains.
    """
    held_out = experience.validation
    new_share = len(np.unique(experience.train.labels)) / len(experience.known.classes)
    if config.scenario == "domain":
        new_share = 1 / (experience.index + 1)

    def accuracy(params: PyTree) -> float:
        assert predictor is not None
        logits = predict_all(predictor(params), held_out.features).class_logits
        return float(np.mean(logits.argmax(axis=1) == held_out.labels))

    return Task(
        objective=objective,
        constants=constants,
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
    """Refuses every replay strategy but plain experience replay, or none."""
    if config.replay.strategy not in ("none", "er"):
        raise ConfigError(
            f"{config.method} works with ", Setting("replay.strategy"), f" er or none, not {config.replay.strategy}."
        )


class Thinning(NamedTuple):
    """A way to store exemplars in fewer bytes.

    Attributes:
        capacity: How many thinned exemplars fit the bytes of `replay.size` whole ones.
        thin: Takes the rows of new exemplars, and returns the inputs to store.
    """

    capacity: int
    thin: Callable[[buffers.Buffer], Any]


def next_buffer(
    config: Config,
    experience: Experience,
    buffer: buffers.Buffer | None,
    predict: Predictor,
    thinning: Thinning | None = None,
) -> buffers.Buffer | None:
    """Returns the replay buffer after this experience. `predict` is the model that has just learned it."""
    replay = config.replay
    if replay.strategy == "none" or not replay.size:
        return None
    train = experience.train
    classes = len(experience.known.classes)
    size = thinning.capacity if thinning else replay.size
    if size < classes:
        without = f"{classes - size} of {classes} classes"
        log.warning(Message(Setting("replay.size"), f" is {replay.size}, so {without} keep no exemplar."))

    def exemplars(chosen: np.ndarray) -> buffers.Buffer:
        rows = train.rows(chosen)
        if thinning:
            rows["inputs"] = thinning.thin(rows)
        return rows | derpp.stored_outputs(replay, rows["inputs"], predict)

    quota = buffers.quotas(size, classes, config.seed)
    features = train.features.pooled()[:, 0]
    if config.scenario in NEW_CLASSES_ONLY:
        buffer = buffers.refill(buffer, quota, train.labels, features, exemplars)
    else:
        new = buffers.refill(None, quota, train.labels, features, exemplars)
        buffer = buffers.shared_among_lessons(buffer, new, quota, experience.index)
    return derpp.refreshed(replay, buffer, predict) if buffer else None
