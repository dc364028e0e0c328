"""Uploads, their previews, and the inbox folder on the server's disk."""

import os
import shutil
import stat

import pytest
from PIL import Image

from mucil_jax import file_image
from mucil_jax.cli.commands import main
from mucil_jax.files.images import EncodedImage
from mucil_jax.runtime import limits
from tests.folders import snapshot


def count_calls(monkeypatch, owner, name):
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **more: calls.append(given) or function(*given, **more))
    return calls


def test_uploads_can_be_seen_and_deleted_before_the_first_lesson(serve, colours, tmp_path):
    client = serve()
    red, _, blue = client.add_photos(
        {
            "a/1.png": colours / "test/red/00.png",
            "b/2.png": colours / "test/red/00.png",
            "c": colours / "test/blue/00.png",
        }
    )
    assert [it["paths"] for it in client.read("photos")] == [["a/1.png", "b/2.png"], ["c"]]
    assert stat.S_IMODE((tmp_path / "uploads/.work").stat().st_mode) == 0o700
    shown = client.get(f"/api/photos/{red}")
    assert "no-cache" in shown.headers["Cache-Control"]
    cached = {"If-None-Match": shown.headers["ETag"]}
    assert client.get(f"/api/photos/{red}", headers=cached).status_code == 304
    assert client.post("/api/photos/delete", json={"ids": [red, blue], "unlearned": 1}).status_code == 409
    assert client.post("/api/photos/delete", json={"ids": [red, blue]}).headers["Mucil-Unlearned"] == "2"
    assert client.get(f"/api/photos/{red}", headers=cached).status_code == 404
    (left,) = [it for it in (tmp_path / "uploads").rglob("*") if it.is_file()]
    assert b"a/1.png" not in left.read_bytes()
    assert not (tmp_path / "model").exists()


def test_a_folder_of_uploads_from_an_earlier_release_opens_whole(serve, learner, colours, tmp_path):
    photo = colours / "test/red/00.png"
    own = file_image(photo, "").digest()[:20]
    (tmp_path / "uploads").mkdir()
    shutil.copy(photo, tmp_path / "uploads" / f"{own}-old.png")
    client = serve()
    assert client.get(f"/api/photos/{own}").status_code == 200
    client.result("/api/sort")
    assert "old.png,red,sorted" in client.get("/api/results.csv").text


@pytest.mark.slow
def test_nothing_is_listed_hashed_or_decoded_twice(serve, learner, colours, tmp_path, monkeypatch):
    client = serve(inbox=colours / "test")
    client.settled()
    client.add_photos({"a": colours / "train/red/00.png"})
    client.stop()
    hashed = count_calls(monkeypatch, EncodedImage, "digest")
    decoded = count_calls(monkeypatch, EncodedImage, "load")
    client = serve(inbox=colours / "test")
    client.settled()
    listed = count_calls(monkeypatch, os, "scandir")
    photos = [it for it in client.read("photos") if it["source"] != "model"]
    assert [client.get(f"/api/photos/{it['id']}").status_code for it in photos] == [200] * 16
    assert (hashed, decoded) == ([], [])
    client.add_photos({"b": colours / "train/red/01.png"})
    assert len(client.read("inbox")["groups"][0]["photos"]) == 15
    assert (len(hashed), len(decoded), listed) == (1, 1, [])


def test_the_inbox_folder_is_only_read_and_gives_nothing_but_its_own_photos(serve, learner, colours, tmp_path):
    folder = tmp_path / "season"
    shutil.copytree(colours / "test/red", folder / "cam 1")
    shutil.copy(colours / "test/red/00.png", folder / os.fsdecode(b"caf\xe9.png"))
    (folder / "secret.jpg").write_text("a password")
    (folder / "link.png").symlink_to(colours / "test/blue/00.png")
    (folder / "elsewhere").symlink_to(colours / "test/green")
    (folder / "loop").symlink_to(folder)
    before = snapshot(folder / "cam 1"), sorted(os.listdir(folder))  # noqa: PTH208
    client = serve(inbox=folder)
    (scan,) = client.settled()
    assert [it.rpartition(": ")[2] for it in scan["warnings"]] == ["'elsewhere', 'link.png'.", "'secret.jpg'."]
    photos = [it for it in client.read("photos") if it["source"] == "folder"]
    assert [it["paths"] for it in photos] == [["caf\udce9.png", "cam 1/00.png"], ["cam 1/01.png"], ["cam 1/02.png"]]
    ids = [it["id"] for it in photos]
    assert client.post("/api/photos/delete", json={"ids": ids}).status_code == 400
    client.result("/api/sort")
    client.result("/api/learn", labels={ids[0]: "red"})
    assert [len(it["photos"]) for it in client.read("inbox")["groups"]] == [2]
    assert (snapshot(folder / "cam 1"), sorted(os.listdir(folder))) == before  # noqa: PTH208

    (folder / "cam 1/01.png").unlink()
    (folder / "cam 1/01.png").symlink_to(colours / "test/blue/01.png")
    assert client.get(f"/api/photos/{ids[1]}").status_code == 404
    assert [it["id"] for it in client.result("/api/sort")] == [ids[2]]
    archive = client.get("/api/results.zip").content
    assert (colours / "test/blue/01.png").read_bytes() not in archive
    assert b"missing.txt" in archive
    shutil.copy(colours / "test/blue/02.png", folder / "cam 1/02.png")
    assert client.result("/api/inbox/scan") == {"photos": 2}
    assert [(it["kind"], len(it["photos"])) for it in client.read("inbox")["groups"]] == [("unsorted", 1)]


@pytest.mark.slow
def test_a_retagged_copy_of_a_learned_photo_leaves_the_inbox_folder_once_it_is_accepted(
    serve, learner, colours, tmp_path
):
    (tmp_path / "season").mkdir()
    Image.open(colours / "train/red/00.png").save(tmp_path / "season/a.bmp")
    client = serve(inbox=tmp_path / "season")
    client.settled()
    client.result("/api/learn", labels={client.read("photos")[0]["id"]: "red"})
    assert client.read("inbox")["groups"] == []


def test_an_inbox_that_would_be_written_to_and_damaged_work_are_refused(tmp_path, capsys):
    (tmp_path / "model-uploads/.work").mkdir(parents=True)
    (tmp_path / "model-uploads/.work/work.sqlite").write_text("not a database" * 100)
    for flags, cause in (
        ([f"--inbox={tmp_path}"], "never written to"),
        ([f"--inbox={tmp_path}/none"], "is not a folder"),
        ([], "loses the uploads' folder names"),
    ):
        assert main(["serve", str(tmp_path / "model"), "--port=0", *flags]) == 1
        assert cause in " ".join(capsys.readouterr().err.split())


def test_too_many_pixels_give_413(serve, learner, colours, monkeypatch):
    client = serve()
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 10)
    photo = colours / "test/red/00.png"
    assert client.upload([photo], "/api/predict").status_code == 413
    assert client.post("/api/explain", files={"image": photo.read_bytes()}).status_code == 413
