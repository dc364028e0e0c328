"""Prints events, and their numbers by class and day."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from mucil_jax.cli import printing
from mucil_jax.cli.common import show, write, write_csv
from mucil_jax.files import label_lists
from mucil_jax.learner.outputs import DayCount
from mucil_jax.runtime.wording import aligned


def table(events: Sequence[Any]) -> list[str]:
    """Returns a table with a row for each `Burst`, their numbers by day, and then the model's revision."""
    rows = [["Time", "Frames", "Class", "Probability", "Status", "Best frame"]]
    for it in events:
        time = it.time[:19].replace("T", " ") if it.time else "-"
        classes = label_lists.joined(own.label for own in it.labels)
        probabilities = " | ".join(f"{own.probability:.2f}" for own in it.labels) or "-"
        status = "set aside" if it.set_aside else it.status
        rows.append([time, str(len(it.frames)), classes, probabilities, status, it.best_frame])
    return [*aligned(rows), "", *_day_table(_counts(events)), f"Revision {events[0].revision}"]


class Days:
    """Counts events by day and class as they come."""

    waits_for_all = True

    def __init__(self) -> None:
        self._events = collections.Counter[tuple[str | None, str]]()
        self._to_check = collections.Counter[tuple[str | None, str]]()

    def start(self, is_ascii: bool) -> None:
        pass

    def add(self, events: Sequence[Any]) -> None:
        for it in _counts(events):
            self._events[it.day, it.label] += it.events
            self._to_check[it.day, it.label] += it.to_check

    def print(self, format_name: str) -> None:
        """Prints the numbers as a table, as CSV or as JSON."""
        keys = sorted(self._events, key=lambda it: (it[0] is None, it[0] or "", it[1]))
        counts = [DayCount(day=it[0], label=it[1], events=self._events[it], to_check=self._to_check[it]) for it in keys]
        if format_name == "table":
            show(_day_table(counts))
        elif format_name == "json":
            write(printing.as_json(counts))
        else:
            write_csv(printing.as_csv(counts, [field.name for field in dataclasses.fields(DayCount)]))


def _counts(events: Sequence[Any]) -> list[DayCount]:
    from mucil_jax.learner.joining import count_by_day  # `--help` starts sooner without.

    return count_by_day(events)


def _day_table(counts: Sequence[DayCount]) -> list[str]:
    """Returns a row for each day that has events, with a column for each class, and how many of all are in doubt."""
    classes = sorted({it.label for it in counts})
    days: dict[str, list[DayCount]] = {}
    for it in counts:
        days.setdefault(it.day or "no time", []).append(it)
    rows = [["Events by day", *classes, "Of which to check"]]
    for day, own in (days | {"All": list(counts)}).items():
        events = [sum(it.events for it in own if it.label == name) for name in classes]
        rows.append([day, *map(str, events), str(sum(it.to_check for it in own))])
    return aligned(rows)
