"""Which images must stay on one side of a split: near-duplicates, and those that their owner has grouped."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from mucil_jax.files.names import group_key
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.model import neighbours
from mucil_jax.model.rows import AnyRows, selected

Pooled = Float[np.ndarray, "image 2 width"]
Labels = Int[np.ndarray, " image"]

# Near-duplicates are this close, as a share of the mean squared distance between two images of the median class.
NEAR = 0.2

_HELD_OUT_SHARE = 0.2


def _spread(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns the mean squared distance between two of the images summed in each row.

    Every image's squared length is 2.
    """
    return 2 * np.maximum(2 * counts - (sums**2).sum(axis=-1) / counts, 0) / (counts - 1)


def _usual_spread(statistics: Sums) -> float:
    """Returns the spread of the median class."""
    several = statistics.counts > 1
    return float(np.median(_spread(statistics.by_class[several], statistics.counts[several]))) if several.any() else 0.0


def reach(statistics: Sums) -> float:
    """Returns the squared distance within which two images are near-duplicates."""
    return NEAR * _usual_spread(statistics) + 1e-5


def is_one_scene_a_class(statistics: Sums) -> bool:
    """Tells whether whole classes look like single bursts, which a nearness judged within classes misses."""
    if (statistics.counts > 1).sum() < 2:
        return False
    return _usual_spread(statistics) < NEAR * _spread(statistics.by_class.sum(axis=0), statistics.counts.sum())


def groups(pooled: AnyRows, labels: Labels, named: Sequence[str], statistics: Sums) -> Int[np.ndarray, " image"]:
    """Numbers the groups: images share one if near-duplicates or a group's name link them, however indirectly.

    A named group of several classes is not joined to another named one. Otherwise a camera's empty frames, which are
    all alike, would chain every burst into one group, and leave no animal to be scored.
    """
    found = numbered(named)
    is_named = np.array([bool(name) for name in named], bool)
    is_mixed = np.isin(found, found[labels != labels[found]])
    points = neighbours.points_of(pooled)
    within = reach(statistics) / 4
    links: list[np.ndarray] = []
    waiting = 0
    for members in neighbours.by_label(labels):
        for first, second in neighbours.pairs(selected(points, members), within):
            rows = members[first]
            columns = members[second]
            stay_apart = is_named[rows] & is_named[columns] & (is_mixed[rows] | is_mixed[columns])
            differs = (found[rows] != found[columns]) & ~stay_apart
            links.append(np.stack([found[rows[differs]], found[columns[differs]]]))
            waiting += links[-1].shape[1]
            if waiting >= len(found):  # Joining takes time for every image, however few the links.
                found = _joined(found, links)
                links = []
                waiting = 0
    return _joined(found, links) if waiting else found


def _joined(groups: np.ndarray, links: Sequence[Int[np.ndarray, "2 link"]]) -> np.ndarray:
    """Gives one number to the groups that are linked."""
    first, second = np.hstack(links)
    graph = scipy.sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(len(groups),) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][groups]


def numbered(named: Sequence[str], otherwise: Int[np.ndarray, " image"] | None = None) -> Int[np.ndarray, " image"]:
    """Numbers groups by their names alone. An image without one is by itself, or in its group of `otherwise`."""
    spare = range(len(named)) if otherwise is None else otherwise.tolist()
    first: dict[str | int, int] = {}
    keys = (group_key(name) if name else own for name, own in zip(named, spare, strict=True))
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)], int)


def has_near_duplicate(
    pooled: AnyRows, labels: Labels, others: AnyRows, other_labels: Labels, statistics: Sums
) -> Bool[np.ndarray, " image"]:
    """Tells for each image whether one of `others`, of its own class, is nearly the same."""
    found = np.zeros(len(pooled), bool)
    within = reach(statistics) / 4
    columns_of = {other_labels[columns[0]]: columns for columns in neighbours.by_label(other_labels)}
    for rows in neighbours.by_label(labels):
        if (columns := columns_of.get(labels[rows[0]])) is not None:
            own = neighbours.points_of(selected(pooled, rows))
            nearest = neighbours.nearest(own, neighbours.points_of(selected(others, columns)), 1)
            found[rows] = nearest.distances[:, 0] <= within
    return found


def choose(groups: Int[np.ndarray, " image"], labels: Labels, first: int) -> Bool[np.ndarray, " image"]:
    """Chooses whole groups to hold out: about a fifth of each class, and never all of it.

    The rows before `first` are learned already, so no group with one of those is taken.
    """
    counts = np.bincount(labels[first:], minlength=labels.max() + 1)
    held = np.zeros(len(groups), bool)
    taken = np.zeros_like(counts)
    members = {groups[rows[0]]: rows for rows in neighbours.by_label(groups)}
    for group in np.random.RandomState(0).permutation(np.setdiff1d(groups, groups[:first])):
        rows = members[group]
        own = np.bincount(labels[rows], minlength=len(counts))
        is_wanted = (taken < _HELD_OUT_SHARE * counts)[own > 0].all()
        if is_wanted and (2 * (taken + own) <= counts)[own > 0].all():
            held[rows] = True
            taken += own
    return held
