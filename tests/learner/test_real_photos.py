"""What the default method sees with real weights, in the shipped photos. The boxes here are model-labelled."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession
from PIL import Image

from mucil_jax import Learner
from mucil_jax.datasets import demo_photos
from mucil_jax.model.status import STATUSES
from mucil_jax.runtime import storage

pytestmark = pytest.mark.slow

# Each is (left, top, right, bottom), as shares of the photo's sides.
BOXES = {
    ("bird/kingfisher.jpg", "a beak"): (0.44, 0.14, 0.68, 0.32),
    ("bird/duck.jpg", "a beak"): (0.65, 0.25, 0.85, 0.46),
    ("bird/heron.jpg", "a beak"): (0.45, 0.5, 0.7, 0.67),
    ("fish/fish2.jpg", "an eye"): (0.14, 0.39, 0.32, 0.58),
    ("fish/fish3.jpg", "an eye"): (0.17, 0.39, 0.35, 0.58),
    ("hammer/hammer1.jpg", "a metal head"): (0.69, 0.38, 0.98, 0.97),
    ("hammer/hammer3.jpg", "a wooden handle"): (0.0, 0.38, 0.72, 0.93),
    ("hoofed_animal/horse.jpg", "a mane"): (0.32, 0.05, 0.65, 0.45),
    ("hoofed_animal/sheep.jpg", "ears"): (0.37, 0.06, 0.7, 0.25),
}


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """The photos that are not learned."""
    folder = tmp_path_factory.mktemp("photos")
    demo_photos.export(folder)
    return folder / "new"


@pytest.fixture(scope="module")
def learner(new):
    """A model that has had two lessons, with no concept file."""
    learner = Learner(new.parent / "model")
    for lesson in (new.parent / "animals", new.parent / "things"):
        learner.learn(lesson)
        shutil.rmtree(lesson)
    return learner


def test_it_learns_from_photos_alone_and_chooses_lists_that_suit_them(learner, new):
    assert learner.evaluate(new).accuracy >= 14 / 15
    lists = {name: " ".join(own) for name, own in learner.classes.items()}
    # SigLIP finds no phrase that clearly suits horses, sheep and ibexes alike, and none is made up.
    assert {name for name, own in learner.classes.items() if len(own) < 3} <= {"hoofed_animal"}
    assert "fin" in lists["fish"]
    assert "handle" in lists["hammer"]
    assert "fin" not in lists["bird"]


def test_a_part_is_seen_where_it_is(learner, new):
    missed = []
    for (name, phrase), (left, top, right, bottom) in BOXES.items():
        (found,) = learner.find(new / name, [phrase])
        width, height = Image.open(new / name).size
        assert found.seen, (name, phrase)
        if not (left <= found.x / width <= right and top <= found.y / height <= bottom):
            missed.append((name, phrase))
    assert len(missed) <= 1, missed  # The point for the heron's beak is one patch too high.


@pytest.mark.parametrize(("name", "phrase"), [("fish/fish2.jpg", "an eye"), ("hoofed_animal/nubian_ibex.jpg", "horns")])
def test_a_covered_part_is_not_seen(learner, new, name, phrase):
    photo = np.array(Image.open(new / name))
    (plain,) = learner.find(photo, [phrase])
    photo[: len(photo) * 2 // 3, : photo.shape[1] * 2 // 3] = 128
    (covered,) = learner.find(photo, [phrase])
    assert plain.seen
    assert not covered.seen


def test_phrases_that_do_not_belong_are_seldom_seen(learner, new):
    foreign = ["a keyboard", "a sofa", "a bookshelf", "headlights", "a number plate", "a bicycle"]
    assert np.mean([found.seen for found in learner.find(new, foreign)]) < 0.1
    assert not any(found.seen for found in learner.find(new / "hammer", ["a beak", "feathers", "fur"]))


def test_a_new_phrase_is_found_by_what_it_says_and_not_by_its_colour(learner, new):
    found = learner.find(new, ["a horse", "a blue sky"])  # The model has chosen "blue sky" as a concept.
    horses, skies = (sorted(found[start::2], key=lambda it: -it.score) for start in (0, 1))
    assert [Path(it.path).name for it in horses if it.seen] == ["horse.jpg"]
    assert {Path(it.path).name for it in skies[:2] if it.seen} == {"windmill1.jpg", "windmill3.jpg"}
    assert not any(it.seen for it in skies if Path(it.path).parent.name in ("bird", "fish"))
    assert not learner.find(np.array(Image.open(skies[0].path).convert("L").convert("RGB")), ["a blue sky"])[0].seen


def test_with_the_right_subject_a_bird_without_its_head_has_no_beak(learner, new, tmp_path):
    """While the subject is "something", the rest of the bird is enough for "a beak"."""
    learner = Learner(shutil.copytree(new.parent / "model", tmp_path / "model"))
    learner.edit(about="a bird")
    assert "a beak" not in learner.classes["bird"]
    photo = np.array(Image.open(new / "bird/kingfisher.jpg"))
    assert learner.find(photo, ["a beak"])[0].seen
    photo[: len(photo) // 2] = 128
    assert not learner.find(photo, ["a beak"])[0].seen


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm", "ridge_cbm"])
def test_the_exported_file_answers_as_the_library_does(learner, new, tmp_path, method):
    if method != "region_votes":
        lists = learner.classes
        learner = Learner(tmp_path / "model", {"method": method})
        learner.learn(storage.RESOURCES / "photos" / "train", concepts=lists)
    learner.export(tmp_path / "model.onnx")
    # At the encoder's own size, where neither resizes, only the rounding of the products differs.
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in sorted(new.glob("*/*.jpg"))])
    wanted = ["probabilities", "label", "status", "maps"]
    probabilities, labels, statuses, maps = InferenceSession(tmp_path / "model.onnx").run(wanted, {"pixels": pixels})
    answers = learner.predict(pixels)
    assert [list(learner.classes)[it] for it in labels] == [it.label for it in answers]
    assert [STATUSES[it] for it in statuses] == [it.status for it in answers]
    np.testing.assert_allclose(probabilities.max(axis=1), [it.probability for it in answers], atol=1e-3)
    drawn = [
        it.heat for it in learner.maps(pixels[0], dict.fromkeys(it for own in learner.classes.values() for it in own))
    ]
    np.testing.assert_allclose(maps[0].clip(0), drawn, atol=1e-4 + 0.01 * np.max(drawn))
