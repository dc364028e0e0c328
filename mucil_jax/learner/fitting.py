"""From a changed syllabus and changed records to the next revision: learning, and scoring on held-out images."""

import collections
import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.concepts.lists import warn_of_twins
from mucil_jax.encoders.features import Features
from mucil_jax.errors import MucilError, listing
from mucil_jax.files.images import ImageSource, file_image
from mucil_jax.learner.revision import Assessment, Contents
from mucil_jax.learner.scores import Tally
from mucil_jax.learner.syllabus import Syllabus
from mucil_jax.learner.tools import Tools
from mucil_jax.methods.abilities import ClosedForm, TakesBareClasses
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import ScaleEvidence, scale_evidence
from mucil_jax.methods.protocol import Examples, Experience, Known, State, predict_all
from mucil_jax.model import familiarity, holdout
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.model.records import Record, pooled_of
from mucil_jax.runtime.progress import log
from mucil_jax.training.monitor import Monitor

_ONE_GROUP = "whose class has only near-duplicates of them or their own group"
_UNRECORDED = "whose class has earlier images without records"


@dataclasses.dataclass
class Draft:
    """A change in the making. `records` are of the images from before, and `lesson` is of those to learn now.

    Attributes:
        merged: For each class that is gone into another, that one.
        is_unlearned: Whether an image has left the model or its class.
        images: By digest, those of the lesson.
    """

    old: Contents | None
    syllabus: Syllabus
    records: list[Record]
    keeps_records: bool
    lesson: list[Record] = dataclasses.field(default_factory=list)
    images: Mapping[str, ImageSource] = dataclasses.field(default_factory=dict)
    merged: dict[int, int] = dataclasses.field(default_factory=dict)
    is_unlearned: bool = False
    summary: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, old: Contents | None) -> "Draft":
        return cls(old, old.syllabus, old.records, old.keeps_records) if old else cls(None, Syllabus(), [], True)

    @property
    def is_all_recorded(self) -> bool:
        return self.old is None or self.old.is_all_recorded

    def why_not_afresh(self, tools: Tools) -> str:
        """Why it cannot be fitted again without the photos; "" if it can."""
        if tools.method.input != "pooled":
            return f"{tools.config.method} learns from every patch of a photo, which a model does not keep"
        return "" if self.is_all_recorded else "it has no records of all its images"

    def has_other_lists(self) -> bool:
        """Whether the classes or their concepts have changed, other than in name."""
        if self.old is None:
            return True
        before = Syllabus.of(self.old.checkpoint, None)
        return before.lists != self.syllabus.lists


def finish(draft: Draft, tools: Tools, is_regrouped: bool = False) -> Contents:
    """Fits the draft in the cheapest way that is right. `is_regrouped`: whether an image has a new group."""
    old, method, has_other_lists = draft.old, tools.method, draft.has_other_lists()
    draft.syllabus.check(isinstance(method, TakesBareClasses), tools.config.method)
    sums = isinstance(method, ClosedForm)
    is_afresh = draft.is_unlearned or (has_other_lists and not draft.lesson and not sums)
    if is_afresh and (reason := draft.why_not_afresh(tools)):
        raise MucilError(f"This model cannot make that change without its photos: {reason}. Learn a new model instead.")
    if is_afresh or (sums and has_other_lists):
        draft.syllabus.drop_unused_concepts()
    if has_other_lists:
        warn_of_twins(draft.syllabus.concepts)
    fit = _Fit(draft, tools)
    if is_afresh:
        fit.learn([*draft.records, *draft.lesson], afresh=True)
    elif draft.lesson:
        fit.learn(draft.lesson, afresh=old is None)
    elif sums and (has_other_lists or is_regrouped):
        fit.regroup()
    elif is_regrouped:
        fit.drop_score("the images have other groups than when it was last scored")
    return fit.contents()


