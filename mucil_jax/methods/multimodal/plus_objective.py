"""`mucil_plus`'s loss, and the drawing of each training row: its class, features, patches and concepts."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Int8

from mucil_jax.methods import rehearsal
from mucil_jax.methods.multimodal.plus_options import Options
from mucil_jax.methods.multimodal.reading import Constants, forward
from mucil_jax.nn import losses
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.sampling import ConceptTable, draw_concepts
from mucil_jax.nn.targets import apply_photo_labels
from mucil_jax.nn.vectors import cosine
from mucil_jax.training.step import Batch, PureObjective, Scalars, masked_mean

PyTree = Any

_QUERY_CONCEPTS = 16
_TEMPERATURE = 2.0  # At which the teacher's class probabilities are matched.


class Gaussians(NamedTuple):
    """A Gaussian for each class's pooled features, all with one covariance.

    Attributes:
        means: Each class's mean.
        root: Standard normal noise times this has the covariance.
        is_current: Whether the class has images in this experience.
    """

    means: Float[Any, "class features"]
    root: Float[Any, "features features"]
    is_current: Bool[Any, " class"]


class Teacher(NamedTuple):
    """A ridge classifier on pooled features, whose logits are relu(features @ projection) @ weights."""

    projection: Float[Any, "features width"]
    weights: Float[Any, "width class"]


class PlusConstants(NamedTuple):
    """The arrays that the loss needs, and that do not train.

    Attributes:
        known: The anchors and the class-concept matrix.
        table: That matrix, arranged for drawing concepts.
        gaussians: What synthetic rows are drawn from; None without `options.statistics`.
        teacher: What gives soft targets; None without one.
        frozen: The parameters that are set from statistics.
    """

    known: Constants
    table: ConceptTable
    gaussians: Gaussians | None = None
    teacher: Teacher | None = None
    frozen: Any = {}  # noqa: RUF012  It is never changed in place.


class DrawnRow(NamedTuple):
    """One training row, as the network sees it.

    Attributes:
        tokens: CLS and the drawn patches.
        pooled: CLS and the mean of all the image's patches.
        label: Its class, which for a synthetic row is the drawn one.
        concepts: The drawn concepts; None when all take part.
        weights: How many concepts each of those stands for.
        photo_concepts: The photo's own concept labels, if the batch has any. A synthetic row's are all unknown.
    """

    tokens: Float[Array, "token width"]
    pooled: Float[Array, "2 width"]
    label: Int[Array, ""]
    concepts: Int[Array, " drawn"] | None
    weights: Float[Array, " drawn"] | None
    photo_concepts: Int8[Array, " concept"] | None


@dataclasses.dataclass(frozen=True)
class PlusObjective(PureObjective):
    """MuCIL's three terms, estimated from drawn concepts and patches, with the teacher's soft targets."""

    config: rehearsal.LossSettings
    options: Options
    network: Mucil

    def totals(self, constants: PlusConstants, batch: Batch) -> Scalars:
        return rehearsal.row_counts(self.config, batch)

    def losses(self, params: PyTree, constants: PlusConstants, batch: Batch, totals: Scalars) -> Scalars:
        """Returns these rows' share of each term, of their weighted sum `loss`, and of the accuracy."""
        known = constants.known
        total_concepts = known.matrix.shape[1]
        rows = self._draw_all(params, constants, batch)
        network = self.network.clone(precision=self.config.precision)
        outputs = forward(
            network, params | constants.frozen, known, rows.tokens, chosen=rows.concepts, weights=rows.weights
        )
        temperature = _TEMPERATURE if constants.teacher else 1.0
        probabilities, softened = self._class_targets(constants, rows, batch.replayed)
        chosen = jnp.arange(total_concepts)[None] if rows.concepts is None else rows.concepts
        weights = jnp.ones(chosen.shape) if rows.weights is None else rows.weights
        present, active = _concept_targets(constants, probabilities, chosen, rows.photo_concepts)
        concept = losses.balanced_concept_loss(outputs.concept_logits, present, weights, active, total_concepts)
        cosines = cosine(outputs.grounded, known.concept_anchors[chosen])
        mean = functools.partial(masked_mean, mask=batch.mask, total=totals["rows"])
        terms = {
            "class_loss": temperature * mean(optax.softmax_cross_entropy(outputs.class_logits / temperature, softened)),
            "concept_loss": masked_mean(concept, rehearsal.concept_rows(self.config, batch), totals["concept_rows"]),
            "grounding_loss": -mean((cosines * weights).sum(axis=1) / total_concepts),
        }
        loss = (
            terms["class_loss"]
            + self.config.loss.concept_weight * terms["concept_loss"]
            + self.config.loss.grounding_weight * terms["grounding_loss"]
        )
        return terms | {"loss": loss, "accuracy": mean(outputs.class_logits.argmax(axis=1) == rows.label)}

    def attended(self, params: PyTree, constants: PlusConstants, tokens: Array, labels: Array) -> Array:
        """Returns the patches that the concepts of each image's class attend to most.

        It uses at most 16 evenly spaced concepts of the class as queries.
        """
        table = constants.table
        slots = np.arange(min(_QUERY_CONCEPTS, table.order.shape[1]))
        active = jnp.asarray(table.active)[labels][:, None]
        queries = jnp.asarray(table.order)[labels[:, None], slots * jnp.maximum(active, len(slots)) // len(slots)]
        attention = forward(self.network, params | constants.frozen, constants.known, tokens, chosen=queries).attention
        scores = jnp.where((slots < active)[..., None], attention[..., 1:].mean(axis=(1, 2)), 0).sum(axis=1)
        _, patches = jax.lax.top_k(scores, self.options.sampled_patches)
        return patches

    def draw(
        self,
        constants: PlusConstants,
        tokens: Array,
        label: Array,
        replayed: Array,
        seed: Array,
        attended: Array | None = None,
        photo_concepts: Array | None = None,
    ) -> DrawnRow:
        """Makes one training row from one current image or exemplar.

        Both kinds are cut down to their patches in the same way. Otherwise the network could tell old classes from
        new ones by that alone.

        Args:
            constants: The loss's arrays.
            tokens: The image's CLS and patches.
            label: Its class.
            replayed: Whether it is an exemplar, which is never made synthetic.
            seed: The data of the row's random key.
            attended: The patches to keep; random ones if None.
            photo_concepts: The photo's own concept labels, if the batch has any.
        """
        options = self.options
        patch_key, concept_key, class_key, noise_key = jax.random.split(jax.random.wrap_key_data(seed), 4)
        cls = tokens[0].astype(jnp.float32)
        patches = tokens[1:].astype(jnp.float32)
        pooled = jnp.stack([cls, patches.mean(axis=0)])
        if 0 < options.sampled_patches < len(patches):
            count = options.sampled_patches
            kept = jax.random.choice(patch_key, len(patches), (count,), replace=False) if attended is None else attended
            is_thinned = self._is_thinned(replayed)  # It has only its kept patches, and then padding.
            patches = jnp.take(patches, jnp.where(is_thinned, jnp.arange(count), kept), axis=0)
            pooled = jnp.where(is_thinned, pooled.at[1].set(patches.mean(axis=0)), pooled)
        gaussians = constants.gaussians
        if gaussians is not None:
            # Every class is as likely, and current ones are synthetic too, so that "synthetic" does not mean "old".
            drawn = jax.random.randint(class_key, (), 0, len(gaussians.means))
            synthetic = gaussians.means[drawn] + jax.random.normal(noise_key, (pooled.size,)) @ gaussians.root
            is_real = replayed
            if photo_concepts is not None:
                # A photo's labels hold only for its real features. So a labelled photo stands in for half of the
                # draws of current classes, which leaves the old classes their share.
                coin = jax.random.bernoulli(jax.random.fold_in(class_key, 1))
                is_real = replayed | (photo_concepts.any() & gaussians.is_current[drawn] & coin)
                photo_concepts = jnp.where(is_real, photo_concepts, 0)
            moved = jnp.where(is_real, pooled, synthetic.reshape(pooled.shape))
            patches = patches + (moved[1] - pooled[1])  # They keep their differences, about the new mean.
            pooled = moved
            label = jnp.where(is_real, label, drawn)
        concepts = None
        weights = None
        if 0 < options.sampled_concepts < constants.table.order.shape[1]:
            concepts, weights = draw_concepts(concept_key, constants.table, label, options.sampled_concepts)
        return DrawnRow(
            tokens=jnp.concatenate([pooled[:1], patches]),
            pooled=pooled,
            label=label,
            concepts=concepts,
            weights=weights,
            photo_concepts=photo_concepts,
        )

    def _draw_all(self, params: PyTree, constants: PlusConstants, batch: Batch) -> DrawnRow:
        """Draws a training row from each row of the batch."""
        tokens = batch.rows["inputs"]
        labels = batch.rows["labels"]
        attended = None
        if self.options.thinning == "attention" and self.options.sampled_patches < tokens.shape[1] - 1:
            attended = self.attended(jax.lax.stop_gradient(params), constants, tokens, labels)
        draw = jax.vmap(functools.partial(self.draw, constants))
        return draw(tokens, labels, batch.replayed, batch.seeds, attended, batch.rows.get("photo_concepts"))

    def _is_thinned(self, replayed: Array) -> Array:
        return replayed & (self.options.thinning != "none")

    def _class_targets(self, constants: PlusConstants, rows: DrawnRow, replayed: Array) -> tuple[Array, Array]:
        """Returns the teacher's class probabilities, plain and softened. Without a teacher, both are one-hot."""
        one_hot = jax.nn.one_hot(rows.label, len(constants.known.matrix))
        teacher = constants.teacher
        if teacher is None:
            return one_hot, one_hot
        logits = jax.nn.relu(unit_features(rows.pooled) @ teacher.projection) @ teacher.weights
        # The teacher needs the mean of all patches, which a thinned exemplar has lost.
        is_thinned = self._is_thinned(replayed)[:, None]
        probabilities = jnp.where(is_thinned, one_hot, jax.nn.softmax(logits))
        softened = jnp.where(is_thinned, one_hot, jax.nn.softmax(logits / _TEMPERATURE))
        return probabilities, softened


def _concept_targets(
    constants: PlusConstants,
    probabilities: Float[Array, "batch class"],
    chosen: Int[Array, "#batch drawn"],
    photo_concepts: Int8[Array, "batch concept"] | None,
) -> tuple[Float[Array, "batch drawn"], Float[Array, " batch"]]:
    """Returns the probability of each chosen concept, and the expected number of active ones among all concepts."""
    matrix = constants.known.matrix
    if photo_concepts is None:  # The cost then does not grow with the number of concepts.
        return (probabilities[:, None] * matrix.T[chosen]).sum(axis=-1), probabilities @ constants.table.active
    targets = apply_photo_labels(probabilities @ matrix, photo_concepts)
    return jnp.take_along_axis(targets, chosen, axis=1), targets.sum(axis=1)
