"""What `sort` does with files: people's corrections, companions, links, and the leftovers of a killed run."""

import contextlib
import csv
import hashlib
import io
import json
import operator
import shutil
import threading
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from mucil_jax import CancelledError, InputError, Learner
from mucil_jax.files import contents, sorted_folder
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.files.sorted_names import safe_name
from mucil_jax.learner import batches, filling
from mucil_jax.learner.answering import Answerer
from mucil_jax.runtime import storage
from mucil_jax.runtime.disk_dict import Database
from tests import tiny


@pytest.fixture(autouse=True)
def quick_sheets(monkeypatch):
    monkeypatch.setattr(filling, "contact_sheet", lambda name, group: f"{name}: {len(group.rows)}".encode())


@pytest.fixture
def card(tmp_path):
    red(tmp_path / "card" / "IMG_1.png", 1)
    return tmp_path / "card"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def red(path, seed):
    return tiny.write_image(path, tiny.COLOURS["red"], 700 + seed)


def add_black(card):
    for seed in range(8):
        tiny.write_image(card / f"black{seed}.png", (15, 15, 15), 500 + seed)


def write(folder, *names):
    for name in names:
        (folder / name).write_text(f"{folder.name}/{name}")


def tag(path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Keywords", "heron")
    Image.open(path).copy().save(path, pnginfo=notes)


def move(path, folder):
    folder.mkdir(exist_ok=True)
    return path.rename(folder / path.name)


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if not path.is_dir()}


def as_released(out):
    """Leaves only what format 1 of the marker had."""
    saved = json.loads((out / ".sorted.json").read_text())
    old = {"format_version": 1, "classes": saved["classes"], "sheets": saved["sheets"]}
    (out / ".sorted.json").write_text(json.dumps(old))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("tagged", ["copy", "original"])
def test_a_moved_photo_stays_when_either_file_is_tagged(copied, card, out, tagged, is_old):
    copied.sort(card, out)
    if is_old:
        as_released(out)
    moved = move(out / "red" / "IMG_1.png", out / "blue")
    tag(moved if tagged == "copy" else card / "IMG_1.png")
    (row,) = copied.sort(card, out)
    assert (row.folder, row.copy) == ("blue", str(moved))
    assert names(out) == {"blue/IMG_1.png"}


def test_sorting_again_decodes_only_changed_files_and_reads_no_other_sorted_one(copied, card, out, monkeypatch):
    red(card / "IMG_2.png", 2)
    copied.sort(card, out)
    tag(out / "red" / "IMG_2.png")
    red(card / "IMG_3.png", 3)
    decoded = []
    read = []
    decode = contents.pixel_digest
    digest_of = contents.digest_of
    monkeypatch.setattr(contents, "pixel_digest", lambda image: decoded.append(image.path) or decode(image))
    monkeypatch.setattr(contents, "digest_of", lambda file: read.append(file) or digest_of(file))
    copied.sort(card, out)
    assert decoded == [out / "red" / "IMG_2.png", card / "IMG_3.png"]
    assert [it for it in read if it.is_relative_to(out)] == [out / "red" / "IMG_2.png"]


def test_a_photo_is_a_guess_only_while_it_lies_in_the_class_that_sort_chose(copied, card, out):
    add_black(card)
    red(card / "IMG_2.png", 2)
    copied.sort(card, out)
    tag(out / "red" / "IMG_1.png")
    kept = (out / "red" / "IMG_1.png").rename(out / "red" / "renamed.png")
    moved = move(out / "red" / "IMG_2.png", out / "blue")
    own = red(out / "red" / "IMG_2.png", 9)
    (out / "new-1").rename(out / "black")
    copied.sort(card, out)
    photos = [kept, moved, own, out / "black" / "black0.png", card / "IMG_1.png"]
    assert list(map(SortedFolder(out).is_guess, photos)) == [True, False, False, False, False]
    kept = (out / "red").rename(out / "crimson") / kept.name
    assert SortedFolder(out).is_guess(kept, {"red": 0, "crimson": 0})
    assert not SortedFolder(out).is_guess(kept, {"red": 0, "crimson": 1})


def test_a_folder_without_notes_holds_guesses_until_a_move_can_be_noticed(copied, card, out):
    copied.sort(card, out)
    as_released(out)
    photo = move(out / "red" / "IMG_1.png", out / "blue")
    assert SortedFolder(out).is_guess(photo)
    copied.sort(card, out)
    assert SortedFolder(out).is_guess(photo)
    assert not SortedFolder(out).is_guess(move(photo, out / "green"))


