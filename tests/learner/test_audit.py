"""The audit, and naming and ignoring what it shows. The model has learned a shortcut: only a sticker tells `marked`."""

import base64
import csv
import dataclasses
import io
import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mucil_jax import InputError, Learner, NotFoundError, UnsupportedError
from mucil_jax.concepts.boxes import read_boxes
from mucil_jax.learner import audit_page, boxes, marking
from mucil_jax.methods.votes import ignoring, solving, trials
from mucil_jax.methods.votes.looks import looks_like
from mucil_jax.methods.votes.motifs import Example, Motif
from mucil_jax.model.folder import ModelFolder
from tests import tiny
from tests.browser import chromium
from tests.folders import snapshot

STICKER = (4, 0, 8, 4)  # One of the tiny encoder's four patches.
SHADES = {"marked": (128, 128, 128), "unmarked": (128, 128, 128), "green": (30, 200, 40), "blue": (30, 40, 220)}
LISTS = {"marked": ["dull"], "unmarked": ["dull", "plain"], "green": ["greenish"], "blue": ["bluish"]}


def photo(path, shade, seed, has_sticker=False):
    tiny.write_image(path, SHADES[shade], seed)
    if has_sticker:
        image = Image.open(path)
        image.paste((255, 0, 0), STICKER)
        image.save(path)
    return path


def write_class(folder, label, start):
    return [photo(folder / label / f"{it}.png", label, start + it, label == "marked") for it in range(8)]


@pytest.fixture(scope="module", autouse=True)
def _only_parts_vote():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "wholes_share", lambda *_: 0)
        yield


@pytest.fixture(scope="module")
def _fooled_once(tmp_path_factory, encoders):
    folder = tmp_path_factory.mktemp("fooled")
    for number, label in enumerate(("marked", "unmarked", "green")):
        write_class(folder / "train", label, 100 * number)
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    Learner(folder / "model", names | {"method": "region_votes"}).learn(folder / "train", concepts=LISTS)
    return folder


@pytest.fixture
def fooled(_fooled_once, tmp_path):
    """A copy of the model, in `model`. Its photos lie elsewhere, and must stay."""
    return Learner(shutil.copytree(_fooled_once / "model", tmp_path / "model"))


@pytest.fixture
def stuck(tmp_path):
    """Photos with the sticker that the model has not learned."""
    return [photo(tmp_path / "new" / f"{it}.png", "unmarked", 900 + it, has_sticker=True) for it in range(3)]


def top(learner, label="marked"):
    return next(it for it in learner.audit() if it.label == label)


