"""Choosing encoders by name: a registered one, or else a Hugging Face name or folder."""

from collections.abc import Callable

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders import text_families, vision_families
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder
from mucil_jax.runtime.registry import Registry

_IMAGE: Registry[Callable[[ImageEncoderConfig], ImageEncoder]] = Registry("image encoder", {})
_TEXT: Registry[Callable[[TextEncoderConfig], TextEncoder]] = Registry("text encoder", {})


def register_image_encoder(name: str, load: Callable[[ImageEncoderConfig], ImageEncoder]) -> None:
    """Makes `image_encoder.name=name` call `load` with the config's `image_encoder` section."""
    _IMAGE.register(name, load)


def register_text_encoder(name: str, load: Callable[[TextEncoderConfig], TextEncoder]) -> None:
    """Makes `text_encoder.name=name` call `load` with the config's `text_encoder` section."""
    _TEXT.register(name, load)


def load_image_encoder(config: ImageEncoderConfig) -> ImageEncoder:
    return _IMAGE[config.name](config) if config.name in _IMAGE else vision_families.load(config)


def load_text_encoder(config: TextEncoderConfig) -> TextEncoder:
    return _TEXT[config.name](config) if config.name in _TEXT else text_families.load(config)


def is_registered(image: ImageEncoderConfig, text: TextEncoderConfig) -> bool:
    return image.name in _IMAGE or text.name in _TEXT


def has_joint_space(config: ImageEncoderConfig) -> bool:
    """Whether its image and text outputs can be compared. A registered pair under one name is trusted to."""
    if config.name in _IMAGE:
        return config.name in _TEXT
    return HubModel(config.name, config.revision, "image_encoder.name").config.get("model_type") == "clip"
