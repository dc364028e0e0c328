"""Answers as the recognition file that Timelapse imports, which is MegaDetector's output format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mucil_jax import __version__
from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, names, videos
from mucil_jax.files.image_formats import has_video_suffix
from mucil_jax.files.images import EncodedImage, file_image, upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner import joining
from mucil_jax.learner.file_answers import FileAnswer, by_file
from mucil_jax.learner.outputs import Answer, Presence
from mucil_jax.learner.reading import as_read_by
from mucil_jax.model.model import Model
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_CATEGORY_OF = {name: key for key, name in _CATEGORIES.items()} | {"human": "2", "people": "2", "car": "3"}
_WHOLE = [0.0, 0.0, 1.0, 1.0]
# Timelapse drops a detection under 0.03, and hides those under the file's thresholds. All of ours deserve a look.
_LEAST_CONFIDENCE = 0.05
_MOST_CLASSES = 3


def recognitions(
    model: Model, answers: Sequence[Answer], root: Path | None, images: Sequence[EncodedImage]
) -> dict[str, Any]:
    """Returns the file's JSON. `images` stand in for the files of their names, which are then never opened."""
    if not answers or not all(it.path for it in answers):
        raise InputError("Timelapse knows photos by their paths. Give the answers for some files.")
    own = Recognitions(model, root if root or images else folders.common(map(Path, by_file(answers))), images)
    found = own.add(answers)
    own.report()
    return own.heading() | {"images": found}


