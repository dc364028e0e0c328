"""The second look at large photos, and the boxes that say where to take it."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, UnsupportedError
from mucil_jax.files import cuts, detections
from mucil_jax.files.images import file_image
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.looking import SecondLook
from mucil_jax.model.miss_rate import Aside

SIZE = (1200, 900)
BOX = (900, 200, 1060, 360)
WINDOW = [868, 168, 1092, 392]
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}


def frame(path, label, box, seed, size=SIZE):
    """Saves a grey photo with one patch of a class's colour."""
    greys = np.random.RandomState(seed).randint(60, 200, (3, 4), np.uint8)
    photo = Image.fromarray(greys).resize(size, Image.Resampling.BILINEAR).convert("RGB")
    photo.paste(COLOURS[label], box)
    path.parent.mkdir(parents=True, exist_ok=True)
    photo.save(path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory, encoders):
    """A model that has learned large photos with large subjects, and other photos with small subjects."""
    folder = tmp_path_factory.mktemp("looks")
    for label in COLOURS:
        for number in range(8):
            left, top = 600 * (number % 2), 450 * (number // 2 % 2)  # One of the encoder's four patches.
            frame(folder / f"train/{label}/{number}.jpg", label, (left, top, left + 600, top + 450), number)
        for number in range(3):
            frame(folder / f"test/{label}/{label}{number}.jpg", label, WINDOW, 20 + number)
    rows = [f"{path.relative_to(folder)},{','.join(map(str, BOX))}\n" for path in folder.glob("test/*/*")]
    (folder / "boxes.csv").write_text("".join(["path,left,top,right,bottom\n", *rows]))
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    concepts = {label: [f"{label} colour"] for label in COLOURS}
    Learner(folder / "model", settings).learn(folder / "train", concepts=concepts, about="a colour")
    return folder


@pytest.fixture
def learner(folder, tmp_path):
    return Learner(shutil.copytree(folder / "model", tmp_path / "model"))


@pytest.fixture
def windows(monkeypatch):
    """Lists the windows that are read."""
    seen = []
    load = cuts.Cut.load
    monkeypatch.setattr(cuts.Cut, "load", lambda cut: (seen.append(list(cut.window)), load(cut))[1])
    return seen


def megadetector(*images, **info):
    categories = {"1": "animal", "2": "person"}
    return json.dumps({"info": {"format_version": "1.6", **info}, "detection_categories": categories, "images": images})


def detected(file, *boxes, conf=0.9, category="1"):
    shares = [
        np.divide([left, top, right - left, bottom - top], SIZE * 2).tolist() for left, top, right, bottom in boxes
    ]
    return {"file": file, "detections": [{"category": category, "conf": conf, "bbox": it} for it in shares]}


def test_windows_are_square_and_inside_and_skip_what_is_large_or_shown():
    boxes = [(0, 0, 1100, 800), (1150, 0, 1200, 40), (1100, 10, 1140, 50), (100, 400, 400, 500)]
    assert cuts.around(boxes, SIZE) == [(976, 0, 1200, 224), (55, 255, 445, 645)]
    assert len(cuts.around([(300 * it, 0, 300 * it + 9, 9) for it in range(9)], (3000, 2000))) == cuts.MOST_WINDOWS
    assert cuts.tiles((2048, 1024)) == [(0, 0, 1024, 1024), (1024, 0, 2048, 1024)]
    assert cuts.tiles((100, 900))[-1] == (0, 675, 100, 900)
    assert cuts.tiles((1920, 1080)) == []


@pytest.mark.parametrize("window", [(1000, 200, 1224, 424), (0, 0, 1500, 1500)])
def test_a_window_is_cut_from_the_upright_photo_at_any_scale_of_decoding(tmp_path, window):
    photo = Image.new("RGB", (2000, 3000), "blue")
    photo.paste("red", window)
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif)
    cut = cuts.Cut(file_image(tmp_path / "turned.jpg", "turned"), window).load()
    assert cut.width == cut.height >= min(window[2] - window[0], 600)
    np.testing.assert_allclose(np.mean(cut, axis=(0, 1)), [255, 0, 0], atol=4)


