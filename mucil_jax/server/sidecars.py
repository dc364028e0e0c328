"""The routes that serve photo managers and Timelapse. They read only what is sent, and write no file."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, UploadFile

from mucil_jax.errors import InputError
from mucil_jax.files.layouts import keywords
from mucil_jax.files.xmp_sidecars import Sidecars
from mucil_jax.learner.file_answers import by_file
from mucil_jax.learner.outputs import Answer
from mucil_jax.learner.sidecars import guesses
from mucil_jax.server import uploads
from mucil_jax.server.library import Library


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sidecar:
    """What a sidecar is to hold. `photo` and `path` are from the names that were sent. Save `text` in `encoding`."""

    photo: str
    path: str
    text: str
    encoding: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Keyworded:
    """The classes that people's keywords give a photo, and those that a model has only guessed."""

    photo: str
    labels: list[str]
    guesses: list[str]


def routes(library: Library, turns: threading.Semaphore, predict: Callable[..., Sequence[object]]) -> APIRouter:
    """Makes the routes. `turns` limits how many requests work at once, and `predict` is the route that answers."""
    router = APIRouter()
    learner = library.learner

    def answered(rows: Annotated[Sequence[object], Depends(predict)]) -> list[Answer]:
        answers = [it for it in rows if isinstance(it, Answer)]
        if not answers:
            raise InputError("This gives an answer for each file. Send 'bursts' in place of 'by_day'.")
        return answers

    @router.post("/xmp")
    def xmp(
        answers: Annotated[list[Answer], Depends(answered)],
        images: list[UploadFile],
        sidecars: list[UploadFile] | None = None,
    ) -> list[Sidecar]:
        """The sidecars that `mucil predict --xmp` would write. It takes the fields of `/predict` too.

        Send the `sidecars` that exist, to keep what they hold.
        """
        with turns:
            paths = _paths(images)
            sent = _sent(paths, sidecars or ())
            files = by_file(answers)
            return [
                Sidecar(photo=image.name, path=file.as_posix(), text=it.data.decode(it.encoding), encoding=it.encoding)
                for path, image in zip(paths, uploads.images_of(images), strict=True)
                for file, it in sent.with_guesses(path, image, guesses(files[image.name])).items()
            ]

    @router.post("/timelapse")
    def timelapse(answers: Annotated[list[Answer], Depends(answered)], images: list[UploadFile]) -> dict[str, Any]:
        """The answers of `/predict` as Timelapse's recognition file. Name each image by its path below the root."""
        with turns:
            _paths(images)
            return learner.as_timelapse(answers, images=uploads.images_of(images))

    @router.post("/keywords")
    def read(images: list[UploadFile], sidecars: list[UploadFile] | None = None) -> list[Keyworded]:
        """Each image's classes, as the layout `xmp` reads them from the `sidecars` or the image, for `/learn`."""
        with turns:
            given = uploads.images_of(images)
            paths = _paths(images)
            found = list(map(_sent(paths, sidecars or ()).keywords, paths, given))
        labels = keywords.classes(found, learner.classes if library.has_model else (), learner.is_multi_label)
        return [
            Keyworded(photo=image.name, labels=own, guesses=it.guessed)
            for image, own, it in zip(given, labels, found, strict=True)
        ]

    return router


def _paths(files: Sequence[UploadFile]) -> list[Path]:
    """Returns the files' names, by which sidecars and photos are paired. They are never looked up on the disk."""
    paths = [Path(it.filename or "") for it in files]
    if len(set(paths)) < len(paths) or any(not it.stem.strip(".") for it in paths):
        raise InputError("Give each file a name of its own, such as cam1/0001.jpg or cam1/0001.jpg.xmp.")
    return paths


def _sent(photos: Sequence[Path], files: Sequence[UploadFile]) -> Sidecars:
    """Pairs sidecars with photos. One that is left over is an error, or its client would write a new one over it."""
    contents = {path: file.file.read() for path, file in zip(_paths(files), files, strict=True)}
    sidecars = Sidecars([*photos, *contents], contents.__getitem__)
    paired = {file for photo in photos for file in sidecars.of(photo)}
    for file in contents:
        if file not in paired:
            raise InputError(f"{file} is not the sidecar of one of the images. Name it as photo.jpg.xmp.")
        sidecars.packet(file)
    return sidecars
