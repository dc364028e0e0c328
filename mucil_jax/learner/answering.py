"""A revision's answers for images, a few at a time. Every command gets them here, so that all agree on a photo.

`Answerer._reading` has the steps: encode, run the method's `forward`, perhaps take a second look, judge how sure that
is, and name the result. `model/export.py` writes them into a file, but for the second look and the names.

Answers use the precision that the model learned in, because a rougher first pass changes too many of them.
"""

import collections
import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import DamagedError, InputError
from mucil_jax.files import label_lists, names
from mucil_jax.files.photos import Photo
from mucil_jax.learner import second_look
from mucil_jax.learner.given_boxes import AnyBoxes, Edges, GivenBoxes
from mucil_jax.learner.outputs import Answer, Presence, Status
from mucil_jax.learner.presence import present_in
from mucil_jax.learner.reading import as_read_by, readable
from mucil_jax.methods.abilities import Seeing, Voting
from mucil_jax.methods.protocol import Predictor
from mucil_jax.model import status
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import blas
from mucil_jax.runtime.progress import log, progress

_IMAGES_AT_ONCE = 128
_CONCEPTS_SHOWN = 5


class Reading(NamedTuple):
    """What the model makes of a few photos.

    `tokens` are those of the whole photos, if they were needed or asked for. `looks` has each photo's second look, if
    it had one.
    """

    photos: Sequence[Photo]
    digests: Sequence[str]
    pooled: np.ndarray
    prediction: Prediction
    answers: list[Answer]
    tokens: np.ndarray | None
    looks: Sequence[second_look.Looks | None]


