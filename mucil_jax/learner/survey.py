"""The model's verdicts on very many photos, with their features, in files that are mapped into memory.

`sort` and `next` need many photos at once, but no concepts and no boxes. Each verdict is noted under its file's
path, size and times, so that a repeated or resumed call only reads the notes.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mucil_jax.encoders.kinds import POOLED
from mucil_jax.errors import InputError
from mucil_jax.files import label_lists, listing
from mucil_jax.files.listing import PhotoList
from mucil_jax.learner import batches
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.batches import Batch, Encoded, Glance
from mucil_jax.learner.given_boxes import Edges
from mucil_jax.learner.memo import Notes
from mucil_jax.learner.outputs import Answer, Presence
from mucil_jax.learner.reading import NONE_READABLE
from mucil_jax.model import identity, status
from mucil_jax.model.folder import Revision
from mucil_jax.model.rows import Rows
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted

_DIGEST = ("digests", np.uint8, (32,))


@dataclasses.dataclass(frozen=True)
class Survey:
    """A row for each photo that could be read. The arrays are read-only, and are read from disk as they are used.

    Attributes:
        rows: Each one's position among the given photos.
        photos: The photos.
        digests: The bytes of each one's digest.
        pooled: Their pooled features.
        probabilities: Every class's, in single precision.
        labels: The position of the likeliest class.
        status: A position in `status.STATUSES`.
        is_sure: Whether the probabilities alone would make the answer `ok`.
        set_aside: As in `Answer`.
        revision: The model that has judged them.
    """

    rows: np.ndarray
    photos: PhotoList
    digests: np.ndarray
    pooled: Rows
    probabilities: np.ndarray
    labels: np.ndarray
    status: np.ndarray
    is_sure: np.ndarray
    set_aside: np.ndarray
    revision: Revision

    def digest(self, row: int) -> str:
        """Returns a photo's digest."""
        return self.digests[row].tobytes().hex()

    def present(self, row: int) -> list[int]:
        """Returns the positions of a photo's classes, the likeliest first. A single-label model gives one."""
        if not self.revision.saved.model.catalog.is_multi_label:
            return [int(self.labels[row])]
        own = self.probabilities[row]
        return np.argsort(-own, kind="stable")[: np.count_nonzero(own >= status.PRESENT)].tolist()

    def answer(self, row: int) -> Answer:
        """Returns a photo's answer, without concepts and boxes, and without a single-label model's second class."""
        model = self.revision.saved.model
        classes = model.known.classes
        own = self.probabilities[row].tolist()
        best = int(self.labels[row])
        rival = max((it for it in range(len(own)) if it != best), key=own.__getitem__, default=None)
        present = [Presence(label=classes[it], probability=own[it]) for it in self.present(row)]
        return Answer(
            path=self.photos.path(row),
            label=classes[best],
            probability=own[best],
            status=status.STATUSES[self.status[row]],
            concepts={},
            runner_up=None if rival is None else classes[rival],
            runner_up_probability=None if rival is None else own[rival],
            class_id=list(model.catalog.classes)[best],
            revision=self.revision.number,
            labels=present,
            set_aside=bool(self.set_aside[row]),
            predicted=label_lists.joined(it.label for it in present),
            probabilities=dict(zip(classes, own, strict=True)),
        )


def fingerprint(answerer: Answerer) -> str:
    """Identifies the model and the arguments that an answerer's verdicts rest on."""
    return hashlib.sha256(json.dumps(answerer.fingerprints()).encode()).hexdigest()


