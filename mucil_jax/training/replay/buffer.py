"""The replay buffer: exemplars in device arrays, drawn from inside the compiled step.

A buffer is a dict of pytrees whose leaves have one row for each exemplar. It always has `labels`. Within a class, the
most typical exemplars come first. Its size is fixed within an experience.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mucil_jax.nn.vectors import unit_length

Buffer = dict[str, Any]


def count(buffer: Buffer | None) -> int:
    """Returns the number of exemplars."""
    return len(buffer["labels"]) if buffer else 0


def draw(buffer: Buffer, key: Array, size: int) -> Int[Array, " size"]:
    """Draws row numbers uniformly, with replacement, as MuCIL's code does.

    Avalanche's ER and DER++ draw without. The expected gradient is the same, and so are the scores in
    benchmarks/replay_peer.py. That does not hold for A-GEM, which has `agem.draw_reference`.
    """
    return jax.random.randint(key, (size,), 0, count(buffer))


def take(buffer: Buffer, rows: Any) -> Buffer:
    """Returns those rows of every entry."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], buffer)


def quotas(size: int, classes: int, seed: int) -> Int[np.ndarray, " class"]:
    """Returns how many exemplars each class may keep: floor(size / classes).

    Where that is none, `size` classes get one each, by lot. A class keeps its lot as more classes come, so it never
    gets back a slot that it has lost.
    """
    if size >= classes:
        return np.full(classes, size // classes)
    lots = np.random.RandomState(seed).random_sample(classes)
    return (lots.argsort().argsort() < size).astype(int)


def herding(features: Float[np.ndarray, "image width"]) -> Int[np.ndarray, " image"]:
    """Orders one class's images as iCaRL does (Rebuffi et al., 2017).

    Each next image is the one that brings the mean of those chosen nearest to the class's mean.
    """
    unit = unit_length(features.astype(np.float64))
    gram = unit @ unit.T
    # The squared distance, but for terms that are the same for all images.
    distances = gram.diagonal().copy()
    pull = 2 * gram.mean(axis=1)
    order: list[int] = []
    for _ in unit:
        distances -= pull
        order.append(int(distances.round(10).argmin()))
        distances += 2 * gram[order[-1]]
        distances[order[-1]] = np.inf
    return np.array(order, int)


def nearest_to_mean(features: Float[np.ndarray, "image width"]) -> Int[np.ndarray, " image"]:
    """Orders one class's images by the distance of their unit-length features from the mean of those."""
    unit = unit_length(features.astype(np.float64))
    # Rounded, so that a tie (any class of two images) goes to the first image on every machine.
    return np.argsort(np.linalg.norm(unit - unit.mean(axis=0), axis=1).round(10), kind="stable")


def refill(
    buffer: Buffer | None,
    quota: Int[np.ndarray, " class"],
    labels: Int[np.ndarray, " image"],
    features: Float[np.ndarray, "image width"],
    exemplars: Callable[[Int[np.ndarray, " exemplar"]], Buffer],
) -> Buffer | None:
    """Cuts the old classes to their quotas, and adds the most typical images of the new ones.

    An old class with more images shares its quota between its old exemplars and the new images.

    Args:
        buffer: The buffer so far, if any.
        quota: How many exemplars each class may have.
        labels: The current experience's labels.
        features: Its frozen CLS features.
        exemplars: Builds buffer rows for the chosen images.
    """
    old_labels = np.asarray(buffer["labels"]) if buffer else np.zeros(0, int)
    old_counts = np.bincount(old_labels, minlength=len(quota))
    new_counts = np.bincount(labels, minlength=len(quota))
    new_slots = np.minimum(new_counts, np.maximum(quota // 2, quota - old_counts))
    old_slots = quota - new_slots
    parts = []
    if buffer:
        kept = [np.flatnonzero(old_labels == label)[: old_slots[label]] for label in np.unique(old_labels)]
        parts.append(take(buffer, np.concatenate(kept)))

    def most_typical(label: int) -> np.ndarray:
        rows = np.flatnonzero(labels == label)
        return rows[nearest_to_mean(features[rows])[: new_slots[label]]]

    chosen = np.concatenate([most_typical(label) for label in np.unique(labels)])
    if len(chosen):
        parts.append(exemplars(chosen))
    merged = join(*parts) if parts else None
    return merged if count(merged) else None


def shared_among_lessons(
    buffer: Buffer | None, new: Buffer | None, quota: Int[np.ndarray, " class"], lesson: int
) -> Buffer | None:
    """Adds a lesson's exemplars, and shares each class's quota evenly among all the lessons that had the class.

    The entry `lessons` says where each exemplar is from. Slots that cannot be shared evenly go by lot, which each
    class draws for itself.
    """
    parts = ([buffer] if buffer else []) + ([new | {"lessons": np.full(count(new), lesson, np.int32)}] if new else [])
    if not parts:
        return None
    merged = join(*parts)
    labels = np.asarray(merged["labels"])
    lessons = np.asarray(merged.get("lessons", np.zeros_like(labels)))
    kept = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        own = lessons[rows]
        rank_in_lesson = np.tril(own[:, None] == own).sum(axis=1)
        turn = np.random.RandomState(label).random_sample(lesson + 1)[own.clip(max=lesson)]
        kept.append(rows[np.lexsort((turn, rank_in_lesson))[: quota[label]]])
    merged = take(merged, np.concatenate(kept))
    return merged if count(merged) else None


def join(*parts: Buffer) -> Buffer:
    """Joins sets of rows. A set that lacks one of the others' entries gets zeros there, which mean "unknown"."""
    entries = {name: entry for part in parts for name, entry in part.items()}

    def completed(part: Buffer) -> Buffer:
        missing = {name: entry for name, entry in entries.items() if name not in part}
        return part | jax.tree.map(lambda leaf: jnp.zeros((count(part), *leaf.shape[1:]), leaf.dtype), missing)

    return jax.tree.map(stack, *map(completed, parts))


def stack(*leaves: Any) -> Array:
    """Joins arrays along their rows, padding narrower ones with zeros.

    Narrower ones are outputs and photo labels from before classes or concepts were added, and thinned tokens.
    """
    widest = np.max([leaf.shape for leaf in leaves], axis=0)
    padding = [[(0, 0)] + [(0, int(gap)) for gap in (widest - leaf.shape)[1:]] for leaf in leaves]
    return jnp.concatenate([jnp.pad(leaf, pad) for leaf, pad in zip(leaves, padding, strict=True)])
