"""Forward-mode derivatives of the public networks, which a written-out gradient would refuse."""

import jax
import numpy as np
import pytest

import mucil_jax
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.methods.checking import toy
from mucil_jax.methods.checking.trial import Trial
from mucil_jax.methods.registry import METHODS


def test_an_encoders_slope_is_the_same_in_both_modes(encoders):
    encoder = load_image_encoder(ImageEncoderConfig(name=str(encoders / "vit")))
    pixels = np.random.RandomState(0).randint(0, 256, (2, 8, 8, 3), np.uint8)

    def output(factor):
        return encoder.apply(jax.tree.map(lambda it: factor * it, encoder.params), pixels)[0, 0, 0]

    forward, reverse = jax.jit(lambda it: (jax.jacfwd(output)(it), jax.grad(output)(it)))(1.0)
    assert float(forward) == pytest.approx(float(reverse), rel=1e-3)
    assert abs(forward) > 1e-3


def test_a_users_loss_can_penalise_mucils_slope():
    toy.register_encoders()
    sizes = {"model.width": 8, "model.heads": 2, "model.hidden": 8, "model.depth": 1, "train.epochs": 1}
    trial = Trial(METHODS["mucil"], {"image_encoder.name": toy.ENCODER, "text_encoder.name": toy.ENCODER} | sizes)
    method = trial.new_method()
    experience = trial.experience(0)
    anchors = experience.known.concept_anchors, experience.known.class_anchors

    def loss(params, batch):
        tokens = batch.inputs.astype(np.float32)
        outputs, slopes = jax.jvp(lambda it: method.network.apply({"params": params}, it, *anchors), [tokens], [tokens])
        return {"slope": slopes.class_logits[:, 0] ** 2}, outputs.prediction()

    before = method.initial_params(experience)
    after = mucil_jax.train_with_replay(before, loss, experience, trial.config)
    old, new = (it["encoder"]["block_0"]["value"]["kernel"] for it in (before, after))
    assert np.isfinite(new).all()
    assert not np.allclose(old, new)
