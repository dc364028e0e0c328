"""Finding the different pictures in one file: a TIFF's pages or an animation's frames, but not their thumbnails."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

_Tags = ExifTags.Base
_REDUCED_OR_MASK = 0b101  # Bits of the tag NewSubfileType.
_SENSOR_VALUES = (32803, 34892)  # A colour filter array, and linear raw.
_SKETCH_SIZE = (16, 16)
_LEAST_LIKENESS = 0.95


def _is_cr2(stream: BinaryIO) -> bool:
    """Tells whether a TIFF is Canon's CR2, whose first page is a large JPEG of the photo."""
    stream.seek(8)
    return stream.read(3) == b"CR\x02"


def is_raw(image: Image.Image, stream: BinaryIO, has_raw_suffix: bool) -> bool:
    """Tells whether what has opened as a TIFF is a camera's raw file, of which Pillow would show only a thumbnail."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or _is_cr2(stream):
        return False
    tags = image.tag_v2
    hides_its_picture = _Tags.SubIFDs in tags and tags.get(_Tags.NewSubfileType, 0) & 1
    has_sensor_values = _Tags.DNGVersion in tags or tags.get(_Tags.PhotometricInterpretation) in _SENSOR_VALUES
    stream.seek(8)
    is_phase_one = stream.read(8) in (b"IIIICwaR", b"MMMMRawC")
    return bool(has_raw_suffix or is_phase_one or hides_its_picture or has_sensor_values)


def listed_frames(image: Image.Image, stream: BinaryIO) -> dict[int, tuple[int, int]]:
    """Maps each frame that may be a picture of its own to its size. It decodes no TIFF, and is quick."""
    if image.format == "TIFF" and not _is_cr2(stream):
        return dict(_tiff_pages(stream)) or {0: image.size}
    if image.format in ("TIFF", "MPO") or not getattr(image, "is_animated", False):  # A JPEG's others are aids.
        return {image.tell(): image.size}
    # A phone's HEIF may hold a view for each eye.
    pairs = [group["images"] for group in image.info.get("entity_groups", ()) if group["type"] == "ster"]
    other_views = {frame for pair in pairs if image.tell() in pair for frame in pair} - {image.tell()}
    frames = range(image.n_frames)  # type: ignore[attr-defined]
    return {frame: image.size for frame in frames if frame not in other_views}


def _tiff_pages(stream: BinaryIO) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yields the number and the size of each page that is not marked as a smaller copy or as a mask."""
    stream.seek(0)
    header = stream.read(8)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header + stream.read(8) if header[2] == 43 else header)
    seen: set[int] = set()
    while tags.next and tags.next not in seen:
        seen.add(tags.next)
        stream.seek(tags.next)
        tags.load(stream)
        is_aid = tags.get(_Tags.NewSubfileType, 0) & _REDUCED_OR_MASK or tags.get(_Tags.SubfileType) == 2
        if not is_aid and _Tags.ImageWidth in tags and _Tags.ImageLength in tags:
            yield len(seen) - 1, (tags[_Tags.ImageWidth], tags[_Tags.ImageLength])


def only_picture(image: Image.Image, sizes: dict[int, tuple[int, int]]) -> int | None:
    """Returns the largest of some frames if the others only repeat it, as a pyramid's levels do; and else None."""
    main = image.tell() if image.format == "HEIF" else max(sizes, key=lambda frame: sizes[frame][0] * sizes[frame][1])
    image.seek(main)
    whole = image.copy()
    sketch = _sketch(whole)
    for frame in sorted(sizes.keys() - {main}):
        image.seek(frame)
        if image.size == whole.size:
            is_repeated = image.convert(whole.mode).tobytes() == whole.tobytes()
        else:
            is_repeated = _are_alike(sketch, _sketch(image))
        if not is_repeated:
            return None
    return main


def _sketch(image: Image.Image) -> np.ndarray:
    grey = image.convert("F" if image.mode == "F" or image.mode.startswith("I") else "L")
    return np.asarray(grey.resize(_SKETCH_SIZE, Image.Resampling.BOX), np.float64).ravel()


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Tells whether two sketches show one thing, though perhaps in different numbers of bits."""
    if np.abs(one - other).max() <= 2:
        return True
    return bool(one.std() and other.std() and np.corrcoef(one, other)[0, 1] >= _LEAST_LIKENESS)
