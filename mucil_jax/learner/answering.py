"""A revision's answers for images, a few at a time. Every command gets them here, so that all agree on a photo."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.encoders.kinds import POOLED, TOKENS
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import DamagedError, InputError
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.learner.outputs import Answer, Status
from mucil_jax.learner.reading import as_read_by, readable
from mucil_jax.methods.abilities import Seeing
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.model.model import SURE
from mucil_jax.nn.outputs import Prediction
from mucil_jax.nn.squashing import softmax
from mucil_jax.runtime import blas
from mucil_jax.runtime.progress import log, progress

_IMAGES_AT_ONCE = 128
_CONCEPTS_SHOWN = 5


class Reading(NamedTuple):
    """What the model makes of a few photos. `tokens` are there if the method reads them or can tell what is seen."""

    photos: Sequence[Photo]
    digests: Sequence[str]
    pooled: np.ndarray
    prediction: Prediction
    answers: list[Answer]
    tokens: np.ndarray | None


class Answerer:
    """Answers for one revision. It keeps the compiled predictor between calls."""

    def __init__(self, revision: Revision, components: Components) -> None:
        self.revision = revision
        self.model = revision.saved.model
        self.config = components.config
        self.method = components.method
        self.encoders = components.encoders.frozen()
        self._predictor = self.method.predictor(self.model.state.model, self.model.known)
        self._column_of = {concept: column for column, concept in enumerate(self.model.known.concepts)}

    @functools.cached_property
    def store(self) -> FeatureStore:
        """Encodes photos for answers."""
        return self.encoders.store_for_answers()

    def read(self, photos: Sequence[Photo], skip_damaged: bool, with_tokens: bool = False) -> Iterator[Reading]:
        """Yields the answers for some photos, in order.

        Args:
            photos: The photos. Those that are cut short or are no images are found before any is encoded.
            skip_damaged: Whether to leave out those that cannot be read.
            with_tokens: Whether to keep the tokens, for maps, even if the answers do not need them.
        """
        photos = as_read_by(self.config, photos)
        photos, digests = readable(self.store, photos, skip_damaged, is_hasty=True)
        if len(self.model.known.classes) == 1:
            log.warning("The model has only one class, so every probability is 1. Only the status tells images apart.")
        done = 0
        with progress("Predicting", len(photos)) as advance:
            while done < len(photos):
                rows = slice(done, done + _IMAGES_AT_ONCE)
                try:
                    reading = self._reading(photos[rows], digests[rows], with_tokens)
                except InputError:  # A file looked whole, and is damaged in its middle.
                    before = len(photos)
                    photos, digests = readable(self.store, photos, skip_damaged)
                    if len(photos) == before:
                        raise
                    continue
                done += len(reading.photos)
                advance(len(reading.photos))
                yield reading

    def tokens(self, photos: Sequence[Photo]) -> np.ndarray:
        """Returns all the tokens of a few photos that are known to be readable."""
        return self.store.read(TOKENS, [it.image for it in photos], [it.image.digest() for it in photos])

    @blas.one_thread()
    def _reading(self, photos: Sequence[Photo], digests: Sequence[str], with_tokens: bool) -> Reading:
        kind = self.encoders.kind
        images = [photo.image for photo in photos]
        if kind == POOLED and not with_tokens and not isinstance(self.method, Seeing):
            tokens = None
            pooled = inputs = self.store.read(POOLED, images, digests)
        else:
            tokens, inputs = self.store.read_with_tokens(kind, images, digests)
            pooled = POOLED.compute(tokens)
        prediction = self._predictor(inputs)
        answers = list(self._answers(photos, pooled, prediction, tokens))
        return Reading(photos, digests, pooled, prediction, answers, tokens)

    def _answers(
        self, photos: Sequence[Photo], pooled: np.ndarray, prediction: Prediction, tokens: np.ndarray | None
    ) -> Iterator[Answer]:
        calibration = self.model.calibration
        classes = self.model.known.classes
        class_ids = list(self.model.catalog.classes)
        logits = np.asarray(prediction.class_logits, np.float64)
        if not np.isfinite(logits).all():
            raise DamagedError("This model predicts NaN or infinite values. Undo its last change, or learn a new one.")
        is_strange = np.zeros(len(photos), bool)
        if calibration.familiarity:
            is_strange = calibration.familiarity.is_strange(pooled)
        for row, probabilities in enumerate(softmax(calibration.scale * logits)):
            top = np.argsort(-probabilities, kind="stable")[:2]
            best = top[0]
            rival = top[-1]
            is_sure = probabilities[best] >= SURE and calibration.is_trusted
            status: Status = "unfamiliar" if is_strange[row] else "ok" if is_sure else "uncertain"
            own = self._distinguishing_concepts(prediction, row, best, rival)
            seen = None if tokens is None else self._seen(list(own), tokens[row])
            shown = sorted(own, key=lambda concept: concept not in (seen or ()))[:_CONCEPTS_SHOWN]
            yield Answer(
                path=photos[row].path or None,
                label=classes[best],
                probability=float(probabilities[best]),
                status=status,
                concepts={concept: own[concept] for concept in shown},
                runner_up=classes[rival] if rival != best else None,
                runner_up_probability=float(probabilities[rival]) if rival != best else None,
                class_id=class_ids[best],
                revision=self.revision.number,
                seen=None if seen is None else [concept for concept in shown if concept in seen],
            )

    def _seen(self, concepts: Sequence[str], tokens: np.ndarray) -> set[str] | None:
        """Returns those of some concepts that are seen in one image; None if the method cannot tell."""
        if not isinstance(self.method, Seeing):
            return None
        find = self.method.concept_finder(self.model.state.model, [self._column_of[it] for it in concepts])
        return set(itertools.compress(concepts, find(tokens[None]).seen[0]))

    def columns(self, wanted: Sequence[str]) -> list[int | None]:
        """Finds concepts by name, overlooking case and punctuation. None stands for one that the model lacks."""
        by_loose_name = collections.defaultdict(list)
        for concept, column in self._column_of.items():
            by_loose_name[names.loose(concept)].append(column)
        unique = {name: columns[0] for name, columns in by_loose_name.items() if len(columns) == 1}
        return [self._column_of.get(name, unique.get(names.loose(name))) for name in wanted]

    def _distinguishing_concepts(self, prediction: Prediction, row: int, label: int, rival: int) -> dict[str, float]:
        """Returns the scores of the class's concepts: first those that the rival lacks, then the highest."""
        if prediction.concept_scores is None:
            return {}
        known = self.model.known
        scores = np.clip(np.asarray(prediction.concept_scores)[row], 0, 1)
        own = np.flatnonzero(known.matrix[label]).tolist()
        own.sort(key=lambda column: (known.matrix[rival, column], -scores[column].round(4)))
        return {known.concepts[column]: float(scores[column]) for column in own}