def test_both_of_megadetectors_forms_are_read():
    sure, faint = detected("", (600, 450, 900, 900))["detections"], detected("", BOX, conf=0.3)["detections"]
    images = [
        {"file": "a.jpg", "detections": [*faint, *sure]},
        detected("faint.jpg", BOX, conf=0.1),
        detected("unlisted.jpg", BOX, category="7"),
        {"file": "failed.jpg", "failure": "Failure image access", "detections": None},
        {**detected("video.mp4", BOX), "frame_rate": 20},
    ]

    def read(text):
        return {path: [it.in_pixels(*SIZE) for it in own] for path, own in detections.read(text.encode(), "md.json")}

    none = {"faint.jpg": [], "unlisted.jpg": []}
    assert read(megadetector(*images)) == {"a.jpg": [(600, 450, 900, 900), pytest.approx(BOX)], **none}
    strict = megadetector(*images, detector_metadata={"typical_detection_threshold": 0.8})
    assert read(strict) == {"a.jpg": [(600, 450, 900, 900)], **none}
    listed = [{"file": "a.jpg", "detections": [{"category": "animal", "confidence": 0.93, "bbox": BOX}]}]
    assert read(json.dumps(listed)) == {"a.jpg": [BOX]}


def test_it_is_on_only_for_a_gain_that_holds_across_groups():
    def after(gains, groups, mended=1):
        is_right = np.array([np.zeros(len(gains), bool), np.arange(len(gains)) < mended])
        return SecondLook().with_trial(is_right, np.array([np.zeros(len(gains)), gains]), np.array(groups))

    assert after([0.3] * 6, range(6)).is_on
    assert not after([0.3] * 6, [0, 0, 0, 1, 1, 1]).is_on
    assert not after([0.3] * 6, range(6), mended=0).is_on
    assert not after([0.3, 0.3, 0.3, -0.3, 0.3, -0.3], range(6)).is_on


def test_a_lesson_without_a_gain_says_so_and_answers_take_one_look(learner, folder, windows):
    (tried,) = (it for it in learner.history[0]["events"] if it["kind"] == "second_look_tried")
    assert (tried["images"], tried["is_on"], learner.takes_second_look) == (16, False, False)
    assert any("off, for lack of a clear gain: of 16 held-out photos" in it for it in learner.history[0]["summary"])
    learner.predict(folder / "test")
    assert not windows


def test_a_lesson_with_a_gain_turns_it_on_and_later_ones_need_no_old_photo(default, tmp_path):
    random = np.random.RandomState(0)
    for number in range(60):
        label = list(COLOURS)[number % 2]
        left, side = (800 * random.randint(2), 800) if number % 3 else (200 * random.randint(8), 200)
        frame(tmp_path / f"wide/{label}/{number}.jpg", label, (left, 0, left + side, 100), number, size=(1600, 200))
    learner = default()
    change = learner.learn(tmp_path / "wide", concepts={it: [it] for it in COLOURS}, about="a colour")
    (tried,) = (it for it in change.events if it.kind == "second_look_tried")
    assert tried.is_on
    assert tried.right_with > tried.right_without
    shutil.rmtree(tmp_path / "wide")
    new = frame(tmp_path / "new.jpg", "red", (0, 0, 200, 200), 99, size=(800, 200))
    assert learner.learn([new], ["red"]).events[-1].images == tried.images + 1
    assert len(Learner(tmp_path / "model").explain(new).second_look) == 4


def test_boxes_mend_answers_and_every_command_agrees(learner, folder, tmp_path, mucil):
    boxes = folder / "boxes.csv"
    photos = sorted(folder.glob("test/*/*"))
    first, second = learner.predict(photos), learner.predict(photos, boxes=boxes)
    truth = [it.parent.name for it in photos]
    assert [it.label for it in second] == truth
    assert all(now.probability > was.probabilities[now.label] for was, now in zip(first, second, strict=True))
    assert [it.concepts for it in learner.predict(photos, second_look="off")] == [it.concepts for it in first]

    (md := tmp_path / "md.json").write_text(
        megadetector(*(detected(f"{it.parent.name}\\{it.name}", BOX) for it in photos))
    )
    printed = json.loads(mucil("predict", "model", *photos, "--boxes", md, "--format", "json"))
    assert [it["probability"] for it in printed] == pytest.approx([it.probability for it in second], abs=1e-4)
    held = Image.open(photos[0])
    assert learner.predict(held, boxes=[(held, *BOX)])[0].probability == pytest.approx(second[0].probability, abs=1e-3)
    assert learner.explain(photos[0], boxes=boxes).answer == second[0]
    assert "Second look: at 868, 168, 1092, 392" in mucil("explain", "model", photos[0], "--boxes", boxes)


def test_evaluate_and_sort_follow_the_boxes_even_to_the_wrong_subject(learner, tmp_path, mucil):
    photo = frame(tmp_path / "both/blue/a.jpg", "red", (0, 0, 1200, 900), seed=30)
    both = Image.open(photo)
    both.paste("blue", WINDOW)
    both.save(photo)
    (boxes := tmp_path / "boxes.csv").write_text(f"{photo},900,200,1060,360\n")
    for flags, label in (((), "red"), (("--boxes", boxes), "blue")):
        flags += ("--format", "json")
        assert json.loads(mucil("predict", "model", photo, *flags))[0]["label"] == label
        assert json.loads(mucil("sort", "model", photo, "--out", label, *flags))[0]["label"] == label
        assert json.loads(mucil("evaluate", "model", "both", *flags))["accuracy"] == (label == "blue")