class Recognitions:
    """Makes the file's parts from a few answers at a time, and keeps only the files' paths.

    Args:
        model: The one that answers.
        root: The folder at which the paths start.
        images: They stand in for the files of their names, which are then the paths.
    """

    def __init__(self, model: Model, root: Path | None, images: Sequence[EncodedImage] = ()) -> None:
        self._model = model
        self._root = _absolute(root) if root and not images else None
        self._given = {it.name: it for it in images}
        self._revision: int | None = None
        self._empty: set[str] = set()
        self._keys: dict[str, str] = {}
        self._files: dict[str, None] = {}

    def add(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        """Returns an item of `images` for each file that has had none. The first answers settle the classes."""
        model = self._model
        if not self._files:
            self._revision = answers[0].revision
            classes = list(dict.fromkeys(name for it in answers for name in it.probabilities))
            self._empty = joining.empty_classes(classes, model.aside_class)
            # Timelapse refuses a file in which a class is named as a category of detections is.
            named = [it for it in classes if it not in self._empty and it not in _CATEGORIES.values()]
            self._keys = {name: str(key) for key, name in enumerate(named, 1)}
        files = {name: own for name, own in by_file(answers).items() if name not in self._files}
        self._files |= dict.fromkeys(files)
        relative = _relative(list(files), self._root) if self._root else {name: name for name in files}
        rows = []
        for name, own in files.items():
            image = self._given[name] if self._given else file_image(Path(name), name)
            found = _found(own.answer, self._empty, model.aside_class)
            detections = [
                _detection(it, own.answer, self._empty, self._keys, model.catalog.is_multi_label) for it in found
            ]
            rows.append({"file": relative[name], **_placed(detections, found, own, image, model)})
        return rows

    def heading(self) -> dict[str, Any]:
        """Returns all of the file but its `images`, once some answers have been added."""
        thresholds = dict.fromkeys(
            ("typical_detection_threshold", "conservative_detection_threshold"), _LEAST_CONFIDENCE
        )
        maker = f"mucil_jax {__version__}, revision {self._revision}"
        return {
            "info": {
                "format_version": "1.6",
                "detector": maker,
                "classifier": maker,
                "detector_metadata": thresholds,
                "classifier_metadata": {"typical_classification_threshold": 0.5},
            },
            "detection_categories": dict(_CATEGORIES),
            "classification_categories": {key: name for name, key in self._keys.items()},
        }

    def report(self) -> None:
        """Says where the file belongs, and which files Timelapse will not show."""
        if self._root:
            log.info("The paths start at %s. Save the file there, for Timelapse to find the photos.", self._root)
        if others := [it for it in self._files if not (it.lower().endswith((".jpg", ".jpeg")) or has_video_suffix(it))]:
            count = counted(len(others), "image")
            log.warning(
                "Timelapse reads only JPEGs and videos, so it will pass over %s: %s.", count, listing(others, 3)
            )


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  `resolve` would follow links.


def _relative(paths: Sequence[str], root: Path) -> dict[str, str]:
    if outside := [it for it in paths if not _absolute(it).is_relative_to(root)]:
        raise InputError(f"The root folder must hold all the photos, and {root} lacks {listing(outside, 3)}.")
    return {it: _absolute(it).relative_to(root).as_posix() for it in paths}


def _found(answer: Answer, empty: set[str], aside: str) -> list[Presence]:
    """Lists what is to be detected. A photo that seems empty, but not surely so, gets its next likeliest class."""
    if found := [it for it in answer.labels if it.label not in empty]:
        return found
    is_sure = answer.set_aside if answer.label == aside else answer.status == "ok"
    others = _ranked(answer, empty)
    return [] if is_sure or not others else [Presence(label=others[0], probability=answer.probabilities[others[0]])]


def _ranked(answer: Answer, empty: set[str]) -> list[str]:
    return sorted((it for it in answer.probabilities if it not in empty), key=lambda it: -answer.probabilities[it])


def _detection(
    found: Presence, answer: Answer, empty: set[str], keys: Mapping[str, str], is_multi_label: bool
) -> dict[str, Any]:
    """Returns one detection, without its place. The main one's confidence is the chance that the photo is not empty."""
    confidence = found.probability
    chances = {found.label: found.probability}
    if not is_multi_label and (found.label == answer.label or answer.label in empty):
        confidence = 1 - sum(answer.probabilities[it] for it in empty)
        rivals = [it for it in _ranked(answer, empty) if it != found.label][: _MOST_CLASSES - 1]
        chances |= {it: min(answer.probabilities[it], found.probability) for it in rivals}
    detection: dict[str, Any] = {
        "category": _CATEGORY_OF.get(names.plain(found.label), "1"),
        "conf": round(max(confidence, _LEAST_CONFIDENCE), 4),
    }
    if found.label in keys:
        detection["classifications"] = [[keys[name], round(it, 4)] for name, it in chances.items() if name in keys]
    return detection


def _placed(
    detections: Sequence[dict[str, Any]], found: Sequence[Presence], own: FileAnswer, image: EncodedImage, model: Model
) -> dict[str, Any]:
    """Gives each detection its box, or else the whole frame; and in a video its frame, which Timelapse requires."""
    if has_video_suffix(image.name):
        clip = videos.probe(image)
        rate = clip.frames / clip.seconds if clip.seconds else 1.0
        number = min(round(own.second * rate), clip.frames - 1)
        return {
            "frame_rate": round(rate, 4),
            "frames_processed": videos.sampled_numbers(clip),
            "detections": [it | {"bbox": list(_WHOLE), "frame_number": number} for it in detections],
        }
    boxes = [list(_WHOLE) for _ in found]
    if own.has_boxes and any(it.box for it in found):
        size = upright_size(as_read_by(model.config, [Photo(image, path="")])[0].image)
        boxes = [_as_shares(it.box, size) if it.box else whole for it, whole in zip(found, boxes, strict=True)]
    return {"detections": [it | {"bbox": box} for it, box in zip(detections, boxes, strict=True)]}


def _as_shares(box: Sequence[float], size: tuple[int, int]) -> list[float]:
    """Turns a box in pixels into its left, top, width and height, as shares of the photo's sides."""
    left, top, right, bottom = (round(min(max(it / side, 0), 1), 4) for it, side in zip(box, size * 2, strict=True))
    return [left, top, round(right - left, 4), round(bottom - top, 4)]
