"""Slow work that goes on in the background, while any client watches its progress and may cancel it.

A job is a kind and a request in JSON. The store has both, so a server that was stopped or killed can pick it up.
"""

import contextlib
import dataclasses
import datetime
import json
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic.json_schema import SkipJsonSchema

from mucil_jax.errors import BusyError, CancelledError, Message, MucilError, NotFoundError
from mucil_jax.learner.learner import Learner
from mucil_jax.runtime.progress import Listener, Progress
from mucil_jax.server.page_words import PAGE, error_fields, plain_step
from mucil_jax.server.store import Store

_MOST_RUNNING = 3
_MOST_KEPT = 10
_MOST_NOTICES = 50
_MOST_SENTENCES = 4
_MOST_KILLS = 3  # A job may be what kills the server, by taking all its memory.
_MOVED_ON = (
    "The server was stopped during this, and the model has changed since it began, so it was not started again. "
    "The history shows what was saved."
)
_KEEPS_DYING = f"The server ended abruptly during this {_MOST_KILLS} times, so it was not started again."

State = Literal["running", "done", "failed", "cancelled", "interrupted"]
Work = Callable[[Listener, threading.Event], Any]


class NotResumedError(MucilError):
    """A job that the last server did not finish cannot be started again."""


@dataclasses.dataclass(frozen=True)
class Step:
    """A job's last report: what it is doing, and how much of that is `done`, if there is a count that moves."""

    message: str
    done: int | None
    total: int | None
    is_warning: bool = False


@dataclasses.dataclass(kw_only=True)
class Job:
    """One piece of slow work.

    Attributes:
        id: Names it in the API.
        kind: The route that started it, such as `learn`.
        title: What it does, for people.
        is_change: Whether it changes the model. Only one such runs at a time.
        state: How far it is. One is `interrupted` if the server was stopped, and could not pick it up again.
        stamp: The model's, when it started.
        started: When that was.
        ended: When it ended, if it has.
        progress: The last step that it reported.
        warnings: Those that it has given.
        warning_fields: The same for programs, each with its `cause`, `names` and `fixes`.
        summary: The first sentences about what a change did.
        result: What it returned, once it is done. Lists of jobs leave that out.
        error: Why it failed or was interrupted, if it was.
        error_fields: The same for programs, with the error's `type` too; None for a fault of the server's own.
    """

    id: str
    kind: str
    title: str
    is_change: bool
    state: State = "running"
    stamp: str
    started: str
    ended: str | None = None
    progress: Step | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    warning_fields: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    summary: list[str] = dataclasses.field(default_factory=list)
    result: Any = None
    error: str | None = None
    error_fields: dict[str, Any] | None = None
    request: Annotated[SkipJsonSchema[Any], pydantic.Field(exclude=True)] = None

    def note(self, progress: Progress) -> None:
        fields = (progress.notice or Message(progress.message)).to_json(PAGE)
        if not progress.is_warning:
            # A count would stand still while a model is loaded for the first item, and after the last.
            is_moving = 0 < (progress.done or 0) < (progress.total or 0)
            counts = (progress.done, progress.total) if is_moving else (None, None)
            self.progress = Step(plain_step(fields["text"]), *counts)
        elif len(self.warnings) < _MOST_NOTICES and fields["text"] not in self.warnings:
            self.warnings.append(fields["text"])
            self.warning_fields.append(fields)


class _Kind(NamedTuple):
    title: str
    plan: Callable[[Any], Work]
    is_change: bool


@dataclasses.dataclass
class _Run:
    """A job, with what is needed to stop it and to pick it up again.

    Attributes:
        halfway: The model's stamp after the first stage of this job's own lesson, once that is saved.
        kills: How often a server has died during it, if this one does too.
        is_cancelled: Whether a client has asked it to stop, and not just the server.
    """

    job: Job
    halfway: str = ""
    kills: int = 1
    is_cancelled: bool = False
    cancel: threading.Event = dataclasses.field(default_factory=threading.Event)
    thread: threading.Thread | None = None


