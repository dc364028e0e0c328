"""What a model's records hold, and how little of them a change reads and writes."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mucil_jax import InputError
from mucil_jax.learner import lessons
from mucil_jax.methods.grounded import memory
from mucil_jax.model.folder import ModelFolder
from mucil_jax.runtime.shared_files import SharedFile
from tests import tiny


def shards_of(folder, revision):
    return json.loads((folder / "revisions" / f"{revision:04d}" / "revision.json").read_text())["shards"]


def files_of(shards):
    return {name for shard in shards for name in (shard["records"], *shard["features"].values())}


def of_kind(learner, kind):
    return [label for label in learner.labels if label.kind == kind]


def test_a_lesson_writes_only_its_new_records(default, colours, tmp_path):
    photos = sorted(colours.glob("train/*/*"))
    default().learn(photos[:-2], [it.parent.name for it in photos[:-2]], concepts=tiny.CONCEPTS)
    first = shards_of(tmp_path / "model", 1)
    times = {name: (tmp_path / "model" / "shared" / name).stat().st_mtime_ns for name in files_of(first)}
    default().learn(photos, [it.parent.name for it in photos])
    *kept, added = shards_of(tmp_path / "model", 2)
    assert (kept, added["size"]) == (first, 2)
    assert times == {name: (tmp_path / "model" / "shared" / name).stat().st_mtime_ns for name in times}


@pytest.mark.parametrize("is_default", [False, True])
def test_a_rename_and_an_answer_read_no_record(new, default, colours, tmp_path, monkeypatch, is_default):
    opened = default if is_default else new
    opened().learn(colours / "train", concepts=tiny.CONCEPTS)
    read = set()
    contents = SharedFile.contents
    monkeypatch.setattr(SharedFile, "contents", lambda file: (read.add(file.path.name), contents(file))[1])
    rows = SharedFile.checked_rows
    monkeypatch.setattr(SharedFile, "checked_rows", lambda file, *it: (read.add(file.path.name), rows(file, *it))[1])
    opened().edit(rename={"red": "crimson"})
    assert opened().predict(colours / "test" / "red" / "00.png")[0].label == "crimson"
    records = files_of(shards_of(tmp_path / "model", 2))
    assert read and not read & records  # noqa: PT018

    opened().edit(forget=colours / "train" / "red" / "00.png")
    assert records <= read


def test_the_steps_leave_the_old_model_as_it_was(taught, colours, tmp_path, monkeypatch):
    (colours / "train" / "red" / "00.png").rename(colours / "train" / "blue" / "moved.png")
    tiny.write_image(colours / "train" / "red" / "new.png", seed=99)
    first_stage = lessons._first_stage
    models = []

    def twice(*arguments):
        models.extend(first_stage(*arguments) for _ in range(2))
        assert ModelFolder(tmp_path / "model").current().number == 1
        return models[-1]

    monkeypatch.setattr(lessons, "_first_stage", twice)
    assert [it.kind for it in taught.learn(colours / "train").events] == ["images_learned", "image_relabelled"]
    one, other = models
    assert list(one.archive.records) == list(other.archive.records)
    np.testing.assert_array_equal(one.state.model["weights"], other.state.model["weights"])


def test_each_label_has_its_source(default, colours, tmp_path):
    red = colours / "train" / "red"
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS, photo_concepts={red / "00.png": {"warm": False}})
    learner.learn([tiny.write_image(tmp_path / "a.png", seed=50)], ["red"])
    table = tmp_path / "labels.csv"
    table.write_text(f"path,label\n{tiny.write_image(tmp_path / 'b.png', seed=51)},red\n")
    learner.learn(table)
    learner.edit(relabel={red / "01.png": "blue"}, photo_concepts={red / "00.png": {"cool": True}})
    learner.edit(merge={"red": "white"})
    found = {(it.path, it.name): (it.source.kind, it.source.path, it.is_shown) for it in default().labels}
    assert found[str(red / "00.png"), "white"] == ("folder", str(red / "00.png"), True)
    assert found[str(red / "00.png"), "warm"] == ("program", "", False)
    assert found[str(red / "00.png"), "cool"] == ("correction", "", True)
    assert found[str(red / "01.png"), "blue"] == ("correction", "", True)
    assert found[str(tmp_path / "a.png"), "white"] == ("program", "", True)
    assert found[str(tmp_path / "b.png"), "white"] == ("table", str(table), True)


def test_boxes_are_kept_in_pixels_and_follow_their_photo(new, tmp_path):
    folder = tmp_path / "coco"
    names = ["red", "red", "blue", "blue"]
    photos = [tiny.write_image(folder / f"{at}.png", tiny.COLOURS[name], seed=at) for at, name in enumerate(names)]
    learner = new()
    learner.learn(photos[:1], ["red"], concepts=tiny.CONCEPTS)
    width, height = Image.open(photos[0]).size
    coco = {
        "images": [{"id": at, "file_name": it.name, "width": width, "height": height} for at, it in enumerate(photos)],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}],
        "annotations": [{"image_id": at, "category_id": 1 + at // 2, "bbox": [at, 1, 2, 3]} for at in range(4)],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    assert "Noted the boxes in 1 image." in learner.learn(folder, concepts=tiny.CONCEPTS).summary
    assert learner.learn(folder).summary == []
    learner.edit(relabel={photos[1]: "blue"}, rename={"red": "rose"})
    boxes = of_kind(new(), "box")
    assert [(it.name, it.place) for it in boxes] == [
        (name, (at, 1, at + 2, 4)) for at, name in enumerate(["rose", "blue", "blue", "blue"])
    ]
    assert {it.source.path for it in boxes} == {str(folder / "_annotations.coco.json")}

    coco["annotations"][3]["bbox"][0] = width + 1
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    with pytest.raises(InputError, match=r"a box around 'blue' lies outside .*3\.png"):
        learner.learn(folder)
    assert of_kind(new(), "box") == boxes


@pytest.fixture
def clicked(default, colours):
    """A model with clicks on a learned photo and on one that it has not learned; and those two photos."""
    learned = colours / "train" / "red" / "00.png"
    other = colours / "test" / "red" / "00.png"
    default().learn(colours / "train", concepts=tiny.CONCEPTS | {"red": ["red spot", "a stem"]})
    default().edit(points=[(learned, "spot", 1.5, 2), (learned, "stem", 3, 3), (other, "spot", 4, 5)])
    return learned, other


def test_clicks_keep_their_coordinates_and_teach_another_model_alike(default, clicked, colours):
    learned, other = map(str, clicked)
    default().edit(points=[(learned, "spot", 6, 2), (learned, "spot", 7, 1)])
    expected = [(learned, "stem", 3, 3), (learned, "spot", 6, 2), (learned, "spot", 7, 1), (other, "spot", 4, 5)]
    assert default().points == expected
    assert len(default().photos) == 30

    second = default("second")
    second.learn(colours / "train", concepts=default().classes)
    unclicked = second.maps(other, ["red spot"])[0].heat
    second.edit(points=default().points)
    heat = default().maps(other, ["red spot"])[0].heat
    np.testing.assert_allclose(second.maps(other, ["red spot"])[0].heat, heat, atol=1e-3)
    assert not np.allclose(unclicked, heat, atol=1e-3)

    default().learn([other], ["red"])
    assert default().points == expected
    assert [it.kind for it in default().labels if it.path == other] == ["class", "point"]


@pytest.mark.parametrize("how", ["forget", "file is gone", "turned copy", "remove", "drop_records"])
def test_clicks_go_with_their_photo(default, clicked, tmp_path, how):
    learned, other = clicked
    if how == "turned copy":
        tags = Image.Exif()
        tags[274] = 6
        Image.open(learned).save(tmp_path / "turned.png", exif=tags)
        default().edit(points=[(tmp_path / "turned.png", "spot", 2, 2)])
        assert default().points[-1].path == str(tmp_path / "turned.png")
    if how == "file is gone":
        shutil.rmtree(learned.parents[2])
    edit = {"remove": {"remove": "red", "forget": other}, "drop_records": {"drop_records": True}}
    default().edit(**edit.get(how, {"forget": [learned, other]}), purge=True)
    assert default().points == []
    saved = b"".join(path.read_bytes() for path in (tmp_path / "model").rglob("*") if path.is_file())
    assert not any(it in saved for it in (b"red/00.png", b"turned"))
    clicks = ModelFolder(tmp_path / "model").current().saved.model.state.info["clicks"]
    assert len(clicks) == (3 if how == "drop_records" else 0)


def test_clicks_are_replaced_and_forgotten_after_their_photo_is_tagged(default, clicked):
    learned, other = clicked
    tags = Image.Exif()
    tags[270] = "A caption"
    Image.open(other).copy().save(other, exif=tags)
    default().edit(points=[(other, "spot", 6, 6)])
    assert [it[1:] for it in default().points if it.path == str(other)] == [("spot", 6, 6)]
    default().edit(forget=other)
    assert {it.path for it in default().points} == {str(learned)}

    default().undo()
    default().learn([other], ["red"])
    default().edit(points=[(other, "spot", 2, 2)])
    assert [it[1:] for it in default().points if it.path == str(other)] == [("spot", 2, 2)]


def test_sketches_read_a_few_at_a_time_give_the_same_model(default, colours, monkeypatch):
    monkeypatch.setattr(memory, "_KEPT_IN_ALL", 15)
    whole, in_parts = (default(name, **{"options.sketches": 2}) for name in ("whole", "in parts"))
    whole.learn(colours / "train", concepts=tiny.CONCEPTS)
    monkeypatch.setattr(memory, "_SKETCHES_AT_ONCE", 4)
    in_parts.learn(colours / "train", concepts=tiny.CONCEPTS)
    tiny.assert_same_answers(whole, in_parts, tolerance=1e-6)
    assert whole.find(tiny.mixed_colours()) == in_parts.find(tiny.mixed_colours())
