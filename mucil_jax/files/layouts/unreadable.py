"""Recognising the annotation files that no reader can read, so that their photos' folders are not taken for classes."""

import re

from mucil_jax.errors import InputError
from mucil_jax.files.layouts.claims import Given, first_bytes

_SUFFIXES = (".xml", ".json", ".jsonl", ".ndjson", ".geojson", ".csv", ".ddb", ".mat")
_CONTENTS = {
    "Pascal VOC's annotations": rb"<annotation[\s>]",
    "annotations in the XML of CVAT, ASAP or ImageScope": rb"<(ASAP_)?[Aa]nnotations[\s>]",
    "LabelMe's annotations": rb'"imagePath"\s*:|"shapes"\s*:\s*\[\s*\{',
    "the VGG Image Annotator's annotations": rb'shape_attributes|"_via_',
    "MegaDetector's results": rb'"detection_categories"\s*:',
    "Timelapse's database": rb"(?s)^SQLite format.*RelativePath",
    "annotations": rb'"annotations"\s*:\s*\[|"(category_id|classTitle|data_row|isLocked|bbox)"\s*:|observationType',
}
_NAME = re.compile(r"(annot|\bcoco\b)[^/]*\.(json|xml|mat)$|/annotations/[^/]*\.(json|xml|mat)$", re.IGNORECASE)
_PHOTOS_AS_KEYS = re.compile(rb'(?i)\.(jpe?g|png|tiff?)"\s*:\s*["\d]')


def refuse(given: Given) -> None:
    """Raises if the folder holds such a file, or if the given file is one."""
    for file in given.other_files if given.is_folder else [given.path]:
        if file.suffix.lower() not in _SUFFIXES:
            continue
        start = first_bytes(file)
        kind = next((kind for kind, pattern in _CONTENTS.items() if re.search(pattern, start)), None)
        if (
            kind
            or _NAME.search("/".join(["", *given.folders_to(file), file.name]))
            or ("label" in file.stem.lower() and _PHOTOS_AS_KEYS.search(start))
        ):
            advice = " If the folders' names are the classes, set `layout` to folders." * given.is_folder
            raise InputError(
                f"Cannot read {file}, which holds {kind or 'annotations'}. Export COCO, YOLO or CSV.{advice}"
            )
