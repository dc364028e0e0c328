"""The methods that `method` can choose."""

from typing import Any

from mucil_jax.config.resolving import check_names, flatten, keys, resolve
from mucil_jax.config.schema import Config
from mucil_jax.encoders.teacher import DEFAULT_TEACHER
from mucil_jax.methods.bottlenecks import cbm
from mucil_jax.methods.bottlenecks.label_free import LabelFree
from mucil_jax.methods.bottlenecks.labo import Labo
from mucil_jax.methods.closed_form.ridge_cbm import RidgeCbm
from mucil_jax.methods.grounded.grounded_cbm import GroundedCbm
from mucil_jax.methods.image_text import compressed, ease, exemplar_masking, prompts, ssf
from mucil_jax.methods.multimodal.mucil import MucilMethod
from mucil_jax.methods.multimodal.mucil_plus import MucilPlus
from mucil_jax.methods.protocol import Method
from mucil_jax.runtime.registry import Registry

_CPU_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

METHODS: Registry[type[Method]] = Registry(
    "method",
    {
        "mucil": MucilMethod,
        "mucil_plus": MucilPlus,
        "ridge_cbm": RidgeCbm,
        "grounded_cbm": GroundedCbm,
        "cbm_joint": cbm.CbmJoint,
        "cbm_sequential": cbm.CbmSequential,
        "iciap_joint": cbm.IciapJoint,
        "iciap_sequential": cbm.IciapSequential,
        "label_free": LabelFree,
        "labo": Labo,
        "exemplar_masking": exemplar_masking.ExemplarMasking,
        "ssf": ssf.Ssf,
        "finetune": ssf.Finetune,
        "mrdc": compressed.Mrdc,
        "cim": compressed.Cim,
        "l2p": prompts.L2p,
        "dual_prompt": prompts.DualPrompt,
        "ease": ease.Ease,
    },
)


def register_method(name: str, method: type[Method]) -> None:
    """Adds a method of your own, which the setting `method` can then choose.

    Args:
        name: The value of `method` that chooses it.
        method: A class that follows the `Method` protocol. It is built with the run's config.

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
    METHODS.register(name, method)


def resolve_config(config: Any) -> Config:
    """Fills in the chosen method's defaults, and checks every value."""
    values = flatten(config)
    check_names(values)
    defaults = METHODS[str(values.get("method", keys()["method"].default))].defaults
    # The CPU configs name a text encoder for all methods. One that needs SigLIP can still be run on them.
    if defaults.get("text_encoder.name") == DEFAULT_TEACHER and values.get("text_encoder.name") == _CPU_TEXT_ENCODER:
        values = {key: value for key, value in values.items() if not key.startswith("text_encoder.")}
    return resolve(values, defaults)
