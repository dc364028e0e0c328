"""The bounded sample of records that a large model is fitted and scored on.

It depends only on which records there are, and not on the order in which they came: photos are chosen by their
digests, the smallest first. Each class has the same number of places, so a small one keeps all its photos. Photos that
a person has corrected, or has given labels for concepts, have the first claim on half of their class's places.
"""

import weakref
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.votes.solving import places_for_a_class
from mucil_jax.model.index import Index
from mucil_jax.model.shards import Records


class Sample(NamedTuple):
    """Some records.

    Attributes:
        positions: Theirs, in order.
        weights: How many records each stands for. That is 0 for one that is there only for a person's work on it: such
            hard cases would skew a score.
    """

    positions: Int[np.ndarray, " record"]
    weights: Float[np.ndarray, " record"]


_chosen: weakref.WeakKeyDictionary[Records, dict[int, Sample]] = weakref.WeakKeyDictionary()


def of_classes(records: Records, most: int) -> Sample:
    """Chooses about `most` records at most. Photos that show no class have the places of one more class."""
    samples = _chosen.setdefault(records, {})
    if most not in samples:
        samples[most] = _sample(records.index, most)
    return samples[most]


def _sample(index: Index, most: int) -> Sample:
    is_listed = index.classes >= 0
    is_listed[:, 0] = True
    rows = np.nonzero(is_listed)[0]
    class_ids = index.classes[is_listed]
    sizes = np.bincount(class_ids + 1)
    places = places_for_a_class(most, int(np.count_nonzero(sizes)))

    claims = 2 * index.is_corrected + index.has_answers
    chances = np.zeros(len(is_listed))
    is_claimed = np.zeros(len(is_listed), bool)
    for own in np.split(rows[np.argsort(class_ids, kind="stable")], np.cumsum(sizes)[:-1]):
        if len(own) <= places:
            chances[own] = 1
            continue
        in_order = own[np.argsort(index.keys[own], kind="stable")]
        claiming = np.flatnonzero(claims[in_order])
        first = claiming[np.argsort(-claims[in_order[claiming]], kind="stable")[: places // 2]]
        is_claimed[in_order[first]] = True
        last = np.delete(np.arange(len(own)), first)[places - len(first) - 1]
        by_chance = in_order[: last + 1]
        chances[by_chance] = np.maximum(chances[by_chance], len(by_chance) / len(own))
    positions = np.flatnonzero(is_claimed | (chances > 0))
    return Sample(positions, np.divide(1, chances, where=chances > 0, out=chances)[positions])
