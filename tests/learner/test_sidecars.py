"""From `predict` to a photo manager or Timelapse, and from a photo manager back to `learn` and `evaluate`."""

import json

import pytest
from PIL import Image

from mucil_jax import Answer, InputError, Presence
from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import guessed
from mucil_jax.learner.answering import Answerer
from tests import cameras, tiny
from tests.files.test_xmp import flat
from tests.folders import snapshot

WHOLE = [0, 0, 1, 1]


def guesses(photo):
    return guessed(Packet(photo.with_name(f"{photo.name}.xmp").read_bytes(), photo))


@pytest.fixture
def card(tmp_path):
    """Three new photos in one folder: two red and a blue."""
    colours = [tiny.COLOURS[name] for name in ("red", "red", "blue")]
    return [tiny.write_image(tmp_path / f"card/{at}.png", it, 900 + at) for at, it in enumerate(colours)]


def test_guesses_go_out_and_only_peoples_keywords_come_back(copied, mucil, card):
    pixels = [it.read_bytes() for it in card]
    assert mucil("predict", "model", "card", "--xmp") == mucil("predict", "model", "card")
    assert list(map(guesses, card)) == [["red"], ["red"], ["blue"]]
    assert len(copied.predict(card[0].parent.glob("*"))) == 3
    assert [it.read_bytes() for it in card] == pixels
    for command in ("learn", "evaluate"):
        assert "3 images with only a model's guess" in mucil(command, "model", "card", "--layout", "xmp", status=1)

    sidecars = [it.with_suffix(".png.xmp") for it in card]
    sidecars[0].write_text(flat("red (mucil guess)", "red"))
    sidecars[1].write_text(flat("red (mucil guess)", "green"))
    score = copied.evaluate(card[0].parent, layout="xmp")
    assert (score.images, score.accuracy) == (2, 0.5)

    def learned():
        copied.learn(card[0].parent, layout="xmp")
        return [it.label for it in copied.photos if "card" in it.path]

    assert learned() == ["red", "green"]
    sidecars[1].write_text(flat("red"))
    assert learned() == ["red", "red"]
    copied.edit(rename={"blue": "navy/<ink>"})
    copied.predict(card, xmp=True)
    assert list(map(guesses, card)) == [[], [], ["navy/<ink>"]]


def test_what_cannot_get_a_sidecar_is_refused_before_any_photo_is_encoded(copied, card, monkeypatch):
    monkeypatch.delattr(Answerer, "_reading")
    with pytest.raises(InputError, match="image 1 is in memory"):
        copied.predict([card[0], card[1].read_bytes()], xmp=True)
    for photo in card[1:]:
        photo.with_suffix(".xmp").write_text("<x:xmpmeta")
    before = snapshot(card[0].parent)
    with pytest.raises(InputError, match=r"1\.xmp cannot be parsed.* The same goes for '.*2\.xmp'"):
        copied.predict(card, xmp=True)
    assert snapshot(card[0].parent) == before


def answer(path, chances, present=None, status="ok", **more):
    """Makes an answer. `present` has each present class's box, and is by default the likeliest class without one."""
    label = max(chances, key=chances.get)
    present = {label: None} if present is None else present
    labels = [Presence(label=name, probability=chances[name], box=box) for name, box in present.items()]
    fixed = {"concepts": {}, "runner_up": None, "runner_up_probability": None, "class_id": 0, "revision": 1}
    own = {"label": label, "probability": chances[label], "probabilities": chances, "labels": labels}
    return Answer(path=str(path), status=status, **fixed, **own, **more)


def detected(recognitions):
    """Returns each file's detections as (category, confidence, box, classes with their confidences)."""
    categories, classes = recognitions["detection_categories"], recognitions["classification_categories"]
    return {
        row["file"]: [
            (
                categories[it["category"]],
                it["conf"],
                it["bbox"],
                [(classes[k], p) for k, p in it.get("classifications", [])],
            )
            for it in row["detections"]
        ]
        for row in recognitions["images"]
    }


def test_timelapse_gets_relative_boxes_and_no_detection_in_an_empty_photo(copied, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "fox.jpg", exif=turned)  # 200 wide, once upright.

    def of(name, fox, empty, person, **more):
        return answer(tmp_path / name, {"person": person, "Empty": empty, "fox/kit": fox}, **more)

    answers = [
        of("fox.jpg", 0.7, 0.1, 0.2, present={"fox/kit": (50, 10, 150, 104)}),
        of("cam 1/empty.jpg", 0.06, 0.9, 0.04),
        of("doubt.jpg", 0.01, 0.99, 0.0, status="unfamiliar"),
        of("walker.jpg", 0.1, 0.1, 0.8),
    ]
    found = copied.as_timelapse(answers)
    assert detected(found) == {
        "fox.jpg": [("animal", 0.9, [0.25, 0.1, 0.5, 0.9], [("fox/kit", 0.7)])],
        "cam 1/empty.jpg": [],
        "doubt.jpg": [("animal", 0.05, WHOLE, [("fox/kit", 0.01)])],
        "walker.jpg": [("person", 0.9, WHOLE, [])],
    }
    assert found["classification_categories"] == {"1": "fox/kit"}  # Timelapse would refuse "person" here.
    assert found["info"]["detector_metadata"]["typical_detection_threshold"] <= 0.05
    with pytest.raises(InputError, match="must hold all the photos"):
        copied.as_timelapse(answers, tmp_path / "cam 1")
    with pytest.raises(InputError, match="by their paths"):
        copied.as_timelapse(copied.predict(tiny.mixed_colours(1)))


def test_each_file_of_an_event_gets_its_answer(copied, mucil, tmp_path, card):
    copied.edit(rename={"blue": "empty"})
    red, _, blue = map(Image.open, card)
    camera = tmp_path / "season/cam1"
    shots = [camera / it for it in ("a.jpg", "b.jpg", "c.jpg", "d.avi")]
    for path, picture, time in zip(shots, (blue, red, blue), ("06:00:00", "06:00:02", "09:00:00"), strict=False):
        cameras.shoot(path, picture, f"01 {time}")
    cameras.film(shots[3], [blue] * 7 + [red], rate=4)

    found = json.loads(mucil("predict", "model", "season", "--bursts", "--xmp", "--format", "timelapse"))
    assert list(map(guesses, shots)) == [["red"], ["red"], ["empty"], ["red"]]
    assert ["guess: burst" in it.with_suffix(".jpg.xmp").read_text("utf-8") for it in shots[:2]] == [True, False]
    best = {name: [it[3][0][0] for it in own] for name, own in detected(found).items()}
    assert best == {"cam1/a.jpg": ["red"], "cam1/b.jpg": ["red"], "cam1/c.jpg": [], "cam1/d.avi": ["red"]}
    video = found["images"][-1]
    assert (video["frame_rate"], video["frames_processed"]) == (4, list(range(8)))
    assert video["detections"][0]["frame_number"] == 7
    assert "--bursts" in mucil("predict", "model", "season", "--by-day", "--format", "timelapse", status=1)
