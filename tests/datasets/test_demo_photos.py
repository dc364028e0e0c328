"""The photos that ship with the package, and `mucil demo`'s use of them."""

import csv
import json

import pytest

from mucil_jax.cli import benchmark
from mucil_jax.cli.commands import main
from mucil_jax.datasets import demo_photos


def credits(folder):
    with (folder / "credits.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))[1:]


def test_each_photo_has_an_author_an_open_licence_and_a_source_wherever_it_is(tmp_path):
    assert main(["demo", "--export", str(tmp_path)]) == 0
    for folder in (demo_photos.FOLDER, tmp_path):
        rows = credits(folder)
        assert sorted(row[0] for row in rows) == sorted(str(it.relative_to(folder)) for it in folder.rglob("*.jpg"))
        assert len(rows) == 58
        assert all(author and source.startswith("http") for _, author, _, source in rows)
        assert {row[2] for row in rows} == {"CC0-1.0", "CC-BY-SA-4.0", "Public domain"}
    assert sorted(it.name for it in (tmp_path / "things").iterdir()) == ["hammer", "windmill"]
    assert (tmp_path / "clothes").is_dir()


@pytest.mark.parametrize(
    ("begun", "flags", "expected"),
    [
        (None, [], "demo_photos"),
        (None, ["--config.data.num_classes=4"], "demo"),
        ("demo", [], "demo"),
        ("demo_photos", ["--config.eval.concepts=false"], "demo_photos"),
    ],
)
def test_flags_and_a_run_that_has_begun_keep_their_demo(tmp_path, monkeypatch, begun, flags, expected):
    if begun:
        config = {"method": "ridge_cbm", "data": {"name": begun}}
        (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "config": config}))
    chosen = []
    monkeypatch.setattr(
        benchmark, "_run", lambda arguments, given: chosen.append((arguments.config, given.get("method")))
    )
    assert main(["demo", "--workdir", str(tmp_path), *flags]) == 0
    assert chosen == [(expected, "ridge_cbm" if begun == "demo_photos" else None)]
