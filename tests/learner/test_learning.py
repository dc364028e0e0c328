"""Learning over time, and corrections that equal a fresh fit."""

import shutil

import numpy as np
import pytest
from PIL import Image

import mucil_jax
from mucil_jax import Learner, MucilError
from tests import tiny
from tests.folders import snapshot


def fresh(new, colours, concepts, relabel=lambda path: path.parent.name, **more):
    labelled = {path: label for path in sorted(colours.glob("train/*/*")) if (label := relabel(path))}
    learner = new("fresh", **more)
    learner.learn(list(labelled), list(labelled.values()), concepts=concepts)
    return learner


def assert_same_model(one, other, is_calibrated_alike):
    """Without records a model is calibrated on other images, so its logits may differ by one factor, and no more."""
    if is_calibrated_alike:
        tiny.assert_same_answers(one, other)
    factors = []
    for a, b in zip(one.predict(tiny.mixed_colours()), other.predict(tiny.mixed_colours()), strict=True):
        assert (a.label, a.runner_up) == (b.label, b.runner_up)
        assert a.concepts == pytest.approx(b.concepts, abs=1e-4)
        factors.append(
            np.log(a.probability / a.runner_up_probability) / np.log(b.probability / b.runner_up_probability)
        )
    np.testing.assert_allclose(factors, factors[0], rtol=1e-3)
    assert 0.5 < factors[0] < 2


@pytest.mark.parametrize("keep_records", [True, False])
def test_two_lessons_equal_one_without_the_first_images(new, lesson, colours, tmp_path, keep_records, empty_cache):
    learner, first = new(), lesson("first", "red", "white")
    learner.learn(first, concepts=colours / "concepts.json", keep_records=keep_records)
    shutil.rmtree(first)
    assert (empty_cache / "tokens").exists() == keep_records
    shutil.rmtree(empty_cache)
    change = Learner(tmp_path / "model").learn(lesson("later", "green", "blue", "yellow"), concepts=tiny.CONCEPTS)
    assert change.revision == 2
    assert change.summary == [
        "Added 3 classes: 'blue', 'green', 'yellow'.",
        "Learned 18 images of 3 classes.",
        "Added 1 concept: 'cool'.",
    ]
    assert change.score.images == (30 if keep_records else 18)
    assert any((tmp_path / "model" / "shared").glob("*.json")) == keep_records
    assert_same_model(learner, fresh(new, colours, tiny.CONCEPTS), is_calibrated_alike=keep_records)


def test_paths_pictures_and_arrays_are_one_image_and_count_once(taught, colours, log):
    path = colours / "train" / "red" / "00.png"
    forms = [path, Image.open(path), np.asarray(Image.open(path))]
    assert len({answer.probability for answer in taught.predict(forms)}) == 1
    for form in forms:
        assert taught.learn([form], ["Red"]).summary == []
    more = np.asarray(Image.open(colours / "test" / "red" / "00.png"))
    change = taught.learn([more, more, path], "red")
    assert (change.revision, change.summary) == (2, ["Learned 1 image of 1 class."])
    assert change.score.classes["red"].images == 7


def test_an_image_that_comes_back_under_another_label_is_relabelled(taught, new, colours):
    moved = (colours / "train" / "red" / "00.png").rename(colours / "train" / "blue" / "moved.png")
    assert taught.learn(colours / "train").summary == [f"Relabelled {moved} from 'red' to 'blue'."]
    tiny.assert_same_answers(taught, fresh(new, colours, tiny.CONCEPTS))


def test_an_image_in_two_classes_at_once_is_left_out(new, colours, log):
    shutil.copy(colours / "train" / "red" / "00.png", colours / "train" / "blue" / "copy.png")
    assert "Learned 29 images of 5 classes." in new().learn(colours / "train", concepts=tiny.CONCEPTS).summary
    assert "in several classes" in log.text


def test_a_lesson_adds_concepts_and_takes_none_away(taught, colours):
    change = taught.learn(colours / "train", concepts={"red": ["fiery"]})
    assert change.summary == ["'red' now also has 'fiery'.", "Added 1 concept: 'fiery'."]
    assert set(taught.classes["red"]) == {"reddish", "warm", "fiery"}


def without(name):
    return {label: concepts for label, concepts in tiny.CONCEPTS.items() if label != name}


