"""Describes the package's public surface as plain JSON, so that two releases can be compared.

`tests/fixtures/surface_0_1_0.json` is what these functions returned for release 0.1.0. It is never made again. To stay
short, it lists a method's or a config's settings only where they differ from the defaults.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
from pathlib import Path
from unittest import mock

import mucil_jax
import mucil_jax.main
from mucil_jax.cli import commands
from mucil_jax.config.files import shipped_configs
from mucil_jax.methods.registry import METHODS, resolve_config
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "surface_0_1_0.json").read_text())
REQUIRED = "required"


def printed(*arguments):
    """Runs a `mucil` command, which must succeed, and returns its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert commands.main([str(argument) for argument in arguments]) == 0
    return output.getvalue()


def flat(nested, prefix=""):
    """Turns nested dicts into one dict with dotted keys."""
    found = {}
    for key, value in nested.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return json.loads(json.dumps(found))


def parameters(function):
    """Maps each parameter to its default, in order. A star marks a keyword-only parameter."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        star = "*" if parameter.kind is parameter.KEYWORD_ONLY else ""
        found[star + name] = REQUIRED if parameter.default is parameter.empty else repr(parameter.default)
    return found


def _members(kind):
    """Maps each public method of a class to its parameters, and each other public member to None."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mucil_jax")]
    members = {name: None for base in ours for name in inspect.get_annotations(base)}
    for base in reversed(ours):
        for name, member in vars(base).items():
            members[name] = parameters(member) if inspect.isfunction(member) else None
    return {name: member for name, member in sorted(members.items()) if not name.startswith("_")}


def public_names():
    """Maps each public name to how it is called and, for a class, to its members."""
    found = {}
    for name in mucil_jax.__all__:
        thing = getattr(mucil_jax, name)
        if not inspect.isclass(thing):
            found[name] = {"call": parameters(thing), "members": {}}
        elif getattr(thing, "_is_protocol", False):
            found[name] = {"call": {}, "members": _members(thing), "protocol": True}
        else:
            call = {} if issubclass(thing, Exception) else parameters(thing)
            found[name] = {"call": call, "members": _members(thing)}
    return found


def _parser_of(main):
    """Returns the parser that `main` builds, without running a command."""
    spy = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with spy as parse_args, contextlib.suppress(SystemExit):
        main([])
    return parse_args.call_args.args[0]


def _flags(parser, command):
    """Maps a command, and each one below it, to its flags. Positional arguments are numbered."""
    found = {command: {}}
    position = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                found |= _flags(below, f"{command} {name}")
        elif not isinstance(action, argparse._HelpAction):
            position += not action.option_strings
            facts = {
                "nargs": action.nargs,
                "repeats": isinstance(action, argparse._AppendAction),
                "required": action.required,
                "choices": action.choices and list(action.choices),
                "default": action.default,
            }
            for flag in action.option_strings or [f"argument {position}"]:
                found[command][flag] = json.loads(json.dumps(facts, default=str))
    return found


def command_flags():
    """Maps each command to its flags."""
    return _flags(_parser_of(commands.main), "mucil") | _flags(_parser_of(mucil_jax.main.main), "mucil_jax.main")


def _resolved(config):
    return flat(dataclasses.asdict(resolve_config(config)))


def default_settings():
    """Maps each config key to its value when nothing is set."""
    return _resolved(mucil_jax.default_config())


def method_settings():
    """Maps each method to all settings of a run that sets only `method`."""
    return {name: _resolved({"method": name}) for name in METHODS.names()}


def shipped_settings():
    """Maps each shipped config to all its settings."""
    return {name: _resolved(mucil_jax.load_config(name)) for name in shipped_configs()}


def sweep_workdirs(name):
    """Lists the workdirs of one seed of a sweep."""
    lines = printed("sweep", name, "--list", "--seeds", "0", "--root", "root").splitlines()
    words = [word for line in lines for word in line.replace("=", " ").split()]
    return sorted(word[word.index("root/") :] for word in words if "root/" in word)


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
