"""`mucil_plus`'s loss, and the drawing of each training row: its class, features, patches and concepts."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.methods import rehearsal
from mucil_jax.methods.multimodal.reading import Constants, forward
from mucil_jax.nn import losses
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.sampling import ConceptTable, draw_concepts
from mucil_jax.nn.targets import apply_photo_labels
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any

_ASKING_CONCEPTS = 16
_SOFTNESS = 2.0  # The temperature at which the teacher's class probabilities are matched.


@dataclasses.dataclass(frozen=True)
class Options:
    """The method's `options.*`, with their defaults. docs/methods.md describes them."""

    decoupled: bool = True
    sampled_concepts: int = 8
    sampled_patches: int = 8
    statistics: bool = True
    draws_per_class: int = 100
    spread: float = 0.9
    teacher_width: int = 4000
    thinning: str = "none"

    def check(self) -> None:
        if (self.sampled_concepts or self.sampled_patches) and not self.decoupled:
            raise MucilError(
                "Sampling needs options.decoupled: under self-attention the drawn concepts give the class away. "
                "Turn that on, or set options.sampled_concepts and options.sampled_patches to 0."
            )
        if negative := [name for name, value in vars(self).items() if name != "thinning" and value < 0]:
            raise MucilError(f"options.{negative[0]} cannot be negative.")
        if self.thinning not in ("none", "attention", "random"):
            raise MucilError("options.thinning must be none, attention or random.")
        if self.thinning != "none" and not self.sampled_patches:
            raise MucilError("options.thinning keeps options.sampled_patches patches of an exemplar. Set that above 0.")
        if self.sampled_concepts == 1:
            raise MucilError("options.sampled_concepts must be 0, for all, or at least 2.")


class PlusConstants(NamedTuple):
    """`gaussians` and `teacher` are None when unused. `frozen` is the part of the model that statistics set."""

    known: Constants
    table: ConceptTable
    gaussians: Any = None
    teacher: Any = None
    frozen: Any = {}  # noqa: RUF012  It is never changed in place.


class Row(NamedTuple):
    """`pooled` describes the whole image. `concepts` and `weights` are None when all concepts take part."""

    tokens: Float[Array, "token width"]
    pooled: Float[Array, "2 width"]
    label: Array
    concepts: Array | None
    weights: Array | None
    photo_concepts: Array | None


