"""The features of some images, as a method reads them: by row, and only when they are needed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.files.images import ImageSource

RowNumbers = Sequence[int] | np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Encoded images. They stay on disk until their rows are taken.

    Attributes:
        store: Encodes and caches them.
        kind: What `take` returns.
        images: The images.
        digests: Their digests.
    """

    store: FeatureStore
    kind: Kind
    images: Sequence[ImageSource]
    digests: Sequence[str]

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row that `take` returns."""
        return self.store.shape(self.kind)

    @property
    def at_hand(self) -> Mapping[str, ImageSource]:
        """The images themselves, by digest."""
        return dict(zip(self.digests, self.images, strict=True))

    def select(self, rows: RowNumbers) -> Self:
        """Returns the features of only these rows."""
        return dataclasses.replace(
            self, images=[self.images[row] for row in rows], digests=[self.digests[row] for row in rows]
        )

    def read(self, kind: Kind) -> np.ndarray:
        """Returns features of any kind for every image, in half precision."""
        return self.store.read(kind, self.images, self.digests)

    def take(self, rows: RowNumbers) -> Float[np.ndarray, "row token width"]:
        """Returns the method's input for these rows, in half precision."""
        return self.select(rows).read(self.kind)

    def tokens(self, rows: RowNumbers) -> Float[np.ndarray, "row token width"]:
        """Returns all the tokens of these rows, even where the method's input is pooled.

        They are detailed ones if that input is made from those.
        """
        return self.select(rows).read(self.store.tokens)

    def pooled(self) -> Float[np.ndarray, "image 2 width"]:
        """Returns CLS and the mean patch token of every image, in single precision."""
        return self.read(POOLED).astype(np.float32)