def test_the_evidence_is_the_votes_of_all_looks_in_the_whole_photos_pixels(learner, folder, tmp_path):
    found = learner.explain(folder / "test/red/red0.jpg", boxes=folder / "boxes.csv", out=tmp_path / "why.png")
    assert found.second_look == [WINDOW]
    assert found.before["red"] == pytest.approx(found.answer.probability)
    assert sum(it.share for it in found.evidence) == pytest.approx(1)
    assert [np.sum(it.heat) for it in found.evidence] == pytest.approx([it.share for it in found.evidence])
    heat = np.sum([it.heat for it in found.evidence], axis=0)
    assert heat.shape == (48, 64)
    assert heat[8:21, 46:59].sum() > 0.5  # The window, which is 5% of the photo.
    for left, top, right, bottom in (found.evidence[0].box, found.answer.labels[0].box):
        assert BOX[0] < (left + right) / 2 < BOX[2]
        assert BOX[1] < (top + bottom) / 2 < BOX[3]
    learner.edit(name={found.evidence[0].motif: "the patch"})
    switched = learner.explain(folder / "test/red/red0.jpg", boxes=folder / "boxes.csv", off=["the patch"])
    assert switched.after["red"] < switched.before["red"]


def test_forcing_it_needs_no_photo_and_costs_small_ones_nothing(learner, tmp_path, windows, mucil):
    assert "is on, by your choice" in mucil("edit", "model", "--second-look", "on")
    learner.edit(rename={"blue": "navy"}, forget=learner.photos[0].path)
    assert learner.takes_second_look
    learner.predict(frame(tmp_path / "small.jpg", "red", (0, 0, 50, 50), 1, size=(699, 300)))
    wide = frame(tmp_path / "wide.jpg", "red", (1200, 100, 1300, 200), 1, size=(1400, 700))
    learner.predict(wide, second_look="off")
    learner.find(wide)
    learner.predict(wide, boxes=megadetector(detected("wide.jpg")).encode())
    assert not windows
    assert learner.explain(wide).second_look == [[0, 0, 700, 700], [700, 0, 1400, 700]]
    learner.edit(second_look="auto")
    assert not learner.takes_second_look


def test_a_lesson_keeps_boxes_in_records_and_tries_them(learner, folder):
    change = learner.learn(folder / "test", boxes=folder / "boxes.csv")
    kinds = {it.kind: it for it in change.events}
    assert (kinds["second_look_tried"].images, kinds["boxes_tried"].images) == (22, 6)
    assert kinds["boxes_tried"].right_with > kinds["boxes_tried"].right_without
    photo = folder / "test/red/red0.jpg"
    assert learner.explain(photo, second_look="on").second_look == [WINDOW]
    assert not learner.learn(folder / "test", boxes=folder / "boxes.csv").events
    moved = learner.learn(folder / "test", boxes=[(photo, 0, 0, 100, 100)])
    assert [(it.kind, it.images) for it in moved.events] == [("boxes_noted", 1), ("boxes_tried", 1)]


