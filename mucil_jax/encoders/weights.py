"""Reading a checkpoint's tensors by their PyTorch names, whichever file format holds them."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from jaxtyping import Float, Int

from mucil_jax.encoders.fingerprints import fingerprint as fingerprint
from mucil_jax.encoders.hub import HubModel
from mucil_jax.errors import DamagedError, listing

Params = dict[str, Any]


@contextlib.contextmanager
def _read_errors(path: Path, model: str) -> Iterator[None]:
    """Turns a failure to parse a weight file into advice."""
    try:
        yield
    except Exception as error:  # Each format's parser has error types of its own.
        raise DamagedError(f"Cannot read {path}: {error}. Delete it and download {model} again.") from error


@dataclasses.dataclass(frozen=True)
class LazyTensor:
    """A tensor that stays in its safetensors file, which is memory-mapped to read only what is asked for."""

    path: Path
    name: str
    shape: tuple[int, ...]
    model: str  # For messages.

    def read(self) -> np.ndarray:
        """Reads the whole tensor."""
        with _read_errors(self.path, self.model), safetensors.safe_open(self.path, "numpy") as file:
            return file.get_tensor(self.name)

    def __getitem__(self, rows: Int[np.ndarray, "*index"]) -> Float[np.ndarray, "*index width"]:
        """Reads the given rows of a table."""
        distinct, places = np.unique(rows, return_inverse=True)
        with _read_errors(self.path, self.model), safetensors.safe_open(self.path, "numpy") as file:
            table = file.get_slice(self.name)
            found = np.concatenate([table[row : row + 1] for row in distinct.tolist()])
        return found[places.reshape(rows.shape)]


@dataclasses.dataclass(frozen=True)
class LazyKernel:
    """A linear layer's kernel in Flax's layout. It stays in its file, and `np.asarray` reads it."""

    weight: LazyTensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weight.shape[::-1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.weight.read(), dtype or np.float32).T


def _read_flax_file(path: Path) -> dict[str, np.ndarray]:
    """Reads `flax_model.msgpack`, and gives its tensors PyTorch's names and layouts."""
    import flax

    tree = flax.serialization.msgpack_restore(path.read_bytes())
    tensors = {}
    for (*module, name), value in flax.traverse_util.flatten_dict(tree).items():
        if name == "kernel":
            value = value.T if value.ndim == 2 else value.transpose(3, 2, 0, 1)
        tensors[".".join([*module, "weight" if name in ("kernel", "scale", "embedding") else name])] = value
    return tensors


def _open(path: Path, model: str) -> Mapping[str, np.ndarray | LazyTensor]:
    """Lists the tensors of a safetensors file, or reads all those of a file in another format."""
    from mucil_jax.encoders.torch_files import read_torch_file  # Its number types are slow to import.

    with _read_errors(path, model):
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy") as file:
                names = file.keys()
                return {name: LazyTensor(path, name, tuple(file.get_slice(name).get_shape()), model) for name in names}
        return _read_flax_file(path) if path.suffix == ".msgpack" else read_torch_file(path)


def dense_params(weight: np.ndarray, bias: np.ndarray | None) -> Params:
    """Converts a PyTorch linear layer to Flax's. A patch convolution becomes one on (row, column, channel) vectors."""
    kernel = weight.T if weight.ndim == 2 else weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
    params = {"kernel": np.ascontiguousarray(kernel)}
    if bias is not None:
        params["bias"] = bias
    return params


class Tensors:
    """Hands out one model's tensors in Flax's layouts, and checks that none is missing or left over.

    From a safetensors file, only the tensors that are taken are read.

    Args:
        checkpoint: Where they are.
        prefixes: What a task model or a wrapper may put in front of their names.
        unused: A pattern for the tensors that are known to play no part.
        defers_kernels: Whether `dense` gives a `LazyKernel` where it can.

    Attributes:
        paths: The files that hold the tensors.
    """

    def __init__(
        self, checkpoint: HubModel, prefixes: Sequence[str], unused: str, defers_kernels: bool = False
    ) -> None:
        self.paths = [path.absolute() for path in checkpoint.weight_paths()]
        self._checkpoint = checkpoint
        self._defers_kernels = defers_kernels
        self._unused = re.compile(f"{unused}|.*position_ids$")
        self._left: dict[str, np.ndarray | LazyTensor] = {}
        for path in self.paths:
            for name, tensor in _open(path, checkpoint.name).items():
                for prefix in prefixes:
                    name = name.removeprefix(prefix)
                # Old BERT files call a LayerNorm's tensors gamma and beta.
                self._left[re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take_unread(self, name: str) -> np.ndarray | LazyTensor:
        """Marks a tensor as used and returns it, still on disk if the format allows."""
        if name not in self._left:
            raise self._checkpoint.unusable(f"lacks the tensor {name}")
        return self._left.pop(name)

    def take(self, name: str) -> np.ndarray:
        """Marks a tensor as used and returns it in float32."""
        tensor = self.take_unread(name)
        return np.asarray(tensor.read() if isinstance(tensor, LazyTensor) else tensor, np.float32)

    def dense(self, name: str, bias: bool = True) -> Params:
        """Takes the parameters of a linear layer or a patch convolution."""
        weight = self._left.get(f"{name}.weight")
        if self._defers_kernels and bias and isinstance(weight, LazyTensor) and len(weight.shape) == 2:
            self.take_unread(f"{name}.weight")
            return {"kernel": LazyKernel(weight), "bias": self.take(f"{name}.bias")}
        return dense_params(self.take(f"{name}.weight"), self.take(f"{name}.bias") if bias else None)

    def norm(self, name: str) -> Params:
        """Takes the parameters of a LayerNorm."""
        return {"scale": self.take(f"{name}.weight"), "bias": self.take(f"{name}.bias")}

    def finish(self, params: Params, expected: Params) -> Params:
        """Returns `params`, after checking that no tensor is left over and that they have the shapes of `expected`."""
        extra = [name for name in self._left if not self._unused.match(name)]
        if extra:
            raise self._checkpoint.unusable(f"has tensors that this architecture does not: {listing(extra, 3)}")
        import flax

        wanted = flax.traverse_util.flatten_dict(expected, sep=".")
        found = flax.traverse_util.flatten_dict(params, sep=".")
        wrong = [name for name in wanted if wanted[name].shape != found[name].shape]
        if wrong:
            raise self._checkpoint.unusable(
                f"has tensors whose shapes disagree with its config.json: {listing(wrong, 3)}"
            )
        return params
