"""Multi-label models: several classes in one photo, or none."""

import csv
import dataclasses
import io
import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, UnsupportedError, count_by_day
from mucil_jax.cli import printing
from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import guessed
from mucil_jax.learner import effects
from mucil_jax.methods.votes.presence import region_marks
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.model import holdout, presence

COLOURS = {"red": (230, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 230)}
CORNERS = [(0, 0), (20, 0), (0, 12), (20, 12)]
SETS = [(), ("red",), ("green",), ("blue",), ("red", "green"), ("red", "blue"), ("green", "blue")]


def write_photos(folder, copies, seed):
    """Writes grey photos of 40 x 24 pixels with a colour in some quarters. Returns each one's boxes by class."""
    random = np.random.RandomState(seed)
    folder.mkdir()
    photos = {}
    for number, classes in enumerate(SETS * copies):
        pixels = np.full((24, 40, 3), 128.0)
        corners = [CORNERS[it] for it in random.permutation(4)]
        boxes = {name: (x, y, x + 20, y + 12) for name, (x, y) in zip(classes, corners, strict=False)}
        for name, (left, top, right, bottom) in boxes.items():
            pixels[top:bottom, left:right] = COLOURS[name]
        pixels += random.normal(0, 25, (6, 10, 3)).repeat(4, 0).repeat(4, 1)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
        photos[folder / f"{number}.png"] = boxes
    return photos


def write_table(path, labels):
    path.write_text("path,labels\n" + "".join(f"{photo},{';'.join(own)}\n" for photo, own in labels.items()))
    return path


def found(learner, photos):
    return [{it.label for it in answer.labels} for answer in learner.predict(list(photos))]


def share_right(learner, photos):
    return np.mean([own == set(boxes) for own, boxes in zip(found(learner, photos), photos.values(), strict=True)])


def labels_of(learner, path):
    return next(set(it.labels) for it in learner.photos if it.path == str(path))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("several")


@pytest.fixture(scope="module")
def train(root):
    return write_photos(root / "train", 6, seed=0)


@pytest.fixture(scope="module")
def unseen(root):
    return write_photos(root / "unseen", 3, seed=1)


@pytest.fixture(scope="module")
def learned(root, train, encoders):
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    learner = Learner(root / "model", settings | {"options.about": "a colour"})
    concepts = {name: [f"{name} paint"] for name in COLOURS}
    learner.learn(write_table(root / "labels.csv", train), concepts=concepts, multi_label=True)
    return Learner(root / "model")


@pytest.fixture
def copy(learned, root, tmp_path):
    return Learner(shutil.copytree(root / "model", tmp_path / "model"))


def test_it_finds_every_class_with_its_place(learned, unseen):
    assert learned.is_multi_label
    assert share_right(learned, unseen) > 0.9
    is_inside = []
    for answer, boxes in zip(learned.predict(list(unseen)), unseen.values(), strict=True):
        assert [it.probability for it in answer.labels] == sorted(
            (p for p in answer.probabilities.values() if p >= 0.5), reverse=True
        )
        for it in (it for it in answer.labels if it.label in boxes):
            middle = np.add(it.box[:2], it.box[2:]) / 2
            is_inside.append((boxes[it.label][:2] < middle).all() and (middle < boxes[it.label][2:]).all())
    assert np.mean(is_inside) > 0.9


def test_each_class_has_its_own_reasons(learned, unseen):
    both, neither = (learned.explain(list(unseen)[it]) for it in (4, 0))
    assert set(both.evidence_by_label) == {"red", "green"}
    assert both.before == pytest.approx({it.label: it.probability for it in both.answer.labels})
    assert [sum(it.share for it in own) for own in both.evidence_by_label.values()] == pytest.approx([1, 1])
    assert {"Evidence for red:", "Evidence for green:"} <= set(printing.explanation(both))
    assert not neither.evidence_by_label
    assert neither.caveats[0].startswith("No class is present")
    assert {it.label for it in learned.audit()} == set(COLOURS)
    doubtful = dataclasses.replace(both.answer, status="uncertain", probabilities={"red": 0.9, "blue": 0.4})
    assert effects.status_caveats(doubtful, is_multi_label=True) == ["The model is not sure of 'blue' (0.40)."]


