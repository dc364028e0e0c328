"""Reading many images where the call's work is done: on its cluster, or else on this machine's threads."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from mucil_jax.errors import InputError, MucilError, ResourceError
from mucil_jax.files.images import EncodedImage, ImageSource
from mucil_jax.runtime import cluster
from mucil_jax.runtime.progress import from_threads, progress

Item = TypeVar("Item")  # An image, or a photo.
Result = TypeVar("Result")

_IMAGES_A_TASK = 256


def each(task: str, work: Callable[[Item], Result], images: Sequence[Item]) -> list[Result]:
    """Returns `work` of each image, in order, and shows the progress as `task`."""
    return list(one_by_one(task, work, images))


def one_by_one(task: str, work: Callable[[Item], Result], images: Sequence[Item]) -> Iterator[Result]:
    """Yields what `each` returns, and keeps none of it."""
    if not cluster.is_on():
        yield from from_threads(task, work, images)
        return
    with progress(task, len(images)) as advance:
        for part in in_parts(functools.partial(_on_threads, work), images, _IMAGES_A_TASK):
            advance(len(part))
            yield from part


def _on_threads(work: Callable[[Item], Result], images: Sequence[Item]) -> list[Result]:
    with ThreadPoolExecutor(8) as threads:  # Even on one core, they hide the waits for a distant disk.
        return list(threads.map(work, images))


def in_parts(
    work: Callable[[Sequence[Item]], Result], images: Sequence[Item], size: int, suits_gpus: bool = False
) -> Iterator[Result]:
    """Yields `work` of `size` images at a time, as `cluster.mapped` does.

    What a worker has found out about an image, such as its size, comes back too, so this machine need not read it.
    """
    # A slice of a list that lies on disk may be another such, which cannot be sent.
    parts, sent = itertools.tee(list(images[start : start + size]) for start in range(0, len(images), size))
    outcomes = cluster.mapped(functools.partial(_with_findings, work), sent, suits_gpus)
    for (result, findings), part in zip(outcomes, parts, strict=True):
        for image, found in zip(part, findings, strict=True):
            if isinstance(image, EncodedImage):
                image.adopt(found)
        yield result


def _with_findings(work: Callable[[Sequence[Item]], Result], images: Sequence[Item]) -> tuple[Result, Any]:
    return work(images), [it.findings() if isinstance(it, EncodedImage) else {} for it in images]


def require_damaged(failures: Iterable[tuple[ImageSource, MucilError]]) -> None:
    """Raises if this machine can read an image that a worker could not, which must not be skipped as damaged."""
    for image, error in failures if cluster.is_on() else ():
        try:
            image.check()
        except InputError:
            continue
        raise ResourceError(
            "A worker cannot read an image that this machine can. Every node needs the photos under the same paths, "
            "on a shared disk or in an object store. The worker says: ",
            error,
        )
