"""Whether a model takes a second look at large photos: its owner's choice, and what held-out photos have shown."""

import dataclasses
from typing import Literal, Self

import numpy as np
from jaxtyping import Bool, Float, Int

Choice = Literal["auto", "on", "off"]

_CLEARLY = 1.645  # Standard errors. Luck alone gives such a gain once in 20 times.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SecondLook:
    """A model's setting, with sums over the photos that all its lessons have tried. None of it tells of one photo.

    Attributes:
        choice: `auto` goes by the trials.
        images: How many photos were tried, each while it was held out.
        right_without: How many of them got the right answer from the first look alone.
        right_with: How many did with the second.
        gain: The probability that their right answers gained, in all.
        squares: The sum of the squares of each group's gain. A burst's frames gain or lose together.
    """

    choice: Choice = "auto"
    images: int = 0
    right_without: int = 0
    right_with: int = 0
    gain: float = 0.0
    squares: float = 0.0

    @property
    def is_on(self) -> bool:
        """Whether it is forced on; or else has mended more answers than it spoiled, and clearly added probability."""
        if self.choice != "auto":
            return self.choice == "on"
        return self.right_with > self.right_without and self.gain > _CLEARLY * self.squares**0.5

    def with_trial(
        self,
        is_right: Bool[np.ndarray, "2 image"],
        chances: Float[np.ndarray, "2 image"],
        groups: Int[np.ndarray, " image"],
    ) -> Self:
        """Adds some photos, given how they fared without and with it, and the probability of their right answers."""
        gains = np.bincount(groups, chances[1] - chances[0])
        return dataclasses.replace(
            self,
            images=self.images + len(groups),
            right_without=self.right_without + int(is_right[0].sum()),
            right_with=self.right_with + int(is_right[1].sum()),
            gain=self.gain + float(gains.sum()),
            squares=self.squares + float(gains @ gains),
        )
