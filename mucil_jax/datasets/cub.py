"""CUB-200-2011 (Wah et al., 2011), whose concepts are its 312 attributes."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import captioned, layouts, tfds
from mucil_jax.datasets.dataset import Dataset, Parts, Split
from mucil_jax.errors import MucilError, listing
from mucil_jax.files.images import file_image
from mucil_jax.files.text_files import read_text
from mucil_jax.runtime import download

ARCHIVE = download.Archive(
    "cub",
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    1_150_585_339,
    "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
)

_SHARES = Path("attributes", "class_attribute_labels_continuous.txt")


def load(config: DataConfig) -> Dataset:
    threshold = config.attribute_threshold
    if config.tfds:  # TFDS leaves the attributes out, so they come from the official archive.
        return dataclasses.replace(tfds.read(config), concepts=lambda: _concepts(_root(""), threshold))
    root = _root(config.path)
    dataset = _read_official(root) if _is_official(root) else layouts.read_class_folders(root)
    # Reed et al.'s captions (2016), ten an image, are a download of their own.
    captions = next((it for it in (root.resolve().parent / "text", root / "text") if it.is_dir()), None)
    texts = functools.partial(captioned.text_files, captions, first_line=True) if captions else None
    return dataclasses.replace(dataset, concepts=lambda: _concepts(root, threshold), texts=texts)


def _is_official(root: Path) -> bool:
    return (root / "images.txt").is_file() and (root / "images").is_dir()


def _root(path: str) -> Path:
    return layouts.find_root(
        path or str(download.unpacked(ARCHIVE)),
        lambda root: _is_official(root) or layouts.has_class_folders(root),
        f"CUB_200_2011, or {layouts.LAYOUT}",
    )


def _table(path: Path) -> dict[int, str]:
    """CUB's `<id> <value>` files, by id."""
    try:
        rows = [line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip()]
        return dict(sorted((int(key), value.strip()) for key, value in rows))
    except ValueError as error:
        raise MucilError(f"{path} is damaged: each line must be a number and a value. Unpack CUB again.") from error


def _read_official(root: Path) -> Dataset:
    classes, files = _table(root / "classes.txt"), _table(root / "images.txt")
    class_ids, is_train = _table(root / "image_class_labels.txt"), _table(root / "train_test_split.txt")
    label_of = {str(class_id): label for label, class_id in enumerate(classes)}
    if lost := [files[image] for image in files if class_ids.get(image) not in label_of or image not in is_train]:
        raise MucilError(f"The tables in {root} give no class or split for {listing(lost)}. Unpack CUB again.")

    def split(flag: str) -> Split:
        ids = sorted((image for image in files if is_train[image] == flag), key=files.__getitem__)
        images = [file_image(root / "images" / files[image], files[image]) for image in ids]
        return Split(images, np.array([label_of[class_ids[image]] for image in ids], np.int32))

    parts = functools.partial(_parts, root, files) if (root / "parts" / "part_locs.txt").is_file() else None
    return Dataset(list(classes.values()), split("1"), split("0"), parts=parts)


def _parts(root: Path, files: dict[int, str]) -> Parts:
    """Left and right are merged, because the attributes do not tell them apart."""
    part_names = {number: name.split()[-1] for number, name in _table(root / "parts" / "parts.txt").items()}
    points: dict[str, dict[str, list[tuple[float, float]]]] = {file: {} for file in files.values()}
    try:
        for image, part, x, y, visible in map(
            str.split, read_text(root / "parts" / "part_locs.txt").strip().splitlines()
        ):
            if visible == "1" and int(image) in files:
                points[files[int(image)]].setdefault(part_names[int(part)], []).append((float(x), float(y)))
    except (ValueError, KeyError) as error:
        raise MucilError(f"{root / 'parts' / 'part_locs.txt'} is damaged ({error}). Unpack CUB again.") from error
    names = _attribute_names(root)
    of_concept = {
        attribute: part
        for attribute in (map(attribute_phrase, _table(names).values()) if names else ())
        for part in set(part_names.values())
        if part in attribute.partition(":")[0].replace("bill", "beak").split()
    }
    return Parts(of_concept, points)


def _attribute_names(root: Path) -> Path | None:
    """The official archive puts this file beside CUB_200_2011; copies often move it inside."""
    places = (root, root / "attributes", root.resolve().parent)
    return next((place / "attributes.txt" for place in places if (place / "attributes.txt").is_file()), None)


def attribute_phrase(attribute: str) -> str:
    """`has_wing_color::blue` is `wing color: blue`."""
    return attribute.removeprefix("has_").replace("::", ": ").replace("_", " ")


def _concepts(root: Path, threshold: float) -> ConceptLists:
    """A class has an attribute if any of its images does, and at least `threshold` percent of them."""
    names = _attribute_names(root)
    if names is None or not (root / _SHARES).is_file() or not (root / "classes.txt").is_file():
        raise MucilError(
            f"CUB's concepts come from attributes.txt, classes.txt and {_SHARES}, and {root} lacks some. "
            "Copy them there from the official archive, or name a concept file with `data.concepts`."
        )
    attributes = [attribute_phrase(name) for name in _table(names).values()]
    classes = list(_table(root / "classes.txt").values())
    try:
        shares = np.array(read_text(root / _SHARES).split(), float).reshape(len(classes), len(attributes))
    except ValueError as error:
        raise MucilError(
            f"{root / _SHARES} must hold {len(classes)} rows of {len(attributes)} numbers. Unpack CUB again."
        ) from error
    present = (shares > 0) & (shares >= threshold)
    by_class = {name: [attributes[i] for i in np.flatnonzero(row)] for name, row in zip(classes, present, strict=True)}
    return ConceptLists(by_class, f"CUB's attributes at data.attribute_threshold={threshold:g}", attributes)
