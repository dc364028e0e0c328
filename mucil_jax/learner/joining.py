"""Making one answer of the answers for a burst's frames, and counting such events by day."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import label_lists, names
from mucil_jax.learner.outputs import Answer, Burst, DayCount, Presence

# A frame votes with its probabilities to this power, so that one clear view outweighs a few poor ones.
_POWER = 4
_EMPTY = (
    "empty",
    "empties",
    "blank",
    "blanks",
    "nothing",
    "none",
    "no animal",
    "no animals",
    "background",
    "false trigger",
    "false triggers",
    "misfire",
    "ghost",
    "leer",
    "vide",
    "vacio",
    "vacío",
    "vazio",
    "vuoto",
)


def empty_classes(classes: Collection[str], aside: str) -> set[str]:
    """Returns the classes whose names mean that nothing is there, or else the one that is set aside.

    Beside `empty`, a class that is set aside is something like cattle, which empty frames must not outweigh.
    """
    named = {name for name in classes if names.loose(name) in map(names.loose, _EMPTY)}
    return named or {aside}.intersection(classes)


def joined(frames: Sequence[Answer], empty: set[str], is_multi_label: bool) -> tuple[int, Answer]:
    """Returns the position of the frame that shows an event's class best, and the event's answer.

    Only the frames that show something vote for the class, so that no number of empty ones outweighs an animal. The
    answer is the best frame's, with the other classes that were seen. An event in which nothing is seen gets the
    answer of its most doubtful frame.

    Args:
        frames: Each frame's answer.
        empty: The classes that mean that nothing is there.
        is_multi_label: Whether the model is. Each class then has its highest probability in any frame.
    """
    shown = [({it.label for it in own.labels} if is_multi_label else {own.label}) - empty for own in frames]
    voters = [frame for frame, own in zip(frames, shown, strict=True) if own]
    if not voters:
        row = max(range(len(frames)), key=lambda it: _doubt(frames[it], empty))
        return row, frames[row]

    pooled = max if is_multi_label else sum
    label = max(sorted(set().union(*shown)), key=lambda name: pooled(it.probabilities[name] ** _POWER for it in voters))
    rows = [row for row, own in enumerate(shown) if label in own]
    row = max(rows, key=lambda it: (frames[it].status == "ok", frames[it].probabilities[label]))
    best = frames[row]
    highest = {name: max(it.probabilities[name] for it in frames) for name in best.probabilities}
    seen = {own.label for it in voters for own in it.labels if is_multi_label or it.status == "ok"} - empty
    boxes = {it.label: it.box for it in best.labels}
    ranked = sorted(seen, key=lambda name: (-highest[name], name))
    labels = [Presence(label=name, probability=highest[name], box=boxes.get(name)) for name in ranked]
    if is_multi_label:
        rival = max((name for name in highest if name != label), key=highest.__getitem__, default=None)
        return row, dataclasses.replace(
            best,
            label=label,
            probability=highest[label],
            runner_up=rival,
            runner_up_probability=highest[rival] if rival else None,
            predicted=label_lists.joined(ranked),
            probabilities=highest,
            labels=labels,
        )
    is_disputed = best.status == "ok" and any(it.status == "ok" and it.label != label for it in voters)
    return row, dataclasses.replace(
        best,
        status="uncertain" if is_disputed else best.status,
        set_aside=all(it.set_aside for it in frames),
        labels=[
            Presence(label=label, probability=best.probability, box=boxes.get(label)),
            *(it for it in labels if it.label != label),
        ],
    )


def _doubt(frame: Answer, empty: set[str]) -> tuple[bool, bool, float]:
    """Ranks empty frames. One that is not set aside comes first, so that an event is set aside only if all are."""
    chance = sum(probability for name, probability in frame.probabilities.items() if name not in empty)
    return not frame.set_aside, frame.status != "ok", chance


def count_by_day(events: Iterable[Answer]) -> list[DayCount]:
    """Counts events by the day on which they start and by their class. Those without a time come last.

    An event of a multi-label model counts for each of its classes.

    Args:
        events: What `Learner.predict` returns with `bursts=True`.

    Example:
        >>> from mucil_jax import count_by_day
        >>> count_by_day([])
        []
    """
    doubts = collections.defaultdict(list)
    for event in events:
        if not isinstance(event, Burst):
            raise InputError("Only events can be counted by day. Predict with ", Argument("bursts"), ".")
        for label in event.counted_as:
            doubts[event.time and event.time[:10], label].append(event.status != "ok" and not event.set_aside)
    return [
        DayCount(day=day, label=label, events=len(own), to_check=sum(own))
        for (day, label), own in sorted(doubts.items(), key=lambda it: (it[0][0] is None, it[0][0] or "", it[0][1]))
    ]
