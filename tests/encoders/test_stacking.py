"""The quick ways to run SigLIP as a teacher agree with the plain ones."""

import json

import jax
import numpy as np
import pytest
import tokenizers

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import pruned_bpe, stacking
from mucil_jax.encoders.kinds import TOKENS
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.encoders.text import TextSpec, TextTransformer, param_shapes
from mucil_jax.encoders.tokenizing import SiglipTokenizer
from mucil_jax.encoders.vision import StackedImageEncoder
from mucil_jax.files.images import ArrayImage
from mucil_jax.nn.block import BlockSpec
from tests.tiny_siglip import write_siglip

PHOTOS = [ArrayImage("photo", it) for it in np.random.RandomState(0).randint(0, 256, (3, 8, 8, 3), np.uint8)]


def test_a_stack_runs_its_blocks_in_order():
    spec = TextSpec(
        block=BlockSpec(8, 2, 12), depth=11, vocabulary=2, positions=5
    )  # "block_10" sorts before "block_2".
    random = np.random.RandomState(0)
    params = jax.tree.map(lambda it: np.float32(0.3 * random.randn(*it.shape)), param_shapes(spec))
    words = np.float32(random.randn(2, 5, 8))
    mask = np.arange(5) < np.array([[3], [5]])
    apply = jax.jit(lambda own: TextTransformer(spec).apply({"params": own}, words, mask))
    assert np.abs(apply(stacking.stacked(params, spec.depth)) - apply(params)).max() < 1e-5


def test_a_stacked_image_tower_gives_the_same_tokens_under_a_fingerprint_of_its_own(tmp_path):
    plain = load_image_encoder(ImageEncoderConfig(name=str(write_siglip(tmp_path / "siglip"))))
    stacked = StackedImageEncoder.of(plain)
    digests = [it.digest() for it in PHOTOS]
    np.testing.assert_allclose(*(FeatureStore(it).read(TOKENS, PHOTOS, digests) for it in (plain, stacked)), atol=4e-3)
    assert stacked.fingerprint != plain.fingerprint


@pytest.fixture
def like_gemmas(tmp_path):
    """Trains a tokenizer with the steps of SigLIP 2's, and returns its file."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "\N{LOWER ONE EIGHTH BLOCK}")
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<pad>", "<eos>", "<unk>"], show_progress=False)
    tokenizer.train_from_iterator(["a bird with a red bill", "a red bird", "stripes", "a striped tail"], trainer)
    whole = json.loads(tokenizer.to_str())
    ids = whole["model"]["vocab"]
    ids |= {f"<0x{byte:02X}>": len(ids) + byte for byte in range(256)}
    whole["model"]["byte_fallback"] = True
    (tmp_path / "tokenizer.json").write_text(json.dumps(whole))
    return tmp_path / "tokenizer.json"


def test_a_pruned_vocabulary_gives_the_same_ids(like_gemmas, monkeypatch):
    texts = ["A red bird", "a bird with  stripes", "striped bill", "", "café <eos>", "a red bill" * 9]

    def split():
        tokenizer = SiglipTokenizer([like_gemmas], "<pad>")
        rows = [tokenizer.split([it], 12) for it in texts]
        return [(ids.tolist(), is_cut) for (ids,), (is_cut,) in rows], tokenizer.padding_id

    whole = json.loads(like_gemmas.read_text())
    assert pruned_bpe.can_prune(whole)
    assert 0 < len(json.loads(pruned_bpe.pruned(whole, ["a bird"]))["model"]["merges"]) < len(whole["model"]["merges"])
    pruned = split()
    monkeypatch.setattr(pruned_bpe, "can_prune", lambda _: False)
    assert pruned == split()


def test_a_tokenizer_that_changes_characters_is_not_pruned(like_gemmas):
    assert not pruned_bpe.can_prune(json.loads(like_gemmas.read_text()) | {"normalizer": {"type": "NFKC"}})
