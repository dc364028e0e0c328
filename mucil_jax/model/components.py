"""The method and the encoders that a config names: the code that works on a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mucil_jax.config.schema import Config
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.abilities import TakesBareClasses, Taught, TunesEncoder
from mucil_jax.methods.inputs import Encoders, encoders_for
from mucil_jax.methods.protocol import Method
from mucil_jax.methods.registry import METHODS
from mucil_jax.model.model import Model


@dataclasses.dataclass(frozen=True)
class Components:
    """A config, with its method and its encoders. The encoders are loaded when they are first needed."""

    config: Config
    method: Method
    encoders: Encoders

    @classmethod
    def of(cls, config: Config, model: Model | None = None) -> Self:
        """Builds them. With a `model`, the encoders must be the ones that it was trained with."""
        method = METHODS[config.method](config)
        expected = model.encoders if model else None
        tuned = model.tuned_encoder if model else None
        encoders = encoders_for(config, method, expected, tuned)
        return cls(config, method, encoders)._with_encoders(encoders)

    def _with_encoders(self, encoders: Encoders) -> Self:
        method: Any = self.method
        if isinstance(method, Taught) and isinstance(encoders, TaughtEncoders):
            method = method.taught_by(encoders)
        return dataclasses.replace(self, method=method, encoders=encoders)

    @property
    def allows_empty_lists(self) -> bool:
        """Whether a class may have no concepts, as a background class does."""
        return isinstance(self.method, TakesBareClasses)

    def tuned_on(self, images: Sequence[ImageSource], labels: np.ndarray) -> Self:
        """Lets the method tune the image encoder, if it does so. This comes before a model's first lesson."""
        if not isinstance(self.method, TunesEncoder):
            return self
        frozen = self.encoders.frozen()
        weights = self.method.tune_encoder(frozen.image, images, labels)
        return self._with_encoders(frozen.with_tuned(weights))

    def tuned_as(self, model: Model) -> Self:
        """Gives the image encoder the weights that were tuned for `model`, if any were."""
        if model.tuned_encoder is None:
            return self
        return self._with_encoders(self.encoders.frozen().with_tuned(model.tuned_encoder))
