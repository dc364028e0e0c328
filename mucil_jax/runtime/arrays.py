"""Nested dicts and lists of arrays on disk: Orbax holds the arrays, and JSON their nesting. There are no pickles."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mucil_jax.errors import DamagedError, UnsupportedError
from mucil_jax.runtime import storage

PyTree = Any


@contextlib.contextmanager
def _without_orbaxs_log() -> Iterator[None]:
    """Silences Orbax, which logs a traceback for each error that it also raises."""
    logger = logging.getLogger("absl")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _checkpointer() -> Any:
    """Returns an Orbax checkpointer that waits for no other host."""
    import orbax.checkpoint as ocp  # Slow to import, and not needed before the first save.

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, active_processes={host}, barrier_sync_key_prefix=f"host{host}")
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def save_tree(folder: Path, tree: PyTree) -> None:
    """Writes a tree of arrays into `folder`, which must not exist. Use `storage.staged` to make that atomic."""
    arrays: dict[str, np.ndarray] = {}

    def describe(node: PyTree) -> Any:
        if node is None:
            return None
        if isinstance(node, Mapping) and all(isinstance(key, str) for key in node):
            return {"dict": {key: describe(value) for key, value in node.items()}}
        if type(node) in (list, tuple):
            return {type(node).__name__: [describe(item) for item in node]}
        if not isinstance(node, np.ndarray | np.generic | jax.Array | int | float):
            raise UnsupportedError(
                f"A method's state holds a {type(node).__name__}, which cannot be saved. "
                "Build it from arrays, lists, tuples and dicts with string keys."
            )
        array = np.asarray(node)
        if not array.size:  # Orbax refuses these.
            return {"empty": [list(array.shape), array.dtype.name]}
        name = f"array_{len(arrays):04d}"
        arrays[name] = array
        return {"array": name}

    described = describe(tree)
    checks = {name: storage.checksum(array) for name, array in arrays.items()}
    storage.write_json(folder / "tree.json", {"tree": described, "arrays": len(arrays), "checks": checks})
    if arrays:
        try:
            with _without_orbaxs_log(), _checkpointer() as checkpointer:
                checkpointer.save(folder.absolute() / "arrays", arrays)
        except ValueError as error:  # TensorStore reports a full disk so.
            if not (number := re.search(r"os_error_code='(\d+)'", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1])), str(folder)) from error


def load_tree(folder: Path) -> PyTree:
    """Reads what `save_tree` wrote, with NumPy arrays as leaves."""
    saved = storage.read_json(folder / "tree.json")

    def build(node: Any) -> PyTree:
        if node is None:
            return None
        ((kind, content),) = node.items()
        if kind == "dict":
            return {key: build(value) for key, value in content.items()}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(build, content))
        return np.zeros(*content) if kind == "empty" else np.asarray(arrays[content])

    try:
        with _checkpointer() as checkpointer:
            arrays = checkpointer.restore(folder.absolute() / "arrays") if saved["arrays"] else {}
        if any(storage.checksum(arrays[name]) != check for name, check in saved.get("checks", {}).items()):
            raise ValueError("a checksum differs")
        return build(saved["tree"])
    except Exception as error:  # TensorStore raises several types, the bare one included.
        cause = str(error).splitlines()[0][:200]
        raise DamagedError(f"The arrays in {folder} are damaged ({cause}). Restore the folder from a copy.") from error


def count_bytes(tree: PyTree) -> int:
    """Adds up the sizes of a tree's arrays."""
    return sum(leaf.nbytes if hasattr(leaf, "nbytes") else np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
