"""A lesson's two stages, and what a model keeps of its motifs' crops."""

import shutil
import threading

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mucil_jax import CancelledError, Learner, MucilError
from mucil_jax.encoders import store, teacher
from mucil_jax.errors import ResourceError
from mucil_jax.methods.grounded import doubts, subjects
from mucil_jax.methods.grounded.memory import Memory, key_of
from mucil_jax.methods.votes import naming
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.unnamed import is_unnamed
from mucil_jax.model.folder import ModelFolder
from tests import tiny
from tests.folders import snapshot


def state_in(folder):
    return ModelFolder(folder).read(lambda revision: revision.saved.whole()).state


@pytest.fixture
def on_loading_siglip(monkeypatch):
    """Has a function called whenever SigLIP is about to be loaded."""
    load = teacher.load_text_encoder
    return lambda call: monkeypatch.setattr(teacher, "load_text_encoder", lambda it: (call(), load(it))[1])


def offline():
    raise ResourceError("The hub cannot be reached.")


def test_classes_can_be_used_before_siglip_is_loaded_and_naming_completes_that_revision(
    default, colours, on_loading_siglip, tmp_path
):
    reader = Learner(tmp_path / "model")
    photo = colours / "test" / "red" / "00.png"
    early = []

    def use():
        early.append(reader.explain(photo, out=tmp_path / "why.png"))
        shutil.copytree(tmp_path / "model", tmp_path / "killed")  # What a kill would leave.

    on_loading_siglip(use)
    change = default().learn(colours / "train", concepts=tiny.CONCEPTS["red"])
    on_loading_siglip(lambda: None)
    (before,) = early
    after = reader.predict(photo)[0]
    assert (before.answer.label, before.answer.revision, before.answer.concepts) == ("red", 1, {})
    assert (after.probability, after.revision, change.revision) == (before.answer.probability, 1, 1)
    assert after.concepts
    assert [it["summary"] for it in reader.history] == [change.summary]
    assert [it.name for it in (tmp_path / "model" / "revisions").iterdir()] == ["0001"]

    killed = Learner(tmp_path / "killed")
    repeated = killed.learn(colours / "train", concepts=tiny.CONCEPTS["red"])
    assert (repeated.revision, repeated.events[0].kind) == (1, "naming_completed")
    assert (killed.classes, [it["summary"] for it in killed.history]) == (reader.classes, [change.summary])
    tiny.assert_same_answers(killed, reader)
    assert not killed.learn(colours / "train").events


def test_a_small_lesson_encodes_each_photo_once_and_leaves_the_graph_for_its_first_answer(
    default, colours, empty_cache, monkeypatch, tmp_path
):
    encoded = []
    encode = store.FeatureStore._encode

    def counted(own, images):
        encoded.extend(images if own.tokens.is_detailed else ())
        return encode(own, images)

    monkeypatch.setattr(store.FeatureStore, "_encode", counted)
    default().learn(colours / "train", concepts=tiny.CONCEPTS)
    assert len(encoded) == len(list(colours.glob("train/*/*")))
    assert list(empty_cache.glob("graphs/*.onnx"))

    shutil.move(tmp_path / "model", tmp_path / "cold")
    encoded.clear()
    default().learn(colours / "train", concepts=tiny.CONCEPTS)
    assert encoded  # The cache has their features, but not their tokens.
    np.testing.assert_equal(state_in(tmp_path / "model").model, state_in(tmp_path / "cold").model)


def test_siglip_reads_no_more_of_a_phrase_that_no_class_can_be_given(default, colours, monkeypatch):
    asked = set()
    embed = teacher.TaughtEncoders.embed
    monkeypatch.setattr(teacher.TaughtEncoders, "embed", lambda own, it: asked.update(it) or embed(own, it))
    monkeypatch.setattr(subjects, "vocabulary", lambda *_: ["zigzags", "dimples"])
    monkeypatch.setattr(naming, "plausible", lambda _, __, offers, ___: {it: ["dimples"] for it in offers})
    default().learn(colours / "train")
    assert asked & {"zigzags.", "dimples."} == {"dimples."}


