"""Finding which of a call's questions an output file has the answers to already, and which of its rows are stale.

A row is replaced only if all its files are answered for again. So an event never loses a frame that has since been
deleted, has become unreadable, or is not given this time.
"""

import collections
import functools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import InputError, listing
from mucil_jax.files.answer_files.table import ANOTHER, Key, Table
from mucil_jax.files.listing import PhotoList, stamp
from mucil_jax.learner.earlier_files import EarlierFiles, State
from mucil_jax.learner.streaming import Questions
from mucil_jax.runtime.progress import in_threads, log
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

    to_do: np.ndarray
    stale: set[Key]
    rows: int
    damaged: int


def compare(questions: Questions, table: Table, shown: str) -> Comparison:
    """Compares the two, and says what has changed. An event that is to be done loses the files whose row stays."""
    earlier = EarlierFiles(questions, table)
    if not len(earlier.entries):
        return Comparison(np.arange(len(questions)), set(), 0, 0)
    states = earlier.states
    changed = np.flatnonzero(states == State.CHANGED)
    _refuse_another_card(questions.photos, earlier, shown)
    can_be_read = in_threads("Checking the changed files", questions.can_be_read, changed.tolist())
    states[changed] = np.where(can_be_read, State.CHANGED, State.UNREADABLE)
    to_do, is_stale, is_outdated = _plan(questions, earlier, table.interrupted)
    outdated = _outdated(earlier, is_outdated, table, shown)

    stale: set[Key] = set()
    redone = []
    rows = damaged = 0
    for at, (key, entry, _) in enumerate(table.entries()):
        if is_stale[at]:
            stale.add(key)
            redone += [entry.sources[0].path] * (at < len(is_stale) - table.interrupted)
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
    if unreadable := list(map(questions.photos.path, np.flatnonzero(states == State.UNREADABLE).tolist())):
        count = counted(len(unreadable), "file")
        log.warning("Keeping the answers for %s that can no longer be read: %s.", count, _named(unreadable))
    if others := len(earlier.entries) - int(np.count_nonzero(states)):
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

    if not (changed := by_folder(np.flatnonzero(earlier.states == State.CHANGED))):
        return
    known = by_folder(np.flatnonzero((earlier.states != State.NEW) & (earlier.states != State.MOVED)))
    is_everywhere = are_others(changed.total(), known.total())
    wholly = {real(it) for it in changed if changed[it] == known[it] < _SEVERAL}
    real_folder = functools.cache(real)
    others = ((real_folder(os.path.dirname(it.path)), it.path) for _, it in earlier.not_given())  # noqa: PTH120
    emptied = {folder for folder, path in others if folder in wholly and not stamp(path)} if wholly else set()
    if folders := [it for it in changed if is_everywhere or are_others(changed[it], known[it]) or real(it) in emptied]:
        raise InputError(
            f"{shown} has answers for other photos at {counted(sum(changed[it] for it in folders), 'path')} in "
            f"{_named([it or '.' for it in folders])}, as it would after a change of memory cards. Going on would "
            "replace those rows.",
            ANOTHER,
        )


def _plan(questions: Questions, earlier: EarlierFiles, interrupted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the questions to do, whether each entry is stale, and whether it would be if all its files were here.

    The last few entries, which were `interrupted`, are done again with the rest of their batch.
    """
    states = earlier.states
    sizes = np.bincount(earlier.entries)
    entries = np.where(earlier.numbers < 0, -1, earlier.entries[earlier.numbers])
    at_hand = entries[(entries >= 0) & (states != State.UNREADABLE)]
    is_partial = np.bincount(at_hand, minlength=len(sizes)) < sizes
    is_kept = (entries >= 0) & is_partial[entries]
    is_current = (states == State.SAME) & (entries < len(sizes) - interrupted)

    is_to_do = np.zeros(len(questions), bool)
    is_stale = np.zeros(len(sizes), bool)
    is_outdated = np.zeros(len(sizes), bool)
    for question in range(len(questions)):
        kept = [row for row in questions.rows(question) if is_kept[row]]
        rest = [row for row in questions.rows(question) if not is_kept[row]]
        own = {entries[row] for row in rest}
        is_one_entry = len(own) == 1 and sizes[entries[rest[0]]] == len(rest)
        if rest and not (is_one_entry and all(is_current[row] for row in rest)):
            is_to_do[question] = True
            is_stale[list(own - {-1})] = True
            if kept:
                questions.narrow(question, rest)
        for row in kept:
            is_outdated[entries[row]] |= is_to_do[question] or states[row] not in (State.SAME, State.UNREADABLE)
    return np.flatnonzero(is_to_do), is_stale, is_outdated


def _outdated(earlier: EarlierFiles, is_outdated: np.ndarray, table: Table, shown: str) -> list[str]:
    """Names the events that have changed and cannot be answered for again. It raises if giving more files would do."""
    if not is_outdated.any():
        return []
    lacking = collections.defaultdict(list)
    for number, source in earlier.not_given():
        if is_outdated[entry := earlier.entries[number]]:
            lacking[entry].append(source.path)
    if wanted := [path for paths in lacking.values() if all(map(stamp, paths)) for path in paths]:
        raise InputError(
            f"An event in {shown} has changed, and its row also rests on {counted(len(wanted), 'file')} that this run "
            f"leaves out: {_named(wanted)}. Give all of its files."
        )
    return [it.entry.sources[0].path for at, it in enumerate(table.entries()) if is_outdated[at]]
