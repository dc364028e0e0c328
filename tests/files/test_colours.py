"""Colour profiles, HDR, stated white levels and transparency."""

import hashlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from mucil_jax.encoders import checking
from mucil_jax.encoders.image_settings import with_settings
from mucil_jax.files import images
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import ArrayImage, bytes_image
from mucil_jax.files.memory_images import memory_image
from tests import profiles

RED = (200, 30, 30)
RED_IN_PROPHOTO = (134, 58, 31)


def saved(picture, kind="PNG", **options):
    images._formats()
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def flat(mode, colour):
    return Image.new(mode, (16, 16), colour)


def read(data):
    return np.asarray(bytes_image(data, "a").load(), int)


def deep_png(values, colour_type, **chunks):
    """Writes 16-bit colour, which Pillow cannot."""
    values = np.array(values, ">u2")
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    parts = [(name.encode(), data) for name, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data)) for name, data in parts
    )


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_a_profile_defines_the_colours(kind):
    options = {} if kind == "TIFF" else {"quality": 100}
    data = saved(flat("RGB", RED_IN_PROPHOTO), kind, icc_profile=profiles.PROPHOTO, **options)
    np.testing.assert_allclose(read(data)[0, 0], RED, atol=4)
    np.testing.assert_array_equal(memory_image(Image.open(io.BytesIO(data)), "a").load(), read(data))


@pytest.mark.parametrize(
    ("picture", "kind", "profile", "right"),
    [
        (flat("RGB", RED_IN_PROPHOTO).quantize(), "PNG", profiles.PROPHOTO, RED),
        (flat("RGBA", (*RED_IN_PROPHOTO, 128)), "PNG", profiles.PROPHOTO, (227, 142, 142)),
        (flat("L", 55), "JPEG", profiles.LINEAR_GREY, 128),
        (flat("LA", (55, 255)), "PNG", profiles.LINEAR_GREY, 128),
        (flat("I;16", 32768), "TIFF", profiles.LINEAR_GREY, 188),
        (flat("CMYK", (255, 0, 0, 0)), "JPEG", profiles.GREY_INKS, 119),
        (flat("L", 55), "JPEG", profiles.PROPHOTO, 55),
    ],
    ids=["palette", "alpha", "grey", "grey with alpha", "16-bit grey", "CMYK", "left over from RGB"],
)
def test_profiles_of_other_modes(picture, kind, profile, right):
    np.testing.assert_allclose(read(saved(picture, kind, icc_profile=profile))[0, 0], right, atol=2)


def test_a_profile_of_16_bit_colour():
    data = deep_png([[257 * np.array(RED_IN_PROPHOTO)]], 2, iCCP=b"p\0\0" + zlib.compress(profiles.PROPHOTO))
    np.testing.assert_allclose(read(data)[0, 0], RED, atol=2)


def test_a_camera_set_to_adobe_rgb_says_so_only_in_a_tag():
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    data = saved(flat("RGB", (219, 0, 0)), "JPEG", exif=exif, quality=100)  # Where sRGB's red lies in Adobe RGB.
    np.testing.assert_allclose(read(data)[0, 0], (255, 0, 0), atol=2)


def test_only_a_file_that_reads_differently_leaves_its_cached_features_and_each_keeps_its_identity(log):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile, is_converted in ((srgb, False), (profiles.PROPHOTO[:200], False), (profiles.PROPHOTO, True)):
        data = saved(flat("RGB", RED), icc_profile=profile)
        image = bytes_image(data, "a")
        (digest,) = checking.digests_or_errors([image], is_known=lambda _: False)
        assert digest == hashlib.sha256(data).hexdigest()
        assert (checking.cache_key(image, digest) != digest) == is_converted == (tuple(read(data)[0, 0]) != RED)
        held = memory_image(Image.open(io.BytesIO(data)), "a")
        assert held.digest() == ArrayImage("a", np.asarray(flat("RGB", RED))).digest()
    assert log.text.count("The colour profile of 'given as bytes (a)' is damaged") == 1


