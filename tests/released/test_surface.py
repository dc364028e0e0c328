"""Everything public in release 0.1.0 is still there and means the same. Additions with defaults are allowed."""

import json

import pytest

from tests import tiny
from tests.released import surface

RELEASED = surface.RELEASED


def assert_accepts_the_same_calls(parameters, released, name):
    """Old parameters keep their places and defaults, and new ones are optional."""
    positional = [parameter for parameter in released if not parameter.startswith("*")]
    assert list(parameters)[: len(positional)] == positional, name
    for parameter, default in released.items():
        current = parameters.get(parameter) or parameters.get(parameter.removeprefix("*"))
        assert current is not None, f"{name} lost {parameter}"
        assert default in (surface.REQUIRED, current), f"{name} changed the default of {parameter}"
    old = {parameter.removeprefix("*") for parameter in released}
    required = {key.removeprefix("*") for key, default in parameters.items() if default == surface.REQUIRED}
    assert required <= old, f"{name} requires a new argument"


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name_keeps_its_arguments_and_members(name):
    released = RELEASED["names"][name]
    current = surface.public_names()[name]
    assert_accepts_the_same_calls(current["call"], released["call"], name)
    assert set(released["members"]) <= set(current["members"])
    for member, parameters in released["members"].items():
        if parameters is None:
            assert current["members"][member] is None, f"{name}.{member} became a method"
        else:
            assert_accepts_the_same_calls(current["members"][member], parameters, f"{name}.{member}")
    if released.get("protocol"):
        assert set(current["members"]) == set(released["members"]), "A user's class would have to add this."


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    released = RELEASED["commands"][command]
    current = surface.command_flags()[command]
    for flag, was in released.items():
        facts = current[flag]
        for key in ("nargs", "repeats", "default"):
            assert facts[key] == was[key], f"{flag} changed its {key}"
        assert was["required"] or not facts["required"], flag
        assert facts["choices"] is None or (was["choices"] and set(was["choices"]) <= set(facts["choices"])), flag
    assert [flag for flag, facts in current.items() if facts["required"] and flag not in released] == []


def assert_has_settings(current, changes):
    """`changes` are the released settings that differ from the released defaults."""
    released = RELEASED["defaults"] | changes
    assert {key: current.get(key, "missing") for key in released} == released


def test_config_keys_keep_their_defaults():
    assert_has_settings(surface.default_settings(), {})


def test_methods_keep_their_names_and_defaults():
    current = surface.method_settings()
    for name, changes in RELEASED["methods"].items():
        assert_has_settings(current[name], changes)


def test_shipped_configs_keep_their_names_and_settings():
    current = surface.shipped_settings()
    for name, changes in RELEASED["configs"].items():
        assert_has_settings(current[name], changes)


@pytest.mark.parametrize("name", RELEASED["sweeps"])
def test_a_sweep_finds_the_workdirs_that_it_made(name):
    assert set(RELEASED["sweeps"][name]) <= set(surface.sweep_workdirs(name))


def test_a_run_finds_the_default_workdir_that_it_made(colours, encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = tiny.settings(colours, encoders) | {"method": "ridge_cbm", "options.width": 100}
    tiny.write_config(tmp_path / "mine.py", settings)
    surface.printed("run", "--config=mine.py", "--config.seed=3", "--config.data.num_classes=2")
    assert json.loads((tmp_path / "runs" / "mine-37143b5c" / "results.json").read_text())["complete"]
