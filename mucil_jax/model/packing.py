"""Leaving out of a saved revision what its records can give back, so that its size follows what it has learned.

A packed part of a tree is a dict with one of the keys below. Any other part is saved as it is.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.model.shards import Records

PyTree = Any

_SUM_OVER_RECORDS = "packed: sum over the records"
_FACTOR = "packed: factor"
_ROWS_OF_TRIANGLE = "packed: rows of the upper triangle"
_SUMMARIES = "packed: summaries of these records"
_COLUMNS = "packed: only this many columns"
_PROJECTION = "packed: the model's projection"

_MOST_RECORDS_TO_SUM = 20_000  # Summing more again would hold up every lesson and edit.
_MOST_RECORDS_TO_SEARCH = 2_000


def packed(tree: PyTree, records: Records, model: PyTree = None) -> PyTree:
    """Packs a method's memory, or the sums for familiarity.

    Args:
        tree: What to pack. Its sums are of random features if there is a `projection` beside them or in `model`.
        records: Those that are saved with it.
        model: What predicting needs, which is saved with it too.
    """
    if not isinstance(tree, Mapping):
        return _summary_rows(tree, records) if isinstance(tree, np.ndarray) else tree
    projection = _projection(tree, model)
    if tree.keys() == {"gram", "by_class", "counts"}:
        return {**tree, "gram": _packed_gram(ridge.Sums(**tree), records, projection)}
    if tree.keys() == set(Photos._fields):
        return {**tree, "sketches": _summary_rows(tree["sketches"], records, tree["keys"])}
    found = {key: packed(value, records, {"projection": projection}) for key, value in tree.items()}
    if isinstance(tree.get("projection"), np.ndarray) and np.array_equal(projection, _projection(model)):
        found["projection"] = {_PROJECTION: None}
    return found


def unpacked(tree: PyTree, records: Records, model: PyTree = None) -> PyTree:
    """Gives back what `packed` was given, up to the rounding of double precision."""
    if not isinstance(tree, dict):
        return tree
    projection = _projection(tree, model)
    if _PROJECTION in tree:
        return projection
    if _SUMMARIES in tree:
        summaries = records.read("summary", tree[_SUMMARIES])
        return summaries[..., : int(tree[_COLUMNS])] if _COLUMNS in tree else summaries
    if _SUM_OVER_RECORDS in tree:
        gram = np.zeros((int(tree[_SUM_OVER_RECORDS]),) * 2)
        for _, features in _chunks(records, projection):
            gram += features.T @ features
        return gram
    if _FACTOR in tree:
        return tree[_FACTOR].T @ tree[_FACTOR]
    if _ROWS_OF_TRIANGLE in tree:
        values = tree[_ROWS_OF_TRIANGLE]
        width = math.isqrt(2 * len(values))
        upper = np.zeros((width, width))
        upper[~np.tri(width, k=-1, dtype=bool)] = values
        return upper + np.triu(upper, 1).T
    return {key: unpacked(value, records, {"projection": projection}) for key, value in tree.items()}


def _projection(*trees: PyTree) -> Any:
    """Returns the random projection at the top of the first of some trees that has one."""
    found = (tree.get("projection") for tree in trees if isinstance(tree, Mapping))
    return next((it for it in found if isinstance(it, np.ndarray)), None)


def _chunks(records: Records, projection: np.ndarray | None) -> ridge.Chunks:
    pooled = records.pooled()
    return ridge.normalised_chunks(pooled) if projection is None else ridge.random_feature_chunks(projection, pooled)


def _packed_gram(sums: ridge.Sums, records: Records, projection: np.ndarray | None) -> dict[str, Any]:
    """Packs a Gram matrix: as nothing if the records give it, as a thin factor if its images are few, or by half."""
    images = int(sums.counts.sum())
    if 0 < images == len(records) <= _MOST_RECORDS_TO_SUM and _is_sum_over(sums.gram, records, projection):
        return {_SUM_OVER_RECORDS: len(sums.gram)}
    if 2 * images < len(sums.gram):
        factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(sums.gram, lower=True)
        return {_FACTOR: np.tril(factor[:, :rank])[np.argsort(pivots)].T}
    return {_ROWS_OF_TRIANGLE: sums.gram[~np.tri(len(sums.gram), k=-1, dtype=bool)]}


def _is_sum_over(gram: np.ndarray, records: Records, projection: np.ndarray | None) -> bool:
    """Tells whether the records give a Gram matrix, by its product with one random vector."""
    width = records.read("pooled", [0]).size
    if (width, len(gram)) != ((width, width) if projection is None else projection.shape):
        return False
    probe = np.random.RandomState(0).standard_normal(len(gram))
    product = sum(features.T @ (features @ probe) for _, features in _chunks(records, projection))
    return bool(np.linalg.norm(product - gram @ probe) <= 1e-9 * np.linalg.norm(product))


def _summary_rows(array: np.ndarray, records: Records, keys: np.ndarray | None = None) -> PyTree:
    """Replaces an array whose rows are all records' summaries, or their first columns, by the records' positions.

    The rows' `keys` say which records those are. Without them, they are looked for only among a few.
    """
    if not (array.ndim and len(array) and records and "summary" in records.shards[0].columns):
        return array
    first = records.read("summary", [])
    if (array.dtype, array.ndim, array.shape[1:-1]) != (first.dtype, first.ndim, first.shape[1:-1]):
        return array
    columns = array.shape[-1]
    if keys is not None and keys.shape == array.shape[:1]:
        rows = records.index.rows_of(keys)
    elif len(records) <= _MOST_RECORDS_TO_SEARCH:
        position = {row[..., :columns].tobytes(): at for at, row in enumerate(records.read("summary"))}
        rows = np.array([position.get(row.tobytes(), -1) for row in array])
    else:
        return array
    if rows.min() < 0:
        return array
    return {_SUMMARIES: rows} if columns == first.shape[-1] else {_SUMMARIES: rows, _COLUMNS: columns}
