"""Reading the images that come with a request."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from fastapi import HTTPException, UploadFile

from mucil_jax.errors import InputError
from mucil_jax.runtime import limits


def contents(files: Sequence[UploadFile]) -> list[bytes]:
    """Returns the files' bytes, or refuses too many."""
    if len(files) > limits.REQUEST_IMAGES:
        raise HTTPException(413, f"That is more than the limit of {limits.REQUEST_IMAGES} images in one request.")
    return [file.file.read() for file in files]


@contextlib.contextmanager
def named_errors(files: Sequence[UploadFile]) -> Iterator[None]:
    """Puts the files' names into a message that knows them only by their positions."""
    try:
        yield
    except InputError as error:
        unnamed = r"given as bytes \((?:image (\d+)|the image)\)"
        message = re.sub(unnamed, lambda it: str(files[int(it[1] or 0)].filename), str(error))
        raise InputError(message) from error
