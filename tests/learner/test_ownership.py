"""A refused command changes nothing, and only what the package wrote is ever deleted."""

import shutil

import pytest

import mucil_jax
from mucil_jax import ConfigError, DamagedError, InputError, Learner, NotFoundError
from mucil_jax.model import history, saving
from mucil_jax.model.shard import Shard
from mucil_jax.runtime.shared_files import SharedFiles
from tests import tiny
from tests.folders import snapshot


def plant(*paths):
    """Puts files of the user's in our way."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return paths


def revisions(tmp_path):
    return sorted(path.name for path in (tmp_path / "model" / "revisions").iterdir())


def test_a_linked_revisions_folder_keeps_what_else_is_in_it(copied, tmp_path):
    shared = (tmp_path / "model" / "revisions").rename(tmp_path / "shared")
    (tmp_path / "model" / "revisions").symlink_to(shared)
    theirs = plant(*(shared / name / "a.jpg" for name in ("2024", "0002", ".staging-area")), shared / "1.txt")
    before = snapshot(tmp_path)
    with pytest.raises(NotFoundError, match="nothing to undo"):
        copied.undo()
    assert snapshot(tmp_path) == before

    assert [copied.edit(rename={"red": name}).revision for name in ("rose", "ruby")] == [3, 4]
    assert copied.undo().revision == 3
    assert all(path.read_text() == "mine" for path in theirs)
    assert revisions(tmp_path) == [".staging-area", "0001", "0002", "0003", "0004", "1.txt", "2024"]


def test_a_revision_that_a_restored_model_json_does_not_know_is_kept(copied, tmp_path, log):
    file = tmp_path / "model" / "model.json"
    shared = SharedFiles(tmp_path / "model" / "shared")
    backup = file.read_bytes()
    copied.edit(remove=["red"])
    newer = snapshot(tmp_path / "model" / "revisions" / "0002")
    file.write_bytes(backup)
    before = snapshot(tmp_path)
    with pytest.raises(NotFoundError, match="no class 'purple'"):
        copied.edit(remove=["purple"])
    assert snapshot(tmp_path) == before

    assert [copied.edit(rename={"blue": name}).revision for name in ("navy", "azure")] == [3, 4]
    assert "0002 alone" in log.text
    assert snapshot(tmp_path / "model" / "revisions" / "0002") == newer
    assert len(saving.SavedModel.of_revision(file.parent / "revisions" / "0002", shared).whole().catalog.classes) == 4


def test_an_old_revision_with_a_file_of_the_users_in_it_is_kept(copied, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "UNDO_STEPS", 1)
    (note,) = plant(tmp_path / "model" / "revisions" / "0001" / "records" / "notes.txt")
    for name in ("rose", "ruby", "cherry"):
        copied.edit(rename={"red": name})
    assert note.exists()
    assert revisions(tmp_path) == ["0001", "0003", "0004"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_refused_first_lesson_leaves_no_trace(new, colours, tmp_path, exists):
    if exists:
        (tmp_path / "a" / "b" / "model").mkdir(parents=True)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="No concepts for"):
        new("a/b/model").learn(colours / "train", concepts={"red": ["warm"]})
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("owner", "reader"), [(Shard, "read"), (saving, "_checksums")])
def test_a_reader_whose_revision_is_purged_under_it_answers_from_the_other(
    copied, tmp_path, monkeypatch, owner, reader
):
    copied.edit(rename={"red": "rose"})
    read = getattr(owner, reader)

    def purge_first(*arguments):
        monkeypatch.setattr(owner, reader, read)
        Learner(tmp_path / "model").edit(remove="blue", purge=True)
        return read(*arguments)

    monkeypatch.setattr(owner, reader, purge_first)
    assert Learner(tmp_path / "model").explain(tiny.mixed_colours()[0]).answer.revision == 3


@pytest.fixture
def ridge_run(settings, tmp_path):
    values = settings | {"method": "ridge_cbm", "options.width": 100}
    mucil_jax.run(values, tmp_path / "run")
    return values


def test_a_run_keeps_the_users_files_among_its_own(ridge_run, tmp_path):
    run = tmp_path / "run"
    theirs = plant(
        run / "scores" / "experience_01" / "my_plot.png",
        run / "checkpoints" / "partial_00" / "notes.txt",
        run / "checkpoints" / "experience_00" / "memory" / "notes.txt",
        run / "checkpoints" / "experience_notes.txt",
        run / ".staging-area" / "a.jpg",
    )
    assert mucil_jax.run(ridge_run, run)["faa"] == mucil_jax.run(None, run, "eval")["faa"] == 1
    assert all(path.read_text() == "mine" for path in theirs)


def test_a_refused_run_changes_nothing(ridge_run, tmp_path):
    run = tmp_path / "run"
    shutil.rmtree(run / "checkpoints" / "experience_01")
    before = snapshot(run)
    with pytest.raises(DamagedError, match="can predict but not learn on"):
        mucil_jax.run(ridge_run | {"eval.concepts": True}, run)
    with pytest.raises(ConfigError, match="training images changed"):
        mucil_jax.run(ridge_run | {"data.train_per_class": 2}, run)
    assert snapshot(run) == before
