"""Answering for any number of photos or events, a few at a time, and keeping none of the answers."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mucil_jax.errors import InputError, MucilError
from mucil_jax.files import listing, videos
from mucil_jax.files.answer_files.notes import Source
from mucil_jax.files.listing import PhotoList
from mucil_jax.files.photos import Photo
from mucil_jax.learner import batches
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.batches import Batch
from mucil_jax.learner.bursts import Events, Frames
from mucil_jax.learner.outputs import Answer
from mucil_jax.learner.reading import NONE_READABLE, as_read_by, report_damaged
from mucil_jax.learner.rows import Damaged
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import progress

_FRAME_BYTES_AT_ONCE = 2**28
_DIGEST_CHARACTERS = 32


class Outcome(NamedTuple):
    """What came of one question: its files as they were when they were read, its answers, and its damaged files."""

    sources: Sequence[Source]
    answers: Sequence[Answer]
    damaged: Sequence[Damaged]


@dataclasses.dataclass
class _Round:
    """Some whole questions, whose frames are in one batch or more, with what has been found of each file by its row."""

    questions: list[Sequence[int]] = dataclasses.field(default_factory=list)
    stamps: dict[int, str] = dataclasses.field(default_factory=dict)
    digests: dict[int, str] = dataclasses.field(default_factory=dict)
    frames: dict[int, Frames] = dataclasses.field(default_factory=dict)
    errors: dict[int, MucilError] = dataclasses.field(default_factory=dict)


class Questions:
    """What a call asks: each photo, or with `events` each event. A question is known by its number.

    Attributes:
        photos: All the files.
        events: How they are joined, if they are.
    """

    def __init__(self, answerer: Answerer, photos: PhotoList, events: Events | None, skip_damaged: bool) -> None:
        self.answerer = answerer
        self.photos = photos
        self.events = events
        self._skip_damaged = skip_damaged

    def __len__(self) -> int:
        return len(self.events.members if self.events else self.photos)

    def rows(self, question: int) -> Sequence[int]:
        """Returns the positions in `photos` of a question's files."""
        return self.events.rows(question) if self.events else [question]

    def leave_out(self, rows: Sequence[int]) -> None:
        """Takes some files out of their events."""
        if self.events:
            self.events.is_left_out[list(rows)] = True

    def is_ascii(self) -> bool:
        """Tells whether all the text in the answers is going to be."""
        known = self.answerer.model.known
        texts = itertools.chain(known.classes, known.concepts, self.photos.paths)
        return all(map(str.isascii, texts)) and (not self.events or self.events.is_ascii())

    def digest(self, row: int) -> str:
        """Returns a file's digest as a `Source` has it, or "" if the file cannot be opened."""
        try:
            return self.photos[row].image.digest()[:_DIGEST_CHARACTERS]
        except InputError:
            return ""

    def can_be_read(self, row: int) -> bool:
        try:
            for frame in self._frames(row):
                as_read_by(self.answerer.config, [frame])[0].image.check()
        except InputError:
            return False
        return True

    def answered(self, questions: Sequence[int]) -> Iterator[list[Outcome]]:
        """Yields the outcomes of some questions, in order and a few at a time.

        A run that starts again after any such few has the same batches, and so the same answers to the last digit.
        """
        if not len(questions):
            return
        started: collections.deque[tuple[_Round, list[int], bool]] = collections.deque()
        total = sum(len(self.rows(it)) for it in range(len(self)))
        done = total - sum(len(self.rows(it)) for it in questions)
        has_answers = bool(done)
        boxes = self.answerer.start(self.photos)

        def to_do() -> Iterator[Batch]:
            for own, frames, is_last in self._batches(questions):
                started.append((own, [row for row, _ in frames], is_last))
                yield Batch(
                    [it for _, it in frames], [None if self._is_video(row) else boxes[row] for row, _ in frames]
                )

        with progress("Predicting", total, done) as advance:
            for worked in self.answerer.worked(to_do()):
                own, rows, is_last = started.popleft()
                worked._replace(errors={}).report(self._skip_damaged)
                own.errors |= {rows[at]: error for at, error in worked.errors.items()}
                if reading := worked.reading:
                    for at, photo, digest, answer in zip(
                        worked.rows, reading.photos, reading.digests, reading.answers, strict=True
                    ):
                        self._note(own, rows[at], photo, digest, answer)
                if is_last:
                    errors = [own.errors[row] for row in sorted(own.errors)]
                    report_damaged(errors, self._skip_damaged, may_skip=total > 1)
                    has_answers |= bool(own.frames)
                    yield [self._outcome(own, it) for it in own.questions]
                    advance(len(own.stamps))
        if not has_answers:
            raise InputError("None of the images and videos can be read." if self.events else NONE_READABLE)

    def _is_video(self, row: int) -> bool:
        return bool(self.events and self.events.clip(row))

    def _frames(self, row: int) -> list[Photo]:
        """Returns a photo, or some frames of a video."""
        photo = self.photos[row]
        if self.events and (error := self.events.error(row)):
            raise error
        if self.events and (clip := self.events.clip(row)):
            return [Photo(it, path="") for it in videos.sampled(photo.image, clip)]  # type: ignore[arg-type]
        return [photo]

    def _batches(self, questions: Sequence[int]) -> Iterator[tuple[_Round, list[tuple[int, Photo]], bool]]:
        """Yields each batch's round, its frames with their files' rows, and whether it is the last of that round."""
        own = _Round()
        waiting: list[tuple[int, Photo]] = []
        count = size = 0
        for at, question in enumerate(questions):
            own.questions.append(self.rows(question))
            for row in own.questions[-1]:
                stopping.check_cancelled()
                path = self.photos.path(row)
                own.stamps[row] = listing.stamp(path) if path else ""  # First, in case it changes while it is read.
                try:
                    frames = self._frames(row)
                except InputError as error:
                    own.errors[row] = error
                    continue
                if self._is_video(row):
                    own.digests[row] = self.digest(row)
                for frame in frames:
                    if len(waiting) >= batches.IMAGES_AT_ONCE or size > _FRAME_BYTES_AT_ONCE:
                        yield own, waiting, False
                        waiting = []
                        size = 0
                    waiting.append((row, frame))
                    size += len(frame.image.read()) if self._is_video(row) else 0  # type: ignore[attr-defined]
                count += len(frames)
            if count >= batches.IMAGES_AT_ONCE or at == len(questions) - 1:
                yield own, waiting, True
                own = _Round()
                waiting = []
                count = size = 0

    def _note(self, own: _Round, row: int, frame: Photo, digest: str, answer: Answer) -> None:
        if self._is_video(row):
            answer = dataclasses.replace(answer, path=self.photos.path(row) or None)
        own.digests.setdefault(row, digest[:_DIGEST_CHARACTERS])
        own.frames.setdefault(row, []).append((frame.path or frame.image.name, answer))

    def _outcome(self, own: _Round, rows: Sequence[int]) -> Outcome:
        frames = {row: own.frames[row] for row in rows if row not in own.errors}
        path = self.photos.path
        return Outcome(
            sources=[Source(path(row), own.stamps[row], own.digests[row] if row in frames else "") for row in rows],
            answers=self.events.answers(frames) if self.events else [it for ((_, it),) in frames.values()],
            damaged=[Damaged(path(row) or None, str(own.errors[row])) for row in rows if row in own.errors],
        )
