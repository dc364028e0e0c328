"""How a method gets its input. This is the one place that maps a method's `input` to the code that serves it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, get_args

import numpy as np

from mucil_jax.config.schema import Config
from mucil_jax.encoders.kinds import POOLED, TOKENS, Kind
from mucil_jax.encoders.pair import Download, FrozenEncoders, Versions
from mucil_jax.encoders.pixels import PixelEncoders
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.encoders.weights import Params
from mucil_jax.errors import ConfigError
from mucil_jax.files.images import ImageSource
from mucil_jax.methods import pixels
from mucil_jax.methods.abilities import ClosedForm, Seeing
from mucil_jax.methods.protocol import Examples, Input, Known, Method, Predictor

_KINDS = {"tokens": TOKENS, "pooled": POOLED}


class Encoders(Protocol):
    """The pretrained models under a method, which turn images and phrases into its input.

    Attributes:
        reads_texts: Whether each image comes with a text, and no class with concepts.
        tunes_backbone: Whether the method trains inside the pretrained model.
        tuned: Weights that were tuned once and then frozen, if any.
    """

    reads_texts: ClassVar[bool]
    tunes_backbone: ClassVar[bool]
    tuned: Params | None

    @property
    def token_shape(self) -> tuple[int, int]:
        """(tokens, width) of one image, as the method's network sees it."""

    def frozen(self) -> FrozenEncoders:
        """Returns them as encoders of single images, or raises `UnsupportedError` if they are none."""

    def load(self) -> None:
        """Loads them now."""

    def versions(self) -> Versions:
        """Describes them for saving."""

    def anchors(self, phrases: Sequence[str]) -> np.ndarray:
        """Returns a vector for each class name or concept."""

    def read(self, images: Sequence[ImageSource], texts: Mapping[str, str]) -> Any:
        """Checks some images, and returns the method's `Rows` for them. `texts` are by the image's name."""

    def report_texts(self) -> dict[str, int] | None:
        """Warns of the texts that `read` found missing or too long, and counts them."""

    def encode(self, splits: Sequence[Any], kind: Kind | None = None) -> None:
        """Does the work on these `Rows` that is the same in every epoch."""

    def encoding_flops(self, splits: Sequence[Any]) -> float:
        """Estimates the arithmetic that `encode` has left to do."""

    def frozen_features(self, features: Any) -> np.ndarray | None:
        """Returns the features of these `Rows` on which unfamiliar images are told, if there are any."""

    def final_measures(self, model: Any, known: Known, predictor: Predictor, test: Examples) -> dict[str, Any]:
        """Takes the measures that make sense only for this kind of input."""

    def downloads(self) -> list[Download]:
        """Lists what must be on the disk."""


def encoders_class(method: Method | type[Method]) -> Any:
    """Returns the class that serves the method's input."""
    if method.input == "samples":
        from mucil_jax.methods.image_text.encoders import SampleEncoders  # It needs Flax, which is slow to import.

        return SampleEncoders
    if method.input == "pixels":
        return PixelEncoders
    if method.input not in (*_KINDS, "summary"):
        raise ConfigError(f"A method's input must be one of {', '.join(get_args(Input))}; not {method.input!r}.")
    return FrozenEncoders


def encoders_for(config: Config, method: Method, expected: Versions | None, tuned: Params | None) -> Encoders:
    """Builds the method's encoders, without loading them. `expected` and `tuned` are those of a saved model."""
    own = encoders_class(method)
    if own is PixelEncoders:
        return own(config, POOLED, expected, tuned)
    if own is not FrozenEncoders:
        return own(config, method)
    kind = _KINDS.get(method.input) or summary_kind(method)
    if kind is None:
        raise ConfigError("A method whose input is 'summary' must be a closed form, and name its 'summary'.")
    return (TaughtEncoders if isinstance(method, Seeing) else FrozenEncoders)(config, kind, expected, tuned)


def with_encoders(method: Any, encoders: Encoders) -> Any:
    """Returns the method with access to its encoders, if it needs more of them than its input."""
    if isinstance(method, Seeing) and isinstance(encoders, TaughtEncoders):
        return method.taught_by(encoders)
    if isinstance(method, pixels.PixelsBase) and isinstance(encoders, PixelEncoders):
        return pixels.sharing(method, encoders)
    return method


def summary_kind(method: Method) -> Kind | None:
    """Returns the small kind of features that the method learns from, or None if it needs every token.

    A model records that kind for each image, and can then be fitted again without the photos.
    """
    if isinstance(method, ClosedForm) and hasattr(method, "summary"):
        return method.summary
    return POOLED if _KINDS.get(method.input) == POOLED else None