def test_scores_count_each_class(learned, unseen, monkeypatch):
    monkeypatch.setattr(holdout, "NEAR", 0)
    labels = [list(own) for own in unseen.values()]
    labels[1], labels[2] = [], ["green", "red"]  # One false alarm for red, and one miss.
    answers = found(learned, unseen)
    score = learned.evaluate(list(unseen), labels)
    assert score.left_out == {}
    assert score.accuracy == np.mean([own == set(it) for own, it in zip(answers, labels, strict=True)])
    assert (score.classes["red"].precision, score.classes["red"].recall) == pytest.approx((8 / 9, 8 / 9))
    assert score.classes["red"].average_precision < score.mean_average_precision < 1
    assert printing.score(score, 3)[0].startswith("All labels right")


def test_a_class_with_boxes_is_only_in_the_regions_that_lie_in_them():
    places = np.array([[[0, 0, 0.4, 0.4], [0.6, 0.6, 1, 1]]])
    scene = Scene(*[None] * 6)._replace(areas=np.ones((1, 2)), boxes=places)
    boxes = np.array([[0, 0.5, 0.5, 0.9, 0.9], [1, 0.45, 0.45, 0.55, 0.55]])  # The second holds no region's middle.
    marks = region_marks(scene, np.array([[1, 1, 1, -1, 0]], np.int8), [boxes])
    assert marks[0].T.tolist() == [[-1, 1], [1, 1], [1, 1], [-1, -1], [0, 0]]


def test_average_precision_takes_ties_together():
    is_present = np.array([True, False, True, False])
    assert presence.average_precision(np.array([0.9, 0.8, 0.7, 0.1]), is_present) == pytest.approx((1 + 2 / 3) / 2)
    assert presence.average_precision(np.ones(4), is_present) == 0.5


def test_a_later_class_is_unknown_in_older_photos(default, train, unseen):
    learner = default(**{"options.about": "a colour"})
    first = dict(itertools.islice(train.items(), 14))
    learner.learn(list(first), [set(own) - {"blue"} for own in first.values()], multi_label=True)
    later = {path: list(own) for path, own in train.items() if path not in first and "blue" in own}
    score = learner.learn(list(later), later.values()).score
    assert (score.classes["blue"].images, score.classes["blue"].average_precision) == (len(later), None)
    assert "known to lack 'blue'" in score.caveats[0]
    for photos in (first, unseen):
        is_found, is_there = (
            np.array(["blue" in it for it in own]) for own in (found(learner, photos), photos.values())
        )
        assert is_found[is_there].mean() > 0.6
        assert is_found[~is_there].mean() < 0.3
    assert not learner.learn(list(first), [set(own) - {"blue"} for own in first.values()]).events

    change = learner.learn(list(first), [set(own) & {"blue"} for own in first.values()])
    assert [labels_of(learner, path) for path in first] == [set(own) for own in first.values()]
    assert change.score.classes["blue"].average_precision > 0.9


def test_a_single_label_model_becomes_multi_label_from_two_class_folders(default, train, tmp_path, capsys):
    for path, own in list(train.items())[:14]:
        for name in own or ["no class"]:
            (tmp_path / "folders" / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, tmp_path / "folders" / name)
    learner = default(**{"options.about": "a colour"})
    learner.learn(tmp_path / "folders")
    assert len(learner.photos) == 8
    assert "`multi_label`" in capsys.readouterr().err
    with pytest.raises(InputError, match="multi_label"):
        learner.edit(relabel={learner.photos[0].path: ["red", "blue"]})
    learner.learn(tmp_path / "folders", multi_label=True)
    assert sorted(len(it.labels) for it in learner.photos) == [0] * 2 + [1] * 6 + [2] * 6
    assert set(learner.classes) == set(COLOURS)
    with pytest.raises(InputError, match="stands for a photo that shows none"):
        learner.edit(rename={"red": "No class"})
    learner.undo()
    assert not learner.is_multi_label


