"""The folders that wait in Teach."""

import pytest

from mucil_jax.learner import lessons
from tests.server.conftest import Pause


def files_of(client):
    return [[(it["path"], it["label"], it["state"]) for it in own["files"]] for own in client.read("waiting")]


def test_a_failed_upload_shows_what_is_missing_after_a_restart_and_can_be_completed(serve, colours):
    client = serve()
    folder = {"name": "f", "classes": {"f/a.png": "red", "f/b.png": "red", "f/c.png": ""}, "sizes": {"f/a.png": 1}}
    own = client.post("/api/waiting", json=folder | {"layout": "2", "notes": {"x": [1]}}).json()["id"]
    client.add_photos({"f/a.png": colours / "test/red/00.png", "f/c.png": colours / "concepts.json"}, waiting=own)
    client.patch(f"/api/waiting/{own}", json={"rename": {"red": "Rot"}})
    client.stop()

    client = serve()
    assert files_of(client) == [
        [("f/a.png", "Rot", "waiting"), ("f/b.png", "Rot", "missing"), ("f/c.png", "", "refused")]
    ]
    again = client.post("/api/waiting", json=folder)
    assert (again.status_code, again.json()) == (200, client.read("waiting")[0])
    assert (again.json()["layout"], again.json()["notes"]) == ("2", {"x": [1]})
    assert "not an image" in again.json()["files"][2]["error"]
    client.add_photos({"f/b.png": colours / "test/red/01.png"}, waiting=own)
    client.patch(f"/api/waiting/{own}", json={"drop": ["f/c.png"], "classes": {"f/a.png": "blue"}})
    assert files_of(client) == [[("f/a.png", "blue", "waiting"), ("f/b.png", "Rot", "waiting")]]
    assert client.patch(f"/api/waiting/{own}", json={"classes": {"other.png": "x"}}).status_code == 400

    other_card = client.post("/api/waiting", json=folder | {"sizes": {"f/a.png": 2}})
    assert other_card.status_code == 201
    assert ([it["is_waiting"] for it in client.read("photos")], client.read("inbox")["groups"]) == ([True, True], [])
    client.delete(f"/api/waiting/{own}")
    assert [len(it["photos"]) for it in client.read("inbox")["groups"]] == [2]


def test_a_folder_that_is_being_learned_is_fixed_and_one_that_comes_meanwhile_waits(
    serve, learner, colours, monkeypatch
):
    pause = Pause(monkeypatch, lessons, "solve")
    client = serve()

    def drop(name, classes, files):
        own = client.post("/api/waiting", json={"name": name, "classes": classes}).json()["id"]
        return own, client.add_photos({path: colours / it for path, it in files.items()}, waiting=own)

    files = {"new": "test/red/00.png", "known": "train/red/00.png", "unnamed": "test/red/01.png"}
    first, ids = drop("a", {"new": "red", "known": "red", "unnamed": "", "lost": "red"}, files)
    assert [it[2] for it in files_of(client)[0]] == ["waiting", "learned", "waiting", "missing"]
    started = client.post("/api/learn", json={"labels": {ids[0]: "red"}, "waiting": [first], "overrule": False})
    pause.wait()
    _, later = drop("b", {"late": "blue"}, {"late": "test/blue/00.png"})
    assert [it["is_learning"] for it in client.read("waiting")] == [True, False]
    assert client.patch(f"/api/waiting/{first}", json={"rename": {"red": "pink"}}).status_code == 409
    assert client.delete(f"/api/waiting/{first}").status_code == 409
    assert client.post("/api/photos/delete", json={"ids": ids}).status_code == 409
    pause.go_on.set()
    assert client.ended(started)["state"] == "done"
    assert files_of(client) == [[("unnamed", "", "waiting"), ("lost", "red", "missing")], [("late", "blue", "waiting")]]

    client.result("/api/learn", labels={later[0]: "green"})  # By hand, on another screen.
    assert files_of(client)[1] == [("late", "blue", "learned")]
    client.post("/api/photos/delete", json={"ids": [*ids, *later]})
    assert files_of(client) == [[("lost", "red", "missing")]]


@pytest.mark.parametrize("meanwhile", [{"drop": ["a"]}, {"rename": {"red": "blue"}}])
def test_a_lesson_from_an_old_view_of_a_folder_is_refused(serve, learner, colours, meanwhile):
    client = serve()
    own = client.post("/api/waiting", json={"name": "f", "classes": {"a": "red", "b": "red"}}).json()["id"]
    ids = client.add_photos({"a": colours / "test/red/00.png", "b": colours / "test/red/01.png"}, waiting=own)
    client.patch(f"/api/waiting/{own}", json=meanwhile)
    lesson = {"labels": dict.fromkeys(ids, "red"), "waiting": [own]}
    refusal = client.post("/api/learn", json=lesson, headers={"If-Match": '"1"'})
    assert (refusal.status_code, client.settled()) == (409, [])
    assert "the waiting folders have changed" in refusal.json()["detail"]
