"""Finding the photos that are nearest to others: exactly where that is as quick, and otherwise through an index.

A point is a unit vector in single precision, and a distance is 1 less a cosine.

The index is USearch's graph (HNSW; Malkov and Yashunin, 2018), with a byte for each dimension. It is built in memory
for one search of many photos, and then dropped. A single photo is looked up in `stored_index.py`. Faiss would do
too, but its wheels for macOS bring their own OpenMP, and a process that also loads PyTorch's is aborted.
`benchmarks/neighbours.py` measures the recall.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy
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
_BREADTH = 64  # How many points a search of the graph keeps in view.
_MOST_COPIES = 8
_COPY = 0.25  # Points are copies within this share of the median distance between two.

_ADDED_AT_ONCE = 256
_SAMPLED = 256
_NARROWING = 4
_PAIRS_AT_ONCE = 2**22
_PAIRS_OF_A_POINT = 16
_ROUNDING = 0.002  # Rounding to bytes moves the distance between near points by less than this.

_TASK = "Finding similar images"

Distances = float | Float[np.ndarray, " point"]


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


class StandIns(NamedTuple):
    """The copies that stand for each point, and how far the farthest is. A point that is kept stands for itself."""

    rows: Int[np.ndarray, "point copy"]
    reach: Float[np.ndarray, " point"]

    @classmethod
    def themselves(cls, rows: Int[np.ndarray, " point"]) -> "StandIns":
        return cls(np.repeat(rows[:, None], _MOST_COPIES, axis=1), np.zeros(len(rows)))

    def weights(self) -> Float[np.ndarray, " point"]:
        """Returns how many points each stands for: 0 if it is left out."""
        return np.bincount(self.rows.ravel(), minlength=len(self.rows)) / _MOST_COPIES


class Index:
    """An approximate index. The same points, added in the same order, give the same answers.

    The frames of a burst fill a search's view, so that it misses everything else. So only the first few of the points
    that are nearly the same are kept, and they stand for the rest.

    Args:
        width: That of the points.
    """

    def __init__(self, width: int) -> None:
        from usearch.index import Index as Graph  # Most commands never need it.

        self._graph = Graph(
            ndim=width,
            metric="cos",
            dtype="i8",
            connectivity=_LINKS,
            expansion_add=_BREADTH,
        )

    @classmethod
    def of(cls, points: AnyRows, same: Distances) -> tuple["Index", StandIns]:
        """Makes the index of some points, and also returns what `add` does."""
        index = cls(len(points[0]))
        same = np.broadcast_to(same, len(points))
        stand_ins = StandIns.themselves(np.arange(len(points)))
        with progress("Indexing images", len(points)) as advance:
            for rows, part in lazy.parts(points):
                stand_ins.rows[rows], stand_ins.reach[rows] = index.add(
                    np.arange(rows.start, rows.stop), part, same[rows]
                )
                advance(len(part))
        return index, stand_ins

    def add(self, rows: Int[np.ndarray, " point"], points: np.ndarray, same: Distances) -> StandIns:
        """Adds the points that do not have enough copies in the index yet.

        Args:
            rows: The points' numbers.
            points: Their values.
            same: The distance within which another point is a copy; for all the points, or for each.
        """
        same = np.broadcast_to(np.maximum(same, _ROUNDING), len(rows))
        stand_ins = StandIns.themselves(rows)
        for start in range(0, len(rows), _ADDED_AT_ONCE):
            some = slice(start, start + _ADDED_AT_ONCE)
            own = points[some]
            earlier = self.search(own, _MOST_COPIES, breadth=_MOST_COPIES)
            is_earlier_copy = earlier.distances <= same[some, None]
            distances = 1 - own @ own.T
            is_copy = np.tril(distances <= same[some, None], -1)  # Of an earlier one of these.
            is_kept = np.ones(len(own), bool)
            for at in np.flatnonzero(is_earlier_copy.sum(axis=1) + is_copy.sum(axis=1) >= _MOST_COPIES):
                is_stand_in = np.concatenate([is_earlier_copy[at], is_copy[at] & is_kept])
                if len(copies := np.flatnonzero(is_stand_in)[:_MOST_COPIES]) == _MOST_COPIES:
                    is_kept[at] = False
                    stand_ins.rows[start + at] = np.concatenate([earlier.rows[at], rows[some]])[copies]
                    stand_ins.reach[start + at] = np.concatenate([earlier.distances[at], distances[at]])[copies].max()
            if is_kept.any():  # With several threads, the graph would depend on their timing.
                self._graph.add(rows[some][is_kept], _in_bytes(own[is_kept]), threads=1)
        return stand_ins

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


class _Bursts:
    """The points that an index left out, joined into bursts by their stand-ins, and the queries that found each."""

    def __init__(self, stand_ins: StandIns) -> None:
        count = len(stand_ins.rows)
        left_out = np.flatnonzero(stand_ins.rows[:, 0] != np.arange(count))
        links = np.repeat(left_out, _MOST_COPIES), stand_ins.rows[left_out].ravel()
        graph = scipy.sparse.coo_array((np.ones(len(links[0]), bool), links), shape=(count, count))
        self._burst_of = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        self._members = {self._burst_of[left_out[it[0]]]: left_out[it] for it in by_label(self._burst_of[left_out])}
        self._reach = np.full(count, -np.inf)  # From each stand-in to the farthest point that it stands for.
        np.maximum.at(self._reach, links[1], stand_ins.reach[links[0]])
        self._visits: list[Int[np.ndarray, "2 visit"]] = []

    def note(self, queries: slice, found: Found, within: float | np.ndarray, wider_than: float = -np.inf) -> None:
        """Notes the bursts that some queries have found, if a point that was left out may be `within` a distance."""
        reach = self._reach[found.rows]
        bound = (np.sqrt(np.maximum(within, 0)) + np.sqrt(reach.clip(0))) ** 2 + _ROUNDING  # The triangle inequality.
        own, place = np.nonzero((reach > wider_than) & (found.distances <= bound) & np.isfinite(found.distances))
        self._visits.append(np.unique([queries.start + own, self._burst_of[found.rows[own, place]]], axis=1))

    def visited(self) -> Iterator[tuple[Int[np.ndarray, " query"], Int[np.ndarray, " point"]]]:
        """Yields the queries that found a burst, and its points that were left out, and then forgets the visits."""
        queries, bursts = np.hstack(self._visits)
        self._visits = []
        for own in by_label(bursts):
            yield queries[own], self._members[bursts[own[0]]]


def _copy_distance(points: AnyRows) -> float:
    """Returns the distance within which some points count as copies. It depends on the encoder and the photos."""
    sample = points[np.unique(np.random.RandomState(0).randint(len(points), size=_SAMPLED))]
    return _COPY * float(np.median(1 - sample @ sample.T))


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


class Search:
    """Finds the nearest of some points. The queries may come in several lots, and any index is made only once.

    An index finds the nearest bursts, and those are then searched like any other points, with a smaller `same`.

    Args:
        points: The points.
        queries: How many there will be in all.
        same: The largest distance between copies.
    """

    def __init__(self, points: AnyRows, queries: int, same: float = np.inf) -> None:
        self._points = points
        self._index = None
        if not is_exact(queries, len(points)):
            self._same = min(same, _copy_distance(points))
            self._index, stand_ins = Index.of(points, self._same)
            self._bursts = _Bursts(stand_ins)

    def nearest(self, queries: AnyRows, count: int) -> Found:
        """Finds each query's `count` nearest points, or all the points if they are fewer."""
        points = self._points
        found = Found.nothing(len(queries), min(count, len(points)))
        if self._index:
            for rows, own in self._index.searches(queries, max(count, 2 * _MOST_COPIES)):
                found.improve(rows, own)
                self._bursts.note(rows, own, found.distances[rows, -1:], wider_than=_ROUNDING)
            for asking, members in self._bursts.visited():
                inside = Search(lazy.selected(points, members), len(asking), self._same / _NARROWING)
                own = inside.nearest(lazy.selected(queries, asking), count)
                found.improve(asking, Found(members[own.rows], own.distances))
        elif found.rows.size:
            queries = lazy.held(queries) if len(points) > lazy.ROWS_AT_ONCE else queries
            for columns, part in lazy.parts(points):
                for rows, distances in all_distances(queries, part):
                    found.improve(rows, least(distances, count, columns.start))
        return found


