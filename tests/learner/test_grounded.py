"""What `grounded_cbm` promises whatever the weights are. test_real_photos.py checks what it sees."""

import json
import re
import shutil

import numpy as np
import pytest
import scipy.special

from mucil_jax import Learner, MucilError, register_image_encoder
from mucil_jax.concepts import wording
from mucil_jax.encoders import teacher
from mucil_jax.learner import first_method
from mucil_jax.methods.grounded import memory, subjects
from mucil_jax.model.folder import ModelFolder
from tests import tiny
from tests.folders import snapshot


def saved(folder):
    return ModelFolder(folder).read(lambda revision: revision.saved.whole())


def images_of(colours, *classes):
    paths = [path for name in classes for path in sorted((colours / "train" / name).iterdir())]
    return paths, [path.parent.name for path in paths]


def test_its_class_comes_from_the_scores_alone(grounded, colours, tmp_path):
    learner = grounded()
    assert learner.learn(colours / "train", concepts=tiny.CONCEPTS).score.accuracy >= 0.95
    assert learner.evaluate(colours / "test").accuracy == 1
    model = saved(tmp_path / "model")
    assert model.config.method == "grounded_cbm"

    photos = tiny.mixed_colours()
    scores = np.reshape([finding.score for finding in learner.find(photos)], (len(photos), -1))
    head = model.state.model["head"]
    expected = scipy.special.softmax(model.calibration.scale * (scores @ head["kernel"] + head["bias"]), axis=1)
    answers = learner.predict(photos)
    assert [answer.label for answer in answers] == [model.known.classes[label] for label in expected.argmax(axis=1)]
    np.testing.assert_allclose([answer.probability for answer in answers], expected.max(axis=1), atol=1e-4)
    assert (head["kernel"].T[model.known.matrix] >= 0).all()
    assert (head["kernel"].T[~model.known.matrix] <= 0).all()


def test_lessons_in_any_order_make_one_model_without_the_old_photos(grounded, lesson, colours, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_KEPT_IN_ALL", 0)
    few = {"options.sketches": 4, "options.about": "a colour"}
    whole, stepwise = grounded("whole", **few), grounded("stepwise", **few)
    whole.learn(colours / "train", concepts=tiny.CONCEPTS)
    paths, labels = images_of(colours, "white", "red")
    stepwise.learn(paths[::2], labels[::2], concepts=tiny.CONCEPTS)
    for name, classes in (("second", ("yellow", "red", "blue")), ("third", ("green", "white"))):
        stepwise.learn(lesson(name, *classes), concepts=tiny.CONCEPTS)
        shutil.rmtree(tmp_path / name)
    tiny.assert_same_answers(whole, stepwise, tolerance=0.02)
    assert len(memory.Memory.of(saved(tmp_path / "stepwise").state).kept.keys) == 5 * 4


def test_edits_give_the_model_of_the_corrected_data_and_can_be_undone(grounded, colours):
    about = {"options.about": "a colour"}
    paths, labels = images_of(colours, *tiny.COLOURS)
    edited, before, fresh = grounded("edited", **about), grounded("before", **about), grounded("fresh", **about)
    for learner in (edited, before):
        learner.learn(paths, ["green", *labels[1:]], concepts=tiny.CONCEPTS)
    lists = {"navy": ["bluish", "dark"], "green": ["greenish", "cool"], "red": ["reddish", "warm", "bright"]}
    edited.edit(
        rename={"blue": "navy"},
        merge={"yellow": "red"},
        remove=["white"],
        relabel={paths[0]: "red"},
        forget=[paths[7]],
        concepts=lists,
    )
    names = {"blue": "navy", "yellow": "red"}
    kept = [row for row, label in enumerate(labels) if label != "white" and row != 7]
    fresh.learn([paths[row] for row in kept], [names.get(labels[row], labels[row]) for row in kept], concepts=lists)
    assert edited.classes == fresh.classes
    tiny.assert_same_answers(edited, fresh, tolerance=0.02)
    edited.undo()
    tiny.assert_same_answers(edited, before)


def test_known_concepts_need_no_siglip_and_a_new_phrase_says_that_it_does(grounded, encoders, colours, tmp_path):
    siglip = shutil.copytree(encoders / "siglip", tmp_path / "siglip")
    grounded(**{"text_encoder.name": str(siglip)}).learn(colours / "train", concepts=tiny.CONCEPTS)
    shutil.rmtree(siglip)
    learner = Learner(tmp_path / "model")
    photo = colours / "test" / "red" / "00.png"
    assert learner.predict(photo)[0].label == "red"
    assert learner.explain(photo, out=tmp_path / "why.png").answer.label == "red"
    assert [finding.concept for finding in learner.find(photo, ["Warm"])] == ["Warm"]
    learner.edit(rename={"red": "scarlet"}, merge={"yellow": "green"}, remove=["white"])
    before = snapshot(tmp_path / "model")
    for call in (lambda: learner.find(photo, ["speckled"]), lambda: learner.edit(concepts={"blue": ["speckled"]})):
        with pytest.raises(MucilError, match=re.escape(str(siglip))):
            call()
    assert snapshot(tmp_path / "model") == before


def test_the_size_of_a_download_is_said_before_it_starts(grounded, colours, monkeypatch, log):
    said_before_loading = []
    load = teacher.load_text_encoder
    monkeypatch.setattr(teacher, "download_size", lambda *_, **__: 1_540_000_000)
    monkeypatch.setattr(teacher, "load_text_encoder", lambda it: said_before_loading.append(log.text) or load(it))
    grounded().learn(colours / "train", concepts=tiny.CONCEPTS)
    assert "a download of 1.5 GB" in said_before_loading[0]


@pytest.mark.parametrize(
    ("text_encoder", "more", "arguments", "reason"),
    [
        ("bert", {}, {}, "another text encoder was named"),
        ("siglip", {"options.width": 50}, {}, "`options.width` is not an option of region_votes"),
        ("siglip", {}, {"keep_records": False, "about": "a colour"}, "this model is to keep no records"),
    ],
)
def test_where_it_cannot_serve_one_line_says_why(
    default, encoders, colours, tmp_path, log, text_encoder, more, arguments, reason
):
    learner = default(**{"text_encoder.name": str(encoders / text_encoder)} | more)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS, **arguments)
    assert saved(tmp_path / "model").config.method == "ridge_cbm"
    (line,) = [line for line in log.messages if "This model uses ridge_cbm" in line]
    assert reason in line
    for call in (lambda: learner.find(colours / "test"), lambda: learner.edit(about="a colour")):
        with pytest.raises(MucilError, match="method=region_votes"):
            call()


