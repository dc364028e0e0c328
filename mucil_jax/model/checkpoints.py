"""The core of a saved model, as a folder that opens without the data or the text encoder.

checkpoint.json   format version, config, encoders, any adaptation, classes, concepts, the method's own JSON
model/            what predicting needs, with the text anchors and any tuned weights of the encoder
memory/           what only later learning needs; a run drops it once a later checkpoint exists
"""

import dataclasses
from pathlib import Path
from typing import Any

from mucil_jax.config.resolving import flatten, nest
from mucil_jax.errors import DamagedError
from mucil_jax.methods.protocol import Known, State
from mucil_jax.model import migration
from mucil_jax.model.adaptation import Adaptation
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.model import Model
from mucil_jax.model.settings import saved_config
from mucil_jax.runtime import storage
from mucil_jax.runtime.arrays import count_bytes, load_tree, save_tree
from mucil_jax.runtime.shared_files import SharedFiles

FORMAT_VERSION = 1
HEADER = "checkpoint.json"


def save(folder: Path, model: Model, packed_memory: Any = None, shared: SharedFiles | None = None) -> None:
    """Writes all of a model but its calibration and archive. The folder appears whole or not at all.

    Args:
        folder: Where to write.
        model: The model.
        packed_memory: What to write in place of the method's memory.
        shared: Where the large arrays go, if other checkpoints may have the same ones.
    """
    catalog = model.catalog
    memory = model.state.memory if packed_memory is None else packed_memory
    header = {
        "format_version": FORMAT_VERSION,
        "config": nest(flatten(model.config)),
        "encoders": model.encoders,
        "classes": [
            {"id": class_id, "name": name, "concepts": [catalog.concepts[it] for it in catalog.lists[class_id]]}
            for class_id, name in catalog.classes.items()
        ],
        "concepts": [{"id": concept_id, "name": name} for name, concept_id in catalog.concepts.items()],
        "info": dict(model.state.info),
        "exemplars": model.state.exemplars,
        "memory_bytes": count_bytes(memory),
        "steps": model.steps,
        "seconds": model.seconds,
    }
    arrays = {
        "model": model.state.model,
        "anchors": {"classes": model.known.class_anchors, "concepts": model.known.concept_anchors},
    }
    if model.adaptation:
        header["adaptation"] = dataclasses.asdict(model.adaptation)
    if model.tuned_encoder is not None:
        arrays["tuned_encoder"] = model.tuned_encoder
    with storage.staged(folder) as staging:
        storage.write_json(staging / HEADER, header)
        save_tree(staging / "model", arrays, shared)
        save_tree(staging / "memory", memory, shared)


def read_header(folder: Path) -> dict[str, Any]:
    return storage.read_versioned(folder / HEADER, FORMAT_VERSION)


def load(folder: Path, with_memory: bool = False, *, lessons: int = 1) -> Model:
    """Reads a checkpoint.

    Args:
        folder: What `save` wrote.
        with_memory: Whether to read what only later learning needs.
        lessons: How many lessons led to it, which the folder itself does not say.
    """
    with storage.damage_errors(folder):
        header = read_header(folder)
        config = saved_config(header["config"], folder)
        catalog = _catalog(header)
        arrays = load_tree(folder / "model")
        known = Known(
            classes=tuple(catalog.classes.values()),
            concepts=tuple(catalog.concepts),
            matrix=catalog.matrix,
            class_anchors=arrays["anchors"]["classes"],
            concept_anchors=arrays["anchors"]["concepts"],
        )
        if known.matrix.shape != (len(known.class_anchors), len(known.concept_anchors)):
            raise ValueError("its lists of names do not fit its arrays")
        memory = load_memory(folder) if with_memory else None
        weights = migration.weights(arrays["model"], config.method, known.concepts, folder / "memory")
        return Model(
            config=config,
            encoders=header["encoders"],
            tuned_encoder=arrays.get("tuned_encoder"),
            adaptation=Adaptation(**header["adaptation"]) if "adaptation" in header else None,
            catalog=catalog,
            known=known,
            state=State(model=weights, memory=memory, exemplars=header["exemplars"], info=header["info"]),
            lessons=lessons,
            steps=header["steps"],
            seconds=header["seconds"],
        )


def _catalog(header: dict[str, Any]) -> Catalog:
    concept_names = {entry["id"]: entry["name"] for entry in header["concepts"]}
    return Catalog(
        classes={entry["id"]: entry["name"] for entry in header["classes"]},
        lists={entry["id"]: tuple(concept_names[it] for it in entry["concepts"]) for entry in header["classes"]},
        concepts={name: concept_id for concept_id, name in concept_names.items()},
        next_class_id=len(header["classes"]),
        next_concept_id=len(concept_names),
    )


def load_memory(folder: Path) -> Any:
    """Reads what the method needs to learn more."""
    if not (folder / "memory").is_dir():
        raise DamagedError(
            f"{folder} can predict but not learn on: only a run's newest checkpoint keeps its memory. "
            "Restore the later checkpoints, or start again in a new folder."
        )
    return load_tree(folder / "memory")


def drop_memory(folder: Path) -> None:
    """Deletes what only later learning needs."""
    if (folder / HEADER).is_file() and not folder.is_symlink():
        storage.discard(folder / "memory")
        storage.remove_staging(folder)