def test_the_export_says_that_it_takes_one_look(learner, folder, tmp_path, capsys):
    learner.edit(second_look="on")
    learner.export(tmp_path / "model.onnx")
    assert "takes no second look" in capsys.readouterr().err
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["lacks_second_look"] == "true"
    photo = frame(tmp_path / "wide.png", "red", (1000, 100, 1300, 400), 1, size=(1400, 700))
    (exported,) = session.run(["probabilities"], {"pixels": np.asarray(Image.open(photo))[None]})[0]
    off, on = (list(learner.predict(photo, second_look=it)[0].probabilities.values()) for it in ("off", "on"))
    assert np.abs(exported - off).max() < np.abs(exported - on).max() / 5


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("b.csv", "path,left,top,right,bottom\nred0.jpg,900,200,1300,360", "reaches outside the photo, which has 1200"),
        ("b.csv", "path,left,top,right,bottom\nred0.jpg,900,200,160,160", "is inverted"),
        ("b.csv", "path,left,top,right,bottom\nred0.jpg,900,x,1000,360", "line 2"),
        ("b.csv", "path,left,top,right,bottom\nother.jpg,0,0,9,9", "None of the paths"),
        ("b.json", megadetector(detected("red0.jpg", BOX))[:-9], "not valid JSON"),
        ("b.json", megadetector(detected("red0.jpg", (900, 200, 1300, 360))), "reaches outside its photo"),
        ("b.json", megadetector({"file": "red0.jpg"}), "neither a list of 'detections' nor a 'failure'"),
        ("b.json", megadetector({"file": "red0.jpg", "detections": [{"conf": 1, "bbox": [1]}]}), "not four numbers"),
        ("b.json", megadetector(detected("red0.jpg", BOX, conf=None)), "without a number as its 'conf'"),
        ("b.json", megadetector(detected("blue/red0.jpg", BOX)), "None of the paths"),
        ("b.json", megadetector(detector_metadata=[1]), "not as MegaDetector writes it"),
        ("b.json", '{"images": [{"id": 1, "file_name": "red0.jpg"}]}', "neither MegaDetector's 'file'"),
    ],
)
def test_bad_boxes_are_refused_and_change_nothing(folder, tmp_path, name, text, words):
    (file := tmp_path / name).write_text(text)
    learner = Learner(folder / "model")
    with pytest.raises(InputError, match=words):
        learner.sort(folder / "test", tmp_path / "sorted", boxes=file)
    with pytest.raises(InputError, match=words):
        learner.learn(folder / "test", boxes=file)
    assert learner.revision == 1
    assert not (tmp_path / "sorted").exists()


def test_what_is_unclear_or_impossible_is_refused(learner, folder, tmp_path, new):
    with pytest.raises(InputError, match=r"'0.jpg' could be .* Give its folder too"):
        learner.predict(folder / "train", boxes=megadetector(detected("0.jpg", BOX)).encode())
    with pytest.raises(InputError, match="is off"):
        learner.predict(folder / "test", boxes=folder / "boxes.csv", second_look="off")
    with pytest.raises(InputError, match="must be one of auto, on, off"):
        learner.edit(second_look=True)
    with pytest.raises(InputError, match="first look alone"):
        learner.evaluate(second_look="on")
    with pytest.raises(UnsupportedError, match="cannot take a second look"):
        new("ridge").learn(folder / "test", boxes=folder / "boxes.csv")


def test_a_second_look_sets_no_further_photo_aside(learner, folder, monkeypatch):
    learner.edit(set_aside="red", miss_rate=0.5)
    photo = frame(folder / "more/red.jpg", "red", (600, 0, 1200, 300), 1)
    boxes = [(photo, 800, 50, 960, 210)]
    first, second = (learner.predict(photo, boxes=it)[0].probabilities["red"] for it in (None, boxes))
    monkeypatch.setattr(Familiarity, "signals_of", lambda it, features: 0 * features[:, : len(it.limit.factors)])
    for threshold, expected in ((first / 2, True), ((first + second) / 2, False)):
        monkeypatch.setattr(Aside, "threshold", threshold)
        assert learner.predict(photo, boxes=boxes)[0].set_aside == expected


def test_a_multi_label_model_is_tried_and_takes_boxes_when_it_answers(default, folder):
    learner = default()
    lesson = {"multi_label": True, "concepts": {it: [it] for it in COLOURS}, "about": "a colour"}
    with pytest.raises(UnsupportedError, match="names none"):
        learner.learn(folder / "test", boxes=folder / "boxes.csv", **lesson)
    assert [it.images for it in learner.learn(folder / "train", **lesson).events if "tried" in it.kind] == [16]
    photo = folder / "test/red/red0.jpg"
    found = learner.explain(photo, boxes=folder / "boxes.csv")
    assert found.answer == learner.predict(photo, boxes=folder / "boxes.csv")[0]
    assert found.answer.probabilities["red"] > learner.predict(photo)[0].probabilities["red"]
    assert sum(it.share for it in found.evidence_by_label["red"]) == pytest.approx(1)


def test_a_written_file_follows_the_boxes_and_is_not_gone_on_with_under_others(learner, folder, tmp_path):
    photos = shutil.copytree(folder / "test", tmp_path / "test")
    boxes = Path(shutil.copy(folder / "boxes.csv", tmp_path))
    (photos / "red" / "red1.jpg").write_bytes(b"")
    options = {"out": tmp_path / "a.jsonl", "skip_damaged": True}
    learner.predict(photos, boxes=boxes, **options)
    rows = [json.loads(it) for it in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [it["label"] for it in rows] == ["blue"] * 3 + ["red", None, "red"]
    assert learner.predict(photos, boxes=boxes, **options).new == 0
    boxes.write_text("".join(boxes.read_text().splitlines(keepends=True)[:-1]))
    for other in (boxes, None):
        with pytest.raises(InputError, match="another choice of `boxes`"):
            learner.predict(photos, boxes=other, **options)
