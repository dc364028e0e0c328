"""Motifs: the groups of alike regions that carry a class's votes. A reason is a motif, found in one photo.

Regions are grouped by cosine, and a new motif needs 5% of the votes. After a change, an old motif starts again from
those of its regions that are left. It keeps its id and name until under 1% of the votes are like it, or, if the user
has named it, while any of its regions still vote.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.protocol import State

MotifKind = Literal["part", "whole", "nothing"]


class Example(NamedTuple):
    """One of a motif's regions in a learned photo.

    Attributes:
        key: The photo's, as `key_of` makes it from its digest.
        voter: The region's number in the photo.
        box: Left, top, right and bottom, as shares of the sides of what the encoder sees.
    """

    key: int
    voter: int
    box: Sequence[float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Motif:
    """One thing that a class's votes come from.

    Attributes:
        id: Stays the same from lesson to lesson, and is never used for another motif.
        label: Its class.
        kind: A `part` is a group of regions. The others are the votes of the subject as a `whole`, and the constant
            vote for `nothing` else having been found. Each class has one of each of those two.
        share: Its share of the class's votes, on average over the class's photos.
        photos: The share of those photos in which it is the largest reason.
        reach: A region is clearly of this motif if its cosine with the centre is above this.
        area: How much of a photo one of its regions covers, on average.
        attention: The share of the encoder's attention that one of them gets.
        middle: Their mean place, across and down, as shares of what the encoder sees.
        scatter: How far from that place they usually lie.
        edge: How far from the nearest edge their middles usually lie.
        colours: The share of their pixels that have each of `COLOURS`.
        examples: Some of its typical regions, from photos that are unlike each other.
        given_name: What a person has called it; "" if nobody has.
        found_name: The phrase that clearly suits its crops best; "" if none does.
        is_text: Whether its crops look like writing.
        concept: The column of the concept that its name is, if that is to be seen wherever it names a reason.
    """

    id: int
    label: int
    kind: MotifKind
    share: float
    photos: float
    reach: float
    area: float
    attention: float
    middle: Sequence[float]
    scatter: float
    edge: float
    colours: Sequence[float]
    examples: Sequence[Example]
    given_name: str = ""
    found_name: str = ""
    is_text: bool = False
    concept: int | None = None

    @property
    def name(self) -> str | None:
        return self.given_name or self.found_name or None

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "examples": [Example(*it) for it in saved["examples"]]})

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "examples": [list(it) for it in self.examples]}


class Motifs(NamedTuple):
    """A model's motifs.

    Attributes:
        all: By class, and the largest first.
        centres: The mean direction of each one's regions, from the classifier's mean token; 0 unless it is a part.
        next_id: The first id that was never used.
    """

    all: Sequence[Motif]
    centres: Float[np.ndarray, "motif width"]
    next_id: int

    @classmethod
    def of(cls, state: State) -> Self:
        """Reads them from the method's state. That needs none of its memory."""
        motifs = motifs_in(state.model) or [Motif.from_json(it) for it in state.info.get("motifs", ())]
        return cls(motifs, state.model["centres"], state.info["next_motif"])

    def into(self, state: State) -> State:
        """Puts them into the state's arrays, where `forward` finds them, and where revisions share them."""
        text = json.dumps([it.as_json() for it in self.all], separators=(",", ":"))
        model = {**state.model, "centres": self.centres, "motifs": np.frombuffer(text.encode(), np.uint8)}
        info = {name: it for name, it in state.info.items() if name != "motifs"} | {"next_motif": self.next_id}
        return dataclasses.replace(state, model=model, info=info)

    def position(self, motif: int) -> int:
        """Returns where the motif with this id is in `all`."""
        return [it.id for it in self.all].index(motif)

    def with_motif(self, motif: Motif) -> Self:
        """Puts a motif in place of the one with its id."""
        return self._replace(all=[motif if it.id == motif.id else it for it in self.all])

    def nearest(
        self, regions: Float[np.ndarray, "region width"], label: int
    ) -> tuple[Int[np.ndarray, " voter"], Float[np.ndarray, " voter"]]:
        """Returns the position in `all` of the class's motif for each voter of a photo, and their cosines.

        `regions` are the directions of the photo's regions, from the classifier's mean token.
        """
        own = {at: it.kind for at, it in enumerate(self.all) if it.label == label}
        parts = np.array([at for at, kind in own.items() if kind == "part"])
        others = [at for wanted in ("whole", "nothing") for at, kind in own.items() if kind == wanted]
        cosines = regions @ self.centres[parts].T
        return np.append(parts[cosines.argmax(axis=1)], others), np.append(cosines.max(axis=1), [1, 1])


def motifs_in(model: Mapping[str, Any]) -> Sequence[Motif]:
    """Reads the motifs from the method's `State.model`."""
    return _parsed(model["motifs"].tobytes()) if "motifs" in model else ()


@functools.lru_cache(maxsize=2)
def _parsed(text: bytes) -> Sequence[Motif]:
    return tuple(map(Motif.from_json, json.loads(text)))


def numbered_from(state: State, first: int) -> State:
    """Returns any method's first state, with its motifs' ids counted from `first` in place of 1."""
    if first == 1 or "next_motif" not in state.info:
        return state
    motifs = Motifs.of(state)
    moved = [dataclasses.replace(it, id=it.id + first - 1) for it in motifs.all]
    memory = {**state.memory, "members": state.memory["members"] + [first - 1, 0, 0]}
    return Motifs(moved, motifs.centres, motifs.next_id + first - 1).into(dataclasses.replace(state, memory=memory))


def next_id_in(state: State) -> int:
    """Returns the id that the next new motif would get in any method's state."""
    return state.info.get("next_motif", 1)


def with_ids_from(state: State, first: int) -> State:
    """Returns any method's state, in which no new motif gets an id below `first`."""
    if first <= next_id_in(state):
        return state
    return dataclasses.replace(state, info={**state.info, "next_motif": first})
