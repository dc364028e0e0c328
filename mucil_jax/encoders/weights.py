"""A checkpoint's tensors under their PyTorch names, whichever file format holds them."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.serialization
import flax.traverse_util
import jax
import numpy as np
import safetensors.numpy

from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.torch_files import read_torch_file
from mucil_jax.errors import MucilError, listing

# The smaller and safer formats come first.
_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "flax_model.msgpack",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

Params = dict[str, Any]


def _read_flax_file(path: Path) -> dict[str, np.ndarray]:
    tensors = {}
    for (*module, name), value in flax.traverse_util.flatten_dict(
        flax.serialization.msgpack_restore(path.read_bytes())
    ).items():
        if name == "kernel":
            value = value.T if value.ndim == 2 else value.transpose(3, 2, 0, 1)
        tensors[".".join([*module, "weight" if name in ("kernel", "scale", "embedding") else name])] = value
    return tensors


def _read(checkpoint: HubModel, path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix == ".json":
            shards = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
            return {k: v for shard in shards for k, v in _read(checkpoint, checkpoint.require([shard])).items()}
        if path.suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        return _read_flax_file(path) if path.suffix == ".msgpack" else read_torch_file(path)
    except MucilError:
        raise
    except Exception as error:  # Each format's parser has error types of its own.
        raise MucilError(f"Cannot read {path}: {error}. Delete it and download {checkpoint.name} again.") from error


class Tensors:
    """Hands out one model's tensors in Flax's layouts, and checks that none is missing or left over.

    Args:
        checkpoint: Where they are.
        prefixes: What a task model or a wrapper may put in front of their names.
        unused: A pattern for the tensors that are known to play no part.
    """

    def __init__(self, checkpoint: HubModel, prefixes: Sequence[str], unused: str) -> None:
        self._checkpoint, self._unused = checkpoint, re.compile(f"{unused}|.*position_ids$")
        self._left = {}
        for name, value in _read(checkpoint, checkpoint.require(_FILES)).items():
            for prefix in prefixes:
                name = name.removeprefix(prefix)
            self._left[re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))] = value

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str) -> np.ndarray:
        if name not in self._left:
            raise self._error(f"lacks the tensor {name}")
        return np.asarray(self._left.pop(name), np.float32)

    def dense(self, name: str, bias: bool = True) -> Params:
        """A linear layer; or a patch convolution, as a linear layer on (row, column, channel) vectors."""
        weight = self.take(f"{name}.weight")
        kernel = weight.T if weight.ndim == 2 else weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        return {"kernel": np.ascontiguousarray(kernel)} | ({"bias": self.take(f"{name}.bias")} if bias else {})

    def norm(self, name: str) -> Params:
        return {"scale": self.take(f"{name}.weight"), "bias": self.take(f"{name}.bias")}

    def finish(self, params: Params, expected: Params) -> Params:
        """Returns `params`, once it is sure that they use every tensor and have the shapes of `expected`."""
        if extra := [name for name in self._left if not self._unused.match(name)]:
            raise self._error(f"has tensors that this architecture does not: {listing(extra, 3)}")
        ours, theirs = (flax.traverse_util.flatten_dict(tree, sep=".") for tree in (expected, params))
        if wrong := [name for name in ours if ours[name].shape != theirs[name].shape]:
            raise self._error(f"has tensors whose shapes disagree with its config.json: {listing(wrong, 3)}")
        return params

    def _error(self, problem: str) -> MucilError:
        return MucilError(f"{self._checkpoint.name} {problem}. Set `{self._checkpoint.key}` to another model.")


def fingerprint(params: Mapping[str, Any], *settings: object) -> str:
    """Saved models hold this, so it must never change: a setting added later may count only where it is in use."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()
