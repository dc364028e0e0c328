"""Setting a class aside at a chosen miss rate, and choosing what to label next. The classes overlap."""

import csv
import dataclasses
import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from mucil_jax import InputError, Learner, NotFoundError, UnsupportedError, count_by_day
from mucil_jax.cli import bursts, printing
from mucil_jax.files.photos import labelled
from tests import tiny
from tests.folders import snapshot

SHADES = {"deer": (132, 122, 120), "empty": (120, 120, 120), "fox": (120, 150, 120)}
LISTS = {"deer": ["brown"], "empty": ["grey"], "fox": ["red"]}


def write(folder, count, start):
    for number, (label, shade) in enumerate(SHADES.items()):
        for it in range(count):
            tiny.write_image(folder / label / f"{it}.png", shade, start + 100 * number + it)
    return folder


@pytest.fixture(scope="module")
def trap(tmp_path_factory, encoders):
    folder = tmp_path_factory.mktemp("trap")
    write(folder / "test", 12, 1000)
    paths = sorted(write(folder / "train", 20, 0).glob("*/*"))
    groups = [f"{it.parent.name}{int(it.stem) // 2}" for it in paths]
    learner = Learner(folder / "model", tiny.learner_settings(encoders))
    labels = [it.parent.name for it in paths]
    learner.learn(paths, labels, groups=groups, concepts=LISTS, set_aside="empty", miss_rate=0.1)
    return folder


@pytest.fixture
def learner(trap, tmp_path):
    return Learner(shutil.copytree(trap / "model", tmp_path / "model"))


def test_answers_sorting_scores_and_the_export_follow_the_threshold(learner, trap, tmp_path):
    found = learner.evaluate().set_aside
    paths = sorted(trap.glob("test/*/*"))
    answers = learner.predict(paths)
    expected = [
        it.label == "empty" and it.probability > found.threshold and it.status != "unfamiliar" for it in answers
    ]
    assert [it.set_aside for it in answers] == expected
    assert 0 < sum(expected) < sum(it.label == "empty" for it in answers)
    assert [it.folder == "empty" for it in learner.sort(paths)] == expected

    tried = learner.evaluate(trap / "test").set_aside
    assert (tried.share, tried.lost) == pytest.approx(
        (np.mean(expected[12:24]), np.mean(expected[:12] + expected[24:]))
    )
    assert (tried.threshold, tried.is_held_out) == (found.threshold, False)

    learner.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.run(["set_aside"], {"pixels": np.stack(list(map(Image.open, paths)))})[0].tolist() == expected
    assert json.loads(session.get_modelmeta().custom_metadata_map["set_aside"])["threshold"] == found.threshold


def test_an_event_is_set_aside_only_if_all_its_frames_are(learner, trap):
    learner.edit(rename={"empty": "grass"})
    answers = learner.predict(trap / "test")
    aside = [it.path for it in answers if it.set_aside]
    kept = next(it.path for it in answers if it.label == "grass" and not it.set_aside)
    events = learner.predict([aside[0], aside[1], kept], bursts=True, groups=["a", "b", "b"])
    assert {it.group: it.set_aside for it in events} == {"a": True, "b": False}


def test_the_events_that_are_set_aside_are_marked_and_need_no_check(learner, trap):
    photo = next(it.path for it in learner.predict(trap / "test") if it.set_aside)
    (event,) = learner.predict([photo], groups=["a"])
    event = dataclasses.replace(event, status="uncertain")
    assert "set aside" in bursts.table([event])[1]
    assert count_by_day([event])[0].to_check == 0
    assert bursts.table([event, dataclasses.replace(event, set_aside=False)])[-2].split() == ["All", "2", "1"]


def test_empty_frames_do_not_outweigh_an_animal_that_is_set_aside(learner, trap):
    learner.edit(set_aside="fox")
    frames = {it.label: it.path for it in learner.predict(trap / "test")}
    events = learner.predict([frames["empty"], frames["fox"]], groups=["a", "a"])
    assert [it.label for it in events] == ["fox"]
    assert "fox" in learner.as_timelapse(events)["classification_categories"].values()


