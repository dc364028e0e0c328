"""An exported file answers as the model does."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from playwright.sync_api import expect

from mucil_jax import InputError, UnsupportedError
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import vision_graph
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.files.listing import unlabelled
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.runtime import graphs, storage
from tests import tiny
from tests.browser import chromium
from tests.encoders.checkpoints import write_clip
from tests.folders import snapshot

ROOT = Path(__file__).parents[2]
PHOTOS = sorted((storage.RESOURCES / "photos" / "test").glob("*/*.jpg"))


def run(source, pixels):
    session = onnxruntime.InferenceSession(source)
    return dict(zip((it.name for it in session.get_outputs()), session.run(None, {"pixels": pixels}), strict=True))


@pytest.fixture(scope="module")
def page_address(tmp_path_factory):
    """Serves a copy of the browser example, with what it needs installed."""
    folder = shutil.copytree(ROOT / "examples" / "browser", tmp_path_factory.mktemp("page"), dirs_exist_ok=True)
    npm = shutil.which("npm") or pytest.skip("npm is not on the path.")
    subprocess.run([npm, "install", "--silent", "--no-audit", "--ignore-scripts"], cwd=folder, check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def applied(function, pixels):
    graph = graphs.Graph()
    graph.output("out", function(graph.input("pixels", np.uint8, "bhwc")), np.float32, None)
    return run(graph.to_bytes(), pixels)["out"]


@pytest.mark.parametrize("size", [(301, 200), (90, 333), (20, 17)])
@pytest.mark.parametrize(("resize", "short_side", "resample"), [(56, False, 3), (64, True, 3), (61, False, 2)])
def test_the_graph_resizes_as_pillow_does(size, resize, short_side, resample):
    preprocessing = Preprocessing(56, resize, short_side, resample, 1, (0,) * 3, (1,) * 3)
    photo = Image.open(PHOTOS[0]).resize(size)
    found = applied(lambda pixels: vision_graph.resized(pixels, preprocessing), np.asarray(photo)[None])
    assert np.abs(found[0] - preprocessing.pixels(photo)).mean() < 0.3


@pytest.mark.parametrize(("int8", "error"), [(False, 1e-5), (True, 0.05)])
@pytest.mark.parametrize("family", ["vit", "siglip", "clip"])
def test_the_graph_encodes_as_jax_does(encoders, tmp_path, family, int8, error):
    folder = write_clip(tmp_path / "clip") if family == "clip" else encoders / family
    encoder = load_image_encoder(ImageEncoderConfig(name=str(folder)))
    pixels = np.stack([encoder.preprocess(Image.open(path)) for path in PHOTOS[:3]])
    network = vision_graph.VisionGraph.of(encoder, int8)
    found = applied(lambda it: network.attended(it.astype(np.float32)), pixels)
    expected = encoder.attend(encoder.params, pixels)
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm", "ridge_cbm"])
def test_every_output_is_the_models_own(new, default, colours, tmp_path, method):
    learner = (new if method == "ridge_cbm" else default)(method=method, **{"image_encoder.size": 24})
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    learner.edit(rename={"red": 'rouge "猫"'})
    learner.export(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    metadata = {it.key: json.loads(it.value) for it in onnx.load(tmp_path / "model.onnx").metadata_props}
    lists = [[metadata["concepts"][it] for it in own] for own in metadata["class_concepts"]]
    assert dict(zip(metadata["classes"], map(sorted, lists), strict=True)) == {
        name: sorted(own) for name, own in learner.classes.items()
    }

    paths = [*PHOTOS, *colours.glob("test/*/00.png")]
    pixels = np.stack([Image.open(path).resize((24, 24)) for path in paths])
    found = run(tmp_path / "model.onnx", pixels)
    answers = learner.predict(pixels)
    assert next(iter(found)) == "probabilities"
    assert [metadata["classes"][it] for it in found["label"]] == [it.label for it in answers]
    assert [metadata["statuses"][it] for it in found["status"]] == [it.status for it in answers]
    assert len(set(found["status"])) > 1
    np.testing.assert_allclose(found["probabilities"].max(axis=1), [it.probability for it in answers], atol=0.02)

    model = ModelFolder(tmp_path / "model").current().saved.model
    components = Components.of(model.config, model)
    tokens = components.encoders.read([it.image for it in unlabelled(pixels)], {}).tokens(range(len(pixels)))
    prediction = components.method.predictor(model.state.model, model.known)(components.encoders.kind.compute(tokens))
    np.testing.assert_allclose(found["concept_scores"], np.clip(prediction.concept_scores, 0, 1), atol=0.02)
    maps, evidence = components.method.concept_locator(model.state.model, model.known, None, None)(tokens)
    np.testing.assert_allclose(found["maps"].reshape(maps.shape).clip(0), maps, atol=0.01 * maps.max())
    if method == "region_votes":
        np.testing.assert_allclose(found["evidence"].reshape(evidence.shape), evidence, atol=0.01)
        np.testing.assert_allclose(found["evidence"].sum(axis=(2, 3)), 1, atol=2e-3)
    assert ("evidence" in found) == (method == "region_votes")
    if method != "ridge_cbm":
        seen = components.method.concept_finder(model.state.model)(tokens).seen
        assert 0 < seen.mean() < 1
        np.testing.assert_array_equal(found["seen"], seen)


def test_the_command_and_the_example_program(mucil, copied, colours, tmp_path):
    before = snapshot(tmp_path / "model")
    assert "Wrote model.onnx" in mucil("export", "model", "--out=model.onnx", "--int8")
    assert snapshot(tmp_path / "model") == before
    Image.open(colours / "test" / "green" / "00.png").resize((50, 31)).save(tmp_path / "photo.jpg")
    command = [sys.executable, ROOT / "examples" / "onnx_alone.py", "model.onnx", "photo.jpg"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.startswith("green ")


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_the_static_page_runs_the_file_in_a_browser(default, colours, tmp_path, page_address, int8):
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    learner.edit(rename={"red": "<b>rouge</b> 猫"})
    learner.export(tmp_path / "model.onnx", int8=int8)
    photo = colours / "test" / "red" / "00.png"
    (answer,) = learner.predict(photo)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(page_address)
        page.set_input_files("#photo", photo)
        page.set_input_files("#model", tmp_path / "model.onnx")
        expect(page.locator("#answer")).to_contain_text("<b>rouge</b> 猫 (", timeout=60_000)
        shown = float(re.search(r"\((.*),", page.inner_text("#answer"))[1])
        assert shown == pytest.approx(answer.probability, abs=0.03)
        expect(page.locator("figcaption")).to_contain_text(["Where the votes came from", "reddish: ", "warm: "])


def test_refusals_name_the_reason_and_write_nothing(copied, tmp_path, monkeypatch, encoders):
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        copied.export(tmp_path / "model" / "model.json")
    other = shutil.copytree(ROOT / "tests" / "fixtures" / "mucil_plus_model_0_1_0", tmp_path / "other")
    with pytest.raises(UnsupportedError, match="mucil_plus cannot be exported"):
        type(copied)(other).export(tmp_path / "a.onnx")
    monkeypatch.setattr(graphs, "is_installed", lambda: False)
    with pytest.raises(UnsupportedError, match=r"mucil-jax\[export\]"):
        copied.export(tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()
