import csv
import datetime
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mucil_jax import Answer, InputError, Learner, Presence, count_by_day
from mucil_jax.files import videos
from mucil_jax.files.photos import Photo
from mucil_jax.learner import joining
from mucil_jax.learner.burst_groups import Grouping
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.shards import Records
from tests import tiny
from tests.cameras import film, shoot


def frame(status="ok", **probabilities):
    ranked = sorted(probabilities, key=probabilities.get, reverse=True)
    return Answer(
        path=None,
        label=ranked[0],
        probability=probabilities[ranked[0]],
        status=status,
        concepts={},
        runner_up=ranked[1],
        runner_up_probability=probabilities[ranked[1]],
        class_id=0,
        revision=1,
        probabilities=probabilities,
        labels=[Presence(label=it, probability=probabilities[it]) for it in ranked if probabilities[it] > 0.5],
    )


def joined(frames, is_multi_label=False):
    row, answer = joining.joined(frames, {"empty"}, is_multi_label)
    return row, answer.label, round(answer.probability, 2), answer.status, [it.label for it in answer.labels]


EMPTY = frame(empty=0.8, fox=0.0, hare=0.2)
FOX = frame(empty=0.1, fox=0.9, hare=0.0)


def test_one_animal_outweighs_any_number_of_empty_frames():
    assert joined([EMPTY] * 50 + [FOX]) == (50, "fox", 0.9, "ok", ["fox"])
    torn = [frame("uncertain", empty=0.45, fox=0.55, hare=0.0), frame("uncertain", empty=0.48, fox=0.0, hare=0.52)]
    assert joined(torn) == (0, "fox", 0.55, "uncertain", ["fox"])


def test_an_empty_event_is_as_sure_as_its_most_doubtful_frame():
    doubtful = frame("uncertain", empty=0.6, fox=0.4, hare=0.0)
    assert joined([EMPTY, doubtful, EMPTY])[:4] == (1, "empty", 0.6, "uncertain")


def test_one_clear_view_outweighs_a_few_poor_ones():
    assert joined([frame("uncertain", empty=0.2, fox=0.25, hare=0.55)] * 4 + [FOX]) == (4, "fox", 0.9, "ok", ["fox"])


def test_two_species_are_both_listed():
    hare = frame(empty=0.0, fox=0.2, hare=0.8)
    assert joined([hare, FOX, EMPTY]) == (1, "fox", 0.9, "uncertain", ["fox", "hare"])
    assert joined([hare, FOX, hare]) == (0, "hare", 0.8, "uncertain", ["hare", "fox"])
    assert joined([hare, FOX, EMPTY], is_multi_label=True) == (1, "fox", 0.9, "ok", ["fox", "hare"])
    assert joining.joined([hare, FOX], set(), is_multi_label=True)[1].predicted == "fox | hare"


def test_an_event_is_unfamiliar_if_no_familiar_frame_shows_its_animal():
    strange = frame("unfamiliar", empty=0.1, fox=0.9, hare=0.0)
    assert joined([EMPTY, strange])[3] == "unfamiliar"
    assert joined([FOX, strange])[3] == "ok"
    assert joined([EMPTY, frame("unfamiliar", empty=0.9, fox=0.1, hare=0.0)])[1:4] == ("empty", 0.9, "unfamiliar")


@pytest.fixture
def trap(copied):
    """A model for which white is empty."""
    copied.edit(rename={"white": "Empty"})
    return copied


@pytest.fixture
def season(tmp_path, colours):
    """Two cameras with the same times."""
    shots = {
        "north/2.jpg": ("white", "01 23:59:58"),
        "north/1.jpg": ("red", "01 23:59:59"),
        "north/3.jpg": ("white", "02 00:00:00"),
        "north/4.jpg": ("white", "02 06:00:00"),
        "south/1.jpg": ("red", "01 23:59:59"),
    }
    for name, (colour, time) in shots.items():
        shoot(tmp_path / "season" / name, colours / "test" / colour / "00.png", time)
    return tmp_path / "season"


def clip(path, colours, **more):
    white, blue = (Image.open(colours / "test" / it / "01.png").convert("RGB") for it in ("white", "blue"))
    return film(path, [white] * 4 + [blue] + [white] * 3, **more)


