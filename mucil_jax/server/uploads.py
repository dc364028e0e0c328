"""Reading the images that come with a request."""

from collections.abc import Sequence

from fastapi import HTTPException, UploadFile

from mucil_jax.files.images import EncodedImage
from mucil_jax.runtime import limits


def images_of(files: Sequence[UploadFile]) -> list[EncodedImage]:
    """Returns the files as images whose errors name them, or refuses too many."""
    if len(files) > limits.REQUEST_IMAGES:
        raise HTTPException(413, f"That is more than the limit of {limits.REQUEST_IMAGES} images in one request.")
    return [_image(file) for file in files]


def _image(file: UploadFile) -> EncodedImage:
    name = file.filename or "photo"
    file.file.seek(0)  # A route and its dependency may both read it.
    data = file.file.read()
    return EncodedImage(name, place=name, read=lambda: data)
