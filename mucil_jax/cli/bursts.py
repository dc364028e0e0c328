"""Prints events, and their numbers by class and day."""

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


def print_days(events: Sequence[Any], format_name: str) -> None:
    """Prints the numbers of events by class and day, as a table, as CSV or as JSON."""
    counts = _counts(events)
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
