"""`next`: which photos to label next, and why. `model/picking.py` has the choice itself."""

import itertools
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import bursts
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo, Pictures, unlabelled
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Answer, Suggestion
from mucil_jax.model import holdout, picking
from mucil_jax.model.status import SURE
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted

_RECORDS_AT_ONCE = 4096


class _Candidates(NamedTuple):
    """The little that is kept of each photo that could be read."""

    photos: list[Photo]
    digests: list[str]
    reasons: list[str]
    points: picking.Points
    doubts: np.ndarray


def suggest(answerer: Answerer, given: Pictures, count: int, skip_damaged: bool) -> list[Suggestion]:
    """Returns up to `count` of the photos that the model has not learned, the most useful first."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(Argument("count"), f" must be a whole number, 1 or more, and not {count!r}.")
    photos = unlabelled(given)
    if not all(photo.path for photo in photos):
        raise InputError("Only files can be chosen for labelling. Give their paths.")
    if not photos:
        return []
    archive = answerer.revision.saved.archive
    if not archive.is_complete:
        log.warning("This model has no records of some images that it has learned, so it may ask for those again.")

    place = picking.Placer()
    found = _read(answerer, photos, place, skip_damaged)
    positions = range(len(archive.records))
    parts = (positions[at : at + _RECORDS_AT_ONCE] for at in positions[::_RECORDS_AT_ONCE])
    learned = np.concatenate([found.points[:0], *(place(archive.records.read("pooled", list(it))) for it in parts)])
    labels = np.array([min((own.class_id for own in it.classes), default=0) for it in archive.records], int)
    known = {key for it in archive.records for key in it.identities()}
    known.update(key for it in archive.dropped for key in it.identities)  # A lesson would leave those out.
    is_known = np.array([digest in known for digest in found.digests])

    burst_of = holdout.numbered(bursts.by_time(found.photos))
    rows = np.flatnonzero(~is_known)
    picks = picking.picks(
        found.points[rows],
        found.doubts[rows],
        learned,
        labels,
        burst_of[rows],
        np.isin(burst_of[rows], burst_of[is_known]),
    )
    chosen: list[Suggestion] = []
    # Only the picks are decoded once more, to find those that are a learned or picked photo with other tags.
    while batch := list(itertools.islice(picks, count - len(chosen))):
        images = [found.photos[rows[it.row]].image for it in batch]
        for pick, pixels in zip(batch, in_threads("Comparing images", pixel_digest, images), strict=True):
            if pixels not in known:
                known.add(pixels)
                row = rows[pick.row]
                repeat = "; but its burst, or a near-duplicate, is learned or listed already" * pick.is_repeat
                chosen.append(Suggestion(path=found.photos[row].path, reason=found.reasons[row] + repeat))
    if len(chosen) < count:
        log.info("Only %s here can be new to the model.", counted(len(chosen), "photo"))
    return chosen


def _read(answerer: Answerer, photos: Sequence[Photo], place: picking.Placer, skip_damaged: bool) -> _Candidates:
    is_multi_label = answerer.model.catalog.is_multi_label
    sound: list[Photo] = []
    digests: list[str] = []
    reasons: list[str] = []
    points = []
    doubts = []
    for reading in answerer.read(photos, skip_damaged):
        sound += reading.photos
        digests += reading.digests
        reasons += [_reason(it, is_multi_label) for it in reading.answers]
        points.append(place(reading.pooled))
        probabilities = np.array([list(it.probabilities.values()) for it in reading.answers])
        is_unfamiliar = np.array([it.status == "unfamiliar" for it in reading.answers])
        doubts.append(picking.doubts(probabilities, is_unfamiliar, is_multi_label))
    return _Candidates(sound, digests, reasons, np.concatenate(points), np.concatenate(doubts))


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
