"""What a lesson makes of exports, corrected tables and labels of single photos, and what it says of weak scores."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from mucil_jax.model.folder import ModelFolder
from tests import tiny


def saved(folder):
    return ModelFolder(folder).read(lambda revision: revision.saved.whole())


def write_rows(path, rows):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return path


def test_an_export_is_learned_from_its_training_split_and_scored_on_its_test_split(new, colours, tmp_path):
    for split in ("train", "test"):
        (tmp_path / "export" / split).mkdir(parents=True)
        rows = [["filename", " blue", " red"]]
        for path in sorted(colours.glob(f"{split}/[br]*/*")):
            copy = shutil.copy(path, tmp_path / "export" / split / f"{path.parent.name}{path.name}")
            rows.append([copy.name, int(path.parent.name == "blue"), int(path.parent.name == "red")])
        write_rows(tmp_path / "export" / split / "_classes.csv", rows)
    learner = new()
    assert "Learned 12 images of 2 classes." in learner.learn(tmp_path / "export", concepts=tiny.CONCEPTS).summary
    score = learner.evaluate(tmp_path / "export")
    assert (score.images, score.accuracy, score.left_out, score.caveats) == (6, 1, {}, [])


def test_a_score_on_one_class_has_a_caveat(mucil, lesson, colours, encoders):
    flags = [f"--config.{key}={value}" for key, value in tiny.learner_settings(encoders).items()]
    concepts = f"--concepts={colours / 'concepts.json'}"
    assert "this accuracy means nothing" in mucil("learn", "model", lesson("first", "red"), concepts, *flags)
    assert "only one class" in json.loads(mucil("evaluate", "model", "--format=json"))["caveats"][0]
    shutil.rmtree(colours / "test" / "blue")
    assert "means nothing" not in mucil("learn", "model", lesson("second", "blue"), concepts)
    assert "Only images of 'red' were scored" in mucil("evaluate", "model", colours / "test")


@pytest.mark.parametrize("name", ["'=tick", "=tick", "''+1", "'tis", "-"])
def test_a_name_survives_the_trip_through_a_table_of_answers(mucil, copied, colours, tmp_path, name):
    copied.edit(rename={"red": name})
    (tmp_path / "answers.csv").write_text(mucil("predict", "model", colours / "test", "--format=csv"))
    assert copied.evaluate(tmp_path / "answers.csv").classes[name].images == 3


@pytest.mark.parametrize("columns", [slice(None), slice(-1)], ids=["as written", "without predicted"])
def test_unfamiliar_rows_are_learned_only_if_someone_corrected_them(mucil, copied, colours, tmp_path, log, columns):
    for seed, name in enumerate(("kept", "corrected")):
        tiny.write_image(tmp_path / "inbox" / f"{name}.png", (10, 10, 10), 100 + seed)
    header, *rows = csv.reader(io.StringIO(mucil("predict", "model", tmp_path / "inbox", "--format=csv")))
    assert [row[header.index("status")] for row in rows] == ["unfamiliar"] * 2
    rows[0][header.index("label")] = "black"
    table = write_rows(tmp_path / "answers.csv", [row[columns] for row in (header, *rows)])
    assert "Learned 1 image of 1 class." in copied.learn(table, concepts={"black": ["dark"]}).summary
    assert saved(tmp_path / "model").archive.records[-1].path.endswith("corrected.png")
    assert "Leaving out 1 image" in log.text


def test_a_groups_case_matters_neither_between_lessons_nor_in_a_score(new, colours):
    red, blue = (sorted(colours.glob(f"train/{name}/*")) for name in ("red", "blue"))
    learner = new()
    learner.learn(red[:3] + blue, ["red"] * 3 + ["blue"] * 6, groups=["Pier"] * 3 + [""] * 6, concepts=tiny.CONCEPTS)
    assert learner.learn(red[3:5], "red", groups=["pier", "PIER "]).score.classes["red"].images == 0
    score = learner.evaluate([red[5], colours / "test/blue/00.png"], ["red", "blue"], groups=["pIer", ""])
    assert score.left_out == {"in the same group as a learned image": 1}


@pytest.mark.parametrize("method", ["region_votes", "ridge_cbm"])
def test_a_table_with_a_row_for_each_photo_serves_as_concepts(new, default, lesson, tmp_path, method):
    rows = [["path", "bill_size", "hooked_bill"]]
    for path in sorted(lesson("photos", "red", "blue").glob("*/*")):
        is_red = path.parent.name == "red"
        rows.append([path, "large" if is_red else "small", "yes" if is_red and path.stem != "00" else "no"])
    learner = default(**{"options.about": "a bird"}) if method == "region_votes" else new()
    learner.learn(tmp_path / "photos", concepts=write_rows(tmp_path / "attributes.csv", rows))
    assert {name: set(own) for name, own in learner.classes.items()} == {
        "blue": {"bill size: small"},
        "red": {"bill size: large", "hooked bill"},
    }
    labels = [record.concepts.get("hooked bill") for record in saved(tmp_path / "model").archive.records]
    assert labels == ([False] * 7 + [True] * 5 if method == "region_votes" else [None] * 12)


def test_the_order_of_lessons_does_not_move_the_line_for_unfamiliar_images(new, lesson, tmp_path):
    lessons = [lesson("a", "blue"), lesson("b", "white", "yellow"), lesson("c", "green", "red")]
    (lessons[0] / "blue" / "00.png").unlink()
    for name, order in (("forward", lessons), ("backward", lessons[::-1])):
        learner = new(name)
        for folder in order:
            learner.learn(folder, concepts=tiny.CONCEPTS)
    forward, backward = (saved(tmp_path / name).calibration for name in ("forward", "backward"))
    np.testing.assert_allclose(forward.familiarity.limit.spreads, backward.familiarity.limit.spreads, rtol=1e-4)
    assert forward.familiarity.limit.threshold == pytest.approx(backward.familiarity.limit.threshold, rel=1e-4)
    tiny.assert_same_answers(new("forward"), new("backward"))
