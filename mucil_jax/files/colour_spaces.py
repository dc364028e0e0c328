"""Converting an image's colours to sRGB, from its ICC profile or from the colour space that its file names."""

import functools
import hashlib
import io
import itertools
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

# Colour spaces by their numbers in ITU-T H.273, which HEIF, AVIF and PNG use. Adobe RGB has none, and is given one.
_SRGB = (1, 13)
_ADOBE = 256
_PRIMARIES = {
    1: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),  # Display P3
    _ADOBE: ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, _ADOBE: 563 / 256}
_PQ = 16
_HLG = 18
_REFERENCE_WHITE = 203  # In cd/m², by ITU-R BT.2408.
_KNEE = 0.75  # HDR light above this share of reference white is squeezed into what is left.
_D65 = np.array([0.95046, 1, 1.08906])
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_HEADER_BYTES = 2**16
_NAMED_SPACE = {"AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.S), "PNG": re.compile(rb"\x04cICP(.)(.)", re.S)}
_PROFILE_SPACES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}


class Colours(NamedTuple):
    """How an image's colours are to be read.

    Attributes:
        to_srgb: Converts a picture of `mode` to RGB. It is None if they are taken as sRGB.
        mode: `L`, `RGB` or `CMYK`.
        digest: Of the profile that `to_srgb` follows.
        is_named: Whether the file names a colour space by its numbers, which also says that all its bits are used.
        is_damaged: Whether the file has a profile that cannot be read.
    """

    to_srgb: Callable[[Image.Image], Image.Image] | None = None
    mode: str = "RGB"
    digest: str = ""
    is_named: bool = False
    is_damaged: bool = False


def colours_of(image: Image.Image) -> Colours:
    """Reads what an image says of its colours. An AVIF or a PNG must not have been loaded yet."""
    mode = "L" if image.mode in ("L", "LA", "F") or image.mode.startswith("I") else image.mode
    mode = mode if mode in _PROFILE_SPACES else "RGB"
    profile = image.info.get("icc_profile")
    named = None if profile and image.format != "PNG" else _named_space(image)
    if named and named != _SRGB:
        return _colours(_profile_of(*named), "RGB")._replace(is_named=True)
    if named or not isinstance(profile, bytes) or not profile or image.mode == "LAB":
        return Colours()
    if profile[16:20] in set(_PROFILE_SPACES.values()) - {_PROFILE_SPACES[mode]}:
        # Such a profile was left over when the picture was converted. Only a grey one with alpha comes as RGBA.
        return _colours(profile, "L") if (image.mode, profile[16:20]) == ("RGBA", b"GRAY") else Colours()
    return _colours(profile, mode)


def _named_space(image: Image.Image) -> tuple[int, int] | None:
    """Returns the numbers of an image's primaries and of its transfer curve, if its file gives them."""
    stream = getattr(image, "fp", None)
    if nclx := image.info.get("nclx_profile"):
        numbers = (int(nclx["color_primaries"]), int(nclx["transfer_characteristics"]))
    elif image.format in _NAMED_SPACE and stream:  # Pillow passes over these.
        position = stream.tell()
        stream.seek(0)
        found = _NAMED_SPACE[image.format].search(stream.read(_HEADER_BYTES))
        stream.seek(position)
        if not found:
            return None
        numbers = (ord(found[1]), ord(found[2]))
    else:
        return (_ADOBE, _ADOBE) if _is_cameras_adobe_rgb(image) else None
    primaries = numbers[0] if numbers[0] in _PRIMARIES else _SRGB[0]
    return primaries, numbers[1] if numbers[1] in (*_GAMMAS, _PQ, _HLG) else _SRGB[1]  # As viewers show video's curves.


def _is_cameras_adobe_rgb(image: Image.Image) -> bool:
    """A camera that is set to Adobe RGB embeds no profile. It writes `R03` in an EXIF tag."""
    if image.mode != "RGB" or b"R03\0" not in (image.info.get("exif") or b""):
        return False
    try:
        exif = image.getexif()
        is_srgb = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 1
        return not is_srgb and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    except Exception:  # Pillow's parser raises many types.
        return False


@functools.lru_cache(maxsize=32)
def _colours(profile: bytes, mode: str) -> Colours:
    """Builds a profile's conversion. One that changes no colour by more than rounding, as sRGB's own, is left out."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError, ValueError):
        return Colours(is_damaged=True)
    values = bytes(itertools.chain(*itertools.product((0, 8, 32, 64, 128, 192, 255), repeat=len(mode))))
    chart = Image.frombytes(mode, (len(values) // len(mode), 1), values)
    change = np.abs(np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB")))
    return Colours(transform.apply, mode, hashlib.sha256(profile).hexdigest()) if change.max() > 2 else Colours()


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Turns values from 0 to 1 into linear light, where 1 is the white of an ordinary screen."""
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    if transfer == _PQ:  # The formulas are those of ITU-R BT.2100.
        root = signal ** (1 / 78.84375)
        shown = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        shown = 1000 * scene**1.2
    else:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    light = shown / _REFERENCE_WHITE
    return np.where(light <= _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))


@functools.cache
def _profile_of(primaries: int, transfer: int) -> bytes:
    """Writes the smallest ICC profile of a colour space: a curve, and where red, green and blue lie."""
    corners = np.array([(x, y, 1 - x - y) for x, y in _PRIMARIES[primaries]]).T
    to_d50 = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _D50) / (_BRADFORD @ _D65)) @ _BRADFORD)
    to_xyz = to_d50 @ (corners * np.linalg.solve(corners, _D65))
    table = np.rint(65535 * _light(np.linspace(0, 1, 256), transfer)).astype(">u2")
    tags = dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), struct.pack(">4s4xI", b"curv", len(table)) + table.tobytes())
    for name, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), (*to_xyz.T, _D50), strict=True):
        tags[name] = b"XYZ \0\0\0\0" + np.rint(65536 * xyz).astype(">i4").tobytes()
    index = struct.pack(">I", len(tags))
    end = 132 + 12 * len(tags)
    for name, data in tags.items():
        index += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = struct.pack(">I4xI12s12x4s28x12s48x", end, 0x02100000, b"mntrRGB XYZ ", b"acsp", tags[b"wtpt"][8:])
    return header + index + b"".join(tags.values())
