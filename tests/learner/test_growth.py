"""The cost of a change follows the change, and a large model is fitted on a sample that the order does not affect."""

import dataclasses
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.learner import samples
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.solve import solve
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.votes import fitting, solving
from mucil_jax.model import shard, shards
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.shards import Records
from mucil_jax.runtime.shared_files import SharedFile
from tests import tiny


@pytest.fixture(autouse=True)
def _small_bounds(monkeypatch):
    monkeypatch.setattr(solving, "_LEAST_OF_A_CLASS", 1)
    monkeypatch.setattr(samples, "MOST_SCORED_EXACTLY", 20)
    monkeypatch.setattr(samples, "MOST_IN_A_TRIAL", 20)


def whole(folder):
    return ModelFolder(folder).read(lambda revision: revision.saved.whole())


def grow(path, copies):
    """Adds each record again so many times, under another identity, with a digest too large for the sample."""
    folder = ModelFolder(path)
    saved = folder.current().saved
    draft = Draft.of(folder.with_archive(saved), saved.whole)
    real = draft.old_records
    names = ("f" * 15 + hashlib.sha256(str(it).encode()).hexdigest()[15:] for it in range(copies * len(real)))
    twins = [
        dataclasses.replace(record, digest=name, pixels="", features=name[::-1], path=f"/{name}")
        for record, name in zip(list(real) * copies, names, strict=True)
    ]
    random = np.random.RandomState(0)
    columns = {it: np.concatenate([real.read(it)] * copies) for it in real.shards[0].columns}
    columns = {it: (own * random.normal(1, 0.01, own.shape)).astype(np.float16) for it, own in columns.items()}
    draft = dataclasses.replace(draft, added=Records.of(twins, columns))
    components = Components.of(saved.model.config, draft.old)
    folder.commit(calibrate(solve(draft, components), draft, components), [])


def work_of(change, folder, monkeypatch):
    """Returns how many files of records a change parses, how many rows of features it reads, and the bytes it adds."""
    parsed = set()
    rows = []
    before = set(folder.glob("shared/*"))
    with monkeypatch.context() as patch:
        parse = shard._parsed
        read = SharedFile.checked_rows
        patch.setattr(shard, "_parsed", lambda file: (parsed.add(file.path), parse(file))[1])
        patch.setattr(SharedFile, "checked_rows", lambda *it: (rows.append(len(it[1])), read(*it))[1])
        change()
    return len(parsed), sum(rows), sum(it.stat().st_size for it in set(folder.glob("shared/*")) - before)


@pytest.mark.parametrize("method", ["region_votes", "ridge_cbm"])
def test_a_change_does_the_same_work_in_a_model_twenty_times_as_large(
    default, new, colours, tmp_path, monkeypatch, method
):
    monkeypatch.setattr(shards, "MOST_IN_A_SHARD", 30)
    monkeypatch.setattr("mucil_jax.model.packing._MOST_RECORDS_TO_SUM", 20)
    monkeypatch.setattr("mucil_jax.model.packing._MOST_RECORDS_TO_SEARCH", 20)
    photo = colours / "test" / "red" / "00.png"
    found = []
    for name, copies in (("small", 1), ("large", 39)):
        settings = {"options.photos": 20} if method == "region_votes" else {}
        opened = default if method == "region_votes" else new
        opened(name, **settings).learn(colours / "train", concepts=tiny.CONCEPTS)
        grow(tmp_path / name, copies)
        changes = [lambda it: it.learn([photo], ["red"], concepts=colours / "concepts.json")]
        if method == "region_votes":  # The ridge classifier unlearns by summing all photos again.
            changes += [lambda it: it.edit(relabel={photo: "blue"}), lambda it: it.edit(forget=photo)]
        changes += [lambda it: it.edit(rename={"red": "rose"}), lambda it: it.undo()]
        found.append([work_of(lambda: it(opened(name)), tmp_path / name, monkeypatch) for it in changes])  # noqa: B023
    small, large = np.array(found)
    assert small[0, 1] > 0
    assert large[:, 0].max() <= 1
    assert large[:, 1].tolist() == small[:, 1].tolist()
    assert (large[:, 2] <= 1.2 * small[:, 2]).all()


def test_a_correction_gets_into_the_sample_and_is_not_scored(default, colours, tmp_path):
    learner = default(**{"options.photos": 20})
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    last = max(learner.photos, key=lambda it: it.digest)
    assert key_of(last.digest) not in solving.sample_in(whole(tmp_path / "model").state).keys
    score = learner.edit(relabel={last.path: "red" if last.label != "red" else "blue"}).score
    assert key_of(last.digest) in solving.sample_in(whole(tmp_path / "model").state).keys
    assert (score.images, len(learner.photos)) == (19, 30)
    assert "a sample of the learned images" in score.basis


