"""Runs and sweeps whose plug-in is edited, and settings that a method does not use."""

import csv
import json
import os
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest

import mucil_jax
from mucil_jax.cli.commands import main
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime import registry

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin.py"
FARTHEST = ("logits = -((pooled", "logits = ((pooled")


@pytest.fixture
def plugin(tmp_path):
    """A copy of the example, to edit."""
    (tmp_path / "plugin.py").write_text(EXAMPLE.read_text())
    return tmp_path / "plugin.py"


@pytest.fixture
def mucil(encoders, capsys):
    """Runs a command on the tiny encoders, checks its exit status, and returns what it printed."""
    small = {"image_encoder.name": encoders / "vit", "text_encoder.name": encoders / "bert", "image_encoder.size": 8}
    small |= {"eval.yardsticks": False, "eval.concepts": False, "num_experiences": 1}

    def run(command, *arguments, status=0):
        flags = [] if command == "report" else [f"--config.{key}={value}" for key, value in small.items()]
        assert main([command, *map(str, arguments), *flags]) == status
        return capsys.readouterr()

    return run


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_sweep_runs_an_edited_method_again_and_keeps_the_old_runs(plugin, mucil, tmp_path):
    sweep = ("sweep", plugin, "--seeds=0", "--rows=sharp", f"--root={tmp_path / 'root'}")
    before = mucil(*sweep).out
    assert "prototypes (sharp)" in before
    edit(plugin, '"soft":', '"softer":')
    assert "is finished already" in mucil(*sweep).err
    edit(plugin, *FARTHEST)
    assert "1 of 1 runs are left" in mucil(*sweep, "--list").err
    assert "has been edited" in mucil(*sweep).err
    report = mucil("report", tmp_path / "root", "--format=csv")
    old, new = csv.DictReader(report.out.splitlines())
    assert (old["Name"], new["Name"]) == ("sharp", "sharp")
    assert float(old["FAA"]) >= 0.5
    assert float(new["FAA"]) == 0
    assert old["Settings"] != new["Settings"]
    assert "was edited between these runs" in report.err
    edit(plugin, *reversed(FARTHEST))
    assert mucil(*sweep).out == before


def as_format_1(workdir, digest):
    """Rewrites a run's files as release 0.1.0 had them, with its kind of digest or with none."""
    for file in (workdir / "run.json", workdir / "results.json"):
        saved = {key: it for key, it in json.loads(file.read_text()).items() if key not in ("code", "kept_settings")}
        code = {"code": {"method": digest, "data set": digest}} if digest else {}
        file.write_text(json.dumps(saved | code | {"format_version": 1}))


def test_a_sweep_of_format_1_goes_on_in_its_newest_folder_and_keeps_its_versions_apart(plugin, mucil, tmp_path):
    sweep = ("sweep", plugin, "--seeds=0", "--rows=sharp", f"--root={tmp_path / 'root'}")
    mucil(*sweep)
    (first,) = tmp_path.glob("root/*/*/seed0")
    second = shutil.copytree(first, Path(f"{first.parent}-code-bbbbbbbb", first.name))
    as_format_1(first, "a" * 64)
    as_format_1(second, "b" * 64)
    os.utime(first / "run.json", (0, 0))
    before = (second / "run.json").read_bytes()
    swept = mucil(*sweep).err
    assert "is finished already" in swept
    assert f"{second} does not record the code of its method" in swept
    rows = csv.DictReader(mucil("report", tmp_path / "root", "--format=csv").out.splitlines())
    assert [row["Settings"] for row in rows] == ["code=unknown-aaaaaaaa", "code=unknown-bbbbbbbb"]
    assert (second / "run.json").read_bytes() == before


