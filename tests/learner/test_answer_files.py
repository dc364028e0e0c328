"""`predict` with `out`: what the file holds, and going on after a stop, a change of photos or a change of model."""

import codecs
import csv
import io
import json
import os
import random
import shutil
import threading

import pyarrow.parquet
import pytest
from PIL import Image

from mucil_jax import BusyError, CancelledError, DamagedError, InputError, Learner
from mucil_jax.files.answer_files.shelf import Shelf
from mucil_jax.learner import batches, predicting
from mucil_jax.learner.answering import Answerer
from mucil_jax.runtime import storage
from tests import tiny
from tests.cameras import film, shoot

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "IMAGES_AT_ONCE", 2)
    monkeypatch.setattr(predicting, "_SECONDS_BETWEEN_WRITES", 0)


@pytest.fixture
def photos(colours):
    return colours / "test"


@pytest.fixture
def answered(monkeypatch):
    """The paths of the photos that have been encoded."""
    paths = []
    work = Answerer.work
    monkeypatch.setattr(Answerer, "work", lambda self, it: paths.extend(x.path for x in it.photos) or work(self, it))
    return paths


def rows_of(file):
    if file.suffix == ".parquet":
        return pyarrow.parquet.read_table(file).to_pylist()
    text = file.read_text(encoding="utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)) if file.suffix == ".csv" else map(json.loads, text.splitlines()))


def stop_after(count, learner, *arguments, **options):
    cancel = threading.Event()

    def listen(report):
        if report.message == "Predicting" and report.done >= count:
            cancel.set()

    with pytest.raises(CancelledError):
        learner.predict(*arguments, on_progress=listen, cancel=cancel, **options)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@SUFFIXES
def test_a_stopped_run_has_rows_and_goes_on_to_the_same_answers(copied, photos, tmp_path, suffix, answered):
    wanted = copied.predict(photos)
    copied.predict(photos, out=tmp_path / f"whole{suffix}")
    out = tmp_path / "new" / f"a{suffix}"
    stop_after(6, copied, photos, out=out)
    assert [it["path"] for it in rows_of(out)] == [it.path for it in wanted[:6]]
    answered.clear()
    written = copied.predict(photos, out=out)
    assert (written.rows, written.new, answered) == (15, 9, [it.path for it in wanted[6:]])
    assert rows_of(out) == rows_of(tmp_path / f"whole{suffix}")
    assert [(it["label"], round(float(it["probability"]), 4)) for it in rows_of(out)] == [
        (it.label, round(it.probability, 4)) for it in wanted
    ]
    before = snapshot(out.parent)
    assert (copied.predict(photos, out=out).new, len(answered)) == (0, 9)
    assert snapshot(out.parent) == before


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_file_that_is_cut_at_any_byte_is_made_whole(copied, photos, tmp_path, suffix):
    out = tmp_path / f"a{suffix}"
    copied.predict(photos / "red", out=out)
    whole = out.read_bytes()
    ends = [at + step for at, byte in enumerate(whole) if byte == ord("\n") for step in (-1, 0, 1)]
    for end in [0, 1, *ends, *random.Random(0).sample(range(len(whole)), 25)]:
        out.write_bytes(whole[:end] + bytes(end % 3 * (whole.index(b"\n") < end < len(whole))))
        copied.predict(photos / "red", out=out)
        assert out.read_bytes() == whole, end


class Killed(BaseException):
    pass


@SUFFIXES
@pytest.mark.slow
def test_a_run_that_dies_before_any_write_loses_and_doubles_nothing(copied, photos, tmp_path, suffix, monkeypatch):
    left = [float("inf")]

    def mortal(action):
        def act(*arguments):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return action(*arguments)

        return act

    for name in ("put", "delete"):
        monkeypatch.setattr(Shelf, name, mortal(getattr(Shelf, name)))
    monkeypatch.setattr(os, "fsync", mortal(lambda _: None))
    chance = random.Random(0)
    for trial in range(4):
        out = tmp_path / f"{trial}{suffix}"
        for name in ("red", "blue"):  # The second round replaces a row, and so writes the file anew.
            tiny.write_image(photos / "green" / "00.png", tiny.COLOURS[name])
            for deaths in range(100):
                left[0] = chance.randrange(4 + 2 * deaths)
                try:
                    copied.predict(photos, out=out)
                    break
                except Killed:
                    continue
            left[0] = float("inf")
            assert deaths > 0
            assert sorted((it["path"], it["label"]) for it in rows_of(out)) == [
                (it.path, it.label) for it in copied.predict(photos)
            ]


@SUFFIXES
def test_added_and_changed_photos_are_answered_and_removed_ones_stay(copied, photos, tmp_path, suffix, answered, log):
    out = tmp_path / f"a{suffix}"
    copied.predict(photos, out=out)
    first = [it["path"] for it in rows_of(out)]
    changed = str(tiny.write_image(photos / "blue" / "01.png", tiny.COLOURS["red"]))
    added = str(tiny.write_image(photos / "blue" / "00a.png", tiny.COLOURS["green"]))
    os.utime(photos / "red" / "00.png", (0, 0))
    (photos / "white" / "00.png").unlink()
    answered.clear()
    written = copied.predict([photos, photos / "red"], out=out)
    assert (written.rows, answered) == (16, [added, changed])
    assert [it["path"] for it in rows_of(out)] == [*(it for it in first if it != changed), added, changed]
    assert [it["label"] for it in rows_of(out)[-2:]] == ["green", "red"]
    assert "answers for 1 file that are not among these" in log.text


def test_the_next_card_at_the_same_paths_does_not_replace_the_last_ones_rows(copied, photos, tmp_path):
    out = tmp_path / "out" / "a.csv"
    copied.predict(photos, out=out)
    before = snapshot(out.parent)
    for seed, path in enumerate(sorted(photos.rglob("*.png")), 5000):
        tiny.write_image(path, tiny.COLOURS["red"], seed)
    with pytest.raises(InputError, match="answers for other photos at 15 paths"):
        copied.predict(photos, out=out)
    assert snapshot(out.parent) == before


def test_a_file_keeps_its_byte_order_mark_when_only_plain_rows_are_replaced(copied, photos, tmp_path):
    out = tmp_path / "a.csv"
    copied.predict([tiny.write_image(tmp_path / "é.png", tiny.COLOURS["red"]), photos / "blue"], out=out)
    tiny.write_image(photos / "blue" / "01.png", tiny.COLOURS["red"])
    assert copied.predict(photos / "blue", out=out).new == 1
    assert out.read_bytes().startswith(codecs.BOM_UTF8)


def test_another_model_or_other_arguments_are_never_mixed_in(copied, new, lesson, photos, tmp_path):
    out = tmp_path / "out" / "a.csv"
    stop_after(4, copied, photos, out=out)
    before = snapshot(out.parent)
    other = new("other")
    (lesson("fewer", *tiny.COLOURS) / "red" / "00.png").unlink()
    other.learn(tmp_path / "fewer", concepts=tiny.CONCEPTS)
    assert (other.revision, other.classes) == (copied.revision, copied.classes)
    copied.edit(rename={"red": "crimson"})
    for learner in (other, copied):
        with pytest.raises(InputError, match="another model, or of this one before it changed"):
            learner.predict(photos, out=out)
    copied.undo()
    for name, value in {"probabilities": True, "xmp": True, "groups": range(15)}.items():
        with pytest.raises(InputError, match=f"another choice of .*`{name}`"):
            copied.predict(photos, out=out, **{name: value})
    assert snapshot(out.parent) == before
    assert Learner(shutil.copytree(tmp_path / "model", tmp_path / "moved")).predict(photos, out=out).new == 11


@SUFFIXES
def test_a_file_that_is_not_ours_or_was_changed_is_left_alone(copied, photos, tmp_path, suffix):
    out = tmp_path / "out" / f"a{suffix}"
    out.parent.mkdir()
    out.write_text("mine")
    with pytest.raises(InputError, match="never overwritten"):
        copied.predict(photos, out=out)
    assert snapshot(out.parent) == {out: b"mine"}
    out.unlink()
    stop_after(4, copied, photos, out=out)
    ours = out.read_bytes()
    last_edited = b"red".join(ours.rsplit(b"green", 1)).rstrip()
    for edited in (b"mine", ours.replace(b"blue", b"bleu", 1), ours + b"more\n", ours + b"more", last_edited):
        out.write_bytes(edited)
        before = snapshot(out.parent)
        with pytest.raises(InputError, match="has been changed"):
            copied.predict(photos, out=out)
        assert snapshot(out.parent) == before
    moved = out.rename(out.with_stem("b"))
    assert copied.predict(photos, out=out).new == len(rows_of(out)) == 15
    assert moved.read_bytes() == last_edited


@SUFFIXES
def test_a_second_run_is_kept_out_and_an_edit_during_a_run_is_kept(copied, photos, tmp_path, suffix):
    out = tmp_path / f"a{suffix}"

    def meddle(report):
        if (report.message, report.done) == ("Predicting", 4):
            with pytest.raises(BusyError):
                copied.predict(photos, out=out)
            out.write_text("saved from a spreadsheet")

    with pytest.raises(InputError, match="has been changed"):
        copied.predict(photos, out=out, on_progress=meddle)
    assert out.read_text() == "saved from a spreadsheet"


def test_damaged_notes_are_not_trusted(copied, photos, tmp_path):
    copied.predict(photos, out=tmp_path / "a.csv")
    note = tmp_path / ".a.csv.progress" / "00000002.json"
    note.write_bytes(note.read_bytes().replace(b"blue", b"bleu"))
    with pytest.raises(DamagedError, match="Move that file away"):
        copied.predict(photos, out=tmp_path / "a.csv")


@SUFFIXES
def test_a_damaged_file_stops_the_run_or_gets_a_row_until_it_is_mended(copied, photos, tmp_path, suffix):
    out = tmp_path / f"a{suffix}"
    bad = photos / "red" / "01.png"
    sound = bad.read_bytes()
    bad.write_bytes(sound[:45] + bytes(len(sound) - 57) + sound[-12:])
    with pytest.raises(InputError, match=r"(?s)01\.png.*skip_damaged"):
        copied.predict(photos, out=out)
    assert len(rows_of(out)) == 6
    for new in (9, 0):
        written = copied.predict(photos, out=out, skip_damaged=True)
        assert (written.rows, written.new, written.damaged) == (15, new, 1)
    row = rows_of(out)[7]
    assert (row["path"], row["status"], row["label"] or None) == (str(bad), "damaged", None)
    assert "Cannot read the image" in row["error"]
    pupil = Learner(shutil.copytree(tmp_path / "model", tmp_path / "pupil"))
    pupil.learn(out)
    assert 30 < len(pupil.photos) < 45
    bad.write_bytes(sound)
    assert copied.predict(photos, out=out).damaged == 0
    assert [it["label"] for it in rows_of(out) if it["path"] == str(bad)] == ["red"]


@SUFFIXES
def test_odd_names_are_one_row_each(copied, photos, tmp_path, suffix, monkeypatch):
    monkeypatch.chdir(photos / "red")
    out = tmp_path / f"{'é' * 120}{suffix}"
    copied.predict(".", out=out)
    assert not out.read_bytes().startswith(codecs.BOM_UTF8)
    names = ["=1+1.png", 'a,"b".png', "café.png", "line\nbreak\u2028.png", os.fsdecode(b"odd\xff.png")]
    for name in names:
        shutil.copy("00.png", name)
    assert [copied.predict(".", out=out).new for _ in range(2)] == [5, 0]
    assert out.read_bytes().startswith(codecs.BOM_UTF8) == (suffix == ".csv")
    assert [it["path"] for it in rows_of(out)][3:] == {
        ".csv": ["'=1+1.png", *names[1:3], r"line\nbreak\u2028.png", r"odd\udcff.png"],
        ".jsonl": names,
        ".parquet": [*names[:4], r"odd\udcff.png"],
    }[suffix]


def test_paths_are_known_however_they_are_given_but_keep_their_start(copied, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)
    copied.predict("red", out="a.csv")
    assert copied.predict(photos / "red", out="a.csv").new == 0
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"start at {photos}"):
        copied.predict(photos / "red", out=photos / "a.csv")
    monkeypatch.chdir(shutil.copytree(photos, tmp_path / "other disk"))
    assert copied.predict("red", out="a.csv").new == 0


