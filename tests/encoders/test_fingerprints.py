"""Fingerprints stay as saved models hold them. The expected values were computed by release 0.1.0."""

import dataclasses

import pytest

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.fingerprints import describe, fingerprint
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.encoders.vision import VisionSpec
from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.registry import resolve_config
from mucil_jax.nn.block import BlockSpec
from tests.encoders.checkpoints import write_clip, write_vilt


@pytest.fixture
def folders(encoders, tmp_path):
    return {
        "vit": str(encoders / "vit"),
        "bert": str(encoders / "bert"),
        "clip": str(write_clip(tmp_path / "clip")),
        "vilt": str(write_vilt(tmp_path / "vilt")),
    }


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("vit", {}, "8ecb1b955aad2724"),
        ("vit", {"size": 12, "resize": "bicubic"}, "53d9d55acabac18d"),
        ("vit", {"precision": "bfloat16"}, "1559e9c5442825aa"),
        ("clip", {}, "adee084c8bbf6690"),
    ],
)
def test_image_encoders(folders, name, settings, expected):
    assert load_image_encoder(ImageEncoderConfig(name=folders[name], **settings)).fingerprint[:16] == expected


@pytest.mark.parametrize(("name", "expected"), [("bert", "221e9c28d7d0a5b2"), ("clip", "56abf040abcf0f14")])
def test_text_encoders(folders, name, expected):
    assert load_text_encoder(TextEncoderConfig(name=folders[name])).fingerprint[:16] == expected


@pytest.mark.parametrize(("name", "expected"), [("vit", "bbaa4039b1b8a74a"), ("vilt", "aa0c210841277186")])
def test_single_stream_models(folders, name, expected):
    names = {"image_encoder.name": folders[name], "text_encoder.name": folders["bert"]}
    assert load_backbone(resolve_config(names | {"method": "ssf"})).fingerprint[:16] == expected


def test_a_new_field_counts_only_where_it_differs_from_its_default():
    extended = dataclasses.make_dataclass("BlockSpec", [("rotary", bool, False)], bases=(BlockSpec,), frozen=True)

    def digest(block):
        return fingerprint({}, VisionSpec(block=block, depth=1, patch=4))

    assert digest(extended(8, 2, 8)) == digest(BlockSpec(8, 2, 8))
    assert digest(extended(8, 2, 8, rotary=True)) != digest(BlockSpec(8, 2, 8))


def test_part_of_clips_style_is_neither_clip_nor_vit():
    variants = [{}, {"input_norm": True}, {"patch_bias": False}, {"input_norm": True, "patch_bias": False}]
    specs = [VisionSpec(block=BlockSpec(8, 2, 8), depth=1, patch=4, **variant) for variant in variants]
    assert len({str(describe(spec)) for spec in specs}) == 4
