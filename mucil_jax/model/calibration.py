"""Calibrating a model on images that are held out of it: its score, its probabilities, and what is unfamiliar."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.errors import listing
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import ScaleEvidence, scale_evidence
from mucil_jax.model import familiarity, holdout, status
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.miss_rate import Aside, Curve, curve_of
from mucil_jax.model.model import Calibration, Tally
from mucil_jax.nn.squashing import softmax
from mucil_jax.runtime.progress import log

_ONE_GROUP = "whose class has only near-duplicates of them or their own group"
_UNRECORDED = "whose class has earlier images without records"
_ADAPTED = "that the encoder was adapted on"


def class_statistics(
    pooled: holdout.Pooled, labels: holdout.Labels, classes: int, before: ridge.Sums | None = None
) -> ridge.Sums:
    """Adds images to the sums from which familiarity and near-duplicates are judged."""
    sums = before or ridge.Sums.empty(pooled[0].size)
    return sums.added(ridge.normalised_chunks(pooled), labels, classes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOutSet:
    """The learned images whose features are at hand, grouped so that each group can be held out whole.

    Attributes:
        pooled: Their features.
        labels: Their classes.
        groups: A number that near-duplicates, and images which their owner has grouped, have in common.
        statistics: Sums over all of the model's images; None if there are no such sums.
        is_alone: Whether an image's group is all that its class has, so that nothing would be left without it.
        is_unsure: Whether its class has images that are not here, any of which may be its near-duplicate.
        is_adapted_on: Whether the encoder's adapters trained on it or its group, which no refit can undo.
        weights: If the images are a sample, how many each stands for, as in `sampling.Sample`.
    """

    pooled: holdout.Pooled
    labels: holdout.Labels
    groups: Int[np.ndarray, " image"]
    statistics: ridge.Sums | None
    is_alone: Bool[np.ndarray, " image"]
    is_unsure: Bool[np.ndarray, " image"]
    is_adapted_on: Bool[np.ndarray, " image"]
    weights: Float[np.ndarray, " image"] | None = None

    @classmethod
    def of(
        cls,
        pooled: holdout.Pooled,
        labels: holdout.Labels,
        named_groups: Sequence[str],
        statistics: ridge.Sums | None,
        old_classes: int = 0,
        is_adapted_on: Bool[np.ndarray, " image"] | None = None,
    ) -> Self:
        """Groups the images. Without `statistics`, the first `old_classes` are taken to have images elsewhere."""
        sums = statistics or class_statistics(pooled, labels, labels.max() + 1)
        groups = holdout.groups(pooled, labels, named_groups, sums)
        _, cells, sizes = np.unique(np.column_stack([groups, labels]), axis=0, return_inverse=True, return_counts=True)
        has_others = np.bincount(labels, minlength=len(sums.counts)) < sums.counts
        if statistics is None:
            has_others[:old_classes] = True
        return cls(
            pooled=pooled,
            labels=labels,
            groups=groups,
            statistics=statistics,
            is_alone=(sizes[cells.ravel()] == sums.counts[labels]) & ~has_others[labels],
            is_unsure=has_others[labels],
            is_adapted_on=np.isin(groups, [] if is_adapted_on is None else groups[is_adapted_on]),
        )

    @property
    def can_be_scored(self) -> Bool[np.ndarray, " image"]:
        return ~(self.is_alone | self.is_unsure | self.is_adapted_on | self.is_favoured)

    @property
    def is_favoured(self) -> Bool[np.ndarray, " image"]:
        """Whether an image is in a sample only for a person's work on it."""
        return np.zeros(len(self.labels), bool) if self.weights is None else self.weights == 0

    def weights_of(self, rows: np.ndarray) -> Float[np.ndarray, " row"]:
        """Returns weights for some rows, with a mean of 1, by which they stand for all of the model's images."""
        weights = np.ones(len(self.labels))[rows] if self.weights is None else self.weights[rows]
        return weights / weights.mean() if weights.any() else weights

    def familiarity(self, before: Familiarity | None = None) -> Familiarity | None:
        """Sets the limit for unfamiliar images on these, averaged with that of `before`, whose images are gone."""
        if self.statistics is None:
            return before
        rows = ~(self.is_unsure | self.is_adapted_on | self.is_favoured)
        return familiarity.calibrate(self.statistics, self.pooled[rows], self.labels[rows], self.groups[rows], before)


