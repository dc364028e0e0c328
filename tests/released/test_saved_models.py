"""Models in earlier formats open whole, answer alike and learn on alike. The fixtures are never made again.

Each was saved by the commit in its name, from `tests/fixtures/colours`. Revision 1 learned four classes, in groups of
two photos. Revision 2 forgot a green photo, renamed white and relabelled a red photo. 8bdc4a4 and 2be27cb are
`grounded_cbm`, and also have answers about concepts and clicks. 2be27cb was no release: it wrote format 3 with records
as in format 2. 114f045 saved `region_votes` in format 3, with shards that have no index.
`seen.json` has what the commit said of each revision, then after learning yellow, and then after forgetting a photo.
"""

import json
import shutil
from pathlib import Path

import pytest

from mucil_jax import Learner
from mucil_jax.methods.closed_form import ridge
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRAIN = FIXTURES / "colours" / "train"
TEXT_ENCODERS = {"9bf3832": "bert", "8bdc4a4": "siglip", "2be27cb": "siglip", "114f045": "siglip"}


@pytest.fixture(params=TEXT_ENCODERS)
def commit(request):
    return request.param


@pytest.fixture
def seen(commit):
    return json.loads((FIXTURES / f"saved_by_{commit}" / "seen.json").read_text())


@pytest.fixture
def opened(commit, tmp_path, encoders, monkeypatch):
    """Opens one copy of the model, afresh at each call."""
    monkeypatch.setattr(ridge, "WIDTH", 100)  # As when it was saved, to keep the fixture small.
    folder = shutil.copytree(FIXTURES / f"saved_by_{commit}" / "model", tmp_path / "model")
    moved = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / TEXT_ENCODERS[commit])}
    return lambda: Learner(folder, moved)


def assert_as_seen(learner, expected):
    assert learner.classes == expected["classes"]
    assert [learner.evaluate().images, learner.evaluate().accuracy] == pytest.approx(expected["score"])
    answers = learner.predict([*tiny.mixed_colours(6), *sorted(TRAIN.parent.glob("test/*/00.png"))])
    for answer, (label, status, probability, concepts, is_seen) in zip(answers, expected["answers"], strict=True):
        assert (answer.label, answer.status, answer.seen) == (label, status, is_seen)
        assert answer.probability == pytest.approx(probability, abs=0.005)
        assert answer.concepts == pytest.approx(concepts, abs=0.005)


def all_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_opens_whole_without_being_written_to(commit, opened, seen, tmp_path):
    before = all_files(tmp_path / "model")
    learner = opened()
    assert_as_seen(learner, seen["2"])
    assert [change["summary"] for change in learner.history] == seen["history"]
    expected = {f"{name}/0{number}.png": name for name in ("blue", "green", "red", "white") for number in range(6)}
    expected = {path: "snow" if name == "white" else name for path, name in expected.items()} | {"red/00.png": "blue"}
    del expected["green/00.png"]
    assert {it.path.removeprefix("/srv/example/colours/train/"): it.label for it in learner.photos} == expected
    sources = {"program", "correction"} if commit == "114f045" else {"unknown"}
    assert {label.source.kind for label in learner.labels} == sources
    assert all_files(tmp_path / "model") == before


def test_it_learns_on_and_forgets_as_its_release_did_and_goes_all_the_way_back(opened, seen, tmp_path):
    labels = opened().labels
    opened().edit(rename={"snow": "ice"})  # From here on it is in today's format.
    opened().edit(rename={"ice": "snow"})
    assert json.loads((tmp_path / "model" / "revisions" / "0004" / "revision.json").read_text())["format_version"] == 3
    assert opened().labels == labels
    assert_as_seen(opened(), seen["2"])

    opened().learn(sorted(TRAIN.glob("yellow/*")), ["yellow"] * 6, concepts=tiny.CONCEPTS)
    assert_as_seen(opened(), seen["after a lesson"])
    opened().edit(forget=TRAIN / "blue" / "05.png")
    assert_as_seen(opened(), seen["after forgetting"])
    for _ in range(5):
        opened().undo()
    assert_as_seen(opened(), seen["1"])


@pytest.mark.parametrize("commit", ["8bdc4a4"], indirect=True)
def test_its_answers_about_concepts_and_its_clicks_are_there(opened):
    answers = {(Path(it.path).parent.name, it.name): it.is_shown for it in opened().labels if it.kind == "concept"}
    assert answers == {("red", "warm"): False, ("red", "a stain"): True, ("blue", "a stain"): False}
    assert opened().points == []  # That format kept no coordinates.
    change = opened().edit(forget=TRAIN.parent / "test" / "red" / "01.png")
    assert [event.kind for event in change.events] == ["clicks_forgotten"]
