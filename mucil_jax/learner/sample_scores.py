"""Scoring a voting model that lacks records, on the sample of photos that its votes are fitted on."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mucil_jax.encoders.kinds import Kind
from mucil_jax.methods.grounded.sketches import pooled_in
from mucil_jax.methods.protocol import Examples, State
from mucil_jax.methods.votes import solving
from mucil_jax.methods.votes.regions import Summaries, sketch_in
from mucil_jax.model.shards import Records


@dataclasses.dataclass(frozen=True)
class _SampleFeatures:
    """The sample's summaries, as a method reads its input. A digest here is only as long as a key."""

    digests: Sequence[str]
    summaries: Summaries
    at_hand: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.digests)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)([self.digests[row] for row in rows], self.summaries[rows])

    def read(self, kind: Kind) -> Summaries:
        return self.summaries

    def pooled(self) -> np.ndarray:
        return pooled_in(sketch_in(self.summaries))


class Sample(NamedTuple):
    """The sample as examples, and a name for each one's group; "" if it has none."""

    examples: Examples[Any]
    groups: list[str]


def sample_of(state: State, records: Records) -> Sample:
    """Reads the sample. Its groups are those of the `records` that there are, and those that were kept of others."""
    photos = solving.sample_in(state)
    assert photos is not None
    numbers = _group_numbers(state, records)
    keys = photos.keys.tolist()
    features: Any = _SampleFeatures([f"{key:015x}" for key in keys], photos.sketches)
    return Sample(Examples(features, photos.labels), [str(numbers.get(key, "")) for key in keys])


def with_groups(state: State, records: Records) -> State:
    """Keeps which of the sample's photos share a group, but not its name, when their records are about to go."""
    photos = solving.sample_in(state)
    assert photos is not None
    numbers = _group_numbers(state, records)
    pairs = np.array([(key, numbers[key]) for key in photos.keys.tolist() if key in numbers], np.int64)
    return dataclasses.replace(state, memory={**state.memory, "groups": pairs.reshape(-1, 2)})


def _group_numbers(state: State, records: Records) -> dict[int, int]:
    """Returns the number of each grouped photo's group, by its key."""
    numbers: dict[int, int] = dict(map(tuple, state.memory["groups"].tolist())) if "groups" in state.memory else {}
    first = 1 + max(numbers.values(), default=0)
    by_name: dict[int, int] = {}
    index = records.index
    for key, group in np.column_stack([index.keys, index.groups])[index.groups != 0].tolist():
        numbers[key] = by_name.setdefault(group, first + len(by_name))
    return numbers