def test_a_single_label_model_notices_a_second_class(default, train, unseen):
    single = {path: next(iter(own), "empty") for path, own in train.items() if len(own) < 2}
    learner = default(**{"options.about": "a colour"})
    learner.learn(list(single), single.values())
    is_right = [own == (set(it) or {"empty"}) for own, it in zip(found(learner, unseen), unseen.values(), strict=True)]
    has_two = np.array([len(it) == 2 for it in unseen.values()])
    assert np.mean(is_right, where=has_two) > 0.6
    assert np.mean([len(it) > 1 for it in found(learner, unseen)], where=~has_two) < 0.2
    noticed = list(unseen)[np.argmax(has_two & is_right)]
    assert "may show both" in " ".join(learner.explain(noticed).caveats)


def test_a_correction_is_reviewed_and_outlasts_the_old_table(copy, train, root, tmp_path):
    wrong = list(train)[4]
    assert copy.edit(relabel={wrong: "red | blue"}).summary == [
        f"Relabelled {wrong} from 'red | green' to 'red | blue'."
    ]
    assert not copy.learn(root / "labels.csv").events
    suspect = copy.review()[0]
    assert (suspect.path, suspect.label, suspect.suggested) == (str(wrong), "red | blue", "red | green")
    table = printing.as_csv([suspect], printing.REVIEW_COLUMNS).replace("red | blue", suspect.suggested, 1)
    (tmp_path / "review.csv").write_text(table)
    copy.learn(tmp_path / "review.csv")
    assert labels_of(copy, wrong) == {"red", "green"}


def test_a_removed_class_leaves_the_photos_that_show_another(copy, train, root):
    forgotten = next(iter(train))
    (_, event, _) = copy.edit(remove=["blue"], forget=[forgotten], rename={"red": "pink"}).events
    assert (event.images, event.kept) == (6, 12)
    assert labels_of(copy, list(train)[5]) == {"pink"}
    assert not copy.learn(root / "labels.csv").events
    assert len(copy.photos) == len(train) - 7
    copy.edit(merge={"green": "pink"})
    assert found(copy, [list(train)[it] for it in (1, 2, 4, 7)]) == [{"pink"}] * 3 + [set()]
    copy.undo()
    copy.undo()
    assert share_right(copy, train) > 0.9


def test_ignoring_a_class_s_motifs_refits_a_multi_label_model(copy, train):
    blue = [it.motif for it in copy.audit() if it.label == "blue" and it.kind == "part"]
    before = copy.evaluate()
    after = copy.edit(ignore=blue).score
    assert after.is_multi_label
    assert after.classes["blue"].average_precision < before.classes["blue"].average_precision


