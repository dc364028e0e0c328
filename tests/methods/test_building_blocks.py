"""The public building blocks, through the manual's example and the docstrings' own."""

import csv
import doctest
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import mucil_jax
from mucil_jax import ConfigError, HeatMaps, Learner
from mucil_jax.cli.commands import main
from mucil_jax.methods.registry import METHODS
from mucil_jax.model import checkpoints
from mucil_jax.runtime import registry
from tests import tiny

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "focal_mucil.py"
FOCAL = "(1 - jnp.exp(-cross_entropy)) ** 2 * "


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))
    monkeypatch.setattr(registry, "_CODE", {})


@pytest.fixture
def probe():
    """The method in the docstring of `train_with_replay`."""
    exec(doctest.script_from_examples(mucil_jax.train_with_replay.__doc__), {})
    return METHODS["probe"]


def weights(workdir):
    return jax.tree.leaves(checkpoints.load(workdir / "checkpoints" / "experience_01").state.model)


def test_the_example_is_as_short_as_the_manual_says():
    assert len(EXAMPLE.read_text().splitlines()) <= 40


def test_the_example_is_compared_with_the_original_over_three_seeds(settings, tmp_path, capsys):
    settings |= {"num_experiences": 1, "image_encoder.size": 8, "data.name": "folder"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert main(["sweep", str(EXAMPLE), f"--root={tmp_path / 'root'}", *flags]) == 0
    assert "no effect" not in capsys.readouterr().err
    assert main(["report", str(tmp_path / "root"), "--format=csv", "--metrics=calibration_error"]) == 0
    focal, original = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [(row["Method"], row["Seeds"]) for row in (focal, original)] == [("focal_mucil", "3"), ("mucil", "3")]
    assert focal["Calibration error"] != original["Calibration error"]


def test_without_its_change_the_example_is_mucil(settings, tmp_path):
    assert FOCAL in EXAMPLE.read_text()
    (tmp_path / "same.py").write_text(EXAMPLE.read_text().replace(FOCAL, ""))
    mucil_jax.load_config(tmp_path / "same.py")
    settings |= {"replay.strategy": "derpp", "replay.concepts": False, "train.micro_batch_size": 3}
    for method in ("mucil", "focal_mucil"):
        mucil_jax.run(settings | {"method": method}, tmp_path / method)
    # Adam magnifies the rounding in a gradient that is zero, such as that of the keys' bias.
    gaps = np.concatenate(
        [abs(a - b).ravel() for a, b in zip(*map(weights, (tmp_path / "mucil", tmp_path / method)), strict=True)]
    )
    assert np.quantile(gaps, 0.95) < 1e-5


def test_a_method_of_other_parts_gets_replay(settings, probe, tmp_path):
    settings |= {"method": "probe", "train.epochs": 20, "train.learning_rate": 0.05}
    with_replay, without = (mucil_jax.run(settings | {"replay.strategy": it}, tmp_path / it) for it in ("er", "none"))
    assert (with_replay["faa"], with_replay["stored_exemplars"]) == (1, 10)
    assert (without["faa"] < 0.9, without["stored_exemplars"]) == (True, 0)


def test_a_plug_in_draws_its_own_concept_maps(settings, probe, tmp_path):
    class WithMaps(probe):
        def predictor(self, model, known):
            def predict(pooled):
                logits = pooled[:, 1] @ model
                scores = None if known is None else np.asarray(jax.nn.softmax(logits)) @ known.matrix
                return mucil_jax.Prediction(logits, scores)

            return predict

        def concept_locator(self, model, known, block, head):
            return lambda tokens: HeatMaps(mucil_jax.grad_cam(lambda it: it[1] @ model @ known.matrix, tokens))

    mucil_jax.register_method("with_maps", WithMaps)
    mucil_jax.run(
        settings
        | {
            "method": "with_maps",
            "num_experiences": 1,
            "eval.concepts": True,
            "train.learning_rate": 0.05,
            "train.epochs": 20,
        },
        tmp_path / "run",
    )
    assert json.loads((tmp_path / "run" / "results.json").read_text())["concepts"]["heat_maps"]
    image = np.full((8, 8, 3), tiny.COLOURS["blue"], np.uint8)
    image[4:, :4] = tiny.COLOURS["red"]
    (found,) = Learner(tmp_path / "run").maps(image, ["warm"])
    assert np.argmax(found.heat) == 2


def test_mistakes_in_a_plug_in_are_named(settings, probe, tmp_path):
    class Averaged(probe):
        def learn(self, state, experience):
            def loss(params, batch):
                return {"size": (params**2).mean()}, mucil_jax.Prediction(batch.inputs[:, 0])

            mucil_jax.train_with_replay(np.ones(2, np.float32), loss, experience, self.config)

    mucil_jax.register_method("averaged", Averaged)
    with pytest.raises(ConfigError, match="one value for each row, unlike 'size'"):
        mucil_jax.run(settings | {"method": "averaged"}, tmp_path / "averaged")
    mucil_jax.register_method("bare", type("Bare", (probe,), {"defaults": {"replay.strategy": "derpp"}}))
    with pytest.raises(ConfigError, match=r"no value for 'train.learning_rate'.*'replay.distill_weight'"):
        mucil_jax.run(settings | {"method": "bare"}, tmp_path / "bare")
