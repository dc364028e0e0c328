"""Scoring and calibrating a multi-label model, in whose photos each class is present, absent or unknown."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int, Int8

from mucil_jax.model.calibration import HeldOutSet
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.model import Calibration, Doubt, Tally
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.model.status import PRESENT, probabilities_of
from mucil_jax.nn.squashing import sigmoid

Marks = Int8[np.ndarray, "image class"]  # +1 for present, -1 for absent and 0 for unknown.
Values = Float[np.ndarray, "image class"]

_DOUBTED = 0.85  # The probability of the opposite of a photo's mark.
_MOST_DOUBTS = 1000
_UNSCORED = "whose classes have only near-duplicates of them or their own group"


def marks_of(records: Sequence[Record], catalog: Catalog) -> Marks:
    """Returns what the records say of each class."""
    column = {class_id: label for label, class_id in enumerate(catalog.classes)}
    marks = np.zeros((len(records), len(column)), np.int8)
    for row, record in zip(marks, records, strict=True):
        row[[column[it] for it in record.absent]] = -1
        row[[column[it] for it in record.class_ids]] = 1
    return marks


def one_label_each(records: Records, catalog: Catalog) -> Int[np.ndarray, " image"]:
    """Sorts photos into kinds, for what needs one each: folds, near-duplicates, and telling the unfamiliar.

    That is a photo's class. In a multi-label model it is its rarest class, and photos with none are a kind too.
    """
    if not catalog.is_multi_label:
        return records.labels(catalog)
    is_present = np.column_stack([(records.index.classes == it).any(axis=1) for it in catalog.classes])
    rarest = np.where(is_present, is_present.sum(axis=0), np.inf).argmin(axis=1)
    kinds = np.where(is_present.any(axis=1), rarest, len(catalog.classes))
    return np.unique(kinds, return_inverse=True)[1].astype(np.int32)


def average_precision(scores: Float[np.ndarray, " image"], is_present: np.ndarray) -> float:
    """Returns the mean, over the images that show a class, of the precision among all that score as high."""
    own = np.sort(scores[is_present])
    hits = len(own) - np.searchsorted(own, own)
    return float(np.mean(hits / (len(scores) - np.searchsorted(np.sort(scores), own))))


def tally_of(basis: str, marks: Marks, probabilities: Values, catalog: Catalog, left_out: Mapping[str, int]) -> Tally:
    """Counts the right and wrong answers. What is unknown counts neither way."""
    is_found = probabilities >= PRESENT
    by_class = []
    for class_id, own, found, scores in zip(catalog.classes, marks.T, is_found.T, probabilities.T, strict=True):
        can_rank = (own > 0).any() and (own < 0).any()
        precision = average_precision(scores[own != 0], own[own != 0] > 0) if can_rank else None
        counts = (found & (own > 0), ~found & (own > 0), found & (own < 0), ~found & (own < 0))
        by_class.append([class_id, *(int(it.sum()) for it in counts), precision])
    is_right = ((marks == 0) | (is_found == (marks > 0))).all(axis=1)
    left_out = {reason: int(count) for reason, count in left_out.items() if count}
    return Tally(basis, left_out=left_out, by_class=by_class, all_right=[int(is_right.sum()), len(marks)])


def calibration_from(images: HeldOutSet, records: Records, logits: Values, catalog: Catalog, basis: str) -> Calibration:
    """Scores and calibrates a model, given what it said of each learned photo while that was held out."""
    marks = marks_of(records, catalog) * ~images.is_favoured[:, None]
    for own in marks.T:
        if len(np.unique(images.groups[own > 0])) < 2:  # Without that group, nothing is left to learn the class from.
            own[:] = 0
    is_scored = marks.any(axis=1)
    scale, shifts = _scale_and_shifts(logits, marks, images.weights_of(np.arange(len(marks))))
    found = images.familiarity()
    probabilities = probabilities_of(Calibration(scale=scale, shifts=shifts), logits)
    basis = basis if is_scored.any() else "no image could be held out"
    left_out = {_UNSCORED: int((~is_scored & ~images.is_favoured).sum())}
    return Calibration(
        tally=tally_of(basis, marks[is_scored], probabilities[is_scored], catalog, left_out),
        scale=scale,
        shifts=shifts,
        images=int(is_scored.sum()),
        familiarity=found,
        is_trusted=found is not None,
        doubts=_doubts(records, marks, probabilities, catalog),
    )


def _scale_and_shifts(logits: Values, marks: Marks, weights: np.ndarray) -> tuple[float, list[float]]:
    """Fits one factor for all the logits, and a shift for each class. A prior holds them near 1 and 0."""
    signs = marks * ((marks > 0).any(axis=0) & (marks < 0).any(axis=0))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(values[0]) * logits.astype(np.float64)
        margins = signs * (scaled + values[1:])
        errors = -signs * sigmoid(-margins) * weights[:, None]
        total = (np.logaddexp(0, -margins) * weights[:, None])[signs != 0].sum() + values @ values / 2
        return total, np.append((errors * scaled).sum(), errors.sum(axis=0)) + values

    best = scipy.optimize.minimize(loss, np.zeros(1 + marks.shape[1]), jac=True, method="L-BFGS-B").x
    return float(np.exp(best[0])), best[1:].tolist()


def _doubts(records: Records, marks: Marks, probabilities: Values, catalog: Catalog) -> list[Doubt]:
    """Lists the marks that the other photos clearly contradict, the most doubtful first."""
    against = np.where(marks > 0, 1 - probabilities, probabilities) * (marks != 0)
    places = np.argwhere(against >= _DOUBTED).tolist()
    class_ids = list(catalog.classes)
    digests = records.digests()
    doubts = [Doubt(digests[row], class_ids[it], float(against[row, it])) for row, it in places]
    return sorted(doubts, key=lambda it: -it.strength)[:_MOST_DOUBTS]
