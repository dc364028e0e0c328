"""What `model.json` holds: which revision is the model now, which can be gone back or forward to, and every change."""

import dataclasses
import datetime
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

from mucil_jax.model import events, migration
from mucil_jax.model.events import Event

FORMAT_VERSION = 3
UNDO_STEPS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One change: the revision that it made, when, what it did, whether it is undone, and its held-out accuracy."""

    revision: int
    time: str | None = None
    events: tuple[Event, ...] = ()
    undone: bool = False
    accuracy: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """A model's revisions, by number. It is never changed: each step returns a new one.

    Attributes:
        current: The model as it is; None before the first lesson.
        undo: The earlier revisions that are kept. The last is the next to go back to.
        redo: The undone revisions that are kept. The last is the next to go forward to.
        changes: Every change, undone ones too.
        unfinished: The revisions that are saved without the second stage of their lesson.
        next_motif: The first id that no motif has had, even in a revision that was undone.
    """

    current: int | None = None
    undo: tuple[int, ...] = ()
    redo: tuple[int, ...] = ()
    changes: tuple[Entry, ...] = ()
    unfinished: tuple[int, ...] = ()
    next_motif: int = 1

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Reads the contents of `model.json`, in any format, and checks its numbers."""
        saved = migration.history(saved)
        changes = tuple(
            Entry(**it | {"events": tuple(map(events.from_json, it.get("events", ())))}) for it in saved["history"]
        )
        history = cls(current=saved["current"], undo=tuple(saved["undo"]), redo=tuple(saved["redo"]), changes=changes)
        if any(type(number) is not int or number < 0 for number in [*history.kept, *history.made]):
            raise ValueError("a revision is not a number")
        unfinished = tuple(saved.get("unfinished", ()))
        return dataclasses.replace(history, unfinished=unfinished, next_motif=int(saved.get("next_motif", 1)))

    def to_json(self) -> dict[str, Any]:
        """Returns the contents of `model.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "current": self.current,
            "undo": self.undo,
            "redo": self.redo,
            "history": list(map(dataclasses.asdict, self.changes)),
            **({"unfinished": self.unfinished} if self.unfinished else {}),
            **({"next_motif": self.next_motif} if self.next_motif > 1 else {}),
        }

    @property
    def kept(self) -> list[int]:
        """The revisions that are still needed."""
        return [number for number in (self.current, *self.undo, *self.redo) if number is not None]

    @property
    def made(self) -> list[int]:
        """Every revision that a change has made."""
        return [change.revision for change in self.changes]

    @property
    def standing(self) -> list[int]:
        """The revisions whose changes have led to the current one."""
        return [change.revision for change in self.changes if not change.undone]

    @functools.cached_property
    def stamp(self) -> str:
        """A short text that differs after any change, undo or redo, and after a lesson's second stage.

        A revision's number says less: an undo brings it back, and a lesson that is cancelled gives its own up again.
        """
        changes = [(it.revision, it.time, it.undone, it.events) for it in self.changes]
        return hashlib.sha256(ascii((self.kept, self.unfinished, changes)).encode()).hexdigest()[:16]

    def events_of(self, number: int) -> tuple[Event, ...]:
        """Returns what the change that made a revision did."""
        return next((change.events for change in self.changes if change.revision == number), ())

    def after_change(self, number: int, happened: Sequence[Event], is_finished: bool = True) -> Self:
        """Moves on to a new revision. What was undone can then no longer be redone."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        change = Entry(revision=number, time=now, events=tuple(map(events.for_history, happened)))
        undo = () if self.current is None else (*self.undo, self.current)[-UNDO_STEPS:]
        moved = dataclasses.replace(self, current=number, undo=undo, redo=(), changes=(*self.changes, change))
        return moved if is_finished else dataclasses.replace(moved, unfinished=(*self.unfinished, number))

    def scored(self, accuracy: float | None) -> Self:
        """Notes the held-out accuracy of the current revision."""
        changes = (
            dataclasses.replace(it, accuracy=accuracy) if it.revision == self.current else it for it in self.changes
        )
        return dataclasses.replace(self, changes=tuple(changes))

    def after_finishing(self, happened: Sequence[Event]) -> Self:
        """Notes that the current revision is finished, and what else has happened in it."""
        more = tuple(map(events.for_history, happened))
        changes = tuple(
            dataclasses.replace(it, events=it.events + more) if it.revision == self.current else it
            for it in self.changes
        )
        unfinished = tuple(number for number in self.unfinished if number != self.current)
        return dataclasses.replace(self, changes=changes, unfinished=unfinished)

    def after_undo(self) -> Self:
        """Goes back one revision."""
        assert self.current is not None
        marked = self._marking(self.current, is_undone=True)
        return dataclasses.replace(marked, current=self.undo[-1], undo=self.undo[:-1], redo=(*self.redo, self.current))

    def after_redo(self) -> Self:
        """Goes forward one revision."""
        assert self.current is not None
        marked = self._marking(self.redo[-1], is_undone=False)
        return dataclasses.replace(marked, current=self.redo[-1], undo=(*self.undo, self.current), redo=self.redo[:-1])

    def without_paths(self) -> Self:
        """Takes the photos' paths out of the changes that have any."""
        changes = [dataclasses.replace(it, events=tuple(map(migration.without_path, it.events))) for it in self.changes]
        return dataclasses.replace(self, changes=tuple(changes))

    def _marking(self, number: int, is_undone: bool) -> Self:
        changes = [dataclasses.replace(it, undone=is_undone) if it.revision == number else it for it in self.changes]
        return dataclasses.replace(self, changes=tuple(changes))
