"""What adapting a model's image encoder starts from, and what came of it. `adapting.py` does the work."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from mucil_jax.files.images import ImageSource

_KEY_LENGTH = 8  # Too short to identify an image. A chance match only leaves an image out of a score.


class Sample(NamedTuple):
    """Some labelled images.

    Attributes:
        images: The images.
        digests: Their digests.
        labels: Their classes.
        groups: The burst or patient of each; "" for none.
    """

    images: Sequence[ImageSource]
    digests: Sequence[str]
    labels: Int[np.ndarray, " image"]
    groups: Sequence[str]

    def select(self, rows: np.ndarray) -> Self:
        digests, groups = ([own[row] for row in rows] for own in (self.digests, self.groups))
        return type(self)([self.images[row] for row in rows], digests, self.labels[rows], groups)


def keys_of(digests: Iterable[str]) -> list[str]:
    """Returns what `Adaptation.trained_on` holds for some images."""
    return [digest[:_KEY_LENGTH] for digest in digests]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How the adapted encoder compared with the frozen one, on training images that the adapters had not seen.

    Attributes:
        is_kept: Whether the model uses the adapters.
        frozen: The frozen encoder's mean average precision in finding the others of an image's class; None if there
            were too few images to try.
        adapted: The same for the adapted encoder.
        images: How many images those are the means over.
        trained_on: The `keys_of` the images that the model's adapters trained on.
    """

    is_kept: bool = False
    frozen: float | None = None
    adapted: float | None = None
    images: int = 0
    trained_on: Sequence[str] = ()

    def has_trained_on(self, digests: Iterable[str]) -> Bool[np.ndarray, " image"]:
        """Tells for each image whether the adapters trained on it."""
        seen = set(self.trained_on)
        return np.array([key in seen for key in keys_of(digests)], bool)

    def figures(self) -> dict[str, Any]:
        """Returns what a run's results hold."""
        return {"kept": self.is_kept, "frozen": self.frozen, "adapted": self.adapted, "images": self.images}