EDITS = {
    "rename": ({"rename": {"Red": "crimson"}}, without("red") | {"crimson": tiny.CONCEPTS["red"]}, {"red": "crimson"}),
    "merge": (
        {"merge": {"blue": "green"}},
        without("blue") | {"green": ["greenish", "bluish", "cool"]},
        {"blue": "green"},
    ),
    "remove": ({"remove": ["blue"]}, without("blue"), {"blue": None}),
    "concepts": ({"concepts": {"white": ["pale"]}}, tiny.CONCEPTS | {"white": ["pale"]}, {}),
}


@pytest.mark.parametrize("keep_records", [True, False])
@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_without_the_photos_equals_a_fresh_fit(new, colours, kind, keep_records, empty_cache):
    edit, concepts, becomes = EDITS[kind]
    expected = fresh(new, colours, concepts, lambda path: becomes.get(path.parent.name, path.parent.name))
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS, keep_records=keep_records)
    shutil.rmtree(colours)
    shutil.rmtree(empty_cache)
    if kind == "remove" and not keep_records:
        with pytest.raises(MucilError, match="cannot make that change without its photos: it has no records"):
            learner.edit(**edit)
        assert learner.revision == 1
        return
    assert learner.edit(**edit).revision == 2
    assert {name: set(own) for name, own in learner.classes.items()} == {k: set(v) for k, v in concepts.items()}
    assert_same_model(learner, expected, is_calibrated_alike=keep_records)
    if keep_records:
        assert learner.evaluate().classes == expected.evaluate().classes


def test_relabelling_and_forgetting_find_an_image_by_content_or_by_its_old_path(taught, new, colours, tmp_path):
    red, blue = colours / "train" / "red" / "00.png", colours / "train" / "blue" / "00.png"
    changed, concepts = {red: "pink", blue: None}, tiny.CONCEPTS | {"pink": ["reddish", "pale"]}
    expected = fresh(new, colours, concepts, lambda path: changed.get(path, path.parent.name))
    picture = np.asarray(Image.open(blue))
    shutil.rmtree(colours)
    taught.edit(relabel={red: "pink"}, forget=[picture], concepts=concepts)
    tiny.assert_same_answers(taught, expected)
    assert "Removed the class 'pink', which has no images left." in taught.edit(relabel={red: "red"}).summary


def test_old_names_still_work_and_ids_are_never_reused(taught, colours):
    def ids():
        return {answer.label: answer.class_id for answer in taught.predict(colours / "test")}

    assert ids() == {"blue": 0, "green": 1, "red": 2, "white": 3, "yellow": 4}
    taught.edit(rename={"red": "crimson"}, merge={"white": "green"}, remove="yellow")
    change = taught.learn(colours / "train", concepts=tiny.CONCEPTS, overrule=True)
    assert change.summary[:2] == ["Added 1 class: 'yellow'.", "Learned 6 images of 1 class."]
    assert ids() == {"blue": 0, "green": 1, "crimson": 2, "yellow": 5}


def test_merged_classes_can_be_split_again(taught, new, colours):
    taught.edit(merge={"blue": "green"})
    assert taught.edit(concepts={"blue": ["bluish"]}).summary == []
    taught.edit(release="blue", relabel=dict.fromkeys(colours.glob("train/blue/*"), "blue"), concepts=tiny.CONCEPTS)
    tiny.assert_same_answers(taught, fresh(new, colours, tiny.CONCEPTS))


def test_another_image_at_a_learned_path_is_not_taken_for_the_old_one(taught, colours):
    with pytest.raises(MucilError, match="not the image that was learned there"):
        taught.edit(forget=tiny.write_image(colours / "train" / "red" / "00.png", seed=777))


