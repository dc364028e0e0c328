"""Turning answers into the marked keywords of XMP sidecars."""

from collections.abc import Sequence
from pathlib import Path

from mucil_jax.errors import InputError
from mucil_jax.files import label_lists, xmp_sidecars
from mucil_jax.files.listing import PhotoList
from mucil_jax.files.xmp_keywords import Guess
from mucil_jax.learner.file_answers import FileAnswer, by_file
from mucil_jax.learner.outputs import Answer
from mucil_jax.runtime import stores


def writer_for(photos: PhotoList) -> xmp_sidecars.Writer:
    """Returns what writes some photos' sidecars. It raises, before the slow work, if a photo cannot get one."""
    paths = photos.paths
    if not all(paths):
        name = photos[paths.index("")].image.name
        raise InputError(f"A sidecar lies beside a file, and {name} is in memory. Give paths.")
    if stored := next(filter(stores.is_address, paths), None):
        raise InputError(f"{stored} is in an object store, and a sidecar needs a disk. Copy the photos there.")
    writer = xmp_sidecars.Writer()
    writer.check(paths)
    return writer


def write(writer: xmp_sidecars.Writer, answers: Sequence[Answer]) -> None:
    """Writes each answer to its photo's sidecars. They are read anew, as someone may have edited them meanwhile."""
    writer.write({Path(path): guesses(it) for path, it in by_file(answers).items()})


def guesses(own: FileAnswer) -> list[Guess]:
    """Returns a guess for each class that is present. Its remark says what else a person should know of it."""
    answer = own.answer
    labels = [it.label for it in answer.labels]
    remarks: list[str] = ["set aside"] if answer.set_aside else [answer.status] if answer.status != "ok" else []
    if labels and own.own_labels.isdisjoint(labels):
        remarks.append("burst")  # The class is seen in another frame.
    return [Guess(label, " ".join(remarks)) for label in labels or [label_lists.NO_CLASS]]
