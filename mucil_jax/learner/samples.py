"""Which of a model's records a lesson or an edit works on, so that its cost does not grow with the model.

A voting method is fitted and scored on one sample. The other closed forms add every photo to their sums, and once
those are many, a smaller model is fitted on a sample only to be scored.
"""

import functools
import weakref
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mucil_jax.methods.abilities import ClosedForm, Voting
from mucil_jax.model import sampling
from mucil_jax.model.components import Components
from mucil_jax.model.shard import Column
from mucil_jax.model.shards import Positions, Records

MOST_SCORED_EXACTLY = 20_000
MOST_IN_A_TRIAL = 5_000


class Sampled(NamedTuple):
    """Some or all of a model's records.

    Attributes:
        records: Those.
        weights: As in `sampling.Sample`; None if they are all.
    """

    records: Records
    weights: Float[np.ndarray, " record"] | None = None

    @property
    def is_partial(self) -> bool:
        return self.weights is not None


def to_fit(records: Records, components: Components) -> Sampled:
    """Returns the records that the method learns from when it starts afresh."""
    if not isinstance(components.method, Voting):
        return Sampled(records)
    most = components.config.options["photos"]
    sample = sampling.of_classes(records, most)
    # Given all, the method itself picks the same photos of a large class, and the others can be scored too.
    return Sampled(records) if len(records) <= most and sample.weights.all() else _taken(records, most)


def to_score(records: Records, components: Components) -> Sampled:
    """Returns the records that the model is scored and calibrated on."""
    is_exact = len(records) <= MOST_SCORED_EXACTLY or not isinstance(components.method, ClosedForm)
    if is_exact or isinstance(components.method, Voting):
        return to_fit(records, components)
    return _taken(records, MOST_IN_A_TRIAL)


def is_chosen_from(records: Records, components: Components) -> bool:
    """Tells whether the method is fitted on only some of these records."""
    if not isinstance(components.method, Voting):
        return False
    return len(sampling.of_classes(records, components.config.options["photos"]).positions) < len(records)


class _Scattered(Records):
    """A sample, which may lie in thousands of files. Its pooled features are read from those only once."""

    @functools.cached_property
    def _pooled(self) -> np.ndarray:
        return super().read("pooled")

    def read(self, column: Column, positions: Positions | None = None) -> np.ndarray:
        if column != "pooled":
            return super().read(column, positions)
        return self._pooled[np.arange(len(self)) if positions is None else np.asarray(positions, int)]


_samples: weakref.WeakKeyDictionary[Records, dict[int, Sampled]] = weakref.WeakKeyDictionary()


def _taken(records: Records, most: int) -> Sampled:
    samples = _samples.setdefault(records, {})
    if most not in samples:
        positions, weights = sampling.of_classes(records, most)
        is_partial = len(positions) < len(records)
        samples[most] = Sampled(_Scattered(records.select(positions).shards), weights if is_partial else None)
    return samples[most]