def test_a_lesson_is_named_though_no_phrase_suits_any_class(default, colours, monkeypatch, tmp_path):
    monkeypatch.setattr(naming, "plausible", lambda _, __, offers, ___: {it: [] for it in offers})
    learner = default()
    learner.learn(colours / "train")
    assert not any(learner.classes.values())
    assert not is_unnamed(state_in(tmp_path / "model"))


def test_cancelling_the_second_stage_takes_back_the_first(default, lesson, on_loading_siglip, tmp_path):
    first, second = lesson("first", "red", "blue"), lesson("second", "green")
    cancel = threading.Event()
    on_loading_siglip(cancel.set)
    with pytest.raises(CancelledError):
        default().learn(first, concepts=tiny.CONCEPTS, cancel=cancel)
    assert not (tmp_path / "model").exists()

    learner = default()
    learner.learn(first, concepts=tiny.CONCEPTS)
    learner.edit(rename={"red": "scarlet"})
    learner.undo()
    before = snapshot(tmp_path / "model")
    cancel.clear()
    with pytest.raises(CancelledError):
        default().learn(second, concepts=tiny.CONCEPTS, cancel=cancel)
    assert snapshot(tmp_path / "model") == before
    assert learner.redo().revision == 2


def test_the_ids_that_were_shown_in_a_cancelled_lesson_are_not_used_again(default, lesson, on_loading_siglip):
    cancel = threading.Event()
    shown = set()
    for lost, kept in (("red", "blue"), ("red", "green")):
        on_loading_siglip(
            lambda: (shown.update(it.motif for it in default().audit() if it.label == "red"), cancel.set())
        )
        with pytest.raises(CancelledError):
            default().learn(lesson(f"before {kept}", lost), concepts=tiny.CONCEPTS, cancel=cancel)
        cancel.clear()
        on_loading_siglip(lambda: None)
        learner = default()
        learner.learn(lesson(kept, kept), concepts=tiny.CONCEPTS)
        assert min(it.motif for it in learner.audit() if it.label == kept) > max(shown)
    with pytest.raises(MucilError, match="is gone"):
        learner.edit(ignore=max(shown))
    assert learner.edit(ignore=next(it.motif for it in learner.audit() if it.kind == "part")).events[0].images


def test_without_siglip_the_classes_are_kept_and_can_be_edited(default, lesson, on_loading_siglip, log, tmp_path):
    first, second = lesson("first", "red", "blue"), lesson("second", "green")
    photo = first / "red" / "00.png"
    on_loading_siglip(offline)
    learner = default()
    learner.learn(first, concepts=tiny.CONCEPTS)
    assert "The hub cannot be reached" in log.text
    assert learner.predict(photo)[0].seen == []
    assert learner.explain(photo, on=["warm"], off=["reddish"]).answer.label == "red"
    with pytest.raises(MucilError, match="SigLIP"):
        learner.find(photo, ["speckled"])
    assert "has not finished learning its concepts" in learner.explain(photo).caveats[-1]
    learner.find(photo)
    learner.edit(forget=[first / "blue" / "00.png"], concepts={"blue": ["speckled"]})
    assert log.text.count("has not finished learning its concepts") == 2
    assert learner.edit(rename={"blue": "navy"}).revision == 3

    on_loading_siglip(lambda: None)
    assert learner.learn(lesson("again", "red")).revision == 4  # Their paths are new.
    assert not is_unnamed(state_in(tmp_path / "model"))
    scores = [it.score for it in learner.find(photo, tiny.CONCEPTS["red"])]

    on_loading_siglip(offline)
    default().learn(second, concepts=tiny.CONCEPTS)
    assert [it.score for it in learner.find(photo, tiny.CONCEPTS["red"])] == scores
    assert list(learner.classes) == ["navy", "red", "green"]
    assert learner.undo().revision == 4


