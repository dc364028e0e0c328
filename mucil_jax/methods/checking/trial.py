"""One small run of a method on the toy data set, which the checks then question."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.config.resolving import resolve
from mucil_jax.methods.checking import toy
from mucil_jax.methods.inputs import encoders_for, with_encoders
from mucil_jax.methods.protocol import Examples, Experience, Known, State
from mucil_jax.methods.tags import NEW_CLASSES_ONLY, tags_of
from mucil_jax.nn.outputs import Prediction
from mucil_jax.training.monitor import Monitor

_TRAIN_PER_CLASS = 12
_TEST_PER_CLASS = 6


class CheckFailedError(Exception):
    """A method did not do what a check asks of it. The message says what it did."""


def require(condition: object, otherwise: str) -> None:
    """Fails the present check with the message `otherwise`, unless `condition` holds."""
    if not condition:
        raise CheckFailedError(otherwise)


def as_arrays(prediction: Any) -> Prediction:
    """Copies what a predictor returned into NumPy arrays, and fails the present check if it is no `Prediction`."""
    require(isinstance(prediction, Prediction), f"It predicted a {type(prediction).__name__}, not a Prediction.")
    parts: list[Any] = [None if part is None else np.array(part) for part in prediction]
    return Prediction(*parts)


class Stage(NamedTuple):
    """A trial after one experience.

    Attributes:
        experience: What was learned.
        state: The state that `learn` returned.
        given: The state and the experience that `learn` was given, as it left them.
    """

    experience: Experience
    state: State
    given: tuple[State | None, Experience]


@dataclasses.dataclass
class Trial:
    """A method with its settings, which learns two experiences when `stages` is first read.

    Attributes:
        method_class: The method.
        values: Its settings by flat key.
        lists: Each class's concepts.
        encoders: By default, those that the settings name. A trial made from another shares its encoders.
    """

    method_class: Any
    values: Mapping[str, Any]
    lists: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=lambda: toy.LISTS)
    encoders: Any = None

    def __post_init__(self) -> None:
        self.config = resolve(self.values, self.method_class.defaults)
        self.encoders = self.encoders or encoders_for(self.config, self.method_class(self.config), None, None)
        self.method = self.new_method()

    def new_method(self) -> Any:
        """Builds the method afresh, as a new process would."""
        return with_encoders(self.method_class(self.config), self.encoders)

    def with_values(self, changes: Mapping[str, Any]) -> "Trial":
        """Returns a new trial with some other settings."""
        return dataclasses.replace(self, values={**self.values, **changes})

    def labels_of(self, index: int) -> range:
        """Returns the classes that an experience shows. Where the scenario lets classes come again, they do."""
        return range(2, len(self.lists)) if index and self.config.scenario in NEW_CLASSES_ONLY else range(2)

    def _examples(self, split: str, labels: range, per_class: int, brightness: float = 1.0) -> Examples[Any]:
        classes = list(self.lists)
        shown = np.tile(np.array(labels, np.int32), per_class)
        images = [toy.draw(classes[label], f"{split}/{row}", brightness) for row, label in enumerate(shown)]
        texts = {image.name: classes[label] for image, label in zip(images, shown, strict=True)}
        return Examples(self.encoders.read(images, texts), shown)

    def _known(self, count: int) -> Known:
        classes = tuple(self.lists)[:count]
        lists = [self.lists[name] if tags_of(self.method_class).has_concepts else () for name in classes]
        concepts = tuple(dict.fromkeys(concept for own in lists for concept in own))
        return Known(
            classes=classes,
            concepts=concepts,
            matrix=np.array([[concept in own for concept in concepts] for own in lists], bool),
            class_anchors=self.encoders.anchors(classes),
            concept_anchors=self.encoders.anchors(concepts),
        )

    def experience(self, index: int) -> Experience:
        """Builds the first or the second experience afresh. A class that comes again is drawn darker."""
        labels = self.labels_of(index)
        brightness = 0.8 if index and labels == self.labels_of(0) else 1.0
        train = self._examples(f"train {index}", labels, _TRAIN_PER_CLASS, brightness)
        known = self._known(labels.stop)
        return Experience(
            index=index,
            known=known,
            train=train,
            validation=train.select(np.zeros(0, int)),
            monitor=Monitor(),
            concepts_in_all=len(self._known(self.labels_of(1).stop).concepts),
            class_phrases=known.classes,
        )

    @functools.cached_property
    def test(self) -> Examples[Any]:
        """Images of every class, which are never learned."""
        return self._examples("test", range(len(self.lists)), _TEST_PER_CLASS)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """What came of each experience. `learn` gets copies, so that what it does to them spoils no other check."""
        stages: list[Stage] = []
        for index in range(2):
            given = (copy.deepcopy(stages[-1].state) if stages else None, self.experience(index))
            state = self.method.learn(*given)
            require(isinstance(state, State), f"'learn' returned a {type(state).__name__}, not a State.")
            stages.append(Stage(self.experience(index), state, given))
        return stages

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    def inputs(self, rows: Sequence[int] | None = None) -> Any:
        """Reads the method's input for some test images; by default, for all."""
        return self.test.features.take(np.arange(len(self.test)) if rows is None else np.array(rows))

    @functools.cached_property
    def predictions(self) -> list[Prediction]:
        """The answers for all test images after each experience."""
        return [self.predict(self.method, stage.state, stage.experience.known) for stage in self.stages]

    def predict(self, method: Any, state: State, known: Known) -> Prediction:
        """Predicts for all test images, from a copy of the state's model."""
        return as_arrays(method.predictor(copy.deepcopy(state.model), copy.deepcopy(known))(self.inputs()))
