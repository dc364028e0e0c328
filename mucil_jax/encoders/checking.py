"""Finding the images that cannot be read, before any slow work starts."""

import collections
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence

from mucil_jax.errors import Fix, InputError, Message, MucilError, Part, ResourceError, Setting, joined, listing
from mucil_jax.files import spreading
from mucil_jax.files.images import EncodedImage, ImageSource
from mucil_jax.files.memory_images import HeldImage
from mucil_jax.runtime import cluster
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

_ERRORS_SHOWN = 5


def cache_key(image: ImageSource, digest: str) -> str:
    """Returns what an image's features are cached under: its digest, and after a `-` a hash of any conversion."""
    steps = image.conversion().steps if isinstance(image, EncodedImage | HeldImage) else ()
    return f"{digest}-{hashlib.sha256(repr(steps).encode()).hexdigest()[:16]}" if steps else digest


def _never(key: str) -> bool:
    return False


def digests_or_errors(
    images: Sequence[ImageSource],
    is_known: Callable[[str], bool],
    will_be_read: Callable[[str], bool] = _never,
) -> list[str | MucilError]:
    """Returns each image's digest, or why it cannot be read.

    Args:
        images: The images.
        is_known: Tells by an image's `cache_key` whether it has been found sound before. It is then not test-read.
        will_be_read: Tells likewise whether the caller is going to read it, and is ready for that to fail. It is then
            not test-read if it looks whole.
    """
    if cluster.is_on():  # Those two ask this machine's cache.
        is_known = will_be_read = _never
    found = spreading.each("Checking images", functools.partial(_digest_or_error, is_known, will_be_read), images)
    spreading.require_damaged((it, own) for it, own in zip(images, found, strict=True) if not isinstance(own, str))
    _tell_of_guesses([image for image, outcome in zip(images, found, strict=True) if isinstance(outcome, str)])
    return found


def _digest_or_error(
    is_known: Callable[[str], bool], will_be_read: Callable[[str], bool], image: ImageSource
) -> str | MucilError:
    try:
        digest = image.digest()
        key = cache_key(image, digest)
        if not (is_known(key) or (will_be_read(key) and isinstance(image, EncodedImage) and image.looks_whole())):
            image.check()
    except ResourceError:  # Its store is out of reach, which says nothing of the image.
        raise
    except MucilError as error:
        return error
    return digest


def _tell_of_guesses(images: Sequence[ImageSource]) -> None:
    """Says which images are brightened by their own values alone, and whose tags are not followed."""
    by_levels = collections.defaultdict(list)
    without_profile = []
    only_scaled = []
    for image in images:
        if isinstance(image, EncodedImage | HeldImage):
            conversion = image.conversion()
            if conversion.judged_levels:
                by_levels[conversion.judged_levels].append(image.place)
            if conversion.has_damaged_profile:
                without_profile.append(image.place)
            if conversion.has_unheeded_tags:
                only_scaled.append(image.place)
    if only_scaled:
        log.warning(
            "This model passes over the profile, maximum value or WhiteIsZero tag of %s, as it did when it learned. "
            "A new model would follow them.",
            listing(only_scaled, 3),
        )
    if without_profile:
        log.warning("The colour profile of %s is damaged. Taking the colours as sRGB.", listing(without_profile, 3))
    for levels, places in list(by_levels.items())[:_ERRORS_SHOWN]:
        count = counted(len(places), "image")
        log.info(
            "Reading %s with %g as black and %g as white, judged by the values: %s.", count, *levels, listing(places, 2)
        )
    if len(by_levels) > 1:
        white_level = Setting("image_encoder.white_level")
        fix = Fix("If their brightness matters, learn a new model from such images, or set ", white_level, ".")
        log.warning(Message(f"These images are read in {len(by_levels)} different ranges.", fix))


def require_readable(found: Sequence[str | MucilError]) -> list[str]:
    """Returns the digests from `digests_or_errors`, or raises one error that names the unreadable images."""
    refuse_unreadable(it for it in found if isinstance(it, MucilError))
    return [str(digest) for digest in found]


def refuse_unreadable(errors: Iterable[MucilError], advice: Part | None = None) -> None:
    """Raises, if there are any errors, one that gives the first few and counts the rest."""
    rest = iter(errors)
    lines: list[Part] = [*itertools.islice(rest, _ERRORS_SHOWN)]
    if not lines:
        return
    if more := sum(1 for _ in rest):
        lines.append(f"{more} more images cannot be read.")
    if advice:
        lines.append(advice)
    raise InputError(joined("\n", lines))
