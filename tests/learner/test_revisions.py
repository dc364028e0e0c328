"""Undoing and redoing, what revisions share, and what forgetting and purging leave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, NotFoundError, ResourceError
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.votes.regions import sketch_in
from mucil_jax.model import events, migration
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_each_kind_of_change_is_undone_and_redone_by_name(copied, mucil):
    states = [(copied.classes, copied.predict(tiny.mixed_colours()))]
    edits = {
        "Renamed 'red' to 'rose'.": {"rename": {"red": "rose"}},
        "Merged 'blue' into 'green'.": {"merge": {"blue": "green"}},
        "Removed the class 'yellow', with its 6 images.": {"remove": "yellow"},
        "'rose' no longer has 'warm'.": {"concepts": {"rose": ["reddish"]}},
    }
    for edit in edits.values():
        copied.edit(**edit)
        states.append((copied.classes, copied.predict(tiny.mixed_colours())))
    for number, line in reversed(list(enumerate(edits, 2))):
        assert mucil("edit", "model", "--undo").startswith(f"Undid revision {number}: {line}\n")
        assert (copied.classes, copied.predict(tiny.mixed_colours())) == states[number - 2]
    assert "nothing to undo" in mucil("edit", "model", "--undo", status=1)
    for number, line in enumerate(edits, 2):
        assert mucil("edit", "model", "--redo").startswith(f"Redid revision {number}: {line}\n")
        assert (copied.classes, copied.predict(tiny.mixed_colours())) == states[number - 1]
    assert "nothing to redo" in mucil("edit", "model", "--redo", status=1)
    assert "alone" in mucil("edit", "model", "--undo", "--redo", status=1)
    assert not any(change["undone"] for change in copied.history)


def test_twenty_changes_are_kept_and_a_new_one_ends_redoing(copied, tmp_path):
    for number in range(22):
        copied.edit(rename={"red": f"red {number}"})
    assert [copied.undo().revision for _ in range(20)] == list(range(22, 2, -1))
    with pytest.raises(NotFoundError, match="nothing to undo"):
        copied.undo()
    assert "red 1" in copied.classes
    assert copied.edit(rename={"blue": "navy"}).revision == 24
    with pytest.raises(NotFoundError, match="nothing to redo"):
        copied.redo()
    assert sorted(path.name for path in (tmp_path / "model" / "revisions").iterdir()) == ["0003", "0024"]


def test_forgetting_leaves_no_path_in_the_history(taught, colours, tmp_path):
    photo = (colours / "train" / "red" / "00.png").rename(colours / "train" / "blue" / "patient-smith.png")
    taught.learn(colours / "train")
    photo = photo.rename(photo.with_name("patient-jones.png"))
    taught.learn(colours / "train")
    assert taught.edit(forget=photo).summary == [f"Forgot {photo}."]
    assert "patient" not in (tmp_path / "model" / "model.json").read_text()
    taught.undo()
    assert str(photo) in [it.path for it in taught.photos]


@pytest.mark.parametrize("is_at_once", [True, False])
def test_a_purge_leaves_nothing_of_a_forgotten_photo(default, colours, tmp_path, empty_cache, is_at_once):
    photo = (colours / "train" / "red" / "00.png").rename(colours / "train" / "red" / "patient.png")
    Image.open(photo).save(photo.with_suffix(".bmp"))  # The cache has the same pixels under a second digest.
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    learner.edit(rename={"blue": "navy"})
    records = learner._folder.current().saved.archive.records
    position = next(at for at, record in enumerate(records) if "patient" in record.path)
    pooled, summary = (records.read(column, [position]) for column in ("pooled", "summary"))
    key = key_of(records[position].digest)  # A motif's examples and members know a photo by this.
    traces = [b"patient", str(key).encode(), np.int64(key).tobytes(), pooled.tobytes(), summary.tobytes()]
    assert [it in all_bytes(tmp_path / "model") for it in traces] == [True] * 5
    assert [it in all_bytes(empty_cache) for it in traces] == [False, False, False, True, True]
    traces.append(sketch_in(summary).tobytes())  # The method's memory would hold this, once no record does.

    if not is_at_once:
        learner.edit(forget=photo)
        learner.edit(rename={"navy": "azure"})
    before = learner.classes
    summary = learner.edit(forget=photo, purge=True).summary
    assert summary[-1].endswith("This cannot be undone.")
    assert default().learn(colours / "train").summary == []
    assert not any(it in all_bytes(folder) for it in traces for folder in (tmp_path / "model", empty_cache))
    assert sum(len(np.load(path)) for path in empty_cache.rglob("pooled.npy")) == 29
    with pytest.raises(NotFoundError, match="nothing to undo"):
        learner.undo()
    assert (default().classes, len(default().photos)) == (before, 29)


def test_a_purge_says_when_a_revision_has_to_stay(copied, tmp_path):
    note = tmp_path / "model" / "revisions" / "0001" / "notes.txt"
    note.write_text("mine")
    with pytest.raises(InputError, match=r"purge is not complete: .*0001"):
        copied.edit(remove="red", purge=True)
    note.unlink()
    copied.edit(purge=True)
    assert not note.parent.exists()


@pytest.mark.parametrize("stuck", ["shard", "revision"])
def test_a_purge_says_when_something_cannot_be_deleted(copied, tmp_path, monkeypatch, stuck):
    unlink = Path.unlink

    def refuse(path, missing_ok=False):
        if path.parent.name == "shared" and path.exists():
            raise PermissionError("It is in use.")
        unlink(path, missing_ok)

    with monkeypatch.context() as patch:
        patch.setattr(*((Path, "unlink", refuse) if stuck == "shard" else (shutil, "rmtree", lambda *_, **__: None)))
        with pytest.raises(ResourceError, match="purge is not complete"):
            copied.edit(remove="red", purge=True)
    copied.edit(purge=True)
    assert b"red/00.png" not in all_bytes(tmp_path / "model")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Forgot /a/b. c.jpg.", "Forgot an image."),
        ("Forgot the clicks on C:\\a\\b.jpg.", "Forgot the clicks on an image."),
        ("Relabelled /from here/b.jpg from \"o'a\" to 'b'.", "Relabelled an image from \"o'a\" to 'b'."),
        ("Forgot the clicks on image 0123abcd.", None),
        ("Relabelled image 0123abcd from 'a' to 'b'.", None),
        ("Renamed 'Forgot me' to 'b'.", None),
    ],
)
def test_paths_are_taken_out_of_an_old_history(line, expected):
    assert migration.without_path(events.Noted(text=line)).text == (expected or line)


def test_a_model_of_format_2_answers_as_it_did_and_keeps_its_corrections(tmp_path, encoders):
    """The fixture is never made again. Its revision 2 has a relabelled photo, and revision 3 has no records."""
    expected = json.loads((FIXTURES / "model_format_2_answers.json").read_text())
    config = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    learner = Learner(shutil.copytree(FIXTURES / "model_format_2", tmp_path / "model"), config)

    def assert_answers_of(revision):
        for answer, (*exact, close) in zip(learner.predict(tiny.mixed_colours()), expected[revision], strict=True):
            assert [answer.label, answer.status] == exact
            assert answer.probability == pytest.approx(close, abs=0.005)

    assert_answers_of("3")
    learner.edit(rename={"snow": "white"})
    learner.undo()
    learner.undo()
    assert_answers_of("2")
    learner.redo()
    assert_answers_of("3")
    learner.undo()

    reds = shutil.copytree(FIXTURES / "colours" / "train" / "red", tmp_path / "train" / "red")
    learner.learn(reds.parent)
    assert [it.label for it in learner.photos if Path(it.path).parent == reds] == ["blue"] + ["red"] * 5
    learner.edit(forget=reds / "01.png")
    assert "00.png" not in json.dumps(learner.history)


@pytest.mark.parametrize("fixture", ["model_format_1", "model_format_2"])
def test_a_model_may_be_named_through_links_and_dots(tmp_path, encoders, fixture):
    shutil.copytree(FIXTURES / fixture, tmp_path / "deep" / "model")
    (tmp_path / "deep" / "here").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "here")
    config = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    Learner(tmp_path / "link" / ".." / "model", config).edit(rename={"blue": "navy"})
    learner = Learner(tmp_path / "link" / ".." / "model", config)
    assert learner.predict(FIXTURES / "colours" / "test" / "blue" / "00.png")[0].label == "navy"
    assert learner.edit(rename={"navy": "azure"}).summary == ["Renamed 'navy' to 'azure'."]


@pytest.mark.parametrize("is_purged", [False, True])
def test_the_corrections_in_a_format_2_history_hold(tmp_path, encoders, is_purged):
    model = shutil.copytree(FIXTURES / "model_format_2", tmp_path / "model")
    train = shutil.copytree(FIXTURES / "colours" / "train", tmp_path / "train")
    saved = json.loads((model / "model.json").read_text())
    saved["history"][1]["summary"][0] = f"Forgot {train / 'green' / '00.png'}."  # Where the file is now.
    saved["history"][1]["summary"].append('Removed the class "o\'range", with its 1 image.')
    (model / "model.json").write_text(json.dumps(saved))
    learner = Learner(model, {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")})
    learner.undo()
    before = [(it.digest, it.label) for it in learner.photos]
    if is_purged:  # That takes the paths out of the history.
        answers = [it.probability for it in learner.predict(tiny.mixed_colours())]
        learner.edit(purge=True)
        assert b"green/00.png" not in all_bytes(model)
        assert [it.probability for it in learner.predict(tiny.mixed_colours())] == answers
    photos = [*train.glob("*/*"), tiny.write_image(train / "o'range" / "1.png", (250, 150, 0))]
    for _ in range(2):
        learner.learn(photos, [it.parent.name for it in photos])
        assert [(it.digest, it.label) for it in learner.photos] == before
