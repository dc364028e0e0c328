"""A model's settings: those that a new one starts from, and which of a saved one's may change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mucil_jax.config.files import load_config, shipped_configs
from mucil_jax.config.presets import PRESET, preset_settings
from mucil_jax.config.resolving import OPERATIONAL_KEYS, check_names, flatten, nest, resolve
from mucil_jax.config.schema import Config
from mucil_jax.errors import Argument, ConfigError, Fix, Setting, UnsupportedError
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.methods.tags import tags_of
from mucil_jax.model import migration
from mucil_jax.model.model import Model
from mucil_jax.runtime import storage

_PATH_KEYS = (
    "data.path",
    "data.concepts",
    "data.photo_concepts",
    "data.texts",
    "image_encoder.name",
    "text_encoder.name",
)
# An encoder may move, because it is known by its weights. A new subject only words the concepts anew.
_MOVABLE = OPERATIONAL_KEYS | {"image_encoder.name", "text_encoder.name", "options.about"}
# A model that has not needed one of these yet may still be given it. A 0 leaves it as it is.
SET_ONCE = ("image_encoder.page", "image_encoder.black_level", "image_encoder.white_level")
_BENCHMARKS_ONLY = ("data.", "eval.", "scenario", "num_experiences", "first_classes", "online_lessons", "train.keep")


def with_absolute_paths(config: Config) -> dict[str, Any]:
    """Returns the config as nested dicts whose paths work from any working directory."""
    flat = flatten(config)
    paths = {key: storage.user_path(flat[key]) for key in _PATH_KEYS if flat[key]}
    return nest(flat | {key: str(path.absolute()) for key, path in paths.items() if path.exists()})


def saved_config(saved: Mapping[str, Any], source: Path) -> Config:
    """Builds a config from its saved JSON. A key that is newer than the file takes its default."""
    if saved["method"] not in METHODS:
        raise UnsupportedError(
            f"{source} was made by the method {saved['method']!r}, which is not registered.",
            Fix(
                "Import the plug-in that registers it first, for instance from a config file or with ",
                Argument("plugin"),
                ".",
            ),
        )
    return resolve(migration.settings(saved), METHODS[saved["method"]].defaults)


def given_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an owner's settings by flat key, or raises for an unknown key or preset."""
    given = flatten(config)
    check_names(_without_preset(given))
    if PRESET in given:
        preset_settings(given[PRESET])
    return given


def _without_preset(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key != PRESET}


def model_config(given: Mapping[str, Any], model: Model | None) -> Config:
    """Returns the settings of `model`, or of a new model, with those that its owner has `given` by flat key."""
    for key in given:
        if key.startswith(_BENCHMARKS_ONLY):
            raise ConfigError(Setting(key), " is a setting of benchmarks, and has no effect on a model. Leave it out.")
    preset = preset_settings(given[PRESET]) if PRESET in given else {}
    own = _without_preset(given)
    method = model.config.method if model else str(own.get("method", ""))
    if method in METHODS and not tags_of(METHODS[method]).has_concepts:
        raise UnsupportedError(f"{method} has no concepts, so it runs only as a benchmark: see docs/methods.md.")
    if not model:
        return _new_model_config(own, preset)
    saved = flatten(model.config)
    if any(saved[key] != preset[key] for key in preset.keys() - own.keys()):
        raise ConfigError(
            f"This model does not have the preset {given[PRESET]}, and its image encoder cannot change.",
            Fix("Leave out ", Argument(PRESET), ", or learn a new model."),
        )
    return _saved_model_config(own, model)


def _new_model_config(given: Mapping[str, Any], preset: Mapping[str, Any]) -> Config:
    defaults = flatten(load_config(shipped_configs()["own_images"])) | dict(preset)
    if given.get("image_encoder.name", defaults["image_encoder.name"]) != defaults["image_encoder.name"]:
        if preset:
            raise ConfigError(
                Argument(PRESET),
                " and ",
                Setting("image_encoder.name"),
                " both choose the image encoder. Give one of them.",
            )
        del defaults["image_encoder.size"], defaults["image_encoder.resize"]  # They were chosen for that encoder.
    return resolve_config(with_absolute_paths(resolve_config(defaults | dict(given))))


def _saved_model_config(given: Mapping[str, Any], model: Model) -> Config:
    saved = flatten(model.config)
    if given.get("method", saved["method"]) != saved["method"]:
        raise ConfigError(f"This model's method is {saved['method']}, and cannot change. Learn a new model instead.")
    if "options.about" in given and "options.about" not in saved:
        raise ConfigError(
            f"{saved['method']} has no use for ",
            Setting("options.about"),
            ".",
            Fix("Learn a model with ", Setting("method", "region_votes"), "."),
        )
    wanted = flatten(with_absolute_paths(resolve_config(saved | dict(given))))
    wanted |= {key: saved[key] for key in SET_ONCE if not wanted[key]}
    unset = {"image_encoder.page"} if not saved["image_encoder.page"] else set()
    if saved["image_encoder.white_level"] <= 0:
        unset |= {"image_encoder.black_level", "image_encoder.white_level"}
    for key in sorted(given.keys() - _MOVABLE - unset):
        if wanted[key] != saved.get(key):
            raise ConfigError(
                "This model's ", Setting(key), f" is {saved.get(key)!r}, and cannot change. Learn a new model instead."
            )
    for role, used in model.encoders.items():
        if wanted[f"{role}_encoder.name"] == saved[f"{role}_encoder.name"]:
            wanted[f"{role}_encoder.revision"] = used["revision"]
    return resolve_config(wanted)