def calibration_from(
    images: HeldOutSet,
    rows: Int[np.ndarray, " scored"],
    logits: Float[np.ndarray, "scored class"],
    *,
    catalog: Catalog,
    basis: str,
    before: Calibration | None,
    by_class: bool = False,
) -> Calibration:
    """Scores a model and calibrates it.

    Args:
        images: The images at hand.
        rows: Those of them that were held out.
        logits: What the model said of each while it was held out.
        catalog: The model's classes.
        basis: Says in words which images those are.
        before: An earlier calibration on other images, to be averaged in.
        by_class: Whether each class gets its own probability for `ok`. That has been tried only with votes.
    """
    _warn_of_weak_evidence(images, catalog)
    class_ids = np.array(list(catalog.classes))
    true = images.labels[rows]
    left_out = {
        _ONE_GROUP: int(images.is_alone.sum()),
        _UNRECORDED: int(images.is_unsure.sum()),
        _ADAPTED: int((images.is_adapted_on & ~images.is_alone & ~images.is_unsure).sum()),
    }
    basis = basis if len(rows) else "no image could be held out"
    tally = Tally.of(basis, class_ids[true], class_ids[logits.argmax(axis=1)], left_out)

    weights = images.weights_of(rows)
    evidence = scale_evidence(logits, true, weights)
    if before:
        evidence = evidence.plus(ScaleEvidence.of(before.scale, before.images))
    found = images.familiarity(before.familiarity if before else None)
    scale = evidence.scale(default=1.0)
    return Calibration(
        tally=tally,
        scale=scale,
        images=evidence.images,
        familiarity=found,
        sure_from=status.sure_from(softmax(scale * logits.astype(np.float64)), true, weights) if by_class else None,
        is_trusted=found is not None,
    )


def curve_for(
    aside: Aside,
    calibration: Calibration,
    images: HeldOutSet,
    named_groups: Sequence[str],
    logits_without: Callable[[Int[np.ndarray, " image"]], Float[np.ndarray, "image class"]],
    guessed: Sequence[int] = (),
) -> Curve:
    """Works out what each threshold would do, given a function that scores each image without its group.

    Near-duplicates never join a named group to another here. One camera's empty bursts would be held out all at once,
    and a model that had learned no empty frame would seem to lose no animal.
    A group that is all of its class counts too: held out, it is what a new class would be.
    The `guessed` rows, which only a model has labelled, do not count: the animals that it missed are not among them.
    """
    if not calibration.is_trusted:
        return Curve()
    groups = holdout.numbered(named_groups, otherwise=images.groups)
    rows = ~(images.is_adapted_on | images.is_favoured)
    rows[list(guessed)] = False
    scores = aside.scores(softmax(calibration.scale * logits_without(groups)[rows].astype(np.float64)))
    return curve_of(
        scores, images.labels[rows] != aside.label, groups[rows], all(named_groups), images.weights_of(rows)
    )


def _warn_of_weak_evidence(images: HeldOutSet, catalog: Catalog) -> None:
    sums = images.statistics or class_statistics(images.pooled, images.labels, len(catalog.classes))
    if holdout.is_one_scene_a_class(sums):
        log.warning("The images of each class are nearly alike. If they are of one scene, the score flatters it.")
    classes = list(catalog.classes.values())
    if unscored := [classes[label] for label in np.unique(images.labels[images.is_alone])]:
        log.warning(
            "The images of %s are all near-duplicates or of one group, so none can be held out for a score. "
            "Add others.",
            listing(unscored),
        )