def in_rounds(
    answerer: Answerer,
    photos: PhotoList,
    skip_damaged: bool,
    most: int,
    notes: Notes | None = None,
    folder: Path | None = None,
) -> Iterator[Survey]:
    """Judges some image files in rounds of about one size, and yields each round's survey before it starts the next.

    Args:
        answerer: Gives the verdicts. Its memo keeps them, and also the features, which outlast a lesson.
        photos: The files.
        skip_damaged: Whether to leave out those that cannot be read.
        most: The most files in a round.
        notes: Where to keep the verdicts in place of the memo.
        folder: On whose disk the arrays lie, in files with no name. By default, the cache's.
    """
    surveyor = _Surveyor(answerer, photos, skip_damaged, notes, folder)
    rounds = math.ceil(len(photos) / most)
    is_any_sound = False
    for start, stop in itertools.pairwise(len(photos) * it // rounds for it in range(rounds + 1)):
        if found := surveyor.survey(range(start, stop)):
            is_any_sound = True
            yield found
    if not is_any_sound:
        raise InputError(NONE_READABLE)


class _Surveyor:
    """Does the work of `in_rounds`."""

    def __init__(
        self, answerer: Answerer, photos: PhotoList, skip_damaged: bool, notes: Notes | None, folder: Path | None
    ) -> None:
        self._answerer = answerer
        self._photos = photos
        self._skip_damaged = skip_damaged
        self._folder = folder
        self._notes = notes
        self._features = None
        if notes is None and answerer.memo:
            self._notes = answerer.memo.notes("verdicts", fingerprint(answerer))
            self._features = answerer.memo.notes("features", identity.of_features(answerer.model))
        self._has_earlier_notes = bool(self._notes)

    @functools.cached_property
    def _boxes(self) -> Sequence[Sequence[Edges] | None]:
        return self._answerer.start(self._photos)

    def survey(self, rows: range) -> Survey | None:
        """Judges some of the photos. Returns None if none of them can be read."""
        layout = _layout(self._answerer)
        with contextlib.ExitStack() as stack:
            if self._folder is None:
                stack.enter_context(storage.cache_errors())
            files = {
                name: stack.enter_context(tempfile.TemporaryFile(dir=self._folder or storage.cache_dir()))
                for name in layout.names or ()
            }
            is_sound = np.zeros(len(rows), bool)
            for row, verdict in self._all_verdicts(rows):
                is_sound[at := row - rows.start] = True
                for name, file in files.items():
                    kind, start = layout.fields[name][:2]  # type: ignore[index]
                    _write_at(file, at * kind.itemsize, verdict[start : start + kind.itemsize])
            if not len(sound := np.flatnonzero(is_sound)):
                return None
            arrays = {name: _mapped(file, layout[name], sound) for name, file in files.items()}
            pooled = _mapped_for_each_read(files["pooled"], arrays.pop("pooled"))
        sound += rows.start
        return Survey(sound, self._photos.at(sound), **arrays, pooled=pooled, revision=self._answerer.revision)

    def _all_verdicts(self, rows: range) -> Iterator[tuple[int, bytes]]:
        """Yields the row and the verdict of each photo that can be read: first the noted ones, and then the rest."""
        notes = self._notes
        is_noted = np.zeros(len(rows), bool)
        if notes is not None and self._has_earlier_notes:
            with progress("Looking up earlier answers", len(rows)) as advance:
                for part in _parts(rows):
                    for row in part:
                        if verdict := notes.get(_key(self._photos.path(row))):
                            is_noted[row - rows.start] = True
                            yield row, verdict
                    advance(len(part))
        if self._folder and is_noted.any():
            log.info("An earlier sort has left the answers for %s.", counted(is_noted.sum(), "photo"))
        to_do = rows.start + np.flatnonzero(~is_noted)
        for judged in self._judged(to_do, done=rows.stop - len(to_do)) if len(to_do) else ():
            for row, key, verdict in judged:
                yield row, verdict
                if notes is not None:
                    notes.add(key, verdict)
            if notes is not None:
                notes.save()

    def _judged(self, to_do: np.ndarray, done: int) -> Iterator[list[tuple[int, str, bytes]]]:
        """Yields the row, the key and the verdict of each photo among `to_do` that can be read, a batch at a time."""
        answerer = self._answerer
        photos = self._photos
        features = self._features
        boxes = self._boxes
        pooled_shape, features_shape = map(answerer.store.shape, (POOLED, answerer.encoders.kind))
        layout = np.dtype([_DIGEST, ("pooled", "<f2", pooled_shape), ("features", "<f2", features_shape)])
        started: collections.deque[tuple[list[int], list[str], list[Encoded | None]]] = collections.deque()

        def remembered(key: str) -> Encoded | None:
            if not (features and (found := features.get(key))):
                return None
            (own,) = np.frombuffer(found, layout)
            return Encoded(own["digests"].tobytes().hex(), own["pooled"], own["features"])

        def batch_of(rows: list[int]) -> Batch:
            keys = [_key(photos.path(row)) for row in rows]  # Before the files are read, in case they change meanwhile.
            known = list(map(remembered, keys))
            started.append((rows, keys, known))
            return Batch(list(photos.at(rows)), [boxes[row] for row in rows], "verdict", known=known)

        with progress("Predicting", len(photos), done) as advance:
            for worked in answerer.worked(map(batch_of, _parts(to_do))):
                rows, keys, known = started.popleft()
                worked.report(self._skip_damaged)
                if glance := worked.glance:
                    for at, own in zip(worked.rows, glance.encoded, strict=True):
                        if features is not None and not known[at]:
                            features.add(
                                keys[at], bytes.fromhex(own.digest) + own.pooled.tobytes() + own.features.tobytes()
                            )
                    verdicts = zip(worked.rows, _verdicts(answerer, glance), strict=True)
                    yield [(rows[at], keys[at], verdict.tobytes()) for at, verdict in verdicts]
                advance(len(rows))


def _parts(rows: Sequence[int] | np.ndarray) -> Iterator[list[int]]:
    size = batches.IMAGES_AT_ONCE
    return (list(map(int, rows[start : start + size])) for start in range(0, len(rows), size))


def _key(path: str) -> str:
    return f"{listing.place(path)} {listing.stamp(path)}"  # Not a hash: keys that come in order are written sooner.


def _layout(answerer: Answerer) -> np.dtype:
    """Describes the bytes of one verdict. The fields are those of `Survey`."""
    pooled = ("pooled", "<f2", answerer.store.shape(POOLED))
    probabilities = ("probabilities", "<f4", (len(answerer.model.known.classes),))
    return np.dtype(
        [_DIGEST, pooled, probabilities, ("labels", "<i4"), ("status", "u1"), ("is_sure", "?"), ("set_aside", "?")]
    )


def _verdicts(answerer: Answerer, glance: Glance) -> np.ndarray:
    verdict = glance.verdict
    found = np.zeros(len(glance.encoded), _layout(answerer))
    found["digests"] = [np.frombuffer(bytes.fromhex(it.digest), np.uint8) for it in glance.encoded]
    found["pooled"] = [it.pooled for it in glance.encoded]
    found["probabilities"] = verdict.probabilities
    found["labels"] = verdict.label
    found["status"] = verdict.status
    found["is_sure"] = status.are_sure(answerer.model.calibration, verdict.probabilities)
    found["set_aside"] = False if verdict.set_aside is None else verdict.set_aside
    return found


def _write_at(file: IO[bytes], offset: int, data: bytes) -> None:
    if file.tell() != offset:  # Seeking empties the buffer.
        file.seek(offset)
    file.write(data)


def _mapped(file: IO[bytes], kind: np.dtype, rows: np.ndarray) -> np.ndarray:
    """Closes the gaps between some rows of a file, and maps those."""
    for new in np.flatnonzero(rows != np.arange(len(rows))).tolist():
        file.seek(int(rows[new]) * kind.itemsize)
        data = file.read(kind.itemsize)
        _write_at(file, new * kind.itemsize, data)
    file.flush()
    return np.asarray(np.memmap(file, kind.base, "r", shape=(len(rows), *kind.shape)))  # Quicker to index.


def _mapped_for_each_read(file: IO[bytes], mapped: np.ndarray) -> Rows:
    """Stands for a mapped file. The pages of a lasting map would all come to count as the process's memory."""
    kept = os.fdopen(os.dup(file.fileno()), "rb")
    kind = mapped.dtype
    shape = mapped.shape
    found = Rows(len(mapped), lambda rows: np.asarray(np.memmap(kept, kind, "r", shape=shape)[rows]))
    weakref.finalize(found, kept.close)
    return found
