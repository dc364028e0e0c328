"""The scenarios: which images each experience brings, and which answers count. docs/data.md defines them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.config.schema import Config
from mucil_jax.datasets.dataset import Dataset, Split
from mucil_jax.errors import ConfigError, Fix, InputError, Setting, listing, suggest

_RULED_OUT = 1e4  # A logit this far below the others has no probability, and is still a finite number.


def split_into_experiences(classes: int, experiences: int, first: int = 0) -> tuple[range, ...]:
    """Cuts the labels into consecutive slices. The first ones take a class more each when the division is uneven.

    With `first`, the first experience has that many classes, and the others share the rest.
    """
    count = Setting("num_experiences")
    if not first:
        if experiences > classes:
            raise ConfigError(f"{classes} classes cannot fill {experiences} experiences.", Fix("Lower ", count, "."))
        parts = np.array_split(np.arange(classes), experiences)
    elif experiences == 1:
        raise ConfigError(count, " counts the first experience too, so ", Setting("first_classes"), " needs 2 or more.")
    elif classes - first < experiences - 1:
        raise ConfigError(
            f"After the first {first} of {classes} classes, too few are left for {experiences - 1} more experiences.",
            Fix("Lower ", Setting("first_classes"), " or ", count, "."),
        )
    else:
        parts = [np.arange(first), *np.array_split(np.arange(first, classes), experiences - 1)]
    return tuple(range(int(part[0]), int(part[-1]) + 1) for part in parts)


def domain_order(dataset: Dataset, config: Config) -> tuple[str, ...]:
    """Returns the domains that a run learns, in order. There are none unless its scenario is `domain`."""
    if config.scenario != "domain":
        return ()
    found = tuple(dict.fromkeys(dataset.domains.values()))
    if not found:
        fix = Fix("For a folder with a subfolder for each domain, set ", Setting("data.name", "domains"), ".")
        raise ConfigError(f"The data set {config.data.name} has no domains.", fix)
    if lacking := [it.name for it in (*dataset.train.images, *dataset.test.images) if it.name not in dataset.domains]:
        raise InputError(f"The data set gives no domain for {listing(lacking, 3)}. Every image needs one.")
    chosen = config.data.domain_order
    for position, name in enumerate(chosen):
        if name in chosen[:position]:
            raise ConfigError(Setting("data.domain_order"), f" lists {name!r} twice. List each domain once.")
        if name not in found:
            raise ConfigError(
                Setting("data.domain_order"), f" lists {name!r}, which is no domain.{suggest(name, found)}"
            )
    return chosen or found


def by_domain(dataset: Dataset, split: Split, domains: Sequence[str]) -> list[Split]:
    """Returns the split's images in each of `domains`; or all of them together, if there are no domains."""
    if not domains:
        return [split]
    own = np.array([dataset.domains[image.name] for image in split.images], str)
    return [split.select(np.flatnonzero(own == domain)) for domain in domains]


def lessons_each(config: Config) -> int:
    """Returns how many lessons an experience has. The model is saved and scored after each."""
    return config.online_lessons if config.scenario == "online" else 1


def deal_into_lessons(
    labels: Int[np.ndarray, " image"], classes: Sequence[str], lessons: int, seed: int
) -> Int[np.ndarray, " image"]:
    """Shuffles each class's images and deals them out evenly. Returns each image's lesson within its experience."""
    counts = np.bincount(labels, minlength=len(classes))
    if few := [name for name, count in zip(classes, counts, strict=True) if count < lessons]:
        raise ConfigError(
            f"There are too few training images of {listing(few)} for one in each of {lessons} lessons.",
            Fix("Lower ", Setting("online_lessons"), f" to {counts.min()}."),
        )
    random = np.random.RandomState([seed, 2])
    dealt = np.zeros(len(labels), int)
    for label, count in enumerate(counts):
        dealt[labels == label] = random.permutation(count) % lessons
    return dealt


def within_tasks(
    scores: Float[np.ndarray, "image class"], labels: Int[np.ndarray, " image"], tasks: Sequence[range]
) -> Float[np.ndarray, "image class"]:
    """Rules out, for each image, the classes that are not of its own task."""
    task_of = np.repeat(np.arange(len(tasks)), [len(task) for task in tasks])[: scores.shape[1]]
    lowest = scores.min(axis=1, keepdims=True)
    return np.where(task_of[labels, None] == task_of, scores, lowest - _RULED_OUT)
