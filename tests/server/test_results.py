"""The table, the zip of folders and the sidecars."""

import csv
import io
import shutil
import subprocess
import zipfile

import pytest

from mucil_jax import Learner
from mucil_jax.files import xmp, xmp_keywords
from mucil_jax.server import downloads
from tests import tiny


@pytest.fixture
def files(colours):
    own = {"a/1.png": "red/00", "b/1.png": "red/00", "a/2.png": "blue/00", "=cmd()/é.png": "green/00", "late": "red/01"}
    return {path: colours / "test" / f"{it}.png" for path, it in own.items()}


@pytest.fixture
def client(serve, learner, files):
    """Has a photo that is labelled, under two paths; two that are sorted; and one that came after the sort."""
    client = serve()
    ids = client.add_photos({path: it for path, it in files.items() if path != "late"})
    learner.edit(rename={"red": "../@red", "green": "+green"})
    client.result("/api/sort")
    client.result("/api/learn", labels={ids[0]: "../@red"})
    client.add_photos({"../../late.png": files["late"]})
    return client


def unpacked(client, name):
    return zipfile.ZipFile(io.BytesIO(client.get(f"/api/{name}").content))


def test_the_table_and_the_folders_have_each_path_and_say_which_labels_are_a_persons(client, serve, files):
    table = client.get("/api/results.csv").content
    rows = [(it["path"], it["label"], it["source"]) for it in csv.DictReader(io.StringIO(table.decode("utf-8-sig")))]
    assert rows == [
        ("'=cmd()/é.png", "'+green", "sorted"),
        ("a/1.png", "../@red", "labelled"),
        ("a/2.png", "blue", "sorted"),
        ("b/1.png", "../@red", "labelled"),
        ("late.png", "", "unsorted"),
    ]
    archive = unpacked(client, "results.zip")
    assert {it: archive.read(it) for it in archive.namelist()} == {
        "results.csv": table,
        "sorted/+green/=cmd()/é.png": files["=cmd()/é.png"].read_bytes(),
        "labelled/_._@red/a/1.png": files["a/1.png"].read_bytes(),
        "sorted/blue/a/2.png": files["a/2.png"].read_bytes(),
        "labelled/_._@red/b/1.png": files["b/1.png"].read_bytes(),
        "unsorted/late.png": files["late"].read_bytes(),
    }
    reader = serve(is_read_only=True)
    assert reader.get("/api/results.csv").content == table
    assert {reader.get(f"/api/{it}.zip").status_code for it in ("results", "sidecars")} == {403}


@pytest.mark.slow
def test_the_table_and_the_sidecars_are_read_back_beside_the_owners_photos(client, files, tmp_path, encoders):
    home = tmp_path / "home"
    for path, file in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, home / path.replace("late", "late.png"))
    unpacked(client, "sidecars.zip").extractall(home)

    def keywords(path):
        command = ["exiftool", "-b", "-Subject", home / path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert [keywords("b/1.png.xmp"), keywords("a/2.png.xmp")] == ["../@red", "blue (mucil guess)"]
    assert len(list(home.rglob("*.xmp"))) == 4

    (home / "results.csv").write_bytes(client.get("/api/results.csv").content)
    other = Learner(tmp_path / "other", tiny.learner_settings(encoders))
    other.learn(home / "results.csv", concepts={"../@red": ["warm"], "blue": ["bluish"], "+green": ["cool"]})
    assert {(it.name, it.source.kind) for it in other.labels} == {
        ("../@red", "table"),
        ("blue", "guess"),
        ("+green", "guess"),
    }


def test_no_name_leads_out_of_a_zip_or_takes_anothers_place():
    names = {
        "a/IMG.jpg": "a/IMG (2).jpg",
        "A/img.JPG": "A/img (3).JPG",
        "a/IMG (1).jpg": "a/IMG (1).jpg",
        "b": "b (1)",
        "b/c": "b/c",
        "C:/.. /x\\..\\y": "C_/.._/x_.._y",
        "../nul.jpg": "._/_nul.jpg",
        "long" * 25 + ".jpg": "long" * 25 + ".jpg",
    }
    assert downloads.member_names(list(names)) == list(names.values())


def test_a_zip_is_sent_a_file_at_a_time():
    members = iter([("a", b"1" * 100), ("b", b"2")])
    parts = downloads.zipped(members)
    first = next(parts)
    assert (b"1" * 100 in first, members.__length_hint__()) == (True, 1)
    archive = zipfile.ZipFile(io.BytesIO(first + b"".join(parts)))
    assert (archive.testzip(), archive.read("b"), archive.getinfo("b").flag_bits) == (None, b"2", 0)


def test_the_two_exports_have_names_of_their_own(serve, learner, monkeypatch):
    monkeypatch.setattr(Learner, "export", lambda _, file, int8: file.write_bytes(b""))
    client = serve()
    names = [client.get(f"/api/export?int8={it}").headers["Content-Disposition"] for it in (False, True)]
    assert names == ['attachment; filename="model.onnx"', 'attachment; filename="model-int8.onnx"']
    assert downloads.attachment('猫"', ".zip") == {
        "Content-Disposition": "attachment; filename=\"__.zip\"; filename*=UTF-8''%E7%8C%AB_.zip"
    }


def test_a_sidecar_in_the_inbox_folder_is_added_to_and_none_is_read_from_outside(serve, learner, colours, tmp_path):
    season = shutil.copytree(colours / "test/red", tmp_path / "season")
    own = xmp_keywords.with_labels(xmp.Packet(xmp.BLANK, "a sidecar"), ["my favourite"]).data
    (season / "00.png.xmp").write_bytes(own)
    (tmp_path / "private.xmp").write_bytes(own)
    (season / "01.png.xmp").symlink_to(tmp_path / "private.xmp")
    client = serve(inbox=season)
    client.settled()
    client.result("/api/sort")
    archive = unpacked(client, "sidecars.zip")
    assert [it for it in archive.namelist() if b"my favourite" in archive.read(it)] == ["00.png.xmp"]
    assert b"red (mucil guess" in archive.read("00.png.xmp")
    assert ("01.png.xmp" in archive.namelist(), archive.read("missing.txt").split()[-1]) == (False, b"01.png")
    assert (season / "00.png.xmp").read_bytes() == own
