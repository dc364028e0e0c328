"""Finding which of a call's questions an output file has the answers to already, and which of its rows are stale.

A row is replaced only if all its files are answered for again. So an event never loses a frame that has since been
deleted, has become unreadable, or is not given this time.
"""

import collections
import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import InputError, listing
from mucil_jax.files.answer_files.notes import Keys
from mucil_jax.files.answer_files.table import ANOTHER, Table
from mucil_jax.files.listing import PhotoList, stamp
from mucil_jax.learner.earlier_files import EarlierFiles, State
from mucil_jax.learner.streaming import Questions
from mucil_jax.runtime.disk_list import DiskList, zeros
from mucil_jax.runtime.progress import from_threads, log
from mucil_jax.runtime.storage import real
from mucil_jax.runtime.wording import counted

_NAMED = 3
# Changed files are taken for other photos at the same paths if they are many and most, or several and all;
# or if they are all that is left of their folder's.
_MANY = 11
_SEVERAL = 3


class Comparison(NamedTuple):
    """How an output file stands to a call's questions.

    Attributes:
        to_do: The questions that it lacks an answer to, or has a stale one.
        stale: The entries of files that have changed, moved or can now be read, and of events that have other files.
        rows: How many rows it has, apart from those.
        damaged: How many of these are of files that could not be read.
    """

    to_do: Sequence[int]
    stale: Keys
    rows: int
    damaged: int


def compare(questions: Questions, table: Table, shown: str) -> Comparison:
    """Compares the two, and says what has changed. An event that is to be done loses the files whose row stays."""
    earlier = EarlierFiles(questions, table)
    if not earlier.count:
        return Comparison(range(len(questions)), Keys(), 0, 0)
    _refuse_another_card(questions.photos, earlier, shown)
    changed = DiskList(earlier.rows(State.CHANGED))
    checked = from_threads("Checking the changed files", questions.can_be_read, changed)
    for row, can_be_read in zip(changed, checked, strict=True):
        earlier.states[row] = State.CHANGED if can_be_read else State.UNREADABLE
    to_do, is_stale, is_outdated = _plan(questions, earlier, table.interrupted)
    outdated = _outdated(earlier, is_outdated, table, shown)

    stale = Keys()
    redone = DiskList[str]()
    rows = damaged = 0
    for at, (key, entry, _) in enumerate(table.entries()):
        if is_stale[at]:
            stale.add(key)
            if at < len(is_stale) - table.interrupted:
                redone.append(entry.sources[0].path)
        else:
            rows += len(entry.rows)
            damaged += sum(not it.digest for it in entry.sources)
    noun = "event" if questions.events else "photo"
    if len(to_do):
        log.info("Going on with %s, which has %s: %s to go.", shown, counted(rows, "row"), counted(len(to_do), noun))
    if redone:
        log.info("Answering again for %s that changed or moved: %s.", counted(len(redone), noun), _named(redone))
    if outdated:
        log.warning(
            "Leaving the row of %s as it is, since some frames are gone: %s. Any new frames get a row of their own.",
            counted(len(outdated), "changed event"),
            _named(outdated),
        )
    if unreadable := DiskList(map(questions.photos.path, earlier.rows(State.UNREADABLE))):
        count = counted(len(unreadable), "file")
        log.warning("Keeping the answers for %s that can no longer be read: %s.", count, _named(unreadable))
    if others := earlier.count - int(np.count_nonzero(earlier.states)):
        log.warning("%s has answers for %s that are not among these. They stay.", shown, counted(others, "file"))
    return Comparison(to_do, stale, rows, damaged)


def _named(paths: Sequence[str]) -> str:
    return listing(paths, _NAMED)


