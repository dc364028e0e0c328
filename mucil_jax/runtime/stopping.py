"""Stopping at a point where no work is lost: on SIGTERM from a scheduler, or when a caller cancels."""

import contextlib
import contextvars
import signal
import threading
from collections.abc import Iterator

from mucil_jax.errors import CancelledError

_terminated = threading.Event()
_cancel = contextvars.ContextVar[threading.Event | None]("cancel", default=None)


class Stopped(SystemExit):
    """Ends the program with the status that SIGTERM gives it."""

    def __init__(self, status: int = 128 + signal.SIGTERM) -> None:
        super().__init__(status)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Puts off SIGTERM until the next `check` or the block's end, unless the program handles that signal itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())
    try:
        yield
        check()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _terminated.clear()


@contextlib.contextmanager
def cancellable(event: threading.Event | None) -> Iterator[None]:
    """Makes this thread's work raise `CancelledError` at its next check, once `event` is set."""
    token = _cancel.set(event)
    try:
        check_cancelled()
        yield
    finally:
        _cancel.reset(token)


def is_requested() -> bool:
    """Tells whether the work should be saved now, because it is about to be stopped by SIGTERM."""
    return _terminated.is_set()


def check_cancelled() -> None:
    """Raises if the caller has cancelled the present call."""
    event = _cancel.get()
    if event is not None and event.is_set():
        raise CancelledError("Cancelled. The model is as it was.")


def check() -> None:
    """Stops if that was asked for. Call it where all work is saved; with several hosts, inside `hosts.on_each`."""
    check_cancelled()
    if is_requested():
        raise Stopped
