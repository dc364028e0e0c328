"""The HTTP API, on a real server."""

import dataclasses
import http.client
import io
import mimetypes
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import onnx
import pytest
import requests
from PIL import Image

import mucil_jax
from mucil_jax import Learner, file_image
from mucil_jax.cli.commands import main
from mucil_jax.learner import lessons
from mucil_jax.runtime import limits
from mucil_jax.server.library import Library
from tests import tiny
from tests.folders import snapshot
from tests.server.conftest import NEWER_METHODS, Client


def lesson(client, paths):
    return {row["id"]: path.parent.name for row, path in zip(client.upload(paths).json(), paths, strict=True)}


def test_predict_answers_as_the_learner_does_and_follows_its_changes(serve, learner, colours, tmp_path):
    client = serve()
    paths = sorted(colours.glob("test/*/00.png"))
    assert client.get("/healthz").json() == {"status": "ok"}
    for _ in range(2):
        expected = [dataclasses.asdict(it) | {"path": "00.png"} for it in learner.predict(paths)]
        assert client.upload(paths, "/api/predict").json() == expected
        learner.edit(rename={"red": "crimson"})
    assert expected[2]["label"] == "crimson"
    refusal = client.upload([paths[0], colours / "concepts.json"], "/api/predict")
    assert refusal.status_code == 400
    assert refusal.json()["detail"].startswith("Cannot read the image concepts.json: not an image")
    assert not (tmp_path / "uploads").exists()


def test_a_new_folder_learns_from_uploads_and_works_on_when_they_are_deleted(serve, colours, tmp_path):
    client = serve()
    assert client.get("/api/model").json()["revision"] is None
    assert client.upload([colours / "test/red/00.png"], "/api/predict").status_code == 404
    labels = lesson(client, sorted(colours.glob("train/[br]*/*")))
    assert lesson(client, sorted(colours.glob("train/[br]*/*"))) == labels
    assert (
        "Learned 12 images of 2 classes."
        in client.result("/api/learn", labels=labels, concepts=tiny.CONCEPTS)["summary"]
    )
    assert {it["id"]: it["label"] for it in client.get("/api/photos").json()} == labels
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("model", "uploads")] == [0o700, 0o700]
    first = next(iter(labels))
    assert Image.open(io.BytesIO(client.get(f"/api/photos/{first}").content)).format == "JPEG"

    (tmp_path / "uploads" / "notes.txt").write_text("mine")
    assert client.post("/api/photos/delete", json={"ids": list(labels)}).status_code == 204
    assert [it.name for it in (tmp_path / "uploads").glob("[!.]*")] == ["notes.txt"]
    assert "is gone" in client.get(f"/api/photos/{first}").json()["detail"]
    assert client.result("/api/learn", labels={first: "red"})["summary"][0].startswith("Relabelled")
    assert client.get("/api/review").json()[0]["id"] == first
    shown = client.post("/api/explain", files={"image": (colours / "test/red/00.png").read_bytes()}).json()
    assert shown["explanation"]["answer"]["label"] == "red"
    assert set(shown["nearest"]) <= set(labels)
    for route, verb in (("undo", "Undid"), ("redo", "Redid")):
        assert client.result(f"/api/{route}")["summary"][0].startswith(f"{verb} revision 2: Relabelled")
    assert client.ended(client.post("/api/redo"))["error"].startswith("There is nothing to redo")
    assert onnx.load_from_string(client.get("/api/export").content).graph.output[0].name == "probabilities"


def test_corrections_hold_when_a_folder_is_taught_again_and_yield_to_a_label_by_hand(serve, learner, colours):
    client = serve()
    labels = lesson(client, sorted(colours.glob("test/red/*")))
    moved, forgotten, in_new_class = labels
    client.result("/api/learn", labels=labels, overrule=False)
    client.result("/api/learn", labels={moved: "blue"})
    client.result("/api/learn", labels={in_new_class: "pink"}, concepts={"pink": ["rosy"]})
    client.result("/api/edit", forget=[forgotten])

    def classes():
        now = {it["id"]: it["label"] for it in client.get("/api/photos").json()}
        return [now[own] for own in labels]

    again = client.ended(client.post("/api/learn", json={"labels": labels, "overrule": False}))
    assert classes() == ["blue", None, "pink"]
    assert [it.endswith("under Inbox or Classes and label them there.") for it in again["warnings"]] == [True, True]
    assert [it["fixes"][0]["names"][0]["name"] for it in again["warning_fields"]] == ["overrule", "overrule"]
    client.result("/api/learn", labels=labels)
    assert classes() == ["red", "red", "red"]


