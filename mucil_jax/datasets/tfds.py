"""Image data sets from TensorFlow Datasets. TensorFlow prepares them in a child process, and is never imported here."""

import functools
import importlib.util
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError, Fix, ResourceError, Setting, UnsupportedError
from mucil_jax.files import names
from mucil_jax.files.images import EncodedImage, ImageSource, read_part
from mucil_jax.runtime import download
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.storage import user_path

# Reads one serialised example.
ReadRecord = Callable[[], bytes]

_PREPARE = """
import sys
import tensorflow_datasets as tfds
try:
    tfds.builder(sys.argv[1], data_dir=sys.argv[2] or None).download_and_prepare()
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


class _Listing(NamedTuple):
    """A split's records with TFDS's labels, and the class names that the records give for those labels."""

    data_set: str
    name: str
    records: list[ReadRecord]
    labels: list[int]
    class_names: dict[int, str]

    def split(self, label_of: dict[int, int]) -> Split:
        """Maps TFDS's labels to ours, and leaves out the images with other labels."""
        rows = [row for row, label in enumerate(self.labels) if label in label_of]
        labels = np.array([label_of[self.labels[row]] for row in rows], np.int32)
        return Split([self._image(row) for row in rows], labels)

    def _image(self, row: int) -> ImageSource:
        place = f"{row} of {self.data_set}'s {self.name} split"
        return EncodedImage(f"{self.name}/{row:07d}", place, functools.partial(_image_bytes, self.records[row]))


def read(config: DataConfig, keep: Callable[[list[str]], list[str]] = list) -> Dataset:
    """Reads the data set `data.tfds`, with `data.path` as TFDS's data folder. `keep` chooses and orders classes."""
    builder = _prepared_builder(config.tfds, str(user_path(config.path)) if config.path else "")
    features = builder.info.features
    splits = builder.info.splits
    if not ("image" in features and "label" in features and hasattr(features["label"], "names") and "train" in splits):
        raise UnsupportedError(
            f"The TFDS data set {config.tfds} needs a train split with an 'image' and a class 'label'."
        )
    train = _listing(builder, "train")
    tfds_labels = {name: label for label, name in enumerate(features["label"].names)}
    aliases = {}
    # Some data sets, such as CUB, only number their labels, and put the class's name in each record.
    is_named_by_records = len(set(train.class_names.values())) == len(train.class_names) > 0
    if is_named_by_records and all(name == str(label) for name, label in tfds_labels.items()):
        tfds_labels = {name: label for label, name in sorted(train.class_names.items())}
        aliases = {name: [str(label)] for name, label in tfds_labels.items()}
    classes = keep(list(tfds_labels))
    label_of = {tfds_labels[name]: label for label, name in enumerate(classes)}
    # ImageNet's test split has no labels, so the validation split stands in.
    tests = (_listing(builder, name).split(label_of) for name in ("test", "validation") if name in splits)
    test = next((split for split in tests if len(split)), Split([], np.zeros(0, np.int32)))
    return Dataset(classes, train.split(label_of), test, aliases=aliases)


def _prepared_builder(name: str, data_dir: str) -> Any:
    """Returns TFDS's builder for a data set, which is prepared first if need be."""
    from tensorflow_datasets.core import read_only_builder, registered

    def find() -> Any:
        try:
            return read_only_builder.builder_from_files(name, data_dir=data_dir or None)
        except registered.DatasetNotFoundError:
            return None
        except ValueError as error:
            raise ConfigError(f"Cannot open the TFDS data set {name!r}: {error}") from error

    builder = find()
    if builder is None:
        _prepare(name, data_dir)
        builder = find()
    if builder is None:
        fix = Fix("Give ", Setting("data.tfds"), " as name/config:version.")
        raise ConfigError(f"TFDS prepared {name!r}, but it is not there.", fix)
    return builder


def _prepare(name: str, data_dir: str) -> None:
    """Downloads and prepares a data set in a child process that cannot see the GPU."""
    if download.is_offline():
        raise download.offline_error(f"The TFDS data set {name}")
    if importlib.util.find_spec("tensorflow") is None:
        raise ResourceError(
            f"The TFDS data set {name!r} is not prepared in {data_dir or 'the TFDS data folder'}, and preparing it "
            "needs TensorFlow.",
            Fix("Install this package's 'tfds' extra, or set ", Setting("data.path"), " to where it is prepared."),
        )
    log.info("Preparing %s with TFDS.", name)
    command = [sys.executable, "-c", _PREPARE, name, data_dir]
    if subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, stdout=2, check=False).returncode:
        raise ResourceError(
            f"TFDS could not prepare {name!r}; its reason is above.",
            Fix("A local copy works without ", Setting("data.tfds"), "."),
        )


def _tfrecords(path: Path) -> Iterator[ReadRecord]:
    """Yields a reader for each record of a TFRecord file: an 8-byte length, a 4-byte checksum, data and a checksum."""
    with path.open("rb") as stream:
        while header := stream.read(12):
            (size,) = struct.unpack_from("<Q", header)
            yield functools.partial(read_part, path, stream.tell(), size)
            stream.seek(size + 4, os.SEEK_CUR)


def _records(builder: Any, split: str) -> Iterator[ReadRecord]:
    """Yields a reader for each record of a split, in either of the file formats that can be read without TensorFlow."""
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    if file_format == "tfrecord":
        for path in builder.info.splits[split].filepaths:
            yield from _tfrecords(Path(path))
    elif file_format == "array_record":
        source = builder.as_data_source(split).data_source
        lock = threading.Lock()

        def record(index: int) -> bytes:
            with lock:
                return source[index]

        yield from (functools.partial(record, index) for index in range(len(source)))
    else:
        raise UnsupportedError(f"{builder.name} is stored as {file_format}. Prepare it as tfrecord or array_record.")


def _features(record: ReadRecord) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record()).features.feature


def _image_bytes(record: ReadRecord) -> bytes:
    return _features(record)["image"].bytes_list.value[0]


def _class_name(features: Any) -> str:
    """Returns the class name in a record, or "". The image's folder has it as the data set's makers spelled it."""

    def text(key: str) -> str:
        return b"".join(features[key].bytes_list.value).decode(errors="replace") if key in features else ""

    name = text("label_name")
    folder = PurePosixPath(text("image/filename")).parent.name
    return folder if name and names.loose(folder) == names.loose(name) else name


def _listing(builder: Any, name: str) -> _Listing:
    """Reads every record of a split once, for its label."""
    found = _Listing(builder.name, name, records=[], labels=[], class_names={})
    with progress(f"Listing {builder.name} {name}", builder.info.splits[name].num_examples) as advance:
        for record in _records(builder, name):
            fields = _features(record)
            label = fields["label"].int64_list.value[0]
            found.records.append(record)
            found.labels.append(label)
            if label not in found.class_names and (class_name := _class_name(fields)):
                found.class_names[label] = class_name
            advance()
    return found
