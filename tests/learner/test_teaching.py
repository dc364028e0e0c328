"""Teaching a concept by clicks, and by labels of single photos."""

import numpy as np
import pytest
from PIL import Image

from mucil_jax import MucilError
from mucil_jax.encoders import teacher
from mucil_jax.learner import clicks
from mucil_jax.model import checkpoints, migration
from mucil_jax.model.folder import ModelFolder
from mucil_jax.runtime.arrays import load_tree
from tests.folders import snapshot

LISTS = {"red": ["a white wing", "warm"], "blue": ["long wings", "cool"]}
SIZE = (96, 64)


def scene(path, colour, spot, seed):
    """Writes a wide photo of one colour, with a white square around `spot` if there is one."""
    base = {"red": (200, 30, 30), "blue": (30, 40, 200)}[colour]
    pixels = np.clip(base + np.random.RandomState(seed).randint(-15, 15, (*SIZE[::-1], 3)), 0, 255).astype(np.uint8)
    if spot:
        pixels[spot[1] - 8 : spot[1] + 8, spot[0] - 12 : spot[0] + 12] = 250
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.fixture
def spots(tmp_path):
    """Maps each training photo to the place of its square. Every second photo has none."""
    places = [(24, 16), None, (72, 48), None, (48, 32), None, (72, 16), None]
    return {
        scene(tmp_path / "photos" / colour / f"{number}.png", colour, spot, 10 * len(colour) + number): spot
        for colour in LISTS
        for number, spot in enumerate(places)
    }


@pytest.fixture
def method():
    return "region_votes"


@pytest.fixture
def learner(default, spots, tmp_path, method):
    learner = default(
        method=method, **{"image_encoder.size": 32, "image_encoder.resize": "bicubic", "options.about": "a thing"}
    )
    learner.learn(tmp_path / "photos", concepts=LISTS)
    return learner


def test_a_click_on_a_part_serves_every_concept_that_names_it(learner, spots, mucil, tmp_path):
    rows = [f"{path.relative_to(tmp_path)},Wing,{spot[0]},{spot[1]}" for path, spot in spots.items() if spot]
    (tmp_path / "points.csv").write_text("\n".join(["path,concept,x,y", *rows]))
    photo = scene(tmp_path / "new.png", "red", (24, 48), seed=1)
    before = learner.find(photo)
    assert "Learned where 'wing' is from 8 photos" in mucil("edit", "model", "--points", "points.csv")

    def check():
        for finding in learner.find(photo, ["long wings", "a white wing", "a new phrase about a wing"]):
            assert abs(finding.x - 24) <= 12
            assert abs(finding.y - 48) <= 8
        assert learner.find(photo, ["long wings"])[0].seen

    check()
    learner.undo()
    assert learner.find(photo) == before
    mucil("edit", "model", "--points", "points.csv")
    learner.edit(forget=[tmp_path / "photos" / "red" / "1.png"])
    learner.learn([scene(tmp_path / "more.png", "blue", None, seed=2)], ["blue"])
    check()


def test_a_click_teaches_a_part_that_no_concept_names_and_finding_it_needs_no_siglip(
    learner, spots, tmp_path, monkeypatch, log
):
    clicked = {path: spot for path, spot in spots.items() if spot}
    change = learner.edit(points=[(path, part, *at) for path, at in clicked.items() for part in ("Tag", "green cell")])
    assert "Learned where 'tag' is from 8 photos." in change.summary
    assert "Did you mean" not in log.text

    monkeypatch.setattr(teacher.TaughtEncoders, "embed", None)
    monkeypatch.setattr(teacher.TaughtEncoders, "own_tokens", None)
    phrases = ["tag", "white tags", "a green cell", "a green tag"]
    found = learner.find(scene(tmp_path / "new.png", "red", (24, 48), seed=1), phrases)
    assert [it.seen for it in found] == [it.score >= 0.5 for it in found] == [True, True, True, False]
    assert all(abs(it.x - 24) <= 12 and abs(it.y - 48) <= 8 for it in found)
    assert not learner.find(scene(tmp_path / "bare.png", "red", None, seed=1), ["tag"])[0].seen