def test_a_renamed_copy_is_no_duplicate_and_a_deleted_one_is_named_when_it_comes_back(copied, card, out, log):
    copied.sort(card, out)
    renamed = (out / "red" / "IMG_1.png").rename(out / "red" / "deer.png")
    assert copied.sort(card, out)[0].copy == str(renamed)
    assert "IMG_1" not in log.text
    renamed.unlink()
    copied.sort(card, out)
    assert f"Added 1 photo again that had been deleted from {out}, or moved out: '{card}/IMG_1.png'." in log.text


def test_companions_follow_their_photo_under_its_copys_name(mucil, copied, card, out, tmp_path, log):
    other = red(tmp_path / "other" / "IMG_1.png", 2).parent
    tails = [".png.xmp", ".xmp", ".AAE", ".png.supplemental-metadata.json", ".CR3", ".CR3.xmp", ".MOV"]
    write(other, *(f"IMG_1{tail}" for tail in tails))
    rows = list(csv.DictReader(io.StringIO(mucil("sort", "model", "card", "other", "--out=out", "--format=csv"))))
    assert [(it["path"], it["copy"]) for it in rows] == [
        ("card/IMG_1.png", "out/red/IMG_1.png"),
        ("other/IMG_1.png", "out/red/IMG_1 (2).png"),
    ]
    assert names(out / "red") == {"IMG_1.png", "IMG_1 (2).png", *(f"IMG_1 (2){tail}" for tail in tails)}
    assert all((out / "red" / f"IMG_1 (2){tail}").read_text() == f"other/IMG_1{tail}" for tail in tails)
    assert "other/IMG_1.png as out/red/IMG_1 (2).png" in log.text
    assert "Left behind" not in log.text


def test_a_companion_goes_with_the_photo_that_it_names_most_fully(copied, card, out):
    tiny.write_image(card / "IMG_1.2.png", tiny.COLOURS["blue"], 2)
    tiny.write_image(card / "P.RAW-01.COVER.png", tiny.COLOURS["green"], 3)
    write(card, "IMG_1.2.xmp", "img_1.XMP", "P.RAW-02.ORIGINAL.dng")
    copied.sort(sorted(card.glob("*.png")), out)
    assert names(out) == {
        *("red/IMG_1.png", "red/img_1.XMP", "blue/IMG_1.2.png", "blue/IMG_1.2.xmp"),
        *("green/P.RAW-01.COVER.png", "green/P.RAW-02.ORIGINAL.dng"),
    }


def test_no_photo_gets_anothers_sidecar_and_an_edited_one_is_kept(copied, card, out, tmp_path, log):
    write(card, "IMG_1.xmp")
    copied.sort(card, out)
    move(out / "red" / "IMG_1.png", out / "blue")
    copied.sort([card, red(tmp_path / "other" / "IMG_1.png", 2)], out)
    assert names(out) == {"blue/IMG_1.png", "blue/IMG_1.xmp", "red/IMG_1.xmp", "red/IMG_1 (2).png"}
    (out / "blue" / "IMG_1.xmp").write_text("edited")
    copied.sort(card, out)
    assert (out / "blue" / "IMG_1.xmp").read_text() == "edited"
    assert f"Left behind 1 differing sidecar: '{card}/IMG_1.xmp'." in log.text


@pytest.mark.parametrize("as_files", [False, True])
def test_every_file_that_is_left_behind_is_counted_and_named(copied, card, out, log, as_files):
    write(card, "a.AVI", "b.mp4", "c.CR3", "d.RAF", "e.jxl", "f.jpg", "f.xmp")
    shutil.copy(card / "IMG_1.png", card / "twin.png")
    rows = copied.sort(sorted(card.iterdir()) if as_files else card, out, skip_damaged=True)
    assert [it.copy for it in rows] == [str(out / "red" / "IMG_1.png")] * 2
    assert names(out) == {"red/IMG_1.png"}
    assert [it.replace(f"{card}/", "") for it in log.messages if it.startswith("Left behind")] == [
        "Left behind 1 unreadable photo: 'f.jpg'.",
        "Left behind 2 videos: 'a.AVI', 'b.mp4'.",
        "Left behind 2 raw files: 'c.CR3', 'd.RAF'.",
        "Left behind 1 unsupported picture: 'e.jxl'.",
        "Left behind 1 other file: 'f.xmp'.",
        "Left behind 1 duplicate: 'twin.png'.",
    ]