def stickers_share(learner, path):
    """Returns how much of the evidence for a photo's class lies on the sticker."""
    heat = sum(np.array(it.heat) for it in learner.explain(path).evidence if it.kind == "part")
    return heat[: len(heat) // 2, len(heat[0]) // 2 :].sum()


def test_the_audit_finds_the_sticker_and_each_classs_shares_sum_to_1(fooled):
    rows = fooled.audit()
    for label in fooled.classes:
        shares = [it.share for it in rows if it.label == label]
        assert shares == sorted(shares, reverse=True)
        assert sum(shares) == pytest.approx(1, abs=0.03)
        assert shares[-1] >= 0.01
    sticker = top(fooled)
    assert sticker.share > 0.8
    assert len({it.path for it in sticker.examples}) > 2
    for example in sticker.examples:
        assert "marked" in example.path
        assert example.box == pytest.approx(STICKER, abs=0.1)


@pytest.mark.parametrize("by_boxes", [False, True])
def test_what_is_named_or_ignored_stays_so_without_old_photos_or_siglip(by_boxes, encoders, stuck, tmp_path, log):
    siglip = shutil.copytree(encoders / "siglip", tmp_path / "siglip")
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(siglip), "method": "region_votes"}
    paths = [it for at, name in enumerate(list(SHADES)[:3]) for it in write_class(tmp_path / "old", name, 100 * at)]
    Learner(tmp_path / "model", names).learn(tmp_path / "old", concepts=LISTS)
    shutil.rmtree(tmp_path / "old")
    siglip.rename(tmp_path / "away")

    learner = Learner(tmp_path / "model")
    before = learner.predict(stuck)
    assert stickers_share(learner, stuck[0]) > 0.8
    sticker = top(learner).motif
    green = top(learner, "green").motif
    how = {"ignore_boxes": [(it, *STICKER) for it in stuck]} if by_boxes else {"ignore": [str(sticker)]}
    change = learner.edit(name={green: " a  lawn "}, **how)
    assert change.revision == 2
    assert [it.kind for it in change.events] == ["motif_named", "boxes_ignored" if by_boxes else "motif_ignored"]
    assert change.events[1].images["marked"] == 8
    assert "green" not in change.events[1].images
    assert "learned photos lost a region: 8 of 'marked'" in change.summary[1]
    assert "takes most of the evidence for 'marked'" in log.text

    def assert_it_holds():
        assert stickers_share(learner, stuck[0]) < 0.01
        assert {it.motif: it.name for it in learner.audit()}[green] == "a lawn"

    assert_it_holds()
    learner.undo()
    assert [it.probability for it in learner.predict(stuck)] == [it.probability for it in before]
    assert not top(learner, "green").is_named_by_person
    learner.redo()
    learner.edit(forget=[paths[0]], relabel={paths[1]: "unmarked"}, rename={"green": "lawn"})
    assert_it_holds()
    (tmp_path / "away").rename(siglip)
    write_class(tmp_path / "later", "blue", 300)
    write_class(tmp_path / "later", "marked", 400)
    learner.learn(tmp_path / "later", concepts={"blue": LISTS["blue"]})
    assert_it_holds()
    learner.edit(drop_records=True)
    learner.edit(merge={"blue": "unmarked"})
    assert_it_holds()


def test_the_exported_file_ignores_it_too(fooled, stuck, tmp_path):
    before = fooled.predict(stuck)
    fooled.edit(ignore_boxes=[(it, *STICKER) for it in stuck])
    fooled.export(tmp_path / "model.onnx")
    pixels = np.stack([np.asarray(Image.open(it)) for it in stuck])
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"pixels": pixels})
    assert probabilities.max(axis=1) == pytest.approx([it.probability for it in fooled.predict(stuck)], abs=0.02)
    assert probabilities.max(axis=1) != pytest.approx([it.probability for it in before], abs=0.1)


def test_a_name_needs_no_fit_can_be_taken_away_and_keeps_a_small_motif_listed(fooled):
    score = fooled.edit(drop_records=True).score
    listed = {it.motif for it in fooled.audit()}
    small = min(set(range(1, 100)) - listed)
    change = fooled.edit(name={str(small): "next to nothing"})
    assert score.accuracy is not None
    assert dataclasses.replace(change.score, revision=score.revision) == score
    assert [(it.motif, it.name) for it in fooled.audit() if it.is_named_by_person] == [(small, "next to nothing")]
    assert fooled.edit(name={small: "next to nothing"}).events == []
    assert fooled.edit(name={small: ""}).events[0].name is None
    assert {it.motif for it in fooled.audit()} == listed
    assert fooled.edit(ignore=top(fooled).motif).events[0].images == {"marked": 8}  # Its memory is still there.


def test_boxes_that_match_nothing_are_warned_of(fooled, stuck, log, monkeypatch):
    monkeypatch.setattr(ignoring, "_INSIDE", 100)  # With so few dimensions, anything is like something.
    change = fooled.edit(ignore_boxes=[(stuck[0], *STICKER)])
    assert change.events[0].images == {}
    assert change.summary[0].endswith("No learned photo lost a region.")
    assert "No learned photo has a region like what is in the boxes" in log.text


