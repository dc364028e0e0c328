"""A detector for each concept: its map, whether it is seen, and its score. Each is linear in the patches.

A detector starts from the concept's words alone. `fitting.py` then improves it from class lists and photo labels.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.concepts import wording
from mucil_jax.encoders.details import Detailed, Details, plain
from mucil_jax.methods.abilities import Sight
from mucil_jax.methods.grounded.bridge import Bridge
from mucil_jax.methods.grounded.sketches import Regions, directions
from mucil_jax.nn.squashing import sigmoid, softmax
from mucil_jax.nn.vectors import unit_length

Embed = Callable[[Sequence[str]], Float[np.ndarray, "sentence teacher_width"]]

_PARTS_OF_ANIMALS = ("head", "face", "neck", "body", "back", "belly", "legs", "tail")
_PARTS_OF_THINGS = ("top", "side", "front", "base", "surface", "edge", "texture", "outline")
# A concept's embedding is taken relative to the mean of these, so that "a bird with" does not light up the whole bird.
ANY_PART = _PARTS_OF_ANIMALS + _PARTS_OF_THINGS

# These were chosen with DINOv2-small at 224 pixels, on training photos of CUB. `_SEEN` keeps 85% of the head concepts
# that people ticked, 19% with the head covered, and 1% of phrases that do not belong (8% without the second check).
# `_PLENTY_OF_A_COLOUR` serves all colours. On cropped and on uncropped birds, it about halves the colours that are
# wrongly seen, and loses few right ones.
_SEEN = 0.04  # The product of a bridged patch and a unit phrase at which the phrase is seen.
_FAMILIARITY = 0.25  # How much of SigLIP's mean patch counts. It lowers phrases that are foreign to all the photos.
_PEAK_PATCHES = 3
_SHARPNESS = 4.0
_USUAL_SPREAD = 0.022  # Of a bridged photo's product with a unit phrase, over photos.
_SLOPE = 6.0
_TEXT_SHARE = 0.04  # For a concept that has only its words.
_LEAST_OF_A_COLOUR = 0.04  # With a smaller share of the pixels at its peak, a colour is never seen.
_PLENTY_OF_A_COLOUR = 0.65  # With this share, and a check of 0, its map stays as high as it is.
_CHECK_UNIT = 0.025  # A check that is higher by this is worth e times the pixels.
_MOST_GAIN = 1.25  # So the colour alone never makes a part seen.


class Detectors(NamedTuple):
    """The detectors of some concepts. A photo's "focus" is the mean of its patches, weighted towards the map's peak.

    Attributes:
        where: A patch's product with this, plus `where_bias`, is its heat.
        where_bias: See `where`.
        check: The concept is not seen unless the focus's product with this, plus `check_bias`, is positive. It tests
            the colour, the phrase without its subject, or what a person's labels have taught.
        check_bias: See `check`.
        colour: Marks which of `wording.COLOURS` the focus's pixels must have, if any. Their share and the check then
            raise or lower the map together.
        focus: The focus's weights in the concept's value. The score is the value, squashed.
        whole: Those of the whole photo.
        bias: The value's constant.
    """

    where: Float[np.ndarray, "concept width"]
    where_bias: Float[np.ndarray, " concept"]
    check: Float[np.ndarray, "concept width"]
    check_bias: Float[np.ndarray, " concept"]
    colour: Bool[np.ndarray, "concept colour"]
    focus: Float[np.ndarray, "concept width"]
    whole: Float[np.ndarray, "concept 2*width"]
    bias: Float[np.ndarray, " concept"]

    @classmethod
    def blind(cls, concepts: int, width: int) -> Self:
        """Returns detectors that see nothing."""
        where, check, focus = np.zeros((3, concepts, width), np.float32)
        where_bias, check_bias, bias = np.zeros((3, concepts), np.float32)
        colour = np.zeros((concepts, len(wording.COLOURS)), bool)
        return cls(where, where_bias, check, check_bias, colour, focus, np.hstack([focus, focus]), bias)

    def select(self, columns: Sequence[int] | np.ndarray | slice) -> Self:
        return type(self)(*(values[columns] for values in self))

    def heat(self, patches: Float[np.ndarray, "image patch width"]) -> Float[np.ndarray, "image concept patch"]:
        return _products(patches, self.where) + self.where_bias[:, None]

    def attention(self, regions: Regions) -> Float[np.ndarray, "image concept cluster"]:
        """Returns the weight of each cluster in each concept's focus."""
        log_shares = np.log(np.maximum(regions.shares, 1e-30))
        return softmax(_SHARPNESS * self.heat(regions.patches) + log_shares[:, None])

    def values(self, regions: Regions) -> Float[np.ndarray, "image concept"]:
        """Returns what the photos themselves say of each concept: about 1 if it is there, and 0 if it is not."""
        at_focus = (self.attention(regions) * _products(regions.patches, self.focus)).sum(axis=-1)
        return at_focus + regions.whole @ self.whole.T + self.bias

    def heights(self, regions: Regions) -> Float[np.ndarray, "image concept"]:
        """Estimates from sketches, which have no pixels, how high each map is. It is 0 where the check fails."""
        heights = np.where(regions.shares[:, None] > 0, self.heat(regions.patches), -np.inf).max(axis=-1)
        checks = (self.attention(regions) * _products(regions.patches, self.check)).sum(axis=-1) + self.check_bias
        return np.where(checks > 0, heights, np.minimum(heights, 0))

    def seen_in_sketches(
        self, regions: Regions, colours: Float[np.ndarray, "image cluster colour"]
    ) -> Bool[np.ndarray, "image concept"]:
        """Estimates from sketches and their clusters' colours what `sight` would see."""
        peaks = np.where(regions.shares[:, None] > 0, self.heat(regions.patches), -1e3).max(axis=-1)
        gain, passes = self._second_look(self.attention(regions), regions.patches, colours)
        return passes & (gain * peaks >= 1)

    def scores(
        self, regions: Regions, colours: Float[np.ndarray, "image cluster colour"]
    ) -> Float[np.ndarray, "image concept"]:
        """Scores each concept from sketches and their clusters' colours. Above 0.5, `sight` would mostly see it."""
        peaks = np.where(regions.shares[:, None] > 0, self.heat(regions.patches), -1e3).max(axis=-1)
        gain, passes = self._second_look(self.attention(regions), regions.patches, colours)
        heights = gain * (peaks / 2 + self.values(regions))
        return squashed(np.where(passes, heights, heights / (1 + np.maximum(heights, 0))) / 2)

    def sight(self, tokens: Detailed, mean: np.ndarray) -> Sight:
        """Looks for each concept in all the patches of some photos."""
        patches = directions(plain(tokens)[:, 1:], mean)
        heat = self.heat(patches)
        gain, passes = self._second_look(softmax(_SHARPNESS * heat), patches, Details.of(tokens).colours)
        heights = gain * height_of(heat)
        dimming = np.where(passes, 1, 0.5 / np.maximum(heights, 0.5))  # The map of "red bill" on a black bill is dark.
        return Sight(heat=heat * (gain * dimming)[..., None], seen=passes & (heights >= 1))

    def _second_look(
        self, attention: np.ndarray, patches: np.ndarray, colours: np.ndarray
    ) -> tuple[Float[np.ndarray, "image concept"], Bool[np.ndarray, "image concept"]]:
        """Checks each focus. Returns what the map is multiplied by, and whether the concept may be seen at all."""
        checks = (attention * _products(patches, self.check)).sum(axis=-1) + self.check_bias
        shares = colour_at(attention, colours, self.colour)
        evidence = np.maximum(shares, 0) / _PLENTY_OF_A_COLOUR * np.exp(np.clip(checks / _CHECK_UNIT, -20, 20))
        has_colour = self.colour.any(axis=1)
        gain = np.where(has_colour, np.minimum(np.sqrt(evidence), _MOST_GAIN), 1)
        return gain, np.where(has_colour, shares - _LEAST_OF_A_COLOUR, checks) > 0


