import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.anchors import anchors
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.preprocessing import read_preprocessing
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.errors import ConfigError, DamagedError, UnsupportedError
from tests import tiny


def load(folder, **config):
    return load_image_encoder(ImageEncoderConfig(name=str(folder), **config))


def edit(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path)


@pytest.fixture
def vit(tmp_path):
    return tiny.write_vit(tmp_path / "vit")


def test_the_fingerprint_covers_weights_and_preprocessing_but_not_the_path(vit, tmp_path):
    original = load(vit).fingerprint
    assert load(shutil.copytree(vit, tmp_path / "moved")).fingerprint == original
    others = [load(vit, size=12), load(vit, resize="bicubic"), load(tiny.write_vit(tmp_path / "other", seed=1))]
    assert len({original, *(encoder.fingerprint for encoder in others)}) == 4


def test_a_task_models_prefix_and_head_are_passed_over(vit):
    original = load(vit).fingerprint
    edit(vit, lambda tensors: {f"vit.{k}": v for k, v in tensors.items()} | {"classifier.bias": np.zeros(2)})
    assert load(vit).fingerprint == original


def test_bfloat16_weights_load(vit):
    original = load(vit).params["cls"]
    edit(vit, lambda tensors: {k: v.astype(ml_dtypes.bfloat16) for k, v in tensors.items()})
    np.testing.assert_allclose(load(vit).params["cls"], original, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: {k: v for k, v in tensors.items() if k != "layernorm.bias"},
            "lacks the tensor layernorm.bias",
        ),
        (lambda tensors: tensors | {"embeddings.register_tokens": np.zeros(2)}, "register_tokens"),
        (lambda tensors: tensors | {"layernorm.bias": np.zeros(3)}, "shapes disagree"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(vit, change, message):
    edit(vit, change)
    with pytest.raises(UnsupportedError, match=message):
        load(vit)


def test_mistakes_name_the_key_to_change(vit, encoders):
    with pytest.raises(ConfigError, match=r"`image_encoder\.size` to a multiple of 4"):
        load(vit, size=10)
    with pytest.raises(UnsupportedError, match=r"'bert'.*image_encoder\.name"):
        load(encoders / "bert")
    with pytest.raises(ConfigError, match=r"is not a folder.*image_encoder\.name"):
        load(vit / "nowhere")
    (vit / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(DamagedError, match=r"Cannot read .*model\.safetensors"):
        load(vit)


def test_a_torch_file_cannot_call_functions(vit, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (vit / "model.safetensors").unlink()
    with zipfile.ZipFile(vit / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"weight": Call()}))
    with pytest.raises(DamagedError, match="only plain tensors"):
        load(vit)
    assert not (tmp_path / "ran").exists()


def test_an_encoder_that_cannot_be_downloaded_gives_a_short_message(settings, tmp_path):
    config = tiny.write_config(tmp_path / "config.py", settings | {"text_encoder.name": "facebook/flava-full"})
    command = [sys.executable, "-m", "mucil_jax.main", f"--config={config}", f"--workdir={tmp_path / 'run'}"]

    class Forbidding(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        variables = os.environ | hub | {"HF_HUB_OFFLINE": "0"}
        result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        server.shutdown()
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("Error: Cannot download config.json of facebook/flava-full")
    assert "--config.text_encoder.name" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_thin_strip_keeps_its_middle(vit):
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 8}, "crop_size": 8}
    (vit / "preprocessor_config.json").write_text(json.dumps(processor))
    strip = np.zeros((1, 60_000, 3), np.uint8)
    strip[:, 29_990:30_010] = 255
    assert (load(vit).preprocess(Image.fromarray(strip)) == 255).all()


def test_a_phrase_is_encoded_alike_in_any_company_and_long_ones_are_reported(encoders, log):
    encoder = load_text_encoder(TextEncoderConfig(name=str(encoders / "bert")))
    together = encoder.encode(["red", "a much longer phrase " * 5, "green"])
    np.testing.assert_allclose(encoder.encode(["green"])[0], together[2], atol=1e-5)
    assert np.abs(together[0] - together[2]).max() > 0.05
    assert "only the first 32 tokens of 'a much longer" in log.text
    assert encoder.tokenize(["[SEP]"])[0][0].tolist().count(tiny.VOCABULARY.index("[SEP]")) == 1


def test_anchors_are_encoded_once_and_unit_vectors_are_scaled(empty_cache):
    class Encoder:
        fingerprint = "test"
        calls = 0

        def encode(self, phrases):
            self.calls += 1
            return np.eye(len(phrases), 4)

    encoder = Encoder()
    for _ in range(2):
        np.testing.assert_array_equal(anchors(encoder, ["a", "b"]), 2 * np.eye(2, 4))
    assert encoder.calls == 1


def test_dinov2_without_its_preprocessor_file_gets_its_own_colours_and_a_warning(vit, log):
    found = read_preprocessing(HubModel(str(vit), "", "key"), "bit", 518)
    assert (found.resize, found.size, found.short_side, found.mean) == (256, 224, True, (0.485, 0.456, 0.406))
    assert "no preprocessor_config.json" in log.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": "resnet18"}, "timm's architecture 'resnet18'"),
        ({"architecture": "vit_base_patch16_clip_224"}, "not a plain ViT"),
        ({"global_pool": "avg"}, "a changed form"),
        ({"model_args": {"num_heads": 6}}, "a changed form"),
        ({"pretrained_cfg": {"crop_mode": "border"}}, "the crop 'border'"),
        ({"pretrained_cfg": {}}, "without input_size"),
    ],
)
def test_a_timm_model_that_is_no_plain_vit_is_refused_before_its_weights_are_read(tmp_path, change, message):
    config = {"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {}} | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UnsupportedError, match=message):
        load_image_encoder(ImageEncoderConfig(name=str(tmp_path)))
