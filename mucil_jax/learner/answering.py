"""`predict` and `evaluate`: a revision's answers for images, a few at a time."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from mucil_jax.encoders.features import pool
from mucil_jax.errors import MucilError, listing
from mucil_jax.evaluation.heads import available_heads
from mucil_jax.files.photos import Photo
from mucil_jax.learner.outputs import Answer, Score, Status
from mucil_jax.learner.revision import Revision
from mucil_jax.learner.scores import Tally
from mucil_jax.learner.tools import Tools
from mucil_jax.methods.closed_form import ridge
from mucil_jax.model import holdout
from mucil_jax.model.records import Index, Record, pooled_of
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime.progress import log, progress

SURE = 0.7

_ROWS_AT_ONCE = 128
_CONCEPTS = 5


class Reading(NamedTuple):
    pooled: np.ndarray
    prediction: Prediction
    answers: list[Answer]


class Answerer:
    def __init__(self, revision: Revision, tools: Tools) -> None:
        self.revision, self.tools = revision, tools
        self.model, self.known = revision.checkpoint.state.model, revision.checkpoint.known
        self.heads = available_heads(tools.method, self.model, self.known, revision.probe)
        self._predictor, self._ids = tools.method.predictor(self.model, self.known), list(revision.syllabus.classes)

    def read(self, photos: Sequence[Photo], digests: Sequence[str]) -> Iterator[Reading]:
        kind = self.tools.kind
        with progress("Predicting", len(photos)) as advance:
            for start in range(0, len(photos), _ROWS_AT_ONCE):
                part = photos[start : start + _ROWS_AT_ONCE]
                inputs = self.tools.store.read(kind, [it.image for it in part], digests[start : start + len(part)])
                pooled, prediction = pool(inputs) if kind == "tokens" else inputs, self._predictor(inputs)
                yield Reading(pooled, prediction, list(self._answers(part, pooled, prediction)))
                advance(len(part))

    def _answers(self, photos: Sequence[Photo], pooled: np.ndarray, prediction: Prediction) -> Iterator[Answer]:
        revision, classes = self.revision, self.known.classes
        logits = np.asarray(prediction.class_logits, np.float64)
        if not np.isfinite(logits).all():
            raise MucilError("This model predicts NaN or infinite values. Undo its last change, or learn a new one.")
        is_strange = revision.familiarity.is_strange(pooled) if revision.familiarity else np.zeros(len(photos), bool)
        for row, probabilities in enumerate(scipy.special.softmax(revision.assessment.scale * logits, axis=1)):
            top = np.argsort(-probabilities, kind="stable")[:2]
            is_sure = probabilities[top[0]] >= SURE and revision.is_assessed
            status: Status = "unfamiliar" if is_strange[row] else "ok" if is_sure else "uncertain"
            yield Answer(
                path=photos[row].path or None,
                label=classes[top[0]],
                probability=float(probabilities[top[0]]),
                status=status,
                concepts=self._telling(prediction, row, top[0], top[-1]),
                runner_up=classes[top[1]] if len(top) > 1 else None,
                runner_up_probability=float(probabilities[top[1]]) if len(top) > 1 else None,
                class_id=self._ids[top[0]],
                revision=revision.number,
            )

    def _telling(self, prediction: Prediction, row: int, label: int, rival: int) -> dict[str, float]:
        """The class's concepts that the rival lacks come first, and among those the ones that score highest."""
        if prediction.concept_scores is None:
            return {}
        matrix, scores = self.known.matrix, np.clip(np.asarray(prediction.concept_scores)[row], 0, 1)
        own = sorted(
            np.flatnonzero(matrix[label]), key=lambda column: (matrix[rival, column], -scores[column].round(4))
        )
        return {self.known.concepts[column]: float(scores[column]) for column in own[:_CONCEPTS]}

    def evaluate(self, photos: Sequence[Photo], skip_damaged: bool) -> Score:
        """Leaves out every image that the model has, in effect, seen."""
        revision, syllabus, left_out = self.revision, self.revision.syllabus, collections.Counter[str]()
        ids = syllabus.find(dict.fromkeys(photo.label for photo in photos))
        if unknown := list(dict.fromkeys(photo.label for photo in photos if photo.label not in ids)):
            if not ids:
                raise MucilError(f"The model has none of these classes: {listing(unknown)}.")
            log.warning("The model has no class %s, so those images are not scored.", listing(unknown))
        if not revision.is_all_recorded:
            log.warning("This model has no records of some images that it has learned. Any among these flatter it.")
        known = [photo for photo in photos if photo.label in ids]
        readable, digests = self.tools.readable(known, skip_damaged)
        left_out["of a class that the model does not have"] = len(photos) - len(known)
        left_out["damaged"] = len(known) - len(readable)
        pooled, predicted = [], []
        for reading in self.read(readable, digests):
            pooled += list(reading.pooled)
            predicted += [answer.class_id for answer in reading.answers]
        given = [
            Record(digest, "", ids[photo.label], photo.group, features)
            for photo, digest, features in zip(readable, digests, pooled, strict=True)
        ]
        reasons = self._reasons_to_leave_out(given)
        left_out.update(filter(None, reasons))
        rows = [row for row, reason in enumerate(reasons) if not reason]
        true, answers = [given[row].class_id for row in rows], [predicted[row] for row in rows]
        basis = "the images given" if rows else "all the images were left out"
        return Tally.of(basis, true, answers, left_out).score(syllabus.classes, revision.number)

    def _reasons_to_leave_out(self, given: Sequence[Record]) -> list[str]:
        records, syllabus = self.revision.records, self.revision.syllabus
        learned, earlier, groups = Index(records), Index(), {record.group for record in records} - {""}
        is_near = np.zeros(len(given), bool)
        if records:
            sides = [(pooled_of(it), syllabus.labels(record.class_id for record in it)) for it in (given, records)]
            statistics = ridge.Sums.empty(sides[1][0][0].size).added(
                ridge.normalised_chunks(sides[1][0]), sides[1][1], len(self._ids)
            )
            is_near = holdout.has_near_duplicate(*sides[0], *sides[1], statistics)
        reasons = []
        for row, record in enumerate(given):
            checks = {
                "learned by the model": learned.find(record) is not None,
                "in the same group as a learned image": record.group in groups,
                "near-duplicates of a learned image": is_near[row],
                "copies of another image here": earlier.find(record) is not None,
            }
            reasons.append(next((reason for reason, holds in checks.items() if holds), ""))
            earlier.add(record, row)
        return reasons
