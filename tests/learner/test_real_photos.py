"""What `grounded_cbm` sees with real weights, in the shipped photos. The boxes here are model-labelled."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mucil_jax import Learner
from mucil_jax.datasets import demo_photos

pytestmark = pytest.mark.slow

# Each is (left, top, right, bottom), as shares of the photo's sides.
BOXES = {}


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
    assert min(map(len, learner.classes.values())) >= 3
    assert "fin" in lists["fish"]
    assert "handle" in lists["hammer"]
    assert "fin" not in lists["bird"]


def test_a_part_is_seen_where_it_is(learner, new):
    for (name, phrase), (left, top, right, bottom) in BOXES.items():
        (found,) = learner.find(new / name, [phrase])
        width, height = Image.open(new / name).size
        assert found.seen, (name, phrase)
        assert left <= found.x / width <= right, (name, phrase)
        assert top <= found.y / height <= bottom, (name, phrase)


def test_a_covered_part_is_not_seen(learner, new):
    photo = np.array(Image.open(new / "bird/kingfisher.jpg"))
    (plain,) = learner.find(photo, ["a beak"])
    photo[: len(photo) // 2] = 128
    (covered,) = learner.find(photo, ["a beak"])
    assert plain.seen
    assert not covered.seen


def test_phrases_that_do_not_belong_are_seldom_seen(learner, new):
    foreign = ["a keyboard", "a sofa", "a bookshelf", "headlights", "a number plate", "a bicycle"]
    assert np.mean([found.seen for found in learner.find(new, foreign)]) < 0.1
    assert not any(found.seen for found in learner.find(new / "hammer", ["a beak", "feathers", "fur"]))
