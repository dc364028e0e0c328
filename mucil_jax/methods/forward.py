"""A method that writes how it answers once: one `forward`, which is run on the host and is also what is exported."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.methods.abilities import HeatMaps
from mucil_jax.methods.bottlenecks.pooled import refuse_attention_choice
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.protocol import ImageTokens, Known, Predictor
from mucil_jax.nn.outputs import Prediction

_IMAGES_AT_ONCE = 64


class Outputs(NamedTuple):
    """What `forward` makes of some images. Given their tokens it must add `maps`, and may add the last two.

    Attributes:
        class_logits: As in `Prediction`.
        concept_scores: As in `Prediction`.
        maps: Each concept's heat on each patch, row by row. Heat below 0 is drawn as 0.
        class_maps: Likewise for each class.
        seen: Whether each concept is seen in the image.
    """

    class_logits: Float[np.ndarray, "image class"]
    concept_scores: Float[np.ndarray, "image concept"]
    maps: Float[np.ndarray, "image concept patch"] | None = None
    class_maps: Float[np.ndarray, "image class patch"] | None = None
    seen: Bool[np.ndarray, "image concept"] | None = None


class OneForward(abc.ABC):
    """Gives a method its predictor, its heat maps and its export, all from its `forward`.

    The method's input must be `pooled`, or a summary whose `Kind.compute` keeps to the same NumPy as `forward` does.
    """

    @abc.abstractmethod
    def forward(self, model: Any, known: Known, features: np.ndarray, tokens: ImageTokens | None = None) -> Outputs:
        """Answers for some images, in the part of NumPy that `runtime/tracing.py` can export.

        The last bits of a matrix product depend on how many rows it has. So multiply in double precision, and round
        the logits and scores to single: an image's answer then does not depend on the images beside it.

        Args:
            model: The dict of arrays in `State.model`.
            known: The classes and concepts.
            features: The method's input for each image, in half precision.
            tokens: All the same images' tokens, if their maps are wanted too.
        """

    def predictor(self, model: Any, known: Known) -> Predictor:
        """Returns a function from any number of images' features to their predictions."""
        model = _widened(model)

        def predict(features: np.ndarray) -> Prediction:
            parts = np.split(features, range(_IMAGES_AT_ONCE, len(features), _IMAGES_AT_ONCE))
            outputs = [self.forward(model, known, part) for part in parts]
            return Prediction(
                class_logits=np.concatenate([it.class_logits for it in outputs]),
                concept_scores=np.concatenate([it.concept_scores for it in outputs]),
            )

        return predict

    def concept_locator(
        self, model: Any, known: Known, block: int | None, head: int | None
    ) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function from all of some images' tokens to their heat maps."""
        refuse_attention_choice(block, head)
        model = _widened(model)
        kind = summary_kind(self)  # type: ignore[arg-type]
        assert kind is not None

        def locate(tokens: ImageTokens) -> HeatMaps:
            outputs = [self.forward(model, known, kind.compute(own), own) for own in tokens[:, None]]
            return HeatMaps(_heat([it.maps for it in outputs]), _heat([it.class_maps for it in outputs]))

        return locate


def _widened(model: dict[str, Any]) -> dict[str, Any]:
    """Converts half-precision weights to double once. NumPy would do so in every product, and slowly."""
    return {
        name: it.astype(np.float64) if getattr(it, "dtype", None) == np.float16 else it for name, it in model.items()
    }


def _heat(parts: list[Any]) -> np.ndarray | None:
    return None if parts[0] is None else np.maximum(np.concatenate(parts, dtype=np.float32), 0)
