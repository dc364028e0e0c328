"""A buffer of exemplars that differ in size, packed end to end so that what was dropped takes no space.

It has `labels`, in rising order, and `fields`. A field has `values`, which joins that array of all the exemplars, and
`ends`, which says where each exemplar's part of it ends.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mucil_jax.training.replay.buffer import Buffer, count

Exemplar = Mapping[str, np.ndarray]
E = TypeVar("E", bound=Exemplar)

_INDEX_BYTES = 4
_MISSES = 16  # After this many exemplars that do not fit, the rest are not tried.


def cost(exemplar: Exemplar) -> int:
    """Returns the bytes that an exemplar adds to a buffer: its label, its arrays and their ends."""
    return _INDEX_BYTES + sum(values.nbytes + _INDEX_BYTES for values in exemplar.values())


def within(budget: int, candidates: Iterable[E]) -> list[E]:
    """Returns the first candidates that together fit `budget` bytes."""
    kept = []
    misses = 0
    for exemplar in candidates:
        if cost(exemplar) <= budget:
            kept.append(exemplar)
            budget -= cost(exemplar)
        else:
            misses += 1
            if misses == _MISSES:
                break
    return kept


def pack(exemplars: Sequence[Exemplar], labels: Sequence[int]) -> Buffer | None:
    """Packs exemplars into a buffer; None if there are none."""
    if not exemplars:
        return None
    order = np.argsort(labels, kind="stable")
    fields = {
        name: {
            "values": np.concatenate([exemplars[row][name] for row in order]),
            "ends": np.cumsum([len(exemplars[row][name]) for row in order], dtype=np.int32),
        }
        for name in exemplars[0]
    }
    return {"labels": np.array(labels, np.int32)[order], "fields": fields}


def unpack(buffer: Buffer | None) -> tuple[list[Exemplar], list[int]]:
    """Returns a buffer's exemplars and their labels."""
    if not buffer:
        return [], []
    parts = {
        name: np.split(np.asarray(field["values"]), field["ends"][:-1]) for name, field in buffer["fields"].items()
    }
    return [{name: parts[name][row] for name in parts} for row in range(count(buffer))], buffer["labels"].tolist()


def read(buffer: Buffer, name: str, rows: Int[Array, " row"], length: int, padding: int = 0) -> Array:
    """Reads one field of some exemplars, each padded to `length`. It works inside a compiled step."""
    values = jnp.asarray(buffer["fields"][name]["values"])
    ends = jnp.asarray(buffer["fields"][name]["ends"])
    if not len(values):
        return jnp.full((len(rows), length, *values.shape[1:]), padding, values.dtype)
    at = jnp.where(rows > 0, ends[rows - 1], 0)[:, None] + jnp.arange(length)
    is_real = (at < ends[rows][:, None]).reshape(*at.shape, *[1] * (values.ndim - 1))
    return jnp.where(is_real, values[at.clip(max=len(values) - 1)], padding)


def positions(buffer: Buffer, name: str, rows: Int[Array, " row"], length: int) -> Int[Array, "row length"]:
    """Numbers each exemplar's values of one field from 0, and marks the padding up to `length` with -1."""
    sizes = jnp.diff(jnp.asarray(buffer["fields"][name]["ends"]), prepend=0)[rows]
    return jnp.where(jnp.arange(length) < sizes[:, None], jnp.arange(length), -1)


def classmates(buffer: Buffer, rows: Int[Array, " row"], draws: Float[Array, " row"]) -> Int[Array, " row"]:
    """Picks, for each exemplar, a random exemplar of the same class. `draws` are uniform from 0 to 1."""
    labels = jnp.asarray(buffer["labels"])
    first = jnp.searchsorted(labels, labels[rows], side="left")
    stop = jnp.searchsorted(labels, labels[rows], side="right")
    return jnp.minimum(first + (draws * (stop - first)).astype(int), stop - 1)
