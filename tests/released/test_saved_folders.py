"""Models and runs that release 0.1.0 saved open, answer alike and learn more. The fixtures are never made again.

They were trained on `tests/fixtures/colours`, which is kept because a run knows its images by their files' bytes.
"""

import csv
import json
import shutil

import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner
from tests import tiny
from tests.released.surface import FIXTURES, RELEASED, json_fields, printed

COLOURS = FIXTURES / "colours"
ANSWERS = json.loads((FIXTURES / "answers_0_1_0.json").read_text())
RESULTS = json.loads((FIXTURES / "finished_run_0_1_0" / "results.json").read_text())
RUN = {"train.epochs": 30, "train.learning_rate": 0.01, "eval.concepts": True, "eval.yardsticks": True}


@pytest.fixture
def moved(encoders):
    """The settings that say where the encoders are."""
    return {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}


@pytest.fixture
def model(tmp_path):
    """A `mucil_plus` model of blue, green and red."""
    return shutil.copytree(FIXTURES / "mucil_plus_model_0_1_0", tmp_path / "model")


@pytest.fixture
def finished(tmp_path):
    """A `mucil` run of two experiences."""
    return shutil.copytree(FIXTURES / "finished_run_0_1_0", tmp_path / "finished")


@pytest.fixture
def unfinished(tmp_path):
    """The same run, stopped after its first experience with a full replay buffer."""
    return shutil.copytree(FIXTURES / "unfinished_run_0_1_0", tmp_path / "unfinished")


def assert_answers_as_released(learner, name):
    answers = learner.predict([*tiny.mixed_colours(6), *sorted(COLOURS.glob("test/*/00.png"))])
    for answer, released in zip(answers, ANSWERS[name], strict=True):
        assert (answer.label, answer.status) == (released["label"], released["status"])
        assert answer.probability == pytest.approx(released["probability"], abs=0.005)
        assert answer.concepts == pytest.approx(released["concepts"], abs=0.005)


def assert_results_as_released(results, workdir):
    assert set(RELEASED["fields"]["results"]) <= set(json_fields(results))
    assert json.loads((workdir / "results.json").read_text()) == results
    for key in ("accuracy_matrix", "faa", "af", "stored_exemplars", "memory_bytes", "yardsticks", "content"):
        assert results[key] == RESULTS[key], key
    for key in ("la", "ccrf", "acr", "average_precision", "grounding_similarity"):
        np.testing.assert_allclose(results["concepts"][key], RESULTS["concepts"][key], atol=0.02, err_msg=key)
    released = (FIXTURES / "finished_run_0_1_0" / "predictions.jsonl").read_text().splitlines()
    for line, released_line in zip((workdir / "predictions.jsonl").read_text().splitlines(), released, strict=True):
        expected = json.loads(released_line)
        assert {key: json.loads(line)[key] for key in expected} == pytest.approx(expected, abs=0.02)


def test_a_model_answers_alike_learns_alike_and_undoes(model, moved):
    learner = Learner(model, moved)
    assert_answers_as_released(learner, "model")
    images = [*sorted(COLOURS.glob("train/white/*")), *sorted(COLOURS.glob("train/yellow/*"))]
    concepts = {name: tiny.CONCEPTS[name] for name in ("white", "yellow")}
    assert learner.learn(images, [image.parent.name for image in images], concepts=concepts).revision == 2
    # Training magnifies a machine's rounding, so only the clear cases can be compared afterwards.
    answers = Learner(model, moved).predict(sorted(COLOURS.glob("test/*/00.png")))
    assert [it.label for it in answers] == [it["label"] for it in ANSWERS["model_after_lesson"][-5:]]
    assert learner.undo().revision == 1
    assert_answers_as_released(learner, "model")


def test_commands_print_the_released_fields(model, moved):
    image = COLOURS / "test" / "red" / "00.png"
    flags = [f"--config.{key}={value}" for key, value in moved.items()]
    commands = {"predict": [image], "explain": [image, "--off", "warm"], "evaluate": [COLOURS / "test"]}
    for command, arguments in commands.items():
        output = json.loads(printed(command, model, *arguments, *flags, "--format", "json"))
        assert set(RELEASED["fields"][command]) <= set(json_fields(output))
    header = next(csv.reader(printed("predict", model, image, *flags, "--format", "csv").splitlines()))
    assert header[: len(RELEASED["predict_csv"])] == RELEASED["predict_csv"]


def test_a_finished_run_answers_alike_as_a_model(finished, moved):
    assert_answers_as_released(Learner(finished, moved), "run")


def test_a_finished_run_scores_alike(finished, moved):
    for name in ("results.json", "predictions.jsonl"):
        (finished / name).unlink()
    data = {"data.path": str(COLOURS), "data.concepts": str(COLOURS / "concepts.json")}
    assert_results_as_released(mucil_jax.run(moved | data, finished, mode="eval"), finished)
    assert (finished / "report.html").is_file()


def test_a_finished_run_is_not_trained_again(finished, encoders):
    results = mucil_jax.run(tiny.settings(COLOURS, encoders) | RUN, finished)
    assert_results_as_released(results, finished)
    assert results["learning_seconds"] == RESULTS["learning_seconds"]


def test_an_unfinished_run_resumes_to_the_released_results(unfinished, encoders):
    results = mucil_jax.run(tiny.settings(COLOURS, encoders) | RUN, unfinished)
    assert results["resumed_from"] == {"experience": 1, "step": 0}
    assert_results_as_released(results, unfinished)


def test_a_new_run_gives_the_released_results(encoders, tmp_path):
    results = mucil_jax.run(tiny.settings(COLOURS, encoders) | RUN, tmp_path / "run")
    assert_results_as_released(results, tmp_path / "run")


def test_report_reads_a_finished_run(finished):
    (row,) = csv.DictReader(printed("report", finished, "--format", "csv").splitlines())
    assert row["Method"] == "mucil"
    assert [float(row[name]) for name in ("FAA", "AF", "LA", "CCRF")] == pytest.approx([5 / 6, 1 / 3, 1, 0])


def test_the_released_plugin_runs(moved, tmp_path):
    plugin = FIXTURES / "plugin_0_1_0.py"
    flags = [f"--config.{key}={value}" for key, value in (moved | {"image_encoder.size": 8}).items()]
    printed("run", f"--config={plugin}", f"--workdir={tmp_path / 'run'}", *flags)
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["config"]["method"] == "prototypes"
    assert results["accuracy_matrix"] == [[1.0], [0.9, 1.0], [0.7, 0.6, 0.7]]
    listed = printed("sweep", plugin, "--seeds", "0", "--root", tmp_path / "sweep", "--list", *flags)
    assert len(listed.splitlines()) == 2
