"""What a method is given, and what it must do."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int, Int8

from mucil_jax.config.schema import Config
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import hosts
from mucil_jax.runtime.deferred import jax
from mucil_jax.training.monitor import Monitor

Input = Literal["tokens", "pooled", "summary", "pixels", "samples"]
Predictor = Callable[[Any], Prediction]  # From some rows of the method's input.
ImageTokens = Float[np.ndarray, "image token width"]  # CLS and then the patches.

_IMAGES_IN_MEMORY = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """The classes and concepts met so far. Later ones are appended, so a label or a concept's number never changes.

    Attributes:
        classes: The classes' names. A label is a position in them.
        concepts: The concepts' phrases.
        matrix: Whether each class lists each concept.
        class_anchors: The text embedding of each class's name.
        concept_anchors: The text embedding of each concept.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import Known
        >>> known = Known(
        ...     classes=("zebra", "horse"),
        ...     concepts=("stripes", "a mane"),
        ...     matrix=np.array([[True, True], [False, True]]),
        ...     class_anchors=np.zeros((2, 384)),
        ...     concept_anchors=np.zeros((2, 384)),
        ... )
        >>> [known.concepts[number] for number in np.flatnonzero(known.matrix[1])]
        ['a mane']
    """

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
        presence: For a multi-label model, whether each photo shows each class, likewise. `labels` then only sort the
            photos into kinds.
        boxes: With `presence`, each photo's boxes, if any has some: rows of a class, and left, top, right and bottom
            as shares of what the encoder sees.
    """

    features: RowsT
    labels: Int[np.ndarray, " image"]
    photo_concepts: Int8[np.ndarray, "image concept"] | None = None
    presence: Int8[np.ndarray, "image class"] | None = None
    boxes: Sequence[Float[np.ndarray, "box 5"]] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def of_classes(self, labels: range) -> "Examples[RowsT]":
        """Returns the examples whose class is among `labels`."""
        return self.select(np.flatnonzero((self.labels >= labels.start) & (self.labels < labels.stop)))

    def select(self, rows: np.ndarray) -> "Examples[RowsT]":
        """Returns the examples at those positions, without reading their features."""
        photo_concepts = None if self.photo_concepts is None else self.photo_concepts[rows]
        presence = None if self.presence is None else self.presence[rows]
        boxes = self.boxes and [self.boxes[row] for row in rows]
        return Examples(self.features.select(rows), self.labels[rows], photo_concepts, presence, boxes)

    def once_for_each_class(self) -> "Examples[RowsT]":
        """Returns examples with one class each. A multi-label photo comes once for each class that it shows."""
        if self.presence is None:
            return self
        rows, labels = np.nonzero(self.presence > 0)
        return dataclasses.replace(self.select(rows), labels=labels.astype(np.int32), presence=None, boxes=None)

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
    """One step of continual learning: the new images that a method's `learn` is given, and all that is known.

    Attributes:
        index: How many experiences came before it. An online run gives each lesson as an experience.
        known: All classes and concepts, this experience's included.
        train: Its images. Earlier ones are gone, unless the method has kept them. `train.labels` are their classes,
            `train.features.take(rows)` reads some inputs, and `train.features.pooled()` reads all pooled features.
            `train.photo_concepts` is None, or each photo's own label for each concept: +1, -1, or 0 for unknown.
        validation: Its held-out images, in the same form. There may be none.
        monitor: Logs and checkpoints the gradient loop.
        concepts_in_all: How many concepts there will be in the end, for a method that assumes it knows.
        class_phrases: Each known class's name in plain words, as the text encoder has read it.

    Example:
        A method only reads an experience, so a test can give it stand-ins for the parts that it uses.

        >>> from types import SimpleNamespace
        >>> from mucil_jax import Experience
        >>> def classes_shown(experience):
        ...     return [experience.known.classes[label] for label in sorted(set(experience.train.labels))]
        >>> known = SimpleNamespace(classes=("zebra", "horse", "okapi"))
        >>> train = SimpleNamespace(labels=[2, 1, 2])
        >>> classes_shown(Experience(1, known, train, validation=None, monitor=None, concepts_in_all=0))
        ['horse', 'okapi']
    """

    index: int
    known: Known
    train: Examples[Rows]
    validation: Examples[Rows]
    monitor: Monitor
    concepts_in_all: int
    class_phrases: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """All that a method has learned. Its trees are dicts, lists and tuples of arrays, and may grow.

    Attributes:
        model: What predicting needs.
        memory: What only later learning needs: exemplars, statistics. Its size is reported as `memory_bytes`.
        exemplars: How many training images `memory` holds.
        info: Any other facts to save, as plain JSON.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import State
        >>> state = State(model={"means": np.zeros((3, 384))}, memory={"counts": np.array([20, 20, 5])})
        >>> state.exemplars
        0
    """

    model: Any
    memory: Any = None
    exemplars: int = 0
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Method(Protocol):
    """What a continual-learning method must provide.

    It keeps nothing between calls: all is in the `State`, which is saved and may be reloaded.

    Attributes:
        input: `tokens` for every image token, `pooled` for just CLS and the mean patch token, `summary` for a
            kind of features of its own, `pixels` to train an encoder (see `PixelsBase`), or `samples` for pixels
            with text.
        defaults: Its config values by flat key. Keys under `options.` declare settings of its own.

    It may also declare `tags`, which is a `Tags`; and `scenarios`, the ones that it serves, by default `class` and
    `task`. `check_method` tests it.

    Example:
        A method that keeps the mean CLS token of each class, and predicts the nearest:

        >>> import numpy as np
        >>> from mucil_jax import Prediction, State
        >>> class NearestMean:
        ...     input = "pooled"
        ...     defaults = {"replay.strategy": "none"}
        ...
        ...     def __init__(self, config):
        ...         pass
        ...
        ...     def learn(self, state, experience):
        ...         cls = experience.train.features.pooled()[:, 0]
        ...         labels = experience.train.labels
        ...         new = [cls[labels == label].mean(axis=0) for label in np.unique(labels)]
        ...         return State(np.array([*state.model, *new] if state else new))
        ...
        ...     def predictor(self, model, known):
        ...         return lambda pooled: Prediction(-np.linalg.norm(pooled[:, :1] - model, axis=-1))
        >>> predict = NearestMean(config=None).predictor(np.eye(3), known=None)
        >>> predict(np.array([[[0.1, 0.9, 0.0], [0.0, 0.0, 0.0]]])).class_logits.argmax(axis=1).tolist()
        [1]
    """

    input: ClassVar[Input]
    defaults: ClassVar[Mapping[str, Any]]

    def __init__(self, config: Config) -> None:
        """Takes the run's config, and raises `ConfigError` for settings that the method cannot work with."""

    def learn(self, state: State | None, experience: Experience) -> State:
        """Returns the state after learning `experience`. `state` is the one before it, or None for the first."""

    def predictor(self, model: Any, known: Known) -> Predictor:
        """Returns a function from any number of inputs to their predictions. Features come in half precision."""


def map_all(function: Callable[[Any], Any], features: Rows, advance: Callable[[int], None] = lambda _: None) -> Any:
    """Applies `function` to all of `features`, a part at a time, and joins the results. The hosts share each part.

    `advance` is told how many rows each part had.
    """

    def run(own: np.ndarray, count: int) -> Any:
        result = function(features.take(own))
        advance(count)
        return result

    rows = np.arange(len(features))
    size = _IMAGES_IN_MEMORY * hosts.count()
    results = []
    for part in np.split(rows, rows[size::size]):
        own = part[np.array(hosts.share(len(part)), int)]
        results += hosts.on_each(functools.partial(run, own, len(part)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *results)


def predict_all(predictor: Predictor, features: Rows, advance: Callable[[int], None] = lambda _: None) -> Prediction:
    """Predicts for all of `features`, a part at a time."""
    return Prediction(*map_all(predictor, features, advance))