def test_a_mistyped_option_is_refused_and_is_no_reason_for_ridge_cbm():
    with pytest.raises(MucilError, match=r"Did you mean 'options\.sketches'"):
        first_method.first_config({"options.sketchs": 4}, True, None)


@pytest.mark.parametrize("text", ["Bird.", "a bird with {phrase}.", " 'a  bird' "])
def test_each_way_to_write_a_subject(text):
    assert wording.subject(text) == "a bird"


def test_a_class_that_wins_by_what_it_lacks_says_so(grounded, colours):
    learner = grounded()
    learner.learn(*images_of(colours, "red", "yellow"), concepts=tiny.CONCEPTS)
    red, yellow = (learner.explain(colours / "test" / name / "00.png") for name in ("red", "yellow"))
    (caveat,) = [it for it in red.caveats if "concepts of 'yellow' score low" in it]
    assert all(concept in caveat for concept in ("greenish", "bright"))
    assert not any("score low" in it for it in yellow.caveats)


def test_with_a_plug_ins_encoder_a_new_model_is_ridge_cbm(log):
    register_image_encoder("from_a_plug_in", None)
    assert first_method.first_config({"image_encoder.name": "from_a_plug_in"}, True, None).method == "ridge_cbm"
    assert "its encoder comes from a plug-in" in log.text


def test_a_class_is_offered_the_phrases_of_its_subject_and_its_family():
    for_birds = set(subjects.vocabulary(["a bird"]))
    assert set(subjects.vocabulary(["an animal"])) < for_birds < set(subjects.vocabulary())
    assert "a dorsal fin" in set(subjects.vocabulary(["a fish"])) - for_birds


def test_a_background_class_may_have_an_empty_list(grounded, colours):
    learner = grounded()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS | {"white": []})
    assert learner.evaluate(colours / "test").accuracy == 1
    explanation = learner.explain(colours / "test" / "white" / "00.png")
    assert (explanation.answer.label, explanation.supporting, explanation.not_seen) == ("white", [], [])


@pytest.mark.parametrize(("classes", "photos"), [(1, 1), (1, 3), (2, 1), (3, 2)])
def test_the_smallest_lessons(grounded, colours, classes, photos):
    names = list(tiny.COLOURS)[:classes]
    paths = [colours / "train" / name / f"0{number}.png" for name in names for number in range(photos)]
    learner = grounded()
    learner.learn(paths, [path.parent.name for path in paths], concepts=tiny.CONCEPTS)
    assert [learner.explain(path).answer.label for path in paths] == [path.parent.name for path in paths]


