"""Finding the photos that are nearest to others: exactly where that is as quick, and otherwise through an index.

A point is a unit vector in single precision, and a distance is 1 less a cosine.

The index is USearch's graph (HNSW; Malkov and Yashunin, 2018), with a byte for each dimension. It is built in memory
for one search and then dropped, so a model's folder is only read, and keeps no trace of a photo in it. Faiss would do
too, but its wheels for macOS bring their own OpenMP, and a process that also loads PyTorch's is aborted.
`benchmarks/neighbours.py` measures the recall.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.model import rows as lazy
from mucil_jax.model.rows import AnyRows, Rows
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import progress

if TYPE_CHECKING:
    from mucil_jax.model.shards import Records

# Adding a point to the index, or searching for one, takes about as long as this many exact comparisons.
COST_OF_A_POINT = 15_000

# These were chosen on CIFAR-100's training photos.
_LINKS = 16
_BREADTH = 64  # How many points a search of the graph keeps in view. With 32, it gets caught in long bursts.
_MOST_COPIES = 8

_ADDED_AT_ONCE = 256
_PAIRS_AT_ONCE = 2**22
_PAIRS_OF_A_POINT = 16
_ROUNDING = 0.002  # Rounding to bytes moves the distance between near points by less than this.

_TASK = "Finding similar images"


class Found(NamedTuple):
    """Each query's nearest points, the nearest first. Where one is missing, its distance is infinite."""

    rows: Int[np.ndarray, "query neighbour"]
    distances: Float[np.ndarray, "query neighbour"]

    @classmethod
    def nothing(cls, queries: int, count: int) -> "Found":
        return cls(np.zeros((queries, count), int), np.full((queries, count), np.inf, np.float32))

    def improve(self, queries: slice | np.ndarray, other: "Found") -> None:
        """Keeps the nearest of what it has for some queries and of what `other` has. The lower row wins a tie."""
        rows = np.hstack([self.rows[queries], other.rows])
        distances = np.hstack([self.distances[queries], other.distances])
        best = np.lexsort([rows, distances])[:, : self.rows.shape[1]]
        self.rows[queries] = np.take_along_axis(rows, best, axis=1)
        self.distances[queries] = np.take_along_axis(distances, best, axis=1)


class Index:
    """An approximate index. The same points, added in the same order, give the same answers.

    A search gets caught among thousands of points that are all but the same, such as a camera's black frames, and
    then misses everything else. So only the first few of those are kept, and they stand for the rest.

    Args:
        width: That of the points.
        same: The distance within which points are all but the same.
    """

    def __init__(self, width: int, same: float = _ROUNDING) -> None:
        from usearch.index import Index as Graph  # Most commands never need it.

        self._graph = Graph(
            ndim=width,
            metric="cos",
            dtype="i8",
            connectivity=_LINKS,
            expansion_add=_BREADTH,
        )
        self._same = same

    @classmethod
    def of(cls, points: AnyRows) -> "Index":
        """Makes the index of some points."""
        index = cls(len(points[0]))
        with progress("Indexing images", len(points)) as advance:
            for rows, part in lazy.parts(points):
                index.add(np.arange(rows.start, rows.stop), part)
                advance(len(part))
        return index

    def add(self, rows: Int[np.ndarray, " point"], points: np.ndarray) -> None:
        for start in range(0, len(rows), _ADDED_AT_ONCE):
            own = points[start : start + _ADDED_AT_ONCE]
            copies = (self.search(own, _MOST_COPIES, breadth=_MOST_COPIES).distances <= self._same).sum(axis=1)
            is_copy = np.tril(own @ own.T >= 1 - self._same, -1)  # Of an earlier one of these.
            is_kept = copies < _MOST_COPIES
            for at in np.flatnonzero(is_kept & is_copy.any(axis=1)):
                is_kept[at] = copies[at] + np.count_nonzero(is_copy[at] & is_kept) < _MOST_COPIES
            if is_kept.any():  # With several threads, the graph would depend on their timing.
                self._graph.add(rows[start + np.flatnonzero(is_kept)], _in_bytes(own[is_kept]), threads=1)

    def search(self, queries: np.ndarray, count: int, breadth: int = _BREADTH) -> Found:
        found = Found.nothing(len(queries), count)
        if len(queries) and len(self._graph):
            self._graph.expansion_search = breadth  # type: ignore[misc]
            matches = self._graph.search(_in_bytes(queries), count)
            keys = np.atleast_2d(matches.keys)  # One query's come without that axis, and without padding.
            counts = matches.counts if len(queries) > 1 else np.array([keys.size])  # type: ignore[union-attr]
            is_found = np.arange(count) < counts[:, None]
            found.rows[is_found] = keys[is_found[:, : keys.shape[1]]]
            found.distances[is_found] = np.atleast_2d(matches.distances)[is_found[:, : keys.shape[1]]]
        return found

    def searches(self, queries: AnyRows, count: int) -> Iterator[tuple[slice, Found]]:
        """Yields what is found for some of the queries at a time."""
        with progress(_TASK, len(queries)) as advance:
            for rows, part in lazy.parts(queries):
                yield rows, self.search(part, count)
                advance(len(part))


def _in_bytes(points: np.ndarray) -> np.ndarray:
    """Scales each point to fill a byte's range, which leaves its cosines alone, and rounds it."""
    return np.rint(points * (127 / np.abs(points).max(axis=1, keepdims=True).clip(1e-12))).astype(np.int8)


