"""Matching a file of labels for single photos to a data set's images.

A concept that no class lists is known from the start, and labels for a listed one count only once it is known.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.concepts.lists import PhotoAnswers
from mucil_jax.concepts.photo_labels import read_photo_concepts
from mucil_jax.errors import Fix, InputError, Setting, listing
from mucil_jax.files.images import EncodedImage, ImageSource
from mucil_jax.files.text_tables import ImageIndex
from mucil_jax.runtime.progress import log


def read_for_images(path: Path, images: Sequence[ImageSource]) -> PhotoAnswers:
    """Reads the labels in `path`, and names each photo as the data set does.

    A photo is the image that is the same file. Failing that, as for images in an archive, it is the one whose name
    ends as its path does.
    """
    by_file = {Path(image.place).resolve(): image.name for image in images if isinstance(image, EncodedImage)}
    index = ImageIndex(image.name for image in images)
    found: dict[str, dict[str, bool]] = {}
    strangers = []
    for file, labels in read_photo_concepts(path).items():
        same = by_file.get(file.resolve())
        matches = [same] if same else index.matches(_as_written(file, path.parent))
        if len(matches) > 1:
            raise InputError(f"In {path}, {file.name!r} could be {listing(matches, 3)}. Give its folders too.")
        if not matches:
            strangers.append(file)
            continue
        earlier = found.get(matches[0], {})
        if disputed := [concept for concept in earlier if labels.get(concept, earlier[concept]) != earlier[concept]]:
            raise InputError(f"{path} has {disputed[0]!r} both present and absent in {matches[0]}. Remove one label.")
        found[matches[0]] = earlier | labels
    if not found:
        raise InputError(
            f"{path} names no image of the data set: it has {listing(strangers, 2)}, and the data set has "
            f"{listing([image.name for image in images], 2)}.",
            Fix("Correct the paths, or ", Setting("data.photo_concepts"), "."),
        )
    if strangers:
        log.warning("Passing over photos in %s that are not in the data set: %s.", path, listing(strangers, 3))
    return _as_answers(found)


def _as_written(file: Path, folder: Path) -> str:
    """Takes the table's folder off a path that names no file, where the reader has put it in front."""
    return str(file.relative_to(folder) if file.is_relative_to(folder) and not file.exists() else file.absolute())


def _as_answers(found: Mapping[str, Mapping[str, bool]]) -> PhotoAnswers:
    concepts = sorted({concept for labels in found.values() for concept in labels})
    column_of = {concept: column for column, concept in enumerate(concepts)}
    table = np.zeros((len(found), len(concepts)), np.int8)
    for row, labels in zip(table, found.values(), strict=True):
        row[[column_of[concept] for concept in labels]] = np.where(list(labels.values()), 1, -1)
    return PhotoAnswers(list(found), concepts, table)
