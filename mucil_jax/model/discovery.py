"""Finding groups of photos that are of no known class, given their novelty.

The most novel photos are grouped by Ward's method, and a group is judged by the novelty of all its photos. Other photos
then join the groups. Memory does not grow with the number of photos: those that may be grouped wait on disk.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from mucil_jax.model import neighbours
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.novelty import Novelty, directions, spread_of
from mucil_jax.model.rows import ROWS_AT_ONCE, AnyRows, parts, selected
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime.disk_list import DiskList, in_parts

# These were chosen with those of `novelty.py`. They would rather split a class over several groups, since merging is
# easier than splitting.
_WORTH_GROUPING = 0.0  # A photo's novelty, with its neighbours'.
_SURELY_KNOWN = -1.5  # A photo's own novelty, below which it joins no group.
_NEW = 0.25  # A large group's mean novelty.
_CUT = 1.8  # Groups are joined up to this Ward distance between unit vectors.
_LEAST_TYPICAL = 0.6  # A joiner's cosine with a group, as a share of its members' median.
_FEWEST = 3
_ONE_SCENE = 15.0  # What a group of identical photos needs beyond `_NEW`, for each unit of drift.
_MOST_GROUPED = 8000  # Ward's method needs memory for every pair.


class _Candidate(NamedTuple):
    """A photo that may be grouped: its row, its features, and what its round's `Novelty` has of it."""

    row: int
    pooled: np.ndarray
    own: float
    shared: float
    to_known: float
    drift: float
    spread: float


class Grouper:
    """Takes photos in any number of rounds, and then finds the groups among all."""

    def __init__(self, familiarity: Familiarity) -> None:
        self._familiarity = familiarity
        self._candidates = DiskList[_Candidate]()

    def add(self, rows: Int[np.ndarray, " image"], pooled: AnyRows, novelty: Novelty) -> Bool[np.ndarray, " image"]:
        """Takes some photos, whose rows must follow the earlier ones. Returns which of them may end in a group."""
        may_be_grouped = novelty.own > _SURELY_KNOWN
        chosen = np.flatnonzero(may_be_grouped)
        for some, part in parts(selected(pooled, chosen)):
            columns = (it[chosen[some]].tolist() for it in (rows, novelty.own, novelty.shared, novelty.to_known))
            for features, row, own, shared, to_known in zip(part, *columns, strict=True):
                self._candidates.append(_Candidate(row, features, own, shared, to_known, novelty.drift, novelty.spread))
        return may_be_grouped

    def groups(self) -> list[Int[np.ndarray, " member"]]:
        """Returns the rows of each new group, the most typical first. The largest group comes first."""
        worthy = (it for it in self._candidates if it.shared > _WORTH_GROUPING)
        novel = sorted(heapq.nlargest(_MOST_GROUPED, worthy, key=lambda it: it.shared), key=lambda it: it.row)
        groups = list(filter(_is_new, self._clusters(novel))) if len(novel) >= _FEWEST else []
        return sorted(self._with_joiners(groups), key=lambda it: (-len(it), it.min())) if groups else []

    def _points(self, photos: Sequence[_Candidate]) -> Float[np.ndarray, "image features"]:
        return directions(np.stack([it.pooled for it in photos]), self._familiarity)[:]

    def _clusters(self, novel: Sequence[_Candidate]) -> list[list[_Candidate]]:
        points = self._points(novel)
        to_known = np.array([it.to_known for it in novel])
        numbers = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(points), _CUT, "distance")
        clusters = (it[_fit_in(points[it], to_known[it])] for it in neighbours.by_label(numbers))
        return [[novel[at] for at in members] for members in clusters if len(members) >= _FEWEST]

    def _with_joiners(self, groups: Sequence[Sequence[_Candidate]]) -> list[np.ndarray]:
        """Adds the photos that are more like a group than like any known class, unless they are far from both."""
        points = list(map(self._points, groups))
        centres = unit_length(np.stack([it.sum(axis=0) for it in points]))
        rows = [[np.array([it.row for it in group])] for group in groups]
        cosines = [[own @ centre] for own, centre in zip(points, centres, strict=True)]
        least = _LEAST_TYPICAL * np.array([np.median(own) for (own,) in cosines])
        members = {it.row for group in groups for it in group}
        for part in in_parts((it for it in self._candidates if it.row not in members), ROWS_AT_ONCE):
            to_each = self._points(part) @ centres.T
            likeliest = to_each.argmax(axis=1)
            best = to_each.max(axis=1)
            joining = np.flatnonzero((best > [it.to_known for it in part]) & (best > least[likeliest]))
            for own in (joining[it] for it in neighbours.by_label(likeliest[joining])):
                rows[likeliest[own[0]]].append(np.array([part[at].row for at in own]))
                cosines[likeliest[own[0]]].append(best[own])
        joined = zip(map(np.concatenate, rows), map(np.concatenate, cosines), strict=True)
        return [own[np.lexsort([own, -typical])] for own, typical in joined]


def _is_new(members: Sequence[_Candidate]) -> bool:
    """A small group may be novel by chance, and so may one that is a single scene. They must be more so."""
    own, drift, spread = np.mean([(it.own, it.drift, it.spread) for it in members], axis=0)
    sameness = max(1 - spread_of(np.stack([it.pooled for it in members])) / spread, 0)
    return own > _NEW + 1 / np.sqrt(len(members)) + _ONE_SCENE * drift * sameness


def _fit_in(members: Float[np.ndarray, "member features"], to_known: np.ndarray) -> np.ndarray:
    """Tells which members are more like the mean of the rest of their group than like any known class's mean."""
    others = unit_length(members.sum(axis=0) - members)
    return (members * others).sum(axis=1) > to_known
