"""Refusing a request that was made from an old view of the model, and saying what has happened since."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated

from fastapi import Header

from mucil_jax.errors import InputError, MucilError
from mucil_jax.model import events, sentences
from mucil_jax.model.history import History
from mucil_jax.server.library import Library
from mucil_jax.server.page_words import PAGE

_TAG = r'(W/)?"([^"]*)"'
_MOST_SENTENCES = 4


class StaleError(MucilError):
    """The model is no longer as the client last saw it.

    Attributes:
        revision: The model's present one; 0 if there is no model.
        since: What has happened meanwhile, in sentences.
    """

    def __init__(self, revision: int, since: Sequence[str]) -> None:
        super().__init__(f"The model has changed since you last saw it, so nothing was done. {' '.join(since)}".strip())
        self.revision = revision
        self.since = since


@dataclasses.dataclass(frozen=True)
class Seen:
    """What a request's headers say of the model that its sender saw. Without them, any model will do."""

    if_match: Annotated[list[str] | None, Header(description='The revision that was seen, such as "7".')] = None
    mucil_stamp: Annotated[str | None, Header(description="The `stamp` that came with it.")] = None

    def require_current(self, library: Library) -> None:
        """Raises `StaleError` unless that is the model now. As HTTP has it, a weak tag never matches."""
        if self.if_match is None and self.mucil_stamp is None:
            return
        timeline = library.learner.timeline
        current = timeline.current or 0
        text = ",".join(self.if_match or ()).strip()
        if self.if_match and text != "*" and not re.fullmatch(rf"[\s,]*({_TAG}\s*(,[\s,]*|$))+", text):
            raise InputError('If-Match takes a revision in quotes, such as "7"; or several, with commas; or *.')
        tags = re.findall(_TAG, text)
        matches = not text or ("", str(current)) in tags or (text == "*" and timeline.current is not None)
        if not matches or self.mucil_stamp not in (None, timeline.stamp):
            seen = max((int(tag) for _, tag in tags if re.fullmatch("[0-9]{1,12}", tag)), default=current)
            raise StaleError(current, _since(library, timeline, seen))


def _since(library: Library, timeline: History, seen: int) -> list[str]:
    """Says what was undone of the model that was seen, and what was done after it."""
    undone = [it for it in timeline.changes if it.undone and (it.revision == seen or it.revision in timeline.redo)]
    happened: list[events.Event] = [
        events.Undone(revision=it.revision, events=it.events) for it in reversed(undone) if it.revision <= seen
    ]
    happened += [event for it in timeline.changes if it.revision > seen and not it.undone for event in it.events]
    return summary(library, happened)


def summary(library: Library, happened: Sequence[events.Event]) -> list[str]:
    """Words the first few events of the history, which has no paths, with the names of the photos that are here."""
    shown = happened[:_MOST_SENTENCES]
    if any(isinstance(it, events.ImageEvent) for it in shown):
        names = {own[: events.SHORT_DIGEST]: entry.name for own, entry in library.entries().items()}
        shown = [
            dataclasses.replace(it, path=it.path or names.get(it.digest)) if isinstance(it, events.ImageEvent) else it
            for it in shown
        ]
    more = len(happened) - len(shown)
    return [sentences.of_event(it, PAGE) for it in shown] + [f"And {more:,} more."] * bool(more)
