"""`explain` for `region_votes`: its reasons are the votes themselves."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, NotFoundError
from mucil_jax.cli import printing
from mucil_jax.learner import evidence
from mucil_jax.methods.votes import trials
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.switching import Poll
from mucil_jax.methods.votes.voting import NOTHING, WHOLE
from tests import tiny

LONG_NAME = "a mottled patch with a $ sign, which is darker at its rim than in its middle, and has a very long name"


@pytest.fixture(scope="module")
def _learned(tmp_path_factory, encoders):
    """A model whose encoder sees only a photo's central square."""
    folder = tmp_path_factory.mktemp("voting")
    file = shutil.copytree(encoders / "vit", folder / "vit") / "preprocessor_config.json"
    cropping = {"size": {"shortest_edge": 8}, "do_center_crop": True, "crop_size": 8}
    file.write_text(json.dumps(cropping))
    settings = {"image_encoder.name": str(folder / "vit"), "text_encoder.name": str(encoders / "siglip")}
    learner = Learner(folder / "model", {**settings, "method": "region_votes", "options.about": "a colour"})
    learner.learn(tiny.write_colours(folder) / "train", concepts=tiny.CONCEPTS)
    return folder


@pytest.fixture
def voting(_learned, tmp_path):
    return Learner(shutil.copytree(_learned / "model", tmp_path / "model"))


@pytest.fixture
def red(_learned):
    return _learned / "test/red/00.png"


def test_the_shares_sum_to_one_and_each_heat_to_its_share(voting):
    for photo in tiny.mixed_colours():
        found = voting.explain(photo)
        for reasons in (found.evidence, found.runner_up_evidence):
            shares = [it.share for it in reasons]
            assert shares == sorted(shares, reverse=True)
            assert sum(shares) == pytest.approx(1)
            assert min(shares) >= 0.03
            assert [np.sum(it.heat) for it in reasons] == pytest.approx(shares)
        assert not {it.motif for it in found.evidence} & {it.motif for it in found.runner_up_evidence}


def test_heat_from_a_cropped_view_keeps_its_place_and_its_sum():
    grid = np.array([[0.4, 0.0], [0.0, 0.2]])
    heat = evidence.over_photo(grid, view=(15, 0, 35, 20), size=(50, 20))
    np.testing.assert_allclose(heat, [[0, 0.2, 0.2, 0, 0], [0, 0, 0.1, 0.1, 0]])


def test_a_box_leaves_out_stray_heat():
    grid = np.zeros((4, 4))
    grid[1, 2:] = 0.45
    grid[3, 0] = 0.1
    assert evidence.tight_box(grid) == [0.5, 0.25, 1, 0.5]


def test_places_are_in_the_whole_photo_though_the_encoder_crops(voting, red):
    photo = Image.new("RGB", (120, 40), "blue")
    photo.paste(Image.open(red).resize((40, 40)), (40, 0))
    found = voting.explain(photo)
    assert found.answer.label == "red"
    for reason in found.evidence:
        thirds = [part.sum() for part in np.split(np.array(reason.heat), 3, axis=1)]
        assert thirds == pytest.approx([0, reason.share, 0])
    left, top, right, bottom = found.evidence[0].box
    assert 40 <= left < right <= 80
    assert 0 <= top < bottom <= 40


def test_before_is_the_answer_and_only_what_is_seen_counts(voting):
    for photo in tiny.mixed_colours():
        found = voting.explain(photo)
        answer = found.answer
        assert found.head == "own"
        assert found.before == pytest.approx(
            {answer.label: answer.probability, answer.runner_up: answer.runner_up_probability}
        )
        assert found.supporting[0].contribution > 0
        seen = {it.concept for it in voting.find(photo) if it.seen}
        for head in ("own", "match"):
            found = voting.explain(photo, head=head)
            reasons = {it.title for it in found.evidence}
            assert {it.concepts[0] for it in (*found.supporting, *found.opposing)} <= seen | reasons


def test_switches_remove_and_add_votes():
    votes = np.full((1, NOTHING + 1, 2), 1e-12)
    votes[0, [0, 1, WHOLE, NOTHING]] = [[6, 1], [1, 2], [4, 8], [1, 1]]
    attention = np.pad([[0.75, 0.25]], [(0, 0), (0, WHOLE - 2)])
    poll = Poll(np.log(votes), attention)
    np.testing.assert_allclose(np.exp(poll.without(attention > 0.5).logits()), [[1 + 1 + 1, 2 + 2 + 1]])
    added = poll.plus(np.log([[5, 1], [7, 7]]), np.array([[True, False]]))
    np.testing.assert_allclose(np.exp(added.logits()), [[12 + 5, 12 + 1]])


def test_a_concept_that_is_switched_on_votes_for_its_class(voting):
    gains = []
    for photo in tiny.mixed_colours():
        found = voting.explain(photo, on=["cool"])
        gains.append(sum(found.after.get(it, 0) - found.before.get(it, 0) for it in ("green", "blue")))
    assert np.mean(gains) > 0.1


