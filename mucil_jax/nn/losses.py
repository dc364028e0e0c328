"""MuCIL's losses. Each returns one value per example, so that a batch can be masked and split."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from mucil_jax.nn.vectors import cosine


def class_loss(logits: Float[Array, "batch class"], labels: Int[Array, " batch"]) -> Float[Array, " batch"]:
    """Returns the cross-entropy of the true class, for each example.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import class_loss
        >>> round(float(class_loss(np.zeros((1, 2)), np.array([1]))[0]), 3)
        0.693
    """
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def _bce_sums(logits: Array, active: Array) -> tuple[Array, Array]:
    """Sums the binary cross-entropy (BCE) over each example's active concepts, and over its inactive ones."""
    bce = optax.sigmoid_binary_cross_entropy(jnp.asarray(logits), active.astype(logits.dtype))
    return jnp.where(active, bce, 0).sum(axis=-1), jnp.where(active, 0, bce).sum(axis=-1)


def paper_concept_loss(
    logits: Float[Array, "batch concept"], active: Bool[Array, "batch concept"]
) -> Float[Array, " batch"]:
    """Returns the paper's weighted binary cross-entropy, in which active and inactive concepts weigh the same in all.

    (1 - p) * sum of BCE over active concepts + p * sum over inactive ones, with p the example's active share.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import paper_concept_loss
        >>> round(float(paper_concept_loss(np.zeros((1, 2)), np.array([[True, False]]))[0]), 3)
        0.693
    """
    share = active.mean(axis=-1)
    on, off = _bce_sums(logits, active)
    return (1 - share) * on + share * off


def code_concept_loss(
    logits: Float[Array, "batch concept"], active: Bool[Array, "batch concept"], share: Float[Array, ""]
) -> Float[Array, " batch"]:
    """Returns the weighted binary cross-entropy of MuCIL's released code, where a false positive costs almost nothing.

    Its mean over a batch is (1 - p) * mean BCE of the batch's active concepts + p * mean BCE of its inactive ones.

    Args:
        logits: The concept neurons, before the sigmoid.
        active: The targets.
        share: p, the active share of all the targets in the whole batch: `TrainingBatch.active_share`.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import code_concept_loss
        >>> round(float(code_concept_loss(np.zeros((1, 2)), np.array([[True, False]]), 0.5)[0]), 3)
        0.693
    """
    on, off = _bce_sums(logits, active)
    is_mixed = (share > 0) & (share < 1)  # Otherwise one kind has no members, and the other no weight.
    odds = jnp.where(is_mixed, share / (1 - share), 1)
    return jnp.where(is_mixed, on / odds + off * odds, 0) / logits.shape[-1]


def balanced_concept_loss(
    logits: Float[Array, "batch concept"],
    present: Float[Array, "batch concept"],
    weights: Float[Array, "#batch concept"],
    active: Float[Array, " batch"],
    total: int,
) -> Float[Array, " batch"]:
    """Returns half the mean binary cross-entropy of active concepts, plus half that of inactive ones.

    This is the paper's form scaled to a mean, and it can be estimated from a sample of the concepts.

    Args:
        logits: The neurons of some of the concepts.
        present: Their targets, from 0 to 1.
        weights: How many concepts each stands for.
        active: How many of all the concepts are active.
        total: How many there are in all.
    """
    on = (weights * present * jax.nn.softplus(-logits)).sum(axis=-1)
    off = (weights * (1 - present) * jax.nn.softplus(logits)).sum(axis=-1)
    return (on / jnp.maximum(active, 1) + off / jnp.maximum(total - active, 1)) / 2


def grounding_loss(
    grounded: Float[Array, "batch concept width"], anchors: Float[Array, "concept width"]
) -> Float[Array, " batch"]:
    """Returns minus the mean cosine between each concept's grounded embedding and its anchor (Eq. 1).

    Example:
        >>> import numpy as np
        >>> from mucil_jax import grounding_loss
        >>> round(float(grounding_loss(2 * np.eye(3)[None], np.eye(3))[0]), 3)
        -1.0
    """
    return -cosine(grounded, anchors).mean(axis=-1)
