"""A buffer of exemplars that differ in size, packed end to end so that what was dropped takes no space.

It has `labels`, in rising order, and `fields`: for each, all the exemplars' `values` and where each one's `ends`.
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
    """All the bytes that it adds to a buffer: its label, its arrays and their ends."""
    return _INDEX_BYTES + sum(values.nbytes + _INDEX_BYTES for values in exemplar.values())


def within(budget: int, candidates: Iterable[E]) -> list[E]:
    """The first candidates that fit the bytes together."""
    kept, misses = [], 0
    for exemplar in candidates:
        if cost(exemplar) <= budget:
            kept.append(exemplar)
            budget -= cost(exemplar)
        elif (misses := misses + 1) == _MISSES:
            break
    return kept


def pack(exemplars: Sequence[Exemplar], labels: Sequence[int]) -> Buffer | None:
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
    if not buffer:
        return [], []
    parts = {name: np.split(np.asarray(it["values"]), it["ends"][:-1]) for name, it in buffer["fields"].items()}
    return [{name: parts[name][row] for name in parts} for row in range(count(buffer))], buffer["labels"].tolist()


def read(buffer: Buffer, name: str, rows: Int[Array, " row"], length: int, padding: int = 0) -> Array:
    """Inside a compiled step: a field of some exemplars, each padded to `length`."""
    values, ends = (jnp.asarray(buffer["fields"][name][part]) for part in ("values", "ends"))
    if not len(values):
        return jnp.full((len(rows), length, *values.shape[1:]), padding, values.dtype)
    at = jnp.where(rows > 0, ends[rows - 1], 0)[:, None] + jnp.arange(length)
    is_real = (at < ends[rows][:, None]).reshape(*at.shape, *[1] * (values.ndim - 1))
    return jnp.where(is_real, values[at.clip(max=len(values) - 1)], padding)


def counting(buffer: Buffer, name: str, rows: Int[Array, " row"], length: int) -> Int[Array, "row length"]:
    """0, 1, 2 and so on for each exemplar's values of that field, and -1 for padding."""
    sizes = jnp.diff(jnp.asarray(buffer["fields"][name]["ends"]), prepend=0)[rows]
    return jnp.where(jnp.arange(length) < sizes[:, None], jnp.arange(length), -1)


def classmates(buffer: Buffer, rows: Int[Array, " row"], draws: Float[Array, " row"]) -> Int[Array, " row"]:
    """For each exemplar, any one of its class. `draws` are uniform from 0 to 1."""
    labels = jnp.asarray(buffer["labels"])
    first, stop = (jnp.searchsorted(labels, labels[rows], side=side) for side in ("left", "right"))
    return jnp.minimum(first + (draws * (stop - first)).astype(int), stop - 1)
