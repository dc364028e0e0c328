"""Files that hold several pictures, or a thumbnail besides their one."""

import dataclasses
import hashlib
import io

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from mucil_jax.errors import InputError
from mucil_jax.files import images
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import bytes_image, is_image, pixel_digest

ONE, OTHER = (
    Image.fromarray(np.random.RandomState(seed).randint(0, 255, (4, 4), np.uint8)).resize((64, 64)) for seed in (0, 1)
)
REDUCED = {254: 1}


def tiff(*pages):
    """Writes pictures, each with its own tags."""
    stream = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
        for picture, tags in pages:
            picture.save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    return stream.getvalue()


def encoded(kind, first, *others, **options):
    stream = io.BytesIO()
    first.save(stream, kind, save_all=True, append_images=others, **options)
    return stream.getvalue()


def grey(data, page=0):
    image = dataclasses.replace(bytes_image(data, "a"), settings=ImageSettings(page=page))
    image.check()
    return np.asarray(image.load().convert("L"), int)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_different_pictures_are_refused_until_one_is_chosen(kind):
    images._formats()
    data = encoded(kind, ONE, OTHER, quality=95) if kind != "TIFF" else encoded(kind, ONE, OTHER)
    with pytest.raises(InputError, match=r"\(a\): it has 2 pages or frames, numbered 1 to 2.*`image_encoder.page=1`"):
        grey(data)
    assert np.abs(grey(data, page=1) - ONE).mean() < 2
    assert np.abs(grey(data, page=2) - OTHER).mean() < 2
    with pytest.raises(InputError, match="This model reads page 3"):
        grey(data, page=3)


@pytest.mark.parametrize(
    "pages",
    [
        [(ONE, {}), (ONE.reduce(2), REDUCED), (OTHER.reduce(4), REDUCED)],
        [(ONE.reduce(4), REDUCED), (ONE, {})],
        [(ONE, {}), (ONE.reduce(2), {}), (ONE.reduce(4), {})],
        [(Image.fromarray(np.asarray(ONE, "u2") * 257), {}), (ONE.reduce(4), {})],
        [(ONE, {}), (OTHER.convert("1"), {254: 4})],
        [(ONE, {}), (ONE, {})],
    ],
    ids=["a slide with its label", "thumbnail first", "unmarked pyramid", "8-bit thumbnail", "mask", "repeated"],
)
@pytest.mark.parametrize("page", [0, 2])
def test_thumbnails_and_pyramids_are_no_pages(pages, page):
    np.testing.assert_array_equal(grey(tiff(*pages), page), ONE)


def test_a_smaller_or_a_slightly_different_picture_is_a_page_and_thumbnails_are_not_numbered():
    nearly = ONE.copy()
    nearly.putpixel((5, 5), 0)
    for second in (OTHER.reduce(2), nearly):
        data = tiff((ONE, {}), (ONE.reduce(4), REDUCED), (second, {}))
        with pytest.raises(InputError, match="it has 2 pages"):
            grey(data)
        np.testing.assert_array_equal(grey(data, page=2), second)


def test_stacks_with_the_same_first_page_are_not_the_same_picture():
    one, other = (pixel_digest(bytes_image(tiff((ONE, {}), (it, {})), "a")) for it in (OTHER, OTHER.rotate(90)))
    assert one != other


def test_a_phones_gain_map_is_no_page():
    assert np.abs(grey(encoded("MPO", ONE, OTHER.reduce(2), quality=95)) - ONE).mean() < 2


@pytest.mark.parametrize(
    ("name", "tags"), [("a.NEF", {}), ("upload", {254: 1, 330: 8}), ("a.tif", {50706: b"\1\4\0\0"})], ids=str
)
def test_a_raw_file_is_not_taken_for_its_thumbnail(name, tags):
    image = bytes_image(data := tiff((ONE, tags)), name)
    with pytest.raises(InputError, match="it is a camera's raw file"):
        image.load()
    assert image.digest() == hashlib.sha256(data).hexdigest()  # So that a model can still forget it.


def test_a_heic_is_read_and_checked_itself_and_not_by_its_thumbnail():
    images._formats()
    picture = Image.fromarray(np.random.RandomState(0).randint(0, 255, (256, 256, 3), np.uint8))
    data = encoded("HEIF", picture, thumbnails=[64], quality=50)
    assert bytes_image(data, "a").load(shortest_side=32).size == (256, 256)
    start = data.index(b"mdat") + 4
    with pytest.raises(InputError, match="Cannot read"):
        bytes_image(data[:start] + bytes(500) + data[start + 500 :], "a").check()


def test_without_the_extra_a_heic_is_refused_with_the_command(tmp_path, monkeypatch):
    others = [name for name in images._formats() if name != "HEIF"]
    (tmp_path / "photo").write_bytes(encoded("HEIF", ONE))
    monkeypatch.setattr(images, "_formats", lambda: others)
    assert is_image(tmp_path / "photo")
    with pytest.raises(InputError, match=r'photo: HEIC files need pillow-heif.*pip install "mucil-jax\[heic\]"'):
        images.file_image(tmp_path / "photo", "photo").check()
