"""What release 0.1.0 made public. `RELEASED` lists settings only where they differ from the defaults."""

import contextlib
import io
import json
from pathlib import Path

from mucil_jax.cli import commands
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "surface_0_1_0.json").read_text())


def printed(*arguments):
    """Runs a `mucil` command, which must succeed, and returns its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert commands.main([str(argument) for argument in arguments]) == 0
    return output.getvalue()


def json_fields(value, prefix=""):
    """Lists the dotted path of every field. Fields named after the toy data's classes and concepts are left out."""
    data_names = {*tiny.CONCEPTS, *(concept for listed in tiny.CONCEPTS.values() for concept in listed)}
    found = set()
    if isinstance(value, list):
        for item in value:
            found.update(json_fields(item, prefix))
    elif isinstance(value, dict):
        for key, item in value.items():
            path = prefix + ("*" if key in data_names else key)
            found.update([path, *json_fields(item, f"{path}.")])
    return sorted(found)
