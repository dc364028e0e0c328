"""A request that was made from an old view of the model changes nothing."""

import pytest

from mucil_jax import Learner
from mucil_jax.learner import lessons
from tests import tiny
from tests.folders import snapshot
from tests.server.conftest import Pause

_RENAME = {"rename": {"blue": "navy"}}


def test_every_changing_route_refuses_an_old_revision_and_says_what_happened(serve, learner, colours, tmp_path):
    client = serve()
    seen = {"If-Match": client.get("/api/model").headers["ETag"]}
    assert seen == {"If-Match": '"1"'}
    learner.edit(rename={"red": "crimson"})
    before = snapshot(tmp_path)
    routes = [
        (method, path.replace("{", "").replace("}", ""))
        for path, own in client.read("../openapi.json")["paths"].items()
        for method, it in own.items()
        if "if-match" in [parameter["name"] for parameter in it.get("parameters", ())]
    ]
    assert {"/api/learn", "/api/edit", "/api/undo", "/api/redo", "/api/photos", "/api/photos/delete"} < {
        path for _, path in routes
    }
    for method, path in routes:
        refusal = client.request(method, path, headers=seen, json={})
        assert (path, refusal.status_code) == (path, 412)
        assert (refusal.json()["revision"], refusal.json()["since"]) == (2, ["Renamed 'red' to 'crimson'."])
    assert snapshot(tmp_path) == before


def test_the_forms_of_the_header(serve, learner):
    client = serve()
    expected = {'"1"': 201, '"9", "1"': 201, "*": 201, 'W/"1"': 412, '"01"': 412, '"x"': 412, "1": 400, '"1" "1"': 400}
    found = {
        it: client.post("/api/waiting", json={"name": it, "classes": {"a": ""}}, headers={"If-Match": it}).status_code
        for it in expected
    }
    assert found == expected


@pytest.mark.slow
def test_before_the_first_lesson_the_revision_is_0(serve, colours):
    client = serve()
    assert client.get("/api/model").headers["ETag"] == '"0"'
    ids = client.add_photos({it: colours / "train" / it / "00.png" for it in ("red", "blue")})
    body = {"labels": dict(zip(ids, ("red", "blue"), strict=True)), "concepts": tiny.CONCEPTS}
    assert client.post("/api/learn", json=body, headers={"If-Match": "*"}).status_code == 412
    assert client.ended(client.post("/api/learn", json=body, headers={"If-Match": '"0"'}))["state"] == "done"
    assert client.post("/api/learn", json=body, headers={"If-Match": '"0"'}).json()["since"][0].startswith("Added 2")


def test_a_change_between_the_check_and_the_lock_is_caught(serve, learner, monkeypatch):
    locked = Learner.locked
    monkeypatch.setattr(Learner, "locked", lambda it: (learner.edit(rename={"red": "crimson"}), locked(it))[1])
    assert serve().post("/api/edit", json=_RENAME, headers={"If-Match": '"1"'}).status_code == 412
    assert "blue" in learner.classes


def test_a_model_that_another_program_is_changing_gives_409_and_no_job(serve, learner):
    client = serve()
    with learner.locked():
        assert client.post("/api/edit", json=_RENAME).status_code == 409
        assert client.post("/api/photos/delete", json={"ids": []}).status_code == 409
    assert client.read("state")["jobs"] == []


def test_undo_and_redo_are_named_and_the_stamp_tells_a_number_that_came_back(serve, learner):
    client = serve()
    assert (client.read("model")["undo"], client.read("model")["redo"]) == (None, None)
    photo = client.read("photos")[0]
    client.result("/api/learn", labels={photo["id"]: "green"})
    move = {"revision": 2, "summary": [f"Relabelled {photo['name']} from {photo['label']!r} to 'green'."]}
    assert client.read("model")["undo"] == move
    client.result("/api/undo")
    view = client.read("model")
    assert (view["undo"], view["redo"]) == (None, move)
    assert client.post("/api/undo", headers={"If-Match": '"2"'}).json()["since"][0].startswith("Undid revision 2: Rel")

    learner.edit(remove=["red"])
    learner.undo()  # Redo would now remove a class.
    assert client.read("state")["revision"] == view["revision"]
    assert client.post("/api/redo", headers={"If-Match": '"1"', "Mucil-Stamp": view["stamp"]}).status_code == 412


@pytest.mark.slow
def test_the_stamp_tells_a_lessons_two_stages_apart(serve, learner, colours, monkeypatch):
    pause = Pause(monkeypatch, lessons, "_second_stage")
    client = serve()
    (photo,) = client.add_photos({"a.png": colours / "test/red/00.png"})
    started = client.post("/api/learn", json={"labels": {photo: "red"}})
    pause.wait()
    halfway = client.read("state")
    pause.go_on.set()
    client.ended(started)
    assert halfway["revision"] == client.read("state")["revision"] == 2
    assert halfway["stamp"] != client.read("state")["stamp"]


@pytest.mark.parametrize("is_read_only", [False, True])
@pytest.mark.slow
def test_the_poll_shows_what_others_have_changed_and_nothing_else(serve, learner, colours, is_read_only):
    client = serve(is_read_only=is_read_only)
    first = client.read("state")
    assert client.read("state") == first
    serve().add_photos({"cam/a.png": colours / "test/red/00.png"})
    second = client.read("state")
    assert (second["stamp"] == first["stamp"], second["photos"] == first["photos"]) == (True, False)
    assert client.read("photos")[0]["paths"] == ["cam/a.png"]
    learner.edit(rename={"red": "crimson"})
    assert all(client.read("state")[it] != second[it] for it in ("revision", "stamp", "photos", "inbox"))
