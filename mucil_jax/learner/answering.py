"""A revision's answers for images, a few at a time. Every command gets them here, so that all agree on a photo.

`Answerer.work` has the steps: encode, run the method's `forward`, perhaps take a second look, judge how sure that
is, and name the result. `model/export.py` writes them into a file, but for the second look and the names.

Answers use the precision that the model learned in, because a rougher first pass changes too many of them.
"""

import collections
import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import DamagedError, InputError, MucilError
from mucil_jax.files import label_lists, names, spreading
from mucil_jax.files.photos import Photo
from mucil_jax.learner import batches, portable, second_look
from mucil_jax.learner.batches import Batch, Encoded, Glance, Reading, Worked
from mucil_jax.learner.given_boxes import AnyBoxes, Edges, GivenBoxes
from mucil_jax.learner.memo import Memo
from mucil_jax.learner.outputs import Answer, Presence, Status
from mucil_jax.learner.presence import present_in
from mucil_jax.learner.reading import NONE_READABLE, as_read_by, readable
from mucil_jax.methods.abilities import Seeing, Voting
from mucil_jax.methods.protocol import Predictor
from mucil_jax.model import identity, status
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import blas, cluster
from mucil_jax.runtime.disk_list import DiskList
from mucil_jax.runtime.progress import Progress, listening, log, progress

_CONCEPTS_SHOWN = 5