def height_of(heat: Float[np.ndarray, "*map patch"]) -> Float[np.ndarray, "*map"]:
    """Returns the mean of each map's highest patches."""
    return np.sort(heat, axis=-1)[..., -_PEAK_PATCHES:].mean(axis=-1)


def colours_named(concepts: Sequence[str], clicked: Collection[str] = ()) -> Bool[np.ndarray, "concept colour"]:
    """Marks the colour that each concept names; unless it is in the name of a clicked part, such as "white cell"."""
    colours = [wording.parse(concept).colour for concept in concepts]
    of_parts = [wording.parse(wording.named_part(concept, clicked) or "").colour for concept in concepts]
    checked = ["" if colour == of_part else colour for colour, of_part in zip(colours, of_parts, strict=True)]
    return np.array(checked, str)[:, None] == np.array(wording.COLOURS)


def colour_at(
    attention: Float[np.ndarray, "image concept patch"],
    colours: Float[np.ndarray, "image patch colour"],
    named: Bool[np.ndarray, "concept colour"],
) -> Float[np.ndarray, "image concept"]:
    """Returns the share of the pixels under each concept's `attention` that have its colour."""
    return ((attention @ colours) * named).sum(axis=-1)


def _products(patches: np.ndarray, vectors: np.ndarray) -> Float[np.ndarray, "image concept patch"]:
    images, count, width = patches.shape
    return (patches.reshape(-1, width) @ vectors.T).reshape(images, count, len(vectors)).swapaxes(1, 2)