def named(picture, kind, primaries, transfer):
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return saved(picture, pnginfo=chunks)
    if kind == "HEIF":
        return saved(picture, kind, quality=100, color_primaries=primaries, transfer_characteristics=transfer)
    data = saved(picture, kind, quality=100)
    at = data.index(b"colrnclx") + 8
    return data[:at] + bytes([0, primaries, 0, transfer]) + data[at + 4 :]


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "right"),
    [
        (9, 16, (148,) * 3, 248),
        (9, 16, (97,) * 3, 100),
        (9, 18, (191,) * 3, 248),
        (9, 18, (97,) * 3, 101),
        (12, 13, (184, 51, 41), RED),
        (2, 2, RED, RED),
    ],
    ids=["PQ's reference white", "PQ's grey card", "HLG's reference white", "HLG's grey card", "Display P3", "unnamed"],
)
def test_a_named_colour_space(kind, primaries, transfer, stored, right):
    np.testing.assert_allclose(read(named(flat("RGB", stored), kind, primaries, transfer))[0, 0], right, atol=3)


@pytest.mark.parametrize(
    ("data", "right"),
    [
        (b"P5 1 1 4095 " + struct.pack(">H", 1000), 62),
        (b"P2 1 1 4095 1000 ", 62),
        (b"P5 1 1 1000 " + struct.pack(">H", 10), 3),
        (b"P6 1 1 4095 " + struct.pack(">3H", 1000, 1000, 1000), 62),
        (b"P6 1 1 65535 " + struct.pack(">3H", 4095, 1000, 0), (255, 62, 0)),
        (deep_png([[[1000, 65535], [4095, 65535]]], 4), 62),
    ],
    ids=["PGM", "plain PGM", "a dark PGM", "PPM", "12 bits in a PPM of 16", "12-bit grey with alpha"],
)
def test_a_files_own_white(data, right):
    np.testing.assert_array_equal(read(data)[0, 0], right)


@pytest.mark.parametrize(("order", "white"), [("<", 65535), (">", 65535), ("<", 4095)])
def test_white_is_zero(order, white):
    data = saved(Image.fromarray(np.array([[0, white // 5, white]], f"{order}u2")), "TIFF")
    black_is_zero, white_is_zero = (struct.pack(f"{order}HHIH", 262, 3, 1, it) for it in (1, 0))
    assert read(data.replace(black_is_zero, white_is_zero))[0, :, 0].tolist() == [255, 204, 0]


def test_a_model_that_only_scales_deep_images_says_what_it_passes_over(log):
    image = with_settings(bytes_image(b"P2 1 1 4095 1000 ", "a"), ImageSettings(white_level=-1))
    checking.digests_or_errors([image], is_known=lambda _: False)
    assert image.load().getpixel((0, 0)) == (249, 249, 249)
    assert "This model passes over the profile, maximum value" in log.text


def test_a_transparent_value_of_16_bits():
    grey = deep_png([[1000, 1001, 65535]], 0, tRNS=struct.pack(">H", 1000))
    colour = deep_png([[[1000] * 3, [1000, 1000, 1001], [65535] * 3]], 2, tRNS=struct.pack(">3H", *[1000] * 3))
    assert read(grey)[0, :, 0].tolist() == read(colour)[0, :, 0].tolist() == [255, 4, 255]


@pytest.mark.parametrize(("ink", "background"), [("white", 0), ("ivory", 0), ("black", 255), ("yellowgreen", 255)])
@pytest.mark.parametrize("hidden", [0, 255])
def test_a_drawing_is_laid_on_what_shows_it(ink, background, hidden):
    drawing = flat("RGBA", (hidden, hidden, hidden, 0))
    right = flat("RGB", (background,) * 3)
    for picture in (drawing, right):
        picture.paste(ink, (4, 4, 8, 12))
    for image in (bytes_image(saved(drawing), "a"), memory_image(drawing, "a"), memory_image(np.asarray(drawing), "a")):
        np.testing.assert_array_equal(image.load(), right)
