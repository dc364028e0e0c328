"""What the commands write to a file or a pipe, also where the system's code page is Windows's."""

import codecs
import contextlib
import csv
import io
import json
import os
import shutil

import pytest

from mucil_jax.cli.commands import main


def run(stream, *arguments):
    with stream, contextlib.redirect_stdout(stream):
        assert main(list(map(str, arguments))) == 0


@pytest.fixture
def photos(copied, colours, tmp_path, monkeypatch):
    """A folder with a Polish name, whose photos `model` calls Café."""
    monkeypatch.chdir(tmp_path)
    copied.edit(rename={"red": "Café"})
    return shutil.copytree(colours / "test" / "red", tmp_path / "żuraw")


def test_a_table_in_a_file_is_marked_for_excel_and_is_read_back(copied, photos, tmp_path):
    table = tmp_path / "answers.csv"
    run(table.open("w", encoding="cp1252"), "predict", "model", photos, "--format=csv")
    assert table.read_bytes().startswith(codecs.BOM_UTF8 + b'"path"')
    rows = list(csv.DictReader(io.StringIO(table.read_text("utf-8-sig"))))
    assert [(it["path"], it["label"]) for it in rows] == [(str(it), "Café") for it in sorted(photos.iterdir())]
    assert copied.evaluate(table).classes["Café"].correct == 3

    run(table.open("a", encoding="cp1252"), "sort", "model", photos, "--out=sorted", "--format=csv")
    assert table.read_bytes().count(codecs.BOM_UTF8) == 1
    assert table.read_text("utf-8").count("żuraw") >= 6
    assert table.read_text("utf-8").count(',"predicted"\n') == 2


def test_a_pipe_json_and_a_table_in_ascii_get_no_mark(photos, colours, tmp_path):
    source, sink = os.pipe()
    run(os.fdopen(sink, "w", encoding="cp1252"), "predict", "model", photos, "--format=csv")
    with os.fdopen(source, encoding="utf-8") as pipe:
        assert next(csv.DictReader(pipe))["path"] == str(photos / "00.png")
    file = tmp_path / "answers"
    run(file.open("w", encoding="cp1252"), "predict", "model", photos, "--format=json")
    assert json.loads(file.read_text("utf-8"))[0]["label"] == "Café"
    run(file.open("w", encoding="cp1252"), "review", "model", "--format=csv")
    assert file.read_bytes().startswith(b'"path"')
