"""Finding the images that cannot be read, before any slow work starts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from mucil_jax.errors import InputError, MucilError
from mucil_jax.files.images import ImageSource
from mucil_jax.runtime.progress import progress

_IMAGES_AT_ONCE = 512
_ERRORS_SHOWN = 5


def digests_or_errors(images: Sequence[ImageSource], is_known: Callable[[str], bool]) -> list[str | MucilError]:
    """Returns each image's digest, or why it cannot be read. Those whose digest `is_known` are not test-read."""

    def check(image: ImageSource) -> str | MucilError:
        try:
            digest = image.digest()
            if not is_known(digest):
                image.check()
        except MucilError as error:
            return error
        return digest

    found: list[str | MucilError] = []
    with progress("Checking images", len(images)) as advance, ThreadPoolExecutor() as threads:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            found += threads.map(check, images[start : start + _IMAGES_AT_ONCE])
            advance(len(found) - start)
    return found


def require_readable(found: Sequence[str | MucilError], advice: str | None = None) -> list[str]:
    """Returns the digests from `digests_or_errors`, or raises one error that names the unreadable images."""
    errors = [str(item) for item in found if isinstance(item, MucilError)]
    if not errors:
        return [str(digest) for digest in found]
    lines = errors[:_ERRORS_SHOWN]
    if len(errors) > _ERRORS_SHOWN:
        lines.append(f"{len(errors) - _ERRORS_SHOWN} more images cannot be read.")
    if advice:
        lines.append(advice)
    raise InputError("\n".join(lines))
