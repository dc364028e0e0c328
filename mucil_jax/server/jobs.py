"""Slow work that goes on in the background, while a client watches its progress and may cancel it."""

import dataclasses
import logging
import secrets
import threading
from collections.abc import Callable
from typing import Any, Literal

from mucil_jax.errors import BusyError, CancelledError, MucilError, NotFoundError
from mucil_jax.runtime.progress import Listener, Progress
from mucil_jax.server.page_words import for_page

_MOST_RUNNING = 3
_MOST_KEPT = 10
_MOST_NOTICES = 50

Work = Callable[[Listener, threading.Event], Any]


@dataclasses.dataclass(kw_only=True)
class Job:
    """One piece of slow work.

    Attributes:
        id: Names it in the API.
        title: What it does, for people.
        is_change: Whether it changes the model. Only one such runs at a time.
        state: How far it is.
        progress: The last step that it reported.
        warnings: Those that it has given.
        result: What it returned, once it is done.
        error: Why it failed, if it did.
    """

    id: str
    title: str
    is_change: bool
    state: Literal["running", "done", "failed", "cancelled"] = "running"
    progress: Progress | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    result: Any = None
    error: str | None = None

    def note(self, progress: Progress) -> None:
        if not progress.is_warning:
            self.progress = dataclasses.replace(progress, message=for_page(progress.message))
        elif len(self.warnings) < _MOST_NOTICES:
            self.warnings.append(for_page(progress.message))


class Jobs:
    """The jobs that are running, and the last few that have ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[str, tuple[Job, threading.Event, threading.Thread]] = {}

    def start(self, title: str, work: Work, is_change: bool) -> Job:
        """Starts a job in a thread of its own, or raises `BusyError`."""
        job = Job(id=secrets.token_hex(8), title=title, is_change=is_change)
        cancel = threading.Event()
        thread = threading.Thread(target=_run, args=(job, work, cancel), daemon=True)
        with self._lock:
            running = self.running()
            if len(running) >= _MOST_RUNNING or (is_change and any(it.is_change for it in running)):
                raise BusyError(f"The server is still busy: {running[-1].title}. Wait for that, or cancel it.")
            ended = [own for own, (it, _, _) in self._jobs.items() if it.state != "running"]
            kept = {own: it for own, it in self._jobs.items() if own not in ended[:-_MOST_KEPT]}
            self._jobs = kept | {job.id: (job, cancel, thread)}
            thread.start()
        return job

    def running(self) -> list[Job]:
        return [job for job, _, _ in self._jobs.values() if job.state == "running"]

    def get(self, own: str, cancel: bool = False) -> Job:
        """Returns a job. With `cancel`, it is also asked to stop."""
        found = self._jobs.get(own)
        if found is None:
            raise NotFoundError("There is no such job. It may have ended long ago, or the server was started again.")
        job, event, _ = found
        if cancel:
            event.set()
        return job

    def stop(self) -> None:
        """Cancels all the jobs, and waits for them."""
        for _, cancel, _ in self._jobs.values():
            cancel.set()
        for _, _, thread in self._jobs.values():
            thread.join()


def _run(job: Job, work: Work, cancel: threading.Event) -> None:
    try:
        job.result = work(job.note, cancel)
        job.state = "done"
    except CancelledError:
        job.state = "cancelled"
    except Exception as error:  # Nothing else would tell the client.
        if isinstance(error, MucilError):
            job.error = for_page(str(error))
        else:
            logging.getLogger(__name__).exception("%s failed.", job.title)
            job.error = "That failed. The server's log has the cause."
        job.state = "failed"