def nearest(queries: AnyRows, points: AnyRows, count: int) -> Found:
    """Does one `Search`."""
    return Search(points, len(queries)).nearest(queries, count)


def nearest_of_another_class(points: AnyRows, labels: Int[np.ndarray, " point"], within: float) -> Found:
    """Finds each point's nearest in any other class, if that is `within` a distance."""
    found = Found.nothing(len(points), 1)
    if is_exact(len(points), len(points)):
        points = lazy.gathered(points)
        for rows, distances in all_distances(points, points):
            distances[labels[rows, None] == labels] = np.inf
            found.improve(rows, least(distances, 1))
    else:
        _look_up_other_classes(points, labels, within, found)
    found.distances[found.distances > within] = np.inf
    return found


def _look_up_other_classes(points: AnyRows, labels: np.ndarray, within: float, found: Found) -> None:
    """Improves `found` by each point's nearest in another class, with the exact distance."""
    same = max(_copy_distance(points), 2 * within)  # So too few are kept `within` reach to crowd out other classes.
    index, stand_ins = Index.of(points, same)
    bursts = _Bursts(stand_ins)
    for rows, own in index.searches(points, 2 * _MOST_COPIES):
        bursts.note(rows, own, within)
        is_near = (own.distances <= within + _ROUNDING) & (labels[own.rows] != labels[rows, None])
        if len(some := np.flatnonzero(is_near.any(axis=1))):
            others = own.rows[some, is_near[some].argmax(axis=1)]
            _compare(points, rows.start + some, others, found)
    del index
    for asking, members in bursts.visited():
        _look_inside_burst(points, labels, asking, members, found)