class _Fit:
    """Starts as the old model under the draft's names."""

    def __init__(self, draft: Draft, tools: Tools) -> None:
        self._draft, self._tools, self._started, old = draft, tools, time.monotonic(), draft.old
        self._syllabus, self._records = draft.syllabus, [*draft.records, *draft.lesson]
        self._known: Known = draft.syllabus.known(old.checkpoint if old else None, tools.anchors)
        self._state: State | None = old.checkpoint.state if old else None
        self._assessment: Assessment | None = old.assessment if old else None
        self._steps, self._lessons = (old.checkpoint.steps, old.lessons) if old else (0, 0)
        self._familiarity, self._statistics = (old.familiarity, old.statistics) if old else (None, None)

    def contents(self) -> Contents:
        assert self._state is not None
        assert self._assessment is not None
        draft, tools, seconds = self._draft, self._tools, time.monotonic() - self._started
        ids = list(self._syllabus.classes), list(self._syllabus.concepts.values())
        return Contents(
            Checkpoint(tools.config, tools.encoders, self._known, self._state, self._steps, seconds, *ids),
            self._syllabus,
            self._records if draft.keeps_records else [],
            draft.keeps_records,
            draft.keeps_records and draft.is_all_recorded,
            self._lessons,
            self._assessment,
            self._familiarity,
            self._statistics,
        )

    def _labels(self, records: Sequence[Record]) -> np.ndarray:
        return self._syllabus.labels(record.class_id for record in records)

    def learn(self, records: Sequence[Record], afresh: bool) -> None:
        """`records` are the last of all that there are."""
        pooled, labels, method = pooled_of(records), self._labels(records), self._tools.method
        if afresh:
            self._state, self._steps, self._lessons, self._assessment, self._familiarity = None, 0, 0, None, None
            self._statistics = ridge.Sums.empty(pooled[0].size)
        if self._statistics is not None:
            self._statistics = self._statistics.added(ridge.normalised_chunks(pooled), labels, len(self._known.classes))
        digests, store = [record.digest for record in records], self._tools.store
        store.hold(digests, pooled)
        images = [self._draft.images.get(it.digest) or file_image(Path(it.path), it.path) for it in records]
        examples = Examples(Features(store, self._tools.kind, images, digests), labels)
        if isinstance(method, ClosedForm):
            self._state = self._learned(examples, Monitor("Learning", steps=self._steps))
            self._assess_exactly(method)
        else:
            self._assess_by_trial(examples)
            monitor = Monitor("Learning", steps=self._steps)
            self._state, self._steps = self._learned(examples, monitor), monitor.steps
        self._lessons += 1

    def _learned(self, examples: Examples, monitor: Monitor) -> State:
        nothing, known = examples.select(np.zeros(0, int)), self._known
        experience = Experience(self._lessons, known, examples, nothing, monitor, len(known.concepts))
        return self._tools.method.learn(self._state, experience)

    def regroup(self) -> None:
        method, old, merged = self._tools.method, self._draft.old, self._draft.merged
        assert isinstance(method, ClosedForm)
        assert old is not None
        before = Syllabus.of(old.checkpoint, None).classes
        labels = self._syllabus.labels(merged.get(number, number) for number in before)
        self._state = method.regrouped(old.checkpoint.state, labels, self._known)
        self._statistics = self._statistics and self._statistics.merged(labels)
        if self._records:
            self._assess_exactly(method)
        else:
            self.drop_score("the model has changed, and has no records to score again")
            if self._familiarity and self._statistics:
                self._familiarity = familiarity.fit(self._statistics, self._familiarity.limit)

    def drop_score(self, reason: str) -> None:
        assert self._assessment is not None
        self._assessment = dataclasses.replace(self._assessment, tally=Tally(reason, [], {}))

    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        """For each record, its group; and why it cannot be scored, or ""."""
        pooled, labels, classes = pooled_of(self._records), self._labels(self._records), len(self._known.classes)
        statistics = self._statistics or ridge.Sums.empty(pooled[0].size).added(
            ridge.normalised_chunks(pooled), labels, classes
        )
        if holdout.is_one_scene_a_class(statistics):
            log.warning("The images of each class are nearly alike. If they are of one scene, the score flatters it.")
        groups = holdout.groups(pooled, labels, [record.group for record in self._records], statistics)
        _, cells, sizes = np.unique(np.column_stack([groups, labels]), axis=0, return_inverse=True, return_counts=True)
        # An image without a record may be a near-duplicate of any other, and cannot be held out with it.
        has_unrecorded = np.bincount(labels, minlength=classes) < statistics.counts
        if self._statistics is None and self._draft.old:
            has_unrecorded[: len(self._draft.old.checkpoint.known.classes)] = True
        is_alone = sizes[cells.ravel()] == statistics.counts[labels]
        return groups, np.select([has_unrecorded[labels], is_alone], [_UNRECORDED, _ONE_GROUP], "")

    def _assess_exactly(self, method: ClosedForm) -> None:
        assert self._state is not None
        log.info("Scoring each image as if it had been held out.")
        groups, obstacles = self._groups()
        pooled, labels = pooled_of(self._records), self._labels(self._records)
        logits = method.held_out_logits(self._state, self._known, pooled, labels, groups)
        which = "all the learned images" if self._draft.is_all_recorded else "the images that are at hand or recorded"
        basis = f"{which}, each held out in turn with its near-duplicates and its group"
        rows = np.flatnonzero(obstacles == "")
        self._assess(basis, rows, logits[rows], groups, obstacles, replaces=self._draft.is_all_recorded)

    def _assess_by_trial(self, examples: Examples) -> None:
        """Learns once without some of the images, only to score on them."""
        groups, obstacles = self._groups()
        first = len(self._records) - len(examples)
        is_held = holdout.choose(groups, self._labels(self._records), first)
        is_held &= ~np.isin(groups, groups[obstacles != ""])
        logits = np.zeros((0, len(self._known.classes)))
        if is_held.any():
            trial = self._learned(examples.select(np.flatnonzero(~is_held[first:])), Monitor("Trial, for a score"))
            predictor = self._tools.method.predictor(trial.model, self._known)
            held = examples.select(np.flatnonzero(is_held[first:]))
            logits = np.asarray(predict_all(predictor, held.features).class_logits)
        basis = "some of the newest images, held out of a trial with their near-duplicates and their groups"
        self._assess(basis, np.flatnonzero(is_held), logits, groups, obstacles, replaces=False)

    def _assess(
        self,
        basis: str,
        rows: np.ndarray,
        logits: np.ndarray,
        groups: np.ndarray,
        obstacles: np.ndarray,
        replaces: bool,
    ) -> None:
        """`logits` are held-out ones for these `rows`. Unless it `replaces` the earlier evidence, it joins that."""
        pooled, labels, ids = pooled_of(self._records), self._labels(self._records), np.array([*self._syllabus.classes])
        basis = basis if len(rows) else "no image could be held out"
        tally = Tally.of(
            basis, ids[labels[rows]], ids[logits.argmax(axis=1)], collections.Counter(filter(None, obstacles.tolist()))
        )
        if unscored := [self._known.classes[label] for label in np.unique(labels[obstacles == _ONE_GROUP])]:
            log.warning(
                "The images of %s are all near-duplicates or of one group, so none can be held out for a score. "
                "Add others.",
                listing(unscored),
            )
        earlier = self._assessment if self._assessment and not replaces else Assessment(tally)
        evidence = scale_evidence(logits, labels[rows]).plus(ScaleEvidence.of(earlier.scale, earlier.images))
        self._assessment = Assessment(tally, evidence.scale(default=1.0), evidence.images)
        if self._statistics is not None:
            before = None if replaces else self._familiarity
            held = obstacles != _UNRECORDED
            self._familiarity = familiarity.calibrate(
                self._statistics, pooled[held], labels[held], groups[held], before
            )
