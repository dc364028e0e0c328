"""Turning answers into the marked keywords of XMP sidecars."""

from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import xmp_sidecars
from mucil_jax.files.photos import Photo
from mucil_jax.files.xmp_keywords import Guess
from mucil_jax.learner.outputs import Answer


def check(photos: Sequence[Photo]) -> None:
    """Raises, before the slow work, if a photo cannot get a sidecar."""
    if in_memory := next((it for it in photos if not it.path), None):
        raise InputError(Argument("xmp"), f" writes beside files, and {in_memory.image.name} is in memory. Give paths.")
    xmp_sidecars.check([Path(it.path) for it in photos])


def write(answers: Sequence[Answer]) -> None:
    """Writes each answer to its photo's sidecars. They are read anew, as someone may have edited them meanwhile."""
    xmp_sidecars.write({Path(it.path): guesses(it) for it in answers if it.path})


def guesses(answer: Answer) -> list[Guess]:
    """Returns a guess for each class that is present, with the answer's status unless that is ok."""
    return [Guess(it.label, "" if answer.status == "ok" else answer.status) for it in answer.labels]
