"""Experiences made straight from arrays, for testing a method without images or encoders."""

import dataclasses

import numpy as np

from mucil_jax import Experience, Known, register_image_encoder, register_text_encoder
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.training.monitor import Monitor


@dataclasses.dataclass
class ArrayFeatures:
    values: np.ndarray

    def __len__(self):
        return len(self.values)

    @property
    def shape(self):
        return self.values.shape[1:]

    def take(self, rows):
        return self.values[rows]

    def select(self, rows):
        return ArrayFeatures(self.values[rows])

    def pooled(self):
        return self.values.astype(np.float32)


def method(name, **values):
    for register in (register_image_encoder, register_text_encoder):
        register("joint", None)
    shared = {"method": name, "image_encoder.name": "joint", "text_encoder.name": "joint", "replay.size": 40}
    return METHODS[name](resolve_config(shared | values))


def images(matrix, counts, seed, noise=0.3):
    """In a shared space where concept j's text is axis j, an image is the sum of its concepts, plus noise."""
    labels = np.repeat(np.arange(len(matrix)), counts)
    centres = np.column_stack([matrix, np.ones(len(matrix))])[labels]
    pooled = centres[:, None] + noise * np.random.RandomState(seed).randn(len(labels), 2, centres.shape[1])
    return Examples(ArrayFeatures(pooled.astype(np.float16)), labels.astype(np.int32))


def known(matrix, classes=None):
    """The first `classes` classes, with the concepts that they use."""
    rows = np.asarray(matrix, bool)[:classes]
    count = np.flatnonzero(rows.any(axis=0))[-1] + 1
    axes = np.eye(len(matrix[0]) + 1, dtype=np.float32)
    names = tuple(f"class {i}" for i in range(len(rows))), tuple(f"concept {i}" for i in range(count))
    return Known(*names, rows[:, :count], rows @ axes[:-1], axes[:count])


def teach(learner, matrix, parts):
    """Learns each of `parts` in turn. Returns the last state, and all that is known."""
    state = None
    classes = 0
    for index, part in enumerate(parts):
        classes = max(classes, part.labels.max() + 1)
        experience = Experience(index, known(matrix, classes), part, part.select([]), Monitor(), len(matrix[0]))
        state = learner.learn(state, experience)
    return state, experience.known