def squashed(values: np.ndarray) -> np.ndarray:
    """Turns concepts' values into scores between 0 and 1."""
    return sigmoid(_SLOPE * (values - 0.5)).astype(np.float32)


def read_words(
    concepts: Sequence[str], subject: str, embed: Embed, bridge: Bridge, pointers: Mapping[str, np.ndarray]
) -> Detectors:
    """Builds detectors from words. Their values are SigLIP's evidence, in units of its usual spread, around 0.

    Args:
        concepts: Any phrases.
        subject: What the photos are of, such as "a bird".
        embed: Embeds sentences.
        bridge: Leads from the patches to those embeddings.
        pointers: The maps that were learned from clicks, by part. One replaces the map of a concept that names it.
    """
    parsed = [wording.parse(concept) for concept in concepts]
    groups = [
        ANY_PART,
        [f"{colour} colour" for colour in wording.COLOURS],
        [it.phrase for it in parsed],
        [it.part or it.phrase for it in parsed],
    ]
    vectors = embed([wording.sentence(subject, phrase) for group in groups for phrase in group]).astype(np.float32)
    any_part, colours, phrases, parts = np.split(vectors, np.cumsum([len(group) for group in groups[:-1]]))
    centre = any_part.mean(axis=0)

    place = unit_length((phrases + parts) / 2 - centre)
    where = place @ bridge.patch.T / _SEEN
    where_bias = _FAMILIARITY * place @ bridge.patch_mean / _SEEN
    colour = colours_named(concepts, pointers)
    check = _checks(parsed, subject, colours, embed)
    check_bias = check @ bridge.patch_mean
    for column, concept in enumerate(concepts):
        if part := wording.named_part(concept, pointers):
            where[column] = pointers[part]
            where_bias[column] = 0
            if not colour[column].any():  # A person may click on a part whose name SigLIP does not know.
                check[column] = 0
                check_bias[column] = 1

    meaning = unit_length(phrases - centre)
    quality = unit_length(phrases - parts)  # What "blue wing" says beyond "wing".
    whole = meaning @ bridge.whole.T / _USUAL_SPREAD
    return Detectors(
        where=where,
        where_bias=where_bias,
        check=check @ bridge.patch.T,
        check_bias=check_bias,
        colour=colour,
        focus=(meaning + quality) @ bridge.patch.T / _USUAL_SPREAD,
        whole=whole,
        bias=-whole @ bridge.whole_mean,
    )


def _checks(
    parsed: Sequence[wording.Wording], subject: str, colours: np.ndarray, embed: Embed
) -> Float[np.ndarray, "concept teacher_width"]:
    """Returns what each concept's peak must also look like: its colour, or else its phrase without the subject.

    The map of "a bird with a red bill" finds any bill, and that of "a bird with a table leg" the bird's own legs.
    """
    others = [it.phrase for it in parsed if not it.colour]
    vectors = embed([wording.alone(subject, phrase) for phrase in (*ANY_PART, *others)]).astype(np.float32)
    by_phrase = dict(zip(others, vectors[len(ANY_PART) :] - vectors[: len(ANY_PART)].mean(axis=0), strict=True))
    by_colour = dict(zip(wording.COLOURS, colours - colours.mean(axis=0), strict=True))
    checks = [by_colour[it.colour] if it.colour else by_phrase[it.phrase] for it in parsed]
    return unit_length(np.reshape(checks, (len(parsed), colours.shape[1])))


def untrained(words: Detectors) -> Detectors:
    """Scores concepts that nothing is known of: about 0.5 where the map is just high enough, and then by the text."""
    return words._replace(
        focus=0.5 * words.where + _TEXT_SHARE * words.focus,
        whole=_TEXT_SHARE * words.whole,
        bias=0.5 * words.where_bias + _TEXT_SHARE * words.bias,
    )
