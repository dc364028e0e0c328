"""Recognising the annotation files that no reader can read, so that their photos' folders are not taken for classes."""

import re
from pathlib import Path

from mucil_jax.errors import Argument, Fix, InputError
from mucil_jax.files.layouts import coco
from mucil_jax.files.layouts.claims import Given
from mucil_jax.files.text_files import first_bytes

_SUFFIXES = (".xml", ".json", ".jsonl", ".ndjson", ".geojson", ".csv", ".ddb", ".mat")
_CONTENTS = {
    "Pascal VOC's annotations": rb"<annotation[\s>]",
    "annotations in the XML of CVAT, ASAP or ImageScope": rb"<(ASAP_)?[Aa]nnotations[\s>]",
    "LabelMe's annotations": rb'"imagePath"\s*:|"shapes"\s*:\s*\[\s*\{',
    "the VGG Image Annotator's annotations": rb'shape_attributes|"_via_',
    "MegaDetector's results": rb'"detection_categories"\s*:',
    "Timelapse's database": rb"(?s)^SQLite format.*RelativePath",
    "annotations": rb'"(category_id|classTitle|data_row|isLocked)"\s*:|observationType',
}
_NAME = re.compile(r"(annot|\bcoco\b)[^/]*\.(json|xml|mat)$|/annotations/[^/]*\.(json|xml|mat)$", re.IGNORECASE)
_VAGUE = re.compile(rb'"annotations"\s*:\s*\[|"bbox"\s*:')  # Other programs' JSON has these too.
_PHOTOS_AS_KEYS = re.compile(rb'(?i)\.(jpe?g|png|tiff?)"\s*:\s*["\d]')


def kind_of(file: Path, start: bytes, given: Given) -> str:
    """Says which annotations a file holds, or "". Its path starts at the given folder, and `start` is its content's."""
    if file.suffix.lower() not in _SUFFIXES:
        return ""
    is_named = _NAME.search(f"/{file.as_posix()}") or ("label" in file.stem.lower() and _PHOTOS_AS_KEYS.search(start))
    is_sidecar = file.name.partition(".")[0].casefold() in given.stems
    other = "annotations" if is_named or (_VAGUE.search(start) and (is_sidecar or given.photos_in(start))) else ""
    return next((kind for kind, it in _CONTENTS.items() if re.search(it, start)), other)


def refuse(given: Given) -> None:
    """Raises if the folder holds such a file, or if the given file is one."""
    fix = (
        Fix("If the folders' names are the classes, set ", Argument("layout"), " to folders.")
        if given.is_folder
        else ""
    )
    for file in given.other_files if given.is_folder else [given.path]:
        start = first_bytes(file) if file.suffix.lower() in _SUFFIXES else b""
        kind = kind_of(file.relative_to(given.tree.path), start, given)
        try:
            is_unreadable = kind and not coco.read(file, given)  # That of another split has not been opened yet.
        except InputError as error:
            raise InputError(error, fix) from error
        if is_unreadable:
            raise InputError(f"Cannot read {file}, which holds {kind}. Export COCO, YOLO or CSV.", fix)
