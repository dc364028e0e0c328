"""Finding which of a call's questions an output file has the answers to already, and which of its rows are stale."""

from typing import NamedTuple

import numpy as np

from mucil_jax.errors import InputError, listing
from mucil_jax.files.answer_files.table import ANOTHER, Key, Table
from mucil_jax.files.listing import place, stamp
from mucil_jax.learner.streaming import Questions
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import counted

_NAMED = 3
_FEW = 10  # Changed files. More, if they are also most of the known ones, are taken for other photos at the same paths.


class Comparison(NamedTuple):
    """How an output file stands to a call's questions.

    Attributes:
        to_do: The questions that it lacks an answer to, or has a stale one.
        stale: The entries of files that have changed or can now be read, and of events that have other files now.
        rows: How many rows it has, apart from those.
        damaged: How many of these are of files that could not be read.
    """

    to_do: np.ndarray
    stale: set[Key]
    rows: int
    damaged: int


class _Earlier(NamedTuple):
    """What is noted of one file: its entry, how many files that has, and the file's stamp and digest."""

    note: int
    position: int
    files: int
    stamp: str
    digest: str


def compare(questions: Questions, table: Table, shown: str) -> Comparison:
    """Compares the two, and says what has changed. The rows of files that are not given any more are never stale.

    It raises if most of the known paths lead to other contents. A camera's next card has the paths of its last one,
    whose rows would be lost.
    """
    database = Database()
    earlier = database.dict("earlier")
    files = 0
    for key, entry, _ in table.entries():
        files += len(entry.sources)
        for source in entry.sources:
            earlier[place(source.path)] = _Earlier(*key, len(entry.sources), source.stamp, source.digest)
    if not files:
        return Comparison(np.arange(len(questions)), set(), 0, 0)

    is_replaced = np.zeros(len(questions.photos), bool)

    def is_as_it_was(row: int, old: _Earlier) -> bool:
        if not old.digest:  # A disk may be back, or a decoder installed.
            return not questions.can_be_read(row)
        is_same = stamp(questions.photos.path(row)) == old.stamp or questions.digest(row) in (old.digest, "")
        is_replaced[row] = not is_same
        return is_same

    stale: set[Key] = set()
    is_done = np.zeros(len(questions), bool)

    def look_up(question: int) -> int:
        """Notes whether a question is done, and returns how many of its files are known."""
        rows = questions.rows(question)
        found = {row: _Earlier(*it) for row in rows if (it := earlier.get(place(questions.photos.path(row))))}
        keys = {(it.note, it.position) for it in found.values()}
        is_whole = len(keys) == 1 and len(found) == len(rows) == found[rows[0]].files
        are_unchanged = [is_as_it_was(*it) for it in found.items()]
        is_done[question] = is_whole and all(are_unchanged)
        if not is_done[question]:
            stale.update(keys)
        return len(found)

    known = sum(in_threads("Comparing with the earlier answers", look_up, range(len(questions))))
    database.close()
    if (replaced := int(is_replaced.sum())) > max(_FEW, known / 2):
        raise InputError(
            f"{shown} has answers for other photos at {counted(replaced, 'path')} of these, as it would after a change "
            "of memory cards. Going on would replace those rows.",
            ANOTHER,
        )

    rows = damaged = 0
    changed = []
    for key, entry, _ in table.entries():
        if key in stale:
            changed.append(entry.sources[0].path)
        else:
            rows += len(entry.rows)
            damaged += sum(not it.digest for it in entry.sources)
    to_do = np.flatnonzero(~is_done)
    noun = "event" if questions.events else "photo"
    if len(to_do):
        log.info("Going on with %s, which has %s: %s to go.", shown, counted(rows, "row"), counted(len(to_do), noun))
    if changed:
        log.info("Answering again for %s that changed: %s.", counted(len(changed), noun), listing(changed, _NAMED))
    if files > known:
        log.warning("%s has answers for %s that are not among these. They stay.", shown, counted(files - known, "file"))
    return Comparison(to_do, stale, rows, damaged)