def test_a_merge_and_lessons_in_any_order_give_one_calibration(default, colours, tmp_path):
    paths = sorted(colours.glob("train/*/*"))
    labels = [it.parent.name for it in paths]
    one, other = (default(name, **{"options.photos": 20}) for name in ("one", "other"))
    one.learn(paths, [it.replace("yellow", "red") for it in labels], concepts=tiny.CONCEPTS)
    for part in (np.s_[::-2], np.s_[::2]):
        other.learn(paths[part], labels[part], concepts=tiny.CONCEPTS)
    other.edit(merge={"yellow": "red"})
    first, second = (whole(tmp_path / name) for name in ("one", "other"))
    assert solving.sample_in(first.state).keys.tolist() == solving.sample_in(second.state).keys.tolist()
    assert first.calibration.images == second.calibration.images == 20
    assert first.calibration.scale == pytest.approx(second.calibration.scale, rel=0.02)
    limits = [it.calibration.familiarity.limit.threshold for it in (first, second)]
    assert limits[0] == pytest.approx(limits[1], rel=1e-3)


def test_a_photo_outside_the_sample_is_recorded_without_a_fit(default, colours, monkeypatch):
    paths = sorted(colours.glob("train/*/*"), key=lambda it: hashlib.sha256(it.read_bytes()).hexdigest())
    learner = default(**{"options.photos": 20})
    learner.learn(paths[:-1], [it.parent.name for it in paths[:-1]], concepts=tiny.CONCEPTS)
    before = [it.probabilities for it in learner.predict(tiny.mixed_colours())]
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_weights", lambda *_: pytest.fail("The votes were fitted."))
        learner.learn(paths[-1:], [paths[-1].parent.name])
    assert len(learner.photos) == 30
    assert [it.probabilities for it in learner.predict(tiny.mixed_colours())] == before
    assert learner.edit(forget=paths[0]).score.images == 20


def test_a_large_sample_is_held_out_only_until_every_class_is_scored(default, colours, monkeypatch):
    monkeypatch.setattr("mucil_jax.learner.steps.calibrate._MANY", 10)
    monkeypatch.setattr("mucil_jax.learner.steps.calibrate._ENOUGH_OF_A_CLASS", 2)
    score = default().learn(colours / "train", concepts=tiny.CONCEPTS).score
    assert 10 <= score.images < 30
    assert all(it.correct == it.images >= 2 for it in score.classes.values())


@pytest.mark.parametrize("method", ["ridge_cbm", "grounded_cbm"])
def test_a_closed_form_learns_every_photo_and_is_scored_on_a_sample(default, colours, tmp_path, method):
    learner = default(method=method, **({"options.width": 100} if method == "ridge_cbm" else {}))
    score = learner.learn(colours / "train", concepts=tiny.CONCEPTS, set_aside="white", miss_rate=0.5).score
    assert whole(tmp_path / "model").state.memory["sums"]["counts"].tolist() == [6] * 5
    assert (score.images, score.accuracy) == (20, 1)
    assert 12 <= score.set_aside.groups <= 16


def test_a_multi_label_model_is_fitted_on_a_sample_too(default, colours, tmp_path):
    paths = sorted(colours.glob("train/*/*"))
    labels = [{"yellow": ["red", "green"], "white": []}.get(it.parent.name, [it.parent.name]) for it in paths]
    score = default(**{"options.photos": 16}).learn(paths, labels, multi_label=True, concepts=tiny.CONCEPTS).score
    assert 12 <= score.images <= 16
    assert len(solving.marked_in(whole(tmp_path / "model").state).keys) <= score.images


def test_siglip_is_not_loaded_for_a_photo_that_it_need_not_see(default, colours, monkeypatch):
    settings = {"options.photos": 10, "options.sketches": 2}
    monkeypatch.setattr("mucil_jax.methods.grounded.memory._KEPT_IN_ALL", 10)
    paths = sorted(colours.glob("train/*/*"), key=lambda it: hashlib.sha256(it.read_bytes()).hexdigest())
    default(**settings).learn(paths[:-1], [it.parent.name for it in paths[:-1]], concepts=tiny.CONCEPTS)
    monkeypatch.setattr(TaughtEncoders, "_load_text", lambda *_: pytest.fail("SigLIP was loaded."))
    learner = default()
    learner.learn(paths[-1:], [paths[-1].parent.name])
    assert len(learner.photos) == 30
    assert not learner._folder.timeline().unfinished


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_lesson_in_parts_gives_the_same_records(default, colours, tmp_path, monkeypatch, multi_label):
    train = colours / "train"
    shutil.copy(train / "blue" / "00.png", train / "blue" / "twin.png")
    shutil.copy(train / "blue" / "01.png", train / "yellow" / "stray.png")
    found = []
    for most in (1000, 4):
        monkeypatch.setattr(shards, "MOST_PARSED", most)
        monkeypatch.setattr(shards, "MOST_IN_MEMORY", most)
        learner = default(f"model{most}", method="region_votes" if multi_label else "ridge_cbm")
        some = sorted(train.glob("*/0[23].png"))
        learner.learn(some, [it.parent.name for it in some], concepts=tiny.CONCEPTS, multi_label=multi_label)
        learner.edit(forget=train / "red" / "02.png")
        found.append((learner.learn(train).events, list(whole(tmp_path / f"model{most}").archive.records)))
    assert found[0] == found[1]
    names = {Path(it.path).relative_to(train).as_posix() for it in found[1][1]}
    left_out = {it.relative_to(train).as_posix() for it in train.glob("*/*")} - names
    assert left_out == {"blue/twin.png", "yellow/stray.png", "red/02.png", *["blue/01.png"] * (not multi_label)}