def test_the_models_own_guesses_do_not_count_for_the_promise(learner, trap, tmp_path):
    foxes = [it.path for it in learner.sort(trap / "test/fox", tmp_path / "sorted") if it.folder == "fox"]
    guessed = learner.learn(tmp_path / "sorted/fox").score
    assert len(learner.photos) > 60
    assert (guessed.set_aside.groups, guessed.set_aside.are_groups_given) == (20, False)
    assert learner.learn(foxes, ["fox"] * len(foxes)).score.set_aside.groups > 20


def test_an_unfamiliar_photo_is_never_set_aside(learner):
    learner.edit(miss_rate=0.9)
    answers = learner.predict(list(np.random.RandomState(0).randint(0, 256, (40, 8, 8, 3), np.uint8)))
    strange = [it for it in answers if (it.label, it.status) == ("empty", "unfamiliar")]
    assert strange
    assert not any(it.set_aside for it in strange)


def test_with_too_few_groups_it_says_so_and_sets_nothing_aside(learner, trap, mucil):
    printed = mucil("edit", "model", "--miss-rate", 0.01)
    assert "too few photos to promise a miss rate of 1%" in printed
    assert "That takes 99 groups, such as bursts, and there are 20 held-out groups" in printed
    assert not any(it.set_aside for it in learner.predict(trap / "test"))
    assert "empty" not in {it.folder for it in learner.sort(trap / "test")}
    assert "--miss-rate of 0.0477 or more" in printed
    assert "loses at most 4.77% on average" in mucil("edit", "model", "--miss-rate", 0.0477)


def test_the_choice_follows_edits_lessons_and_undo(learner, trap):
    first = learner.evaluate().set_aside
    assert learner.edit(set_aside="empty", miss_rate=0.1).summary == []
    assert learner.edit(set_aside="").score.set_aside is None
    assert learner.edit(set_aside="empty", miss_rate=0.1).score.set_aside.threshold == pytest.approx(first.threshold)
    renamed = learner.edit(rename={"empty": "blank"}).score.set_aside
    assert (renamed.label, renamed.threshold) == ("blank", pytest.approx(first.threshold))

    taught = learner.learn(trap / "test", as_renamed="empty").score.set_aside
    assert taught.label == "blank"
    assert taught.groups > first.groups == 20
    assert taught.threshold != renamed.threshold
    merged = learner.edit(merge={"blank": "deer"}).score.set_aside
    assert (merged.label, merged.miss_rate) == ("deer", 0.1)
    assert merged.groups < taught.groups
    assert learner.undo().score.set_aside == taught

    learner.edit(remove=["deer"])  # The class moves to another position.
    assert {it.label for it in learner.predict(trap / "test") if it.set_aside} == {"blank"}
    assert learner.edit(remove=["blank"]).score.set_aside is None


def test_without_records_the_promise_lasts_until_the_answers_change(learner, trap, mucil):
    assert learner.edit(drop_records=True).score.set_aside.threshold is not None
    assert "has no records to promise 10% from" in mucil("learn", "model", trap / "test")
    assert not any(it.set_aside for it in learner.predict(trap / "test"))
    with pytest.raises(UnsupportedError, match="no records"):
        learner.edit(set_aside="fox")


def test_photos_without_an_animal_do_not_show_that_none_is_lost(learner, trap):
    score = learner.evaluate(sorted(trap.glob("test/empty/*")), ["empty"] * 12)
    assert "loses an unknown share" in " ".join(printing.score(score, 3))


def test_the_curve_is_given_as_numbers_and_drawn(learner, mucil, tmp_path):
    found = json.loads(mucil("evaluate", "model", "--format=json", "--curve=curve.svg"))["set_aside"]
    for key in ("set_aside", "lost", "miss_rate"):
        assert [it[key] for it in found["curve"]] == sorted((it[key] for it in found["curve"]), reverse=True)
    assert found["threshold"] == next(it["threshold"] for it in found["curve"] if it["miss_rate"] <= 0.1)
    assert "Your rate, 10%" in (tmp_path / "curve.svg").read_text()
    mucil("edit", "model", "--set-aside", "")
    assert "mucil edit --set-aside" in mucil("evaluate", "model", "--curve=other.png", status=1)


