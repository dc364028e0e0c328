"""SSF with compressed exemplars: MRDC (Wang et al., 2022), and a simplified CIM (Luo et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mucil_jax.errors import ConfigError
from mucil_jax.methods.image_text import compression
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.image_text.ssf import Ssf

PyTree = Any


class _Compressing(Ssf):
    """SSF whose exemplars are compressed images, so that more of them fit the budget."""

    def check(self) -> None:
        super().check()
        if self.config.data.modality == "text":
            raise ConfigError(f"{self.config.method} compresses images, and `data.modality=text` has none. Use ssf.")


class Mrdc(_Compressing):
    """Stores each exemplar's image as a JPEG."""

    defaults: ClassVar[Mapping[str, Any]] = {**Ssf.defaults, "options.quality": 50}

    def check(self) -> None:
        super().check()
        if self.config.options["quality"] > 100:
            raise ConfigError("`options.quality` is a JPEG quality, from 0 to 100.")

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.as_jpeg(sample, self.backbone.spec.patch, self.config.options["quality"])

    def decoded(self, exemplar: Exemplar) -> np.ndarray:
        return compression.from_jpeg(exemplar, self.backbone.spec.patch)


class Cim(_Compressing):
    """Stores each exemplar's image sharp inside a box around the object, and at half the resolution outside it.

    The box comes from Grad-CAM, where the original learns its maps by bilevel optimisation.
    """

    defaults: ClassVar[Mapping[str, Any]] = {**Ssf.defaults, "options.threshold": 0.6}

    def check(self) -> None:
        super().check()
        if self.config.options["threshold"] > 1:
            raise ConfigError("`options.threshold` is a share of the heat map's peak, from 0 to 1.")

    def _grad_cam(self, frozen: PyTree, tuned: PyTree, rows: tuple[Samples, Array]) -> Array:
        """Returns each patch's Grad-CAM heat for the class whose weights come with the sample.

        It is taken where the last block's attention reads the patches, since that block's outputs for them reach no
        class.
        """
        samples, direction = rows
        spec = self.backbone.spec
        start = samples.words.shape[1] + 1  # The patches follow the words and the image's CLS.
        is_last = jnp.arange(spec.depth) == spec.depth - 1

        def score(nudge: Array) -> tuple[Array, Array]:
            outputs = self.outputs(frozen, tuned, samples, in_blocks={"nudge": is_last[:, None, None, None] * nudge})
            return (outputs.features * direction).sum(), outputs.attention_inputs[-1]

        zeros = jnp.zeros((len(direction), start + samples.places.shape[1], spec.block.width))
        gradient, tokens = jax.grad(score, has_aux=True)(zeros)
        weights = gradient[:, start:].mean(axis=1, keepdims=True)  # Padding has none.
        return jax.nn.relu((weights * tokens[:, start:]).sum(axis=-1))

    def annotated(self, model: PyTree, samples: Samples, label: int, notes: PyTree) -> PyTree:
        """Returns each sample's heat map for its class."""
        direction = np.tile(model["head"]["kernel"][:, label], (len(samples.grid), 1))
        return self.mapped(self._grad_cam, model)((samples, direction))

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.as_box(sample, notes, self.backbone.spec.patch, self.config.options["threshold"])

    def decoded(self, exemplar: Exemplar) -> np.ndarray:
        return compression.from_box(exemplar, self.backbone.spec.patch)
