"""CUB's photos with their captions and part locations, for `small_vilt.py` and `word_attention.py`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mucil_jax import load_config
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import cub
from mucil_jax.files.text_files import read_text

# The words for each of the parts that CUB locates.
PART_WORDS = {
    "beak": "beak bill",
    "crown": "crown head forehead cap",
    "eye": "eye eyes",
    "throat": "throat chin",
    "nape": "nape neck",
    "breast": "breast chest",
    "belly": "belly abdomen stomach underside",
    "back": "back",
    "wing": "wing wings",
    "tail": "tail",
    "leg": "leg legs feet",
}
PARTS = tuple(PART_WORDS)
COLOURS = ("black", "white", "grey", "brown", "yellow", "red", "blue", "orange", "green", "tan", "pink", "purple")
QUALITIES = (*COLOURS, "long", "short", "small", "large", "pointed", "spotted", "striped")

_PART_OF = {word: index for index, words in enumerate(PART_WORDS.values()) for word in words.split()}
_SPELLINGS = {"gray": "grey", "pointy": "pointed", "spots": "spotted", "stripes": "striped", "stripe": "striped"}
_SIDE = 128  # Photos are kept at this size.
_REACH = 4  # How many tokens may lie from a quality to its part.


@dataclasses.dataclass(frozen=True)
class Bird:
    """A photo, its captions, and each visible part's (x, y) positions as shares of the photo's sides."""

    image: Image.Image
    captions: Sequence[str]
    points: Mapping[int, np.ndarray]


def read(data: Path, of_protocol: bool) -> list[Bird]:
    """Reads the training photos of the species of `cub_captions_cpu`, or else all photos of the other species."""
    dataset = cub.load(DataConfig(path=str(data)))
    if dataset.parts is None or not (data / "text").is_dir():
        raise SystemExit(f"{data} must hold CUB_200_2011 with its parts, and the captions in text/.")
    species = set(load_config("cub_captions_cpu").data.class_order)
    points = dataset.parts().points
    birds = []
    for split in [dataset.train] if of_protocol else [dataset.train, dataset.test]:
        for source, label in zip(split.images, split.labels, strict=True):
            if (dataset.classes[label].partition(".")[2].replace("_", " ") in species) == of_protocol:
                image = source.load()
                captions = read_text((data / "text" / source.name).with_suffix(".txt")).strip().splitlines()
                found = {
                    PARTS.index(part): np.divide(at, image.size)
                    for part, at in points[source.name].items()
                    if part in PARTS
                }
                birds.append(Bird(image.resize((_SIDE, _SIDE)), captions, found))
    return birds


def named_parts(pieces: Sequence[str]) -> np.ndarray:
    """Returns the part that each token names, or -1."""
    return np.array([_PART_OF.get(piece, -1) for piece in pieces])


def qualities(pieces: Sequence[str]) -> np.ndarray:
    """Returns each token's index in `QUALITIES`, or -1."""
    words = [_SPELLINGS.get(piece, piece) for piece in pieces]
    return np.array([QUALITIES.index(word) if word in QUALITIES else -1 for word in words])


def described_parts(pieces: Sequence[str]) -> np.ndarray:
    """Returns the part that each token names or describes, or -1.

    A quality describes the next part, as in "black and white wings"; or else the last, as in "wings that are black".
    """
    named = named_parts(pieces)
    described = named.copy()
    for at in np.flatnonzero(qualities(pieces) >= 0):
        near = [*named[at : at + _REACH + 1], *named[max(at - _REACH - 1, 0) : at][::-1]]
        described[at] = next((part for part in near if part >= 0), -1)
    return described


def patches_of_parts(points: Mapping[int, np.ndarray], side: int) -> np.ndarray:
    """Marks, for each part, the patches of a square grid that hold it."""
    holds = np.zeros((len(PARTS), side * side), bool)
    for part, positions in points.items():
        for x, y in positions[((positions >= 0) & (positions < 1)).all(axis=1)]:
            holds[part, int(y * side) * side + int(x * side)] = True
    return holds