def test_predictions_go_on_during_a_lesson_which_can_be_cancelled(serve, learner, colours, tmp_path, monkeypatch):
    has_begun, may_go_on = threading.Event(), threading.Event()
    solve = lessons.solve
    monkeypatch.setattr(lessons, "solve", lambda *it: (has_begun.set(), may_go_on.wait(60), solve(*it))[-1])
    client = serve()
    before = snapshot(tmp_path / "model")
    started = client.post("/api/learn", json={"labels": lesson(client, [colours / "test/red/00.png"])})
    assert has_begun.wait(60)
    assert client.upload([colours / "test/blue/00.png"], "/api/predict").json()[0]["label"] == "blue"
    assert client.post("/api/undo").status_code == 409
    assert [it["id"] for it in client.get("/api/model").json()["running"]] == [started.json()["id"]]
    client.delete(f"/api/jobs/{started.json()['id']}")
    may_go_on.set()
    assert client.ended(started)["state"] == "cancelled"
    assert snapshot(tmp_path / "model") == before


def test_odd_files_do_not_break_the_list_of_photos(serve, learner, colours, tmp_path):
    learner.learn([shutil.copy(colours / "test/red/01.png", tmp_path / os.fsdecode(b"caf\xe9.png"))], ["blue"])
    client = serve()
    assert client.get("/api/review").json()[0]["path"].endswith("caf\udce9.png")
    copies = [tmp_path / "a.png", tmp_path / "b.bmp"]
    for copy in copies:
        Image.open(colours / "test/red/00.png").save(copy)
    for row in client.upload(copies).json():
        client.result("/api/learn", labels={row["id"]: "red"})
    assert [it["label"] for it in client.get("/api/photos").json() if it["is_upload"]] == ["red", "red"]


def test_only_the_models_own_photos_are_served_or_deleted(serve, colours, tmp_path, encoders):
    settings = tiny.learner_settings(encoders)
    Learner(tmp_path / "model", settings).learn(colours / "train", concepts=tiny.CONCEPTS)
    client = serve(settings=settings)
    kept, replaced = client.get("/api/photos").json()[:2]
    shutil.copy(colours / "test/red/00.png", replaced["path"])
    assert [client.get(f"/api/photos/{it['id']}").status_code for it in (kept, replaced)] == [200, 404]
    assert client.post("/api/photos/delete", json={"ids": [kept["id"]]}).status_code == 400
    assert Path(kept["path"]).exists()
    assert (
        "now holds another photo" in client.ended(client.post("/api/edit", json={"forget": [replaced["id"]]}))["error"]
    )
    assert client.post("/api/edit", json={"renam": {"red": "rouge"}}).status_code == 422
    for path in ("/api/photos/..%2Fmodel%2Fmodel.json", "/page/..%2Fapp.py", f"/api/photos/{kept['name']}"):
        assert client.get(path).status_code == 404
    client.post("/api/photos", files={"images": ("../../<a>.html", (colours / "test/red/01.png").read_bytes())})
    assert [it.name[20:] for it in (tmp_path / "uploads").glob("[!.]*")] == ["-_a_.html"]


def test_the_pages_files_have_their_types_whatever_the_system_says(serve, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".html", ".svg"):  # As some Windows registries have it.
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    client = serve()
    paths = ("/", "/page/main.js", "/page/style.css", "/page/icon.svg")
    types = [client.get(path).headers["Content-Type"].partition(";")[0] for path in paths]
    assert types == ["text/html", "text/javascript", "text/css", "image/svg+xml"]


