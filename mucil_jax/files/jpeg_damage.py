"""Finding damage in a JPEG. Pillow hides libjpeg's warnings, and shows what is missing as grey or as noise."""

import re

_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd8]")  # Not a stuffed byte, a filler or a restart.
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd")
_HARMLESS_BYTES = 7  # Some cameras pad their data to a whole word.
_HOLE = bytes(512)
_CUT = "its data ends before the picture does"
_CORRUPT = "part of its data is missing or corrupt"


def damage(data: bytes, is_cmyk: bool = False) -> str | None:
    """Says what is wrong with a JPEG's picture; None if nothing shows. What follows the picture does not count."""
    if _complaint(data, is_cmyk) is None:
        return None
    # libjpeg tells only of its first doubt, which may be harmless. So it is asked again, without what can cause those.
    essentials, has_end = _essentials(data)
    complaint = _complaint(essentials, is_cmyk)
    if complaint is None:
        return None
    left_over = _LEFT_OVER.search(complaint)
    is_unsure = (left_over and int(left_over[1]) <= _HARMLESS_BYTES) or not _is_supported(essentials)
    if is_unsure and has_end and _HOLE not in essentials:
        return None
    return _CORRUPT if has_end else _CUT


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


def _essentials(data: bytes) -> tuple[bytes, bool]:
    """Returns a JPEG without its tags, stray bytes and padding. Also tells whether it had the marker of its end."""
    parts = [data[:2]]
    is_sequential = False
    marker = _MARKER.search(data, 2)
    while marker and marker[0] != _END:
        kind = marker[0][1]
        end = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        segment = data[marker.start() : end]
        marker = _MARKER.search(data, end)
        is_sequential |= kind in _SEQUENTIAL_FRAMES
        if kind == _START_OF_SCAN:
            scan = data[end : marker.start() if marker else None]
            # Some phones write zeros in three fields that a sequential picture does not use.
            parts += [segment[:-3] + b"\0\x3f\0" if is_sequential else segment, _without_padding(scan)]
        elif not 0xE0 <= kind <= 0xEF:
            parts.append(segment)
    # Without the marker, a progressive picture may lack whole scans, and nothing would show.
    return b"".join(parts) + (_END if marker or is_sequential else b""), marker is not None


def _without_padding(scan: bytes) -> bytes:
    """Cuts a run of one byte at the end down to two. If it stood in for the picture's data, that now shows."""
    return scan[: len(scan.rstrip(scan[-1:])) + 2]
