"""Warning of settings that were given to a method which has no use for them."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mucil_jax.config.files import load_config, shipped_configs
from mucil_jax.config.resolving import OPERATIONAL_KEYS, FlagText, flatten, keys
from mucil_jax.config.schema import Config
from mucil_jax.errors import Message, Part, Setting, joined
from mucil_jax.methods.inputs import encoders_class
from mucil_jax.methods.registry import METHODS
from mucil_jax.methods.tags import METHOD_SECTIONS, tags_of
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.registry import registered_code

_FOR_TEXTS = ("data.texts", "data.text_tokens", "data.captions", "text_encoder.contextual")
_FOR_CONCEPTS = ("data.concepts", "data.shuffle_concepts", "data.attribute_threshold")
_FOR_SCENARIOS = {
    "num_experiences": ("class", "task", "online"),
    "online_lessons": ("online",),
    "data.domain_order": ("domain",),
}


@functools.cache
def _shipped_values() -> list[tuple[str, Any]]:
    return [item for path in shipped_configs().values() for item in flatten(load_config(path)).items()]


def chosen_keys(values: Mapping[str, Any]) -> set[str]:
    """Returns the keys that a user chose: flags, and values that cannot have come from a shipped config.

    A config that starts from a shipped one inherits settings for other methods, which is no mistake.
    """
    return {
        key for key, value in values.items() if isinstance(value, FlagText) or (key, value) not in _shipped_values()
    }


def warn_of_unused(runs: Iterable[tuple[Config, Collection[str]]]) -> None:
    """Warns of the settings that have no effect, once each. A run is given as its config and the keys chosen for it."""
    unused: dict[tuple[str, Part], set[str]] = {}
    for config, chosen in runs:
        defaults = {name: key.default for name, key in keys().items()} | dict(METHODS[config.method].defaults)
        for key, value in flatten(config).items():
            if key in chosen and value != defaults.get(key) and (reason := _why_unused(config, key)):
                unused.setdefault((config.method, reason), set()).add(key)
    for (method, reason), names in unused.items():
        listed = joined(", ", map(Setting, sorted(names)))
        log.warning(Message(listed, f" will have no effect on {method}, ", reason, "."))


def _why_unused(config: Config, key: str) -> Part:
    """Says why a setting has no effect on the config's method. Returns "" if it has one, or may have."""
    method = METHODS[config.method]
    tags = tags_of(method)
    if key in _FOR_TEXTS:
        return _why_unused_for_texts(config, key) if encoders_class(method).reads_texts else "which reads no texts"
    if key in _FOR_CONCEPTS:
        return "" if tags.has_concepts else "which has no concepts"
    if key in _FOR_SCENARIOS and config.scenario not in _FOR_SCENARIOS[key]:
        return f"since the scenario is {config.scenario}"
    if key.startswith("image_encoder.adapt_") and not config.image_encoder.adapt:
        return Message("since ", Setting("image_encoder.adapt"), " is not set")
    if key.partition(".")[0] not in METHOD_SECTIONS or key in OPERATIONAL_KEYS or tags.settings is None:
        return ""
    if not tags.lists_setting(key):
        return "which has no use for that"
    strategy = config.replay.strategy
    needs_replay = key.startswith("replay.") and key != "replay.strategy"
    is_distilled = str(strategy).startswith("derpp")
    if (needs_replay and strategy == "none") or (key == "replay.distill_weight" and not is_distilled):
        return f"since its replay strategy is {strategy}"
    return ""


def _why_unused_for_texts(config: Config, key: str) -> Part:
    """Says why a setting about texts has no effect on a method that can read them, or returns ""."""
    if not config.text_encoder.name:
        return "since there is no text encoder"
    if key == "data.captions" and config.data.texts:
        return Message("since the texts come from ", Setting("data.texts"))
    if key == "data.captions" and config.data.name != "cub" and not registered_code("data set", config.data.name):
        return "since only CUB has several captions for an image"
    return ""
