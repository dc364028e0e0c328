"""The sorted inbox, as the server keeps it."""

import pytest
from PIL import Image, PngImagePlugin

from mucil_jax.model import events
from mucil_jax.model.history import History
from mucil_jax.server import renaming
from tests import tiny
from tests.cameras import shoot


def groups_of(client):
    return {" ".join(it["labels"]) or it["kind"]: len(it["photos"]) for it in client.read("inbox")["groups"]}


def send_colours(client, colours, *names):
    return client.add_photos({f"{it}/{n}.png": colours / f"test/{it}/0{n}.png" for it in names for n in range(3)})


@pytest.mark.slow
def test_a_sort_outlasts_a_restart_and_follows_the_model(serve, learner, colours):
    client = serve()
    ids = send_colours(client, colours, "red", "green", "blue")
    assert (groups_of(client), client.read("inbox")["revision"]) == ({"unsorted": 9}, None)
    client.result("/api/sort")
    picks = [it["id"] for it in client.result("/api/next", count=9)]
    client.stop()
    client = serve()
    assert groups_of(client) == {"blue": 3, "green": 3, "red": 3}

    learner.edit(rename={"red": "crimson"})
    assert (groups_of(client), client.read("inbox")["is_stale"]) == ({"blue": 3, "crimson": 3, "green": 3}, False)
    learner.edit(merge={"green": "blue"}, remove=["crimson"])
    assert (groups_of(client), client.read("inbox")["is_stale"]) == ({"unsorted": 3, "blue": 6}, True)
    learner.undo()
    client.result("/api/learn", labels={ids[0]: "crimson"})
    client.post("/api/photos/delete", json={"ids": ids[3:6]})
    assert groups_of(client) == {"blue": 3, "crimson": 2}
    inbox = client.read("inbox")
    assert (inbox["revision"], inbox["next"]["revision"]) == (1, 1)
    assert [it["id"] for it in inbox["next"]["picks"]] == [it for it in picks if it in ids[1:3] + ids[6:]]


def test_classes_are_followed_through_a_swap_and_back_through_an_undo():
    swap = [events.ClassRenamed(old="a", new="b"), events.ClassRenamed(old="b", new="a")]
    first = History().after_change(1, [events.ClassesAdded(names=["a", "b"])])
    third = first.after_change(2, swap).after_change(3, [events.ClassesAdded(names=["c"])])
    assert renaming.present_names(third, first.standing, "ab") == {"a": "b", "b": "a"}
    other = third.after_undo().after_undo().after_change(4, [events.ClassesAdded(names=["c"])])
    assert renaming.present_names(other, third.standing, "abc") == {"a": "b", "b": "a"}
    assert renaming.has_new_answers(first, third.standing)


@pytest.mark.slow
def test_a_typed_name_stays_with_its_group_through_a_restart_and_another_sort(serve, learner, tmp_path):
    client = serve()
    client.add_photos({f"{n}.png": tiny.write_image(tmp_path / f"{n}.png", (255, 0, 255), n) for n in range(12)})
    client.result("/api/sort")
    (group,) = client.read("inbox")["groups"]
    assert (group["kind"], group["number"]) == ("new", 1)
    assert client.put(f"/api/inbox/groups/{group['key']}", json={"name": "magenta"}).status_code == 204
    client.stop()
    client = serve()
    client.result("/api/sort")
    assert [it["name"] for it in client.read("inbox")["groups"]] == ["magenta"]
    assert client.put(f"/api/inbox/groups/{group['key']}", json={"name": "late"}).status_code == 404


@pytest.mark.slow
def test_what_is_set_aside_follows_the_miss_rate_as_a_new_sort_would(serve, learner, colours):
    client = serve()
    send_colours(client, colours, "red", "blue")
    client.result("/api/sort")
    for rate, expected in ((0.2, {"red": 3, "blue": 3}), (0.001, {"uncertain": 3, "red": 3})):
        client.result("/api/edit", set_aside="blue", miss_rate=rate)
        inbox = client.read("inbox")
        assert (groups_of(client), inbox["is_stale"]) == (expected, False)
        rows = {it["id"]: it for group in inbox["groups"] for it in group["photos"]}
        assert sum(it["aside_score"] > 0 for it in rows.values()) == 3
        aside = {it["id"] for it in client.result("/api/sort") if it["folder"] == "blue"}
        assert {own for own, it in rows.items() if it["set_aside"]} == aside