def test_the_command_gives_events_and_counts_them(trap, season, mucil):
    events = json.loads(mucil("predict", "model", "--bursts", "season", "--format", "json"))
    assert [(it["time"], it["label"], it["path"], len(it["frames"])) for it in events] == [
        ("2024-05-01T23:59:58", "red", "season/north/1.jpg", 3),
        ("2024-05-02T06:00:00", "Empty", "season/north/4.jpg", 1),
        ("2024-05-01T23:59:59", "red", "season/south/1.jpg", 1),
    ]
    assert events[0]["frames"] == [f"season/north/{it}.jpg" for it in "213"]
    assert events[0]["frame_labels"] == ["Empty", "red", "Empty"]
    lines = [it.split() for it in mucil("predict", "model", "season", "--bursts").splitlines()]
    assert lines[1][:4] == ["2024-05-01", "23:59:58", "3", "red"]
    assert [it[:3] for it in lines[-4:-1]] == [["2024-05-01", "0", "2"], ["2024-05-02", "1", "0"], ["All", "1", "2"]]
    days = csv.DictReader(io.StringIO(mucil("predict", "model", "season", "--by-day", "--format", "csv")))
    assert [(it["day"], it["label"], it["events"]) for it in days] == [
        ("2024-05-01", "red", "2"),
        ("2024-05-02", "Empty", "1"),
    ]
    assert len(trap.predict(season, burst_gap=0.5)) == 5
    assert len(trap.predict([season, season / "north"], burst_gap=6 * 3600)) == 2
    assert "--burst-gap must be a number of seconds" in mucil("predict", "model", "season", "--burst-gap=-1", status=1)
    with pytest.raises(InputError, match="Only events"):
        count_by_day(trap.predict(season))


