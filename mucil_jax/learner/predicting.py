"""`predict`: answers in a list, handed on as they come, or in a file that a repeated call goes on with."""

import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from mucil_jax.errors import Argument, InputError, MucilError
from mucil_jax.files import xmp_sidecars
from mucil_jax.files.answer_files import table
from mucil_jax.files.contents import digest_of
from mucil_jax.files.listing import PhotoList
from mucil_jax.learner import batches, resuming, sidecars
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.burst_groups import Groups
from mucil_jax.learner.bursts import Events
from mucil_jax.learner.outputs import Answer, Written
from mucil_jax.learner.reading import as_read_by, report_damaged
from mucil_jax.learner.rows import AnswerRows, suffix_of
from mucil_jax.learner.streaming import Outcome, Questions
from mucil_jax.runtime import cluster
from mucil_jax.runtime.progress import listening, progress, without_tasks
from mucil_jax.runtime.storage import user_path

_CHECKED_AT_ONCE = 512
_SECONDS_BETWEEN_WRITES = 1.0  # Each waits for the disk, or for an object store.


class Receiver(Protocol):
    """Takes answers as they come.

    Attributes:
        waits_for_all: Whether it has no use for some of them. Damaged files are then looked for first.
    """

    waits_for_all: bool

    def start(self, is_ascii: bool) -> None:
        """Hears, before the first answer, whether all their text is going to be ASCII."""

    def add(self, answers: Sequence[Answer]) -> None:
        """Takes the next few."""


Out = str | os.PathLike[str] | Receiver


@dataclasses.dataclass(frozen=True)
class Call:
    """A call of `Learner.predict`, with those of its arguments that the answerer does not hold."""

    answerer: Answerer
    photos: PhotoList
    bursts: bool
    burst_gap: float | None
    groups: Groups | None
    skip_damaged: bool
    xmp: bool

    def as_list(self) -> list[Answer]:
        """Returns all the answers. A file that is cut short is found before any is encoded, and sidecars come last."""
        writer = self._writer()
        answerer = self.answerer
        if self.bursts:
            questions = self._questions(self.photos)
            self._check()
            answers = [it for some in questions.answered(range(len(questions))) for it in _answers(some)]
        else:
            answers = [it for some in answerer.read(self.photos, self.skip_damaged) for it in some.answers]
        if writer:
            sidecars.write(writer, answers)
            writer.report()
        return answers

    def hand_to(self, receiver: Receiver) -> Written:
        """Gives the answers to a receiver."""
        writer = self._writer()
        questions = self._questions(self.photos)
        if receiver.waits_for_all:
            self._check()
        receiver.start(questions.is_ascii())
        count = 0
        for outcomes in _with_sidecars(questions.answered(range(len(questions))), writer):
            if answers := _answers(outcomes):
                receiver.add(answers)
                count += len(answers)
        return Written(rows=count, new=count, damaged=0)

    def write(self, out: str | os.PathLike[str], with_probabilities: bool) -> Written:
        """Adds to a file the answers that it lacks."""
        suffix = suffix_of(out)
        if not all(self.photos.paths):
            raise InputError("The rows in ", Argument("out"), " name files, and an image is in memory. Give paths.")
        writer = self._writer()
        questions = self._questions(self.photos if self.bursts else self.photos.each_once())
        classes = self.answerer.model.known.classes
        rows = AnswerRows(suffix, self.bursts, classes, with_probabilities, questions.is_ascii())
        about = self.answerer.fingerprints() | {
            "bursts": self.bursts,
            "burst_gap": questions.events and questions.events.gap,
            "groups": _fingerprint(self.groups, self.photos),
            "xmp": self.xmp,
            "probabilities": with_probabilities and suffix == ".csv",
            "columns": rows.columns,
        }
        with table.opened(out, rows.form, about) as file:
            found = resuming.compare(questions, file, os.fspath(out))
            file.drop(found.stale)
            new = damaged = 0
            outcomes = _with_sidecars(questions.answered(found.to_do), writer)
            for some in _gathered([_as_lines(it, rows) for it in own] for own in outcomes):
                file.add(some)
                new += sum(len(lines) for _, lines in some)
                damaged += sum(not it.digest for sources, _ in some for it in sources)
        return Written(rows=found.rows + new, new=new, damaged=found.damaged + damaged)

    def _check(self) -> None:
        """Raises, before any is encoded, if a photo is cut short or is no image and may not be skipped."""
        if self.skip_damaged or len(self.photos) <= batches.IMAGES_AT_ONCE:  # A batch is checked before it is encoded.
            return
        report_damaged(self._errors(), skip_damaged=False)

    def _errors(self) -> Iterator[MucilError]:
        size = _CHECKED_AT_ONCE * (256 if cluster.is_on() else 1)  # Enough for all its workers.
        with progress("Checking images", len(self.photos)) as advance:
            for start in range(0, len(self.photos), size):
                some = self.photos[start : start + size]
                stills = as_read_by(self.answerer.config, [it for it in some if not (self.bursts and it.is_video)])
                with listening(lambda _: None):  # Any notices come when the photos are answered.
                    found = self.answerer.store.digests_or_errors([it.image for it in stills], is_hasty=True)
                yield from (it for it in found if isinstance(it, MucilError))
                advance(len(some))

    def _writer(self) -> xmp_sidecars.Writer | None:
        return sidecars.writer_for(self.photos) if self.xmp else None

    def _questions(self, photos: PhotoList) -> Questions:
        model = self.answerer.model
        events = Events(model, photos, self.burst_gap, self.groups, self.skip_damaged) if self.bursts else None
        return Questions(self.answerer, photos, events, self.skip_damaged)


def _answers(outcomes: Sequence[Outcome]) -> list[Answer]:
    return [answer for it in outcomes for answer in it.answers]


def _with_sidecars(stream: Iterator[list[Outcome]], writer: xmp_sidecars.Writer | None) -> Iterator[list[Outcome]]:
    """Writes the sidecars first, so that a photo that has a row has its sidecar too."""
    for outcomes in stream:
        if writer:
            with without_tasks():
                sidecars.write(writer, _answers(outcomes))
        yield outcomes
    if writer:
        writer.report()


def _as_lines(outcome: Outcome, rows: AnswerRows) -> table.Answered:
    return outcome.sources, [*map(rows.line, outcome.answers), *map(rows.line, outcome.damaged)]


def _gathered(stream: Iterator[list[table.Answered]]) -> Iterator[list[table.Answered]]:
    """Joins the rows that come in quick succession. If the run is stopped, those that wait are still yielded."""
    waiting: list[table.Answered] = []
    due = 0.0
    try:
        with contextlib.closing(stream):  # type: ignore[type-var]
            for some in stream:
                waiting += some
                if time.monotonic() >= due:
                    yield waiting
                    waiting = []
                    due = time.monotonic() + _SECONDS_BETWEEN_WRITES
    except (MucilError, KeyboardInterrupt):
        if waiting:
            yield waiting
        raise
    if waiting:
        yield waiting


def _fingerprint(groups: Groups | None, photos: PhotoList) -> str:
    """Identifies a table of groups; or a group for each photo, which means nothing without those photos."""
    if isinstance(groups, str | os.PathLike):
        return digest_of(user_path(groups))
    if groups is None:
        return ""
    return hashlib.sha256(ascii([list(map(str, groups)), list(photos.paths)]).encode()).hexdigest()
