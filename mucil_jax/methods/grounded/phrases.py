"""Looking for phrases that are new to a model: by its clicks, or else by showing SigLIP the photos themselves.

The bridge knows only the subjects that the model has learned, so mostly it only helps to place what SigLIP sees. But
SigLIP takes any bird for "a beak". So in a photo of the model's own subject, the bridge looks for that one's parts.

Any other phrase is seen when SigLIP sees it, in its best patches and the whole photo together. Its place comes from
SigLIP's map, smoothed over patches that are alike, with the bridge's map and the encoder's attention. A clicked part is
seen and placed by the clicks' map. If the phrase says more of that part than a colour, SigLIP must see it too. A colour
must also be in enough of the pixels at the peak.

A `Learner` remembers what SigLIP saw of 512 photos, for the next phrase.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.concepts import wording
from mucil_jax.encoders.details import Detailed, Details, plain
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.abilities import Sight
from mucil_jax.methods.grounded import subjects
from mucil_jax.methods.grounded.bridge import resampling
from mucil_jax.methods.grounded.detectors import ANY_PART, colour_at, colours_named, height_of, read_words, squashed
from mucil_jax.methods.grounded.sketches import directions
from mucil_jax.methods.grounded.solving import Space
from mucil_jax.nn.squashing import softmax
from mucil_jax.nn.vectors import unit_length

Maps = Float[np.ndarray, "image phrase patch"]
Heights = Float[np.ndarray, "image phrase"]  # 1 is just enough to be seen.

# These were chosen with DINOv2-small at 224 pixels. On the demo's 43 training photos, with 32 model-labelled phrases,
# `_SEEN` sees 90% of those that are there and 2.6% of the others.
_SEEN = 0.13  # The sum of a unit phrase's products with the best patches and with the whole photo.
_LIKENESS = 20.0  # The higher, the more alike two patches must be to share their heat.
_PULL_OF_ATTENTION = 0.25
_ENOUGH_OF_A_COLOUR = 0.15
_SHARPNESS = 8.0


class PhraseFinder:
    """Finds some phrases in photos.

    A phrase that names a clicked part takes its map from the clicks. SigLIP is loaded only if a phrase says more than
    such a part and a colour. A phrase is seen if the clicks, SigLIP and the pixels all agree, as far as each is asked.
    """

    def __init__(self, phrases: Sequence[str], subject: str, space: Space, teacher: TaughtEncoders) -> None:
        parts = [wording.named_part(phrase, space.pointers) for phrase in phrases]
        self._space = space
        self._teacher = teacher
        self._colours = colours_named(phrases, space.pointers)
        self._pointers = {column: space.pointers[part] for column, part in enumerate(parts) if part}
        self._asked = [at for at, part in enumerate(parts) if not part or wording.says_more(phrases[at], part)]
        self._of_subject = [at for at in self._asked if not parts[at] and subjects.is_part_of(subject, phrases[at])]
        if self._of_subject:
            own = [phrases[column] for column in self._of_subject]
            self._detectors = read_words(own, subject, teacher.embed, space.bridge, {})
        if self._asked:
            words = [*ANY_PART, *(phrases[column] for column in self._asked), *([subject] if self._of_subject else [])]
            vectors = teacher.embed([wording.alone(subject, it) for it in words]).astype(np.float32)
            self._meanings = unit_length(vectors[len(ANY_PART) :] - vectors[: len(ANY_PART)].mean(axis=0))

    def __call__(self, tokens: Detailed, images: Sequence[ImageSource]) -> tuple[Heights, Sight]:
        """Returns the phrases' scores and their `Sight` in some photos. A score is 0.5 or more where one is seen."""
        patches = directions(plain(tokens)[:, 1:], self._space.mean)
        heights = np.full((len(tokens), len(self._colours)), np.inf, np.float32)
        maps = np.zeros((*heights.shape, patches.shape[1]), np.float32)
        if self._asked:
            own_heights, own_maps = self._as_siglip_sees(tokens, patches, images)
            heights[:, self._asked] = own_heights[:, : len(self._asked)]
            maps[:, self._asked] = own_maps[:, : len(self._asked)]
            if self._of_subject and len(rows := np.flatnonzero(own_heights[:, -1] >= 1)):
                heat = self._detectors.sight(tokens[rows], self._space.mean).heat
                maps[rows[:, None], self._of_subject] = heat
                heights[rows[:, None], self._of_subject] = height_of(heat)
        for column, pointer in self._pointers.items():
            maps[:, column] = patches @ pointer
            heights[:, column] = np.minimum(heights[:, column], height_of(maps[:, column]))

        maps /= np.maximum(np.abs(height_of(maps)), 1e-6)[..., None]
        shares = colour_at(softmax(_SHARPNESS * maps), Details.of(tokens).colours, self._colours)
        has_too_little = self._colours.any(axis=1) & (shares < _ENOUGH_OF_A_COLOUR)
        heights = np.where(has_too_little, np.minimum(heights, shares / _ENOUGH_OF_A_COLOUR), heights)
        # A map that is too low to be drawn still keeps its peak.
        return squashed(heights / 2), Sight(heat=maps * np.maximum(heights, 1e-3)[..., None], seen=heights >= 1)

    def _as_siglip_sees(
        self, tokens: Detailed, patches: np.ndarray, images: Sequence[ImageSource]
    ) -> tuple[Heights, Maps]:
        """Returns how clearly SigLIP sees each phrase that it is asked about, and maps of any height that say where."""
        taught = unit_length(self._teacher.own_tokens(images).astype(np.float32))
        products = (taught @ self._meanings.T).swapaxes(1, 2)
        whole = products[..., 0]
        heat = products[..., 1:] @ resampling(taught.shape[1] - 1, patches.shape[1]).T

        # SigLIP's maps are speckled, so each patch takes the mean of those that the image encoder finds alike.
        own = plain(tokens)[:, 1:].astype(np.float32)
        own = unit_length(own - own.mean(axis=1, keepdims=True))
        heat = heat @ softmax(_LIKENESS * own @ own.swapaxes(1, 2)).swapaxes(1, 2)
        heights = (height_of(heat) + np.maximum(whole, 0)) / _SEEN  # A whole photo says little of a small part.

        # They also spill around a thing. The bridge's maps and the encoder's attention draw them back onto it.
        maps = heat + (patches @ (self._space.bridge.patch @ self._meanings.T)).swapaxes(1, 2)
        attention = np.minimum(Details.of(tokens).attention * patches.shape[1] + 0.1, 2)
        return heights, (maps - maps.mean(axis=-1, keepdims=True)) * attention[:, None] ** _PULL_OF_ATTENTION
