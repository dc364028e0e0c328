"""What a method is given, and what it must do."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Int8

from mucil_jax.config.schema import Config
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import hosts
from mucil_jax.training.monitor import Monitor

Input = Literal["tokens", "pooled", "samples"]
Predictor = Callable[[Any], Prediction]  # From some rows of the method's input.

_IMAGES_IN_MEMORY = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """The classes and concepts met so far. Later ones are appended, so a label or a concept's number never changes."""

    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    matrix: Bool[np.ndarray, "class concept"]
    class_anchors: Float[np.ndarray, "class text_width"]
    concept_anchors: Float[np.ndarray, "concept text_width"]


class Rows(Protocol):
    """A method's inputs, one row for each image. They may stay on disk until they are taken."""

    def __len__(self) -> int: ...

    def select(self, rows: np.ndarray) -> Self:
        """Returns those rows alone, without reading them."""

    def take(self, rows: np.ndarray) -> Any:
        """Reads those rows, in the form that the method declares as its `input`."""

    def pooled(self) -> Float[np.ndarray, "image pooled width"]:
        """Reads every image's pooled features in single precision: CLS, and then the mean patch token."""


RowsT = TypeVar("RowsT", bound=Rows, covariant=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Examples(Generic[RowsT]):
    """Images with their labels. Code that needs more than `Rows` offers says so, as in `Examples[Features]`.

    Attributes:
        features: The method's input for each image.
        labels: Each image's class.
        photo_concepts: Labels of single photos, for each of `Known.concepts`: +1 for present, -1 for absent and 0 for
            unknown. None if no photo has any. `concept_targets` merges them with the classes' lists.
    """

    features: RowsT
    labels: Int[np.ndarray, " image"]
    photo_concepts: Int8[np.ndarray, "image concept"] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def of_classes(self, labels: range) -> "Examples[RowsT]":
        """Returns the examples whose class is among `labels`."""
        return self.select(np.flatnonzero((self.labels >= labels.start) & (self.labels < labels.stop)))

    def select(self, rows: np.ndarray) -> "Examples[RowsT]":
        """Returns the examples at those positions, without reading their features."""
        photo_concepts = None if self.photo_concepts is None else self.photo_concepts[rows]
        return Examples(self.features.select(rows), self.labels[rows], photo_concepts)

    def rows(self, chosen: np.ndarray) -> dict[str, Any]:
        """Reads some examples for a batch or a buffer: `inputs`, `labels`, and `photo_concepts` if there are any."""
        rows = {"inputs": self.features.take(chosen), "labels": self.labels[chosen]}
        if self.photo_concepts is not None:
            rows["photo_concepts"] = self.photo_concepts[chosen]
        return rows

    def input_shape(self) -> tuple[int, ...]:
        """Returns the shape of one image's input, where that is an array: (tokens, width)."""
        return self.features.take(np.zeros(1, int)).shape[1:]


@dataclasses.dataclass(frozen=True, eq=False)
class Experience:
    """One lesson.

    Attributes:
        index: How many came before it.
        known: All classes and concepts, this experience's included.
        train: Its images. Earlier ones are gone, unless the method has kept them.
        validation: Its held-out images; there may be none.
        monitor: For the gradient loop.
        concepts_in_all: How many concepts there will be in the end, for a method that assumes it knows.
    """

    index: int
    known: Known
    train: Examples[Rows]
    validation: Examples[Rows]
    monitor: Monitor
    concepts_in_all: int


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """All that a method has learned. Its trees are dicts, lists and tuples of arrays, and may grow.

    Attributes:
        model: What predicting needs.
        memory: What only later learning needs: exemplars, statistics. Its size is reported as `memory_bytes`.
        exemplars: How many training images `memory` holds.
        info: Plain JSON.
    """

    model: Any
    memory: Any = None
    exemplars: int = 0
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Method(Protocol):
    """A way to learn. It keeps nothing between calls: all is in the `State`, which is saved and may be reloaded.

    Attributes:
        input: `tokens` for every image token, `pooled` for just CLS and the mean patch token, or `samples` for
            pixels with text.
        defaults: Its config values by flat key. Keys under `options.` declare settings of its own.
    """

    input: ClassVar[Input]
    defaults: ClassVar[Mapping[str, Any]]

    def __init__(self, config: Config) -> None:
        """Raises `MucilError` for settings that the method cannot work with."""

    def learn(self, state: State | None, experience: Experience) -> State:
        """`state` is None in the first experience."""

    def predictor(self, model: Any, known: Known) -> Predictor:
        """A function from any number of half-precision inputs to their predictions."""


def map_all(function: Callable[[Any], Any], features: Rows, advance: Callable[[int], None] = lambda _: None) -> Any:
    """`function`'s rows for a whole split, which is read a part at a time. The hosts share each part."""

    def run(own: np.ndarray, count: int) -> Any:
        result = function(features.take(own))
        advance(count)
        return result

    rows, size, parts = np.arange(len(features)), _IMAGES_IN_MEMORY * hosts.count(), []
    for part in np.split(rows, rows[size::size]):
        parts += hosts.on_each(functools.partial(run, part[np.array(hosts.share(len(part)), int)], len(part)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def predict_all(predictor: Predictor, features: Rows, advance: Callable[[int], None] = lambda _: None) -> Prediction:
    return Prediction(*map_all(predictor, features, advance))
