"""One part of a model's stored index: a USearch graph over the pooled features of some whole shards.

The graph holds short points, with a byte for each dimension: a point's place along the block's main axes, and its
distance from them. Two short points are no farther apart than the whole ones, but for rounding. So what different
blocks find can be compared, and a copy is always nearest.

USearch trusts its files, and follows a damaged link out of bounds. So it is given only bytes that have been checked
whole, and that were written in the layout which the installed release writes.
"""

import dataclasses
import functools
import hashlib
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.model import neighbours
from mucil_jax.model.shards import Records
from mucil_jax.runtime import blas
from mucil_jax.runtime.shared_files import SharedFile, SharedFiles

if TYPE_CHECKING:
    from usearch.index import Index as Graph

# These were chosen on CIFAR-100's training photos.
_AXES = 127
_LINKS = 12
_BREADTH = 64  # How many points are kept in view while one is added.

_ROUNDS = 3
_LARGEST = 127
_FEWEST_LINKS = 2
_SAMPLED = 256
_CROWD = 16
_COPY = 0.1  # Of the median squared distance between two short points.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """A saved block. Its rows count through its shards' records, and it is never changed.

    Attributes:
        pooled: The names of the shards' files of pooled features. It holds only while a model has all of them.
        graph: USearch's file.
        axes: The points' mean, and then the main axes.
        keys: The key of each record's digest, as it was when the block was made.
        step: What one unit of a short point stands for.
        is_crowded: Whether it has bursts or copies. They fill a search's view and cut other points off, so such a
            block has next to no links, and USearch compares all of its short points.
        layout: The `layout` of the release that wrote the graph.
    """

    pooled: tuple[str, ...]
    graph: SharedFile
    axes: SharedFile
    keys: SharedFile
    step: float
    is_crowded: bool
    layout: str

    @classmethod
    def of(cls, records: Records, pooled: tuple[str, ...], shared: SharedFiles) -> Self:
        """Makes and writes the block of some records, whose features are in the files named `pooled`."""
        points = neighbours.points_of(neighbours.pooled_of(records))[:]
        with blas.one_thread():  # The number of threads would change the rounding.
            axes = _main_axes(points)
            short = _shortened(points, axes)
            is_crowded = _is_crowded(short)
        step = max(float(np.abs(short).max()), 1e-6) / _LARGEST
        graph = _graph_of(np.rint(short / step).astype(np.int8), is_crowded)
        return cls(
            pooled=pooled,
            graph=shared.file(shared.put(graph, ".usearch")),
            axes=shared.file(shared.put_array(axes)),
            keys=shared.file(shared.put_array(records.index.keys)),
            step=step,
            is_crowded=is_crowded,
            layout=layout(),
        )

    @classmethod
    def open(cls, entry: Mapping[str, Any], shared: SharedFiles) -> Self:
        """Makes the block that `save` described, without reading it."""
        return cls(
            pooled=tuple(entry["pooled"]),
            graph=shared.file(entry["graph"]),
            axes=shared.file(entry["axes"]),
            keys=shared.file(entry["keys"]),
            step=entry["step"],
            is_crowded=entry["is_crowded"],
            layout=entry["layout"],
        )

    @property
    def files(self) -> dict[str, SharedFile]:
        return {"graph": self.graph, "axes": self.axes, "keys": self.keys}

    def save(self, shared: SharedFiles) -> dict[str, Any]:
        """Returns its entry in a revision's list. Its files are copied if they are another model's."""
        return vars(self) | {name: shared.keep(file) for name, file in self.files.items()}

    def read_keys(self) -> Int[np.ndarray, " record"]:
        return _array(self.keys)

    def search(self, point: Float[np.ndarray, " width"], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of up to `count` near points, and the least squared distance that each can have."""
        short = _shortened(point[None], _array(self.axes))[0] / self.step
        inside = short.clip(-_LARGEST, _LARGEST)
        contents = self.graph.contents()  # It must outlive the graph, which reads it in place.
        graph = _empty_graph(len(short), expansion_search=count)
        graph.view(contents)
        found = graph.search(np.rint(inside).astype(np.int8), count, threads=1, exact=self.is_crowded)
        graph.reset()
        return found.keys.astype(int), (found.distances + np.square(short - inside).sum()) * self.step**2


@functools.cache
def layout() -> str:
    """Identifies the installed USearch's file format, by what it writes for two fixed points.

    USearch itself checks only its major version, though 2.10 changed the format. Going by the whole version would cost
    a model its index at every upgrade.
    """
    contents = _graph_of(np.array([[1, 2, 3], [-4, 5, -6]], np.int8), is_crowded=False)
    minor = contents.find(b"usearch") + len(b"usearch") + 2  # The version follows, as three numbers of two bytes.
    return hashlib.sha256(contents[:minor] + contents[minor + 4 :]).hexdigest()[:16]


def _empty_graph(width: int, **settings: Any) -> "Graph":
    from usearch.index import Index as Graph  # Most commands never need it.

    return Graph(ndim=width, metric="l2sq", dtype="i8", enable_key_lookups=False, **settings)


def _graph_of(points: Int[np.ndarray, "point axis"], is_crowded: bool) -> bytes:
    links, breadth = (_FEWEST_LINKS, _FEWEST_LINKS) if is_crowded else (_LINKS, _BREADTH)
    graph = _empty_graph(points.shape[1], connectivity=links, expansion_add=breadth)
    order = np.random.RandomState(0).permutation(len(points))  # Records come a class at a time.
    graph.add(order, points[order], threads=1)  # With several threads, the graph would depend on their timing.
    return bytes(graph.save() or b"")


def _array(file: SharedFile) -> np.ndarray:
    return np.load(io.BytesIO(file.contents()))


def _main_axes(points: Float[np.ndarray, "point width"]) -> Float[np.ndarray, "axis width"]:
    """Returns the mean, and then about the directions in which the points vary most, by subspace iteration."""
    mean = points.mean(axis=0)
    offsets = points - mean
    axes = np.random.RandomState(0).standard_normal((len(mean), min(_AXES, len(mean)))).astype(np.float32)
    for _ in range(_ROUNDS):
        axes = np.linalg.qr(offsets.T @ (offsets @ axes)).Q
    return np.vstack([mean, axes.T]).astype(np.float16)


def _shortened(points: Float[np.ndarray, "point width"], axes: np.ndarray) -> Float[np.ndarray, "point axis"]:
    axes = axes.astype(np.float32)
    offsets = points - axes[0]
    along = offsets @ axes[1:].T
    return np.column_stack([along, np.linalg.norm(offsets - along @ axes[1:], axis=1)])


def _is_crowded(points: Float[np.ndarray, "point axis"]) -> bool:
    """Tells whether any point of a sample has many that are nearly the same."""
    rows = np.random.RandomState(0).permutation(len(points))[:_SAMPLED]
    squares = np.square(points).sum(axis=1)
    distances = squares[rows, None] + squares - 2 * points[rows] @ points.T
    within = _COPY * np.median(distances[:, rows]) + 1e-5
    return bool((distances <= within).sum(axis=1).max() > _CROWD)
