"""Counting right and wrong answers by class."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from mucil_jax.learner.outputs import Recall, Score


@dataclasses.dataclass(frozen=True)
class Tally:
    """`counts` has [true class, predicted class, images] by class id, so that it outlasts a renaming."""

    basis: str
    counts: Sequence[Sequence[int]]
    left_out: Mapping[str, int]

    @classmethod
    def of(cls, basis: str, true: Iterable[int], predicted: Iterable[int], left_out: Mapping[str, int]) -> Self:
        pairs = collections.Counter(zip(true, predicted, strict=True))
        counts = [[int(own), int(answer), count] for (own, answer), count in sorted(pairs.items())]
        return cls(basis, counts, {reason: int(count) for reason, count in left_out.items() if count})

    def score(self, classes: Mapping[int, str], revision: int) -> Score:
        answers: dict[int, collections.Counter[int]] = {number: collections.Counter() for number in classes}
        for own, answer, count in self.counts:
            answers[own][answer] = count
        recalls = {
            classes[own]: Recall(
                correct=given[own],
                images=given.total(),
                recall=given[own] / given.total() if given else None,
                mistaken_for={classes[answer]: count for answer, count in given.most_common() if answer != own},
            )
            for own, given in answers.items()
        }
        images, shares = sum(it.images for it in recalls.values()), [it.recall for it in recalls.values() if it.images]
        return Score(
            basis=self.basis,
            images=images,
            accuracy=sum(it.correct for it in recalls.values()) / images if images else None,
            mean_recall=sum(filter(None, shares)) / len(shares) if shares else None,
            classes=recalls,
            left_out=dict(self.left_out),
            revision=revision,
        )