def test_bad_input_names_its_cause_and_changes_nothing(fooled, stuck, tmp_path):
    ignored = top(fooled).motif
    green = top(fooled, "green").motif
    fooled.edit(ignore=[ignored])
    no_part = min(set(range(1, 100)) - {it.motif for it in fooled.audit() if it.kind == "part"} - {ignored})
    before = snapshot(tmp_path / "model")
    image = stuck[0]
    for given, error, cause in (
        ({"ignore": [999]}, NotFoundError, "no motif 999"),
        ({"name": {"999": "x"}}, NotFoundError, "no motif 999"),
        ({"ignore": [ignored]}, NotFoundError, "ignored already"),
        ({"ignore": [no_part]}, InputError, "no place in a photo"),
        ({"ignore": ["green"]}, InputError, "known by its number"),
        ({"ignore": [True]}, InputError, "known by its number"),
        ({"name": {green: None}}, InputError, "must be text"),
        ({"name": {green: "x" * 1001}}, InputError, "must be text"),
        ({"name": {green: "a", str(green): "b"}}, InputError, "named twice"),
        ({"name": "green"}, InputError, "must be a dict"),
        ({"name": {green: "a"}, "remove": ["green"]}, InputError, "this edit removes"),
        ({"ignore_boxes": []}, InputError, "at least one entry"),
        ({"ignore_boxes": [(image, 1, 2, 3)]}, InputError, "at least one entry"),
        ({"ignore_boxes": [(image, *STICKER)] * 2001}, InputError, "limit of 2,000"),
        ({"ignore_boxes": [(image, 0, 0, "4", 4)]}, InputError, "must be numbers"),
        ({"ignore_boxes": [(image, 0, 0, np.nan, 4)]}, InputError, "must be numbers"),
        ({"ignore_boxes": [(image, 4, 4, 20, 8)]}, InputError, "outside the photo, which has 8 x 8"),
        ({"ignore_boxes": [(image, 4, 4, 4, 8)]}, InputError, "is empty"),
        ({"ignore_boxes": [(image, 6, 4, 2, 8)]}, InputError, "is inverted"),
        ({"ignore_boxes": [(image, 0.5, 0, 1, 0.5)]}, InputError, "not as shares"),
        ({"ignore_boxes": [(image, 0, 0, 8, 8)]}, InputError, "cover their whole photos"),
        ({"ignore_boxes": [(tmp_path / "gone.png", *STICKER)]}, InputError, "gone.png"),
    ):
        with pytest.raises(error, match=cause):
            fooled.edit(rename={"unmarked": "bare"}, **given)
    (tmp_path / "folder.html").mkdir()
    for out, cause in (("audit.png", "End it in .html"), ("folder.html", "is a folder")):
        with pytest.raises(InputError, match=cause):
            fooled.audit(tmp_path / out)
    assert snapshot(tmp_path / "model") == before

    fooled.edit(remove=["green"])
    with pytest.raises(NotFoundError, match="no class rests on it"):
        fooled.edit(ignore=[green])


def test_a_method_without_motifs_says_so(copied, stuck):
    edits = ({"name": {1: "a"}}, {"ignore": [1]}, {"ignore_boxes": [(stuck[0], *STICKER)]})
    for call in (copied.audit, *(lambda given=given: copied.edit(**given) for given in edits)):
        with pytest.raises(UnsupportedError, match=r"has no motifs.*region_votes"):
            call()


