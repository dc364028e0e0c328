"""Keeping ONNX Runtime and the Hugging Face client from sending usage reports, which both do by default."""

import os
import sys


def turn_off() -> None:
    """Turns the reports off, in this process and in those that it starts. Importing `mucil_jax` calls it.

    Each library reads its variable once, as it loads. One that has loaded already is told directly, which for ONNX
    Runtime comes too late for the report that it has started. A person who sets a variable to 0 keeps that library's
    reports.
    """
    if _disable("ORT_DISABLE_TELEMETRY") and (onnxruntime := sys.modules.get("onnxruntime")):
        onnxruntime.disable_telemetry_events()
    if _disable("HF_HUB_DISABLE_TELEMETRY") and (constants := sys.modules.get("huggingface_hub.constants")):
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True


def _disable(variable: str) -> bool:
    """Sets a variable to 1 unless it is 0, and tells whether it did."""
    if os.environ.get(variable) == "0":
        return False
    os.environ[variable] = "1"
    return True
