"""Telling the user what is going on: notices and progress, on standard error or through a callback."""

import contextlib
import contextvars
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import rich.console
import rich.progress

from mucil_jax.errors import PYTHON, Message, Wording
from mucil_jax.runtime import stopping
from mucil_jax.runtime.wording import duration, printable

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES = 20.0
_ITEMS_AT_ONCE = 64  # Cancelling waits for these.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """One report from a long call: a step forward in some task, a notice, or a warning.

    Attributes:
        message: The task's name, such as "Encoding images", or the text of the notice.
        done: How much of the task is done; None for a notice.
        total: How much there is to do; None for a notice.
        is_warning: Whether the notice is a warning.
        notice: The notice in parts, as an error's `message` is; None for a task.
    """

    message: str
    done: int | None = None
    total: int | None = None
    is_warning: bool = False
    notice: Message | None = dataclasses.field(default=None, repr=False, compare=False)


Listener = Callable[[Progress], object]

_listener = contextvars.ContextVar[Listener | None]("listener", default=None)
_shows_tasks = contextvars.ContextVar("shows_tasks", default=True)


class _Log(logging.LoggerAdapter):
    """Sends a notice to the present call's listener if it has one, and else to the `mucil_jax` logger.

    A notice is a format with its values, as in `logging`; or one `Message`, if it names a setting or an argument.
    """

    def log(self, level: int, msg: object, *args: object, **_: object) -> None:
        if listener := _listener.get():
            notice = msg if isinstance(msg, Message) else Message(str(msg) % args if args else str(msg))
            listener(Progress(message=str(notice), is_warning=level >= logging.WARNING, notice=notice))
        else:
            self.logger.log(level, msg, *args)


log = _Log(logging.getLogger("mucil_jax"))


@contextlib.contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Sends this thread's notices and progress to `listener`, in place of standard error. None changes nothing."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def without_tasks() -> Iterator[None]:
    """Shows this thread's notices, but not its progress. It is for small steps within a task that is being shown."""
    token = _shows_tasks.set(False)
    try:
        yield
    finally:
        _shows_tasks.reset(token)


class _Printer(logging.Handler):
    """Prints notices on standard error while any thread is inside `notices`."""

    def __init__(self) -> None:
        super().__init__()
        self.wording = PYTHON
        self.users = 0
        self.did_propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        text = record.msg.worded(self.wording) if isinstance(record.msg, Message) else record.getMessage()
        # Looked up at each call: a live progress bar swaps sys.stderr to keep lines above itself.
        print(prefix + printable(text), file=sys.stderr, flush=True)


_printer = _Printer()
_printer_lock = threading.Lock()


@contextlib.contextmanager
def worded_by(wording: Wording) -> Iterator[None]:
    """Has `wording` write the printed notices. The command line uses it to name settings as flags."""
    before = _printer.wording
    _printer.wording = wording
    try:
        yield
    finally:
        _printer.wording = before


@contextlib.contextmanager
def notices() -> Iterator[None]:
    """Shows the package's log on standard error, unless the program has set the `mucil_jax` logger's level."""
    logger = log.logger
    with _printer_lock:
        is_ours = _printer.users > 0 or logger.level == logging.NOTSET
        if is_ours and not _printer.users:
            _printer.did_propagate = logger.propagate
            logger.addHandler(_printer)
            logger.setLevel(logging.INFO)
            logger.propagate = False  # Importing absl can add a root handler, which would repeat every line.
        _printer.users += is_ours
    try:
        yield
    finally:
        with _printer_lock:
            _printer.users -= is_ours
            if is_ours and not _printer.users:
                logger.removeHandler(_printer)
                logger.setLevel(logging.NOTSET)
                logger.propagate = _printer.did_propagate


class Advance(Protocol):
    """Reports that `count` more units of a task are done."""

    def __call__(self, count: int = 1, note: str = "") -> None: ...


@contextlib.contextmanager
def progress(task: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yields a function to call as a task goes forward. Each such call is a point where the task can be cancelled.

    A listener gets every step, a terminal gets a bar, and a log file gets a line now and then.
    """
    stopping.check_cancelled()
    with _display(task, total, done) as show:

        def advance(count: int = 1, note: str = "") -> None:
            nonlocal done
            done += count
            show(done, note)
            stopping.check_cancelled()

        yield advance


def in_threads(task: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Returns `work` of each item, in order. It runs on several threads, shows its progress, and can be cancelled."""
    return list(from_threads(task, work, items))


def from_threads(task: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yields what `in_threads` returns, and keeps none of it."""
    with progress(task, len(items)) as advance, ThreadPoolExecutor() as threads:
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            results = list(threads.map(work, items[start : start + _ITEMS_AT_ONCE]))
            advance(len(results))
            yield from results


@contextlib.contextmanager
def _display(task: str, total: int, done: int) -> Iterator[Callable[[int, str], object]]:
    """Yields a function that shows how much is done, with a note."""
    if not _shows_tasks.get():
        yield lambda done, note: None
        return
    if listener := _listener.get():
        listener(Progress(message=task, done=done, total=total))
        yield lambda done, _: listener(Progress(message=task, done=done, total=total))
        return
    console = rich.console.Console(stderr=True)
    if not (console.is_terminal and log.isEnabledFor(logging.INFO)):
        yield _Lines(task, total)
        return
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        rich.progress.TextColumn("{task.fields[note]}", markup=False),
    )
    # The long window lets steps of a minute each still give an estimate.
    with rich.progress.Progress(*columns, console=console, redirect_stdout=False, speed_estimate_period=600) as bar:
        row = bar.add_task(task, total=total, completed=done, note="")
        yield lambda done, note: bar.update(row, completed=done, note=note)


class _Lines:
    """Logs a task's progress and the time left, a few times a minute."""

    def __init__(self, task: str, total: int) -> None:
        self._task = task
        self._total = total
        self._first: tuple[float, int] | None = None
        self._printed = time.monotonic()

    def __call__(self, done: int, note: str) -> None:
        now = time.monotonic()
        if self._first is None:  # The first call includes compilation, so the rate is taken from there on.
            self._first = (now, done)
        started, done_at_start = self._first
        if done > done_at_start and now - self._printed >= _SECONDS_BETWEEN_LINES:
            left = (self._total - done) * (now - started) / (done - done_at_start)
            line = f"{self._task}: {done}/{self._total}, {duration(left)} left"
            log.info("%s", f"{line}, {note}" if note else line)
            self._printed = now