def test_a_corrected_table_of_events_teaches_their_best_frames(trap, season, colours, mucil, tmp_path):
    clip(season / "north/9.avi", colours)
    rows = list(csv.DictReader(io.StringIO(mucil("predict", "model", "season/north", "--bursts", "--format", "csv"))))
    with (tmp_path / "events.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows[at] | {"label": "yellow"} for at in (0, -1))  # The video's row is left out.
    mucil("learn", "model", "events.csv")
    assert (trap.photos[-1].path, trap.photos[-1].label) == (str(season / "north" / "1.jpg"), "yellow")


def test_a_missing_time_is_an_error_unless_a_table_fills_it(trap, season, colours, mucil, tmp_path):
    shoot(season / "north/5.jpg", colours / "test/blue/00.png", None, DateTimeOriginal="0000:00:00 00:00:00")
    error = mucil("predict", "model", "season", "--bursts", "--skip-damaged", status=1)
    assert "missing or zeroed in 1 image: 'season/north/5.jpg'" in error
    assert "--groups" in error
    table = tmp_path / "groups.csv"
    table.write_text("path,time\nseason/north/5.jpg,2024-05-02 06:00:30\n")
    assert [it.label for it in trap.predict(season, groups=table)] == ["red", "blue", "red"]
    table.write_text("File,Event\nseason/north/5.jpg,A\nseason/south/1.jpg,a\nseason/north/1.jpg,\n")
    assert sorted(len(it.frames) for it in trap.predict(season, groups=table)) == [1, 2, 3]
    for text, cause in {
        "path,label\nseason/north/5.jpg,a": "must have the headings",
        "path,group\nelsewhere/9.jpg,a": "names none of these files",
        "path,time\nseason/north/5.jpg,noon": "line 2, 'noon' is no date",
        "path,group\nseason/north/5.jpg,a\nseason/north/5.jpg,b": "line 3, .* another group",
    }.items():
        table.write_text(text)
        with pytest.raises(InputError, match=cause):
            trap.predict(season, groups=table)
    pixels = [np.asarray(Image.open(colours / "test" / it / "00.png")) for it in ("white", "red", "blue")]
    assert [(it.group, it.label, it.time) for it in trap.predict(pixels, groups=[1, 1, 2])] == [
        ("1", "red", None),
        ("2", "blue", None),
    ]


def test_a_video_is_a_burst_and_joins_the_photos_of_its_visit(trap, season, colours):
    clip(season / "north/5.MP4", colours, time={"creation_time": "2024-05-02T05:58:59Z"})  # It lasts 1.6 seconds.
    clip(season / "west/1.AVI", colours)
    _, mixed, _, alone = trap.predict(season, bursts=True)
    assert (mixed.label, mixed.time, mixed.frames[-1]) == ("blue", "2024-05-02T05:58:59", str(season / "north/4.jpg"))
    assert (alone.label, alone.time, len(alone.frames)) == ("blue", None, 8)
    assert (alone.path, alone.best_frame) == (str(season / "west/1.AVI"), f"{season / 'west/1.AVI'}#t=0.8")
    assert [(it.day, it.events) for it in count_by_day([alone, mixed])] == [("2024-05-02", 1), (None, 1)]


def warnings_of(call, *arguments, **more):
    heard = []
    return call(*arguments, on_progress=heard.append, **more), " ".join(it.message for it in heard if it.is_warning)


def test_broken_files_are_named_or_skipped(trap, season, colours):
    (season / "south/2.avi").write_bytes(clip(season / "south/3.avi", colours).read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"(?s)Cannot read the video .*2\.avi: it is cut short.*skip_damaged"):
        trap.predict(season, bursts=True)
    (season / "south/1.jpg").write_bytes(b"")
    events, said = warnings_of(trap.predict, season / "south", bursts=True, skip_damaged=True)
    assert [it.label for it in events] == ["blue"]
    assert "2.avi" in said
    assert "1.jpg" in said
    with pytest.raises(InputError, match="None of the images and videos"):
        trap.predict(season / "south/2.avi", bursts=True, skip_damaged=True)
    with pytest.raises(InputError, match=r"Cannot read the image .*1\.jpg"):
        trap.predict(season / "south/1.jpg", bursts=True)


def test_videos_that_are_not_read_are_counted_and_named(trap, season, colours, monkeypatch):
    video = clip(season / "south/2.mov", colours)
    answers, said = warnings_of(trap.predict, season)
    assert len(answers) == 5
    assert f"Leaving out 1 video: {str(video)!r}" in said
    with pytest.raises(InputError, match=r"it is a video\. Only `predict\(bursts=True\)`"):
        trap.predict(video)
    shutil.copy(video, colours / "test/red")
    assert "Leaving out 1 video: 'red/2.mov'" in warnings_of(trap.evaluate, colours / "test")[1]
    monkeypatch.setattr(videos, "can_be_read", lambda: False)
    events, said = warnings_of(trap.predict, season, bursts=True)
    assert len(events) == 3
    assert f"Leaving out 1 video: {str(video)!r}. Videos need PyAV" in said
    with pytest.raises(InputError, match=r"nothing here but 1 video.*mucil-jax\[video\]"):
        trap.predict(video, bursts=True)


def test_scores_hold_bursts_out_whole(new, colours, tmp_path, mucil):
    for number, path in enumerate(sorted(colours.glob("*/[rgb]*/*.png"))):
        is_one_visit = path.parent.name == "red"
        time = f"01 06:00:{number:02}" if is_one_visit else f"02 06:{2 * number:02}:00"
        shoot(tmp_path / "timed" / path.relative_to(colours).with_suffix(".jpg"), path, time)
    apart, whole = new("apart"), new("whole")
    assert apart.learn(tmp_path / "timed", concepts=tiny.CONCEPTS, bursts=False).score.classes["red"].images == 6
    score = whole.learn(tmp_path / "timed", concepts=tiny.CONCEPTS).score
    assert (score.classes["red"].images, score.classes["blue"].images) == (0, 6)
    assert not whole.learn(tmp_path / "timed").summary
    left_out = json.loads(mucil("evaluate", "whole", "timed", "--format", "json"))["left_out"]
    assert left_out["in the same group as a learned image"] == 3
    assert "in the same group as a learned image" not in whole.evaluate(tmp_path / "timed", bursts=False).left_out

    assert "capture time" in mucil("learn", "whole", colours / "train", "--bursts", status=1)
    assert Learner(tmp_path / "whole").revision == 1
    (tmp_path / "sites.csv").write_text(
        "path,group\n" + "".join(f"timed/train/blue/0{it}.jpg,pond\n" for it in range(6))
    )
    mucil("learn", "whole", "timed", "--groups", "sites.csv")
    assert whole.evaluate().classes["blue"].images == 0
    assert not whole.learn(tmp_path / "timed").summary  # The bursts do not replace the site.


@pytest.mark.parametrize(
    ("run", "step", "others", "is_burst"),
    [
        ("a" * 10, 1, "b" * 10, True),  # A rare species' only visit.
        ("a" * 25, 1, "a" * 10, True),
        ("a" * 5, 30, "a" * 10, True),  # Single shots, with a delay.
        ("a" * 10, 20, "b" * 10, False),  # One leaf after another.
        ("ab" * 12, 20, "ab" * 12, False),
        ("a" * 25, 1, "b" * 10, False),  # A conveyor belt.
        ("ab" * 4, 0, "", False),  # A stopped clock.
    ],
)
def test_a_sitting_is_no_burst_unless_that_is_asked_for(tmp_path, run, step, others, is_burst):
    start = datetime.datetime(2024, 5, 1)
    times = [f"{start + datetime.timedelta(seconds=step * it):%d %X}" for it in range(len(run))] + [None] * len(others)
    photos = [
        Photo.of_file(shoot(tmp_path / f"{row}.jpg", Image.new("L", (8, 8)), time), label, "" if time else "other")
        for row, (label, time) in enumerate(zip(run + others, times, strict=True))
    ]
    for bursts in (None, True):
        (group,) = {it.group for it in Grouping(bursts, None, None).apply(photos, Records(), Catalog())[: len(run)]}
        assert bool(group) == bool(is_burst or bursts)