@SUFFIXES
def test_events_and_sidecars_go_on_and_an_event_that_gains_a_frame_is_replaced(copied, photos, tmp_path, suffix):
    season = tmp_path / "season"
    for hour in range(4):
        for second in range(3):
            shoot(season / f"{second}-{hour}.jpg", photos / "red" / "00.png", f"01 0{hour}:00:0{second}")
    film(season / "clip.avi", [Image.open(photos / "blue" / "00.png").convert("RGB")] * 4)
    (season / "cut.avi").write_bytes((season / "clip.avi").read_bytes()[:200])
    options = {"bursts": True, "skip_damaged": True, "xmp": True}
    out = tmp_path / f"a{suffix}"
    stop_after(6, copied, season, out=out, **options)
    assert (len(rows_of(out)), len(list(season.glob("*.xmp")))) == (2, 6)
    leftover = shutil.copy(season / "0-0.jpg.xmp", season / storage.staging_name())
    assert copied.predict(season, out=out, **options).new == 4
    assert not leftover.exists()
    assert len(list(season.glob("*.xmp"))) == 13
    assert [it["path"] for it in rows_of(out)] == [
        *(it.path for it in copied.predict(season, **options)),
        str(season / "cut.avi"),
    ]
    shoot(season / "late.jpg", photos / "red" / "00.png", "01 01:00:30")
    written = copied.predict(season, out=out, **options)
    assert (written.rows, written.new) == (6, 1)
    assert (rows_of(out)[-1]["time"], rows_of(out)[-1]["end"]) == ("2024-05-01T01:00:00", "2024-05-01T01:00:30")


