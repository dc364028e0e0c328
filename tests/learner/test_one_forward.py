"""A method's one `forward` is what answers, what explains and what is exported."""

import dataclasses
import itertools
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mucil_jax import Learner, State, register_method
from mucil_jax.encoders import quick
from mucil_jax.methods.closed_form.ridge_cbm import RidgeCbm
from mucil_jax.methods.forward import OneForward, Outputs
from mucil_jax.methods.grounded import detectors
from mucil_jax.methods.votes import region_votes, voting
from mucil_jax.runtime import parallel
from tests import tiny

pytestmark = pytest.mark.skipif(not parallel.has_only_cpus(), reason="An accelerator answers through JAX.")

SIZE = {"image_encoder.size": 24}
PIXELS = np.stack([Image.fromarray(it).resize((24, 24)) for it in tiny.mixed_colours(12)])


@pytest.fixture(params=["region_votes", "grounded_cbm", "ridge_cbm"])
def learner(request, default, new, colours):
    learner = (new if request.param == "ridge_cbm" else default)(method=request.param, **SIZE)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    return learner


def exported(learner, path):
    learner.export(path)
    session = onnxruntime.InferenceSession(path)
    return dict(zip((it.name for it in session.get_outputs()), session.run(None, {"pixels": PIXELS}), strict=True))


def probabilities(learner):
    return np.array([it.probability for it in learner.predict(PIXELS)])


def test_a_change_to_the_code_reaches_the_answers_and_the_file_alike(learner, tmp_path, monkeypatch):
    before = probabilities(learner)
    forward = RidgeCbm.forward
    monkeypatch.setattr(RidgeCbm, "forward", lambda own, *it: forward(own, *it[:2], it[2] + 0.25, *it[3:]))
    monkeypatch.setattr(detectors, "_SLOPE", 2.0)
    monkeypatch.setattr(region_votes, "class_logits", lambda votes: voting.class_logits(votes / 2))
    after = probabilities(Learner(tmp_path / "model"))
    assert np.abs(after - before).max() > 0.02
    np.testing.assert_allclose(exported(learner, tmp_path / "a.onnx")["probabilities"].max(axis=1), after, atol=1e-3)


class NearestMean(OneForward):
    input = "pooled"
    defaults = {"replay.strategy": "none"}  # noqa: RUF012

    def __init__(self, config):
        pass

    def learn(self, state, experience):
        first = experience.train.features.pooled()[:, 0]
        labels = experience.train.labels
        return State({"means": np.array([first[labels == it].mean(axis=0) for it in np.unique(labels)])})

    def forward(self, model, known, features, tokens=None):
        logits = -np.sqrt(((features[:, :1].astype(np.float64) - model["means"]) ** 2).sum(axis=2))
        maps = None if tokens is None else (tokens[:, 1:] @ model["means"].T @ known.matrix).swapaxes(1, 2)
        return Outputs(logits, np.exp(logits) @ known.matrix, maps)


def test_a_new_method_needs_only_a_forward_to_answer_to_draw_and_to_be_exported(encoders, colours, tmp_path):
    register_method("nearest_mean", NearestMean)
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    learner = Learner(tmp_path / "model", {"method": "nearest_mean"} | names | SIZE)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    found = exported(learner, tmp_path / "a.onnx")
    assert [list(learner.classes)[it] for it in found["label"]] == [it.label for it in learner.predict(PIXELS)]
    assert len(set(found["label"])) > 1
    np.testing.assert_allclose(found["probabilities"].max(axis=1), probabilities(learner), atol=1e-3)
    drawn = [it.heat for it in learner.maps(PIXELS[0], dict.fromkeys(itertools.chain(*learner.classes.values())))]
    np.testing.assert_allclose(found["maps"][0].clip(0), drawn, atol=1e-3 * np.max(drawn))


def test_an_answer_does_not_depend_on_the_photos_beside_it(learner):
    together = learner.predict(PIXELS)
    assert together == [learner.predict(it)[0] for it in PIXELS]
    assert together[::-3] == learner.predict(PIXELS[::-3])


def test_classes_with_the_same_concepts_tie_in_the_answers_and_in_the_file(new, colours, tmp_path):
    learner = new(**SIZE)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS | {"yellow": tiny.CONCEPTS["blue"]})
    tied = [it for it in learner.predict(PIXELS) if it.label in ("blue", "yellow")]
    assert {(it.label, it.runner_up, it.probability - it.runner_up_probability) for it in tied} == {
        ("blue", "yellow", 0)
    }
    found = exported(learner, tmp_path / "a.onnx")["probabilities"]
    classes = list(learner.classes)
    np.testing.assert_array_equal(found[:, classes.index("blue")], found[:, classes.index("yellow")])


def test_explaining_encodes_the_photo_once(learner, mucil, colours, tmp_path, monkeypatch):
    encoded = []
    encode = quick.QuickStore._encode
    monkeypatch.setattr(quick.QuickStore, "_encode", lambda own, images: encoded.extend(images) or encode(own, images))
    photo = colours / "test" / "red" / "00.png"
    found = learner.explain(photo, with_maps=True)
    assert len(encoded) == 1
    mucil("explain", "model", photo, "--out=why.png")
    assert len(encoded) == 2
    assert list(found.maps.values()) == learner.maps(photo, found.maps)
    assert len(encoded) == 3
    assert set(learner.classes["red"]) <= set(found.maps)
    assert dataclasses.replace(found, maps=None) == learner.explain(photo)


def test_a_warm_explanation_with_maps_imports_no_jax(copied, colours, tmp_path):
    photo = colours / "test" / "red" / "00.png"
    copied.predict(photo)
    program = "import sys; from mucil_jax.cli.commands import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", program, "explain", tmp_path / "model", photo, "--out", tmp_path / "why.png"]
    assert "jax" not in subprocess.check_output(command, text=True).split()
    assert (tmp_path / "why.png").is_file()


def test_a_model_of_one_photo_is_exported_as_sure_of_nothing(new, tmp_path):
    learner = new(**SIZE)
    learner.learn(PIXELS[:1], ["red"], concepts={"red": ["reddish"]})
    found = exported(learner, tmp_path / "a.onnx")
    assert {it.status for it in learner.predict(PIXELS)} == {"uncertain"}
    assert (found["status"].tolist(), found["unfamiliarity"].tolist()) == ([1] * len(PIXELS), [-1] * len(PIXELS))
