"""Released names and flags are still there, and a released command still means the run that it began."""

import inspect
import json
import re

import pytest

import mucil_jax
from mucil_jax.cli.commands import main
from mucil_jax.config.resolving import flatten
from mucil_jax.methods.registry import resolve_config
from tests import tiny
from tests.released.surface import RELEASED, printed


def test_public_names_keep_their_members():
    for name, members in RELEASED["names"].items():
        thing = getattr(mucil_jax, name)
        fields = [field for base in getattr(thing, "__mro__", ()) for field in inspect.get_annotations(base)]
        assert set(members) <= {*dir(thing), *fields}, name


@pytest.mark.parametrize("command", [it for it in RELEASED["commands"] if it.startswith("mucil ")])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split()[1:], "--help"])
    assert set(RELEASED["commands"][command]) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize("kind", ["methods", "configs"])
def test_settings_keep_their_values(kind):
    for name, changes in RELEASED[kind].items():
        config = resolve_config({"method": name} if kind == "methods" else mucil_jax.load_config(name))
        current = json.loads(json.dumps(flatten(config)))
        released = RELEASED["defaults"] | changes
        assert {key: current.get(key) for key in released} == released, name


@pytest.mark.parametrize("name", RELEASED["sweeps"])
def test_a_sweep_finds_the_workdirs_that_it_made(name):
    listed = printed("sweep", name, "--list", "--seeds", "0", "--root", "root")
    assert [workdir for workdir in RELEASED["sweeps"][name] if workdir not in listed] == []


def test_a_run_finds_the_default_workdir_that_it_made(colours, encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = tiny.settings(colours, encoders) | {"method": "ridge_cbm", "options.width": 100}
    tiny.write_config(tmp_path / "mine.py", settings)
    printed("run", "--config=mine.py", "--config.seed=3", "--config.data.num_classes=2")
    assert json.loads((tmp_path / "runs" / "mine-37143b5c" / "results.json").read_text())["complete"]
