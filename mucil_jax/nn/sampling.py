"""Drawing a few concepts for one training image, with weights that keep every sum over concepts unbiased."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int


class ConceptTable(NamedTuple):
    """Each class's concepts, arranged so that a draw needs no search.

    Attributes:
        order: The concepts' numbers, with the class's active ones first.
        active: How many are active.
    """

    order: Int[Any, "class concept"]
    active: Int[Any, " class"]

    @classmethod
    def of(cls, matrix: Bool[np.ndarray, "class concept"]) -> "ConceptTable":
        """Builds the table from whether each class lists each concept."""
        order = np.argsort(~matrix, axis=1, kind="stable").astype(np.int32)
        return cls(order=order, active=matrix.sum(axis=1, dtype=np.int32))


def draw_concepts(
    key: Array, table: ConceptTable, label: Array, count: int
) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
    """Draws `count` concepts for an image of class `label`, up to half of them active, and returns them with weights.

    A weight is the inverse of the concept's expected number of draws.

    The active concepts and the inactive ones are each cut into equal strata, with one draw from each. So the cost does
    not depend on how many concepts there are, which must be more than `count`.
    """
    active = jnp.asarray(table.active)[label]
    inactive = table.order.shape[1] - active
    active_draws = jnp.maximum(jnp.minimum(active, count // 2), count - inactive)
    slots = jnp.arange(count)
    is_active = slots < active_draws
    start = jnp.where(is_active, 0, active)
    size = jnp.where(is_active, active, inactive)
    stratum = jnp.where(is_active, slots, slots - active_draws)
    strata = jnp.where(is_active, active_draws, count - active_draws)
    position = (stratum * size + jax.random.randint(key, (count,), 0, size)) // strata
    return jnp.asarray(table.order)[label, start + position], size / strata
