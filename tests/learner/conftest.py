import functools
import shutil

import pytest

from mucil_jax import Learner
from mucil_jax.cli.commands import main
from mucil_jax.methods.closed_form import ridge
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


@pytest.fixture(scope="session")
def _taught_once(tmp_path_factory, encoders):
    folder = tmp_path_factory.mktemp("taught")
    learner = Learner(folder / "model", tiny.learner_settings(encoders))
    learner.learn(tiny.write_colours(folder / "colours") / "train", concepts=tiny.CONCEPTS)
    return folder / "model"


@pytest.fixture
def copied(_taught_once, tmp_path):
    """A copy, in `model`, of a model that has learned the same images as `colours` has, from another folder."""
    return Learner(shutil.copytree(_taught_once, tmp_path / "model"))


@pytest.fixture
def taught(new, colours):
    """A model that has just learned `colours`, and so knows the images' paths."""
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    return learner


@pytest.fixture
def mucil(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        assert "\x1b" not in printed.out + printed.err
        return printed.err if status else printed.out

    return call


@pytest.fixture
def default(tmp_path, encoders, monkeypatch):
    """Makes a learner on the tiny encoders and SigLIP, with no method named. A ridge classifier is kept narrow."""
    monkeypatch.setattr(ridge, "WIDTH", 100)
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    return lambda name="model", **more: Learner(tmp_path / name, settings | more)


@pytest.fixture
def grounded(default):
    """Likewise, with the method `grounded_cbm`."""
    return functools.partial(default, method="grounded_cbm")
