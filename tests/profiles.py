"""Small ICC profiles for tests, from the published numbers of their colour spaces."""

import struct

import numpy as np

_D50 = (0.9642, 1, 0.8249)
_PROPHOTO = ((0.7977, 0.2880, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249))


def _xyz(values):
    return b"XYZ \0\0\0\0" + np.rint(65536 * np.array(values)).astype(">i4").tobytes()


def _gamma(gamma):
    return struct.pack(">4s4xIH2x", b"curv", 1, round(256 * gamma))


def _profile(spaces, tags):
    tags = tags | {b"wtpt": _xyz(_D50)}
    starts = np.cumsum([132 + 12 * len(tags), *map(len, tags.values())])
    index = b"".join(struct.pack(">4sII", name, at, len(tags[name])) for name, at in zip(tags, starts, strict=False))
    header = struct.pack(">I4xI12s12x4s28x12s48x", starts[-1], 0x02100000, spaces, b"acsp", _xyz(_D50)[8:])
    return header + struct.pack(">I", len(tags)) + index + b"".join(tags.values())


PROPHOTO = _profile(
    b"mntrRGB XYZ ",
    {bytes([it]) + b"XYZ": _xyz(xyz) for it, xyz in zip(b"rgb", _PROPHOTO, strict=True)}
    | {bytes([it]) + b"TRC": _gamma(1.8) for it in b"rgb"},
)
LINEAR_GREY = _profile(b"mntrGRAYXYZ ", {b"kTRC": _gamma(1)})


def _grey_inks():
    """A press whose cyan, magenta and yellow are a grey with a lightness of 50."""
    ramp = bytes(range(256))
    corners = bytes([255, 128, 128, 0, 128, 128] + [128, 128, 128, 0, 128, 128] * 7)
    table = b"mft1\0\0\0\0\4\3\2\0" + (65536 * np.eye(3)).astype(">i4").tobytes() + 4 * ramp + corners + 3 * ramp
    return _profile(b"prtrCMYKLab ", {b"A2B0": table})


GREY_INKS = _grey_inks()
