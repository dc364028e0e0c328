"""The bounded sample of records that a large model is fitted and scored on.

It depends only on which records there are, and not on the order in which they came: photos are chosen by their
digests, the smallest first. Each class has the same number of places, so a small one keeps all its photos. Photos that
a person has corrected, or has given labels for concepts, have the first claim on half of their class's places.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from mucil_jax.methods.votes.solving import places_for_a_class
from mucil_jax.model.shards import Records


class Sample(NamedTuple):
    """Some records.

    Attributes:
        positions: Theirs, in order.
        is_favoured: Whether one is there only for a person's work on it. It would skew a score, being a hard case.
    """

    positions: Int[np.ndarray, " record"]
    is_favoured: Bool[np.ndarray, " record"]

    @classmethod
    def of_all(cls, records: Records) -> "Sample":
        return cls(np.arange(len(records)), np.zeros(len(records), bool))


def of_classes(records: Records, most: int) -> Sample:
    """Chooses about `most` records at most. Photos that show no class have the places of one more class."""
    index = records.index
    is_listed = index.classes >= 0
    is_listed[:, 0] = True
    rows = np.nonzero(is_listed)[0]
    class_ids = index.classes[is_listed]
    sizes = np.bincount(class_ids + 1)
    places = places_for_a_class(most, np.count_nonzero(sizes))
    if sizes.max(initial=0) <= places:
        return Sample.of_all(records)

    claims = 2 * index.is_corrected + index.has_answers
    by_chance = np.zeros(len(records), bool)
    favoured = np.zeros(len(records), bool)
    for own in np.split(rows[np.argsort(class_ids, kind="stable")], np.cumsum(sizes)[:-1]):
        in_order = own[np.argsort(index.keys[own], kind="stable")]
        claiming = np.flatnonzero(claims[in_order])
        first = claiming[np.argsort(-claims[in_order[claiming]], kind="stable")[: places // 2]]
        others = np.delete(np.arange(len(own)), first)[: places - len(first)]
        favoured[in_order[first]] = True
        by_chance[in_order[: len(own) if len(own) <= places else others[-1] + 1]] = True
    positions = np.flatnonzero(by_chance | favoured)
    return Sample(positions, ~by_chance[positions])