def test_the_last_change_can_be_undone(taught, colours):
    before = taught.predict(colours / "test")
    taught.edit(remove=["red"])
    assert {answer.revision for answer in taught.predict(colours / "test")} == {2}
    assert taught.undo().revision == 1
    assert taught.predict(colours / "test") == before
    with pytest.raises(MucilError, match="nothing to undo"):
        taught.undo()
    assert taught.edit(rename={"red": "blue", "blue": "red"}).revision == 3
    assert [(it["revision"], it["undone"]) for it in taught.history] == [(1, False), (2, True), (3, False)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"remove": ["redd"]}, "no class 'redd'. Did you mean 'red'"),
        ({"remove": list(tiny.COLOURS)}, "no class"),
        ({"rename": {"red": "Blue"}}, "already. Merge"),
        ({"remove": [1]}, "no class '1'"),
        ({"forget": "~1.jpg"}, "has not learned ~1.jpg"),
        ({"concepts": 5}, "must be the path of a file"),
        ({"concepts": ["warm"]}, "one list with no classes"),
        ({"release": "red"}, "not a former name"),
        ({"rename": {"red": " "}}, "must have 1 to"),
        ({"merge": {"red": "Red"}}, "one class already"),
        ({"forget": ["elsewhere/00.png"]}, r"has not learned elsewhere/00.png. It has '.*00.png'"),
        ({"concepts": {"purple": ["x"]}}, "None of the model's classes"),
        ({"concepts": {"red": "warm"}}, "must be a list"),
    ],
)
def test_a_mistaken_edit_changes_nothing(copied, tmp_path, edit, message):
    before = snapshot(tmp_path / "model")
    with pytest.raises(MucilError, match=message):
        copied.edit(**edit)
    assert snapshot(tmp_path / "model") == before


def test_a_model_may_start_from_one_image_of_one_class(new, colours):
    learner, images = new(), [colours / "train" / name / "00.png" for name in ("red", "blue")]
    assert learner.learn(images[:1], ["red"], concepts=tiny.CONCEPTS).score.accuracy is None
    assert learner.explain(images[0]).answer.runner_up is None
    learner.learn(images[1:], ["blue"], concepts=tiny.CONCEPTS)
    answers = learner.predict([colours / "test" / name / "00.png" for name in ("red", "blue")])
    assert [(it.label, it.status) for it in answers] == [("red", "uncertain"), ("blue", "uncertain")]


def test_a_baseline_on_pooled_features_is_fitted_again_from_the_records(new, colours):
    learner = new(method="cbm_joint")
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    learner.edit(remove=["yellow"])
    expected = fresh(
        new, colours, without("yellow"), lambda it: it.parent.name.replace("yellow", ""), method="cbm_joint"
    )
    tiny.assert_same_answers(learner, expected)


@pytest.mark.parametrize("method", ["mucil", "mucil_plus"])
def test_a_method_on_tokens_learns_on_and_says_what_it_cannot_do(new, lesson, colours, method, log):
    learner = new(method=method, **{"replay.size": 8} if method == "mucil" else {"options.teacher_width": 50})
    first = learner.learn(lesson("first", "red", "blue"), concepts=tiny.CONCEPTS)
    assert 0 < first.score.images < 12
    later = lesson("later", "green")
    shutil.copytree(colours / "test" / "red", later / "red")
    shutil.copy(colours / "train" / "blue" / "00.png", later / "green" / "was_blue.png")
    assert learner.learn(later, concepts=tiny.CONCEPTS).summary[1] == "Learned 9 images of 2 classes."
    assert "cannot unlearn the old ones" in log.text
    before = learner.predict(colours / "test")
    with pytest.raises(MucilError, match=f"cannot make that change.*{method} learns from every patch"):
        learner.edit(remove=["red"])
    learner.edit(rename={"red": "crimson"})
    assert [it.probability for it in learner.predict(colours / "test")] == [it.probability for it in before]


def test_a_workdir_is_a_model(settings, colours, lesson, tmp_path, new):
    values = {"method": "ridge_cbm", "options.width": 100, "data.num_classes": 4}
    mucil_jax.run(settings | values, tmp_path / "run")
    results, learner = (tmp_path / "run" / "results.json").read_bytes(), Learner(tmp_path / "run")
    known, unknown = learner.predict([colours / "train" / name / "00.png" for name in ("red", "yellow")])
    assert (known.label, known.revision, unknown.status) == ("red", 0, "unfamiliar")
    assert learner.learn(lesson("later", "yellow"), concepts=tiny.CONCEPTS).revision == 1
    assert_same_model(learner, fresh(new, colours, tiny.CONCEPTS), is_calibrated_alike=False)
    assert (learner.undo().revision, len(learner.classes)) == (0, 4)
    assert (tmp_path / "run" / "results.json").read_bytes() == results
