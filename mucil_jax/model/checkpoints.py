"""A method's state after one experience, as a folder that opens without the data or the text encoder.

checkpoint.json   format version, config, encoders, classes, concepts, the method's own JSON
model/            what predicting needs, text anchors included
memory/           what only later learning needs; dropped once a later checkpoint exists
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.config.resolving import flatten, nest, resolve
from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.methods.protocol import Known, State
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import count_bytes, load_tree, save_tree

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """`encoders` holds each one's name, revision and fingerprint. `steps` counts all gradient steps so far.

    An id stays with its class or concept when others are removed. None means that the ids are the positions.
    """

    config: Config
    encoders: Mapping[str, Mapping[str, str]]
    known: Known
    state: State
    steps: int
    seconds: float
    class_ids: Sequence[int] | None = None
    concept_ids: Sequence[int] | None = None


def saved_config(saved: Mapping[str, Any], source: Path) -> Config:
    """A config from its JSON. A key that is newer than the file takes its default."""
    if saved["method"] not in METHODS:
        raise MucilError(
            f"{source} was made by the method {saved['method']!r}, which is not registered. Import the plug-in that "
            "registers it first, for instance with --config or --plugin."
        )
    return resolve(flatten(saved), METHODS[saved["method"]].defaults)


def save(folder: Path, checkpoint: Checkpoint) -> None:
    known, state = checkpoint.known, checkpoint.state
    class_ids = checkpoint.class_ids or range(len(known.classes))
    concept_ids = checkpoint.concept_ids or range(len(known.concepts))
    header = {
        "format_version": FORMAT_VERSION,
        "config": nest(flatten(checkpoint.config)),
        "encoders": checkpoint.encoders,
        "classes": [
            {"id": number, "name": name, "concepts": [concept_ids[column] for column in np.flatnonzero(row).tolist()]}
            for number, name, row in zip(class_ids, known.classes, known.matrix, strict=True)
        ],
        "concepts": [{"id": number, "name": name} for number, name in zip(concept_ids, known.concepts, strict=True)],
        "info": dict(state.info),
        "exemplars": state.exemplars,
        "memory_bytes": count_bytes(state.memory),
        "steps": checkpoint.steps,
        "seconds": checkpoint.seconds,
    }
    anchors = {"classes": known.class_anchors, "concepts": known.concept_anchors}
    with storage.staged(folder) as staging:
        storage.write_json(staging / "checkpoint.json", header)
        save_tree(staging / "model", {"model": state.model, "anchors": anchors})
        save_tree(staging / "memory", state.memory)


def read_header(folder: Path) -> dict[str, Any]:
    return storage.read_versioned(folder / "checkpoint.json", FORMAT_VERSION)


def load(folder: Path, with_memory: bool = False) -> Checkpoint:
    with storage.damage_errors(folder):
        return _load(folder, with_memory)


def _load(folder: Path, with_memory: bool) -> Checkpoint:
    header = read_header(folder)
    config = saved_config(header["config"], folder)
    if with_memory and not (folder / "memory").is_dir():
        raise MucilError(
            f"{folder} can predict but not learn on: only a run's newest checkpoint keeps its memory. "
            "Restore the later checkpoints, or start again in a new folder."
        )
    arrays = load_tree(folder / "model")
    matrix = np.zeros((len(header["classes"]), len(header["concepts"])), bool)
    class_ids, concept_ids = ([entry["id"] for entry in header[key]] for key in ("classes", "concepts"))
    column = {number: position for position, number in enumerate(concept_ids)}
    for label, entry in enumerate(header["classes"]):
        matrix[label, [column[number] for number in entry["concepts"]]] = True
    if matrix.shape != (len(arrays["anchors"]["classes"]), len(arrays["anchors"]["concepts"])):
        raise ValueError("its lists of names do not fit its arrays")
    classes, concepts = (tuple(entry["name"] for entry in header[key]) for key in ("classes", "concepts"))
    known = Known(classes, concepts, matrix, arrays["anchors"]["classes"], arrays["anchors"]["concepts"])
    memory = load_tree(folder / "memory") if with_memory else None
    state = State(arrays["model"], memory, header["exemplars"], header["info"])
    return Checkpoint(
        config, header["encoders"], known, state, header["steps"], header["seconds"], class_ids, concept_ids
    )


def drop_memory(folder: Path) -> None:
    storage.discard(folder / "memory")
    storage.remove_staging(folder)