class Answerer:
    """Answers for one revision. It keeps the encoder and the predictor between calls."""

    def __init__(self, revision: Revision, components: Components) -> None:
        self.revision = revision
        self.model = revision.saved.model
        self.config = components.config
        self.method = components.method
        self.encoders = components.encoders.frozen()
        self._class_ids = list(self.model.catalog.classes)
        self._column_of = {concept: column for column, concept in enumerate(self.model.known.concepts)}
        self._plan = second_look.Plan(revision, is_on=self.model.second_look.is_on)

    def looking(self, choice: str | None, boxes: AnyBoxes | None = None) -> "Answerer":
        """Returns an answerer for one call, whose second look is `on` or `off`, and which looks at some boxes."""
        second_look.check(self.method, self.config.method, choice, boxes, choices=("on", "off"))
        given = None if boxes is None else GivenBoxes(boxes, self.config)
        is_on = choice == "on" if choice else self._plan.is_on
        return self._with_plan(second_look.Plan(self.revision, is_on, given))

    def without_boxes(self) -> "Answerer":
        """Returns the same answerer for images that the call's boxes cannot name, such as a video's frames."""
        return self._with_plan(dataclasses.replace(self._plan, given=None))

    def _with_plan(self, plan: second_look.Plan) -> "Answerer":
        if plan == self._plan:
            return self
        _ = self.store, self._predictor  # The copy shares them.
        answerer = copy.copy(self)
        answerer._plan = plan
        return answerer

    @functools.cached_property
    def store(self) -> FeatureStore:
        """Encodes photos for answers."""
        return self.encoders.store_for_answers()

    @functools.cached_property
    def _predictor(self) -> Predictor:
        """The method's `forward` on this revision's weights; or its compiled network, if it is trained by gradients."""
        return self.method.predictor(self.model.state.model, self.model.known)

    def read(
        self, photos: Sequence[Photo], skip_damaged: bool, with_tokens: bool = False, at_once: int | None = None
    ) -> Iterator[Reading]:
        """Yields the answers for some photos, in order.

        Args:
            photos: The photos. Those that are cut short or are no images are found before any is encoded.
            skip_damaged: Whether to leave out those that cannot be read.
            with_tokens: Whether to keep the tokens, for maps, even if the answers do not need them.
            at_once: The most photos in a reading. A caller that is slow on each keeps the progress moving with fewer.
        """
        photos = as_read_by(self.config, photos)
        given = self._plan.given
        photos, digests = readable(self.store, photos, skip_damaged, is_hasty=not given)
        boxes = dict(zip(map(id, photos), given.of(photos, digests), strict=True)) if given else {}
        if len(self.model.known.classes) == 1 and not self.model.catalog.is_multi_label:
            log.warning("The model has only one class, so every probability is 1. Only the status tells images apart.")
        done = 0
        with progress("Predicting", len(photos)) as advance:
            while done < len(photos):
                rows = slice(done, done + (at_once or _IMAGES_AT_ONCE))
                try:
                    own_boxes = [boxes.get(id(it)) for it in photos[rows]]
                    reading = self._reading(photos[rows], digests[rows], own_boxes, with_tokens)
                except InputError:  # A file looked whole, and is damaged in its middle.
                    before = len(photos)
                    photos, digests = readable(self.store, photos, skip_damaged)
                    if len(photos) == before:
                        raise
                    continue
                done += len(reading.photos)
                advance(len(reading.photos))
                yield reading

    @blas.one_thread()
    def _reading(
        self,
        photos: Sequence[Photo],
        digests: Sequence[str],
        boxes: Sequence[Sequence[Edges] | None],
        with_tokens: bool,
    ) -> Reading:
        """Answers for a few photos."""
        images = [photo.image for photo in photos]
        if self.encoders.kind == POOLED and not with_tokens and not isinstance(self.method, Seeing):
            tokens = None
            pooled = features = self.store.read(POOLED, images, digests)
        else:
            tokens, features = self.store.read_with_tokens(self.encoders.kind, images, digests)
            pooled = self.store.computed(POOLED, tokens)

        prediction = first = self._predictor(features)
        windows = [
            self._plan.windows(*it, self.store.encoder) for it in zip(photos, digests, boxes, features, strict=True)
        ]
        features, looks = second_look.look(self.store, images, features, windows, with_tokens)
        if any(looks):  # The concepts are still those of the whole photo, as `find` gives them.
            prediction = prediction._replace(class_logits=self._predictor(features).class_logits)
        logits = np.asarray(prediction.class_logits)
        if not np.isfinite(logits).all():
            raise DamagedError("This model predicts NaN or infinite values. Undo its last change, or learn a new one.")

        verdict = status.judge(self.model.calibration, logits, pooled)

        scores = None if prediction.concept_scores is None else np.clip(np.asarray(prediction.concept_scores), 0, 1)
        summaries = features if isinstance(self.method, Voting) else None
        present = present_in(photos, verdict.probabilities, summaries, self.model, self.store.encoder)
        answers = [
            self._answer(
                photo,
                verdict.probabilities[row],
                status.STATUSES[verdict.status[row]],
                present[row],
                scores=None if scores is None else scores[row],
                tokens=None if tokens is None else tokens[row],
            )
            for row, photo in enumerate(photos)
        ]
        if (set_aside := verdict.set_aside) is not None:
            if any(looks):  # The miss rate was promised for the first look, so the second can only bring a photo back.
                set_aside &= status.judge(self.model.calibration, np.asarray(first.class_logits), pooled).set_aside
            answers = [dataclasses.replace(it, set_aside=bool(set_aside[row])) for row, it in enumerate(answers)]
        return Reading(photos, digests, pooled, prediction, answers, tokens, looks)

    def _answer(
        self,
        photo: Photo,
        probabilities: np.ndarray,
        own_status: Status,
        present: list[Presence],
        scores: np.ndarray | None,
        tokens: np.ndarray | None,
    ) -> Answer:
        """Names one photo's class, the runner-up, and the concepts that best tell the two apart."""
        known = self.model.known
        top = np.argsort(-probabilities, kind="stable")[:2]
        best = top[0]
        rival = top[-1]
        is_multi_label = self.model.catalog.is_multi_label

        # First come the concepts that are seen, then those that the rival lacks, and then the highest.
        columns = [] if scores is None else np.flatnonzero(known.matrix[best]).tolist()
        seen = self._seen(columns, tokens)
        concepts = {}
        if scores is not None:
            columns.sort(key=lambda it: (it not in (seen or ()), known.matrix[rival, it], -scores[it].round(4)))
            concepts = {known.concepts[it]: float(scores[it]) for it in columns[:_CONCEPTS_SHOWN]}

        return Answer(
            path=photo.path or None,
            label=known.classes[best],
            probability=float(probabilities[best]),
            status=own_status,
            concepts=concepts,
            runner_up=known.classes[rival] if rival != best else None,
            runner_up_probability=float(probabilities[rival]) if rival != best else None,
            class_id=self._class_ids[best],
            revision=self.revision.number,
            seen=None if seen is None else [it for it in concepts if self._column_of[it] in seen],
            probabilities=dict(zip(known.classes, probabilities.tolist(), strict=True)),
            labels=present,
            predicted=label_lists.joined(it.label for it in present[: None if is_multi_label else 1]),
        )

    def _seen(self, columns: Sequence[int], tokens: np.ndarray | None) -> set[int] | None:
        """Returns those of some concepts that are seen in one photo; None if the method cannot tell.

        It looks for these alone, since the maps of all a large model's concepts would slow every answer.
        """
        if tokens is None or not isinstance(self.method, Seeing):
            return None
        sight = self.method.concept_finder(self.model.state.model, columns)(tokens[None])
        return set(itertools.compress(columns, sight.seen[0]))

    def tokens(self, photos: Sequence[Photo]) -> np.ndarray:
        """Returns all the tokens of a few photos that are known to be readable."""
        return self.store.read(self.store.tokens, [it.image for it in photos], [it.image.digest() for it in photos])

    def columns(self, wanted: Sequence[str]) -> list[int | None]:
        """Finds concepts by name, overlooking case and punctuation. None stands for one that the model lacks."""
        by_loose_name = collections.defaultdict(list)
        for concept, column in self._column_of.items():
            by_loose_name[names.loose(concept)].append(column)
        unique = {name: columns[0] for name, columns in by_loose_name.items() if len(columns) == 1}
        return [self._column_of.get(name, unique.get(names.loose(name))) for name in wanted]