def test_a_run_refuses_an_edited_method_unless_its_version_is_declared_or_unknown(plugin, mucil, tmp_path):
    (line,) = mucil("sweep", plugin, "--seeds=0", "--rows=soft", f"--root={tmp_path}", "--list").out.splitlines()
    run = ("run", *shlex.split(line)[3:])
    workdir = Path(run[-1].partition("=")[2])
    assert "no effect" not in mucil(*run).err
    assert "prototypes (soft)" in mucil("report", workdir).out
    edit(plugin, *FARTHEST)
    refusal = mucil(*run, status=1).err
    assert "the code of the method 'prototypes' changed" in refusal
    scored = mucil(*run, "--mode=eval")
    assert "has changed since it learned" in scored.err
    assert "(FAA): 0.000" in scored.out

    declaration = re.search(r"code_version = '\w+'", refusal)[0]
    edit(plugin, "    def predictor", f"    {declaration}\n\n    def predictor")
    assert "is trained already" in mucil(*run).err
    edit(plugin, '"white"', '"black"')
    assert "the training images changed" in mucil(*run, status=1).err
    edit(plugin, '"black"', '"white"')

    as_format_1(workdir, None)
    assert "does not record the code of its method" in mucil(*run).err
    edit(plugin, declaration, "code_version = 2")
    assert "the code of the method 'prototypes' changed" in mucil(*run, status=1).err


def test_a_plug_in_replaces_a_built_in_method_but_not_in_a_run_that_has_begun(plugin, mucil, tmp_path, monkeypatch):
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))
    monkeypatch.setattr(registry, "_CODE", dict(registry._CODE))
    run = ("run", f"--config={plugin}", f"--workdir={tmp_path / 'run'}", "--config.method=ridge_cbm")
    mucil(*run, "--config.options.width=16")
    with mock.patch.object(registry.log, "warning") as warning:
        for _ in range(2):

            class Mine(METHODS["ridge_cbm"]):
                pass

            mucil_jax.register_method("ridge_cbm", Mine)
    assert warning.call_count == 1
    assert METHODS["ridge_cbm"].__name__ == "Mine"
    assert "the code of the method 'ridge_cbm' changed" in mucil(*run, "--config.options.width=16", status=1).err


def test_an_edited_encoder_with_its_old_fingerprint_is_warned_of(plugin, encoders, tmp_path, capsys):
    encoder = """
class Letters:
    revision = ""
    fingerprint = "ae10"

    def encode(self, phrases):
        return np.float32([[phrase.count(letter) + 1 for letter in "aeiou"] for phrase in phrases])

mucil_jax.register_text_encoder("letters", lambda config: Letters())
"""
    plugin.write_text(plugin.read_text() + encoder)
    edit(plugin, "    def predictor", "    code_version = 1\n\n    def predictor")
    flags = [f"--config.image_encoder.name={encoders / 'vit'}", "--config.image_encoder.size=8"]
    flags += ["--config.text_encoder.name=letters", "--config.eval.concepts=false", "--config.num_experiences=1"]
    sweep = ["sweep", str(plugin), "--seeds=0", "--rows=soft", f"--root={tmp_path}", *flags]
    assert main(sweep) == 0
    edit(plugin, '"aeiou"', '"xyz"')
    assert main(sweep) == 0
    assert "The text encoder's code has changed and its fingerprint has not" in capsys.readouterr().err
    edit(plugin, "ae10", "ae11")
    assert main(sweep) == 1
    assert "the text encoder changed" in capsys.readouterr().err


def test_the_example_warns_that_it_has_no_replay(plugin, mucil, tmp_path):
    warning = "--config.replay.strategy will have no effect on prototypes"
    flags = ("--config.replay.strategy=er", "--config.data.num_classes=2")
    assert warning in mucil("run", f"--config={plugin}", f"--workdir={tmp_path / 'run'}", *flags).err
    assert mucil("sweep", plugin, "--list", *flags).err.count(warning) == 1
    for declared in ('settings=("replay",)', "settings=None"):
        plugin.write_text(EXAMPLE.read_text().replace("settings=()", declared))
        assert "Warning" not in mucil("sweep", plugin, "--list", *flags).err
