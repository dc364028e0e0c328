"""Against real TFDS, which prepares its own `cifar100` from a small archive in the official format."""

import importlib.util
import sys

import numpy as np
import pytest

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import tfds
from mucil_jax.datasets.registry import DATASETS
from mucil_jax.errors import ResourceError

PIXELS = np.random.RandomState(0).randint(0, 256, (6, 32, 32, 3), np.uint8)
LABELS = [1, 0, 1, 2, 2, 0]

# Runs before the real command: TFDS is handed the local archive in place of the download.
LOCAL_ARCHIVE = """
import functools, pathlib, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.download.DownloadManager.download_and_extract = lambda self, url: pathlib.Path({source!r})
tfds.core.DatasetBuilder.download_and_prepare = functools.partialmethod(
    tfds.core.DatasetBuilder.download_and_prepare, file_format={file_format!r}
)
"""


def write_source(source):
    root = source / "cifar-100-binary"
    root.mkdir(parents=True)
    (root / "fine_label_names.txt").write_text("\n".join(["apple", "aquarium_fish", *(f"c{i}" for i in range(98))]))
    (root / "coarse_label_names.txt").write_text("\n".join(f"group{i}" for i in range(20)))
    records = np.column_stack([[9] * 6, LABELS, PIXELS.transpose(0, 3, 1, 2).reshape(6, -1)]).astype(np.uint8)
    records[:4].tofile(root / "train.bin")
    records[4:].tofile(root / "test.bin")
    return source


@pytest.mark.tfds
@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_tfds_prepares_a_data_set_and_we_read_it_without_tensorflow(tmp_path, monkeypatch, file_format):
    prelude = LOCAL_ARCHIVE.format(source=str(write_source(tmp_path / "source")), file_format=file_format)
    monkeypatch.setattr(tfds, "_PREPARE", prelude + tfds._PREPARE)
    config = DataConfig(tfds="cifar100", path=str(tmp_path / "tfds"))
    dataset = DATASETS["cifar100"](config)
    assert list(dataset.classes[:2]) == ["apple", "aquarium_fish"]
    for split, rows in ((dataset.train, range(4)), (dataset.test, range(4, 6))):
        found = {(image.load().tobytes(), label) for image, label in zip(split.images, split.labels, strict=True)}
        assert found == {(PIXELS[row].tobytes(), LABELS[row]) for row in rows}
    assert "tensorflow" not in sys.modules

    monkeypatch.setattr(tfds, "_PREPARE", "raise SystemExit('prepared twice')")
    kept = tfds.read(config, keep=lambda classes: ["c0", "apple"])
    assert (sorted(kept.train.labels), sorted(kept.test.labels)) == ([0, 1], [0, 1])


def test_without_tensorflow_an_unprepared_data_set_names_the_extra(tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "tensorflow" else find_spec(name, *a)
    )
    with pytest.raises(ResourceError, match="`tfds` extra"):
        DATASETS["folder"](DataConfig(tfds="cifar100", path=str(tmp_path)))
