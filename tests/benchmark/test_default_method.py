"""The default method of a person's model, as a benchmark."""

import json

import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner
from mucil_jax.evaluation import heads
from mucil_jax.model import checkpoints
from tests import tiny
from tests.benchmark.test_scenarios import write_domains
from tests.benchmark.test_single_photos import write_birds
from tests.encoders.checkpoints import write_clip


@pytest.fixture
def votes(colours, encoders):
    return {
        "method": "region_votes",
        "data.path": str(colours),
        "data.concepts": str(colours / "concepts.json"),
        "image_encoder.name": str(encoders / "vit"),
        "text_encoder.name": str(encoders / "siglip"),
        "num_experiences": 2,
        "eval.concepts": False,
        "eval.yardsticks": False,
    }


def test_a_stopped_run_resumes_exactly_is_scored_again_and_serves_as_a_model(votes, colours, tmp_path, monkeypatch):
    unbroken = mucil_jax.run(votes, tmp_path / "unbroken")
    save = checkpoints.save

    def stop_at_the_end(folder, checkpoint):
        if folder.name == "experience_01":
            raise KeyboardInterrupt
        save(folder, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", stop_at_the_end)
        with pytest.raises(KeyboardInterrupt):
            mucil_jax.run(votes, tmp_path / "run")
    assert mucil_jax.run(votes, tmp_path / "run")["resumed_from"] == {"experience": 1, "step": 0}
    states = [checkpoints.load(tmp_path / it / "checkpoints/experience_01", True).state for it in ("run", "unbroken")]
    np.testing.assert_equal(*map(vars, states))

    results = mucil_jax.run({"eval.concepts": True}, tmp_path / "run", "eval")
    assert results["accuracy_matrix"] == unbroken["accuracy_matrix"] == [[1], [1, 1]]
    assert results["calibration_error"] == unbroken["calibration_error"]
    assert all("seen" in it for case in results["concepts"]["heat_maps"] for it in case["concepts"])
    for case in results["concepts"]["heat_maps"]:
        assert (case["evidence"]["name"], sum(case["evidence"]["heat"])) == (case["label"], pytest.approx(1, abs=0.01))
    assert "the evidence for the predicted class" in (tmp_path / "run" / "report.html").read_text()
    assert next(iter(results["concepts"]["interventions"]["heads"])) == "own"
    assert Learner(tmp_path / "run").explain(colours / "test" / "red" / "00.png").answer.label == "red"


def test_interventions_start_from_its_own_answers_and_change_them(votes, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "_IMAGES_AT_ONCE", 4)
    tiny.write_image(colours / "test" / "blue" / "mistake.png", tiny.COLOURS["red"])
    results = mucil_jax.run(votes | {"num_experiences": 1, "eval.concepts": True}, tmp_path / "run")
    curve = results["concepts"]["interventions"]["heads"]["own"]["uncertain"]
    assert curve[0] == results["faa"] == 15 / 16
    assert len(set(curve)) > 1  # Random weights cannot see concepts, so it need not rise.
    (case,) = results["concepts"]["worked_interventions"]
    assert (case["head"], case["label"], case["before"]) == ("own", "blue", "red")


@pytest.mark.parametrize("scenario", ["task", "domain", "online"])
def test_it_forgets_nothing_in_any_scenario(votes, tmp_path, scenario):
    more = write_domains(tmp_path / "data") if scenario == "domain" else {"scenario": scenario}
    results = mucil_jax.run(votes | more | {"online_lessons": 2}, tmp_path / "run")
    assert (results["faa"], results["af"]) == (1, 0)


@pytest.mark.parametrize("encoder", ["without CLS", "that crops", "in 8 bits"])
def test_on_other_encoders_it_gets_the_measures_of_parts(votes, encoders, tmp_path, encoder):
    if encoder == "that crops":
        folder = write_clip(tmp_path / "clip")
        cropping = {"size": {"shortest_edge": 10}, "do_center_crop": True, "crop_size": 8}
        (folder / "preprocessor_config.json").write_text(json.dumps(cropping))
        votes["image_encoder.name"] = str(folder)
    elif encoder == "without CLS":
        votes["image_encoder.name"] = str(encoders / "siglip")
    else:
        votes["image_encoder.precision"] = "int8"
    assert mucil_jax.run(votes | {"num_experiences": 1}, tmp_path / "colours run")["faa"] == 1
    birds = {"data.name": "cub", "data.path": str(write_birds(tmp_path / "cub")), "data.concepts": ""}
    concepts = mucil_jax.run(votes | birds | {"num_experiences": 1, "eval.concepts": True}, tmp_path / "birds run")[
        "concepts"
    ]
    assert (concepts["covering"]["photos"], concepts["covering"]["ticked"]) == (40, 20)
    assert concepts["localisation"]["trials"] > 0
    assert concepts["auc"]["concepts"] == 2