def test_the_command_writes_a_file_or_prints_as_it_goes(mucil, copied, photos, tmp_path, capsys, monkeypatch):
    assert mucil("predict", "model", photos, "--out", "a.csv", "--probabilities") == "a.csv has 15 rows: 15 new.\n"
    printed = csv.DictReader(io.StringIO(mucil("predict", "model", photos, "--format=csv", "--probabilities")))
    assert [it | {"error": ""} for it in printed] == rows_of(tmp_path / "a.csv")
    assert "must end in .csv" in mucil("predict", "model", photos, "--out", "a.txt", status=1)
    assert "Leave out --format json" in mucil("predict", "model", photos, "--out=b.csv", "--format=json", status=1)
    work = Answerer.work
    for form in ("csv", "json", "timelapse"):
        so_far = []
        monkeypatch.setattr(Answerer, "work", lambda *it, s=so_far: s.append(capsys.readouterr().out) or work(*it))
        mucil("predict", "model", photos, "--format", form)
        assert [it.count(".png") for it in so_far] == [0] + [2] * 7


def test_timelapses_file_is_printed_as_python_gives_it_with_each_photo_once(mucil, copied, photos):
    printed = mucil("predict", "model", photos, photos / "red", "--format=timelapse")
    found = json.loads(printed)
    wanted = copied.as_timelapse(copied.predict(photos))
    assert (found, printed) == (wanted, json.dumps(wanted, indent=2) + "\n")
