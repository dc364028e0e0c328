"""Scores, statuses and explanations that do not mislead."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mucil_jax import Learner, MucilError, Recall
from mucil_jax.learner.scores import score_of
from mucil_jax.methods.closed_form import ridge
from mucil_jax.model import holdout, status
from mucil_jax.model.model import Tally
from tests import tiny


def bursts(shake, scenes=40, shots=4):
    """Each scene's class is drawn by lot, so nothing can beat chance on a new scene."""
    random = np.random.RandomState(0)
    pictures = random.randint(0, 256, (scenes, 8, 8, 3)).repeat(shots, axis=0)
    shaken = np.clip(pictures + random.randint(-shake, shake + 1, pictures.shape), 0, 255).astype(np.uint8)
    return shaken, np.repeat(["red", "blue"] * (scenes // 2), shots), np.arange(scenes).repeat(shots)


@pytest.mark.parametrize("by", ["near-duplicates", "groups"])
def test_bursts_do_not_flatter_the_score(new, monkeypatch, by):
    images, labels, scenes = bursts(shake=6)
    settings = {"options.width": 400, "options.penalty": 0.1}
    with monkeypatch.context() as patch:
        patch.setattr(holdout, "NEAR", 0)
        assert new("naive", **settings).learn(images, labels, concepts=tiny.CONCEPTS).score.accuracy > 0.95
    monkeypatch.setattr(holdout, "NEAR", 0 if by == "groups" else holdout.NEAR)
    score = (
        new(**settings).learn(images, labels, groups=scenes if by == "groups" else None, concepts=tiny.CONCEPTS).score
    )
    assert score.images == 160
    assert score.accuracy < 0.7


def test_a_lesson_keeps_the_probability_that_each_class_needs_for_ok(tmp_path, encoders, colours, monkeypatch):
    monkeypatch.setattr(status, "sure_from", lambda probabilities, *_: [2.0] + [0.7] * (probabilities.shape[1] - 1))
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    Learner(tmp_path / "model", settings).learn(colours / "train", concepts=tiny.CONCEPTS, about="a colour")
    opened = Learner(tmp_path / "model")
    assert {it.label for it in opened.predict(colours / "train") if it.status == "ok"} == set(list(opened.classes)[1:])


@pytest.mark.parametrize("width", [8, 60])
def test_held_out_scores_equal_those_of_a_fit_without_the_group(width, monkeypatch):
    monkeypatch.setattr(ridge, "_ROWS_AT_ONCE", 7)
    random = np.random.RandomState(0)
    pooled, labels, projection = random.randn(30, 2, 4), random.randint(0, 3, 30), ridge.random_projection(0, 8, width)
    groups = random.permutation([*[0] * 12, *[1] * 3, *range(2, 17)])

    def sums(rows):
        return ridge.Sums.empty(width).added(ridge.random_feature_chunks(projection, pooled[rows]), labels[rows], 3)

    found = ridge.held_out(sums(groups >= 0), 0.5, projection, pooled, labels, groups)
    for group in range(17):
        features = np.concatenate([h for _, h in ridge.random_feature_chunks(projection, pooled[groups == group])])
        expected = features @ ridge.Solution(sums(groups != group), 0.5).weights
        np.testing.assert_allclose(found[groups == group], expected, atol=1e-8)


def test_a_trial_holds_out_whole_groups_that_were_not_learned_before():
    groups, labels = np.array([0, 1, 0, 2, 2, 3, 3, 4, 4, 5, 5]), np.array([0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
    assert set(groups[holdout.choose(groups, labels, first=2)]) in ({2}, {3}, {4})


def test_a_class_of_one_group_is_not_scored(new, colours, log):
    paths = sorted(colours.glob("train/*/*"))
    labels = [path.parent.name for path in paths]
    groups = ["monday" if label == "red" else None for label in labels]
    score = new().learn(paths, labels, groups=groups, concepts=tiny.CONCEPTS).score
    assert (score.images, score.classes["red"].recall, list(score.left_out.values())) == (24, None, [6])
    assert "The images of 'red'" in log.text


def test_a_class_with_unrecorded_images_is_not_scored(new):
    (images, labels, scenes), learner = bursts(shake=6), new()
    learner.learn(images[::2], labels[::2], groups=scenes[::2], concepts=tiny.CONCEPTS, keep_records=False)
    score = learner.learn(images[1::2], labels[1::2], groups=scenes[1::2]).score
    assert (score.accuracy, score.left_out) == (None, {"whose class has earlier images without records": 80})


def test_new_groups_leave_no_old_score_standing(new):
    images, labels, _ = bursts(shake=6, scenes=10)
    for method in ("ridge_cbm", "cbm_joint"):
        assert new(method, method=method).learn(images, labels, concepts=tiny.CONCEPTS).score.images
        assert new(method, method=method).learn(images, labels, groups=labels).score.accuracy is None


def test_one_burst_a_class_is_warned_of(new, log):
    images, labels, _ = bursts(shake=6)
    new("many").learn(images, labels, concepts=tiny.CONCEPTS)
    assert "nearly alike" not in log.text
    new("one").learn(images[:8], labels[:8], concepts=tiny.CONCEPTS)
    assert "nearly alike" in log.text


def test_a_score_worked_by_hand():
    score = score_of(Tally.of("", [7, 7, 7, 9], [7, 9, 9, 9], {}), {7: "a", 9: "b", 11: "c"}, revision=1)
    assert (score.images, score.accuracy, score.mean_recall) == (4, 0.5, pytest.approx(2 / 3))
    assert score.classes["a"] == Recall(correct=1, images=3, recall=1 / 3, mistaken_for={"b": 2})
    assert score.classes["c"].recall is None


def test_evaluate_leaves_out_what_the_model_has_seen(new, colours):
    learner, paths = new(), sorted(colours.glob("train/*/*"))
    learner.learn(paths, [it.parent.name for it in paths], groups=map(str, range(30)), concepts=tiny.CONCEPTS)
    red, learned = sorted(colours.glob("test/red/*")), colours / "train" / "red" / "00.png"
    images = [
        learned,
        np.asarray(Image.open(learned)) ^ 1,
        red[0],
        red[1],
        red[1],
        red[2],
        red[2],
        tiny.mixed_colours()[0],
    ]
    labels, groups = [*["red"] * 5, "blue", "purple", "purple"], [None, None, "3", *[None] * 5]
    score = learner.evaluate(images, labels, groups=groups)
    assert (score.images, score.accuracy, score.classes["blue"].mistaken_for) == (2, 0.5, {"red": 1})
    assert score.left_out == {
        "of a class that the model does not have": 2,
        "learned by the model": 1,
        "near-duplicates of a learned image": 1,
        "in the same group as a learned image": 1,
        "copies of another image here": 1,
    }


def test_the_three_statuses(new, lesson, colours):
    learner, first = new(), lesson("first", "red", "blue")
    for number in range(6):
        tiny.write_image(first / "also red" / f"{number}.png", tiny.COLOURS["red"], seed=500 + number)
    learner.learn(first, concepts=tiny.CONCEPTS | {"also red": ["reddish"]})
    statuses = {
        name: [it.status for it in learner.predict(colours / "test" / name)] for name in ("blue", "red", "green")
    }
    assert "ok" in statuses["blue"]
    assert "uncertain" in statuses["red"]
    assert statuses["green"] == ["unfamiliar"] * 3


def test_an_explanation(new, colours, tmp_path):
    learner, image = new(), colours / "train" / "red" / "02.png"
    learner.learn(colours / "train", concepts=tiny.CONCEPTS | {"red": ["fiery", "like blood", "reddish"]})
    found = learner.explain(image, out=tmp_path / "why.png")
    assert found.answer == learner.predict(image)[0]
    assert found.before[found.answer.label] == pytest.approx(found.answer.probability, abs=1e-4)
    assert (found.supporting[0].concepts, found.supporting[0].only_typical) == (["fiery", "like blood"], True)
    assert list(found.answer.concepts)[:2] == ["fiery", "like blood"]
    assert [(it.label, it.path == str(image)) for it in found.nearest] == [
        ("red", True),
        ("red", False),
        ("red", False),
    ]
    assert found.nearest[0].similarity == pytest.approx(1)
    with_photos = np.asarray(Image.open(tmp_path / "why.png"))

    picture = Image.open(image).copy()
    shutil.rmtree(colours)
    edited = learner.explain(
        picture, off=["Fiery", "like_blood", "reddish"], on=["bluish", "cool"], out=tmp_path / "why.png"
    )
    assert (next(iter(edited.before)), next(iter(edited.after))) == ("red", "blue")
    assert not np.array_equal(Image.open(tmp_path / "why.png"), with_photos)
    with pytest.raises(MucilError, match=r"no concept 'firey'\. Did you mean 'fiery'"):
        learner.explain(picture, on="firey")