def test_a_mistake_changes_nothing(learner, trap, tmp_path, new):
    learner.edit(set_aside="")
    before = snapshot(tmp_path / "model")
    for rate in (0, 1, -0.1, float("nan"), "1%", True):
        with pytest.raises(InputError, match="for 1%"):
            learner.edit(set_aside="empty", miss_rate=rate)
    with pytest.raises(InputError, match="needs a class"):
        learner.edit(miss_rate=0.05)
    with pytest.raises(NotFoundError, match="no class 'emty'"):
        learner.learn(trap / "test", set_aside="emty")
    assert snapshot(tmp_path / "model") == before
    with pytest.raises(UnsupportedError, match="mucil cannot promise"):
        new("other", method="mucil").learn(trap / "train", concepts=LISTS, set_aside="empty")


def test_every_probability_is_in_json_and_on_request_in_csv(learner, trap, mucil):
    photo = trap / "test/deer/0.png"
    (answer,) = json.loads(mucil("predict", "model", photo, "--format=json"))
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert answer["probabilities"][answer["label"]] == answer["probability"]
    (row,) = csv.DictReader(io.StringIO(mucil("predict", "model", photo, "--format=csv", "--probabilities")))
    assert {it: float(row[f"p({it})"]) for it in SHADES} == pytest.approx(answer["probabilities"], abs=1e-4)
    assert "p(deer)" not in mucil("predict", "model", photo, "--format=csv")


def test_next_asks_for_doubted_photos_and_never_for_learned_ones(learner, trap, mucil, tmp_path):
    (tmp_path / "copies").mkdir()
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Title", "tagged since")
    Image.open(trap / "train/deer/0.png").save(tmp_path / "copies/learned.png", pnginfo=tags)
    rows = json.loads(mucil("next", "model", trap / "train", trap / "test", "copies", "--count=99", "--format=json"))
    assert sorted(it["path"] for it in rows) == sorted(map(str, trap.glob("test/*/*")))
    assert list(rows[0]) == ["path", "reason"]
    assert not any("/fox/" in it["path"] for it in rows[:3])
    assert any(it["reason"].startswith("unsure between") for it in rows[:3])
    assert [it.path for it in learner.next([trap / "test"] * 2, 3)] == [it["path"] for it in rows[:3]]

    assert mucil("next", "model", trap / "train", "--format=csv").strip() == '"path","reason"'
    assert "--count must be" in mucil("next", "model", trap / "test", "--count=0", status=1)
    with pytest.raises(InputError, match="Only files"):
        learner.next(tiny.mixed_colours(2))


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_a_row_of_next_that_is_left_blank_teaches_nothing(trap, tmp_path, log, is_multi_label):
    first, second = sorted(trap.glob("test/fox/*"))[:2]
    (tmp_path / "a.csv").write_text(f"path,reason,label\n{first},adds variety,fox\n{second},adds variety,\n")
    found = labelled(tmp_path / "a.csv", None, None, True, dict, None, is_multi_label=is_multi_label)
    assert [it.path for it in found] == [str(first)]
    assert "Passing over the columns" not in log.text


def test_next_takes_one_frame_of_each_burst_first(learner, trap, tmp_path):
    (tmp_path / "card").mkdir()
    for hour, label in enumerate(SHADES):
        for second in range(4):
            tags = Image.Exif()
            tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 0{hour}:00:0{second}"
            Image.open(trap / f"test/{label}/{second}.png").save(
                tmp_path / f"card/{hour}-{second}.png", exif=tags.tobytes()
            )
    found = learner.next(tmp_path / "card", 4)
    assert sorted(it.path[-7] for it in found[:3]) == ["0", "1", "2"]
    assert "its burst" in found[3].reason


def test_sidecars_and_timelapse_hide_only_what_is_set_aside(learner, trap, tmp_path):
    learner.edit(rename={"empty": "grass"})
    answers = learner.predict(shutil.copytree(trap / "test", tmp_path / "card"), xmp=True)
    expected = [it.set_aside for it in answers]
    assert 0 < sum(expected) < sum(it.label == "grass" for it in answers)
    assert [not it["detections"] for it in learner.as_timelapse(answers)["images"]] == expected
    sidecars = [(tmp_path / f"{it.path}.xmp").read_bytes() for it in answers]
    assert [b"grass (mucil guess: set aside)" in it for it in sidecars] == expected
