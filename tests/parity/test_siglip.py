"""SigLIP and SigLIP 2 against `transformers` in PyTorch, from a raw image or text to embeddings."""

import jax
import numpy as np
import pytest
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from tests import tiny_siglip

pytestmark = pytest.mark.parity

PHRASES = ["A bird with a RED breast.", "wing color: blue, Crème brûlée", "a rambling description " * 30]
REAL = ["google/siglip2-base-patch16-224", "google/siglip-base-patch16-224"]


@pytest.fixture(scope="module", params=["random", *REAL])
def reference(request, tmp_path_factory):
    """A checkpoint's name, its PyTorch model, and the tolerance."""
    import torch
    import transformers

    with torch.no_grad():
        if request.param in REAL:
            yield request.param, transformers.SiglipModel.from_pretrained(request.param), 1e-3
            return
        torch.manual_seed(0)
        tower = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
        words = {"vocab_size": len(tiny_siglip.VOCABULARY), "bos_token_id": None, "eos_token_id": 1}
        config = transformers.SiglipConfig(text_config=tower | words, vision_config=tower | {"image_size": 48})
        model = transformers.SiglipModel(config).eval()
        # A fresh model's biases and gains are constants, which would hide a mix-up among them.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        folder = tmp_path_factory.mktemp("siglip")
        model.save_pretrained(folder)
        transformers.SiglipImageProcessorPil(size={"height": 48, "width": 48}).save_pretrained(folder)
        tiny_siglip.write_tokenizer(folder)
        yield str(folder), model, 1e-4


def assert_image_matches(reference, size):
    import transformers
    from matplotlib import cbook

    name, model, tolerance = reference
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB")
    resized = {"size": {"height": size, "width": size}} if size else {}
    inputs = transformers.SiglipImageProcessorPil.from_pretrained(name)(photo, return_tensors="pt", **resized)
    expected = model.vision_model(**inputs, interpolate_pos_encoding=bool(size))
    # Each patch goes through the head as an image of one token.
    patches = model.vision_model.head(expected.last_hidden_state[0, :, None])

    encoder = load_image_encoder(ImageEncoderConfig(name=name, size=size))
    pixels = encoder.preprocess(photo)[None]
    normalised = encoder.preprocessing.normalise(pixels)
    np.testing.assert_allclose(normalised, inputs["pixel_values"].permute(0, 2, 3, 1), atol=1e-6, rtol=0)
    (tokens,) = jax.jit(encoder.apply)(encoder.params, pixels)
    np.testing.assert_allclose(tokens[:1], expected.pooler_output, atol=tolerance, rtol=0)
    np.testing.assert_allclose(tokens[1:], patches, atol=tolerance, rtol=0)


def test_pixels_the_pooled_embedding_and_patches(reference):
    assert_image_matches(reference, size=0)
    if reference[0] not in REAL:
        assert_image_matches(reference, size=80)


def test_ids_and_text_embeddings(reference):
    import transformers

    name, model, tolerance = reference
    # The first SigLIP's own tokenizer class needs SentencePiece.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    lowered = [phrase.lower() for phrase in PHRASES]
    ids = tokenizer(lowered, padding="max_length", truncation=True, max_length=64, return_tensors="pt")["input_ids"]
    encoder = load_text_encoder(TextEncoderConfig(name=name))
    np.testing.assert_array_equal(encoder.tokenize(PHRASES)[0], ids)
    np.testing.assert_allclose(encoder.encode(PHRASES), model.text_model(ids).pooler_output, atol=tolerance, rtol=0)
