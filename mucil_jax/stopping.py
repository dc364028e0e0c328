"""Stopping on SIGTERM, which is how a scheduler takes a machine back, at a point where no work is lost."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_requested = threading.Event()


class Stopped(SystemExit):
    """Ends the program with the status that SIGTERM gives it."""

    def __init__(self, status: int = 128 + signal.SIGTERM) -> None:
        super().__init__(status)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Within it SIGTERM is only noted, until a `check` or its end; unless the program handles that signal itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: _requested.set())
    try:
        yield
        check()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _requested.clear()


def is_requested() -> bool:
    return _requested.is_set()


def check() -> None:
    """Call it where all work so far is saved. With several hosts, that must be inside `hosts.on_each`."""
    if is_requested():
        raise Stopped