def test_forgotten_clicks_leave_nothing_in_a_model_that_waits_for_siglip(
    default, lesson, colours, on_loading_siglip, tmp_path
):
    clicked = colours / "test" / "red" / "00.png"
    learner = default()
    learner.learn(lesson("first", "red", "blue"), concepts=tiny.CONCEPTS)
    learner.edit(points=[(clicked, "wing", 2, 2)])
    on_loading_siglip(offline)
    default().learn(lesson("second", "green"), concepts=tiny.CONCEPTS)
    assert len(state_in(tmp_path / "model").model["pointers"]) == 1
    learner.edit(forget=[clicked])
    assert "pointers" not in state_in(tmp_path / "model").model


def test_crops_are_looked_at_once_rename_without_photos_and_go_with_their_photo(
    default, colours, on_loading_siglip, monkeypatch, tmp_path
):
    monkeypatch.setattr(naming._Contest, "winner", lambda _, motif, crops, offered, listed: min(listed))
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    crops = naming.Impressions.of(state_in(tmp_path / "model")).crops
    red = list(learner.classes).index("red")

    def names():
        return {it.found_name for it in Motifs.of(state_in(tmp_path / "model")).all if it.label == red} - {""}

    assert names() == {min(tiny.CONCEPTS["red"])}
    learner.learn(colours / "train", concepts={"blue": ["speckled"]})
    assert naming.Impressions.of(state_in(tmp_path / "model")).crops.keys() == crops.keys()

    shutil.rmtree(colours / "train")
    learner.edit(concepts={"red": ["glowing"]})
    assert names() == {"glowing"}

    on_loading_siglip(offline)
    key, _ = next(iter(crops))
    Learner(tmp_path / "model").edit(forget=[it.path for it in learner.photos if key_of(it.digest) == key])
    state = state_in(tmp_path / "model")
    assert key not in {*Memory.of(state).pairs, *(own for own, _ in naming.Impressions.of(state).crops)}
    assert naming.Impressions.of(state).crops


def test_a_model_may_have_no_concepts(default, colours, monkeypatch, tmp_path):
    monkeypatch.setattr(naming, "_best_fit", lambda *_: np.inf)
    learner = default()
    learner.learn(colours / "train")
    assert not any(learner.classes.values())
    photo = colours / "test" / "red" / "00.png"
    assert learner.explain(photo, out=tmp_path / "why.png").answer.label == "red"
    assert learner.find(photo) == []
    learner.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pixels = np.asarray(Image.open(photo).convert("RGB"))[None]
    probabilities, scores, seen = session.run(["probabilities", "concept_scores", "seen"], {"pixels": pixels})
    assert (list(learner.classes)[probabilities.argmax()], scores.shape, seen.shape) == ("red", (1, 0), (1, 0))
    learner.edit(merge={"yellow": "red"})
    learner.edit(concepts={"red": ["warm"]})
    assert list(learner.predict(photo)[0].concepts) == ["warm"]


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm"])
def test_a_lesson_names_the_given_phrases_that_it_cannot_use(default, lesson, method, monkeypatch, log):
    monkeypatch.setattr(doubts, "_HARDLY_EVER", 0)  # Random weights see anything, so the pixels decide.
    monkeypatch.setattr(doubts, "_ALIKE", 0.9999)
    photos = lesson("first", "red", "blue")
    concepts = {"red": ["red skin", "green skin", "has spots"], "blue": ["blue skin", "with spots"]}
    learner = default(method=method)
    learner.learn(photos, concepts=concepts)
    assert "class's photos: 'green skin' (red)." in log.text
    assert "cannot tell 'with spots' from 'has spots'." in log.text
    learner.learn(photos, concepts={**concepts, "blue": ["blue skin", "blue flesh"]})
    assert log.text.count("'green skin'") == 1
