"""Which images must stay on one side of a split: near-duplicates, and those that their owner has grouped."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from mucil_jax.files.names import group_key
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.nn.bottleneck import unit_features

Pooled = Float[np.ndarray, "image 2 width"]
Labels = Int[np.ndarray, " image"]

# Near-duplicates are this close, as a share of the mean squared distance between two images of the median class.
NEAR = 0.2

_HELD_OUT_SHARE = 0.2
_ROWS_AT_ONCE = 1024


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


def _near_pairs(
    pooled: Pooled, labels: Labels, others: Pooled, other_labels: Labels, within: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields rows of `pooled` and of `others` that are of one class and within reach, some pairs at a time."""
    for label in np.intersect1d(labels, other_labels):
        rows = np.flatnonzero(labels == label)
        columns = np.flatnonzero(other_labels == label)
        y = unit_features(others[columns].astype(np.float32))
        for part in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
            x = unit_features(pooled[part].astype(np.float32))
            first, second = np.nonzero((x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * x @ y.T <= within)
            yield part[first], columns[second]


def groups(pooled: Pooled, labels: Labels, named: Sequence[str], statistics: Sums) -> Int[np.ndarray, " image"]:
    """Numbers the groups: images share one if near-duplicates or a group's name link them, however indirectly.

    A named group of several classes is not joined to another named one. Otherwise a camera's empty frames, which are
    all alike, would chain every burst into one group, and leave no animal to be scored.
    """
    found = numbered(named)
    is_named = np.array([bool(name) for name in named], bool)
    is_mixed = np.isin(found, found[labels != labels[found]])
    for rows, columns in _near_pairs(pooled, labels, pooled, labels, reach(statistics)):
        stay_apart = is_named[rows] & is_named[columns] & (is_mixed[rows] | is_mixed[columns])
        differs = (found[rows] != found[columns]) & ~stay_apart
        if differs.any():
            ends = found[rows[differs]], found[columns[differs]]
            links = scipy.sparse.coo_array((np.ones(differs.sum(), bool), ends), shape=(len(found),) * 2)
            found = scipy.sparse.csgraph.connected_components(links, directed=False)[1][found]
    return found


def numbered(named: Sequence[str], otherwise: Int[np.ndarray, " image"] | None = None) -> Int[np.ndarray, " image"]:
    """Numbers groups by their names alone. An image without one is by itself, or in its group of `otherwise`."""
    spare = range(len(named)) if otherwise is None else otherwise.tolist()
    first: dict[str | int, int] = {}
    keys = (group_key(name) if name else own for name, own in zip(named, spare, strict=True))
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)], int)


def has_near_duplicate(
    pooled: Pooled, labels: Labels, others: Pooled, other_labels: Labels, statistics: Sums
) -> Bool[np.ndarray, " image"]:
    """Tells for each image whether one of `others`, of its own class, is nearly the same."""
    found = np.zeros(len(pooled), bool)
    for rows, _ in _near_pairs(pooled, labels, others, other_labels, reach(statistics)):
        found[rows] = True
    return found


def choose(groups: Int[np.ndarray, " image"], labels: Labels, first: int) -> Bool[np.ndarray, " image"]:
    """Chooses whole groups to hold out: about a fifth of each class, and never all of it.

    The rows before `first` are learned already, so no group with one of those is taken.
    """
    counts = np.bincount(labels[first:], minlength=labels.max() + 1)
    held = np.zeros(len(groups), bool)
    taken = np.zeros_like(counts)
    for group in np.random.RandomState(0).permutation(np.setdiff1d(groups, groups[:first])):
        rows = groups == group
        own = np.bincount(labels[rows], minlength=len(counts))
        is_wanted = (taken < _HELD_OUT_SHARE * counts)[own > 0].all()
        if is_wanted and (2 * (taken + own) <= counts)[own > 0].all():
            held |= rows
            taken += own
    return held
