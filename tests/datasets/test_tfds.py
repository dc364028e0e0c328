"""Against real TFDS, which prepares its own data sets from small archives in the official formats."""

import importlib.util
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

from mucil_jax.benchmark.protocol import load_benchmark
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import cub, tfds
from mucil_jax.datasets.registry import DATASETS
from mucil_jax.errors import ResourceError
from mucil_jax.methods.registry import resolve_config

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
def test_tfds_prepares_array_records_and_we_read_them_without_tensorflow(tmp_path, monkeypatch):
    prelude = LOCAL_ARCHIVE.format(source=str(write_source(tmp_path / "source")), file_format="array_record")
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


# CUB's builder reads its images from the archive, and its tables and masks from the unpacked folders.
LOCAL_CUB = """
import pathlib, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
source = pathlib.Path({source!r})
tfds.download.DownloadManager.download = lambda self, urls: [source / "cub.tgz"]
tfds.download.DownloadManager.download_and_extract = lambda self, urls: [source, source / "segmentations"]
"""
BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross"]


def write_jpeg(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(PIXELS[row]).save(path, "JPEG")
    return path


def write_cub(source):
    """Writes three species, with a training and a test image of each."""
    root = source / "CUB_200_2011"
    files = [f"{BIRDS[row // 2]}/Bird_{row}.jpg" for row in range(6)]
    (source / "segmentations").mkdir(parents=True)
    for row, file in enumerate(files):
        write_jpeg(root / "images" / file, row)
        Image.new("L", (32, 32)).save(source / "segmentations" / f"Bird_{row}.png")
    tables = {"images": files, "classes": BIRDS, "train_test_split": [1, 0] * 3, "bounding_boxes": ["1 1 9 9"] * 6}
    tables |= {"image_class_labels": [1, 1, 2, 2, 3, 3], "attributes": ["has_wing_color::blue", "has_shape::owl"]}
    for name, rows in tables.items():
        (root / f"{name}.txt").write_text("".join(f"{number} {row}\n" for number, row in enumerate(rows, 1)))
    (root / "attributes").mkdir()
    (root / "attributes" / "class_attribute_labels_continuous.txt").write_text("50 0\n0 50\n50 50\n")
    with tarfile.open(source / "cub.tgz", "w:gz") as tar:
        tar.add(root, root.name)
    return source


def labelled_pixels(split):
    return sorted((label, image.load().tobytes()) for image, label in zip(split.images, split.labels, strict=True))


@pytest.mark.tfds
def test_cubs_numbered_labels_get_their_names_and_concepts(tmp_path, monkeypatch):
    source = write_cub(tmp_path / "source")
    monkeypatch.setattr(tfds, "_PREPARE", LOCAL_CUB.format(source=str(source)) + tfds._PREPARE)
    monkeypatch.setattr(cub.download, "unpacked", lambda archive: source)
    values = {"data.name": "cub", "data.tfds": "caltech_birds2011", "data.path": str(tmp_path / "tfds")}
    found = load_benchmark(resolve_config(values | {"num_experiences": 1}), False, False)
    assert list(found.classes) == BIRDS
    assert found.catalog.lists_by_name()[BIRDS[1]] == ["shape: owl"]
    official = cub.load(DataConfig(path=str(source)))
    assert labelled_pixels(found.train) == labelled_pixels(official.train)
    assert labelled_pixels(found.test) == labelled_pixels(official.test)
    by_number = resolve_config(values | {"num_experiences": 1, "data.class_order": ["2", "0"]})
    assert list(load_benchmark(by_number, False, False).classes) == [BIRDS[2], BIRDS[0]]


@pytest.mark.tfds
def test_imagenets_wnids_get_their_names(tmp_path, monkeypatch):
    manual = tmp_path / "downloads" / "manual"
    manual.mkdir(parents=True)
    with tarfile.open(manual / "ILSVRC2012_img_train.tar", "w") as outer:
        for row, wnid in enumerate(["n01440764", "n01855672", "n15075141"]):
            with tarfile.open(tmp_path / "inner.tar", "w") as inner:
                inner.add(write_jpeg(tmp_path / "image", row), f"{wnid}_1.JPEG")
            outer.add(tmp_path / "inner.tar", f"{wnid}.tar")
    with tarfile.open(manual / "ILSVRC2012_img_val.tar", "w") as tar:
        tar.add(write_jpeg(tmp_path / "image", 3), "ILSVRC2012_val_00000001.JPEG")
    prelude = "import tensorflow_datasets as tfds\ntfds.core.utils.gcs_utils._is_gcs_disabled = True\n"
    monkeypatch.setattr(tfds, "_PREPARE", prelude + tfds._PREPARE)
    dataset = DATASETS["imagenet100"](DataConfig(tfds="imagenet2012", path=str(tmp_path)))
    assert sorted(dataset.classes[label] for label in dataset.train.labels) == ["goose", "tench"]
    assert dataset.test.labels.tolist() == [65]  # The first validation image shows a sea snake.


def test_without_tensorflow_an_unprepared_data_set_names_the_extra(tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "tensorflow" else find_spec(name, *a)
    )
    with pytest.raises(ResourceError, match="'tfds' extra"):
        DATASETS["folder"](DataConfig(tfds="cifar100", path=str(tmp_path)))
