"""What the models were told to forget and is not among their `dropped` photos, as far as their histories tell.

A history has the start of the digest of each photo whose clicks or boxes were forgotten. Release 0.1.0 wrote a path
instead, also for a learned photo. A later `forget` or purge takes those paths out, and nothing is known of them then.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import InputError
from mucil_jax.files.images import file_image
from mucil_jax.learner import corrections, purging
from mucil_jax.learner.combining.sources import Source
from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes import remaking
from mucil_jax.model import events, migration
from mucil_jax.model.model import Archive
from mucil_jax.model.records import Dropped, Record


class Marks(NamedTuple):
    """The photos whose clicks, and whose boxes to ignore, are to stay out. Each is known by its digest's start."""

    clicks: set[str]
    boxes: set[str]

    def without_clicks(self, state: State) -> State:
        """Takes the clicks out of a seeing method's state."""
        memory = Memory.of(state)
        clicks = {click: it for click, it in memory.clicks.items() if _start_of_key(click[0]) not in self.clicks}
        return state if len(clicks) == len(memory.clicks) else dataclasses.replace(memory, clicks=clicks).into(state)

    def without_boxes(self, state: State) -> State:
        """Takes the boxed photos out of a voting method's state. Their rules stay until a purge, as after `forget`."""
        boxed = (own for note in state.info["ignored"] for own in note.get("boxed", ()))
        identities = {key for own in boxed if not self.boxes.isdisjoint(map(_start, own)) for key in own}
        return purging.without_boxes(state, identities) if identities else state

    def as_events(self) -> Iterator[events.Event]:
        """Yields what the result's history needs, to keep them out when it is combined in turn."""
        yield from (events.ClicksForgotten(digest=it, path=None) for it in sorted(self.clicks))
        yield from (events.BoxesForgotten(digest=it, path=None) for it in sorted(self.boxes))


def honoured(sources: Sequence[Source]) -> tuple[list[Source], Marks]:
    """Returns the models with all their `dropped` photos and no forgotten click in their records; and the `Marks`."""
    marks = Marks(set(), set())
    for source in sources:
        info = source.model.state.info
        marks.clicks.update(set(_unclicked(source, sources)) - {_start_of_key(it) for it, _ in info.get("clicks", ())})
        unboxed = {_start(it.digest) for it in _happened(source) if isinstance(it, events.BoxesForgotten)}
        marks.boxes.update(unboxed - set(map(_start, remaking.boxed_identities(source.model.state))))
    if marks.clicks:  # Another model may have clicked on a copy with other tags.
        archives = [it.model.archive for it in sources]
        pointed = [it for archive in archives for it in (*_pointed(archive).values(), *archive.clicked)]
        gone = {key for it in pointed if _start(it.digest) in marks.clicks for key in it.identities()}
        marks.clicks.update(_start(it.digest) for it in pointed if not gone.isdisjoint(it.identities()))

    def amended(source: Source) -> Source:
        archive = _without_points(source.model.archive, marks.clicks)
        archive = dataclasses.replace(archive, dropped=(*archive.dropped, *_dropped(source, sources)))
        return source._replace(model=dataclasses.replace(source.model, archive=archive))

    return list(map(amended, sources)), marks


def _start(digest: str) -> str:
    return digest[: events.SHORT_DIGEST]


def _start_of_key(key: int) -> str:
    return _start(f"{key:015x}")


def _happened(source: Source) -> list[events.Event]:
    return [event for change in source.folder.history() if not change.undone for event in change.events]


def _pointed(archive: Archive) -> dict[int, Record]:
    return archive.records.by_position(np.flatnonzero(archive.records.index.has_points))


def _without_points(archive: Archive, starts: set[str]) -> Archive:
    if not starts:
        return archive
    learned = {
        at: dataclasses.replace(it, points=()) for at, it in _pointed(archive).items() if _start(it.digest) in starts
    }
    clicked = dict.fromkeys(at for at, it in enumerate(archive.clicked) if _start(it.digest) in starts)
    return dataclasses.replace(
        archive, records=archive.records.amended(learned), clicked=archive.clicked.amended(clicked)
    )


def _at_path(archive: Archive, path: str) -> list[Record]:
    return list(archive.records.take(archive.records.at_paths([path]).get(path, [])))


def _unclicked(source: Source, sources: Sequence[Source]) -> Iterator[str]:
    """Yields the start of the digest of each photo whose clicks a model has ever forgotten."""
    happened = _happened(source)
    yield from (_start(it.digest) for it in happened if isinstance(it, events.ClicksForgotten))
    for path in migration.forgotten_paths(happened, of_clicks=True):
        for archive in (it.model.archive for it in sources):
            clicked = [it for it in archive.clicked if it.path == path]
            yield from (_start(it.digest) for it in (*clicked, *_at_path(archive, path)))
        with contextlib.suppress(InputError):
            yield _start(file_image(Path(path), path).digest())


def _dropped(source: Source, sources: Sequence[Source]) -> Iterator[Dropped]:
    """Yields the photos that a model forgot under release 0.1.0, and has not learned again.

    One is what an earlier revision has at its path; or if those are gone, what any of the models has there.
    """
    paths = migration.forgotten_paths(_happened(source), of_clicks=False)
    earlier = [(it.archive, it.model.catalog) for it in source.folder.other_revisions()] if paths else []
    others = [(it.model.archive, it.model.catalog) for it in sources]
    own = source.model.archive
    known = {key for it in own.dropped for key in it.identities}
    for path in paths:
        for archives in (earlier, others):
            found = [
                corrections.dropped(it, catalog) for archive, catalog in archives for it in _at_path(archive, path)
            ]
            yield from (it for it in found if known.isdisjoint(it.identities) and not own.records.find(it.identities))
            if found:
                break