def test_a_table_of_answers_can_be_corrected_and_learned(copy, unseen, tmp_path):
    photos = list(unseen)[:5]
    copy.predict(photos, out=tmp_path / "answers.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "answers.csv").read_text())))
    assert (rows[0]["labels"], set(rows[4]["labels"].split(" | "))) == ("", {"red", "green"})
    rows[1]["labels"] = "red | blue"
    with (tmp_path / "answers.csv").open("w") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(it | {"status": "ok"} for it in rows)
    copy.learn(tmp_path / "answers.csv")
    assert [labels_of(copy, it) for it in photos[:3]] == [set(), {"red", "blue"}, {"green"}]
    kinds = {it.path: it.source.kind for it in copy.labels}
    assert [kinds[str(it)] for it in photos[1:3]] == ["correction", "guess"]


def test_boxes_are_recorded_and_one_outside_its_photo_changes_nothing(copy, train, tmp_path):
    path, boxes = list(train.items())[4]
    coco = {
        "images": [{"id": 1, "file_name": str(path)}],
        "categories": [{"id": name, "name": name} for name in boxes],
        "annotations": [{"image_id": 1, "category_id": name, "bbox": [*it[:2], 20, 12]} for name, it in boxes.items()],
    }
    file = tmp_path / "coco.json"
    file.write_text(json.dumps(coco))
    copy.learn(file)
    assert {it.name: it.place for it in copy.labels if it.kind == "box"} == boxes
    revision = copy.revision
    coco["annotations"][0]["bbox"][0] = 35
    file.write_text(json.dumps(coco))
    with pytest.raises(InputError, match=r"a box around 'red' lies outside .*4\.png.* ends at 40, 24"):
        copy.learn(file)
    assert copy.revision == revision


def test_sorting_copies_a_photo_for_each_class(copy, unseen, tmp_path):
    photos = list(unseen)[:7]
    placements = copy.sort(photos, tmp_path / "sorted")
    expected = {(path.name, name) for path in photos for name in unseen[path] or ["no class"]}
    assert {(it.name, it.parent.name) for it in (tmp_path / "sorted").glob("*/*.png")} == expected
    assert len(placements) == len(expected)
    assert copy.sort(photos, tmp_path / "sorted") == placements
    copy.learn(tmp_path / "sorted")
    assert [set(it.labels) for it in sorted(copy.photos[-7:], key=lambda it: it.path[-5:])] == list(map(set, SETS))
    assert {it.source.kind for it in copy.labels if "sorted" in it.path} == {"guess"}


def test_what_cannot_be_multi_label_says_so(new, default, copy, train, root, mucil, tmp_path):
    with pytest.raises(UnsupportedError, match=r"ridge_cbm gives each photo one class.*region_votes"):
        new("ridge").learn(root / "labels.csv", multi_label=True)
    assert not (tmp_path / "ridge").exists()
    with pytest.raises(InputError, match=r"Image 0 has several classes.*`multi_label`"):
        default("single").learn(list(train)[4:5], [["red", "green"]])
    with pytest.raises(InputError, match="None of these images has a class"):
        default("bare").learn(list(train)[:1], [[]], multi_label=True)
    assert "--multi-label" in mucil("learn", "single", root / "labels.csv", status=1)
    with pytest.raises(UnsupportedError, match="cannot drop them"):
        copy.edit(drop_records=True)


def test_the_export_finds_the_same_classes(learned, unseen, tmp_path):
    import onnxruntime

    learned.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pixels = np.stack([np.asarray(Image.open(it)) for it in unseen])
    present, probabilities = session.run(["present", "probabilities"], {"pixels": pixels})
    assert [set(itertools.compress(learned.classes, it)) for it in present] == found(learned, unseen)
    expected = [list(it.probabilities.values()) for it in learned.predict(list(unseen))]
    np.testing.assert_allclose(probabilities, expected, atol=0.05)


def test_every_class_reaches_the_sidecars_and_timelapse(learned, unseen, tmp_path):
    answers = learned.predict([shutil.copy(it, tmp_path) for it in list(unseen)[: len(SETS)]], xmp=True)
    assert {len(it.labels) for it in answers} == {0, 1, 2}
    for answer, row in zip(answers, learned.as_timelapse(answers)["images"], strict=True):
        sidecar = Packet((tmp_path / f"{row['file']}.xmp").read_bytes(), "it")
        assert guessed(sidecar) == ([it.label for it in answer.labels] or ["no class"])
        assert len(row["detections"]) == (len(answer.labels) or answer.status != "ok")
        for detection, it in zip(row["detections"], answer.labels, strict=False):
            left, top, width, height = np.multiply(detection["bbox"], (40, 24, 40, 24))
            assert [left, top, left + width, top + height] == pytest.approx(it.box, abs=0.01)
            assert detection["conf"] == detection["classifications"][0][1] == round(it.probability, 4)


def test_an_event_has_the_classes_of_all_its_frames(learned, train):
    blank, red, green = list(train)[:3]
    events = learned.predict([blank, red, green, list(train)[7]], groups=["a", "a", "a", "b"])
    assert [{it.label for it in event.labels} for event in events] == [{"red", "green"}, set()]
    assert [it.label for it in count_by_day(events)] == ["green", "no class", "red"]
