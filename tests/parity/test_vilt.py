"""ViLT against `transformers`, on random weights saved by the class that the hub holds."""

import jax
import numpy as np
import pytest
from PIL import Image

from mucil_jax import ArrayImage
from mucil_jax.methods.image_text import samples
from mucil_jax.methods.image_text.backbone import load_backbone, stretched
from mucil_jax.methods.image_text.single_stream import ssf_shapes
from mucil_jax.methods.registry import resolve_config

pytestmark = pytest.mark.parity

TEXTS = ["a red one", "", "a rather long text", "x"]
SIZES = [(200, 130), (64, 64), (50, 170), (400, 90)]


@pytest.fixture(scope="module")
def reference(tmp_path_factory, encoders):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}
    config = transformers.ViltConfig(**sizes, vocab_size=60, image_size=96, attn_implementation="eager")
    model = transformers.ViltForMaskedLM(config).eval()
    folder = tmp_path_factory.mktemp("vilt")
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter) * (0.02 if parameter.ndim == 4 else 0.15))
    processor = transformers.ViltImageProcessorPil(size={"shortest_edge": 96})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    random = np.random.RandomState(0)
    photos = [Image.fromarray(random.randint(0, 256, (9, 9, 3), np.uint8)).resize(size) for size in SIZES]
    names = {"image_encoder.name": str(folder), "text_encoder.name": str(encoders / "bert")}
    backbone = load_backbone(resolve_config(names | {"method": "ssf", "data.text_tokens": 40}))
    ours = samples.prepare(backbone, [ArrayImage("", np.asarray(it)) for it in photos], TEXTS)[0].take(range(4))
    inputs = dict(processor(photos, return_tensors="pt"), input_ids=torch.tensor(ours.words).long())
    return model.vilt, inputs | {"attention_mask": torch.tensor(ours.word_places >= 0).long()}, backbone, ours


def test_tokens_features_and_attention_for_mixed_sizes(reference, monkeypatch):
    import torch

    model, inputs, backbone, ours = reference
    assert len({tuple(grid) for grid in ours.grid}) == 4
    # It would shuffle the patches.
    monkeypatch.setattr(
        torch, "multinomial", lambda weights, count, replacement=False: torch.arange(count) % len(weights)
    )
    with torch.no_grad():
        theirs = model(**inputs, output_attentions=True)
    is_real = np.concatenate([ours.word_places, ours.grid[:, :1], ours.places], axis=1) >= 0
    for head in (None, 2):
        found = jax.jit(backbone.apply, static_argnames="head")(backbone.params, ours, {}, head=head)
        np.testing.assert_allclose(found.features, theirs.pooler_output, atol=1e-4, rtol=0)
        attention = torch.stack(theirs.attentions).numpy()
        attention = attention.mean(axis=2) if head is None else attention[:, :, head]
        for row, real in enumerate(map(np.flatnonzero, is_real)):
            np.testing.assert_allclose(found.tokens[row, real], theirs.last_hidden_state[row, real], atol=1e-4, rtol=0)
            pair = (np.asarray(it)[:, row][:, real][:, :, real] for it in (found.attention, attention))
            np.testing.assert_allclose(*pair, atol=1e-4, rtol=0)


def test_ssf_scales_and_shifts_the_outputs_that_the_paper_names(reference):
    import torch

    model, inputs, backbone, ours = reference
    random = np.random.RandomState(0)
    hooks = []
    tuning = jax.tree.map(lambda it: np.float32(random.normal(0.8, 0.2, it.shape)), ssf_shapes(backbone.spec))

    def modulate(module, pair, shape=(-1,)):
        scale, shift = (torch.tensor(pair[name]).reshape(shape) for name in ("scale", "shift"))
        hooks.append(module.register_forward_hook(lambda _, __, output: output * scale + shift))

    modulate(model.embeddings.patch_embeddings, tuning["ssf"]["patches"], (-1, 1, 1))
    modulate(model.layernorm, tuning["ssf"]["output_norm"])
    names = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    names |= {"attention_norm": "layernorm_before", "attention_out": "attention.output.dense"}
    names |= {"mlp_norm": "layernorm_after", "mlp_in": "intermediate.dense", "mlp_out": "output.dense"}
    for index, layer in enumerate(model.encoder.layer):
        for name, pair in tuning["blocks"]["ssf"].items():
            modulate(layer.get_submodule(names[name]), {key: values[index] for key, values in pair.items()})
    with torch.no_grad():
        expected = model(**inputs).pooler_output
    for hook in hooks:
        hook.remove()
    np.testing.assert_allclose(backbone.apply(backbone.params, ours, tuning).features, expected, atol=1e-4, rtol=0)


def test_text_positions_stretch_as_pytorch_interpolates():
    import torch

    table = torch.randn(40, 5)
    expected = torch.nn.functional.interpolate(table.T[None], 128, mode="linear", align_corners=True)[0].T
    np.testing.assert_allclose(stretched(table.numpy(), 128), expected, atol=1e-4)
