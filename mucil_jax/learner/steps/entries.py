"""Going through a lesson's photos with their records, a part at a time, since a million would fill the memory."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.files.photos import Photo
from mucil_jax.learner.corrections import Judge
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.encode import Identified
from mucil_jax.model import events, shards
from mucil_jax.model.records import Record, RecordIndex
from mucil_jax.model.shards import Records
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


class Entry(NamedTuple):
    """One encoded photo of the lesson, with its row among the lesson's records."""

    row: int
    photo: Photo
    record: Record


class Known(NamedTuple):
    """A record that the draft has already."""

    position: int
    record: Record


@dataclasses.dataclass(frozen=True)
class Entries:
    """A lesson's photos, with what `encode` made of them.

    Attributes:
        instead: By row, another photo to take; or None to leave that row out.
    """

    photos: Sequence[Identified]
    records: Records
    instead: Mapping[int, Photo | None] = dataclasses.field(default_factory=dict)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for rows in self._parts() for entry in self._at(rows))

    def _parts(self) -> Iterator[range]:
        for start in range(0, len(self.records), shards.MOST_PARSED):
            stopping.check_cancelled()
            yield range(start, min(start + shards.MOST_PARSED, len(self.records)))

    def _at(self, rows: Sequence[int]) -> list[Entry]:
        each = zip(rows, self.records.take(rows), strict=True)
        return [Entry(row, it, record) for row, record in each if (it := self.instead.get(row, self.photos[row].photo))]

    def copies(self) -> list[list[Entry]]:
        """Returns the entries of each photo that comes more than once."""
        index = RecordIndex()
        copies = collections.defaultdict(list)
        for entry in self._at(np.flatnonzero(self.records.index.have_twins()).tolist()):
            found = index.find(entry.record)
            first = entry.row if found is None else found
            index.add(entry.record, first)
            copies[first].append(entry)
        return [own for own in copies.values() if len(own) > 1]

    def changed(self, instead: Mapping[int, Photo | None]) -> "Entries":
        return dataclasses.replace(self, instead={**self.instead, **instead})

    def admitted(self, draft: Draft, judge: Judge) -> "Entries":
        """Leaves out the photos that were forgotten or removed, and have to stay out."""
        refused = (it.row for it in self if not judge.admits(it.photo, it.record.identities()))
        return self.changed(dict.fromkeys(refused)) if draft.dropped else self

    def to_learn(self, draft: Draft, decide: Callable[[Entry, Known | None], Record | None]) -> Records:
        """Returns the records that `decide` makes of the entries. It hears which of the draft's each is, if any."""

        def decided(rows: range) -> Records:
            entries = self._at(rows)
            old = draft.with_identities(key for it in entries for key in it.record.identities())
            index = RecordIndex(old.items())
            changes: dict[int, Record | None] = dict.fromkeys(range(len(rows)))
            for entry in entries:
                position = index.find(entry.record)
                known = None if position is None else Known(position, old[position])
                changes[entry.row - rows.start] = decide(entry, known)
            return self.records.select(rows).amended(changes)

        return Records.joined(map(decided, self._parts()))


class PassedOver:
    """Counts the known photos that keep their classes, and what is new about them."""

    def __init__(self) -> None:
        self._count = self._moved = self._agreed = self._boxed = 0

    def note(self, old: Record, now: Record) -> None:
        self._count += 1
        self._moved += (now.path, now.group) != (old.path, old.group)
        self._agreed += now.path == old.path and not set(old.claims) <= set(now.claims)
        self._boxed += now.boxes != old.boxes

    def report(self) -> list[events.Event]:
        """Says how many there are, and returns what has changed."""
        if self._count:
            log.info("Passing over %s that the model has learned already.", counted(self._count, "image"))
        found = (
            events.ImagesMoved(images=self._moved),
            events.CorrectionsConfirmed(images=self._agreed),
            events.BoxesNoted(images=self._boxed),
        )
        return [event for event in found if event.images]