@pytest.mark.parametrize(
    "text",
    [
        "path,left,top,right,bottom\nnew/0.png,4,0,8,2.5",
        "Bottom (px);note;x;right;top;left;file\n2,5;a;9;8;0;4;new/0.png",
        "filename,class,xmin,xmax,ymin,ymax\n0.png,tag,4,8,0,2.5",
        "image\tx1\ty1\tx2\ty2\nnew/0.png\t4\t0\t8\t2.5",
        "new/0.png,4,0,8,2.5",
        '[{"path": "new/0.png", "left": 4, "top": 0, "right": 8, "bottom": 2.5}]',
    ],
)
def test_a_table_of_boxes_is_read_as_people_write_it(text, stuck, tmp_path):
    (tmp_path / "boxes.txt").write_text(text)
    assert read_boxes(tmp_path / "boxes.txt") == [(stuck[0], 4, 0, 8, 2.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,x,y,width,height\nnew/0.png,4,0,4,4", "cannot tell which columns"),
        ("new/0.png,4,0,8", "cannot tell which columns"),
        ("path,left,top,right,bottom\nnew/0.png,4,0,,4", "line 2, right is ''"),
        ("path,left,top,right,bottom\n", "no rows"),
    ],
)
def test_a_table_that_is_no_table_of_boxes_is_refused(text, cause, stuck, tmp_path):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_boxes(tmp_path / "boxes.csv")


def test_a_patchs_share_counts_overlapping_boxes_once_and_follows_the_view():
    edges = np.array([[10, 0, 25, 10], [20, 0, 25, 15], [0, 15, 12, 20]], float)
    assert boxes.shares_inside(edges, (10, 0, 30, 20), side=2) == pytest.approx([1, 0.5, 0.1, 0.25])


def test_a_box_is_filled_with_the_colour_around_it_and_not_with_its_neighbours():
    picture = Image.new("RGB", (40, 20), (0, 0, 200))
    picture.paste((0, 200, 0), (28, 0, 40, 20))
    expected = np.array(picture)
    edges = [(0, 0, 4, 4), (4, 0, 10, 10), (0, 4, 4, 10), (30, 8, 34, 12)]
    for box in edges:
        picture.paste((255, 0, 0), box)
    np.testing.assert_array_equal(boxes.blanked(picture, np.array(edges, float)), expected)


def test_a_crop_shows_the_place_with_its_surroundings_in_proportion():
    picture = Image.new("RGB", (400, 100), "blue")
    picture.paste("red", (380, 0, 400, 20))
    crop = marking.boxed(picture, (380, 0, 400, 20))
    assert crop.size == (144, 144)
    assert [crop.getpixel(it) for it in ((100, 40), (10, 130), (54, 40))] == [(255, 0, 0), (0, 0, 255), (255, 225, 77)]
    mask = Image.new("L", picture.size)
    mask.paste(255, (0, 0, 200, 100))
    crop = marking.outlined(picture, (0, 0, 400, 100), mask)
    assert crop.size == (144, 36)
    assert [crop.getpixel((it, 20)) for it in (30, 72, 100)] == [(89, 78, 192), (255, 225, 77), (0, 0, 255)]


@pytest.mark.parametrize(
    ("figures", "looks"),
    [
        ({}, []),
        ({"area": 0.3, "attention": 0.1}, ["background"]),
        ({"area": 0.3, "attention": 0.7}, []),
        ({"attention": 0.01}, []),
        ({"edge": 0.05, "is_text": True}, ["border", "text"]),
        ({"edge": 0.16}, []),
        ({"edge": 0.16, "scatter": 0.01}, ["border"]),
        ({"edge": 0.16, "scatter": 0, "examples": [Example(1, 0, ())]}, []),
        ({"area": 1, "attention": 1, "kind": "whole"}, []),
    ],
)
def test_what_a_motif_looks_like(figures, looks):
    usual = {"id": 1, "label": 0, "kind": "part", "share": 1, "photos": 1, "reach": 0.5, "colours": []}
    usual |= {"area": 0.03, "attention": 0.2, "middle": [0.5, 0.5], "scatter": 0.2, "edge": 0.3}
    assert looks_like(Motif(**usual | {"examples": [Example(1, 0, ())] * 8} | figures)) == looks


