"""The threshold above which a class's photos are set aside, so that few photos of the other classes go with them.

It is conformal risk control (Angelopoulos et al., 2022), with a group as the unit, since a burst's frames are lost
together. If the n held-out groups lose a mean share m of their wanted photos, a new group that is drawn like them is
expected to lose at most (n m + 1) / (n + 1). So even with no loss at all, a rate r takes 1 / r - 1 groups.

Where every photo has a group, near-duplicates do not join the groups. Otherwise look-alikes share a fold: without that,
a rate of 5% lost 6.8% in `benchmarks/miss_rate.py`.

A model takes the lowest threshold that keeps that bound within its rate, and counts m by photo if that is higher.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

USUAL_RATE = 0.01

_MOST_POINTS = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tradeoff:
    """What one threshold does to some labelled images.

    Attributes:
        threshold: An image is set aside if the class is its likeliest, with a probability above this.
        set_aside: The share of the class's own images that are set aside.
        lost: The share of the other classes' images that are.
        miss_rate: The lowest rate that these images can promise for new ones, at this threshold.
    """

    threshold: float
    set_aside: float
    lost: float
    miss_rate: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curve:
    """What each threshold does to some labelled images.

    Attributes:
        points: From the lowest threshold up. The last loses nothing.
        groups: How many groups have images of the other classes.
        are_groups_given: Whether their owner has grouped them all. Of the others, only near-duplicates share a group.
    """

    points: Sequence[Tradeoff] = ()
    groups: int = 0
    are_groups_given: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Aside:
    """The class that a model sets aside, and the share of other photos that may be lost with it.

    Attributes:
        class_id: The class.
        miss_rate: The share.
        label: The class's position among the model's.
        curve: On held-out photos; None if the model's present answers could not be tried on any.
    """

    class_id: int
    miss_rate: float
    label: int = 0
    curve: Curve | None = None

    @property
    def chosen(self) -> Tradeoff | None:
        """The point that sets most aside and keeps the promise; None if none does."""
        points = self.curve.points if self.curve else ()
        return next((it for it in points if it.miss_rate <= self.miss_rate), None)

    @property
    def threshold(self) -> float:
        """The chosen point's; or else 1, which no probability is above."""
        return self.chosen.threshold if self.chosen else 1.0

    def scores(self, probabilities: Float[np.ndarray, "image class"]) -> Float[np.ndarray, " image"]:
        """Returns the class's probability where it is the likeliest, and elsewhere 0. This is exported too."""
        return np.where(np.equal(probabilities.argmax(axis=1), self.label), probabilities.max(axis=1), 0.0)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Reads what `dataclasses.asdict` made of one."""
        curve = saved["curve"]
        curve = curve and Curve(**curve | {"points": tuple(Tradeoff(**it) for it in curve["points"])})
        return cls(**{**saved, "curve": curve})


def groups_needed(miss_rate: float) -> int:
    """Returns the fewest groups that can promise a rate."""
    count = math.floor(1 / miss_rate) - 1
    return count if 1 / (count + 1) <= miss_rate else count + 1


def curve_of(
    scores: Float[np.ndarray, " image"],
    is_wanted: Bool[np.ndarray, " image"],
    groups: Int[np.ndarray, " image"],
    are_groups_given: bool,
    weights: Float[np.ndarray, " image"] | None = None,
) -> Curve:
    """Tries each threshold at which one more wanted image is saved; or if those are many, mainly the highest.

    Args:
        scores: The probability of the class that is set aside; 0 for an image that no threshold would set aside.
        is_wanted: Whether an image is of another class.
        groups: A number that the images of one group have in common.
        are_groups_given: As in `Curve`.
        weights: If the images are a sample, how many each stands for.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    wanted = scores[is_wanted]
    _, group_of, sizes = np.unique(groups[is_wanted], return_inverse=True, return_counts=True)
    thresholds = np.unique(np.append(wanted, 0.0))
    if len(thresholds) > _MOST_POINTS:
        thresholds = np.unique(thresholds[-np.geomspace(1, len(thresholds), _MOST_POINTS).round().astype(int)])
    points = []
    for threshold in thresholds.tolist():
        is_lost = wanted > threshold
        lost = _share(is_lost, weights[is_wanted])
        # Photos are counted too, or the loss of one long burst would weigh no more than that of a single frame.
        lost_groups = max(float((is_lost / sizes[group_of]).sum()), lost * len(sizes))
        set_aside = _share(scores[~is_wanted] > threshold, weights[~is_wanted])
        rate = (lost_groups + 1) / (len(sizes) + 1)
        points.append(Tradeoff(threshold=threshold, set_aside=set_aside, lost=lost, miss_rate=rate))
    return Curve(points=tuple(points), groups=len(sizes), are_groups_given=are_groups_given)


def _share(holds: Bool[np.ndarray, " image"], weights: Float[np.ndarray, " image"]) -> float:
    return float(np.average(holds, weights=weights)) if len(holds) else 0.0
