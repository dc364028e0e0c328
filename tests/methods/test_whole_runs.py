"""Each kind of method through the real loop: stopped, resumed, measured and explained."""

import json

import numpy as np
import pytest

import mucil_jax
from mucil_jax import MucilError
from mucil_jax.cli.commands import main
from mucil_jax.model import checkpoints
from mucil_jax.training.monitor import Monitor
from tests import tiny

CASES = {
    "cbm_sequential": {"train.epochs": 2},
    "ridge_cbm": {"options.width": 64},
    "mucil_plus": {
        "train.epochs": 1,
        "replay.strategy": "er",
        "options.draws_per_class": 4,
        "options.teacher_width": 32,
        "options.sampled_concepts": 4,
        "options.sampled_patches": 2,
    },
}
# What each case measures. Only `ridge_cbm` is fully trained, so only its concepts are all ranked right.
PRECISIONS = {
    "cbm_sequential": {"average_precision": 0.948, "unseen_average_precision": 0.554},
    "ridge_cbm": {"average_precision": 1.0, "unseen_average_precision": 0.532},
    "mucil_plus": {"average_precision": 0.461, "unseen_average_precision": 0.469},
}


@pytest.mark.parametrize("method", CASES)
def test_a_stopped_run_resumes_exactly_and_gets_every_measure(settings, colours, tmp_path, capsys, method):
    settings |= {"method": method, "train.checkpoint_seconds": 0.0} | CASES[method]
    mucil_jax.run(settings, tmp_path / "unbroken")
    save = checkpoints.save
    save_step = Monitor.save

    def stop_at_the_end(folder, checkpoint):
        if folder.name == "experience_01":
            raise KeyboardInterrupt
        save(folder, checkpoint)

    def save_only_step_2(self, step, tree):
        if step == 2:
            save_step(self, step, tree)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "save", stop_at_the_end)
        patch.setattr(Monitor, "save", save_only_step_2)
        with pytest.raises(KeyboardInterrupt):
            mucil_jax.run(settings, tmp_path / "run")
    results = mucil_jax.run(settings | {"eval.concepts": True}, tmp_path / "run")
    assert results["resumed_from"] == {"experience": 1, "step": 0 if method == "ridge_cbm" else 2}
    states = [
        checkpoints.load(tmp_path / it / "checkpoints" / "experience_01", True).state for it in ("run", "unbroken")
    ]
    np.testing.assert_equal(*map(vars, states))

    concepts = results["concepts"]
    # The colours are far apart, so a linear probe tells them from even barely trained concepts, and forgets none.
    assert (concepts["la"], concepts["la_matrix"], concepts["ccrf"]) == (1, [[1], [1, 1]], 0)
    assert {name: concepts[name] for name in PRECISIONS[method]} == pytest.approx(PRECISIONS[method], abs=0.02)
    # White and yellow come last. The commonest concept so far, cool, is wrong for both, and the other four tie.
    assert concepts["unseen_constant_guess"] == pytest.approx(6 / 10)
    assert (concepts["grounding_similarity"] is not None) == (method == "mucil_plus")
    assert ("own" in concepts["interventions"]["heads"]) == (method != "mucil_plus")
    assert len(concepts["heat_maps"][0]["concepts"][0]["heat"]) == 4

    image = str(colours / "test" / "red" / "00.png")
    edits = ["--off=reddish", "--off=warm", "--off=greenish", "--off=bright", "--on=Bluish", "--on=cool"]
    assert main(["explain", str(tmp_path / "run"), image, "--head=match", *edits, f"--out={tmp_path / 'a.png'}"]) == 0
    assert "After the intervention: blue" in capsys.readouterr().out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_only_some_methods_take_a_background_class(settings, colours, tmp_path):
    (colours / "concepts.json").write_text(json.dumps(tiny.CONCEPTS | {"blue": []}))
    ridge = {"method": "ridge_cbm", "options.width": 64, "eval.concepts": True}
    assert mucil_jax.run(settings | ridge, tmp_path / "a")["faa"] == 1
    with pytest.raises(MucilError, match="No concepts for 'blue'"):
        mucil_jax.run(settings, tmp_path / "b")


def test_the_pointing_game_runs_on_a_data_set_with_parts(encoders, tmp_path):
    from tests.datasets.test_layouts import write_cub

    values = tiny.settings(write_cub(tmp_path / "cub"), encoders) | {"data.name": "cub", "data.concepts": ""}
    results = mucil_jax.run(
        values | {"method": "cbm_joint", "eval.concepts": True, "num_experiences": 1}, tmp_path / "run"
    )
    found = results["concepts"]["localisation"]
    # On an 8-pixel image, the wings at (1, 2) and (7, 2.5) are near the top two of the four patches.
    assert (found["trials"], found["centre"], found["random"], list(found["by_part"])) == (1, 0, 0.5, ["wing"])