@pytest.mark.parametrize(
    ("times", "bursts"),
    [
        ({"a/3": 0, "a/1": 2, "a/2": 200, "b/1": 1}, [["a/3", "a/1"]]),
        ({f"a/{n}": 10 * n for n in range(21)}, []),  # One subject after another.
        ({f"a/{n}": 0 for n in range(21)}, []),  # A stopped clock.
    ],
)
def test_frames_of_one_folder_and_minute_are_a_burst(serve, tmp_path, times, bursts):
    client = serve()
    files = {
        path: shoot(tmp_path / f"{n}.jpg", tiny.write_image(tmp_path / "a.png", seed=n), f"01 06:{at // 60}:{at % 60}")
        for n, (path, at) in enumerate(times.items())
    }
    path_of = dict(zip(client.add_photos(files), files, strict=True))
    rows = client.read("inbox")["groups"][0]["photos"]
    found = [[path_of[it["id"]] for it in rows if it["burst"] == own] for own in {it["burst"] for it in rows} if own]
    assert found == bursts
    assert sum(it["is_best"] for it in rows) == len(times) - len(bursts)


@pytest.mark.slow
def test_a_multi_label_model_groups_by_all_classes_or_none(serve, colours):
    client = serve()
    classes = {"red": ["a", "b"], "green": ["b"], "blue": []}
    files = {f"{it}/{n}": colours / f"train/{it}/0{n}.png" for it in classes for n in range(6)}
    labels = {own: classes[path[:-2]] for own, path in zip(client.add_photos(files), files, strict=True)}
    client.result("/api/learn", labels=labels, multi_label=True)
    ids = send_colours(client, colours, *classes)
    client.result("/api/sort")
    found = {it["id"]: it["labels"] for group in client.read("inbox")["groups"] for it in group["photos"]}
    assert [found[it] for it in ids[::3]] == list(classes.values())
    client.result("/api/learn", labels=found, overrule=False)
    assert client.read("inbox")["groups"] == []
    assert "blue/0.png,no class,labelled" in client.get("/api/results.csv").text


def test_a_label_that_is_kept_leaves_the_review_for_everyone_until_that_is_undone(serve, learner, colours):
    learner.learn([colours / "test/red/00.png"], ["blue"])
    client = serve()
    suspect = client.read("review")[0]
    assert client.result("/api/edit", keep=[suspect["id"]])["summary"] == ["Kept 00.png as 'blue'."]
    assert suspect["digest"] not in [it.digest for it in learner.review()]
    assert client.result("/api/edit", keep=[suspect["id"]])["summary"] == []
    client.result("/api/undo")
    assert client.read("review")[0] == suspect
    client.result("/api/redo")
    client.result("/api/learn", labels={suspect["id"]: "green"})
    assert client.read("review")[0]["id"] == suspect["id"]


def test_files_with_the_same_pixels_all_leave_the_inbox_in_one_lesson(serve, learner, colours, tmp_path):
    (season := tmp_path / "season").mkdir()
    for number in range(4):  # As a camera's black frames are, which differ only in their tags.
        (tags := PngImagePlugin.PngInfo()).add_text("frame", str(number))
        Image.open(colours / "test/red/00.png").save(season / f"{number}.png", pnginfo=tags)
    client = serve(inbox=season)
    client.settled()
    ids = [it["id"] for it in client.read("inbox")["groups"][0]["photos"]]
    client.result("/api/learn", labels=dict.fromkeys(ids, "red"), overrule=False)
    assert groups_of(client) == {}
    assert client.get("/api/results.csv").text.count(",red,labelled,") == 4
    client.result("/api/undo")
    assert groups_of(client) == {"unsorted": 4}
