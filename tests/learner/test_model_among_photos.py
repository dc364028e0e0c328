"""A model that is kept in the folder of its photos, or that is named in their place."""

import shutil

import pytest

from mucil_jax import InputError, Learner, run
from tests import tiny


@pytest.fixture
def photos(colours, encoders, tmp_path):
    """Class folders, with their model beside them."""
    folder = shutil.copytree(colours / "train", tmp_path / "among")
    Learner(folder / "model", tiny.learner_settings(encoders)).learn(folder, concepts=tiny.CONCEPTS)
    return folder


def test_its_records_are_not_read_as_a_table_of_labels(photos):
    tiny.write_image(photos / "red" / "new.png", seed=9999)
    learner = Learner(photos / "model")
    learner.learn(photos)
    assert len(learner.photos) == 31
    assert learner.evaluate(photos).left_out == {"learned by the model": 31}


def test_swapping_the_model_and_the_photos_is_named_as_the_cause(photos):
    with pytest.raises(InputError, match="The model comes before the images"):
        Learner(photos).learn(photos / "model")


def test_a_benchmark_does_not_take_it_for_a_workdir(photos, colours, encoders):
    with pytest.raises(InputError, match=r"holds a model\.json"):
        run(tiny.settings(colours, encoders), photos / "model")
    assert not (photos / "model" / "run.json").exists()