def test_a_part_that_may_be_mistyped_is_learned_with_a_warning(learner, spots, log):
    learner.edit(points=[(next(iter(spots)), "wnig", 24, 16)])
    assert [point[1] for point in learner.points] == ["wnig"]
    assert "No concept names 'wnig', so it is a part of its own. Did you mean 'wing'" in log.text


@pytest.mark.parametrize("word", ["colour", "the Color", "white"])
def test_a_word_that_only_describes_is_no_part_and_replaces_no_map(learner, spots, tmp_path, word):
    before = snapshot(tmp_path / "model")
    with pytest.raises(MucilError, match="is not a part"):
        learner.edit(points=[(next(iter(spots)), word, 24, 16)])
    assert snapshot(tmp_path / "model") == before


def test_clicks_are_said_to_serve_only_the_concepts_that_no_closer_part_has(learner, spots):
    photo = next(iter(spots))
    assert learner.edit(points=[(photo, "white wing", 24, 16)]).events[0].concepts == ["a white wing"]
    assert learner.edit(points=[(photo, "wing", 24, 16)]).events[0].concepts == ["long wings"]


@pytest.mark.parametrize(
    ("phrase", "part"),
    [("a long beak", "beak"), ("purple colour", "purple colour"), ("spots on the back", "spots on the back")],
)
def test_the_part_on_offer_is_the_thing_that_a_phrase_ends_in_or_else_all_of_it(phrase, part):
    assert clicks.part_in(phrase) == part


def test_the_printed_clicks_are_a_table_that_teaches_them_again(learner, spots, mucil, tmp_path):
    assert mucil("info", "model", "--points") == '"path","part","x","y"\n'
    odd = scene(tmp_path / 'é, "b".png', "red", (24, 48), seed=1)
    points = [(str(next(iter(spots))), "wing", 24.125, 16.0), (str(odd), "wing", 24.0, 48.5)]
    learner.edit(points=points)
    (tmp_path / "points.csv").write_text(mucil("info", "model", "--points"), encoding="utf-8")
    learner.undo()
    mucil("edit", "model", "--points", "points.csv")
    assert learner.points == points


@pytest.mark.parametrize(
    ("part", "x", "y", "cause"),
    [
        ("wing", 97, 10, "is outside"),
        ("wing", 10, float("nan"), "is outside"),
        ("wing", 0.4, 0.5, "in pixels, not as shares"),
        ("wing", "3", "4", "must be numbers"),
    ],
)
def test_a_wrong_click_is_refused_and_changes_nothing(learner, spots, tmp_path, part, x, y, cause):
    before = snapshot(tmp_path / "model")
    with pytest.raises(MucilError, match=cause):
        learner.edit(points=[(next(iter(spots)), part, x, y)])
    assert snapshot(tmp_path / "model") == before


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm"])
def test_labels_of_single_photos_outrank_the_class_list(learner, spots, tmp_path, method):
    """The list says that every red photo is warm, and no blue one. The person says that the square is."""
    photos = [
        scene(tmp_path / f"{colour}{bool(spot)}.png", colour, spot, seed=3)
        for colour in LISTS
        for spot in ((48, 16), None)
    ]

    def scores(concept):
        return [finding.score > 0.5 for finding in learner.find(photos, [concept])]

    assert scores("warm") != [True, False, True, False]
    if method == "grounded_cbm":  # Only its scores lean on the class.
        assert scores("warm") == [True, True, False, False]
    summary = learner.edit(
        photo_concepts={it: {"Warm": bool(at), "marked": bool(at)} for it, at in spots.items()}
    ).summary
    assert "Added 1 concept that no class lists: 'marked'." in summary
    assert scores("warm") == scores("marked") == [True, False, True, False]
    seen = [finding.seen for finding in learner.find(list(spots), ["marked"])]
    assert sum(seen[::2]) >= 6
    assert not any(seen[1::2])

    learner.edit(rename={"red": "rose"}, forget=[next(iter(spots))])
    assert scores("marked") == [True, False, True, False]


