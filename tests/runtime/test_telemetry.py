"""The libraries' usage reports are off before they load. `tests/learner/test_no_network.py` watches the effect."""

import os
import subprocess
import sys

import pytest

from mucil_jax.runtime import telemetry

VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")


@pytest.mark.parametrize("way_in", ["mucil_jax", "mucil_jax.main", "mucil_jax.cli.commands"])
def test_every_way_in_sets_the_variables_before_another_library_loads(way_in):
    program = f"""
import os, sys

def stop_at_the_first_library(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] not in {{"mucil_jax", *sys.stdlib_module_names}}:
        print(*map(os.environ.get, {VARIABLES}), flush=True)
        os._exit(0)

sys.addaudithook(stop_at_the_first_library)
import {way_in}, numpy
"""
    environment = {key: value for key, value in os.environ.items() if key not in VARIABLES}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == ["1", "1"]


@pytest.mark.parametrize(("value", "is_off"), [("", True), ("1", True), ("0", False)])
def test_libraries_that_loaded_earlier_are_told_unless_the_person_wants_reports(monkeypatch, value, is_off):
    import onnxruntime
    from huggingface_hub import constants

    calls = []
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append("off"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    for variable in VARIABLES:
        monkeypatch.setenv(variable, value)
    telemetry.turn_off()
    assert calls == ["off"] * is_off
    assert constants.HF_HUB_DISABLE_TELEMETRY is is_off
    assert [os.environ[it] for it in VARIABLES] == ["1" if is_off else "0"] * 2
