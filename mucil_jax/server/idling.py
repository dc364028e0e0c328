"""Freeing SigLIP, which takes most of a server's memory, once the server has had no use for it for a while."""

import asyncio
import time
from collections.abc import AsyncIterator

from mucil_jax.learner.learner import Learner
from mucil_jax.server.jobs import Jobs

IDLE_SECONDS = 60.0


class IdleWatch:
    """Frees a learner's memory `IDLE_SECONDS` after the last job. Only jobs need SigLIP, so answers do not delay that.

    All of this runs in the event loop. So no request can start while memory is being freed, and hence no job.
    """

    def __init__(self, learner: Learner, jobs: Jobs) -> None:
        self._learner = learner
        self._jobs = jobs
        self._requests = 0

    async def count_request(self) -> AsyncIterator[None]:
        """Counts a request for as long as it lasts. The API's routes have this as a dependency."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def run(self) -> None:
        """Watches until it is cancelled."""
        freed_at = -float("inf")
        while True:
            await asyncio.sleep(IDLE_SECONDS / 20)
            is_busy = self._requests or self._jobs.running()
            if not is_busy and freed_at < self._jobs.ended_at <= time.monotonic() - IDLE_SECONDS:
                self._learner.free_memory()
                freed_at = time.monotonic()