def test_labels_of_one_kind_are_enough(learner, spots):
    some = list(spots)[:6]
    learner.edit(points=[(path, "wing", *spot) for path, spot in spots.items() if spot])
    assert any(finding.seen for finding in learner.find(some, ["a wing"]))
    learner.edit(photo_concepts={path: {"a wing": False} for path in some})
    assert not any(finding.seen for finding in learner.find(some, ["a wing"]))
    learner.edit(photo_concepts={path: {"a green spot": True} for path in spots})
    assert np.mean([finding.seen for finding in learner.find(list(spots), ["a green spot"])]) >= 0.75


def test_forgetting_a_photo_drops_its_clicks_whether_or_not_it_was_learned(learner, spots, tmp_path):
    learned = next(iter(spots))
    Image.open(learned).save(tmp_path / "copy.bmp")
    unlearned = scene(tmp_path / "new.png", "red", (24, 48), seed=1)
    learner.edit(points=[(tmp_path / "copy.bmp", "wing", 24, 16), (unlearned, "wing", 24, 48)])

    def clicks():
        return ModelFolder(tmp_path / "model").read(lambda it: len(it.saved.whole().state.info["clicks"]))

    assert clicks() == 2
    assert learner.edit(forget=[unlearned]).summary == [f"Forgot the clicks on {unlearned}."]
    assert clicks() == 1
    learner.edit(forget=[learned])
    assert clicks() == 0


def test_a_concept_that_only_labels_taught_outlives_the_records(learner, spots, tmp_path):
    learner.edit(photo_concepts={path: {"marked": bool(spot)} for path, spot in spots.items()})
    learner.edit(drop_records=True)
    learner.edit(concepts={"blue": ["cool"]})
    assert {finding.concept for finding in learner.find(next(iter(spots)))} == {*LISTS["red"], "cool", "marked"}


def test_a_gradient_method_learns_from_them_too(new, spots, tmp_path):
    learner = new(method="cbm_joint", **{"train.epochs": 40, "train.learning_rate": 0.03, "loss.concept_weight": 1.0})
    labels = {path: {"warm": False} for path in spots}
    learner.learn(tmp_path / "photos", concepts={"red": ["warm", "dull"], "blue": ["cool"]}, photo_concepts=labels)
    scores = learner.predict(tmp_path / "photos" / "red" / "0.png")[0].concepts
    assert scores["warm"] < 0.5 < scores["dull"]


def test_ridge_cbm_refuses_what_it_cannot_use(new, spots, tmp_path):
    learner = new()
    learner.learn(tmp_path / "photos", concepts=LISTS)
    photo = next(iter(spots))
    for teaching in ({"points": [(photo, "wing", 5, 5)]}, {"photo_concepts": {photo: {"warm": False}}}):
        with pytest.raises(MucilError, match="method=region_votes"):
            learner.edit(**teaching)


def test_a_colour_is_checked_against_the_pixels_until_a_person_has_seen_it(learner, spots, tmp_path):
    """All the squares are white. The model is also opened as it would have been saved before it checked pixels."""
    wings = ["a white wing", "a green wing", "a pink wing"]
    with_square = [path for path, spot in spots.items() if spot]
    learner.edit(
        concepts={"red": wings},
        points=[(path, "wing", *spots[path]) for path in with_square],
        photo_concepts={path: {"a pink wing": bool(spot)} for path, spot in spots.items()},
    )
    found = learner.find(with_square, wings)
    _, green, pink = np.reshape([it.seen for it in found], (-1, 3)).mean(axis=0)
    assert green == 0
    assert pink >= 0.75

    checkpoint = max((tmp_path / "model" / "revisions").iterdir()) / "checkpoint"
    weights = load_tree(checkpoint / "model", "model")
    colours = weights["detectors"].pop("colour")
    concepts = [it["name"] for it in checkpoints.read_header(checkpoint)["concepts"]]
    upgraded = migration.weights(weights, "grounded_cbm", concepts, checkpoint / "memory")
    np.testing.assert_array_equal(upgraded["detectors"]["colour"], colours)
    assert [concepts[row] for row in colours.nonzero()[0]] == wings[:2]
