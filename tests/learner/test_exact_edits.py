"""With the default method, every way to the same photos and labels ends in the same votes."""

import shutil

import numpy as np
import pytest

from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.votes import solving
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits
from mucil_jax.model.folder import ModelFolder
from tests import tiny

GREY = np.full((8, 8, 3), 128, np.uint8)


def saved(learner):
    return ModelFolder(learner._folder.path).read(lambda revision: revision.saved.whole())


def images_of(colours, *classes):
    paths = [path for name in classes for path in sorted((colours / "train" / name).iterdir())]
    return paths, [path.parent.name for path in paths]


def assert_same_votes(one, other):
    """Checks that two models have kept the same photos under the same classes, and vote alike on them."""
    found = []
    for model in (saved(one), saved(other)):
        sample = solving.sample_in(model.state)
        classes = np.array(model.known.classes)
        logits = class_logits(Classifier.of(model.state.model).log_votes(Scene.of(sample.sketches)))
        found.append((sample.keys, classes[sample.labels], logits[:, classes.argsort()]))
        motifs = Motifs.of(model.state).all
        assert {it.key for motif in motifs for it in motif.examples} <= set(sample.keys.tolist())
        assert set(model.state.memory["members"][:, 1]) <= set(sample.keys)
        shares = np.bincount([it.label for it in motifs], [it.share for it in motifs])
        np.testing.assert_allclose(shares, np.ones(len(classes)), atol=1e-4)
    np.testing.assert_equal(found[0][:2], found[1][:2])
    np.testing.assert_allclose(found[0][2], found[1][2], atol=0.05)


@pytest.mark.parametrize("drops_records", [False, True])
def test_lessons_in_any_order_make_one_model_without_the_old_photos(
    default, lesson, colours, monkeypatch, tmp_path, drops_records
):
    monkeypatch.setattr(solving, "_LEAST_OF_A_CLASS", 1)
    whole, stepwise = (default(name, **{"options.photos": 20}) for name in ("whole", "stepwise"))
    whole.learn(colours / "train", concepts=tiny.CONCEPTS)
    assert saved(whole).config.method == "region_votes"
    paths, labels = images_of(colours, "white", "red")
    stepwise.learn(paths[::2], labels[::2], concepts=tiny.CONCEPTS)
    if drops_records:
        stepwise.edit(drop_records=True)
    stepwise.learn(lesson("second", "yellow", "blue"), concepts=tiny.CONCEPTS)
    shutil.rmtree(tmp_path / "second")
    rest = images_of(colours, "green")
    stepwise.learn(paths[1::2] + rest[0], labels[1::2] + rest[1], concepts=tiny.CONCEPTS)
    assert_same_votes(whole, stepwise)
    assert len(solving.sample_in(saved(stepwise).state).keys) == 20
    assert stepwise.evaluate(colours / "test").accuracy == 1


def test_each_edit_gives_the_model_of_the_corrected_data_and_can_be_undone(default, colours, tmp_path):
    paths, labels = images_of(colours, *tiny.COLOURS)
    truth = dict(zip(paths, ["green", *labels[1:]], strict=True))
    edited = default("edited")
    edited.learn(list(truth), list(truth.values()), concepts=tiny.CONCEPTS)
    first = edited.predict(tiny.mixed_colours())
    steps = [
        ({"relabel": {paths[0]: "red"}}, lambda path, label: "red" if path == paths[0] else label),
        ({"forget": paths[7]}, lambda path, label: None if path == paths[7] else label),
        ({"merge": {"yellow": "red"}}, lambda path, label: "red" if label == "yellow" else label),
        ({"remove": "green"}, lambda path, label: None if label == "green" else label),
    ]
    for number, (edit, corrected) in enumerate(steps):
        edited.edit(**edit)
        truth = {path: new for path, label in truth.items() if (new := corrected(path, label))}
        fresh = default(f"fresh {number}")
        fresh.learn(list(truth), list(truth.values()), concepts=tiny.CONCEPTS)
        assert_same_votes(edited, fresh)
    for _ in steps:
        edited.undo()
    assert edited.predict(tiny.mixed_colours()) == first


def test_forgetting_a_kept_photo_brings_another_into_a_full_sample(default, colours, monkeypatch):
    monkeypatch.setattr(solving, "_LEAST_OF_A_CLASS", 1)
    edited, fresh = (default(name, **{"options.photos": 6}) for name in ("edited", "fresh"))
    edited.learn(*images_of(colours, "red", "green", "blue"), concepts=tiny.CONCEPTS)
    records = list(edited._folder.current().saved.archive.records)
    gone = min(records, key=lambda it: key_of(it.digest)).path
    edited.edit(forget=gone)
    kept = [path for path in images_of(colours, "red", "green", "blue")[0] if str(path) != gone]
    fresh.learn(kept, [path.parent.name for path in kept], concepts=edited.classes)
    assert_same_votes(edited, fresh)


@pytest.mark.parametrize(("classes", "photos"), [(1, 1), (1, 3), (2, 1), (3, 2)])
def test_the_smallest_lessons(default, colours, classes, photos):
    names = list(tiny.COLOURS)[:classes]
    paths = [colours / "train" / name / f"0{number}.png" for name in names for number in range(photos)]
    learner = default()
    learner.learn(paths, [path.parent.name for path in paths], concepts=tiny.CONCEPTS)
    assert [learner.explain(path).answer.label for path in paths] == [path.parent.name for path in paths]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("others", [(), ("red",)])
def test_a_plain_grey_photo_is_learned_and_explained(default, colours, others):
    paths, labels = images_of(colours, *others)
    learner = default(**{"image_encoder.size": 24})
    learner.learn([GREY, *paths], ["grey", *labels], concepts=tiny.CONCEPTS | {"grey": ["plain"]})
    explanation = learner.explain(GREY, with_maps=True)
    assert explanation.answer.label == "grey"
    assert 0.5 < explanation.answer.probability <= 1
    assert np.isfinite([it.heat for it in explanation.maps.values()]).all()
