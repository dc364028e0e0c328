"""Checking a person's photos, and going on without the damaged ones if they ask for that."""

from collections.abc import Sequence

from mucil_jax.encoders.checking import require_readable
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import InputError, MucilError
from mucil_jax.files.photos import Photo
from mucil_jax.runtime.progress import log


def readable(store: FeatureStore, photos: Sequence[Photo], skip_damaged: bool) -> tuple[list[Photo], list[str]]:
    """Returns the photos that can be read, and their digests. Any other is an error, unless `skip_damaged`."""
    found = store.digests_or_errors([photo.image for photo in photos])
    if not skip_damaged:
        advice = "To go on without them, use `skip_damaged`." if len(photos) > 1 else None
        return list(photos), require_readable(found, advice)
    sound = []
    digests = []
    for photo, outcome in zip(photos, found, strict=True):
        if isinstance(outcome, MucilError):
            log.warning("%s Skipping it.", outcome)
        else:
            sound.append(photo)
            digests.append(outcome)
    if photos and not sound:
        raise InputError("None of the images can be read.")
    return sound, digests
