"""Reading when a photo was taken, and by which camera.

A time is what the camera's clock showed. Few cameras write a time zone, so none is kept, and a day is the local one.
"""

import contextlib
import datetime
import re
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL.ExifTags import Base as Tag

from mucil_jax.files.images import EncodedImage, ImageSource

_TIME = re.compile(
    r"\s*(\d{4})[-:/.](\d\d?)[-:/.](\d\d?)[ T:]+(\d\d?):(\d\d?)(?::(\d\d?)(?:[.,](\d+))?)?(?:\s*([ap])m)?",
    re.IGNORECASE,
)
_ZEROS = (datetime.datetime(1904, 1, 1), datetime.datetime(1970, 1, 1))  # What a count of 0 seconds reads as.
_HYPERFIRE = b"\x01\xf1"  # Starts the maker note of Reconyx's HyperFire cameras, some of which write no other time.


class Capture(NamedTuple):
    """When a photo was taken.

    Attributes:
        time: None if it is missing, zeroed or no date.
        camera: Its make, model and serial number, as far as they are written.
        may_be_edit: Whether the time is only the file's last change, which an editor sets too.
    """

    time: datetime.datetime | None = None
    camera: str = ""
    may_be_edit: bool = False


def parsed(text: str, fraction: str = "") -> datetime.datetime | None:
    """Reads a date, with its year first, and a time. `fraction` has the digits after the seconds, if they are apart."""
    if not (found := _TIME.match(text)):
        return None
    year, month, day, hour, minute, second = (int(it or 0) for it in found.groups()[:6])
    if half := found[8]:
        hour = hour % 12 + 12 * (half.lower() == "p")
    digits = found[7] or (fraction if fraction.isdecimal() else "")
    try:
        time = datetime.datetime(year, month, day, hour, minute, second, int(digits[:6].ljust(6, "0")))
    except ValueError:
        return None
    return None if time in _ZEROS else time


def of_image(image: ImageSource) -> Capture:
    """Reads an image's EXIF tags, and decodes nothing. An image that is no file, or is damaged, has no time."""
    return of_tags(image.exif_tags()) if isinstance(image, EncodedImage) else Capture()


def of_tags(tags: Mapping[int, Any]) -> Capture:
    """Takes the most trustworthy time among EXIF tags."""

    def text(tag: int) -> str:
        value = tags.get(tag, "")
        return " ".join((value.decode("latin-1") if isinstance(value, bytes) else str(value)).split("\0")[0].split())

    noted_time, noted_serial = _hyperfire_note(tags.get(Tag.MakerNote))
    camera = " ".join(filter(None, (text(Tag.Make), text(Tag.Model), text(Tag.BodySerialNumber) or noted_serial)))
    original = (
        parsed(text(Tag.DateTimeOriginal), text(Tag.SubsecTimeOriginal))
        or parsed(text(Tag.DateTimeDigitized), text(Tag.SubsecTimeDigitized))
        or parsed(noted_time)
    )
    changed = None if original else parsed(text(Tag.DateTime), text(Tag.SubsecTime))
    return Capture(original or changed, camera, may_be_edit=changed is not None)


def _hyperfire_note(note: object) -> tuple[str, str]:
    """Returns the time and the serial number in a HyperFire's maker note, or two blanks for any other."""
    with contextlib.suppress(struct.error):
        if isinstance(note, bytes) and note.startswith(_HYPERFIRE):
            second, minute, hour, month, day, year, serial = struct.unpack_from("<22x6H8x30s", note)
            return f"{year}:{month}:{day} {hour}:{minute}:{second}", serial.decode("utf-16-le", "ignore").split("\0")[0]
    return "", ""
