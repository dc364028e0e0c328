"""Repeating `predict` with `out` over a season's cards: no row is lost or doubled, whatever became of the files."""

import shutil

import pytest
from PIL import Image

from mucil_jax import InputError
from mucil_jax.files import videos
from tests import tiny
from tests.cameras import film, shoot
from tests.learner.test_answer_files import rows_of


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a.jsonl"


@pytest.fixture
def add(colours, tmp_path):
    """Adds a frame to the season, given its path there and its time."""

    def added(name, time, colour="red"):
        (file := tmp_path / "season" / name).parent.mkdir(parents=True, exist_ok=True)
        shoot(file, colours / "test" / colour / "00.png", f"01 {time}")
        return file

    return added


@pytest.fixture
def burst(add):
    """Three frames, which the middle one holds together."""
    return [
        add(f"north/{name}.jpg", time) for name, time in zip("abc", ("06:00:00", "06:00:50", "06:01:40"), strict=True)
    ]


def frames(out):
    return ["".join(name.rpartition("/")[2][0] for name in it["frames"]) for it in rows_of(out)]


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("fate", ["not given", "deleted", "deleted but named", "cut short"])
def test_an_event_keeps_a_frame_that_is_not_at_hand(copied, burst, out, tmp_path, fate, has_table):
    (table := tmp_path / "groups.csv").write_text("path,group\n" + "".join(f"{it},visit\n" for it in burst))
    options = {"out": out, "bursts": True, "skip_damaged": True, "groups": table if has_table else None}
    copied.predict(burst, **options)
    before = out.read_bytes()
    if fate == "cut short":
        burst[1].write_bytes(burst[1].read_bytes()[:-200])
    elif fate != "not given":
        burst[1].unlink()
    written = copied.predict(burst[::2] if fate in ("not given", "deleted") else burst, **options)
    assert (written.rows, written.new, frames(out), out.read_bytes()) == (1, 0, ["abc"], before)


def test_an_event_keeps_its_video_when_videos_cannot_be_read(copied, burst, out, tmp_path, monkeypatch):
    clip = burst[0].with_name("v.avi")
    film(clip, [Image.open(burst[0]).convert("RGB")] * 2)
    (table := tmp_path / "groups.csv").write_text("path,group\n" + "".join(f"{it},visit\n" for it in [*burst, clip]))
    copied.predict(clip.parent, out=out, groups=table)
    monkeypatch.setattr(videos, "can_be_read", lambda: False)
    assert copied.predict(clip.parent, out=out, groups=table).new == 0
    assert frames(out) == ["abcvv"]


@pytest.mark.parametrize(("name", "whole"), [("c", "abc"), ("d", "abcd")])
def test_a_changed_event_is_answered_again_only_with_all_its_frames(copied, burst, add, out, name, whole):
    copied.predict(burst, out=out, bursts=True)
    before = out.read_bytes()
    late = add(f"north/{name}.jpg", "06:01:45", "blue")
    with pytest.raises(InputError, match=r"1 file that this run leaves out: '.*a\.jpg'"):
        copied.predict([*burst[1:], late], out=out, bursts=True)
    assert out.read_bytes() == before
    copied.predict(late.parent, out=out, bursts=True)
    assert frames(out) == [whole]


def test_a_new_frame_of_an_event_that_has_lost_one_gets_its_own_row_once(copied, burst, add, out, log):
    copied.predict(burst, out=out, bursts=True)
    burst[0].unlink()
    late = add("north/d.jpg", "06:01:45", "blue")
    assert [copied.predict(late.parent, out=out, bursts=True).new for _ in range(2)] == [1, 0]
    assert frames(out) == ["abc", "d"]
    assert log.text.count("Leaving the row of 1 changed event") == 1


def test_parts_of_a_burst_become_one_row_when_they_are_given_together(copied, burst, out):
    for part in (burst[:1], burst[1:], burst):
        copied.predict(part, out=out, bursts=True)
    assert frames(out) == ["abc"]


@pytest.mark.parametrize("bursts", [False, True])
def test_a_renamed_or_linked_folder_doubles_no_row_and_a_copy_gets_its_own(copied, burst, out, tmp_path, bursts):
    season = tmp_path / "season"
    count = copied.predict(season, out=out, bursts=bursts).rows
    (link := tmp_path / "link").symlink_to(season)
    assert [copied.predict(it, out=out, bursts=bursts).new for it in (link, [link, season])] == [0, 0]
    (season / "north").rename(season / "ridge")
    copied.predict(season, out=out, bursts=bursts)
    assert [it["path"] for it in rows_of(out)] == [it.path for it in copied.predict(season, bursts=bursts)]
    copy = shutil.copytree(season, tmp_path / "copy")
    assert copied.predict(copy, out=out, bursts=bursts).rows == 2 * count


@pytest.mark.parametrize("names", ["abc", "a"])
def test_one_cameras_next_card_does_not_replace_its_last_ones_rows(copied, burst, add, out, tmp_path, names):
    for second in range(4):
        add(f"south/{second}.jpg", f"07:00:0{second}")
    copied.predict(tmp_path / "season", out=out)
    before = out.read_bytes()
    shutil.rmtree(burst[0].parent)
    for second, name in enumerate(names):
        add(f"north/{name}.jpg", f"20:00:0{second}", "blue")
    with pytest.raises(InputError, match=rf"other photos at {len(names)} paths? in '[^']*north',"):
        copied.predict(tmp_path / "season", out=out)
    assert out.read_bytes() == before


def test_deleting_the_last_row_loses_no_other(copied, burst, out, tmp_path):
    copied.predict(burst, out=out)
    out.write_bytes(b"".join(out.read_bytes().splitlines(keepends=True)[:-1]))
    other = tiny.write_image(tmp_path / "other.png", tiny.COLOURS["blue"])
    assert [copied.predict(other, out=out).rows for _ in range(2)] == [3, 3]
    assert [it["path"] for it in rows_of(out)] == list(map(str, [*burst[:2], other]))


def test_a_list_of_groups_holds_only_for_its_photos(copied, burst, out):
    copied.predict(burst[:2], out=out, groups=iter(["fox", "deer"]))
    for photos, groups in ((burst[1::-1], ["fox", "deer"]), (burst[:2], iter(["hare", "deer"]))):
        with pytest.raises(InputError, match="another choice of `groups`"):
            copied.predict(photos, out=out, groups=groups)
    assert copied.predict(burst[:2], out=out, groups=["fox", "deer"]).new == 0