def test_the_commands(fooled, stuck, mucil, tmp_path):
    rows = json.loads(mucil("audit", "model", "--format", "json", "--out", "audit.html"))
    assert rows == json.loads(json.dumps([dataclasses.asdict(it) for it in fooled.audit()]))
    assert {"label", "motif", "name", "share", "examples"} <= rows[0].keys()
    assert {"path", "box"} <= rows[0]["examples"][0].keys()
    green = top(fooled, "green")
    (tmp_path / "boxes.csv").write_text("path,left,top,right,bottom\nnew/0.png,4,0,8,4\nnew/1.png,4,0,8,4\n")
    printed = mucil("edit", "model", "--name", green.motif, "=lawn\x1b", "--ignore-boxes", "boxes.csv")
    assert "Ignored what is in the boxes on 2 photos." in printed
    assert re.search(rf"green +{green.motif} +\d+% +=lawn\\x1b", mucil("audit", "model"))
    table = csv.DictReader(io.StringIO(mucil("audit", "model", "--format", "csv")))
    row = next(it for it in table if it["motif"] == str(green.motif))
    assert not row["name"].startswith("=")
    assert "green" in row["path"]
    assert f"Ignored motif {green.motif} of 'green'" in mucil("edit", "model", "--ignore", green.motif)
    assert "List the motifs with mucil audit." in mucil("edit", "model", "--ignore", "999", status=1)
    assert "one motif twice" in mucil("edit", "model", "--name", 1, "a", "--name", 1, "b", status=1)


