"""The method and the encoders that a config names: the code that works on a model."""

import dataclasses
from typing import Self

from mucil_jax.config.schema import Config
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.registry import is_plug_in
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods.inputs import Encoders, encoders_for, summary_kind, with_encoders
from mucil_jax.methods.protocol import Method
from mucil_jax.methods.registry import METHODS
from mucil_jax.methods.tags import tags_of
from mucil_jax.model.adaptation import Adaptation, Sample
from mucil_jax.model.model import Model


@dataclasses.dataclass(frozen=True)
class Components:
    """A config, with its method and its encoders. The encoders are loaded when they are first needed."""

    config: Config
    method: Method
    encoders: Encoders
    adaptation: Adaptation | None = None

    @classmethod
    def of(cls, config: Config, model: Model | None = None) -> Self:
        """Builds them. With a `model`, the encoders must be the ones that it was trained with."""
        method = METHODS[config.method](config)
        if config.image_encoder.adapt and is_plug_in(config.image_encoder):
            fix = Fix("Unset ", Setting("image_encoder.adapt"), ".")
            raise ConfigError("Adapters need a pretrained image encoder, not a plug-in's.", fix)
        expected = model.encoders if model else None
        tuned = model.tuned_encoder if model else None
        encoders = encoders_for(config, method, expected, tuned)
        return cls(config, method, encoders, model.adaptation if model else None)._with_encoders(encoders)

    def _with_encoders(self, encoders: Encoders) -> Self:
        return dataclasses.replace(self, method=with_encoders(self.method, encoders), encoders=encoders)

    @property
    def allows_empty_lists(self) -> bool:
        """Whether a class may have no concepts, as a background class does."""
        return tags_of(self.method).takes_bare_classes

    def tuned_on(self, lesson: Sample, uses_cache: bool = True) -> Self:
        """Tunes the image encoder, if `image_encoder.adapt` is set. This comes before a model's first lesson.

        Without `uses_cache`, it leaves no features of the images on the disk.
        """
        if not self.config.image_encoder.adapt:
            return self
        from mucil_jax.model import adapting  # It needs Flax and Optax, which are slow to import.

        kind = (summary_kind(self.method) or POOLED) if uses_cache else None
        encoders, adaptation = adapting.adapt(self.encoders.frozen(), self.config, lesson, kind)
        return dataclasses.replace(self._with_encoders(encoders), adaptation=adaptation)

    def tuned_as(self, model: Model) -> Self:
        """Gives the image encoder the weights that were tuned for `model`, if any were."""
        components = dataclasses.replace(self, adaptation=model.adaptation)
        if model.tuned_encoder is None:
            return components
        return components._with_encoders(self.encoders.frozen().with_tuned(model.tuned_encoder))
