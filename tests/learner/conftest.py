import shutil

import pytest

from mucil_jax import Learner
from tests import tiny


@pytest.fixture
def new(tmp_path, encoders):
    """Makes a learner on the tiny encoders."""
    return lambda name="model", **more: Learner(tmp_path / name, tiny.learner_settings(encoders, **more))


@pytest.fixture
def lesson(tmp_path, colours):
    """Copies the training images of some classes into a folder of their own."""

    def copy(name, *classes):
        for label in classes:
            shutil.copytree(colours / "train" / label, tmp_path / name / label)
        return tmp_path / name

    return copy


@pytest.fixture
def taught(new, colours):
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    return learner
