"""Each data set's official layouts, in miniature."""

import dataclasses
import functools
import hashlib
import http.server
import os
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import cifar100, cub, imagenet100
from mucil_jax.errors import DamagedError, InputError, ResourceError
from mucil_jax.runtime import download
from tests import tiny

PIXELS = np.random.RandomState(0).randint(0, 256, (3, 32, 32, 3), np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2).reshape(3, -1)
LABELS = [1, 0, 1]


def write_cifar_binary(parent):
    root = parent / "cifar-100-binary"
    root.mkdir(parents=True)
    (root / "fine_label_names.txt").write_text("apple\naquarium_fish\n\n")
    for split in ("train", "test"):
        np.column_stack([[9] * 3, LABELS, PLANES]).astype(np.uint8).tofile(root / f"{split}.bin")
    return root


def write_cifar_python(parent):
    root = parent / "cifar-100-python"
    root.mkdir(parents=True)
    (root / "meta").write_bytes(pickle.dumps({"fine_label_names": ["apple", "aquarium_fish"]}, protocol=2))
    content = pickle.dumps({"data": PLANES, "fine_labels": LABELS, "coarse_labels": [9] * 3}, protocol=2)
    for split in ("train", "test"):
        (root / split).write_bytes(content.replace(b"numpy._core", b"numpy.core"))  # As NumPy 1 wrote it.
    return root


def assert_is_our_cifar(dataset):
    assert list(dataset.classes) == ["apple", "aquarium_fish"]
    assert dataset.test.labels.tolist() == LABELS
    np.testing.assert_array_equal([image.load() for image in dataset.train.images], PIXELS)
    assert len(dataset.concepts().by_class) == 100


@pytest.mark.parametrize("write", [write_cifar_binary, write_cifar_python])
def test_cifar_from_its_folder_or_the_one_above(tmp_path, write):
    root = write(tmp_path)
    for path in (root, tmp_path):
        assert_is_our_cifar(cifar100.load(DataConfig(path=str(path))))


def test_cifar_pickles_cannot_call_functions(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_cifar_python(tmp_path) / "train").write_bytes(pickle.dumps(Call()))
    with pytest.raises(DamagedError, match="damaged"):
        cifar100.load(DataConfig(path=str(tmp_path)))
    assert not (tmp_path / "ran").exists()


def write_cub(parent):
    root = parent / "CUB_200_2011"
    files = ["001.Black_footed_Albatross/b.jpg", "002.Laysan_Albatross/a.jpg", "002.Laysan_Albatross/c.jpg"]
    for seed, file in enumerate(files):
        tiny.write_image(root / "images" / file, seed=seed)
    (root / "attributes").mkdir()
    (root / "attributes" / "class_attribute_labels_continuous.txt").write_text("50.0 0.0 3.5\n49.9 80.0 0.0\n")
    (root / "classes.txt").write_text("1 001.Black_footed_Albatross\n2 002.Laysan_Albatross\n")
    (root / "images.txt").write_text("".join(f"{i} {file}\r\n" for i, file in enumerate(files, 1)))
    (root / "image_class_labels.txt").write_text("3 2\n1 1\n2 2\n")
    (root / "train_test_split.txt").write_text("1 1\n2 0\n3 1\n")
    (root / "parts").mkdir()
    (root / "parts" / "parts.txt").write_text("1 beak\n2 left wing\n3 right wing\n")
    (root / "parts" / "part_locs.txt").write_text("2 1 0.0 0.0 0\n2 2 1.0 2.0 1\n2 3 7.0 2.5 1\n")
    (parent / "attributes.txt").write_text("1 has_wing_color::blue\n2 has_size::small_(5_-_9_in)\n3 has_shape::owl\n")
    return root


def test_cub_uses_the_official_split_and_thresholds_its_attributes(tmp_path):
    write_cub(tmp_path)
    dataset = cub.load(DataConfig(path=str(tmp_path)))
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == ([0, 1], [1])
    assert dataset.test.images[0].name == "002.Laysan_Albatross/a.jpg"
    blue, small, owl = dataset.concepts().vocabulary
    assert (blue, small) == ("wing color: blue", "size: small (5 - 9 in)")
    assert list(dataset.concepts().by_class.values()) == [[blue, owl], [blue, small]]
    assert dataset.parts().of_concept == {blue: "wing"}
    assert dataset.parts().points["002.Laysan_Albatross/a.jpg"] == {"wing": [(1, 2), (7, 2.5)]}
    strict = cub.load(DataConfig(path=str(tmp_path), attribute_threshold=50))
    assert list(strict.concepts().by_class.values()) == [[blue], [small]]


def test_cub_from_class_folders_needs_its_attribute_files(tmp_path):
    root = write_cub(tmp_path)
    (root / "images").rename(root / "train")
    assert len(cub.load(DataConfig(path=str(root))).concepts().by_class) == 2
    (tmp_path / "attributes.txt").unlink()
    with pytest.raises(InputError, match=r"attributes\.txt"):
        cub.load(DataConfig(path=str(root))).concepts()


