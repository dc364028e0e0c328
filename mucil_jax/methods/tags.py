"""The facts that a method declares about itself."""

import dataclasses
from typing import Any

from mucil_jax.config.resolving import keys
from mucil_jax.config.schema import Scenario
from mucil_jax.errors import ConfigError, suggest

# Values for a method's `scenarios`. In the last two scenarios, a class that it knows comes again with new images.
NEW_CLASSES_ONLY: tuple[Scenario, ...] = ("class", "task")
ALL_BUT_ONLINE: tuple[Scenario, ...] = (*NEW_CLASSES_ONLY, "domain")
ALL_SCENARIOS: tuple[Scenario, ...] = (*ALL_BUT_ONLINE, "online")

METHOD_SECTIONS = ("model", "loss", "replay", "train")  # The config's sections that only a method reads.

# Values for `Tags.settings`: what the gradient loop reads with any optimiser and with its own, and what a buffer does.
LOOP_SETTINGS = (
    "replay.strategy",
    "train.epochs",
    "train.batch_size",
    "train.learning_rate",
    "train.final_learning_rate",
    "train.weight_decay",
    "train.clip_norm",
    "train.keep",
)
ADAM_SETTINGS = (*LOOP_SETTINGS, "train.muon_width")
BUFFER_SETTINGS = ("replay.size", "replay.balanced")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tags:
    """Facts about a method, which it may declare as its class attribute `tags`. `check_method` tests them.

    Attributes:
        settings: The keys that it reads in the sections `model`, `loss`, `replay` and `train`; a section's name stands
            for all its keys. A user who sets another key of these sections is warned that it has no effect. With
            None, nobody is warned.
        has_concepts: If false, it needs no lists of concepts, and runs only as a benchmark.
        takes_bare_classes: Whether it can learn a background class, whose list of concepts is empty.
        restates_class: Whether its concept scores follow from its class scores. They then say only what is typical of
            the likely classes, and explanations say so.

    Example:
        >>> from mucil_jax import Tags
        >>> class Probe:
        ...     input = "pooled"
        ...     defaults = {"replay.strategy": "er", "train.epochs": 5}
        ...     tags = Tags(settings=("train", "replay.strategy", "replay.size"), has_concepts=False)
        >>> Probe.tags.takes_bare_classes
        False
    """

    settings: tuple[str, ...] | None = None
    has_concepts: bool = True
    takes_bare_classes: bool = False
    restates_class: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.settings, str):
            raise ConfigError(f"A method's settings are a tuple of keys. Write ({self.settings!r},).")
        allowed = [*METHOD_SECTIONS, *(key for key in keys() if key.partition(".")[0] in METHOD_SECTIONS)]
        for key in self.settings or ():
            if key not in allowed:
                raise ConfigError(
                    f"A method's settings are keys of the sections {', '.join(METHOD_SECTIONS)}, and {key!r} is none."
                    f"{suggest(key, allowed)}"
                )

    def lists_setting(self, key: str) -> bool:
        """Tells whether `settings` has this key, or its section."""
        return not {key, key.partition(".")[0]}.isdisjoint(self.settings or ())


_DEFAULT = Tags()


def tags_of(method: Any) -> Tags:
    """Returns the tags of a method or of its class. One that declares none has the default tags."""
    owner = method if isinstance(method, type) else type(method)
    tags = getattr(owner, "tags", _DEFAULT)
    if not isinstance(tags, Tags):
        raise ConfigError(f"{owner.__name__}'s 'tags' must be a Tags. If that attribute is for another use, rename it.")
    return tags


def scenarios_of(method: Any) -> tuple[Scenario, ...]:
    """Returns the scenarios that a method serves. One that names none needs new classes in each experience."""
    return tuple(getattr(method, "scenarios", NEW_CLASSES_ONLY))
