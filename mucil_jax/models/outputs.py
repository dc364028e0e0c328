"""What every method says about an image."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float


class Prediction(NamedTuple):
    """For the classes and concepts known so far, in their order.

    Attributes:
        class_logits: The highest is the predicted class, and their softmax gives probabilities.
        concept_scores: Near 1 for a concept that is present and near 0 for one that is not; None without concepts.
    """

    class_logits: Float[np.ndarray | Array, "image class"]
    concept_scores: Float[np.ndarray | Array, "image concept"] | None = None
