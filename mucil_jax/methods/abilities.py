"""What a method may offer beyond learning and predicting. It opts in by having the function."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from mucil_jax.methods.image_text.masking import Masks
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Known, State
from mucil_jax.nn.outputs import Head

Inputs = Float[np.ndarray, "image token width"]


class HeatMaps(NamedTuple):
    """Evidence on each patch, row by row; never negative. Few methods have it for classes."""

    concepts: Float[Any, "image concept patch"]
    classes: Float[Any, "image class patch"] | None = None


class Embeddings(NamedTuple):
    """Each concept's cosine with its anchor after the grounding layer, and the cosines among the embeddings."""

    grounding: Float[Any, "image concept"]
    similarities: Float[Any, "concept concept"]


@runtime_checkable
class Bottleneck(Protocol):
    """Its classes are computed from its concepts, so an intervention acts on them directly."""

    def intervention_head(self, model: Any, known: Known) -> Head: ...


@runtime_checkable
class Locating(Protocol):
    def concept_locator(
        self, model: Any, known: Known, block: int | None, head: int | None
    ) -> Callable[[Inputs], HeatMaps]:
        """A function from all of some images' tokens to their heat maps.

        `block` and `head` choose an attention map, from 0, and None averages over them.
        """


@runtime_checkable
class Grounded(Protocol):
    def concept_embedder(self, model: Any, known: Known) -> Callable[[Inputs], Embeddings]:
        """A function from some images' inputs to their `Embeddings`, with `similarities` summed over the images."""


@runtime_checkable
class TakesBareClasses(Protocol):
    """It can learn a background class, whose list of concepts is empty."""

    takes_bare_classes: ClassVar[Literal[True]]


@runtime_checkable
class ClosedForm(Protocol):
    """Its state is a sum over each class's images, and its concept scores only restate its class scores."""

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """As if it had learned `known`, with each old class under its entry in `labels`. It needs no images."""

    def held_out_logits(
        self, state: State, known: Known, pooled: Inputs, labels: np.ndarray, groups: np.ndarray
    ) -> Float[np.ndarray, "image class"]:
        """For images that it has learned: what it would say of each, had it not learned any of that one's group."""


@runtime_checkable
class Masking(Protocol):
    def masker(self, model: Any) -> Callable[[Samples], Masks]:
        """A function from samples to the patches and words that an exemplar of each would keep."""


@runtime_checkable
class Costly(Protocol):
    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Roughly the arithmetic for one image in one step."""