def test_a_lone_raw_file_does_not_stop_the_sort_and_many_files_are_listed_in_a_file(copied, card, out, log):
    write(card, "lone.NEF", *(f"{number}.avi" for number in range(25)))
    red(card / ".trash" / "old.png", 2)
    copied.sort(card, out)
    lines = (out / "left-behind.txt").read_text().splitlines()
    assert len(lines) == 27
    assert lines[-2:] == [f"raw file: {card}/lone.NEF", f"hidden or system file: {card}/.trash/old.png"]
    assert "Left behind 25 videos: " in log.text
    with pytest.raises(InputError, match=r"lone\.NEF is no image that can be read"):
        copied.sort(card / "lone.NEF", out)


@pytest.mark.parametrize("has_moved", [False, True])
def test_links_become_copies_where_they_lie(copied, card, out, has_moved):
    write(card, "IMG_1.xmp")
    wanted = {it.name: it.read_bytes() for it in card.iterdir()}
    copied.sort(card, out, link=True)
    (out / "red").rename(out / "blue")
    assert all(it.is_symlink() for it in (out / "blue").iterdir())
    card = card.rename(card.with_name("moved")) if has_moved else card
    copied.sort(card, out)
    shutil.rmtree(card)
    assert {it.name: it.read_bytes() for it in out.glob("*/*")} == wanted
    assert names(out) == {"blue/IMG_1.png", "blue/IMG_1.xmp"}


class Killed(BaseException):
    pass


def test_a_sort_that_is_killed_at_any_write_and_repeated_gives_the_same_folder(copied, card, out, monkeypatch):
    add_black(card)
    write(card, "IMG_1.xmp")
    replace = Path.replace
    writes = []
    monkeypatch.setattr(Path, "replace", lambda path, target: writes.append(target) or replace(path, target))
    copied.sort(card, out)
    whole = {path.relative_to(out) for path in out.rglob("*")}
    assert {Path("new-1.jpg"), Path("new-1/black7.png")} < whole
    for last in [it for it in writes if it.is_relative_to(out) and it.stem[-1] not in "234567"] + [out / "new-1.txt"]:
        shutil.rmtree(out)

        def die(path, target, last=last):
            if target == last:
                shutil.copy(path, path.with_name(storage.staging_name()))
                raise Killed
            return replace(path, target)

        monkeypatch.setattr(Path, "replace", die)
        with pytest.raises(Killed):
            copied.sort(card, out)
        monkeypatch.setattr(Path, "replace", replace)
        monkeypatch.setattr(filling, "contact_sheet", lambda *_, last=last: bytes(last))
        copied.sort(card, out)
        assert {path.relative_to(out) for path in out.rglob("*")} == whole
        assert SortedFolder(out).is_guess(out / "red" / "IMG_1.png")


def test_a_second_sheet_in_an_old_folder_is_cleared(copied, card, out):
    add_black(card)
    copied.sort(card, out)
    second = shutil.copy(out / "new-1.jpg", out / "new-1 (2).jpg")
    sheets = {second.name: hashlib.sha256(second.read_bytes()).hexdigest()}
    (out / ".sorted.json").write_text(json.dumps({"format_version": 1, "classes": {}, "sheets": sheets}))
    copied.sort(card, out)
    assert {it.name for it in out.glob("new-1?*")} == {"new-1.jpg", "new-1.txt"}


@pytest.mark.parametrize(("name", "folder"), [("r" * 150, "r" * 150), ("r" * 250, "r" * 200)])
def test_a_long_class_name_keeps_the_folder_that_it_has(copied, card, out, name, folder):
    copied.edit(rename={"red": name})
    (out / folder).mkdir(parents=True)
    classes = {} if name == folder else {folder: name}
    (out / sorted_folder.MARKER).write_text(json.dumps({"format_version": 1, "classes": classes, "sheets": {}}))
    assert copied.sort(card, out)[0].folder == folder


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("COM¹", "_COM¹"),
        ("lpt³.tar.gz", "_lpt³.tar.gz"),
        ("NUL .txt", "_NUL .txt"),
        ("CONOUT$", "_CONOUT$"),
        ("COM10", "COM10"),
        ("a" * 79 + ". and more", "a" * 79 + "_"),
        ("a" * 79 + " and more", "a" * 79 + "_"),
        ("猫" * 200 + ".jpeg", "猫" * 25 + ".jpeg"),
        (".jpg", "_jpg"),
        ("", "_"),
    ],
)
def test_names_suit_windows(name, safe):
    assert safe_name(name) == safe


