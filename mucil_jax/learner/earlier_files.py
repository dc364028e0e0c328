"""Knowing again the files that an output file has answers for, also if they have been changed or moved."""

import contextlib
import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.files import listing
from mucil_jax.files.answer_files.notes import Source
from mucil_jax.files.answer_files.table import Table
from mucil_jax.learner.streaming import Questions
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.disk_list import DiskList, in_order, zeros
from mucil_jax.runtime.progress import from_threads

_LOOKING = "Looking for moved files"


class State(enum.IntEnum):
    """How a given file stands to the one that was answered for."""

    NEW = 0
    SAME = 1
    CHANGED = 2
    MENDED = 3  # It could not be read then.
    MOVED = 4  # It has the contents of a file that is gone.
    UNREADABLE = 5  # It could be read then.


class NotedFile(NamedTuple):
    """A file that was answered for. Such files are numbered in the order of their rows, as are their entries."""

    number: int
    entry: int
    source: Source


class EarlierFiles:
    """Matches a call's files with the noted ones.

    Attributes:
        sizes: How many files each entry has.
        count: How many they have in all.
        states: The `State` of each given file, by its row.
        entries: Likewise its entry, unless it is new.
    """

    def __init__(self, questions: Questions, table: Table) -> None:
        self._questions = questions
        self._table = table
        self.sizes = DiskList[int]()
        self.count = 0
        identify = listing.identifier()
        with contextlib.closing(Database()) as database:
            noted = database.dict("noted")
            for _, entry, _ in table.entries():
                for source in entry.sources:
                    noted[identify(source.path)] = (self.count, len(self.sizes), source.stamp, source.digest)
                    self.count += 1
                self.sizes.append(len(entry.sources))
            if not self.count:
                return
            self.states = zeros(len(questions.photos), np.uint8)
            self.entries = zeros(len(questions.photos), np.int32)
            self._is_given = zeros(self.count, bool)

            def look_up(row: int) -> None:
                if found := noted.get(identify(questions.photos.path(row))):
                    number, entry, stamp, digest = found
                    self._match(row, number, entry, self._state(row, stamp, digest))

            rows = DiskList(itertools.chain.from_iterable(map(questions.rows, range(len(questions)))))
            looked_up = zip(rows, from_threads("Comparing with the earlier answers", look_up, rows), strict=True)
            new = DiskList(row for row, _ in looked_up if not self.states[row])
        if new and not self._is_given.all():
            self._find_moved(new)

    def _match(self, row: int, number: int, entry: int, state: State) -> None:
        self._is_given[number] = True
        self.entries[row] = entry
        self.states[row] = state

    def _state(self, row: int, stamp: str, digest: str) -> State:
        if not digest:  # A disk may be back, or a decoder installed.
            return State.MENDED if self._questions.can_be_read(row) else State.SAME
        if listing.stamp(self._questions.photos.path(row)) == stamp:
            return State.SAME
        return {digest: State.SAME, "": State.UNREADABLE}.get(self._questions.digest(row), State.CHANGED)

    def rows(self, *states: State) -> Iterator[int]:
        """Yields the rows of the given files that are in one of some states."""
        return (row for row, it in enumerate(self.states.data) if it in states)

    def not_given(self) -> Iterator[NotedFile]:
        """Yields the noted files that none of the given ones is."""
        if not self._is_given.all():
            files = ((at, source) for at, it in enumerate(self._table.entries()) for source in it.entry.sources)
            yield from (NotedFile(number, *it) for number, it in enumerate(files) if not self._is_given[number])

    def _find_moved(self, new: Sequence[int]) -> None:
        """Finds the new files that have the contents of one that is gone. Equal files are paired in their order."""
        gone, rows = self._of_equal_sizes(new)
        digests = from_threads(_LOOKING, self._questions.digest, rows)
        left = in_order((it.source.digest, it.number, it.entry) for it in gone)
        first = next(left, None)
        for digest, _, row in in_order(zip(digests, range(len(rows)), rows, strict=True)):
            while first and first[0] < digest:
                first = next(left, None)
            if first and first[0] == digest:
                self._match(row, *first[1:], State.MOVED)
                first = next(left, None)

    def _of_equal_sizes(self, new: Sequence[int]) -> tuple[Sequence[NotedFile], Sequence[int]]:
        """Returns the noted files that are gone, and the new ones, that have one of the others' size. It reads none."""
        path = self._questions.photos.path
        sizes = DiskList(from_threads(_LOOKING, lambda row: _size(listing.stamp(path(row))), new))
        with contextlib.closing(Database()) as database:
            is_of_gone = database.dict("sizes")
            is_of_gone.update((size, False) for size in sizes)
            alike = DiskList(it for it in self.not_given() if it.source.digest and _size(it.source.stamp) in is_of_gone)
            stamps = from_threads(_LOOKING, lambda it: listing.stamp(it.source.path), alike)
            gone = DiskList(it for it, stamp in zip(alike, stamps, strict=True) if not stamp)
            is_of_gone.update((_size(it.source.stamp), True) for it in gone)
            return gone, DiskList(row for row, size in zip(new, sizes, strict=True) if is_of_gone[size])


def _size(stamp: str) -> str:
    return stamp.partition(" ")[0]
