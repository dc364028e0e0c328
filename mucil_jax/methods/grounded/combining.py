"""Joining the memories of several seeing models, so that the result needs none of their photos."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.methods.protocol import State


def without_photos(state: State) -> State:
    """Drops the sketches, which take most of a state's room, and which the records have too."""
    return dataclasses.replace(state, memory={**state.memory, "photos": None, "sample": None, "marked": None})


def joined(states: Sequence[State], keys: Mapping[int, int], gone: Collection[int]) -> Memory:
    """Returns a memory with no learned photo, but with all the clicks, and all that SigLIP has said.

    Args:
        states: The models'. Where two have clicked on one part of one photo, the first holds.
        keys: Leads from a shared photo's key to that of the copy that is kept.
        gone: The keys of the photos of which nothing may stay.
    """
    memories = [Memory.of(it) for it in reversed(states)]
    pairs = {keys.get(key, key): pair for it in memories for key, pair in it.pairs.items()}
    clicks = {(keys.get(key, key), part): own for it in memories for (key, part), own in it.clicks.items()}
    return Memory(
        subject=memories[0].subject,
        about="several subjects",  # Any text here has the next fit settle the subject again.
        pairs={key: pair for key, pair in pairs.items() if key not in gone},
        sentences={text: row for it in memories for text, row in it.sentences.items()},
        clicks={click: own for click, own in clicks.items() if click[0] not in gone},
    )
