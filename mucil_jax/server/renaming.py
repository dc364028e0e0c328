"""Following classes from an earlier state of a model to the present one, through renames, merges and undos."""

from collections.abc import Collection, Iterable

from mucil_jax.model import events
from mucil_jax.model.history import History

# What leaves every photo's probabilities as they were.
_HARMLESS = (
    events.ClassRenamed
    | events.NameReleased
    | events.SetAsideChosen
    | events.LabelKept
    | events.MotifNamed
    | events.ImagesMoved
    | events.CorrectionsConfirmed
)


def present_names(timeline: History, standing: Collection[int], classes: Iterable[str]) -> dict[str, str]:
    """Returns what each of some classes is now called. One that was removed is left out.

    Args:
        timeline: The model's, now.
        standing: That of its timeline at the time when the classes had those names.
        classes: Those names.
    """
    now = {name: name for name in classes}
    for change, is_undone in _way(timeline, standing):
        # One edit may swap two names, so its renames count as a single step.
        steps = [(it.old, it.new) for it in change if isinstance(it, events.ClassRenamed)]
        if is_undone:
            back = {new: old for old, new in steps}
            added = {name for it in change if isinstance(it, events.ClassesAdded) for name in it.names}
            now = {first: back.get(name, name) for first, name in now.items() if name not in added}
            continue
        renames: dict[str, str] = {}
        for event in (*change, None):
            if isinstance(event, events.ClassRenamed):
                renames[event.old] = event.new
                continue
            now = {first: renames.get(name, name) for first, name in now.items()} if renames else now
            renames = {}
            if isinstance(event, events.ClassMerged):
                now = {first: event.target if name == event.name else name for first, name in now.items()}
            elif isinstance(event, events.ClassRemoved):
                now = {first: name for first, name in now.items() if name != event.name}
    return now


def has_new_answers(timeline: History, standing: Collection[int]) -> bool:
    """Tells whether the model may answer differently from when its timeline had that `standing`."""
    is_taken_back = not set(standing) <= set(timeline.made)  # As the first stage of a cancelled lesson is.
    return is_taken_back or any(not isinstance(it, _HARMLESS) for own, _ in _way(timeline, standing) for it in own)


def _way(timeline: History, standing: Collection[int]) -> list[tuple[tuple[events.Event, ...], bool]]:
    """Lists the changes that have been undone since, the last first, and then those that have been made."""
    undone = [(it.events, True) for it in reversed(timeline.changes) if it.undone and it.revision in standing]
    return undone + [(it.events, False) for it in timeline.changes if not it.undone and it.revision not in standing]
