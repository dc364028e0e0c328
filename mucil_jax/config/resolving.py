"""Checking flat keys such as `train.epochs` and building the typed `Config` from them; and the reverse."""

import ast
import dataclasses
import functools
import math
import numbers
import os
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from mucil_jax.config.schema import Config, Range
from mucil_jax.errors import ConfigError, Fix, Setting, suggest

OPTIONS = "options."
# These change how a result is reached, and not the result.
OPERATIONAL_KEYS = frozenset(
    {
        "train.micro_batch_size",
        "train.checkpoint_seconds",
        "image_encoder.cache",
        "image_encoder.fast",
        "eval.concepts",
        "eval.yardsticks",
        "eval.probe_per_class",
    }
)

_BOOLEAN_WORDS = {"true": True, "1": True, "false": False, "0": False}
# For each type of key: the types of value that it accepts, and what messages call it.
_ACCEPTED: dict[type, tuple[type | tuple[type, ...], str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    tuple: ((tuple, list), "a list"),
    list: ((tuple, list), "a list"),
}


class FlagText(str):
    """A value from the command line, which is parsed once its key's type is known."""


class Fallback(str):
    """A config file's value that counts only for the methods that have no default of their own for its key."""


@dataclasses.dataclass(frozen=True)
class Key:
    """One config key's type, default and allowed values. The default is None where the method decides it."""

    type: type
    default: Any
    choices: tuple[str, ...] = ()
    range: Range | None = None


def _key(hint: Any, default: Any) -> Key:
    """Describes a key, given its field's type annotation and default."""
    default = None if default is dataclasses.MISSING else default
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Literal:
        return Key(str, default, choices=arguments)
    if origin is Annotated:
        return Key(arguments[0], default, range=arguments[1])
    return Key(origin or hint, default)


@functools.cache
def keys() -> dict[str, Key]:
    """Describes every key by its flat name, except those under `options`, which belong to the method."""

    def walk(section: Any, prefix: str) -> dict[str, Key]:
        found: dict[str, Key] = {}
        for field in dataclasses.fields(section):
            if dataclasses.is_dataclass(field.type):
                found |= walk(field.type, f"{field.name}.")
            elif field.name != "options":
                found[prefix + field.name] = _key(field.type, field.default)
        return found

    return walk(Config, "")


def flatten(config: Any) -> dict[str, Any]:
    """Maps flat keys to the values that are set in a `Config`, a `ConfigDict` or nested dicts."""
    flat: dict[str, Any] = {}
    for name, value in (vars(config) if dataclasses.is_dataclass(config) else config).items():
        if dataclasses.is_dataclass(value) or hasattr(value, "items"):
            flat |= {f"{name}.{inner}": item for inner, item in flatten(value).items()}
        elif value is not None:
            flat[name] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Groups flat keys into a dict for each section."""
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        section, dot, inner = name.partition(".")
        if dot:
            nested.setdefault(section, {})[inner] = value
        else:
            nested[name] = value
    return nested


def check_names(values: Mapping[str, Any]) -> None:
    """Raises for an unknown key, and suggests a known one. The method's options are checked later, by `resolve`."""
    for name in values:
        if name not in keys() and not name.startswith(OPTIONS):
            same_end = [key for key in keys() if key.endswith(f".{name.rpartition('.')[2]}")]
            hint = suggest(name, keys()) or (f" Did you mean {same_end[0]!r}?" if same_end else "")
            raise ConfigError(f"Unknown config key {name!r}.{hint} docs/configuration.md lists the keys.")


def resolve(values: Mapping[str, Any], method_defaults: Mapping[str, Any]) -> Config:
    """Checks flat settings and builds the `Config`.

    `values` beat the method's defaults, which beat the base defaults. A key that none of them sets stays None.
    """
    check_names({**method_defaults, **values})
    options = {name: Key(type(value), value) for name, value in method_defaults.items() if name.startswith(OPTIONS)}
    known = keys() | options
    for name in values.keys() - known.keys():
        offer = f"It has: {', '.join(options)}." if options else "It has none."
        raise ConfigError(f"The chosen method has no {name}.{suggest(name, options)} {offer}")
    values = {name: it for name, it in values.items() if not (isinstance(it, Fallback) and name in method_defaults)}
    chosen = {name: key.default for name, key in known.items()} | dict(method_defaults) | dict(values)
    if chosen["scenario"] == "online" and "train.epochs" in method_defaults.keys() - values.keys():
        chosen["train.epochs"] = 1
    checked = {name: None if value is None else _checked(name, known[name], value) for name, value in chosen.items()}
    nested: dict[str, Any] = {"options": {}} | nest(checked)
    for field in dataclasses.fields(Config):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            nested[field.name] = field.type(**nested[field.name])
    config = Config(**nested)
    _check_together(config)
    return config


def _parse(text: str, kind: type) -> Any:
    """Parses a flag's text as a type. Text that is not of that type is returned as it is, to be refused later."""
    try:
        if kind is bool:
            return _BOOLEAN_WORDS.get(text.lower(), text)
        if kind in (tuple, list):
            if text.lstrip().startswith(("(", "[")):
                return ast.literal_eval(text.strip())
            return [item.strip() for item in text.split(",") if item.strip()]
        return kind(text) if kind in (int, float) else str(text)
    except (ValueError, SyntaxError):
        return text


def _checked(name: str, key: Key, value: Any) -> Any:
    """Converts a value to its key's type, and raises if it is not allowed."""
    if isinstance(value, FlagText):
        value = _parse(value, key.type)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted, words = _ACCEPTED.get(key.type, (key.type, f"a {key.type.__name__}"))
    if not isinstance(value, accepted) or (isinstance(value, bool) and key.type is not bool):
        raise ConfigError(Setting(name), f" must be {words}, not {value!r}.")
    value = key.type(value)
    if key.type is tuple and not name.startswith(OPTIONS):
        value = tuple(map(str, value))
    if key.choices and value not in key.choices:
        raise ConfigError(
            Setting(name), f" must be one of {', '.join(key.choices)}; not {value!r}.{suggest(value, key.choices)}"
        )
    if key.type is float and not math.isfinite(value):
        raise ConfigError(Setting(name), f" must be a finite number, not {value!r}.")
    if key.range and not key.range.low <= value < key.range.high:
        limit = f"at least {key.range.low:g}" if value < key.range.low else f"under {key.range.high:g}"
        raise ConfigError(Setting(name), f" must be {limit}, not {value!r}.")
    return value


def _check_together(config: Config) -> None:
    """Raises for settings that are each allowed, but not together."""
    if config.model.width % config.model.heads:
        raise ConfigError(
            Setting("model.heads", config.model.heads), " must divide ", Setting("model.width", config.model.width), "."
        )
    if not config.data.validation_fraction and (config.train.keep == "best" or config.data.score_on == "validation"):
        key = Setting("train.keep", "best") if config.train.keep == "best" else Setting("data.score_on", "validation")
        fix = Fix("Set ", Setting("data.validation_fraction", 0.2), ", say.")
        raise ConfigError(key, " needs held-out training images.", fix)
    if config.replay.strategy not in (None, "none") and config.replay.size and config.train.batch_size == 1:
        raise ConfigError(
            Setting("train.batch_size"), " must be at least 2 with replay, which takes half of each batch."
        )
    black = config.image_encoder.black_level
    if black and config.image_encoder.white_level <= max(black, 0):
        white = Setting("image_encoder.white_level")
        raise ConfigError(Setting("image_encoder.black_level"), " needs ", white, " above it. Set both.")
    _check_scenario(config)


def _check_scenario(config: Config) -> None:
    """Raises for settings that go against the scenario."""
    scenario = Setting("scenario", config.scenario)
    if config.scenario == "online" and config.train.epochs not in (None, 1):
        raise ConfigError(scenario, " shows each image once.", Fix("Set ", Setting("train.epochs", 1), "."))
    if config.scenario == "online" and config.image_encoder.adapt:
        raise ConfigError(scenario, " shows each image once.", Fix("Unset ", Setting("image_encoder.adapt"), "."))
    if config.scenario == "domain" and config.first_classes:
        raise ConfigError(
            scenario, " gives every experience all the classes.", Fix("Unset ", Setting("first_classes"), ".")
        )
