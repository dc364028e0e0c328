"""The step that learners and benchmarks share, with a method that uses other features."""

import shutil
from typing import ClassVar

import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner, Prediction, State
from mucil_jax.encoders.kinds import Kind
from mucil_jax.model import checkpoints
from tests import tiny

BRIGHTEST = Kind("brightest", lambda tokens: tokens[:, 1:].max(axis=1))


class NearestSummary:
    """Predicts from all tokens, and learns the class means of a summary of them."""

    input = "tokens"
    summary = BRIGHTEST
    defaults: ClassVar = {"replay.strategy": "none"}

    def __init__(self, config):
        pass

    def learn(self, state, experience):
        onehot = experience.train.labels == np.arange(len(experience.known.classes))[:, None]
        values = experience.train.features.read(BRIGHTEST).astype(float)
        sums = onehot @ np.column_stack([values, np.ones(len(values))])
        if state:
            sums[: len(state.model)] += state.model
        return State(sums)

    def regrouped(self, state, labels, known):
        return State((labels == np.arange(labels.max() + 1)[:, None]) @ state.model)

    def held_out_logits(self, state, known, learned, groups):
        return self._logits(state.model, learned.features.read(BRIGHTEST))

    def predictor(self, model, known):
        return lambda tokens: Prediction(self._logits(model, BRIGHTEST.compute(tokens)))

    def _logits(self, sums, values):
        return -((values[:, None] - sums[:, :-1] / sums[:, -1:]) ** 2).sum(axis=-1)


@pytest.fixture(autouse=True)
def _methods():
    mucil_jax.register_method("nearest_summary", NearestSummary)


def learner(folder, encoders, method, **more):
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    return Learner(folder, names | {"method": method} | more)


def test_a_model_on_other_features_is_corrected_without_its_photos(tmp_path, encoders, colours, empty_cache):
    edited = learner(tmp_path / "edited", encoders, "nearest_summary")
    edited.learn(colours / "train", concepts=tiny.CONCEPTS)
    shutil.rmtree(colours / "train" / "red")
    fresh = learner(tmp_path / "fresh", encoders, "nearest_summary")
    fresh.learn(colours / "train", concepts=tiny.CONCEPTS)
    assert not list(empty_cache.rglob("tokens.npy"))
    shutil.rmtree(colours)
    shutil.rmtree(empty_cache)
    Learner(tmp_path / "edited").edit(remove=["red"])
    tiny.assert_same_answers(edited, fresh, 1e-6)


def test_experiences_and_lessons_give_the_same_model(settings, tmp_path, encoders, colours):
    mucil_jax.run(settings | {"method": "nearest_summary"}, tmp_path / "run")
    taught = learner(tmp_path / "model", encoders, "nearest_summary")
    for classes in (["blue", "green", "red"], ["white", "yellow"]):
        paths = [path for name in classes for path in sorted((colours / "train" / name).iterdir())]
        taught.learn(paths, [path.parent.name for path in paths], concepts=tiny.CONCEPTS)
    ours = checkpoints.load(tmp_path / "run" / "checkpoints" / "experience_01")
    theirs = checkpoints.load(tmp_path / "model" / "revisions" / "0002" / "checkpoint")
    assert ours.catalog == theirs.catalog
    np.testing.assert_array_equal(ours.state.model, theirs.state.model)
    np.testing.assert_allclose(ours.known.concept_anchors, theirs.known.concept_anchors, atol=1e-4)
