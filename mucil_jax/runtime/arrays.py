"""Nested dicts and lists of arrays on disk: Orbax holds the arrays, and JSON their nesting. There are no pickles.

A model's revisions have NumPy files instead, which they can share, and which are read without any slow import.
"""

import contextlib
import io
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.errors import DamagedError, UnsupportedError
from mucil_jax.runtime import storage
from mucil_jax.runtime.deferred import jax
from mucil_jax.runtime.shared_files import SharedFiles

PyTree = Any

_PLAIN_FILE = "arrays.npz"
_LEAST_SHARED_BYTES = 4096  # A file of its own would take more room than a smaller array does.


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
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _restore(folder: Path, names: list[str]) -> dict[str, np.ndarray]:
    """Reads the arrays. Orbax's are read with TensorStore, as Orbax itself would after a far slower import."""
    if (folder / _PLAIN_FILE).is_file():
        with np.load(folder / _PLAIN_FILE) as saved:
            return {name: saved[name] for name in names}

    import tensorstore

    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}).result()
    opened = [tensorstore.open({"driver": "zarr"}, kvstore=store / f"{name}/", read=True) for name in names]
    reading = [array.result().read() for array in opened]
    return {name: array.result() for name, array in zip(names, reading, strict=True)}


def _array_name(number: int) -> str:
    return f"array_{number:04d}"


def save_tree(folder: Path, tree: PyTree, shared: SharedFiles | None = None, is_plain: bool = False) -> None:
    """Writes a tree of arrays into `folder`, which must not exist. Use `storage.staged` to make that atomic.

    With `is_plain`, the arrays go into one NumPy file, if NumPy has their types. With `shared` they do too, but each
    large one goes there. That folder must be in one above `folder`, and the two must move together.
    """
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
        if shared and array.nbytes >= _LEAST_SHARED_BYTES and array.dtype.isbuiltin == 1:
            return {"shared": shared.put_array(array)}
        name = _array_name(len(arrays))
        arrays[name] = array
        return {"array": name}

    described = describe(tree)
    checks = {name: storage.checksum(array) for name, array in arrays.items()}
    header = {"tree": described, "arrays": len(arrays), "checks": checks}
    if shared:
        header["shared"] = Path(os.path.relpath(shared.folder, folder)).as_posix()
    storage.write_json(folder / "tree.json", header)
    if arrays and (is_plain or shared) and all(array.dtype.isbuiltin == 1 for array in arrays.values()):
        (folder / "arrays").mkdir()
        np.savez(folder / "arrays" / _PLAIN_FILE, **arrays)  # type: ignore[arg-type]
    elif arrays:
        try:
            with _without_orbaxs_log(), _checkpointer() as checkpointer:
                checkpointer.save(folder.resolve() / "arrays", arrays)
        except ValueError as error:  # TensorStore reports a full disk so.
            if not (number := re.search(r"os_error_code='(\d+)'", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1])), str(folder)) from error


def _array_names(node: Any) -> list[str]:
    """Lists the arrays that a part of `tree.json` names."""
    if isinstance(node, dict):
        return [node["array"]] if isinstance(node.get("array"), str) else _array_names(list(node.values()))
    return [name for item in node for name in _array_names(item)] if isinstance(node, list) else []


def load_tree(folder: Path, *keys: str) -> PyTree:
    """Reads what `save_tree` wrote, with NumPy arrays as leaves. With `keys`, it reads only `tree[keys[0]]...`."""
    saved = storage.read_json(folder / "tree.json")

    def build(node: Any) -> PyTree:
        if node is None:
            return None
        ((kind, content),) = node.items()
        if kind == "dict":
            return {key: build(value) for key, value in content.items()}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(build, content))
        if kind == "shared":
            *up, name = saved["shared"].split("/")  # The system's own `..` would go astray after a link.
            shared = SharedFiles(folder.parents[len(up) - 1] / name)
            return np.load(io.BytesIO(shared.file(content).contents()))
        return np.zeros(*content) if kind == "empty" else np.asarray(arrays[content])

    try:
        part = saved["tree"]
        for key in keys:
            part = part["dict"][key]
        names = _array_names(part)
        arrays = _restore(folder.resolve() / "arrays", names) if names else {}
        if any(storage.checksum(array) != saved["checks"][name] for name, array in arrays.items()):
            raise ValueError("a checksum differs")
        return build(part)
    except DamagedError:
        raise
    except Exception as error:  # TensorStore raises several types, the bare one included.
        cause = str(error).splitlines()[0][:200]
        raise DamagedError(f"The arrays in {folder} are damaged ({cause}). Restore the folder from a copy.") from error


def count_bytes(tree: PyTree) -> int:
    """Adds up the sizes of a tree's arrays."""
    return sum(leaf.nbytes if hasattr(leaf, "nbytes") else np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
