"""Slow work that goes on in the background, while a client watches its progress and may cancel it."""

import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from mucil_jax.errors import BusyError, CancelledError, Message, MucilError, NotFoundError
from mucil_jax.runtime.progress import Listener, Progress
from mucil_jax.server.page_words import PAGE, error_fields

_MOST_RUNNING = 3
_MOST_KEPT = 10
_MOST_NOTICES = 50

State = Literal["running", "done", "failed", "cancelled"]
Work = Callable[[Listener, threading.Event], Any]


@dataclasses.dataclass(frozen=True)
class Step:
    """A job's last report: a task with how much of it is `done`, or a notice, which has no counts."""

    message: str
    done: int | None
    total: int | None
    is_warning: bool = False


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
        warning_fields: The same for programs, each with its `cause`, `names` and `fixes`.
        result: What it returned, once it is done.
        error: Why it failed, if it did.
        error_fields: The same for programs, with the error's `type` too; None for a fault of the server's own.
    """

    id: str
    title: str
    is_change: bool
    state: State = "running"
    progress: Step | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    warning_fields: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    result: Any = None
    error: str | None = None
    error_fields: dict[str, Any] | None = None

    def note(self, progress: Progress) -> None:
        fields = (progress.notice or Message(progress.message)).to_json(PAGE)
        if not progress.is_warning:
            self.progress = Step(fields["text"], progress.done, progress.total)
        elif len(self.warnings) < _MOST_NOTICES:
            self.warnings.append(fields["text"])
            self.warning_fields.append(fields)


class Jobs:
    """The jobs that are running, and the last few that have ended.

    Attributes:
        ended_at: When the last job ended, by `time.monotonic`. Before the first, when the server started.
    """

    def __init__(self) -> None:
        self.ended_at = time.monotonic()
        self._lock = threading.Lock()
        self._jobs: dict[str, tuple[Job, threading.Event, threading.Thread]] = {}

    def start(self, title: str, work: Work, is_change: bool) -> Job:
        """Starts a job in a thread of its own, or raises `BusyError`."""
        job = Job(id=secrets.token_hex(8), title=title, is_change=is_change)
        cancel = threading.Event()
        thread = threading.Thread(target=self._run, args=(job, work, cancel), daemon=True)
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

    def _run(self, job: Job, work: Work, cancel: threading.Event) -> None:
        state: State = "failed"
        try:
            job.result = work(job.note, cancel)
            state = "done"
        except CancelledError:
            state = "cancelled"
        except MucilError as error:
            job.error_fields = error_fields(error)
            job.error = job.error_fields["text"]
        except Exception:  # Nothing else would tell the client.
            logging.getLogger(__name__).exception("%s failed.", job.title)
            job.error = "That failed. The server's log has the cause."
        self.ended_at = time.monotonic()
        job.state = state
