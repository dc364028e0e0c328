"""What `model.json` holds: which revision is the model now, which can be gone back or forward to, and every change."""

import dataclasses
import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

FORMAT_VERSION = 2  # Version 1 has `previous`, a number or None, in place of `undo` and `redo`.
UNDO_STEPS = 20

# Release 0.1.0 named photos in its history by their paths.
_PATH_IN_LINE = re.compile(
    r"^(Relabelled|Forgot(?: the clicks on)?+) (?!image [0-9a-f]{8}\b).+?((?: from ['\"].+ to ['\"].+)?\.)$", re.DOTALL
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """A model's revisions, by number. It is never changed: each step returns a new one.

    Attributes:
        current: The model as it is; None before the first lesson.
        undo: The earlier revisions that are kept. The last is the next to go back to.
        redo: The undone revisions that are kept. The last is the next to go forward to.
        changes: Each change's `revision`, `time` and `summary`, and whether it was `undone`.
    """

    current: int | None = None
    undo: tuple[int, ...] = ()
    redo: tuple[int, ...] = ()
    changes: tuple[dict[str, Any], ...] = ()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Checks the numbers, and fills in what a change's entry may lack, since that is only for people."""
        if saved["format_version"] == 1:
            saved = {**saved, "undo": [] if saved["previous"] is None else [saved["previous"]], "redo": []}
        changes = tuple(
            {**it, "time": it.get("time"), "summary": list(it.get("summary") or []), "undone": bool(it.get("undone"))}
            for it in saved["history"]
        )
        history = cls(current=saved["current"], undo=tuple(saved["undo"]), redo=tuple(saved["redo"]), changes=changes)
        if any(type(number) is not int or number < 0 for number in [*history.kept, *history.made]):
            raise ValueError("a revision is not a number")
        return history

    def to_json(self) -> dict[str, Any]:
        """Returns the contents of `model.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "current": self.current,
            "undo": self.undo,
            "redo": self.redo,
            "history": self.changes,
        }

    @property
    def kept(self) -> list[int]:
        """The revisions that are still needed."""
        return [number for number in (self.current, *self.undo, *self.redo) if number is not None]

    @property
    def made(self) -> list[int]:
        """Every revision that a change has made."""
        return [change["revision"] for change in self.changes]

    def summary(self, number: int) -> list[str]:
        """Returns the sentences about the change that made a revision."""
        return next((change["summary"] for change in self.changes if change["revision"] == number), [])

    def after_change(self, number: int, summary: Sequence[str]) -> Self:
        """Moves on to a new revision. What was undone can then no longer be redone."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        change = {"revision": number, "time": now, "summary": list(summary), "undone": False}
        undo = () if self.current is None else (*self.undo, self.current)[-UNDO_STEPS:]
        return dataclasses.replace(self, current=number, undo=undo, redo=(), changes=(*self.changes, change))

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
        changes = tuple(
            change | {"summary": [_PATH_IN_LINE.sub(r"\1 an image\2", str(line)) for line in change["summary"]]}
            for change in self.changes
        )
        return dataclasses.replace(self, changes=changes)

    def _marking(self, number: int, is_undone: bool) -> Self:
        changes = tuple(it | {"undone": is_undone} if it["revision"] == number else it for it in self.changes)
        return dataclasses.replace(self, changes=changes)
