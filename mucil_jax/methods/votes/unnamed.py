"""A state whose votes and motifs are fitted, and which SigLIP has not described yet. It can answer and explain."""

import dataclasses

from mucil_jax.errors import Call, Fix, Message
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.methods.grounded.sketches import mean_token
from mucil_jax.methods.protocol import State

WAITING = "The model has not finished learning its concepts, so one that is not seen may be there."
NOTICE = Message(WAITING, Fix("Give it its photos again, with ", Call("learn"), "."))


def is_unnamed(state: State) -> bool:
    """Tells whether any method's state is such a one."""
    return state.info.get("awaits_teacher") is True


def marked(state: State, as_unnamed: bool) -> State:
    return dataclasses.replace(state, info={**state.info, "awaits_teacher": as_unnamed})


def of(state: State, memory: Memory) -> State:
    """Puts the new memory into a state. Its old concepts keep their detectors, and the new ones are never seen."""
    mean = state.model.get("mean", mean_token(memory.kept.sketches))
    detectors = Detectors.blind(len(memory.concepts), len(mean))
    if "detectors" in state.model:
        old_column = {concept: column for column, concept in enumerate(state.info["concepts"])}
        kept = {column: old_column[it] for column, it in enumerate(memory.concepts) if it in old_column}
        for new, old in zip(detectors, Detectors(**state.model["detectors"]), strict=True):
            new[list(kept)] = old[list(kept.values())]
    model = {**state.model, "mean": mean, "detectors": detectors._asdict()}
    pairs = {key: pair for key, pair in memory.pairs.items() if key in memory.kept.keys}
    state = marked(dataclasses.replace(state, model=model), True)
    return dataclasses.replace(memory, pairs=pairs).into(state)


def without_detectors(state: State) -> State:
    """Drops all that was fitted for the concepts, which holds traces of the photos."""
    model = {name: it for name, it in state.model.items() if name not in ("mean", "bridge", "pointers", "detectors")}
    return dataclasses.replace(state, model=model)
