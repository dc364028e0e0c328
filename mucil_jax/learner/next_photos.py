"""`next`: which photos to label next, and why. `model/picking.py` has the choice itself."""

import itertools
import numbers
from collections.abc import Sequence

import numpy as np

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import bursts, listing
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Pictures
from mucil_jax.learner import survey
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Answer, Suggestion
from mucil_jax.model import holdout, neighbours, picking
from mucil_jax.model.rows import converted, gathered, held, parts, selected
from mucil_jax.model.status import STATUSES, SURE
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted


def suggest(answerer: Answerer, given: Pictures, count: int, skip_damaged: bool) -> list[Suggestion]:
    """Returns up to `count` of the photos that the model has not learned, the most useful first."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(Argument("count"), f" must be a whole number, 1 or more, and not {count!r}.")
    photos = listing.unlabelled(given)
    if not all(photos.paths):
        raise InputError("Only files can be chosen for labelling. Give their paths.")
    if not photos:
        return []
    archive = answerer.revision.saved.archive
    if not archive.is_complete:
        log.warning("This model has no records of some images that it has learned, so it may ask for those again.")

    records = archive.records
    taken = {key for it in archive.dropped for key in it.identities}  # A lesson would leave those out.

    def are_known(keys: Sequence[str]) -> list[bool]:
        learned = records.find(keys)
        return [key in learned or key in taken for key in keys]

    (found,) = survey.in_rounds(answerer, photos, skip_damaged, most=len(photos))
    is_known = np.array(are_known([found.digest(row) for row in range(len(found.photos))]))
    burst_of = holdout.numbered(bursts.by_time(found.photos))
    rows = np.flatnonzero(~is_known)
    is_multi_label = answerer.model.catalog.is_multi_label
    is_unfamiliar = found.status == STATUSES.index("unfamiliar")
    doubts = [picking.doubts(part, is_unfamiliar[own], is_multi_label) for own, part in parts(found.probabilities)]
    place = picking.Placer()
    points = gathered(selected(found.pooled, rows), place)
    picks = picking.picks(
        points,
        np.concatenate(doubts)[rows],
        held(converted(neighbours.pooled_of(records), place)) if records else points[:0],
        _least_class_ids(records.index.classes),
        burst_of[rows],
        np.isin(burst_of[rows], burst_of[is_known]),
    )
    chosen: list[Suggestion] = []
    # Only the picks are decoded once more, to find those that are a learned or picked photo with other tags.
    while batch := list(itertools.islice(picks, count - len(chosen))):
        digests = in_threads("Comparing images", pixel_digest, [found.photos[rows[it.row]].image for it in batch])
        for pick, pixels, is_old in zip(batch, digests, are_known(digests), strict=True):
            if not (is_old or pixels in taken):
                taken.add(pixels)
                row = rows[pick.row]
                repeat = "; but its burst, or a near-duplicate, is learned or listed already" * pick.is_repeat
                reason = _reason(found.answer(row), is_multi_label)
                chosen.append(Suggestion(path=found.photos.path(row), reason=reason + repeat))
    if len(chosen) < count:
        log.info("Only %s here can be new to the model.", counted(len(chosen), "photo"))
    return chosen


def _least_class_ids(classes: np.ndarray) -> np.ndarray:
    """Returns each record's least class id, or 0 if it has none. Their rows are filled up with -1."""
    return np.where(classes < 0, classes.max(axis=1, keepdims=True), classes).min(axis=1).clip(0)


def _reason(answer: Answer, is_multi_label: bool) -> str:
    if answer.status == "unfamiliar":
        return "unlike the learned photos: perhaps a new class"
    if is_multi_label:
        name, probability = min(answer.probabilities.items(), key=lambda it: abs(it[1] - 0.5))
        if max(probability, 1 - probability) < SURE:
            return f"unsure whether it shows {name!r} ({probability:.2f})"
        return "adds variety"
    best = f"{answer.label!r} ({answer.probability:.2f})"
    if answer.probability < SURE:
        return f"unsure between {best} and {answer.runner_up!r} ({answer.runner_up_probability:.2f})"
    return f"adds variety: probably {best}"