def test_photos_that_were_learned_on_windows_are_shown_by_their_names(serve, learner, monkeypatch):
    paths = [r"C:\Users\Ann\gull\a.jpg", rf"\\nas\model-uploads\{'0' * 20}-b.jpg", "/home/ann/c.jpg"]
    photos = [dataclasses.replace(it, path=path) for it, path in zip(learner.photos, paths, strict=False)]
    monkeypatch.setattr(Learner, "photos", photos)
    assert [it["name"] for it in serve().get("/api/photos").json()] == ["a.jpg", "b.jpg", "c.jpg"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("a" * 240 + ".jpeg", "a" * 75 + ".jpeg"),
        ("猫" * 80 + ".png", "猫" * 25 + ".png"),
        ("a" * 79 + ". and so on", "a" * 79 + "_"),
        (r"C:\fakepath\gull.png", "gull.png"),
    ],
)
def test_an_upload_gets_a_name_that_windows_allows(colours, tmp_path, given, kept):
    library = Library(Learner(tmp_path / "model"), "model", tmp_path / "uploads")
    own = library.add(file_image(colours / "test/red/00.png", given))
    assert [it.name for it in library.uploads.glob("[!.]*")] == [f"{own}-{kept}"]


def test_the_page_needs_nothing_newer_than_safari_15_4():
    page = Path(mucil_jax.__file__).parent / "server" / "page"
    styles = "".join(path.read_text() for path in page.rglob("*.css"))
    old = {"var", "min", "max", "calc", "minmax", "repeat", "is", "not", "inset", "url"}
    assert set(re.findall(r"([a-z-]+)\(", styles)) <= old
    assert set(re.findall(r"@[a-z-]+|&", styles)) <= {"@media", "@keyframes", "@import"}
    scripts = "".join(path.read_text() for path in page.rglob("*.js"))
    assert re.findall(rf"\.(?:{'|'.join(NEWER_METHODS)})\(|\baria[A-Z]\w+|\(\?<[=!]", scripts) == []


def test_a_read_only_server_answers_and_changes_nothing(serve, learner, colours, tmp_path):
    client = serve(is_read_only=True)
    before = snapshot(tmp_path)
    photo = colours / "test/red/00.png"
    assert client.upload([photo], "/api/predict").json()[0]["label"] == "red"
    assert client.upload([photo]).status_code == 403
    bodies = {
        "learn": {"labels": {}},
        "edit": {"remove": ["red"]},
        "undo": {},
        "redo": {},
        "photos/delete": {"ids": []},
    }
    assert {client.post(f"/api/{route}", json=body).status_code for route, body in bodies.items()} == {403}
    assert snapshot(tmp_path) == before


def test_uploads_past_a_limit_are_refused(serve, learner, colours, tmp_path, monkeypatch):
    client = serve()
    photo = colours / "test/red/00.png"
    for route in ("/api/predict", "/api/photos"):
        assert client.upload([photo] * (limits.REQUEST_IMAGES + 1), route).status_code == 413
    kind = {"Content-Type": "multipart/form-data; boundary=a"}
    connection = http.client.HTTPConnection(client.address.removeprefix("http://"), timeout=10)
    connection.request("POST", "/api/photos", headers=kind | {"Content-Length": str(limits.REQUEST_BYTES + 1)})
    assert connection.getresponse().status == 413  # Though none of the body has been sent.
    connection.close()
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1000)
    parts = [b'--a\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n', bytes(2000), b"\r\n--a--"]
    assert client.post("/api/photos", data=iter(parts), headers=kind).status_code == 413
    assert not (tmp_path / "uploads").exists()


def test_the_documentation_lists_every_route_and_loads_nothing_from_elsewhere(serve):
    client = serve()
    page = client.get("/docs").text
    assert [path for path in client.get("/openapi.json").json()["paths"] if f" {path}<" not in page] == []
    assert "<code>images</code>: list of file" in page
    assert "://" not in page + client.get("/").text


def test_a_port_in_use_and_a_folder_that_is_no_model_are_refused(serve, colours, capsys):
    port = serve().address.rpartition(":")[2]
    assert main(["serve", str(colours.parent / "new"), "--port", port]) == 1
    assert main(["serve", str(colours), "--port=0"]) == 1
    assert re.search(r"(?s)Cannot listen.*is not a model", capsys.readouterr().err)


