"""The examples that go with an exported model prepare a photo as the package does."""

import base64
import dataclasses
import io
import re
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import bytes_image
from tests import profiles
from tests.browser import chromium

ROOT = Path(__file__).parents[2]
COLOUR = Image.fromarray(np.random.RandomState(0).randint(60, 160, (6, 8, 3), np.uint8))
TWELVE_BITS = np.arange(48, dtype=np.uint16).reshape(6, 8) * 20


def saved(picture, kind="PNG", **options):
    stream = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(stream, kind, **options)
    return stream.getvalue()


def drawing(ink):
    picture = Image.new("RGBA", (8, 6))
    picture.paste(ink, (2, 2, 5, 4))
    return picture


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


FOR_BOTH = {
    "turned": saved(COLOUR.convert("L"), "JPEG", exif=turned()),
    "a dark drawing": saved(drawing("navy")),
    "a white drawing": saved(drawing("white")),
    "a palette with a clear colour": saved(COLOUR.quantize(4), transparency=1),
    "ProPhoto": saved(COLOUR, icc_profile=profiles.PROPHOTO),
    "widened": saved(np.asarray(COLOUR.convert("L"), np.uint16) * 257),
}
FOR_PYTHON = {
    "12 bits": saved(TWELVE_BITS),
    "a clear value": saved(TWELVE_BITS, transparency=20),
    "white is zero": saved(TWELVE_BITS, "TIFF").replace(*(struct.pack("<HHIH", 262, 3, 1, it) for it in (1, 0))),
    "floats": saved(TWELVE_BITS.astype(np.float32), "TIFF"),
    "linear grey": saved(COLOUR.convert("L"), icc_profile=profiles.LINEAR_GREY),
    "CMYK": saved(COLOUR.convert("CMYK"), "JPEG", icc_profile=profiles.GREY_INKS),
    "pages": saved(COLOUR, "TIFF", save_all=True, append_images=[COLOUR.rotate(180)]),
}


def own_pixels(data, white=0):
    settings = ImageSettings(page=2, white_level=white)
    return np.asarray(dataclasses.replace(bytes_image(data, "a"), settings=settings).load())


@pytest.mark.parametrize("white", [0, 4095])
@pytest.mark.parametrize("name", FOR_BOTH | FOR_PYTHON)
def test_the_python_programs_reader(name, white, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    program = ROOT / "examples" / "onnx_alone.py"
    assert program.read_text().index("ORT_DISABLE_TELEMETRY") < program.read_text().index("import onnxruntime")
    names = runpy.run_path(str(program))
    data = (FOR_BOTH | FOR_PYTHON)[name]
    found = names["read"](io.BytesIO(data), {"black": 0, "white": white} if white else None, 2)
    np.testing.assert_array_equal(found, own_pixels(data, white))


@pytest.mark.slow
def test_the_static_pages_reader():
    page_text = (ROOT / "examples" / "browser" / "classify.js").read_text()
    (functions,) = re.findall(r"(const contextOf.*?async function decode.*?\n}\n)", page_text, re.DOTALL)
    program = f"""async (data) => {{
        const LONGEST_SIDE = 2048;
        const ort = {{ Tensor: function (type, values, shape) {{ return {{ values: [...values], shape }}; }} }};
        {functions}
        const file = new Blob([Uint8Array.from(atob(data), (it) => it.charCodeAt(0))]);
        return decode(file, null).then((it) => it.pixels, (error) => error.message);
    }}"""
    with chromium() as browser:
        page = browser.new_page()
        for name, data in FOR_BOTH.items():
            found = page.evaluate(program, base64.b64encode(data).decode())
            pixels = np.reshape(found["values"], found["shape"][1:])
            np.testing.assert_allclose(pixels, own_pixels(data), atol=3, err_msg=name)
        assert "cannot scale this 16-bit" in page.evaluate(program, base64.b64encode(FOR_PYTHON["12 bits"]).decode())
