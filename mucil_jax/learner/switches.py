"""What concepts and motifs' names do to one photo's votes, when they are switched on or off."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.errors import InputError, NotFoundError, suggest
from mucil_jax.files import names
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import title_of
from mucil_jax.methods.abilities import Sight
from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes import switching
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.voting import Ballot, shares_of

_ADDS_NOTHING = {
    "whole": "is the subject as a whole, which has no more votes to give in this model",
    "nothing": "is the constant vote for nothing else having been found, which every photo has already",
}


class _Named(NamedTuple):
    """What a name stands for.

    Attributes:
        column: A concept's, if there is one.
        places: The positions of the motifs that bear it.
        is_title: Whether it is what a reason without a name is called, such as "motif 12".
    """

    column: int | None
    places: tuple[int, ...]
    is_title: bool = False


class Switches:
    """Switches things by name in one photo, given its ballot and its sight of all the concepts."""

    def __init__(self, answerer: Answerer, ballot: Ballot, sight: Sight) -> None:
        self._answerer = answerer
        self._state = answerer.model.state
        self._ballot = ballot
        self._seen = sight.seen[0]
        self._all = Motifs.of(self._state).all
        self._names = [motif.name for motif in self._all]
        self._motifs: dict[str, list[int]] = {}
        for place, name in enumerate(self._names):
            if name:
                self._motifs.setdefault(names.loose(name) or name, []).append(place)
        self._poll = switching.Poll(ballot.log_votes, ballot.scene.attention)
        best = self._poll.logits()[0].argmax()
        self._titles = {names.loose(title_of(it.id, "part")): place for place, it in enumerate(self._all)} | {
            names.loose(title_of(it.id, it.kind)): place for place, it in enumerate(self._all) if it.label == best
        }
        heat = sight.heat @ ballot.spreads[:, :CLUSTERS].swapaxes(1, 2)
        self._showing = switching.near_peak(heat, ballot.scene.areas) & sight.seen[..., None]

    def logits(self, on: Sequence[str], off: Sequence[str]) -> Float[np.ndarray, " class"]:
        """Returns the class logits after the switches. It raises for a name that is unknown, or on both sides."""
        added = dict(zip(self._find(on), on, strict=True))
        removed = self._find(off)
        if both := [name for it, name in added.items() if it in removed]:
            raise InputError(f"{both[0]!r} cannot be both on and off.")
        return functools.reduce(self._with, added, self._without(removed)).logits()[0]

    def lead(self, logits: Float[np.ndarray, " class"], winner: int, rival: int) -> float:
        """Returns one class's lead over another. In a multi-label model it has no rival but its own absence."""
        return float(logits[winner] - (0 if self._answerer.model.catalog.is_multi_label else logits[rival]))

    def contributions(self, winner: int, rival: int) -> Float[np.ndarray, " concept"]:
        """Returns how much of one class's lead over another goes with each concept that is seen, and 0 for the rest."""
        concepts = self._answerer.model.known.concepts
        before = self._poll.logits()[0]
        found = np.zeros(len(concepts))
        for column in np.flatnonzero(self._seen).tolist():
            lost = before - self._without([_Named(column, self._places(concepts[column]))]).logits()[0]
            found[column] = self.lead(lost, winner, rival)
        return found

    def caveats(self, on: Sequence[str], off: Sequence[str]) -> list[str]:
        """Says which of some switches do nothing, and why."""
        before = self._poll.logits()
        found = []
        for name, it in zip(on, self._find(on), strict=True):
            if np.array_equal(self._with(self._poll, it).logits(), before):
                kinds = [self._all[place].kind for place in it.places if self._all[place].kind != "part"]
                why = _ADDS_NOTHING[kinds[0]] if kinds else "is shown by no learned region that votes"
                found.append(f"{name!r} {why}, so switching it on adds no vote.")
        for name, it in zip(off, self._find(off), strict=True):
            if np.array_equal(self._without([it]).logits(), before):
                found.append(f"No region shows {name!r}, so switching it off removes no vote.")
        return found

    def heat(self, name: str) -> Float[np.ndarray, " patch"]:
        """Returns where the votes lie that go by a motif's name or a reason's title. It raises for an unknown one."""
        (named,) = self._find([name])
        _, votes = switching.votes_named(self._state, self._ballot, named.places, needs_name=not named.is_title)
        return self._ballot.heat(shares_of(self._ballot.log_votes) * votes.swapaxes(1, 2))[0].sum(axis=0)

    def _with(self, poll: switching.Poll, added: _Named) -> switching.Poll:
        votes = switching.motifs_votes(self._state, self._ballot.scene, added.places)
        if len(votes):  # A motif is surer than a map. Several of one name share one voter.
            return poll.plus(votes - np.log(len(votes)), True)
        if wholes := [self._all[place].label for place in added.places if self._all[place].kind == "whole"]:
            return poll.with_whole_for(wholes[0])
        return poll if added.column is None else poll.plus(self._state.model["typical_votes"][[added.column]], True)

    def _without(self, removed: Sequence[_Named]) -> switching.Poll:
        columns = [it.column for it in removed if it.column is not None]
        regions: Bool[np.ndarray, "1 region"] = self._showing[:, columns].any(axis=1)
        votes = np.zeros(self._ballot.log_votes.shape, bool)
        for it in removed:
            clear, own = switching.votes_named(self._state, self._ballot, it.places, needs_name=not it.is_title)
            regions |= clear
            votes |= own
        return self._poll.without(regions, votes)

    def _places(self, name: str) -> tuple[int, ...]:
        return tuple(self._motifs.get(names.loose(name) or name, ()))

    def _find(self, wanted: Sequence[str]) -> list[_Named]:
        found = list(map(_Named, self._answerer.columns(wanted), map(self._places, wanted)))
        for at, name in enumerate(wanted):
            if found[at].column is not None or found[at].places:
                continue
            if names.loose(name) not in self._titles:
                choices = dict.fromkeys([*self._answerer.model.known.concepts, *filter(None, self._names)])
                raise NotFoundError(f"The model has no concept {name!r}.{suggest(name, list(choices), always=True)}")
            found[at] = _Named(None, (self._titles[names.loose(name)],), is_title=True)
        return found
