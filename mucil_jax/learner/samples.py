"""Which of a model's records a lesson or an edit works on, so that its cost does not grow with the model.

A voting method is fitted and scored on one sample. The other closed forms add every photo to their sums, and once
those are many, a smaller model is fitted on a sample only to be scored.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mucil_jax.methods.abilities import ClosedForm, Voting
from mucil_jax.model import sampling
from mucil_jax.model.components import Components
from mucil_jax.model.shards import Records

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
    return Sampled(records) if len(records) <= most and sample.weights.all() else _taken(records, sample)


def to_score(records: Records, components: Components) -> Sampled:
    """Returns the records that the model is scored and calibrated on."""
    is_exact = len(records) <= MOST_SCORED_EXACTLY or not isinstance(components.method, ClosedForm)
    if is_exact or isinstance(components.method, Voting):
        return to_fit(records, components)
    return _taken(records, sampling.of_classes(records, MOST_IN_A_TRIAL))


def is_chosen_from(records: Records, components: Components) -> bool:
    """Tells whether the method is fitted on only some of these records."""
    if not isinstance(components.method, Voting):
        return False
    return len(sampling.of_classes(records, components.config.options["photos"]).positions) < len(records)


def _taken(records: Records, sample: sampling.Sample) -> Sampled:
    is_partial = len(sample.positions) < len(records)
    return Sampled(records.select(sample.positions), sample.weights if is_partial else None)
