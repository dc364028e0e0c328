"""Combining models that were taught apart."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, NotFoundError, UnsupportedError
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.votes import remaking, trials
from mucil_jax.model.folder import ModelFolder
from tests import tiny
from tests.folders import snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHADES = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220), "grey": (128, 128, 128)}
LISTS = {name: [f"{name}ish"] for name in SHADES}
STICKER = (4, 0, 8, 4)  # One of the tiny encoder's four patches.


@pytest.fixture
def photos(tmp_path):
    """Writes some photos of each shade, and returns a dict from path to label. A number is also a seed."""

    def write(*shades, numbers=range(6), folder="photos"):
        found = {}
        for shade in shades:
            for number in numbers:
                path = tmp_path / folder / shade / f"{number}.png"
                tiny.write_image(path, SHADES[shade], 100 * list(SHADES).index(shade) + number)
                found[str(path)] = shade
        return found

    return write


def teach(learner, labels, lists=LISTS, **more):
    own = {name for it in labels.values() for name in ([it] if isinstance(it, str) else it)}
    concepts = {name: lists.get(name, [f"like {name}"]) for name in own}
    learner.learn(list(labels), list(labels.values()), concepts=concepts, **more)
    return learner


def combined(tmp_path, *names, out="both"):
    learner = Learner(tmp_path / out)
    return learner, learner.combine([tmp_path / it for it in names])


def labels_of(learner):
    return {it.path: it.label for it in learner.photos}


def chances(learner, paths):
    return np.array([[p for _, p in sorted(it.probabilities.items())] for it in learner.predict(list(paths))])


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm", "ridge_cbm"])
def test_the_result_answers_as_one_model_taught_everything(default, photos, tmp_path, method):
    first, second = photos("red", "green"), photos("grey", "blue") | photos("green", numbers=range(4, 9))
    teach(default("a", method=method), first)
    teach(default("b", method=method), second)
    whole = teach(default("whole", method=method), first | second)
    shutil.rmtree(tmp_path / "photos")
    before = snapshot(tmp_path / "a"), snapshot(tmp_path / "b")

    both, change = combined(tmp_path, "a", "b")
    assert (snapshot(tmp_path / "a"), snapshot(tmp_path / "b")) == before
    assert [(it.images, it.shared, it.classes) for it in change.events] == [(27, 2, 4)]
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    assert (both.classes, labels_of(both)) == (whole.classes, labels_of(whole))
    new = photos(*SHADES, numbers=range(20, 24))
    np.testing.assert_allclose(chances(both, new), chances(whole, new), atol=0.01)
    assert change.score.accuracy == whole.evaluate().accuracy
    assert teach(both, new).revision == 2


def test_conflicts_are_listed_and_wait_for_review(new, photos, tmp_path):
    labels = photos("red", "green", "blue")
    one, two, three = list(labels)[:3]
    teach(new("a"), labels)
    other = teach(new("b"), labels | {one: "green", three: "green"})
    other.edit(relabel={two: "blue"})

    both, change = combined(tmp_path, "a", "b")
    listed = {it.path: (it.kept, it.other) for it in change.events[1:]}
    assert listed == {one: ("red", "green"), two: ("blue", "red"), three: ("red", "green")}  # A correction goes first.

    def waiting():
        return {it.path: (it.label, it.suggested) for it in both.review() if it.kind == "conflict"}

    assert waiting() == listed
    assert [it.kind for it in both.review()[:3]] == ["conflict"] * 3
    both.edit(relabel={one: "green"}, keep=[two])
    assert list(waiting()) == [three]
    both.edit(merge={"green": "red"})
    assert not waiting()


def test_names_match_loosely_and_a_copy_with_other_tags_is_the_same_photo(new, photos, tmp_path):
    labels = photos("red", "green")
    teach(new("a"), {path: f"Big_{it}" for path, it in labels.items()})
    copies = photos("red", "blue", folder="elsewhere")
    for path in copies:
        Image.open(path).copy().save(path, dpi=(300, 300))
    teach(new("b"), {path: f"big {it}" for path, it in copies.items()})
    both, change = combined(tmp_path, "a", "b")
    assert sorted(both.classes) == ["Big_green", "Big_red", "big blue"]
    assert sorted(both.classes["Big_red"]) == ["like Big_red", "like big red"]
    assert [(it.images, it.shared) for it in change.events] == [(18, 6)]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_corrections_to_a_copy_of_a_model_hold(new, photos, tmp_path, order, capsys):
    labels = photos("red", "green", "blue")
    gone = next(iter(labels))
    original = teach(new("a"), labels)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    original.edit(rename={"green": "lime"}, forget=[gone], concepts={"red": ["scarlet"]})
    both, change = combined(tmp_path, *order)
    assert both.classes == {"red": ["scarlet"], "lime": ["greenish"], "blue": ["blueish"]}
    assert len(change.events) == 1
    assert "Leaving out 1 image that one of the models was told to forget" in capsys.readouterr().err
    assert not both.learn([gone], ["red"]).summary
    assert gone not in labels_of(both)
    assert not any(gone.encode() in it.read_bytes() for it in (tmp_path / "both").rglob("*") if it.is_file())


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_later_label_holds_against_a_copy_from_before_it(new, photos, tmp_path, order):
    labels = photos("red", "green", "blue")
    moved, twice, both_ways = list(labels)[:3]
    original = teach(new("a"), labels)
    original.edit(relabel={twice: "green"})
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    original.learn([moved, both_ways], ["green", "green"])
    original.edit(relabel={twice: "blue"})
    Learner(tmp_path / "b").edit(relabel={both_ways: "blue"})
    found = labels_of(combined(tmp_path, *order)[0])
    assert [found[it] for it in (moved, twice, both_ways)] == ["green", "blue", "blue"]


def test_a_photo_that_both_models_only_guessed_stays_a_guess(new, photos, tmp_path):
    one = teach(new("a"), photos("red", "green"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    inbox = list(photos("red", numbers=[9], folder="inbox"))
    for learner, name in ((one, "a.csv"), (Learner(tmp_path / "b"), "b.csv")):
        learner.predict(inbox, out=tmp_path / name)
        (tmp_path / name).write_text((tmp_path / name).read_text().replace('"uncertain"', '"ok"'))
        learner.learn(tmp_path / name)
    combined(tmp_path, "a", "b")
    for name in ("a", "both"):
        assert [it.path for it in ModelFolder(tmp_path / name).current().saved.archive.records if it.is_guess] == inbox


def test_nothing_is_kept_of_a_boxed_photo_that_one_model_forgot(default, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "wholes_share", lambda *_: 0)
    labels = photos("grey", "red")
    marked = list(labels)[:3]
    for path in marked:
        image = Image.open(path)
        image.paste((255, 255, 0), STICKER)
        image.save(path)
    original = teach(default("a"), labels)
    original.edit(ignore_boxes=[(path, *STICKER) for path in marked])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    original.edit(forget=marked[:1], purge=True)
    combined(tmp_path, "a", "b")
    state = ModelFolder(tmp_path / "both").current().saved.whole().state
    assert hashlib.sha256(Path(marked[0]).read_bytes()).hexdigest() not in remaking.boxed_identities(state)
    assert len(state.memory["boxed"]) == 4  # The other two, in the rule as it was and as the purge remade it.


def test_forgotten_marks_on_a_photo_that_was_never_learned_stay_out(default, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "wholes_share", lambda *_: 0)
    marked = list(photos("grey", numbers=range(6, 9), folder="unlearned"))
    for path in marked:
        image = Image.open(path)
        image.paste((255, 255, 0), STICKER)
        image.save(path)
    original = teach(default("a"), photos("grey", "red"), {"red": ["a red wing"]})
    original.edit(ignore_boxes=[(it, *STICKER) for it in marked], points=[(it, "wing", 2, 2) for it in marked])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    original.edit(forget=marked[:1])

    def kept(*names, out):
        points = [it.path for it in combined(tmp_path, *names, out=out)[0].points]
        state = ModelFolder(tmp_path / out).current().saved.whole().state
        return points, len(state.memory["clicks"]), len(state.memory["boxed"])

    assert kept("b", "a", out="both") == (marked[1:], 2, 2)
    assert kept("b", "both", out="again") == (marked[1:], 2, 2)
    original.edit(points=[(marked[0], "wing", 2, 2)])
    assert kept("b", "a", out="clicked anew") == (marked, 3, 2)
    original.undo()
    original.undo()
    assert kept("b", "a", out="undone") == (marked, 3, 3)


@pytest.mark.parametrize("clue", ["earlier revision", "same path"])
def test_a_photo_that_the_first_release_forgot_stays_out_though_its_file_is_gone(tmp_path, encoders, monkeypatch, clue):
    monkeypatch.setattr(ridge, "WIDTH", 100)  # As when it was saved.
    moved = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    for name in "ab":
        shutil.copytree(FIXTURES / "saved_by_9bf3832" / "model", tmp_path / name)
    other = Learner(tmp_path / "b", moved)
    other.undo()
    forgotten = FIXTURES / "colours" / "train" / "green" / "00.png"
    if clue == "earlier revision":
        other.learn([forgotten], ["green"])  # It has another path from now on.
    else:
        history = json.loads((tmp_path / "a" / "model.json").read_text())
        (tmp_path / "a" / "model.json").write_text(json.dumps(history | {"previous": None}))
    both = Learner(tmp_path / "both", moved)
    both.combine([tmp_path / "b", tmp_path / "a"])
    lacking = {it.digest for it in other.photos} - {it.digest for it in both.photos}
    assert [hashlib.sha256(forgotten.read_bytes()).hexdigest()] == list(lacking)


def test_a_former_name_is_not_enough_to_join_two_classes(new, photos, tmp_path, capsys):
    teach(new("a"), photos("red", "green")).edit(rename={"green": "lime"})
    teach(new("b"), photos("blue", "green", numbers=range(10, 16)))
    both, _ = combined(tmp_path, "a", "b")
    assert sorted(both.classes) == ["blue", "green", "lime", "red"]
    assert "Keeping 'lime' and 'green' apart" in capsys.readouterr().err


def test_a_class_that_loses_all_its_photos_in_conflicts_is_left_out(new, photos, tmp_path):
    labels = photos("red", "green")
    teach(new("a"), labels)
    teach(new("b"), {path: it.replace("red", "pink") for path, it in labels.items()})
    both, _ = combined(tmp_path, "a", "b")
    assert sorted(both.classes) == ["green", "red"]
    assert [it.rival for it in both.review() if it.kind == "conflict"] == ["pink"] * 6


def test_named_and_ignored_motifs_and_clicks_come_along(default, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "wholes_share", lambda *_: 0)
    first, second = photos("blue", "green"), photos("grey", "red")
    marked = [path for path, it in second.items() if it == "grey"]
    for path in marked:
        image = Image.open(path)
        image.paste((255, 255, 0), STICKER)
        image.save(path)
    one, other = teach(default("a"), first), teach(default("b"), second, {"red": ["a red wing"]})

    def largest_part(learner, label):
        return next(it for it in learner.audit() if it.label == label and it.kind == "part")

    one.edit(name={largest_part(one, "blue").motif: "the sky"})
    other.edit(ignore_boxes=[(path, *STICKER) for path in marked[:3]], points=[(list(second)[-1], "wing", 2, 2)])
    other.edit(name={largest_part(other, "red").motif: "a berry"})
    shutil.copytree(tmp_path / "b", tmp_path / "c")

    both, _ = combined(tmp_path, "a", "b", "c")
    named = [(it.label, it.name) for it in both.audit() if it.is_named_by_person]
    assert sorted(named) == [("blue", "the sky"), ("red", "a berry")]
    assert largest_part(both, "blue").motif == largest_part(one, "blue").motif
    assert len({it.motif for it in both.audit()}) == len(both.audit())
    assert both.points == other.points
    assert any("told to ignore" in it for it in both.explain(marked[-1]).caveats)
    assert not any("told to ignore" in it for it in one.explain(marked[-1]).caveats)
    state = ModelFolder(tmp_path / "both").current().saved.whole().state
    assert (len(state.info["ignored"]), len(state.memory["boxed"]), state.info["parts"]) == (1, 3, ["wing"])
    both.edit(forget=marked[:1], purge=True)
    assert any("told to ignore" in it for it in both.explain(marked[-1]).caveats)


def test_it_warns_if_one_model_ignores_what_another_rests_on(default, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trials, "wholes_share", lambda *_: 0)
    one = teach(default("a"), photos("blue", "green"))
    one.edit(name={it.motif: "a leaf" for it in one.audit() if it.label == "green" and it.kind == "part"})
    other = teach(default("b"), photos("red", "green", "grey"))
    other.edit(ignore_boxes=[(path, 0, 0, 8, 4) for path in photos("green")])
    capsys.readouterr()
    combined(tmp_path, "a", "b")
    warnings = capsys.readouterr().err
    assert f"takes most of the evidence for 'green' in {tmp_path / 'a'}" in warnings
    assert "The name 'a leaf' is gone" in warnings


def test_several_labels_add_up_unless_they_contradict(default, photos, tmp_path):
    labels = {path: [it] for path, it in photos("red", "green").items()}
    one, two = list(labels)[:2]
    teach(default("a"), labels, multi_label=True)
    more = {path: [it] for path, it in photos("blue").items()}
    teach(default("b"), more | {one: ["blue"], two: ["green"]} | dict(list(labels.items())[-3:]), multi_label=True)
    teach(default("c"), photos("grey") | photos("blue", numbers=range(8, 12)))
    both, change = combined(tmp_path, "a", "b", "c")
    found = {it.path: sorted(it.labels) for it in both.photos}
    assert (both.is_multi_label, found[one], found[two]) == (True, ["blue", "red"], ["red"])
    assert [it.path for it in change.events[1:]] == [it.path for it in both.review() if it.kind == "conflict"] == [two]
    answers = both.predict(list(photos("grey", "green", numbers=[30])))
    assert [it.label for it in answers] == ["grey", "green"]


def test_the_lower_miss_rate_holds(new, photos, tmp_path):
    teach(new("a"), photos("red", "grey"), set_aside="grey", miss_rate=0.2)
    teach(new("b"), photos("grey", "blue"), set_aside="grey", miss_rate=0.1)
    aside = combined(tmp_path, "a", "b")[1].score.set_aside
    assert (aside.label, aside.miss_rate) == ("grey", 0.1)


@pytest.mark.parametrize(
    ("settings", "lesson", "reason"),
    [
        ({"image_encoder.size": 16}, {}, "image encoders differ.*image_encoder.size` is 0 and 16"),
        ({"method": "ridge_cbm"}, {}, "one has the method region_votes, and the other ridge_cbm"),
        ({"method": "ridge_cbm"}, {"keep_records": False}, "no records of all its images"),
    ],
)
def test_models_that_do_not_go_together_are_refused_with_the_reason(
    default, photos, tmp_path, settings, lesson, reason
):
    teach(default("a"), photos("red", "green"))
    teach(default("b", **settings), photos("blue", "grey"), **lesson)
    with pytest.raises(UnsupportedError, match=reason):
        combined(tmp_path, "a", "b")
    assert not (tmp_path / "both").exists()


def test_mistakes_change_nothing(copied, tmp_path):
    for name in "ab":
        shutil.copytree(tmp_path / "model", tmp_path / name)
    before = snapshot(tmp_path)
    for out, names, error, reason in [
        ("both", "a", InputError, "two or more"),
        ("both", ["a", "b/../a"], InputError, "each once"),
        ("a", "ab", InputError, "is one of the models"),
        ("a/both", "ab", InputError, "inside one"),
        ("model", "ab", InputError, "already"),
        ("both", "ax", NotFoundError, "no model"),
    ]:
        with pytest.raises(error, match=reason):
            combined(tmp_path, *names, out=out)
        assert snapshot(tmp_path) == before


def test_the_command_lists_the_conflicts(mucil, new, photos):
    labels = photos("red", "green")
    teach(new("a"), labels)
    teach(new("b"), labels | {next(iter(labels)): "green"})
    printed = mucil("combine", "both", "a", "b")
    assert "Combined 'a', 'b': 12 images of 2 classes" in printed
    assert "0.png" in printed
    assert "conflict" in mucil("review", "both")