class Answerer:
    """Answers for one revision. It keeps the encoder and the predictor between calls.

    Attributes:
        memo: Where `survey.py` keeps what it has found for later calls; None to keep nothing.
    """

    memo: Memo | None = None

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

    def _with_plan(self, plan: second_look.Plan) -> "Answerer":
        if plan == self._plan:
            return self
        _ = self.store, self._predictor  # The copy shares them.
        answerer = copy.copy(self)
        answerer._plan = plan
        return answerer

    def fingerprints(self) -> dict[str, str]:
        """Identifies what the answers rest on: the `model`, and the arguments and settings that a call may choose."""
        given = self._plan.given
        reading = self.config.image_encoder
        return {
            "model": identity.of_answers(self.revision),
            "second_look": "on" if self._plan.is_on else "off",
            "boxes": given.fingerprint if given else "",
            "image_encoder.page": str(reading.page or 1),  # Without one, only files of one page are answered for.
            "image_encoder.black_level": str(float(reading.black_level)),
            "image_encoder.white_level": str(float(reading.white_level)),
        }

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
        photos, digests = readable(self.store, photos, skip_damaged, is_hasty=not self._plan.given)
        boxes = self.start(photos, digests)
        size = at_once or batches.IMAGES_AT_ONCE
        parts = (slice(start, start + size) for start in range(0, len(photos), size))
        to_do = (Batch(photos[it], boxes[it], "tokens" if with_tokens else "answers", digests[it]) for it in parts)
        answered = 0
        with progress("Predicting", len(photos)) as advance:
            for worked in self.worked(to_do):
                if worked.errors and not skip_damaged:  # A file looked whole, and is damaged in its middle.
                    readable(self.store, photos, skip_damaged)  # This names all such files.
                worked.report(skip_damaged)
                advance(len(worked.rows) + len(worked.errors))
                answered += len(worked.rows)
                if worked.reading:
                    yield worked.reading
        if photos and not answered:
            raise InputError(NONE_READABLE)

    def start(self, photos: Sequence[Photo], digests: Sequence[str] = ()) -> Sequence[list[Edges] | None]:
        """Does what comes before a call's first batch. Returns each photo's given boxes, which it has checked."""
        if len(self.model.known.classes) == 1 and not self.model.catalog.is_multi_label:
            log.warning("The model has only one class, so every probability is 1. Only the status tells images apart.")
        given = self._plan.given
        return given.of(photos, digests) if given else DiskList(itertools.repeat(None, len(photos)))

    def worked(self, to_do: Iterable[Batch]) -> Iterator[Worked]:
        """Yields what comes of each batch, in order, as it is asked for. All the work of answering passes here."""
        if not cluster.is_on():
            return map(self.work, to_do)
        return self._worked_on_cluster(to_do)

    def _worked_on_cluster(self, to_do: Iterable[Batch]) -> Iterator[Worked]:
        twin = copy.copy(self)  # Without what is loaded, which each worker makes for itself.
        vars(twin).pop("store", None)
        vars(twin).pop("_predictor", None)
        twin.memo = None
        twin.revision = portable.for_answers(self.revision, with_boxes=self._plan.is_on)
        twin._plan = second_look.Plan(twin.revision, self._plan.is_on)  # Each batch has its given boxes.
        sent, kept = itertools.tee(to_do)
        for worked, batch in zip(cluster.mapped(twin._work_to_send, sent, self.encoders.suits_gpus), kept, strict=True):
            failed = as_read_by(self.config, [batch.photos[row] for row in worked.errors])
            spreading.require_damaged(zip((it.image for it in failed), worked.errors.values(), strict=True))
            yield worked

    def _work_to_send(self, batch: Batch) -> Worked:
        """Does `work`, and leaves out the tokens unless they are wanted. They are a hundred times the rest."""
        worked = self.work(batch)
        if worked.reading and batch.wanted != "tokens":
            return worked._replace(reading=worked.reading._replace(tokens=None))
        return worked

    def work(self, batch: Batch) -> Worked:
        """Checks, encodes and answers a few photos. It prints nothing, and one that cannot be read is no error."""
        reports: list[Progress] = []
        photos = as_read_by(self.config, batch.photos)
        known = batch.known or [None] * len(photos)
        found: list[str | MucilError] = [*batch.digests] or [it.digest if it else "" for it in known]

        def check(rows: Sequence[int], is_hasty: bool) -> list[int]:
            """Finds the digests or errors of some of the photos, and returns the rows of all the sound ones."""
            outcomes = self.store.digests_or_errors([photos[it].image for it in rows], is_hasty) if rows else []
            for row, outcome in zip(rows, outcomes, strict=True):
                found[row] = outcome
            return [row for row, it in enumerate(found) if isinstance(it, str)]

        def done(rows: Sequence[int]) -> Worked:
            errors = {row: it for row, it in enumerate(found) if isinstance(it, MucilError)}
            worked = Worked(rows, errors, [it for it in dict.fromkeys(reports) if it.notice])
            if not rows:
                return worked
            own = Batch(
                photos=[photos[it] for it in rows],
                boxes=[batch.boxes[it] for it in rows],
                wanted=batch.wanted,
                digests=[str(found[it]) for it in rows],
                known=[known[it] for it in rows],
            )
            if batch.wanted == "verdict":
                return worked._replace(glance=self._glance(own))
            return worked._replace(reading=self._reading(own))

        with listening(reports.append), blas.one_thread():
            rows = check([row for row, it in enumerate(found) if not it], is_hasty=True)
            try:
                return done(rows)
            except InputError:  # A file looked whole, and is damaged in its middle.
                sound = check(rows, is_hasty=False)
                if sound == rows:
                    raise
                return done(sound)

    def _encoded(self, batch: Batch) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """Returns the photos' tokens if they are needed, their pooled features, and the method's."""
        images = [photo.image for photo in batch.photos]
        if self.encoders.kind == POOLED and batch.wanted != "tokens" and not isinstance(self.method, Seeing):
            pooled = self.store.read(POOLED, images, batch.digests)
            return None, pooled, pooled
        tokens, features = self.store.read_with_tokens(self.encoders.kind, images, batch.digests)
        return tokens, self.store.computed(POOLED, tokens), features

    def _judged(
        self, batch: Batch, pooled: np.ndarray, features: np.ndarray
    ) -> tuple[status.Verdict, Prediction, np.ndarray, list[second_look.Looks | None]]:
        """Returns the verdict, the prediction, the features with those of any second looks, and the looks."""
        images = [photo.image for photo in batch.photos]
        prediction = first = self._predictor(self.encoders.method_input(images, features))
        each = zip(batch.photos, batch.digests, batch.boxes, features, strict=True)
        windows = [self._plan.windows(*it, self.store.encoder) for it in each]
        features, looks = second_look.look(self.store, images, features, windows, batch.wanted == "tokens")
        if any(looks):  # The concepts are still those of the whole photo, as `find` gives them.
            prediction = prediction._replace(class_logits=self._predictor(features).class_logits)
        logits = np.asarray(prediction.class_logits)
        if not np.isfinite(logits).all():
            raise DamagedError("This model predicts NaN or infinite values. Undo its last change, or learn a new one.")
        verdict = status.judge(self.model.calibration, logits, pooled)
        if verdict.set_aside is not None and any(looks):
            # The miss rate was promised for the first look, so the second can only bring a photo back.
            at_first = status.judge(self.model.calibration, np.asarray(first.class_logits), pooled)
            verdict = verdict._replace(set_aside=verdict.set_aside & at_first.set_aside)
        return verdict, prediction, features, looks

    def _glance(self, batch: Batch) -> Glance:
        """Judges a few photos that can be read, and encodes only those that are not `known`."""
        encoded = {row: it for row, it in enumerate(batch.known) if it}
        if new := [row for row in range(len(batch.photos)) if row not in encoded]:
            digests = [batch.digests[it] for it in new]
            _, *columns = self._encoded(batch._replace(photos=[batch.photos[it] for it in new], digests=digests))
            encoded.update(zip(new, map(Encoded, digests, *columns), strict=True))
        each = [encoded[row] for row in range(len(batch.photos))]
        pooled = np.stack([it.pooled for it in each])
        return Glance(each, self._judged(batch, pooled, np.stack([it.features for it in each]))[0])

    def _reading(self, batch: Batch) -> Reading:
        """Answers for a few photos that can be read."""
        photos = batch.photos
        tokens, pooled, of_whole = self._encoded(batch)
        verdict, prediction, features, looks = self._judged(batch, pooled, of_whole)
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
                features=of_whole[row],
            )
            for row, photo in enumerate(photos)
        ]
        if (set_aside := verdict.set_aside) is not None:
            answers = [dataclasses.replace(it, set_aside=bool(set_aside[row])) for row, it in enumerate(answers)]
        return Reading(photos, batch.digests, pooled, prediction, answers, tokens, looks)

    def _answer(
        self,
        photo: Photo,
        probabilities: np.ndarray,
        own_status: Status,
        present: list[Presence],
        scores: np.ndarray | None,
        tokens: np.ndarray | None,
        features: np.ndarray,
    ) -> Answer:
        """Names one photo's class, the runner-up, and the concepts that best tell the two apart."""
        known = self.model.known
        top = np.argsort(-probabilities, kind="stable")[:2]
        best = top[0]
        rival = top[-1]
        is_multi_label = self.model.catalog.is_multi_label

        # First come the concepts that are seen, then those that the rival lacks, and then the highest.
        columns = [] if scores is None else np.flatnonzero(known.matrix[best]).tolist()
        seen = self._seen(columns, tokens, features)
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

    def _seen(self, columns: Sequence[int], tokens: np.ndarray | None, features: np.ndarray) -> set[int] | None:
        """Returns those of some concepts that are seen in one photo; None if the method cannot tell.

        It looks for these alone, since the maps of all a large model's concepts would slow every answer.
        """
        if tokens is None or not isinstance(self.method, Seeing):
            return None
        weights = self.model.state.model
        if isinstance(self.method, Voting):
            seen = self.method.concepts_seen(weights, columns, tokens[None], features[None])
        else:
            seen = self.method.concept_finder(weights, columns)(tokens[None]).seen
        return set(itertools.compress(columns, seen[0]))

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
