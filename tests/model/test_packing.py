"""A revision is as small as what it has learned, gives all of it back, and shares what has not changed."""

import jax
import numpy as np
import pytest

from mucil_jax import Learner, Prediction, State
from mucil_jax.methods.registry import METHODS
from mucil_jax.model import packing, saving
from mucil_jax.model.folder import ModelFolder
from tests import tiny


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("method", "more", "keep_records", "most_kilobytes"),
    [
        ("region_votes", {}, True, 650),
        ("grounded_cbm", {}, True, 650),
        ("ridge_cbm", {"options.width": 1000}, True, 200),
        ("ridge_cbm", {"options.width": 1000}, False, 400),
        ("ridge_cbm", {"options.width": 40}, False, 60),
    ],
)
def test_a_revision_is_small_whole_and_shared_by_a_rename(
    colours, encoders, tmp_path, monkeypatch, method, more, keep_records, most_kilobytes
):
    saved = []
    save = saving.save_revision
    monkeypatch.setattr(saving, "save_revision", lambda *it: (saved.append(it[1]), save(*it)))
    text = encoders / ("bert" if method == "ridge_cbm" else "siglip")
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(text)}
    learner = Learner(tmp_path / "model", names | {"method": method} | more)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS, keep_records=keep_records)
    learned = saved[-1]  # A lesson in two stages saves twice.
    first = size(tmp_path / "model")
    assert first < 1000 * most_kilobytes

    arrays = set((tmp_path / "model" / "shared").glob("*.npy"))
    learner.edit(rename={"red": "crimson"})
    learner.edit(rename={"blue": "navy"})
    each = 50_000 if method == "region_votes" else 45_000  # JSON, and arrays too small to share.
    assert size(tmp_path / "model") - first < 2 * each
    assert set((tmp_path / "model" / "shared").glob("*.npy")) == arrays != set()
    loaded = ModelFolder(tmp_path / "model").current().saved.whole()
    trees = [(it.state.memory, vars(it.statistics)) for it in (loaded, learned)]
    jax.tree.map(lambda found, expected: np.testing.assert_allclose(found, expected, atol=1e-9, strict=True), *trees)


def test_turning_records_off_keeps_what_they_stood_for(colours, encoders, tmp_path):
    whole, stepwise = (Learner(tmp_path / name, tiny.learner_settings(encoders)) for name in ("whole", "stepwise"))
    whole.learn(colours / "train", concepts=tiny.CONCEPTS)
    paths = sorted(colours.glob("train/*/*"))
    for part in (paths[:12], paths[12:]):
        stepwise.learn(part, [it.parent.name for it in part], concepts=tiny.CONCEPTS)
        stepwise.edit(drop_records=True)
    for one, other in zip(whole.predict(tiny.mixed_colours()), stepwise.predict(tiny.mixed_colours()), strict=True):
        assert one.concepts == pytest.approx(other.concepts, abs=1e-4)


def test_a_plug_ins_memory_may_be_one_array(colours, encoders, tmp_path, monkeypatch):
    class Means:
        input = "pooled"
        defaults = {"replay.strategy": "none"}  # noqa: RUF012

        def __init__(self, config):
            pass

        def learn(self, state, experience):
            return State(model=np.eye(5)[0], memory=np.arange(3))

        def predictor(self, model, known):
            return lambda pooled: Prediction(np.tile(model, (len(pooled), 1)))

    monkeypatch.setitem(METHODS._entries, "means", Means)
    Learner(tmp_path / "model", tiny.learner_settings(encoders, "means")).learn(
        colours / "train", concepts=tiny.CONCEPTS
    )
    assert ModelFolder(tmp_path / "model").current().saved.whole().state.memory.tolist() == [0, 1, 2]


def test_sums_of_other_images_are_not_left_to_the_records(colours, encoders, tmp_path):
    Learner(tmp_path / "model", tiny.learner_settings(encoders)).learn(colours / "train", concepts=tiny.CONCEPTS)
    model = ModelFolder(tmp_path / "model").current().saved.whole()
    archive = model.archive
    sums = vars(model.statistics) | {"gram": 2 * model.statistics.gram}
    found = packing.unpacked(packing.packed(sums, archive.records), archive.records)
    np.testing.assert_allclose(found["gram"], sums["gram"], atol=1e-12)
