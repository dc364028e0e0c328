"""Giving images the settings that a config has for reading them, and choosing the white level that they share."""

import contextlib
import dataclasses
from collections.abc import Sequence

from mucil_jax.config.schema import Config
from mucil_jax.errors import Fix, InputError, Message, Setting
from mucil_jax.files import spreading
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import EncodedImage, ImageSource
from mucil_jax.files.levels import Span, shared_levels
from mucil_jax.files.memory_images import HeldImage
from mucil_jax.runtime import cluster
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


def settings_of(config: Config) -> ImageSettings:
    """Returns how a config has images read."""
    own = config.image_encoder
    return ImageSettings(page=own.page, black_level=own.black_level, white_level=own.white_level)


def config_with(config: Config, settings: ImageSettings) -> Config:
    """Returns a config that has images read with these settings."""
    return dataclasses.replace(config, image_encoder=dataclasses.replace(config.image_encoder, **settings._asdict()))


def with_settings(source: ImageSource, settings: ImageSettings) -> ImageSource:
    """Returns the image as a model with these settings reads it."""
    if isinstance(source, EncodedImage | HeldImage) and source.settings != settings:
        return dataclasses.replace(source, settings=settings)
    return source


def as_shown(image: EncodedImage, settings: ImageSettings) -> EncodedImage:
    """Returns an image for people to look at: as a model reads it, or by its first page if the model refuses it."""
    own = dataclasses.replace(image, settings=settings)
    try:
        own.conversion()
    except InputError:
        return dataclasses.replace(image, settings=ImageSettings(page=1))
    return own


def with_shared_levels(settings: ImageSettings, images: Sequence[ImageSource]) -> ImageSettings:
    """Chooses black and white from all those images that have more than 8 bits, unless they have been chosen."""
    if settings.white_level:
        return settings
    # Even the first bytes of every file would be too many for a cluster's driver.
    measured = [with_settings(image, settings) for image in images if cluster.is_on() or _may_be_deep(image)]
    spans = [it for it in spreading.each("Measuring images", _span, measured) if it] if measured else []
    if not spans:
        return settings
    levels = shared_levels(spans)
    if not levels.is_usual:
        notice = Message(
            f"Reading images of more than 8 bits with {levels.black:g} as black and {levels.white:g} as white, "
            f"judged by {counted(len(spans), 'image')}. Brighter ones will be refused.",
            Fix("If the camera's range is wider, start with ", Setting("image_encoder.white_level"), "."),
        )
        log.info(notice)
    return settings._replace(black_level=float(levels.black), white_level=float(levels.white))


def _may_be_deep(image: ImageSource) -> bool:
    """Tells whether an image may have more than 8 bits. It decodes nothing."""
    if isinstance(image, EncodedImage):
        with contextlib.suppress(InputError):
            return image.may_be_deep()
    return isinstance(image, HeldImage) and image.decoded.is_deep


def _span(image: ImageSource) -> Span | None:
    """Measures an image of more than 8 bits. One that cannot be read is named later, with all the others."""
    with contextlib.suppress(InputError):
        return image.span() if isinstance(image, EncodedImage | HeldImage) and _may_be_deep(image) else None
    return None
