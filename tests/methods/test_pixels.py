"""Training the image encoder on augmented pixels, through the manual's example."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import mucil_jax
from mucil_jax import ConfigError, Learner, Prediction, UnsupportedError, augment
from mucil_jax.benchmark import sweeps
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.methods.checking import toy
from mucil_jax.methods.checking.trial import Trial
from mucil_jax.methods.registry import METHODS
from mucil_jax.model import checkpoints
from mucil_jax.runtime import registry
from mucil_jax.training.monitor import Monitor
from tests import tiny

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "finetuned_cbm.py"


@pytest.fixture(scope="module", autouse=True)
def _example():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(METHODS, "_entries", dict(METHODS._entries))
        patch.setattr(registry, "_CODE", {})
        mucil_jax.load_config(EXAMPLE)
        yield


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return tiny.write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def values(colours, encoders):
    rates = {"train.learning_rate": 0.05, "options.encoder_learning_rate": 0.003, "train.epochs": 8}
    return tiny.settings(colours, encoders) | rates | {"method": "finetuned_cbm"}


@pytest.fixture(scope="module")
def workdir(values, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels") / "run"
    mucil_jax.run(values, folder)
    return folder


def saved(workdir):
    return checkpoints.load(workdir / "checkpoints" / "experience_01", with_memory=True)


def scored_logits(workdir):
    return np.load(workdir / "scores" / "experience_01" / "predictions.npz")["class_logits"]


def test_the_encoder_trains_and_exemplars_are_pixels(workdir):
    assert len(EXAMPLE.read_text().splitlines()) <= 40
    assert json.loads((workdir / "results.json").read_text())["faa"] > 0.9
    model = saved(workdir)
    pretrained = load_image_encoder(model.config.image_encoder).params
    moved = jax.tree.map(lambda old, new: np.abs(new - old).max(), pretrained, model.state.model["encoder"])
    assert min(jax.tree.leaves(moved)) > 1e-3
    exemplars = model.state.memory["inputs"]
    assert (exemplars.dtype, exemplars.shape) == (np.uint8, (10, 8, 8, 3))


def test_a_run_that_is_cut_short_resumes_to_the_same_weights(values, workdir, tmp_path, monkeypatch):
    save = Monitor.save

    def save_once_and_die(self, step, tree):
        if self.steps and step == 5:
            save(self, step, tree)
            raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "save", save_once_and_die)
        with pytest.raises((InterruptedError, mucil_jax.ResourceError)):
            mucil_jax.run(values | {"train.checkpoint_seconds": 0.0}, tmp_path / "run")
    assert list((tmp_path / "run").rglob("stage_000_step_0000000005"))
    mucil_jax.run(values, tmp_path / "run")
    jax.tree.map(np.testing.assert_array_equal, saved(tmp_path / "run").state.model, saved(workdir).state.model)
    mucil_jax.run(None, tmp_path / "run", mode="eval")
    np.testing.assert_array_equal(scored_logits(tmp_path / "run"), scored_logits(workdir))


def test_the_workdir_answers_as_it_was_scored(workdir, colours):
    learner = Learner(workdir)
    photos = [path for name in learner.classes for path in sorted((colours / "test" / name).iterdir())]
    found = [list(answer.probabilities.values()) for answer in learner.predict(photos)]
    np.testing.assert_allclose(found, jax.nn.softmax(scored_logits(workdir)), atol=1e-5)


def test_a_lesson_and_an_export_are_refused(workdir, colours, tmp_path):
    learner = Learner(workdir)
    with pytest.raises(UnsupportedError, match="trains its image encoder"):
        learner.learn(colours / "test")
    with pytest.raises(UnsupportedError, match="cannot be exported"):
        learner.export(tmp_path / "model.onnx")


def test_a_crop_is_a_part_of_the_image_and_depends_only_on_its_key():
    across, down = np.meshgrid(*[np.arange(0, 256, 8)] * 2)
    ramps = np.tile(np.stack([across, down, np.full_like(down, 255)], axis=-1).astype(np.uint8), (64, 1, 1, 1))
    keys = jax.random.split(jax.random.key(0), 64)
    compiled = jax.jit(augment, static_argnames=("shortest", "flip"))
    crops = np.asarray(compiled(ramps, keys)).astype(int)
    assert (crops[..., 2] == 255).all()  # Nothing comes from beyond the edges.
    sides = np.ptp(crops[..., :2], axis=(1, 2)) / 248
    assert 0.58 < sides.min() < 0.65 < 0.95 < sides.max()
    assert 20 < (crops[:, 0, 0, 0] > crops[:, 0, -1, 0]).sum() < 44
    np.testing.assert_array_equal(compiled(ramps, keys[::-1]), crops[::-1])
    np.testing.assert_array_equal(compiled(ramps, keys, shortest=1, flip=False), ramps)
    with pytest.raises(ConfigError, match="as bytes"):
        augment(ramps / 255, keys)


def toy_trial(**changes):
    toy.register_encoders()
    values = {"image_encoder.name": toy.ENCODER, "text_encoder.name": toy.ENCODER, "train.epochs": 2}
    return Trial(METHODS["finetuned_cbm"], values | changes)


def test_augmentation_differs_between_steps_but_not_between_micro_batches():
    def images_seen(micro_batch):
        trial = toy_trial(**{"train.micro_batch_size": micro_batch, "train.batch_size": 24})
        seen = set()

        def loss(weight, batch):
            jax.debug.callback(
                lambda rows: seen.update(map(bytes, np.asarray(rows))), augment(batch.inputs, batch.keys)
            )
            return {"loss": weight * batch.labels}, Prediction(batch.concepts)

        mucil_jax.train_with_replay(np.float32(1), loss, trial.experience(0), trial.config)
        jax.effects_barrier()
        return seen

    whole = images_seen(24)
    assert len(whole) == 2 * 24
    assert images_seen(2) == whole


def test_each_part_moves_at_its_own_rate():
    trial = toy_trial(**{"train.learning_rate": 0.1, "train.final_learning_rate": 0.02})
    params = dict.fromkeys(("usual", "slow", "frozen"), np.float32(1))

    def loss(params, batch):
        return {"loss": sum(params.values()) + 0.0 * batch.labels}, Prediction(batch.concepts)

    def trained(**rates):
        return mucil_jax.train_with_replay(params, loss, trial.experience(0), trial.config, learning_rates=rates)

    # Under a constant gradient Adam moves by the rate, and the second step is half way down the cosine.
    assert trained(slow=0.01, frozen=0) == pytest.approx({"usual": 0.84, "slow": 0.984, "frozen": 1}, abs=1e-5)
    with pytest.raises(ConfigError, match="rate for 'encoder', but"):
        trained(encoder=0.1)
    with pytest.raises(ConfigError, match="at least 0"):
        trained(slow=-0.1)


def test_the_comparison_tries_rates_only_on_held_out_images(tmp_path):
    selection = sweeps.Selection(rows=["trial-10"], seeds=[0])
    jobs = sweeps.expand(str(ROOT / "benchmarks" / "trained_encoder.py"), selection, {}, tmp_path)
    assert {(job.settings.data.score_on, job.settings.replay.size) for job in jobs} == {("validation", 10)}
    assert {job.settings.options["encoder_learning_rate"] for job in jobs} >= {1e-3, 1e-5, 0}
