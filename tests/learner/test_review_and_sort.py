"""Reviewing the learned photos, and sorting new ones."""

import csv
import dataclasses
import io
import json
import pickle
import shutil

import pytest
from PIL import Image

from mucil_jax import InputError, UnsupportedError
from mucil_jax.cli import printing
from mucil_jax.files import sorted_names
from mucil_jax.learner import reviewing
from tests import tiny
from tests.folders import snapshot


@pytest.fixture
def inbox(tmp_path, colours):
    """Three photos of each known class, in folders with the same file names; and eight of black."""
    shutil.copytree(colours / "test", tmp_path / "inbox")
    for seed in range(8):
        tiny.write_image(tmp_path / "inbox" / "black" / f"{seed:02d}.png", (15, 15, 15), 500 + seed)
    return tmp_path / "inbox"


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_wrong_label_is_listed_first_and_the_corrected_table_is_learned(mucil, copied, colours, tmp_path, log):
    assert mucil("review", "model") == "There is nothing to review.\n"
    assert mucil("review", "model", "--format=csv").startswith('"path","label","suggested","reason"')
    wrong = tmp_path / "more" / "blue" / "a.png"
    tiny.write_image(wrong, tiny.COLOURS["red"], 900)
    assert "To look at again: " in mucil("learn", "model", "more")
    first = json.loads(mucil("review", "model", "--format=json"))[0]
    assert (first["path"], first["label"], first["suggested"]) == (str(wrong), "blue", "red")
    assert first["reason"].startswith("perhaps mislabelled")

    header, row, *_ = csv.reader(io.StringIO(mucil("review", "model", "--format=csv")))
    with (tmp_path / "review.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([header, [row[0], "red", *row[2:]]])
    assert f"Relabelled {wrong} from 'blue' to 'red'." in mucil("learn", "model", "review.csv")
    assert "Passing over the columns" not in log.text
    assert copied.review() == []


def test_a_lesson_is_reviewed_only_when_its_count_is_read(copied, tmp_path, monkeypatch):
    reviews = []
    review = reviewing.review
    monkeypatch.setattr(reviewing, "review", lambda *given: reviews.append(given) or review(*given))
    tiny.write_image(tmp_path / "more" / "blue" / "a.png", tiny.COLOURS["red"], 900)
    change = copied.learn(tmp_path / "more")
    unread = pickle.loads(pickle.dumps(change))
    assert (unread, repr(unread)) == (change, repr(change))
    with monkeypatch.context() as patch:
        patch.setattr(reviewing, "_MOST_COUNTED_UNASKED", 10)
        assert printing.lesson(change)[-1].endswith("mucil review lists the photos to look at again.")
    assert reviews == []

    assert dataclasses.asdict(change)["to_review"] == change.to_review > 0
    assert len(reviews) == 1
    assert change.to_review == len(copied.review())
    shutil.rmtree(tmp_path / "model")
    assert unread.to_review == 0


def test_outliers_and_near_duplicates_across_classes_are_listed(taught, colours, tmp_path):
    photo = Image.open(colours / "train" / "red" / "00.png")
    photo.putpixel((0, 0), tuple(value ^ 1 for value in photo.getpixel((0, 0))))
    photo.save(tmp_path / "twin.png")
    tiny.write_image(tmp_path / "odd.png", (20, 20, 90), 901)
    taught.learn([tmp_path / "twin.png", tmp_path / "odd.png"], ["green", "blue"])
    shutil.rmtree(colours)
    found = {it.path: it for it in taught.review()}
    assert next(iter(found)) == str(tmp_path / "twin.png")
    assert "red/00.png, which is labelled 'red'" in found[str(tmp_path / "twin.png")].reason
    assert found[str(colours / "train" / "red" / "00.png")].reason.startswith("a near-duplicate")
    assert found[str(colours / "train" / "red" / "00.png")].suggested is None
    assert found[str(tmp_path / "odd.png")].reason.startswith("an outlier")


def test_review_needs_records_and_copes_with_one_class(new, lesson):
    one = lesson("one", "red")
    new("single").learn(one, concepts=tiny.CONCEPTS)
    assert not any(it.suggested for it in new("single").review())
    new().learn(one, concepts=tiny.CONCEPTS, keep_records=False)
    with pytest.raises(UnsupportedError, match="no records"):
        new().review()


def test_sorting_finds_a_new_class_which_is_learned_by_renaming_its_folder(mucil, default, colours, inbox, tmp_path):
    default().learn(colours / "train", concepts=tiny.CONCEPTS)
    before = snapshot(inbox)
    (tmp_path / "names.txt").write_text("coal: dark, dull\n")
    rows = json.loads(mucil("sort", "model", inbox, "--out=out", "--names=names.txt", "--format=json"))
    assert {(it["path"].split("/")[-2], it["folder"], it["name"]) for it in rows} == {
        ("black", "new-1", "coal: dark, dull"),
        *((name, name, None) for name in tiny.COLOURS),
    }
    assert snapshot(inbox) == before
    assert files(tmp_path / "out" / "new-1") == files(inbox / "black")
    assert Image.open(tmp_path / "out" / "new-1.jpg").width > 1000
    assert (tmp_path / "out" / "new-1.txt").read_text().startswith("new-1: 8 photos, perhaps coal")

    assert "No photo in" in mucil("learn", "model", "out/new-1", status=1)
    assert "Learned 15 images of 5 classes." in mucil("learn", "model", "out")
    (tmp_path / "out" / "new-1").rename(tmp_path / "out" / "black")
    assert "Added 1 class: 'black'." in mucil("learn", "model", "out/black")
    sorted_once = files(tmp_path / "out")
    assert mucil("sort", "model", inbox, "--out=out").splitlines()[1].split() == ["black", "8"]
    assert files(tmp_path / "out") == sorted_once


@pytest.mark.parametrize("link", [False, True])
def test_sorting_again_adds_only_what_is_new_and_overwrites_nothing(copied, inbox, link):
    out = inbox / "sorted"
    (out / "red").mkdir(parents=True)
    mine = {"red/00.png": b"mine", "new-1.jpg": b"mine too"}
    for name, contents in mine.items():
        (out / name).write_bytes(contents)
    with pytest.raises(InputError, match=r"red/00\.png"):
        copied.sort(inbox, out.with_name("elsewhere"))
    assert not out.with_name("elsewhere").exists()
    first = copied.sort(inbox, out, link=link)
    once = files(out)
    assert mine.items() <= once.items()
    assert (out / "red" / "00 (2).png").is_symlink() == link
    assert copied.sort(inbox, out, link=link) == first
    assert files(out) == once

    tiny.write_image(inbox / "late.png", (15, 15, 15), 600)
    copied.sort(inbox, out, link=link)
    assert files(out).keys() - once.keys() == {"new-1/late.png"}
    (out / "new-1").rename(out / "black")
    tiny.write_image(inbox / "later.png", (15, 15, 15), 601)
    copied.sort(inbox, out, link=link)
    assert (out / "black" / "later.png").exists()


def test_a_data_set_beside_sorted_photos_is_read_as_before(copied, new, colours, inbox):
    copied.sort(inbox / "black", colours)
    for name, folder in (("whole", colours), ("split", colours / "train")):
        assert "Learned 30 images of 5 classes." in new(name).learn(folder, concepts=tiny.CONCEPTS).summary


def test_any_class_name_has_a_folder_of_its_own_and_is_learned_back(copied, colours, tmp_path):
    names = {"red": "../a/b", "green": "uncertain", "blue": "_._a_b", "white": "NUL", "yellow": "猫" * 200}
    copied.edit(rename=names)
    folders = {it.folder for it in copied.sort(colours / "test", tmp_path / "out")}
    assert {it.name for it in (tmp_path / "out").iterdir() if it.is_dir()} == folders
    assert folders == {"_._a_b (2)", "uncertain (class)", "_._a_b", "_NUL", "猫" * 26}
    assert copied.learn(tmp_path / "out").summary == ["Learned 15 images of 5 classes."]


def test_a_lone_strange_photo_is_uncertain_and_no_group(copied, inbox):
    found = copied.sort([inbox / "red", inbox / "black" / "00.png"])
    assert [it.folder for it in found] == ["red", "red", "red", sorted_names.UNCERTAIN]
