"""Checking a person's photos and phrases, and going on without the damaged photos if they ask for that."""

import dataclasses
import os
from collections.abc import Iterable, Sequence

from mucil_jax.config.schema import Config
from mucil_jax.encoders import image_settings
from mucil_jax.encoders.checking import refuse_unreadable
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import Argument, Fix, InputError, Message, MucilError
from mucil_jax.files import names
from mucil_jax.files.photos import Photo, Picture, one_photo
from mucil_jax.model.labels import Source
from mucil_jax.model.migration import has_only_8_bits
from mucil_jax.model.model import Model
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path

NONE_READABLE = "None of the images can be read."

_SKIP = Fix("To go on without them, use ", Argument("skip_damaged"), ".")


def as_read_by(config: Config, photos: Sequence[Photo]) -> list[Photo]:
    """Returns the photos as a model with this config reads them: at its page, and with its white level."""
    settings = image_settings.settings_of(config)
    return [dataclasses.replace(photo, image=image_settings.with_settings(photo.image, settings)) for photo in photos]


def one_read_by(config: Config, picture: Picture) -> Photo:
    """Makes the photo of one image, as a model with this config reads it."""
    return as_read_by(config, [one_photo(picture)])[0]


def with_white_level(config: Config, photos: Sequence[Photo], old: Model | None) -> Config:
    """Returns a lesson's config. The first lesson that has photos of more than 8 bits chooses the white level."""
    settings = image_settings.settings_of(config)
    images = [photo.image for photo in photos]
    if old and old.config.image_encoder.white_level < 0 and settings.is_plain and has_only_8_bits(old.archive):
        settings = settings._replace(white_level=0.0)
    return image_settings.config_with(config, image_settings.with_shared_levels(settings, images))


def readable(
    store: FeatureStore, photos: Sequence[Photo], skip_damaged: bool, may_skip: bool = True, is_hasty: bool = False
) -> tuple[list[Photo], list[str]]:
    """Returns the photos that can be read, and their digests. Any other is an error, unless `skip_damaged`.

    `may_skip` tells whether the caller has such an argument, which the message then offers. With `is_hasty`, a file
    that looks whole is taken on trust, and the caller must be ready for it to fail.
    """
    found = store.digests_or_errors([photo.image for photo in photos], is_hasty)
    report_damaged([it for it in found if isinstance(it, MucilError)], skip_damaged, may_skip and len(photos) > 1)
    sound = [(photo, it) for photo, it in zip(photos, found, strict=True) if isinstance(it, str)]
    if photos and not sound:
        raise InputError(NONE_READABLE)
    return [photo for photo, _ in sound], [digest for _, digest in sound]


def report_damaged(errors: Iterable[MucilError], skip_damaged: bool, may_skip: bool = True) -> None:
    """Names the files that cannot be read: in warnings if `skip_damaged`, and else in one error."""
    if not skip_damaged:
        refuse_unreadable(errors, _SKIP if may_skip else None)
    for error in errors:
        log.warning(Message(error, " Skipping it."))


def checked_phrase(phrase: object) -> str:
    """Returns a concept with its spaces tidied, or raises if it is empty or too long."""
    text = names.spaced(str(phrase))
    if not 0 < len(text) <= limits.PHRASE_CHARACTERS:
        raise InputError(f"A concept must have 1 to {limits.PHRASE_CHARACTERS:,} characters, unlike {text[:30]!r}.")
    return text


def source_of_argument(given: object) -> Source:
    """Returns where the labels in an argument come from: the table that it names, or else the calling program."""
    if isinstance(given, str | os.PathLike):
        return Source("table", str(user_path(given).absolute()))
    return Source("program")
