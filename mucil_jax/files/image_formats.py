"""Telling the kinds of picture files apart: those that are decoded, cameras' raw files, and others that are refused."""

import re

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
START_BYTES = 132  # Enough for `undecoded_kind`.
RAW = "a camera's raw file"
HEIF_START = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)

_STARTS = {
    RAW: rb"II(RO|RS|U\0)|MMOR|FUJIFILMCCD-RAW|....ftypcrx |\0MRM|FOVb|II\x1a\0\0\0HEAPCCDR",
    "a JPEG XL file": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a Photoshop file": rb"8BPS\0[\1\2]",
    "an OpenEXR file": rb"v/1\x01",
    "a Radiance file": rb"#\?(RADIANCE|RGBE)\n",
    "a DICOM file": rb"(?!II|MM).{128}DICM",  # Some slides are DICOM and TIFF at once.
}


def undecoded_kind(start: bytes) -> str | None:
    """Names a kind of picture that is not decoded, given its file's first bytes. Returns None for any other file."""
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)
