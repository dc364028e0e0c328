"""Choosing encoders by name: a registered one, or else a Hugging Face name or folder."""

from collections.abc import Callable

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder
from mucil_jax.runtime.registry import Registry

_IMAGE: Registry[Callable[[ImageEncoderConfig], ImageEncoder]] = Registry("image encoder", {})
_TEXT: Registry[Callable[[TextEncoderConfig], TextEncoder]] = Registry("text encoder", {})

_JOINT_SPACE_FAMILIES = ("clip", "siglip")


def register_image_encoder(name: str, load: Callable[[ImageEncoderConfig], ImageEncoder]) -> None:
    """Adds an image encoder of your own, which a config then selects with `image_encoder.name`.

    Args:
        name: The name that selects it. It takes precedence over a Hugging Face name or a folder.
        load: Builds the `ImageEncoder` from the config's `image_encoder` section. It is called only when the
            encoder is needed.

    Example:
        >>> import mucil_jax
        >>> def load(config):
        ...     from my_project import MyImageEncoder
        ...
        ...     return MyImageEncoder(size=config.size)
        >>> mucil_jax.register_image_encoder("my_image_encoder", load)
    """
    _IMAGE.register(name, load)


def register_text_encoder(name: str, load: Callable[[TextEncoderConfig], TextEncoder]) -> None:
    """Adds a text encoder of your own, which a config then selects with `text_encoder.name`.

    Args:
        name: The name that selects it. It takes precedence over a Hugging Face name or a folder.
        load: Builds the `TextEncoder` from the config's `text_encoder` section. It is called only when the
            encoder is needed.

    Example:
        >>> import mucil_jax
        >>> def load(config):
        ...     from my_project import MyTextEncoder
        ...
        ...     return MyTextEncoder(revision=config.revision)
        >>> mucil_jax.register_text_encoder("my_text_encoder", load)
    """
    _TEXT.register(name, load)


def load_image_encoder(config: ImageEncoderConfig) -> ImageEncoder:
    """Loads a registered image encoder, or else a pretrained checkpoint."""
    from mucil_jax.encoders import vision_families

    return _IMAGE[config.name](config) if config.name in _IMAGE else vision_families.load(config)


def load_text_encoder(config: TextEncoderConfig) -> TextEncoder:
    """Loads a registered text encoder, or else a pretrained checkpoint."""
    from mucil_jax.encoders import text_families

    return _TEXT[config.name](config) if config.name in _TEXT else text_families.load(config)


def plug_in_of(image: ImageEncoderConfig) -> Callable[[ImageEncoderConfig], ImageEncoder] | None:
    """Returns what loads the image encoder, if it is a registered one."""
    return _IMAGE[image.name] if is_plug_in(image) else None


def is_plug_in(image: ImageEncoderConfig) -> bool:
    """Tells whether the image encoder is a registered one."""
    return image.name in _IMAGE


def is_registered(image: ImageEncoderConfig, text: TextEncoderConfig) -> bool:
    """Tells whether either encoder is a registered one."""
    return image.name in _IMAGE or text.name in _TEXT


def has_joint_space(image: ImageEncoderConfig, text: TextEncoderConfig) -> bool:
    """Tells whether two encoders may embed images and text in one space.

    Two checkpoints must be the towers of one CLIP or SigLIP. A registered encoder is taken to fit another registered
    one, or such a tower.
    """
    if image.name != text.name and not is_registered(image, text):
        return False
    checkpoints = []
    if image.name not in _IMAGE:
        checkpoints.append(HubModel(image.name, image.revision, "image_encoder.name"))
    if text.name not in _TEXT:
        checkpoints.append(HubModel(text.name, text.revision, "text_encoder.name"))
    return all(checkpoint.config.get("model_type") in _JOINT_SPACE_FAMILIES for checkpoint in checkpoints)
