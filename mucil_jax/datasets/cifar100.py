"""CIFAR-100 (Krizhevsky, 2009), from either official archive, class folders or TFDS."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts, tfds
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import DamagedError
from mucil_jax.files.images import ArrayImage
from mucil_jax.runtime import download

ARCHIVE = download.Archive(
    name="cifar100",
    url="https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    size=168_513_733,
    sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)


def load(config: DataConfig) -> Dataset:
    """Loads CIFAR-100 with its shipped concepts. It is downloaded unless `data.path` or `data.tfds` is set."""
    dataset = tfds.read(config) if config.tfds else _read(config.path or str(download.unpacked(ARCHIVE)))
    return dataclasses.replace(dataset, concepts=lambda: shipped_concepts("cifar100"))


def _is_binary(root: Path) -> bool:
    return (root / "train.bin").is_file() and (root / "fine_label_names.txt").is_file()


def _is_python(root: Path) -> bool:
    return (root / "train").is_file() and (root / "meta").is_file()


def _holds_data(root: Path) -> bool:
    return _is_binary(root) or _is_python(root) or layouts.has_class_folders(root)


def _read(path: str) -> Dataset:
    """Reads a local copy in any of its layouts."""
    expected = f"cifar-100-binary, cifar-100-python, or {layouts.LAYOUT}"
    root = layouts.find_root(path, _holds_data, expected)
    if layouts.has_class_folders(root):
        return layouts.read_labelled(root)
    try:
        if _is_binary(root):
            classes = (root / "fine_label_names.txt").read_text(encoding="utf-8").split()
            return Dataset(classes, _binary_split(root, "train"), _binary_split(root, "test"))
        classes = list(_unpickle(root / "meta")["fine_label_names"])
        return Dataset(classes, _python_split(root, "train"), _python_split(root, "test"))
    except (OSError, ValueError, KeyError, EOFError, pickle.UnpicklingError) as error:
        raise DamagedError(f"The CIFAR-100 files in {root} are damaged ({error}). Unpack the archive again.") from error


def _binary_split(root: Path, name: str) -> Split:
    """Reads a file whose records are a coarse label, a fine label and the pixels."""
    records = np.fromfile(root / f"{name}.bin", np.uint8).reshape(-1, 2 + 3 * 32 * 32)
    return _split(name, records[:, 2:], records[:, 1])


def _python_split(root: Path, name: str) -> Split:
    content = _unpickle(root / name)
    return _split(name, content["data"], content["fine_labels"])


def _split(name: str, planes: np.ndarray, labels: Any) -> Split:
    """Makes a split from rows that each hold an image's red, green and blue planes."""
    pixels = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    images = [ArrayImage(f"{name}/{row:05d}", image) for row, image in enumerate(pixels)]
    return Split(images, np.array(labels, np.int32))


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that builds NumPy arrays and nothing else, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        allowed = {"numpy.ndarray", "numpy.dtype", "numpy._core.multiarray._reconstruct", "_codecs.encode"}
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} has no place in them")
        return super().find_class(module, name)


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        return _ArrayUnpickler(stream, encoding="latin1").load()
