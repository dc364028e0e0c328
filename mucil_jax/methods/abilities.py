"""The operations that a method may offer beyond learning and predicting. It opts in by having the members.

Facts about a method, which need no code, are in `tags.py`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.pair import Download
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.protocol import Examples, ImageTokens, Known, State
from mucil_jax.methods.votes.ignoring import Boxed
from mucil_jax.methods.votes.voting import Ballot, Classifier
from mucil_jax.nn.outputs import Head


class HeatMaps(NamedTuple):
    """Where in some images the evidence lies. A method's `concept_locator` gives them.

    Attributes:
        concepts: Each concept's evidence on each patch, row by row; never negative.
        classes: Likewise for each class, or None.
    """

    concepts: Float[Any, "image concept patch"]
    classes: Float[Any, "image class patch"] | None = None


class Sight(NamedTuple):
    """Where concepts are in some photos, and whether they are there at all.

    Attributes:
        heat: A map of each concept, row by row, on one scale for all photos and concepts: 1 is just enough to be seen.
        seen: Whether the map is high enough.
    """

    heat: Float[np.ndarray, "image concept patch"]
    seen: Bool[np.ndarray, "image concept"]


class Click(NamedTuple):
    """Where a person has clicked one part in one photo.

    Attributes:
        digest: The photo's.
        tokens: All its tokens.
        part: The part's name.
        points: Each click, across and down, as shares of what the encoder sees.
    """

    digest: str
    tokens: Float[np.ndarray, "token width"]
    part: str
    points: Sequence[tuple[float, float]]


class Doubts(NamedTuple):
    """The concepts that a model cannot make use of.

    Attributes:
        unseen: Marks those that it does not see in the photos of a class that lists them.
        twins: The columns of pairs that it cannot tell apart.
    """

    unseen: Bool[np.ndarray, "class concept"]
    twins: Sequence[tuple[int, int]]


class Embeddings(NamedTuple):
    """Each concept's cosine with its anchor after the grounding layer, and the cosines among the embeddings."""

    grounding: Float[Any, "image concept"]
    similarities: Float[Any, "concept concept"]


@runtime_checkable
class Bottleneck(Protocol):
    """Its classes are computed from its concepts, so an intervention acts on them directly."""

    def intervention_head(self, model: Any, known: Known) -> Head:
        """Returns the linear map from its concepts to its class logits."""


@runtime_checkable
class Locating(Protocol):
    """It can draw where in an image a concept is."""

    def concept_locator(
        self, model: Any, known: Known, block: int | None, head: int | None
    ) -> Callable[[ImageTokens], HeatMaps]:
        """Returns a function from all of some images' tokens to their heat maps.

        `block` and `head` choose an attention map, from 0, and None averages over them.
        """


@runtime_checkable
class Grounded(Protocol):
    """It has an embedding of each concept in each image, as MuCIL does."""

    def concept_embedder(self, model: Any, known: Known) -> Callable[[ImageTokens], Embeddings]:
        """Returns a function from some images' inputs to their `Embeddings`, with `similarities` summed over them."""


@runtime_checkable
class ClosedForm(Protocol):
    """It is solved from sums over each class's images, so it can be solved again without them."""

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """Solves again for the lists in `known`, with each old class moved to its entry in `labels`."""

    def held_out_logits(
        self, state: State, known: Known, learned: Examples, groups: np.ndarray
    ) -> Float[np.ndarray, "image class"]:
        """Returns the logits that each learned image would get, had no image of its group been learned."""


@runtime_checkable
class Seeing(ClosedForm, Protocol):
    """It looks for concepts in the photo, so it can tell one that is seen from one that is only typical of the class.

    It learns what words look like from a vision-language model, its teacher. So it can look for any phrase.
    Its summary is made from detailed tokens, and all the tokens that it is given are such: see `encoders/details.py`.
    """

    def concept_finder(self, model: Any, columns: Sequence[int] | None = None) -> Callable[[ImageTokens], Sight]:
        """Returns a function from all of some images' tokens to the `Sight` of these concepts; by default, of all."""

    def taught_by(self, teacher: TaughtEncoders) -> Self:
        """Returns the method with its teacher, which is loaded only when it is asked something."""

    def phrase_finder(
        self, state: State, phrases: Sequence[str]
    ) -> Callable[[ImageTokens, Sequence[ImageSource]], tuple[np.ndarray, Sight]]:
        """Returns a function from some images' tokens, and the images, to the scores and the `Sight` of new phrases."""

    def choose_concepts(
        self, state: State | None, examples: Examples, known: Known, wanted: Sequence[int], offered: Sequence[str]
    ) -> tuple[list[list[str]], State]:
        """Chooses a list for each class in `wanted`, from `offered` or else from phrases of its own.

        It also returns the state from which to learn `examples`, so that the teacher is not asked twice.
        """

    def doubts(self, state: State, listed: np.ndarray, at_hand: Mapping[str, ImageSource]) -> Doubts:
        """Checks the concepts that are `listed`, by class and concept, on the photos that the method has kept."""

    def with_clicks(self, state: State, clicks: Sequence[Click]) -> State:
        """Notes some clicks for the next fit."""

    def without_clicks(self, state: State, digest: str) -> State | None:
        """Drops the clicks on one image before the next fit. Returns None if there are none."""

    def restarted(self, state: State, forgotten: Collection[str]) -> State:
        """Returns the state from which to learn afresh. It keeps nothing of the images with these digests."""


@runtime_checkable
class Voting(Seeing, Protocol):
    """A class's probability is the sum of the votes of a photo's regions, and regions that are alike form motifs.

    `motifs.py` reads the motifs from its state. The last three methods note something for the next fit.
    """

    def without_teacher(self) -> Self:
        """Returns the method that fits only the votes and motifs. Its states are unnamed until they are `described`."""

    def described(self, state: State, known: Known, at_hand: Mapping[str, ImageSource]) -> State:
        """Shows the teacher some of the photos at hand, by digest, fits the concepts, and names the motifs."""

    def concepts_seen(
        self, model: Any, columns: Sequence[int], tokens: ImageTokens, summaries: np.ndarray
    ) -> Bool[np.ndarray, "image concept"]:
        """Returns the `seen` of `concept_finder` in a fraction of its time, given the images' summaries too."""

    def ballot(self, model: Any, tokens: ImageTokens) -> Ballot:
        """Returns the votes of some images' regions, and where those lie."""

    def logits_for_new_groups(self, state: State, learned: Examples[Any], groups: np.ndarray) -> np.ndarray:
        """Returns each learned image's logits without its group. Unlike for a score, no look-alikes are left out."""

    def held_out_classifiers(
        self, state: State, learned: Examples[Any], groups: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Classifier]]:
        """Yields the rows of a few groups of the learned images at a time, with the votes as fitted without them."""

    def with_name(self, state: State, motif: int, name: str) -> State:
        """Gives a motif a person's own name; or with "", takes that away."""

    def ignoring_motif(self, state: State, motif: int) -> State:
        """Stops the regions that are like a motif from voting, for any class."""

    def ignoring_boxes(self, state: State, photos: Sequence[Boxed]) -> State:
        """Stops the regions that are like what lies in some boxes from voting, for any class."""


@runtime_checkable
class Downloading(Protocol):
    """It needs a pretrained model beside the encoders."""

    def own_downloads(self) -> list[Download]:
        """Returns what `mucil fetch` gets for it, and what a run loads before it encodes any image."""


@runtime_checkable
class Costly(Protocol):
    """It can estimate its own cost, so that a run which is too slow for a CPU is warned of."""

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the arithmetic for one image in one step."""
