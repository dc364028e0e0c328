"""The routes that look for a phrase in all the photos, and say what clicks on a part would change."""

import dataclasses
import threading
from typing import Annotated, Any

from fastapi import APIRouter, Body

from mucil_jax.learner import clicks
from mucil_jax.runtime.progress import Listener
from mucil_jax.server.jobs import Job, Jobs, Work
from mucil_jax.server.library import Library, is_present


@dataclasses.dataclass(frozen=True)
class Search:
    """The last search.

    Attributes:
        phrase: What was looked for; "" before the first search.
        part: The part to offer for clicks on that.
        rows: What the job gave; None if the model has changed since.
    """

    phrase: str = ""
    part: str = ""
    rows: list[dict[str, Any]] | None = None


def routes(library: Library, jobs: Jobs) -> APIRouter:
    """Makes the routes."""
    router = APIRouter()
    learner = library.learner

    def plan(phrase: str) -> Work:
        def work(listener: Listener, cancel: threading.Event) -> list[dict[str, Any]]:
            entries = {str(it.path): it for it in library.entries().values() if is_present(it)}
            found = learner.find(entries, [phrase], skip_damaged=True, on_progress=listener, cancel=cancel)
            rows = []
            for it in sorted(found, key=lambda it: (not it.seen, -it.score)):
                entry = entries[str(it.path)]
                width, height = library.size_of(entry)
                place = {"x": it.x / width, "y": it.y / height, "shape": width / height}
                rows.append({"id": entry.id, "score": it.score, "seen": it.seen, **place})
            return rows

        return work

    jobs.define("find", "Looking for the phrase", plan)

    @router.post("/find", status_code=202)
    def find(phrase: Annotated[str, Body(embed=True)]) -> Job:
        """Starts a job that looks for a phrase in all the photos. It gives a row for each, the best first.

        `x` and `y` run from 0 to 1, and `shape` is the photo's width over its height.
        """
        return jobs.start("find", phrase)

    @router.get("/find")
    def last_search() -> Search:
        """The last search, with its rows while the model is as it was then."""
        job = jobs.last("find")
        if job is None:
            return Search()
        is_current = job.stamp == learner.timeline.stamp
        return Search(job.request, clicks.part_in(job.request), job.result if is_current else None)

    @router.get("/parts")
    def part(name: str) -> clicks.Part:
        """Which concepts' maps would be replaced by clicks on a part. A name that is no part is refused."""
        concepts = dict.fromkeys(concept for own in learner.classes.values() for concept in own)
        return clicks.checked_part(name, concepts, {point.part for point in learner.points})

    return router
