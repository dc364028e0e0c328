"""Telling the kinds of picture files apart: those that are decoded, cameras' raw files, and others that are refused."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from mucil_jax.errors import Call, Fix, ImageName, InputError, Part
from mucil_jax.runtime import limits

# Pillow knows more, but some of those start other programs (EPS) or are not pictures (HDF5).
DECODED = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
JPEGS = ("JPEG", "MPO")
DECODED_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
    | {".pbm", ".jp2", ".heic", ".heif", ".hif"}
)
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc", ".mef", ".mos"}
    | {".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
OTHER_SUFFIXES = frozenset(
    {".jxl", ".jxr", ".wdp", ".hdp", ".bpg", ".qoi", ".tga", ".pcx", ".dds", ".exr", ".psd", ".psb", ".xcf"}
    | {".dcm", ".dicom", ".fits", ".czi", ".nd2", ".lif", ".oib", ".oir", ".mrxs", ".isyntax", ".dm3", ".dm4"}
)
SUFFIXES = DECODED_SUFFIXES | RAW_SUFFIXES | OTHER_SUFFIXES
VIDEO_SUFFIXES = frozenset(
    {".avi", ".mov", ".mp4", ".m4v", ".mts", ".m2ts", ".asf", ".mpg", ".mpeg", ".mkv", ".wmv", ".3gp", ".webm"}
)
START_BYTES = 132  # Enough for `undecoded_kind`.
RAW = "a camera's raw file"
FOR_VIDEOS = Fix("Only ", Call("predict", "bursts", "True"), " reads videos.")
HEIF_START = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)

_UNWRITTEN = bytes(1024)  # No compressed picture ends so.
_STARTS = {
    RAW: rb"II(RO|RS|U\0)|MMOR|FUJIFILMCCD-RAW|....ftypcrx |\0MRM|FOVb|II\x1a\0\0\0HEAPCCDR",
    "a JPEG XL file": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a Photoshop file": rb"8BPS\0[\1\2]",
    "an OpenEXR file": rb"v/1\x01",
    "a Radiance file": rb"#\?(RADIANCE|RGBE)\n",
    "a DICOM file": rb"(?!II|MM).{128}DICM",  # Some slides are DICOM and TIFF at once.
}


def unreadable(image: ImageName, *cause: Part) -> InputError:
    """Makes the error for an image that cannot be read. `cause` says why, and what to do."""
    return InputError("Cannot read the image ", image, ": ", *cause)


def too_large(image: ImageName) -> InputError:
    """Makes the error for an image with too many pixels."""
    return InputError(
        "The image ", image, f" has more than the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
    )


def has_image_suffix(name: str) -> bool:
    """Tells whether a file name ends as an image's does."""
    return name[name.rfind(".", 1) :].lower() in SUFFIXES


def has_video_suffix(name: str) -> bool:
    """Tells whether a file name ends as a video's does."""
    return name[name.rfind(".", 1) :].lower() in VIDEO_SUFFIXES


def without_raw_twins(paths: Iterable[Path]) -> list[Path]:
    """Drops each raw file that has a JPEG or other readable picture of the same name beside it, among `paths`."""
    paths = list(paths)
    developed = {shot(path) for path in paths if path.suffix.lower() in DECODED_SUFFIXES}
    return [it for it in paths if it.suffix.lower() not in RAW_SUFFIXES or shot(it) not in developed]


def shot(path: Path) -> tuple[Path, str]:
    """Returns what the files of one shot share. Pixel phones end their names in `.RAW-01.COVER` and the like."""
    return path.parent, path.stem.lower().partition(".raw-0")[0]


def undecoded_kind(start: bytes) -> str | None:
    """Names a kind of picture that is not decoded, given its file's first bytes. Returns None for any other file."""
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)


def ends_in_zeros(stream: BinaryIO) -> bool:
    """Tells whether the compressed data of a WebP, AVIF or HEIC file was never written to its end.

    Their decoders make a picture of zeros too. Padding after the data does not count.
    """
    stream.seek(0)
    header = stream.read(16)
    end = 8 + int.from_bytes(header[4:8], "little") if header[8:12] == b"WEBP" else 0
    if header[4:8] == b"ftyp":  # Each box starts with its size and its type, and the picture's is `mdat`.
        while len(header) == 16:
            size = int.from_bytes(header[:4])
            size = int.from_bytes(header[8:]) if size == 1 else size
            end = stream.seek(end + size) if size >= 8 else stream.seek(0, os.SEEK_END)
            if header[4:8] == b"mdat":
                break
            header = stream.read(16)
        else:
            return False
    if end < len(_UNWRITTEN):
        return False
    stream.seek(end - len(_UNWRITTEN))
    return stream.read(len(_UNWRITTEN)) == _UNWRITTEN