def pooled_of(records: "Records") -> Rows:
    """Stands for the records' pooled features."""
    return Rows(len(records), lambda rows: records.read("pooled", rows))


def points_of(pooled: AnyRows) -> Rows:
    """Stands for the points of some pooled features. Their squared distance as `unit_features` is 4 distances."""
    return lazy.converted(pooled, lambda it: unit_length(unit_features(it.astype(np.float32))))


def is_exact(queries: int, points: int) -> bool:
    """Tells whether comparing all pairs is as quick as an index: within 30,000 points, or if one side is few."""
    return queries * points <= COST_OF_A_POINT * (queries + points)


def all_distances(queries: AnyRows, points: np.ndarray) -> Iterator[tuple[slice, Float[np.ndarray, "query point"]]]:
    """Yields some of the queries' positions at a time, with their distances to all the points."""
    step = max(_PAIRS_AT_ONCE // max(len(points), 1), 1)
    for rows, part in lazy.parts(queries):
        for start in range(0, len(part), step):
            stopping.check_cancelled()
            products = part[start : start + step] @ points.T
            first = rows.start + start
            yield slice(first, first + len(products)), np.subtract(1, products, out=products)


def least(distances: Float[np.ndarray, "query point"], count: int, first: int = 0) -> Found:
    """Picks each query's `count` nearest points, in no order. The points are numbered from `first`."""
    count = min(count, distances.shape[1])
    columns = distances.argmin(axis=1)[:, None] if count == 1 else distances.argpartition(count - 1)[:, :count]
    return Found(first + columns, np.take_along_axis(distances, columns, axis=1))


def nearest(queries: AnyRows, points: AnyRows, count: int) -> Found:
    """Finds each query's `count` nearest points, or all the points if they are fewer."""
    found = Found.nothing(len(queries), min(count, len(points)))
    if not is_exact(len(queries), len(points)):
        for rows, own in Index.of(points).searches(queries, found.rows.shape[1]):
            found.improve(rows, own)
    elif found.rows.size:
        queries = lazy.held(queries) if len(points) > lazy.ROWS_AT_ONCE else queries
        for columns, part in lazy.parts(points):
            for rows, distances in all_distances(queries, part):
                found.improve(rows, least(distances, count, columns.start))
    return found


def nearest_of_another_class(points: AnyRows, labels: Int[np.ndarray, " point"], within: float) -> Found:
    """Finds each point's nearest in any other class, if that is `within` a distance."""
    found = Found.nothing(len(points), 1)
    if is_exact(len(points), len(points)):
        points = lazy.gathered(points)
        for rows, distances in all_distances(points, points):
            distances[labels[rows, None] == labels] = np.inf
            found.improve(rows, least(distances, 1))
    else:
        # In one index of all, the rest of a point's burst would crowd out the other classes. So each class is looked
        # up among the earlier ones, and then among those points of the later ones that have found something.
        classes = sorted(by_label(labels), key=len)
        _look_up_in_turn(points, classes, np.ones(len(points), bool), within, found)
        _look_up_in_turn(points, classes[::-1], found.distances[:, 0] <= within, within, found)
    found.distances[found.distances > within] = np.inf
    return found


def _look_up_in_turn(
    points: AnyRows, classes: list[np.ndarray], is_sought: np.ndarray, within: float, found: Found
) -> None:
    """Improves `found` by each point's nearest sought one in the classes before its own, with the exact distance."""
    index = Index(len(points[0]), same=within / 4)
    with progress(_TASK, len(points)) as advance:
        for members in classes:
            own = lazy.held(lazy.selected(points, members))
            for rows, part in lazy.parts(own):
                others, rough = index.search(part, 1)
                is_near = rough[:, 0] <= within + _ROUNDING
                exact = 1 - (part[is_near] * points[others[is_near, 0]]).sum(axis=1, keepdims=True)
                found.improve(members[rows][is_near], Found(others[is_near], exact))
                advance(len(part))
            sought = np.flatnonzero(is_sought[members])
            if len(sought) and members is not classes[-1]:
                for rows, part in lazy.parts(lazy.selected(own, sought)):
                    index.add(members[sought[rows]], part)


def pairs(points: AnyRows, within: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the rows of pairs of points that are `within` a distance, some pairs at a time.

    Among many points these are not all such pairs, but about enough to chain the same points together.
    """
    if is_exact(len(points), len(points)):
        points = lazy.gathered(points)
        step = _PAIRS_AT_ONCE // max(len(points), 1)
        for start in range(0, len(points), step):
            stopping.check_cancelled()
            first, second = np.nonzero(points[start : start + step] @ points[start:].T >= 1 - within)
            yield start + first, start + second
        return
    # Each point is looked up as it is added, in a shuffled order. A burst's first frames so find the bursts beside it,
    # before its own frames are all that is nearest.
    order = np.random.RandomState(0).permutation(len(points))
    index = Index(len(points[0]), same=within / 4)
    with progress(_TASK, len(points)) as advance:
        start = 0
        while len(rows := order[start : start + min(max(start // 2, _PAIRS_OF_A_POINT), lazy.ROWS_AT_ONCE)]):
            index.add(rows, part := points[rows])
            others, distances = index.search(part, _PAIRS_OF_A_POINT)
            first, place = np.nonzero(distances <= within)
            yield rows[first], others[first, place]
            start += len(rows)
            advance(len(rows))


def by_label(labels: Int[np.ndarray, " point"]) -> list[Int[np.ndarray, " member"]]:
    """Returns the rows that have each label, for the labels that occur, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