class Jobs:
    """The jobs that are running, and the last few that have ended.

    Attributes:
        ended_at: When the last job ended, by `time.monotonic`. Before the first, when the server started.
    """

    def __init__(self, learner: Learner, store: Store) -> None:
        self.ended_at = time.monotonic()
        self._learner = learner
        self._store = store
        self._lock = threading.Lock()
        self._kinds: dict[str, _Kind] = {}
        self._runs: dict[str, _Run] = {}

    def define(self, kind: str, title: str, plan: Callable[[Any], Work], is_change: bool = False) -> None:
        """Adds a kind of job. `plan` checks a request, and returns the work to do, whose result must be JSON."""
        self._kinds[kind] = _Kind(title, plan, is_change)

    def start(self, kind: str, request: Any = None, check: Callable[[], object] = lambda: None) -> Job:
        """Starts a job in a thread of its own; or raises what `check` or the plan does, or `BusyError`.

        For a change, both are called with the model's lock held, so what they find still holds when it is made.
        """
        title, _, is_change = self._kinds[kind]
        job = Job(id=secrets.token_hex(8), kind=kind, title=title, is_change=is_change, stamp="", started=_now())
        job.request = request
        with self._lock:
            running = [it for it in self.running() if "scan" not in (kind, it.kind)]  # It starts unasked.
            others = [it for it in running if len(running) >= _MOST_RUNNING or (is_change and it.is_change)]
            if others:
                raise _busy(others[-1])
            self._launch(_Run(job), check)
            self._forget_old()
        return job

    def pick_up(self) -> None:
        """Reads the jobs of the last server, and starts again those that it did not finish."""
        for row in () if self._store.is_read_only else self._store.rows("jobs").values():
            run = _Run(Job(**row["job"]), row["halfway"], row["kills"] + 1, row["is_cancelled"])
            self._runs = self._runs | {run.job.id: run}
            if run.job.state == "running":
                self._resume(run)

    @contextlib.contextmanager
    def without_changes(self) -> Iterator[None]:
        """Keeps changes of the model from starting during the block, or raises `BusyError` if one is running."""
        with self._lock:
            if changes := [it for it in self.running() if it.is_change]:
                raise _busy(changes[0])
            with self._learner.locked() if self._learner.timeline.current else contextlib.nullcontext():
                yield

    def recent(self) -> list[Job]:
        """Lists the jobs, the oldest first, without their results."""
        return [dataclasses.replace(run.job, result=None, request=None) for run in self._runs.values()]

    def running(self) -> list[Job]:
        return [run.job for run in self._runs.values() if run.job.state == "running"]

    def last(self, kind: str) -> Job | None:
        """Returns the newest job of a kind that is done."""
        jobs = (run.job for run in reversed(self._runs.values()))
        return next((job for job in jobs if job.kind == kind and job.state == "done"), None)

    def get(self, own: str, cancel: bool = False) -> Job:
        """Returns a job. With `cancel`, it is also asked to stop."""
        run = self._runs.get(own)
        if run is None:
            raise NotFoundError("There is no such job. It may have ended long ago.")
        if cancel:
            run.is_cancelled = True
            run.cancel.set()
            self._try_to_save(run)
        return run.job

    def stop(self) -> None:
        """Stops all the jobs, and waits for them. The next server picks them up."""
        for run in self._runs.values():
            run.cancel.set()
        for run in self._runs.values():
            if run.thread:
                run.thread.join()

    def _resume(self, run: _Run) -> None:
        job = run.job

        def check() -> None:
            stamps = [job.stamp] if run.is_cancelled else [job.stamp, run.halfway]
            if job.is_change and self._learner.timeline.stamp not in stamps:
                raise NotResumedError(_MOVED_ON)
            if run.is_cancelled:
                raise CancelledError
            if run.kills > _MOST_KILLS:
                raise NotResumedError(_KEEPS_DYING)

        try:
            self._launch(run, check)
        except CancelledError:
            self._end(run, "cancelled")
        except MucilError as error:
            job.error_fields = error_fields(error)
            job.error = job.error_fields["text"]
            self._end(run, "interrupted")

    def _launch(self, run: _Run, check: Callable[[], object]) -> None:
        accepted: Future[None] = Future()
        run.thread = threading.Thread(target=self._run, args=(run, check, accepted), daemon=True)
        run.thread.start()
        accepted.result()
        self._runs = self._runs | {run.job.id: run}

    def _run(self, run: _Run, check: Callable[[], object], accepted: Future[None]) -> None:
        job = run.job
        try:
            with self._learner.locked() if job.is_change else contextlib.nullcontext():
                check()
                work = self._kinds[job.kind].plan(job.request)
                job.stamp = job.stamp if run.halfway else self._learner.timeline.stamp
                self._try_to_save(run)
                accepted.set_result(None)
                result = work(lambda progress: self._note(run, progress), run.cancel)
            job.result = json.loads(json.dumps(result))  # As it will be after a restart.
        except Exception as error:  # Nothing else would tell the client.
            if accepted.done():
                self._fail(run, error)
            else:
                accepted.set_exception(error)
        else:
            job.summary = job.result["summary"][:_MOST_SENTENCES] if job.is_change else []
            self._end(run, "done")

    def _note(self, run: _Run, progress: Progress) -> None:
        run.job.note(progress)
        if progress.notice and run.job.kind == "learn":  # A lesson gives notice once its first stage is saved.
            timeline = self._learner.timeline
            if timeline.stamp != run.job.stamp and timeline.current in timeline.unfinished:
                run.halfway = timeline.stamp
                self._try_to_save(run)

    def _fail(self, run: _Run, error: Exception) -> None:
        job = run.job
        if isinstance(error, CancelledError) and not run.is_cancelled:  # The server is stopping.
            run.kills -= 1
            self._try_to_save(run)
        elif isinstance(error, CancelledError):
            self._end(run, "cancelled")
        elif isinstance(error, MucilError):
            job.error_fields = error_fields(error)
            job.error = job.error_fields["text"]
            self._end(run, "failed")
        else:
            logging.getLogger(__name__).error("%s failed.", job.title, exc_info=error)
            job.error = "That failed. The server's log has the cause."
            self._end(run, "failed")

    def _end(self, run: _Run, state: State) -> None:
        self.ended_at = time.monotonic()
        with self._store.lock:  # No client is told of an end that a kill could still take back.
            run.job.ended = _now()
            self._try_to_save(run, state=state)
            run.job.state = state

    def _try_to_save(self, run: _Run, **fields: Any) -> None:
        """Keeps a job for the next server. It goes on without that if the disk of the uploads cannot be written to."""
        with self._store.lock:
            job = vars(run.job) | {"progress": None} | fields
            job |= {"warnings": list(run.job.warnings), "warning_fields": list(run.job.warning_fields)}
            row = {"job": job, "halfway": run.halfway, "kills": run.kills, "is_cancelled": run.is_cancelled}
            try:
                self._store.write(jobs={run.job.id: row})
            except MucilError as error:
                run.job.note(Progress(message=f"{error} A restart would forget this job.", is_warning=True))

    def _forget_old(self) -> None:
        """Drops all but the last few jobs that have ended, and the last search, which the page goes on showing."""
        ended = [run.job for run in self._runs.values() if run.job.state != "running"]
        gone = {job.id for job in ended[:-_MOST_KEPT] if job is not self.last("find")}
        self._runs = {own: run for own, run in self._runs.items() if own not in gone}
        with contextlib.suppress(MucilError):
            self._store.write(jobs=dict.fromkeys(gone))


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _busy(job: Job) -> BusyError:
    return BusyError(f"The server is still busy: {job.title}. Wait for that, or cancel it.")
