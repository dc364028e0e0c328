"""The models that are to be combined: whether they can be, and which settings the result has."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.config.schema import Config
from mucil_jax.encoders.tuned import tuned_fingerprint
from mucil_jax.errors import Fix, Message, Setting, UnsupportedError
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.model import Model
from mucil_jax.model.saving import SavedModel
from mucil_jax.model.settings import SET_ONCE, model_config
from mucil_jax.runtime.progress import log

_LEARN_AGAIN = Fix("Teach one of them the other's photos instead.")


class Source(NamedTuple):
    """One of the models.

    Attributes:
        name: Its folder, as it was given.
        model: With its archive, but without the method's memory.
        saved: Where the rest is.
        folder: Where its history is.
    """

    name: str
    model: Model
    saved: SavedModel
    folder: ModelFolder


def require_alike(sources: Sequence[Source]) -> None:
    """Raises unless the models' records can be fitted as one: all are there, and their features mean the same."""
    for source in sources:
        _require_records(source)
    for at, source in enumerate(sources):
        for other in sources[:at]:
            if reason := _difference(other.model, source.model):
                raise UnsupportedError(f"Cannot combine {other.name} and {source.name}: ", *reason, _LEARN_AGAIN)


def _require_records(source: Source) -> None:
    config = source.model.config
    if summary_kind(METHODS[config.method](config)) is None:
        reason = f"{config.method} learns from every patch of a photo, which a model does not keep"
    elif not source.model.archive.is_complete:
        reason = "it has no records of all its images, and the result is fitted on those"
    else:
        return
    raise UnsupportedError(f"Cannot combine {source.name}: {reason}. Teach its photos to another model instead.")


def _difference(one: Model, other: Model) -> list[str | Setting]:
    """Says why two models' records do not go together; nothing, if they do."""
    if one.config.method != other.config.method:
        return [f"one has the method {one.config.method}, and the other {other.config.method}."]
    first, second = flatten(one.config), flatten(other.config)
    for role in sorted(one.encoders.keys() & other.encoders.keys()):
        if one.encoders[role]["fingerprint"] == other.encoders[role]["fingerprint"]:
            continue
        for key in (f"{role}_encoder.{it}" for it in ("name", "size", "resize", "contextual")):
            if first.get(key) != second.get(key):
                return [f"their {role} encoders differ. ", Setting(key), f" is {first[key]!r} and {second[key]!r}."]
        return [f"their {role} encoders are both called {first[f'{role}_encoder.name']}, but have different weights."]
    if tuned_fingerprint("", one.tuned_encoder) != tuned_fingerprint("", other.tuned_encoder):
        return ["their image encoders differ, since one has been adapted to its own photos."]
    read_by_both = [key for key in SET_ONCE if _has_chosen(first, key) and _has_chosen(second, key)]
    for key in ("image_encoder.precision", *read_by_both):
        if first[key] != second[key]:
            return ["they read images differently. ", Setting(key), f" is {first[key]!r} and {second[key]!r}."]
    return []


def _has_chosen(settings: Mapping[str, Any], key: str) -> bool:
    """Tells whether a model has needed one of `SET_ONCE`. Its black level is chosen with its white one."""
    return bool(settings[key.replace("black", "white")] > 0)


def settings_and_encoders(sources: Sequence[Source], given: Mapping[str, Any]) -> tuple[Config, Model]:
    """Returns the result's settings, and a model whose encoders it must have. Both are mostly the first model's."""
    first = sources[0]
    settings = flatten(first.model.config)
    versions = dict(first.model.encoders)
    for source in sources[1:]:
        own = flatten(source.model.config)
        versions = {**source.model.encoders, **versions}
        settings |= {key: own[key] for key in SET_ONCE if _has_chosen(own, key)}
        for key in sorted(own.keys() - OPERATIONAL_KEYS - {"options.about"}):
            if own[key] != settings[key] and "_encoder." not in key:
                cause = f" is {settings[key]!r}, as in {first.name}, and not {own[key]!r}, as in {source.name}."
                log.warning(Message("The result's ", Setting(key), cause))
        if own.get("options.about") != settings.get("options.about"):
            settings["options.about"] = ""
    like = dataclasses.replace(first.model, config=resolve_config(settings), encoders=versions)
    return model_config(given, like), like
