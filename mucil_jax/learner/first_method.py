"""The method of a new model: `region_votes` wherever it can serve, and otherwise `ridge_cbm`."""

from collections.abc import Mapping
from typing import Any

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.config.schema import Config
from mucil_jax.encoders import registry
from mucil_jax.encoders.teacher import is_siglip
from mucil_jax.errors import Message, Part, Setting
from mucil_jax.methods.registry import METHODS
from mucil_jax.model.settings import model_config
from mucil_jax.runtime.progress import log

_DEFAULT = "region_votes"
_FALLBACK = "ridge_cbm"
_MOST_CONCEPTS = 10_000  # SigLIP would take a quarter of an hour to embed more on a CPU.


def first_config(given: Mapping[str, Any], keeps_records: bool, lists: ConceptLists | None) -> Config:
    """Returns a new model's settings. If no method is `given` and the default cannot serve, one line says why.

    Only what the owner gives decides the method, which is for life.
    """
    if "method" in given:
        return model_config(given, None)
    own = METHODS[_DEFAULT].defaults
    options = [key for key in given if key.startswith("options.") and key in METHODS[_FALLBACK].defaults.keys() - own]
    reason: Part = Message(Setting(options[0]), f" is not an option of {_DEFAULT}") if options else ""
    reason = reason or _obstacle(model_config(given, None), given, keeps_records, lists)
    if not reason:
        return model_config(given, None)
    log.warning(Message(f"This model uses {_FALLBACK}, which cannot tell what is seen in a photo: ", reason, "."))
    usable = {key: value for key, value in given.items() if not (key.startswith("options.") and key in own)}
    return model_config({**usable, "method": _FALLBACK}, None)


def _obstacle(config: Config, given: Mapping[str, Any], keeps_records: bool, lists: ConceptLists | None) -> str:
    """Says why the default method cannot serve, or returns "" if it can."""
    if not keeps_records:
        return f"{_DEFAULT} keeps a sketch of some photos, and this model is to keep no records"
    if registry.is_registered(config.image_encoder, config.text_encoder):
        return "its encoder comes from a plug-in"
    named = {key: value for key, value in given.items() if key.startswith("text_encoder.")}
    if named and not is_siglip(model_config({**named, "method": _FALLBACK}, None).text_encoder):
        return f"{_DEFAULT} needs SigLIP, and another text encoder was named"
    if lists and len({concept for own in lists.by_class.values() for concept in own}) > _MOST_CONCEPTS:
        return f"{_DEFAULT} would take long over more than {_MOST_CONCEPTS:,} concepts"
    return ""
