"""Text for a terminal. Progress and notices go to standard error, and results to standard output."""

import contextlib
import logging
import sys
import time
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Protocol

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("mucil_jax")

HEADS = {"own": "the method's classifier", "probe": "a linear probe", "match": "matching concept lists"}

_SECONDS_BETWEEN_LINES = 20.0


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up at each call: a live progress bar swaps sys.stderr to keep lines above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


@contextlib.contextmanager
def notices() -> Iterator[None]:
    """Shows the package's log on standard error, unless the program has set the `mucil_jax` logger's level."""
    if log.level != logging.NOTSET:
        yield
        return
    handler, propagate = _Notices(), log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Importing absl can add a root handler, which would repeat every line.
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = propagate


def printable(text: str) -> str:
    """`text` on one line, with control characters written out, so that a name cannot act on a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    """A rough duration in the largest unit that fits."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


@contextlib.contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`. A terminal gets a bar; a log file gets a line now and then."""
    console = Console(stderr=True)
    if not (console.is_terminal and log.isEnabledFor(logging.INFO)):
        yield _Lines(description, total, done)
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    # The long window lets steps of a minute each still give an estimate.
    with Progress(*columns, console=console, redirect_stdout=False, speed_estimate_period=600) as bar:
        task = bar.add_task(description, total=total, completed=done, note="")

        def advance(count: int = 1, note: str = "") -> None:
            bar.update(task, advance=count, note=note)

        yield advance


class _Lines:
    def __init__(self, description: str, total: int, done: int) -> None:
        self._description, self._total, self._done = description, total, done
        self._first: tuple[float, int] | None = None
        self._printed = time.monotonic()

    def __call__(self, count: int = 1, note: str = "") -> None:
        now = time.monotonic()
        self._done += count
        if self._first is None:  # The first call includes compilation, so the rate is taken from there on.
            self._first = (now, self._done)
        started, done_at_start = self._first
        if self._done > done_at_start and now - self._printed >= _SECONDS_BETWEEN_LINES:
            left = (self._total - self._done) * (now - started) / (self._done - done_at_start)
            line = f"{self._description}: {self._done}/{self._total}, {duration(left)} left"
            log.info("%s", f"{line}, {note}" if note else line)
            self._printed = now