@pytest.fixture
def serve(tmp_path, empty_cache, monkeypatch):
    """Packs a folder, and points a module's archive at it on a local server."""
    site = tmp_path / "site"
    site.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(module, folder):
        file = site / "data.tgz"
        with tarfile.open(file, "w:gz") as tar:
            tar.add(folder, ".")
        url, digest = f"http://127.0.0.1:{server.server_port}/data.tgz", hashlib.sha256(file.read_bytes()).hexdigest()
        monkeypatch.setattr(module, "ARCHIVE", dataclasses.replace(module.ARCHIVE, url=url, sha256=digest))
        return file

    yield publish
    server.shutdown()
    server.server_close()


def test_cifar_downloads_once(tmp_path, serve):
    file = serve(cifar100, write_cifar_binary(tmp_path / "packed").parent)
    assert_is_our_cifar(cifar100.load(DataConfig()))
    file.unlink()
    assert_is_our_cifar(cifar100.load(DataConfig()))


def test_a_download_holds_just_the_archives_contents_and_is_not_tried_offline(tmp_path, serve, monkeypatch):
    serve(cifar100, write_cifar_binary(tmp_path / "packed").parent)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError, match="HF_HUB_OFFLINE is set"):
        download.unpacked(cifar100.ARCHIVE)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert [path.name for path in download.unpacked(cifar100.ARCHIVE).iterdir()] == ["cifar-100-binary"]


def test_a_failed_download_says_why_and_leaves_nothing_behind(tmp_path, serve, empty_cache):
    file = serve(cub, write_cub(tmp_path / "packed").parent)
    whole = file.read_bytes()
    file.write_bytes(whole[:-10])
    with pytest.raises(DamagedError, match=r"wrong checksum.*data\.path"):
        cub.load(DataConfig())
    file.unlink()
    with pytest.raises(ResourceError, match=r"Cannot download .*404.*data\.path"):
        cub.load(DataConfig())
    assert {path.name for path in (empty_cache / "datasets" / "cub").iterdir()} <= {"lock"}
    file.write_bytes(whole)
    assert len(cub.load(DataConfig()).concepts().vocabulary) == 3


# In ILSVRC-2012, validation image 1 is a sea snake, and image 2 is of a class outside the first hundred.
SNAKE, TENCH = "n01751748", "n01440764"


def write_imagenet(root):
    for seed, wnid in enumerate((SNAKE, TENCH)):
        tiny.write_image(root / "train" / wnid / f"{wnid}_1.JPEG", seed=seed)
    for number in (1, 2):
        tiny.write_image(root / "val" / f"ILSVRC2012_val_0000000{number}.JPEG", seed=10 + number)
    tiny.write_image(root / "test" / "ILSVRC2012_test_00000001.JPEG")
    return root


def summary(path):
    dataset = imagenet100.load(DataConfig(path=str(path)))
    splits = (dataset.train, dataset.test)
    return list(dataset.classes), [[(i.digest(), n) for i, n in zip(s.images, s.labels, strict=True)] for s in splits]


def test_imagenet_reads_the_same_from_every_layout(tmp_path):
    flat = write_imagenet(tmp_path / "flat")
    expected = summary(flat)
    assert expected[0] == ["tench", "sea snake"]
    assert [[label for _, label in split] for split in expected[1]] == [[0, 1], [1]]

    kaggle = tmp_path / "kaggle"
    write_imagenet(kaggle / "ILSVRC" / "Data" / "CLS-LOC")
    (kaggle / "LOC_val_solution.csv").write_text(f"ImageId,PredictionString\nILSVRC2012_val_00000001,{SNAKE} 1 2 3 4\n")
    assert summary(kaggle) == expected

    named = shutil.copytree(flat / "train", tmp_path / "named" / "train").parent
    (named / "train" / TENCH).rename(named / "train" / "Tinca_tinca")
    tiny.write_image(named / "val" / SNAKE / "a.JPEG", seed=11)
    assert summary(named) == expected

    (tmp_path / "tars").mkdir()
    with tarfile.open(tmp_path / "tars" / "ILSVRC2012_img_train.tar", "w") as outer:
        for wnid in (SNAKE, TENCH):
            outer.add(shutil.make_archive(tmp_path / wnid, "tar", flat / "train" / wnid), f"{wnid}.tar")
    shutil.make_archive(tmp_path / "tars" / "ILSVRC2012_img_val", "tar", flat / "val")
    assert summary(tmp_path / "tars") == expected


def test_all_of_imagenet_is_cut_to_the_first_hundred(tmp_path):
    for wnid in [*imagenet100.synsets(), "n01860187", "n15075141"]:
        tiny.write_image(tmp_path / "train" / wnid / "a.JPEG")
    classes, _ = summary(tmp_path)
    assert (len(classes), classes[0], classes[-1]) == (100, "tench", "goose")
