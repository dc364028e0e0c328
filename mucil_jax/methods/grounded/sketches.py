"""A photo's sketch: its pooled features, and its patches reduced to a few clusters. No picture can be drawn from it.

A sketch is one array. Its first two rows are the pooled features. Each other row is a cluster's mean token, followed by
the share of the photo that the cluster covers. Where the patches were is not kept.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.details import Detailed, plain
from mucil_jax.encoders.kinds import Kind, pool
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import blas

CLUSTERS = 16  # On training photos of CUB, these do as well as all the patches.

SketchArray = Float[np.ndarray, "image row width+1"]

_ROUNDS = 6


def cluster(
    patches: Float[np.ndarray, "image patch width"],
) -> tuple[Float[np.ndarray, "image cluster patch"], Float[np.ndarray, "image cluster"]]:
    """Groups each photo's patches by k-means. Returns the matrices that average each cluster, and the clusters' sizes.

    Each seed is the patch least like the seeds before it, so that a small part, such as an eye, gets a cluster.
    """
    unit = unit_length(patches)

    def likeness(centres: Float[np.ndarray, "image centre width"]) -> Float[np.ndarray, "image patch centre"]:
        return unit @ centres.swapaxes(1, 2)

    most_usual = likeness(unit.mean(axis=1, keepdims=True)).argmax(axis=1, keepdims=True)
    seeds = [np.take_along_axis(unit, most_usual, axis=1)]
    nearest = likeness(seeds[0])
    while len(seeds) < CLUSTERS:
        seeds.append(np.take_along_axis(unit, nearest.argmin(axis=1, keepdims=True), axis=1))
        nearest = np.maximum(nearest, likeness(seeds[-1]))
    centres = np.concatenate(seeds, axis=1)
    for _ in range(_ROUNDS):
        members = (likeness(centres).argmax(axis=2)[:, None] == np.arange(CLUSTERS)[:, None]).astype(np.float32)
        centres = unit_length(members @ unit)
    sizes = members.sum(axis=2)
    return members / np.maximum(sizes, 1)[..., None], sizes


@blas.one_thread()
def sketch(tokens: Detailed) -> SketchArray:
    """Returns each photo's sketch, in half precision."""
    tokens = plain(tokens).astype(np.float32)
    return sketch_by(tokens, *cluster(tokens[:, 1:]))


def sketch_by(tokens: Float[np.ndarray, "image token width"], averaging: np.ndarray, sizes: np.ndarray) -> SketchArray:
    """Returns the sketches of plain tokens, given what `cluster` made of their patches."""
    patches = tokens[:, 1:]
    clusters = np.concatenate([averaging @ patches, sizes[..., None] / patches.shape[1]], axis=2)
    pooled = np.pad(pool(tokens), [(0, 0), (0, 0), (0, 1)])
    return np.concatenate([pooled, clusters.astype(np.float16)], axis=1)


SKETCH = Kind("sketch", sketch, is_detailed=True)


def pooled_in(sketches: SketchArray) -> Float[np.ndarray, "image 2 width"]:
    return sketches[:, :2, :-1].astype(np.float32)


def mean_token(sketches: SketchArray) -> Float[np.ndarray, " width"]:
    """Returns the mean of all the photos' patches."""
    return sketches[:, 1, :-1].mean(axis=0, dtype=np.float64).astype(np.float32)


def directions(tokens: Float[np.ndarray, "*patch width"], mean: np.ndarray) -> Float[np.ndarray, "*patch width"]:
    """Returns tokens less the mean token, at unit length. Every map is linear in these."""
    return unit_length(tokens.astype(np.float32) - mean)


class Regions(NamedTuple):
    """Some photos as the concepts read them.

    Attributes:
        patches: The `directions` of each photo's clusters.
        shares: How much of the photo each covers.
        whole: Describes the whole photo: its first token at unit length, and the mean of `patches`.
    """

    patches: Float[np.ndarray, "image cluster width"]
    shares: Float[np.ndarray, "image cluster"]
    whole: Float[np.ndarray, "image 2*width"]

    @classmethod
    def of(cls, sketches: SketchArray, mean: np.ndarray) -> Self:
        patches = directions(sketches[:, 2:, :-1], mean)
        shares = sketches[:, 2:, -1].astype(np.float32)
        first = unit_length(sketches[:, 0, :-1].astype(np.float32))
        return cls(patches, shares, np.concatenate([first, (shares[..., None] * patches).sum(axis=1)], axis=1))

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in self))

    def astype(self, dtype: type) -> Self:
        return type(self)(*(values.astype(dtype) for values in self))
