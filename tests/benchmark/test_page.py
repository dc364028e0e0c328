"""The report in a real browser, and `mucil explain`, on one run whose names are full of markup."""

import html.parser
import json
import os
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest
from PIL import Image

import mucil_jax
from mucil_jax.cli.commands import main
from mucil_jax.methods.multimodal.reading import Constants, forward
from mucil_jax.methods.registry import METHODS
from mucil_jax.model import checkpoints
from tests import tiny

RENDERS_FIGURES = True
CLASS = "<img src=x onerror=document.title=1> & $x_{ 猫"
CONCEPT = "</td><script>alert(1)</script> $\\frac{$ \x1b[31m"


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, encoders):
    """A finished run in which a class and a concept are named in markup."""
    folder = tmp_path_factory.mktemp("page")
    data = tiny.write_colours(folder / "data")
    for split in ("train", "test"):
        (data / split / "blue").rename(data / split / CLASS)
    tiny.write_image(data / "test" / CLASS / "mistake.png", tiny.COLOURS["red"])
    (data / "concepts.json").write_text(json.dumps(tiny.CONCEPTS | {CLASS: [CONCEPT, "cool"]}))
    values = {"eval.concepts": True, "eval.yardsticks": True, "model.depth": 2, "train.learning_rate": 0.02}
    mucil_jax.run(tiny.settings(data, encoders) | values, folder / "run")
    return folder / "run"


class Page(html.parser.HTMLParser):
    """Collects an HTML page's text, and its tags with their attributes."""

    def __init__(self, source):
        super().__init__()
        self.text = ""
        self.tags = []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_every_figure_and_names_as_text(workdir, tmp_path):
    # A copy that may run one script of ours, which notes how wide each image turned out once decoded.
    note = "<script>onload = () => { for (const i of document.images) i.dataset.width = i.naturalWidth }</script>"
    source = re.sub(
        r'<meta http-equiv="Content-Security-Policy".*?>', note, (workdir / "report.html").read_text("utf-8")
    )
    (tmp_path / "report.html").write_text(source, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "report.html").as_uri(),
    ]
    page = Page(subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout)

    images = [attributes for tag, attributes in page.tags if tag == "img"]
    figures = {"Accuracy matrix", "Accuracy curve", "CCRF curve", "ACR matrix", "Heat maps", "Intervention curves"}
    assert figures | {"Web of classes and concepts"} < {image["alt"] for image in images}
    assert all(image["src"].startswith("data:image/") and int(image["data-width"]) > 100 for image in images)
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert not any("href" in attributes for _, attributes in page.tags)
    assert CLASS in page.text
    assert f"{json.loads((workdir / 'results.json').read_text('utf-8'))['faa']:.3f}" in page.text


def test_grounding_and_heat_maps_are_read_from_the_right_places(workdir):
    checkpoint = checkpoints.load(workdir / "checkpoints" / "experience_01")
    method = METHODS["mucil"](checkpoint.config)
    model = checkpoint.state.model
    known = checkpoint.known
    tokens = np.random.RandomState(0).randn(2, 5, tiny.WIDTH).astype(np.float16)
    outputs = jax.device_get(jax.jit(forward, static_argnums=0)(method.network, model, Constants.of(known), tokens))

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    found = method.concept_embedder(model, known)(tokens)
    assert found.grounding[1, 2] == pytest.approx(
        float(cosine(outputs.grounded[1, 2], known.concept_anchors[2])), abs=1e-4
    )
    assert found.similarities[0, 3] == pytest.approx(
        float(sum(cosine(e[0], e[3]) for e in outputs.embeddings)), abs=1e-4
    )
    one_head = method.concept_locator(model, known, 1, 0)(tokens).concepts
    np.testing.assert_allclose(one_head, outputs.attention[:, 1, 0, :, 1:], atol=1e-5)
    averaged = method.concept_locator(model, known, None, None)(tokens).concepts
    np.testing.assert_allclose(averaged, outputs.attention[..., 1:].mean(axis=(1, 2)), atol=1e-5)


def test_explain_names_the_head_and_shows_before_and_after(workdir, tmp_path, capsys):
    image = str(tiny.write_image(tmp_path / "photo.png", tiny.COLOURS["blue"]))
    drawing = [f"--out={tmp_path / 'maps.png'}", f"--map={CONCEPT}", "--block=1", "--attention-head=0"]
    assert main(["explain", str(workdir), image, f"--off={CONCEPT}", "--on=greenish", *drawing]) == 0
    printed = capsys.readouterr().out
    assert f"Head: probe (a linear probe). It says {CLASS}, and then " in printed
    assert f"Before the intervention: {CLASS} (" in printed
    assert "\nAfter the intervention: " in printed
    assert "\x1b" not in printed
    assert Image.open(tmp_path / "maps.png").width > 300


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--on=redish"], "no concept 'redish'. Did you mean 'reddish'"),
        (["--on=warm", "--off=warm"], "both on and off"),
        (["--head=own"], "no own head. Choose one of: probe, match"),
        (["--block=2", "--out=a.png"], "no block 2"),
        (["--map=warm"], "--out"),
        (["--out=a.txt"], ".png"),
    ],
)
def test_explain_mistakes(workdir, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert main(["explain", str(workdir), str(tiny.write_image(tmp_path / "photo.png")), *flags]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
