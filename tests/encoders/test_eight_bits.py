"""With `image_encoder.precision=int8`, learning and answering use the same 8-bit graph."""

import shutil

import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner, UnsupportedError
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import quick
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.runtime import graphs, storage
from tests import tiny

INT8 = {"image_encoder.precision": "int8"}


def test_its_features_are_near_the_exact_ones_and_have_their_own_cache(tmp_path, encoders, colours, empty_cache):
    exact = Learner(tmp_path / "exact", tiny.learner_settings(encoders))
    exact.learn(colours / "train", concepts=tiny.CONCEPTS)
    small = Learner(tmp_path / "small", tiny.learner_settings(encoders, **INT8))
    small.learn(colours / "train", concepts=tiny.CONCEPTS)
    one, other = (np.load(path).astype(np.float32) for path in empty_cache.rglob("pooled.npy"))
    assert 1e-3 < np.linalg.norm(one - other) / np.linalg.norm(one) < 0.05

    before = small.predict(colours / "train")
    shutil.rmtree(empty_cache)
    assert Learner(tmp_path / "small").predict(colours / "train") == before


def test_a_gradient_method_runs_on_it_with_all_measures(settings, tmp_path):
    results = mucil_jax.run(settings | INT8 | {"eval.concepts": True}, tmp_path / "run")
    assert results["concepts"]["la"] > 0.6


def test_it_asks_for_the_extra_that_it_needs(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "is_installed", lambda: False)
    with pytest.raises(UnsupportedError, match=r"8 bits needs ONNX.*mucil-jax\[export\]"):
        mucil_jax.run(settings | INT8, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_finders_files_among_the_packages_photos_change_nothing(encoders, tmp_path, monkeypatch):
    encoder = load_image_encoder(ImageEncoderConfig(name=str(encoders / "vit")))
    before = quick.int8_error(encoder)
    photos = shutil.copytree(storage.RESOURCES / "photos" / "train", tmp_path / "photos" / "train")
    for folder in (photos, photos / "bird"):
        (folder / ".DS_Store").write_bytes(b"Bud1")
    monkeypatch.setattr(storage, "RESOURCES", tmp_path)
    assert quick.int8_error(encoder) == before


@pytest.mark.slow
def test_a_scale_for_each_token_lowers_a_real_encoders_error():
    shared, own = (
        quick.int8_error(load_image_encoder(ImageEncoderConfig(name="facebook/dinov2-small", size=112, precision=it)))
        for it in ("float32", "int8")
    )
    assert own < shared
