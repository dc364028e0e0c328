"""Finding damage in a JPEG. Pillow hides libjpeg's warnings, and shows what is missing as grey or as noise."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

# The numbers of markers and codes are those of ITU-T T.81.
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_PROGRESSIVE_FRAME = 0xC2
_HUFFMAN_TABLES = 0xC4
_END = 0xD9
_START_OF_SCAN = 0xDA
_TAGS = range(0xE0, 0xF0)
_FIRST_AC_TABLE = 0x10
_END_OF_BLOCK = 0
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd8]")  # Not a stuffed byte, a filler or a restart.
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker")
_HARMLESS_BYTES = 7  # Some cameras pad their data to a whole word.
_SEAM = 1.5  # Of 300 sound photos, 95% were below this; of 570 corrupt ones, 99% were above it.
_HOLE = bytes(128)
_CUT = "its data ends before the picture does"
_CORRUPT = "part of its data is missing or corrupt"


class _Segment(NamedTuple):
    """A marker with its fields, and the picture's data if it starts a scan."""

    kind: int
    header: bytes
    scan: bytes


def damage(data: bytes, is_cmyk: bool = False) -> str | None:
    """Says what is wrong with a JPEG's picture; None if nothing shows. What follows the picture does not count."""
    segments = list(_segments(data))
    if _has_hole(segments):
        return _CORRUPT
    if _complaint(data, is_cmyk) is None:
        return None
    # libjpeg tells only of its first doubt, which may be harmless. So it is asked again, without what can cause those.
    essentials = _essentials(segments)
    complaint = _complaint(essentials, is_cmyk)
    if complaint is None:
        return None
    if not segments or segments[-1].kind != _END:
        return _CUT
    if left_over := _LEFT_OVER.search(complaint):
        # Corrupt data can fill the picture too soon, which leaves bytes over just as junk after sound data does.
        may_be_junk = _is_sequential(segments) or complaint.endswith(f"{_END:x}")
        is_harmless = int(left_over[1]) <= _HARMLESS_BYTES or (may_be_junk and _is_seamless(essentials, is_cmyk))
        return None if is_harmless else _CORRUPT
    return _CORRUPT if _is_supported(essentials) else None


def supply_end(image: Image.Image) -> None:
    """Has Pillow read an end marker after a sound JPEG's last byte. Without one, it takes the file to be cut."""
    read = image.fp.read  # type: ignore[attr-defined]
    ending = iter([bytes([0xFF, _END])])
    image.load_read = lambda count: read(count) or next(ending, b"")  # type: ignore[attr-defined]


def _is_seamless(data: bytes, is_cmyk: bool) -> bool:
    """Tells whether no row of blocks stands out from the next. Corrupt data shifts or tints all that follows it."""
    import simplejpeg

    try:
        picture = simplejpeg.decode_jpeg(data, "CMYK" if is_cmyk else "GRAY", strict=False)
    except ValueError:
        return False
    rows = range(8, len(picture) - 1, 8)
    steps = [np.abs(np.diff(picture[row - 2 : row + 2].astype(np.int16), axis=0)).mean((1, 2)) + 1 for row in rows]
    edges = [2 * across / (above + below) for above, across, below in steps]
    return len(edges) > 2 and bool(max(edges) < _SEAM * np.median(edges))


def _complaint(data: bytes, is_cmyk: bool) -> str | None:
    """Decodes a JPEG at an eighth of its size, and returns libjpeg's warning or error if there is one."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "CMYK" if is_cmyk else "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return None


def _is_supported(data: bytes) -> bool:
    """Tells whether `_complaint` can decode this kind of JPEG. Pillow reads a few more, with rare subsampling."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return False
    return True


def _segments(data: bytes) -> Iterator[_Segment]:
    """Yields the parts of a JPEG up to its end, without stray bytes and padding."""
    marker = _MARKER.search(data, 2)
    while marker and marker[0][1] != _END:
        kind = marker[0][1]
        end = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        header = data[marker.start() : end]
        marker = _MARKER.search(data, end)
        scan = data[end : marker.start() if marker else None] if kind == _START_OF_SCAN else b""
        yield _Segment(kind, header, _without_padding(scan))
    if marker:
        yield _Segment(_END, marker[0], b"")


def _essentials(segments: Sequence[_Segment]) -> bytes:
    """Puts a JPEG together again without what libjpeg may doubt, though the picture is whole."""
    is_sequential = _is_sequential(segments)
    parts = [b"\xff\xd8"]
    for kind, header, scan in segments:
        if kind == _START_OF_SCAN and is_sequential:  # Some phones write zeros in three fields that it does not use.
            parts += [header[:-3], b"\0\x3f\0", scan]
        elif kind not in _TAGS:
            parts += [header, scan]
    if is_sequential or _has_all_scans(segments):  # Its end need not be marked.
        parts.append(bytes([0xFF, _END]))
    return b"".join(parts)


def _is_sequential(segments: Sequence[_Segment]) -> bool:
    return any(segment.kind in _SEQUENTIAL_FRAMES for segment in segments)


def _has_all_scans(segments: Sequence[_Segment]) -> bool:
    """Tells whether a progressive picture has the last bit of all 64 coefficients of each of its components."""
    components = sum(sum(it.header[9:10]) for it in segments if it.kind == _PROGRESSIVE_FRAME)
    scans = [it.header for it in segments if it.kind == _START_OF_SCAN and len(it.header) >= 10]
    # A scan's header ends in its first and last coefficient, and the lowest bit that it gives.
    finished = sum(header[4] * (header[-2] - header[-3] + 1) for header in scans if not header[-1] & 0xF)
    return finished == 64 * components > 0


def _has_hole(segments: Sequence[_Segment]) -> bool:
    """Tells whether a sequential picture has a run of zeros that cannot be a flat area. libjpeg may not notice one."""
    is_sequential = False
    zeros_mean_flat = False
    for kind, header, scan in segments:
        is_sequential |= kind in _SEQUENTIAL_FRAMES
        tables = header[4:] if kind == _HUFFMAN_TABLES else b""
        while len(tables) > 17:  # Each has its number, 16 counts of codes, and the meanings. The first code is zeros.
            if tables[0] == _FIRST_AC_TABLE:
                zeros_mean_flat = tables[17] == _END_OF_BLOCK
            tables = tables[17 + sum(tables[1:17]) :]
        if kind == _START_OF_SCAN:
            return is_sequential and not zeros_mean_flat and _HOLE in scan
    return False


def _without_padding(scan: bytes) -> bytes:
    """Cuts a run of one byte at the end down to two. If it stood in for the picture's data, that now shows."""
    return scan[: len(scan.rstrip(scan[-1:])) + 2]
