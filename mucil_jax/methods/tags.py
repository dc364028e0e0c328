"""The facts that a method declares about itself."""

import dataclasses
from typing import Any

from mucil_jax.config.schema import Scenario

# Values for a method's `scenarios`. In the last two scenarios, a class that it knows comes again with new images.
NEW_CLASSES_ONLY: tuple[Scenario, ...] = ("class", "task")
ALL_BUT_ONLINE: tuple[Scenario, ...] = (*NEW_CLASSES_ONLY, "domain")
ALL_SCENARIOS: tuple[Scenario, ...] = (*ALL_BUT_ONLINE, "online")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tags:
    """Facts about a method, which it may declare as its class attribute `tags`. `check_method` tests them.

    Attributes:
        settings: The keys that it reads in the sections `model`, `loss`, `replay` and `train`, besides those in its
            `defaults`. A section's name stands for all its keys. A user who sets any other key of these sections is
            warned that it has no effect. With None, nobody is warned.
        has_concepts: If false, it needs no lists of concepts, and runs only as a benchmark.
        takes_bare_classes: Whether it can learn a background class, whose list of concepts is empty.
        restates_class: Whether its concept scores follow from its class scores. They then say only what is typical of
            the likely classes, and explanations say so.

    Example:
        >>> from mucil_jax import Tags
        >>> class Probe:
        ...     input = "pooled"
        ...     defaults = {"replay.strategy": "er", "train.epochs": 5}
        ...     tags = Tags(settings=("replay.size", "loss"), has_concepts=False)
        >>> Probe.tags.takes_bare_classes
        False
    """

    settings: tuple[str, ...] | None = None
    has_concepts: bool = True
    takes_bare_classes: bool = False
    restates_class: bool = False


def tags_of(method: Any) -> Tags:
    """Returns the tags of a method or of its class. One that declares none has the default tags."""
    owner = method if isinstance(method, type) else type(method)
    old = {name: True for name in ("takes_bare_classes", "restates_class") if hasattr(owner, name)}
    return getattr(owner, "tags", Tags(**old))  # type: ignore[arg-type]


def scenarios_of(method: Any) -> tuple[Scenario, ...]:
    """Returns the scenarios that a method serves. One that names none needs new classes in each experience."""
    return tuple(getattr(method, "scenarios", NEW_CLASSES_ONLY))
