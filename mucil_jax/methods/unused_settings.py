"""Warning of settings that were given to a method which has no use for them."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mucil_jax.config.files import load_config, shipped_configs
from mucil_jax.config.resolving import OPERATIONAL_KEYS, FlagText, flatten, keys
from mucil_jax.config.schema import Config
from mucil_jax.methods.abilities import ConceptFree
from mucil_jax.methods.bottlenecks.cbm import CbmJoint
from mucil_jax.methods.bottlenecks.label_free import LabelFree
from mucil_jax.methods.bottlenecks.labo import Labo
from mucil_jax.methods.closed_form.ridge_cbm import RidgeCbm
from mucil_jax.methods.concept_free.gmm import Gmm
from mucil_jax.methods.concept_free.icicle import Icicle
from mucil_jax.methods.grounded.grounded_cbm import GroundedCbm
from mucil_jax.methods.image_text import ease, prompts, ssf
from mucil_jax.methods.inputs import encoders_class
from mucil_jax.methods.multimodal.mucil import MucilMethod
from mucil_jax.methods.multimodal.mucil_plus import MucilPlus
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.registry import registered_code

_METHODS_SECTIONS = ("model.", "loss.", "replay.", "train.")
_FOR_TEXTS = ("data.texts", "data.text_tokens", "data.captions", "text_encoder.contextual")
_FOR_CONCEPTS = ("data.concepts", "data.shuffle_concepts", "data.attribute_threshold")
_FOR_SCENARIOS = {
    "num_experiences": ("class", "task", "online"),
    "online_lessons": ("online",),
    "data.domain_order": ("domain",),
}

_LOOP = (
    "train.epochs",
    "train.batch_size",
    "train.learning_rate",
    "train.final_learning_rate",
    "train.weight_decay",
    "train.clip_norm",
    "train.keep",
)
_ADAM = (*_LOOP, "train.muon_width")
_BUFFER = ("replay.size", "replay.balanced")
_MULTIMODAL = ("model.", "loss.", *_ADAM, *_BUFFER, "replay.concepts", "train.precision")
_TUNING = (*_LOOP, "train.precision", "train.tuning_scale")

# The keys, or whole sections, that each built-in class and its subclasses use. All of them check `replay.strategy`.
_USED: dict[type, tuple[str, ...]] = {
    MucilMethod: (*_MULTIMODAL, "replay.distill_weight"),
    MucilPlus: _MULTIMODAL,
    RidgeCbm: (),
    GroundedCbm: (),
    CbmJoint: (*_ADAM, *_BUFFER, "loss.concept_weight", "replay.concepts", "replay.distill_weight"),
    Labo: (*_ADAM, *_BUFFER),
    LabelFree: ("replay.size", "train.learning_rate"),
    Icicle: _ADAM,
    Gmm: (*_LOOP, *_BUFFER, "train.precision"),
    ssf.Ssf: (*_TUNING, "replay.budget"),
    ease.Ease: _TUNING,
    prompts.L2p: (*_ADAM, "train.precision"),
    prompts.DualPrompt: (*_ADAM, "train.precision"),
}

# What each public building block reads on behalf of a plug-in that names it.
_READ_BY_BLOCKS = {
    "train_with_replay": (*_ADAM, "replay."),
    "refill_buffer": ("replay.",),
    "Mucil": ("model.",),
    "MucilBase": ("model.",),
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
    unused: dict[tuple[str, str], set[str]] = {}
    for config, chosen in runs:
        defaults = {name: key.default for name, key in keys().items()} | dict(METHODS[config.method].defaults)
        for key, value in flatten(config).items():
            if key in chosen and value != defaults.get(key) and (reason := _why_unused(config, key)):
                unused.setdefault((config.method, reason), set()).add(key)
    for (method, reason), names in unused.items():
        listed = ", ".join(f"`{name}`" for name in sorted(names))
        log.warning("%s will have no effect on %s, %s.", listed, method, reason)


def _why_unused(config: Config, key: str) -> str:
    """Says why a setting has no effect on the config's method. Returns "" if it has one, or may have."""
    method = METHODS[config.method]
    if key in (*_FOR_TEXTS, *_FOR_CONCEPTS):
        reads_texts = encoders_class(method).reads_texts
        if key in _FOR_TEXTS:
            return _why_unused_for_texts(config, key) if reads_texts else "which reads no texts"
        return "which has no concepts" if reads_texts or isinstance(method, ConceptFree) else ""
    if key in _FOR_SCENARIOS and config.scenario not in _FOR_SCENARIOS[key]:
        return f"since the scenario is {config.scenario}"
    if key.startswith("image_encoder.adapt_") and not config.image_encoder.adapt:
        return "since `image_encoder.adapt` is not set"
    if not key.startswith(_METHODS_SECTIONS) or key in OPERATIONAL_KEYS:
        return ""
    code = registered_code("method", config.method)
    if code and code.words.issuperset(key.split(".")):
        return ""
    if code and any(word in code.words and key.startswith(read) for word, read in _READ_BY_BLOCKS.items()):
        return ""
    used = next((_USED[base] for base in method.__mro__ if base in _USED), None)
    if used is None:
        return "whose code reads no such setting" if code and not code.imports_internals else ""
    if not key.startswith((*used, "replay.strategy")):
        return "which has no use for that"
    strategy = config.replay.strategy
    needs_replay = key.startswith("replay.") and key != "replay.strategy"
    if (needs_replay and strategy == "none") or (key == "replay.distill_weight" and not strategy.startswith("derpp")):
        return f"since its replay strategy is {strategy}"
    return ""


def _why_unused_for_texts(config: Config, key: str) -> str:
    """Says why a setting about texts has no effect on a method that can read them, or returns ""."""
    if not config.text_encoder.name:
        return "since there is no text encoder"
    if key == "data.captions" and config.data.texts:
        return "since the texts come from `data.texts`"
    if key == "data.captions" and config.data.name != "cub" and not registered_code("data set", config.data.name):
        return "since only CUB has several captions for an image"
    return ""
