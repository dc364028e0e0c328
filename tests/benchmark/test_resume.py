"""A run that is stopped at any point goes on to the same result, and a workdir refuses another run."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import mucil_jax
from mucil_jax import MucilError
from mucil_jax.benchmark.workdir import Workdir
from mucil_jax.config.resolving import flatten, nest
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.registry import resolve_config
from mucil_jax.model import checkpoints
from mucil_jax.runtime import storage
from tests import tiny

RUN = {
    "replay.strategy": "derpp",
    "train.epochs": 2,
    "train.keep": "best",
    "data.validation_fraction": 0.2,
    "train.checkpoint_seconds": 0.0,
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, encoders):
    """The workdir of a run that was never stopped."""
    folder = tmp_path_factory.mktemp("unbroken")
    mucil_jax.run(tiny.settings(tiny.write_colours(folder / "data"), encoders) | RUN, folder / "run")
    return folder / "run"


@pytest.fixture
def settings(settings):
    return settings | RUN


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def outcome(workdir):
    """Returns what a run ended with: its model, memory, accuracies and predictions."""
    state = checkpoints.load(workdir / "checkpoints" / "experience_01", with_memory=True).state
    matrix = json.loads((workdir / "results.json").read_text())["accuracy_matrix"]
    return [state.model, state.memory, matrix, (workdir / "predictions.jsonl").read_text()]


def assert_same_outcome(workdir, unbroken):
    np.testing.assert_equal(outcome(workdir), outcome(unbroken))
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["experience_00", "experience_01"]


@pytest.mark.parametrize(
    ("target", "resumed_from"),
    [
        ("partial_00/stage_000_step_0000000001", None),
        ("checkpoints/experience_00", {"experience": 0, "step": 3}),
        ("scores/experience_00/predictions.npz", {"experience": 1, "step": 0}),
        ("scores/experience_00/scores.json", {"experience": 1, "step": 0}),
        ("partial_01/stage_000_step_0000000005", {"experience": 1, "step": 4}),
        ("results.json", None),
    ],
)
def test_a_run_that_dies_during_any_write_resumes_exactly(settings, unbroken, tmp_path, target, resumed_from):
    replace = storage.Path.replace

    def die(self, destination):
        if destination.as_posix().endswith(target):
            patch.setattr(storage, "remove", lambda path: None)  # A killed process does not clean up.
            raise KeyboardInterrupt
        return replace(self, destination)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage.Path, "replace", die)
        with pytest.raises(KeyboardInterrupt):
            mucil_jax.run(settings, tmp_path / "run")
    assert mucil_jax.run(settings, tmp_path / "run")["resumed_from"] == resumed_from
    assert_same_outcome(tmp_path / "run", unbroken)
    assert not list((tmp_path / "run").rglob(".staging-*"))


@pytest.mark.slow
def test_a_killed_process_resumes_exactly(settings, unbroken, tmp_path):
    workdir = tmp_path / "run"
    config = tiny.write_config(tmp_path / "config.py", settings)
    with subprocess.Popen(
        [sys.executable, "-m", "mucil_jax.main", f"--config={config}", f"--workdir={workdir}"]
    ) as job:
        while job.poll() is None and not list(workdir.glob("checkpoints/partial_00/stage_*")):
            time.sleep(0.01)
        job.kill()
    assert mucil_jax.run(settings, workdir)["resumed_from"] is not None
    assert_same_outcome(workdir, unbroken)


def test_a_nan_stops_the_run_and_leaves_the_last_good_checkpoint(settings, unbroken, tmp_path):
    rows = Examples.rows
    reads = []

    def poisoned(self, chosen):
        found = rows(self, chosen)
        if self.labels[0] == 3:
            reads.append(chosen)
            found["inputs"] *= np.nan if len(reads) == 3 else 1
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Examples, "rows", poisoned)
        with pytest.raises(MucilError, match=r"NaN or infinite \(Experience 2/2, step 3\)"):
            mucil_jax.run(settings, tmp_path / "run")
    unfinished = mucil_jax.run(None, tmp_path / "run", mode="eval")
    assert (unfinished["complete"], len(unfinished["accuracy_matrix"])) == (False, 1)
    assert mucil_jax.run(settings, tmp_path / "run")["resumed_from"] == {"experience": 1, "step": 2}
    assert_same_outcome(tmp_path / "run", unbroken)


def test_eval_scores_the_checkpoints_from_the_workdir_alone(copy, unbroken):
    for name in ("results.json", "predictions.jsonl", "report.html"):
        (copy / name).unlink()
    scores = json.loads((copy / "scores" / "experience_00" / "scores.json").read_text())
    (copy / "scores" / "experience_00" / "scores.json").write_text(json.dumps(scores | {"accuracy": [0.123]}))
    mucil_jax.run(None, copy, mode="eval")
    assert_same_outcome(copy, unbroken)
    assert (copy / "report.html").is_file()


def test_moved_data_and_encoders_are_the_same_run(copy, unbroken, colours, encoders, tmp_path, log):
    moved = tiny.settings(colours, shutil.copytree(encoders, tmp_path / "encoders"))
    mucil_jax.run(moved | RUN | {"train.micro_batch_size": 1}, copy)
    assert "trained already" in log.text
    assert_same_outcome(copy, unbroken)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: {"train.epochs": 9}, "train.epochs was 2 and is now 9"),
        (lambda data: {"data.shuffle_classes": True}, "the classes and their order changed"),
        (lambda data: {"image_encoder.size": 12}, "the image encoder changed"),
        (lambda data: {"text_encoder.name": tiny.write_bert(data / "bert", seed=1)}, "the text encoder changed"),
        (lambda data: tiny.write_image(data / "train" / "red" / "00.png", seed=999) and {}, "training images changed"),
        (
            lambda data: (data / "concepts.json").write_text(json.dumps(tiny.CONCEPTS | {"red": ["warm"]})) and {},
            "the concepts changed",
        ),
    ],
)
def test_another_run_is_refused_with_the_reason(settings, colours, copy, unbroken, change, reason):
    with pytest.raises(MucilError, match=reason):
        mucil_jax.run(settings | change(colours), copy)
    assert (copy / "run.json").read_text() == (unbroken / "run.json").read_text()


def test_workdirs_that_cannot_be_used_say_why(settings, copy, tmp_path):
    with pytest.raises(MucilError, match="There is no run in"):
        mucil_jax.run(settings, tmp_path / "nothing", mode="eval")
    with Workdir(copy).locked(), pytest.raises(MucilError, match="Another run is using"):
        mucil_jax.run(settings, copy)
    record = json.loads((copy / "run.json").read_text())
    storage.write_json(copy / "run.json", record | {"format_version": 99})
    with pytest.raises(MucilError, match="Upgrade"):
        mucil_jax.run(settings, copy)
    (copy / "run.json").unlink()
    with pytest.raises(MucilError, match="not from a run of ours"):
        mucil_jax.run(settings, copy)


def test_eval_may_use_other_test_images_and_changes_nothing_about_the_run(copy, unbroken, settings):
    held_out = mucil_jax.run({"data.score_on": "validation"}, copy, mode="eval")
    assert (held_out["scored_on"], [part["test_images"] for part in held_out["experiences"]]) == ("validation", [3, 2])
    assert (copy / "run.json").read_text() == (unbroken / "run.json").read_text()
    mucil_jax.run(settings, copy)
    assert_same_outcome(copy, unbroken)


def test_results_are_guarded_after_their_checkpoints_are_deleted(copy, settings):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(MucilError, match="seed was 0"):
        mucil_jax.run(settings | {"seed": 1}, copy)


def test_a_run_from_before_a_key_existed_keeps_the_value_that_it_ran_with(tmp_path, log):
    config = resolve_config({"method": "cim"})
    saved = nest({key: value for key, value in flatten(config).items() if key != "options.mask_steps"})
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "config": saved}))
    folder = Workdir(tmp_path)
    assert folder.kept_settings(config) == {}  # It has no work to go on with.
    (tmp_path / "results.json").touch()
    for _ in range(2):
        kept = resolve_config(flatten(config) | folder.kept_settings(config))
        assert (config.options["mask_steps"], kept.options["mask_steps"]) == (20, 0)
        folder.check_settings(kept)
        folder.claim(kept, {}, {})
    assert "began before options.mask_steps existed" in log.text
