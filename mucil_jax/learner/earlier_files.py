"""Knowing again the files that an output file has answers for, also if they have been changed or moved."""

import array
import collections
import contextlib
import enum
import itertools
from collections.abc import Iterator

import numpy as np

from mucil_jax.files import listing
from mucil_jax.files.answer_files.notes import Source
from mucil_jax.files.answer_files.table import Table
from mucil_jax.learner.streaming import Questions
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.progress import in_threads


class State(enum.IntEnum):
    """How a given file stands to the one that was answered for."""

    NEW = 0
    SAME = 1
    CHANGED = 2
    MENDED = 3  # It could not be read then.
    MOVED = 4  # It has the contents of a file that is gone.
    UNREADABLE = 5  # It could be read then.


class EarlierFiles:
    """Matches a call's files with the noted ones. Those are numbered in the order of their rows, as are the entries.

    Attributes:
        entries: The entry of each noted file.
        numbers: For each given file, by its row, the noted file that it is; or -1.
        states: Likewise, its `State`.
    """

    def __init__(self, questions: Questions, table: Table) -> None:
        self._questions = questions
        self._table = table
        self.numbers = np.full(len(questions.photos), -1)
        self.states = np.zeros(len(questions.photos), np.uint8)
        identify = listing.identifier()
        entries = array.array("q")
        with contextlib.closing(Database()) as database:
            noted = database.dict("noted")
            for at, (_, entry, _) in enumerate(table.entries()):
                for source in entry.sources:
                    noted[identify(source.path)] = (len(entries), source.stamp, source.digest)
                    entries.append(at)
            self.entries = np.asarray(entries)
            if not entries:
                return

            def look_up(row: int) -> None:
                if found := noted.get(identify(questions.photos.path(row))):
                    self.numbers[row], stamp, digest = found
                    self.states[row] = self._state(row, stamp, digest)

            rows = array.array("q", itertools.chain.from_iterable(map(questions.rows, range(len(questions)))))
            in_threads("Comparing with the earlier answers", look_up, rows)
        self._find_moved(array.array("q", (row for row in rows if self.numbers[row] < 0)))

    def _state(self, row: int, stamp: str, digest: str) -> State:
        if not digest:  # A disk may be back, or a decoder installed.
            return State.MENDED if self._questions.can_be_read(row) else State.SAME
        if listing.stamp(self._questions.photos.path(row)) == stamp:
            return State.SAME
        return {digest: State.SAME, "": State.UNREADABLE}.get(self._questions.digest(row), State.CHANGED)

    def not_given(self) -> Iterator[tuple[int, Source]]:
        """Yields the noted files that none of the given ones is, with their numbers."""
        is_missing = np.ones(len(self.entries), bool)
        is_missing[self.numbers[self.numbers >= 0]] = False
        if is_missing.any():
            sources = (source for it in self._table.entries() for source in it.entry.sources)
            yield from itertools.compress(enumerate(sources), is_missing)

    def _find_moved(self, new: "array.array[int]") -> None:
        """Finds the new files that have the contents of one that is gone. Only those of such a one's size are read."""
        questions = self._questions
        if not new or np.count_nonzero(self.states) == len(self.entries):
            return
        task = "Looking for moved files"
        sizes = in_threads(task, lambda row: _size(listing.stamp(questions.photos.path(row))), new)
        new_sizes = set(sizes)
        alike = [(number, it) for number, it in self.not_given() if it.digest and _size(it.stamp) in new_sizes]
        gone = list(itertools.compress(alike, in_threads(task, lambda it: not listing.stamp(it[1].path), alike)))
        by_digest = collections.defaultdict(list)
        for number, source in reversed(gone):
            by_digest[source.digest].append(number)
        gone_sizes = {_size(it.stamp) for _, it in gone}
        rows = [row for row, size in zip(new, sizes, strict=True) if size in gone_sizes]
        for row, digest in zip(rows, in_threads(task, questions.digest, rows), strict=True):
            if numbers := by_digest.get(digest):
                self.numbers[row] = numbers.pop()
                self.states[row] = State.MOVED


def _size(stamp: str) -> int:
    return int(stamp.partition(" ")[0] or -1)
