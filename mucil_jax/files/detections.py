"""Reading a detector's boxes from JSON: MegaDetector's results, in either of its two forms, or a list of plain rows.

https://lila.science/megadetector-output-format describes the usual form: an object whose `images` have boxes of x, y,
width and height, as shares of the photo's sides. The `megadetector` command of Microsoft's package writes a list
instead, whose boxes are left, top, right and bottom in pixels. Only the first has `conf`, and the second `confidence`.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files import text_files
from mucil_jax.files.boxes import FRACTIONS, Box, numbers
from mucil_jax.runtime.disk_list import DiskList

_USUAL_THRESHOLD = 0.2  # What MegaDetector 5 recommends. A file's own recommendation goes first.
_OVERHANG = 0.01  # Of a side. Shares are rounded, and may then sum to just over 1.
_EDGES = ("left", "top", "right", "bottom")


class Marked(NamedTuple):
    """A photo's path as a file writes it, and its boxes, the surest first. It has none if nothing was found."""

    path: str
    boxes: tuple[Box, ...]


def is_megadetectors(file: Path) -> bool:
    """Tells by its start whether a file is meant as MegaDetector's, and not as a table."""
    start = text_files.first_bytes(file)
    return start.startswith((b"{", b"[")) and bool(re.search(rb'"(detections|detection_categories|images)"\s*:', start))


def read(contents: bytes, name: str) -> Sequence[Marked]:
    """Reads the contents of a JSON file, which messages call `name`."""
    try:
        tree = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}. Check that it was written to its end.") from error
    images = tree.get("images") if isinstance(tree, dict) else tree
    if not isinstance(images, list):
        raise InputError(f"{name} has no list of 'images', so it is not MegaDetector's output. Check the path.")
    threshold, categories = _settings(tree, name) if isinstance(tree, dict) else (0.0, None)
    found = DiskList[Marked]()
    for number, image in enumerate(images, 1):
        where = f"In {name}, entry {number}"
        if isinstance(image, dict) and isinstance(image.get("path"), str) and set(_EDGES) <= image.keys():
            found.append(Marked(image["path"], (_box([image[it] for it in _EDGES], where, is_in_shares=False),)))
        elif not (isinstance(image, dict) and isinstance(image.get("file"), str)):
            raise InputError(f"{where} has neither MegaDetector's 'file', nor path, left, top, right and bottom.")
        elif not (image.get("failure") or "frame_rate" in image):  # A video's boxes are each in another frame.
            detections = _detections(image, f"{where} ({image['file'][:200]})", categories)
            surest = sorted((it for it in detections if it[0] >= threshold), key=lambda it: -it[0])
            found.append(Marked(image["file"], tuple(box for _, box in surest)))
    return found


def _settings(tree: dict[str, Any], name: str) -> tuple[float, Collection[str] | None]:
    """Returns the least confidence that counts, and the categories that do."""
    try:
        metadata = (tree.get("info") or {}).get("detector_metadata") or {}
        threshold = float(metadata.get("typical_detection_threshold", _USUAL_THRESHOLD))
        categories = tree.get("detection_categories")
        return threshold, None if categories is None else categories.keys()
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"In {name}, 'info' or 'detection_categories' is not as MegaDetector writes it.") from error


def _detections(image: dict[str, Any], where: str, categories: Collection[str] | None) -> Iterator[tuple[float, Box]]:
    """Yields each box with its confidence. A category that the file does not list means that nothing was found."""
    detections = image.get("detections")
    if not isinstance(detections, list) or not all(isinstance(it, dict) for it in detections):
        raise InputError(f"{where} has neither a list of 'detections' nor a 'failure'. Run MegaDetector on it again.")
    for detection in detections:
        confidence = numbers([detection.get("conf", detection.get("confidence"))])
        if not confidence:
            raise InputError(f"{where} has a detection without a number as its 'conf'.")
        box = _box(detection.get("bbox"), where, is_in_shares="conf" in detection)
        is_listed = categories is None or str(detection.get("category")) in categories
        if is_listed and box.left != box.right and box.top != box.bottom:  # Rounding can leave a sliver with no width.
            yield confidence[0], box


def _box(given: Any, where: str, is_in_shares: bool) -> Box:
    values = numbers(given)
    if len(values) != 4:
        raise InputError(f"{where} has a box that is not four numbers: {repr(given)[:60]}.")
    if not is_in_shares:
        return Box("", values[0], values[1], values[2], values[3], frame=None)
    x, y, width, height = values
    if min(width, height) < 0 or min(x, y) < -_OVERHANG or max(x + width, y + height) > 1 + _OVERHANG:
        raise InputError(
            f"{where} has the box {values}, which reaches outside its photo. MegaDetector gives x, y, width and "
            "height, as shares of the photo's sides."
        )
    return Box("", x, y, x + width, y + height, FRACTIONS)
