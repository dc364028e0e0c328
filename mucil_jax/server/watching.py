"""The routes by which a client follows the server: the model, the jobs, and whether anything has changed."""

import dataclasses
import hashlib
from typing import Any

from fastapi import APIRouter, Response

from mucil_jax.learner.outputs import Score
from mucil_jax.model.history import History
from mucil_jax.runtime import limits
from mucil_jax.server import revisions
from mucil_jax.server.inbox import Inbox
from mucil_jax.server.jobs import Job, Jobs
from mucil_jax.server.library import Library
from mucil_jax.server.waiting import Waiting


@dataclasses.dataclass(frozen=True)
class Move:
    """The change that an undo would take back, or a redo make again: its revision, and its first sentences."""

    revision: int
    summary: list[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overview:
    """The model as it is now. Before the first lesson it has no `revision`. `running` lists the jobs.

    `stamp` differs after anything has happened to it. `undo` and `redo` are None where that cannot be done.
    """

    name: str
    revision: int | None = None
    stamp: str
    classes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    score: Score | None = None
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    undo: Move | None = None
    redo: Move | None = None
    can_see: bool = True
    takes_second_look: bool = False
    is_multi_label: bool = False
    is_read_only: bool
    uploads_folder: str
    inbox_folder: str | None
    most_request_bytes: int = limits.REQUEST_BYTES
    most_request_images: int = limits.REQUEST_IMAGES
    running: list[Job]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerState:
    """What tells a client that something has changed.

    Attributes:
        revision: The model's; 0 before the first lesson.
        stamp: As in `/model`.
        photos: A text that differs whenever `/photos` may.
        inbox: The same for `/inbox`.
        waiting: The same for `/waiting`.
        jobs: Those that are running or have lately ended, the oldest first, without their results.
    """

    revision: int
    stamp: str
    photos: str
    inbox: str
    waiting: str
    jobs: list[Job]


def routes(library: Library, jobs: Jobs, waiting: Waiting, inbox: Inbox) -> APIRouter:
    """Makes the routes."""
    router = APIRouter()

    @router.get("/state")
    def state() -> ServerState:
        """A cheap answer to poll, which shows any change: from another client or the command line too."""
        recent = jobs.recent()  # First, so that whatever an ended job has changed shows in the rest.
        timeline = library.learner.timeline
        photos = _short(library.version(), waiting.version())
        return ServerState(
            revision=timeline.current or 0,
            stamp=timeline.stamp,
            photos=photos,
            inbox=_short(photos, inbox.version()),
            waiting=photos,
            jobs=recent,
        )

    @router.get("/model")
    def model(response: Response) -> Overview:
        """The classes with their concepts, the held-out score, the history, and the jobs that are running."""
        while True:  # Its parts must be of one revision, since a client sends that back with its changes.
            timeline = library.learner.timeline
            found = _overview(library, jobs, timeline)
            if library.learner.timeline.stamp == timeline.stamp:
                response.headers["ETag"] = f'"{found.revision or 0}"'
                return found

    @router.get("/jobs/{job}")
    def watch(job: str) -> Job:
        """A job's progress, and its result once it has one."""
        return jobs.get(job)

    @router.delete("/jobs/{job}")
    def cancel(job: str) -> Job:
        """Asks a job to stop. A change that is cancelled leaves the model as it was."""
        return jobs.get(job, cancel=True)

    return router


def _short(*versions: str) -> str:
    return hashlib.sha256(ascii(versions).encode()).hexdigest()[:16]


def _overview(library: Library, jobs: Jobs, timeline: History) -> Overview:
    learner = library.learner
    empty = Overview(
        name=library.name,
        stamp=timeline.stamp,
        is_read_only=library.is_read_only,
        uploads_folder=str(library.uploads),
        inbox_folder=str(library.inbox.path) if library.inbox else None,
        running=[it for it in jobs.recent() if it.state == "running"],
    )
    if timeline.current is None:
        return empty

    def move(revision: int) -> Move:
        return Move(revision, revisions.summary(library, timeline.events_of(revision)))

    return dataclasses.replace(
        empty,
        revision=timeline.current,
        classes=learner.classes,
        score=learner.evaluate(),
        history=learner.history,
        undo=move(timeline.current) if timeline.undo else None,
        redo=move(timeline.redo[-1]) if timeline.redo else None,
        can_see=learner.can_see,
        takes_second_look=learner.takes_second_look,
        is_multi_label=learner.is_multi_label,
    )