def _refuse_another_card(photos: PhotoList, earlier: EarlierFiles, shown: str) -> None:
    """Raises if the known paths, or those in one folder, lead to other contents.

    A camera's next card has the paths of its last one, whose rows would be lost.
    """

    def by_folder(rows: Iterable[int]) -> collections.Counter[str]:
        return collections.Counter(os.path.dirname(photos.path(row)) for row in rows)  # noqa: PTH120

    def are_others(changed: int, known: int) -> bool:
        return (changed >= _MANY and 2 * changed > known) or _SEVERAL <= changed == known

    if not (changed := by_folder(earlier.rows(State.CHANGED))):
        return
    known = by_folder(earlier.rows(State.SAME, State.CHANGED, State.MENDED, State.UNREADABLE))
    is_everywhere = are_others(changed.total(), known.total())
    wholly = {real(it) for it in changed if changed[it] == known[it] < _SEVERAL}
    real_folder = functools.cache(real)
    others = ((real_folder(os.path.dirname(it.path)), it.path) for *_, it in earlier.not_given())  # noqa: PTH120
    emptied = {folder for folder, path in others if folder in wholly and not stamp(path)} if wholly else set()
    if folders := [it for it in changed if is_everywhere or are_others(changed[it], known[it]) or real(it) in emptied]:
        raise InputError(
            f"{shown} has answers for other photos at {counted(sum(changed[it] for it in folders), 'path')} in "
            f"{_named([it or '.' for it in folders])}, as it would after a change of memory cards. Going on would "
            "replace those rows.",
            ANOTHER,
        )


def _plan(
    questions: Questions, earlier: EarlierFiles, interrupted: int
) -> tuple[Sequence[int], np.ndarray, np.ndarray]:
    """Returns the questions to do, whether each entry is stale, and whether it would be if all its files were here.

    The last few entries, which were `interrupted`, are done again with the rest of their batch.
    """
    states = earlier.states.data
    entries = earlier.entries.data
    sizes = earlier.sizes
    is_partial = zeros(len(sizes), bool)
    for file in earlier.not_given():
        is_partial[file.entry] = True
    for row in earlier.rows(State.UNREADABLE):
        is_partial[entries[row]] = True

    def is_kept(row: int) -> bool:
        return states[row] != State.NEW and is_partial[entries[row]]

    def is_current(row: int) -> bool:
        return states[row] == State.SAME and entries[row] < len(sizes) - interrupted

    to_do = DiskList[int]()
    is_stale = zeros(len(sizes), bool)
    is_outdated = zeros(len(sizes), bool)
    for question in range(len(questions)):
        kept: list[int] = []
        rest: list[int] = []
        for row in questions.rows(question):
            (kept if is_kept(row) else rest).append(row)
        own = {entries[row] for row in rest if states[row] != State.NEW}
        is_answered = all(map(is_current, rest)) and [sizes[it] for it in own] == [len(rest)]
        if is_to_do := bool(rest) and not is_answered:
            to_do.append(question)
            is_stale[list(own)] = True
            questions.leave_out(kept)
        for row in kept:
            is_outdated[entries[row]] |= is_to_do or states[row] not in (State.SAME, State.UNREADABLE)
    return to_do, is_stale, is_outdated


def _outdated(earlier: EarlierFiles, is_outdated: np.ndarray, table: Table, shown: str) -> Sequence[str]:
    """Names the events that have changed and cannot be answered for again. It raises if giving more files would do."""
    if not is_outdated.any():
        return []
    by_entry = itertools.groupby(earlier.not_given(), lambda it: it.entry)
    lacking = ([it.source.path for it in own] for entry, own in by_entry if is_outdated[entry])
    if wanted := DiskList(path for paths in lacking if all(map(stamp, paths)) for path in paths):
        raise InputError(
            f"An event in {shown} has changed, and its row also rests on {counted(len(wanted), 'file')} that this run "
            f"leaves out: {_named(wanted)}. Give all of its files."
        )
    return DiskList(it.entry.sources[0].path for at, it in enumerate(table.entries()) if is_outdated[at])