def _look_inside_burst(
    points: AnyRows, labels: np.ndarray, asking: np.ndarray, members: np.ndarray, found: Found
) -> None:
    """Improves `found` for the `asking` points by their nearest `members` of another class.

    A class with many members is searched by itself. The others go together, or each would read all the points again.
    """
    own_labels = labels[members]
    is_large = np.bincount(own_labels)[own_labels] > lazy.ROWS_AT_ONCE
    for label in np.unique(own_labels[is_large]):
        if len(rest := asking[labels[asking] != label]):
            of_a_class = members[own_labels == label]
            own = nearest(lazy.selected(points, rest), lazy.selected(points, of_a_class), 1)
            _compare(points, rest, of_a_class[own.rows[:, 0]], found)
    for _, some in lazy.parts(members[~is_large]):
        if len(some) and len(rest := asking if np.ptp(labels[some]) else asking[labels[asking] != labels[some[0]]]):
            for rows, distances in all_distances(lazy.selected(points, rest), points[some]):
                distances[labels[rest[rows], None] == labels[some]] = np.inf
                own = least(distances, 1)
                found.improve(rest[rows], Found(some[own.rows], own.distances))


def _compare(points: AnyRows, rows: np.ndarray, others: np.ndarray, found: Found) -> None:
    """Improves `found` for some points by the exact distance to one other point each."""
    for some, part in lazy.parts(lazy.selected(points, rows)):
        distances = 1 - (part * points[others[some]]).sum(axis=1, keepdims=True)
        found.improve(rows[some], Found(others[some, None], distances))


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
    index = Index(len(points[0]))
    with progress(_TASK, len(points)) as advance:
        start = 0
        while len(rows := order[start : start + min(max(start // 2, _PAIRS_OF_A_POINT), lazy.ROWS_AT_ONCE)]):
            index.add(rows, part := points[rows], same=within / 4)
            others, distances = index.search(part, _PAIRS_OF_A_POINT)
            first, place = np.nonzero(distances <= within)
            yield rows[first], others[first, place]
            start += len(rows)
            advance(len(rows))


def by_label(labels: Int[np.ndarray, " point"]) -> list[Int[np.ndarray, " member"]]:
    """Returns the rows that have each label, for the labels that occur, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
