"""What each concept does to a class, and the caveats that go with that."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.errors import listing
from mucil_jax.learner.outputs import Answer, Effect
from mucil_jax.methods.protocol import Known
from mucil_jax.model.status import SURE

_SHOWN = 5
_NEGLIGIBLE = 0.005

_STATUS = {
    "uncertain": "The model is not sure of this class.",
    "unfamiliar": "This photo is unlike the learned ones, and may be of no known class.",
}


class Contest(NamedTuple):
    """The two likeliest classes of one image, and what the concepts do between them.

    Attributes:
        known: The classes and concepts.
        winner: The likeliest class.
        rival: The next; the same if there is only one.
        scores: Each concept's score.
        contributions: How far each moves the winner's logit ahead of the rival's.
    """

    known: Known
    winner: int
    rival: int
    scores: Float[np.ndarray, " concept"]
    contributions: Float[np.ndarray, " concept"]

    def _effect(self, columns: Sequence[int], only_typical: bool) -> Effect:
        return Effect(
            concepts=[self.known.concepts[column] for column in columns],
            score=float(self.scores[list(columns)].mean()),
            contribution=float(self.contributions[list(columns)].sum()),
            only_typical=only_typical,
        )

    def effects_one_by_one(self, seen: Bool[np.ndarray, " concept"]) -> list[Effect]:
        """Lists the winner's concepts that count for it, and those against it that are seen or the rival's."""
        matrix = self.known.matrix
        is_for = matrix[self.winner] & (self.contributions > 0)
        is_against = ~matrix[self.winner] & (self.contributions < 0) & (seen | matrix[self.rival])
        return [self._effect([column], not seen[column]) for column in np.flatnonzero(is_for | is_against).tolist()]

    def lacking(self) -> list[str]:
        """Returns the rival's own concepts, the lowest first, if the winner leads only because they score low."""
        if self.contributions.sum() >= 0:
            return []
        columns = np.flatnonzero(self.known.matrix[self.rival] & ~self.known.matrix[self.winner])
        return [self.known.concepts[column] for column in columns[np.argsort(self.scores[columns], kind="stable")]]

    def effects_by_group(self, restates_class: bool) -> list[Effect]:
        """Adds up concepts that belong to the same classes, since training cannot tell those apart.

        A head may weigh one of the winner's concepts against it, to offset the others. Alone that would mislead. So
        those that only the winner lists are then shown together, or else those that it shares with the rival; and not
        at all if their sum is still against it.
        """
        matrix = self.known.matrix
        by_classes = collections.defaultdict(list)
        for column in range(matrix.shape[1]):
            by_classes[matrix[:, column].tobytes()].append(column)
        groups = list(by_classes.values())
        for is_of_kind in (matrix[self.winner] & ~matrix[self.rival], matrix[self.winner] & matrix[self.rival]):
            own = [columns for columns in groups if is_of_kind[columns[0]]]
            if any(self.contributions[columns].sum() < -_NEGLIGIBLE for columns in own):
                together = sorted((it for columns in own for it in columns), key=lambda it: -self.contributions[it])
                groups = [columns for columns in groups if columns not in own]
                if self.contributions[together].sum() > 0:
                    groups.append(together)
        # Training cannot tell a concept from the one class that has it.
        return [self._effect(it, restates_class or bool((matrix[:, it].sum(axis=0) == 1).any())) for it in groups]


def strongest(effects: Sequence[Effect], sign: int) -> list[Effect]:
    """Returns the few effects that count most for the class, with a `sign` of 1; or against it, with -1."""
    own = [effect for effect in effects if sign * effect.contribution > _NEGLIGIBLE]
    return sorted(own, key=lambda effect: -sign * effect.contribution)[:_SHOWN]


def status_caveats(answer: Answer, is_multi_label: bool = False) -> list[str]:
    """Says so if the answer is uncertain or unfamiliar. With several labels, the doubt may be about any class."""
    doubted = [f"{name!r} ({it:.2f})" for name, it in answer.probabilities.items() if 1 - SURE < it < SURE]
    if is_multi_label and doubted and answer.status == "uncertain":
        return [f"The model is not sure of {', '.join(doubted)}."]
    return [_STATUS[answer.status]] if answer.status in _STATUS else []


def caveats(answer: Answer, contest: Contest, effects: Sequence[Effect], can_see: bool) -> list[str]:
    """Says what a reader should know before trusting an explanation with these effects."""
    found = status_caveats(answer)
    shown = [*strongest(effects, 1), *strongest(effects, -1)]
    if can_see:
        lead = [
            effect.contribution * (-1 if effect.only_typical else 1) for effect in effects if effect.contribution > 0
        ]
        if lacking := contest.lacking():
            rival = contest.known.classes[contest.rival]
            found.append(f"The class leads mainly because concepts of {rival!r} score low: {listing(lacking, 3)}.")
        elif sum(lead) < 0:
            found.append("The class rests mostly on concepts that are typical of it, but not seen here.")
        found.append(
            "A score also rises with what is typical of the class. Only the maps say what is seen, and can err."
        )
        return found
    if any(len(effect.concepts) > 1 for effect in shown):
        found.append("The model weighs the concepts on one line together, and cannot tell them apart.")
    if any(effect.only_typical for effect in shown):
        found.append("A concept marked * is only typical of the likely classes: the model has not looked for it here.")
    else:
        found.append("Concepts are learned from class lists: a high score may only mean typical of the class.")
    return found