@pytest.mark.slow
def test_the_command_serves_and_a_kill_in_a_lesson_leaves_the_model_whole(learner, colours, tmp_path):
    program = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "serve", tmp_path / "model", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(re.search(r"(http://127\.0\.0\.1:\d+)/$", server.stdout.readline())[1])
            client.post("/api/learn", json={"labels": lesson(client, sorted(colours.glob("test/*/*")))})
            while not list((tmp_path / "model" / "revisions").glob(".staging-*")) and learner.revision == 1:
                assert server.poll() is None
        finally:
            server.kill()
    with pytest.raises(requests.ConnectionError):
        client.get("/healthz")
    assert len(list((tmp_path / "model-uploads").glob("[!.]*"))) == 15
    learner.learn(colours / "test")
    assert len(learner.photos) == 45


def test_the_audit_and_the_edits_of_motifs(serve, learner, tmp_path):
    client = serve()
    rows = client.get("/api/audit").json()
    assert [(it["label"], it["motif"], it["share"]) for it in rows] == [
        (it.label, it.motif, it.share) for it in learner.audit()
    ]
    part = next(it for it in rows if it["kind"] == "part")
    photo = part["examples"][0]["id"]
    assert client.get(f"/api/photos/{photo}").status_code == 200
    page = client.get("/api/audit.html")
    assert page.headers["Content-Disposition"].startswith("attachment")
    assert "data:image/jpeg" in page.text

    box = {"photo": photo, "left": 0, "top": 0, "right": 4, "bottom": 4}
    before = snapshot(tmp_path / "model")
    assert client.post("/api/edit", json={"ignore": [True]}).status_code == 422
    assert client.post("/api/edit", json={"ignore_boxes": [box | {"width": 4}]}).status_code == 422
    by_path = box | {"photo": part["examples"][0]["path"]}
    assert client.post("/api/edit", json={"ignore_boxes": [by_path]}).status_code == 404
    for body, cause in (({"ignore": [999]}, "no motif 999"), ({"ignore_boxes": [box | {"right": 40}]}, "outside")):
        error = client.ended(client.post("/api/edit", json=body))["error"]
        assert cause in error
        assert "/" not in error
    reader = serve(is_read_only=True)
    assert reader.get("/api/audit").json() == rows
    assert reader.post("/api/edit", json={"ignore": [part["motif"]]}).status_code == 403
    assert snapshot(tmp_path / "model") == before

    change = client.result("/api/edit", name={part["motif"]: "a tag"}, ignore=[part["motif"]], ignore_boxes=[box])
    assert [it["kind"] for it in change["events"]] == ["motif_named", "motif_ignored", "boxes_ignored"]
    assert change["revision"] == 2


def test_a_lesson_may_give_each_photo_a_list_of_classes(serve, colours):
    client = serve()
    paths = [colours / "train" / name / "00.png" for name in list(tiny.CONCEPTS)[:3]]
    labels = dict(zip([it["id"] for it in client.upload(paths).json()], [["a", "b"], ["b"], []], strict=True))
    assert "multi-label" in client.ended(client.post("/api/learn", json={"labels": labels}))["error"]
    client.result("/api/learn", labels=labels, multi_label=True)
    assert client.get("/api/model").json()["is_multi_label"]
    answers = client.upload(paths, "/api/predict").json()
    assert [sorted(it["label"] for it in own["labels"]) for own in answers] == list(labels.values())
    labels[list(labels)[2]] = ["a"]
    client.result("/api/learn", labels=labels)
    assert {it["id"]: it["labels"] for it in client.get("/api/photos").json()} == labels
    client.result(
        "/api/learn", labels=dict(zip(labels, ["no class", "b | a", "a"], strict=True))
    )  # As `review` writes.
    assert {it["id"]: it["labels"] for it in client.get("/api/photos").json()} == dict(
        zip(labels, [[], ["b", "a"], ["a"]], strict=True)
    )
