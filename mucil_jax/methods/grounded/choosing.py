"""Choosing concepts for classes that have no list: phrases that are seen in a class's photos, and tell it apart.

A class is not given a colour that its photos lack while other phrases are on offer.
"""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.concepts import wording
from mucil_jax.encoders.colours import colour_shares
from mucil_jax.encoders.protocols import ImageEncoder, pixels_for
from mucil_jax.errors import InputError, listing
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.memory import Photos, key_of
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.methods.protocol import Known
from mucil_jax.runtime import stopping
from mucil_jax.runtime.progress import log

FEWEST = 3
MOST = 5

_NEARLY_SEEN = 0.95  # A sketch's highest cluster is a little lower than a photo's highest patches.
_USUALLY = 0.5
_WORTHWHILE = 0.4  # As a share of the best phrase's merit.
_OF_ONE_COLOUR = 2
_PHRASES_AT_ONCE = 128
_PHOTOS_FOR_A_PALETTE = 5
_PALETTE_GRID = 16
_A_SPOT = 0.25  # As a share of one cell of that grid.


def palettes(
    photos: Photos, at_hand: Mapping[str, ImageSource], encoder: ImageEncoder, classes: int
) -> Float[np.ndarray, "class colour"]:
    """Returns how often a class's photos have each colour anywhere, from a few of them; or 1 if none is at hand."""
    images = {key_of(digest): image for digest, image in at_hand.items()}
    rows = photos.first_of_each_class(np.isin(photos.keys, list(images)), _PHOTOS_FOR_A_PALETTE)
    found = np.ones((classes, len(wording.COLOURS)))
    for label in np.unique(photos.labels[rows]):
        stopping.check_cancelled()
        keys = photos.keys[rows[photos.labels[rows] == label]].tolist()
        pixels = np.stack([pixels_for(encoder, images[key]) for key in keys])
        found[label] = (colour_shares(pixels, _PALETTE_GRID).max(axis=1) >= _A_SPOT).mean(axis=0)
    return found


def choose(
    phrases: Sequence[str],
    words: Detectors,
    regions: Regions,
    labels: np.ndarray,
    palettes: Float[np.ndarray, "class colour"],
    known: Known,
    offers: Mapping[int, Sequence[str]],
    fills_up: bool = True,
) -> list[list[str]]:
    """Returns a list for each class in `offers`, with no two lists alike where that is possible.

    Args:
        phrases: The phrases to choose from.
        words: Their detectors.
        regions: Photos of all the classes.
        labels: The photos' classes.
        palettes: How often each class has each colour. No phrase with that colour is seen more often.
        known: The classes, with the lists of those that have one.
        offers: For the label of each class to choose for, those of `phrases` that it may take.
        fills_up: Whether lists are made long enough and distinct with phrases that are not usually seen.
    """
    if not phrases and not fills_up:
        return [[] for _ in offers]
    seen, merits = _merits(words, regions, labels, len(known.classes))
    most = np.where(words.colour.any(axis=1), palettes @ words.colour.T, 1)
    seen = np.where(most > 0, np.minimum(seen, most), -1)  # A colour that is never there ranks below all else.
    taken = {frozenset(known.concepts[column] for column in np.flatnonzero(row)) for row in known.matrix}
    allowed = {
        it: column for column, it in enumerate(phrases) if not any(wording.renames(it, n) for n in known.classes)
    }
    if not allowed and fills_up:
        raise InputError("Every phrase of the list only names a class. List parts, colours, shapes or surroundings.")
    lists = []
    doubtful = []
    for label, offered in offers.items():
        own = [allowed[phrase] for phrase in dict.fromkeys(offered) if phrase in allowed]
        is_usual = seen[label] >= _USUALLY
        # What is not usually seen comes last, and only fills a list up.
        ranked = sorted(own, key=lambda it: (-min(seen[label, it], _USUALLY), -merits[label, it]))
        best = merits[label, ranked[:1]].max(initial=0)
        chosen = _pick(ranked, phrases, is_usual, is_telling=merits[label] > _WORTHWHILE * best)
        if not fills_up:
            lists.append([phrases[column] for column in chosen if is_usual[column]])
            continue
        for column in ranked:
            if frozenset(phrases[it] for it in chosen) not in taken:
                break
            chosen = list(dict.fromkeys([*chosen, column]))
        if not is_usual[chosen].all():
            doubtful.append(known.classes[label])
        lists.append([phrases[column] for column in chosen])
        taken.add(frozenset(lists[-1]))
    if doubtful:
        log.warning("Few of the phrases are seen in the photos of %s. Write better ones for them.", listing(doubtful))
    return lists


def _merits(
    words: Detectors, regions: Regions, labels: np.ndarray, classes: int
) -> tuple[Float[np.ndarray, "class phrase"], Float[np.ndarray, "class phrase"]]:
    """Returns how often each phrase is seen in each class, and how well it tells the class from the others."""
    parts = [words.select(slice(it, it + _PHRASES_AT_ONCE)) for it in range(0, len(words.bias), _PHRASES_AT_ONCE)]
    heights = np.concatenate([part.heights(regions) for part in parts], axis=1)
    values = np.concatenate([part.values(regions) for part in parts], axis=1)
    members = labels == np.arange(classes)[:, None]
    averaging = members / np.maximum(members.sum(axis=1, keepdims=True), 1)

    def above_the_others(by_class: np.ndarray) -> np.ndarray:
        return by_class - (by_class.sum(axis=0) - by_class) / max(classes - 1, 1)

    seen = averaging @ (heights >= _NEARLY_SEEN)
    strength = averaging @ np.clip(heights, 0, 2.5)
    return seen, above_the_others(averaging @ values) / 4 + above_the_others(strength) + above_the_others(seen)


def _pick(ranked: Sequence[int], phrases: Sequence[str], is_usual: np.ndarray, is_telling: np.ndarray) -> list[int]:
    """Takes the best phrases, one for each part, few of one colour, and at most one about the surroundings."""
    by_topic: dict[frozenset[str], int] = {}
    colours: collections.Counter[str] = collections.Counter()
    for column in ranked:
        topic = _topic(phrases[column])
        colour = wording.parse(phrases[column]).colour
        is_fresh = topic not in by_topic and not (colour and colours[colour] >= _OF_ONE_COLOUR)
        if is_fresh and is_usual[column] and (is_telling[column] or len(by_topic) < FEWEST):
            by_topic[topic] = column
            colours[colour] += 1
    chosen = list(by_topic.values())[:MOST]
    return chosen + [column for column in ranked if column not in chosen][: max(FEWEST - len(chosen), 0)]


def _topic(phrase: str) -> frozenset[str]:
    parsed = wording.parse(phrase)
    return frozenset() if wording.is_predicate(parsed.phrase) else wording.stems(parsed.part or phrase.split()[-1])