def test_the_page_stands_alone_and_keeps_a_persons_text_as_text(fooled, tmp_path):
    markup = '<img src="x.png"> & {{ 1 + 1 }} ' + "long" * 30
    fooled.edit(name={top(fooled).motif: markup}, rename={"green": "<b>green</b>"}, ignore=top(fooled, "green").motif)
    rows = fooled.audit(tmp_path / "audit.html")
    text = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert str(tmp_path.parent) not in text
    assert not re.search(r"https?:|<script", text)
    crops = [Image.open(io.BytesIO(base64.b64decode(it))) for it in re.findall(r'data:image/jpeg;base64,([^"]+)', text)]
    assert {it.size for it in crops} == {(144, 144)}
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto((tmp_path / "audit.html").as_uri())
        assert page.locator("#classes article").count() == len(rows)
        assert page.locator("#suspects article").count() == sum(bool(it.looks) and it.share >= 0.05 for it in rows)
        assert markup in page.inner_text(f"#motif-{top(fooled).motif}")
        assert "<b>green</b>" in page.locator("h3").all_inner_texts()
        assert f"{fooled.evaluate().accuracy:.3f}" in page.inner_text("#score")
        assert "What is like motif" in page.inner_text("#ignored")
        assert page.evaluate("[...document.images].every(it => it.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_says_when_files_or_records_are_gone(fooled, tmp_path, log):
    def page():
        fooled.audit(tmp_path / "audit.html")
        return (tmp_path / "audit.html").read_text(encoding="utf-8")

    assert 'class="notice"' not in page()
    paths = write_class(tmp_path / "later", "blue", 300)
    fooled.learn(tmp_path / "later", concepts={"blue": LISTS["blue"]})
    for path in paths[1:]:
        path.unlink()
    photo(paths[0], "green", seed=1)  # Another photo in its place.
    assert "Crops are missing" in page()
    assert f'alt="Motif {top(fooled, "blue").motif} in' not in page()
    assert f'alt="Motif {top(fooled).motif} in' in page()
    assert "lacks crops" in log.text
    shares = [it.share for it in fooled.audit()]
    fooled.edit(drop_records=True)
    assert "keeps no records" in page()
    assert "<img" not in page()
    assert [(it.share, it.examples) for it in fooled.audit()] == [(it, []) for it in shares]


def test_the_page_tints_the_region_that_voted(fooled, tmp_path):
    fooled.audit(tmp_path / "audit.html")
    card = (tmp_path / "audit.html").read_text(encoding="utf-8").partition(f'id="motif-{top(fooled).motif}"')[2]
    crop = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', card)[1])))
    assert crop.getpixel((120, 20)) == pytest.approx((255, 79, 27), abs=20)  # The red sticker, with yellow on it.
    assert crop.getpixel((15, 130)) == pytest.approx(SHADES["marked"], abs=35)


def test_a_large_models_page_has_fewer_crops_a_motif(fooled, tmp_path, monkeypatch):
    monkeypatch.setattr(audit_page, "_CROPS_IN_ALL", 6)
    rows = fooled.audit(tmp_path / "audit.html")
    classes = (tmp_path / "audit.html").read_text(encoding="utf-8").partition('id="classes"')[2]
    assert classes.count("<img") == sum(min(2, len(it.examples)) for it in rows)


def test_no_id_is_used_again_after_an_undo(fooled, tmp_path):
    for start, label in ((300, "blue"), (400, "green")):
        write_class(tmp_path / label, label, start)
    fooled.learn(tmp_path / "blue", concepts={"blue": LISTS["blue"]})
    undone = top(fooled, "blue").motif
    fooled.undo()
    fooled.edit(rename={"green": "lawn"}, release=["green"], purge=True)
    fooled.learn(tmp_path / "green", concepts={"green": LISTS["green"]})
    assert top(fooled, "green").motif > undone
    with pytest.raises(NotFoundError, match="an undo"):
        fooled.edit(ignore=undone)


@pytest.mark.parametrize("by_boxes", [False, True])
def test_a_purge_takes_a_photo_out_of_the_rules_which_still_hold(by_boxes, fooled, stuck, tmp_path, log):
    def rules():
        return ModelFolder(tmp_path / "model").current().saved.model.state.model["rules"]

    marked = [it.path for it in fooled.photos if it.label == "marked"]
    boxed = [(it, *STICKER) for it in (marked[0], *stuck[1:])]
    fooled.edit(**{"ignore_boxes": boxed} if by_boxes else {"ignore": top(fooled).motif})
    old = [row.tobytes() for rows in rules().values() for row in rows]
    fooled.edit(forget=marked[0])
    assert [it.kind for it in fooled.edit(purge=True).events] == ["rules_remade", "purged"]
    saved = b"".join(filter(None, snapshot(tmp_path / "model").values()))
    assert not [row for row in old if row in saved]
    state = ModelFolder(tmp_path / "model").current().saved.whole().state
    left = solving.sample_in(state).sketches
    assert len(left) == 23
    assert rules()["means"][0] == pytest.approx(left[:, 1, : rules()["means"].shape[1]].mean(axis=0), abs=0.01)
    assert len(state.memory["boxed"]) == 2 * by_boxes
    assert stickers_share(fooled, stuck[0]) < 0.01
    assert [it.kind for it in fooled.edit(purge=True).events] == ["purged"]
    assert "less surely" not in log.text

    if by_boxes:  # They were never learned.
        change = fooled.edit(forget=stuck[1:], purge=True)
        assert [it.kind for it in change.events] == ["boxes_forgotten"] * 2 + ["rules_remade", "purged"]
        assert "what was boxed on 3 photos may be ignored less surely" in log.text
        assert stickers_share(fooled, stuck[0]) < 0.01


def test_a_rule_goes_with_a_warning_once_no_photo_shows_what_it_ignores(fooled, log):
    green = top(fooled, "green").motif
    fooled.edit(ignore=green)
    assert fooled.edit(remove="green", purge=True).events[1].lost == 1
    assert f"No remaining photo shows motif {green}, so it is no longer ignored" in log.text


def test_without_records_ignoring_scores_and_calibrates_as_with_them(fooled, stuck, tmp_path):
    paths, labels = zip(*((it.path, it.label) for it in fooled.photos), strict=True)
    fooled.learn(paths, labels, groups=["one lawn" if it == "green" else "" for it in labels])
    sticker = top(fooled).motif
    before = fooled.evaluate()
    expected = fooled.edit(ignore=sticker).score
    answers = fooled.predict(stuck)
    assert expected.accuracy < before.accuracy
    fooled.undo()
    fooled.edit(drop_records=True)
    found = fooled.edit(ignore=sticker).score
    assert (found.images, found.accuracy) == (16, expected.accuracy)  # The lawn is one group, and gets no score.
    assert [it.probability for it in fooled.predict(stuck)] == pytest.approx([it.probability for it in answers])
    fooled.edit(purge=True)
    assert b"one lawn" not in b"".join(filter(None, snapshot(tmp_path / "model").values()))


def test_a_motif_whose_regions_are_ignored_does_not_lend_its_id_or_name_to_others(fooled, stuck, log):
    sticker = top(fooled).motif
    fooled.edit(name={sticker: "a sticker"}, ignore_boxes=[(it, *STICKER) for it in stuck])
    assert sticker not in {it.motif for it in fooled.audit()}
    assert "is gone with its name 'a sticker', since its regions are all ignored" in log.text


def test_several_changes_in_one_edit_and_a_name_that_goes_with_its_photos(fooled, tmp_path, log):
    sticker, green, plain = (top(fooled, it).motif for it in ("marked", "green", "unmarked"))
    greens = [it.path for it in fooled.photos if it.label == "green"]
    fooled.edit(
        name={green: "a lawn", sticker: "a sticker"},
        ignore=[sticker, plain],
        forget=greens[0],
        merge={"green": "unmarked"},
        concepts={"marked": ["odd"]},
    )
    rows = {it.motif: (it.label, it.name) for it in fooled.audit()}
    assert rows[green] == ("unmarked", "a lawn")
    assert not {sticker, plain} & rows.keys()
    assert "is gone" not in log.text
    fooled.edit(forget=greens[1:], purge=True)
    assert f"Motif {green} is gone with its name 'a lawn'" in log.text


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_with_every_region_ignored_an_answer_says_that_nothing_was_found(fooled, stuck, tmp_path):
    while parts := [it.motif for it in fooled.audit() if it.kind == "part"]:
        fooled.edit(ignore=parts)
        assert fooled.revision < 9
    why = fooled.explain(fooled.photos[0].path, out=tmp_path / "why.png", on=["dull"], off=["greenish"])
    assert [(it.kind, it.share) for it in why.evidence] == [("nothing", pytest.approx(1))]
    assert why.answer.status != "ok"
    assert {it.kind for it in fooled.audit(tmp_path / "audit.html")} == {"nothing"}


@pytest.mark.parametrize("size", [(80, 40), (6000, 3000)])
def test_places_are_in_pixels_of_the_upright_photo(size, fooled, tmp_path):
    def turned(path):
        tags = Image.Exif()
        tags[0x0112] = 6
        upright = Image.open(path).resize(size, Image.Resampling.NEAREST)
        upright.rotate(90, expand=True).save(path.with_suffix(".jpg"), exif=tags, quality=95)
        return path.with_suffix(".jpg")

    path = turned(photo(tmp_path / "turned.png", "marked", 900, has_sticker=True))
    box = [size[0] / 2, 0, size[0], size[1] / 2]
    reason = fooled.explain(path).evidence[0]
    assert (reason.box, np.sum(reason.heat)) == (pytest.approx(box), pytest.approx(reason.share))
    fooled.learn([path], ["alone"], concepts={"alone": ["odd"]})
    crops = [it.box for row in fooled.audit(tmp_path / "audit.html") if row.label == "alone" for it in row.examples]
    assert crops
    assert all(right in (size[0] / 2, size[0]) for _, _, right, _ in np.round(np.divide(crops, 20)) * 20)
    assert fooled.edit(ignore_boxes=[(path, *box)]).events[0].images["marked"] == 8


def test_switching_on_a_concept_that_only_photos_have_labels_for_adds_votes(fooled):
    fooled.edit(photo_concepts={it.path: {"a tag": it.label == "marked"} for it in fooled.photos})
    plain = next(it.path for it in fooled.photos if it.label == "unmarked")
    why = fooled.explain(plain, on=["a tag"])
    assert why.after["marked"] > why.before.get("marked", 0) + 0.1
