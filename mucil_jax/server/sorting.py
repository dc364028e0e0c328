"""The routes of the inbox, and the jobs that fill it, sort it and pick from it."""

import contextlib
import dataclasses
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import APIRouter, Body

from mucil_jax.errors import MucilError, NotFoundError
from mucil_jax.learner.outputs import Answer
from mucil_jax.runtime.progress import Listener, listening, progress
from mucil_jax.runtime.stopping import cancellable
from mucil_jax.server.asking import Look
from mucil_jax.server.changing import Box, rows_of
from mucil_jax.server.inbox import Inbox, SortedInbox
from mucil_jax.server.jobs import Job, Jobs, Work
from mucil_jax.server.library import Library, is_present

_TILES_AT_ONCE = 32


def routes(library: Library, jobs: Jobs, inbox: Inbox, changes: APIRouter) -> APIRouter:
    """Makes the routes, and adds to `changes` those that a read-only server refuses."""
    router = APIRouter()
    learner = library.learner

    def ids_by_path() -> dict[str, str]:
        """Lists the photos to work on. A file that holds something else by now is not read."""
        return {str(it.path): it.id for it in inbox.entries() if is_present(it)}

    def plan_sort(request: Any) -> Work:
        boxes = rows_of([Box(**it) for it in request["boxes"]], library)

        def work(listener: Listener, cancel: threading.Event) -> list[dict[str, Any]]:
            if not (ids := ids_by_path()):
                return []
            answers: list[Answer] = []
            before = learner.timeline
            found = learner.sort(
                ids,
                names=request["names"] or None,
                skip_damaged=True,
                boxes=boxes,
                second_look=request["second_look"],
                on_answers=answers.extend,
                on_progress=listener,
                cancel=cancel,
            )
            timeline = before if answers[-1].revision == before.current else learner.timeline
            placements = {ids[it.path]: it for it in found}
            inbox.keep_sort(timeline, request["names"], placements, {ids[str(it.path)]: it for it in answers})
            return [dataclasses.asdict(it) | {"id": ids[it.path]} for it in found]

        return work

    def plan_next(count: int) -> Work:
        def work(listener: Listener, cancel: threading.Event) -> list[dict[str, Any]]:
            ids = ids_by_path()
            revision = learner.timeline.current
            found = learner.next(ids, count, skip_damaged=True, on_progress=listener, cancel=cancel) if ids else []
            inbox.keep_picks(revision, rows := [dataclasses.asdict(it) | {"id": ids[it.path]} for it in found])
            return rows

        return work

    def scan(listener: Listener, cancel: threading.Event) -> dict[str, int]:
        assert library.inbox
        with listening(listener), cancellable(cancel):
            library.inbox.scan()
            _make_tiles(library)
        return {"photos": len(library.inbox.files())}

    def plan_scan(_: None) -> Work:
        if not library.inbox:
            raise NotFoundError("This server has no inbox folder. Whoever starts it can name one.")
        return scan

    jobs.define("sort", "Sorting the inbox", plan_sort)
    jobs.define("next", "Choosing photos to label", plan_next)
    jobs.define("scan", "Reading the inbox folder", plan_scan)

    @router.get("/inbox")
    def sorted_inbox() -> SortedInbox:
        """The photos that are not learned, in the groups of the last sort, under their classes' present names."""
        return inbox.now()

    @router.post("/sort", status_code=202)
    def sort(
        names: Annotated[tuple[str, ...], Body(embed=True)] = (),
        boxes: Annotated[tuple[Box, ...], Body()] = (),
        second_look: Annotated[Look, Body()] = None,
    ) -> Job:
        """Starts a job that sorts the inbox, and copies nothing. It gives `mucil sort`'s rows, each with an `id`."""
        return jobs.start("sort", {"names": names, "boxes": list(map(vars, boxes)), "second_look": second_look})

    @router.post("/next", status_code=202)
    def next_photos(count: Annotated[int, Body(embed=True, ge=1)] = 20) -> Job:
        """Starts a job that picks from the inbox what to label. It gives `mucil next`'s rows, each with an `id`."""
        return jobs.start("next", count)

    @changes.post("/inbox/scan", status_code=202)
    def scan_again() -> Job:
        """Starts a job that looks for new photos in the inbox folder, unless one is running."""
        return start_scan(jobs)

    @changes.put("/inbox/groups/{key}", status_code=204)
    def name_group(key: str, name: Annotated[str, Body(embed=True, max_length=1000)]) -> None:
        """Keeps a name that has been typed for a group. Nothing is learned."""
        inbox.name_group(key, name)

    return router


def start_scan(jobs: Jobs) -> Job:
    """Returns the job that reads the inbox folder, which is started unless it is running."""
    return next((it for it in jobs.running() if it.kind == "scan"), None) or jobs.start("scan")


def _make_tiles(library: Library) -> None:
    """Makes the previews that are missing, so that scrolling need not wait for them, and deletes those of no photo."""
    if library.is_read_only:
        return
    library.tiles.keep_only(library.files())
    kept = library.tiles.looks()
    missing = [it for it in library.entries().values() if it.source != "model" and library.look_of(it.id) not in kept]

    def make(position: int) -> None:
        with contextlib.suppress(MucilError):  # A sort names the photos that are damaged.
            library.tile(missing[position])

    spare_cores = max(1, (os.cpu_count() or 2) // 2)
    with progress("Making previews", len(missing)) as advance, ThreadPoolExecutor(spare_cores) as threads:
        for start in range(0, len(missing), _TILES_AT_ONCE):
            advance(len(list(threads.map(make, range(len(missing))[start : start + _TILES_AT_ONCE]))))
