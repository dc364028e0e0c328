"""`predict`: a revision's answers for images, a few at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from mucil_jax.encoders.kinds import POOLED, TOKENS
from mucil_jax.errors import DamagedError
from mucil_jax.files.photos import Photo
from mucil_jax.learner.outputs import Answer, Status
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime.progress import progress

SURE = 0.7  # An answer with a lower probability is called uncertain.

_IMAGES_AT_ONCE = 128
_CONCEPTS_SHOWN = 5


class Reading(NamedTuple):
    """What the model makes of a few images."""

    pooled: np.ndarray
    prediction: Prediction
    answers: list[Answer]


class Answerer:
    """Answers for one revision. It keeps the compiled predictor between calls."""

    def __init__(self, revision: Revision, components: Components) -> None:
        self.revision = revision
        self.model = revision.saved.model
        self.method = components.method
        self.encoders = components.encoders.frozen()
        self.store = self.encoders.store
        self._predictor = self.method.predictor(self.model.state.model, self.model.known)

    def read(self, photos: Sequence[Photo], digests: Sequence[str]) -> Iterator[Reading]:
        """Yields the answers for photos that are known to be readable, in order."""
        kind = self.encoders.kind
        with progress("Predicting", len(photos)) as advance:
            for start in range(0, len(photos), _IMAGES_AT_ONCE):
                rows = slice(start, start + _IMAGES_AT_ONCE)
                inputs = self.store.read(kind, [photo.image for photo in photos[rows]], digests[rows])
                pooled = POOLED.compute(inputs) if kind == TOKENS else inputs
                prediction = self._predictor(inputs)
                yield Reading(pooled, prediction, list(self._answers(photos[rows], pooled, prediction)))
                advance(len(inputs))

    def _answers(self, photos: Sequence[Photo], pooled: np.ndarray, prediction: Prediction) -> Iterator[Answer]:
        calibration = self.model.calibration
        classes = self.model.known.classes
        class_ids = list(self.model.catalog.classes)
        logits = np.asarray(prediction.class_logits, np.float64)
        if not np.isfinite(logits).all():
            raise DamagedError("This model predicts NaN or infinite values. Undo its last change, or learn a new one.")
        is_strange = np.zeros(len(photos), bool)
        if calibration.familiarity:
            is_strange = calibration.familiarity.is_strange(pooled)
        for row, probabilities in enumerate(scipy.special.softmax(calibration.scale * logits, axis=1)):
            top = np.argsort(-probabilities, kind="stable")[:2]
            best = top[0]
            rival = top[-1]
            is_sure = probabilities[best] >= SURE and calibration.is_trusted
            status: Status = "unfamiliar" if is_strange[row] else "ok" if is_sure else "uncertain"
            yield Answer(
                path=photos[row].path or None,
                label=classes[best],
                probability=float(probabilities[best]),
                status=status,
                concepts=self._distinguishing_concepts(prediction, row, best, rival),
                runner_up=classes[rival] if rival != best else None,
                runner_up_probability=float(probabilities[rival]) if rival != best else None,
                class_id=class_ids[best],
                revision=self.revision.number,
            )

    def _distinguishing_concepts(self, prediction: Prediction, row: int, label: int, rival: int) -> dict[str, float]:
        """Returns the scores of the class's main concepts: first those that the rival lacks, then the highest."""
        if prediction.concept_scores is None:
            return {}
        known = self.model.known
        scores = np.clip(np.asarray(prediction.concept_scores)[row], 0, 1)
        own = np.flatnonzero(known.matrix[label]).tolist()
        own.sort(key=lambda column: (known.matrix[rival, column], -scores[column].round(4)))
        return {known.concepts[column]: float(scores[column]) for column in own[:_CONCEPTS_SHOWN]}
