"""SSF with compressed exemplars: MRDC (Wang et al., 2022), and CIM (Luo et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.image_text import compression, learned_mask
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.image_text.ssf import Ssf
from mucil_jax.methods.protocol import Examples, Experience
from mucil_jax.runtime import hosts, stopping
from mucil_jax.runtime.progress import progress

PyTree = Any

_LARGEST_MASK_BATCH = 16


class _MaskBatch(NamedTuple):
    """Samples to compress, with their patches at half the resolution; and other samples, which stay whole."""

    samples: Samples
    coarse: Any
    labels: Any
    others: Samples
    other_labels: Any


class _Compressing(Ssf):
    """SSF whose exemplars are compressed images, so that more of them fit the budget."""

    def check(self) -> None:
        super().check()
        if self.config.data.modality == "text":
            raise ConfigError(
                f"{self.config.method} compresses images, and ", Setting("data.modality", "text"), " has none. Use ssf."
            )


class Mrdc(_Compressing):
    """Stores each exemplar's image as a JPEG."""

    defaults: ClassVar[Mapping[str, Any]] = {**Ssf.defaults, "options.quality": 50}

    def check(self) -> None:
        super().check()
        if self.config.options["quality"] > 100:
            raise ConfigError(Setting("options.quality"), " is a JPEG quality, from 0 to 100.")

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.as_jpeg(sample, self.backbone.spec.patch, self.config.options["quality"])

    def decoded(self, exemplar: Exemplar) -> np.ndarray:
        return compression.from_jpeg(exemplar, self.backbone.spec.patch)


class Cim(_Compressing):
    """Stores each exemplar's image sharp inside a box around the object, and at half the resolution outside it.

    The box comes from a class activation map, whose activation is learned by bilevel optimisation.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        **Ssf.defaults,
        "options.threshold": 0.6,
        "options.mask_steps": 20,
        "options.area_weight": 0.1,
    }

    def check(self) -> None:
        super().check()
        if self.config.options["threshold"] > 1:
            raise ConfigError(Setting("options.threshold"), " is a share of the heat map's peak, from 0 to 1.")

    def _heat(self, frozen: PyTree, tuned: PyTree, rows: tuple[Samples, Array]) -> Array:
        """Returns each patch's heat for the class whose weights come with the sample.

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
        return learned_mask.heat(tuned["activation"], weights, tokens[:, start:], samples.places >= 0)

    def mask_loss(self, activation: Array, frozen: PyTree, model: PyTree, batch: _MaskBatch) -> Array:
        """Returns the outer loss: how well softly compressed samples teach, plus the masks' mean square."""
        samples = batch.samples
        direction = model["head"]["kernel"].T[batch.labels]
        mask = self._heat(frozen, model | {"activation": activation}, (samples, direction))
        blended = samples._replace(patches=mask[..., None] * samples.patches + (1 - mask[..., None]) * batch.coarse)
        compressed = (self.features(frozen, model, blended), batch.labels)
        whole = (self.features(frozen, model, batch.others), batch.other_labels)
        teaching = learned_mask.look_ahead_loss(model["head"], compressed, whole, self.config.train.learning_rate)
        return teaching + self.config.options["area_weight"] * (mask**2).mean(where=samples.places >= 0)

    def mask_batch(self, train: Examples, random: np.random.RandomState) -> _MaskBatch:
        """Draws the samples for one step of the mask."""
        size = min(self.config.train.batch_size, _LARGEST_MASK_BATCH)
        rows, others = random.randint(len(train), size=(2, size))
        samples = train.features.take(rows)
        each = map(Samples._make, zip(*samples, strict=True))
        return _MaskBatch(
            samples=samples,
            coarse=np.stack([compression.coarsened(sample, self.backbone.spec.patch) for sample in each]),
            labels=train.labels[rows],
            others=train.features.take(others),
            other_labels=train.labels[others],
        )

    def storage_rule(self, model: PyTree, info: Mapping[str, Any], experience: Experience) -> dict[str, list[float]]:
        """Trains the map's activation, from where the last experience left it."""
        activation = jnp.asarray(info.get("activation", learned_mask.IDENTITY), jnp.float32)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(learned_mask.LEARNING_RATE))
        moments = optimizer.init(activation)
        gradient = jax.jit(jax.grad(self.mask_loss))
        random = self.random_state(experience)
        steps = self.config.options["mask_steps"]
        shared = jax.device_put((self.frozen(), model)) if steps else ()
        with progress("Learning the mask", steps) as advance:
            for _ in range(steps):
                hosts.together(stopping.check)
                slope = gradient(activation, *shared, self.mask_batch(experience.train, random))
                update, moments = optimizer.update(slope, moments)
                activation = (activation + update).block_until_ready()
                advance(1)
        return {"activation": hosts.gather(activation.tolist())[0]}  # All hosts must store the same exemplars.

    def annotated(self, model: PyTree, samples: Samples, label: int, notes: PyTree) -> PyTree:
        """Returns each sample's heat map for its class."""
        direction = np.tile(model["head"]["kernel"][:, label], (len(samples.grid), 1))
        return self.mapped(self._heat, model)((samples, direction))

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.as_box(sample, notes, self.backbone.spec.patch, self.config.options["threshold"])

    def decoded(self, exemplar: Exemplar) -> np.ndarray:
        return compression.from_box(exemplar, self.backbone.spec.patch)