@pytest.fixture
def encoded(monkeypatch):
    """The names of the photos that are encoded for verdicts, two at a time."""
    found = []
    encode = Answerer._encoded
    monkeypatch.setattr(batches, "IMAGES_AT_ONCE", 2)
    monkeypatch.setattr(
        Answerer, "_encoded", lambda self, it: found.extend(Path(x.path).name for x in it.photos) or encode(self, it)
    )
    return found


def stop_in(task, count, learner, *arguments):
    """Returns what the sort has said until then."""
    cancel = threading.Event()
    heard = []

    def listen(report):
        heard.append(report.message)
        if report.message == task and report.done >= count:
            cancel.set()

    with pytest.raises(CancelledError):
        learner.sort(*arguments, on_progress=listen, cancel=cancel)
    return " ".join(heard)


@pytest.mark.parametrize("task", ["Predicting", "Comparing the photos", "Sorting"])
def test_a_stopped_sort_encodes_nothing_twice_and_ends_the_same(copied, card, out, tmp_path, encoded, task):
    add_black(card)
    whole = copied.sort(card, out)
    wanted = names(out)
    shutil.rmtree(out)
    encoded.clear()
    stop_in(task, 4, copied, card, out)
    assert Learner(tmp_path / "model").sort(card, out) == whole
    assert (names(out), sorted(encoded)) == (wanted, sorted(it.name for it in card.iterdir()))
    assert sorted(it.name for it in out.glob(".sorted.*")) == [".sorted.db", ".sorted.json"]  # No features stay.


def test_a_stopped_sort_never_mixes_two_models(copied, card, out, encoded):
    add_black(card)
    stop_in("Predicting", 4, copied, card, out)
    copied.edit(rename={"red": "crimson"})
    assert "has changed since the last sort" in stop_in("Sorting", 2, copied, card, out)
    assert len(encoded) == 4 + 9
    copied.edit(rename={"crimson": "scarlet"})
    before = names(out)
    with pytest.raises(InputError, match="The answers would be mixed"):
        copied.sort(card, out)
    assert names(out) == before
    copied.undo()
    assert {it.folder for it in copied.sort(card, out)} == {"crimson", "new-1"}
    copied.redo()
    assert copied.sort(card, out)[0].folder == "crimson"


def test_asking_again_encodes_nothing_even_after_a_lesson(copied, card, tmp_path, encoded):
    add_black(card)
    first = copied.sort(card)
    assert (copied.sort(card), len(copied.next(card, 3))) == (first, 3)
    copied.learn(sorted(card.glob("black[0-3].png")), "black", concepts={"black": ["dark"]})
    answers = []
    later = copied.sort(card, on_answers=answers.extend)
    assert len(encoded) == 9
    assert later == Learner(tmp_path / "model").sort(card) != first
    fields = operator.attrgetter("path", "label", "status", "runner_up", "class_id", "revision", "predicted")
    assert list(map(fields, answers)) == list(map(fields, copied.predict(card)))


def test_the_notes_of_format_2_are_kept(copied, card, out):
    red(card / "IMG_2.png", 2)
    copied.sort(card, out)
    index = Database(out / ".sorted.db")
    tables = {name: dict(index.dict(name)) for name in ("files", "pixels", "guesses", "originals")}
    index.close()
    for file in out.glob(".sorted.*"):
        file.unlink()
    (out / ".sorted.json").write_text(json.dumps({"format_version": 2, "classes": {}, **tables}))
    photos = [out / "red" / "IMG_1.png", move(out / "red" / "IMG_2.png", out / "blue")]
    for _ in range(2):
        assert list(map(SortedFolder(out).is_guess, photos)) == [True, False]
        assert [it.copy for it in copied.sort(card, out)] == list(map(str, photos))


def test_a_photo_that_was_stopped_between_its_classes_gets_the_rest(card, out, monkeypatch):
    photo = card / "IMG_1.png"
    put = sorted_folder._put

    def put_only_first(source, target, link):
        if target.parent.name == "b":
            raise Killed
        put(source, target, link)

    monkeypatch.setattr(sorted_folder, "_put", put_only_first)
    folder = SortedFolder(out)
    with contextlib.suppress(Killed), folder.writing("model"), folder.filling():
        content = folder.content(photo, contents.digest_of(photo))
        folder.mark({}, [(content, "a/b")])
        folder.add(photo, content, ["a", "b"], link=False, has_companions=False)
    with folder.writing("model"), folder.filling():
        assert folder.lacking(content, folder.copies(photo, content)) == ["b"]