@dataclasses.dataclass(frozen=True)
class PlusObjective:
    config: Config
    options: Options
    network: Mucil

    def totals(self, constants: PlusConstants, batch: Batch) -> Scalars:
        return rehearsal.row_counts(self.config, batch)

    def attended(self, params: PyTree, constants: PlusConstants, tokens: Array, labels: Array) -> Array:
        """The patches that each image's active concepts attend to most. Of many such concepts, an even spread asks."""
        table, slots = constants.table, np.arange(min(_ASKING_CONCEPTS, constants.table.order.shape[1]))
        active = jnp.asarray(table.active)[labels][:, None]
        chosen = jnp.asarray(table.order)[labels[:, None], slots * jnp.maximum(active, len(slots)) // len(slots)]
        attention = forward(self.network, params | constants.frozen, constants.known, tokens, chosen=chosen).attention
        scores = jnp.where((slots < active)[..., None], attention[..., 1:].mean(axis=(1, 2)), 0).sum(axis=1)
        return jax.lax.top_k(scores, self.options.sampled_patches)[1]

    def draw(
        self,
        constants: PlusConstants,
        tokens: Array,
        label: Array,
        replayed: Array,
        seed: Array,
        attended: Array | None = None,
        photo_concepts: Array | None = None,
    ) -> Row:
        """One training row, made from one current image or exemplar. Both are thinned alike, or that would tell."""
        options = self.options
        patch_key, concept_key, class_key, noise_key = jax.random.split(jax.random.wrap_key_data(seed), 4)
        cls, patches = tokens[0].astype(jnp.float32), tokens[1:].astype(jnp.float32)
        pooled = jnp.stack([cls, patches.mean(axis=0)])
        if 0 < options.sampled_patches < len(patches):
            count = options.sampled_patches
            kept = jax.random.choice(patch_key, len(patches), (count,), replace=False) if attended is None else attended
            is_thin = replayed & (options.thinning != "none")  # It has only its kept patches, and then padding.
            patches = jnp.take(patches, jnp.where(is_thin, jnp.arange(count), kept), axis=0)
            pooled = jnp.where(is_thin, pooled.at[1].set(patches.mean(axis=0)), pooled)
        if gaussians := constants.gaussians:
            # Every class is as likely, and current ones are synthetic too, so that "synthetic" does not mean "old".
            drawn = jax.random.randint(class_key, (), 0, len(gaussians["means"]))
            synthetic = gaussians["means"][drawn] + jax.random.normal(noise_key, (pooled.size,)) @ gaussians["root"]
            is_real = replayed
            if photo_concepts is not None:
                # A photo's labels hold only for its real features. So a labelled photo stands in for half of the
                # draws of current classes, which leaves the old classes their share.
                coin = jax.random.bernoulli(jax.random.fold_in(class_key, 1))
                is_real = replayed | (photo_concepts.any() & gaussians["is_current"][drawn] & coin)
                photo_concepts = jnp.where(is_real, photo_concepts, 0)
            moved = jnp.where(is_real, pooled, synthetic.reshape(pooled.shape))
            patches, pooled, label = patches + (moved[1] - pooled[1]), moved, jnp.where(is_real, label, drawn)
        concepts = weights = None
        if 0 < options.sampled_concepts < constants.table.order.shape[1]:
            concepts, weights = draw_concepts(concept_key, constants.table, label, options.sampled_concepts)
        return Row(jnp.concatenate([pooled[:1], patches]), pooled, label, concepts, weights, photo_concepts)

    def losses(self, params: PyTree, constants: PlusConstants, batch: Batch, totals: Scalars) -> Scalars:
        known, draw = constants.known, jax.vmap(functools.partial(self.draw, constants))
        tokens, labels, attended = batch.rows["inputs"], batch.rows["labels"], None
        if self.options.thinning == "attention" and self.options.sampled_patches < tokens.shape[1] - 1:
            attended = self.attended(jax.lax.stop_gradient(params), constants, tokens, labels)
        rows = draw(tokens, labels, batch.replayed, batch.seeds, attended, batch.rows.get("photo_concepts"))
        network = self.network.clone(precision=self.config.train.precision)
        outputs = forward(
            network, params | constants.frozen, known, rows.tokens, chosen=rows.concepts, weights=rows.weights
        )
        soft = _SOFTNESS if constants.teacher else 1.0
        targets = taught = jax.nn.one_hot(rows.label, len(known.matrix))
        if constants.teacher:
            projection, weights = constants.teacher
            logits = jax.nn.relu(unit_features(rows.pooled) @ projection) @ weights
            # The teacher knows the mean of all patches, which a thinned exemplar has lost.
            is_thin = (batch.replayed & (self.options.thinning != "none"))[:, None]
            targets, taught = (jnp.where(is_thin, targets, jax.nn.softmax(it)) for it in (logits, logits / soft))
        chosen = jnp.arange(known.matrix.shape[1])[None] if rows.concepts is None else rows.concepts
        weights = jnp.ones(chosen.shape) if rows.weights is None else rows.weights
        present = (targets[:, None] * known.matrix.T[chosen]).sum(axis=-1)
        active = targets @ constants.table.active
        if rows.photo_concepts is not None:
            everything = apply_photo_labels(targets @ known.matrix, rows.photo_concepts)
            present = jnp.take_along_axis(everything, chosen, axis=1)
            active = everything.sum(axis=1)
        concept = losses.balanced_concept_loss(outputs.concept_logits, present, weights, active, known.matrix.shape[1])
        cosines = losses.cosine(outputs.grounded, known.concept_anchors[chosen])
        mean = functools.partial(masked_mean, mask=batch.mask, total=totals["rows"])
        terms = {
            "class_loss": soft * mean(optax.softmax_cross_entropy(outputs.class_logits / soft, taught)),
            "concept_loss": masked_mean(concept, rehearsal.concept_rows(self.config, batch), totals["concept_rows"]),
            "grounding_loss": -mean((cosines * weights).sum(axis=1) / known.matrix.shape[1]),
        }
        loss = (
            terms["class_loss"]
            + self.config.loss.concept_weight * terms["concept_loss"]
            + self.config.loss.grounding_weight * terms["grounding_loss"]
        )
        return terms | {"loss": loss, "accuracy": mean(outputs.class_logits.argmax(axis=1) == rows.label)}
