"""What concepts and motifs' names do to one photo's votes, when they are switched on or off."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.errors import InputError, NotFoundError, suggest
from mucil_jax.files import names
from mucil_jax.learner.answering import Answerer
from mucil_jax.methods.abilities import Sight
from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes import switching
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.voting import Ballot


class _Named(NamedTuple):
    """What a name stands for: a concept's column, if there is one, and the positions of the motifs that bear it."""

    column: int | None
    places: tuple[int, ...]


class Switches:
    """Switches things by name in one photo, given its ballot and its sight of all the concepts."""

    def __init__(self, answerer: Answerer, ballot: Ballot, sight: Sight) -> None:
        self._answerer = answerer
        self._state = answerer.model.state
        self._ballot = ballot
        self._seen = sight.seen[0]
        self._names = [motif.name for motif in Motifs.of(self._state).all]
        self._motifs: dict[str, list[int]] = {}
        for place, name in enumerate(self._names):
            if name:
                self._motifs.setdefault(names.loose(name) or name, []).append(place)
        self._poll = switching.Poll(ballot.log_votes, ballot.scene.attention)
        heat = sight.heat @ ballot.spreads[:, :CLUSTERS].swapaxes(1, 2)
        self._showing = switching.near_peak(heat, ballot.scene.areas) & sight.seen[..., None]

    def logits(self, on: Sequence[str], off: Sequence[str]) -> Float[np.ndarray, " class"]:
        """Returns the class logits after the switches. It raises for a name that is unknown, or on both sides."""
        added = dict(zip(self._find(on), on, strict=True))
        removed = self._find(off)
        if both := [name for it, name in added.items() if it in removed]:
            raise InputError(f"{both[0]!r} cannot be both on and off.")
        poll = self._without(removed)
        for it in added:
            votes = switching.motifs_votes(self._state, self._ballot.scene, it.places)
            if len(votes):  # A motif is surer than a map. Several of one name share one voter.
                poll = poll.plus(votes - np.log(len(votes)), True)
            elif it.column is not None:
                poll = poll.plus(self._state.model["typical_votes"][[it.column]], True)
        return poll.logits()[0]

    def contributions(self, winner: int, rival: int) -> Float[np.ndarray, " concept"]:
        """Returns how much of one class's lead over another goes with each concept that is seen, and 0 for the rest."""
        concepts = self._answerer.model.known.concepts
        before = self._poll.logits()[0]
        found = np.zeros(len(concepts))
        for column in np.flatnonzero(self._seen).tolist():
            lost = before - self._without([_Named(column, self._places(concepts[column]))]).logits()[0]
            found[column] = lost[winner] - lost[rival]
        return found

    def idle(self, off: Sequence[str]) -> list[str]:
        """Returns those of some names that nothing in the photo shows, so that switching them off removes no vote."""
        polls = [self._without([it]) for it in self._find(off)]
        return [name for name, it in zip(off, polls, strict=True) if np.allclose(it.log_votes, self._poll.log_votes)]

    def _without(self, removed: Sequence[_Named]) -> switching.Poll:
        columns = [it.column for it in removed if it.column is not None]
        regions: Bool[np.ndarray, "1 region"] = self._showing[:, columns].any(axis=1)
        places = [place for it in removed for place in it.places]
        clear, named = switching.votes_named(self._state, self._ballot, places)
        return self._poll.without(regions | clear, named)

    def _places(self, name: str) -> tuple[int, ...]:
        return tuple(self._motifs.get(names.loose(name) or name, ()))

    def _find(self, wanted: Sequence[str]) -> list[_Named]:
        found = list(map(_Named, self._answerer.columns(wanted), map(self._places, wanted)))
        for name, it in zip(wanted, found, strict=True):
            if it.column is None and not it.places:
                choices = dict.fromkeys([*self._answerer.model.known.concepts, *filter(None, self._names)])
                raise NotFoundError(f"The model has no concept {name!r}.{suggest(name, list(choices), always=True)}")
        return found
