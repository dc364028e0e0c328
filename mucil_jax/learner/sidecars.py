"""Turning answers into the marked keywords of XMP sidecars."""

from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import InputError
from mucil_jax.files import label_lists, xmp_sidecars
from mucil_jax.files.photos import Photo
from mucil_jax.files.xmp_keywords import Guess
from mucil_jax.learner.file_answers import FileAnswer, by_file
from mucil_jax.learner.outputs import Answer


def check(photos: Sequence[Photo]) -> None:
    """Raises, before the slow work, if a photo cannot get a sidecar."""
    if in_memory := next((it for it in photos if not it.path), None):
        raise InputError(f"A sidecar lies beside a file, and {in_memory.image.name} is in memory. Give paths.")
    xmp_sidecars.check([Path(it.path) for it in photos])


def write(answers: Sequence[Answer]) -> None:
    """Writes each answer to its photo's sidecars. They are read anew, as someone may have edited them meanwhile."""
    xmp_sidecars.write({Path(path): guesses(it) for path, it in by_file(answers).items()})


def guesses(own: FileAnswer) -> list[Guess]:
    """Returns a guess for each class that is present. Its remark says what else a person should know of it."""
    answer = own.answer
    labels = [it.label for it in answer.labels]
    remarks: list[str] = ["set aside"] if answer.set_aside else [answer.status] if answer.status != "ok" else []
    if labels and own.own_labels.isdisjoint(labels):
        remarks.append("burst")  # The class is seen in another frame.
    return [Guess(label, " ".join(remarks)) for label in labels or [label_lists.NO_CLASS]]
