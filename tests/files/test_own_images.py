import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from mucil_jax.errors import InputError
from mucil_jax.files import photos as own_images
from mucil_jax.files.listing import unlabelled
from tests import tiny
from tests.concepts.test_concept_files import write

PIXELS = np.random.RandomState(0).randint(0, 256, (6, 8, 3), np.uint8)


def labelled(given, is_training=True):
    return [(it.path, it.label, it.group) for it in own_images.labelled(given, None, None, is_training)]


def test_class_folders_without_their_clutter(tmp_path, log):
    kept = [tiny.write_image(tmp_path / name) for name in ("cat/A.JPG", "cat/2024/no suffix", "dog/b.png")]
    for name in ("cat/._A.JPG", ".thumbnails/a.png", "dog/.cache/a.png", "dog/Thumbs.db", "loose.png"):
        tiny.write_image(tmp_path / name)
    (tmp_path / "cat" / "notes.txt").write_text("notes")
    (tmp_path / "empty").mkdir()
    assert sorted(labelled(tmp_path)) == sorted((str(it), it.relative_to(tmp_path).parts[0], "") for it in kept)
    assert "'loose.png'" in log.text
    assert "'empty'" in log.text


@pytest.mark.parametrize("twin", ["Oak Tree", "002.oak_tree", "oak-tree"])
def test_two_folders_that_read_as_one_name_are_refused(tmp_path, twin):
    for name in ("oak_tree", twin):
        tiny.write_image(tmp_path / name / "a.png")
    with pytest.raises(InputError, match="read as one class name"):
        labelled(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train"):
        tiny.write_image(tmp_path / name / "2024" / "a.png")
    assert [label for _, label, _ in labelled(tmp_path)] == ["bus", "train"]


def test_a_data_set_gives_its_training_or_its_test_images(colours):
    assert [len(labelled(colours, is_training)) for is_training in (True, False)] == [30, 15]
    assert {label for _, label, _ in labelled(colours)} == set(tiny.COLOURS)


@pytest.mark.parametrize(
    ("name", "separator", "rows"),
    [
        ("t.csv", ",", [["path", "label", "group"], ["a/1.png", "cat", "7"], ["a/2.png", "big, dog", ""]]),
        ("t.txt", "\t", [["a/1.png", "cat", "7"], [], ["a\\2.png", "big, dog"]]),
        (
            "t.csv",
            ";",
            [["Photos"], ["Class", "Burst", "File name"], ["cat", "7", "a/1.png"], ["big, dog", "", "a/2.png"]],
        ),
        ("t.csv", ",", [["id", "patient", "label"], ["a/1.png", "7", "cat"], ["a/2.png", "", "big, dog"]]),
        (
            "t.csv",
            ",",
            [["file", "name", "class", "group"], ["a/1.png", "x", "cat", "7"], ["a/2.png", "y", "big, dog"]],
        ),
        ("t.xlsx", "", [["image", "label", "group"], ["a/1.png", "cat", "7"], ["a/2.png", "big, dog"]]),
    ],
)
def test_tables(tmp_path, name, separator, rows):
    one, two = (str(tiny.write_image(tmp_path / "a" / f"{number}.png")) for number in (1, 2))
    assert labelled(write(tmp_path / name, rows, separator)) == [(one, "cat", "7"), (two, "big, dog", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,cat\nb.png,\n", "line 3, there is no label"),
        ("path,label\na.png,big, dog\n", "line 2 has more cells"),
        ("filename,site,weather\na.png,pier,wet\n", "no label column.*'site', 'weather'"),
        ("one,two\nthree,four\n", "Head the columns"),
        ("path,label\na.png,a-b\nb.png,ab\n", "read as one class name"),
    ],
)
def test_a_bad_table(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    tiny.write_image(tmp_path / "a.png")
    with pytest.raises(InputError, match=message):
        labelled(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "given",
    [
        PIXELS,
        PIXELS[None],
        [PIXELS / 255],
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)]),
        Image.fromarray(PIXELS),
        memoryview(PIXELS),
    ],
)
def test_an_image_from_memory_has_the_same_pixels_in_any_form(given):
    (photo,) = unlabelled(given)
    np.testing.assert_array_equal(photo.image.load(), PIXELS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (PIXELS.transpose(2, 0, 1), r"\(3, 6, 8\)"),
        (PIXELS / 128 - 1, "not normalised"),
        ([None], "must be paths"),
        (3, "not int"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        unlabelled(given)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_file_are_read_as_that_file(tmp_path, kind):
    path = tmp_path / "a.png"
    Image.fromarray(PIXELS).save(path)
    data = kind(path.read_bytes())
    photos = [
        own_images.one_photo(data),
        *unlabelled(data),
        *unlabelled([data, data]),
        *own_images.labelled(data, "cat", None, is_training=True),
    ]
    assert [photo.path for photo in photos] == [""] * 5
    for photo in photos:
        assert photo.image.digest() == own_images.one_photo(path).image.digest()
        np.testing.assert_array_equal(photo.image.load(), PIXELS)


def test_a_buffer_may_be_reused_once_it_is_handed_over(tmp_path):
    buffer = bytearray(tiny.write_image(tmp_path / "a.png").read_bytes())
    photo = own_images.one_photo(buffer)
    buffer[:] = bytes(len(buffer))
    assert photo.image.digest() == own_images.one_photo(tmp_path / "a.png").image.digest()


@pytest.mark.parametrize("data", [b"", b"not an image"])
def test_bad_bytes_are_named_only_when_checked_so_that_they_can_be_skipped(data):
    good, bad = unlabelled([PIXELS, data])
    good.image.check()
    with pytest.raises(InputError, match=r"given as bytes \(image 1\): not an image"):
        bad.image.check()


def test_heic(tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), (200, 30, 30))).save(tmp_path / "IMG.HEIC", quality=95)
    (photo,) = unlabelled(tmp_path)
    photo.image.check()
    np.testing.assert_allclose(photo.image.load(), np.full((32, 64, 3), (200, 30, 30)), atol=4)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    data = tiny.write_image(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"a\.png has more than the limit of 250,000,000 pixels"):
        own_images.one_photo(tmp_path / "a.png").image.check()


def test_a_photo_of_200_megapixels_is_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    image = own_images.one_photo(tmp_path / "a.jpg").image.load()
    assert (image.size, image.getpixel((0, 0))) == ((4080, 3060), (90, 90, 90))
