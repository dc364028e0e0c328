"""Images of more than 8 bits, and images of very many pixels."""

import hashlib
import io
import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image

from mucil_jax import file_image
from mucil_jax.encoders import checking, image_settings
from mucil_jax.encoders.protocols import view, view_in_file
from mucil_jax.files import photos, pixels
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import ArrayImage, bytes_image
from mucil_jax.files.memory_images import memory_image
from mucil_jax.runtime.budget import Budget

RAMP = np.linspace(0, 1, 48).reshape(6, 8)
COLOUR = np.stack([RAMP, 1 - RAMP, RAMP / 2], axis=-1)


def load(path):
    return np.asarray(file_image(path, path.name).load()).astype(int)


def write_png(path, values):
    """Writes 16-bit colour, which Pillow cannot."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def write_tiff(path, values, order, is_packed):
    """Likewise, in either byte order. Pillow reads a packed TIFF by another route."""
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if is_packed else data
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: 3, 279: len(data)}
    listed = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    path.write_bytes(start + data + struct.pack(f"{order}H", len(tags)) + listed + bytes(4))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.pgm", "int32.tif", "float32.tif", "array"])
def test_fewer_bits_in_a_deeper_grey_image(tmp_path, bits, name):
    values = np.rint(RAMP * (2**bits - 1)).astype({"int32.tif": np.int32, "float32.tif": np.float32}.get(name, "u2"))
    if name != "array":
        Image.fromarray(values).save(tmp_path / name)
    found = np.asarray(photos.one_photo(values if name == "array" else tmp_path / name).image.load())
    np.testing.assert_allclose(found[..., 1], 255 * RAMP, atol=0.7)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("form", ["png", ("<", False), (">", False), ("<", True), (">", True)])
def test_fewer_bits_in_deeper_colour(tmp_path, bits, form):
    values = np.rint(COLOUR * (2**bits - 1))
    write_png(tmp_path / "a", values) if form == "png" else write_tiff(tmp_path / "a", values, *form)
    np.testing.assert_allclose(load(tmp_path / "a"), 255 * COLOUR, atol=1)


@pytest.mark.parametrize(
    ("values", "tags", "expected"),
    [
        (np.rint(RAMP * 15).astype("u2") * 257, {}, np.rint(RAMP * 15)),
        (np.rint(RAMP * 819).astype("u2"), {281: 4095}, RAMP * 51),
        (np.rint(RAMP * 3000 - 1000).astype("i4"), {}, RAMP * 255),
        ((RAMP * 1.2).astype("f4"), {}, RAMP * 255),
    ],
    ids=["dark and widened from 8 bits", "dark by its tag", "signed", "floats over 1"],
)
def test_other_ranges(tmp_path, values, tags, expected):
    Image.fromarray(values).save(tmp_path / "a.tif", tiffinfo=tags)
    np.testing.assert_allclose(load(tmp_path / "a.tif")[..., 0], expected, atol=0.7)


def test_a_judged_range_is_announced_and_does_not_meet_features_cached_from_a_dark_reading(tmp_path, log):
    paths = [tmp_path / "twelve.tif", tmp_path / "sixteen.tif"]
    for path, white in zip(paths, (4095, 65535), strict=True):
        Image.fromarray(np.rint(RAMP * white).astype("u2")).save(path)
    found = checking.digests_or_errors([file_image(path, path.name) for path in paths], is_known=lambda _: False)
    of_bytes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    assert [one == other for one, other in zip(found, of_bytes, strict=True)] == [False, True]
    assert "Reading 1 image with 0 as black and 4095 as white" in log.text


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "RGB"), ("a.tif", "L")])
def test_a_huge_image_is_scaled_down_in_strips_and_points_stay_in_its_own_pixels(tmp_path, monkeypatch, name, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    smooth = Image.fromarray(np.uint8(255 * np.dstack([COLOUR, RAMP]))).resize((128, 96))
    smooth.convert(mode).save(tmp_path / name, exif=exif)
    whole = file_image(tmp_path / name, name).load()
    monkeypatch.setattr(pixels, "HUGE_PIXELS", 10_000)
    monkeypatch.setattr(pixels, "SMALLEST_SIDE", 24)
    monkeypatch.setattr(pixels, "_STRIP_PIXELS", 1300)
    small = file_image(tmp_path / name, name).load()
    assert np.abs(np.asarray(whole.reduce(4), int) - small).mean() <= (2 if name == "a.jpg" else 0)
    assert (view(None, small), view_in_file(None, small)) == ((0, 0, 24, 32), (0, 0, 96, 128))


def test_a_thread_waits_for_its_share_and_one_too_large_for_the_budget_runs_alone():
    budget = Budget(10)
    has_run = threading.Event()

    def large():
        with budget.holding(50):
            has_run.set()

    with budget.holding(4), budget.holding(6):
        thread = threading.Thread(target=large)
        thread.start()
        assert not has_run.wait(0.05)
    assert has_run.wait(10)
    thread.join()


def tiff_image(values, **tags):
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, "TIFF", tiffinfo={281: tags["highest"]} if tags else {})
    return bytes_image(stream.getvalue(), "a")


def ramp(top, kind="u2", bottom=0):
    values = bottom + RAMP * (top - bottom)
    return (values if kind == "f4" else np.rint(values)).astype(kind)


@pytest.mark.parametrize(
    ("lesson", "levels", "peaks"),
    [
        ([tiff_image(ramp(1023)), tiff_image(ramp(1024))], (0, 4095), [64, 64]),
        ([tiff_image(ramp(900), highest=900), tiff_image(ramp(3000), highest=3000)], (0, 4095), [56, 187]),
        ([tiff_image(ramp(900), highest=4095), tiff_image(ramp(200))], (0, 4095), [56, 12]),
        ([tiff_image(ramp(15) * 257), tiff_image(ramp(4095))], (0, 4095), [15, 255]),
        ([tiff_image(np.full((2, 2), 1028, "u2")), tiff_image(ramp(500))], (0, 4095), [64, 31]),
        ([tiff_image(ramp(255) * 257)], (0, 65535), [255]),
        ([tiff_image(ramp(30, "f4")), tiff_image(ramp(0.5, "f4"))], (0, 32), [239, 4]),
        ([tiff_image(ramp(1, "f4")), tiff_image(ramp(4095))], (0, 4095), [255, 255]),
        ([tiff_image(ramp(1.2, "f4")), tiff_image(ramp(4095))], (0, 4095), [255, 255]),
        ([tiff_image(ramp(3000, "i4", -1000)), tiff_image(ramp(0, "i4", -500))], (-1024, 4095), [200, 51]),
        ([memory_image(ramp(1023), "a"), memory_image(Image.fromarray(ramp(16000)), "a")], (0, 16383), [16, 249]),
    ],
    ids=[
        "either side of 10 bits",
        "tagged with their own peaks",
        "one tagged with its bits",
        "one widened from 8 bits",
        "a multiple of 257 by chance",
        "only widened",
        "small floats",
        "floats up to 1 beside counts",
        "floats a little above 1 beside counts",
        "signed",
        "from memory",
    ],
)
def test_a_lesson_shares_its_levels(lesson, levels, peaks):
    settings = image_settings.with_shared_levels(ImageSettings(), lesson)
    assert (settings.black_level, settings.white_level) == levels
    assert [np.max(image_settings.with_settings(image, settings).load()) for image in lesson] == peaks


def test_arrays_that_differ_only_in_brightness_are_two_images_except_to_a_model_that_judges_each_alone():
    dim, bright = (memory_image(np.array([[0, top]], "u2"), "a") for top in (1023, 4095))
    assert dim.digest() != bright.digest()
    as_released = ArrayImage("a", np.array([[[0] * 3, [255] * 3]], "u1")).digest()
    assert image_settings.with_settings(dim, ImageSettings(white_level=-1)).digest() == as_released


def test_a_file_keeps_the_digest_that_saved_models_know_whatever_its_level():
    image = tiff_image(ramp(1000))
    shared = image_settings.with_settings(image, ImageSettings(white_level=4095))
    assert image.digest() == shared.digest() == hashlib.sha256(image.read() + b"0 to 1023").hexdigest()
    assert checking.cache_key(image, image.digest()) != checking.cache_key(shared, image.digest())
