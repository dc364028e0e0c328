"""JPEGs that are damaged, and those that are only unusual."""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.cache import FeatureCache
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import InputError
from mucil_jax.files.images import bytes_image
from mucil_jax.files.memory_images import memory_image

PHOTO = Image.fromarray(np.random.RandomState(0).randint(0, 255, (24, 32, 3), np.uint8)).resize((160, 120))
WAYS = {
    "plain": {},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
END = b"\xff\xd9"


def jpeg(picture=PHOTO, kind="JPEG", **options):
    stream = io.BytesIO()
    picture.save(stream, kind, quality=90, **options)
    return stream.getvalue()


def with_stray_bytes(data):
    return data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)


DAMAGES = {
    "cut": lambda data, at: data[:at],
    "cut and closed": lambda data, at: data[:at] + END,
    "zero-filled": lambda data, at: data[:at] + bytes(40_000),
    "zero-filled and closed": lambda data, at: data[:at] + bytes(40_000) + END,
    "erased flash": lambda data, at: data[:at] + b"\xff" * 40_000 + END,
    "a sector of zeros": lambda data, at: data[:at] + bytes(512) + data[at + 512 :],
    "a sector of another file": lambda data, at: data[:at] + np.random.RandomState(1).bytes(512) + data[at + 512 :],
    "a sector lost": lambda data, at: data[:at] + data[at + 512 :],
    "behind a harmless warning": lambda data, at: with_stray_bytes(data[:at] + END),
    "before a whole JPEG": lambda data, at: data[:at] + data,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named_by_every_way_of_reading(way, damage):
    whole = jpeg(**WAYS[way])
    data = DAMAGES[damage](whole, len(whole) // 3)
    for read in (
        lambda: bytes_image(data, "a.jpg").check(),
        lambda: bytes_image(data, "a.jpg").load(),
        lambda: bytes_image(data, "a.jpg").load(shortest_side=8),
        lambda: memory_image(Image.open(io.BytesIO(data)), "a.jpg"),
    ):
        with pytest.raises(InputError, match=r"a\.jpg.*: it is damaged"):
            read()


def test_a_hole_is_found_wherever_it_lies():
    whole = jpeg()
    for at in range(1000, len(whole) - 1000, 97):
        with pytest.raises(InputError, match="damaged"):
            bytes_image(whole[:at] + bytes(128) + whole[at + 128 :], "a.jpg").check()


def test_a_progressive_picture_that_lacks_its_last_scan_is_cut():
    whole = jpeg(progressive=True)
    with pytest.raises(InputError, match="ends before the picture does"):
        bytes_image(whole[: whole.rindex(b"\xff\xc4")], "a.jpg").check()


ODDITIES = {
    "padded": lambda data: data + bytes(40_000),
    "a motion photo": lambda data: data + b"\0\0\0\x18ftypmp42" + np.random.RandomState(0).bytes(9000),
    "padded before its end": lambda data: data[:-2] + bytes(700) + END,
    "a few bytes before its end": lambda data: data[:-2] + b"junk" + END,
    "junk before its end": lambda data: data[:-2] + bytes(range(1, 200)) + END,
    "no end marker": lambda data: data[:-2],
    "stray bytes in its header": with_stray_bytes,
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "a phone's scan header": lambda data: data.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0"),
    "a cut thumbnail": lambda data: data[:2] + b"\xff\xe5\x03\x22" + data[:800] + data[2:],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_unusual_file_gives_the_same_pixels(way, oddity):
    whole = jpeg(**WAYS[way])
    image = bytes_image(ODDITIES[oddity](whole), "a.jpg")
    image.check()
    np.testing.assert_array_equal(image.load(), Image.open(io.BytesIO(whole)))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_flat_picture_whose_data_is_zeros_is_sound(mode):
    picture = Image.new("RGB", (512, 512), "grey")
    picture.paste("white", (0, 496, 512, 512))
    data = jpeg(picture.convert(mode), optimize=True)
    assert bytes(256) in data
    assert bytes_image(data, "a.jpg").load().getpixel((9, 9)) == pytest.approx((128, 128, 128), abs=1)


@pytest.mark.parametrize("is_hasty", [False, True])
def test_features_that_were_cached_unchecked_do_not_vouch_for_a_file(encoders, empty_cache, is_hasty):
    data = jpeg()[:3000] + END
    encoder = load_image_encoder(ImageEncoderConfig(name=str(encoders / "vit")))
    FeatureCache(encoder.fingerprint).write([hashlib.sha256(data).hexdigest()], {POOLED: np.ones((1, 2, 16), "f2")})
    (outcome,) = FeatureStore(encoder).digests_or_errors([bytes_image(data, "a.jpg")], is_hasty)
    assert "it is damaged" in str(outcome)


@pytest.mark.parametrize(("kind", "options"), [("WEBP", {}), ("WEBP", {"lossless": True}), ("AVIF", {})])
def test_other_compressed_files_that_end_in_zeros_are_damaged_but_padding_and_black_are_not(kind, options):
    data = jpeg(kind=kind, **options)
    with pytest.raises(InputError, match="damaged, and ends in zeros"):
        bytes_image(data[:-1500] + bytes(1500), "photo").check()
    padding = bytes(2000) if kind == "WEBP" else (2008).to_bytes(4) + b"free" + bytes(2000)
    assert bytes_image(data + padding, "photo").load().tobytes() == bytes_image(data, "photo").load().tobytes()
    half_black = PHOTO.crop((0, 0, 160, 2000))
    assert bytes_image(jpeg(half_black, kind, **options), "photo").load().getpixel((80, 1900)) == (0, 0, 0)
