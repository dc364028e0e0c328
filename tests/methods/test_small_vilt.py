"""The scripts in benchmarks/ that pretrain a small ViLT and measure its attention."""

import dataclasses
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.registry import resolve_config


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def settings(encoders):
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    return names | {"method": "ssf", "image_encoder.size": 12, "data.text_tokens": 40}


@pytest.fixture
def start(script, settings):
    return script("small_vilt").untrained(resolve_config(settings))


@pytest.fixture
def corpus(script, start, monkeypatch):
    """Black photos with a white spot, which is the part that the word "x" names."""
    birds = script("captioned_birds")
    monkeypatch.setattr(birds, "_PART_OF", {"x": 0})
    photos = []
    for left, top in [(14, 14), (32, 14), (14, 32)]:
        image = Image.new("RGB", (48, 48))
        image.paste("white", (left, top, left + 2, top + 2))
        photos.append(birds.Bird(image, ["a x b", "c d x"], {0: np.array([[left + 1, top + 1]]) / 48}))
    return script("small_vilt").Corpus(photos, start, np.eye(3, dtype=np.float32))


def test_a_quality_describes_the_next_part_or_else_the_last(script):
    birds = script("captioned_birds")
    pieces = ["a", "red", "bill", ",", "black", "and", "gray", "wings", "and", "a", "tail", "that", "is", "long"]
    found = {
        word: birds.PARTS[part] for word, part in zip(pieces, birds.described_parts(pieces), strict=True) if part >= 0
    }
    assert found == {
        "red": "beak",
        "bill": "beak",
        "black": "wing",
        "gray": "wing",
        "wings": "wing",
        "tail": "tail",
        "long": "tail",
    }


@pytest.mark.parametrize("thinned", [False, True])
def test_a_parts_word_is_aligned_with_its_patch_after_cropping_and_mirroring(corpus, thinned):
    batch = corpus.batch(np.random.RandomState(0), thinned)
    rows, patches, _ = np.nonzero(batch.aligned)
    brightness = batch.samples.patches.sum(axis=2)
    assert len(rows) > 5
    assert np.mean(brightness[rows, patches] == brightness.max(axis=1)[rows]) > 0.9


def test_pretraining_turns_attention_to_the_right_word(script, start, corpus, monkeypatch):
    small_vilt = script("small_vilt")
    monkeypatch.setattr(small_vilt, "LEARNING_RATE", 0.02)
    monkeypatch.setattr(corpus, "batch", lambda random, thinned, draw=corpus.batch: draw(random, False))  # One program.
    trained = small_vilt.pretrained(start, corpus, steps=40)
    batch = corpus.batch(np.random.RandomState(1), False)
    samples = batch.samples._replace(words=corpus.vocabulary[batch.samples.words])
    attend = jax.jit(lambda params: start.apply(params, samples, {}).attention[-1][:, 41:, :40])

    def share(backbone):
        attention = np.asarray(attend(backbone.params))
        return attention[batch.aligned].sum() / attention[batch.aligned.any(axis=2)].sum()

    assert share(start) < 0.5
    assert share(trained) > 0.7


def test_the_saved_checkpoint_computes_the_same(script, settings, start, corpus, tmp_path):
    random = np.random.RandomState(0)
    scales = {name: np.float32(random.rand(1, 16)) for name in ("attention_scale", "mlp_scale")}
    block = dataclasses.replace(start.spec.block, layer_scale=True, eps=0.01)
    params = start.params | {"layers": {"block": start.params["layers"]["block"] | scales}}
    model = dataclasses.replace(start, spec=dataclasses.replace(start.spec, block=block), params=params)
    script("small_vilt").save(model, tmp_path / "vilt")
    loaded = load_backbone(resolve_config(settings | {"image_encoder.name": str(tmp_path / "vilt")}))
    samples = corpus.batch(random, False).samples
    one, other = (jax.jit(lambda it=it: it.apply(it.params, samples, {}).tokens)() for it in (model, loaded))
    np.testing.assert_allclose(one, other, atol=1e-4)


def test_the_measure_counts_patches_that_pick_their_own_part(script):
    birds = script("captioned_birds")
    points = {birds.PARTS.index("beak"): np.array([[0.7, 0.2]]), birds.PARTS.index("tail"): np.array([[0.2, 0.7]])}
    attention = np.tile([0.5, 0.3, 0.1, 0.1], (4, 1))  # Of the parts, every patch likes the beak best.
    word_attention = script("word_attention")
    kept = np.array([False, True, True, False])
    reading = word_attention.Reading(birds.Bird(None, [], points), ["a", "bill", "tail", "wing"], attention, kept, kept)
    assert word_attention.measures([reading]) == pytest.approx(
        {
            "right part": 1 / 2,
            "by chance": 1 / 3,
            "words of substance kept": 2 / 3,
            "other words kept": 0,
            "patches with a part kept": 1,
            "other patches kept": 0,
            "patches": 2,
        }
    )
