"""Whole benchmark runs of `mucil` on the toy data set."""

import json
import shutil

import numpy as np
import pytest
from tensorboardX.proto import event_pb2

import mucil_jax
from mucil_jax import MucilError
from mucil_jax.benchmark import estimate
from mucil_jax.datasets.tfds import _tfrecords
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.evaluation import accuracy
from mucil_jax.model import checkpoints
from tests import tiny

EXEMPLAR_BYTES = 5 * tiny.WIDTH * 2 + 4  # Half-precision tokens and a label.


def test_the_metrics_of_a_matrix_worked_by_hand():
    matrix = [[0.8], [0.9, 0.7], [0.5, 0.6, 1.0]]
    assert accuracy.final_average_accuracy(matrix) == pytest.approx(0.7)
    assert accuracy.average_forgetting(matrix) == pytest.approx((0.3 + 0.1) / 2)
    assert accuracy.average_forgetting(matrix, from_best=True) == pytest.approx((0.4 + 0.1) / 2)
    assert accuracy.average_incremental_accuracy(matrix) == pytest.approx((0.8 + 0.8 + 0.7) / 3)
    assert accuracy.average_forgetting([[0.8]]) == 0
    gaps = [[None], [None, 0.7], [None, 0.6, 1.0]]
    assert (accuracy.final_average_accuracy(gaps), accuracy.average_forgetting(gaps)) == pytest.approx((0.8, 0.1))
    correct = np.array([1, 0, 0, 1])
    assert accuracy.by_experience(correct, np.array([0, 0, 0, 2]), 3) == [1 / 3, None, 1]


def test_a_run_learns_and_writes_all_its_outputs(settings, tmp_path, log):
    workdir = tmp_path / "run"
    results = mucil_jax.run(settings | {"train.epochs": 30, "train.learning_rate": 0.01}, workdir)
    assert results["faa"] >= 0.8
    assert json.loads((workdir / "results.json").read_text()) == results
    assert [len(row) for row in results["accuracy_matrix"]] == [1, 2]
    assert [part["classes"] for part in results["experiences"]] == [["blue", "green", "red"], ["white", "yellow"]]
    assert (results["stored_exemplars"], results["memory_bytes"]) == (10, 10 * EXEMPLAR_BYTES)
    assert (results["resumed_from"], results["complete"], results["format_version"]) == (None, True, 2)
    assert "Device: " in log.text
    assert f"Image encoder: {settings['image_encoder.name']}" in log.text
    assert "estimated time" not in log.text

    lines = [json.loads(line) for line in (workdir / "predictions.jsonl").read_text().splitlines()]
    assert all(line["image"].split("/")[1] == line["label"] for line in lines)
    correct = [line["label"] == line["predicted"] for line in lines]
    assert [np.mean(correct[:9]), np.mean(correct[9:])] == results["accuracy_matrix"][-1]

    events = [event_pb2.Event.FromString(read()) for read in _tfrecords(next((workdir / "tensorboard").iterdir()))]
    logged = [(value.tag, event.step) for event in events for value in event.summary.value]
    assert [step for tag, step in logged if tag == "train/loss"] == list(range(1, 181))
    assert ("test/average_accuracy", 2) in logged

    first, last = sorted((workdir / "checkpoints").iterdir())
    assert not (first / "memory").exists()
    assert checkpoints.load(last, with_memory=True).state.memory["labels"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("changes", "exemplars", "faa"),
    [
        # With no exemplars, or only A-GEM's two, the last experience is all right and the first is forgotten.
        ({"replay.size": 0, "replay.strategy": "agem"}, 0, 1 / 2),
        slow({"replay.strategy": "none"}, 0, 1 / 2),
        slow({"replay.size": 2, "replay.strategy": "agem", "replay.concepts": False}, 2, 1 / 2),
        # With replay, only one class is lost.
        ({"replay.size": 1000, "replay.strategy": "derpp"}, 25, 5 / 6),
        slow({"replay.strategy": "derpp_frozen", "num_experiences": 3, "model.attention": "linear"}, 9, 5 / 6),
        slow({"train.keep": "best", "data.validation_fraction": 0.3, "image_encoder.cache": False}, 9, 5 / 6),
        ({"num_experiences": 1, "train.batch_size": 500, "train.epochs": 200}, 9, 4 / 5),
    ],
)
def test_awkward_sizes_work_with_a_class_of_one_image(settings, colours, tmp_path, changes, exemplars, faa):
    for path in sorted((colours / "train" / "red").iterdir())[1:]:
        path.unlink()
    results = mucil_jax.run(settings | {"train.epochs": 40, "train.learning_rate": 0.01} | changes, tmp_path / "run")
    assert results["stored_exemplars"] == exemplars
    assert (results["memory_bytes"] > 0) == (exemplars > 0)
    assert results["faa"] == pytest.approx(faa, abs=0.06)


