"""The reader `coco`, for COCO's JSON and for COCO Camera Traps. A photo's class is the category of its annotations."""

import collections
import json
import re
from pathlib import Path

from mucil_jax.errors import InputError
from mucil_jax.files import names, text_files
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
        labels = collections.defaultdict(list)
        for annotation in data["annotations"]:
            labels[file_of[cell_text(annotation["image_id"])]].append(name_of[cell_text(annotation["category_id"])])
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
    found = zip(image_tables.located(table, lambda row: labels[row.at(0)]), groups, strict=True)
    return Claim("coco", file, [row._replace(group=group) for row, group in found])


def _by_id(pairs: list[tuple[object, str]], file: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if not value:
            raise InputError(f"In {file}, the category or image {key!r} has no name. Give it one.")
        if found.setdefault(cell_text(key), value) != value:
            raise InputError(f"In {file}, {found[cell_text(key)]!r} and {value!r} have one id. Give each its own.")
    return found
