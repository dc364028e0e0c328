import datetime
import fractions

import numpy as np
import pytest

from mucil_jax import InputError, file_image
from mucil_jax.files import videos
from tests.cameras import film

CORNERS = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (20, 20, 20)]], np.uint8)
PICTURE = CORNERS.repeat(16, axis=0).repeat(32, axis=1)
NOISE = list(np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8))


def frames_of(path):
    video = file_image(path, path.name)
    return videos.sampled(video, videos.probe(video))


def corners_of(path):
    picture = np.asarray(frames_of(path)[0].load(), int)
    height, width, _ = picture.shape
    return (width, height), picture[height // 4 :: height // 2, width // 4 :: width // 2]


@pytest.mark.parametrize("name", ["a.AVI", "a.mp4", "a.mov", "a.mkv", "a.mts"])
def test_colours_are_kept(tmp_path, name):
    size, corners = corners_of(film(tmp_path / name, [PICTURE] * 12))
    assert size == (64, 32)
    np.testing.assert_allclose(corners, CORNERS, atol=5)


@pytest.mark.parametrize("colour_range", [1, 2])
def test_the_colour_matrix_and_range_of_hd_video_are_followed(tmp_path, colour_range):
    def tag(stream):
        stream.codec_context.colorspace = 1
        stream.codec_context.color_range = colour_range

    colours = {"dst_colorspace": "ITU709", "dst_color_range": colour_range}
    path = film(tmp_path / "a.mp4", [PICTURE] * 3, prepare=tag, colours=colours)
    np.testing.assert_allclose(corners_of(path)[1], CORNERS, atol=5)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_upright(tmp_path, turns, is_mirrored):
    path = film(
        tmp_path / "a.mov", [PICTURE] * 2, prepare=lambda it: it.set_display_rotation(90 * turns, hflip=is_mirrored)
    )
    size, corners = corners_of(path)
    assert size == ((32, 64) if turns % 2 else (64, 32))
    np.testing.assert_allclose(corners, np.rot90(CORNERS, turns)[:, :: -1 if is_mirrored else 1], atol=5)


def test_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = fractions.Fraction(3, 2)

    assert corners_of(film(tmp_path / "a.mp4", [PICTURE] * 2, prepare=widen))[0] == (96, 32)


@pytest.mark.parametrize(("rate", "count", "sampled"), [(1, 1, 1), (20, 40, 8), (4, 40, 11), (1, 120, 60)])
def test_frames_are_spread_from_first_to_last(tmp_path, rate, count, sampled):
    frames = frames_of(film(tmp_path / "a.mp4", [np.full((16, 16, 3), 2 * it, np.uint8) for it in range(count)], rate))
    numbers = np.array([np.mean(it.load()) / 2 for it in frames])
    np.testing.assert_allclose(numbers, np.linspace(0, count - 1, sampled), atol=1.6)
    assert frames[-1].name.endswith(f"a.mp4#t={(count - 1) / rate:g}")


@pytest.mark.parametrize(
    ("name", "tags", "hour"),
    [
        ("a.mp4", {"creation_time": "2024-05-01T06:00:00Z"}, 6),
        ("a.avi", {"date": "2024-05-01 06:00:00"}, 6),
        ("a.mov", {"creation_time": "2024-05-01T06:00:00Z", videos._TIME_TAGS[0]: "2024-05-01T08:00:00+0200"}, 8),
        ("a.mp4", {"creation_time": "1970-01-01T00:00:00Z"}, None),
        ("a.avi", {}, None),
    ],
)
def test_the_time_is_the_cameras_own(tmp_path, name, tags, hour):
    options = {"movflags": "use_metadata_tags"} if name == "a.mov" else None
    path = film(tmp_path / name, NOISE[:10], time=tags, options=options)
    assert videos.probe(file_image(path, name)) == (hour and datetime.datetime(2024, 5, 1, hour), 2, 10)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "fast.mp4", "a.mkv"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.8])
@pytest.mark.parametrize("is_padded", [False, True])
def test_a_video_that_was_not_written_to_its_end_is_refused(tmp_path, name, share, is_padded):
    path = film(tmp_path / name, NOISE, options={"movflags": "faststart"} if name == "fast.mp4" else None)
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))].ljust(len(data) * is_padded, b"\0"))
    with pytest.raises(InputError, match=f"Cannot read the video .*{name}: it"):
        frames_of(path)


def test_a_list_of_other_files_is_no_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film(tmp_path / "other.avi", NOISE[:2])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(InputError, match="of an unknown kind"):
        frames_of(tmp_path / "a.mp4")