def test_a_persons_name_is_switched_printed_first_and_drawn_whole(voting, red, tmp_path):
    voting.edit(name={voting.explain(red).evidence[0].motif: LONG_NAME})
    found = voting.explain(red, off=[LONG_NAME.upper()], out=tmp_path / "why.svg")
    assert found.evidence[0].name == LONG_NAME
    assert all("/train/red/" in it.path for it in found.evidence[0].examples)
    assert found.after.get("red", 0) < found.before["red"] / 2
    blue = voting.explain(np.full((8, 8, 3), tiny.COLOURS["blue"], np.uint8), on=[LONG_NAME])
    assert blue.after["red"] > 2 * min(blue.before.values())
    assert LONG_NAME in printing.explanation(found)[6]
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    lines = [it.text.strip() for it in ElementTree.parse(tmp_path / "why.svg", parser).iter(ElementTree.Comment)]
    assert LONG_NAME in " ".join(lines)
    assert LONG_NAME not in lines
    with pytest.raises(InputError, match="both on and off"):
        voting.explain(red, on=[LONG_NAME], off=[LONG_NAME.upper()])
    with pytest.raises(NotFoundError, match="no concept 'mottled'"):
        voting.explain(red, off=["mottled"])


def test_a_concept_that_names_a_reason_is_seen_by_every_command(voting, red, tmp_path):
    reason = voting.explain(red).evidence[0]
    concept = next(it.concept for it in voting.find(red) if not it.seen)
    voting.edit(concepts={"red": [concept]}, name={reason.motif: concept.upper()})
    found = voting.explain(red, with_maps=True)
    assert found.evidence[0].name == concept.upper()
    assert [it.concept for it in found.seen][:1] == found.answer.seen == [concept]
    assert found.not_seen == []
    assert [(it.seen, it.score > 0.5) for it in voting.find(red, [concept])] == [(True, True)]
    assert np.argmax(found.maps[concept].heat) == np.argmax(found.evidence[0].heat)

    voting.export(tmp_path / "model.onnx")
    photos = np.stack([np.asarray(Image.open(red).resize((8, 8))), *tiny.mixed_colours()])
    (seen,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["seen"], {"pixels": photos})
    assert seen.ravel().tolist() == [it.seen for it in voting.find(photos)]

    voting.edit(photo_concepts={it.path: {concept: False} for it in voting.photos})  # A person's labels outrank it.
    found = voting.explain(red)
    assert (found.evidence[0].name, found.not_seen) == (None, [concept])


def test_where_no_concept_is_seen_the_reasons_themselves_support_the_class(voting, red, tmp_path):
    voting.edit(photo_concepts={it.path: dict.fromkeys(tiny.CONCEPTS["red"], False) for it in voting.photos})
    found = voting.explain(red, with_maps=True)
    effect = found.supporting[0]
    assert (found.seen, effect.concepts, effect.only_typical) == ([], [found.evidence[0].title], False)
    assert np.argmax(found.maps[effect.concepts[0]].heat) == np.argmax(found.evidence[0].heat)
    assert "For red:" not in printing.explanation(found)
    after = voting.explain(red, off=effect.concepts, maps=effect.concepts, out=tmp_path / "why.png").after
    assert effect.contribution > 0
    assert after.get("red", 0) < found.before["red"]


def test_switching_on_the_whole_gives_its_votes_to_its_class_and_what_adds_none_says_so(voting, red, monkeypatch):
    motifs = {(it.label, it.kind): it.id for it in Motifs.of(voting._folder.current().saved.model.state).all}
    whole, nothing = (motifs[list(voting.classes).index("blue"), kind] for kind in ("whole", "nothing"))
    for share, idle in ((0, ["bare", "blue all over"]), (0.5, ["bare"])):
        monkeypatch.setattr(trials, "wholes_share", lambda *_, share=share: share)
        voting.edit(forget=voting.photos[0].path, name={whole: "blue all over", nothing: "bare"})
        found = voting.explain(red, on=["bare", "blue all over"])
        assert [it.split("'")[1] for it in found.caveats if "adds no vote" in it] == idle
    assert found.after["blue"] > 0.4 > found.before.get("blue", 0)


def test_it_says_when_something_was_ignored_and_nothing_else_was_found(voting, red):
    assert not [it for it in voting.explain(red).caveats if "ignore" in it]
    voting.edit(ignore=[voting.explain(red).evidence[0].motif])
    found = voting.explain(red)
    assert found.evidence[0].kind == "nothing"
    assert "rests on nothing else having been found" in " ".join(found.caveats)
    assert "told to ignore" in found.caveats[-1]


def test_a_warm_explain_imports_no_jax(voting, red, tmp_path):
    voting.predict(red)
    program = "import sys; from mucil_jax.cli.commands import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", program, "explain", tmp_path / "model", red, "--on", "cool"]
    printed = subprocess.check_output([*command, "--out", tmp_path / "why.png"], text=True)
    assert "Evidence for red:" in printed
    assert "jax" not in printed.split()