def test_it_chooses_from_a_flat_list_but_never_a_name_of_a_class(grounded, lesson):
    offered = ["a red thing", "green", "spots", "stripes", "a rim", "a stalk", "a shine", "a stem", "a seed"]
    learner = grounded()
    summary = learner.learn(lesson("first", "red", "green"), concepts=offered).summary
    first = learner.classes
    assert f"Chose for 'red': {'; '.join(first['red'])}." in summary
    learner.learn(lesson("second", "blue"), concepts=offered)
    lists = learner.classes
    assert {name: lists[name] for name in first} == first
    assert all(len(own) >= 3 and set(own) <= set(offered[2:]) for own in lists.values())
    assert len({frozenset(own) for own in lists.values()}) == 3


def test_it_chooses_no_colour_that_the_photos_lack(grounded, lesson):
    plain = ["spots", "stripes", "a rim", "a stalk", "a shine", "a stem"]
    coloured = [f"a {colour} {part}" for colour in ("purple", "brown") for part in ("top", "leaf", "seed", "tip")]
    learner = grounded()
    learner.learn(lesson("first", "red", "green"), concepts=coloured + plain)
    assert all(set(own) <= set(plain) for own in learner.classes.values())


def test_the_commands_need_no_concept_file(mucil, grounded, encoders, colours, tmp_path):
    flags = [f"--config.image_encoder.name={encoders / 'vit'}", f"--config.text_encoder.name={encoders / 'siglip'}"]
    flags.append("--config.method=grounded_cbm")
    assert "Chose for 'red': " in mucil("learn", "model", colours / "train", "--about", "Bird", *flags)
    assert saved(tmp_path / "model").state.info["subject"] == "a bird"
    lists = json.loads(mucil("info", "model", "--concepts"))
    assert min(map(len, lists.values())) >= 3

    red = colours / "test" / "red"
    phrases = ["=1+1", lists["red"][0]]
    flags = [f"--concept={phrase}" for phrase in phrases]
    rows = json.loads(mucil("find", "model", red, *flags, "--format=json", "--out=found.png"))
    assert [(row["path"], row["concept"]) for row in rows] == [
        (str(it), p) for it in sorted(red.iterdir()) for p in phrases
    ]
    assert all(list(row) == ["path", "concept", "score", "seen", "x", "y"] for row in rows)
    assert all(0 <= row["score"] <= 1 and 0 < row["x"] < 8 and 0 < row["y"] < 8 for row in rows)
    assert (tmp_path / "found.png").stat().st_size > 5000
    assert '"\'=1+1"' in mucil("find", "model", red, *flags, "--format=csv")
    assert len(mucil("find", "model", red / "00.png").splitlines()) == 1 + len(set().union(*lists.values()))
    assert ".png, .svg or .pdf" in mucil("find", "model", red, "--out=found.txt", status=1)

    assert "The photos are of 'a fruit'." in mucil("edit", "model", "--about", "a fruit")
    assert saved(tmp_path / "model").state.info["subject"] == "a fruit"


@pytest.mark.parametrize("method", ["grounded_cbm", "ridge_cbm"])
def test_a_caveat_is_in_the_terminal_the_json_and_the_picture(mucil, grounded, colours, tmp_path, method):
    grounded(method=method).learn(colours / "train", concepts=tiny.CONCEPTS)
    photo = colours / "test" / "yellow" / "00.png"
    caveats = json.loads(mucil("explain", "model", photo, "--format=json"))["caveats"]
    printed = mucil("explain", "model", photo, "--out=why.svg")
    drawn = " ".join(re.findall(r"<!-- (.*?) -->", (tmp_path / "why.svg").read_text()))
    assert caveats
    assert all(caveat in printed and caveat in drawn for caveat in caveats)


def test_an_explanation_sorts_its_concepts_as_find_does(grounded, colours):
    learner = grounded()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    counts = np.zeros(2)
    for photo in tiny.mixed_colours():
        explanation = learner.explain(photo)
        found = {finding.concept: finding for finding in learner.find(photo)}
        own = tiny.CONCEPTS[explanation.answer.label]
        assert all(finding.seen and finding == found[finding.concept] for finding in explanation.seen)
        assert set(explanation.not_seen) == {concept for concept in own if not found[concept].seen}
        assert set(explanation.answer.seen) == {concept for concept in own if found[concept].seen}
        assert all(
            it.only_typical != found[it.concepts[0]].seen for it in explanation.supporting + explanation.opposing
        )
        counts += len(explanation.seen), len(explanation.not_seen)
    assert counts.all()


@pytest.mark.parametrize("method", ["grounded_cbm", "ridge_cbm"])
def test_a_concept_that_the_winner_lists_is_never_against_it(grounded, colours, method):
    learner = grounded(method=method)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    for photo in [*sorted(colours.glob("test/*/00.png")), *tiny.mixed_colours()]:
        explanation = learner.explain(photo)
        winner = set(tiny.CONCEPTS[explanation.answer.label])
        assert not any(set(effect.concepts) & winner for effect in explanation.opposing)
