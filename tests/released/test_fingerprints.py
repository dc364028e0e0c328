"""Encoders keep the fingerprints of release 0.1.0. With any other, every saved model refuses its encoder."""

import pytest

from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.registry import resolve_config

TINY_VIT = "8ecb1b955aad27246ea31498ef361028995a13c553514db8a786c802ff14a03f"
TINY_VIT_RESIZED_IN_BFLOAT16 = "1929a381a71b52e3f5bdf5167181e5aa2f83ca76acb6287e0df166ae56d3c87c"
TINY_BERT = "221e9c28d7d0a5b22471b2bb42eeb454ef3f8ce5ef8c3481b4cbc1973897bd3f"
TINY_BACKBONE = "42dc001dcf1d02b040743c1a7e7d18d9c6b904d3041499942125ad3fd7612051"
DINOV2_SMALL = "36edf02b4b9004ee03e5f52961c3ccd2c78bd8c1ee9de5c050b10a6a81d25119"
MINILM = "062a1424cd9739a3194e117c32f5fef48cfaaf115ea031a23ec1f6df48279fcc"


def test_tiny_encoders(settings):
    config = resolve_config(settings)
    assert load_image_encoder(config.image_encoder).fingerprint == TINY_VIT
    assert load_text_encoder(config.text_encoder).fingerprint == TINY_BERT


def test_a_resized_encoder_in_lower_precision(settings):
    changes = {"image_encoder.size": 12, "image_encoder.resize": "bicubic", "image_encoder.precision": "bfloat16"}
    config = resolve_config(settings | changes)
    assert load_image_encoder(config.image_encoder).fingerprint == TINY_VIT_RESIZED_IN_BFLOAT16


def test_an_image_and_text_backbone(settings):
    assert load_backbone(resolve_config(settings | {"image_encoder.size": 12})).fingerprint == TINY_BACKBONE


@pytest.mark.slow
def test_the_real_default_encoders():
    config = resolve_config(
        {
            "image_encoder.name": "facebook/dinov2-small",
            "image_encoder.size": 224,
            "image_encoder.resize": "bicubic",
            "text_encoder.name": "sentence-transformers/all-MiniLM-L6-v2",
        }
    )
    assert load_image_encoder(config.image_encoder).fingerprint == DINOV2_SMALL
    assert load_text_encoder(config.text_encoder).fingerprint == MINILM
