import datetime
import struct

import pytest
from PIL import Image

from mucil_jax.files import bursts, capture_times
from mucil_jax.files.listing import unlabelled
from tests.cameras import Tag, shoot

GREY = Image.new("RGB", (8, 8), "grey")
TIME = datetime.datetime(2024, 5, 1, 18, 2, 3)
HYPERFIRE = struct.pack("<2s20x6H8x30s", b"\x01\xf1", 3, 2, 18, 5, 1, 2024, "H500".encode("utf-16-le"))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": "2024:05:01 18:02:03\0", "DateTime": "2025:01:01 00:00:00"}, (TIME, "", False)),
        (
            {"DateTimeOriginal": b"2024:05:01 18:02:03", "SubsecTimeOriginal": "05 "},
            (TIME.replace(microsecond=50_000), "", False),
        ),
        ({"DateTimeOriginal": "2024-05-01T18:02:03+09:00", "Make": "A ", "Model": "B"}, (TIME, "A B", False)),
        ({"DateTimeOriginal": "2024/5/1 6:02:03 PM"}, (TIME, "", False)),
        ({"DateTimeOriginal": "0000:00:00 00:00:00", "DateTimeDigitized": "2024:05:01 18:02:03"}, (TIME, "", False)),
        ({"MakerNote": HYPERFIRE}, (TIME, "H500", False)),
        ({"DateTime": "2024:05:01 18:02:03", "MakerNote": HYPERFIRE[:30]}, (TIME, "", True)),
        ({"DateTimeOriginal": "    :  :     :  :  ", "DateTime": "1970:01:01 00:00:00"}, (None, "", False)),
        ({"DateTimeOriginal": "2024:02:31 18:02:03", "DateTime": 7}, (None, "", False)),
    ],
)
def test_the_times_that_cameras_write(tags, expected):
    assert capture_times.of_tags({Tag[name]: value for name, value in tags.items()}) == expected


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_times_are_read_from_files(tmp_path, suffix):
    assert bursts.captures(unlabelled(shoot(tmp_path / f"a.{suffix}", GREY, "01 18:02:03")))[0].time == TIME


def test_a_burst_ends_with_a_long_pause_and_keeps_to_one_camera(tmp_path):
    times = {"a/3": "01 23:59:00", "a/1": "02 00:00:00", "a/2": "02 00:01:00", "a/4": "02 00:02:01", "a/5": None}
    paths = [shoot(tmp_path / f"{name}.jpg", GREY, time) for name, time in times.items()]
    paths += [
        shoot(tmp_path / "b" / f"{it}.jpg", GREY, "02 00:00:00", BodySerialNumber=it[0]) for it in ("x1", "y1", "x2")
    ]

    def firsts(gap):
        return [it[-6:-4].strip("/\\") for it in bursts.by_time(unlabelled(paths), gap)]

    assert firsts(60) == ["3", "3", "3", "4", "", "x1", "y1", "x1"]
    assert firsts(59) == ["3", "1", "2", "4", "", "x1", "y1", "x1"]
