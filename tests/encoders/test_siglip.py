import hashlib
import shutil

import numpy as np
import pytest
import safetensors.numpy

import mucil_jax
from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders import text
from mucil_jax.encoders.fingerprints import file_sha256
from mucil_jax.encoders.registry import has_joint_space, load_image_encoder, load_text_encoder
from mucil_jax.encoders.weights import LazyTensor
from mucil_jax.errors import DamagedError, MucilError
from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.registry import resolve_config
from tests.tiny_siglip import POSITIONS, VOCABULARY, WIDTH, write_siglip


@pytest.fixture
def siglip(tmp_path):
    return write_siglip(tmp_path / "siglip")


def image_tower(folder, **config):
    return load_image_encoder(ImageEncoderConfig(name=str(folder), **config))


def text_tower(folder):
    return load_text_encoder(TextEncoderConfig(name=str(folder)))


def test_images_and_text_share_one_space(siglip, encoders):
    encoder = image_tower(siglip, size=12)
    assert encoder.apply(encoder.params, np.zeros((2, 12, 12, 3), np.uint8)).shape == (2, 10, WIDTH)
    assert encoder.token_shape == (10, WIDTH)


def test_which_pairs_of_encoders_may_share_a_space(siglip, encoders):
    def is_joint(image, text):
        return has_joint_space(ImageEncoderConfig(name=str(image)), TextEncoderConfig(name=str(text)))

    mucil_jax.register_image_encoder("my images", None)
    mucil_jax.register_text_encoder("my texts", None)
    assert [is_joint(siglip, siglip), is_joint("my images", "my texts"), is_joint("my images", siglip)] == [True] * 3
    assert not is_joint(encoders / "vit", encoders / "vit")
    assert not is_joint(siglip, encoders / "bert")
    assert not is_joint(encoders / "vit", "my texts")


def test_a_lone_patch_is_its_own_pooled_embedding(siglip):
    encoder = image_tower(siglip, size=4)
    pooled, patch = encoder.apply(encoder.params, np.random.RandomState(0).randint(0, 256, (1, 4, 4, 3), np.uint8))[0]
    np.testing.assert_allclose(patch, pooled, atol=1e-5)


def test_each_tower_reads_only_its_own_tensors_and_neither_the_word_table(siglip, monkeypatch):
    names = []
    read = LazyTensor.read
    monkeypatch.setattr(LazyTensor, "read", lambda tensor: names.append(tensor.name) or read(tensor))
    image_tower(siglip)
    assert {name.partition(".")[0] for name in names} == {"vision_model"}
    names.clear()
    text_tower(siglip).encode(["red"])
    assert {name.partition(".")[0] for name in names} == {"text_model"}
    assert "text_model.embeddings.token_embedding.weight" not in names


def test_rows_of_the_word_table_are_read_in_the_order_asked(siglip):
    table = safetensors.numpy.load_file(siglip / "model.safetensors")["text_model.embeddings.token_embedding.weight"]
    rows = np.array([[5, 0, 5], [len(table) - 1, 2, 0]])
    np.testing.assert_array_equal(text_tower(siglip).params["words"][rows], table[rows])


def test_text_is_lower_cased_padded_and_cut_before_its_end_marker(siglip, log):
    ids, mask = text_tower(siglip).tokenize(["Red", "x" * 100, "<eos>", "y" * (POSITIONS - 1)])
    red, long, marker, _ = ([VOCABULARY[token] for token in row] for row in ids)
    assert red == [*"red", "<eos>", *["<pad>"] * (POSITIONS - 4)]
    assert long == [*"x" * (POSITIONS - 1), "<eos>"]
    assert marker.count("<eos>") == 1
    assert mask.all()
    assert "only the first 64 tokens of 'xxx" in log.text
    assert "yyy" not in log.text


def test_calls_of_any_size_share_one_program_and_agree(siglip, monkeypatch):
    traces = []
    embed = text._embed
    monkeypatch.setattr(text, "_embed", lambda *arguments: traces.append(1) or embed(*arguments))
    text._embedder.cache_clear()
    encoder = text_tower(siglip)
    together = encoder.encode(["red", "a longer phrase", "blue", "cool", "warm", "green"])
    np.testing.assert_allclose(encoder.encode(["green"])[0], together[-1], atol=1e-6)
    assert encoder.encode([]).shape == (0, WIDTH)
    assert np.abs(together[0] - together[-1]).max() > 0.05
    np.testing.assert_array_equal(text_tower(siglip).encode(["green"]), encoder.encode(["green"]))
    assert len(traces) == 1


@pytest.mark.parametrize("tower", [image_tower, text_tower])
def test_the_fingerprint_is_the_same_for_a_cached_copy_and_differs_for_other_weights(siglip, tmp_path, tower):
    original = tower(siglip).fingerprint
    cached = shutil.copytree(siglip, tmp_path / "snapshot")
    weights = cached / "model.safetensors"
    (tmp_path / "blobs").mkdir()
    blob = weights.rename(tmp_path / "blobs" / hashlib.sha256(weights.read_bytes()).hexdigest())
    weights.symlink_to(blob)
    assert tower(cached).fingerprint == original
    blob.unlink()
    assert file_sha256(weights) == blob.name  # So it was never read.
    assert tower(write_siglip(siglip, seed=1)).fingerprint != original


def test_a_damaged_tokenizer_is_named(siglip):
    (siglip / "tokenizer.json").write_text("{")
    with pytest.raises(DamagedError, match="Cannot load the tokenizer"):
        text_tower(siglip).encode(["red"])


@pytest.mark.parametrize("role", ["image_encoder.name", "text_encoder.name"])
def test_a_tower_cannot_be_half_of_a_single_stream_model(siglip, encoders, role):
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    with pytest.raises(MucilError, match="cannot be joined"):
        load_backbone(resolve_config(names | {"method": "ssf", role: str(siglip)}))


def test_labo_learns_on_it(siglip, settings, tmp_path):
    names = {"image_encoder.name": str(siglip), "text_encoder.name": str(siglip)}
    results = mucil_jax.run(settings | names | {"method": "labo", "eval.concepts": True}, tmp_path / "run")
    assert results["concepts"]["la"] > 0.6
