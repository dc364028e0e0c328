"""ImageNet-100: the first 100 synsets of ILSVRC-2012 in sorted order, n01440764 (tench) to n01855672 (goose).

In a concept file, a class also matches its wnid, its WordNet names and its CLIP name.
"""

import csv
import dataclasses
import functools
import importlib.util
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import layouts, tfds
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError, DamagedError, Fix, ResourceError, Setting, listing
from mucil_jax.files import folders, names, splits
from mucil_jax.files.images import EncodedImage, ImageSource, file_image, read_part
from mucil_jax.files.text_files import read_text
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import RESOURCES

_TRAIN_TAR = "ILSVRC2012_img_train.tar"
_VAL_TAR = "ILSVRC2012_img_val.tar"
_KAGGLE = Path("Data", "CLS-LOC")


@functools.cache
def synsets() -> dict[str, list[str]]:
    """Maps each class's WordNet id (wnid) to its names. The first name is the one that results show."""
    return storage.read_json(RESOURCES / "imagenet100_names.json")


def load(config: DataConfig) -> Dataset:
    """Loads ImageNet-100 from a local copy or from TFDS, with its shipped concepts."""
    if not config.path and not config.tfds:
        fetch = f"Register at image-net.org, fetch {_TRAIN_TAR} and {_VAL_TAR}, and set "
        fix = Fix(fetch, Setting("data.path"), " to the folder that holds them, packed or unpacked.")
        raise ConfigError("ImageNet cannot be downloaded for you.", fix)
    dataset = tfds.read(config, _choose_classes) if config.tfds else _read(config.path)
    wnid_of = _wnids(dataset.classes)
    if unnamed := [name for name in dataset.classes if name not in wnid_of and re.fullmatch(r"n\d{8}", name)]:
        log.warning(
            "%s are not ImageNet-100's. Give their folders words: the text encoder reads them.", listing(unnamed)
        )
    shown = {name: synsets()[wnid][0] for name, wnid in wnid_of.items()}
    return dataclasses.replace(
        dataset,
        classes=[shown.get(name, name) for name in dataset.classes],
        aliases={shown[name]: [wnid, *synsets()[wnid][1:]] for name, wnid in wnid_of.items()},
        concepts=lambda: shipped_concepts("imagenet100"),
    )


def _wnids(found: Iterable[str]) -> dict[str, str]:
    """Maps those of the class names `found` that belong to ImageNet-100 to their wnids."""
    return {name: wnid for wnid, name in names.match(list(synsets()), synsets(), found, "the data set").items()}


def _choose_classes(found: list[str]) -> list[str]:
    """Puts ImageNet-100's classes first, in wnid order.

    Other classes are dropped if all the hundred are there, as they are in the whole of ImageNet.
    """
    wnid_of = _wnids(found)
    others = [] if len(wnid_of) == len(synsets()) else [name for name in found if name not in wnid_of]
    return sorted(wnid_of, key=wnid_of.__getitem__) + others


def _unpacked(root: Path) -> Path | None:
    """Finds the folder with `train/<class>/` in it: `root` itself, or the one in Kaggle's layout."""
    places = (root, root / _KAGGLE, root / "ILSVRC" / _KAGGLE)
    return next((place for place in places if place.is_dir() and layouts.has_class_folders(place)), None)


def _read(path: str) -> Dataset:
    """Reads a local copy in any of its layouts."""
    expected = f"{_TRAIN_TAR} and {_VAL_TAR}, Kaggle's ILSVRC folder, or {layouts.LAYOUT}"
    root = layouts.find_root(path, lambda folder: bool(_unpacked(folder)) or (folder / _TRAIN_TAR).is_file(), expected)
    unpacked = _unpacked(root)
    if unpacked is None:
        return _read_tars(root)
    train = layouts.split_folder(unpacked, splits.TRAIN) or unpacked
    found = list(layouts.class_folders(train))
    classes = _choose_classes(found)  # The other 900 classes' folders are not even listed.
    if labelled := layouts.split_folder(unpacked, *splits.HELD_OUT):
        test = layouts.read_classes(unpacked, labelled, classes, found)
    else:
        files = folders.entries(unpacked / "val") if (unpacked / "val").is_dir() else []
        test = _label_validation({file.stem: file_image(file, f"val/{file.name}") for file in files}, classes, root)
    return Dataset(classes, layouts.read_classes(unpacked, train, classes, found), test)


def _label_validation(images: Mapping[str, ImageSource], classes: list[str], root: Path) -> Split:
    """Labels the official validation images, which come in one flat folder. `images` maps file stems to them."""
    label_of = {wnid: classes.index(name) for name, wnid in _wnids(classes).items()}
    label_of |= layouts.numbered(classes)
    wnid_of = _validation_wnids(root) if images else {}
    stems = sorted(stem for stem in images if wnid_of.get(stem) in label_of)
    return Split([images[stem] for stem in stems], np.array([label_of[wnid_of[stem]] for stem in stems], np.int32))


def _validation_wnids(root: Path) -> dict[str, str]:
    """Maps each validation image's file stem to its wnid, by Kaggle's table or else by that of TFDS."""
    kaggle = root / "LOC_val_solution.csv"
    if kaggle.is_file():
        return {row[0]: row[1].split()[0] for row in csv.reader(read_text(kaggle).splitlines()) if len(row) > 1}
    package = importlib.util.find_spec("tensorflow_datasets")  # Its table is read without the slow import.
    if package is None or package.origin is None:
        raise ResourceError(
            "ImageNet's validation labels come with tensorflow-datasets: pip install tensorflow-datasets."
        )
    table = Path(package.origin).parent / "datasets" / "imagenet2012" / "validation_labels.txt"
    return {f"ILSVRC2012_val_{number:08d}": wnid for number, wnid in enumerate(read_text(table).split(), 1)}


def _members(path: Path, tar: tarfile.TarFile, folder: str, offset: int = 0) -> Iterator[EncodedImage]:
    """Yields the images in a tar archive that starts `offset` bytes into the file `path`, named as if in `folder`."""
    for member in sorted(tar, key=lambda member: member.name):
        if member.isfile():
            read = functools.partial(read_part, path, offset + member.offset_data, member.size)
            yield EncodedImage(name=f"{folder}/{Path(member.name).name}", place=f"{member.name} in {path}", read=read)


def _read_tars(root: Path) -> Dataset:
    """Reads the two official archives in place, as they are not compressed. The training one holds a tar per class."""
    images: list[ImageSource] = []
    labels: list[int] = []
    try:
        with tarfile.open(root / _TRAIN_TAR, "r:") as outer:
            inner_tars = {Path(member.name).stem: member for member in outer if member.isfile()}
            classes = _choose_classes(sorted(inner_tars))
            for label, wnid in enumerate(classes):
                with tarfile.open(fileobj=outer.extractfile(inner_tars[wnid]), mode="r:") as inner:
                    images += _members(root / _TRAIN_TAR, inner, f"train/{wnid}", inner_tars[wnid].offset_data)
                labels += [label] * (len(images) - len(labels))
        with tarfile.open(root / _VAL_TAR, "r:") as tar:
            flat = {Path(image.name).stem: image for image in _members(root / _VAL_TAR, tar, "val")}
    except (OSError, tarfile.TarError) as error:
        raise DamagedError(f"Cannot read {_TRAIN_TAR} and {_VAL_TAR} in {root}: {error}. Fetch them again.") from error
    return Dataset(classes, Split(images, np.array(labels, np.int32)), _label_validation(flat, classes, root))
