"""Reading `pytorch_model.bin` without PyTorch, and without running anything that the file asks for."""

import collections
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

_DTYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}

ReadStorage = Callable[[str, np.dtype, int], np.ndarray]  # From a storage's key, type and length to its elements.


def _tensor(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> np.ndarray:
    """Builds a tensor as a view of its storage."""
    # Unlike `as_strided`, this constructor refuses a view that reaches outside its buffer.
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage.view(np.uint8), offset * size, [step * size for step in strides])


class _TensorUnpickler(pickle.Unpickler):
    """Unpickles dictionaries of tensors as NumPy arrays, and refuses every other class and function."""

    def __init__(self, stream: IO[bytes], storage: ReadStorage) -> None:
        super().__init__(stream, encoding="latin1")
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _DTYPES:
            return np.dtype(_DTYPES[name])
        known = {
            "collections.OrderedDict": collections.OrderedDict,
            "torch._utils._rebuild_tensor_v2": _tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        if f"{module}.{name}" not in known:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain tensors are read")
        return known[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, _, count, *_ = pid
        return self._storage(key, dtype, count)


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Reads the tensors of a file that `torch.save` wrote, in either of its formats."""
    with path.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        return dict(_read_zip(stream) if is_zip else _read_legacy(stream))


def _read_zip(stream: IO[bytes]) -> Any:
    """Reads the format of PyTorch 1.6 and later: a zip of the tensors' pickle and one file for each storage."""
    with zipfile.ZipFile(stream) as archive:
        root = archive.namelist()[0].split("/")[0]
        with archive.open(f"{root}/data.pkl") as index:
            return _TensorUnpickler(
                index, lambda key, dtype, _: np.frombuffer(archive.read(f"{root}/data/{key}"), dtype)
            ).load()


def _read_legacy(stream: IO[bytes]) -> Any:
    """Reads the older format: three header pickles, the tensors' pickle, a list of storages, then each one's bytes."""
    storages: dict[str, np.ndarray] = {}

    def load() -> Any:
        return _TensorUnpickler(
            stream, lambda key, dtype, count: storages.setdefault(key, np.empty(count, dtype))
        ).load()

    *_, tensors, keys = (load() for _ in range(5))
    for key in keys:
        stream.read(8)  # The element count again.
        storages[key][:] = np.frombuffer(stream.read(storages[key].nbytes), storages[key].dtype)
    return tensors