def test_an_experience_without_test_images_has_no_score_and_no_nan(settings, colours, tmp_path, log):
    for name in ("blue", "green", "red"):
        shutil.rmtree(colours / "test" / name)
    results = mucil_jax.run(settings | {"eval.concepts": True}, tmp_path / "run")
    assert results["concepts"]["ccrf"] is None
    assert results["accuracy_matrix"] == [[None], [None, results["faa"]]]
    assert results["af"] is None
    assert "3 of 5 classes have no test images" in log.text


def test_test_images_never_steer_training(settings, colours, tmp_path):
    settings |= {"train.keep": "best", "data.validation_fraction": 0.3}
    mucil_jax.run(settings, tmp_path / "a")
    for path in (colours / "test").rglob("*.png"):
        tiny.write_image(path, (0, 0, 0))
    mucil_jax.run(settings, tmp_path / "b")
    models = [checkpoints.load(tmp_path / name / "checkpoints" / "experience_01").state.model for name in "ab"]
    np.testing.assert_equal(*models)


def test_a_paper_size_model_on_a_cpu_warns_before_any_long_work(settings, tmp_path, monkeypatch, log):
    class Stop(Exception):
        pass

    def stop(*_):
        raise Stop

    monkeypatch.setattr(estimate.jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(FeatureStore, "fill", stop)
    with pytest.raises(Stop):
        mucil_jax.run(settings | {"model.width": 8192, "model.hidden": 32768}, tmp_path / "run")
    assert "estimated time is" in log.text
    assert "cifar20_cpu" in log.text


def test_a_long_run_of_a_small_model_is_not_sent_to_a_gpu(settings, tmp_path, monkeypatch, log):
    monkeypatch.setattr(estimate.jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(estimate, "_LONG_SECONDS", -1)
    mucil_jax.run(settings | {"method": "ridge_cbm"}, tmp_path / "run")
    assert "This is a long run" in log.text
    assert "GPU" not in log.text


def test_an_unreadable_image_stops_the_run_before_it_starts(settings, colours, tmp_path):
    (colours / "test" / "white" / "bad.jpg").write_text("not a picture")
    with pytest.raises(MucilError, match=r"Cannot read the image .*bad\.jpg"):
        mucil_jax.run(settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_replay_helps_on_real_photos(tmp_path):
    """Fashion-MNIST through the real DINOv2-small and MiniLM."""
    config = mucil_jax.load_config("demo")
    config.data.class_order = ("trouser", "sneaker", "coat", "bag")
    config.data.train_per_class = 40
    config.data.test_per_class = 25
    config.num_experiences = 2
    config.image_encoder.size = 56
    config.replay.size = 40
    config.train.batch_size = 16
    config.train.epochs = 4
    config.eval.concepts = config.eval.yardsticks = False
    replay = mucil_jax.run(config, tmp_path / "er")
    config.replay.strategy = "none"
    none = mucil_jax.run(config, tmp_path / "none")
    assert replay["faa"] >= 0.85
    assert none["faa"] <= replay["faa"] - 0.25
    assert none["accuracy_matrix"][0] == replay["accuracy_matrix"][0]
