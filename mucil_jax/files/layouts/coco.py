"""The reader `coco`, for COCO's JSON and for COCO Camera Traps. A photo's class is the category of its annotations."""

import collections
import json
import re
from pathlib import Path
from typing import Any

from mucil_jax.errors import InputError
from mucil_jax.files import boxes, names, text_files
from mucil_jax.files.layouts import image_tables
from mucil_jax.files.layouts.claims import Claim, Given
from mucil_jax.files.locating import PhotoFinder
from mucil_jax.files.photo_tables import PhotoTable
from mucil_jax.files.tables import Row, cell_text

_START = re.compile(rb'\{.*"(images|annotations|categories)"\s*:\s*\[\s*[{\]]', re.DOTALL)


def read(file: Path, given: Given) -> Claim | None:
    """Reads a file that has images, annotations and categories. A photo's group is its sequence, or else its place."""
    if file.suffix.lower() != ".json" or not _START.match(text_files.first_bytes(file)):
        return None
    try:
        data = json.loads(text_files.read_text(file))
        if not all(data.get(key) for key in ("images", "annotations", "categories")):
            return None
        name_of = _by_id([(it["id"], names.spaced(cell_text(it["name"]))) for it in data["categories"]], file)
        file_of = _by_id([(it["id"], cell_text(it["file_name"])) for it in data["images"]], file)
        image_of = {cell_text(it["id"]): it for it in data["images"]}
        labels = collections.defaultdict(list)
        boxes_in: dict[str, list[boxes.Box]] = collections.defaultdict(list)
        for annotation in data["annotations"]:
            image_id = cell_text(annotation["image_id"])
            label = name_of[cell_text(annotation["category_id"])]
            labels[file_of[image_id]].append(label)
            boxes_in[file_of[image_id]] += _boxes(label, annotation, image_of[image_id])
        groups = [cell_text(it.get("seq_id")) or cell_text(it.get("location")) for it in data["images"]]
    except KeyError as error:
        raise InputError(
            f"Cannot read {file} as COCO: it lacks the field or the id {error}. Export it again."
        ) from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as COCO: {error}. Export or download it again.") from error
    body = [Row(0, [cell_text(it["file_name"])]) for it in data["images"]]
    table = PhotoTable(Row(0, []), body, 0, PhotoFinder(file, given.around(file)))
    image_tables.refuse_if_none_is_there(table)
    found = zip(image_tables.located(table, lambda row: labels[row.at(0)]), groups, body, strict=True)
    return Claim("coco", file, [it._replace(group=group, boxes=boxes_in[row.at(0)]) for it, group, row in found])


def _boxes(label: str, annotation: dict[str, Any], image: dict[str, Any]) -> list[boxes.Box]:
    """Returns an annotation's box, or else that around its polygons. A crowd's region is not one thing's box."""
    if annotation.get("iscrowd") in (1, "1"):
        return []
    size = boxes.numbers([image.get("width"), image.get("height")])
    frame = (size[0], size[1]) if size and min(size) > 1 else None
    attributes = annotation.get("attributes")  # CVAT says here how far a box is turned.
    degrees = sum(boxes.numbers([attributes.get("rotation")])) if isinstance(attributes, dict) else 0
    polygons = annotation.get("segmentation")
    outline = [it for polygon in polygons for it in boxes.numbers(polygon)] if isinstance(polygons, list) else []
    found = [
        *boxes.drawn(label, boxes.corners(annotation.get("bbox", ()), degrees=degrees), frame),
        *boxes.drawn(label, boxes.corners(annotation.get("bbox_relative", ()))),
        *boxes.drawn(label, outline, frame),
    ]
    return sorted(found, key=lambda it: not it.is_usable)[:1]


def _by_id(pairs: list[tuple[object, str]], file: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if not value:
            raise InputError(f"In {file}, the category or image {key!r} has no name. Give it one.")
        if found.setdefault(cell_text(key), value) != value:
            raise InputError(f"In {file}, {found[cell_text(key)]!r} and {value!r} have one id. Give each its own.")
    return found
