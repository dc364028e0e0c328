"""CUB-200-2011 (Wah et al., 2011), whose concepts are its 312 attributes."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from mucil_jax.concepts import cub_labels
from mucil_jax.concepts.cub_labels import numbered_lines
from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import captioned, layouts, tfds
from mucil_jax.datasets.dataset import Dataset, Parts, Split
from mucil_jax.errors import DamagedError, Fix, InputError, Setting, listing
from mucil_jax.files.images import file_image
from mucil_jax.files.text_files import read_text
from mucil_jax.runtime import download

ARCHIVE = download.Archive(
    name="cub",
    url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    size=1_150_585_339,
    sha256="0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
)

# For each class and attribute, the percentage of the class's images that show it.
_PERCENTAGES = Path("attributes", "class_attribute_labels_continuous.txt")
_HEAD = ("beak", "crown", "forehead", "eye", "nape", "throat")


def load(config: DataConfig) -> Dataset:
    """Loads CUB with its attributes, parts, answers and any captions. It is downloaded unless `data.path` is set."""
    threshold = config.attribute_threshold
    if config.tfds:  # TFDS leaves the attributes out, so they come from the official archive.
        return dataclasses.replace(tfds.read(config), concepts=lambda: _concepts(_root(""), threshold))
    root = _root(config.path)
    dataset = _read_official(root) if _is_official(root) else layouts.read_labelled(root)
    # Reed et al.'s captions (2016), ten an image, are a download of their own.
    captions = next((folder for folder in (root.resolve().parent / "text", root / "text") if folder.is_dir()), None)
    texts = functools.partial(captioned.read_text_files, captions, lines=config.captions) if captions else None
    return dataclasses.replace(dataset, concepts=lambda: _concepts(root, threshold), texts=texts)


def _is_official(root: Path) -> bool:
    return (root / "images.txt").is_file() and (root / "images").is_dir()


def _root(path: str) -> Path:
    """Finds CUB's folder under `path`, or downloads it if `path` is empty."""
    return layouts.find_root(
        path or str(download.unpacked(ARCHIVE)),
        lambda root: _is_official(root) or layouts.has_class_folders(root),
        f"CUB_200_2011, or {layouts.LAYOUT}",
    )


def _read_official(root: Path) -> Dataset:
    """Reads the official layout, whose tables give each image's class and split."""
    classes = numbered_lines(root / "classes.txt")
    files = numbered_lines(root / "images.txt")
    class_ids = numbered_lines(root / "image_class_labels.txt")
    is_train = numbered_lines(root / "train_test_split.txt")
    label_of = {str(class_id): label for label, class_id in enumerate(classes)}
    if lost := [files[image] for image in files if class_ids.get(image) not in label_of or image not in is_train]:
        raise DamagedError(f"The tables in {root} give no class or split for {listing(lost)}. Unpack CUB again.")

    def split(flag: str) -> Split:
        ids = sorted((image for image in files if is_train[image] == flag), key=files.__getitem__)
        images = [file_image(root / "images" / files[image], files[image]) for image in ids]
        return Split(images, np.array([label_of[class_ids[image]] for image in ids], np.int32))

    parts = functools.partial(_parts, root, files) if (root / "parts" / "part_locs.txt").is_file() else None
    has_answers = (root / cub_labels.ANSWERS).is_file() and cub_labels.attribute_file(root)
    answers = functools.partial(cub_labels.read_answers, root / cub_labels.ANSWERS) if has_answers else None
    return Dataset(list(classes.values()), train=split("1"), test=split("0"), parts=parts, answers=answers)


def _parts(root: Path, files: dict[int, str]) -> Parts:
    """Reads where the birds' parts are. Left and right are merged, because the attributes do not tell them apart."""
    part_names = {number: name.split()[-1] for number, name in numbered_lines(root / "parts" / "parts.txt").items()}
    points: dict[str, dict[str, list[tuple[float, float]]]] = {file: {} for file in files.values()}
    locations = root / "parts" / "part_locs.txt"
    try:
        for line in read_text(locations).strip().splitlines():
            image, part, x, y, visible = line.split()
            if visible == "1" and int(image) in files:
                points[files[int(image)]].setdefault(part_names[int(part)], []).append((float(x), float(y)))
    except (ValueError, KeyError) as error:
        raise DamagedError(f"{locations} is damaged ({error}). Unpack CUB again.") from error
    attribute_file = cub_labels.attribute_file(root)
    attributes = list(cub_labels.attribute_phrases(attribute_file).values()) if attribute_file else []
    of_concept = {
        attribute: part
        for attribute in attributes
        for part in set(part_names.values())
        if part in attribute.partition(":")[0].replace("bill", "beak").split()
    }
    of_head = [attribute for attribute in attributes if attribute.startswith("head pattern:")]
    return Parts(of_concept, points, head=_HEAD, control="belly", of_head=of_head)


def _concepts(root: Path, threshold: float) -> ConceptLists:
    """Gives each class the attributes that some of its images show, and at least `threshold` percent of them."""
    attribute_file = cub_labels.attribute_file(root)
    if attribute_file is None or not (root / _PERCENTAGES).is_file() or not (root / "classes.txt").is_file():
        raise InputError(
            f"CUB's concepts come from attributes.txt, classes.txt and {_PERCENTAGES}, and {root} lacks some.",
            Fix(
                "Copy them there from the official archive, or name a concept file with ", Setting("data.concepts"), "."
            ),
        )
    attributes = list(cub_labels.attribute_phrases(attribute_file).values())
    classes = list(numbered_lines(root / "classes.txt").values())
    try:
        percentages = np.array(read_text(root / _PERCENTAGES).split(), float).reshape(len(classes), len(attributes))
    except ValueError as error:
        raise DamagedError(
            f"{root / _PERCENTAGES} must hold {len(classes)} rows of {len(attributes)} numbers. Unpack CUB again."
        ) from error
    present = (percentages > 0) & (percentages >= threshold)
    by_class = {name: [attributes[i] for i in np.flatnonzero(row)] for name, row in zip(classes, present, strict=True)}
    return ConceptLists(by_class, source=f"CUB's attributes at a threshold of {threshold:g}", vocabulary=attributes)
