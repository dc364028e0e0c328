"""The methods that `method` can choose."""

from typing import Any

from mucil_jax.config.resolving import check_names, flatten, keys, resolve
from mucil_jax.config.schema import Config
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.protocol import Method
from mucil_jax.methods.tags import scenarios_of, tags_of
from mucil_jax.runtime.registry import Registry

# Each is imported when it is chosen, since most need Flax and Optax, which are slow to import.
_BUILT_IN = {
    "mucil": "multimodal.mucil:MucilMethod",
    "mucil_plus": "multimodal.mucil_plus:MucilPlus",
    "ridge_cbm": "closed_form.ridge_cbm:RidgeCbm",
    "grounded_cbm": "grounded.grounded_cbm:GroundedCbm",
    "region_votes": "votes.region_votes:RegionVotes",
    "cbm_joint": "bottlenecks.cbm:CbmJoint",
    "cbm_sequential": "bottlenecks.cbm:CbmSequential",
    "iciap_joint": "bottlenecks.cbm:IciapJoint",
    "iciap_sequential": "bottlenecks.cbm:IciapSequential",
    "label_free": "bottlenecks.label_free:LabelFree",
    "labo": "bottlenecks.labo:Labo",
    "icicle": "concept_free.icicle:Icicle",
    "gmm": "concept_free.gmm:Gmm",
    "exemplar_masking": "image_text.exemplar_masking:ExemplarMasking",
    "ssf": "image_text.ssf:Ssf",
    "finetune": "image_text.ssf:Finetune",
    "mrdc": "image_text.compressed:Mrdc",
    "cim": "image_text.compressed:Cim",
    "l2p": "image_text.prompts:L2p",
    "dual_prompt": "image_text.prompts:DualPrompt",
    "ease": "image_text.ease:Ease",
}
METHODS: Registry[type[Method]] = Registry("method", {name: f"{__package__}.{it}" for name, it in _BUILT_IN.items()})


def register_method(name: str, method: type[Method]) -> None:
    """Adds a method of your own, which the setting `method` can then choose.

    Args:
        name: The value of `method` that chooses it.
        method: A class that follows the `Method` protocol. It is built with the run's config. If it sets a
            `code_version`, such as "1", runs compare that in place of a digest of its files.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import Prediction, State, register_method
        >>> class FirstClass:
        ...     input = "pooled"
        ...     defaults = {"replay.strategy": "none"}
        ...
        ...     def __init__(self, config):
        ...         pass
        ...
        ...     def learn(self, state, experience):
        ...         return State(model=np.eye(len(experience.known.classes))[0])
        ...
        ...     def predictor(self, model, known):
        ...         return lambda pooled: Prediction(np.tile(model, (len(pooled), 1)))
        >>> register_method("first_class", FirstClass)
    """
    tags_of(method)  # Raises for a mistake in them, before any run starts.
    METHODS.register(name, method)


def resolve_config(config: Any) -> Config:
    """Fills in the chosen method's defaults, and checks every value."""
    values = flatten(config)
    check_names(values)
    defaults = METHODS[str(values.get("method", keys()["method"].default))].defaults
    resolved = resolve(values, defaults)
    _require_scenario(resolved)
    return resolved


def _require_scenario(config: Config) -> None:
    """Refuses a scenario that the method cannot serve."""
    served = scenarios_of(METHODS[config.method])
    if config.scenario not in served:
        raise ConfigError(
            f"{config.method} cannot serve ",
            Setting("scenario", config.scenario),
            f"; it serves {', '.join(served)}. docs/data.md says why, and which methods can.",
        )
