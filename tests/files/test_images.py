import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from mucil_jax import file_image
from mucil_jax.errors import InputError
from mucil_jax.files.image_formats import without_raw_twins
from mucil_jax.files.images import EncodedImage, is_image, pixel_digest
from mucil_jax.files.listing import unlabelled

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def load(path):
    return np.asarray(file_image(path, path.name).load()).astype(int)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("opaque.png", Image.fromarray(GREY).convert("RGBA")),
        ("plain.bmp", Image.fromarray(GREY).convert("RGB")),
    ],
)
def test_every_way_of_saving_a_picture_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(load(tmp_path / name), np.stack([GREY] * 3, axis=-1))


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load(tmp_path / "a.png")[..., 0], np.rot90(GREY, -1))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_does(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).convert("RGB").save(path := tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(load(path), ImageOps.exif_transpose(Image.open(path)))


def test_an_odd_tag_does_not_make_a_photo_unreadable(tmp_path):
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    np.testing.assert_array_equal(load(tmp_path / "a.png")[..., 0], np.rot90(GREY, -1))


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (load(tmp_path / "a.png") == 255).all()


def test_content_counts_and_the_suffix_does_not(tmp_path):
    for name in ("png.jpg", "bare"):
        Image.fromarray(GREY).save(tmp_path / name, format="PNG")
        assert is_image(tmp_path / name)
        np.testing.assert_array_equal(load(tmp_path / name)[..., 0], GREY)
    (tmp_path / "notes.txt").write_text("P1 is not a picture")
    assert not is_image(tmp_path / "notes.txt")


@pytest.mark.parametrize("kept", [0, 0.7])
@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_damaged_image_is_named_by_the_cheap_check(tmp_path, name, kept):
    path = tmp_path / name
    Image.fromarray(np.random.RandomState(0).randint(0, 255, (300, 300, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"Cannot read the image .*{name}"):
        file_image(path, name).check()


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("a.CR3", b"\0\0\0\x18ftypcrx ", "a camera's raw file"),
        ("a.raw", b"IIU\0", "a camera's raw file"),
        ("a.RAF", b"", "a camera's raw file"),
        ("a.jxl", b"\xff\x0a", "a JPEG XL file"),
        ("IM0001", bytes(128) + b"DICM", "a DICOM file"),
        ("a.czi", b"ZISRAWFILE", "a .czi file"),
    ],
)
def test_a_picture_that_is_not_decoded_is_an_image_and_is_refused_by_name(tmp_path, name, start, kind):
    (tmp_path / name).write_bytes(start + bytes(200))
    assert is_image(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: it is {kind}. Export it"):
        file_image(tmp_path / name, name).check()


def test_a_raw_file_is_dropped_only_beside_its_own_jpeg():
    kept = ["a/1.JPG", "a/2.NEF", "b/1.NEF", "a/3.png", "a/3.jpg", "a/PXL_4.RAW-01.COVER.jpg", "a/2.xmp"]
    dropped = ["a/1.nef", "a/3.CR2", "a/PXL_4.RAW-02.ORIGINAL.dng"]
    assert without_raw_twins(map(Path, dropped + kept)) == list(map(Path, kept))


def test_the_digest_of_the_pixels_outlives_tags_and_nothing_else(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "plain.jpg")
    Image.fromarray(GREY).save(tmp_path / "tagged.jpg", exif=exif, xmp=b"<x:xmpmeta>box</x:xmpmeta>")
    Image.fromarray(GREY[::-1]).save(tmp_path / "other.jpg")
    plain, tagged, other = (pixel_digest(file_image(tmp_path / f"{it}.jpg", it)) for it in ("plain", "tagged", "other"))
    assert plain == tagged != other


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (b"junk", "given as bytes (image 1)"),
        ("absent.png", "absent.png"),
        (EncodedImage("a.png", place="a.png", read=lambda: b"junk"), "a.png"),
        (np.full((4, 4), -9), "image 1"),
    ],
)
def test_an_error_carries_the_images_name_and_position(given, name):
    with pytest.raises(InputError) as raised:
        unlabelled([np.zeros((4, 4)), given])[1].image.check()
    assert [(it.name, it.position) for it in raised.value.message.names] == [(name, 1)]
